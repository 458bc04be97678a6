"""The compiled part of a neural fit, with the value network that a value-aware loss uses.

Axes: M members, U updates, B transitions, D state coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax

from vemodels._support import compiling
from vemodels.data.replay import Window
from vemodels.interfaces import static
from vemodels.losses.kinds import LossKind
from vemodels.losses.protocols import StateValue
from vemodels.models.neural.world import NeuralWorld
from vemodels.nets import mlp
from vemodels.training import Adam, Log, over_stack

_CRITIC_WIDTH = 64
# Without decay the critic stays as sensitive to irrelevant coordinates as it was at the start.
_CRITIC_ADAM = optax.flatten(optax.adamw(3e-3, weight_decay=0.3))
_TARGET_RATE = 0.02  # A backup every 50 updates, so a default fit makes 600.


class Critic(NamedTuple):
    """Q(s, a) ← r + γ max_a′ Q⁻(s̃′, a′), where all but s̃′ comes from the log."""

    params: hk.Params
    target_params: hk.Params
    moments: optax.OptState
    value_unit: jax.Array
    """The value of receiving a typical reward forever. It keeps the network's outputs near 1."""

    @classmethod
    def of(cls, key: jax.Array, sample: Log, actions: int) -> "Critic":
        params = hk.transform(mlp).init(key, sample.states[0], [_CRITIC_WIDTH, actions])
        unit = jnp.sqrt(jnp.square(sample.rewards).mean()) / (1 - sample.discounts.max())
        return cls(params, params, _CRITIC_ADAM.init(params), jnp.where(unit > 0, unit, 1))

    def back_up(self, batch: Log) -> "Critic":
        next_values = _q(self.target_params, batch.next_states)
        targets = batch.rewards / self.value_unit + batch.discounts * next_values.max(-1)
        taken = jax.nn.one_hot(batch.actions, next_values.shape[-1])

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


class TrainingState(NamedTuple):
    """The state of each member, [M, ...]. Only a value-aware loss has a critic. `outcomes` holds
    the reward network's weights, which stay fixed."""

    adam: Adam
    critic: Critic | None
    outcomes: hk.Params | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Trainer:
    """Trains the dynamics. Equal networks and losses share compiled code, for any seed or log.

    Its minibatches are in the task's own coordinates if the loss sees real units, and otherwise in
    the world's frame.

    Attributes:
        world: the model to train. Its `params` are the initial weights, or empty to draw them.
    """

    loss: Callable[[], Any]
    world: NeuralWorld
    reward_weight: float
    kind: LossKind = static()

    @jax.jit
    def init(self, keys: jax.Array, sample: Log) -> TrainingState:
        """The initial state, with one member for each key."""
        network, spaces = self.world.network, self.world.spaces

        def member(key: jax.Array, params: hk.Params, outcomes: hk.Params) -> TrainingState:
            params = params or network.init(key, sample.states[:1], sample.actions[:1])
            critic = None
            if self.kind.method == "value_error":
                # With continuous actions there is no maximum, so it values the log's own policy.
                actions = 1 if spaces.bounds else spaces.actions
                critic = Critic.of(jax.random.fold_in(key, 1), sample, actions)
            return TrainingState(Adam.of(params), critic, outcomes)

        return over_stack(member, keys, self.world.params, self.world.outcomes)

    @compiling.jit_for_long_runs
    def train(
        self, state: TrainingState, key: jax.Array, batches: Log | Window, rates: jax.Array
    ) -> tuple[TrainingState, jax.Array]:
        """One Adam update for each of `rates` [U] and `batches` [M, U, ...], and their losses."""

        def update(state: TrainingState, given: tuple[Any, ...]) -> tuple[TrainingState, jax.Array]:
            (adam, critic, outcomes), (rate, key, batch) = state, given
            (loss, (_, modelled)), gradient = jax.value_and_grad(self._loss, has_aux=True)(
                adam.params, state, key, batch
            )
            critic = critic and critic.back_up(modelled)
            return TrainingState(adam.step(gradient, rate), critic, outcomes), loss

        def member(state: TrainingState, keys: jax.Array, batches: Log | Window) -> Any:
            return jax.lax.scan(update, state, (rates, keys, batches))

        return over_stack(member, state, jax.random.split(key, batches.rewards.shape[:2]), batches)

    @jax.jit
    def evaluate(self, state: TrainingState, key: jax.Array, batches: Log | Window) -> jax.Array:
        """The mean loss and misfit of the members on `batches` [U, ...]."""

        def both(state: TrainingState, given: tuple[jax.Array, Any]) -> jax.Array:
            loss, (misfit, _) = self._loss(state.adam.params, state, *given)
            return jnp.stack([loss, misfit])

        def member(state: TrainingState) -> jax.Array:
            keys = jax.random.split(key, len(batches.rewards))
            return jax.lax.map(partial(both, state), (keys, batches))

        return over_stack(member, state).mean((0, 1))

    def _loss(
        self, params: hk.Params, state: TrainingState, key: jax.Array, batch: Any
    ) -> tuple[jax.Array, tuple[jax.Array, Any]]:
        """The loss; a misfit that grows if the model diverges; and the batch for the critic."""
        if not self.kind.steps:
            return self._one_step_loss(params, state.critic, key, batch)
        params, outcomes = jax.tree.map(lambda x: x[None], (params, state.outcomes))
        world = replace(self.world, params=params, outcomes=outcomes)
        loss = self.loss().window_error(world, batch, key)
        if world.network.joint_reward:
            _, rewards = world.mean(batch.observations[0], batch.actions[0])
            loss += self.reward_weight * jnp.square(rewards - batch.rewards[0]).mean()
        return loss, (loss, None)

    def _one_step_loss(
        self, params: hk.Params, critic: Critic | None, key: jax.Array, batch: Log
    ) -> tuple[jax.Array, tuple[jax.Array, Log]]:
        units, network, frame = self.world.units, self.world.network, self.world.frame
        seen = (lambda states: states) if self.kind.real_units else units.states.standard
        observed = seen(batch.next_states)
        if frame and self.kind.real_units:
            seen = partial(frame.leave, batch.states)
            batch = batch._replace(states=frame(batch.states), next_states=frame(batch.next_states))

        def error(predicted: jax.Array, target: jax.Array) -> jax.Array:
            if critic is None:
                return self.loss().next_state_error(predicted, target, key)
            return self.loss().value_error(critic.standardised_value(observed), predicted, target)

        next_states, rewards, log_variances = network(params, units, batch.states, batch.actions)
        predicted = seen(next_states)
        means, targets = (
            network.as_outputs(units, batch.states, each)
            for each in (next_states, batch.next_states)
        )
        if log_variances is None:
            loss = error(predicted, observed)
        elif self.kind.method == "distribution_error":
            loss = self.loss().distribution_error(means, log_variances, targets)
        else:
            noise = jax.random.normal(jax.random.fold_in(key, 1), (2, *means.shape))
            predicted, again = seen(next_states + units.deviations(log_variances) * noise)
            # For a squared distance between values, this is `calibrated_value_error` of the draws.
            loss = error(predicted, observed) + error(again, observed) - error(predicted, again)
            loss /= 2
        if rewards is not None:
            loss += self.reward_weight * jnp.square(rewards - batch.rewards).mean()
        misfit = loss if log_variances is None else jnp.square(means - targets).mean()
        # The critic uses the log's rewards. On an untrained model's, it would learn to value noise.
        modelled = batch._replace(states=units.states.standard(batch.states), next_states=predicted)
        if network.spaces.bounds:
            modelled = modelled._replace(actions=jnp.zeros(len(predicted), int))
        return loss, (misfit, modelled)
