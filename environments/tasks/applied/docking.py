"""Steering a craft with momentum to a distant berth."""

from math import dist

import numpy as np
from gymnasium.spaces import Box

from vemodels.environments.tasks.applied.base import AppliedTask, clip

_START, _BERTH, _BERTH_RADIUS = (-0.5, -0.4), (0.5, 0.3), 0.2
_THRUST, _DRAG = 0.006, 0.1
_STIFFNESS, _DAMPING = 10.0, 30.0


class Docking(AppliedTask):
    """A craft thrusts along two axes of a walled square, [−1, 1]², for 100 steps.

    The observation is its position and velocity. Each step inside the berth pays 1, and nothing
    else pays or shows where the berth is. It lies about 20 steps of full thrust from the start, so
    exploration must keep one direction for a long time.
    """

    def __init__(self) -> None:
        super().__init__(4, Box(-1, 1, (2,), np.float32))

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        """Proportional-derivative control towards the berth, whose position the rule knows."""
        position, velocity = observation[:2], observation[2:]
        return np.clip(_STIFFNESS * (_BERTH - position) - _DAMPING * velocity, -1, 1)

    def _start(self) -> list[float]:
        return [*(_START + self.np_random.uniform(-0.1, 0.1, 2)).tolist(), 0, 0]

    def _advance(self, state: list[float], action: list[float]) -> tuple[list[float], float]:
        position, velocity = state[:2], state[2:]
        for axis, thrust in enumerate(action):
            speed = (1 - _DRAG) * velocity[axis] + _THRUST * thrust
            position[axis] = clip(position[axis] + speed, -1, 1)
            velocity[axis] = speed if abs(position[axis]) < 1 else 0
        return position + velocity, dist(position, _BERTH) < _BERTH_RADIUS
