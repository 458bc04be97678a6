"""How a neural model is trained: what a loss sees of it, the update of its dynamics, and the loop.

Axes: M members, U updates, B transitions or windows, D state coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from vemodels._support import compiling, seeds
from vemodels._support.progress import Progress
from vemodels.data.replay import Window
from vemodels.data.transitions import Transitions
from vemodels.errors import DivergedError
from vemodels.interfaces import static
from vemodels.losses.params import LossParams, given
from vemodels.losses.protocols import StateValue, traits_of
from vemodels.models.neural.rewards import MOST_UPDATES, RATE, RewardNetwork
from vemodels.models.neural.world import NeuralWorld
from vemodels.nets import mlp
from vemodels.returns import only_allowed, td_target
from vemodels.training import Adam, Batch, annealed, over_stack, train

CHUNK = 500  # The updates in one call of compiled code.
EVALUATION_SHAPE = 32, 512
_SAMPLE, _CRITIC_WIDTH = 4096, 64
# Without decay the critic stays as sensitive to irrelevant coordinates as it was at the start.
_CRITIC_ADAM = optax.flatten(optax.adamw(3e-3, weight_decay=0.3))
_TARGET_RATE = 0.02  # A backup every 50 updates, so a default fit makes 600.


class Critic(NamedTuple):
    """The value that a `ValueAwareLoss` is given: Q(s, a) ← r + γ max_a′ Q⁻(s̃′, a′).

    All but s̃′ comes from the log. On an untrained model's rewards, it would learn to value noise.
    With continuous actions it has one output, and values the log's own policy.
    """

    params: hk.Params
    target_params: hk.Params
    moments: optax.OptState
    value_unit: jax.Array
    """The value of receiving a typical reward forever. It keeps the network's outputs near 1."""

    @classmethod
    def of(cls, key: jax.Array, sample: Batch, actions: int) -> Self:
        params = hk.transform(mlp).init(key, sample.states[0], [_CRITIC_WIDTH, actions])
        unit = jnp.sqrt(jnp.square(sample.rewards).mean()) / (1 - sample.discounts.max())
        return cls(params, params, _CRITIC_ADAM.init(params), jnp.where(unit > 0, unit, 1))

    def back_up(self, batch: Batch) -> "Critic":
        next_values = only_allowed(_q(self.target_params, batch.next_states), batch.next_masks)
        targets = td_target(batch.rewards / self.value_unit, batch.discounts, next_values.max(-1))
        taken = 1 if batch.actions.ndim > 1 else jax.nn.one_hot(batch.actions, next_values.shape[1])

        def error(params: hk.Params) -> jax.Array:
            return jnp.square((_q(params, batch.states) * taken).sum(-1) - targets).mean()

        gradient = jax.grad(error)(self.params)
        change, moments = _CRITIC_ADAM.update(gradient, self.moments, self.params)
        params = optax.apply_updates(self.params, change)
        target_params = optax.incremental_update(params, self.target_params, _TARGET_RATE)
        return Critic(params, target_params, moments, self.value_unit)

    def standardised_value(self, states: jax.Array) -> StateValue:
        """v = max_a Q⁻, scaled to variance 1 over `states`, so that its units do not matter."""
        std = _q(self.target_params, states).max(-1).std() + 1e-3
        return lambda state: _q(self.target_params, state).max(-1) / std


def _q(params: hk.Params, states: jax.Array) -> jax.Array:
    return hk.transform(mlp).apply(params, None, states, params["layer1"]["w"].shape)


class _Measured(NamedTuple):
    """A loss's mean error on a minibatch, and what the model predicted for the first step."""

    error: jax.Array
    rewards: jax.Array | None  # [B], if the dynamics network predicts them.
    next_states: jax.Array | None = None  # [B, D], in the units that the loss sees.
    misfit: jax.Array | None = None  # It grows if the model diverges, where the error might not.


class _State(NamedTuple):
    """The state of each member, [M, ...]. The reward network's weights stay fixed."""

    adam: Adam
    critic: Critic | None
    own: LossParams
    reward_params: hk.Params


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Trainer:
    """Trains the dynamics. Equal networks and losses share compiled code, for any seed or log."""

    loss: Callable[[], Any]  # From `as_argument`.
    blank: NeuralWorld  # The model, without the weights that the state holds.
    reward_weight: float
    # These two are read before compiling, since a loss's properties may need its real arrays.
    hook: str = static()
    real_units: bool = static()

    @jax.jit
    def init(self, world: NeuralWorld, own: LossParams, key: jax.Array, sample: Batch) -> _State:
        """The state that begins from the weights of `world`."""
        has_critic = self.hook == "value_error"
        actions = 1 if world.spaces.bounds else world.spaces.actions

        def member(key: jax.Array, params: hk.Params, reward_params: hk.Params) -> _State:
            critic = Critic.of(jax.random.fold_in(key, 1), sample, actions) if has_critic else None
            return _State(Adam.of(params), critic, own, reward_params)

        keys = jax.random.split(key, world.members)
        return over_stack(member, keys, world.params, world.reward_params)

    @compiling.jit_for_long_runs
    def update(
        self, state: _State, key: jax.Array, batches: Batch | Window, rates: jax.Array
    ) -> tuple[_State, jax.Array]:
        """One Adam update for each of `rates` [U] and `batches` [M, U, ...], and their losses."""

        def once(state: _State, now: tuple[Any, ...]) -> tuple[_State, jax.Array]:
            (adam, critic, own, reward_params), (rate, key, batch) = state, now
            with_gradient = jax.value_and_grad(self._loss, (0, 1), has_aux=True)
            (loss, measured), gradients = with_gradient(adam.params, own.values, state, key, batch)
            adam, own = adam.step(gradients[0], rate), own.step(gradients[1])
            if critic:
                before, after = self.blank.units.states.standard(batch.states), measured.next_states
                critic = critic.back_up(batch._replace(states=before, next_states=after))
            return _State(adam, critic, own, reward_params), loss

        def member(state: _State, keys: jax.Array, batches: Batch | Window) -> Any:
            return jax.lax.scan(once, state, (rates, keys, batches))

        return over_stack(member, state, jax.random.split(key, batches.rewards.shape[:2]), batches)

    @jax.jit
    def evaluate(self, state: _State, key: jax.Array, batches: Batch | Window) -> jax.Array:
        """The mean loss and misfit of the members on `batches` [U, ...]."""

        def both(state: _State, now: tuple[jax.Array, Any]) -> jax.Array:
            loss, measured = self._loss(state.adam.params, state.own.values, state, *now)
            return jnp.stack([loss, loss if measured.misfit is None else measured.misfit])

        def member(state: _State) -> jax.Array:
            keys = jax.random.split(key, len(batches.rewards))
            return jax.lax.map(partial(both, state), (keys, batches))

        return over_stack(member, state).mean((0, 1))

    def _loss(
        self, params: hk.Params, own: Any, state: _State, key: jax.Array, batch: Batch | Window
    ) -> tuple[jax.Array, _Measured]:
        params, reward_params = jax.tree.map(lambda x: x[None], (params, state.reward_params))
        world = replace(self.blank, params=params, reward_params=reward_params)
        window = batch.as_window() if isinstance(batch, Batch) else batch
        measured = self._measure(own, state.critic, world, window, key)
        if measured.rewards is None:
            return measured.error, measured
        reward_error = jnp.square(measured.rewards - window.rewards[0]).mean()
        return measured.error + self.reward_weight * reward_error, measured

    def _measure(
        self, own: Any, critic: Critic | None, world: NeuralWorld, window: Window, key: jax.Array
    ) -> _Measured:
        """Call the loss's hook with what it sees of one member. `own` are its parameters."""
        states, actions = window.observations[0], window.actions[0]
        hook = given(own, getattr(self.loss(), self.hook))
        if self.hook == "window_error":
            found, is_joint = hook(world, window, key), world.network.joint_reward
            return _Measured(found, world.mean(states, actions)[1] if is_joint else None)

        seen = (lambda states: states) if self.real_units else world.units.states.standard
        next_states = window.observations[1]
        observed = seen(next_states)
        if frame := world.frame:
            seen = partial(frame.leave, states)
            states, next_states = frame(states), frame(next_states)

        def error(*pair: jax.Array) -> jax.Array:
            return hook(critic.standardised_value(observed), *pair) if critic else hook(*pair, key)

        params = jax.tree.map(lambda w: w[0], world.params)
        means, rewards, log_variances = world.network(params, world.units, states, actions)
        if log_variances is None:
            predicted = seen(means)
            return _Measured(error(predicted, observed), rewards, predicted)
        outputs, targets = world.as_outputs(states, means), world.as_outputs(states, next_states)
        misfit = jnp.square(outputs - targets).mean()
        if self.hook == "distribution_error":
            return _Measured(hook(outputs, log_variances, targets), rewards, None, misfit)
        noise = jax.random.normal(jax.random.fold_in(key, 1), (2, *means.shape))
        drawn, again = seen(means + world.units.deviations(log_variances) * noise)
        # For a squared distance between values, this is `calibrated_value_error` of the draws.
        calibrated = (error(drawn, observed) + error(again, observed) - error(drawn, again)) / 2
        return _Measured(calibrated, rewards, drawn, misfit)


def train_networks(
    model: Any, world: Any, data: Transitions, loss: Any, seed: int, progress: Progress, fresh: bool
) -> tuple[NeuralWorld, Any, float, list[tuple[int, float]]]:
    """Train the reward network, and then the dynamics, with the settings of a `NeuralModel`.

    `fresh` means that `world` is untrained. This returns the trained world, the loss's own
    parameters, the loss on all the data, and the mean minibatch loss up to each check.
    """
    traits, ended = traits_of(loss), data.terminated
    # A log that lacks next states repeats the last state, which would reveal each termination.
    is_repeated = np.array_equal(data.states[ended], data.next_states[ended])
    is_filled = data.is_offline and is_repeated and ended.any()
    kept = np.zeros(data.spaces.observations, bool) if is_filled else traits.kept
    rate = RATE if fresh else min(RATE, model.learning_rate)
    rates = annealed(rate, min(model.max_steps, MOST_UPDATES))
    network = RewardNetwork(data.spaces, world.scales, float(model.shrinkage))
    reward_params = network.fit(world.reward_params, world.in_frame(data), rates, seed, kept)
    world = replace(world, reward_params=reward_params)
    if is_filled and traits.hook != "window_error" and not ended.all():
        data = data[~ended]

    shares = np.linspace(1, 0 if model.anneal else 1, model.max_steps, endpoint=False)
    rates, own = shares * model.learning_rate, LossParams.of(loss, data, seed)
    blank = replace(world, params={}, reward_params=None)
    if not traits.real_units:
        blank, data = replace(blank, frame=None), world.in_frame(data)
    argument, reward_weight = compiling.as_argument(loss), float(model.reward_weight)
    trainer = _Trainer(argument, blank, reward_weight, traits.hook, traits.real_units)
    log, length = Batch.of(data), traits.steps
    # Single transitions are several times quicker to draw than windows.
    take: Any = partial(Window.starting_at, data, steps=length) if length > 1 else log.take
    rng, key = seeds.stream(seed, "minibatches"), seeds.key(seed, "minibatches")

    def chunk(state: _State, steps: range) -> tuple[_State, tuple[int, float]]:
        batches = take(rng.integers(len(data), size=(world.members, len(steps), model.batch_size)))
        chunk_key = jax.random.fold_in(key, steps.start)
        state, losses = trainer.update(state, chunk_key, batches, rates[steps])
        return state, (steps.stop, float(np.asarray(losses).mean()))

    def on_all_the_data(state: _State) -> list[float]:
        """Evaluate in equal batches. The last batch wraps around to the first rows."""
        count = -(-len(data) // np.prod(EVALUATION_SHAPE))
        rows = np.resize(np.arange(len(data)), (count, *EVALUATION_SHAPE))
        return np.mean([trainer.evaluate(state, key, take(r)) for r in rows], 0).tolist()

    first = trainer.init(world, own, seeds.key(seed, "initialisation"), log.draw(rng, _SAMPLE))
    advice = f"Lower learning_rate from {rates[0]:g}."
    state, history = train(
        chunk, first, len(rates), chunk=CHUNK, name="The model", advice=advice, progress=progress
    )
    final, misfit = on_all_the_data(state)
    params, first_params = jax.device_get((state.adam.params, first.adam.params))
    if fresh:
        # Adam and tanh can keep a diverged network finite, but far worse than it began.
        _, at_first = on_all_the_data(state._replace(adam=first.adam))
        if not misfit <= at_first + 9 * abs(at_first):
            raise DivergedError(f"The model diverged: its loss is {misfit:.3g}. {advice}")
        params = world.network.freeze_untrained(params, first_params, world.units)
    return replace(world, params=params), jax.device_get(state.own.values), final, history
