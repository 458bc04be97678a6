"""From a file or a data frame to a `Source`. A file's first bytes give its format, not its name."""

import bz2
import gzip
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.columns import Column, from_array, from_arrow
from vemodels.environments.readers.logs.csv_files import open_csv
from vemodels.environments.readers.logs.minari import read_episodes
from vemodels.environments.readers.logs.source import MAX_BYTES, Options, Source, check_bytes
from vemodels.errors import InputError, check_version
from vemodels.storage.archive import array_sizes, read_arrays, with_tuples

_ZIP = b"PK\x03\x04"
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, "zstd"),
    b"\x04\x22\x4d\x18": lambda path: pa.input_stream(path, "lz4"),
}
_WORKBOOK = 'it is a spreadsheet workbook. Save the sheet as "CSV UTF-8".'
_PICKLE = (
    "it is a pickle, such as a replay buffer that Stable-Baselines3 saved. Loading one can run any "
    'code, so vemodels never does. "Your log" in the manual makes Transitions from a live buffer.'
)
_REFUSED = {b"\xd0\xcf\x11\xe0": _WORKBOOK, b"\x80": _PICKLE}
METADATA_KEY = b"vemodels"
FORMAT_VERSION = 2
_Cells = Callable[[str], pa.ChunkedArray]
_Arrays = Callable[[str], np.ndarray]


@contextmanager
def open_source(log: object, options: Options) -> Iterator[Source]:
    if not isinstance(log, str | PathLike):
        yield _open_frame(log, options)
        return
    path = Path(log)
    if path.is_dir() and any(path.rglob("*.parquet")) and not any(path.rglob("metadata.json")):
        yield _open_arrow(path, options)
        return
    if path.is_dir():
        if not (found := [*path.glob("data/main_data.hdf5"), *path.glob("main_data.hdf5")]):
            raise InputError(
                "it is a folder with no data/main_data.hdf5. Give a file, a folder of Parquet "
                'files, or a Minari data set that was stored with data_format="hdf5".'
            )
        path = found[0]
    check_bytes(path.stat().st_size)
    feather = partial(_open_arrow, kind="feather")
    readers = {b"PAR1": _open_arrow, b"ARROW1": feather, b"\x89HDF": _open_hdf5, _ZIP: _open_npz}
    with _unpacked(path) as plain:
        if refusal := _by_first_bytes(plain, _REFUSED):
            raise InputError(refusal)
        by_name = {".npz": _open_npz, ".parquet": _open_arrow}.get(plain.suffix.lower(), open_csv)
        yield (_by_first_bytes(plain, readers) or by_name)(plain, options)


def _by_first_bytes(path: Path, choices: dict[bytes, Any]) -> Any:
    with path.open("rb") as file:
        start = file.read(8)
    return next((choices[mark] for mark in choices if start.startswith(mark)), None)


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or a plain copy if it is compressed."""
    with TemporaryDirectory() as folder:
        try:
            unpack = _by_first_bytes(path, _DECOMPRESSORS | {_ZIP: _only_member})
            if packed := unpack and unpack(path):
                path = Path(folder) / "log"
                with packed, path.open("wb") as plain:
                    while block := packed.read(1 << 20):
                        plain.write(block)
                        check_bytes(plain.tell())
        except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, BadZipFile) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(f"it is cut off or damaged ({error}). Copy it again.") from error
        yield path


def _only_member(path: Path) -> Any:
    """The one file in a .zip, or None for an .npz."""
    with ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if {"[Content_Types].xml", "xl/workbook.xml", "content.xml"} & set(names):
            raise InputError(_WORKBOOK)
        if any(name.endswith(".npy") for name in names):
            return None
        if len(names) != 1:
            raise InputError(f"it is a .zip of {len(names)} files. Unpack it, and give the log.")
        return archive.open(names[0])


def _open_arrow(path: Path, options: Options, kind: str = "parquet") -> Source:
    """A Parquet or Feather file, or a folder of Parquet files such as day=3/part-0.parquet."""
    from pyarrow.dataset import dataset

    try:
        files = dataset(path, format=kind, partitioning="hive" if path.is_dir() else None)
        stated = with_tuples(json.loads((files.schema.metadata or {}).get(METADATA_KEY, "{}")))
        rows = files.count_rows()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"it is cut off or damaged ({error}). Copy or save it again.") from error
    check_version("it", stated.pop("version", FORMAT_VERSION), FORMAT_VERSION)
    leaves = list(_leaves(files.schema))
    paths = {".".join(path): pc.field(*path) for path in leaves}
    scan = lru_cache(1)(lambda group: files.to_table({name: paths[name] for name in group}))

    def cells(name: str) -> pa.ChunkedArray:
        """A role's columns are read together, since each scan goes over the whole schema."""
        group = next((each for each in source.roles.values() if name in each), (name,))
        return scan(group)[name]

    source = _table_source(list(map(".".join, leaves)), cells, options, stated)
    # Runs of equal cells take next to no room on disk.
    check_bytes(8 * rows * sum(map(len, source.roles.values())))
    return source


def _leaves(fields: Iterable[pa.Field], *above: str) -> Iterator[tuple[str, ...]]:
    """The path to each column, where each field of a struct is one."""
    for field in fields:
        is_struct = pa.types.is_struct(field.type)
        yield from _leaves(field.type, *above, field.name) if is_struct else [(*above, field.name)]


def _open_frame(frame: Any, options: Options) -> Source:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError("path must be the name of a file or folder, or a pandas DataFrame.")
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

    return _table_source(names, cells, options, {})


def _plain(cell: Any) -> Any:
    """A cell that Arrow has no type for. A matrix is a vector, and anything else a label."""
    return cell.ravel() if isinstance(cell, np.ndarray) and cell.ndim > 1 else str(cell)


def _table_source(names: list[str], cells: _Cells, options: Options, stated: Any) -> Source:
    def column(name: str) -> Column:
        try:
            if not len(found := cells(name)):
                raise InputError("it has columns but no transitions.")
            return from_arrow(name, found, options.decimal)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"its column {name} cannot be read ({error}).") from error

    return Source(names, roles.assign(names, options.columns, roles.TABLE_NAMES), column, stated)


def _open_npz(path: Path, options: Options) -> Source:
    sizes = array_sizes(path)
    return _array_source(sizes, lambda name: read_arrays(path, MAX_BYTES, [name])[name], options)


def _open_hdf5(path: Path, options: Options) -> Source:
    with _hdf5_file(path) as file:
        if episodes := [name for name in file if re.fullmatch(r"episode_\d+", name)]:
            episodes.sort(key=lambda name: int(name.removeprefix("episode_")))
            # Minari describes its spaces beside the file, and once did so inside it.
            beside = path.with_name("metadata.json")
            described = json.loads(beside.read_bytes()) if beside.exists() else file.attrs
            groups, flattens = [file[name] for name in episodes], options.states == "vectors"
            arrays, stated = read_episodes(groups, described, flattens)
            return _array_source(dict.fromkeys(arrays, 0), arrays.__getitem__, options, **stated)
        sizes = {name: sum(each.nbytes for each in _datasets(file[name])) for name in file}

    def read(name: str) -> np.ndarray:
        with _hdf5_file(path) as file:
            parts = [np.asarray(each[()]) for each in _datasets(file[name])]
            if len(parts) > 1:
                return np.hstack([part.reshape(len(part), -1) for part in parts])
            is_text = parts[0].dtype == object and isinstance(parts[0].flat[0], bytes)
            return parts[0].astype(bytes) if is_text else parts[0]

    return _array_source(sizes, read, options)


def _array_source(sizes: dict[str, int], read: _Arrays, options: Options, **stated: Any) -> Source:
    found = roles.assign(list(sizes), options.columns, roles.ARRAY_NAMES)
    check_bytes(sum(sizes[name] for names in found.values() for name in names))
    read = lru_cache(1)(read)  # The states are read first to see whether they are images.
    return Source(list(sizes), found, lambda name: from_array(name, read(name)), stated, read)


@contextmanager
def _hdf5_file(path: Path) -> Iterator[Any]:
    try:
        import h5py
    except ImportError as error:
        raise InputError(
            'reading HDF5 needs the hdf5 extra. In a clone, run: pip install ".[hdf5]"'
        ) from error
    try:
        with h5py.File(path, "r") as file:
            yield file
    except InputError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"it is damaged, or is not from Minari or D4RL ({error}).") from error


def _datasets(node: Any) -> list[Any]:
    """A data set, or those below a group, as for a Dict or Tuple space."""
    if not isinstance(node, Mapping):
        return [node]
    names = sorted(node, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))
    return [each for name in names for each in _datasets(node[name])]
