"""The policies that look ahead in a model at every step.

Axes: R rounds, T model steps, H held actions, C candidates, P particles, A actions or coordinates
of an action.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mctx
import numpy as np

from vemodels._support import compiling
from vemodels.data.spaces import Spaces
from vemodels.errors import check_type
from vemodels.interfaces import NO_CONTEXT, Context, Policy, Recurrence, World, static
from vemodels.planners.lookahead.world import Lookahead, with_stored_value
from vemodels.planners.worlds import check_size
from vemodels.returns import only_allowed
from vemodels.storage import archive
from vemodels.storage.archive import Contents, Format

_FORBIDDEN = -1e9  # The logit of a forbidden action, since mctx needs a finite one.
_LEAST_LOGIT = -2  # A more confident prior would stop the search from finding the prior's errors.
# This is gentler than mctx's default, so that the tree also grows below a poor first reward.
_SCALED_VALUES = partial(mctx.qtransform_completed_by_mix_value, value_scale=0.02)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WorldPolicy(Policy):
    """A policy that encodes each observation and plans in `world`. Its other fields are sizes."""

    world: World

    @property
    def sees_images(self) -> bool:  # type: ignore[override]
        return self.world.spaces.has_images

    @property
    def recurrence(self) -> Recurrence | None:
        return self.world.recurrence

    def init(self) -> Any:
        return self.world._first_carry(())

    def act(
        self, carry: Any, observation: Any, key: jax.Array, context: Context = NO_CONTEXT
    ) -> tuple[Any, jax.Array]:
        choose = partial(self.choose, key=key, mask=context.mask)
        return self.world._act(carry, observation, context, choose)

    @abstractmethod
    def choose(self, carry: Any, state: Any, key: jax.Array, mask: Any) -> tuple[Any, jax.Array]:
        """The next carry and the action, for a batch of one state. Only that state has a `mask`."""


class Rollout(NamedTuple):
    """Imagined episodes: their states, and the discounted probability that each is under way."""

    states: Any
    weights: jax.Array

    @classmethod
    def of(cls, state: Any, count: int) -> "Rollout":
        """`count` episodes from a batch of one state."""
        return cls(jax.tree.map(lambda part: part.repeat(count, 0), state), jnp.ones(count))

    def step(self, world: World, key: jax.Array, actions: jax.Array) -> tuple["Rollout", jax.Array]:
        """The episodes after one step, and its weighted rewards."""
        states, rewards, continuation = world.step(key, self.states, actions)
        return Rollout(states, self.weights * world.discount * continuation), self.weights * rewards

    def value(self, world: World) -> jax.Array:
        return self.weights * world.value(self.states)


def cross_entropy(
    returns: Callable[[jax.Array], jax.Array],
    mean: jax.Array,
    std: float,
    noise: jax.Array,
    *,
    limit: float,
    elite_share: float,
) -> jax.Array:
    """Refine a plan `mean` [T, A], by fitting a Gaussian to the best candidates of each round.

    `returns` scores candidates [T, C, A], which lie within ±`limit`. `noise` is standard normal,
    [R, T, C, A]. The first candidate of each round is the mean itself.
    """
    elites = max(1, int(elite_share * noise.shape[2]))

    def refine(now: tuple[Any, Any], noise: jax.Array) -> tuple[tuple[Any, Any], None]:
        mean, std = now
        plans = jnp.clip(mean[:, None] + std[:, None] * noise, -limit, limit)
        elite = plans[:, jax.lax.top_k(returns(plans), elites)[1]]
        return (elite.mean(1), elite.std(1)), None

    return jax.lax.scan(refine, (mean, jnp.full_like(mean, std)), noise.at[:, :, 0].set(0))[0][0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LookaheadPolicy(WorldPolicy):
    """Take the first action of the best sequence, and look again at the next step.

    `SearchSettings` explains the fields. With continuous actions, the carry is the rest of the
    last plan, [T, A], scaled so that the bounds are ±1.
    """

    world: Lookahead
    hold: int = static()
    depth: int = static(default=1)
    samples: int = static(default=32)
    rounds: int = static(default=2)

    def init(self) -> Any:
        shape = self.depth * self.hold, self.spaces.actions
        return self.world._first_carry(np.zeros(shape, np.float32) if self.spaces.bounds else ())

    def choose(
        self, carry: Any, state: jax.Array, key: jax.Array, mask: Any
    ) -> tuple[Any, jax.Array]:
        for_plans, for_model = jax.random.split(key)

        def returns(plans: jax.Array) -> jax.Array:
            stretches = plans.reshape(self.depth, self.hold, plans.shape[1], 1, *plans.shape[2:])
            return self.world.combined(self.world.roll_out(for_model, state, stretches)[0])[:, 0]

        if not self.spaces.bounds:
            plans = jnp.asarray(self.world.actions)[self._sequences(for_plans)]
            allowed = None if mask is None else mask[plans[0]]
            best = only_allowed(returns(plans.repeat(self.hold, 0)), allowed).argmax()
            return carry, plans[0, best]
        shape = self.rounds, self.depth, self.samples, self.spaces.actions
        noise = jax.random.normal(for_plans, shape).repeat(self.hold, 1)
        plan = cross_entropy(
            lambda each: returns(self._scaled(each)), carry, 0.7, noise, limit=1, elite_share=1 / 8
        )
        return jnp.concatenate([plan[1:], plan[-1:]]), self._scaled(plan[0])

    def _scaled(self, plans: jax.Array) -> jax.Array:
        low, high = self.world.actions
        return jnp.clip(low + (high - low) * (plans + 1) / 2, low, high)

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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PriorPolicy(WorldPolicy):
    """Take the action that is most likely under the prior."""

    def choose(self, carry: Any, state: Any, key: jax.Array, mask: Any) -> tuple[Any, jax.Array]:
        prior = self.world.prior(state)
        return carry, prior[0][0] if self.spaces.bounds else only_allowed(prior[0], mask).argmax()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GuidedPolicy(WorldPolicy):
    """Roll out variations of the prior in the model, and take the first action of the best.

    Each discrete action is followed by the prior's best ones. Continuous actions are the prior's
    mean plus offsets, which the cross-entropy method refines. `SearchSettings` explains the fields.
    """

    depth: int = static()
    samples: int = static()
    rounds: int = static()

    def choose(self, carry: Any, state: Any, key: jax.Array, mask: Any) -> tuple[Any, jax.Array]:
        if self.spaces.bounds:
            return carry, self._continuous(state, key)
        world, count = self.world, min(self.samples, self.spaces.actions)
        logits, firsts = jax.lax.top_k(only_allowed(world.prior(state)[0], mask), count)
        # An action is scored by its mean return over all depths, so that no one error decides.
        estimates = [world.action_values(state)[0, firsts]] if world.has("action_values") else []
        now, actions, earned = Rollout.of(state, count), firsts, jnp.zeros(())
        for step in range(self.depth):
            now, rewards = now.step(world, jax.random.fold_in(key, step), actions)
            earned += rewards
            estimates.append(earned + now.value(world))
            actions = world.prior(now.states).argmax(-1)
        return carry, firsts[jnp.where(logits > -np.inf, sum(estimates), -np.inf).argmax()]

    def _continuous(self, state: Any, key: jax.Array) -> jax.Array:
        world, (for_offsets, for_model) = self.world, jax.random.split(key)
        first, (low, high) = world.prior(state), np.array(self.spaces.bounds, np.float32).T

        def action(prior: tuple[jax.Array, jax.Array], offsets: jax.Array) -> jax.Array:
            return jnp.clip(prior[0] + prior[1] * offsets, low, high)

        def returns(offsets: jax.Array) -> jax.Array:
            now, earned = Rollout.of(state, self.samples), jnp.zeros(())
            for step, key in enumerate(jax.random.split(for_model, self.depth)):
                prior = world.prior(now.states) if step else first
                now, rewards = now.step(world, key, action(prior, offsets[step]))
                earned += rewards
            return earned + now.value(world)

        zeros = jnp.zeros((self.depth, self.spaces.actions))
        shape = self.rounds, self.depth, self.samples, self.spaces.actions
        noise = jax.random.normal(for_offsets, shape)
        offsets = cross_entropy(returns, zeros, 1, noise, limit=2, elite_share=1 / 4)
        return action(first, offsets[0])[0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreePolicy(WorldPolicy):
    """Gumbel MuZero search (Danihelka et al., 2022), by way of mctx.

    It grows a tree of `simulations` nodes, whose edges each hold an action for `hold` steps. A node
    holds P `particles`, so that an ensemble or a stochastic model is averaged over.
    """

    simulations: int = static()
    hold: int = static()
    particles: int = static()

    def choose(self, carry: Any, state: Any, key: jax.Array, mask: Any) -> tuple[Any, jax.Array]:
        world = self.world
        logits, value, node = _node(world, Rollout.of(state, self.particles))
        if mask is not None:  # If the prior forbids every allowed action, the mask overrules it.
            logits = jnp.where((mask & (logits > _FORBIDDEN)).any(), logits, 0)
            logits = jnp.where(mask, logits, _FORBIDDEN)
        found = mctx.gumbel_muzero_policy(
            world,
            key,
            mctx.RootFnOutput(prior_logits=logits, value=value, embedding=node),
            partial(_expand, self.hold),
            max(self.simulations, self.spaces.actions),
            invalid_actions=logits <= _FORBIDDEN,
            max_num_considered_actions=self.spaces.actions,
            qtransform=_SCALED_VALUES,
            gumbel_scale=0.0,
        )
        scores = _best_returns(jax.tree.map(lambda x: x[0], found.search_tree))
        if world.has("action_values"):  # The mean of two estimates is steadier than either.
            scores += world.action_values(state)[0]
        return carry, only_allowed(scores, mask).argmax()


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


def _node(world: World, particles: Rollout) -> tuple[jax.Array, jax.Array, Any]:
    """A node's logits [1, A], its value [1], and its particles [1, P, ...]."""
    value = particles.value(world).sum() / jnp.maximum(particles.weights.sum(), 1e-30)
    logits = jnp.zeros((1, world.spaces.actions))
    if world.has("prior"):
        logits = world.prior(particles.states)[:1]
        centred = logits - logits.max()
        logits = jnp.where(logits > -np.inf, jnp.maximum(centred, _LEAST_LOGIT), _FORBIDDEN)
    return logits, value[None], jax.tree.map(lambda x: x[None], particles)


def _expand(hold: int, world: World, key: jax.Array, action: jax.Array, node: Any) -> Any:
    states, weights = jax.tree.map(lambda x: x[0], node)
    particles, rewards = jax.lax.scan(
        lambda now, key: now.step(world, key, action.repeat(len(weights))),
        Rollout(states, weights / jnp.maximum(weights.sum(), 1e-30)),
        jax.random.split(key, hold),
    )
    logits, value, node = _node(world, particles)
    edge = {"reward": rewards.sum(1).sum()[None], "discount": particles.weights.sum()[None]}
    return mctx.RecurrentFnOutput(prior_logits=logits, value=value, **edge), node


def _format(kind: type[WorldPolicy], version: int = 1) -> Format:
    sizes = [each.name for each in fields(kind) if each.name not in ("spaces", "world")]

    def pack(policy: WorldPolicy) -> Contents:
        header, arrays = archive.nest(policy.world, "world")
        header |= {name: getattr(policy, name) for name in sizes}
        return Contents(header | {"spaces": policy.spaces._asdict()}, arrays)

    def unpack(contents: Contents) -> WorldPolicy:
        header = contents.header
        if kind is LookaheadPolicy and header["version"] == 1:
            # It could hold only a neural model, whose arrays lay beside the value's.
            world = with_stored_value(archive.unpack("neural world", 1, contents), contents)
        else:
            check_type("world", world := archive.unnest(contents, "world"), World, "a model")
        checked = {name: check_size(name, header[name]) for name in sizes}
        policy = kind(spaces=Spaces(**header["spaces"]), world=world, **checked)
        with compiling.float32():  # Tracing one action checks that the parts fit together.
            jax.eval_shape(kind.act, policy, policy.init(), world.spaces.blank(), jax.random.key(0))
        return policy

    return Format(kind, version, pack, unpack)


LOOKAHEAD_FORMAT, TREE_FORMAT = _format(LookaheadPolicy, version=2), _format(TreePolicy)
GREEDY_FORMAT, GUIDED_FORMAT = _format(PriorPolicy), _format(GuidedPolicy)
