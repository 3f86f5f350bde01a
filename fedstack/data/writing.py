"""Writes tables that are safe to open in a spreadsheet."""

from pathlib import Path

import pandas as pd

from fedstack.errors import InputError

_FORMULA = "[\t\r\n]|[ \u00a0\u3000]*[-+=@\uff0d\uff0b\uff1d\uff20]"
# A signed number, or a phone number: with no operator or name, there is nothing to evaluate.
_HARMLESS = r"[-+]([0-9][0-9 ]*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?%?|[-+]"


def _as_text(cells: "pd.Series[str]") -> "pd.Series[str]":
    risky = cells.str.match(_FORMULA) & ~cells.str.fullmatch(_HARMLESS)
    # The csv module leaves a lone CR unquoted, and what follows it would start a new row.
    return cells.mask(risky, "'" + cells).str.replace("\r\n?", "\n", regex=True)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Numbers keep every digit. Text that would be a formula gets an apostrophe before it."""
    safe = frame.copy()
    names = _as_text(pd.Series(frame.columns, dtype="str"))
    plain = bool(names.str.isascii().all())
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = _as_text(frame.iloc[:, position].astype("str").fillna(""))
            plain &= bool(cells.str.isascii().all())
            safe.isetitem(position, cells.array)
    # Without a byte-order mark, Excel garbles anything beyond ASCII.
    encoding = "utf-8" if plain else "utf-8-sig"
    try:
        safe.to_csv(path, header=list(names), index=False, encoding=encoding, lineterminator="\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def read_csv(path: Path, text: int) -> pd.DataFrame:
    """What `write_csv` wrote. The first `text` columns stay text, as they were before."""
    frame = pd.read_csv(
        path, dtype=dict.fromkeys(range(text), "str"), keep_default_na=False, na_values=[""]
    )
    for position in range(text):
        frame.isetitem(position, _unguarded(frame.iloc[:, position]).array)
    return frame.set_axis(_unguarded(pd.Series(frame.columns)), axis=1)


def _unguarded(cells: "pd.Series[str]") -> "pd.Series[str]":
    return cells.mask(cells.str.match(f"'({_FORMULA})"), cells.str[1:])
