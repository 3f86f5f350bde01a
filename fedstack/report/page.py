"""A bank's report, as one HTML page."""

from html import escape

from fedstack.report.findings import Findings
from fedstack.report.summary import summary


def render(findings: Findings) -> str:
    text = summary(findings.results.metrics) if findings.results else "\n".join(findings.notices)
    return f"<!doctype html><title>{findings.role}</title><pre>{escape(text)}</pre>"
