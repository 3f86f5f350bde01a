"""From the names in a job to learners with checked settings."""

import difflib

from fedstack.errors import InputError
from fedstack.learners.base import Learner
from fedstack.learners.linear import Linear
from fedstack.learners.poisson import Poisson
from fedstack.learners.trees.sealedboost import SealedBoost
from fedstack.learners.trees.secureboost import SecureBoost
from fedstack.settings.job import Job

BUILT_IN: dict[str, type[Learner]] = {
    "linear": Linear,
    "poisson": Poisson,
    "secureboost": SecureBoost,
    "sealedboost": SealedBoost,
}

# These name other columns of the predictions.
RESERVED_NAMES = ("split", "fold", "average", "voting", "stacking", "alone", "reason")


def make_learners(job: Job) -> dict[str, Learner]:
    learners = {}
    for name in job.learners:
        if name in learners:
            raise InputError(
                f"learners lists {name} twice. To use it twice, list another name, "
                f'and set use = "{name}" under [learner.THAT_NAME]'
            )
        if name in RESERVED_NAMES or not name.isidentifier():
            raise InputError(f"{name!r} cannot name a learner")
        settings = dict(job.learner.get(name, {}))
        kind = _find(str(settings.pop("use", name)))
        learners[name] = kind(kind.Settings.parse(settings, f"[learner.{name}]"))
    for name in job.learner.keys() - learners.keys():
        raise InputError(
            f"[learner.{name}] has no effect, as {name} is not in learners. "
            "List it there, or remove its settings"
        )
    return learners


def _find(name: str) -> type[Learner]:
    if name not in BUILT_IN:
        close = difflib.get_close_matches(name.lower(), BUILT_IN, n=1)
        hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(BUILT_IN)}"
        raise InputError(f"unknown learner {name} ({hint})")
    return BUILT_IN[name]
