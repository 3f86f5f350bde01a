import math
import random

import gmpy2
import numpy as np
import pytest

from fedstack.crypto import paillier
from fedstack.crypto.paillier import PrivateKey, PublicKey
from fedstack.errors import ProtocolError


def plaintexts(key):
    n, rng = key.public.phe.n, random.Random(0)
    return [0, 1, n - 1, n // 2, key.phe.p, *(rng.randrange(n) for _ in range(4))]


def test_ciphertexts_match_phe_both_ways(key, backend, monkeypatch):
    monkeypatch.setattr(paillier, "_teeth", lambda bits: 6)  # Quick to build on every backend.
    monkeypatch.setattr(paillier, "_BATCH", 4)
    key = PrivateKey(key.phe.p, key.phe.q, key.public.h)
    public, numbers = key.public, plaintexts(key)
    for ours in key.encrypt(numbers), public.encrypt(numbers):
        assert [key.phe.raw_decrypt(int(c)) for c in public.ring.integers(ours)] == numbers
    assert key.decrypt([public.phe.raw_encrypt(number) for number in numbers]) == numbers


def test_the_key_has_the_form_that_short_randomness_needs(key):
    p, q = key.phe.p, key.phe.q
    assert (key.public.bits, p % 4, q % 4, math.gcd(p - 1, q - 1)) == (2048, 3, 3, 2)
    assert key.decrypt([key.public.h]) == [0]
    assert gmpy2.legendre(key.public.h, p) == gmpy2.legendre(key.public.h, q) == -1


def test_exponents_have_their_full_length(key, monkeypatch):
    """With every random digit all ones, the exponent is known and its length shows."""
    public = key.public

    def all_ones(comb, count):
        return comb.digits(np.full((count, comb.passes, 2), 2**64 - 1, np.uint64))

    def length(ciphertexts):
        (found,), power = public.ring.integers(ciphertexts), public.h
        for bits in range(1, 2400):
            if power == found:
                return bits
            power = power * power * public.h % public.ring.modulus
        return 0

    monkeypatch.setattr(paillier, "_exponents", all_ones)
    assert length(key.encrypt([0])) == length(public.encrypt([0])) >= 1024
    assert length(public.rerandomise(public.embed([0]), wide=True)) >= 2048 + 128


def test_randomness_is_never_repeated(key, monkeypatch):
    monkeypatch.setattr(paillier, "_BATCH", 3)
    batches = [encrypting.encrypt([7] * 10) for encrypting in (key, key, key.public, key.public)]
    assert len(set(key.public.ring.integers(np.concatenate(batches)))) == 40


def test_a_public_key_survives_the_wire(key):
    public = PublicKey.from_bytes(key.public.to_bytes())
    assert (public.phe, public.h, public.bits) == (key.public.phe, key.public.h, 2048)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "version or size"),
        (lambda data: b"\x02" + data[1:], "version or size"),
        (lambda data: data + b"\x00", "version or size"),
        (lambda data: data[: 1 + 3 * 128], "version or size"),
        (lambda data: data[:1] + b"\x00" + data[2:], "short or even"),
        (lambda data: data[:256] + b"\x00" + data[257:], "short or even"),
        (lambda data: data[:257] + bytes(512), "cannot hide"),
        (lambda data: data[:257] + (1).to_bytes(512), "cannot hide"),
        (lambda data: data[:257] + b"\xff" * 512, "cannot hide"),
    ],
)
def test_a_bad_public_key_is_refused(key, spoil, message):
    with pytest.raises(ProtocolError, match=message):
        PublicKey.from_bytes(spoil(key.public.to_bytes()))


def test_a_short_key_is_not_made():
    with pytest.raises(ValueError, match="1024"):
        PrivateKey.generate(1024)
