from dataclasses import replace

import msgspec
import numpy as np
import pytest

from fedstack.crypto.packed import Wire, decrypt_share, encrypt, load
from fedstack.crypto.paillier import PrivateKey, PublicKey
from fedstack.crypto.slots import MASK_MARGIN, Layout, capacity
from fedstack.errors import ProtocolError


def signed(rng, bits, *shape):
    return rng.integers(1 - 2**bits, 2**bits, shape)


def expected_product(values, weights):
    values = np.broadcast_to(values, (*weights.shape, values.shape[2]))
    return (values.astype(object) * weights.astype(object)[:, :, None]).sum(axis=0)


def check_shares(key, matrix, value_bits, expected):
    wire, ours = matrix.split(value_bits)
    total = (ours + decrypt_share(key, wire)).view(np.int64).astype(object)
    assert total.shape == expected.shape
    if value_bits <= 62:
        unit = 2 ** (62 - value_bits)
        assert set((total - expected * unit).ravel()) <= {0, -unit}
    else:
        unit = 2 ** (value_bits - 62)
        assert abs(total * unit - expected).max() <= unit


def ciphertexts(wire):
    data = wire.ciphertexts
    return [int.from_bytes(data[at : at + 512]) for at in range(0, len(data), 512)]


def ones(*shape):
    return np.ones(shape, np.int64)


@pytest.mark.parametrize("slot_bits", [20, 37, 63, 64, 65, 128, 250])
def test_packing_matches_integers_at_the_extremes(slot_bits):
    top = 2 ** (min(slot_bits, 64) - 1)
    values = np.random.default_rng(0).choice([-top, -1, 0, 1, top - 1], (9, 2, 3))
    plaintexts = Layout.dense(2048, slot_bits, 2, 3).pack(values)
    rows = values.reshape(9, 6).tolist()
    assert plaintexts == [sum(v << i * slot_bits for i, v in enumerate(row)) for row in rows]


def test_slots_leave_room_for_the_mask():
    assert all(capacity(2048, bits) * bits + MASK_MARGIN <= 2047 for bits in range(20, 251))


@pytest.mark.parametrize(
    ("blocks", "columns", "slot_bits", "width"),
    [(1, 53, 37, 1), (1, 54, 37, 2), (5, 4, 70, 1), (7, 9, 70, 3), (3, 16, 250, 9), (1, 1, 20, 1)],
)
def test_product_over_the_wire(key, blocks, columns, slot_bits, width):
    rng = np.random.default_rng(slot_bits)
    bits = min(62, (slot_bits - 6) // 2)
    values = signed(rng, bits, 20, blocks, columns)
    weights = signed(rng, bits, 20, blocks if blocks > 1 else 4)
    weights[:, -1] = 0
    wire = encrypt(key, values, slot_bits).export()
    assert len(ciphertexts(wire)) == 20 * width
    matrix = load(key.public, msgspec.msgpack.decode(msgspec.msgpack.encode(wire), type=Wire))
    assert (matrix.shape, matrix.slot_bits) == (values.shape, slot_bits)
    product = matrix.product(weights)
    for result in product, load(key.public, product.export()):
        check_shares(key, result, 2 * bits + 4, expected_product(values, weights))


@pytest.mark.parametrize("value_bits", [0, 18, 35, 61, 62, 63, 64, 100])
@pytest.mark.parametrize("spare", [0, 3])
def test_split_at_the_extremes(key, value_bits, spare):
    weight = 2 ** max(0, value_bits - 61)
    top = 2 ** (value_bits + 1) // weight - (1 if value_bits <= 62 else 2)
    values = np.random.default_rng(1).choice([-top, -1, 0, 1, top], (1, 1, 120))
    if value_bits == 62:
        weight, values[0, 0, ::3], values[0, 0, 1::3] = 1, 2**63 - 1, 1 - 2**63
    weights = np.array([[weight, -weight]])
    product = encrypt(key.public, values, value_bits + 2 + spare).product(weights)
    check_shares(key, product, value_bits, expected_product(values, weights))


def test_a_product_takes_another(key):
    rng = np.random.default_rng(2)
    values, first = signed(rng, 30, 12, 1, 20), signed(rng, 30, 12, 5)
    product = encrypt(key, values, 110).product(first)
    inner = expected_product(values, first)[:, None]
    for _ in range(2):
        second = signed(rng, 33, 5, 3)
        check_shares(key, product.product(second), 100, expected_product(inner, second))


@pytest.mark.parametrize(("blocks", "columns"), [(1, 3), (4, 3), (4, 9), (4, 25)])
def test_scale_twice_then_product(key, blocks, columns):
    rng = np.random.default_rng(3)
    values = signed(rng, 20, 6, blocks, columns)
    matrix, expected = encrypt(key.public, values, 100), values.astype(object)
    for _ in range(2):
        factors = signed(rng, 25, 6, 4)
        factors[0] = 0, 1, -1, -(2**25)
        matrix = load(key.public, matrix.scale(factors).export())
        expected = expected * factors[:, :, None]
    assert matrix.shape == (6, 4, columns)
    weights = signed(rng, 20, 6, 4)
    check_shares(key, matrix.product(weights), 93, expected_product(expected, weights))


def test_another_backend_reads_the_wire(key, backend):
    values, weights = np.arange(-6, 6).reshape(4, 1, 3), np.array([[3], [-5], [0], [9]])
    matrix = load(PublicKey.from_bytes(key.public.to_bytes()), encrypt(key, values, 30).export())
    check_shares(key, matrix.product(weights), 20, expected_product(values, weights))


@pytest.mark.parametrize("bits", [3072, 4096])
def test_larger_keys(bits):
    key, rng = PrivateKey.generate(bits), np.random.default_rng(bits)
    values, weights = signed(rng, 20, 5, 1, 70), signed(rng, 20, 5, 2)
    for encrypting in key, key.public:
        product = encrypt(encrypting, values, 50).product(weights)
        check_shares(key, product, 45, expected_product(values, weights))


def test_the_mask_covers_the_whole_plaintext(key):
    wire, _ = encrypt(key, ones(1, 1, 2), 30).product(ones(1, 40)).split(10)
    plaintexts = key.decrypt(ciphertexts(wire))
    assert len(set(plaintexts)) == 40
    for bit in 0, 29, 60, 1000, 2046:
        assert {plaintext >> bit & 1 for plaintext in plaintexts} == {0, 1}


def test_each_share_is_uniform_in_every_bit(key):
    wire, ours = encrypt(key, ones(1, 1, 50), 30).product(ones(1, 20)).split(10)
    for share in ours, decrypt_share(key, wire):
        bits = share.reshape(-1, 1) >> np.arange(64, dtype=np.uint64) & np.uint64(1)
        assert abs(bits.mean(axis=0) - 0.5).max() < 0.12  # 7.6 standard deviations


def test_results_leave_with_fresh_randomness(key, monkeypatch):
    widths, rerandomise = [], key.public.rerandomise

    def watched(batch, *, wide):
        widths.append(wide)
        return rerandomise(batch, wide=wide)

    monkeypatch.setattr(key.public, "rerandomise", watched)
    matrix, weights = encrypt(key, ones(1, 1, 2), 30), np.array([[0, 0, 1, 1]])
    product = matrix.product(weights)
    wires = [matrix.export(), product.export(), product.split(9)[0], matrix.scale(weights).export()]
    # Modulo n, a ciphertext is its randomness alone.
    noise = [number % key.public.n for wire in wires for number in ciphertexts(wire)]
    assert len({1, *noise}) == 1 + len(noise)
    assert widths == [True, True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key, m: encrypt(key, ones(1, 1, 1) << 19, 20), "does not fit"),
        (lambda key, m: encrypt(key, np.ones((1, 1, 1)), 20), "expected int64"),
        (lambda key, m: encrypt(key, ones(1, 1), 20), "3 dimensions"),
        (lambda key, m: encrypt(key, ones(1, 1, 0), 20), "nothing to encrypt"),
        (lambda key, m: encrypt(key, ones(1, 1, 1), 2000), "a slot has"),
        (lambda key, m: m.product(ones(4, 2)), "does not suit"),
        (lambda key, m: m.scale(ones(3, 5)), "does not suit"),
        (lambda key, m: m.product(ones(3, 2)).product(ones(2, 1)), "only be split"),
        (lambda key, m: m.product(ones(3, 2)).split(29), "do not fit"),
        (lambda key, m: m.split(10), "one block"),
    ],
)
def test_misuse_is_refused(key, call, message):
    with pytest.raises(ValueError, match=message):
        call(key, encrypt(key, ones(3, 2, 2), 30))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": bytes(16)}, "another key"),
        ({"rows": 0}, "empty"),
        ({"starts": []}, "empty"),
        ({"rows": 2}, "length"),
        ({"columns": 10**12}, "length"),
        ({"slot_bits": 0}, "a slot has"),
        ({"starts": [-65]}, "block outside"),
        ({"starts": [64]}, "block outside"),
        ({"shifts": [64]}, "row outside"),
        ({"shifts": [0, 0]}, "row outside"),
        ({"ciphertexts": bytes(512)}, "no ciphertext"),
        ({"ciphertexts": b"\xff" * 512}, "no ciphertext"),
    ],
)
def test_a_malformed_wire_is_refused(key, change, message):
    matrix = encrypt(key, ones(1, 1, 2), 30)
    with pytest.raises(ProtocolError, match=message):
        load(key.public, replace(matrix.export(), **change))
    with pytest.raises(ProtocolError, match=message):
        decrypt_share(key, replace(matrix.split(10)[0], **change))


def test_masked_and_unmasked_wires_are_not_confused(key):
    matrix = encrypt(key, ones(1, 1, 2), 30)
    with pytest.raises(ProtocolError, match="Expected a masked result"):
        decrypt_share(key, matrix.export())
    with pytest.raises(ProtocolError, match="got a masked result"):
        load(key.public, matrix.split(10)[0])
