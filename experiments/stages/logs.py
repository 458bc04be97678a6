"""Reading a log as a command's flags describe it."""

import warnings
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from vemodels import memories
from vemodels._support.registry import Given
from vemodels.data.transitions import Transitions
from vemodels.environments.catalog import is_task_name
from vemodels.environments.readers.logs import reader
from vemodels.environments.readers.logs.steps import Log
from vemodels.environments.task import USUAL_DISCOUNT
from vemodels.errors import InputError
from vemodels.experiments import parts
from vemodels.experiments.options import LogFlags, LogOrTask
from vemodels.experiments.sweeps.cell import shared

_Cell = TypeVar("_Cell", bound=LogOrTask)
_SUFFIXES = ".csv", ".tsv", ".txt", ".gz", ".parquet", ".feather", ".npz", ".hdf5", ".h5"
_FEW_ACTIONS = 20
IN_SAMPLE = (
    "These values are in-sample: they come from the data that made the plan, so they overstate "
    "its return. `vemodels improve LOG` scores a policy on held-out episodes."
)


def is_log(name: str) -> bool:
    """A built-in task's name wins over a file or folder that is called the same."""
    if isinstance(name, Given):
        import pandas as pd

        return isinstance(name.thing, Transitions | pd.DataFrame)
    path = Path(name)
    return not is_task_name(name) and (path.suffix.lower() in _SUFFIXES or path.exists())


def check_flags(name: str, flags: LogFlags, hide: object = None) -> None:
    """Refuse a log's flags if `name` is a task, and `--hide` if it is a log."""
    if is_log(name):
        if hide:
            raise InputError(
                "--hide is for a task. Choose a log's state with --columns state=NAME,NAME."
            )
    elif given := [flag for flag, value in _values(flags).items() if value]:
        raise InputError(f"--{given[0].replace('_', '-')} is for a log, not {name}.")


def resolve(cell: _Cell) -> _Cell:
    """The cell of a log, less what applies only to a task."""
    # Only what looks like a path is watched for changes.
    is_bare = type(cell.env) is str and Path(cell.env).stem == cell.env
    return replace(cell, env=f"./{cell.env}" if is_bare else cell.env).without_unused()


def open_log(source: Any, flags: LogFlags, discount: float | None) -> Log:
    """Its `data` are the transitions, and `describe()` says which column took which role."""
    named: dict[str, str] = {}
    for pair in flags.columns:
        role, equals, names = pair.partition("=")
        role = role.strip().lower().replace("-", "_")
        if not equals or role in named:
            raise InputError(
                f"--columns takes each role once, as ROLE=NAME, and not {pair!r}. For several "
                "columns, write state=stock,backlog."
            )
        named[role] = names
    discount = USUAL_DISCOUNT if discount is None else discount
    return reader.open_log(source, discount=discount, **_values(flags) | {"columns": named})


def open_discrete_log(source: Any, flags: LogFlags, discount: float | None) -> Log:
    """Open a log, and treat fractional actions as discrete if they take only a few values."""
    data = (log := open_log(source, flags, discount)).data
    if data.bounds and not flags.actions and len(np.unique(data.actions, axis=0)) <= _FEW_ACTIONS:
        return open_log(source, replace(flags, actions="discrete"), discount)
    return log


def with_memory(data: Transitions, command: Any) -> tuple[Transitions, Any]:
    """The log with the command's `--memory`, and the wrapper, if any, that `--save` will store."""
    if (memory := parts.memory(command.memory)) is None:
        return data, None
    data, wrapper = memories.remember(data, memory, seed=command.first_seed)
    if command.save:
        wrapper.check_storable()
    return data, wrapper


def read(name: str, flags: LogFlags) -> tuple[Transitions, list[str]]:
    """The steps that the cells of a grid share, and sentences that say how they were read."""
    return _read(name, LogFlags(**_values(flags)))


@shared(2)
def _read(name: str, flags: LogFlags) -> tuple[Transitions, list[str]]:
    source = name.thing if isinstance(name, Given) else name
    if isinstance(source, Transitions):
        return source, []
    with warnings.catch_warnings(action="ignore", category=reader.PlanningDoubt):
        log = open_log(source, flags, None)
    return log.data, [*log.data._doubts.in_words(), *log.describe()]


def _values(flags: LogFlags) -> dict[str, Any]:
    return {each.name: getattr(flags, each.name) for each in fields(LogFlags)}
