"""The best split of each node and the weight of each leaf, on shared sums.

Everything is exact integer arithmetic, so a run is repeatable although its shares are random.
"""

import numpy as np

from fedstack.arrays import Floats, Integers
from fedstack.learners.trees.boosting import Boosting
from fedstack.learners.trees.splits import MIN_CHILD_WEIGHT
from fedstack.secure.hidden import norm_bits
from fedstack.secure.shares.engine import Shares
from fedstack.secure.shares.sigmoid import PROBABILITY_BITS, clip, sigmoid

# Bits of the two factors of a gain. Comparing two gains takes twice the first plus the second.
_SPREAD_BITS, _BALANCE_BITS = 21, 19
_RATE_BITS = 6


class Search:
    """Gradients and scores have `g_bits` binary places, and hessians `h_bits`.

    Gradients must have a root mean square of at most 1, and hessians be at most 1. With the
    `logistic` loss they can be near 0, and then XGBoost's least hessian of a child applies.
    A child also needs `min_group` rows: a bank that owns a path knows its rows, and would learn
    that the few which a split cuts off have unusual labels.
    """

    def __init__(
        self, shares: Shares, rows: int, settings: Boosting, logistic: bool, min_group: int
    ) -> None:
        self._shares, self._rows, self._logistic = shares, rows, logistic
        # A logistic hessian is at most a quarter.
        self._least = max(MIN_CHILD_WEIGHT, min_group / 4 if logistic else min_group)
        self._count_bits = (rows + 2 * int(settings.l2) + 3).bit_length()
        self.h_bits = min(12, 27 - self._count_bits)
        self._sum_bits = self._count_bits + self.h_bits
        self.g_bits = min(20, 60 - self._sum_bits - self._count_bits)
        self._l2 = shares.constant(max(round(settings.l2 * 2**self.h_bits), 1))
        self._rate = max(round(settings.learning_rate * 2 ** (self.h_bits + _RATE_BITS)), 1)

    def logistic_derivatives(self, scores: Integers, label: Floats) -> Integers:
        """Gradients and hessians along a new first axis. A holder's `label` is zeros."""
        shares, cut = self._shares, 2 * PROBABILITY_BITS - self.h_bits
        chance = sigmoid(shares, scores, self.g_bits)
        gradients = chance - (label.astype(np.int64) << PROBABILITY_BITS)
        hessians = shares.multiply(chance, shares.constant(2**PROBABILITY_BITS) - chance)
        spare = PROBABILITY_BITS - self.g_bits
        gradients = shares.truncate(gradients + shares.constant(1 << (spare - 1)), spare)
        # Rounded up, or a rare class's hessians would all be zero.
        hessians = shares.truncate(hessians + shares.constant((1 << cut) - 1), cut)
        return np.stack([gradients, hessians])

    def best(self, left: Integers, total: Integers, labels: Integers) -> Integers:
        """The `labels` (fields x splits, public) of each node's best split: fields x nodes.

        `left` is 2 x nodes x splits and `total` 2 x nodes: sums of gradients, then of hessians.
        With `a` and `b` the children's hessians plus l2, XGBoost's gain is, up to a constant of
        the node, `(G_left b - G_right a)² / (a b)`. Fractions are compared without dividing.
        """
        shares = self._shares
        total = total[..., None]
        a, whole = left[1] + self._l2, total[1] + 2 * self._l2
        # Scaled so that `whole` fills its bits, which keeps small nodes as precise as large ones.
        sizes = np.concatenate([a, whole], axis=1)
        scaled_a, scaled_whole = np.split(
            shares.multiply(sizes, self._filling(whole)), [-1], axis=1
        )
        cross, balance = shares.multiply(
            np.stack(np.broadcast_arrays(total[0], whole - a)), scaled_a
        )
        spread = shares.multiply(left[0], scaled_whole) - cross
        if self._logistic or self._least > 1:
            light = self._is_below(np.stack([left[1], total[1] - left[1]]), self._least)
            light[..., 0] = 0  # The first split stands for none, and is always allowed.
            allowed = shares.multiply(*(shares.constant(1) - light))
            spread = shares.multiply(spread, allowed)

        spread_cut = self._count_bits + self.g_bits + self._sum_bits - 1 - _SPREAD_BITS
        balance_cut = 2 * self._sum_bits - 2 - _BALANCE_BITS
        spread = shares.truncate(spread + shares.constant(1 << (spread_cut - 1)), spread_cut)
        balance = shares.truncate(balance, balance_cut) + shares.constant(1)

        def beats(later: Integers, earlier: Integers) -> Integers:
            products = shares.multiply(
                np.stack([earlier[0], later[0]]), np.stack([later[1], earlier[1]])
            )
            return shares.is_negative(products[0] - products[1])

        tags = np.broadcast_to(shares.constant(labels)[:, None], (len(labels), *a.shape))
        entries = np.concatenate([[shares.multiply(spread, spread), balance], tags])
        return shares.tournament(entries, beats)[2:]

    def leaves(self, total: Integers) -> Integers:
        """`-learning_rate G / (H + l2)`, from a first axis of G and H."""
        size = (total[1] + self._l2) << _RATE_BITS
        shares, step = self._shares, -self._rate * total[0]
        bits = self.g_bits + norm_bits(self._rows)
        if self._logistic:
            # Small hessians leave the quotient unbounded. This holds it to about sqrt(rows).
            limit = (size << bits) - shares.constant(1)
            step = clip(shares, step, -limit, limit)
            step = step - shares.multiply(step, self._is_below(total[1], MIN_CHILD_WEIGHT))
        return shares.divide(step, size, bits)

    def _is_below(self, hessians: Integers, limit: float) -> Integers:
        least = self._shares.constant(round(min(limit, self._rows) * 2**self.h_bits))
        return self._shares.is_negative(hessians - least, self._sum_bits + 1)

    def _filling(self, whole: Integers) -> Integers:
        """The power of two that brings `whole` into the upper half of its range."""
        steps = np.arange(self._sum_bits - 1)
        limits = self._shares.constant(1 << (self._sum_bits - 1 - steps))
        below = self._shares.is_negative(whole - limits, self._sum_bits + 1)
        return (below << steps).sum(axis=-1, keepdims=True) + self._shares.constant(1)
