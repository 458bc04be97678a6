"""The file format that models, memories, policies and checkpoints share: a versioned .npz.

The array `header` is UTF-8 JSON with `format`, `kind`, `version`, `written_by` and every value that
is not an array. Keys are chosen names, never the paths of fields, so code can be renamed freely.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

import vemodels
from vemodels.errors import InputError, check_version
from vemodels.storage.npz import read_arrays

MAX_BYTES = 8_000_000_000
_FORMAT = "vemodels"
# The first checkpoints named a format of their own, and no kind.
_FIRST_CHECKPOINTS = "vemodels PPO checkpoint"


class Contents(NamedTuple):
    """What an archive holds."""

    header: dict[str, Any]
    """JSON values. Lists come back as tuples."""
    arrays: dict[str, Any]
    """Arrays by name. Nested dicts are stored as "outer.inner", and None is left out."""

    def nested(self, prefix: str) -> dict[str, Any]:
        """The arrays that were stored under `prefix`, as the dicts that they were."""
        tree: dict[str, Any] = {}
        for name, array in self.arrays.items():
            if name.startswith(f"{prefix}."):
                *path, last = name.removeprefix(f"{prefix}.").split(".")
                branch = tree
                for key in path:
                    branch = branch.setdefault(key, {})
                branch[last] = array
        return tree


class Format(NamedTuple):
    """How one class is stored. `unpack` takes every version up to `version`."""

    holds: type
    version: int
    pack: Callable[[Any], Contents]
    unpack: Callable[[Contents], Any]


def write(file: BinaryIO, kind: str, version: int, contents: Contents) -> None:
    ours = {"format": _FORMAT, "kind": kind, "version": version, "written_by": vemodels.__version__}
    text = json.dumps(contents.header | ours, default=np.generic.item)
    np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **flat(contents.arrays))


def read(path: Path, what: str, newest: Callable[[str], int | None]) -> Contents:
    """The archive at `path`, with its arrays flat.

    Args:
        what: a description of the expected contents, for the error message.
        newest: gives the latest readable version of a kind, or None for an unknown kind.
    """
    stored = read_arrays(path, MAX_BYTES)
    try:
        header = _with_tuples(json.loads(stored.pop("header").tobytes()))
        if header["format"] == _FIRST_CHECKPOINTS:
            header |= {"format": _FORMAT, "kind": "PPO checkpoint"}
        version = int(header["version"])
        known = newest(header["kind"]) if header["format"] == _FORMAT else None
    except (LookupError, TypeError, ValueError):
        known = None
    if known is None:
        raise InputError(f"{path} is not {what} that vemodels saved.")
    check_version(path, version, known)
    return Contents(header, stored)


def kind_in(path: Path) -> str | None:
    """The kind of archive that a file holds, or None if it is any other file."""
    try:
        header = json.loads(read_arrays(path, MAX_BYTES, ["header"])["header"].tobytes())
        return header["kind"] if header["format"] == _FORMAT else None
    except (LookupError, TypeError, ValueError):
        return None


def flat(tree: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            found |= {f"{name}.{inner}": leaf for inner, leaf in flat(value).items()}
        elif value is not None:
            found[name] = value
    return found


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(each) for name, each in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
