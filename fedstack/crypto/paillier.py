"""Paillier keys with g = n + 1 and Damgård-Jurik-Nielsen randomness, working on batches.

The key holder chooses h = (-x²)^n and publishes it with n. Every party draws its randomness from
the powers of this one h. With a base for each party, a product's randomness would lie in a coset
that depends on the weights, and the key holder could read the coset off.
"""

import hashlib
import math
import secrets
from collections.abc import Sequence
from functools import cached_property

import gmpy2
import numpy as np
from phe import PaillierPrivateKey, PaillierPublicKey

from fedstack.crypto import kernel
from fedstack.crypto.exponentiation import FixedBase
from fedstack.crypto.kernel import Indices, Residues
from fedstack.crypto.randomness import Stream, new_seed
from fedstack.errors import ProtocolError

KEY_BITS = (2048, 3072, 4096)
_WIDE_MARGIN = 128  # h has an order below n, so h^r is within 2**-128 of uniform on its powers.
_BATCH = 4096  # Ciphertexts in the making, at about 5 kB each.
_VERSION = b"\x01"


class PublicKey:
    """Encrypts and re-randomises. Ciphertexts are residues of `ring`; `phe` is phe's key."""

    def __init__(self, n: int, h: int) -> None:
        self.phe = PaillierPublicKey(int(n))
        self.n, self.h = gmpy2.mpz(n), gmpy2.mpz(h)
        self.bits: int = n.bit_length()
        self.ring = kernel.ring(n, squared=True)

    def to_bytes(self) -> bytes:
        size = self.bits // 8
        return _VERSION + int(self.n).to_bytes(size) + int(self.h).to_bytes(2 * size)

    @classmethod
    def from_bytes(cls, data: bytes) -> "PublicKey":
        size = len(data) // 3
        if data[:1] != _VERSION or len(data) != 1 + 3 * size or 8 * size not in KEY_BITS:
            raise ProtocolError("A Paillier key has an unknown version or size.")
        n, h = int.from_bytes(data[1 : 1 + size]), int.from_bytes(data[1 + size :])
        if n.bit_length() != 8 * size or n % 2 == 0:
            raise ProtocolError("A Paillier key's modulus is short or even.")
        if h >= n * n or math.gcd(h, n) != 1 or h * h % n == 1:
            raise ProtocolError("A Paillier key's base cannot hide anything.")
        return cls(n, h)

    @cached_property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.to_bytes()).digest()[:16]

    def encrypt(self, plaintexts: Sequence[int]) -> Residues:
        """Encrypts integers modulo n."""
        return self.rerandomise(self.embed(plaintexts), wide=False)

    def embed(self, plaintexts: Sequence[int]) -> Residues:
        """g^m with no randomness: it hides nothing until it is re-randomised."""
        return self.ring.residues(1 + plaintext * self.n for plaintext in plaintexts)

    def rerandomise(self, ciphertexts: Residues, *, wide: bool) -> Residues:
        """Multiplies each by a fresh h^r.

        An r of half the key's length hides a ciphertext's history from those without the key. The
        key holder can extract the randomness, so whatever goes there needs a `wide` one.
        """
        comb = self._wide if wide else self._short
        out = np.empty_like(ciphertexts)
        for start in range(0, len(out), _BATCH):
            batch = ciphertexts[start : start + _BATCH]
            noise = comb.power(_exponents(comb, len(batch)))
            out[start : start + _BATCH] = self.ring.multiply(batch, noise)
        return out

    @cached_property
    def _short(self) -> FixedBase:
        return FixedBase(self.ring, self.h, self.bits // 2, _teeth(self.bits))

    @cached_property
    def _wide(self) -> FixedBase:
        # Results are few beside inputs, so a quarter of the table will do.
        return FixedBase(self.ring, self.h, self.bits + _WIDE_MARGIN, _teeth(self.bits) - 2)


class PrivateKey:
    """Decrypts, and encrypts faster than the public key by working modulo p² and q²."""

    def __init__(self, p: int, q: int, h: int) -> None:
        self.public = PublicKey(p * q, h)
        self.phe = PaillierPrivateKey(self.public.phe, int(p), int(q))
        self._primes = gmpy2.mpz(self.phe.p), gmpy2.mpz(self.phe.q)
        self._rings = [kernel.ring(prime, squared=True) for prime in self._primes]

    @classmethod
    def generate(cls, bits: int = 2048) -> "PrivateKey":
        if bits not in KEY_BITS:
            raise ValueError(f"a Paillier key has one of {KEY_BITS} bits, not {bits}")
        p = q = _prime(bits // 2)
        while math.gcd(p - 1, q - 1) != 2:  # Makes the units of Jacobi symbol 1 a cyclic group.
            q = _prime(bits // 2)
        n = p * q
        return cls(p, q, gmpy2.powmod(-(secrets.randbelow(n) ** 2) % n, n, n * n))

    def encrypt(self, plaintexts: Sequence[int]) -> Residues:
        """The same distribution of ciphertexts as the public key gives."""
        public = self.public
        pp, qq = (ring.modulus for ring in self._rings)
        inverse = gmpy2.invert(pp, qq)
        out = public.embed(plaintexts)
        for start in range(0, len(out), _BATCH):
            batch = out[start : start + _BATCH]
            digits = _exponents(self._combs[0], len(batch))
            halves = (
                ring.integers(comb.power(digits))
                for ring, comb in zip(self._rings, self._combs, strict=True)
            )
            noise = (a + (b - a) * inverse % qq * pp for a, b in zip(*halves, strict=True))
            batch[:] = public.ring.multiply(batch, public.ring.residues(noise))
        return out

    def decrypt(self, ciphertexts: Sequence[int]) -> list[int]:
        """Plaintexts in [0, n), from ciphertexts as integers."""
        halves = []
        factors = self.phe.hp, self.phe.hq
        for prime, ring, factor in zip(self._primes, self._rings, factors, strict=True):
            exponents = [prime - 1] * len(ciphertexts)
            powers = ring.power(ring.residues(ciphertexts), exponents, prime.bit_length())
            halves.append([x // prime * factor % prime for x in ring.integers(powers)])
        (p, q), inverse = self._primes, self.phe.p_inverse
        return [int(a + (b - a) * inverse % q * p) for a, b in zip(*halves, strict=True)]

    @cached_property
    def _combs(self) -> list[FixedBase]:
        bits = self.public.bits
        return [FixedBase(ring, self.public.h, bits // 2, _teeth(bits)) for ring in self._rings]


def _teeth(bits: int) -> int:
    """Keeps a table modulo n² within 35 MB at every key size."""
    return 13 if bits <= 2048 else 12


def _exponents(comb: FixedBase, count: int) -> Indices:
    return comb.digits(Stream(new_seed()).words((count, comb.passes, 2)))


def _prime(bits: int) -> int:
    """A prime that is 3 modulo 4. Its top two bits are set, so a product has twice the bits."""
    while True:
        candidate = secrets.randbits(bits) | 3 << bits - 2 | 3
        if gmpy2.is_prime(candidate, 30):
            return candidate
