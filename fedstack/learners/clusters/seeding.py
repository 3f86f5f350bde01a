"""Greedy k-means++, with each row's distance to its nearest seed kept in shares."""

import math

import numpy as np

from fedstack.arrays import Floats, Integers
from fedstack.learners.clusters.space import Space, batches

# Bits of a random fraction.
_DRAW = 24


def seed_centres(space: Space, k: int, runs: int, random: np.random.Generator) -> list[Floats]:
    """For each run, k different rows; fewer only if there are no more.

    Each step draws a few rows in proportion to their squared distance from the seeds so far, and
    keeps the one that leaves the least error. `random` is public, and only picks rows.
    """
    trials = 2 + int(math.log(k))
    return [
        space.points[rows]
        for batch in batches(runs, trials * space.rows)
        for rows in _seed_rows(space, k, len(range(runs)[batch]), trials, random)
    ]


def _seed_rows(
    space: Space, k: int, runs: int, trials: int, random: np.random.Generator
) -> list[Integers]:
    shares, run = space.shares, np.arange(runs)
    # All rows' distances to any one row add up to at most total * (rows + 1).
    unit = 2.0**61 / (space.total * (space.rows + 1))

    def distances(rows: Integers) -> Integers:
        own = space.distances(space.points[rows.ravel() % space.rows]).T
        return np.rint(own * unit).astype(np.int64).reshape(*rows.shape, -1)

    seeds = [random.integers(space.rows, size=runs)]
    closest = distances(seeds[0])
    while len(seeds) < k:
        running = closest.cumsum(axis=1)[:, None]
        fractions = random.integers(2**_DRAW, size=(runs, trials, 1))
        marks = shares.truncate(running[..., -1:], _DRAW) * fractions
        beyond = _is_negative(space, marks - running).sum(axis=-1)
        # If no distance is left, no running sum is beyond its mark, which gives a row too many.
        drawn = space.rows - shares.reveal(beyond, None, "seed rows")
        if (drawn == space.rows).all():
            break
        change = distances(drawn) - closest[:, None]
        after = closest[:, None] + shares.multiply(_is_negative(space, change), change)
        numbers = shares.constant(np.broadcast_to(np.arange(trials), drawn.shape))
        _, best = shares.tournament(
            np.stack([after.sum(axis=-1), numbers]),
            lambda later, earlier: shares.is_negative(later[0] - earlier[0]),
        )
        best = shares.reveal(best, None, "seed rows")
        seeds.append(drawn[run, best])
        closest = after[run, best]
    return [rows[rows < space.rows] for rows in np.column_stack(seeds)]


def _is_negative(space: Space, values: Integers) -> Integers:
    flat = values.ravel()
    flags = [space.shares.is_negative(flat[batch]) for batch in batches(flat.size, 1)]
    return np.concatenate(flags).reshape(values.shape)
