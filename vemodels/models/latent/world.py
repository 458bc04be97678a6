"""The networks of a latent model, and the `World` that planners see.

Axes: B rows, Z coordinates of a latent state, A actions, N value heads, D coordinates of an
observation. The networks keep any other leading axes.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import compiling
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError
from vemodels.interfaces import Prediction, World, static
from vemodels.nets import Scale, action_inputs, mlp, normalised_relu

_CHANNELS = 16
_LARGEST_MAP = 10  # Images are reduced until their longer side is about this long.
_LEVEL_GAIN = 50.0  # The level learns this many times faster than a weight.
_USUAL_LOG_ODDS = 5.0  # The initial log-odds of continuing, so a new model expects long episodes.
_SAMPLE = 1024
_LEAST_LOG_ODDS = np.log(0.03)  # An action this much rarer than the likeliest is not supported.
_SUPPORTED_DEVIATIONS = 2.5
_SEARCH_DEVIATION = 0.3  # As a share of half the supported range of an action.
_TEMPERATURE = 0.1  # In typical rewards.

_call = hk.transform(lambda method, *inputs: method(*inputs))
relu_mlp = partial(mlp, activation=normalised_relu)
_flat = partial(jax.lax.collapse, start_dimension=1)


@dataclass(frozen=True)
class Networks:
    """The settings that shape the networks, each of which is a method to give to `LatentWorld.run`.

    Attributes:
        has_dynamics: false for the model-free baseline.
        has_support: whether the policy is kept to the actions that the log supports.
        policies: the number of random policies that have value heads of their own.
        is_centred: whether an image's features are `_centred`. In older files they are not.
    """

    spaces: Spaces
    rank: int
    width: int
    has_dynamics: bool
    has_decoder: bool
    has_support: bool
    policies: int
    is_centred: bool = field(default=False, kw_only=True)

    def use_all(self, images: list[jax.Array], vector: jax.Array | None) -> None:
        """Call each network that the model has, so that haiku makes its weights."""
        states = self.encode(images, vector)
        actions = jnp.zeros((len(states), self.spaces.actions))
        for is_used, method, *inputs in (
            (self.has_dynamics, self.dynamics, states, actions),
            (True, self.error_sizes, states, actions),
            (self.has_decoder, self.decode, states),
            (self.has_support, self.behaviour, states),
            (self.spaces.bounds, self.actor, states),
            (self.spaces.bounds, self.critics, states, actions),
            (not self.spaces.bounds, self.action_values, states),
            (self.policies, self.random_policies, jnp.zeros(self.spaces.observations)),
        ):
            if is_used:
                method(*inputs)

    def encode(self, images: list[jax.Array], vector: jax.Array | None) -> jax.Array:
        """The latent states [B, Z] of standardised images [B, H, W, C] and a vector [B, V]."""
        features = self.features(images, vector)
        return normalised(relu_mlp(features, [self.width, self.rank], "encoder"))

    def features(self, images: list[jax.Array], vector: jax.Array | None) -> jax.Array:
        maps = [_convolve(image, f"encoder_image{i}") for i, image in enumerate(images)]
        features = [_centred(each) if self.is_centred else _flat(each) for each in maps]
        features += [] if vector is None else [vector]
        # Without a constant input, the normalisation would at first hide the size of a vector.
        features += [jnp.full((len(features[0]), 1), 3.0)]
        return jnp.concatenate(features, -1)

    def dynamics(self, states: jax.Array, actions: jax.Array) -> tuple[jax.Array, ...]:
        """The next latent states, the rewards, and the log-odds of continuing."""
        outputs = self._head(jnp.concatenate([states, actions], -1), self.rank + 2, "dynamics")
        next_states = normalised(states + outputs[..., 2:])
        return next_states, outputs[..., 0], outputs[..., 1] + _USUAL_LOG_ODDS

    def action_values(self, states: jax.Array) -> jax.Array:
        """Q [N, A] for discrete actions. Head 0 is the greedy policy's."""
        shape = 1 + self.policies, 1 + self.spaces.actions
        outputs = self._head(states, shape[0] * shape[1], "value")
        outputs = outputs.reshape(*states.shape[:-1], *shape)
        # What the actions share is learned from all of them at once.
        return outputs[..., :1] + outputs[..., 1:] + _level(shape[0])[:, None]

    def critics(self, states: jax.Array, actions: jax.Array) -> jax.Array:
        """Two estimates of Q [2] for a continuous action."""
        inputs = jnp.concatenate([states, actions], -1)
        estimates = [self._head(inputs, 1, f"critic{i}_") for i in range(2)]
        return jnp.concatenate(estimates, -1) + _level(2)

    def actor(self, states: jax.Array) -> jax.Array:
        """A continuous action [A], before the tanh that bounds it."""
        return self._head(states, self.spaces.actions, "actor")

    def behaviour(self, states: jax.Array) -> jax.Array:
        """The logging policy: logits [A], or a mean and a log standard deviation [2 A]."""
        size = self.spaces.actions * (2 if self.spaces.bounds else 1)
        return relu_mlp(states, [self.width, size], "behaviour", zero_last=True)

    def error_sizes(self, states: jax.Array, actions: jax.Array) -> jax.Array:
        """The logarithms [2] of the mean absolute errors of the reward and the value."""
        return relu_mlp(jnp.concatenate([states, actions], -1), [64, 2], "errors", zero_last=True)

    def decode(self, states: jax.Array) -> jax.Array:
        """The standardised observation, as one vector [D]."""
        return self._head(states, self.spaces.observations, "decoder")

    def random_policies(self, observations: jax.Array) -> jax.Array:
        """The probabilities [N − 1, A] of fixed random policies, from a flat observation [D]."""
        shape = self.policies, self.spaces.actions
        logits = relu_mlp(observations, [32, shape[0] * shape[1]], "random_policy")
        return jax.nn.softmax(4 * logits.reshape(*observations.shape[:-1], *shape))

    def _head(self, inputs: jax.Array, size: int, name: str) -> jax.Array:
        return relu_mlp(inputs, [self.width, self.width, size], name, zero_last=True)


def _level(heads: int) -> jax.Array:
    """The part of each head's value that all states share. It can be a hundred rewards, and a
    network that had to build it from its features would make the small differences noisy."""
    return _LEVEL_GAIN * hk.get_parameter("level", [heads], init=jnp.zeros)


def normalised(states: jax.Array) -> jax.Array:
    """The constant makes this invertible, so that a state of one or two numbers loses nothing."""
    return states * jax.lax.rsqrt(jnp.square(states).mean(-1, keepdims=True) + 0.1)


def _convolve(images: jax.Array, name: str) -> jax.Array:
    """Features [B, H, W, C]. A large image first passes through a layer of disjoint patches."""
    if (size := -(-max(images.shape[1:3]) // (2 * _LARGEST_MAP))) > 1:
        images = _padded(images, size, size)
        count, height, width, _ = images.shape
        patches = images.reshape(count, height // size, size, width // size, -1).swapaxes(2, 3)
        images = _patch_features(patches.reshape(*patches.shape[:3], -1), f"{name}_patches")
    stride = -(-max(images.shape[1:3]) // _LARGEST_MAP)
    size = 2 + stride
    # On a CPU, a product with gathered patches is several times faster than XLA's convolution.
    patches = _padded(images, size, stride)
    for axis in 2, 1:
        last = patches.shape[axis] - size + 1
        shifted = (jax.lax.slice_in_dim(patches, i, last + i, stride, axis) for i in range(size))
        patches = jnp.concatenate(list(shifted), -1)
    return _patch_features(patches, name)


def _centred(features: jax.Array) -> jax.Array:
    """Each channel less its mean over the image, and then those means, [B, F]. A plain background
    would otherwise be a thousand equal inputs, whose weights move as one and drown the rest."""
    means = features.mean((1, 2), keepdims=True)
    return jnp.concatenate([_flat(features - means), _flat(means)], -1)


def _padded(images: jax.Array, size: int, stride: int) -> jax.Array:
    """Pad with the fewest zeros that let patches of this size and stride cover every pixel."""
    extra = [max(size - side, (size - side) % stride) for side in images.shape[1:3]]
    return jnp.pad(images, [(0, 0), (0, extra[0]), (0, extra[1]), (0, 0)])


def _patch_features(patches: jax.Array, name: str) -> jax.Array:
    rows = mlp(jax.lax.collapse(patches, 0, 3), [_CHANNELS], [name])
    return jax.nn.relu(rows).reshape(*patches.shape[:3], _CHANNELS)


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
        scales = []
        for image in images:
            origin, unit = Scale.of(image[:64].reshape(-1, image.shape[-1]))
            # A channel that is nearly always 0 would otherwise be magnified without limit.
            scales.append(Scale(origin, np.maximum(unit, np.ptp(image.astype(np.float32)) / 4)))
        scales += [] if vector is None else [Scale.of(vector)]
        return cls(tuple(scales), np.float32(0)).with_rewards_of(data)

    def with_rewards_of(self, data: Transitions) -> Self:
        """Until the log has a reward to set the unit by, every reward and value is exactly 0."""
        if not data.rewards.any():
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

    @compiling.jit
    def init(self, key: jax.Array) -> hk.Params:
        """Fresh weights for its networks."""
        observations = jax.tree.map(lambda part: part[None], self.spaces.blank())
        return _call.init(key, self.networks.use_all, *self.standardised(observations))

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
        return _call.apply(self.params, None, method, *inputs)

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
        return jnp.concatenate([_flat(part) for part in parts], -1)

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
