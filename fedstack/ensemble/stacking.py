"""The lead's models on top of the base learners."""

from collections.abc import Mapping

import msgspec
import numpy as np

from fedstack.arrays import Floats
from fedstack.ensemble.folds import Folds
from fedstack.errors import InputError
from fedstack.settings.job import Job, Sgd


class Meta(msgspec.Struct, frozen=True):
    """A fitted linear meta-learner, with one weight for each base learner."""

    intercept: float
    weights: list[float]

    def predict(self, base: Floats) -> Floats:
        return base @ np.array(self.weights) + self.intercept


def combine(base: Mapping[str, Floats], meta: Meta | None) -> dict[str, Floats]:
    """The base learners' predictions, then their mean, their median and the stacked one."""
    columns = np.column_stack(list(base.values()))
    models = {**base, "average": columns.mean(axis=1), "voting": np.median(columns, axis=1)}
    return models | ({"stacking": meta.predict(columns)} if meta else {})


def stack(
    job: Job, folds: Folds, base: Mapping[str, Floats], label: Floats
) -> tuple[dict[str, Floats], Meta | None]:
    """All models' predictions, and the meta-learner. It is cross-validated on the same folds."""
    models = combine(base, None)
    if not folds.count:
        return models, None
    columns = np.column_stack(list(base.values()))
    models["stacking"] = np.empty(folds.rows)
    for fit, rows in enumerate(folds.fits.T):
        meta = fit_meta(job, columns[: folds.train][rows], label[: folds.train][rows])
        scored = folds.scored_by == fit
        models["stacking"][scored] = meta.predict(columns[scored])
    return models, meta


def fit_meta(job: Job, base: Floats, label: Floats) -> Meta:
    # Standardised, as the paper's SGD settings barely beat the mean on raw values, or diverge.
    centre, spread = base.mean(axis=0), np.where(np.ptp(base, axis=0) > 0, base.std(axis=0), 1)
    unit = float(label.std()) or 1.0
    x, y = (base - centre) / spread, (label - label.mean()) / unit
    if job.meta == "sgd":
        offset, weights = _descend(x, y, job.sgd, job.seed)
    else:
        offset, weights = 0.0, np.linalg.lstsq(x, y, rcond=1e-7)[0]
    weights = weights * unit / spread
    return Meta(float(label.mean() + offset * unit - centre @ weights), weights.tolist())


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
