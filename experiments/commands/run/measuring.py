"""`run` is one pipeline for tables and another for vectors."""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from vemodels._support.progress import Progress
from vemodels.environments.catalog import canonical
from vemodels.environments.task import Task
from vemodels.errors import InputError, check_horizon
from vemodels.experiments.commands.run.settings import Run
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.sweeps import sharing


def default_axes(name: str, discount: float | None) -> Mapping[str, Any]:
    task = sharing.task(canonical(name), discount)
    return {"loss": ["mle", "ve"], **_pipeline(task).default_axes(task)}


def resolve(cell: Run) -> Run:
    task = cell.task()
    under = " under --memory" if cell.memory else " under --hide" * bool(cell.hide)
    for name in ("discrepancies", "other_goals"):
        if getattr(cell, name) and not task.mdp:
            raise InputError(f"{cell.env} has no exact table{under}, so leave out {name}.")
    if cell.assess or cell.horizon:
        cell = cell.with_defaults(assess=True, horizon=5)
        check_horizon(cell.horizon)
    cell = cell.with_defaults(**task.defaults_for("run", cell.protocol))
    return _pipeline(task).resolve(cell, task)


def measure(cell: Run, progress: Progress) -> Outcome:
    return _pipeline(cell.task()).measure(cell, progress)


def _pipeline(task: Task) -> ModuleType:
    is_tabular = task.mdp or not task.spaces.vectors
    return import_module(f"{__package__}.{'tabular' if is_tabular else 'neural'}")
