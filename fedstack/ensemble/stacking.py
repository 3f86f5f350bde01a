"""The lead's models on top of the base learners."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np

from fedstack.arrays import Floats, Integers
from fedstack.ensemble.folds import TEST
from fedstack.errors import InputError
from fedstack.learners import estimator
from fedstack.learners.base import Part
from fedstack.learners.loading import load_class
from fedstack.settings.job import Job, Sgd


@dataclass(frozen=True)
class Blend:
    """A fitted linear meta-learner, with one weight for each base learner."""

    intercept: float
    weights: list[float]

    def predict(self, base: Floats) -> Floats:
        return base @ np.array(self.weights) + self.intercept


class Fitting(Protocol):
    def fit(self, base: Floats, label: Floats) -> Any: ...


class MetaLearner:
    """The job's meta-learner. What `fit` and `load` return has a method `predict`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._estimator = None
        if ":" in job.meta:
            kind = load_class(job.meta, job.folder)
            self._estimator = estimator.make_estimator(kind, job.meta_settings, job.seed, "[meta]")
            if hasattr(self._estimator, "predict_proba") != (job.task == "classification"):
                raise InputError(
                    f'meta = "{job.meta}" does not suit task = "{job.task}": classification '
                    "needs an estimator with predict_proba, and regression one without"
                )

    def fit(self, base: Floats, label: Floats) -> Any:
        # Sorted, so that even a random meta-learner depends on the rows and not on their order.
        order = np.lexsort([*base.T, label])
        base, label = base[order], label[order]
        if self._estimator is not None:
            return estimator.fit_estimator(self._estimator, base, label)
        # Standardised, as the paper's SGD settings barely beat the mean on raw values, or diverge.
        centre, spread = base.mean(axis=0), np.where(np.ptp(base, axis=0) > 0, base.std(axis=0), 1)
        unit = float(label.std()) or 1.0
        x, y = (base - centre) / spread, (label - label.mean()) / unit
        if self._job.meta == "sgd":
            offset, weights = _descend(x, y, self._job.sgd, self._job.seed)
        else:
            offset, weights = 0.0, np.linalg.lstsq(x, y, rcond=1e-7)[0]
        weights = weights * unit / spread
        return Blend(float(label.mean() + offset * unit - centre @ weights), weights.tolist())

    def save(self, fitted: Any) -> Part:
        return asdict(fitted) if isinstance(fitted, Blend) else estimator.save_estimator(fitted)

    def load(self, saved: Part) -> Any:
        if self._estimator is None:
            return Blend(**saved)
        return estimator.load_estimator(self._estimator, saved)


def combine(base: Mapping[str, Floats], meta: Any = None) -> dict[str, Floats]:
    """The base learners' predictions, then their mean, their median and the stacked one."""
    columns = np.column_stack(list(base.values()))
    models = {**base, "average": columns.mean(axis=1), "voting": np.median(columns, axis=1)}
    if meta is not None:
        models["stacking"] = np.full(len(columns), np.nan)
        if (usable := np.isfinite(columns).all(axis=1)).any():
            models["stacking"][usable] = meta.predict(columns[usable])
    return models


def stack(
    learner: Fitting, fold: Integers, base: Mapping[str, Floats], label: Floats
) -> tuple[Floats, Any]:
    """Stacked predictions, cross-validated on the same folds, and the fit to all training rows."""
    columns, stacked = np.column_stack(list(base.values())), np.empty(len(label))
    for held_out in [*range(fold.max() + 1), TEST]:
        rows, scored = (fold != held_out) & (fold != TEST), fold == held_out
        meta = learner.fit(columns[rows], label[rows])
        if scored.any():
            stacked[scored] = meta.predict(columns[scored])
    return stacked, meta


def _descend(x: Floats, y: Floats, sgd: Sgd, seed: int) -> tuple[float, Floats]:
    """Mini-batch descent on half the mean squared error plus l2 / 2 times the squared weights."""
    shuffle = np.random.default_rng(seed)
    offset, weights = 0.0, np.zeros(x.shape[1])
    for _ in range(sgd.epochs):
        order = shuffle.permutation(len(y))
        for rows in np.array_split(order, -(-len(y) // sgd.batch)):
            error = x[rows] @ weights + offset - y[rows]
            weights -= sgd.learning_rate * (x[rows].T @ error / len(rows) + sgd.l2 * weights)
            offset -= sgd.learning_rate * float(error.mean())
            if not np.abs(weights).max() + abs(offset) < 1e3:
                raise InputError("the meta-learner diverged; lower learning_rate under [meta]")
    return offset, weights
