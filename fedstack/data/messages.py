"""Users' text and line numbers, as messages show them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def shown(text: str) -> str:
    """Quoted and short, with no character that a terminal would obey."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def printable(text: str) -> str:
    """Whole and unquoted, on one line, with no character that a terminal would obey."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def listed(texts: Iterable[str], most: int = 12) -> str:
    names = list(texts)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shown(name) for name in names[:most]) + more


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def place(source: str, lines: NDArray[np.int64]) -> str:
    """Such as "loans.csv, lines 3, 8 and 12 more"."""
    first = [str(line) for line in np.sort(lines)[:3]]
    if len(lines) < 2:
        return ", line ".join([source, *first])
    last = f"{len(lines) - 2:,} more" if len(lines) > 3 else first[-1]
    return f"{source}, lines {', '.join(first[: min(2, len(lines) - 1)])} and {last}"
