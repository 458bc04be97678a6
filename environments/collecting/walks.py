"""Choosing how to walk through a task that has been opened, for `collect`."""

from typing import Any

from vemodels.data.spaces import check_room
from vemodels.data.transitions import Transitions
from vemodels.environments.collecting import host_walks
from vemodels.environments.collecting.held_actions import Hold
from vemodels.environments.collecting.observed_walks import collect_observed
from vemodels.environments.collecting.tabular_walks import collect_tabular
from vemodels.environments.interfaces.task import Task
from vemodels.errors import InputError, check_count, check_type, unknown
from vemodels.tabular.pomdp import Memory

MAX_STEPS = 100_000_000


def collect_in(
    task: Task,
    steps: int,
    seed: int,
    starts: str | None = None,
    memory: Memory | None = None,
    policy: Any = None,
    hold: Hold = 1,
    flatten: bool | None = None,
) -> Transitions:
    check_type("memory", memory, Memory | None, "a Memory")
    if check_count("steps", steps) > MAX_STEPS:
        raise InputError(f"{steps:,} transitions is past the limit of {MAX_STEPS:,}.")
    if starts not in (None, "spread", "task"):
        raise unknown("starts", starts, ["spread", "task"])
    if hold != "varied":
        check_count("hold", hold)
    if hold != 1 and (policy is not None or task.mdp or task.build_pomdp):
        raise InputError("Only random actions in a task with no table can be held. Leave out hold.")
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
