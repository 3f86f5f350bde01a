"""Every message of a three-bank run, against the table in docs/security.md."""

import struct
from collections import Counter, namedtuple

import numpy as np
import pytest

from fedstack.crypto.packed import decrypt_share
from fedstack.crypto.paillier import PrivateKey
from fedstack.net.messages import encode
from fedstack.net.network import Network
from fedstack.run.aggregator import Serving
from fedstack.run.agreement import agree
from fedstack.run.events import Stages
from fedstack.run.model import read_json
from fedstack.run.output import Output
from fedstack.run.task import Task
from fedstack.run.training import Training
from fedstack.secure import service
from fedstack.settings.job import Job
from tests.jobs import SMALL_TREES, customers, ledger, write_job
from tests.net.mesh import run_roles

Sent = namedtuple("Sent", "stage sender receiver kind reason message")
LEAD, HOLDER, AGGREGATOR = {"lead"}, {"holder"}, {"aggregator"}
BANK, ANY = LEAD | HOLDER, LEAD | HOLDER | AGGREGATOR
GLM, TREES = {"linear", "poisson"}, {"secureboost"}
ROWS = 320

# Kind, stages, senders, receivers, reasons.
ALLOWED = [
    ("Terms", {"connect"}, ANY, ANY, {""}),
    ("Opening", {"connect"}, BANK, BANK, {""}),
    ("SigningKey", {"align"}, HOLDER, LEAD, {""}),
    ("BlindedIds", {"align"}, LEAD, HOLDER, {""}),
    ("SignedIds", {"align"}, HOLDER, LEAD, {""}),
    ("Overlap", {"align"}, LEAD, HOLDER, {""}),
    ("OverlapSize", {"align"}, LEAD, AGGREGATOR, {""}),
    ("EncryptionKey", {"encode"}, AGGREGATOR, BANK, {""}),
    ("DealerSeed", {"encode"}, AGGREGATOR, BANK, {""}),
    ("MaskSeed", {"encode"}, BANK, BANK, {""}),
    ("Stage", GLM | TREES | {"stack"}, LEAD, AGGREGATOR, {""}),
    ("Finished", {"stack"}, BANK, AGGREGATOR, {""}),
    ("Shapes", GLM | TREES | {"encode"}, BANK, BANK, {""}),
    ("EncryptedRows", GLM, BANK, BANK, {""}),
    ("MaskedProducts", GLM, BANK, AGGREGATOR, {""}),
    ("Share", GLM, BANK, BANK, {"gradient"}),
    ("Share", GLM, AGGREGATOR, BANK, {""}),
    ("Summands", GLM, BANK, AGGREGATOR, {"inner product", "scale", "mean label"}),
    ("Totals", GLM, AGGREGATOR, BANK, {""}),
    ("Revealed", GLM, HOLDER, LEAD, {"score"}),
    ("EncryptionKey", TREES, HOLDER, BANK, {""}),
    ("EncryptedRows", TREES, HOLDER, LEAD, {""}),
    ("MaskedProducts", TREES, LEAD, HOLDER, {""}),
    ("Share", TREES, HOLDER, LEAD, {"band sums"}),
    ("Revealed", TREES, HOLDER, LEAD, {"shapes", "directions"}),
    ("Revealed", TREES, LEAD, HOLDER, {"winning splits"}),
]
KIND_OF_ROLE = {
    "bank_a": "lead",
    "bank_b": "holder",
    "bank_c": "holder",
    "aggregator": "aggregator",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("run"), customers(ROWS + 20, banks=3)
    tables["bank_b"], tables["bank_c"] = tables["bank_b"][10:], tables["bank_c"][:-10]
    learners = ["linear", "poisson", "secureboost"]
    job = Job.load(write_job(folder, tables, learners=learners, learner=SMALL_TREES))
    sent, send, key = [], Network.send, PrivateKey.generate(2048)

    def record(self, peer, message, reason=""):
        sent.append(Sent(self.stage, self.me, peer, type(message).__name__, reason, message))
        send(self, peer, message, reason)

    def play(network):
        me, stages = network.me, Stages(network.me, lambda event: None)
        task = Task(me, "", "", str(folder / me / "party.toml"))
        work = (Serving if me == "aggregator" else Training)(job, task, Output(folder / "out" / me))
        stages.network = network
        stages.enter("connect")
        agree(network, work.terms)
        work.run(network, stages)
        work.publish()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Network, "send", record)
        patch.setattr(service, "PrivateKey", type("Known", (), {"generate": lambda bits: key}))
        run_roles(job.roles, play, folder / "ledgers")
    return namedtuple("Run", "folder tables sent key")(folder, tables, sent, key)


def select(run, **wanted):
    found = [m for m in run.sent if all(getattr(m, name) == wanted[name] for name in wanted)]
    assert found
    return found


def assert_uniform(words):
    """The top four bits take their sixteen values about equally often."""
    counts = np.bincount((words >> np.uint64(60)).astype(int), minlength=16)
    assert np.square(counts - counts.mean()).sum() / counts.mean() < 70  # Fails once in 1e8.


def test_every_message_is_in_the_table_and_every_row_of_it_is_needed(run):
    used = set()
    for m in run.sent:
        facts = (m.stage, KIND_OF_ROLE[m.sender], KIND_OF_ROLE[m.receiver], m.reason)
        rows = {
            i
            for i, (kind, *allowed) in enumerate(ALLOWED)
            if kind == m.kind and all(map(set.__contains__, allowed, facts))
        }
        assert rows, m[:5]
        used |= rows
    assert used == set(range(len(ALLOWED)))


def test_the_ledgers_hold_every_message_at_both_ends(run):
    expected = Counter((m.sender, m.receiver, m.kind, len(encode(m.message))) for m in run.sent)
    found = {"sent": Counter(), "received": Counter()}
    for role in KIND_OF_ROLE:
        for line in ledger(run.folder / "ledgers", role):
            ends = (role, line["peer"]) if line["direction"] == "sent" else (line["peer"], role)
            found[line["direction"]][*ends, line["kind"], line["bytes"]] += 1
    assert found == {"sent": expected, "received": expected}


def test_no_id_name_or_value_is_in_any_message_or_in_another_roles_files(run):
    traffic = b"".join(encode(m.message) for m in run.sent if m.kind != "EncryptedRows")
    assert b"customer-" not in traffic
    for bank, table in run.tables.items():
        files = [p for p in (run.folder / "out").rglob("*") if p.is_file() and bank not in p.parts]
        elsewhere = traffic + b"".join(path.read_bytes() for path in files)
        names = [name.encode() for name in table.columns if "_" in name]
        values = table.select_dtypes("float")[:20].to_numpy().ravel().tolist()
        forms = [f(v) for v in values for f in (struct.Struct("<d").pack, struct.Struct(">d").pack)]
        assert not [secret for secret in names + forms if secret in elsewhere]


def test_holders_learn_only_the_overlap_of_all(run):
    assert {len(m.message.positions) for m in select(run, kind="Overlap")} == {ROWS}
    assert all(m.message.tags == sorted(m.message.tags) for m in select(run, kind="SignedIds"))


def test_what_the_aggregator_decrypts_and_sums_is_masked(run):
    requests = select(run, kind="MaskedProducts", receiver="aggregator")
    shares = [decrypt_share(run.key, p).ravel() for m in requests for p in m.message.products]
    assert_uniform(np.concatenate(shares))
    summands = [value[:8] for m in select(run, kind="Summands") for value in m.message.values]
    assert_uniform(np.frombuffer(b"".join(summands), ">u8").astype(np.uint64))


@pytest.mark.parametrize("stage", ["poisson", "secureboost"])
def test_shares_are_uniform(run, stage):
    shares = [m.message.words.ravel() for m in select(run, kind="Share", stage=stage)]
    assert_uniform(np.concatenate(shares))


@pytest.mark.parametrize("learner", sorted(GLM))
def test_a_holder_releases_one_rounded_score_a_row(run, learner):
    released = select(run, reason="score", stage=learner, sender="bank_b")
    scores = [m.message.values[1:] for m in released]  # The step comes first.
    assert sum(map(len, scores)) == ROWS
    for values in scores:
        step = np.diff(np.unique(values)).min()
        np.testing.assert_allclose(values / step, np.rint(values / step), atol=1e-9)
        assert 0.15 < step / values.std() < 0.4
        assert not np.signbit(values[values == 0]).any()
    saved = read_json(run.folder / "out/bank_b/model/model.json")["parts"][learner]
    assert step == pytest.approx(saved["step"])


def test_in_trees_nothing_per_row_leaves_the_lead(run):
    for m in select(run, stage="secureboost", sender="bank_a", kind="Revealed"):
        assert m.message.values.dtype.kind == "i"
        assert len(m.message.values) <= 6
    # Two sums for each fit, whatever the nodes hold: one node at the root, one of two below.
    products = select(run, stage="secureboost", kind="MaskedProducts")
    assert {m.message.products[0].rows for m in products} == {2 * 3}
