"""Recurrent PPO from start to end: seeds, checkpoints, progress, and stopping on NaN."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import VectorEnv

from vemodels._support import compiling
from vemodels._support.progress import Progress, silent
from vemodels._support.seeds import key, stream
from vemodels.environments.interfaces.dynamics import Dynamics, draw_keys
from vemodels.environments.interfaces.task import Task
from vemodels.environments.wrappers.hidden_coordinates import with_state_shown
from vemodels.errors import DivergedError, InputError, check_type, unknown
from vemodels.planners.ppo import checkpoints
from vemodels.planners.ppo.distributions import distribution_for
from vemodels.planners.ppo.learner import LOSSES, Learner
from vemodels.planners.ppo.methods import METHODS, Method, Rates
from vemodels.planners.ppo.network import AgentNetwork
from vemodels.planners.ppo.result import PPOResult
from vemodels.planners.ppo.settings import PROJECTED, MethodName, PPOSettings
from vemodels.planners.ppo.tasks import CompiledTask, HostTask
from vemodels.planners.ppo.updates import Draws, ReturnTally, Run
from vemodels.records.mdp import MDP
from vemodels.records.pomdp import POMDP
from vemodels.training.batches import stack

CHECKPOINT_SECONDS = 30.0
_DEFAULTS = PPOSettings()

# These are in the order of `Report.finite`, where a NaN in one causes NaNs in the next.
_CAUSES = (
    ("An observation", "Fix the task"),
    ("A reward", "Fix the task"),
    ("The loss", "Lower learning_rate, or standardize the observations"),
)


def recurrent_ppo(
    env: Dynamics | gymnasium.Env,
    method: MethodName = "gvd",
    *,
    seed: int = 0,
    settings: PPOSettings = _DEFAULTS,
    discount: float | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
) -> PPOResult:
    """Train one agent by PPO.

    After Schulman et al. (2017), https://arxiv.org/abs/1707.06347, and Koepernik et al. (2025),
    https://openreview.net/forum?id=IrpcqYhREq.

    Args:
        env: the task. `Dynamics`, or an unwrapped environment with `.dynamics`, runs wholly
            compiled. Any other with Discrete or Box actions is copied and stepped in Python.
        method: the agent's memory and auxiliary loss.
        seed: the random seed of the network, the actions and the task.
        settings: the number of steps and the hyperparameters.
        discount: γ. By default it is the environment's own, or else 0.99.
        checkpoint: a file to write every 30 seconds and at the end. If it exists, training resumes
            from it, and gives the same result as an uninterrupted run. If `steps` has been raised,
            training continues on the learning-rate schedule of the longer run.
        progress: a function that is called with the steps done and their total.

    Returns:
        The agent and its learning curve.
    """
    return recurrent_ppo_seeds(
        env,
        method,
        seeds=[seed],
        settings=settings,
        discount=discount,
        checkpoint=checkpoint,
        progress=progress,
    )[0]


def recurrent_ppo_seeds(
    env: Dynamics | gymnasium.Env,
    method: MethodName = "gvd",
    *,
    seeds: Sequence[int],
    settings: PPOSettings = _DEFAULTS,
    discount: float | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
) -> list[PPOResult]:
    """Run `recurrent_ppo` for each of `seeds`, and return a result for each.

    The other arguments are those of `recurrent_ppo`, and one `checkpoint` holds all the seeds. In a
    compiled environment the runs are vectorised.
    """
    check_type("settings", settings, PPOSettings, "PPOSettings")
    parts = choose_method(method, settings)
    if not len(seeds):
        raise InputError("Give at least one seed.")
    if isinstance(env, MDP | POMDP | VectorEnv):
        raise InputError(
            f"PPO needs Dynamics or a gymnasium.Env, not a {type(env).__name__}. For an MDP or a "
            "POMDP, pass tabular_dynamics(task)."
        )
    task, path = Task.of(env, discount), None if checkpoint is None else Path(checkpoint)
    task = with_state_shown(task) if parts.sees_state else task
    discount = task.discount
    if path and not path.parent.is_dir():
        raise InputError(f"The checkpoint's folder {path.parent} does not exist. Make it first.")
    resumed = checkpoints.read(path) if path and path.exists() else None
    task = checkpoints.with_first_time_limit(resumed, task) if resumed else task

    with compiling.float32():
        runner: CompiledTask | HostTask = (
            CompiledTask(task.dynamics, settings.steps)
            if task.dynamics
            else HostTask(task, len(seeds), settings.copies)
        )
        shares_layer = bool(resumed and checkpoints.shares_layer(resumed))
        learner = _learner(runner, parts, settings, shares_layer)
        runs = stack([_begin(runner, learner, seed) for seed in seeds])
        history = checkpoints.History([], [])
        identity = {"method": method, "seeds": tuple(map(int, seeds)), "discount": discount}
        identity |= {name: np.asarray(value).item() for name, value in asdict(settings).items()}
        identity["shares_layer"] = shares_layer
        probe = runner.probe() if path else {}
        if path and resumed:
            runs, history = checkpoints.restore(path, resumed, identity, probe, runs)
        saved_at = time.monotonic()
        for update in range(len(history.sums), settings.updates):
            draws = stack([_draw(learner, settings, seed, update) for seed in seeds])
            runs, report = runner.update(learner, runs, draws, Rates.at(update, settings, discount))
            done = (update + 1) * settings.update_steps
            _check_finite(np.asarray(report.finite), seeds, done, path)
            history.sums.append(np.asarray(report.sums))
            history.losses.append(np.asarray(report.losses))
            is_last = update + 1 == settings.updates
            if path and (is_last or time.monotonic() >= saved_at + CHECKPOINT_SECONDS):
                checkpoints.write(path, identity, probe, runs, history)
                saved_at = time.monotonic()
            progress(done, settings.updates * settings.update_steps)

    steps = settings.update_steps * np.arange(1, settings.updates + 1)
    states = jax.device_get(runs.learner)
    sums, losses = (np.stack(entries, -1).astype(float) for entries in history)
    return [
        PPOResult(
            steps,
            *sums[index],
            learner,
            jax.tree.map(itemgetter(index), states),
            runner.spaces,
            dict(zip(LOSSES, losses[index], strict=True)),
        )  # type: ignore[call-arg]
        for index in range(len(seeds))
    ]


def choose_method(name: str, settings: PPOSettings) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    if settings.pretrain_steps and not METHODS[name].successors:
        raise InputError(f"{name} learns nothing without rewards. Pre-train sf or gvd.")
    return METHODS[name]


def _learner(
    runner: CompiledTask | HostTask, method: Method, settings: PPOSettings, shares_layer: bool
) -> Learner:
    projects = settings.feature_type in PROJECTED
    network = AgentNetwork(
        method=method,
        distribution=distribution_for(runner.spaces),
        observation_size=runner.spaces.observations,
        hidden=settings.hidden,
        features=settings.features if projects else runner.spaces.observations,
        shares_layer=shares_layer,
    )
    return Learner(
        network=network,
        copies=settings.copies,
        observation_discounts=settings.observation_discounts,
        scale_rewards=settings.scale_rewards,
        standardize=settings.standardize,
        projects=projects,
    )


def _begin(runner: CompiledTask | HostTask, learner: Learner, seed: int) -> Run:
    return Run(
        learner.init(key(seed, "network"), key(seed, "features")),
        learner.network.blank(learner.copies),
        ReturnTally.blank(learner.copies),
        runner.begin(draw_keys(stream(seed, "first episodes"), learner.copies)),
    )


def _draw(learner: Learner, settings: PPOSettings, seed: int, update: int) -> Draws:
    # Each update has its own stream, so a checkpoint need not store a generator's state.
    random, shape = stream(seed, f"update {update}"), (settings.rollout_steps, settings.copies)
    orders = np.stack([random.permutation(settings.copies) for _ in range(settings.epochs)])
    return Draws(
        learner.network.distribution.noise(random, *shape),
        draw_keys(random, 2, *shape),
        orders.reshape(settings.epochs * settings.minibatches, -1),
    )


def _check_finite(finite: Any, seeds: Sequence[int], steps: int, path: Path | None) -> None:
    if not finite.all():
        index, cause = np.argwhere(~finite)[0]
        what, advice = _CAUSES[cause]
        kept = f" The last checkpoint, {path}, is kept." if path and path.exists() else ""
        raise DivergedError(
            f"{what} was NaN or infinite by step {steps:,} of seed {seeds[index]}. {advice}.{kept}"
        )
