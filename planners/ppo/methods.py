"""The six methods: what the agent sees, whether it remembers, and what its heads predict."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from vemodels.environments.interfaces.dynamics import Experience
from vemodels.gvd import sampled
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
            successor_weight=float(settings.successor_weight),
            discrepancy_weight=float(settings.discrepancy_weight),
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
