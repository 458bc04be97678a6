"""The losses of a latent model, which is unrolled along logged actions.

Axes: K unrolled steps, B windows, Z coordinates of a latent state, N value heads, D coordinates of
an observation.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from vemodels.data.transitions import Transitions
from vemodels.errors import check_count, check_positive
from vemodels.losses.functions import difference

MAX_POLICIES = 256
_STATE_WEIGHT = 10.0


class LatentStep(NamedTuple):
    """What a latent model predicts for a step, or the targets of those predictions.

    Attributes:
        rewards: the reward of the step, [...].
        continuation: in a prediction, the log-odds that the episode continues. In a target, 0 if
            it terminated and otherwise 1, [...].
        values: the value of the step's action under each of N heads, [..., N].
        next_states: the latent state after the step, [..., Z].
        observations: the observation before the step, [..., D], if the model reconstructs it.
    """

    rewards: Any
    continuation: Any
    values: Any
    next_states: Any = None
    observations: Any = None


def muzero_error(predicted: LatentStep, target: LatentStep) -> Array:
    """The error in rewards, terminations and values, as in
    [Schrittwieser et al. (2020)](https://arxiv.org/abs/1911.08265).

    It is (r̃ − r)² + the log loss of continuing + the mean over heads of (Q̃ − Q)². Squared errors
    have the mean as their minimum, however noisy or skewed the targets are. The value targets may
    be λ-returns.
    """
    rewards = (jnp.asarray(step.rewards)[..., None] for step in (predicted, target))
    return (
        _mean_square(*rewards)
        + optax.sigmoid_binary_cross_entropy(predicted.continuation, target.continuation)
        + _mean_square(predicted.values, target.values)
    )


def self_predictive_error(
    predicted: LatentStep, target: LatentStep, weight: float | Array
) -> Array:
    """`muzero_error`, plus `weight` times the mean squared error of the next latent state, as in
    [Hansen et al. (2024)](https://arxiv.org/abs/2310.16828).

    The target's `next_states` come from a target encoder with no gradient.
    """
    latent = _mean_square(predicted.next_states, target.next_states)
    return muzero_error(predicted, target) + weight * latent


def reconstruction_error(predicted: LatentStep, target: LatentStep, weight: float) -> Array:
    """`self_predictive_error`, plus `weight` times the mean squared error of the decoded
    `observations`, as in [Hafner et al. (2019)](https://arxiv.org/abs/1811.04551).

    For maximum likelihood alone, predict the `values` from latent states whose gradient is stopped.
    """
    decoded = _mean_square(predicted.observations, target.observations)
    return self_predictive_error(predicted, target, weight) + weight * decoded


def _mean_square(predicted: Array, target: Array) -> Array:
    return jnp.square(difference(predicted, target)).mean(-1)


def _error_in_values(predicted: LatentStep, target: LatentStep) -> Array:
    return jax.lax.stop_gradient(_mean_square(predicted.values, target.values).mean())


class LatentLoss(Protocol):
    """A loss for `LatentModel`."""

    def unroll_error(self, predicted: LatentStep, target: LatentStep) -> Array:
        """The error of each unrolled step, [K, B]. The model masks and weighs the steps."""


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class MuZeroLoss:
    """Value equivalence alone: the model must predict rewards, terminations and values.

    Attributes:
        policies: the number of fixed random policies whose values it must also predict, as with
            the polytope basis of a table. They need discrete actions.
    """

    policies: int = 0

    def __post_init__(self) -> None:
        check_count("policies", self.policies, least=0, most=MAX_POLICIES)

    def unroll_error(self, predicted: LatentStep, target: LatentStep) -> Array:
        return muzero_error(predicted, target)


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class SelfPredictiveLoss:
    """`MuZeroLoss`, and the model must also predict the encoding of the next observation.

    Attributes:
        weight: the weight of the error in the next latent state. A model's default is 10 for
            vectors where most steps pay. Otherwise it is the batch's mean squared error in values,
            up to 10. A fixed weight would drown sparse rewards, and collapse the encoder.
    """

    weight: float | None = None

    def __post_init__(self) -> None:
        if self.weight is not None:
            check_positive("weight", self.weight)

    def unroll_error(self, predicted: LatentStep, target: LatentStep) -> Array:
        weight = self.weight or jnp.minimum(_error_in_values(predicted, target), _STATE_WEIGHT)
        return self_predictive_error(predicted, target, weight)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _RecurrentLoss:
    """What `SelfPredictiveLoss()` means with a GRU. Noisy values would overwrite what it has
    learned to keep, so the weight rises ten times as fast, and also serves the reward's error."""

    def unroll_error(self, predicted: LatentStep, target: LatentStep) -> Array:
        weight = _STATE_WEIGHT * jnp.minimum(_error_in_values(predicted, target), 1)
        in_rewards = jnp.square(predicted.rewards - target.rewards)
        return self_predictive_error(predicted, target, weight) + weight * in_rewards


def usual_loss(data: Transitions, *, has_memory: bool) -> LatentLoss:
    """What `SelfPredictiveLoss` means for this log when it is given no weight."""
    if has_memory:
        return _RecurrentLoss()
    is_dense = np.count_nonzero(data.rewards) > len(data) / 2 and not data.spaces.has_images
    return SelfPredictiveLoss(weight=_STATE_WEIGHT if is_dense else None)


@jax.tree_util.register_static
@dataclass(frozen=True)
class ReconstructionLoss:
    """What `MLELoss` means for a latent model. It decodes the observation from the latent state,
    and values do not train its encoder or its dynamics."""

    def unroll_error(self, predicted: LatentStep, target: LatentStep) -> Array:
        return reconstruction_error(predicted, target, _STATE_WEIGHT)


def no_loss() -> None:
    """The placeholder loss that the commands give to `ModelFree`."""
