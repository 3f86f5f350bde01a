"""Out-of-fold predictions of one base learner."""

from dataclasses import replace

import numpy as np

from fedstack.arrays import Floats
from fedstack.data.table import Table
from fedstack.ensemble.folds import Folds
from fedstack.errors import InputError
from fedstack.learners.base import Data, Learner, Part
from fedstack.secure.operations import Secure


def cross_fit(
    secure: Secure, learner: Learner, data: Data, table: Table, folds: Folds
) -> tuple[Part, Floats]:
    """The refit's part and, at the lead, a prediction for each row of `table`.

    Each row is scored by one fit only, so that a holder releases one score for it.
    """
    parts = learner.fit(secure, data, folds.fits)
    unlabelled = replace(table, label=None)
    predictions = np.zeros(folds.rows if secure.is_lead else 0)
    for fit, part in enumerate(parts):
        if len(rows := np.flatnonzero(folds.scored_by == fit)):
            scores = learner.predict(secure, replace(data, table=unlabelled.take(rows)), part)
            if secure.is_lead:
                predictions[rows] = scores
    if (wild := ~(np.abs(predictions) < 1e150)).any():  # Their squares must be finite too.
        raise InputError(
            f"{table.where(wild)}: the prediction overflows. "
            "Look for extreme values in these customers' columns, at every bank"
        )
    return learner.save(parts[-1]), predictions
