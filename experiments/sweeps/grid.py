"""A grid: expand its options into cells, reuse those that are stored, and run the rest."""

import sys
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext, redirect_stdout
from dataclasses import asdict, fields, replace
from itertools import product
from math import prod
from numbers import Number
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, get_origin

from vemodels._support import registry
from vemodels._support.progress import Progress, silent
from vemodels._support.registry import Given
from vemodels.errors import InputError, check_choice, check_count, check_path, check_type
from vemodels.experiments.commands import EXPERIMENTS
from vemodels.experiments.results import Results, check_folder, find_baseline, values_taken
from vemodels.experiments.settings import Experiment, alternatives, check_grid_size, setting_types
from vemodels.experiments.sweeps.cell import Finished, forget_shared, opened
from vemodels.experiments.sweeps.inputs import check_unchanged, inputs_of
from vemodels.experiments.sweeps.pools import Pool, dispatch, open_pool
from vemodels.experiments.sweeps.store import open_store
from vemodels.storage.files import replacing

_Cell = TypeVar("_Cell", bound=Experiment)
_USUAL_SEEDS = 5
_ONLY_FLAGS = ("workers", "scheduler", "out", "keep", "baseline")


def sweep(
    command: str,
    /,
    *,
    out: str | PathLike[str] | None = None,
    keep: bool = False,
    baseline: str | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Results:
    """Run a command once for each cell, which is one combination of settings and seed.

    This is what `vemodels sweep` does.

    Args:
        command: the name of the command, such as "run" or "memory".
        out: a folder for the results and figures. Cells that it already holds are not run again.
        keep: whether to save each cell's policy and model in `out`. The columns `policy_file` and
            `model_file` give their paths within it.
        baseline: what the paired differences subtract, as in `Results.with_baseline`.
        workers: the number of local processes. A script that uses several needs `if __name__ ==
            "__main__":`.
        scheduler: the address of a dask scheduler.
        progress: a function that is called with the number of finished cells and their total.
        options: the command's settings, named as its flags are. A list is an axis of the grid. A
            task, loss, basis, planner or memory may be a Python object. Its cells are then never
            reused, and workers must be able to import it.

    Returns:
        The rows, with any notes and failures.

    Examples:
        >>> from vemodels.experiments import sweep
        >>> results = sweep("solve", env=["catch", "four-rooms"], discount=[0.9, 0.99])
        >>> results.table["states"].tolist()
        [250, 250, 68, 68]
    """
    check_type("command", command, str, 'a name, such as "run"')
    folder = None if out is None else check_path(out, "out")
    with closing(open_pool(workers, scheduler)) as pool, opened:
        return run_grid(command, options, pool, folder, progress, keep=keep, baseline=baseline)


def run_grid(
    command: str,
    options: Mapping[str, Any],
    pool: Pool,
    out: Path | None,
    progress: Progress,
    *,
    stop_on_bad_input: bool = False,
    keep: bool = False,
    baseline: str | None = None,
    best_policy: Path | None = None,
) -> Results:
    if keep and not find_experiment(command).makes_policy:
        raise InputError(f"`{command}` makes no policy, so leave out keep.")
    if keep and out is None:
        raise InputError("--keep needs a folder to keep policies in. Give --out DIR.")
    keep = keep or bool(best_policy)
    forget_shared()
    with redirect_stdout(sys.stderr):
        cells = expand(find_experiment(command), options)
        for cell in cells:
            inputs_of(cell)  # Read the user's files now, before anyone can edit them.
    settings = {cell: asdict(cell) | dict.fromkeys(cell.unused()) for cell in cells}
    values = values_taken(settings.values(), settings[cells[0]])
    # A setting that applies to no cell, such as the DQN's in a tabular task, is no column.
    taken = {name: each for name, each in values.items() if each not in ([None], [()])}
    if baseline is not None:
        baseline = find_baseline(command, list(settings.values()), baseline)

    if out:
        check_folder(out, command)
    versions = pool.versions
    with open_store(out, command, versions, keep) if out else nullcontext() as store:
        finished = {cell: found for cell in cells if store and (found := store.get(cell))}
        failed, reused = {}, len(finished)
        progress(reused, len(cells))
        missing = [cell for cell in cells if cell not in finished]
        notes = store.version_notes() if store and missing else []
        if store and missing and missing[0].keeps_steps:
            from vemodels.experiments.sweeps.runs import reuse_steps  # It loads JAX.

            notes += reuse_steps(store, cells, missing, pool.is_local)
            keep = True  # A later --save or --keep then takes no step.
        for cell, outcome in dispatch(missing, pool, store, keep):
            check_unchanged(cell)
            if isinstance(outcome, Finished):
                finished[cell] = store.put(cell, outcome) if store else outcome
            else:
                own = {name: settings[cell][name] for name in taken if len(taken[name]) > 1}
                failed[cell] = outcome._replace(cell=own)
                if stop_on_bad_input and not outcome.trace:
                    which = ", ".join(f"{name}={value}" for name, value in own.items())
                    raise InputError(outcome.cause + f" This is the cell {which}." * bool(which))
            progress(len(finished) + len(failed), len(cells))

        finished = {cell: finished[cell] for cell in cells if cell in finished}
        rows = [_row(cell, settings[cell], taken, each.measures) for cell, each in finished.items()]
        details = [each.details for each in finished.values()]
        warned = dict.fromkeys(note for each in finished.values() for note in each.notes)
        if idle := [name for name in _given(cells[0], options) if name not in taken]:
            notes.append(f"These settings had no effect on any cell: {', '.join(idle)}.")
        failures = tuple(failed[cell] for cell in cells if cell in failed)
        results = Results(command, rows, details, taken, versions, (*warned, *notes), failures)
        results = replace(results, reused=reused, baseline=baseline)
        if out and rows:
            results.save(out)
    if best_policy and rows:
        _save_best_policy(finished.values(), out, best_policy)
    return results


def find_experiment(command: str) -> type[Experiment]:
    check_choice("command", command, EXPERIMENTS)
    return registry.load(f"vemodels.experiments.commands.{EXPERIMENTS[command][0]}")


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


def expand(experiment: type[_Cell], options: Mapping[str, Any]) -> list[_Cell]:
    """Every distinct cell, resolved, with seeds varying fastest. An option's list is an axis."""
    kinds = setting_types(experiment)
    keys = [*kinds, "seeds", "first_seed"] if "seed" in kinds else list(kinds)
    for key in options:
        if key in _ONLY_FLAGS:
            raise InputError(f"{key} is not a setting of the grid. Pass --{key} to the command.")
        check_choice("key", key, keys)
    if "env" not in options:
        raise InputError('Name the task, such as env = "four-rooms".')

    given = {name: _axis(name, options[name], kinds[name]) for name in kinds if name in options}
    cells: dict[_Cell, None] = {}
    for env in given["env"]:
        # Defaults depend on the task, so check its settings before anything loads it.
        first = experiment(**{name: values[0] for name, values in given.items()} | {"env": env})
        defaults = dict(first.default_axes(given))
        seeds = defaults.pop("seeds", _USUAL_SEEDS)
        axes = {name: _axis(name, value, kinds[name]) for name, value in defaults.items()}
        axes |= given | {"env": [env]}
        if "seed" in kinds:
            axes["seed"] = _seeds(options, given.get("seed"), seeds)
        check_grid_size(len(cells) + prod(map(len, axes.values())))
        seeded: list[dict[str, Any]] = [{"seed": seed} for seed in axes.pop("seed", ())] or [{}]
        resolved = set()
        order = [name for name in kinds if name in axes]
        for values in product(*(axes[name] for name in order)):
            # No default depends on the seed, so one cell is resolved for all of them.
            cell = experiment(**dict(zip(order, values, strict=True))).resolve()
            if cell not in resolved:
                resolved.add(cell)
                cells |= dict.fromkeys(replace(cell, **seed) for seed in seeded)
    return list(cells)


def _axis(name: str, given: Any, kind: Any) -> Sequence[Any]:
    """A setting's values. A Python object that stands in place of a name is given a name."""
    values = given if isinstance(given, list | tuple | range) else [given]
    if not values:
        raise InputError(f"{name} is an empty list. Give it a value, or leave it out.")
    # A setting that is itself a list needs a list of lists to be an axis.
    takes_list = any(get_origin(member) is tuple for member in alternatives(kind))
    if takes_list and not isinstance(values[0], list | tuple):
        values = [given]
    if str not in alternatives(kind):
        return values
    names: list[Any] = []
    for value in values:
        is_object = not isinstance(value, str | PathLike | Number | dict | list | None)
        names.append(Given.of(value, list(map(str, names))) if is_object else value)
    return names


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


def _save_best_policy(outcomes: Iterable[Finished], out: Path | None, path: Path) -> None:
    best = max(outcomes, key=lambda outcome: outcome.measures["value"])
    stored = best.measures.get("policy_file")
    content = (out / stored).read_bytes() if out and stored else best.files.get("policy")
    if content is None:
        raise InputError(" ".join(["There is no policy to save.", *best.notes]))
    with replacing(path) as file:
        file.write(content)


def _given(cell: Experiment, options: Mapping[str, Any]) -> list[str]:
    """The settings that the user changed. `==` on an array or a data frame gives no bool."""
    named = (each for each in fields(cell) if options.get(each.name) is not None)
    return [each.name for each in named if (options[each.name] == each.default) is not True]


def _row(cell: Experiment, settings: dict, columns: Iterable[str], measures: dict) -> dict:
    own = {name: settings[name] for name in columns}
    axes = [each.name for each in fields(cell) if each.metadata.get("axis")]
    leading = {name: own[name] for name in [*axes, "seed"] if name in own}
    # Measures come before the other settings, and replace a setting of the same name.
    return leading | measures | own | measures
