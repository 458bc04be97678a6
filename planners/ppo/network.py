"""The agent's network: a ReLU layer, a GRU, and a ReLU layer under the policy and each head.

A method with no memory has one more ReLU layer in place of the GRU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vemodels import gru
from vemodels.data.spaces import Spaces
from vemodels.planners.ppo.settings import Method

_FORBIDDEN = -1e9  # The logit of a forbidden action. An infinite one would make the entropy NaN.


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


class Carry(NamedTuple):
    """What each copy of the agent carries between steps. Both are 0 as an episode begins."""

    hidden: Array  # [C, H]
    action: Array  # The previous action, encoded, [C, A].

    def forget(self, ended: Array) -> "Carry":
        return Carry(*(gru.forget(part, ended) for part in self))


def _given_params(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method of Haiku layers pure. It takes their parameters first, or None in `init`."""

    def apply(network: "AgentNetwork", params: hk.Params | None, *arguments: Any) -> Any:
        if params is None:
            return method(network, *arguments)
        return hk.transform(method).apply(params, None, network, *arguments)

    return apply


@dataclass(frozen=True)
class AgentNetwork:
    method: Method
    spaces: Spaces
    hidden: int
    features: int = 0
    shares_layer: bool = False  # A pair of heads has one hidden layer, as in a run that 0.1 began.

    @property
    def distribution(self) -> Categorical | Gaussian:
        return (Gaussian if self.spaces.bounds else Categorical)(self.spaces.actions)

    def blank(self, copies: int) -> Carry:
        sizes = self.hidden, self.distribution.size
        return Carry(*(jnp.zeros((copies, size), "float32") for size in sizes))

    def init(self, key: Array) -> hk.Params:
        def everything() -> None:
            states = self.step(None, self.blank(1), jnp.zeros((1, self.spaces.observations)))
            self.policy(None, states), self.predictions(None, states)

        return hk.transform(everything).init(key)

    def act(
        self, params: hk.Params, before: Carry, observations: Array, noise: Array, masks: Any = None
    ) -> tuple[Carry, Array]:
        """The carry after `observations` [C, D], and a sampled action for each."""
        states = self.step(params, before, observations)
        policy = self.policy(params, states, masks)
        actions = self.distribution.sample(policy, noise)
        if masks is not None:  # Rounding can leave a forbidden action a sliver of probability.
            is_allowed = (masks * self.distribution.encode(actions)).any(-1)
            actions = jnp.where(is_allowed, actions, policy.argmax(-1))
        return Carry(states, self.distribution.encode(actions)), actions

    @_given_params
    def step(self, before: Carry, observations: Array) -> Array:
        """The states [..., H] after seeing `observations` [..., D]."""
        if not self.method.recurrent:
            return self._layer("core", self._layer("embedding", observations))
        inputs = self._gate_inputs(observations, before.action)
        return gru.step(self._recurrent(), before.hidden, inputs)

    @_given_params
    def replay(self, first: Carry, observations: Array, actions: Array, ended: Array) -> Array:
        """The states [T, C, H] that `step` gives along a rollout."""
        if not self.method.recurrent:
            return self.step(None, first, observations)
        remembered = gru.forget(self.distribution.encode(actions), ended)
        previous_actions = jnp.concatenate([first.action[None], remembered[:-1]])
        inputs = self._gate_inputs(observations, previous_actions)
        return gru.replay(self._recurrent(), first.hidden, inputs, ended)

    @_given_params
    def policy(self, states: Array, masks: Any = None) -> Array:
        """The parameters of `distribution`, over the actions that any `masks` [..., A] allow."""
        # A gain of 0 makes the first policy exactly uniform.
        outputs = _linear("policy", self._layer("actor", states), self.distribution.size, 0.0)
        outputs = outputs if masks is None else jnp.where(masks, outputs, _FORBIDDEN)
        return self.distribution.parameters(outputs)

    @_given_params
    def predictions(self, states: Array) -> dict[str, Array]:
        """[..., N, K] for the "critic" heads, and for any "successors"."""
        found = {"critic": self._heads("critic", states, self.method.critics, 1)}
        if self.method.successors:
            found["successors"] = self._heads("successors", states, 2, self.features)
        return found

    def _gate_inputs(self, observations: Array, previous_actions: Array) -> Array:
        embedded = self._layer("embedding", jnp.concatenate([observations, previous_actions], -1))
        return _linear("gates", embedded, 3 * self.hidden, 1.0)

    def _recurrent(self) -> Array:
        shape = self.hidden, 3 * self.hidden
        return hk.get_parameter("recurrent", shape, init=hk.initializers.Orthogonal(3**0.5))

    def _heads(self, name: str, states: Array, count: int, size: int) -> Array:
        names = [name, f"second_{name}"][: 1 if self.shares_layer else count]
        size = count * size // len(names)
        outputs = [_linear(f"{n}_output", self._layer(n, states), size, 0.1) for n in names]
        return jnp.stack(outputs, -2).reshape(*states.shape[:-1], count, -1)

    def _layer(self, name: str, inputs: Array) -> Array:
        return jax.nn.relu(_linear(name, inputs, self.hidden, 2.0))


def _linear(name: str, inputs: Array, size: int, gain: float) -> Array:
    init = hk.initializers.VarianceScaling(gain, distribution="uniform") if gain else jnp.zeros
    rows = hk.Linear(size, w_init=init, name=name)(inputs.reshape(-1, inputs.shape[-1]))
    return rows.reshape(*inputs.shape[:-1], size)
