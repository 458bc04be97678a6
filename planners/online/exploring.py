"""Acting by the latest policy, with exploration that lasts for many steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vemodels.data.spaces import Spaces, check_bounded
from vemodels.interfaces import Policy

_LONGEST_HOLD = 32
_NOISE_MEMORY = 0.7


class Explorer:
    """εz-greedy (Dabney et al., 2021) for one copy of a task. With probability ε it takes a random
    action, and repeats it for at least n steps with probability 1 / n.

    Continuous actions also get Gaussian noise, which is correlated from one step to the next.
    Until it is given a policy to `follow`, every action is random.
    """

    def __init__(self, spaces: Spaces, rng: np.random.Generator) -> None:
        check_bounded(spaces)
        self._spaces, self._rng = spaces, rng
        self._low, self._high = np.transpose(spaces.bounds or [(0, 0)])
        self._greedy: Callable[[Any], Any] = lambda _: None
        self._forget: Callable[[], None] = lambda: None
        self._epsilon, self._noise = 1.0, 0.0
        self._steps_left, self._drift = 0, rng.normal(size=len(self._low))
        self._held: Any = None

    def follow(self, policy: Policy | Callable[[Any], Any], epsilon: float, noise: float) -> None:
        self._epsilon, self._noise = epsilon, noise
        if not isinstance(policy, Policy):
            self._greedy = policy
            return
        player, spaces = policy.player(int(self._rng.integers(2**31))), self._spaces
        self._greedy, self._forget = player.choose, player.reset
        if spaces.has_images and not policy.seen_spaces.has_images:
            self._greedy = lambda observation: player.choose(spaces.flatten(observation))

    def choose(self, observation: Any, begins: bool) -> Any:
        rng, bounds = self._rng, self._spaces.bounds
        if begins:
            self._steps_left = 0
            self._forget()
        if not self._steps_left and rng.random() < self._epsilon:
            self._steps_left = int(1 / max(rng.random(), 1 / _LONGEST_HOLD))
            self._held = (
                rng.uniform(self._low, self._high) if bounds else rng.integers(self._spaces.actions)
            )
        if self._steps_left:
            self._steps_left -= 1
            return self._held
        action = self._greedy(observation)
        if not (bounds and self._noise):
            return action
        fresh = (1 - _NOISE_MEMORY**2) ** 0.5 * rng.normal(size=len(bounds))
        self._drift = _NOISE_MEMORY * self._drift + fresh
        return action + self._noise * (self._high - self._low) / 2 * self._drift
