"""The compiled half of a neural fit.

Axes: M members, U updates, B transitions, D state coordinates.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from vemodels.interfaces import static
from vemodels.losses.kinds import error_method
from vemodels.models.neural.critic import Critic, CriticState
from vemodels.models.neural.network import FactoredNetwork, Units
from vemodels.training.batches import Log, over_stack

_Error = Callable[[jax.Array, jax.Array], jax.Array]
_ADAM = optax.flatten(optax.scale_by_adam())


class TrainingState(NamedTuple):
    """All that training changes, [M, ...]. Only a value-aware loss has a critic."""

    params: hk.Params
    moments: optax.OptState
    critic: CriticState | None


def as_argument(loss: Any) -> Callable[[], Any]:
    """A function that returns `loss`, and that compiled code can be given.

    A loss that is a pytree of arrays, as ours are, shares its compiled code with equal ones. Any
    other may have changed since the last fit in ways that no comparison sees, so it shares none.
    """
    if all(isinstance(leaf, np.ndarray | jax.Array) for leaf in jax.tree.leaves(loss)):
        return jax.tree_util.Partial(_itself, loss)
    return jax.tree_util.Partial(lambda: loss)


def _calibrated(
    error: _Error, drawn: jax.Array, again: jax.Array, observed: jax.Array
) -> jax.Array:
    """For a squared distance between values, this is `calibrated_value_error` of the two draws."""
    return (error(drawn, observed) + error(again, observed) - error(drawn, again)) / 2


def _itself(loss: Any) -> Any:
    return loss


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Trainer:
    """Trainers of one network and loss share their compiled code, whatever the seed or the log."""

    loss: Callable[[], Any]
    units: Units
    reward_weight: float
    network: FactoredNetwork = static()

    @property
    def _critic(self) -> Critic:
        """With continuous actions there is no maximum, so it values the log's own policy."""
        return Critic(1 if self.network.spaces.bounds else self.network.spaces.actions)

    @jax.jit
    def init(self, keys: jax.Array, sample: Log, params: hk.Params | None) -> TrainingState:
        """A member for each key, with `params` as its first weights if they are given."""

        def member(key: jax.Array, params: hk.Params | None) -> TrainingState:
            params = params or self.network.init(key, sample.states[:1], sample.actions[:1])
            critic = None
            if error_method(self.loss()) == "value_error":
                critic = self._critic.init(jax.random.fold_in(key, 1), sample.states, *sample[2:4])
            return TrainingState(params, _ADAM.init(params), critic)

        return over_stack(member, keys, params)

    def _batch_loss(
        self, params: hk.Params, critic: CriticState | None, key: jax.Array, batch: Log
    ) -> tuple[jax.Array, tuple[jax.Array, Log]]:
        """The loss; a misfit that is never negative; and the batch with the model's next states,
        in standard units."""
        units, network = self.units, self.network
        next_states, rewards, log_variances = network(params, units, batch.states, batch.actions)
        predicted, observed = units.standard(next_states), units.standard(batch.next_states)
        error = self._error(critic, observed, key)
        if log_variances is None:
            loss = error(predicted, observed)
        else:
            means, outputs = (
                network.as_outputs(units, batch.states, each)
                for each in (next_states, batch.next_states)
            )
            if error_method(self.loss()) == "distribution_error":
                loss = self.loss().distribution_error(means, log_variances, outputs)
            else:
                spread = units.output_unit[: means.shape[-1]] * jnp.exp(log_variances / 2)
                noise = jax.random.normal(jax.random.fold_in(key, 1), (2, *means.shape))
                predicted, again = units.standard(next_states + spread * noise)
                loss = _calibrated(error, predicted, again, observed)
        if rewards is not None:
            loss += self.reward_weight * jnp.square(rewards - batch.rewards).mean()
        misfit = loss if log_variances is None else jnp.square(means - outputs).mean()
        # The rewards stay the log's: on a young model's own, the critic would learn to value noise.
        told = batch._replace(states=units.standard(batch.states), next_states=predicted)
        if network.spaces.bounds:
            told = told._replace(actions=jnp.zeros(len(predicted), int))
        return loss, (misfit, told)

    def _error(self, critic: CriticState | None, observed: jax.Array, key: jax.Array) -> _Error:
        if critic is None:
            return lambda *states: self.loss().next_state_error(*states, key)
        return partial(self.loss().value_error, self._critic.standardised_value(critic, observed))

    @jax.jit
    def train(
        self, state: TrainingState, key: jax.Array, batches: Log, rates: jax.Array
    ) -> tuple[TrainingState, jax.Array]:
        """One Adam update for each of `rates` [U] and `batches` [M, U, B], and their losses."""

        def update(state: TrainingState, given: tuple[Any, ...]) -> tuple[TrainingState, jax.Array]:
            (params, moments, critic), (rate, key, batch) = state, given
            (loss, (_, told)), gradient = jax.value_and_grad(self._batch_loss, has_aux=True)(
                params, critic, key, batch
            )
            direction, moments = _ADAM.update(gradient, moments)
            if critic is not None:
                critic = self._critic.back_up(critic, *told[:5])
            params = optax.tree.add_scale(params, -rate, direction)
            return TrainingState(params, moments, critic), loss

        def member(state: TrainingState, keys: jax.Array, batches: Log) -> Any:
            return jax.lax.scan(update, state, (rates, keys, batches))

        keys = jax.random.split(key, batches.rewards.shape[:2])
        return over_stack(member, state, keys, batches)

    @jax.jit
    def evaluate(self, state: TrainingState, key: jax.Array, batches: Log) -> jax.Array:
        """The mean loss and misfit of the members on `batches` [U, B]."""

        def both(state: TrainingState, given: tuple[jax.Array, Log]) -> jax.Array:
            loss, (misfit, _) = self._batch_loss(state.params, state.critic, *given)
            return jnp.stack([loss, misfit])

        def member(state: TrainingState) -> jax.Array:
            keys = jax.random.split(key, len(batches.rewards))
            return jax.lax.map(partial(both, state), (keys, batches))

        return over_stack(member, state).mean((0, 1))
