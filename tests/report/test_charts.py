import numpy as np
import pytest

from fedstack.report import charts
from fedstack.report.charts import Axis, Row, Series
from tests.report.made_up import Page


@pytest.mark.parametrize(
    ("ends", "labels"),
    [
        ((0, 1), ["0.0", "0.5", "1.0"]),
        ((-0.031, 0.031), ["-0.02", "0.00", "0.02"]),
        ((0, 68_000), ["0k", "20k", "40k", "60k"]),
        ((0, 0), ["-0.5", "0.0", "0.5"]),
    ],
)
def test_ticks_are_round(ends, labels):
    assert [text for _, text in Axis(ends).ticks()] == labels


def test_bars_start_at_zero_on_either_side():
    drawn = Page(charts.bars([Row("a", -1), Row("b", 3)])).all("rect")
    assert [(bar["x"], bar["width"]) for bar in drawn] == [("0.0%", "25.0%"), ("25.0%", "75.0%")]


def test_a_point_lies_on_the_grid_lines_of_its_values():
    page = Page(charts.line([Series("", [0, 5, 7, 10], [0, 10, np.nan, 5])], "x", "y"))
    points = [point.split() for point in page.all("path")[0]["d"][1:].split("L")]
    across = [float(line["y1"][:-1]) for line in page.all("line") if "y1" in line]
    up = [float(line["x1"][:-1]) for line in page.all("line") if "x1" in line]
    expected = [[up[0], across[0]], [up[1], across[2]], [up[2], across[1]]]
    np.testing.assert_allclose(np.array(points, dtype=float) / 10, expected, atol=0.1)
