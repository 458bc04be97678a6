"""What the applied tasks share."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from vemodels.errors import InputError


class AppliedTask(gymnasium.Env[np.ndarray, Any], ABC):
    """A Markov task with episodes of a fixed length. Its `rule` is a policy for `evaluate`."""

    _EPISODE_STEPS: ClassVar[int] = 100

    def __init__(self, observations: int | Box, actions: Discrete | Box) -> None:
        if isinstance(observations, int):
            observations = Box(-np.inf, np.inf, (observations,), np.float32)
        self.observation_space, self.action_space = observations, actions
        self._steps_left = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps_left, self._state = self._EPISODE_STEPS, self._start()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._steps_left:
            raise gymnasium.error.ResetNeeded("Call reset() to begin an episode.")
        self._state, reward = self._advance(self._state, self._checked(action))
        self._steps_left -= 1
        return self._observe(), float(reward), False, not self._steps_left, {}

    def _checked(self, action: Any) -> int | list[float]:
        space = self.action_space
        if isinstance(space, Discrete):
            if np.ndim(action) or action not in range(space.n):
                raise InputError(f"The action must be 0 to {space.n - 1}, not {action!r}.")
            return int(action)
        if np.shape(action) != space.shape:
            raise InputError(f"The action must have the shape {space.shape}, not {action!r}.")
        return [clip(each, -1, 1) for each in np.asarray(action, float).tolist()]

    def _observe(self) -> np.ndarray:
        return np.array(self._state, np.float32)

    @abstractmethod
    def _start(self) -> list[float]:
        """The first state of an episode."""

    @abstractmethod
    def _advance(self, state: list[float], action: Any) -> tuple[list[float], float]:
        """The next state and the reward."""


def clip(value: float, lowest: float, highest: float) -> float:
    """Clip one number, many times faster than NumPy does."""
    return min(max(value, lowest), highest)
