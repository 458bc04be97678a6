"""Text to numbers, where the decimal mark is a point or a comma and is never guessed."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vemodels.environments.readers.logs.encoding import joined

MARKS = {"point": ".", "comma": ","}
_ADVICE = "Give --decimal point or --decimal comma, or save it without thousands marks"

Fault = Callable[[int, str], Exception]
"""The error for the cell at an index, given its cause."""


class Marks(NamedTuple):
    """The decimal mark that the user gave, and the one that goes with the file's separator."""

    given: str | None = None
    usual: str = "."


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def parse_numbers(cells: pa.ChunkedArray, marks: Marks, fault: Fault) -> np.ndarray:
    """The cells as float64, with 1 and 0 for true and false, and NaN for any other word.

    A number such as 1,234 is ambiguous, unless another in the column shows which mark is the
    decimal one. If none does, only the usual mark is trusted.
    """
    if (marks.given or marks.usual) == ".":
        with suppress(pa.ArrowInvalid):
            return _as_floats(cells)
    cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), "−", "-")
    if marks.given:
        other = "," if marks.given == "." else "."
        grouped = rf"^[+-]?[1-9]\d?\d?([{other}]\d{{3}})+([{marks.given}]\d*)?$"
        ungrouped = pc.replace_substring(cells, other, "")
        cells = pc.if_else(pc.match_substring_regex(cells, grouped), ungrouped, cells)
    pointed = pc.replace_substring(cells, ",", ".")
    try:
        values = _as_floats(pointed)
    except pa.ArrowInvalid:
        for word, digit in ("true", "1"), ("false", "0"):
            pointed = pc.replace_substring_regex(pointed, f"(?i)^{word}$", digit)
        values = np.concatenate([[*map(number, chunk.to_pylist())] for chunk in pointed.chunks])
    _check_marks(cells, marks, fault)
    return values


def _as_floats(cells: pa.ChunkedArray) -> np.ndarray:
    return joined((chunk.cast(pa.float64()) for chunk in cells.chunks), len(cells), float)


def _check_marks(cells: pa.ChunkedArray, marks: Marks, fault: Fault) -> None:
    chosen = marks.given
    for mark in ".,":
        has_mark = pc.match_substring(cells, mark)
        if (first := pc.index(has_mark, True).as_py()) < 0:
            continue
        if not re.search(r"\d", cells[first].as_py()):
            continue  # It is a word, and is refused or taken as one.
        chosen = chosen or mark
        if mark != chosen:
            raise fault(first, f"has {mark!r}, but the decimal mark is {chosen!r}. {_ADVICE}")
        if mark != (marks.given or marks.usual):
            either = rf"^[+-]?[1-9]\d?\d?[{mark}]\d{{3}}$"
            if pc.all(pc.match_substring_regex(cells.filter(has_mark), either)).as_py():
                cause = f"is ambiguous: {mark!r} may mark decimals or thousands. {_ADVICE}"
                raise fault(first, cause)
