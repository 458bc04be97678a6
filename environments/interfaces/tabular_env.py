"""A finite MDP as a Gymnasium environment."""

from copy import copy
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels.environments.gym.spaces import check_render_mode
from vemodels.errors import InputError, check_type
from vemodels.tabular.mdp import MDP

_PIXELS_PER_CELL = 32
# How each character of a text drawing is painted.
_COLOURS = {
    "#": (70, 70, 70),
    ".": (245, 245, 245),
    "G": (0, 158, 115),
    "A": (230, 159, 0),
    "o": (0, 114, 178),
}


class Step(NamedTuple):
    """What follows a batch of state-action pairs, each field in the batch's shape."""

    next_states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray


class TabularEnv(gymnasium.Env):
    """An environment whose exact `mdp` is known. Observations are state indices.

    Args:
        mdp: the dynamics.
        coordinates: where each state lies, [S, D], for k-means features.
        render_mode: Gymnasium's render mode. Only subclasses can render.
    """

    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012 (Gymnasium's own declaration)

    def __init__(
        self, mdp: MDP, *, coordinates: ArrayLike | None = None, render_mode: str | None = None
    ) -> None:
        check_type("mdp", mdp, MDP, "an MDP")
        self.mdp = mdp
        self.coordinates = (
            None
            if coordinates is None
            else arrays.finite("coordinates", coordinates, (mdp.num_states, None))
        )
        self.render_mode = check_render_mode(self, render_mode)
        self.observation_space = gymnasium.spaces.Discrete(mdp.num_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.num_actions)
        self.state: int | None = None

    @property
    def discount(self) -> float:
        return self.mdp.discount

    def with_discount(self, discount: float) -> Self:
        """The same task at another γ."""
        changed = copy(self)
        changed.mdp = self.mdp.with_discount(discount)
        return changed

    def transition(self, actions: np.ndarray, states: np.ndarray, rng: np.random.Generator) -> Step:
        """Step many pairs at once. Each pays its expected reward unless a subclass knows more."""
        next_states = self.mdp.sample(actions, states, rng)
        terminated = rng.random(states.shape) >= self.mdp.continuation[actions, states]
        rewards = self.mdp.rewards[actions, states]
        return Step(np.where(terminated, states, next_states), rewards, terminated)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(self.mdp.num_states, p=self.mdp.start))
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        step = self.transition(np.array([action]), np.array([self._current()]), self.np_random)
        self.state = int(step.next_states[0])
        ended = step.terminated[0] or not self.mdp.allowed[:, self.state].any()
        return self.state, float(step.rewards[0]), bool(ended), False, {}

    def _current(self) -> int:
        if self.state is None:
            raise InputError("Call reset() before step() or render().")
        return self.state


class DrawnEnv(TabularEnv):
    """A tabular environment on a board, which renders as text or as an image."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def draw(self, state: int) -> np.ndarray:
        """The board as characters, [rows, columns]."""
        raise NotImplementedError

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        board = self.draw(self._current())
        if self.render_mode == "ansi":
            return "\n".join("".join(row) for row in board)
        image = np.array([[_COLOURS[cell] for cell in row] for row in board], np.uint8)
        return image.repeat(_PIXELS_PER_CELL, 0).repeat(_PIXELS_PER_CELL, 1)
