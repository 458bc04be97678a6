"""The interfaces for a loss of your own. `kinds.py` tells them apart.

Axes: B transitions or windows, D state coordinates, N value functions.
"""

from collections.abc import Callable
from typing import Protocol

import jax

from vemodels.data.replay import Window
from vemodels.interfaces import World
from vemodels.models.low_rank.factors import Factors
from vemodels.tabular.mdp import EmpiricalMDP

Objective = Callable[[Factors], jax.Array]
StateFunctions = Callable[[jax.Array, jax.Array], jax.Array]
"""A function from (key, states [B, D]) to the values of N functions, [B, N]."""
StateValue = Callable[[jax.Array], jax.Array]
"""A function from one state [D] to its value."""


class TabularLoss(Protocol):
    """A loss for `LowRankModel`.

    To train on minibatches it also needs `batch_objective(empirical)`. If it has
    `minimiser(empirical, rank)`, which returns D [A, S, k] and K [A, k, S], those are the fit.
    """

    def objective(self, empirical: EmpiricalMDP) -> Objective:
        """Return a differentiable JAX function from the model to the loss on all the data.

        A closure is compiled for each fit. A `jax.tree_util.Partial` is compiled once per shape.
        """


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
