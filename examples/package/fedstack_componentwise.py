"""A learner written directly on the secure operations.

The lead fits its own columns by least squares. Each holder then regresses what is left on each of
its columns separately, and shrinks the result: one round of componentwise boosting.
"""

import numpy as np
from pydantic import Field

from fedstack.plugin import Learner, Settings, release_scores


class Componentwise(Learner):
    class Settings(Settings):
        shrinkage: float = Field(default=0.5, gt=0, le=1)

    def fit_one(self, secure, data):
        x, unit = np.column_stack([np.ones(len(data)), data.matrix]), data.label.std() or 1.0
        own = np.linalg.lstsq(x, data.label / unit)[0]
        residual = data.label / unit - x @ own

        # Operands need a root mean square of at most 1. The residual has that already.
        spread = np.sqrt(np.mean(data.matrix**2, axis=0)).clip(1e-9)
        columns = secure.prepare(None if secure.is_lead else data.matrix / spread)
        products = {
            holder: secure.product(columns[holder], residual[:, None], by=secure.lead)
            for holder in secure.holders
        }
        sums = secure.reveal_each(products, "gradient")
        if secure.is_lead:
            return {"weights": own[1:], "intercept": own[0], "unit": unit, "step": 0.0}
        weights = self.settings.shrinkage * sums[0] / len(data) / spread
        return {"weights": weights, "step": data.privacy.score_step * np.std(data.matrix @ weights)}

    def predict(self, secure, data, part):
        score = data.matrix @ part["weights"]
        released = release_scores(secure, score, part["step"])
        if not secure.is_lead:
            return None
        return part["unit"] * (part["intercept"] + score + sum(s for s, _ in released.values()))
