"""SecureBoost, with the product run so that nothing per row leaves the lead."""

import msgspec
import numpy as np

from fedstack.arrays import Flags, Floats, Integers
from fedstack.data.bands import Bands
from fedstack.data.table import Table
from fedstack.errors import InputError
from fedstack.learners.base import Data, Learner, Part
from fedstack.learners.odds import probability
from fedstack.learners.trees.boosting import Boosting, level, start
from fedstack.learners.trees.columns import Directions, Histograms
from fedstack.learners.trees.splits import MIN_CHILD_WEIGHT, Splits, best_splits, layout
from fedstack.secure.hidden import EXACT_GRID
from fedstack.secure.operations import Secure
from fedstack.settings.party import MAX_BANDS, Privacy


class SecureBoost(Learner):
    Settings = Boosting
    tasks = ("regression", "classification")

    def check(self, table: Table, privacy: Privacy) -> None:
        if table.label is None and not privacy.disclose_bands:
            raise InputError(
                "secureboost needs this bank's consent. It lets the lead work out, for every "
                "customer that is trained on or predicted, which band of each of your columns "
                "the customer is in (for a column with two values, the value itself) and whether "
                "the value is missing. Column names and thresholds stay hidden. To agree, add "
                "this line under [privacy] in the party file:\n"
                "    disclose_bands = 8\n"
                'Otherwise put "sealedboost" in its place in learners, which discloses no bands'
            )

    def fit(self, secure: Secure, data: Data, fits: Flags) -> list[Part]:
        limits = (MAX_BANDS, 1) if secure.is_lead else (data.privacy.disclose_bands, data.min_rows)
        bands = Bands.fit(data.features, *limits)
        codes = bands.transform(data.features)
        histograms = Histograms(secure, layout(bands), codes)
        directions = Directions(secure, Splits.of(layout(bands)), codes, histograms.counts)

        member, logistic = fits.T, self.task == "classification"
        bases, units, running = start(data, fits, logistic)
        splits, leaves = [], []
        judged = ~member if len(member) > 1 else member
        # The refit's gain by split. The last entry takes the nodes that do not split.
        self._gains = np.zeros(histograms.counts.sum() + 1)
        for tree in range(self.settings.trees):
            if logistic:
                chance = probability(running)
                gradients, hessians = chance - data.label, _on_grid(chance * (1 - chance)) * member
            else:
                gradients, hessians = running, member.astype(float)
            values = np.stack([_on_grid(gradients) * member, hessians])
            chosen, node = self._grow(secure, histograms, directions, values)
            if secure.is_lead:
                g, h = _node_sums(
                    np.stack([gradients * member, hessians]), node, chosen.shape[1] + 1
                )
                leaf = (
                    -self.settings.learning_rate
                    * g
                    * (h >= MIN_CHILD_WEIGHT)
                    / (np.maximum(h, MIN_CHILD_WEIGHT) + self.settings.l2)
                )
                running += np.take_along_axis(leaf, node, axis=1)
                if logistic:
                    error = np.logaddexp(0, running * (1 - 2 * data.label))[judged].mean()
                else:
                    error = np.sqrt(np.mean((running * units[:, None])[judged] ** 2))
                self.insight.curve.append(float(error))
                splits.append(chosen)
                leaves.append(leaf * units[:, None])
            secure.progress((tree + 1) / self.settings.trees)

        own: Part = {"bands": msgspec.to_builtins(bands)}
        self._explain(secure, bands, histograms.counts, directions.asked)
        if not secure.is_lead:
            return [own | {"won": np.array(sorted(directions.asked), dtype=np.int64)}] * len(member)
        own["counts"] = histograms.counts
        return [
            own | {"base": float(base), "splits": fit_splits, "leaves": fit_leaves}
            for base, fit_splits, fit_leaves in zip(
                bases, np.stack(splits, axis=1), np.stack(leaves, axis=1), strict=True
            )
        ]

    def _grow(
        self, secure: Secure, histograms: Histograms, directions: Directions, values: Floats
    ) -> tuple[Integers, Integers]:
        """One tree for each fit: its splits, level after level, and each row's leaf."""
        _, fits, rows = values.shape
        node = np.zeros((fits, rows), dtype=np.int64)
        chosen = np.zeros((fits, 0), dtype=np.int64)
        parents = np.empty(0)
        for depth in range(self.settings.depth):
            if not secure.is_lead:
                histograms.left_sums(values, node, 0)
                directions.fetch(chosen)
                continue
            totals = _node_sums(values, node, 2**depth)
            if depth == 0:
                left = histograms.left_sums(values, node, 1)
            else:
                left = _by_subtraction(histograms, values, node, totals, parents)
            flat = left.reshape(2, fits * 2**depth, left.shape[-1]), totals.reshape(2, -1)
            best, gain = best_splits(*flat, self.settings.l2)
            best = best.reshape(fits, -1)
            np.add.at(self._gains, best[-1], gain[-(2**depth) :])
            directions.fetch(best)
            node = np.stack([directions.descend(*fit) for fit in zip(node, best, strict=True)])
            chosen, parents = np.hstack([chosen, best]), left
        return chosen, node

    def _explain(self, secure: Secure, bands: Bands, counts: Integers, won: set[int]) -> None:
        """Gain at the lead. A holder knows only which of its splits won, and counts those."""
        own, *others = np.split(self._gains[:-1], np.cumsum(counts)[:-1])
        if secure.is_lead:
            totals = [float(gains.sum()) for gains in others]
            self.insight.holders = dict(zip(secure.holders, totals, strict=True))
        else:
            own[list(won)] = 1
        sources = np.array(bands.sources)[Splits.of(layout(bands)).column]
        self.insight.columns = {name: float(own[sources == name].sum()) for name in bands.sources}

    def predict(self, secure: Secure, data: Data, part: Part) -> Floats:
        bands = msgspec.convert(part["bands"], Bands)
        none = np.zeros(0, dtype=np.int64)
        codes = bands.transform(data.features)
        directions = Directions(secure, Splits.of(layout(bands)), codes, part.get("counts", none))
        directions.fetch(part.get("splits", none), allowed=part.get("won"))
        if not secure.is_lead:
            return np.empty(0)
        prediction = np.full(len(data), part["base"])
        for splits, leaves in zip(part["splits"], part["leaves"], strict=True):
            node = np.zeros(len(data), dtype=np.int64)
            for depth in range(len(splits).bit_length()):
                node = directions.descend(node, level(splits, depth))
            prediction += leaves[node]
        return probability(prediction) if self.task == "classification" else prediction


def _on_grid(values: Floats) -> Floats:
    return np.rint(values / EXACT_GRID) * EXACT_GRID


def _node_sums(values: Floats, node: Integers, nodes: int) -> Floats:
    """Sums of `values` (2 x fits x rows) by node: 2 x fits x nodes."""
    return np.array(
        [
            [np.bincount(n, v, minlength=nodes) for n, v in zip(node, kind, strict=True)]
            for kind in values
        ]
    )


def _by_subtraction(
    histograms: Histograms, values: Floats, node: Integers, totals: Floats, parents: Floats
) -> Floats:
    """Left sums of a level's nodes. Only the smaller of two siblings needs a product."""
    smaller = totals[1].reshape(len(node), -1, 2).argmin(axis=2)
    chosen = np.take_along_axis(smaller, node // 2, axis=1) == node % 2
    sums = histograms.left_sums(values, np.where(chosen, node // 2, -1), smaller.shape[1])
    is_smaller = (smaller[..., None] == np.arange(2))[..., None]
    both = np.where(is_smaller, sums[:, :, :, None], (parents - sums)[:, :, :, None])
    return both.reshape(*totals.shape, sums.shape[-1])
