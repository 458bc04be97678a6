"""One update of a latent model, and a compiled chunk of them.

Axes: U updates, K steps of a window, B windows, Z coordinates of a latent state, A actions,
N value heads.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.lax import stop_gradient

from vemodels.losses.latent import LatentLoss, LatentStep
from vemodels.models.latent.world import LatentWorld
from vemodels.records.windows import Window
from vemodels.training.loop import Adam
from vemodels.training.networks import action_inputs

_STEP_WEIGHT = 0.7
_SCALE_RATE = 0.01
_SATURATION_COST = 1e-3
_BEHAVIOUR_WEIGHT = 0.1


class Learner(NamedTuple):
    """All that training changes.

    Attributes:
        target: a running average of the weights. It gives the targets, and it is what acts.
        errors: running means of the squared errors of rewards and of values.
    """

    adam: Adam
    target: LatentWorld
    errors: Any


class Batch(NamedTuple):
    """Windows, with standard normal `noise` [K, B, A] that smooths continuous targets."""

    window: Window
    noise: Any


@partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})
def advance(
    learner: Learner,
    loss: Callable[[], LatentLoss],
    batches: Batch,
    rates: Any,
    count: int,
    knobs: Any,
) -> tuple[Learner, jax.Array]:
    """Make an update for each of the first `count` batches [U, ...], and give their mean loss."""

    def update(index: jax.Array, now: tuple[Learner, jax.Array]) -> tuple[Learner, jax.Array]:
        (adam, target, errors), total = now
        batch = jax.tree.map(lambda column: column[index], batches)
        (value, squares), gradient = jax.value_and_grad(_loss, has_aux=True)(
            adam.params, now[0], loss(), batch, knobs
        )
        adam = adam.step(gradient, rates[index])
        averaged = optax.incremental_update(adam.params, target.params, knobs["tau"])
        errors = errors + _SCALE_RATE * (squares - errors)
        return Learner(adam, replace(target, params=averaged), errors), total + value

    learner, total = jax.lax.fori_loop(0, count, update, (learner, np.float32(0)))
    return learner, total / count


def lambda_returns(
    rewards: jax.Array, discounts: jax.Array, values: jax.Array, taken: jax.Array, traces: jax.Array
) -> jax.Array:
    """G_k = r_k + γ_k (V_{k+1} + λ_{k+1} (G_{k+1} − Q_{k+1})), of Harutyunyan et al. (2016).

    Each argument is [K, ...]. `values` holds V after each step, `taken` holds Q of the action that
    was logged there, and `traces` holds λ, which is 0 where the window does not continue.
    """
    returns = [rewards[-1] + discounts[-1] * values[-1]]
    for k in reversed(range(len(rewards) - 1)):
        onward = values[k] + traces[k] * (returns[0] - taken[k])
        returns.insert(0, rewards[k] + discounts[k] * onward)
    return jnp.stack(returns)


def _loss(
    params: hk.Params, learner: Learner, loss: LatentLoss, batch: Batch, knobs: Any
) -> tuple[jax.Array, jax.Array]:
    """The loss, and the mean squared errors of the rewards and the values."""
    world, window = replace(learner.target, params=params), batch.window
    actions = action_inputs(world.spaces, window.actions)
    target = _targets(learner.target, batch, actions, knobs)
    states, predicted = _unroll(world, window, actions, target)
    weights = window.mask * _STEP_WEIGHT ** np.arange(len(actions), dtype=np.float32)[:, None]
    weights /= weights.sum()

    # Dividing each squared error by its usual size keeps the terms in balance as the values grow.
    reward_scale, value_scale = jnp.maximum(learner.errors, knobs["floor"]) ** -0.25
    value_scale *= knobs["vw"] ** 0.5
    if "huber" in knobs:

        def hw(a: Any, b: Any) -> Any:
            return stop_gradient(jnp.minimum(1, knobs["huber"] / (jnp.abs(a - b) + 1e-9)) ** 0.5)

        reward_scale, value_scale = (
            hw(predicted.rewards, target.rewards),
            knobs["vw"] ** 0.5 * hw(predicted.values, target.values),
        )
    scaled = (
        step._replace(rewards=reward_scale * step.rewards, values=value_scale * step.values)
        for step in (predicted, target)
    )
    total = (weights * loss.unroll_error(*scaled)).sum()
    # Each window gives the policy one of its states, so that it also learns the unrolled ones.
    chosen = np.arange(states.shape[1]) % len(states), np.arange(states.shape[1])
    if world.spaces.bounds:
        total += _actor_loss(world, stop_gradient(states[chosen]))
    if world.networks.has_support:
        total += _BEHAVIOUR_WEIGHT * (weights * _behaviour_loss(world, states, actions)).sum()
    if "imagine" in knobs:
        z = stop_gradient(states[0])
        if world.spaces.bounds:
            a = jnp.clip(learner.target.best_action(z) + knobs["inoise"] * batch.noise[-1], -1, 1)
        else:
            a = jax.nn.one_hot(batch.noise[-1].argmax(-1), world.spaces.actions)
        t = learner.target
        z2, r, c = t.run(t.networks.dynamics, z, a)
        y = r + world.discount * jax.nn.sigmoid(c) * t.value(z2) / t.units.reward_unit
        total += knobs["imagine"] * optax.huber_loss(_values_of(world, z, a) - y[:, None]).mean()
    squares = jnp.square(predicted.rewards - target.rewards)
    value_squares = jnp.square(predicted.values - target.values).mean(-1)
    return total, jnp.stack([(weights * squares).sum(), (weights * value_squares).sum()])


def _unroll(
    world: LatentWorld, window: Window, actions: jax.Array, target: LatentStep
) -> tuple[jax.Array, LatentStep]:
    """The latent state before each step [K, B, Z], and the predictions for the steps."""
    networks = world.networks
    if not networks.has_dynamics:  # Only its values can be wrong.
        states = _over_steps(world.encode, _steps(window.observations, slice(-1)))
        certain = 30 * (2 * target.continuation - 1)
        return states, target._replace(
            continuation=certain, values=_values_of(world, states, actions)
        )
    first = world.encode(_steps(window.observations, 0))
    steps = [world.run(networks.dynamics, first, actions[0])]
    for action in actions[1:]:
        steps.append(world.run(networks.dynamics, steps[-1][0], action))
    next_states, rewards, log_odds = map(jnp.stack, zip(*steps, strict=True))
    states = jnp.concatenate([first[None], next_states[:-1]])
    decoded = _over_steps(world.run, networks.decode, states) if networks.has_decoder else None
    values = _values_of(world, stop_gradient(states) if networks.has_decoder else states, actions)
    return states, LatentStep(rewards, log_odds, values, next_states, decoded)


def _targets(target: LatentWorld, batch: Batch, actions: jax.Array, knobs: Any) -> LatentStep:
    """They come from the real rewards and observations, and never from the model's predictions."""
    window, networks = batch.window, target.networks
    following = _steps(window.observations, slice(1, None))
    next_states = _over_steps(target.encode, following)
    if target.spaces.bounds:
        radius = _over_steps(target.supported_range, next_states)[1]
        noise = radius * jnp.clip(knobs["smooth"] * batch.noise, -0.3, 0.3)
        best = jnp.clip(_over_steps(target.best_action, next_states) + noise, -1, 1)
        both = _values_of(target, next_states, best)
        values = both.mean(-1, keepdims=True) - knobs["pess"] * both.std(-1, keepdims=True)
        taken = values[:-1]
        if "exact" in knobs:
            taken = _values_of(target, next_states[:-1], actions[1:]).mean(-1, keepdims=True)
    else:
        each = _over_steps(target.run, networks.action_values, next_states)
        values = _over_steps(target.only_supported, next_states, each[:, :, 0]).max(-1)[..., None]
        if networks.policies:
            flat = _over_steps(target.flat, following)
            chances = _over_steps(target.run, networks.random_policies, flat)
            values = jnp.concatenate([values, (chances * each[:, :, 1:]).sum(-1)], -1)
        taken = (each[:-1] * actions[1:, :, None]).sum(-1)
    if "exact" not in knobs:
        taken = values[:-1]
    rewards = window.rewards / target.units.reward_unit
    discounts = target.discount * window.continuation
    traces = knobs["lam"] * window.mask[1:]
    paid = rewards
    if "denoise" in knobs:
        before = jnp.concatenate(
            [target.encode(_steps(window.observations, 0))[None], next_states[:-1]]
        )
        paid += knobs["denoise"] * (
            _over_steps(target.run, networks.dynamics, before, actions)[1] - rewards
        )
    returns = lambda_returns(
        paid[..., None], discounts[..., None], values, taken, traces[..., None]
    )
    returns = returns.repeat(networks.n, -1) if target.spaces.bounds else returns
    seen = None
    if networks.has_decoder:
        seen = _over_steps(target.flat, _steps(window.observations, slice(-1)))
    return LatentStep(rewards, window.continuation, returns, next_states, seen)


def _values_of(world: LatentWorld, states: jax.Array, actions: jax.Array) -> jax.Array:
    """Each head's value of `actions`, [K, B, N]."""
    if states.ndim == 2:
        return _values_of(world, states[None], actions[None])[0]
    if world.spaces.bounds:
        return _over_steps(world.run, world.networks.critics, states, actions)
    each = _over_steps(world.run, world.networks.action_values, states)
    return (each * actions[:, :, None]).sum(-1)


def _actor_loss(world: LatentWorld, states: jax.Array) -> jax.Array:
    critics = replace(world, params=stop_gradient(world.params))
    values = critics.run(world.networks.critics, states, world.best_action(states))
    # A saturated tanh has no gradient, so it could never come back from a bound.
    saturation = jnp.square(world.run(world.networks.actor, states)).mean()
    return _SATURATION_COST * saturation - values.mean()


def _behaviour_loss(world: LatentWorld, states: jax.Array, actions: jax.Array) -> jax.Array:
    """The negative log-likelihood of the logged actions, [K, B]."""
    if world.spaces.bounds:
        mean, deviation = _over_steps(world.logging_policy, states)
        return (jnp.square((actions - mean) / deviation) / 2 + jnp.log(deviation)).mean(-1)
    logits = _over_steps(world.run, world.networks.behaviour, states)
    return optax.softmax_cross_entropy(logits, actions)


def _steps(observations: Any, which: int | slice) -> Any:
    return jax.tree.map(lambda part: part[which], observations)


def _over_steps(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of rows on arrays [K, B, ...], as one batch of K · B rows."""
    shape = jax.tree.leaves(arguments[-1])[0].shape[:2]
    rows = jax.tree.map(lambda x: x if callable(x) else jax.lax.collapse(x, 0, 2), arguments)
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), function(*rows))
