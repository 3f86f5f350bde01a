"""A sender that runs ahead is held back, but never into a deadlock."""

import time

import pytest

from fedstack.errors import PeerError, ProtocolError
from fedstack.net import link
from fedstack.net import network as network_module
from fedstack.net.messages import Message
from tests.net.mesh import listen, make_networks, run_networks, run_roles

ROLES = ["lead", "bank_b", "aggregator"]


class Deal(Message):
    data: bytes = bytes(2**18)


@pytest.fixture(autouse=True)
def backlog_of_four_deals(monkeypatch):
    monkeypatch.setattr(link, "BACKLOG_BYTES", 2**20)


def test_a_dealer_is_held_back_until_its_messages_are_read(tmp_path):
    sent = []

    def work(network):
        for number in range(40):
            if network.me == "aggregator":
                network.send("lead", Deal())
                sent.append(number)
            elif network.me == "lead":
                time.sleep(0.01)
                assert len(sent) <= number + 4
                network.receive("aggregator", Deal)

    run_roles(ROLES, work, tmp_path)


def test_a_held_sender_hears_of_a_failure(tmp_path):
    def work(network):
        while network.me == "aggregator":
            network.send("lead", Deal())
        time.sleep(0.2)
        raise RuntimeError

    networks = make_networks(ROLES, tmp_path)
    _, errors = run_networks(networks, listen(networks), work)
    assert isinstance(errors["aggregator"], PeerError)


def test_the_bound_gives_way_when_every_role_waits(tmp_path):
    def work(network):
        if network.me == "aggregator":
            for bank in ["bank_b"] * 6 + ["lead"]:
                network.send(bank, Deal())
        elif network.me == "lead":
            network.send("bank_b", network.receive("aggregator", Deal))
        else:
            for peer in ["lead"] + ["aggregator"] * 6:
                network.receive(peer, Deal)

    run_roles(ROLES, work, tmp_path)


def test_an_oversized_message_is_refused_before_it_is_sent(tmp_path, monkeypatch):
    monkeypatch.setattr(network_module, "MAX_MESSAGE_BYTES", 1000)
    with pytest.raises(ProtocolError, match=r"Deal for bank_b .* over the limit of 1,000"):
        run_roles(ROLES, lambda n: n.me == "lead" and n.send("bank_b", Deal()), tmp_path)
