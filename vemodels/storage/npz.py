"""Reading a user's .npz: never a pickle, and never more than a stated size."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from vemodels.errors import InputError


def check_bytes(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path} holds more than {limit / 1e9:g} GB, which is the limit.")


def array_sizes(path: Path) -> dict[str, int]:
    """The size of each array in bytes, found without reading any of them."""
    with _opened(path) as archive:
        entries = (entry for entry in archive.infolist() if entry.filename.endswith(".npy"))
        return {entry.filename.removesuffix(".npy"): entry.file_size for entry in entries}


def read_arrays(
    path: Path, limit: int, names: Sequence[str] | None = None
) -> dict[str, np.ndarray]:
    """The arrays of these names, or all of them, if they take at most `limit` bytes."""
    sizes = array_sizes(path)
    names = list(sizes) if names is None else names
    check_bytes(path, sum(sizes[name] for name in names), limit)
    with _opened(path) as archive:
        return {
            name: np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False)
            for name in names
        }


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except (BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, MemoryError) as error:
        raise InputError(
            f"{path} is cut off or damaged, or is not an .npz of plain arrays ({error}). "
            "Copy or save it again."
        ) from error
