"""CSV logs, as people, programs and spreadsheets save them. pyarrow parses them."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.columns import BadCell, TextColumn, as_label
from vemodels.environments.readers.logs.source import Options, Source
from vemodels.errors import InputError
from vemodels.storage.files import unprotect

_SEPARATORS = ",;\t| "
_LINES_SEARCHED = 50
_ROWS_PER_BATCH = 50_000
_ENCODING = "utf-8-sig"
_BY_SAVETXT = re.compile(r"-?\d\.\d{18}e[+-]\d\d")
_Table = tuple[list[pa.ChunkedArray], Any]  # The text of each column, and the line of each row.


class BadLine(BadCell):
    """An error in the structure of the file. Its `row` is a line number."""


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    is_comment: bool = False


def open_csv(path: Path, options: Options) -> Source:
    try:
        header = _find_header(path, options.columns)
        found = roles.assign(header.names, options.columns, roles.TABLE_NAMES)
        cells, lines = _read_even_rows(path, header) or _read_uneven_rows(path, header)
    except UnicodeDecodeError as error:
        raise InputError('it is not UTF-8 text. Save it as "CSV UTF-8".') from error
    if not len(lines):
        raise InputError("it has a header but no transitions.")

    def tidy(text: str) -> str:
        text = unprotect(text.strip())
        return as_label(float(text)) if header.is_comment and _BY_SAVETXT.fullmatch(text) else text

    mark = "," if header.separator == ";" else "."
    columns = {
        name: TextColumn(name, cells[header.names.index(name)], None, options.decimal, mark, tidy)
        for name in header.names
    }
    columns = _without_fillers(columns, found)
    return Source(header.names, found, columns.__getitem__, place=lambda row: f"line {lines[row]}")


def _find_header(path: Path, named: roles.Named) -> _Header:
    """The line that names the most roles, under whichever separator it does."""
    with path.open(encoding=_ENCODING) as file:
        lines = list(islice(iter(lambda: file.readline(100_000), ""), _LINES_SEARCHED + 1))

    def likeness(header: _Header) -> tuple[int, ...]:
        if roles.has_standard_names(header.names, roles.TABLE_NAMES):
            return (1, header.separator != " ")
        count = roles.count_roles(header.names, named)
        return 0, count * (count > 1), header.separator != " ", len(header.names) * (count < 3)

    candidates = (
        _Header(number, separator, _split(line.lstrip("#"), separator), line.startswith("#"))
        for number, line in enumerate(lines[:_LINES_SEARCHED], 1)
        for separator in _SEPARATORS
    )
    header = max(candidates, key=likeness, default=_Header(1, ",", []))
    # R's write.table numbers the rows, and gives that column no name at all.
    first = "".join(lines[header.line : header.line + 1])
    cells = _split(first, header.separator)
    if first.startswith('"1"') and len(cells) == len(header.names) + 1 and cells[-1]:
        header.names.insert(0, "")
    return header


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _read_even_rows(path: Path, header: _Header) -> _Table | None:
    """The quick way, which needs every line to be one full row."""
    names, separator = list(map(str, range(len(header.names)))), header.separator
    reading = ReadOptions(use_threads=pa.cpu_count() > 1, skip_rows=header.line, column_names=names)
    parsing = ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False)
    as_text = ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    with suppress(pa.ArrowInvalid), pa.OSFile(str(path)) as file:
        table = read_csv(file, reading, parsing, as_text)
        texts = (bytes(part.buffers()[2] or b"") for each in table.columns for part in each.chunks)
        # To pyarrow, a quote that follows a space is a letter of its cell.
        if not any(b"\n" in t or b"\r" in t or (b'"' in t and b' "' in t) for t in texts):
            return table.columns, range(header.line + 1, header.line + 1 + len(table))
    return None


def _read_uneven_rows(path: Path, header: _Header) -> _Table:
    """pyarrow can neither pad a short row nor say on which line a row began."""
    rows = _rows(path, header)
    lines, batches = [np.zeros(0, int)], []
    while batch := list(islice(rows, _ROWS_PER_BATCH)):
        numbers, cells = zip(*batch, strict=True)
        lines.append(np.array(numbers))
        batches.append([pa.array(column, pa.string()) for column in zip(*cells, strict=True)])
    return list(map(pa.chunked_array, zip(*batches, strict=True))), np.concatenate(lines)


def _rows(path: Path, header: _Header) -> Iterator[tuple[int, list[str]]]:
    width, separator = len(header.names), header.separator
    stray = "a quote opens a cell that runs on over later rows. Check its quotes."
    with path.open(encoding=_ENCODING) as file:
        # The added line is an empty row, unless a quote is still open.
        text = chain(islice(file, header.line, None), "\n")
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        line = following = header.line + 1
        try:
            for cells in reader:
                line, following = following, header.line + reader.line_num + 1
                if following > line + 1 and _swallows_rows(cells, header):
                    raise BadLine(line, stray)
                if any(cells[width:]):
                    fix = f"Put quotes around a cell that holds {separator!r}."
                    raise BadLine(line, f"there are more cells than the header's {width}. {fix}")
                if cells:
                    yield line, (cells + [""] * width)[:width]
        except csv.Error as error:
            raise BadLine(following, stray) from error
        if cells:
            raise BadLine(line, "a quote opens and never closes. Check its quotes.")


def _swallows_rows(cells: list[str], header: _Header) -> bool:
    """A note may run over several lines, but not over lines that are rows in their own right."""
    gaps, separator = len(header.names) - 1, header.separator
    # Only the separators within cells of several lines stand for lost cells.
    text = "\0".join(c.replace(separator, "\0") if "\n" in c else c for c in cells)
    first, *inner, last = (line.count("\0") for line in text.split("\n"))
    return gaps in inner or min(first, last) >= gaps


def _without_fillers(columns: dict[str, TextColumn], found: roles.Roles) -> dict[str, TextColumn]:
    """Keep the rows that are neither empty nor a repeated header."""

    def is_name(column: TextColumn) -> np.ndarray:
        return column.coded.where(lambda text: text.lstrip('\ufeff# "').rstrip('"') == column.name)

    # The action column has the fewest distinct cells, so it is the quickest to search.
    action = columns[found["action"][0]]
    suspects = np.flatnonzero(action.missing() | is_name(action))
    if not suspects.size:
        return columns
    names = (name for role in roles.TABLE_NAMES for name in found.get(role, ()))
    cells = [columns[name].take(suspects) for name in names]
    is_filler = np.all([c.missing() for c in cells], 0) | np.all([is_name(c) for c in cells], 0)
    if not (kept := np.delete(np.arange(len(action)), suspects[is_filler])).size:
        raise InputError("it has a header but no transitions.")
    return {name: column.take(kept) for name, column in columns.items()}
