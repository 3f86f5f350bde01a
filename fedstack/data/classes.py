"""A label with two values, in any spelling."""

from typing import NamedTuple

import pandas as pd

from fedstack.arrays import Floats
from fedstack.data.grid import Column
from fedstack.data.messages import listed, shown
from fedstack.errors import InputError

# Spellings that need no `positive`; the positive class is second.
_EVIDENT = [
    *(("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("good", "bad")),
    ("否", "是"),
]


class Classes(NamedTuple):
    """As the file first spells them."""

    negative: str
    positive: str


def spelling(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Without the differences that make no other class: case, width, spaces, 1.0 or +1 for 1."""
    plain = cells.str.normalize("NFKC").str.casefold().str.replace(r"\s+", " ", regex=True)
    return plain.str.strip().str.replace(r"^\+?(-?[0-9]+)([.,]0+)?$", r"\1", regex=True)


def read_classes(column: Column, positive: str | int | None) -> tuple[Floats, Classes]:
    """1 for each row of the positive class, and 0 for the others."""
    cells = spelling(column.cells)
    first = ~cells.duplicated()
    written = dict(sorted(zip(cells[first], column.cells[first], strict=True)))
    start = f"{column.source}: the label {shown(column.name)}"
    values = listed(written.values(), most=5)
    if len(written) > 2:
        raise InputError(
            f"{start} has {len(written):,} different values ({values}), and classification takes "
            "exactly two. Merge them into two, list any that mean no label under missing, or "
            'predict a number with task = "regression"'
        )
    if len(written) < 2:
        raise InputError(f"{start} is {values} in every row, and classification needs two classes")
    if positive is None:
        chosen = next((pair[1] for pair in _EVIDENT if {*pair} == written.keys()), None)
        if chosen is None:
            raise InputError(
                f"{start} has the values {values}. Say which is the positive class, such as a "
                'default, with positive = "VALUE" in the party file'
            )
    elif (chosen := spelling(pd.Series([str(positive)])).iloc[0]) not in written:
        raise InputError(f"{start} has the values {values}, but positive = {shown(str(positive))}")
    [other] = written.keys() - {chosen}
    return (cells == chosen).to_numpy().astype(float), Classes(written[other], written[chosen])
