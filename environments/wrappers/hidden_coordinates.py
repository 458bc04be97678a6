"""Making a task partially observable, by hiding coordinates of its observation."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from vemodels.environments.task import Task
from vemodels.errors import InputError, check_count, check_type

_WALKER_SIZES = {"steps": 50_000_000, "hidden": 256, "copies": 8}
_WALKER_TRAINING = {"learning_rate": 2.5e-4, "entropy_weight": 0.0, "standardize": True}


def hide_coordinates(env: Any, coordinates: Sequence[int]) -> Any:
    """Hide some coordinates of a task's observation. The method `full-state` still sees them.

    `env` is `Dynamics`, an environment with `.dynamics`, or one with Box observations. The result
    is `Dynamics` if the task has them, and otherwise a wrapper. `coordinates` are indices into the
    flattened observation, and count from 0.
    """
    check_type("coordinates", coordinates, Collection, "a list of whole numbers")
    task = Task.of(env).dynamics
    if task is None:
        return _Hidden(env, coordinates)
    shown = _shown(task.observation_size, coordinates)
    return replace(
        task,
        observe=lambda state: task.observe(state)[shown],
        reveal=task.reveal or task.observe,
        state_of=None,
    )


def with_state_shown(task: Task) -> Task:
    """The task with nothing hidden."""
    if task.dynamics and task.dynamics.reveal:
        return Task.of(replace(task.dynamics, observe=task.dynamics.reveal), task.discount)
    if revealed := getattr(task.env, "revealed", None):
        return Task.of(revealed, task.discount)
    raise InputError(
        "full-state needs a task that can show what it hides: hide some coordinates, or give "
        "Dynamics with `reveal`. In a fully observed task, memoryless is the same agent."
    )


class _Hidden(gymnasium.ObservationWrapper):
    def __init__(self, env: gymnasium.Env, coordinates: Sequence[int]) -> None:
        space = getattr(env, "observation_space", None)
        if not isinstance(space, Box):
            raise InputError(f"Only Box observations have coordinates to hide, not {space}.")
        super().__init__(env)
        self._shown = _shown(space.low.size, coordinates)
        bounds = self.observation(space.low), self.observation(space.high)
        self.observation_space = Box(*bounds, dtype=space.low.dtype.type)

    @property
    def revealed(self) -> gymnasium.Env:
        return getattr(self.env, "revealed", self.env)

    def observation(self, observation: Any) -> np.ndarray:
        return np.ravel(observation)[self._shown]


class VelocityWalker(_Hidden):
    """Gymnasium's Walker2d, showing only its nine velocities. It needs the `mujoco` extra."""

    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012
    _command_defaults: ClassVar = {("ppo", "paper"): _WALKER_SIZES | _WALKER_TRAINING}

    def __init__(self) -> None:
        if not find_spec("mujoco"):
            raise InputError(
                'walker needs the mujoco extra. In a clone, run: pip install ".[mujoco]"'
            )
        super().__init__(gymnasium.make("Walker2d-v5"), range(8))  # Those are its positions.


def _shown(size: int, hidden: Sequence[int]) -> np.ndarray:
    for coordinate in hidden:
        if check_count("A hidden coordinate", coordinate, least=0) >= size:
            raise InputError(f"Cannot hide {coordinate}: the coordinates are 0 to {size - 1}.")
    shown = np.setdiff1d(np.arange(size), list(hidden))
    if not shown.size:
        raise InputError(f"That hides all {size} coordinates. Leave at least one.")
    return shown
