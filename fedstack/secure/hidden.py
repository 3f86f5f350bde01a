"""Hidden values, and the fixed-point form in which an engine computes them.

Every operand's columns have a root mean square of at most 1, so their length is public:
at most `norm(rows)`. Each is scaled to integers of length at most `2**bits`. By Cauchy-Schwarz
a product is then at most 2 to the sum of its operands' bits, whatever the number of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedstack.arrays import Floats, Integers

#: Shares are 64-bit words, in which the bound of a result is 2**62.
RESULT_BITS = 62
#: A mean of products is then right to about 2**-bits.
OPERAND_BITS = 31
#: Fits 39 products, not 30, in a 2048-bit plaintext.
COARSE_BITS = 24
#: Sums over an indicator matrix are exact for weights that are multiples of this.
EXACT_GRID = 2.0**-20
# Two bits more than the grid, so that rounding removes the engine's error of one last place.
_GRID_BITS = 22


def norm_bits(rows: int) -> int:
    """The least b with sqrt(rows) <= 2**b."""
    return ((rows - 1).bit_length() + 1) // 2


def root_mean_square(values: Floats) -> float:
    """The largest root mean square of any column; rows are the first axis."""
    squares = np.einsum("i...,i...->...", values, values)
    return float(np.sqrt(squares.max(initial=0) / len(values)))


def check_range(values: Floats, what: str) -> None:
    # The spare bit of every slot and share absorbs this slack, and rounding.
    if not root_mean_square(values) <= 1.001:
        raise ValueError(
            f"{what} must be finite, with a root mean square of at most 1 in every column; "
            "divide by secure.scale() first"
        )


def to_fixed(values: Floats, bits: int) -> Integers:
    return np.rint(values * 2.0 ** (bits - norm_bits(len(values)))).astype(np.int64)


@dataclass(eq=False)
class Prepared:
    """The `M` of products. Only its owner has `values`, of shape rows x blocks x columns.

    A column of length `bound` is stored as integers of length `2**bits`.
    """

    owner: str
    shape: tuple[int, int, int]
    bits: int
    bound: float
    values: Integers | None = field(default=None, repr=False)
    indicator: bool = False
    #: Whether its ciphertexts are worth keeping after a product.
    reused: bool = True
    #: For a held product, the bank that may multiply it further.
    held_by: str | None = None
    #: What the engine keeps between products.
    state: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def weight_bits(self) -> int:
        if self.indicator:
            return norm_bits(self.shape[0]) + _GRID_BITS
        return min(self.bits, OPERAND_BITS)


@dataclass(frozen=True)
class Product:
    """`Wᵀ M` in integers, as an engine sees it. `W` is the product of the weights of `by`."""

    matrix: Prepared
    by: tuple[str, ...]
    weights: Integers | None = field(repr=False)

    @property
    def bits(self) -> int:
        return self.matrix.bits + len(self.by) * self.matrix.weight_bits


@dataclass(frozen=True)
class Term:
    matrix: Prepared
    by: tuple[str, ...]
    weights: Floats | None = field(repr=False)
    factor: float = 1.0

    @property
    def bound(self) -> float:
        return abs(self.factor) * self.matrix.bound * 2.0 ** norm_bits(self.matrix.shape[0])


@dataclass(frozen=True)
class Hidden:
    """A sum of products that no role can read. Add, subtract, or scale by a public number.

    Nothing is computed until it is revealed or held, when all terms can get one scale.
    """

    terms: Sequence[Term] = ()

    def __add__(self, other: "Hidden") -> "Hidden":
        return Hidden([*self.terms, *other.terms])

    def __mul__(self, factor: float) -> "Hidden":
        return Hidden([replace(term, factor=term.factor * factor) for term in self.terms])

    def __sub__(self, other: "Hidden") -> "Hidden":
        return self + other * -1.0

    @property
    def bound(self) -> float:
        return sum(term.bound for term in self.terms)

    def products(self, me: str) -> list[Product]:
        """The terms in integers, scaled so that `2**bits` stands for `bound` in each."""
        products = []
        for term in self.terms:
            weights = None
            if term.weights is not None:
                part = np.copysign(term.bound / self.bound, term.factor)
                # An earlier bank's factors are bounded one by one, and not by their length.
                rows = len(term.weights)
                scaled = term.weights * (part if me == term.by[-1] else 2.0 ** norm_bits(rows))
                weights = to_fixed(scaled, term.matrix.weight_bits)
            products.append(Product(term.matrix, term.by, weights))
        return products


@dataclass(frozen=True)
class Own:
    """Values that one bank has in the clear, for `reveal`. Other banks pass None."""

    owner: str
    values: np.ndarray[Any, Any] | None = field(repr=False)
