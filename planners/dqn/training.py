"""Double DQN that acts in the true environment and learns from a model's predictions.

With a model, the replay holds (s, a, r̃, s̃′) in place of (s, a, r, s′). As in the paper, the
visited states stay the true ones, and by our choice so do the termination flags. Termination ends
the return; truncation bootstraps.
"""

from collections.abc import Sequence
from functools import partial

import gymnasium
import jax
from gymnasium.vector import VectorEnv

from vemodels._support.progress import Progress, silent
from vemodels.environments.gym.stepping import HostStepper
from vemodels.environments.interfaces.dynamics import Dynamics
from vemodels.environments.interfaces.task import Task
from vemodels.errors import InputError, check_discount, check_type
from vemodels.planners.dqn.arenas import Real
from vemodels.planners.dqn.compiled import Model, train_compiled, unlogged_actions
from vemodels.planners.dqn.on_host import train_on_host
from vemodels.planners.dqn.q_learning import DQNSettings, check_discrete
from vemodels.planners.dqn.result import DQNResult

_FAST = DQNSettings()


def double_dqn(
    env: Dynamics | gymnasium.Env | VectorEnv,
    model: Model | None = None,
    *,
    seed: int = 0,
    settings: DQNSettings = _FAST,
    discount: float | None = None,
    progress: Progress = silent,
) -> DQNResult:
    """Train on `env`, from `model`'s rewards and next states if there is one.

    After van Hasselt et al. (2016), https://arxiv.org/abs/1509.06461.

    Args:
        env: `Dynamics`, or an unwrapped environment with `.dynamics`, runs wholly compiled.
            Any other with Box observations and Discrete actions is stepped on the host, and
            may be a vector environment.
        model: None learns from the task itself.
        seed: of the random draws.
        settings: the budget and rates.
        discount: by default the model's, or else the environment's.
        progress: called with the steps done and their total.

    Returns:
        The policy and its learning curve.
    """
    return double_dqn_seeds(
        env, [model], seeds=[seed], settings=settings, discount=discount, progress=progress
    )[0]


def double_dqn_seeds(
    env: Dynamics | gymnasium.Env | VectorEnv,
    models: Sequence[Model | None] | None = None,
    *,
    seeds: Sequence[int],
    settings: DQNSettings = _FAST,
    discount: float | None = None,
    progress: Progress = silent,
) -> list[DQNResult]:
    """`double_dqn` for each seed and its model, vectorised where the environment is compiled.

    Args:
        env: as for `double_dqn`.
        models: one for each seed.
        seeds: one for each run.
        settings: the budget and rates.
        discount: by default the first model's, or else the environment's.
        progress: called with the steps done and their total.

    Returns:
        A result for each seed.
    """
    check_type("settings", settings, DQNSettings, "DQNSettings")
    models = [None] * len(seeds) if models is None else models
    if not len(models) == len(seeds) > 0:
        raise InputError(
            f"Give at least one seed and a model for each, not {len(seeds)} and {len(models)}."
        )
    task = Task.of(env)
    if discount is None:
        discount = getattr(models[0], "discount", task.discount)
    discount = check_discount(discount)
    check_discrete(task.spaces)
    if not task.spaces.vectors:
        raise InputError(
            f"DQN needs Box observations and Discrete actions, not "
            f"{task.spaces}. Wrap the environment, or choose another planner."
        )
    with jax.enable_x64(False):
        if task.dynamics:
            arena, unlogged = Real(task.dynamics), unlogged_actions(models)
            return train_compiled(
                arena, models, seeds, settings, discount, progress, unlogged=unlogged
            )
        total = len(seeds) * settings.rounds * settings.round_steps
        return [
            train_on_host(
                HostStepper(task.env, flat=True),
                model,
                seed,
                settings,
                discount,
                partial(_report_share, progress, index * total // len(seeds), total),
            )
            for index, (seed, model) in enumerate(zip(seeds, models, strict=True))
        ]


def _report_share(progress: Progress, earlier: int, total: int, done: int, _: int) -> None:
    progress(earlier + done, total)
