"""Runs roles as threads on a real loopback mesh."""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from fedstack.errors import InputError, PeerError
from fedstack.net.identity import Identity
from fedstack.net.ledger import Ledger
from fedstack.net.network import Network

T = TypeVar("T")


def run_roles(roles: Sequence[str], work: Callable[[Network], T], folder: Path) -> dict[str, T]:
    """Each role's result. Raises the first cause if any fails.

    The ledgers are at `folder / role / "ledger.jsonl"`.
    """
    networks = make_networks(roles, folder)
    results, errors = run_networks(networks, listen(networks), work)
    if errors:
        causes = [error for error in errors.values() if not isinstance(error, PeerError)]
        raise (causes or list(errors.values()))[0]
    return {role: results[role] for role in roles}


def make_networks(roles: Sequence[str], folder: Path, timeout: float = 60) -> dict[str, Network]:
    identities = {role: Identity.generate(role) for role in roles}
    pins = {role: identity.certificate_pem for role, identity in identities.items()}
    return {
        role: Network(role, identity, pins, Ledger(folder / role / "ledger.jsonl"), timeout=timeout)
        for role, identity in identities.items()
    }


def listen(networks: Mapping[str, Network]) -> dict[str, str]:
    """Gives every role but the first an address."""
    return {role: f"127.0.0.1:{networks[role].listen('127.0.0.1:0')}" for role in [*networks][1:]}


def run_networks(
    networks: Mapping[str, Network],
    addresses: Mapping[str, str],
    work: Callable[[Network], T],
    wait: float = 60,
) -> tuple[dict[str, T], dict[str, BaseException]]:
    """The results, and the errors in the order in which they were raised."""
    results: dict[str, T] = {}
    errors: dict[str, BaseException] = {}

    def live(network: Network) -> None:
        try:
            network.connect(addresses, wait)
            result = work(network)
            network.close()
            results[network.me] = result
        except BaseException as error:
            errors[network.me] = error
            network.abort(bad_input=isinstance(error, InputError))

    threads = [threading.Thread(target=live, args=[n], daemon=True) for n in networks.values()]
    for thread in threads:
        thread.start()
    try:
        for thread in threads:
            thread.join()
    finally:
        # After Ctrl-C or pytest's time-out, this frees the roles that are still waiting.
        for network in networks.values():
            network.abort()
    return results, errors
