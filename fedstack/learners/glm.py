"""What all learners share whose prediction is a function of the sum of the banks' scores."""

import copy
import logging
from abc import abstractmethod

import numpy as np
from pydantic import Field

from fedstack.arrays import Flags, Floats
from fedstack.data.messages import shown
from fedstack.learners.base import Data, Learner, Part
from fedstack.learners.design import Design
from fedstack.secure.hidden import Own
from fedstack.secure.operations import Secure
from fedstack.settings.base import Settings

log = logging.getLogger(__name__)

DEFAULT_L2 = 1e-4
# The share of a score's variance above which it stands for one column.
_DOMINANT = 0.9


class Ridge(Settings):
    l2: float = Field(default=DEFAULT_L2, ge=0, le=1e12)


class ScoreSum(Learner):
    """Predicts from the sum of the banks' linear scores, of which holders release rounded ones."""

    @abstractmethod
    def inverse_link(self, score: Floats, data: Data) -> Floats:
        """At the lead: the prediction for a total score, in the fit's unit of the label."""

    def parts(
        self,
        secure: Secure,
        data: Data,
        fits: Flags,
        models: list[tuple[float, Floats]],
        unit: float = 1.0,
    ) -> list[Part]:
        """From each fit's intercept and this bank's weights for the standardised columns."""
        parts = []
        for (intercept, weights), rows in zip(models, fits.T, strict=True):
            step = data.privacy.score_step * float(np.std(data.matrix[rows] @ weights))
            own = {"intercept": intercept, "unit": unit} if secure.is_lead else {"step": step}
            parts.append({"weights": weights, **own})
        sources = np.array(data.encoder.sources)
        for source in dict.fromkeys(data.encoder.sources):
            share = data.matrix[:, sources == source] @ weights[sources == source]
            self.insight.columns[source] = float(np.var(share))
        if not secure.is_lead:
            _notice_dominant(data, weights)
        return parts

    def predict(self, secure: Secure, data: Data, part: Part) -> Floats:
        score = data.matrix @ part["weights"]
        released = release_scores(secure, score, part.get("step", 0.0))
        if not secure.is_lead:
            return np.empty(0)
        score += part["intercept"] + sum(scores for scores, _ in released.values())
        # Rounding to a step adds an error whose variance is a twelfth of the step's square.
        noise = np.sqrt(sum(step**2 for _, step in released.values()) / 12)
        with np.errstate(over="ignore", invalid="ignore"):  # The caller reports such rows.
            prediction, off = (
                self.inverse_link(score + d, data) * part["unit"] for d in (0, noise)
            )
            self.insight.rounding = float(np.sqrt(np.mean(np.square(off - prediction))))
            self.insight.holders = {bank: float(np.var(s)) for bank, (s, _) in released.items()}
        return prediction


class LinearModel(ScoreSum):
    """A generalised linear model. Subclasses give `solve` and `inverse_link`."""

    Settings = Ridge

    @abstractmethod
    def solve(self, design: Design, data: Data) -> tuple[Floats, float]:
        """This bank's weights for `design.z`, and the lead's unit of the label."""

    def fit(self, secure: Secure, data: Data, fits: Flags) -> list[Part]:
        # Its hidden Gram matrix is dear, and the same for all linear models of a job.
        if (key := (secure, fits.tobytes())) not in data.shared:
            data.shared[key] = Design(secure, data.matrix, fits)
        design = copy.copy(data.shared[key])
        solution, unit = self.solve(design, data)
        return self.parts(secure, data, fits, [design.unwhiten(w) for w in solution.T], unit)


def _notice_dominant(data: Data, weights: Floats) -> None:
    score = data.matrix @ weights
    explained = np.square(score @ data.matrix) / (len(score) * (score @ score) or np.inf)
    if explained.max() > _DOMINANT:
        name = shown(data.encoder.names[explained.argmax()])
        log.warning(
            f"this bank's score in a linear model is nearly {name} "
            "itself, so the lead can estimate that column from it"
        )


def release_scores(secure: Secure, score: Floats, step: float) -> dict[str, tuple[Floats, float]]:
    """At the lead: each holder's score for every row, rounded to its step, and that step."""
    if step:
        # Adding zero turns -0.0 into 0.0, whose sign would otherwise tell one bit more.
        score = np.rint(score / step) * step + 0.0
    released = {}
    for holder in secure.holders:
        values = secure.reveal(Own(holder, np.r_[step, score]), secure.lead, "score")
        if secure.is_lead:
            released[holder] = values[1:], float(values[0])
    return released
