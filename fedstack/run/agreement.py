"""Before any data moves, the roles check that they mean the same job."""

import json
from collections.abc import Mapping
from typing import Any

from fedstack.errors import JointError
from fedstack.learners.base import Learner
from fedstack.net.messages import Message
from fedstack.net.network import Network
from fedstack.settings.job import Job


class Terms(Message):
    """Each role to each other: the settings that must agree, by name, as JSON."""

    settings: dict[str, str]


def shared_settings(job: Job, learners: Mapping[str, Learner]) -> dict[str, Any]:
    """The job with its defaults filled in, and without what may differ between hosts."""
    local = {"parties", "aggregator", "learner"} | (set() if job.meta == "sgd" else {"sgd"})
    return job.model_dump(exclude=local, by_alias=True) | {
        "parties": {bank: {} for bank in job.banks},
        "learner": {
            name: {"use": job.learner.get(name, {}).get("use", name)}
            | learner.settings.model_dump(mode="json")
            for name, learner in learners.items()
        },
    }


def agree(network: Network, settings: Mapping[str, Any]) -> None:
    mine = _flatten(settings)
    peers = [role for role in network.roles if role != network.me]
    for peer in peers:
        network.send(peer, Terms(mine))
    # If any two roles differ, then every role differs from one of them.
    received = {peer: network.receive(peer, Terms).settings for peer in peers}
    for peer, theirs in received.items():
        differences = [
            f"{name} is {mine.get(name, 'not set')} at {network.me}, "
            f"but {theirs.get(name, 'not set')} at {peer}"
            for name in mine | theirs
            if mine.get(name) != theirs.get(name)
        ]
        if differences:
            raise JointError(f"the roles do not agree on the job: {'; '.join(differences[:5])}")


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= _flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = json.dumps(value)
    return flat
