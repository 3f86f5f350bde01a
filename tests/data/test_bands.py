import msgspec
import numpy as np
import pandas as pd
import pytest

from fedstack.data.bands import Bands


def band(values, max_bands, min_rows):
    frame = pd.DataFrame({"x": values})
    bands = Bands.fit(frame, max_bands, min_rows)
    return bands, bands.transform(frame)


def test_without_ties_bands_are_quantiles():
    values = np.random.default_rng(0).lognormal(size=4000)
    _, codes = band(values, 8, 50)
    assert codes.dtype == np.uint16
    assert (codes[:, 0] == pd.qcut(values, 8, labels=False)).all()


@pytest.mark.parametrize("tie", [-9.0, 0.0, 9.0])
def test_a_common_value_takes_only_one_band(tie):
    values = np.r_[np.full(9300, tie), np.random.default_rng(0).normal(size=700)]
    counts = np.sort(np.bincount(band(values, 8, 50)[1][:, 0]))
    assert len(counts) == 8
    assert counts[0] >= 50 and counts[-2] <= 150 and counts[-1] <= 9400


@pytest.mark.parametrize("seed", range(40))
def test_bands_are_ordered_large_enough_and_within_the_budget(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, rng.uniform(0.5, 3), rng.integers(300, 2000)).round() * (-1) ** seed
    most, least = int(rng.choice([2, 5, 8, 256])), int(rng.choice([1, 10, 50]))
    bands, codes = band(np.sort(values), most, least)
    counts = np.bincount(codes[:, 0])
    assert len(counts) == bands.sizes[0] <= most
    assert counts.min() >= least
    assert (np.diff(codes[:, 0].astype(int)) >= 0).all()
    if least == 1:
        assert len(counts) == min(most, len(set(values)))


def test_a_split_is_described_as_it_is_applied():
    bands, _ = band([1.0, 2.5, 4.0], 8, 1)
    assert [bands.describe(0, 0), bands.describe(0, 1)] == ["x <= 1", "x <= 2.5"]
    new = pd.DataFrame({"x": [-1e9, 1, 1.01, 2.5, 1e9, np.nan]})
    assert bands.transform(new)[:, 0].tolist() == [0, 0, 1, 1, 2, 1]


def test_missing_values_get_a_band_if_there_are_enough(caplog):
    bands, codes = band([*range(90), *[np.nan] * 10], 3, 10)
    assert (bands.sizes, bands.has_missing, codes[-1, 0], caplog.text) == ([3], [True], 3, "")
    bands, codes = band([*range(90), *[np.nan] * 9], 3, 10)
    assert (bands.has_missing, codes[-1, 0]) == ([False], 1)
    assert "median band" in caplog.text


def test_one_value_and_missing_make_two_bands():
    bands, codes = band([1.0, np.nan] * 10, 8, 10)
    assert (bands.sizes, bands.has_missing, codes[:2, 0].tolist()) == ([2], [False], [0, 1])
    assert bands.describe(0, 0) == "x is not missing"


@pytest.mark.parametrize(("most", "columns"), [(2, 1), (3, 3), (8, 8), (256, 11)])
def test_categories_disclose_no_more_groups_than_agreed(most, columns):
    values = [f"c{n}" for n in range(12) for _ in range(3 + 8 * n)]
    bands, codes = band(values, most, 10)
    groups, counts = np.unique(codes, axis=0, return_counts=True)
    assert bands.sizes == [2] * columns
    assert len(groups) <= most and counts.min() >= 10
    assert (bands.transform(pd.DataFrame({"x": ["new"]})) == codes[0]).all()


def test_two_categories_need_one_column_and_a_new_one_joins_the_commoner():
    bands, codes = band(["no", "no", "yes"], 8, 1)
    assert (bands.names, codes[:, 0].tolist()) == (["x=no"], [1, 1, 0])
    assert bands.describe(0, 0) == "x is not no"
    assert bands.transform(pd.DataFrame({"x": ["maybe"]})).tolist() == [[1]]


@pytest.mark.parametrize("values", [[1.0] * 40, [np.nan] * 40, ["a"] * 40, [0] * 35 + [1] * 5])
def test_a_column_with_nothing_to_split_is_dropped(values):
    assert band(values, 8, 10)[1].shape == (40, 0)


def test_row_order_and_saving_change_nothing():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=600), "tied": list("abcdef") * 100})
    bands = Bands.fit(frame, 4, 10)
    assert Bands.fit(frame.sample(frac=1, random_state=0), 4, 10) == bands
    assert msgspec.json.decode(msgspec.json.encode(bands), type=Bands) == bands
