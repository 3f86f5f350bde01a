"""Powers that share their work: of one base by a table, and of many bases by buckets."""

import gmpy2
import numpy as np
from numpy.typing import NDArray

from fedstack.crypto.kernel import SQUARE, Indices, Residues, Ring

_BATCH_WEIGHTS = 1 << 15  # Buckets and planning take about 1 kB for each non-zero weight.


class FixedBase:
    """Powers of one base by a Lim-Lee comb: a product per `teeth` bits, and few squarings.

    An exponent is given as digits[passes, COMBS] of `teeth` bits. Bit i of digits[t, j] is the
    exponent's bit (j·teeth + i)·passes + passes - 1 - t. So uniform digits are a uniform exponent
    of at least `bits` bits. The table has COMBS · 2**teeth rows.
    """

    COMBS = 8

    def __init__(self, ring: Ring, base: int, bits: int, teeth: int) -> None:
        self._ring, self.teeth = ring, teeth
        self.passes = -(-bits // (self.COMBS * teeth))
        powers = [base]
        for _ in range(self.COMBS * teeth - 1):
            powers.append(gmpy2.powmod(powers[-1], 1 << self.passes, ring.modulus))
        factors = ring.residues(powers)
        # Row digit·COMBS + j belongs to comb j, so each tooth doubles the table by appending.
        self._table = np.repeat(ring.residues([1]), self.COMBS << teeth, axis=0)
        for tooth in range(teeth):
            done = self.COMBS << tooth
            self._table[done : 2 * done] = ring.multiply(self._table[:done], factors[tooth::teeth])

    def digits(self, words: NDArray[np.uint64]) -> Indices:
        """Cuts words[count, passes, 2] to digits[count, passes, COMBS]."""
        return words.view(np.uint16).astype(np.int64) & ((1 << self.teeth) - 1)

    def power(self, digits: Indices) -> Residues:
        steps = np.full((len(digits), self.passes, 1 + self.COMBS), SQUARE)
        steps[:, :, 1:] = digits * self.COMBS + np.arange(self.COMBS)
        chains = steps.reshape(len(digits), self.passes * (1 + self.COMBS))[:, 1:]
        return self._ring.equal_chains(self._table, chains)


def signed_powers(ring: Ring, bases: Residues, exponents: Indices) -> Residues:
    """Each base to its own signed exponent."""
    bases = bases.copy()
    bases[exponents < 0] = ring.invert(bases[exponents < 0])
    sizes = _magnitudes(exponents)
    return ring.power(bases, sizes.tolist(), max(1, int(sizes.max(initial=0)).bit_length()))


def weighted_products(
    ring: Ring, bases: Residues, weights: Indices, offsets: Indices, stride: int
) -> Residues:
    """For each column f, the product over i of bases[i·stride + offsets[f]] ** weights[i, f].

    Zero weights and zero digits cost nothing, so the time depends on the weights.
    """
    columns = weights.shape[1]
    load = np.cumsum(np.count_nonzero(weights, axis=0)) // _BATCH_WEIGHTS
    halves = []
    for batch in np.split(np.arange(columns), np.flatnonzero(np.diff(load)) + 1):
        # Negative weights form a group of their own, which is inverted once at the end.
        part = weights.T[batch]
        group, row = np.nonzero(np.stack([part > 0, part < 0], axis=1).reshape(2 * len(batch), -1))
        sizes = _magnitudes(part[group // 2, row])
        rows = row * stride + offsets[batch][group // 2]
        halves.append(_group_products(ring, bases, rows, sizes, group, 2 * len(batch)))
    both = np.concatenate(halves)
    results, signed = both[::2], np.flatnonzero(weights.min(axis=0, initial=0) < 0)
    results[signed] = ring.multiply(results[signed], ring.invert(both[2 * signed + 1]))
    return np.ascontiguousarray(results)


def _group_products(
    ring: Ring,
    table: Residues,
    rows: Indices,
    sizes: NDArray[np.uint64],
    group: Indices,
    count: int,
) -> Residues:
    """For each of `count` groups, the product of its table[rows] ** sizes. `group` is sorted.

    A round cuts the exponents into digits and multiplies the bases that agree in group, place and
    digit into one bucket. The buckets are the next round's bases, with windows half as wide. That
    costs as much as Pippenger's running sums, but skips empty buckets and has no serial part.
    """
    results = np.repeat(ring.residues([1]), count, axis=0)
    if not len(rows):
        return results
    bounds = _runs(group)
    used, members = group[bounds[:-1]], np.diff(bounds)
    union = np.bitwise_or.reduceat(sizes, bounds[:-1])
    zeros = np.bitwise_count(~union & (union - np.uint64(1)))
    bits = np.array([size.bit_length() for size in (union >> zeros).tolist()])
    width = _window(members, bits)

    group = np.repeat(np.arange(len(used)), members)
    sizes, place = sizes >> zeros[group], zeros[group].astype(np.int64)
    while True:
        shifts = np.arange((-(-bits // width)).max())[:, None] * width[group]
        digits = (sizes >> shifts.astype(np.uint64)).astype(np.int64) & ((1 << width) - 1)[group]
        keys = (((group << 6) + place + shifts) << 16 | digits)[digits != 0]
        rows = np.broadcast_to(rows, digits.shape)[digits != 0]
        order = np.argsort(keys)
        bounds = _runs(keys[order])
        table = ring.products(table, rows[order], bounds)
        keys, rows = keys[order[bounds[:-1]]], np.arange(len(table))
        group, place, sizes = keys >> 22, keys >> 16 & 63, (keys & 0xFFFF).astype(np.uint64)
        if width.max() == 1:
            break
        bits, width = width, (width + 1) // 2

    # Horner's rule from each group's top place down: a squaring, then that place's bucket if any.
    absent = SQUARE - 1
    steps = np.full((len(used), place.max() + 1, 2), (absent, SQUARE))
    steps[group, place, 0] = rows
    steps = steps[:, ::-1].reshape(len(used), -1)[:, :-1]
    keep = np.logical_or.accumulate(steps >= 0, axis=1) & (steps != absent)
    results[used] = ring.chains(table, steps[keep], np.append(0, np.cumsum(keep.sum(axis=1))))
    return results


def _window(members: Indices, bits: Indices) -> Indices:
    """The cheapest width for each group: a window costs a product per member and per bucket."""
    widths = np.arange(1, 17)[:, None]
    buckets = 2.0**widths - 1
    filled = buckets * -np.expm1(-members / buckets)
    windows = -(-bits // widths)
    cost = windows * (members * (1 - 0.5**widths) + filled + 2 ** (widths / 2))
    best: Indices = -(-bits // np.take_along_axis(windows, cost.argmin(axis=0)[None], 0)[0])
    return best


def _runs(keys: Indices) -> Indices:
    """The bounds of the runs of equal keys."""
    return np.concatenate([[0], np.flatnonzero(keys[1:] != keys[:-1]) + 1, [len(keys)]])


def _magnitudes(values: Indices) -> NDArray[np.uint64]:
    return np.abs(values).astype(np.uint64)  # Right for -2**63 too.
