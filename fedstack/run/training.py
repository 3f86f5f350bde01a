"""A bank's part in training."""

import logging
import secrets
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedstack.arrays import Floats
from fedstack.data.encoding import Encoder
from fedstack.data.table import Table, load_table
from fedstack.ensemble.folds import Folds
from fedstack.errors import FedstackError, InputError
from fedstack.learners.base import Data, Learner, Part
from fedstack.learners.registry import make_learners
from fedstack.net.messages import Message
from fedstack.net.network import Network
from fedstack.run.agreement import shared_settings
from fedstack.run.checkpoints import Checkpoint, Checkpoints
from fedstack.run.events import Stages
from fedstack.run.model import FORMAT, SavedModel, write_json
from fedstack.run.output import MODEL, Output
from fedstack.run.overlap import OverlapSize, split_rows
from fedstack.run.results import check_column_names, write_results
from fedstack.run.task import Task
from fedstack.secure.alignment import Alignment
from fedstack.secure.operations import Secure
from fedstack.settings.job import AGGREGATOR, Job
from fedstack.settings.party import Party

log = logging.getLogger(__name__)


class Opening(Message):
    """Bank to bank: its `min_group`, and a random name, of which the lead's names the run.

    `kept` has the learners that it could resume, each with the name of the run that trained it.
    """

    min_group: int
    run: str
    kept: dict[str, str]


class Training:
    """Making one reads and checks all of this bank's input, before any cryptography."""

    def __init__(self, job: Job, task: Task, output: Output) -> None:
        role, party_file = task.role, Path(task.party)
        self.job, self._role, self._output = job, role, output
        self._learners = make_learners(job)
        self.terms = shared_settings(job, self._learners)
        self._party = party = Party.load(party_file)
        if role == job.lead and party.label is None:
            raise InputError(f'{party_file}: {role} is the lead, so it needs label = "COLUMN"')
        if role != job.lead and (party.label or party.exposure):
            raise InputError(f"{party_file}: only the lead, {job.lead}, has a label or exposure")
        self._table = load_table(party, job.id_case)
        if role == job.lead:
            check_column_names(self._table, job)
        for learner in self._learners.values():
            try:
                learner.check(self._table, party.privacy)
            except InputError as error:
                raise InputError(f"{party_file}: {error}") from None
        self._own_settings = party.model_dump(mode="json", exclude={"data"}, exclude_none=True)
        stamp = self.terms | self._own_settings | {"the data's hash": self._table.digest()}
        self._checkpoints = Checkpoints(output, task, stamp)

    def run(self, network: Network, stages: Stages) -> None:
        job = self.job
        opening = self._open(network)

        stages.enter("align")
        alignment = Alignment(network, job, self._table.keys, stages.progress)
        table = self._table.take(alignment.rows)
        log.info("All banks have %d of this bank's %d rows", len(table.keys), len(self._table.keys))
        if self._role == job.lead:
            network.send(AGGREGATOR, OverlapSize(len(table.keys)))
        folds = split_rows(job, len(table.keys), alignment.sizes)

        stages.enter("encode")
        data = self._encode(table, folds, opening.min_group)
        secure = Secure(network, job, stages.progress)
        self._checkpoints.start()

        parts, predictions = {}, {}
        for name, learner in self._learners.items():
            if name in opening.kept:
                log.warning("%s is kept from the earlier run", name)
                done = self._checkpoints.kept[name]
                stages.seconds[name] = done.seconds
            else:
                stages.enter(name)
                secure.announce(name)
                fitted = cross_fit(secure, learner, data, table, folds)
                done = Checkpoint(opening.run, *fitted, stages.elapsed)
                self._checkpoints.save(name, done)
            parts[name], predictions[name] = done.part, done.predictions

        stages.enter("stack")
        secure.announce("stack")
        secure.finish()
        meta = None
        if secure.is_lead:
            meta = write_results(
                self._output, job, self._learners, table, folds, predictions, stages
            )
        origin = FORMAT, opening.run, self._role, self.terms, self._own_settings
        model = SavedModel(*origin, table.schema, data.encoder, parts, meta)
        write_json(self._output.stage(MODEL), model)

    def publish(self) -> None:
        self._output.publish()

    def _open(self, network: Network) -> Opening:
        """What holds for all banks."""
        kept = {name: checkpoint.run for name, checkpoint in self._checkpoints.kept.items()}
        mine = Opening(self._party.privacy.min_group, secrets.token_hex(16), kept)
        others = [bank for bank in self.job.banks if bank != self._role]
        for bank in others:
            network.send(bank, mine)
        openings = {self._role: mine} | {bank: network.receive(bank, Opening) for bank in others}
        # A small group at one bank exposes the others' data, so the strictest bank decides.
        min_group = max(opening.min_group for opening in openings.values())
        if min_group > mine.min_group:
            log.warning("min_group is %d for this run, as another bank asks for that", min_group)
        for opening in openings.values():
            kept = dict(kept.items() & opening.kept.items())
        return Opening(min_group, openings[self.job.lead].run, kept)

    def _encode(self, table: Table, folds: Folds, min_group: int) -> Data:
        """The training rows, with an encoding that is fitted on them alone."""
        train = table.take(np.arange(folds.train))
        if train.label is not None and np.ptp(train.label) == 0:
            raise InputError(
                f"{train.source}: {train.label_name} has the same value in all training rows"
            )
        min_rows = 1 if min_group == 1 else min_group * max(folds.count, 1)
        encoder = Encoder.fit(train.features, min_rows)
        rows, columns = int(folds.fits.sum(axis=0).min()), len(encoder.names)
        if self._role != self.job.lead and min_group > 1 and rows < min_group * columns:
            raise InputError(
                f"a fit has only {rows:,} rows for this bank's {columns:,} encoded columns, so "
                f"its gradients could show single customers' labels. min_group = {min_group} asks "
                f"for {min_group * columns:,} rows. Use fewer features, or more customers"
            )
        return Data(train, encoder, self._party.privacy, min_rows)


def cross_fit(
    secure: Secure, learner: Learner, data: Data, table: Table, folds: Folds
) -> tuple[Part, Floats]:
    """The refit's part and, at the lead, a prediction for each row of `table`.

    Each row is scored by one fit only, so that a holder releases one score for it.
    """
    parts = learner.fit(secure, data, folds.fits)
    unlabelled = replace(table, label=None)
    predictions = np.zeros(folds.rows if secure.is_lead else 0)
    for fit, part in enumerate(parts):
        if len(rows := np.flatnonzero(folds.scored_by == fit)):
            scores = learner.predict(secure, replace(data, table=unlabelled.take(rows)), part)
            if secure.is_lead:
                predictions[rows] = scores
    if not np.isfinite(predictions).all():
        raise FedstackError(
            f"{table.where(~np.isfinite(predictions))}: the prediction is not a finite number. "
            "Look for extreme values in these customers' columns, at every bank"
        )
    return parts[-1], predictions
