"""How well probabilities rank customers, and what decisions cost.

A row's group is its place in `GROUPS`: twice its class, plus 1 for a large loan.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedstack.arrays import Floats, Integers

#: The rules that need no model, each with its decision.
BLANKET = {"accept_everyone": 0, "reject_everyone": 1}


def above(chance: Floats, *weights: NDArray[Any]) -> tuple[Floats, ...]:
    """Thresholds from the highest chance down to -inf, and each weight's sum above them."""
    values, place = np.unique(-chance, return_inverse=True)
    sums = (np.r_[0, np.cumsum(np.bincount(place, weight))] for weight in weights)
    return np.r_[-values, -np.inf], *sums


def roc(label: NDArray[Any], chance: Floats) -> tuple[Floats, Floats, Floats]:
    """Thresholds, and the shares of the negative and of the positive class above each."""
    thresholds, negatives, positives = above(chance, 1 - label, label)
    return thresholds, negatives / negatives[-1], positives / positives[-1]


def measures(
    groups: Integers, costs: Sequence[float], chance: Floats, decision: NDArray[Any]
) -> dict[str, float | None] | None:
    """`cost` is the rows' total. AUC and KS are None if the rows are of one class."""
    if not len(groups):
        return None
    label, auc, ks = groups // 2, None, None
    if np.ptp(label):
        _, false, true = roc(label, chance)
        auc, ks = float(np.trapezoid(true, false)), float(np.abs(true - false).max())
    wrong = decision != label
    cost = float(np.array(costs)[groups] @ wrong)
    return {"auc": auc, "ks": ks, "accuracy": float(1 - wrong.mean()), "cost": cost}


def measures_by_fold(
    groups: Integers,
    costs: Sequence[float],
    chance: Floats,
    decision: NDArray[Any],
    fold: Integers,
    folds: int,
) -> dict[str, Any]:
    """`fold` is negative for test rows."""
    test, train, *each = (
        measures(groups[rows], costs, chance[rows], decision[rows])
        for rows in (fold < 0, fold >= 0, *(fold == k for k in range(folds)))
    )
    return {"test": test, "train": train, "folds": each}


def cells(measures: Mapping[str, Any]) -> list[str]:
    """AUC, KS, accuracy and cost, as text."""
    ranks = [
        "none" if measures[kind] is None else f"{measures[kind]:.3f}" for kind in ("auc", "ks")
    ]
    return [*ranks, f"{measures['accuracy']:.1%}", f"{measures['cost']:,.12g}"]
