"""What an engine provides. All banks make the same calls in the same order."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from fedstack.arrays import Words
from fedstack.secure.hidden import Prepared, Product


class Engine(Protocol):
    def hold(self, products: Sequence[tuple[Product, Prepared]]) -> None:
        """Compute each product unopened, as the contents of the matrix paired with it."""

    def open(self, sums: Mapping[str, Sequence[Product]], reason: str) -> Words | None:
        """Open to each named bank the sum of its products, each scaled from `bits` to 62 bits."""
