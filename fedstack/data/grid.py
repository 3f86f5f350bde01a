"""A file's cells as text, whatever its format, before they are given a meaning."""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedstack.data.messages import listed, place, shown
from fedstack.errors import InputError

Mask = NDArray[np.bool_]

SPACES = " \t\r\n\v\f\u00a0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"

# "None" is not here: as a category ("collateral: None") it says something.
MISSING = (
    *("", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null"),
    *("(null)", "\\n", "nil", "missing", "(blank)", "?", ".", "..", "-", "--", "---"),
    *("\u2013", "\u2014", "\u2014\u2014", "空", "缺失"),
)


def fold(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    plain = unicodedata.normalize("NFKC", name).strip(SPACES).casefold()
    return " ".join(plain.replace("_", " ").replace(".", " ").split()) or plain


@dataclass(frozen=True)
class Column:
    """Trimmed cells, with "" for an empty one."""

    source: str
    name: str
    cells: "pd.Series[str]"
    lines: NDArray[np.int64]
    typed: bool = False  # the file stored fractions as numbers, so the decimal mark is our own

    def blanked(self, spellings: Sequence[str]) -> Self:
        """With "" for each spelling of missing, the usual ones and these."""
        words = pd.Series([*MISSING, *spellings], dtype="str").str.strip(SPACES).str.lower()
        absent = self.cells.str.lower().isin(words) & (self.cells != "")
        return replace(self, cells=self.cells.mask(absent, "")) if absent.any() else self

    @property
    def empty(self) -> Mask:
        return (self.cells == "").to_numpy()

    def error(self, rows: Mask, cause: str) -> InputError:
        """`cause` continues a sentence that starts with the first offending cell."""
        cell = self.cells.iloc[int(rows.argmax())]
        return InputError(
            f"{place(self.source, self.lines[rows])}, column {shown(self.name)}: "
            f"{shown(cell) if cell else 'an empty cell'} {cause}"
        )


@dataclass(frozen=True)
class Grid:
    """The named columns of a file."""

    source: str
    columns: list[Column]
    lines: NDArray[np.int64]
    separator: str | None = None  # None for a workbook or a Parquet file

    def keep(self, rows: Mask) -> Self:
        if rows.all():
            return self
        lines = self.lines[rows]
        columns = [
            replace(column, cells=column.cells[rows].reset_index(drop=True), lines=lines)
            for column in self.columns
        ]
        return replace(self, columns=columns, lines=lines)

    def where(self, rows: Mask) -> str:
        return place(self.source, self.lines[rows])

    def matches(self, name: str) -> list[Column]:
        """The columns spelled so, or else those that differ only in case and word breaks."""
        exact = [column for column in self.columns if column.name == name]
        folded = fold(name)
        return exact or [column for column in self.columns if fold(column.name) == folded]

    def find(self, name: str, wanted_by: str) -> Column:
        found = self.matches(name)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{self.source}: {len(found)} columns are called {shown(name)}; rename all but one"
            )
        names = {fold(column.name): column.name for column in self.columns}
        close = difflib.get_close_matches(fold(name), names, n=1)
        hint = (
            f"did you mean {shown(names[close[0]])}?"
            if close
            else f"its columns are {listed(names.values())}"
        )
        raise InputError(f"{self.source} has no column {shown(name)}, {wanted_by}; {hint}")
