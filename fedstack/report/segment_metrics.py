"""Counts that describe a clustering, and the table that ends its run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedstack.arrays import NOISE, Flags, Integers

_COUNTS = ("clusters", "segments", "outliers", "noise")


def least_segment(rows: int) -> int:
    """A cluster with fewer rows holds outliers: 10 or 0.1% of all, but never over 5% of all."""
    return min(max(10, rows // 1000), rows // 20)


def is_outlier(labels: Integers) -> Flags:
    sizes = np.bincount(labels - NOISE)
    return (labels == NOISE) | (sizes[labels - NOISE] < least_segment(len(labels)))


def describe(labels: Integers) -> dict[str, Any]:
    sizes = np.bincount(labels[labels != NOISE])
    return {
        "clusters": len(sizes),
        "segments": int(np.sum(sizes >= least_segment(len(labels)))),
        "outliers": int(is_outlier(labels).sum()),
        "noise": int(np.sum(labels == NOISE)),
        "sizes": sizes.tolist(),
    }


def counts(metrics: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    return {name: {c: model[c] for c in _COUNTS} for name, model in metrics["models"].items()}


def segment_summary(metrics: Mapping[str, Any]) -> str:
    rows, models = metrics["aligned_rows"], metrics["models"]
    width = max(map(len, ["model", *models]))
    lines = [f"{rows:,} customers aligned.", "", f"  {'model':<{width}}  segments  outliers  sizes"]
    for name, model in models.items():
        sizes = [f"{size:,}" for size in model["sizes"]]
        shown = " ".join(sizes[:16] + ["..."] * (len(sizes) > 16))
        lines.append(f"  {name:<{width}}  {model['segments']:>8}  {model['outliers']:>8,}  {shown}")
    times = ", ".join(f"{stage} {time:.1f}" for stage, time in metrics["seconds"].items())
    return "\n".join(
        [
            *lines,
            "",
            f"Outliers are noise, and customers in clusters of under {least_segment(rows):,}.",
            f"Seconds: {times}; in all {sum(metrics['seconds'].values()):.1f}.",
        ]
    )
