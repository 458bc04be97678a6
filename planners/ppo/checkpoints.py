"""Checkpoints of a PPO run, which record its settings and its task.

Each array has an axis of seeds, since version 0.3 could train several in one run.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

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
_HISTORY = "sums", "losses"  # These have an axis of updates before that of seeds.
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
    "sums": "sums",
}


class Checkpoint:
    """The file of one seed's run, and what it held when the run began. It may have no path.

    A file of several seeds is left as it is, and each seed continues in a file beside it.
    """

    def __init__(self, path: Path | None, seed: int) -> None:
        if path and not path.parent.is_dir():
            raise InputError(
                f"The checkpoint's folder {path.parent} does not exist. Make it first."
            )
        self.path, self._header, self._arrays = path, *_read(path)
        seeds = self._header["run"].get("seeds", ())
        if path and len(seeds) > 1 and seed in seeds:
            self.path = path.with_stem(f"{path.stem}-seed-{seed}")
            if self.path.exists():
                self._header, self._arrays = _read(self.path)
                seeds = (seed,)
            self._header["run"]["seeds"] = (seed,)
        index = seeds.index(seed) if seed in seeds else 0
        self._arrays = {
            name: array[:, index] if name in _HISTORY else array[index]
            for name, array in self._arrays.items()
        }
        self.has_run = bool(self._arrays)
        self._began = _BEFORE_VERSION_3 | self._header["run"] if self.has_run else {}
        # A run that began with one hidden layer for a pair of heads must keep it.
        self.shares_layer: bool = self._began.get("shares_layer", False)

    def loss_weights(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """The default weights, but for those that the run took from version 0.3's default."""
        first = [name for name in defaults if self._began.get(name) == _FIRST_WEIGHT]
        return defaults | dict.fromkeys(first, _FIRST_WEIGHT)

    def with_time_limit(self, task: Task) -> Task:
        """The task as the run has stepped it so far.

        Version 0.1 cut a table that sets no time limit after 1,000 steps, where later ones cut it
        after 200. A run that began then keeps its limit, which is the length of its stored actions.
        """
        if task.dynamics or task.mdp is None or time_limit(task.env):
            return task
        if np.shape(self._arrays.get("episodes.2", ()))[1:] != (_FIRST_TIME_LIMIT,):
            return task
        return replace(task, env=TimeLimit(task.env, _FIRST_TIME_LIMIT), remake=None)

    def resume(
        self, settings: dict[str, Any], task: dict[str, Any], fresh: Run
    ) -> tuple[Run, list[Any]]:
        """The stored run or else `fresh`, and the `sums` and `losses` of each finished update.

        `task` is what a runner's `probe` gives. A stored run needs only the shapes of `fresh`.
        """
        self._identity = {"run": settings, "task": task}
        if not self.has_run:
            return fresh, []
        stored = dict(self._arrays)
        sums = stored.pop("sums")
        losses = stored.pop("losses", np.full((len(sums), len(LOSSES)), np.nan, sums.dtype))
        # A run may be continued past its first `steps`.
        began = self._began | {"steps": max(settings["steps"], self._began.get("steps", 0))}
        differences = [name for name, value in settings.items() if began.get(name) != value]
        if _layout(stored) != _layout(_by_name(fresh)):
            differences.append("task: the shapes differ")
        theirs = self._header.get("task", {})
        differences += [
            f"task: they differ in {name}"
            for name in task
            if name in theirs and not _is_close(task[name], theirs[name])
        ]
        if differences:
            raise CheckpointError(
                f"{self.path} belongs to a run with another {differences[0]}. Delete it, or give "
                "another path."
            )
        if "task" not in self._header:
            message = f"{self.path} does not record its task, so it is taken to be this one."
            warnings.warn(message, VemodelsWarning, stacklevel=3)
        leaves, structure = jax.tree.flatten(fresh)
        places = _by_name(jax.tree.unflatten(structure, range(len(leaves))))
        ordered = [stored[name] for name in sorted(places, key=places.__getitem__)]
        return jax.tree.unflatten(structure, ordered), list(zip(sums, losses, strict=True))

    def write(self, run: Run, history: list[Any]) -> None:
        if self.path:
            arrays = {name: np.asarray(array)[None] for name, array in _by_name(run).items()}
            arrays |= zip(_HISTORY, np.stack(history, 1)[:, :, None], strict=True)
            with replacing(self.path) as file:
                archive.write(file, _KIND, FORMAT_VERSION, archive.Contents(self._identity, arrays))


def _read(path: Path | None) -> archive.Contents:
    """What the file holds, under today's names. It is empty if there is no file."""
    if not (path and path.exists()):
        return archive.Contents({"run": {}}, {})
    try:
        header, arrays = archive.read(path, f"a {_KIND}", {_KIND: FORMAT_VERSION}.get)
    except InputError as error:
        raise CheckpointError(str(error)) from error
    if "run" not in header or "sums" not in arrays or not all(map(np.ndim, arrays.values())):
        raise CheckpointError(f"{path} is damaged. Delete it, or give another path.")
    return archive.Contents(header, _from_version_1(arrays) if header["version"] == 1 else arrays)


def _by_name(run: Run) -> dict[str, Any]:
    learner, adam = run.learner, run.learner.optimizer_state
    return archive.flat(
        {
            "weights": learner.params,
            "adam": {"steps": adam.count, "means": adam.mu, "squares": adam.nu},
            "probes": learner.probes._asdict(),
            "observation_moments": learner.observations._asdict(),
            "return_moments": learner.returns._asdict(),
            "running_returns": learner.running_returns,
            "carry": run.carry._asdict(),
            "returns_so_far": run.returns_so_far._asdict(),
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
    """Whether they agree but for the rounding, which differs on another processor."""
    scale = np.abs(ours).max()
    return len(ours) == len(theirs) and np.allclose(ours, theirs, 0, 1e-3 * scale, equal_nan=True)


def _layout(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}
