import math
from functools import partial

import numpy as np
import pytest

from fedstack.errors import ProtocolError
from fedstack.secure import paillier_engine
from fedstack.secure.hidden import EXACT_GRID, Own
from tests.secure import banks as harness


@pytest.fixture(params=["paillier", "shares"])
def jointly(request, monkeypatch):
    monkeypatch.setattr(paillier_engine, "_PIECE", 24)
    return partial(harness.jointly, engine=request.param)


def unit(values):
    return values / np.sqrt(np.square(values).mean(axis=0))


@pytest.mark.parametrize("banks", [2, 3, 4])
def test_products_of_all_banks_factors_add_up_and_reach_one_bank_each(jointly, tmp_path, banks):
    random = np.random.default_rng(banks)
    names = [f"bank_{letter}" for letter in "abcd"[:banks]]
    matrices = {bank: unit(random.normal(size=(30, 3, 2 + i))) for i, bank in enumerate(names)}
    factors = {bank: random.uniform(-1, 1, (30, 3)) for bank in names}

    def work(secure):
        hidden = {}
        for bank, matrix in secure.prepare(matrices[secure.me]).items():
            others = secure.others(bank)
            every = secure.product(matrix, factors[secure.me], by=others)
            hidden[bank] = every * 3.0 - secure.product(matrix, factors[secure.me], by=others[-1])
        return secure.reveal_each(hidden, "test")

    results = jointly(work, tmp_path, banks)
    for bank in names:
        others = [factors[other] for other in names if other != bank]
        weights = 3 * np.prod(others, axis=0) - others[-1]
        expected = np.einsum("ifc,if->fc", matrices[bank], weights)
        np.testing.assert_allclose(results[bank], expected, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 16, 64, 65])
def test_the_largest_operands_do_not_wrap(jointly, tmp_path, rows):
    spike = np.eye(rows)[0] * math.sqrt(rows)
    extreme = np.column_stack([np.ones(rows), -np.ones(rows), spike, -spike])

    def work(secure):
        matrix = secure.prepare(None if secure.is_lead else extreme)["bank_b"]
        product = secure.product(matrix, extreme, by="bank_a")
        held = secure.hold({"gram": product})["gram"]
        twice = secure.product(held, np.array([[1.0], [-1], [1], [-1]]), by="bank_a")
        return [secure.reveal(value, "bank_b", "test") for value in (product + product, twice)]

    results = jointly(work, tmp_path)
    gram = extreme.T @ extreme
    np.testing.assert_allclose(results["bank_b"][0], 2 * gram, rtol=1e-6)
    np.testing.assert_allclose(results["bank_b"][1], [[1, -1, 1, -1]] @ gram, rtol=1e-6)
    assert [value.size for value in results["bank_a"]] == [0, 0]


def test_sums_over_an_indicator_matrix_are_exact(jointly, tmp_path):
    random = np.random.default_rng(0)
    flags = np.column_stack([random.random((64, 70)) < 0.3, np.ones(64, bool), np.zeros(64, bool)])
    weights = np.rint(unit(random.normal(size=(64, 5))) / EXACT_GRID) * EXACT_GRID
    weights = np.column_stack([weights, np.ones(64), -np.ones(64), np.zeros(64)])

    def work(secure):
        matrix = secure.prepare(None if secure.is_lead else flags)["bank_b"]
        return secure.reveal(secure.product(matrix, weights, by="bank_a"), "bank_a", "test")

    sums = jointly(work, tmp_path)["bank_a"]
    np.testing.assert_array_equal(np.rint(sums / EXACT_GRID) * EXACT_GRID, weights.T @ flags)


@pytest.mark.parametrize("value", [1.01, np.nan, np.inf])
def test_an_operand_out_of_range_is_an_error(jointly, tmp_path, value):
    with pytest.raises(ValueError, match="root mean square of at most 1"):
        jointly(lambda secure: secure.prepare(np.full((4, 1), value)), tmp_path)


def test_sums_are_exact_at_every_scale(jointly, tmp_path):
    scalars = {
        "bank_a": [1e50, 1e-40, -3.5, 0.1],
        "bank_b": [-1e50, 2e-40, 1.0, 0.2],
        "bank_c": [1.0, 0.0, 0.25, 0.3],
    }
    results = jointly(lambda secure: secure.sum(scalars[secure.me], "test"), tmp_path, banks=3)
    for bank in scalars:
        assert results[bank].tolist() == [math.fsum(c) for c in zip(*scalars.values(), strict=True)]


def test_own_values_reach_only_the_named_bank(jointly, tmp_path):
    def work(secure):
        return secure.reveal(Own("bank_b", np.arange(3)), "bank_c", "test").tolist()

    results = jointly(work, tmp_path, banks=3)
    assert [results[f"bank_{letter}"] for letter in "abc"] == [[], [], [0, 1, 2]]


def test_banks_out_of_step_are_told_both_steps(jointly, tmp_path):
    def work(secure):
        return secure.sum(1, "loss") if secure.is_lead else secure.prepare(None)

    with pytest.raises(ProtocolError, match=r"(?=.*sum loss)(?=.*prepare)"):
        jointly(work, tmp_path)
