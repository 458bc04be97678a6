"""Transitions from any kind of task."""

from typing import Any, Literal

from vemodels.environments.catalog import open_task
from vemodels.environments.collecting.held_actions import Hold
from vemodels.environments.collecting.walks import collect_in
from vemodels.records.pomdp import Memory
from vemodels.records.transitions import Transitions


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
    return collect_in(open_task(env), steps, seed, starts, memory, policy, hold, flatten)
