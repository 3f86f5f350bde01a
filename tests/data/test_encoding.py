import msgspec
import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fedstack.data.encoding import Encoder


def book(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "fico": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(700, 40, rows)),
            "balance": rng.lognormal(9, 1.5, rows),
            "job": rng.choice(["cook", "pilot", "nurse", "spy"], rows, p=[0.5, 0.3, 0.19, 0.01]),
        }
    )


def encode(values, min_rows):
    frame = pd.DataFrame({"x": values})
    encoder = Encoder.fit(frame, min_rows)
    return encoder, encoder.transform(frame)


def test_matches_scikit_learn_with_small_group_rules_off():
    train, test = book(), book(seed=1)
    imputer = SimpleImputer(strategy="median", add_indicator=True).fit(train[["fico", "balance"]])
    one_hot = OneHotEncoder(sparse_output=False).fit(train[["job"]])

    def raw(frame):
        numbers = imputer.transform(frame[["fico", "balance"]])[:, [0, 2, 1]]
        return np.c_[numbers, one_hot.transform(frame[["job"]])]

    encoder = Encoder.fit(train, 1)
    expected = StandardScaler().fit(raw(train)).transform(raw(test))
    np.testing.assert_allclose(encoder.transform(test), expected, atol=1e-12)
    assert encoder.names[:4] == ["fico", "fico=(missing)", "balance", "job=cook"]
    assert encoder.sources == ["fico", "fico", "balance", *["job"] * 4]


@pytest.mark.parametrize("min_rows", [1, 50])
@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-200, 0), (1e-9, 0), (1e12, 0), (1e98, 0), (1e-2, 1e12)]
)
def test_any_scale_is_standardised(scale, shift, min_rows):
    _, out = encode(np.random.default_rng(0).exponential(size=999) * scale + shift, min_rows)
    np.testing.assert_allclose([out.mean(), out.std()], [0, 1], atol=1e-12)


def test_row_order_and_saving_change_nothing():
    frame = book()
    encoder = Encoder.fit(frame, 50)
    assert Encoder.fit(frame.sample(frac=1, random_state=0), 50) == encoder
    assert msgspec.json.decode(msgspec.json.encode(encoder), type=Encoder) == encoder


def test_the_merged_group_is_not_itself_small_and_takes_new_categories(caplog):
    encoder, out = encode(["a"] * 60 + ["b"] * 30 + [None] * 20 + ["c"] * 2 + ["d"], 10)
    assert encoder.names == ["x=a", "x=b", "x=(other)"]
    assert (out > 0).sum(axis=0).tolist() == [60, 30, 23]
    assert (encoder.transform(pd.DataFrame({"x": ["new"]})) == out[-1]).all()
    assert "merged" in caplog.text
    assert caplog.text.count("not seen in training") == 1


def test_with_nothing_merged_a_new_category_is_average():
    encoder, _ = encode(["a", "a", "b"], 1)
    assert not encoder.transform(pd.DataFrame({"x": ["new", None]})).any()


def test_a_small_missing_group_gets_no_indicator(caplog):
    encoder, out = encode([*range(101), np.nan], 10)
    assert encoder.names == ["x"]
    assert out[-1] == out[50]
    assert "too few for an indicator" in caplog.text


@pytest.mark.parametrize(
    "values",
    [
        [3.0] * 100,
        [np.nan] * 100,
        ["a"] * 100,
        [0.3, 0.1 + 0.2] * 50,
        [0.0] * 91 + [1.0] * 9,
        ["a"] * 91 + ["b"] * 9,
        [np.nan] * 91 + list(range(9)),
        [str(n) for n in range(100)],
    ],
)
def test_a_column_with_nothing_to_show_is_dropped(values, caplog):
    assert encode(values, 10)[1].shape == (100, 0)
    assert "leave it out" in caplog.text


@pytest.mark.parametrize("outliers", [[1e99], [1e9, -1e12, 1e6], [1e6] * 49, 10.0 ** np.arange(60)])
def test_no_few_rows_carry_a_column(outliers, caplog):
    _, out = encode(np.r_[np.random.default_rng(0).normal(size=5000), outliers], 50)
    # The rule measures from the median, which at most doubles the sum of squares.
    assert (out**2).max() / len(out) <= 2 / 50
    assert "clip" in caplog.text


@pytest.mark.parametrize("rows", [100, 600, 7000])
def test_ordinary_columns_are_as_good_as_unclipped(rows):
    rng = np.random.default_rng(0)
    for values in rng.normal(size=rows), rng.exponential(size=rows), rng.poisson(2, size=rows):
        assert np.corrcoef(values, encode(values, 50)[1][:, 0])[0, 1] > (
            0.99 if rows < 1000 else 0.999
        )


def test_an_indicator_of_just_enough_rows_is_untouched(caplog):
    assert encode([0.0] * 950 + [1.0] * 50, 50)[1].shape == (1000, 1)
    assert not caplog.text
