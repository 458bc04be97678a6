"""A whole grid: reuse what is stored, run the rest, and publish the results."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import closing, nullcontext, redirect_stdout
from dataclasses import asdict, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from vemodels._support.progress import Progress, silent
from vemodels.errors import InputError, check_path, check_type
from vemodels.experiments.commands import find_experiment
from vemodels.experiments.experiment import Experiment
from vemodels.experiments.results.folder import Failure, Results, check_folder
from vemodels.experiments.sweeps import sharing
from vemodels.experiments.sweeps.cell import Failed, Finished
from vemodels.experiments.sweeps.grid import expand
from vemodels.experiments.sweeps.inputs import check_unchanged, inputs_of
from vemodels.experiments.sweeps.pools import Pool, dispatch, open_pool
from vemodels.experiments.sweeps.store import open_store
from vemodels.storage.files import replacing


def sweep(
    command: str,
    /,
    *,
    out: str | PathLike[str] | None = None,
    keep: bool = False,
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
    with closing(open_pool(workers, scheduler)) as pool:
        return run_grid(command, options, pool, folder, progress, keep=keep)


def run_grid(
    command: str,
    options: Mapping[str, Any],
    pool: Pool,
    out: Path | None,
    progress: Progress,
    *,
    stop_on_bad_input: bool = False,
    keep: bool = False,
    best_policy: Path | None = None,
) -> Results:
    if keep and not find_experiment(command).makes_policy:
        raise InputError(f"`{command}` makes no policy, so leave out keep.")
    if keep and out is None:
        raise InputError("--keep needs a folder to keep policies in. Give --out DIR.")
    keep = keep or bool(best_policy)
    sharing.forget()
    with redirect_stdout(sys.stderr):
        cells = expand(find_experiment(command), options)
        for cell in cells:
            inputs_of(cell)  # Read the user's files now, before anyone can edit them.

    if out:
        check_folder(out, command)
    versions = pool.versions()
    with open_store(out, command, versions, keep) if out else nullcontext() as store:
        stored = {cell: store.get(cell) for cell in cells} if store else {}
        outcomes: dict[Experiment, Finished | Failed] = {c: o for c, o in stored.items() if o}
        reused = len(outcomes)
        progress(reused, len(cells))
        missing = [cell for cell in cells if cell not in outcomes]
        notes = store.version_notes(missing) if store else []
        for cell, outcome in dispatch(missing, pool, store, keep):
            check_unchanged(cell)
            if isinstance(outcome, Finished) and store:
                outcome = store.put(cell, outcome)
            elif isinstance(outcome, Failed) and stop_on_bad_input and not outcome.trace:
                which = ", ".join(f"{k}={v}" for k, v in _distinguishing(cell, cells).items())
                raise InputError(outcome.cause + f" This is the cell {which}." * bool(which))
            outcomes[cell] = outcome
            progress(len(outcomes), len(cells))

        results = _gather(command, {cell: outcomes[cell] for cell in cells}, versions, reused)
        unused = (f for f in fields(cells[0]) if f.name not in results.settings)
        if idle := [f.name for f in unused if _is_given(options.get(f.name), f.default)]:
            notes.append(f"These settings had no effect on any cell: {', '.join(idle)}.")
        results = replace(results, notes=(*results.notes, *notes))
        if out and results.rows:
            results.save(out)
    if best_policy and results.rows:
        _save_best_policy(outcomes.values(), out, best_policy)
    return results


def _save_best_policy(outcomes: Iterable[Finished | Failed], out: Path | None, path: Path) -> None:
    finished = (outcome for outcome in outcomes if isinstance(outcome, Finished))
    best = max(finished, key=lambda outcome: outcome.measures["value"])
    stored = best.measures.get("policy_file")
    content = (out / stored).read_bytes() if out and stored else best.files.get("policy")
    if content is None:
        raise InputError(" ".join(["There is no policy to save.", *best.notes]))
    with replacing(path) as file:
        file.write(content)


def _is_given(value: Any, default: Any) -> bool:
    """Compare with care, since `==` on an array or a data frame does not give a bool."""
    return value is not None and (value == default) is not True


def _distinguishing(cell: Experiment, cells: list[Experiment]) -> dict[str, Any]:
    own = vars(cell).items()
    return {name: value for name, value in own if any(vars(c)[name] != value for c in cells)}


def _gather(
    command: str,
    outcomes: dict[Experiment, Finished | Failed],
    versions: dict[str, str],
    reused: int,
) -> Results:
    settings = {cell: asdict(cell) | dict.fromkeys(cell.unused()) for cell in outcomes}
    values = {
        name: list(dict.fromkeys(each[name] for each in settings.values()))
        for name in next(iter(settings.values()))
    }
    # A setting that applies to no cell, such as the DQN's in a tabular task, is no column.
    values = {name: taken for name, taken in values.items() if taken not in ([None], [()])}
    rows, details, notes, failures = [], [], [], []
    for cell, outcome in outcomes.items():
        if isinstance(outcome, Failed):
            which = {name: settings[cell][name] for name in values if len(values[name]) > 1}
            failures.append(Failure(which, *outcome))
            continue
        axes = [name for name, f in cell.__dataclass_fields__.items() if f.metadata.get("axis")]
        own = {name: settings[cell][name] for name in values}
        leading = {name: own[name] for name in [*axes, "seed"] if name in own}
        # Measures come before the other settings, and replace a setting of the same name.
        rows.append(leading | outcome.measures | own | outcome.measures)
        details.append(outcome.details)
        notes += outcome.notes
    distinct = tuple(dict.fromkeys(notes))
    return Results(command, rows, details, values, versions, distinct, tuple(failures), reused)
