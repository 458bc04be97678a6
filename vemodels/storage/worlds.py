"""How a user's own `World` is stored: its arrays and plain values, and never its code."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import jax
import numpy as np

from vemodels.data.coverage import Coverage
from vemodels.data.spaces import Spaces
from vemodels.errors import InputError, check_type
from vemodels.interfaces import World
from vemodels.storage import archive
from vemodels.storage.archive import Contents, Format

_World = TypeVar("_World", bound=World)


def register_format(kind: str) -> Callable[[type[_World]], type[_World]]:
    """A decorator that lets `save` and `load` take a subclass of `World`, and its policies.

    Its fields may hold arrays, numbers and text, and dicts, lists and tuples of these. A list is
    loaded as a tuple. The file holds no code, so the class must be imported before it is loaded.

    Args:
        kind: the name by which files refer to the class. Choose a new one if its fields change.
    """
    check_type("kind", kind, str, 'a name, as in @register_format("my model")')

    def register(world: type[_World]) -> type[_World]:
        if not (isinstance(world, type) and issubclass(world, World)):
            raise InputError(f"register_format takes a subclass of World, not {world!r}.")
        stored = Format(world, 1, _pack, lambda contents: _unpack(world, contents))
        archive.registered[archive.USERS + kind] = stored
        return world

    return register


def _pack(world: World) -> Contents:
    arrays: dict[str, Any] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype != object:
            arrays[name := f"array{len(arrays)}"] = np.asarray(value)
            return {"array": name}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": {key: describe(each) for key, each in value.items()}}
        if type(value) in (list, tuple):
            return [describe(each) for each in value]
        if isinstance(value, int | float | str | None):
            return value
        raise InputError(
            f"{type(world).__name__} holds a {type(value).__name__}, which a file cannot hold. Use "
            "arrays, numbers and text, in lists, tuples, or dicts with text as their keys."
        )

    own = {each.name: getattr(world, each.name) for each in fields(world)}
    own |= {"spaces": None, "coverage": world.coverage and world.coverage.pack()}
    return Contents({"fields": describe(own), "spaces": world.spaces._asdict()}, arrays)


def _unpack(world: type[World], contents: Contents) -> World:
    def rebuild(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(rebuild, value))
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return contents.arrays[value["array"]]
        return {key: rebuild(each) for key, each in value["dict"].items()}

    own = rebuild(contents.header["fields"])
    spaces = Spaces(**contents.header["spaces"])
    coverage = Coverage.unpack(own["coverage"], spaces)
    return world(**own | {"spaces": spaces, "coverage": coverage})
