"""A finite MDP whose transitions stay factored."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels._support.sampling import RowSampler
from vemodels.errors import check_discount
from vemodels.records import bellman


@dataclass(frozen=True, eq=False)
class FactoredMDP:
    """A `TabularModel` whose transitions are D [A, S, k] times K [A, k, S], in float64."""

    D: np.ndarray
    K: np.ndarray
    rewards: np.ndarray
    continuation: np.ndarray
    allowed: np.ndarray
    discount: float

    def __post_init__(self) -> None:
        num_actions, num_states = self.rewards.shape
        arrays.finite("D", self.D, (num_actions, num_states, None))
        arrays.finite("K", self.K, (num_actions, self.D.shape[-1], num_states))
        arrays.check_totals("D", self.D.sum(-1))
        arrays.check_totals("K", self.K.sum(-1))
        check_discount(self.discount)

    def with_discount(self, discount: float) -> Self:
        return replace(self, discount=discount)

    def with_rewards(self, rewards: np.ndarray) -> Self:
        return replace(self, rewards=rewards * self.allowed)

    def expect(self, values: np.ndarray) -> np.ndarray:
        columns = values.reshape(len(values), -1)
        return (self.D @ (self.K @ columns)).reshape(len(self.D), *values.shape)

    def sample(
        self, actions: np.ndarray, states: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        num_actions, num_states, rank = self.D.shape
        actions = arrays.indices("actions", actions, np.shape(actions), num_actions).astype(np.intp)
        states = arrays.indices("states", states, np.shape(states), num_states)
        to_latent, from_latent = self._samplers
        return from_latent(actions * rank + to_latent(actions * num_states + states, rng), rng)

    def probability(
        self, actions: np.ndarray, states: np.ndarray, next_states: np.ndarray
    ) -> np.ndarray:
        return (self.D[actions, states] * self.K[actions, :, next_states]).sum(-1)

    def evaluate(self, policy: ArrayLike) -> np.ndarray:
        # With U = γ π c D, v = r + U K v. So y = K v solves (I − K U) y = K r, of size A·k.
        weights = bellman.policy_weights(policy, self.allowed)
        rewards = (weights * self.rewards).sum(0)
        onward = self.discount * weights * self.continuation
        K = self.K.reshape(-1, len(rewards))
        KU = np.hstack([K @ (share[:, None] * D) for share, D in zip(onward, self.D, strict=True)])
        latent_values = np.linalg.solve(np.eye(len(K)) - KU, K @ rewards)
        next_values = self.D @ latent_values.reshape(len(self.D), -1, 1)
        return rewards + (onward * next_values[..., 0]).sum(0)

    @cached_property
    def _samplers(self) -> tuple[RowSampler, RowSampler]:
        D, K = (factor.reshape(-1, factor.shape[-1]) for factor in (self.D, self.K))
        return RowSampler(D), RowSampler(K)
