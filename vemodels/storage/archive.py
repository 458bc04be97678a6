"""`save` and `load`, and the versioned .npz that holds a model, memory, policy or checkpoint.

The array `header` is UTF-8 JSON with `format`, `kind`, `version`, `written_by` and every value that
is not an array. Keys are chosen names, never the paths of fields, so code can be renamed freely.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib.format import read_array

import vemodels
from vemodels.errors import InputError, UnregisteredError, check_path, check_version
from vemodels.storage.files import check_replaceable, replacing

MAX_BYTES = 8_000_000_000
_FORMAT = "vemodels"
# Each kind, and the module whose FORMAT stores it. They load on demand.
KINDS = {
    "memory": "tabular.pomdp:MEMORY_FORMAT",
    "tabular model": "models.low_rank.model",
    "neural model": "models.neural.model",
    "neural world": "models.neural.world",
    "latent model": "models.latent.model",
    "latent world": "models.latent.model:WORLD_FORMAT",
    "world with a value": "planners.lookahead.world",
    "greedy policy": "planners.lookahead.policies:GREEDY_FORMAT",
    "guided policy": "planners.lookahead.policies:GUIDED_FORMAT",
    "tree policy": "planners.lookahead.policies:TREE_FORMAT",
    "flattened world": "planners.worlds",
    "table policy": "policies:TABLE_FORMAT",
    "Q-network policy": "planners.dqn.q_learning",
    "lookahead policy": "planners.lookahead.policies:LOOKAHEAD_FORMAT",
    "region policy": "planners.improvement.policies:REGION_FORMAT",
    "restricted policy": "policies:RESTRICTED_FORMAT",
    "supported policy": "planners.improvement.policies",
    "belief policy": "policies:BELIEF_FORMAT",
    "policy with a memory": "memories.wrapper:POLICY_FORMAT",
    "model with a memory": "memories.wrapper:MODEL_FORMAT",
    "recurrent policy": "planners.ppo.trainer",
}
USERS = "user's "  # The kinds of users' own models begin with this prefix.
# Where `unpack` finds the function given to `load`, in the header of an archive and of its parts.
GIVEN_REWARD = "given reward"


class Contents(NamedTuple):
    header: dict[str, Any]  # JSON values. Lists come back as tuples.
    arrays: dict[str, Any]  # Nested dicts are stored as "outer.inner", and None is left out.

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


registered: dict[str, Format] = {}


def write(file: BinaryIO, kind: str, version: int, contents: Contents) -> None:
    ours = {"format": _FORMAT, "kind": kind, "version": version, "written_by": vemodels.__version__}
    text = json.dumps(contents.header | ours, default=np.generic.item)
    np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **flat(contents.arrays))


def read(path: Path, what: str, newest: Callable[[str], int | None]) -> Contents:
    """The archive at `path`, with its arrays flat. An error says that `what` was expected.

    `newest` gives the latest readable version of a kind, or None if the kind is not wanted.
    """
    stored = read_arrays(path, MAX_BYTES)
    try:
        header = with_tuples(json.loads(stored.pop("header").tobytes()))
        if header["format"] == "vemodels PPO checkpoint":  # The first checkpoints named no kind.
            header |= {"format": _FORMAT, "kind": "PPO checkpoint"}
        version = int(header["version"])
        kind = str(header["kind"]) if header["format"] == _FORMAT else None
    except (LookupError, TypeError, ValueError):
        kind = None
    if kind is None or (known := newest(kind)) is None:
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


def array_sizes(path: Path) -> dict[str, int]:
    """The size of each array in bytes, found without reading any of them."""
    with _opened(path) as archive:
        entries = (entry for entry in archive.infolist() if entry.filename.endswith(".npy"))
        return {entry.filename.removesuffix(".npy"): entry.file_size for entry in entries}


def read_arrays(path: Path, limit: int, names: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """The arrays of these names, or all of them, if they take at most `limit` bytes. No pickles."""
    sizes = array_sizes(path)
    names = names or list(sizes)
    if sum(sizes[name] for name in names) > limit:
        raise InputError(f"{path} holds more than {limit / 1e9:g} GB, which is the limit.")
    with _opened(path) as archive:
        return {name: read_array(archive.open(f"{name}.npy"), allow_pickle=False) for name in names}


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


def flat(tree: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            found |= {f"{name}.{inner}": leaf for inner, leaf in flat(value).items()}
        elif value is not None:
            found[name] = value
    return found


def with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: with_tuples(each) for name, each in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


def save(thing: Any, path: str | PathLike[str]) -> None:
    """Write a versioned .npz that holds no pickle. The file is written completely or not at all.

    Args:
        thing: a fitted model, a `Memory`, or the `agent` of any planner's result.
        path: the file to write. No suffix is added. It replaces only a file that `save` wrote.

    Examples:
        >>> from vemodels import LowRankModel, MLELoss, load, save
        >>> from vemodels.environments import Catch, collect
        >>> model = LowRankModel("full").fit(collect(Catch(), 1000), MLELoss())
        >>> save(model, "model.npz")
        >>> bool((load("model.npz").rewards == model.rewards).all())
        True
    """
    check_replaceable(path := check_path(path), is_saved)
    with replacing(path) as file:
        save_to(thing, file)


def is_saved(path: Path) -> bool:
    return (kind := str(kind_in(path))) in KINDS or kind.startswith(USERS)


def save_to(thing: Any, file: BinaryIO) -> None:
    write(file, *pack(thing))


def pack(thing: Any) -> tuple[str, int, Contents]:
    """The kind, format version and contents of `thing`."""
    for kind in *registered, *KINDS:
        stored = _format(kind)
        # A subclass of a user's World would come back as its parent, without its own methods.
        if isinstance(thing, stored.holds) if kind in KINDS else type(thing) is stored.holds:
            return kind, stored.version, stored.pack(thing)
    raise InputError(
        "The thing to save must be a fitted model, a Memory, or the .agent of a planner's result, "
        f"not a {type(thing).__name__}. A World of your own needs vemodels.register_format."
    )


def load(path: str | PathLike[str], *, reward: Callable[..., Any] | None = None) -> Any:
    """Read the model, `Memory` or `Policy` that `save` wrote, in this or any earlier version.

    Args:
        reward: the function that was given to a neural model's `with_reward`. That model needs it
            again, and so does a policy that looks ahead in it. Any other file ignores it.

    Examples:
        >>> from vemodels import Memory, load, save
        >>> save(Memory([[[[0, 1], [1, 0]]]]), "toggle.npz")
        >>> load("toggle.npz")
        Memory(states=2, actions=1, observations=1)
    """
    contents = read(check_path(path), "a model, memory or policy", _newest)
    contents.header[GIVEN_REWARD] = reward
    try:
        return _format(contents.header["kind"]).unpack(contents)
    except UnregisteredError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}).") from error


def unpack(kind: str, version: int, contents: Contents) -> Any:
    """Rebuild an object from what `pack` gave, when it was stored inside another archive."""
    if version > (_newest(kind) or 0):
        raise InputError(f"It holds a {kind} of format version {version}. Upgrade vemodels")
    header = contents.header | {"kind": kind, "version": version}
    return _format(kind).unpack(contents._replace(header=header))


def nest(thing: Any, name: str) -> Contents:
    """`thing` as a part of another archive, under `name` in both its header and its arrays."""
    kind, version, (header, arrays) = pack(thing)
    return Contents({name: {"kind": kind, "version": version, "header": header}}, {name: arrays})


def unnest(contents: Contents, name: str) -> Any:
    """The thing that `nest` stored."""
    described, arrays = contents.header[name], flat(contents.nested(name))
    header = described["header"] | {GIVEN_REWARD: contents.header.get(GIVEN_REWARD)}
    return unpack(described["kind"], described["version"], Contents(header, arrays))


def _newest(kind: str) -> int | None:
    return _format(kind).version if kind in KINDS or str(kind).startswith(USERS) else None


def _format(kind: str) -> Format:
    if kind in KINDS:
        module, _, name = KINDS[kind].partition(":")
        return getattr(import_module(f"vemodels.{module}"), name or "FORMAT")
    if kind not in registered:
        raise UnregisteredError(
            f"The file holds a model of the kind {kind.removeprefix(USERS)!r}, which is not "
            "registered. Import the code that defines it first, or give the command --code FILE.py."
        )
    return registered[kind]
