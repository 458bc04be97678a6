"""A policy that looks ahead in its model at every step.

Axes: T model steps, H held actions, C candidate sequences, A coordinates of an action.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import arrays, compiling
from vemodels.errors import InputError, check_count
from vemodels.interfaces import Policy, static
from vemodels.models.neural.storing import pack_world, unpack_world
from vemodels.models.neural.world import NeuralWorld
from vemodels.planners.lookahead.lookahead import Lookahead, Value
from vemodels.planners.lookahead.settings import SearchSettings
from vemodels.records.spaces import Spaces
from vemodels.storage.archive import Contents, Format

_ELITE_SHARE = 1 / 8
_NUMBERS = "actions", "discount", "wariness", "familiar", "caution"
_SIZES = "hold", "depth", "samples", "rounds"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LookaheadPolicy(Policy):
    """Take the first action of the best sequence, and look again at the next step.

    The sizes are those of `SearchSettings`. With continuous actions, the carry is what is left of
    the last plan, [T, A], with the bounds at ±1.
    """

    lookahead: Lookahead
    hold: int = static()
    depth: int = static()
    samples: int = static()
    rounds: int = static()

    def init(self) -> Any:
        shape = self.depth * self.hold, self.spaces.actions
        return np.zeros(shape, np.float32) if self.spaces.bounds else ()

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        if self.spaces.bounds:
            return self._cross_entropy(carry, observation, key)
        for_plans, for_model = jax.random.split(key)
        plans = jnp.asarray(self.lookahead.actions)[self._sequences(for_plans)]
        worth = self._worth(for_model, observation, plans.repeat(self.hold, 0))
        return carry, plans[0, worth.argmax()]

    def _sequences(self, key: jax.Array) -> jax.Array:
        """[H, C]: every beginning for as far as `samples` allows, and random actions after it."""
        count, listed = len(self.lookahead.actions), 1
        while listed < self.depth and count ** (listed + 1) <= self.samples:
            listed += 1
        beginnings = np.indices([count] * listed).reshape(listed, -1)
        if listed == self.depth:
            return jnp.asarray(beginnings)
        beginnings = np.tile(beginnings, max(1, self.samples // count**listed))
        shape = self.depth - listed, beginnings.shape[1]
        return jnp.concatenate([beginnings, jax.random.randint(key, shape, 0, count)])

    def _cross_entropy(self, plan: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, Any]:
        for_plans, for_model = jax.random.split(key)
        low, high = self.lookahead.actions

        def as_actions(plans: jax.Array) -> jax.Array:
            return jnp.clip(low + (high - low) * (plans + 1) / 2, low, high)

        def refine(now: tuple[Any, Any], noise: jax.Array) -> tuple[tuple[Any, Any], jax.Array]:
            mean, spread = now
            plans = jnp.clip(mean[:, None] + spread[:, None] * noise.repeat(self.hold, 0), -1, 1)
            worth = self._worth(for_model, observation, as_actions(plans))
            elite = plans[:, jax.lax.top_k(worth, max(1, int(_ELITE_SHARE * self.samples)))[1]]
            return (elite.mean(1), elite.std(1)), elite[:, 0]

        shape = self.rounds, self.depth, self.samples, self.spaces.actions
        noise = jax.random.normal(for_plans, shape).at[:, :, 0].set(0)  # The mean competes too.
        (plan, _), _ = jax.lax.scan(refine, (plan, jnp.full_like(plan, 0.7)), noise)
        return jnp.concatenate([plan[1:], plan[-1:]]), as_actions(plan[0])

    def _worth(self, key: jax.Array, observation: jax.Array, plans: jax.Array) -> jax.Array:
        stretches = plans.reshape(self.depth, self.hold, plans.shape[1], 1, *plans.shape[2:])
        return self.lookahead.worth(key, observation[None], stretches)[0][:, 0]


def _pack(policy: LookaheadPolicy) -> Contents:
    ahead = policy.lookahead
    if not isinstance(ahead.model, NeuralWorld):
        raise InputError(
            "This policy looks ahead in code, which a file cannot hold. Plan in a NeuralModel to "
            "get one that can be saved."
        )
    header, stored = pack_world(ahead.model)
    header |= {name: getattr(policy, name) for name in _SIZES}
    header |= {"spaces": policy.spaces._asdict(), "draws": ahead.draws}
    numbers = {name: getattr(ahead, name) for name in _NUMBERS}
    return Contents(header, stored | numbers | {"value": ahead.value._asdict()})


def _unpack(contents: Contents) -> LookaheadPolicy:
    (header, stored), model = contents, unpack_world(contents)
    numbers = {name: stored[name] for name in _NUMBERS}
    value, draws = Value(**contents.nested("value")), check_count("draws", header["draws"])
    sizes = {name: check_count(name, header[name]) for name in _SIZES}
    SearchSettings(draws=draws, **sizes)  # It refuses sizes past its limits.
    if not (spaces := Spaces(**header["spaces"])).bounds:
        arrays.indices("actions", numbers["actions"], (None,), spaces.actions)
    policy = LookaheadPolicy(
        spaces=spaces,
        lookahead=Lookahead(model, value, **numbers, members=model.members, draws=draws),
        **sizes,
    )
    with compiling.float32():  # It fails unless the arrays fit together.
        state = np.zeros(policy.spaces.observations, np.float32)
        jax.eval_shape(LookaheadPolicy.act, policy, policy.init(), state, jax.random.key(0))
    return policy


FORMAT = Format(LookaheadPolicy, 1, _pack, _unpack)
