"""Losses that weigh each coordinate by how much it matters, and the importances that say so.

Axes: B transitions, D state coordinates.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse.csgraph import connected_components

from vemodels._support import compiling
from vemodels._support.seeds import stream
from vemodels.data.transitions import Transitions
from vemodels.errors import check_choice, check_count, check_positive
from vemodels.losses.functions import relevance_weights, value_gradient_error, weighted_error
from vemodels.losses.log_values import UPDATES, LogValues
from vemodels.losses.protocols import NeuralLoss, StateValue, ValueAwareLoss
from vemodels.nets import Scale
from vemodels.regression import LinearEffects

_SAMPLE = 4096
_LEAST_WEIGHT = 1e-5  # Spare rank still goes to the coordinates that do not matter.


def importances(data: Transitions, *, updates: int = UPDATES, seed: int = 0) -> np.ndarray:
    """How much the logging policy's values depend on each state coordinate, [D]. The largest is 1.

    It is the mean of (∂v/∂s_d)² over the log and the values, with s_d in standard deviations. Of
    two redundant coordinates, one may get all of the importance. If no value varies, all get 1.

    `data` is a log of vectors, and `updates` is how long the values are trained on it.
    """
    networks = LogValues.fit(data, updates, seed)
    states = stream(seed, "importances").choice(data.states, _SAMPLE)
    with compiling.float32():
        squares = np.asarray(_mean_squared_slopes(networks, states), float)
    # A constant column's slope is that of its initial weights, and means nothing.
    squares = squares * data.states.var(0, dtype=float)
    totals = squares.sum(1, keepdims=True)
    found = (squares / np.where(totals > 0, totals, 1)).mean(0)
    return found / found.max() if found.any() else np.ones_like(found)


@jax.jit
def _mean_squared_slopes(networks: LogValues, states: Array) -> Array:
    """The mean of (∂v/∂s)² over the states, [N, D]."""
    slopes = jax.vmap(jax.jacrev(lambda state: networks(state[None])[0]))(states)
    return jnp.square(slopes).mean(0)


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class ValueGradientLoss:
    """The mean of Σ_d (∂v/∂s_d at s′ × (s̃′ − s′)_d)², for a neural model, as in
    [Voelcker et al. (2022)](https://arxiv.org/abs/2204.01464).

    Unlike (v(s̃′) − v(s′))², this is not small far along a contour of v.

    Attributes:
        critic: the source of v. "log" averages over the logging policy's values, which TD learns
            first. "model" learns v during the fit, by Q-learning on the model's next states.
        updates: the number of updates in which the log's values are learned.
    """

    critic: Literal["log", "model"] = "log"
    updates: int = UPDATES

    def __post_init__(self) -> None:
        check_choice("critic", self.critic, ["log", "model"])
        check_count("updates", self.updates)

    def for_data(self, data: Transitions, seed: int) -> NeuralLoss | ValueAwareLoss:
        if self.critic == "model":
            return self
        return _FixedValuesLoss(self, LogValues.fit(data, self.updates, seed))

    def value_error(self, value: StateValue, predicted: Array, observed: Array) -> Array:
        slopes = jax.vmap(jax.grad(value))(observed)
        return value_gradient_error(slopes, predicted, observed).mean()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _FixedValuesLoss:
    """The mean of a value-aware loss over fixed values."""

    loss: ValueAwareLoss
    values: LogValues

    def next_state_error(self, predicted: Array, observed: Array, key: Array) -> Array:
        def error(index: Array) -> Array:
            return self.loss.value_error(
                lambda state: self.values(state[None])[0, index], predicted, observed
            )

        return jax.vmap(error)(jnp.arange(len(self.values.stds))).mean()


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class ValueRelevanceLoss:
    """Squared error on the coordinates that have `importances`, each in units of its usual change.

    This loss is vemodels' own. It starts from the value gradients of
    [Voelcker et al. (2022)](https://arxiv.org/abs/2204.01464), and asks only whether a coordinate
    matters, not how much. The reward network ignores the other coordinates of the next state. The
    fitted model's `record.settings` holds the importances.

    Noisy rewards give irrelevant coordinates importances above the default `threshold`. On such a
    task, use `LinearScreenLoss` or a `LatentModel`.

    Attributes:
        threshold: the importance that gets half the weight.
        updates: the number of updates in which the values are learned.
    """

    threshold: float = 0.01
    updates: int = UPDATES

    def __post_init__(self) -> None:
        check_positive("threshold", self.threshold)
        check_count("updates", self.updates)

    def for_data(self, data: Transitions, seed: int) -> _WeightedError:
        found = importances(data, updates=self.updates, seed=seed)
        weights = _per_change(relevance_weights(found, self.threshold), data)
        return _WeightedError(weights, found.astype(np.float32), found >= self.threshold)


@jax.tree_util.register_static
@dataclass(frozen=True)
class LinearScreenLoss:
    """Squared error on the coordinates that one linear regression picks. It learns no values, so
    it is the simplest baseline for `ValueRelevanceLoss`.

    It keeps the coordinates that the action moves, and those that predict the reward or the
    termination. It also keeps every coordinate whose change is linearly linked to a kept one.
    """

    def for_data(self, data: Transitions, seed: int) -> _WeightedError:
        effects = LinearEffects.of(data)
        matters = (effects.of_actions[:-2] > 0) | effects.of_states[:, -2:].any(1)
        _, groups = connected_components(effects.of_states[:, :-2] != 0, directed=False)
        kept = np.isin(groups, groups[matters]) | ~matters.any()
        return _WeightedError(_per_change(kept, data), None, kept)


def _per_change(weights: np.ndarray, data: Transitions) -> np.ndarray:
    _, changes = Scale.of(data.next_states - data.states)
    return (np.maximum(weights, _LEAST_WEIGHT) / changes**2).astype(np.float32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _WeightedError:
    weights: Any
    importances: Any
    kept: Any

    def next_state_error(self, predicted: Array, observed: Array, key: Array) -> Array:
        return weighted_error(predicted, observed, self.weights).mean()
