"""The agent of each method: what it sees, whether it remembers, and what its heads predict.

Its network is a ReLU layer, a GRU, and a ReLU layer under the policy and each head. A method with
no memory has one more ReLU layer in place of the GRU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vemodels.data.spaces import Spaces
from vemodels.environments.rollout import Experience
from vemodels.gvd import sampled
from vemodels.planners.ppo import gru
from vemodels.planners.ppo.settings import DIFFERENCED, PPOSettings


class Rates(NamedTuple):
    """The hyperparameters of one update. They are traced, so changing them compiles nothing."""

    discount: float
    learning_rate: float
    clip: float
    max_gradient_norm: float
    entropy_weight: float
    value_weight: float
    successor_weight: float
    discrepancy_weight: float
    lambdas: tuple[float, float]
    scale_advantages: bool
    differenced: bool
    rewarded: bool  # False in pre-training.
    begins_phase: bool

    @classmethod
    def at(cls, update: int, settings: PPOSettings, discount: float) -> "Rates":
        rewarded = update >= settings.pretrain_updates
        first = settings.pretrain_updates if rewarded else 0
        last = settings.updates if rewarded else settings.pretrain_updates
        spent = (update - first) / (last - first)
        return cls(
            discount=float(discount),
            learning_rate=settings.learning_rate * (1 - spent),
            clip=float(settings.clip),
            max_gradient_norm=float(settings.max_gradient_norm),
            entropy_weight=settings.entropy_weight * settings.entropy_decay**spent,
            value_weight=float(settings.value_weight),
            successor_weight=float(settings.successor_weight or 0),
            discrepancy_weight=float(settings.discrepancy_weight or 0),
            lambdas=(float(settings.first_lambda), float(settings.second_lambda)),
            scale_advantages=bool(settings.scale_advantages),
            differenced=settings.feature_type in DIFFERENCED,
            rewarded=rewarded,
            begins_phase=update == first,
        )


class Probes(NamedTuple):
    """The fixed random functions of an observation that successor features are made of."""

    projection: jax.Array  # [D, K]
    direction: jax.Array | None  # [D] for observation-dependent discounts, and None for γ.


@dataclass(frozen=True)
class ValueHeads:
    """Heads that predict the return. The first gives the advantages."""

    name: ClassVar[str] = "critic"
    count: int = 1
    discrepancy: bool = False

    def size(self, features: int) -> int:
        return 1

    def signal(self, seen: Experience, probes: Probes, rates: Rates) -> tuple[jax.Array, jax.Array]:
        """The cumulants [T, C, K], and the discounts [T, C] of an episode that continues."""
        return seen.rewards[..., None], jnp.full_like(seen.rewards, rates.discount)

    def weight(self, rates: Rates) -> float:
        return rates.value_weight * rates.rewarded


@dataclass(frozen=True)
class SuccessorFeatures:
    """Two heads that predict the discounted sum of features of the observations."""

    name: ClassVar[str] = "successors"
    count: ClassVar[int] = 2
    discrepancy: bool = False

    def size(self, features: int) -> int:
        return features

    def signal(self, seen: Experience, probes: Probes, rates: Rates) -> tuple[jax.Array, jax.Array]:
        # Differences cancel in a sum. Observations add up, and 1 − γ keeps them to the same size.
        later, earlier = seen.next_observations, seen.observations
        features = jnp.where(rates.differenced, later - earlier, (1 - rates.discount) * later)
        cumulants = features @ probes.projection
        if probes.direction is None:
            return cumulants, jnp.full_like(seen.rewards, rates.discount)
        return cumulants, sampled.observation_discounts(seen.observations, probes.direction)

    def weight(self, rates: Rates) -> float:
        return rates.successor_weight


@dataclass(frozen=True, kw_only=True)
class Method:
    """One agent. A recurrent one is also given its previous action."""

    recurrent: bool = True
    sees_state: bool = False
    critic: ValueHeads = ValueHeads()
    successors: SuccessorFeatures | None = None

    @property
    def heads(self) -> tuple[ValueHeads | SuccessorFeatures, ...]:
        return (self.critic, self.successors) if self.successors else (self.critic,)


METHODS = {
    "memoryless": Method(recurrent=False),
    "rnn": Method(),
    "ld": Method(critic=ValueHeads(count=2, discrepancy=True)),
    "sf": Method(successors=SuccessorFeatures()),
    "gvd": Method(successors=SuccessorFeatures(discrepancy=True)),
    "full-state": Method(recurrent=False, sees_state=True),
}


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


class Carry(NamedTuple):
    """What each copy of the agent carries between steps. Both are 0 as an episode begins."""

    hidden: Array  # [C, H]
    action: Array  # The previous action, encoded, [C, A].

    def forget(self, ended: Array) -> "Carry":
        return Carry(*(gru.forget(part, ended) for part in self))


@dataclass(frozen=True, kw_only=True)
class AgentNetwork:
    method: Method
    distribution: Distribution
    observation_size: int
    hidden: int
    features: int
    shares_layer: bool = False
    """Whether a pair of heads has one hidden layer, as in a run that version 0.1 began."""

    def blank(self, copies: int) -> Carry:
        sizes = self.hidden, self.distribution.size
        return Carry(*(jnp.zeros((copies, size), "float32") for size in sizes))

    def init(self, key: Array) -> hk.Params:
        def everything() -> None:
            states = self._step(self.blank(1), jnp.zeros((1, self.observation_size)))
            self._policy(states), self._predictions(states)

        return hk.transform(everything).init(key)

    def step(self, params: hk.Params, before: Carry, observations: Array) -> Array:
        """The states [..., H] after seeing `observations` [..., D]."""
        return _apply(self._step, params, before, observations)

    def act(
        self, params: hk.Params, before: Carry, observations: Array, noise: Array
    ) -> tuple[Carry, Array]:
        """The carry after `observations` [C, D], and a sampled action for each."""
        states = self.step(params, before, observations)
        actions = self.distribution.sample(self.policy(params, states), noise)
        return Carry(states, self.distribution.encode(actions)), actions

    def replay(
        self, params: hk.Params, first: Carry, observations: Array, actions: Array, ended: Array
    ) -> Array:
        """The states [T, C, H] that `step` gives along a rollout."""
        return _apply(self._replay, params, first, observations, actions, ended)

    def policy(self, params: hk.Params, states: Array) -> Array:
        """The parameters of `distribution`."""
        return _apply(self._policy, params, states)

    def predictions(self, params: hk.Params, states: Array) -> dict[str, Array]:
        """[..., N, K] for each of the method's `heads`, by name."""
        return _apply(self._predictions, params, states)

    def _step(self, before: Carry, observations: Array) -> Array:
        if not self.method.recurrent:
            return self._layer("core", self._layer("embedding", observations))
        inputs = self._gate_inputs(observations, before.action)
        return gru.step(self._recurrent(), before.hidden, inputs)

    def _replay(self, first: Carry, observations: Array, actions: Array, ended: Array) -> Array:
        if not self.method.recurrent:
            return self._step(first, observations)
        remembered = gru.forget(self.distribution.encode(actions), ended)
        inputs = self._gate_inputs(
            observations, jnp.concatenate([first.action[None], remembered[:-1]])
        )
        return gru.replay(self._recurrent(), first.hidden, inputs, ended)

    def _gate_inputs(self, observations: Array, previous_actions: Array) -> Array:
        embedded = self._layer("embedding", jnp.concatenate([observations, previous_actions], -1))
        return _linear("gates", embedded, 3 * self.hidden, 1.0)

    def _recurrent(self) -> Array:
        shape = self.hidden, 3 * self.hidden
        return hk.get_parameter("recurrent", shape, init=hk.initializers.Orthogonal(3**0.5))

    def _policy(self, states: Array) -> Array:
        # A gain of 0 makes the first policy exactly uniform.
        outputs = _linear("policy", self._layer("actor", states), self.distribution.size, 0.0)
        return self.distribution.parameters(outputs)

    def _predictions(self, states: Array) -> dict[str, Array]:
        found = {}
        for heads in self.method.heads:
            names = [heads.name, f"second_{heads.name}"][: 1 if self.shares_layer else heads.count]
            size = heads.count * heads.size(self.features) // len(names)
            outputs = [_linear(f"{n}_output", self._layer(n, states), size, 0.1) for n in names]
            found[heads.name] = jnp.stack(outputs, -2).reshape(*states.shape[:-1], heads.count, -1)
        return found

    def _layer(self, name: str, inputs: Array) -> Array:
        return jax.nn.relu(_linear(name, inputs, self.hidden, 2.0))


def _linear(name: str, inputs: Array, size: int, gain: float) -> Array:
    init = hk.initializers.VarianceScaling(gain, distribution="uniform") if gain else jnp.zeros
    rows = hk.Linear(size, w_init=init, name=name)(inputs.reshape(-1, inputs.shape[-1]))
    return rows.reshape(*inputs.shape[:-1], size)


def _apply(function: Callable[..., Any], params: hk.Params, *arguments: Any) -> Any:
    return hk.transform(function).apply(params, None, *arguments)
