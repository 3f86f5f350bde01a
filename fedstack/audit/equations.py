"""Solves opened products for the operand that a bank does not have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fedstack.arrays import Flags, Floats
from fedstack.audit.views import Equations
from fedstack.net.messages import Array

# The cost is cubic in this.
_MAX_EQUATIONS = 3000
# Fewer equations a row than this explain too little variance to be worth a search.
_WORTHWHILE = 0.02
_ROUNDS = 150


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
            # A gradient for each fit: the residuals are nearly the same, and the rows differ.
            known = (fits[:, :, None] * first.known[:, None, :]).reshape(len(fits), -1)
            yield first.stage, solve(known, first.values.T.reshape(-1, 1), tolerance=1e-4)


def _together(group: Sequence[Equations]) -> Floats:
    known, values = np.hstack([p.known for p in group]), np.vstack([p.values for p in group])
    return solve(known, values, group[0].unknown == "indicators")


def solve(known: Array, values: Floats, binary: bool = False, tolerance: float = 1e-10) -> Floats:
    """The shortest `x` with `knownᵀ x = values`, or if `binary` one within 0 and 1, transposed."""
    distinct = {hash(column.tobytes()): i for i, column in enumerate(known.T) if column.any()}
    used = sorted(distinct.values())[: min(_MAX_EQUATIONS, 8 * len(known))]
    if not used:
        return np.empty((0, len(known)))
    known = known[:, used].astype(np.float64)
    lengths = np.linalg.norm(known, axis=0)
    known /= lengths
    variances, axes = np.linalg.eigh(known.T @ known)
    kept = variances > tolerance * variances[-1]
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
