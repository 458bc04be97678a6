"""The planner `dqn`, as the commands call it."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from vemodels._support.progress import Progress
from vemodels.environments.interfaces.task import Task
from vemodels.planners.dqn.arenas import Imagined
from vemodels.planners.dqn.compiled import train_compiled, unlogged_actions
from vemodels.planners.dqn.q_learning import DQNSettings, check_discrete
from vemodels.planners.dqn.result import learning_curve
from vemodels.planners.dqn.training import double_dqn
from vemodels.planners.planned import Planned
from vemodels.planners.worlds import as_world, with_logged_states

_STARTS = 10_000


def dqn(
    model: Any,
    *,
    task: Task | None,
    discount: float,
    earlier: Any,
    settings: DQNSettings,
    seed: int,
    progress: Progress,
) -> Planned:
    """It acts in the task, and so scores itself. Given none, it acts in the model alone."""
    if task is not None:
        stepped = task.dynamics or task.env
        result = double_dqn(
            stepped, model, seed=seed, settings=settings, discount=discount, progress=progress
        )
        return Planned(result.agent, result.value, learning_curve(result, settings.steps))
    world, coverage = with_logged_states(as_world(model), None, seed)
    members, spaces = world.members, world.spaces
    check_discrete(spaces)
    starts = np.resize(coverage.states, (_STARTS, spaces.observations))  # One shape for every log.
    arena = Imagined(world, starts, members, spaces.actions, discount)
    with jax.enable_x64(False):
        start, unlogged = earlier and earlier.agent.params, unlogged_actions([model])
        (result,) = train_compiled(
            arena, [None], [seed], settings, discount, progress, start, unlogged
        )
    return Planned(replace(result.agent, spaces=spaces))
