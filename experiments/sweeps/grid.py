"""Expanding options into the cells of a grid. An option that is a list is an axis."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from numbers import Number
from os import PathLike
from pathlib import Path
from typing import Any, get_origin

from vemodels._support.registry import Given
from vemodels.errors import InputError, check_count, unknown
from vemodels.experiments.experiment import Experiment, alternatives, setting_types

MAX_CELLS = 200_000
_USUAL_SEEDS = 5
_ONLY_FLAGS = ("workers", "scheduler", "out", "keep")


def read_config(path: Path) -> tuple[str, dict[str, Any]]:
    """The command that a TOML file names, and its options."""
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
    options: dict[str, Any] = {}
    for key, value in config.items():
        name = key.lower().replace("-", "_")
        if name in options:
            raise InputError(f"{path} gives {name} twice. Keep one.")
        options[name] = value
    command = options.pop("command", None)
    if not isinstance(command, str):
        raise InputError(f'{path} must name one command at its top, such as command = "run".')
    return command.lower(), options


def expand(experiment: type[Experiment], options: Mapping[str, Any]) -> list[Experiment]:
    """Every distinct cell of the grid, resolved, with seeds varying fastest."""
    kinds = setting_types(experiment)
    names = list(kinds)
    keys = [*names, "seeds", "first_seed"] if "seed" in kinds else names
    for key in options:
        if key in _ONLY_FLAGS:
            raise InputError(f"{key} is not a setting of the grid. Pass --{key} to the command.")
        if key not in keys:
            raise unknown("key", key, keys)
    if "env" not in options:
        raise InputError('Name the task, such as env = "four-rooms".')

    given = {
        name: _objects_as_names(_axis(name, options[name], kind), kind)
        for name, kind in kinds.items()
        if name in options
    }

    cells: dict[Experiment, None] = {}
    for env in given["env"]:
        # Defaults depend on the task, so check its settings before anything loads it.
        first = experiment(**{name: values[0] for name, values in given.items()} | {"env": env})
        defaults = dict(
            experiment.default_axes({"env": first.env, "discount": first.discount, "axes": given})
        )
        seeds = defaults.pop("seeds", _USUAL_SEEDS)
        axes = {name: _axis(name, value, kinds[name]) for name, value in defaults.items()}
        axes |= given | {"env": [env]}
        if "seed" in kinds:
            axes["seed"] = _seeds(options, given.get("seed"), seeds)
        check_grid_size(len(cells) + prod(map(len, axes.values())))
        seeded: list[dict[str, Any]] = [{"seed": seed} for seed in axes.pop("seed", ())] or [{}]
        resolved = set()
        order = [name for name in names if name in axes]
        for values in product(*(axes[name] for name in order)):
            # No default depends on the seed, so one cell is resolved for all of them.
            cell = experiment(**dict(zip(order, values, strict=True))).resolve()
            if cell not in resolved:
                resolved.add(cell)
                cells |= dict.fromkeys(replace(cell, **seed) for seed in seeded)
    return list(cells)


def _objects_as_names(values: Sequence[Any], kind: Any) -> Sequence[Any]:
    if str not in alternatives(kind):
        return values
    names: list[Any] = []
    for value in values:
        is_object = not isinstance(value, str | PathLike | Number | dict | list | None)
        names.append(Given.of(value, list(map(str, names))) if is_object else value)
    return names


def _axis(name: str, value: Any, kind: Any) -> Sequence[Any]:
    if not isinstance(value, list | tuple | range):
        return [value]
    if not value:
        raise InputError(f"{name} is an empty list. Give it a value, or leave it out.")
    # A setting that is itself a list needs a list of lists to be an axis.
    takes_list = any(get_origin(member) is tuple for member in alternatives(kind))
    return [value] if takes_list and not isinstance(value[0], list | tuple) else value


def _seeds(options: Mapping[str, Any], listed: Sequence[int] | None, default: int) -> Sequence[int]:
    if listed is not None:
        if "seeds" in options or "first_seed" in options:
            raise InputError("Give either seed, or seeds and first_seed, but not both.")
        return listed
    if isinstance(options.get("seeds"), list | tuple | range):
        raise InputError("seeds is the number of seeds to run. To list them, use seed.")
    first = check_count("first_seed", options.get("first_seed", 0), least=0)
    count = check_count("seeds", options.get("seeds", default))
    check_grid_size(count)
    return range(first, first + count)


def check_grid_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"The grid has {cells:,} cells (combinations of settings and seed), which is past the "
            f"limit of {MAX_CELLS:,}. Split it into smaller grids."
        )
