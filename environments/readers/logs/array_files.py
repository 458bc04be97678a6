"""Logs that are named arrays: an .npz, and the HDF5 files of D4RL and Minari."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.columns import from_array
from vemodels.environments.readers.logs.source import Request, Source
from vemodels.errors import InputError
from vemodels.storage.npz import array_sizes, read_arrays

_MINARI_STEPS = "actions", "rewards", "terminations", "truncations"


def open_npz(path: Path, request: Request) -> Source:
    sizes = array_sizes(path)
    return _source(sizes, lambda name: read_arrays(path, request.limit, [name])[name], request)


def open_hdf5(path: Path, request: Request) -> Source:
    with _opened(path) as file:
        episodes = [name for name in file if re.fullmatch(r"episode_\d+", name)]
        if episodes:
            episodes.sort(key=lambda name: int(name.removeprefix("episode_")))
            described = _minari_metadata(path, file.attrs)
            return _minari([file[name] for name in episodes], described, request)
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


def _minari(episodes: Sequence[Any], described: Any, request: Request) -> Source:
    """Each episode has one more observation than it has steps."""
    pieces: dict[str, list[np.ndarray]] = {}
    size, space = 0, json.loads(described.get("observation_space", "{}"))
    for number, episode in enumerate(episodes):
        stored = {name: _datasets(episode[name]) for name in ("observations", *_MINARI_STEPS)}
        size += sum(each.nbytes for datasets in stored.values() for each in datasets)
        request.check_bytes(size)
        del stored["observations"]
        seen = _observations(episode["observations"], space)
        size += seen.nbytes * (space.get("dtype") == "uint8")  # Decoded frames are far larger.
        steps = {name: _joined(datasets) for name, datasets in stored.items()}
        if {len(array) for array in steps.values()} != {len(seen) - 1}:
            raise InputError(f"{episode.name} needs one more observation than it has of the rest.")
        steps |= {"observations": seen[:-1], "next_observations": seen[1:]}
        for name, array in (steps | {"episode": np.full(len(seen) - 1, number)}).items():
            pieces.setdefault(name, []).append(array)
    arrays = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
    return _source(dict.fromkeys(arrays, 0), arrays.__getitem__, request, _stated(described))


def _observations(node: Any, space: dict[str, Any], in_dict: bool = False) -> np.ndarray:
    """A Dict has the order and the one-hot encoding of Gymnasium's `flatten`."""
    kind, parts = space.get("type"), space.get("subspaces", ())
    if kind == "Dict" or (kind == "Tuple" and in_dict):
        named = parts if kind == "Dict" else {f"_index_{n}": part for n, part in enumerate(parts)}
        arrays = [_observations(node[name], part, True) for name, part in named.items()]
        return np.hstack([array.reshape(len(array), -1) for array in arrays])
    if kind == "Box" and space["dtype"] == "uint8" and node.ndim < len(space["shape"]) + 1:
        from PIL import Image  # Minari stores frames as JPEG. Pillow comes with Matplotlib.

        return np.stack([np.asarray(Image.open(BytesIO(bytes(x)), formats=["JPEG"])) for x in node])
    values = _joined(_datasets(node))
    if in_dict and kind in ("Discrete", "MultiDiscrete"):
        counts = np.ravel(space["n" if kind == "Discrete" else "nvec"])
        values = values.reshape(len(values), -1) - np.ravel(space.get("start", 0))
        return np.hstack(
            [x[:, None] == np.arange(n) for x, n in zip(values.T, counts, strict=True)]
        )
    return values


def _minari_metadata(path: Path, attributes: Any) -> Any:
    """Minari describes its spaces beside the file, and once did so inside it."""
    beside = path.with_name("metadata.json")
    return json.loads(beside.read_bytes()) if beside.exists() else attributes


def _stated(described: Any) -> dict[str, Any]:
    space = json.loads(described.get("action_space", "{}"))
    if space.get("type") == "Discrete" and not space.get("start"):
        return {"num_actions": space["n"]}
    if space.get("type") == "Box":
        bounds = np.stack([np.ravel(space["low"]), np.ravel(space["high"])], 1)
        return {"bounds": bounds} if np.isfinite(bounds).all() else {}
    return {}
