"""The uniformly random policy, which is the baseline for every score."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from vemodels.interfaces import Policy
from vemodels.policies.table import TablePolicy
from vemodels.records.mdp import MDP
from vemodels.records.pomdp import POMDP


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UniformPolicy(Policy):
    """Chooses every action with equal probability, whatever it observes."""

    sees_images = True

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        if self.spaces.bounds is None:
            return carry, jax.random.randint(key, (), 0, self.spaces.actions)
        low, high = np.transpose(self.spaces.bounds)
        return carry, jax.random.uniform(key, low.shape, minval=low, maxval=high)

    def exact_value(self, task: MDP | POMDP) -> float | None:
        mdp = task if isinstance(task, MDP) else task.mdp
        return TablePolicy.of(np.full(mdp.num_states, -1), mdp.num_actions).exact_value(mdp)
