"""Logistic regression. Scores and residuals stay shared, and the sigmoid is computed on shares."""

import numpy as np

from fedstack.arrays import Flags, Floats
from fedstack.learners.base import Data, Part
from fedstack.learners.design import Design
from fedstack.learners.glm import LinearModel
from fedstack.learners.lbfgs import Steering, descend
from fedstack.learners.odds import probability
from fedstack.secure.hidden import OPERAND_BITS, norm_bits
from fedstack.secure.operations import Secure
from fedstack.secure.shares.sigmoid import PROBABILITY_BITS, sigmoid

_SCORE_BITS = 28
# The loss is nearly flat where the classes are nearly separable, so the tolerance is narrow and
# the steps are long.
_STEERING = Steering(tolerance=5e-7, max_move=30.0, max_gradients=1000)


class Logistic(LinearModel):
    """Minimises the mean log loss plus `l2 / 2` times the squared weights."""

    tasks = ("classification",)

    def fit(self, secure: Secure, data: Data, fits: Flags) -> list[Part]:
        return super().fit(secure.on_shares(), data, fits)

    def solve(self, design: Design, data: Data) -> tuple[Floats, float]:
        secure, shares, l2 = design.secure, design.secure.shares, self.settings.l2
        label = data.label.astype(np.int64)[:, None] << PROBABILITY_BITS
        # A residual is at most 1, so this many places keep a product within 62 bits.
        places = min(OPERAND_BITS - norm_bits(len(data)), PROBABILITY_BITS - 1)
        own = design.columns[secure.me]
        unit = own.bound / 2.0 ** (own.bits + places) / design.fits.sum(axis=0)

        def gradient(weights: Floats) -> Floats:
            # Each bank's score is its share of the total already.
            scores = np.rint(design.scores(weights) * 2**_SCORE_BITS).astype(np.int64)
            residuals = sigmoid(shares, scores, _SCORE_BITS, exact=False) - label
            residuals = shares.truncate(residuals, PROBABILITY_BITS - places, exact=False)
            sums = shares.product(design.columns, residuals * design.fits)
            opened = {bank: shares.reveal(sums[bank], bank, "gradient") for bank in secure.banks}
            return opened[secure.me].T * unit

        start = design.start(lambda rows: _fit_alone(data, l2, rows))
        return descend(design, l2, start, gradient(start), gradient, _STEERING), 1.0

    def inverse_link(self, score: Floats, data: Data) -> Floats:
        return probability(score)


def _fit_alone(data: Data, l2: float, rows: Flags) -> object:
    from sklearn.linear_model import LogisticRegression  # Slow to import; only the lead needs it.

    model = LogisticRegression(C=1 / (max(l2, 1e-6) * rows.sum()), solver="newton-cholesky")
    model.fit(data.matrix[rows], data.label[rows])
    model.coef_ = model.coef_[0]
    return model
