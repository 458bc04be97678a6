"""Transitions from any kind of task."""

from typing import Any, Literal

from vemodels.data.transitions import Transitions
from vemodels.environments.catalog import open_task
from vemodels.environments.collecting.held_actions import Hold
from vemodels.environments.collecting.walks import collect_in
from vemodels.tabular.pomdp import Memory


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
    return collect_in(open_task(env), steps, seed, starts, memory, policy, hold, flatten)
