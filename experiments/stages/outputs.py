"""What a command writes: refusing `--save` and `--out` before any work, and a tool's results."""

import inspect
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import vemodels
from vemodels._support import registry
from vemodels.errors import InputError
from vemodels.experiments.results import Results, check_folder, values_taken
from vemodels.experiments.sweeps.inputs import package_versions
from vemodels.storage.archive import is_saved, registered
from vemodels.storage.files import check_replaceable


def check(command: str, out: Path | None, save: Path | None = None, source: Any = None) -> None:
    """Refuse an `--out` or a `--save` that would fail or lose a file, such as the `source`."""
    if out:
        check_folder(out, command)
    if save is None:
        return
    place, folder = save.resolve(), out and out.resolve()
    made = [folder, *folder.parents] if folder else []  # They will exist by the time of saving.
    if place.is_dir() or place in made or not (place.parent.is_dir() or place.parent in made):
        raise InputError(f"Cannot write {save}. Name a file in a folder that exists.")
    if place.parent.is_dir() and not os.access(place.parent, os.W_OK):
        raise InputError(f"Cannot write {save}, since its folder is read-only.")
    if place.parent == folder and place.suffix in (".csv", ".json", ".png", ".pdf"):
        raise InputError(f"--out keeps its own {place.suffix} files there. End {save} in .npz.")
    if source and place.exists() and Path(source).resolve() in (place, *place.parents):
        what = f"the model {source}" if command == "plan" else f"the log {source}"
        raise InputError(f"Saving to {save} would overwrite {what}. Name another file.")
    check_replaceable(save, is_saved)


def check_storable(name: str | None) -> None:
    """Refuse a user's model whose code shows that no file could hold it or its policies."""
    if not (name and registry.is_users(name)):
        return
    found = registry.load(name)
    found = getattr(found, "func", found)
    beside = getattr(inspect.getmodule(found), "__dict__", {}).values()
    worlds = [x for x in beside if isinstance(x, type) and issubclass(x, vemodels.World)]
    worlds = [world for world in worlds if world.__module__ == found.__module__]
    needs_format = worlds or (hasattr(found, "step") and not hasattr(found, "world"))
    if needs_format and not any(f.holds in worlds for f in registered.values()):
        raise InputError(
            f"--save cannot store the model {name}. Make it a subclass of World, and decorate that "
            "with vemodels.register_format."
        )


def as_results(command: str, rows: list[dict], settings: Iterable[str], details: dict) -> Results:
    """The rows of a command that is not a grid. Every row gets the same `details`."""
    taken = values_taken(rows, settings)
    return Results(command, rows, [details] * len(rows), taken, package_versions())
