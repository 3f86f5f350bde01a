"""Where the numbers of a matrix sit in Paillier plaintexts. No keys, no ciphertexts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MASK_MARGIN = 80
"""Bits by which a mask is wider than the packed value that it hides."""


@dataclass(frozen=True)
class Layout:
    """A row is `width` plaintexts of `slots` slots each, numbered through from the lowest bits.

    Block b takes `columns` slots from `starts[b]` on. It lies within one plaintext, or starts one
    and takes several. Other slots may hold cross terms.
    """

    slot_bits: int
    slots: int
    columns: int
    starts: tuple[int, ...]

    @classmethod
    def dense(cls, key_bits: int, slot_bits: int, blocks: int, columns: int) -> "Layout":
        """As many whole blocks in a plaintext as fit."""
        slots = capacity(key_bits, slot_bits)
        together, span = max(1, slots // columns), -(-columns // slots)
        starts = (b // together * span * slots + b % together * columns for b in range(blocks))
        return cls(slot_bits, slots, columns, tuple(starts))

    @property
    def span(self) -> int:
        """Plaintexts that a block touches."""
        return -(-self.columns // self.slots)

    @property
    def width(self) -> int:
        return max(self.starts) // self.slots + self.span

    def pack(self, values: NDArray[np.int64]) -> list[int]:
        """The signed plaintexts, row by row, of values[rows, blocks, columns]."""
        bits = min(self.slot_bits, 64)
        bias = 1 << bits - 1
        if values.size and not -bias <= int(values.min()) <= int(values.max()) < bias:
            raise ValueError(f"a value does not fit a signed slot of {self.slot_bits} bits")
        grid = np.zeros((len(values), self.width * self.slots), np.int64)
        grid[:, np.add.outer(self.starts, np.arange(self.columns))] = values
        # Biased slots borrow nothing from their neighbours, so words can be filled in bulk.
        biased = grid.reshape(-1, self.slots).view(np.uint64) + np.uint64(bias)
        words = np.zeros((len(biased), self.slots * self.slot_bits // 64 + 2), "<u8")
        for slot in range(self.slots):
            word, shift = divmod(slot * self.slot_bits, 64)
            words[:, word] |= biased[:, slot] << np.uint64(shift)
            words[:, word + 1] |= biased[:, slot] >> np.uint64(64 - shift)
        total = self.in_every_slot(bias)
        return [int.from_bytes(row.data, "little") - total for row in words]

    def in_every_slot(self, value: int) -> int:
        return sum(value << slot * self.slot_bits for slot in range(self.slots))

    def windows(
        self, plaintexts: Sequence[int], shifts: Sequence[int], bits: int
    ) -> NDArray[np.uint64]:
        """The low `bits` bits of each slot of block 0, aligned to the top of a word.

        The block of row i lies `shifts[i]` slots further on. Of more than 64 bits, the top 64 stay.
        """
        kept = min(bits, 64)
        mask, width = (1 << kept) - 1, self.width
        out = np.empty((len(shifts), self.columns), np.uint64)
        for row, shift in enumerate(shifts):
            start = row * width * self.slots + self.starts[0] + shift
            places = (divmod(slot, self.slots) for slot in range(start, start + self.columns))
            out[row] = [
                plaintexts[index] >> slot * self.slot_bits + bits - kept & mask
                for index, slot in places
            ]
        return out << np.uint64(64 - kept)


def capacity(key_bits: int, slot_bits: int) -> int:
    """Slots in a plaintext, leaving room for a mask below n, which has `key_bits` bits."""
    room = key_bits - 1 - MASK_MARGIN
    if not 2 <= slot_bits <= room:
        raise ValueError(f"a slot has 2 to {room} bits, not {slot_bits}")
    return room // slot_bits
