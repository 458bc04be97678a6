"""Checkpoints of a PPO run, which record its settings and its task."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium.wrappers import TimeLimit

from vemodels.environments.gym.spaces import time_limit
from vemodels.environments.task import Task
from vemodels.errors import CheckpointError, InputError, VemodelsWarning
from vemodels.planners.ppo.learner import LOSSES
from vemodels.planners.ppo.runners import Run
from vemodels.storage import archive
from vemodels.storage.files import replacing

FORMAT_VERSION = 3
_KIND = "PPO checkpoint"
_FIRST_TIME_LIMIT, _FIRST_WEIGHT = 1000, 0.25
_BEFORE_VERSION_3 = {"feature_type": "projected-differences", "shares_layer": True}
# The prefix of each array's name in version 1, and its prefix now.
_VERSION_1_NAMES = {
    "learner.params": "weights",
    "learner.optimizer_state.count": "adam.steps",
    "learner.optimizer_state.mu": "adam.means",
    "learner.optimizer_state.nu": "adam.squares",
    "learner.probes": "probes",
    "learner.observations": "observation_moments",
    "learner.returns": "return_moments",
    "learner.running_returns": "running_returns",
    "recollection": "carry",
    "earnings": "returns_so_far",
}


class History(NamedTuple):
    """The `sums` and `losses` of each finished update's `Report`, for every seed."""

    sums: list[np.ndarray]
    losses: list[np.ndarray]


def write(
    path: Path, settings: dict[str, Any], task: dict[str, Any], run: Run, history: History
) -> None:
    """Write a checkpoint. `task` is the result of the task's `probe`."""
    arrays = _by_name(run) | {"sums": np.stack(history.sums), "losses": np.stack(history.losses)}
    with replacing(path) as file:
        contents = archive.Contents({"run": settings, "task": task}, arrays)
        archive.write(file, _KIND, FORMAT_VERSION, contents)


def shares_layer(checkpoint: archive.Contents) -> bool:
    """Whether the run began with one hidden layer for a pair of heads, and so must keep it."""
    return (_BEFORE_VERSION_3 | checkpoint.header["run"])["shares_layer"]


def as_begun(checkpoint: archive.Contents, defaults: dict[str, float]) -> dict[str, float]:
    """The default loss weights, but for those that the run took from version 0.3's default."""
    stored = checkpoint.header["run"]
    return defaults | {
        name: _FIRST_WEIGHT for name in defaults if stored.get(name) == _FIRST_WEIGHT
    }


def with_first_time_limit(checkpoint: archive.Contents, task: Task) -> Task:
    """The task as the run has stepped it so far.

    Version 0.1 cut a table that sets no time limit after 1,000 steps, where later ones cut it
    after 200. A run that began then keeps its limit, which is the length of its stored actions.
    """
    if task.dynamics or task.mdp is None or time_limit(task.env):
        return task
    actions = checkpoint.arrays.get("episodes.actions", checkpoint.arrays.get("episodes.2"))
    if actions is None or actions.shape[2:] != (_FIRST_TIME_LIMIT,):
        return task
    return replace(task, env=TimeLimit(task.env, _FIRST_TIME_LIMIT))


def restore(
    path: Path, checkpoint: archive.Contents, settings: dict[str, Any], task: dict, like: Run
) -> tuple[Run, History]:
    """The run, which has the structure of `like`, and what its updates reported."""
    header, stored = checkpoint
    sums = stored.pop("sums")
    losses = stored.pop("losses", np.full((*sums.shape[:2], len(LOSSES)), np.nan, sums.dtype))
    stored = _from_version_1(stored) if header["version"] == 1 else stored
    began = _BEFORE_VERSION_3 | header["run"]
    if settings["steps"] > began.get("steps", 0):
        began["steps"] = settings["steps"]  # A run may be continued past its first `steps`.
    differences = [name for name, value in settings.items() if began.get(name) != value]
    if _layout(stored) != _layout(_by_name(like)):
        differences.append("task: the shapes differ")
    theirs = header.get("task", {})
    differences += [
        f"task: they differ in {name}"
        for name in task
        # Another processor rounds differently.
        if name in theirs and not _is_close(task[name], theirs[name])
    ]
    if differences:
        raise CheckpointError(
            f"{path} belongs to a run with another {differences[0]}. Delete it, or give another "
            "path."
        )
    if "task" not in header:
        message = f"{path} does not record its task, so it is taken to be this one."
        warnings.warn(message, VemodelsWarning, stacklevel=4)
    leaves, structure = jax.tree.flatten(like)
    places = _by_name(jax.tree.unflatten(structure, range(len(leaves))))
    ordered = [stored[name] for name in sorted(places, key=places.__getitem__)]
    return jax.tree.unflatten(structure, ordered), History(list(sums), list(losses))


def read(path: Path) -> archive.Contents:
    try:
        contents = archive.read(path, f"a {_KIND}", {_KIND: FORMAT_VERSION}.get)
    except InputError as error:
        raise CheckpointError(str(error)) from error
    if "run" not in contents.header or "sums" not in contents.arrays:
        raise CheckpointError(f"{path} is damaged. Delete it, or give another path.")
    return contents


def _by_name(run: Run) -> dict[str, Any]:
    learner, adam, so_far = run.learner, run.learner.optimizer_state, run.returns_so_far
    return archive.flat(
        {
            "weights": learner.params,
            "adam": {"steps": adam.count, "means": adam.mu, "squares": adam.nu},
            "probes": {
                "projection": learner.probes.projection,
                "direction": learner.probes.direction,
            },
            "observation_moments": learner.observations.by_name(),
            "return_moments": learner.returns.by_name(),
            "running_returns": learner.running_returns,
            "carry": {"hidden": run.carry.hidden, "action": run.carry.action},
            "returns_so_far": {
                "total": so_far.total,
                "discounted": so_far.discounted,
                "weight": so_far.weight,
            },
            # A task's state can be any pytree, so its arrays are stored by position.
            "episodes": dict(enumerate(jax.tree.leaves(run.episodes))),
        }
    )


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    episodes = [array for name, array in stored.items() if name.startswith("episodes.")]
    renamed = {
        new + name.removeprefix(old): array
        for name, array in stored.items()
        for old, new in _VERSION_1_NAMES.items()
        if name.startswith(old)
    }
    return renamed | archive.flat({"episodes": dict(enumerate(episodes))})


def _is_close(ours: list[float], theirs: list[float]) -> bool:
    scale = np.abs(ours).max()
    return len(ours) == len(theirs) and np.allclose(ours, theirs, 0, 1e-3 * scale, equal_nan=True)


def _layout(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}
