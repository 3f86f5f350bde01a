"""The table that ends a run."""

import math
from collections.abc import Mapping
from typing import Any

from fedstack.report.metrics import headline, main_model
from fedstack.report.ranking import cells as class_cells
from fedstack.report.segment_metrics import segment_summary


def summary(metrics: Mapping[str, Any], factor: float = 1, unit: str = "") -> str:
    """Errors are multiplied by `factor`, and are then in `unit`."""
    if metrics.get("task") == "clustering":
        return segment_summary(metrics)
    models, basis = headline(metrics)
    if "classes" in metrics:
        title = f"Predicting that {metrics['label']} is {metrics['classes']['positive']!r},"
        cells = [["model", "AUC", "KS", "accuracy", "cost"]]
        cells += [[name, *class_cells(model)] for name, model in models.items()]
    else:
        title, cells = "Errors", _errors(models, factor)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    table = [
        "  ".join(["", name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for name, *rest in cells
    ]
    times = ", ".join(f"{stage} {time:.1f}" for stage, time in metrics["seconds"].items())
    return "\n".join(
        [
            f"{metrics['aligned_rows']:,} customers aligned: {metrics['train_rows']:,} for "
            f"training, {metrics['test_rows']:,} for testing.",
            f"{title} {basis}{f', in {unit}' if unit else ''}:",
            "",
            *table,
            "",
            gain(metrics),
            f"Seconds: {times}; in all {sum(metrics['seconds'].values()):.1f}.",
        ]
    )


def _errors(models: Mapping[str, Any], factor: float) -> list[list[str]]:
    largest = factor * max(model["rmse"] for model in models.values())
    decimals = max(0, 3 - math.floor(math.log10(largest or 1)))
    return [["model", "MAE", "RMSE"]] + [
        [name, *(f"{factor * model[kind]:,.{decimals}f}" for kind in ("mae", "rmse"))]
        for name, model in models.items()
    ]


def gain(metrics: Mapping[str, Any]) -> str:
    models, name = headline(metrics)[0], main_model(metrics)
    if "classes" in metrics:
        return (
            f"With the partner's data ({name}), wrong decisions cost {models[name]['cost']:,.12g}, "
            f"against {models['alone']['cost']:,.12g} with XGBoost on the lead's own columns "
            "(alone)."
        )

    def change(kind: str) -> str:
        ratio = models[name][kind] / (models["alone"][kind] or math.inf) - 1
        return f"{kind.upper()} is {abs(ratio):.1%} {'lower' if ratio < 0 else 'higher'}"

    return (
        f"With the partner's data ({name}), {change('rmse')} and {change('mae')} than with "
        "XGBoost on the lead's own columns (alone)."
    )
