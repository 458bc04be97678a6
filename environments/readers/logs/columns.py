"""A column of a log, as labels, numbers or flags. It holds text or an array."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import not_
from typing import Any, NamedTuple, Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vemodels.environments.readers.logs.encoding import encode
from vemodels.environments.readers.logs.numbers import Marks, number, parse_numbers
from vemodels.errors import InputError

_TRUE = re.compile(r"true|t|yes|y|wahr|vrai|verdadero|verdadeiro|vero|waar", re.I)
_FALSE = re.compile(r"false|f|no|n|falsch|faux|falso|onwaar", re.I)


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


@dataclass(frozen=True, eq=False)
class Column(ABC):
    """`rows` holds each cell's row in the source, or None while they are all there in order."""

    name: str
    cells: Any
    rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: np.ndarray) -> Self:
        origins = rows if self.rows is None else self.rows[rows]
        return replace(self, cells=self.cells.take(rows), rows=origins)

    @cached_property
    def coded(self) -> Coded:
        """The cells as labels."""
        return self._code()

    @staticmethod
    def code_side_by_side(columns: Sequence[Column]) -> None:
        """Fill in `coded` on every core. Before Python 3.12 a cached property takes one lock."""
        pending = [column for column in columns if "coded" not in vars(column)]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            for column, coded in zip(pending, pool.map(lambda c: c._code(), pending), strict=True):
                vars(column)["coded"] = coded

    @abstractmethod
    def _code(self) -> Coded: ...

    @property
    @abstractmethod
    def values(self) -> np.ndarray:
        """The cells as numbers, [T], with NaN for any other."""

    @abstractmethod
    def shown(self, index: int) -> str:
        """One cell for a message, or nothing if it is empty."""

    def parts(self) -> list[Column]:
        """A column for each coordinate, where the cells are written as vectors."""
        return [self]

    def missing(self) -> np.ndarray:
        return self.coded.where(not_)

    def numbers(self, excused: np.ndarray | np.bool_ = np.False_) -> np.ndarray:
        if not (is_finite := np.isfinite(self.values)).all():
            self.refuse(~is_finite & ~excused, "is not a finite number")
        return self.values

    def flags(self) -> np.ndarray:
        def is_true(text: str) -> object:
            return _TRUE.fullmatch(text) or number(text.replace(",", ".")) == 1

        def is_false(text: str) -> object:
            return _FALSE.fullmatch(text) or number(text.replace(",", ".")) == 0

        is_neither = self.coded.where(lambda text: not (is_true(text) or is_false(text)))
        self.refuse(is_neither, "must be true or false, or 1 or 0")
        return self.coded.where(is_true)

    def refuse(self, bad: np.ndarray, cause: str) -> None:
        if bad.any():
            raise self.error(int(bad.argmax()), cause)

    def error(self, index: int, cause: str) -> BadCell:
        row, shown = index if self.rows is None else int(self.rows[index]), self.shown(index)
        fault = f"{shown[:60]!r} {cause}" if shown else "is empty"
        return BadCell(row, f"the {self.name} {fault}.")


@dataclass(frozen=True, eq=False)
class TextColumn(Column):
    """Arrow strings. `tidy` makes a label of a cell."""

    marks: Marks = Marks()
    tidy: Callable[[str], str] = str.strip

    def _code(self) -> Coded:
        texts, codes = encode(self.cells)
        return Coded([normalize("NFC", self.tidy(text)) for text in texts], codes)

    @cached_property
    def values(self) -> np.ndarray:
        return parse_numbers(self.cells, self.marks, self.error)

    def shown(self, index: int) -> str:
        return self.cells[index].as_py().strip()

    @property
    def is_bracketed(self) -> bool:
        """Whether cells look like [0.1, 2], as Python prints a list, a tuple or an array."""
        first = next(filter(None, map(self.shown, range(len(self)))), "")
        return bool(re.fullmatch(r"[\[(][\s+.-]*\d[\d\s,.e+-]*[\])]", first))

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


@dataclass(frozen=True, eq=False)
class ArrayColumn(Column):
    """A NumPy array of numbers, [T] or [T, D]."""

    def take(self, rows: np.ndarray) -> Self:
        origins = rows if self.rows is None else self.rows[rows]
        return replace(self, cells=self.cells[rows], rows=origins)

    def _code(self) -> Coded:
        values, codes = encode(pa.chunked_array([self._flat()]))
        return Coded(list(map(as_label, values)), codes)

    @property
    def values(self) -> np.ndarray:
        return self._flat()

    def shown(self, index: int) -> str:
        return str(self.cells[index])

    def parts(self) -> list[Column]:
        if self.cells.ndim == 1:
            return [self]
        return [ArrayColumn(f"{self.name}[{n}]", x, self.rows) for n, x in enumerate(self.cells.T)]

    def error(self, index: int, cause: str) -> BadCell:
        row = index if self.rows is None else int(self.rows[index])
        cause = "must be given" if cause == "is empty" else cause
        return BadCell(row, f"{self.name}[{row}] is {self.shown(index)}, which {cause}.")

    def _flat(self) -> np.ndarray:
        if self.cells.size != len(self):
            raise InputError(f"{self.name} must hold one number a step, not {self.cells.shape[1]}.")
        return self.cells.reshape(-1)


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


def from_arrow(name: str, cells: pa.ChunkedArray, marks: Marks) -> Column:
    if isinstance(kind := cells.type, pa.BaseExtensionType):  # Such as a tensor or a UUID.
        cells = pa.chunked_array(
            [chunk.storage for chunk in cells.chunks], kind := kind.storage_type
        )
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
    return TextColumn(name, cells.cast(pa.large_string()).fill_null(""), marks=marks)
