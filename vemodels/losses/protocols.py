"""The interfaces for a loss of your own. `kinds.py` tells them apart.

Axes: B transitions or windows, D state coordinates, N value functions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from vemodels.data.replay import Window
from vemodels.interfaces import World
from vemodels.models.low_rank.factors import Equivalent, Factors
from vemodels.tabular.mdp import EmpiricalMDP

Objective = Callable[[Factors], jax.Array]
StateFunctions = Callable[[jax.Array, jax.Array], jax.Array]
"""A function from (key, states [B, D]) to the values of N functions, [B, N]."""
StateValue = Callable[[jax.Array], jax.Array]
"""A function from one state [D] to its value."""


class IndexBatch(NamedTuple):
    """Logged transitions that did not terminate, as indices, each [B]."""

    actions: jax.Array
    states: jax.Array
    next_states: jax.Array


BatchObjective = Callable[[Factors, IndexBatch], jax.Array]


class TabularLoss(ABC):
    """A loss for `LowRankModel`. It needs `objective`, and each other method may give None.

    A loss of your own need not inherit from this class.
    """

    @abstractmethod
    def objective(self, empirical: EmpiricalMDP) -> Objective:
        """Return a differentiable JAX function from the model to the loss on all the data.

        A closure is compiled for each fit. A `jax.tree_util.Partial` is compiled once per shape.
        """

    def batch_objective(self, empirical: EmpiricalMDP) -> BatchObjective | None:
        """The same for a minibatch of indices, which a model with a `batch_size` trains on."""
        return None

    def minimiser(self, empirical: EmpiricalMDP, rank: int) -> tuple[np.ndarray, np.ndarray] | None:
        """D [A, S, k] and K [A, k, S] at the loss's minimum. They are then the fit."""
        return None

    def equivalent(self, empirical: EmpiricalMDP, rank: int) -> Equivalent | None:
        """Factors with a negligible loss, which a fit with no minibatches takes untrained."""
        return None


class UsersTabularLoss(TabularLoss):
    """Any object with an `objective`, and with the defaults for the methods that it lacks."""

    def __init__(self, loss: Any) -> None:
        self._loss = loss
        for name in "batch_objective", "minimiser":
            setattr(self, name, getattr(loss, name, getattr(self, name)))

    def objective(self, empirical: EmpiricalMDP) -> Objective:
        return self._loss.objective(empirical)


class NeuralLoss(Protocol):
    """A loss for `NeuralModel`, which learns rewards and termination itself.

    It sees standardised states, unless it has the attribute `real_units = True`.

    Any neural loss may have `for_data(data, seed)`. `fit` calls it first, with the log in the
    units that the loss will see, and trains with the loss that it returns. If that loss has a mask
    `kept` [D], the reward network ignores the other coordinates of the next state.
    """

    def next_state_error(
        self, predicted: jax.Array, observed: jax.Array, key: jax.Array
    ) -> jax.Array:
        """The mean loss of a minibatch of next states, both [B, D]. `key` is new at each step."""


class ValueAwareLoss(Protocol):
    """A loss for `NeuralModel` that uses a value network, which `fit` learns with the model."""

    def value_error(
        self, value: StateValue, predicted: jax.Array, observed: jax.Array
    ) -> jax.Array:
        """The mean loss of a minibatch of next states, both [B, D]."""


class StochasticLoss(Protocol):
    """A loss for `NeuralModel` that makes it predict variances too, and draw its next states."""

    def distribution_error(
        self, means: jax.Array, log_variances: jax.Array, observed: jax.Array
    ) -> jax.Array:
        """The mean loss of a minibatch. Each is [B, D], in the units of the network's outputs."""


class SequenceLoss(Protocol):
    """A loss for `NeuralModel` that runs the model itself, along windows of logged steps.

    Everything is in the task's own units. With the attribute `stochastic = True`, the model
    predicts variances, and its `step` draws from them.
    """

    @property
    def steps(self) -> int:
        """The length K of each window. It may be a plain attribute."""

    def window_error(self, world: World, window: Window, key: jax.Array) -> jax.Array:
        """The mean loss of a minibatch of windows. `key` is new at each update.

        `world` is the model under training, and the loss is differentiated through its `step`.
        """
