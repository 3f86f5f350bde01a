import msgspec
import numpy as np
import pandas as pd
import pytest

from fedstack.data.table import Schema, load_new_rows
from fedstack.errors import InputError

LOANS = "id,Rate,fico,job,years\na,0.1,700,cook,1\nb,0.2,,,2\nc,0.3,650,pilot,0.5\n"


def test_a_clean_file(load):
    table = load(LOANS, label="rate", exposure="years")
    assert table.keys == ["a", "b", "c"]
    assert (table.label_name, table.label.tolist()) == ("Rate", [0.1, 0.2, 0.3])
    assert table.exposure.tolist() == [1, 2, 0.5]
    assert table.lines.tolist() == [2, 3, 4]
    expected = pd.DataFrame({"fico": [700, np.nan, 650], "job": ["cook", None, "pilot"]})
    pd.testing.assert_frame_equal(table.features, expected)


def test_take_keeps_a_row_together(load):
    table = load(LOANS, label="rate", exposure="years").take(np.array([2, 0]))
    assert table.keys == table.ids["id"].tolist() == ["c", "a"]
    assert table.features["fico"].tolist() == [650, 700]
    assert (table.label.tolist(), table.exposure.tolist()) == ([0.3, 0.1], [0.5, 1])
    assert table.where(table.label > 0).endswith("loans.csv, lines 2 and 4")


@pytest.mark.parametrize(
    ("count", "text"), [(1, "line 2"), (3, "lines 2, 3 and 4"), (14, "lines 2, 3 and 12 more")]
)
def test_where(load, count, text):
    table = load("id\n" + "".join(f"c{n}\n" for n in range(20)))
    assert table.where(np.arange(20) < count).endswith(f"loans.csv, {text}")


@pytest.mark.parametrize(
    ("text", "settings"), [("id,rate\na,1\nb,2\n", {}), (LOANS, {"features": []})]
)
def test_a_lead_may_have_no_features(load, text, settings):
    table = load(text, label="rate", **settings)
    assert table.take(np.array([1])).features.shape == (1, 0)


def test_rows_with_no_id_or_no_label_are_counted(load, caplog):
    table = load("id,y\na,1\n,2\nNULL,3\nb,\nc,n/a\nd,None\ne,4\n", label="y")
    assert (table.keys, table.lines.tolist()) == (["a", "e"], [2, 8])
    assert "lines 3 and 4: 2 rows with no ID" in caplog.text
    assert "lines 5, 6 and 7: 3 rows with no label" in caplog.text


def test_ids_are_text(load):
    table = load('id,x\n00123,1\n123,1\n 11010119900307123X ,1\n12e45,1\n"=""007""",1\n\uff21,1\n')
    assert table.keys == ["00123", "123", "11010119900307123x", "12e45", "007", "a"]
    assert table.ids["id"][2] == "11010119900307123X"


def test_ids_that_went_through_a_float_still_match(load):
    assert load("id,x\n17.0,1\n18.0,2\n").keys == ["17", "18"]
    assert load("id,x\n17.0,1\n17.1,2\n").keys == ["17.0", "17.1"]


def test_several_id_columns_cannot_run_together(load):
    assert len(set(load("a,b\n1,23\n12,3\n1:2,3\n1,2:3\n", id=["a", "b"]).keys)) == 4


def test_exact_duplicates_count_once(load, caplog):
    assert load("id,x\na,1\nb,2\na,1\n").keys == ["a", "b"]
    assert "line 4: 1 duplicate row counted once" in caplog.text


def test_id_case(load):
    text = "id,x\nab,1\nc,1\nAB,1\n"
    assert load(text, id_case="exact").keys == ["ab", "c", "AB"]
    with pytest.raises(InputError, match=r'lines 2 and 4.*id_case = "exact"'):
        load(text)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("id,x\na,1\nb,2\na,3\n", {}, "lines 2 and 4, column 'id': the ID 'a' is on rows that"),
        ("id,x\na,1\n1.10101E+17,2\n", {}, "line 3, column 'id'.*spreadsheet has mangled"),
        ("id\n" + "".join(f"1101011990030{n}000\n" for n in range(10, 30)), {}, "15 digits"),
        ("id,t\na,1\nb,0\nc,-1\n", {"exposure": "t"}, "lines 3 and 4, column 't': '0' is not an"),
        ("id,t\na,1\nb,\n", {"exposure": "t"}, "line 3, column 't': an empty cell"),
        ("id,y\na,1\nb,high\n", {"label": "y"}, "line 3, column 'y': 'high' is not a number"),
        ("id,y\na,\n", {"label": "y"}, "every row has no label"),
        (LOANS, {"label": "rat"}, "no column 'rat', which the setting label names; did you mean"),
        (LOANS, {"id": "customer"}, "its columns are 'id', 'Rate'"),
        (LOANS, {"label": "rate", "features": ["RATE"]}, "under label and again under features"),
        (LOANS, {"label": "rate", "categorical": ["rate"]}, "not a feature"),
        ("id,x,x\na,1,2\n", {}, "2 columns are called 'x'"),
        ("id,d\na,2024-01-31\n", {"features": ["d"]}, "column 'd' holds dates"),
        ("id,x\na,1\nb,2\nc,\x1b[2J\n", {}, r"'\\x1b\[2J' is not a number"),
    ],
)
def test_a_mistake_is_named(load, text, settings, message):
    with pytest.raises(InputError, match=message):
        load(text, **settings)


def test_dates_free_text_and_other_ids_never_become_categories(load, caplog):
    rows = [f"c{n},{n % 28 + 1}/03/2024,called on day {n},AC-{n},,{n % 2}" for n in range(40)]
    text = "\n".join(["id,opened,note,account,void,x", *rows])
    assert list(load(text).features) == ["x"]
    for cause in ("holds dates", "holds free text", "looks like an ID", "is empty"):
        assert cause in caplog.text
    assert load(text, categorical=["opened"]).schema.categorical == ["opened"]


def test_categories_that_differ_in_case_are_kept_apart_with_a_notice(load, caplog):
    assert load("id,x\na,Aa\nb,AA\nc,None\n").features["x"].tolist() == ["Aa", "AA", "None"]
    assert "differ only in case" in caplog.text


def test_full_width_categories_are_merged_and_a_stray_full_stop_is_noticed(load, caplog):
    table = load("id,x\na,IT\nb,\uff29\uff34\nc,IT.\n")
    assert table.features["x"].tolist() == ["IT", "IT", "IT."]
    assert "kept apart: 'IT', 'IT.'" in caplog.text


def test_new_rows_are_read_as_in_training(load, party):
    trained = load(
        "id,y,x,branch,job\na,1,2,7,cook\nb,2,3,8,pilot\n", label="y", categorical="branch"
    )
    schema = msgspec.json.decode(msgspec.json.encode(trained.schema), type=Schema)
    bank = party("JOB,extra,Branch,id,x\n12,?,7.0,z,\n", label="y")
    new = load_new_rows(bank.data, bank, "ignore", schema)
    assert (new.schema, new.label) == (trained.schema, None)
    assert new.features.iloc[0].tolist()[1:] == ["7", "12"]
    assert np.isnan(new.features["x"][0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,t\na,1\n", "no column 'x', which the model was trained on"),
        ("id,x\na,1\n", "no column 't', which the setting exposure names"),
        ("id,x,t\na,many,1\n", "line 2, column 'x': 'many' is not a number"),
    ],
)
def test_new_rows_must_fit_the_model(party, text, message):
    bank = party(text, exposure="t")
    with pytest.raises(InputError, match=message):
        load_new_rows(bank.data, bank, "ignore", Schema(["x"], []))
