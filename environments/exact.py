"""Gymnasium environments whose rules are known, so that they can be solved or compiled.

The two with a table are here. The third, `DynamicsEnv`, is in `dynamics.py`, which loads JAX.
"""

from copy import copy
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from numpy.random import Generator
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels.errors import InputError, check_type, unknown
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, check_pomdp

Info = dict[str, Any]
# How each character of a text drawing is painted.
_COLOURS = {
    "#": (70, 70, 70),
    ".": (245, 245, 245),
    "G": (0, 158, 115),
    "A": (230, 159, 0),
    "o": (0, 114, 178),
}


class ExactEnv(gymnasium.Env):
    """An environment that has a table or `Dynamics`, a `discount` and `with_discount`."""


class Outcome(NamedTuple):
    """What follows a batch of state-action pairs, each field in the batch's shape."""

    next_states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray


class TabularEnv(ExactEnv):
    """An environment whose exact `mdp` is known. Observations are state indices.

    `coordinates` say where each state lies, [S, D], for k-means features. Only a subclass renders.
    """

    def __init__(
        self, mdp: MDP, *, coordinates: ArrayLike | None = None, render_mode: str | None = None
    ) -> None:
        check_type("mdp", mdp, MDP, "an MDP")
        if coordinates is not None:
            coordinates = arrays.finite("coordinates", coordinates, (mdp.num_states, None))
        self.mdp, self.coordinates = mdp, coordinates
        self.render_mode = check_render_mode(self, render_mode)
        self.observation_space = Discrete(mdp.num_states)
        self.action_space = Discrete(mdp.num_actions)
        self.state: int | None = None

    @property
    def discount(self) -> float:
        return self.mdp.discount

    def with_discount(self, discount: float) -> Self:
        """The same task at another γ."""
        changed = copy(self)
        changed.mdp = self.mdp.with_discount(discount)
        return changed

    def transition(self, actions: np.ndarray, states: np.ndarray, rng: Generator) -> Outcome:
        """Step many pairs at once. Each pays its expected reward unless a subclass knows more."""
        next_states = self.mdp.sample(actions, states, rng)
        terminated = rng.random(states.shape) >= self.mdp.continuation[actions, states]
        rewards = self.mdp.rewards[actions, states]
        return Outcome(np.where(terminated, states, next_states), rewards, terminated)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(self.mdp.num_states, p=self.mdp.start))
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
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
        return image.repeat(32, 0).repeat(32, 1)  # A cell is 32 pixels wide.


class POMDPEnv(ExactEnv):
    """Samples a POMDP. An episode ends only in a terminal state; add a time limit if it has none.

    It keeps the `pomdp`, its `num_observations` and its fully observed `mdp`. `info["state"]` is
    the hidden state, for diagnostics and fully observed baselines. `render_mode` may be "ansi".
    """

    metadata: dict[str, Any] = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, pomdp: POMDP, *, render_mode: str | None = None) -> None:
        check_pomdp(pomdp)
        self.pomdp, self.mdp, self.num_observations = pomdp, pomdp.mdp, pomdp.num_observations
        self._set_up(pomdp.num_actions, pomdp.num_observations, render_mode)

    def _set_up(self, actions: int, observations: int, render_mode: str | None) -> None:
        self.render_mode = check_render_mode(self, render_mode)
        self.action_space = Discrete(actions)
        self.observation_space = Discrete(observations)
        self._state: int | None = None
        self._observation = 0

    @property
    def discount(self) -> float:
        """The discount γ."""
        return self.mdp.discount

    def with_discount(self, discount: float) -> Self:
        """The same task at another γ."""
        changed = copy(self)
        changed.pomdp = self.pomdp.with_discount(discount)
        changed.mdp = changed.pomdp.mdp
        return changed

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        return self._enter(self._draw(self.pomdp.start)), {"state": self._state}

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        pomdp, state = self.pomdp, self._state
        if state is None:
            raise InputError("Call reset() before step().")
        action = checked_action(self, action)
        following = state if pomdp.terminal[state] else self._draw(pomdp.transitions[action, state])
        reward, ended = pomdp.rewards[action, state, following], pomdp.terminal[following]
        return self._enter(following), float(reward), bool(ended), False, {"state": following}

    def render(self) -> Any:
        """In "ansi" mode, a line with the hidden state and what the agent sees."""
        if self.render_mode is None:
            return None
        return f"state {self._state} shows {self.pomdp.observation_names[self._observation]}"

    def _enter(self, state: int) -> int:
        self._state, self._observation = state, self._draw(self.pomdp.emissions[state])
        return self._observation

    def _draw(self, probabilities: np.ndarray) -> int:
        totals = probabilities.cumsum()
        return int(totals.searchsorted(self.np_random.random() * totals[-1], side="right"))


def checked_action(env: Any, action: Any) -> int:
    if np.ndim(action) or action not in range(env.action_space.n):
        raise InputError(f"The action must be 0 to {env.action_space.n - 1}, not {action!r}.")
    return int(action)


def check_render_mode(env: gymnasium.Env, mode: str | None) -> str | None:
    if mode not in (None, *env.metadata["render_modes"]):
        raise unknown("render mode", mode, ["None", *env.metadata["render_modes"]])
    return mode
