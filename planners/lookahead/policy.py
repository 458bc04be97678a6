"""A policy that looks ahead in its model at every step.

Axes: T model steps, H held actions, C candidate sequences, A coordinates of an action.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vemodels.interfaces import static
from vemodels.planners.lookahead.lookahead import Lookahead, with_stored_value
from vemodels.planners.lookahead.world_policy import WorldPolicy, format_of, restored
from vemodels.storage import archive
from vemodels.storage.archive import Contents

_ELITE_SHARE = 1 / 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LookaheadPolicy(WorldPolicy):
    """Take the first action of the best sequence, and look again at the next step.

    `SearchSettings` explains the fields. With continuous actions, the carry is the rest of the
    last plan, [T, A], scaled so that the bounds are ±1.
    """

    world: Lookahead
    hold: int = static()
    depth: int = static()
    samples: int = static()
    rounds: int = static()

    def init(self) -> Any:
        shape = self.depth * self.hold, self.spaces.actions
        return np.zeros(shape, np.float32) if self.spaces.bounds else ()

    def choose(self, carry: Any, state: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        if self.spaces.bounds:
            return self._cross_entropy(carry, state, key)
        for_plans, for_model = jax.random.split(key)
        plans = jnp.asarray(self.world.actions)[self._sequences(for_plans)]
        returns = self._returns(for_model, state, plans.repeat(self.hold, 0))
        return carry, plans[0, returns.argmax()]

    def _sequences(self, key: jax.Array) -> jax.Array:
        """Action sequences [H, C]: every prefix that `samples` allows, and then random actions."""
        count, listed = len(self.world.actions), 1
        while listed < self.depth and count ** (listed + 1) <= self.samples:
            listed += 1
        beginnings = np.indices([count] * listed).reshape(listed, -1)
        if listed == self.depth:
            return jnp.asarray(beginnings)
        beginnings = np.tile(beginnings, max(1, self.samples // count**listed))
        shape = self.depth - listed, beginnings.shape[1]
        return jnp.concatenate([beginnings, jax.random.randint(key, shape, 0, count)])

    def _cross_entropy(self, plan: Any, state: jax.Array, key: jax.Array) -> tuple[Any, Any]:
        for_plans, for_model = jax.random.split(key)
        low, high = self.world.actions

        def as_actions(plans: jax.Array) -> jax.Array:
            return jnp.clip(low + (high - low) * (plans + 1) / 2, low, high)

        def refine(now: tuple[Any, Any], noise: jax.Array) -> tuple[tuple[Any, Any], jax.Array]:
            mean, std = now
            plans = jnp.clip(mean[:, None] + std[:, None] * noise.repeat(self.hold, 0), -1, 1)
            returns = self._returns(for_model, state, as_actions(plans))
            elite = plans[:, jax.lax.top_k(returns, max(1, int(_ELITE_SHARE * self.samples)))[1]]
            return (elite.mean(1), elite.std(1)), elite[:, 0]

        shape = self.rounds, self.depth, self.samples, self.spaces.actions
        noise = jax.random.normal(for_plans, shape).at[:, :, 0].set(0)  # The mean competes too.
        (plan, _), _ = jax.lax.scan(refine, (plan, jnp.full_like(plan, 0.7)), noise)
        return jnp.concatenate([plan[1:], plan[-1:]]), as_actions(plan[0])

    def _returns(self, key: jax.Array, state: jax.Array, plans: jax.Array) -> jax.Array:
        stretches = plans.reshape(self.depth, self.hold, plans.shape[1], 1, *plans.shape[2:])
        return self.world.returns(key, state, stretches)[:, 0]


def _unpack(contents: Contents) -> LookaheadPolicy:
    if contents.header["version"] > 1:
        world = archive.unnest(contents, "world")
    else:  # Version 1 could hold only a neural model, whose arrays lay beside the value's.
        world = with_stored_value(archive.unpack("neural world", 1, contents), contents)
    return restored(LookaheadPolicy, world, contents.header)


FORMAT = format_of(LookaheadPolicy, version=2)._replace(unpack=_unpack)
