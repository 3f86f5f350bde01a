"""Solves opened products for the operand that a bank does not have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linprog

from fedstack.arrays import Flags, Floats
from fedstack.audit.views import Equations
from fedstack.net.messages import Array

# The cost is cubic in this.
_MAX_EQUATIONS = 3000
# Fewer equations a row than this explain too little variance to be worth a search.
_WORTHWHILE = 0.02
_ROUNDS = 150
# With more rows an equation than this, not even a single row that stands out is worth seeking.
_MAX_SPARSE_ROWS = 500


def solutions(products: Sequence[Equations], fits: Flags) -> Iterator[tuple[str, Floats]]:
    """Stages, each with estimates of another bank's operand: its columns x rows."""
    groups: dict[tuple[object, ...], list[Equations]] = defaultdict(list)
    for product in products:
        # A matrix stays the same between products. Weights may, or may not.
        same = product.matrix if product.unknown != "weights" else len(product.known)
        groups[product.stage, product.unknown, same, product.values.shape[1]].append(product)
    for group in groups.values():
        first = group[0]
        yield first.stage, _together(group)
        if first.unknown != "weights":
            continue
        for product in group if len(group) > 1 else ():
            if product.known.shape[1] >= _WORTHWHILE * len(product.known):
                yield first.stage, _together([product])
        if (len(first.known), first.values.shape[1]) == fits.shape:
            yield first.stage, _from_gradients(first, fits)


def _from_gradients(product: Equations, fits: Flags) -> Floats:
    """The residuals hardly differ between fits, so a fold's sums are the refit's less its fit's."""
    folds, sums = fits, product.values
    if fits.shape[1] > 1:
        folds, sums = ~fits[:, :-1], sums[:, -1:] - sums[:, :-1]
    return from_sums(product.known, folds, sums)


def from_sums(known: Array, folds: Flags, sums: Floats) -> Floats:
    """Three estimates of `x` (3 x rows), from `knownᵀ x` over each fold (columns x folds).

    The shortest, and those in which few rows stand out upwards and downwards, as a rare label does.
    """
    estimates = np.zeros((3, len(known)))
    for rows, values in zip(folds.T, sums.T, strict=True):
        z, unit = known[rows].astype(np.float64), np.abs(values).max() or 1.0
        estimates[0, rows] = shortest = np.linalg.lstsq(z.T, values, rcond=1e-6)[0]
        if len(z) > _MAX_SPARSE_ROWS * z.shape[1]:
            continue
        # x is a free constant, plus the least total of terms of one sign.
        bounds = [(None, None)] + [(0, None)] * len(z)
        for estimate, sign in zip(estimates[1:], (1, -1), strict=True):
            terms = np.column_stack([z.sum(axis=0), sign * z.T])
            found = linprog(
                np.r_[0, np.ones(len(z))], None, None, terms, shortest @ z / unit, bounds
            )
            if found.success:
                estimate[rows] = sign * found.x[1:] * unit
    return estimates


def _together(group: Sequence[Equations]) -> Floats:
    known, values = np.hstack([p.known for p in group]), np.vstack([p.values for p in group])
    return solve(known, values, group[0].unknown == "indicators")


def solve(known: Array, values: Floats, binary: bool = False) -> Floats:
    """The shortest `x` with `knownᵀ x = values`, or if `binary` one within 0 and 1, transposed."""
    distinct = {hash(column.tobytes()): i for i, column in enumerate(known.T) if column.any()}
    used = sorted(distinct.values())[: min(_MAX_EQUATIONS, 8 * len(known))]
    if not used:
        return np.empty((0, len(known)))
    known = known[:, used].astype(np.float64)
    lengths = np.linalg.norm(known, axis=0)
    known /= lengths
    variances, axes = np.linalg.eigh(known.T @ known)
    kept = variances > 1e-10 * variances[-1]
    whitening = axes[:, kept] / np.sqrt(variances[kept])
    basis = (known @ whitening).astype(np.float32)
    target = (whitening.T @ (values[used] / lengths[:, None])).astype(np.float32)
    x = basis @ target
    if binary:
        # Douglas-Rachford, between the solutions of the equations and the unit cube.
        for _ in range(_ROUNDS):
            inside = x.clip(0, 1)
            x = inside - basis @ (basis.T @ (2 * inside - x) - target)
        x = x.clip(0, 1)
    return x.T.astype(np.float64)
