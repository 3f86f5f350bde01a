"""What the tree learners share.

A tree is complete: level d has 2**d nodes, and node i has the children 2i and 2i + 1. A node that
does not split sends every row left. So the messages have the same shapes whatever the trees are.
All fits grow their trees together, and share each message.
"""

import numpy as np
from pydantic import Field

from fedstack.arrays import Flags, Floats, Integers
from fedstack.learners.base import Data
from fedstack.learners.odds import log_odds
from fedstack.settings.base import Settings


class Boosting(Settings):
    trees: int = Field(default=50, ge=1, le=10_000)
    depth: int = Field(default=3, ge=1, le=8)
    learning_rate: float = Field(default=0.3, gt=0, le=1)
    l2: float = Field(default=1.0, ge=0, le=1e6)


def start(data: Data, fits: Flags, logistic: bool) -> tuple[Floats, Floats, Floats]:
    """At the lead: each fit's first score, its unit, and the values that leaves are added to.

    For the `logistic` loss those are the scores. Otherwise they are the gradients, whose root mean
    square on a fit's rows is at most 1, and stays so, as no tree adds to the loss.
    """
    bases = data.label @ fits / fits.sum(axis=0)
    if logistic:
        bases = log_odds(bases) * data.label.any()
        return bases, np.ones(len(bases)), np.repeat(bases[:, None], len(data), axis=1)
    units = np.array([data.label[rows].std() or 1.0 for rows in fits.T])
    return bases, units, (bases[:, None] - data.label) / units[:, None]


def level(splits: Integers, depth: int) -> Integers:
    """One level's entries, from a last axis that has all levels one after the other."""
    return splits[..., 2**depth - 1 : 2 ** (depth + 1) - 1]
