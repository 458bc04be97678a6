"""One cell of `discrepancy`: the Markov test on samples, and `exact.py` where there is a table."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vemodels._support import registry
from vemodels._support.progress import Progress
from vemodels.data.episodes import check_order
from vemodels.data.transitions import Transitions
from vemodels.environments.collection import collect
from vemodels.environments.task import Task, open_task
from vemodels.errors import InputError, unknown
from vemodels.experiments.commands.discrepancy import exact
from vemodels.experiments.commands.discrepancy.settings import USUAL_TRANSITIONS, Discrepancy
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.results import findings
from vemodels.experiments.stages import memories
from vemodels.experiments.stages.logs import HIDE_NEEDS_A_TASK
from vemodels.experiments.stages.pomdps import pomdp_of
from vemodels.experiments.stages.shared_sources import with_hidden
from vemodels.experiments.sweeps.sharing import shared, task
from vemodels.markov.test import markov_test
from vemodels.storage.archive import load


def resolve(cell: Discrepancy) -> Discrepancy:
    if not cell.is_exact:
        cell = cell.without_unused()
    else:
        exact.check(cell)
        if not (cell.transitions or cell.memory):
            return cell
    _policy(cell)
    cell = replace(cell, memory=memories.canonical(cell.memory or memories.NONE))
    _check_fits(cell, _stepped(cell).spaces)
    return cell.with_defaults(transitions=USUAL_TRANSITIONS)


def resolve_for_log(cell: Discrepancy) -> Discrepancy:
    if cell.hide:
        raise InputError(HIDE_NEEDS_A_TASK)
    cell = replace(cell.without_unused(), memory=memories.canonical(cell.memory or memories.NONE))
    data = cell.log()[0]
    check_order(data)
    _check_fits(cell, data.spaces, data.labels)
    return cell


def measure(cell: Discrepancy, progress: Progress) -> Outcome:
    closed = exact.measure(cell) if cell.is_exact else Outcome({})
    tested = _test(cell) if cell.memory else Outcome({})
    return Outcome({**closed.measures, **tested.measures}, {**closed.details, **tested.details})


def _test(cell: Discrepancy) -> Outcome:
    if cell.transitions is None:
        data, about = cell.log()
    else:
        data, about = _collected(replace(cell, memory=None)), []
    test = markov_test(data, memories.memory_named(cell.memory), seed=cell.seed)
    names = _place_names(cell) if cell.transitions else str
    return Outcome(findings.columns_of(test), findings.details_of(test, names) | {"log": about})


def _check_fits(cell: Discrepancy, *description: Any) -> None:
    if (memory := memories.memory_named(cell.memory)) is not None:
        from vemodels.memories.kinds import as_candidate  # Loads JAX.

        as_candidate(memory, *description)


def _stepped(cell: Discrepancy) -> Task:
    if cell.is_exact:
        return open_task(pomdp_of(cell.env, cell.discount, cell.show_rewards))
    return with_hidden(task(cell.env, cell.discount), cell.hide)


@shared(2)
def _collected(cell: Discrepancy) -> Transitions:
    """Every candidate memory is tested on the same steps."""
    steps, policy = cell.transitions or 0, _policy(cell)
    return collect(_stepped(cell), steps, seed=cell.seed, starts="task", policy=policy)


def _policy(cell: Discrepancy) -> Any:
    """The policy to sample with, or None for uniformly random actions."""
    name = cell.policy
    if cell.is_exact or name.lower() in ("random", "uniform"):
        return None
    if registry.is_users(name):
        return registry.load(name)
    if not Path(name).is_file():
        raise unknown("policy", name, ["random", "uniform"], also="give a saved policy's file")
    return load(name)


def _place_names(cell: Discrepancy) -> Callable[[str], str]:
    """A collected step knows its observation or coordinate by number alone."""
    if cell.is_exact:
        names = pomdp_of(cell.env, cell.discount, cell.show_rewards).observation_names
        return lambda index: names[int(index)]
    spaces, hidden = _stepped(cell).spaces, set(cell.hide or ())
    if spaces.vectors:
        shown = [n for n in range(spaces.observations + len(hidden)) if n not in hidden]
        renamed = {f"coordinate {n}": f"coordinate {own}" for n, own in enumerate(shown)}
        return lambda place: renamed.get(place, place)
    firsts, sizes = zip(*spaces.digits, strict=True)
    return lambda index: " ".join(map(str, np.add(np.unravel_index(int(index), sizes), firsts)))
