"""Logs that are named arrays: an .npz, and the HDF5 files of D4RL and Minari."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.columns import from_array
from vemodels.environments.readers.logs.source import Request, Source
from vemodels.errors import InputError
from vemodels.storage.archive import array_sizes, read_arrays


def open_npz(path: Path, request: Request) -> Source:
    sizes = array_sizes(path)
    return _source(sizes, lambda name: read_arrays(path, request.limit, [name])[name], request)


def open_hdf5(path: Path, request: Request) -> Source:
    with _opened(path) as file:
        episodes = [name for name in file if re.fullmatch(r"episode_\d+", name)]
        if episodes:
            episodes.sort(key=lambda name: int(name.removeprefix("episode_")))
            from vemodels.environments.readers.logs.minari import read_episodes  # Loads Gymnasium.

            # Minari describes its spaces beside the file, and once did so inside it.
            beside = path.with_name("metadata.json")
            described = json.loads(beside.read_bytes()) if beside.exists() else file.attrs
            arrays, stated = read_episodes([file[name] for name in episodes], described, request)
            return _source(dict.fromkeys(arrays, 0), arrays.__getitem__, request, stated)
        sizes = {name: sum(each.nbytes for each in _datasets(file[name])) for name in file}

    def read(name: str) -> np.ndarray:
        with _opened(path) as file:
            return _joined(_datasets(file[name]))

    return _source(sizes, read, request)


def _source(
    sizes: dict[str, int],
    read: Callable[[str], np.ndarray],
    request: Request,
    stated: dict[str, Any] | None = None,
) -> Source:
    found = roles.assign(list(sizes), request.named, roles.ARRAY_NAMES)
    request.check_bytes(sum(sizes[name] for names in found.values() for name in names))
    read = lru_cache(1)(read)  # The states are read first to see whether they are images.
    return Source(
        list(sizes),
        found,
        lambda name: from_array(name, read(name)),
        roles.ARRAY_NAMES,
        stated=stated or {},
        array=read,
    )


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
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
    import h5py

    if isinstance(node, h5py.Dataset):
        return [node]
    names = sorted(node, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))
    return [each for name in names for each in _datasets(node[name])]


def _joined(datasets: Sequence[Any]) -> np.ndarray:
    parts = [np.asarray(each[()]) for each in datasets]
    if len(parts) > 1:
        return np.hstack([part.reshape(len(part), -1) for part in parts])
    is_text = parts[0].dtype == object and isinstance(parts[0].flat[0], bytes)
    return parts[0].astype(bytes) if is_text else parts[0]
