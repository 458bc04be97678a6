"""The interfaces for a loss of your own. Only this module inspects a loss.

A table's loss is a `TabularLoss`. A network's loss has one of four hooks, which
`models/neural/training.py` calls on windows of logged steps. `LatentLoss` is in `latent.py`.

A tabular or neural loss may own parameters. Its method `init_params(key, data)` gives them, its
function is given them as `params`, and its attribute `optimizer` trains them (`params.py`).

Axes: B transitions or windows, D state coordinates, N value functions.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from vemodels._support.registry import ModelKind
from vemodels.errors import InputError, check_count

if TYPE_CHECKING:  # The command line checks a loss before it loads JAX.
    import numpy as np
    from jax import Array

    from vemodels.data.replay import Window
    from vemodels.data.transitions import Transitions
    from vemodels.interfaces import World
    from vemodels.models.low_rank.factors import Equivalent, Factors
    from vemodels.tabular.mdp import EmpiricalMDP

Objective = Callable[["Factors"], "Array"]
BatchObjective = Callable[["Factors", "IndexBatch"], "Array"]
StateFunctions = Callable[["Array", "Array"], "Array"]
"""A function from (key, states [B, D]) to the values of N functions, [B, N]."""
StateValue = Callable[["Array"], "Array"]
"""A function from one state [D] to its value."""

# A loss that has several of these is trained by the first.
_HOOKS = "window_error", "value_error", "distribution_error", "next_state_error"
_METHODS = {"tabular": ("objective",), "neural": (*_HOOKS, "for_data"), "latent": ("unroll_error",)}
_OURS = {
    "tabular": "MLELoss(), VELoss(basis), IteratedVELoss(), ProperVELoss()",
    "neural": "MLELoss(), GaussianLoss(), VELoss(basis), ValueGradientLoss(), ValueRelevanceLoss()",
    "latent": "SelfPredictiveLoss(), MuZeroLoss(), MLELoss()",
}
MAX_STEPS = 100


class IndexBatch(NamedTuple):
    """Logged transitions that did not terminate, as indices, each [B]."""

    actions: Array
    states: Array
    next_states: Array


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


class NeuralLoss(Protocol):
    """A loss for `NeuralModel`, which learns rewards and termination itself.

    It sees standardised states, unless it has the attribute `real_units = True`.

    Any neural loss may have `for_data(data, seed)`. `fit` calls it first, with the log in the
    units that the loss will see, and trains with the loss that it returns. If that loss has a mask
    `kept` [D], the reward network ignores the other coordinates of the next state.
    """

    def next_state_error(self, predicted: Array, observed: Array, key: Array) -> Array:
        """The mean loss of a minibatch of next states, both [B, D]. `key` is new at each step."""


class ValueAwareLoss(Protocol):
    """A loss for `NeuralModel` that uses a value network, which `fit` learns with the model."""

    def value_error(self, value: StateValue, predicted: Array, observed: Array) -> Array:
        """The mean loss of a minibatch of next states, both [B, D]."""


class StochasticLoss(Protocol):
    """A loss for `NeuralModel` that makes it predict variances too, and draw its next states."""

    def distribution_error(self, means: Array, log_variances: Array, observed: Array) -> Array:
        """The mean loss of a minibatch. Each is [B, D], in the units of the network's outputs."""


class SequenceLoss(Protocol):
    """A loss for `NeuralModel` that runs the model itself, along windows of logged steps.

    Everything is in the task's own units. With the attribute `stochastic = True`, the model
    predicts variances, and its `step` draws from them.
    """

    @property
    def steps(self) -> int:
        """The length K of each window. It may be a plain attribute."""

    def window_error(self, world: World, window: Window, key: Array) -> Array:
        """The mean loss of a minibatch of windows. `key` is new at each update.

        `world` is the model under training, and the loss is differentiated through its `step`.
        """


class Traits(NamedTuple):
    """What a loss declares, as the protocols above describe it, with defaults for the rest."""

    hook: str  # The name of the method that gives the error.
    steps: int
    stochastic: bool
    real_units: bool
    for_data: Callable[[Transitions, int], Any] | None
    kept: np.ndarray | None
    importances: np.ndarray | None  # What it weighs the coordinates by, for the model's record.
    init_params: Callable[[Array, Transitions], Any] | None
    optimizer: Any
    batch_objective: Any
    minimiser: Any


def traits_of(loss: Any) -> Traits:
    given = Traits._make(getattr(loss, name, None) for name in Traits._fields)
    hook = next((hook for hook in _HOOKS if hasattr(loss, hook)), "next_state_error")
    is_sequence = hook == "window_error"
    steps = check_count("A loss's steps", given.steps, most=MAX_STEPS) if is_sequence else 1
    stochastic = hook == "distribution_error" or bool(given.stochastic)
    real_units = is_sequence or (hook == "next_state_error" and bool(given.real_units))
    return given._replace(hook=hook, steps=steps, stochastic=stochastic, real_units=real_units)


def suits(loss: object, kind: ModelKind) -> bool:
    return any(hasattr(loss, method) for method in _METHODS[kind])


def check_suits(loss: object, kind: ModelKind) -> None:
    if isinstance(loss, type) or not suits(loss, kind):
        raise InputError(
            f"{loss!r} is not a loss for a {kind} model. Give {_OURS[kind]}, or an object with the "
            f"method {' or '.join(_METHODS[kind])}."
        )
    if kind == "latent" and traits_of(loss).init_params:
        raise InputError("A latent loss cannot own parameters. Train it with init and apply.")
