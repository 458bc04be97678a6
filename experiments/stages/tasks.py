"""The task that a command names, as its agent sees it. Cells share it, so leave it unchanged."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from gymnasium.wrappers import FlattenObservation, TimeLimit

from vemodels import environments
from vemodels._support.seeds import stream
from vemodels.data.episodes import check_order
from vemodels.data.spaces import leaves_of
from vemodels.data.transitions import Transitions
from vemodels.environments import catalog
from vemodels.environments.gym.copies import with_time_limit
from vemodels.environments.gym.spaces import is_from, spaces_of
from vemodels.environments.task import TABULAR_STEP_LIMIT, Task, open_task
from vemodels.errors import warn
from vemodels.experiments import parts
from vemodels.experiments.options import MemoryInTask
from vemodels.experiments.settings import Experiment, Outcome
from vemodels.experiments.sweeps.cell import opened, shared

_Cell = TypeVar("_Cell", bound=Experiment)


def named(name: str, discount: float | None, hide: tuple[int, ...] | None = None) -> Task:
    """The task that `name` stands for, less the coordinates that `--hide` takes away.

    Two names may stand for one rig, so the last environment is closed before the next is opened.
    """
    known = _by_discount(catalog.canonical(name))
    if discount not in known:
        opened.close()
        found = catalog.open_named(name, discount, opened)
        known[discount] = known[found.discount] = found
        if found.env is not None and not is_from(found.env, "vemodels"):  # Ours outlive `close`.
            opened.callback(known.clear)
    return _with_hidden(known[discount], hide) if hide else known[discount]


def resolve(cell: _Cell) -> _Cell:
    """The cell with the usual spelling of its task and memory, and the task's own discount."""
    if isinstance(cell, MemoryInTask) and cell.memory:
        cell = replace(cell, memory=parts.memory_name(cell.memory))
    name = catalog.canonical(cell.env)
    return replace(cell, env=name, discount=named(name, cell.discount).discount)


def seen_by(cell: MemoryInTask) -> Task:
    """The task under `--hide` and `--memory`. With `--model`, labels become one-hot vectors."""
    task = remembered(cell)[0]
    needs_vectors = getattr(cell, "model", None) or parts.learned_memory(cell.memory)
    return with_vectors(task) if needs_vectors else task


def remembered(cell: MemoryInTask) -> tuple[Task, Any]:
    """The task as an agent with the cell's memory sees it, and the memory's wrapper or None."""
    task = named(cell.env, cell.discount, cell.hide)
    if cell.memory is None or parts.learned_memory(cell.memory):
        return task, None
    return _with_memory(task, cell.memory)


def log_as_seen_by(cell: Any, log: Transitions) -> Transitions:
    """A log of the task, with the cell's memory, and as labels or one-hot vectors.

    Steps that were taken with another memory, or for another kind of model, then serve this cell.
    """
    from vemodels.memories.wrapper import remembered_as  # It loads JAX.
    from vemodels.planners.online.loop import in_task_numbering

    bare, (task, wrapper) = named(cell.env, cell.discount, cell.hide), remembered(cell)
    if parts.learned_memory(cell.memory):  # New states would hide the disorder, as truncations.
        check_order(log)
    log = _without_memory(log, bare)
    own = log.spaces.observations
    is_raw = own == sum(_sizes(bare)) if log.spaces.vectors else own <= bare.spaces.observations
    if wrapper and is_raw:
        log = remembered_as(wrapper, in_task_numbering(_with_indices(log, bare), bare), cell.seed)
    log = _with_indices(log, task)
    if log.spaces.vectors or task.spaces.vectors or not seen_by(cell).spaces.vectors:
        return log
    sizes = _sizes(task)
    entries = (np.unravel_index(each, sizes) for each in (log.states, log.next_states))
    one_hot = ([np.c_[x] == range(n) for x, n in zip(e, sizes, strict=True)] for e in entries)
    return log.with_states(*(np.hstack(each, dtype=np.float32) for each in one_hot))


def _without_memory(log: Transitions, bare: Task) -> Transitions:
    """A remembered state begins with the observation. Any other log is left as it is."""
    own, size = log.spaces, bare.spaces.observations
    if own.has_images or own.observations <= size or bare.spaces.vectors > own.vectors:
        return log
    both = np.stack([log.states, log.next_states])
    if not bare.spaces.vectors:
        digits = own.digits or sum((leaf.digits for leaf in leaves_of(own.layout)), ())
        if digits[:1] != ((0, size),):
            return log
        seen = both[..., :size].argmax(2) if own.vectors else both // (own.observations // size)
        return log.with_states(*seen, num_states=size)
    # Frames and the last action are copies from the step before, unlike another task's readings.
    actions = log.actions if own.bounds else np.eye(own.actions)[log.actions]
    before = {column.tobytes() for column in np.hstack([log.states, actions], dtype=np.float32).T}
    if any(column.tobytes() not in before for column in log.next_states.T[size:]):
        return log
    return log.with_states(*both[..., :size], columns=bare.spaces.columns)


def _with_indices(log: Transitions, task: Task) -> Transitions:
    """If a table can hold the task, its log with the task's index for each observation."""
    from vemodels.planners.online.loop import in_task_numbering

    if task.spaces.vectors or task.spaces.bounds:
        return log
    if log.spaces.vectors:
        sizes, both = _sizes(task), np.stack([log.states, log.next_states])
        if both.shape[2] != sum(sizes) or not np.isin(both, (0, 1)).all():
            return log
        entries = [part.argmax(2) for part in np.split(both, np.cumsum(sizes)[:-1], 2)]
        indices = np.ravel_multi_index(entries, sizes)
        log = log.with_states(*indices, num_states=task.spaces.observations)
    return in_task_numbering(log, task)


def _sizes(task: Task) -> list[int]:
    return [count for _, count in task.spaces.digits] or [task.spaces.observations]


def with_its_memory(cell: MemoryInTask, outcome: Outcome) -> Outcome:
    """The outcome, with a policy and a model that take the task's own observations."""
    if (wrapper := remembered(cell)[1]) is None:
        return outcome
    from vemodels.memories.wrapper import ModelWithMemory  # It loads JAX.

    policy = outcome.policy and wrapper.attach(outcome.policy)
    return outcome._replace(policy=policy, model=ModelWithMemory(wrapper, outcome.model))


@shared(8)
def with_vectors(task: Task) -> Task:
    if task.spaces.vectors:
        return task
    env = TimeLimit(task.env, task.step_limit) if task.mdp else task.env  # Its table is hidden.
    return replace(Task.of(FlattenObservation(env), task.discount), from_gymnasium=True)


@shared(16)
def for_ppo(task: Task, time_limit: int | None, hide: tuple[int, ...] | None) -> Any:
    """What PPO runs: `Dynamics`, or a Gymnasium environment."""
    env: Any
    if task.dynamics:
        env = replace(task.dynamics, step_limit=time_limit or task.step_limit)
    elif task.mdp:
        limit = time_limit or TABULAR_STEP_LIMIT
        env = environments.tabular_dynamics(task.source, step_limit=limit)
    else:
        env = with_time_limit(task.env, time_limit, opened) if time_limit else task.env
        spaces_of(env, vectors=True)  # It refuses what PPO cannot take.
    return environments.hide_coordinates(env, hide) if hide else env


def held_out_seed(seed: int) -> int:
    """With the seed itself, held-out steps would be the very steps that `run` fitted a model to."""
    return int(stream(seed, "held out").integers(2**31))


def score(
    task: Task, policy: Any, episodes: int | None = None, **how: Any
) -> environments.Evaluation:
    """As `evaluate`, with a note if a time limit left out a part of the discounted return."""
    played = environments.evaluate(task, policy, episodes, **how)
    if played.cut_share:
        is_short = len(played.returns) < (episodes or 100)
        warn(
            f"Scoring cut episodes at its cap of {played.max_episode_steps:,} steps, so their "
            "return stops there. cut_share gives their share, and --max-episode-steps sets the cap."
            + (" Unless you set it, scoring ends at the second cut." if is_short else "")
        )
    elif played.is_cut:
        warn(
            f"A time limit cut episodes after {played.cut_after:,} steps, so their return and "
            "discounted value stop there too. A model's own values ignore this limit."
        )
    return played


def cap_columns(played: environments.Evaluation | None) -> dict[str, Any]:
    """The cap on the scored episodes and the share that it cut, if there was one."""
    if played is None or played.max_episode_steps is None:
        return {}
    columns = {"max_episode_steps": played.max_episode_steps, "cut_share": played.cut_share}
    return columns | {"scored_episodes": len(played.returns)}


def score_random(task: Task, episodes: int | None = None, **how: Any) -> environments.Evaluation:
    from vemodels.policies import UniformPolicy

    return environments.evaluate(task, UniformPolicy(spaces=task.spaces), episodes, **how)


@shared(8)
def _by_discount(name: str) -> dict[float | None, Task]:
    return {}


@shared(8)
def _with_hidden(whole: Task, hide: tuple[int, ...]) -> Task:
    """A table's observations become one-hot, as in `ppo`."""
    env, remake = whole.dynamics or whole.env, whole.remake
    if whole.mdp and not whole.dynamics:
        env = environments.tabular_dynamics(whole.source)
    seen = open_task(environments.hide_coordinates(env, hide), whole.discount)
    if seen.dynamics or not remake:
        return seen
    return replace(seen, remake=lambda: environments.hide_coordinates(remake(), hide))


@shared(8)
def _with_memory(bare: Task, memory: str) -> tuple[Task, Any]:
    from vemodels.memories.kinds import Nothing  # It loads JAX.

    env, wrapper = environments.with_memory(bare, parts.memory(memory) or Nothing())
    return open_task(env), wrapper
