"""Saving and loading models, memories and policies."""

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from vemodels.errors import InputError, UnregisteredError, check_path
from vemodels.storage import archive
from vemodels.storage.files import check_replaceable, replacing

# Each kind, and the module whose FORMAT stores it. They load on demand.
KINDS = {
    "memory": "storage.memories",
    "tabular model": "models.low_rank.storing",
    "neural model": "models.neural.storing",
    "neural world": "models.neural.storing:WORLD_FORMAT",
    "latent model": "models.latent.storing",
    "latent world": "models.latent.storing:WORLD_FORMAT",
    "world with a value": "planners.lookahead.lookahead",
    "greedy policy": "planners.lookahead.guided:GREEDY_FORMAT",
    "guided policy": "planners.lookahead.guided",
    "tree policy": "planners.lookahead.tree",
    "flattened world": "planners.worlds",
    "table policy": "policies.table",
    "Q-network policy": "planners.dqn.policy",
    "lookahead policy": "planners.lookahead.policy",
    "region policy": "planners.improvement.policy",
    "restricted policy": "policies.restricted",
    "supported policy": "planners.improvement.supported_policy",
    "belief policy": "planners.tabular.belief_policy",
    "policy with a memory": "memories.recall:POLICY_FORMAT",
    "model with a memory": "memories.recall:MODEL_FORMAT",
    "recurrent policy": "planners.ppo.result",
}
# The kinds of users' own models begin with this prefix.
USERS = "user's "
registered: dict[str, archive.Format] = {}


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
        write(thing, file)


def is_saved(path: Path) -> bool:
    return _is_known(str(archive.kind_in(path)))


def write(thing: Any, file: BinaryIO) -> None:
    archive.write(file, *pack(thing))


def pack(thing: Any) -> tuple[str, int, archive.Contents]:
    """The kind, format version and contents of `thing`."""
    for kind in *registered, *KINDS:
        if isinstance(thing, (stored := _format(kind)).holds):
            return kind, stored.version, stored.pack(thing)
    raise InputError(
        "The thing to save must be a fitted model, a Memory, or the .agent of a planner's result, "
        f"not a {type(thing).__name__}. A World of your own needs vemodels.register_format."
    )


def load(path: str | PathLike[str]) -> Any:
    """Read the model, `Memory` or `Policy` that `save` wrote, in this or any earlier version.

    Examples:
        >>> from vemodels import Memory, load, save
        >>> save(Memory([[[[0, 1], [1, 0]]]]), "toggle.npz")
        >>> load("toggle.npz")
        Memory(states=2, actions=1, observations=1)
    """
    contents = archive.read(
        check_path(path),
        "a model, memory or policy",
        lambda kind: _format(kind).version if _is_known(kind) else None,
    )
    try:
        return _format(contents.header["kind"]).unpack(contents)
    except UnregisteredError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}).") from error


def unpack(kind: str, version: int, contents: archive.Contents) -> Any:
    """Rebuild an object from what `pack` gave, when it was stored inside another archive."""
    if not _is_known(kind) or version > _format(kind).version:
        raise InputError(f"It holds a {kind} of format version {version}. Upgrade vemodels")
    header = contents.header | {"kind": kind, "version": version}
    return _format(kind).unpack(contents._replace(header=header))


def nest(thing: Any, name: str) -> archive.Contents:
    """`thing` as a part of another archive, under `name` in both its header and its arrays."""
    kind, version, (header, arrays) = pack(thing)
    described = {"kind": kind, "version": version, "header": header}
    return archive.Contents({name: described}, {name: arrays})


def unnest(contents: archive.Contents, name: str) -> Any:
    """The thing that `nest` stored."""
    described, arrays = contents.header[name], archive.flat(contents.nested(name))
    inner = archive.Contents(described["header"], arrays)
    return unpack(described["kind"], described["version"], inner)


def _is_known(kind: str) -> bool:
    return kind in KINDS or str(kind).startswith(USERS)


def _format(kind: str) -> archive.Format:
    if kind in KINDS:
        module, _, name = KINDS[kind].partition(":")
        return getattr(import_module(f"vemodels.{module}"), name or "FORMAT")
    if kind not in registered:
        raise UnregisteredError(
            f"The file holds a model of the kind {kind.removeprefix(USERS)!r}, which is not "
            "registered. Import the code that defines it first, or give the command --code FILE.py."
        )
    return registered[kind]
