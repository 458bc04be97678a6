"""Transitions from any kind of task, each by the fastest way that it allows."""

from collections import defaultdict
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from vemodels._support.seeds import stream
from vemodels.data.replay import Recorder
from vemodels.data.spaces import check_room
from vemodels.data.transitions import Transitions
from vemodels.environments.actors import Hold, checked_policy, random_actions, run_on_host
from vemodels.environments.samplers import sample_mdp, sample_pomdp
from vemodels.environments.task import Task, open_task, steps_a_task
from vemodels.errors import InputError, check_count, check_type, unknown
from vemodels.tabular.pomdp import Memory

MAX_STEPS = 100_000_000
_STEPS_A_COPY = 10_000


@steps_a_task
def collect(
    env: Any,
    steps: int,
    *,
    seed: int = 0,
    starts: Literal["spread", "task"] | None = None,
    memory: Memory | None = None,
    policy: Any = None,
    hold: Hold = 1,
    flatten: bool = True,
) -> Transitions:
    """Act in a task, and record what happens.

    Args:
        env: anything that `as_task` takes.
        steps: the number of transitions.
        seed: the random seed of the task and the actions.
        starts: where episodes begin. "task" uses the task's own start states. "spread" covers the
            states evenly: a tabular task restarts from a uniform state every 10 steps. "spread" is
            the default for random actions, wherever the task allows it.
        memory: the memory of a random agent in a POMDP. The states are z = (o, m), and each step
            truncates its episode with probability 1 − γ, so the data tends to the effective MDP.
        policy: a `Policy`, or a function from an observation to an action, as in `evaluate`.
            By default actions are uniformly random.
        hold: the number of steps for which each random action is repeated, in a task with vector
            observations. "varied" draws each length from 1 to 32, with a heavy tail.
        flatten: whether a `policy` that is a function gets flat observations, as in `evaluate`.

    Returns:
        The steps, episode by episode.

    Examples:
        >>> from vemodels.environments import FourRooms, collect
        >>> data = collect(FourRooms(), 1000)
        >>> len(data), data.num_states, data.num_actions
        (1000, 68, 4)
    """
    task = open_task(env)
    check_type("memory", memory, Memory | None, "a Memory")
    if check_count("steps", steps) > MAX_STEPS:
        raise InputError(f"{steps:,} transitions is past the limit of {MAX_STEPS:,}.")
    if starts not in (None, "spread", "task"):
        raise unknown("starts", starts, ["spread", "task"])
    if hold != "varied":
        check_count("hold", hold)
    if hold != 1 and (policy is not None or task.mdp):
        raise InputError("Only random actions in a task with no table can be held. Leave out hold.")
    check_room(task.spaces, steps)
    is_compiled = task.dynamics and not callable(policy)
    spread = starts == "spread" if starts else policy is None and can_spread(task)
    if spread and not (can_spread(task) and (policy is None or is_compiled)):
        raise InputError('This task can begin only at its own starts, so starts must be "task".')

    rng = stream(seed, "data")
    if policy is None and (pomdp := task.pomdp):
        return sample_pomdp(pomdp, memory or Memory.blank(pomdp), steps, rng)
    if memory is not None:
        raise InputError("A memory needs a POMDP and no policy. Pass POMDP.from_mdp(env.mdp).")
    if not (policy is None or callable(policy)):
        policy = checked_policy(policy, task.spaces)
    if is_compiled:
        return _collect_compiled(task.dynamics, steps, rng, policy, hold, spread)
    if policy is None and task.mdp:
        return sample_mdp(task.source, steps, rng, spread=spread)
    return _collect_on_host(task, steps, rng, policy, hold, flatten)


def can_spread(task: Task) -> bool:
    """Whether episodes can begin anywhere. A random policy seldom gets far from the start."""
    if task.dynamics:
        return task.dynamics.spread_reset is not None
    return bool(task.mdp and not task.build_pomdp)


def _collect_on_host(
    task: Task, steps: int, rng: np.random.Generator, policy: Any, hold: Hold, flatten: bool
) -> Transitions:
    copies, rollout = run_on_host(task, policy, rng, hold, flatten)
    share = steps // copies.count + 1
    # The copies of a vector environment take turns, so each has a log of its own.
    logs: dict[int, Recorder] = defaultdict(lambda: Recorder(copies.spaces, task.discount, share))
    for copy, step in islice(rollout, steps):
        logs[copy].add(*step)
    first, *others = (logs[copy].data for copy in sorted(logs))
    return first.join(*others) if others else first


def _collect_compiled(
    dynamics: Any, steps: int, rng: np.random.Generator, policy: Any, hold: Hold, spread: bool
) -> Transitions:
    # Other tasks are spared loading JAX.
    from vemodels._support import compiling
    from vemodels.environments.dynamics import begin, draw_keys, replay_actions, run_policy

    if spread:
        dynamics = replace(dynamics, reset=dynamics.spread_reset)
    copies = -(-steps // _STEPS_A_COPY)
    shape = -(-steps // copies), copies
    if policy is None:
        actions = rng.integers(dynamics.num_actions, size=shape)
        if hold != 1:
            held = random_actions(dynamics.spaces, hold, rng)
            actions = np.fromiter(held, int, actions.size).reshape(copies, -1).T
        with compiling.float32():
            episodes = begin(dynamics, draw_keys(rng, copies))
            seen = replay_actions(dynamics, episodes, actions, draw_keys(rng, 2, *shape))
    else:
        seen = next(run_policy(dynamics, policy, rng, *shape))
    columns = [np.array(column) for column in seen]
    columns[-1][-1] |= ~columns[-2][-1]  # Each copy's last step is truncated, unless it terminated.
    return Transitions(
        *(np.concatenate(column.swapaxes(0, 1))[:steps] for column in columns),
        num_actions=dynamics.num_actions,
        discount=dynamics.discount,
        is_offline=False,
    )
