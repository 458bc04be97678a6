"""Policies over discrete and continuous actions, from a network's outputs [..., A]."""

from dataclasses import dataclass

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vemodels.records.spaces import Spaces


@dataclass(frozen=True)
class Categorical:
    """One of `size` actions. Its parameters are log-probabilities."""

    size: int

    def parameters(self, outputs: Array) -> Array:
        return jax.nn.log_softmax(outputs)

    def noise(self, random: np.random.Generator, *shape: int) -> np.ndarray:
        return random.random(shape, np.float32)

    def noise_from(self, key: Array) -> Array:
        return jax.random.uniform(key)

    def sample(self, log_probs: Array, noise: Array) -> Array:
        below = jnp.exp(log_probs) @ np.triu(np.ones((self.size, self.size - 1), np.float32))
        return (below <= noise[..., None]).sum(-1)

    def encode(self, actions: Array) -> Array:
        return jax.nn.one_hot(actions, self.size)

    def log_density(self, log_probs: Array, actions: Array) -> Array:
        return (log_probs * self.encode(actions)).sum(-1)

    def entropy(self, log_probs: Array) -> Array:
        return -(jnp.exp(log_probs) * log_probs).sum(-1)


@dataclass(frozen=True)
class Gaussian:
    """`size` independent normal coordinates, with learned, state-independent standard deviations.

    Its parameters are the means and the log standard deviations, [2, ..., A].
    """

    size: int

    def parameters(self, outputs: Array) -> Array:
        log_deviations = hk.get_parameter("log_deviations", [self.size], init=jnp.zeros)
        return jnp.stack(jnp.broadcast_arrays(outputs, log_deviations))

    def noise(self, random: np.random.Generator, *shape: int) -> np.ndarray:
        return random.standard_normal((*shape, self.size), np.float32)

    def noise_from(self, key: Array) -> Array:
        return jax.random.normal(key, (self.size,))

    def sample(self, parameters: Array, noise: Array) -> Array:
        return parameters[0] + jnp.exp(parameters[1]) * noise

    def encode(self, actions: Array) -> Array:
        return actions

    def log_density(self, parameters: Array, actions: Array) -> Array:
        return jax.scipy.stats.norm.logpdf(actions, parameters[0], jnp.exp(parameters[1])).sum(-1)

    def entropy(self, parameters: Array) -> Array:
        return (parameters[1] + 0.5 * (1 + np.log(2 * np.pi))).sum(-1)


Distribution = Categorical | Gaussian


def distribution_for(spaces: Spaces) -> Distribution:
    return (Gaussian if spaces.bounds else Categorical)(spaces.actions)
