"""Double DQN that acts in the true environment and learns from a model's predictions.

With a model, the replay holds (s, a, r̃, s̃′) in place of (s, a, r, s′). As in the paper, the
visited states stay the true ones, and by our choice so do the termination flags. Termination ends
the return; truncation bootstraps.
"""

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from vemodels._support import compiling
from vemodels._support.progress import Progress, silent
from vemodels.environments.dynamics import Dynamics
from vemodels.environments.task import Task
from vemodels.errors import InputError, check_discount, check_type
from vemodels.planners.dqn.arenas import ImaginedTask, RealTask, unlogged_actions, worlds_of
from vemodels.planners.dqn.compiled import train_compiled
from vemodels.planners.dqn.on_host import train_on_host
from vemodels.planners.dqn.policy import QPolicy
from vemodels.planners.dqn.q_learning import DQNSettings, check_discrete
from vemodels.planners.dqn.result import DQNResult, learning_curve
from vemodels.planners.planned import Planned
from vemodels.planners.worlds import as_world, with_logged_states
from vemodels.policies import restricted, unrestricted

_DEFAULTS = DQNSettings()
_STARTS = 10_000  # Logged states are resized to this many, so that all logs share compiled code.


def double_dqn(
    env: Dynamics | gymnasium.Env | VectorEnv,
    model: Any = None,
    *,
    seed: int = 0,
    settings: DQNSettings = _DEFAULTS,
    discount: float | None = None,
    progress: Progress = silent,
) -> DQNResult:
    """Train double DQN in `env`, on the rewards and next states that `model` predicts if given.

    After van Hasselt et al. (2016), https://arxiv.org/abs/1509.06461.

    Args:
        env: the task. `Dynamics`, or an unwrapped environment with `.dynamics`, runs wholly
            compiled. Any other environment, including a vector environment, is stepped in Python
            and needs Box observations and Discrete actions.
        model: a fitted model or a `World`, or None to learn from the task itself. If it has an
            encoder, the Q-network sees its states. If it has a `predictor`, a pure function from
            states and actions to mean next states and rewards, that is used in place of `step`.
        seed: the random seed of the network, the exploration and the task.
        settings: the number of steps and the hyperparameters.
        discount: γ. By default it is the model's, or else the environment's.
        progress: a function that is called with the steps done and their total.

    Returns:
        The policy and its learning curve.
    """
    return double_dqn_seeds(
        env, [model], seeds=[seed], settings=settings, discount=discount, progress=progress
    )[0]


def double_dqn_seeds(
    env: Dynamics | gymnasium.Env | VectorEnv,
    models: Sequence[Any] | None = None,
    *,
    seeds: Sequence[int],
    settings: DQNSettings = _DEFAULTS,
    discount: float | None = None,
    progress: Progress = silent,
) -> list[DQNResult]:
    """Run `double_dqn` for each of `seeds`, and return a result for each.

    `models` holds one model for each seed, and the default discount is the first model's. The other
    arguments are those of `double_dqn`. In a compiled environment the runs are vectorised.
    """
    check_type("settings", settings, DQNSettings, "DQNSettings")
    models = [None] * len(seeds) if models is None else models
    if not len(models) == len(seeds) > 0:
        raise InputError(
            f"Give at least one seed and a model for each, not {len(seeds)} and {len(models)}."
        )
    task = Task.of(env)
    check_discrete(task.spaces)
    if not task.spaces.vectors:
        raise InputError(
            f"DQN needs Box observations and Discrete actions, not {task.spaces}. Wrap the "
            "environment, or choose another planner."
        )
    worlds = worlds_of(models, task.spaces)
    if discount is None:
        first = models[0] if "predictor" in dir(models[0]) else worlds[0]
        discount = getattr(first, "discount", task.discount)
    discount = check_discount(discount)
    with compiling.float32():
        if task.dynamics:
            arena, unlogged = RealTask(task.dynamics), unlogged_actions(models)
            return train_compiled(arena, worlds, unlogged, seeds, settings, discount, progress)
        total = len(seeds) * settings.rounds * settings.round_steps
        return [
            train_on_host(
                task.copies(flat=True, limit=inf),
                worlds[index],
                unlogged_actions([models[index]]),
                seed,
                settings,
                discount,
                partial(_report_share, progress, index * total // len(seeds), total),
            )
            for index, seed in enumerate(seeds)
        ]


def _report_share(progress: Progress, earlier: int, total: int, done: int, _: int) -> None:
    progress(earlier + done, total)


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
    """The planner `dqn`. It acts and is scored in the task. With no task, it acts in the model."""
    if task is not None:
        stepped = task.dynamics or task.env
        result = double_dqn(
            stepped, model, seed=seed, settings=settings, discount=discount, progress=progress
        )
        return Planned(result.agent, result.value, learning_curve(result, settings.steps))
    world, coverage = with_logged_states(as_world(model), None, seed)
    check_discrete(world.spaces)
    arena = ImaginedTask(
        world, np.resize(coverage.states, (_STARTS, coverage.states.shape[1])), discount
    )
    with compiling.float32():
        start, unlogged = earlier and unrestricted(earlier.agent).params, unlogged_actions([model])
        (result,) = train_compiled(
            arena, [None], unlogged, [seed], settings, discount, progress, start
        )
    encoder, params = world if world.has("encode") else None, result.policy.params
    agent = QPolicy(spaces=world.spaces, params=params, hold=settings.hold, encoder=encoder)
    return Planned(restricted(agent, coverage.support))
