"""A log that the cells of a grid read once, and a task that they wrap once."""

import warnings
from dataclasses import replace
from typing import Any

from gymnasium.wrappers import FlattenObservation

from vemodels._support.registry import Given
from vemodels.data.transitions import Transitions
from vemodels.environments.readers.logs.reader import PlanningDoubt
from vemodels.environments.task import USUAL_DISCOUNT, Task, open_task
from vemodels.environments.wrappers.hidden_coordinates import hide_coordinates
from vemodels.experiments.stages.logs import LogFlags
from vemodels.experiments.stages.memories import memory_named
from vemodels.experiments.sweeps.sharing import shared, task


@shared(2)
def read(name: str, flags: LogFlags) -> tuple[Transitions, list[str]]:
    source: Any = name.thing if isinstance(name, Given) else name
    if isinstance(source, Transitions):
        return source, []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PlanningDoubt)
        log = flags.open_log(source, USUAL_DISCOUNT)
    return log.data, [*log.data._doubts.in_words(), *log.describe()]


def remembered_task(
    name: str, discount: float | None, hide: tuple[int, ...] | None, memory: str | None
) -> tuple[Task, Any]:
    """The task as an agent with that memory sees it, and its `Recall` or None."""
    seen = with_hidden(task(name, discount), hide)
    return (seen, None) if memory is None else _wrapped(seen, memory)


@shared(8)
def with_hidden(whole: Task, hide: tuple[int, ...] | None) -> Task:
    """What `--hide` leaves of a task. A table's observations become one-hot, as in `ppo`."""
    if not hide:
        return whole
    env, remake = whole.dynamics or whole.env, whole.remake
    if whole.mdp and not whole.dynamics:
        from vemodels.environments.wrappers.tabular_dynamics import tabular_dynamics  # Loads JAX.

        env = tabular_dynamics(whole.source)
    seen = open_task(hide_coordinates(env, hide), whole.discount)
    if seen.dynamics or not remake:
        return seen
    return replace(seen, remake=lambda: hide_coordinates(remake(), hide))


@shared(8)
def with_vectors(task: Task) -> Task:
    if task.spaces.vectors:
        return task
    return replace(Task.of(FlattenObservation(task.env), task.discount), from_gymnasium=True)


@shared(8)
def _wrapped(bare: Task, memory: str) -> tuple[Task, Any]:
    from vemodels.environments.wrappers.memory import with_memory  # Loads JAX.
    from vemodels.memories.kinds import Nothing

    env, recall = with_memory(bare, memory_named(memory) or Nothing())
    return open_task(env), recall
