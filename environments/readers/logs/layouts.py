"""Detecting a file's format from its first bytes, whatever its name is."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from vemodels.environments.readers.logs.array_files import open_hdf5, open_npz
from vemodels.environments.readers.logs.csv_files import open_csv
from vemodels.environments.readers.logs.source import Request, Source
from vemodels.environments.readers.logs.tables import open_arrow
from vemodels.errors import InputError

_ZIP = b"PK\x03\x04"
_READERS = {
    b"PAR1": open_arrow,
    b"ARROW1": partial(open_arrow, kind="feather"),
    b"\x89HDF": open_hdf5,
    _ZIP: open_npz,
}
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


@contextmanager
def opened(path: Path, request: Request) -> Iterator[Source]:
    if path.is_dir() and any(path.rglob("*.parquet")) and not any(path.rglob("metadata.json")):
        yield open_arrow(path, request)
        return
    path = _minari_file(path) if path.is_dir() else path
    request.check_bytes(path.stat().st_size)
    with _unpacked(path, request) as plain:
        if refusal := _by_first_bytes(plain, _REFUSED):
            raise InputError(refusal)
        by_name = {".npz": open_npz, ".parquet": open_arrow}.get(plain.suffix.lower(), open_csv)
        yield (_by_first_bytes(plain, _READERS) or by_name)(plain, request)


def _minari_file(folder: Path) -> Path:
    for path in folder / "data" / "main_data.hdf5", folder / "main_data.hdf5":
        if path.is_file():
            return path
    raise InputError(
        "it is a folder with no data/main_data.hdf5. Give a file, a folder of Parquet files, or a "
        'Minari data set that was stored with data_format="hdf5".'
    )


def _by_first_bytes(path: Path, choices: dict[bytes, Any]) -> Any:
    with path.open("rb") as file:
        start = file.read(8)
    return next((choices[mark] for mark in choices if start.startswith(mark)), None)


@contextmanager
def _unpacked(path: Path, request: Request) -> Iterator[Path]:
    """The file itself, or a plain copy if it is compressed."""
    with TemporaryDirectory() as folder:
        try:
            unpack = _by_first_bytes(path, _DECOMPRESSORS | {_ZIP: _only_member})
            if packed := unpack and unpack(path):
                path = Path(folder) / "log"
                with packed, path.open("wb") as plain:
                    while block := packed.read(1 << 20):
                        plain.write(block)
                        request.check_bytes(plain.tell())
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
