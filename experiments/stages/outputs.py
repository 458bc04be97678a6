"""What a command writes: refusing `--save` and `--out` before any work, and a tool's results."""

import inspect
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vemodels._support import registry
from vemodels.errors import InputError
from vemodels.experiments.results import Results, check_folder
from vemodels.experiments.sweeps.inputs import package_versions
from vemodels.storage.archive import is_saved, registered
from vemodels.storage.files import check_replaceable


def check(
    command: str, out: Path | None, save: Path | None = None, source: Any = None, what: str = "log"
) -> None:
    """Refuse an `--out` or a `--save` that would fail or lose a file, such as the `source`."""
    if save:
        _check_save(save, source, what, out)
    if out:
        check_folder(out, command)


def _check_save(path: Path, source: str | Path | None, what: str, out: Path | None) -> None:
    """`out` will exist by the time that the command saves."""
    place, folder = path.resolve(), out and out.resolve()
    made = [folder, *folder.parents] if folder else []
    if place.is_dir() or place in made or not (place.parent.is_dir() or place.parent in made):
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if place.parent.is_dir() and not os.access(place.parent, os.W_OK):
        raise InputError(f"Cannot write {path}, since its folder is read-only.")
    if place.parent == folder and place.suffix in (".csv", ".json", ".png", ".pdf"):
        raise InputError(f"--out keeps its own {place.suffix} files there. End {path} in .npz.")
    if source and place.exists() and Path(source).resolve() in (place, *place.parents):
        raise InputError(
            f"Saving to {path} would overwrite the {what} {source}. Name another file."
        )
    check_replaceable(path, is_saved)


def check_storable(name: str | None) -> None:
    """Refuse a user's model whose code shows that no file could hold it or its policies."""
    if not (name and registry.is_users(name)):
        return
    from vemodels.interfaces import World  # It loads JAX.

    found = registry.load(name)
    found = getattr(found, "func", found)
    beside = getattr(inspect.getmodule(found), "__dict__", {}).values()
    worlds = [
        each
        for each in beside
        if isinstance(each, type)
        and issubclass(each, World)
        and each.__module__ == found.__module__
    ]
    needs_format = worlds or (hasattr(found, "step") and not hasattr(found, "world"))
    if needs_format and not any(f.holds in worlds for f in registered.values()):
        raise InputError(
            f"--save cannot store the model {name}. Make it a subclass of World, and decorate that "
            "with vemodels.register_format."
        )


def as_results(command: str, rows: list[dict], settings: Iterable[str], details: dict) -> Results:
    """The rows of a command that is not a grid. Every row gets the same `details`."""
    taken = {name: list(dict.fromkeys(row[name] for row in rows)) for name in settings}
    return Results(command, rows, [details] * len(rows), taken, package_versions())
