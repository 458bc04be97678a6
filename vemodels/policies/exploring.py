"""Any policy, with exploration."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from vemodels.interfaces import Policy
from vemodels.policies.uniform import UniformPolicy
from vemodels.records.spaces import check_bounded

_LONGEST = 32


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExploringPolicy(Policy):
    """εz-greedy (Dabney et al., 2021): with chance ε, take a random action and hold it for at
    least n steps with chance 1 / n.

    The carry is the inner policy's, the steps for which to hold on, and the action held.
    """

    greedy: Policy
    epsilon: Any
    sees_images = True  # Its spaces are those that `greedy` sees.

    @classmethod
    def of(cls, greedy: Policy, epsilon: float) -> Self:
        check_bounded(greedy.spaces)
        return cls(spaces=greedy.seen_spaces, greedy=greedy, epsilon=np.float32(epsilon))

    def init(self) -> Any:
        spaces = self.spaces
        action = np.zeros(spaces.actions, np.float32) if spaces.bounds else np.int32(0)
        return self.greedy.init(), np.int32(0), action

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        (inner, left, held), (for_greedy, for_action, for_chances) = carry, jax.random.split(key, 3)
        inner, best = self.greedy.act(inner, observation, for_greedy)
        _, random = UniformPolicy(spaces=self.spaces).act((), observation, for_action)
        chance, shortness = jax.random.uniform(for_chances, (2,))
        begins = (left == 0) & (chance < self.epsilon)
        left = jnp.where(begins, (1 / jnp.maximum(shortness, 1 / _LONGEST)).astype(np.int32), left)
        held = jnp.where(begins, random, held)
        return (inner, jnp.maximum(left - 1, 0), held), jnp.where(left > 0, held, best)
