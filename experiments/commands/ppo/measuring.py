"""One cell of `ppo`: open the task, fill in its settings, train, and keep the curves."""

import hashlib
import shutil
from dataclasses import fields, replace
from math import isnan
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from vemodels._support.progress import Progress
from vemodels.environments.gym.copies import with_time_limit
from vemodels.environments.gym.spaces import spaces_of
from vemodels.environments.task import TABULAR_STEP_LIMIT, Task
from vemodels.environments.wrappers.hidden_coordinates import hide_coordinates, with_state_shown
from vemodels.environments.wrappers.tabular_dynamics import tabular_dynamics
from vemodels.errors import CheckpointError, InputError
from vemodels.experiments.commands.ppo.settings import PPO
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.sweeps import sharing
from vemodels.experiments.sweeps.sharing import shared
from vemodels.planners.ppo.settings import PROJECTED, PPOSettings, choose_method
from vemodels.planners.ppo.trainer import PPOResult, recurrent_ppo
from vemodels.storage.files import replacing

_SETTINGS = [setting.name for setting in fields(PPOSettings)]
_FOR_SUCCESSORS = ["successor_weight", "features", "feature_type", "observation_discounts"]
_VECTORS = PPOSettings(steps=300_000, hidden=64, entropy_weight=0.01, standardize=True)
_CONTINUOUS = replace(_VECTORS, steps=100_000, copies=8, learning_rate=1e-3, entropy_weight=0.0)


def resolve(cell: PPO) -> PPO:
    """Fill in the task's defaults, and blank what the method ignores so that such cells merge."""
    task = sharing.task(cell.env, cell.discount)
    seen = Task.of(_training_env(task, cell.time_limit, cell.hide))
    settings = replace(_default_settings(task, cell.protocol), **_own_settings(cell))
    method = choose_method(cell.method, settings)
    if method.sees_state:
        with_state_shown(seen)
    ends = [*(cell.continue_from or ()), settings.steps]
    if ends != sorted(set(ends)) or ends[0] < settings.pretrain_steps:
        raise InputError(
            f"continue_from and steps must increase, starting at pretrain_steps or more, but they "
            f"are {ends}. Raise steps, or fix continue_from."
        )
    spaces = seen.dynamics.spaces if seen.dynamics else spaces_of(seen.env, vectors=True)
    settings = replace(settings, **settings.default_weights(method, spaces.observations))
    unused = _FOR_SUCCESSORS * (not method.successors)
    unused += ["features"] * (settings.feature_type not in PROJECTED)
    unused += ["second_lambda"] * (method.critics == 1 and not method.successors)
    unused += ["discrepancy_weight"] * (not method.discrepancy)
    chosen: dict[str, Any] = vars(settings) | dict.fromkeys(unused)
    return replace(
        cell, time_limit=seen.step_limit, continue_from=cell.continue_from or None, **chosen
    )


def measure(cell: PPO, progress: Progress, checkpoint: Path | None) -> Outcome:
    if cell.continue_from and not checkpoint:
        with TemporaryDirectory() as out:
            Path(out, "cells").mkdir()
            return measure(cell, progress, Path(out, "cells", "run.npz"))
    result = _train(cell, progress, checkpoint)
    if checkpoint:
        _copy(checkpoint, _final_checkpoint(cell, checkpoint))
    if isnan(result.value):
        raise InputError(
            "No episode ended, so there is no return. Raise steps, or lower time_limit."
        )
    (steps, returns), (_, discounted) = result.curve(), result.curve(discounted=True)
    curves = {"value": returns, "discounted_value": discounted}
    # An update belongs to the point of the curve at which its span ends.
    spans = np.searchsorted(steps, result.steps)
    for name, losses in result.losses.items():
        if not np.isnan(losses).all():
            curves[name] = np.bincount(spans, losses) / np.bincount(spans)
    details = {
        name: [None if isnan(point) else float(f"{point:.4g}") for point in curve]
        for name, curve in curves.items()
    }
    episodes = np.bincount(spans, result.episodes).astype(int)
    measures = {"value": result.value, "discounted_value": result.discounted_value}
    return Outcome(measures, details | {"steps": steps, "episodes": episodes}, result.agent)


def _train(cell: PPO, progress: Progress, checkpoint: Path | None) -> PPOResult:
    if checkpoint and cell.continue_from and not checkpoint.exists():
        # A run that is not stored is made first, so the numbers depend on the settings alone.
        *others, last = cell.continue_from
        earlier = replace(cell, steps=last, continue_from=tuple(others) or None)
        stored = _final_checkpoint(earlier, checkpoint)
        try:
            _train(earlier, progress, stored)
        except CheckpointError as error:  # It is not this cell's own, which a sweep sets aside.
            raise InputError(f"Cannot continue from {last:,} steps: {error}") from error
        _copy(stored, checkpoint)
    return recurrent_ppo(
        _training_env(sharing.task(cell.env, cell.discount), cell.time_limit, cell.hide),
        cell.method,
        seed=cell.seed,
        settings=PPOSettings(**_own_settings(cell)),
        discount=cell.discount,
        checkpoint=checkpoint,
        progress=progress,
    )


def _final_checkpoint(cell: PPO, checkpoint: Path) -> Path:
    """Where the cell's last checkpoint stays, in a folder beside that of `checkpoint`."""
    names = "env", "discount", "hide", "time_limit", "method", "seed", "continue_from"
    own = [getattr(cell, name) for name in names], sorted(_own_settings(cell).items())
    folder = checkpoint.parents[1] / "checkpoints"
    folder.mkdir(exist_ok=True)
    return folder / f"{hashlib.sha256(repr(own).encode()).hexdigest()[:24]}.npz"


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, replacing(target) as file:
        shutil.copyfileobj(original, file)


def _own_settings(cell: PPO) -> dict[str, Any]:
    return {name: value for name in _SETTINGS if (value := getattr(cell, name)) is not None}


@shared(16)
def _training_env(task: Task, time_limit: int | None, hide: tuple[int, ...] | None) -> Any:
    """What PPO runs: `Dynamics`, or a Gymnasium environment."""
    env: Any
    if task.dynamics:
        env = replace(task.dynamics, step_limit=time_limit or task.step_limit)
    elif task.mdp:
        env = tabular_dynamics(task.source, step_limit=time_limit or TABULAR_STEP_LIMIT)
    else:
        env = with_time_limit(task.env, time_limit) if time_limit else task.env
        spaces_of(env, vectors=True)  # It refuses what PPO cannot take.
    return hide_coordinates(env, hide) if hide else env


def _default_settings(task: Task, protocol: str) -> PPOSettings:
    if own := task.defaults_for("ppo", protocol):
        return PPOSettings(**own)
    if protocol == "paper":
        raise InputError(
            "The paper ran only rock-sample, the mazes and walker. Use --protocol fast."
        )
    if task.mdp:
        return PPOSettings()
    return _CONTINUOUS if task.spaces.bounds else _VECTORS
