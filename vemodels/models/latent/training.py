"""How a latent model is trained: the state, its update, and the loss on a window.

Axes: U updates, K steps of a window, B windows, Z coordinates of a latent state, A actions,
N value heads.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.lax import stop_gradient

from vemodels._support import compiling
from vemodels._support.progress import Progress, silent
from vemodels.data.replay import Window
from vemodels.data.transitions import Transitions
from vemodels.losses.latent import LatentLoss, LatentStep
from vemodels.models.latent.recurrent import SequenceReplay, Sequences
from vemodels.models.latent.world import LatentWorld
from vemodels.nets import action_inputs
from vemodels.returns import only_allowed, q_lambda_returns
from vemodels.training import Adam, train

CHUNK = 25  # The updates in one call of compiled code.
_STEP_WEIGHT = 0.7  # Each unrolled step has this fraction of the previous one's weight.
_AVERAGING_RATE = 0.04
_TARGET_NOISE, _LARGEST_TARGET_NOISE = 0.1, 0.3
_SATURATION_COST = 1e-3
_BEHAVIOUR_WEIGHT = 0.1
_LARGEST_SURPRISE = 20
_USUAL_INPUTS = 128
_GAP_SHARE = 0.5
_IMAGE_DECAY, _FULL_DECAY_STEPS = 0.5, 20_000  # A longer log needs less, as with any prior.


class TrainingState(NamedTuple):
    """All that training changes. `target` is a running average of the weights. It gives the
    targets, and it is also what acts, because it is steadier than the latest weights."""

    adam: Adam
    target: LatentWorld

    @classmethod
    def of(cls, world: LatentWorld) -> "TrainingState":
        with compiling.float32():
            return cls(_adam_of(world.params), world)


_adam_of = compiling.jit(Adam.of)


@dataclass(frozen=True)
class Trainer:
    """The settings of an update, as in `LatentModel`. `loss` is made by `as_argument`."""

    loss: Callable[[], LatentLoss]
    unroll: int
    batch_size: int
    trace: float
    replay: SequenceReplay | None = None

    def update(
        self,
        state: TrainingState,
        data: Transitions,
        rng: np.random.Generator,
        rates: np.ndarray,
        progress: Progress = silent,
    ) -> tuple[TrainingState, list[tuple[int, float]]]:
        """Make an update for each of the float32 learning `rates`, on windows that `rng` draws.

        It changes only `rng` and any `replay`, and the log may have grown since the last call.
        It returns the next state, and the updates done and their mean loss after each chunk.
        """
        if not (units := state.target.units).reward:
            state = state._replace(target=replace(state.target, units=units.with_rewards_of(data)))
        noise_shape = CHUNK, self.unroll, self.batch_size, data.num_actions
        paid_share = np.float32(np.count_nonzero(data.rewards) / len(data))
        decay = np.float32(_IMAGE_DECAY * min(1, _FULL_DECAY_STEPS / len(data)))

        def chunk(state: TrainingState, steps: range) -> tuple[TrainingState, Any]:
            draw = partial(self.replay.draw, state.target) if self.replay else Window.draw
            window = draw(data, rng, self.unroll, CHUNK, self.batch_size)
            noise = rng.standard_normal(noise_shape, "f") if data.bounds else None
            batches = window, noise, np.resize(rates[steps], CHUNK)
            settings = self.loss, self.trace, paid_share, decay
            state, loss = advance(state, *settings, batches, len(steps))
            return state, (steps.stop, float(loss))

        name, advice = "The latent model", f"Lower learning_rate from {rates[0]:g}."
        with compiling.float32():
            return train(
                chunk, state, len(rates), chunk=CHUNK, name=name, advice=advice, progress=progress
            )


@partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})
def advance(
    state: TrainingState,
    loss: Callable[[], LatentLoss],
    trace: float,
    paid_share: jax.Array,
    decay: jax.Array,
    batches: tuple[Window | Sequences, Any, Any],
    count: int,
) -> tuple[TrainingState, jax.Array]:
    """Make an update for each of the first `count` batches [U, ...], and give their mean loss.

    Each holds windows, standard normal noise [K, B, A] for continuous targets, and a learning rate.
    """
    paces = jax.tree.map_with_path(partial(_pace, paid_share), state.adam.params)

    def update(index: jax.Array, now: Any) -> tuple[TrainingState, jax.Array]:
        (adam, target), total = now
        *batch, rate = jax.tree.map(lambda column: column[index], batches)
        value, gradient = jax.value_and_grad(_loss)(adam.params, target, loss(), trace, *batch)
        if target.recurrence:  # A gradient through many steps is noisy, and can explode.
            gradient = optax.clip_by_global_norm(1).update(gradient, optax.EmptyState())[0]
            rate /= 2
        adam = adam.step(gradient, rate, paces)
        if target.spaces.has_images:
            # The layer that reads an image's features is wide enough to learn each episode's return
            # from its background, and the policy would then fail on new ones. So its weights decay.
            layer = adam.params["encoder0"]
            layer = {**layer, "w": (1 - decay * rate) * layer["w"]}
            adam = adam._replace(params={**adam.params, "encoder0": layer})
        averaged = optax.incremental_update(adam.params, target.params, _AVERAGING_RATE)
        return TrainingState(adam, replace(target, params=averaged)), total + value

    state, total = jax.lax.fori_loop(0, count, update, (state, np.float32(0)))
    return state, total / count


def _pace(paid_share: jax.Array, path: Any, weights: jax.Array) -> Any:
    """The share of the learning rate for one array. Adam moves all weights about equally far.

    A layer with many inputs would then change too fast. So would the values' level, if few steps
    pay and the values are small, and a GRU's own weights, which act again at every step.
    """
    if path[-1].key == "level":
        return paid_share / 3
    if path[-1].key == "recurrent":
        return 1 / 3
    return min(1, (_USUAL_INPUTS / len(weights)) ** 0.5) if weights.ndim == 2 else 1


def _loss(
    params: Any, averaged: LatentWorld, loss: LatentLoss, trace: float, window: Any, noise: Any
) -> jax.Array:
    world, for_targets, auxiliary = replace(averaged, params=params), window, 0
    if isinstance(window, Sequences):
        for_targets = window.as_read_by(averaged)[0]
        window, auxiliary = window.as_read_by(world)
    actions = action_inputs(world.spaces, window.actions)
    target = _targets(averaged, world, for_targets, noise, trace)
    states, predicted = _unroll(world, window, actions, target)
    log_sizes = _over_steps(world.run, world.networks.error_sizes, stop_gradient(states), actions)
    errors = loss.unroll_error(*(_scaled(step, log_sizes) for step in (predicted, target)))
    errors += _error_size_loss(log_sizes, predicted, target)
    if world.networks.has_support:
        errors += _BEHAVIOUR_WEIGHT * _behaviour_loss(world, states, actions)
    if window.next_action_masks is not None:
        errors += _forbidden_loss(world, window)
    fading = 1 if world.recurrence else _STEP_WEIGHT
    weights = window.mask * fading ** np.arange(len(actions), dtype=np.float32)[:, None]
    total = (weights * errors).sum() / weights.sum()
    if world.spaces.bounds:
        # Each window gives the actor one of its states, so that it also learns the unrolled ones.
        windows = np.arange(states.shape[1])
        chosen = states[::4] if world.recurrence else states[windows % len(states), windows]
        total += _actor_loss(world, stop_gradient(chosen))
    return total + auxiliary


def _scaled(step: LatentStep, log_sizes: jax.Array) -> LatentStep:
    """Scale rewards and values so that each squared error is divided by its predicted size.

    As under the Huber loss, a few huge errors then cannot dominate. Unlike Huber's weight,
    this one depends only on the state and the action, so the best prediction is still the mean.
    """
    scales = stop_gradient(jnp.exp(-jnp.maximum(log_sizes, 0) / 2))
    rewards, values = scales[..., 0] * step.rewards, scales[..., 1:] * step.values
    return step._replace(rewards=rewards, values=values)


def _error_size_loss(log_sizes: jax.Array, predicted: LatentStep, target: LatentStep) -> jax.Array:
    """A term [K, B] that is always 0, with the gradient of a Laplace likelihood of the errors."""
    of_values = jnp.abs(predicted.values - target.values).mean(-1)
    sizes = jnp.stack([jnp.abs(predicted.rewards - target.rewards), of_values], -1) + 0.01
    surprises = stop_gradient(jnp.minimum(sizes * jnp.exp(-log_sizes), _LARGEST_SURPRISE))
    return ((1 - surprises) * (log_sizes - stop_gradient(log_sizes))).sum(-1)


def _unroll(
    world: LatentWorld, window: Window, actions: jax.Array, target: LatentStep
) -> tuple[jax.Array, LatentStep]:
    """The latent state before each step [K, B, Z], and the predictions for the steps."""
    networks = world.networks
    if not networks.has_dynamics:  # Only its values can be wrong.
        states = _over_steps(world.encode, _at_steps(window.observations, slice(-1)))
        certain, values = 30 * (2 * target.continuation - 1), _values_of(world, states, actions)
        return states, target._replace(continuation=certain, values=values)
    states, next_states, rewards, log_odds = _run_dynamics(world, window, actions)
    decoded = _over_steps(world.run, networks.decode, states) if networks.has_decoder else None
    values = _values_of(world, stop_gradient(states) if networks.has_decoder else states, actions)
    return states, LatentStep(rewards, log_odds, values, next_states, decoded)


def _run_dynamics(world: LatentWorld, window: Window, actions: jax.Array) -> tuple[jax.Array, ...]:
    """The state before each step, and then what `Networks.dynamics` gives for it.

    Half of the windows are encoded afresh at every step. The policy acts on such states, and a
    sparse reward trains the encoder too slowly if it must pass through the dynamics. With a memory
    all of them are, since they are long and may run on into another episode.
    """
    dynamics = world.networks.dynamics
    if world.recurrence:
        states = world.encode(_at_steps(window.observations, slice(-1)))
        return states, *_over_steps(world.run, dynamics, states, actions)
    count, half = len(actions[0]), len(actions[0]) // 2
    rows = jax.tree.map(lambda x: jnp.concatenate([x[0], *x[1:-1, :half]]), window.observations)
    first, *fresh = jnp.split(world.encode(rows), count + half * np.arange(len(actions) - 1))
    steps = [(first, *world.run(dynamics, first, actions[0]))]
    for encoded, action in zip(fresh, actions[1:], strict=True):
        state = jnp.concatenate([encoded, steps[-1][1][half:]])
        steps.append((state, *world.run(dynamics, state, action)))
    return tuple(map(jnp.stack, zip(*steps, strict=True)))


def _targets(
    target: LatentWorld, online: LatentWorld, window: Window, noise: Any, trace: float
) -> LatentStep:
    """The targets, which come from real rewards and observations and never from predictions."""
    networks, actions = target.networks, action_inputs(target.spaces, window.actions)
    following = _at_steps(window.observations, slice(1, None))
    next_states = _over_steps(target.encode, following)
    if target.spaces.bounds:  # The lower of two critics at a smoothed action, as in TD3.
        noise = jnp.clip(_TARGET_NOISE * noise, -_LARGEST_TARGET_NOISE, _LARGEST_TARGET_NOISE)
        noise *= _over_steps(target.supported_range, next_states)[1]
        best = jnp.clip(_over_steps(target.best_action, next_states) + noise, -1, 1)
        values = _values_of(target, next_states, best).min(-1, keepdims=True).repeat(2, -1)
    else:
        each = _over_steps(target.run, networks.action_values, next_states)
        # Double Q-learning: the latest weights choose the action, and the averaged ones value it.
        latest = _over_steps(online.run, networks.action_values, next_states)[:, :, 0]
        supported = _over_steps(target.only_supported, next_states, latest)
        best = only_allowed(supported, window.next_action_masks).argmax(-1)
        values = jnp.take_along_axis(each[:, :, 0], best[..., None], -1)
    baselines = values[:-1]
    if networks.policies:  # Their values are learned by expected SARSA, with no bias.
        flat, heads = _over_steps(target.flat, following), each[:, :, 1:]
        probs = _over_steps(target.run, networks.random_policies, flat)
        if (masks := window.next_action_masks) is not None:
            probs = jax.nn.softmax(only_allowed(jnp.log(probs), masks[:, :, None]))
        values = jnp.concatenate([values, (probs * heads).sum(-1)], -1)
        baselines = jnp.concatenate([baselines, (heads[:-1] * actions[1:, :, None]).sum(-1)], -1)
    rewards = window.rewards / target.units.reward_unit
    discounts, traces = target.discount * window.continuation, trace * window.mask[1:]
    steps = rewards[..., None], discounts[..., None], values, baselines, traces[..., None]
    returns = q_lambda_returns(*steps, scan=bool(target.recurrence))
    if target.recurrence and not target.spaces.bounds:
        # Advantage learning (Bellemare et al., 2016). Errors that vary with the history would hide
        # the small cost of a wasted step, and the policy would go round in circles.
        gaps = values[:-1, :, 0] - (each[:-1, :, 0] * actions[1:]).sum(-1)
        returns = returns.at[1:, :, 0].add(-_GAP_SHARE * jax.nn.relu(gaps))
    seen = None
    if networks.has_decoder:
        seen = _over_steps(target.flat, _at_steps(window.observations, slice(-1)))
    return LatentStep(rewards, window.continuation, returns, next_states, seen)


def _values_of(world: LatentWorld, states: jax.Array, actions: jax.Array) -> jax.Array:
    """Each head's value of `actions`, [K, B, N]."""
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


def _forbidden_loss(world: LatentWorld, window: Window) -> jax.Array:
    """Keep each forbidden action's value a typical reward below the best allowed one's, [K, B].

    An imagined state has no mask, and a search would otherwise count on a guessed value there.
    """
    states = _over_steps(world.encode, _at_steps(window.observations, slice(1, None)))
    masks = window.next_action_masks
    values = _over_steps(world.run, world.networks.action_values, states)[:, :, 0]
    excess = values + 1 - stop_gradient(only_allowed(values, masks).max(-1, keepdims=True))
    return (optax.huber_loss(jax.nn.relu(excess)) * ~masks).sum(-1) / (~masks).sum(-1).clip(1)


def _at_steps(observations: Any, which: slice) -> Any:
    return jax.tree.map(lambda part: part[which], observations)


def _over_steps(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of rows on arrays [K, B, ...], as one batch of K · B rows."""
    shape = jax.tree.leaves(arguments[-1])[0].shape[:2]
    rows = jax.tree.map(lambda x: x if callable(x) else jax.lax.collapse(x, 0, 2), arguments)
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), function(*rows))
