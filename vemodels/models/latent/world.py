"""A latent model as planners see it.

Axes: B rows, Z coordinates of a latent state, A actions, D coordinates of an observation.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from vemodels.data.transitions import Transitions
from vemodels.errors import InputError
from vemodels.interfaces import Prediction, World, static
from vemodels.models.latent.networks import Networks
from vemodels.nets import Scale, action_inputs

_SAMPLE = 1024
_LEAST_LOG_ODDS = np.log(0.03)  # An action this much rarer than the likeliest is not supported.
_SUPPORTED_DEVIATIONS = 2.5
_SEARCH_DEVIATION = 0.3  # As a share of half the supported range of an action.
_TEMPERATURE = 0.1  # In typical rewards.


class LatentUnits(NamedTuple):
    """How observations are standardised, and the size of a typical reward.

    Attributes:
        scales: for each image the scale of its channels [C], and then that of the vector [V].
        reward: the mean size of a nonzero reward, or 0 until one has been seen.
    """

    scales: tuple[Scale, ...]
    reward: Any

    @classmethod
    def of(cls, data: Transitions) -> Self:
        rows = np.linspace(0, len(data) - 1, min(len(data), _SAMPLE)).astype(int)
        images, vector = data.spaces.split(data.observed(rows))
        scales = [Scale.of(image[:64].reshape(-1, image.shape[-1])) for image in images]
        # A channel that is nearly always 0 would otherwise be magnified without limit.
        scales = [
            scale._replace(unit=np.maximum(scale.unit, np.ptp(image.astype(np.float32)) / 4))
            for scale, image in zip(scales, images, strict=True)
        ]
        scales += [] if vector is None else [Scale.of(vector)]
        return cls(tuple(scales), np.float32(0))

    def with_rewards_of(self, data: Transitions) -> Self:
        """The unit never changes once it is set. Until then every reward and value is exactly 0."""
        if self.reward or not data.rewards.any():
            return self
        return self._replace(reward=np.abs(data.rewards[data.rewards != 0]).mean(dtype=np.float32))

    @property
    def reward_unit(self) -> jax.Array:
        return jnp.where(self.reward > 0, self.reward, 1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LatentWorld(World):
    """The `World` methods use the task's units. The others use the networks' own units, in which
    a typical reward is 1 and continuous actions lie within ±1."""

    params: hk.Params
    units: LatentUnits
    networks: Networks = static()

    def encode(self, observations: Any) -> jax.Array:
        return self.run(self.networks.encode, *self.standardised(observations))

    def step(self, key: jax.Array, states: jax.Array, actions: jax.Array) -> Prediction:
        if not self.networks.has_dynamics:
            raise InputError("A learner with no model cannot look ahead. Use the planner greedy.")
        inputs = action_inputs(self.spaces, actions)
        next_states, rewards, log_odds = self.run(self.networks.dynamics, states, inputs)
        return Prediction(next_states, rewards * self.units.reward_unit, jax.nn.sigmoid(log_odds))

    def value(self, states: jax.Array) -> jax.Array:
        if self.spaces.bounds is None:
            return self.action_values(states).max(-1)
        values = self.run(self.networks.critics, states, self.best_action(states))
        return values.mean(-1) * self.units.reward_unit

    def action_values(self, states: jax.Array) -> jax.Array:
        values = self.run(self.networks.action_values, states)[..., 0, :]
        return self.only_supported(states, values) * self.units.reward_unit

    def prior(self, states: jax.Array) -> Any:
        if self.spaces.bounds is None:
            return self.action_values(states) / (_TEMPERATURE * self.units.reward_unit)
        low, high = np.array(self.spaces.bounds, np.float32).T
        middle, radius = (low + high) / 2, (high - low) / 2
        deviation = _SEARCH_DEVIATION * self.supported_range(states)[1]
        return middle + radius * self.best_action(states), radius * deviation

    def run(self, method: Any, *inputs: Any) -> Any:
        return self.networks.apply(self.params, method, *inputs)

    def standardised(self, observations: Any) -> tuple[list[jax.Array], jax.Array | None]:
        images, vector = self.spaces.split(observations)
        parts = [*images] if vector is None else [*images, vector]
        scales = zip(parts, self.units.scales, strict=True)
        parts = [scale.standard(part.astype(np.float32)) for part, scale in scales]
        if vector is None:
            return parts, None
        # A good policy may go far beyond the range of the first random steps.
        return parts[:-1], parts[-1] * (1 + jnp.square(parts[-1] / 4)) ** -0.25

    def flat(self, observations: Any) -> jax.Array:
        """The standardised observations as vectors [B, D]."""
        parts = jax.tree.leaves(self.standardised(observations))
        return jnp.concatenate([part.reshape(len(part), -1) for part in parts], -1)

    def only_supported(self, states: jax.Array, values: jax.Array) -> jax.Array:
        """`values` [B, A], with −∞ for the discrete actions that the log hardly shows there."""
        if not self.networks.has_support:
            return values
        logits = self.run(self.networks.behaviour, states)
        is_supported = logits - logits.max(-1, keepdims=True) > _LEAST_LOG_ODDS
        return jnp.where(is_supported, values, -np.inf)

    def supported_range(self, states: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The middle and the radius of the continuous actions that the log shows, each [B, A]."""
        ones = jnp.ones((*states.shape[:-1], self.spaces.actions))
        if not self.networks.has_support:
            return 0 * ones, ones
        mean, deviation = self.logging_policy(states)
        reach = _SUPPORTED_DEVIATIONS * deviation
        low, high = jnp.clip(mean - reach, -1, 1), jnp.clip(mean + reach, -1, 1)
        return (low + high) / 2, (high - low) / 2

    def logging_policy(self, states: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and standard deviation of the logged continuous action, each [B, A]."""
        mean, log_deviation = jnp.split(self.run(self.networks.behaviour, states), 2, -1)
        return mean, 0.01 + jax.nn.softplus(log_deviation)

    def best_action(self, states: jax.Array) -> jax.Array:
        middle, radius = jax.lax.stop_gradient(self.supported_range(states))
        return middle + radius * jnp.tanh(self.run(self.networks.actor, states))
