"""Gumbel MuZero search (Danihelka et al., 2022), by way of mctx.

A node holds P particles, so that an ensemble or a stochastic model is averaged over.
Axes: P particles, A actions.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import mctx
import numpy as np

from vemodels.interfaces import World, static
from vemodels.planners.lookahead.world_policy import WorldPolicy, format_of

_MOST_CONSIDERED = 16
_FORBIDDEN = -1e9  # The logit of a forbidden action, since mctx needs a finite one.
_LEAST_LOGIT = -2  # A more confident prior would stop the search from finding the prior's errors.
# This is gentler than mctx's default, so that the tree also grows below a poor first reward.
_SCALED_VALUES = partial(mctx.qtransform_completed_by_mix_value, value_scale=0.02)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreePolicy(WorldPolicy):
    """Grow a tree of `simulations` nodes, whose edges each hold an action for `hold` steps."""

    simulations: int = static()
    hold: int = static()
    particles: int = static()

    def choose(self, carry: Any, state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        world, states = self.world, jax.tree.map(lambda x: x.repeat(self.particles, 0), state)
        logits, value, node = _node(world, states, jnp.ones(self.particles))
        found = mctx.gumbel_muzero_policy(
            world,
            key,
            mctx.RootFnOutput(prior_logits=logits, value=value, embedding=node),
            partial(_expand, self.hold),
            self.simulations,
            invalid_actions=logits <= _FORBIDDEN,
            max_num_considered_actions=min(_MOST_CONSIDERED, self.spaces.actions),
            qtransform=_SCALED_VALUES,
            gumbel_scale=0.0,
        )
        scores = _best_returns(jax.tree.map(lambda x: x[0], found.search_tree))
        if world.has("action_values"):  # The mean of two estimates is steadier than either.
            scores += world.action_values(state)[0]
        return carry, scores.argmax()


def _best_returns(tree: mctx.Tree) -> jax.Array:
    """The best return [A] that the tree holds after each first action, or −∞ for an untried one.

    The search's own values are means that include its exploration, so they are never exact.
    """
    is_tried, is_allowed = tree.children_index >= 0, tree.children_prior_logits > _FORBIDDEN

    def returns(values: jax.Array, node: Any) -> jax.Array:
        onward = tree.children_discounts[node] * values[tree.children_index[node]]
        return jnp.where(is_tried[node], tree.children_rewards[node] + onward, -np.inf)

    def back_up(values: jax.Array, node: jax.Array) -> tuple[jax.Array, None]:
        untried = jnp.where((is_allowed & ~is_tried)[node].any(), tree.raw_values[node], -np.inf)
        return values.at[node].set(jnp.maximum(returns(values, node).max(), untried)), None

    # A child always has a higher number than its parent.
    nodes = jnp.arange(len(is_tried))
    return returns(jax.lax.scan(back_up, tree.raw_values, nodes, reverse=True)[0], 0)


def _node(world: World, states: Any, alive: jax.Array) -> tuple[jax.Array, jax.Array, Any]:
    """A node's logits [1, A], value [1] and particles, where `alive` [P] weighs the particles."""
    value = (alive * world.value(states)).sum() / jnp.maximum(alive.sum(), 1e-30)
    logits = jnp.zeros((1, world.spaces.actions))
    if world.has("prior"):
        logits = world.prior(states)[:1]
        centred = logits - logits.max()
        logits = jnp.where(logits > -np.inf, jnp.maximum(centred, _LEAST_LOGIT), _FORBIDDEN)
    return logits, value[None], jax.tree.map(lambda x: x[None], (states, alive))


def _expand(hold: int, world: World, key: jax.Array, action: jax.Array, node: Any) -> Any:
    states, alive = jax.tree.map(lambda x: x[0], node)
    shares = alive / jnp.maximum(alive.sum(), 1e-30)

    def step(now: tuple[Any, Any], key: jax.Array) -> tuple[tuple[Any, Any], jax.Array]:
        states, weights = now
        states, rewards, continuation = world.step(key, states, action.repeat(len(alive)))
        return (states, weights * world.discount * continuation), weights @ rewards

    (states, weights), rewards = jax.lax.scan(step, (states, shares), jax.random.split(key, hold))
    logits, value, node = _node(world, states, weights)
    edge = {"reward": rewards.sum()[None], "discount": weights.sum()[None]}
    return mctx.RecurrentFnOutput(prior_logits=logits, value=value, **edge), node


FORMAT = format_of(TreePolicy)
