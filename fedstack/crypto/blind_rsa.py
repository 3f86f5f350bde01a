"""RSA blind signatures on IDs: RFC 9474's RSABSSA-SHA384-PSSZERO-Deterministic, in batches.

An ID has one signature under a key, so both sides reach the same tag. The signer sees only
uniform numbers, and the other side can tag no ID that it did not have signed.
"""

import hashlib
import io
from collections.abc import Iterator, Sequence

import gmpy2
import numpy as np
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fedstack.crypto import kernel
from fedstack.crypto.kernel import SQUARE, Residues, Ring
from fedstack.crypto.randomness import Stream, new_seed
from fedstack.errors import FedstackError, ProtocolError

KEY_BITS = (2048, 3072, 4096)
TAG_BYTES = 16
_EXPONENT = 2**16 + 1
_BATCH = 4096  # IDs held as Python integers at a time.


class Signer:
    """The side that holds the key. Use a fresh one for each run."""

    def __init__(self, key: rsa.RSAPrivateKey) -> None:
        numbers = key.private_numbers()
        self.bits = key.key_size
        self.public_bytes = key.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        self._n = numbers.public_numbers.n
        self._halves = [
            (kernel.ring(numbers.p), numbers.dmp1),
            (kernel.ring(numbers.q), numbers.dmq1),
        ]
        self._q_inverse = gmpy2.mpz(numbers.iqmp)
        self._ring = kernel.ring(self._n)

    @classmethod
    def generate(cls, bits: int = 2048) -> "Signer":
        if bits not in KEY_BITS:
            raise ValueError(f"an RSA key has one of {KEY_BITS} bits, not {bits}")
        return cls(rsa.generate_private_key(_EXPONENT, bits))

    def sign_blinded(self, blinded: bytes) -> bytes:
        """Signs a `Blinding.blinded`, keeping its order."""
        out = io.BytesIO()  # Unlike a join, it never holds the message twice.
        for batch in _read(blinded, self._n):
            out.write(_join(self._sign(batch), self.bits))
        return out.getvalue()

    def tags(self, ids: Sequence[bytes]) -> list[bytes]:
        """The tags of the signer's own IDs, in their order."""
        batches = (self._sign(messages) for messages in _messages(ids, self.bits))
        return [_tag(signature, self.bits) for batch in batches for signature in batch]

    def _sign(self, messages: list[int]) -> list[int]:
        halves = (
            ring.integers(
                ring.power(ring.residues(messages), [exponent] * len(messages), self.bits // 2)
            )
            for ring, exponent in self._halves
        )
        p, q = (ring.modulus for ring, _ in self._halves)
        signatures = [b + (a - b) * self._q_inverse % p * q for a, b in zip(*halves, strict=True)]
        # A signature that is wrong modulo one prime would give the other away.
        ring = self._ring
        if ring.integers(_public_power(ring, ring.residues(signatures))) != messages:
            raise FedstackError("An RSA signature came out wrong. This machine may be faulty.")
        return signatures


class Blinding:
    """The side that has its IDs signed unseen. Send `blinded`, and pass the answer to `tags`."""

    def __init__(self, public_bytes: bytes, ids: Sequence[bytes]) -> None:
        self._n = _modulus(public_bytes)
        self.bits = self._n.bit_length()
        self._ring = ring = kernel.ring(self._n)
        # The factors are drawn again from the seed for unblinding, which saves keeping them.
        self._ids, self._seed = tuple(ids), new_seed()
        stream = Stream(self._seed)
        out = io.BytesIO()
        for messages in _messages(self._ids, self.bits):
            covers = _public_power(ring, self._factors(stream, len(messages)))
            blinded = ring.multiply(ring.residues(messages), covers)
            # A message that shares a factor with n would show through its cover.
            count = len(messages)
            total = ring.products(blinded, np.arange(count), np.array([0, count]))
            if gmpy2.gcd(ring.integers(total)[0], self._n) != 1:
                raise ProtocolError("An RSA key's modulus has small factors.")
            out.write(_join(ring.integers(blinded), self.bits))
        self.blinded = out.getvalue()

    def tags(self, signed: bytes) -> list[bytes]:
        """Unblinds and verifies the signer's answer. The tags are in the order of the IDs."""
        return [_tag(signature, self.bits) for signature in self._signatures(signed)]

    def _signatures(self, signed: bytes) -> Iterator[int]:
        if len(signed) != len(self.blinded):
            raise ProtocolError("The blind signatures do not match the IDs in number.")
        ring, stream = self._ring, Stream(self._seed)
        for answers, asked in zip(
            _read(signed, self._n), _read(self.blinded, self._n), strict=True
        ):
            # s^e = m·r^e holds exactly if (s/r)^e = m, and needs no second hashing.
            residues = ring.residues(answers)
            if ring.integers(_public_power(ring, residues)) != asked:
                raise ProtocolError("A blind signature is not valid.")
            inverses = ring.invert(self._factors(stream, len(answers)))
            yield from ring.integers(ring.multiply(residues, inverses))

    def _factors(self, stream: Stream, count: int) -> Residues:
        size = self.bits // 8 + 16  # Within 2**-128 of uniform modulo n.
        return self._ring.residues(_cut(stream.bytes(count * size), size))


def _modulus(public_bytes: bytes) -> int:
    try:
        key = serialization.load_der_public_key(public_bytes)
    except (ValueError, UnsupportedAlgorithm):
        raise ProtocolError("An RSA key could not be read.") from None
    if not isinstance(key, rsa.RSAPublicKey) or key.key_size not in KEY_BITS:
        raise ProtocolError(f"Expected an RSA key with one of {KEY_BITS} bits.")
    numbers = key.public_numbers()
    if numbers.e != _EXPONENT or numbers.n % 2 == 0:
        raise ProtocolError(f"Expected an RSA key with an odd modulus and exponent {_EXPONENT}.")
    return numbers.n


def _public_power(ring: Ring, bases: Residues) -> Residues:
    steps = np.full((len(bases), 18), SQUARE)
    steps[:, 0] = steps[:, -1] = np.arange(len(bases))
    return ring.equal_chains(bases, steps)


def _messages(ids: Sequence[bytes], bits: int) -> Iterator[list[int]]:
    """Batches of EMSA-PSS encodings (RFC 8017, 9.1.1) with SHA-384 and no salt."""
    sha384 = hashlib.sha384
    size = bits // 8 - 48 - 1
    counters = [counter.to_bytes(4) for counter in range(-(-size // 48))]
    separator, kept = gmpy2.mpz(1) << 8 * 49, (gmpy2.mpz(1) << bits - 1) - 1

    def encode(message: bytes) -> int:
        digest = sha384(bytes(8) + sha384(message).digest()).digest()
        mask = b"".join([sha384(digest + counter).digest() for counter in counters])
        encoded: int = (gmpy2.mpz.from_bytes(mask[:size] + digest + b"\xbc") ^ separator) & kept
        return encoded

    for start in range(0, len(ids), _BATCH):
        yield [encode(message) for message in ids[start : start + _BATCH]]


def _tag(signature: int, bits: int) -> bytes:
    return hashlib.sha256(b"fedstack tag" + signature.to_bytes(bits // 8)).digest()[:TAG_BYTES]


def _read(data: bytes, n: int) -> Iterator[list[int]]:
    """Batches of a peer's numbers modulo n."""
    size = n.bit_length() // 8
    if len(data) % size:
        raise ProtocolError("A list of RSA numbers ends in the middle of one.")
    for start in range(0, len(data), _BATCH * size):
        numbers = _cut(data[start : start + _BATCH * size], size)
        if max(numbers) >= n:
            raise ProtocolError("An RSA number is beyond the modulus.")
        yield numbers


def _cut(data: bytes, size: int) -> list[int]:
    return [gmpy2.mpz.from_bytes(data[at : at + size]) for at in range(0, len(data), size)]


def _join(numbers: list[int], bits: int) -> bytes:
    return b"".join([number.to_bytes(bits // 8) for number in numbers])
