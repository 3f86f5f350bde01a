"""Sections on the run itself: its time and traffic, its notices and its settings."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from fedstack.report import charts
from fedstack.report.charts import Row
from fedstack.report.findings import Findings
from fedstack.report.markup import Section, fill


def cost(findings: Findings) -> Section:
    times = [Row(stage, time, [_duration(time)]) for stage, time in findings.seconds.items()]
    traffic = []
    for stage, links in findings.traffic.items():
        sent = sum(link.sent_bytes for link in links.values())
        received = sum(link.received_bytes for link in links.values())
        trips = sum(link.round_trips for link in links.values())
        traffic.append(Row(stage, sent + received, [_size(sent), _size(received), f"{trips:,}"]))
    body = fill(
        "cost.html",
        seconds=_duration(sum(findings.seconds.values())),
        size=_size(sum(row.value for row in traffic)),
        times=charts.bars(times, ["Stage", "Time"]),
        traffic=charts.bars(traffic, ["Stage", "Sent", "Received", "Round trips"]),
    )
    return Section("Time and traffic", body)


def notes(findings: Findings) -> Section:
    shared = {name: value for name, value in findings.job.items() if name != "parties"}
    settings = list(_flatten(shared | {"privacy": findings.privacy.model_dump()}))
    return Section("Notes", fill("notes.html", notices=findings.notices, settings=settings))


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", json.dumps(value, ensure_ascii=False)


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:,.0f} min"


def _size(size: float) -> str:
    unit, name = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{size / unit:,.1f} {name}"
