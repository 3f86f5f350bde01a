"""How far predictions are from the label."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedstack.arrays import Floats, Integers
from fedstack.report.ranking import BLANKET
from fedstack.report.segment_metrics import counts

_BASIS = {
    "test": "on the test rows",
    "train": "on the training rows, out of fold",
    "fitted": "on the rows that they were fitted to",
}


def errors(label: Floats, prediction: Floats) -> dict[str, float] | None:
    if not len(label):
        return None
    error = prediction - label
    return {"mae": float(np.abs(error).mean()), "rmse": float(np.sqrt(np.square(error).mean()))}


def errors_by_fold(label: Floats, prediction: Floats, fold: Integers, folds: int) -> dict[str, Any]:
    """`fold` is negative for test rows."""
    return {
        "test": errors(label[fold < 0], prediction[fold < 0]),
        "train": errors(label[fold >= 0], prediction[fold >= 0]),
        "folds": [errors(label[fold == k], prediction[fold == k]) for k in range(folds)],
    }


def headline(metrics: Mapping[str, Any]) -> tuple[dict[str, dict[str, float]], str]:
    """Each model's errors on the rows that judge it best, and words for those rows."""
    if metrics.get("task") == "clustering":
        return counts(metrics), "among all shared customers"
    rows = "test" if metrics["test_rows"] else "train"
    basis = rows if metrics["test_rows"] or metrics["models"]["alone"]["folds"] else "fitted"
    return {name: model[rows] for name, model in metrics["models"].items()}, _BASIS[basis]


def main_model(metrics: Mapping[str, Any]) -> str:
    """The joint model to compare with `alone`. It is never chosen by its test error."""
    models = metrics["models"]
    if "stacking" in models:
        return "stacking"
    joint, kind = models.keys() - {"alone", *BLANKET}, "cost" if "classes" in metrics else "rmse"
    return str(min(joint, key=lambda name: (models[name]["train"][kind], name)))
