"""Between probabilities and log-odds. SciPy has both, but every role would wait for its import."""

import numpy as np

from fedstack.arrays import Floats


def probability(score: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -score))


def log_odds(chance: Floats, least: float = 1e-12) -> Floats:
    """Finite, as a chance counts as at least `least` away from 0 and 1."""
    chance = np.clip(chance, least, 1 - least)
    return np.log(chance / (1 - chance))
