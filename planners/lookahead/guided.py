"""Policies that follow a model's own `prior`, with or without a short search around it.

Axes: H steps, C candidates, A actions or coordinates of an action.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vemodels.interfaces import static
from vemodels.planners.lookahead.world_policy import WorldPolicy, format_of

_ELITE_SHARE = 1 / 4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PriorPolicy(WorldPolicy):
    """Take the action that is most likely under the prior."""

    def choose(self, carry: Any, state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        prior = self.world.prior(state)
        return carry, prior[0][0] if self.spaces.bounds else prior[0].argmax()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GuidedPolicy(WorldPolicy):
    """Roll out variations of the prior in the model, and take the first action of the best.

    Each discrete action is followed by the prior's best ones. Continuous actions are the prior's
    mean plus offsets, which the cross-entropy method refines. `SearchSettings` explains the fields.
    """

    depth: int = static()
    samples: int = static()
    rounds: int = static()

    def choose(self, carry: Any, state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        choose = self._continuous if self.spaces.bounds else self._discrete
        return carry, choose(state, key)

    def _discrete(self, state: Any, key: jax.Array) -> jax.Array:
        """Score each action by its mean return over all depths, so that no one error decides."""
        world = self.world
        logits, firsts = jax.lax.top_k(
            world.prior(state)[0], min(self.samples, self.spaces.actions)
        )
        estimates = [world.action_values(state)[0, firsts]] if world.has("action_values") else []
        states, actions = _repeated(state, len(firsts)), firsts
        earned, weights = jnp.zeros(()), jnp.ones(())
        for step in range(self.depth):
            states, rewards, continuation = world.step(
                jax.random.fold_in(key, step), states, actions
            )
            earned, weights = earned + weights * rewards, weights * world.discount * continuation
            estimates.append(earned + weights * world.value(states))
            actions = world.prior(states).argmax(-1)
        return firsts[jnp.where(logits > -np.inf, sum(estimates), -np.inf).argmax()]

    def _continuous(self, state: Any, key: jax.Array) -> jax.Array:
        world, (for_offsets, for_model) = self.world, jax.random.split(key)
        low, high = np.array(self.spaces.bounds, np.float32).T

        def action(prior: tuple[jax.Array, jax.Array], offsets: jax.Array) -> jax.Array:
            return jnp.clip(prior[0] + prior[1] * offsets, low, high)

        def returns(offsets: jax.Array) -> jax.Array:
            states, earned, weights = _repeated(state, self.samples), jnp.zeros(()), jnp.ones(())
            for step, key in enumerate(jax.random.split(for_model, self.depth)):
                actions = action(world.prior(states) if step else first, offsets[step])
                states, rewards, continuation = world.step(key, states, actions)
                earned += weights * rewards
                weights = weights * world.discount * continuation
            return earned + weights * world.value(states)

        def refine(now: tuple[Any, Any], noise: jax.Array) -> tuple[tuple[Any, Any], None]:
            offsets = jnp.clip(now[0] + now[1] * noise, -2, 2)
            best = jax.lax.top_k(returns(offsets), max(1, int(_ELITE_SHARE * self.samples)))[1]
            elite = offsets[:, best]
            return (elite.mean(1, keepdims=True), elite.std(1, keepdims=True)), None

        first, shape = world.prior(state), (self.depth, self.samples, self.spaces.actions)
        noise = jax.random.normal(for_offsets, (self.rounds, *shape)).at[:, :, 0].set(0)
        zeros = jnp.zeros((self.depth, 1, self.spaces.actions))
        (offsets, _), _ = jax.lax.scan(refine, (zeros, zeros + 1), noise)
        return action(first, offsets[0])[0]


def _repeated(state: Any, count: int) -> Any:
    return jax.tree.map(lambda part: part.repeat(count, 0), state)


GREEDY_FORMAT, FORMAT = format_of(PriorPolicy), format_of(GuidedPolicy)
