"""Clipping, and the logistic function, on shared fixed-point numbers."""

from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from fedstack.arrays import Floats, Integers
from fedstack.crypto.words import WORD
from fedstack.secure.shares.arithmetic import Arithmetic

#: Binary places of a probability.
PROBABILITY_BITS = 30
# Beyond this the logistic function is within 1.2e-7 of 0 or 1.
_REACH = 16
# On each interval between two whole numbers, this degree is right to 3e-7.
_DEGREE = 5


def clip(
    shares: Arithmetic, x: Integers, low: Integers, high: Integers, bits: int = WORD
) -> Integers:
    """For shared `low <= high`, whose distances from `x` are below `2**(bits - 1)`."""
    room = np.stack([x - low, high - x])
    under, over = shares.multiply(shares.is_negative(room, bits), room)
    return x - under + over


def sigmoid(shares: Arithmetic, x: Integers, bits: int, exact: bool = True) -> Integers:
    """`1 / (1 + exp(-x))` to within 5e-7, for `x` of any size with 1 to 30 binary places.

    The whole part of `x` picks a polynomial, unseen, which is then evaluated on the rest.
    If `exact`, the result depends on `x` alone; otherwise its last bits are random, and it takes
    half the rounds.
    """
    top = shares.constant(2 * _REACH << bits) - shares.constant(1)
    x = clip(shares, x + shares.constant(_REACH << bits), shares.constant(0), top)
    whole = shares.truncate(x, bits)
    rest = x - (whole << bits)
    value, *lower = shares.look_up(np.rint(coefficients()).astype(np.int64), whole)
    for coefficient in lower:
        value = shares.truncate(shares.multiply(value, rest), bits, exact) + coefficient
    return value


@cache
def coefficients() -> Floats:
    """Powers, the highest first, by intervals.

    All banks must round these alike. None is near enough to a half for that to hang on the
    processor, which a test checks.
    """

    def piece(start: int) -> Floats:
        fitted = Chebyshev.interpolate(lambda t: 1 / (1 + np.exp(-start - t)), _DEGREE, [0, 1])
        return fitted.convert(kind=Polynomial).coef[::-1].astype(float)

    return np.column_stack([piece(start) for start in range(-_REACH, _REACH)]) * 2**PROBABILITY_BITS
