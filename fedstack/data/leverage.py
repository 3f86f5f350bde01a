"""Columns that are harmless one by one, but together single out a row."""

import numpy as np

from fedstack.arrays import Floats

# A row's leverage is the largest share that it has of any combination of the columns.
_MOST_LEVERAGE = 0.3
# In a small table every row has much. This many times the mean is still ordinary.
_ORDINARY = 8


def singling_out(matrix: Floats) -> list[int]:
    """Columns without which no row of the standardised `matrix` has undue leverage."""
    rows, columns = matrix.shape
    gram, kept = matrix.T @ matrix, np.ones(columns, dtype=bool)
    limit = max(_MOST_LEVERAGE, _ORDINARY * columns / rows)
    while kept.any():
        inverse = np.linalg.pinv(gram * np.outer(kept, kept), rtol=1e-12, hermitian=True)
        combinations = matrix @ inverse
        leverage = np.einsum("ij,ij->i", combinations, matrix)
        if leverage.max() <= limit:
            break
        # Rounded, so that the last bits do not decide between two near copies.
        weights = np.abs(combinations[leverage.argmax()])
        kept[np.argmax(np.round(weights / weights.max(), 6))] = False
    return np.flatnonzero(~kept).tolist()
