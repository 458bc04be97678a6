"""A column of a log, as labels, numbers or flags. It holds text or an array."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import not_
from typing import Any, NamedTuple, Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vemodels.data.columns import to_label
from vemodels.errors import InputError

_TRUE = "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"
_FALSE = "false", "f", "no", "n", "falsch", "faux", "falso", "onwaar"
_FLAGS = dict.fromkeys(_TRUE, 1) | dict.fromkeys(_FALSE, 0)
_MARKS = {None: None, "point": ".", "comma": ","}
_ADVICE = "Give --decimal point or --decimal comma, or save it without thousands marks"
_WORD = 8
_MASKS = np.array([(1 << 8 * length) - 1 for length in range(_WORD + 1)], "<u8")


class BadCell(InputError):
    """An error in one row, which the `Source` turns into a line or a row number."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


class Coded(NamedTuple):
    """Cells as `texts[codes]`, in order of first appearance. An empty text is a missing cell."""

    texts: list[str]
    codes: np.ndarray

    def where(self, test: Callable[[str], object]) -> np.ndarray:
        """The cells whose text passes, [T]. Each distinct text is looked at once."""
        passed = np.fromiter(map(bool, map(test, self.texts)), bool)
        return passed[self.codes] if passed.any() else np.zeros(len(self.codes), bool)


@dataclass(eq=False)
class Column(ABC):
    name: str
    cells: Any
    rows: np.ndarray | None = None  # Each cell's row in the source, unless all are there in order.
    _coded: Coded | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: np.ndarray) -> Self:
        origins = rows if self.rows is None else self.rows[rows]
        cells = self.cells.take(rows) if self.is_text else self.cells[rows]
        return replace(self, cells=cells, rows=origins)

    @property  # Before Python 3.12, all threads would wait for a cached property's one lock.
    def coded(self) -> Coded:
        self._coded = self._coded or self._code()
        return self._coded

    @abstractmethod
    def _code(self) -> Coded: ...

    @property
    @abstractmethod
    def values(self) -> np.ndarray:
        """The cells as numbers, [T], with NaN for any other."""

    @abstractmethod
    def shown(self, index: int) -> str:
        """One cell for a message, or nothing if it is empty."""

    @abstractmethod
    def parts(self) -> list[Column]:
        """A column for each coordinate, where the cells are written as vectors."""

    @property
    def is_text(self) -> bool:
        return not isinstance(self.cells, np.ndarray)

    @property
    def is_bracketed(self) -> bool:
        """Whether cells are text like [0.1, 2], as Python prints a list, a tuple or an array."""
        first = next(filter(None, map(self.shown, range(len(self)))), "")
        return bool(re.fullmatch(r"[\[(][\s+.-]*\d[\d\s,.e+-]*[\])]", first))

    def is_numeric(self) -> bool:
        """Whether most cells are numbers. The rest are then errors, not labels."""
        try:
            return all(np.isfinite(part.values).mean() >= 0.5 for part in self.parts())
        except BadCell:  # An ambiguous decimal mark is reported if they are read as numbers.
            return True

    def is_whole(self) -> bool:
        return self.values.dtype.kind != "f" or not (np.abs(np.modf(self.values)[0]) > 0).any()

    def missing(self) -> np.ndarray:
        return self.coded.where(not_)

    def labels(self, excused: np.ndarray | np.bool_ = np.False_) -> Coded:
        self.refuse(self.missing() & ~excused, "is empty")
        return self.coded

    def numbers(self, excused: np.ndarray | np.bool_ = np.False_) -> np.ndarray:
        if not (is_finite := np.isfinite(self.values)).all():
            self.refuse(~is_finite & ~excused, "is not a finite number")
        return self.values

    def times(self) -> np.ndarray:
        """Numbers, or ISO 8601 dates and times. Other dates, such as 01/02/2024, are ambiguous."""
        if self.is_text and "-" in self.shown(0)[1:]:
            for zone in None, "UTC":
                with suppress(pa.ArrowInvalid):
                    times = pc.utf8_trim_whitespace(self.cells).cast(pa.timestamp("ns", zone))
                    return times.cast(pa.int64()).to_numpy()
        self.refuse(~np.isfinite(self.values), "is neither a number nor a date such as 2024-12-31")
        return self.values.astype(np.result_type(self.values, np.int8), copy=False)

    def flags(self) -> np.ndarray:
        texts, codes = self.coded
        values = np.array([_FLAGS.get(x.lower(), _number(x.replace(",", "."))) for x in texts])
        self.refuse(~np.isin(values, (0, 1))[codes], "must be true or false, or 1 or 0")
        return (values == 1)[codes]

    def flag_parts(self) -> list[Column]:
        """Only a list of numbers has parts, and Python prints flags as [True, False]."""
        if not self.is_text:
            return self.parts()
        cells = pc.replace_substring(pc.utf8_lower(self.cells), "true", "1")
        return replace(self, cells=pc.replace_substring(cells, "false", "0")).parts()

    def refuse(self, bad: np.ndarray, cause: str) -> None:
        if bad.any():
            raise self.error(int(bad.argmax()), cause)

    def error(self, index: int, cause: str) -> BadCell:
        row, shown = index if self.rows is None else int(self.rows[index]), self.shown(index)
        if not self.is_text:
            cause = "must be given" if cause == "is empty" else cause
            return BadCell(row, f"{self.name}[{row}] is {shown}, which {cause}.")
        fault = f"{shown[:60]!r} {cause}" if shown else "is empty"
        return BadCell(row, f"the {self.name} {fault}.")


@dataclass(eq=False)
class TextColumn(Column):
    """Arrow strings. `usual_mark` goes with the file's separator, and `tidy` makes a label."""

    decimal: str | None = None
    usual_mark: str = "."
    tidy: Callable[[str], str] = str.strip

    def _code(self) -> Coded:
        texts, codes = _encode(self.cells)
        return Coded([normalize("NFC", self.tidy(text)) for text in texts], codes)

    def shown(self, index: int) -> str:
        return self.cells[index].as_py().strip()

    def parts(self) -> list[Column]:
        if not self.is_bracketed:
            return [self]
        pieces = pc.split_pattern_regex(pc.utf8_trim(self.cells, "[](), \t\r\n"), r"[\s,]+")
        sizes = pc.list_value_length(pieces).to_numpy()
        width = sizes.max()
        self.refuse((sizes != width) & ~self.missing(), f"does not hold {width} numbers")
        flat, firsts = pc.list_flatten(pieces), np.cumsum(sizes) - sizes
        cells = (flat.take(firsts + np.minimum(each, sizes - 1)) for each in range(width))
        return [TextColumn(f"{self.name}[{n}]", each, self.rows) for n, each in enumerate(cells)]

    @cached_property
    def values(self) -> np.ndarray:
        cells, given = self.cells, _MARKS[self.decimal]
        if (given or self.usual_mark) == ".":
            with suppress(pa.ArrowInvalid):
                return _joined(cells, float)
        cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), "−", "-")
        if given:
            other = "," if given == "." else "."
            grouped = rf"^[+-]?[1-9]\d?\d?([{other}]\d{{3}})+([{given}]\d*)?$"
            ungrouped = pc.replace_substring(cells, other, "")
            cells = pc.if_else(pc.match_substring_regex(cells, grouped), ungrouped, cells)
        self._check_marks(cells, given)
        cells = pc.replace_substring(cells, ",", ".")
        with suppress(pa.ArrowInvalid):
            return _joined(cells, float)
        for word, digit in ("true", "1"), ("false", "0"):
            cells = pc.replace_substring_regex(cells, f"(?i)^{word}$", digit)
        return np.concatenate([[*map(_number, chunk.to_pylist())] for chunk in cells.chunks])

    def _check_marks(self, cells: pa.ChunkedArray, given: str | None) -> None:
        """1,234 is ambiguous, unless its mark is the usual one or another cell settles it."""
        chosen, usual = given, given or self.usual_mark
        for mark in ".,":
            has_mark = pc.match_substring(cells, mark)
            first = pc.index(has_mark, True).as_py()
            if first < 0 or not re.search(r"\d", cells[first].as_py()):
                continue  # A word with a mark is refused, or is taken as a word.
            chosen = chosen or mark
            if mark != chosen:
                cause = f"has {mark!r}, but the decimal mark is {chosen!r}. {_ADVICE}"
                raise self.error(first, cause)
            if mark != usual:
                either = rf"^[+-]?[1-9]\d?\d?[{mark}]\d{{3}}$"
                if pc.all(pc.match_substring_regex(cells.filter(has_mark), either)).as_py():
                    cause = f"is ambiguous: {mark!r} may mark decimals or thousands. {_ADVICE}"
                    raise self.error(first, cause)


class ArrayColumn(Column):
    """A NumPy array of numbers, [T] or [T, D]."""

    def _code(self) -> Coded:
        values, codes = _encode(pa.chunked_array([self.values]))
        return Coded(list(map(as_label, values)), codes)

    def shown(self, index: int) -> str:
        return str(self.cells[index])

    def parts(self) -> list[Column]:
        if self.cells.ndim == 1:
            return [self]
        return [ArrayColumn(f"{self.name}[{n}]", x, self.rows) for n, x in enumerate(self.cells.T)]

    @property
    def values(self) -> np.ndarray:
        if self.cells.size != len(self):
            raise InputError(f"{self.name} must hold one number a step, not {self.cells.shape[1]}.")
        return self.cells.reshape(-1)


def joint_labels(parts: Sequence[Coded]) -> Coded:
    """One label for several columns, such as (3, low). It is missing if any part is."""
    if len(parts) == 1:
        return parts[0]
    codes = np.zeros(len(parts[0].codes), np.int64)
    for part in parts:
        _, firsts, codes = np.unique(codes * len(part.texts) + part.codes, True, True)
    by_appearance = np.argsort(firsts)
    columns = ([part.texts[code] for code in part.codes[firsts[by_appearance]]] for part in parts)
    texts = [to_label(cells) if all(cells) else "" for cells in zip(*columns, strict=True)]
    return Coded(texts, np.argsort(by_appearance)[codes])


def joint_ranks(columns: Sequence[Column]) -> np.ndarray:
    """The rank of each row's joint label, in which 2 comes before 10."""
    texts, codes = joint_labels([column.labels() for column in columns])
    ranked = sorted(set(texts), key=lambda text: (np.nan_to_num(_number(text)), len(text), text))
    ranks = {text: rank for rank, text in enumerate(ranked)}
    return np.array([ranks[text] for text in texts], np.int32)[codes]


def as_label(value: float) -> str:
    """A whole number has no point, however it was stored. NaN is a missing cell."""
    if isinstance(value, float) and not value.is_integer():
        return "" if np.isnan(value) else str(value)
    return str(int(value))


def from_array(name: str, array: np.ndarray) -> Column:
    if not array.ndim or not array.size:
        raise InputError(f"{name} must have a row for each step, not shape {list(array.shape)}.")
    if array.dtype.kind in "US" and array.size == len(array):
        return TextColumn(name, pa.chunked_array([array.ravel()]).cast(pa.string()), tidy=str)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers or one label a step, not {array.dtype}.")
    kind = np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("=")
    array = array.astype(kind, copy=False)
    return ArrayColumn(name, array if array.ndim == 1 else array.reshape(len(array), -1))


def from_arrow(name: str, cells: pa.ChunkedArray, decimal: str | None) -> Column:
    if isinstance(kind := cells.type, pa.BaseExtensionType):  # Such as a tensor or a UUID.
        kind = kind.storage_type
        cells = pa.chunked_array([chunk.storage for chunk in cells.chunks], kind)
    if pa.types.is_fixed_size_binary(kind):
        cells = pa.chunked_array([[cell and cell.hex() for cell in cells.to_pylist()]], pa.string())
    if pa.types.is_nested(kind):
        with suppress(ValueError, pa.ArrowException):
            numbers = pc.list_flatten(cells, recursive=True).cast(pa.float64(), safe=False)
            present = cells.is_valid().to_numpy()
            if len(pc.unique(pc.list_value_length(cells).drop_null())) == 1:
                given = numbers.to_numpy().reshape(present.sum(), -1)
                vectors = np.full((len(cells), given.shape[1]), np.nan)
                vectors[present] = given
                return from_array(name, vectors)
        raise InputError(f"the cells of {name} must be lists of numbers, all of one length.")
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not cells.null_count):
        return from_array(name, cells.to_numpy())
    return TextColumn(name, cells.cast(pa.large_string()).fill_null(""), decimal=decimal)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _joined(cells: pa.ChunkedArray, dtype: Any) -> np.ndarray:
    """The cells as numbers, cast a chunk at a time. Arrow's own `to_numpy` would load pandas."""
    whole, filled, kind = np.empty(len(cells), dtype), 0, pa.from_numpy_dtype(dtype)
    for chunk in filter(len, cells.chunks):
        whole[filled : filled + len(chunk)] = np.from_dlpack(chunk.cast(kind))
        filled += len(chunk)
    return whole


def _encode(cells: pa.ChunkedArray) -> tuple[list[Any], np.ndarray]:
    """The distinct cells in order of first appearance, and each cell's place among them."""
    # This is most of the work on a large log.
    words = _as_words(cells) if cells.type == pa.string() else None
    chunks = (cells if words is None else words).dictionary_encode().chunks
    distinct = chunks[-1].dictionary
    codes = _joined(pa.chunked_array([chunk.indices for chunk in chunks]), np.int32)
    if words is None:
        return distinct.to_pylist(), codes
    return list(map(bytes.decode, np.from_dlpack(distinct).view(f"S{_WORD}").tolist())), codes


def _as_words(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Texts of at most 8 bytes as integers, which are much quicker to look up."""
    words = []
    for chunk in filter(len, cells.chunks):
        _, offsets, text = chunk.buffers()
        starts = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset).astype(np.intp)
        lengths, letters = np.diff(starts), bytes(text or b"")
        if lengths.max() > _WORD or b"\0" in letters:
            return None
        padded = letters + bytes(_WORD)
        at_each_byte = np.ndarray(len(padded) - _WORD + 1, "<u8", padded, strides=1)
        masked = at_each_byte[starts[:-1]] & _MASKS.take(lengths)
        words.append(pa.Array.from_buffers(pa.uint64(), len(chunk), [None, pa.py_buffer(masked)]))
    return pa.chunked_array(words)
