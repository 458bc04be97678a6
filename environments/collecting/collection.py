"""Transitions from any kind of task."""

from typing import Any, Literal

from vemodels.environments.catalog import open_task
from vemodels.environments.collecting import host_walks
from vemodels.environments.collecting.held_actions import Hold, check_hold
from vemodels.environments.collecting.observed_walks import collect_observed
from vemodels.environments.collecting.tabular_walks import collect_tabular
from vemodels.environments.interfaces.task import Task
from vemodels.errors import InputError, check_count, check_type, unknown
from vemodels.records.pomdp import Memory
from vemodels.records.recorder import check_room
from vemodels.records.transitions import Transitions

MAX_STEPS = 100_000_000


def collect(
    env: Any,
    steps: int,
    *,
    seed: int = 0,
    starts: Literal["spread", "task"] | None = None,
    memory: Memory | None = None,
    policy: Any = None,
    hold: Hold = 1,
    flatten: bool | None = None,
) -> Transitions:
    """Act in a task, and record what happens.

    Args:
        env: anything that `as_task` takes.
        steps: how many transitions.
        seed: of the task and the actions.
        starts: "task" begins episodes at the task's own starts. "spread" covers the states
            evenly: a tabular task restarts from a uniform state every 10 steps. It is the default
            for random actions, wherever the task allows it.
        memory: what a random agent carries in a POMDP. The states are z = (o, m), and episodes
            are cut with probability 1 − γ after each step, so the data tends to the effective MDP.
        policy: a `Policy`, or a function from an observation to an action, as in `evaluate`.
            By default actions are uniformly random.
        hold: the steps for which each random action is held, in a task with vector observations.
            "varied" draws each length from 1 to 32, with a heavy tail.
        flatten: for a function, as in `evaluate`.

    Returns:
        The steps, episode by episode.
    """
    check_type("memory", memory, Memory | None, "a Memory")
    if check_count("steps", steps) > MAX_STEPS:
        raise InputError(f"{steps:,} transitions is past the limit of {MAX_STEPS:,}.")
    if starts not in (None, "spread", "task"):
        raise unknown("starts", starts, ["spread", "task"])
    task = open_task(env)
    check_hold("hold", hold)
    if hold != 1 and (policy is not None or task.mdp or task.build_pomdp):
        raise InputError("Only random actions in a task without a table are held. Leave out hold.")
    check_room(task.spaces, steps)
    is_compiled = task.dynamics and not callable(policy)
    spread = starts == "spread" if starts else policy is None and can_spread(task)
    if spread and not (can_spread(task) and (policy is None or is_compiled)):
        raise InputError('This task can begin only at its own starts, so starts must be "task".')
    if policy is None and (pomdp := task.pomdp):
        return collect_observed(pomdp, memory or Memory.blank(pomdp), steps, seed)
    if memory is not None:
        raise InputError("A memory needs a POMDP and no policy. Pass POMDP.from_mdp(env.mdp).")
    if task.dynamics and is_compiled:
        from vemodels.environments.collecting.compiled_walks import collect_dynamics  # Loads JAX.

        return collect_dynamics(task.dynamics, steps, seed, spread=spread, policy=policy, hold=hold)
    if policy is None and task.mdp:
        return collect_tabular(task.source, steps, seed, spread=spread)
    return host_walks.collect_on_host(task, steps, seed, policy, hold, flatten)


def can_spread(task: Task) -> bool:
    if task.dynamics:
        return task.dynamics.spread_reset is not None
    return bool(task.mdp and not task.build_pomdp)
