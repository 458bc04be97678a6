"""A POMDP as a Gymnasium environment."""

from copy import copy
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from vemodels.environments.gym.spaces import check_render_mode
from vemodels.errors import InputError
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, check_pomdp


class POMDPEnv(gymnasium.Env):
    """Samples a POMDP. An episode ends only in a terminal state; add a time limit if it has none.

    `info["state"]` is the hidden state, for diagnostics and fully observed baselines.

    Args:
        pomdp: the task.
        render_mode: None, or "ansi" for text.
    """

    metadata: dict[str, Any] = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, pomdp: POMDP, *, render_mode: str | None = None) -> None:
        check_pomdp(pomdp)
        self._pomdp = pomdp
        self._set_up(pomdp.num_actions, pomdp.num_observations, render_mode)

    def _set_up(self, actions: int, observations: int, render_mode: str | None) -> None:
        self.render_mode = check_render_mode(self, render_mode)
        self.action_space = Discrete(actions)
        self.observation_space = Discrete(observations)
        self._state: int | None = None
        self._observation = 0

    @property
    def pomdp(self) -> POMDP:
        """The process that is sampled."""
        return self._pomdp

    @property
    def mdp(self) -> MDP:
        """The fully observed MDP."""
        return self.pomdp.mdp

    @property
    def discount(self) -> float:
        """The discount γ."""
        return self.mdp.discount

    @property
    def num_observations(self) -> int:
        """The number of distinct observations."""
        return self.pomdp.num_observations

    def with_discount(self, discount: float) -> Self:
        """The same task at another γ."""
        changed = copy(self)
        changed._pomdp = self.pomdp.with_discount(discount)
        return changed

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._enter(self._draw(self.pomdp.start))
        return self._observation, {"state": self._state}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        pomdp, state = self.pomdp, self._state
        if state is None:
            raise InputError("Call reset() before step().")
        if not self.action_space.contains(action):
            raise InputError(f"The action must be 0 to {pomdp.num_actions - 1}, not {action!r}.")
        action = int(action)
        following = state if pomdp.terminal[state] else self._draw(pomdp.transitions[action, state])
        self._enter(following)
        reward, ended = pomdp.rewards[action, state, following], pomdp.terminal[following]
        return self._observation, float(reward), bool(ended), False, {"state": following}

    def render(self) -> Any:
        """In "ansi" mode, a line with the hidden state and what the agent sees."""
        if self.render_mode is None:
            return None
        return f"state {self._state} shows {self.pomdp.observation_names[self._observation]}"

    def _enter(self, state: int) -> None:
        self._state, self._observation = state, self._draw(self.pomdp.emissions[state])

    def _draw(self, probabilities: np.ndarray) -> int:
        totals = probabilities.cumsum()
        return int(totals.searchsorted(self.np_random.random() * totals[-1], side="right"))
