"""The three figures, for one role and every secret of the other banks."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedstack.arrays import Floats, Integers
from fedstack.audit.clues import ALLOWANCES, Case, Secret, granted, is_granted, own_clues, secrets
from fedstack.audit.equations import solutions
from fedstack.audit.findings import Figures
from fedstack.audit.guessing import guess, rate, surely_better
from fedstack.audit.scores import Scores, decode
from fedstack.audit.search import Find, Haystack, covering, row_sets, streams
from fedstack.audit.table import Table
from fedstack.audit.views import Holdings, View

# The least gain in a figure for which a find replaces the guesses so far.
_WORTHWHILE = 0.005


@dataclass(frozen=True)
class _Guesses:
    """For one secret and all rows, before the view is searched."""

    secret: Secret
    own: Floats
    allowed: Floats
    #: From the values per row that came where the table expects them.
    received: Floats
    #: Each set of clues that the table allows.
    allowances: list[list[Floats]]


def measure(
    role: str, view: View, banks: Mapping[str, Holdings], table: Table, scores: Scores
) -> Iterator[Figures]:
    """`banks` has the lead first, and `scores` are those that this role received."""
    lead, layout = next(iter(banks.items()))
    own = own_clues(view.holdings)
    given = granted(view, table, len(layout.matrix))
    # Each fit has weights of its own, so its scores are also a clue of their own.
    by_fit = np.column_stack(
        [layout.scored_by[:, None] == np.unique(layout.scored_by), np.ones(len(layout.matrix))]
    )
    allowed = [*given, *(score[:, None] * by_fit for score in scores.allowed.values())]
    received = [*given, *(score[:, None] * by_fit for score in scores.received.values())]

    guesses = []
    for owner, holdings in banks.items():
        if owner == role:
            continue
        exact = {key: decode(s, holdings) for key, s in scores.received.items() if key[1] == owner}
        for secret in secrets(owner, holdings):
            y = secret.values
            decoded = [columns[secret.name] for columns in exact.values() if secret.name in columns]
            first = guess(own, y)
            second = third = _best([first, guess(own + allowed, y)], secret) if allowed else first
            if scores.faults:
                third = _best([third, guess(own + received, y)], secret)
            allowances = [own + allowed]
            if view.holdings:
                case = Case(table, role == lead, view.holdings, holdings, secret)
                allowances += [own + allowed + more for each in ALLOWANCES for more in each(case)]
            second = _best([second, *(guess(clues, y) for clues in allowances[1:])], secret)
            second = _with(second, [] if holdings.score_step else decoded, secret)
            third = _with(third, decoded, secret)
            guesses.append(_Guesses(secret, first, second, third, allowances))

    solved = solutions(view.equations, layout.fits)
    sets = row_sets(layout.fits, layout.scored_by)
    everything = itertools.chain(
        streams([seen for seen in view.seen if not is_granted(seen, table)]),
        ((f"{stage}: solved products", x.ravel()) for stage, x in solved),
    )
    haystack = Haystack(everything, sets)
    finds = haystack.search([guessed.secret.values - guessed.received for guessed in guesses])
    for guessed, found in zip(guesses, finds, strict=True):
        if guessed.secret.binary:
            found += haystack.search([guessed.secret.values])[0]
        yield _figures(role, guessed, own + received, found, sets)


def _figures(
    role: str, guessed: _Guesses, clues: list[Floats], finds: list[Find], sets: list[Integers]
) -> Figures:
    """For all rows, unless only some are exposed beyond the margin."""
    secret, second, third = guessed.secret, guessed.allowed.copy(), guessed.received.copy()
    origins = np.full(len(third), "", dtype=object)
    for rows in sets:
        if any(find.rows is rows for find in finds):
            found = covering(finds, rows)
            y = secret.values[rows]
            new = guess([clue[rows] for clue in clues] + [values for _, values in found], y)
            if rate(new, y, secret.binary) > rate(third[rows], y, secret.binary) + _WORTHWHILE:
                third[rows], origins[rows] = new, found[0][0]
                # A model for these rows alone may be all that helped, so the second gets one too.
                refits = (guess([c[rows] for c in each], y) for each in guessed.allowances)
                second[rows] = _best([second[rows], *refits], replace(secret, values=y))

    def on(rows: Integers) -> Figures:
        y, every = secret.values[rows], (guessed.own, second, third)
        own, allowed, seen = (rate(guesses[rows], y, secret.binary) for guesses in every)
        if not surely_better(third[rows], second[rows], y):
            seen = min(seen, allowed)
        [(origin, _)] = Counter(filter(None, origins[rows])).most_common(1) or [("", 0)]
        measure = "AUC" if secret.binary else "R²"
        what = role, secret.owner, secret.name, secret.kind, measure, len(rows)
        return Figures(*what, own, allowed, seen, origin)

    whole = on(sets[0])
    worst = max(map(on, sets), key=lambda figures: figures.excess) if finds else whole
    return worst if worst.fails and not whole.fails else whole


def _best(candidates: Sequence[Floats], secret: Secret) -> Floats:
    return max(candidates, key=lambda guesses: rate(guesses, secret.values, secret.binary))


def _with(guesses: Floats, decoded: Sequence[Floats], secret: Secret) -> Floats:
    for values in decoded:
        guesses = _best([guesses, np.where(np.isnan(values), guesses, values)], secret)
    return guesses
