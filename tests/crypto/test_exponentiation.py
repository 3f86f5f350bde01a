import math

import numpy as np
import pytest

from fedstack.crypto import exponentiation, kernel
from fedstack.crypto.exponentiation import FixedBase, signed_powers, weighted_products

ROOT = 2**89 - 1
MODULUS = ROOT**2


def check_products(bases, weights):
    ring, offsets = kernel.ring(ROOT, squared=True), np.arange(weights.shape[1]) % 2
    found = weighted_products(ring, ring.residues(bases), weights, offsets, 2)
    assert ring.integers(found) == [
        math.prod(pow(b, w, MODULUS) for b, w in zip(bases[offset::2], column, strict=True))
        % MODULUS
        for offset, column in zip(offsets, weights.T.tolist(), strict=True)
    ]


@pytest.mark.parametrize("rows", [1, 2, 70, 600])
def test_weighted_products_match_integers(backend, rows):
    rng = np.random.default_rng(rows)
    columns = [rng.integers(-(2**bits), 2**bits, rows) for bits in (1, 7, 23, 33, 63)]
    columns += [
        np.zeros(rows, np.int64),
        rng.integers(2, size=rows) << 22,
        rng.integers(-99, 0, rows) << 9,
        rng.choice([-(2**63), -1, 0, 1, 2**63 - 1], rows),
        columns[2] * (rng.random(rows) < 0.2),
    ]
    check_products(rng.integers(1, 2**63, 2 * rows).tolist(), np.stack(columns, axis=1))


def test_columns_are_batched(monkeypatch):
    monkeypatch.setattr(exponentiation, "_BATCH_WEIGHTS", 25)
    rng = np.random.default_rng(0)
    weights = rng.integers(-999, 999, (30, 9)) * (rng.random((30, 9)) < np.linspace(0, 1, 9))
    check_products(list(range(2, 62)), weights)
    check_products(list(range(2, 62)), weights * 0)


def test_zero_weights_and_zero_digits_cost_nothing(monkeypatch):
    ring, counts = kernel.ring(ROOT), []
    bases, chains = ring.residues(range(2, 5002)), ring.chains

    def counted(table, steps, bounds):
        counts.append(len(steps) - len(bounds) + 1)
        return chains(table, steps, bounds)

    monkeypatch.setattr(ring, "chains", counted)
    weights = np.zeros((5000, 3), np.int64)
    weights[::10, 1] = 2**22
    weighted_products(ring, bases, weights, np.zeros(3, np.int64), 1)
    assert sum(counts) <= 500 + 22 + 1


def test_signed_powers_match_integers(backend):
    ring, exponents = kernel.ring(ROOT, squared=True), [0, 1, -1, 2**63 - 1, -(2**63), -12345]
    powers = signed_powers(ring, ring.residues(range(2, 8)), np.array(exponents))
    assert ring.integers(powers) == [pow(2 + i, e, MODULUS) for i, e in enumerate(exponents)]


@pytest.mark.parametrize(("bits", "teeth"), [(8, 1), (100, 3), (1024, 7)])
def test_the_comb_gives_every_digit_bit_its_own_place(backend, bits, teeth):
    ring = kernel.ring(ROOT, squared=True)
    comb = FixedBase(ring, 3, bits, teeth)
    words = np.random.default_rng(bits).integers(2**64, size=(5, comb.passes, 2), dtype=np.uint64)
    words[0], words[1] = 0, 2**64 - 1
    digits = comb.digits(words)
    exponents = [
        sum(
            (int(digit) >> i & 1) << (j * teeth + i + 1) * comb.passes - 1 - t
            for (t, j), digit in np.ndenumerate(row)
            for i in range(teeth)
        )
        for row in digits
    ]
    assert exponents[1] == 2 ** exponents[1].bit_length() - 1 >= 2**bits - 1
    assert ring.integers(comb.power(digits)) == [pow(3, e, MODULUS) for e in exponents]
