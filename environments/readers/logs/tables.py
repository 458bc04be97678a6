"""Parquet and Feather files, and data frames: a row for each step, in columns that have types."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.columns import Column, from_arrow
from vemodels.environments.readers.logs.numbers import Marks
from vemodels.environments.readers.logs.source import Request, Source
from vemodels.errors import InputError, check_version

METADATA_KEY = b"vemodels"
FORMAT_VERSION = 1


def open_arrow(path: Path, request: Request, kind: str = "parquet") -> Source:
    """A Parquet or Feather file, or a folder of Parquet files such as day=3/part-0.parquet."""
    import pyarrow.dataset

    try:
        files = pyarrow.dataset.dataset(
            path, format=kind, partitioning="hive" if path.is_dir() else None
        )
        stated = json.loads((files.schema.metadata or {}).get(METADATA_KEY, "{}"))
        rows = files.count_rows()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"it is cut off or damaged ({error}). Copy or save it again.") from error
    check_version("it", stated.pop("version", FORMAT_VERSION), FORMAT_VERSION)
    leaves = list(_leaves(files.schema))
    paths = {".".join(path): pc.field(*path) for path in leaves}
    names = [".".join(path) for path in leaves]
    source = _source(names, lambda name: files.to_table({name: paths[name]})[0], request, stated)
    # Runs of equal cells take next to no room on disk.
    request.check_bytes(8 * rows * sum(map(len, source.roles.values())))
    return source


def _leaves(fields: Iterable[pa.Field], *above: str) -> Iterator[tuple[str, ...]]:
    """The path to each column, where each field of a struct is one."""
    for field in fields:
        is_struct = pa.types.is_struct(field.type)
        yield from _leaves(field.type, *above, field.name) if is_struct else [(*above, field.name)]


def open_frame(frame: Any, request: Request) -> Source:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = list(map(str, frame.columns))

    def cells(name: str) -> pa.ChunkedArray:
        series = frame.iloc[:, names.index(name)]
        with suppress(pa.ArrowException, OverflowError):
            found = pa.array(series)
            kind = found.type.value_type if pa.types.is_dictionary(found.type) else found.type
            if not isinstance(kind, pa.ExtensionType):  # As the bins of `pandas.cut` are.
                return pa.chunked_array(found)
        return pa.chunked_array(pa.array(series.astype(object).map(_plain, na_action="ignore")))

    return _source(names, cells, request, {})


def _plain(cell: Any) -> Any:
    """A cell that Arrow has no type for. A matrix is a vector, and anything else a label."""
    return cell.ravel() if isinstance(cell, np.ndarray) and cell.ndim > 1 else str(cell)


def _source(
    names: Sequence[str],
    cells: Callable[[str], pa.ChunkedArray],
    request: Request,
    stated: dict[str, Any],
) -> Source:
    def column(name: str) -> Column:
        try:
            if not len(found := cells(name)):
                raise InputError("it has columns but no transitions.")
            return from_arrow(name, found, Marks(request.decimal_mark))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"its column {name} cannot be read ({error}).") from error

    found = roles.assign(names, request.named, roles.TABLE_NAMES)
    return Source(names, found, column, stated=stated)
