"""The networks of a latent model. Each method is called through `Networks.apply`.

Axes: Z coordinates of a latent state, A actions, N value heads, D coordinates of an observation.
Any other leading axes are kept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from vemodels.data.spaces import Spaces
from vemodels.nets import mlp, normalised_relu

_CHANNELS = 16
_LARGEST_MAP = 10  # Images are reduced until their longer side is about this long.
_LEVEL_GAIN = 50.0  # The level learns this many times faster than a weight.
_USUAL_LOG_ODDS = 5.0  # The initial log-odds of continuing, so a new model expects long episodes.

_call = hk.transform(lambda method, *inputs: method(*inputs))


@dataclass(frozen=True)
class Networks:
    """The settings that shape the networks. Equal ones share compiled code.

    Attributes:
        has_dynamics: false for the model-free baseline.
        has_decoder: whether the observation is reconstructed.
        has_support: whether the policy is kept to the actions that the log supports.
        policies: the number of random policies that have value heads of their own.
    """

    spaces: Spaces
    rank: int
    width: int
    has_dynamics: bool
    has_decoder: bool
    has_support: bool
    policies: int

    def apply(self, params: hk.Params, method: Callable[..., Any], *inputs: Any) -> Any:
        return _call.apply(params, None, method, *inputs)

    def init(self, key: jax.Array, images: list[jax.Array], vector: jax.Array | None) -> hk.Params:
        def use_all() -> None:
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

        return _call.init(key, use_all)

    def encode(self, images: list[jax.Array], vector: jax.Array | None) -> jax.Array:
        """The latent states [B, Z] of standardised images [B, H, W, C] and a vector [B, V]."""
        features = [_convolve(image, f"encoder_image{i}") for i, image in enumerate(images)]
        features += [] if vector is None else [vector]
        # Without a constant input, the normalisation would at first hide the size of a vector.
        features += [jnp.full((len(features[0]), 1), 3.0)]
        return _normalised(_mlp(jnp.concatenate(features, -1), [self.width, self.rank], "encoder"))

    def dynamics(self, states: jax.Array, actions: jax.Array) -> tuple[jax.Array, ...]:
        """The next latent states, the rewards, and the log-odds of continuing."""
        outputs = self._head(jnp.concatenate([states, actions], -1), self.rank + 2, "dynamics")
        next_states = _normalised(states + outputs[..., 2:])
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
        return _mlp(states, [self.width, size], "behaviour", zero_last=True)

    def error_sizes(self, states: jax.Array, actions: jax.Array) -> jax.Array:
        """The logarithms [2] of the mean absolute errors of the reward and the value."""
        return _mlp(jnp.concatenate([states, actions], -1), [64, 2], "errors", zero_last=True)

    def decode(self, states: jax.Array) -> jax.Array:
        """The standardised observation, as one vector [D]."""
        return self._head(states, self.spaces.observations, "decoder")

    def random_policies(self, observations: jax.Array) -> jax.Array:
        """The probabilities [N − 1, A] of fixed random policies, from a flat observation [D]."""
        shape = self.policies, self.spaces.actions
        logits = _mlp(observations, [32, shape[0] * shape[1]], "random_policy")
        return jax.nn.softmax(4 * logits.reshape(*observations.shape[:-1], *shape))

    def _head(self, inputs: jax.Array, size: int, name: str) -> jax.Array:
        return _mlp(inputs, [self.width, self.width, size], name, zero_last=True)


def _level(heads: int) -> jax.Array:
    """The part of each head's value that all states share. It can be a hundred rewards, and a
    network that had to build it from its features would make the small differences noisy."""
    return _LEVEL_GAIN * hk.get_parameter("level", [heads], init=jnp.zeros)


def _mlp(inputs: jax.Array, sizes: list[int], name: str, zero_last: bool = False) -> jax.Array:
    return mlp(inputs, sizes, name, activation=normalised_relu, zero_last=zero_last)


def _normalised(states: jax.Array) -> jax.Array:
    """The constant makes this invertible, so that a state of one or two numbers loses nothing."""
    return states * jax.lax.rsqrt(jnp.square(states).mean(-1, keepdims=True) + 0.1)


def _convolve(images: jax.Array, name: str) -> jax.Array:
    """Features [B, F]. A large image first passes through a convolution of disjoint patches."""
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
    return _patch_features(patches, name).reshape(len(images), -1)


def _padded(images: jax.Array, size: int, stride: int) -> jax.Array:
    """Pad with the fewest zeros that let patches of this size and stride cover every pixel."""
    extra = [max(size - side, (size - side) % stride) for side in images.shape[1:3]]
    return jnp.pad(images, [(0, 0), (0, extra[0]), (0, extra[1]), (0, 0)])


def _patch_features(patches: jax.Array, name: str) -> jax.Array:
    rows = mlp(jax.lax.collapse(patches, 0, 3), [_CHANNELS], [name])
    return jax.nn.relu(rows).reshape(*patches.shape[:3], _CHANNELS)
