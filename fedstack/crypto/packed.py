"""Integer matrices packed into Paillier ciphertexts, their products, and shares of those."""

import secrets
from dataclasses import dataclass, replace

import gmpy2
import numpy as np
from numpy.typing import NDArray

from fedstack.crypto.exponentiation import signed_powers, weighted_products
from fedstack.crypto.kernel import Indices, Residues
from fedstack.crypto.paillier import PrivateKey, PublicKey
from fedstack.crypto.randomness import SEED_BYTES, Stream, new_seed
from fedstack.crypto.slots import Layout, capacity
from fedstack.errors import ProtocolError

_BATCH = 8192  # Ciphertexts held as Python integers at a time.


@dataclass(frozen=True)
class Wire:
    """An encrypted matrix in transit. It is the same for every kernel."""

    key: bytes  # The public key's fingerprint.
    rows: int
    columns: int
    slot_bits: int
    starts: list[int]  # The first slot of each block.
    shifts: list[int]  # Added to that in each row of a product of several blocks; else empty.
    ciphertexts: bytes  # Big-endian, of twice the key's length, row by row.
    value_bits: int = 0  # This and `pad` are set by `split` only.
    pad: bytes = b""


class EncryptedMatrix:
    """Signed integers of shape (rows, blocks, columns). Get one from `encrypt` or `load`."""

    def __init__(
        self,
        key: PublicKey,
        layout: Layout,
        ciphertexts: Residues,
        *,
        randomised: bool,
        shifts: tuple[int, ...] = (),
    ) -> None:
        self._key, self._layout, self._ciphertexts = key, layout, ciphertexts
        self._randomised, self._shifts = randomised, shifts

    @property
    def shape(self) -> tuple[int, int, int]:
        layout = self._layout
        return len(self._ciphertexts) // layout.width, len(layout.starts), layout.columns

    @property
    def slot_bits(self) -> int:
        return self._layout.slot_bits

    def product(self, weights: NDArray[np.int64]) -> "EncryptedMatrix":
        """Shape (k, 1, columns) from weights[rows, k]: row f is Σᵢ weights[i, f] · M[i, b, :].

        b is 0 if M has one block. Otherwise M has k blocks and b is f; the result can then be
        split, but not multiplied again.
        """
        weights = _integers(weights, 2)
        layout = self._layout
        offsets, shifts = self._blocks_for(weights)
        repeated = np.repeat(weights, layout.span, axis=1)
        sums = weighted_products(self._key.ring, self._ciphertexts, repeated, offsets, layout.width)
        return EncryptedMatrix(
            self._key,
            replace(layout, starts=(0,)),
            sums,
            randomised=False,
            shifts=shifts if any(shifts) else (),
        )

    def __add__(self, other: "EncryptedMatrix") -> "EncryptedMatrix":
        """The sum of two products of the same layout."""
        if (self._layout, self.shape, self._shifts) != (other._layout, other.shape, other._shifts):
            raise ValueError("only matrices of the same layout can be added")
        sums = self._key.ring.multiply(self._ciphertexts, other._ciphertexts)
        return EncryptedMatrix(self._key, self._layout, sums, randomised=False, shifts=self._shifts)

    def scale(self, factors: NDArray[np.int64]) -> "EncryptedMatrix":
        """Shape (rows, k, columns) from factors[rows, k]: factors[i, f] · M[i, b, :] as above.

        It is re-randomised for a further bank, which does not hold the key.
        """
        factors = _integers(factors, 2)
        key, layout = self._key, self._layout
        offsets, shifts = self._blocks_for(factors)
        sources = np.add.outer(np.arange(len(factors)) * layout.width, offsets).ravel()
        exponents = np.repeat(factors, layout.span, axis=1).ravel()
        scaled = self._ciphertexts[sources]
        for start in range(0, len(scaled), _BATCH):
            batch = slice(start, start + _BATCH)
            powers = signed_powers(key.ring, scaled[batch], exponents[batch])
            scaled[batch] = key.rerandomise(powers, wide=False)
        starts = tuple(f * layout.span * layout.slots + shift for f, shift in enumerate(shifts))
        return EncryptedMatrix(key, replace(layout, starts=starts), scaled, randomised=True)

    def export(self) -> Wire:
        """For another bank. A product is re-randomised widely first, but it is not masked."""
        if self._randomised:
            return self._wire(self._ciphertexts)
        return self._wire(self._key.rerandomise(self._ciphertexts, wide=True))

    def split(self, value_bits: int) -> tuple[Wire, NDArray[np.uint64]]:
        """A masked copy for `decrypt_share`, and our own share, of shape (rows, columns).

        Every slot, cross terms included, must hold |v| < 2**(value_bits + 1). The shares sum,
        modulo 2**64 and read as signed, to v · 2**(62 - value_bits). Up to 62 value bits, v may
        come out 1 too low. Beyond that the result is rounded up or down, so it may wrap if it is
        within one unit of ±2**63.
        """
        key, layout = self._key, self._layout
        blocks = len(layout.starts)
        if blocks != 1:
            raise ValueError(f"only a matrix of one block can be split, not one of {blocks}")
        if not 0 <= value_bits <= layout.slot_bits - 2:
            raise ValueError(f"{value_bits} value bits do not fit slots of {layout.slot_bits}")
        # With every slot negative, a neighbour can only borrow. A carry could wrap the largest v.
        offset = layout.in_every_slot(1 << value_bits + 1)
        masks = [secrets.randbits(key.bits - 1) for _ in range(len(self._ciphertexts))]
        masked = key.ring.multiply(self._ciphertexts, key.embed([mask - offset for mask in masks]))
        wire = self._wire(key.rerandomise(masked, wide=True))
        wire = replace(wire, value_bits=value_bits, pad=new_seed())
        return wire, np.uint64(1 << 63) - _share(layout, wire, masks)

    def _blocks_for(self, weights: Indices) -> tuple[Indices, tuple[int, ...]]:
        """The ciphertexts of a row that each column acts on, and its block's first slot."""
        layout = self._layout
        rows, blocks, _ = self.shape
        count = weights.shape[1]
        if self._shifts:
            raise ValueError("a product of several blocks can only be split")
        if len(weights) != rows or count == 0 or blocks not in (1, count):
            raise ValueError(f"shape {weights.shape} does not suit a matrix of shape {self.shape}")
        firsts, shifts = np.divmod(np.broadcast_to(layout.starts, count), layout.slots)
        return np.add.outer(firsts, np.arange(layout.span)).ravel(), tuple(shifts.tolist())

    def _wire(self, ciphertexts: Residues) -> Wire:
        key, layout = self._key, self._layout
        parts = []
        for start in range(0, len(ciphertexts), _BATCH):
            numbers = key.ring.integers(ciphertexts[start : start + _BATCH])
            parts.append(b"".join([number.to_bytes(key.bits // 4) for number in numbers]))
        return Wire(
            key=key.fingerprint,
            rows=self.shape[0],
            columns=layout.columns,
            slot_bits=layout.slot_bits,
            starts=list(layout.starts),
            shifts=list(self._shifts),
            ciphertexts=b"".join(parts),
        )


def encrypt(
    key: PublicKey | PrivateKey, values: NDArray[np.int64], slot_bits: int
) -> EncryptedMatrix:
    """Packs each row of values[rows, blocks, columns] into signed slots, and encrypts it."""
    values = _integers(values, 3)
    rows, blocks, columns = values.shape
    if not values.size:
        raise ValueError(f"a matrix of shape {values.shape} holds nothing to encrypt")
    public = key.public if isinstance(key, PrivateKey) else key
    layout = Layout.dense(public.bits, int(slot_bits), blocks, columns)
    step = max(1, _BATCH // layout.width)
    parts = [key.encrypt(layout.pack(values[row : row + step])) for row in range(0, rows, step)]
    return EncryptedMatrix(public, layout, np.concatenate(parts), randomised=True)


def load(key: PublicKey, wire: Wire) -> EncryptedMatrix:
    """The matrix that a peer exported."""
    layout = _checked_layout(key, wire)
    if wire.pad or wire.value_bits:
        raise ProtocolError("Expected an encrypted matrix, but got a masked result.")
    starts = range(0, wire.rows * layout.width, _BATCH)
    ring = key.ring
    ciphertexts = np.concatenate([ring.residues(_numbers(key, wire, at, _BATCH)) for at in starts])
    # One product of them all shows whether each has the inverse that a negative weight needs.
    count = len(ciphertexts)
    (total,) = ring.integers(ring.products(ciphertexts, np.arange(count), np.array([0, count])))
    if gmpy2.gcd(total, key.n) != 1:
        raise ProtocolError("An encrypted matrix holds a number that is no ciphertext.")
    return EncryptedMatrix(key, layout, ciphertexts, randomised=True, shifts=tuple(wire.shifts))


def decrypt_share(key: PrivateKey, wire: Wire) -> NDArray[np.uint64]:
    """The key holder's share of what `split` masked, of shape (rows, columns)."""
    layout = _checked_layout(key.public, wire)
    masked = len(wire.pad) == SEED_BYTES and len(wire.starts) == 1
    if not masked or not 0 <= wire.value_bits <= wire.slot_bits - 2:
        raise ProtocolError("Expected a masked result, but got another encrypted matrix.")
    numbers = _numbers(key.public, wire, 0, wire.rows * layout.width)
    if any(number % prime == 0 for number in numbers for prime in (key.phe.p, key.phe.q)):
        raise ProtocolError("An encrypted matrix holds a number that is no ciphertext.")
    return _share(layout, wire, key.decrypt(numbers))


def _share(layout: Layout, wire: Wire, plaintexts: list[int]) -> NDArray[np.uint64]:
    """A window of under 64 bits ends in zeros. A pad that both sides add fills them."""
    windows = layout.windows(plaintexts, wire.shifts or [0] * wire.rows, wire.value_bits + 2)
    return windows + Stream(wire.pad).words(windows.shape)


def _checked_layout(key: PublicKey, wire: Wire) -> Layout:
    if wire.key != key.fingerprint:
        raise ProtocolError("An encrypted matrix belongs to another key.")
    try:
        slots = capacity(key.bits, wire.slot_bits)
    except ValueError as error:
        raise ProtocolError(f"An encrypted matrix is malformed: {error}.") from None
    if wire.rows < 1 or wire.columns < 1 or not wire.starts:
        raise ProtocolError("An encrypted matrix is empty.")
    layout = Layout(wire.slot_bits, slots, wire.columns, tuple(wire.starts))
    last = max(0, slots - wire.columns)
    if any(start < 0 or start % slots > last for start in wire.starts):
        raise ProtocolError("An encrypted matrix has a block outside its plaintexts.")
    if wire.shifts and (
        wire.starts != [0]
        or len(wire.shifts) != wire.rows
        or not all(0 <= shift <= last for shift in wire.shifts)
    ):
        raise ProtocolError("An encrypted matrix has a row outside its plaintexts.")
    if len(wire.ciphertexts) != wire.rows * layout.width * key.bits // 4:
        raise ProtocolError("An encrypted matrix's length does not match its shape.")
    return layout


def _numbers(key: PublicKey, wire: Wire, first: int, count: int) -> list[int]:
    size = key.bits // 4
    data = wire.ciphertexts[first * size : (first + count) * size]
    numbers = [gmpy2.mpz.from_bytes(data[at : at + size]) for at in range(0, len(data), size)]
    if max(numbers) >= key.ring.modulus:
        raise ProtocolError("An encrypted matrix holds a number that is no ciphertext.")
    return numbers


def _integers(array: NDArray[np.int64], dimensions: int) -> Indices:
    """Refuses what a cast would change silently."""
    if array.ndim != dimensions or not np.can_cast(array.dtype, np.int64):
        raise ValueError(
            f"expected int64 in {dimensions} dimensions, not {array.dtype} of shape {array.shape}"
        )
    return array.astype(np.int64, copy=False)
