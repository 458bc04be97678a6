"""Maximum likelihood and value equivalence, for tabular and neural models."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels.bases.learned_values import LearnedValues
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, check_type
from vemodels.losses.functions import squared_error, value_error
from vemodels.losses.protocols import (
    BatchObjective,
    IndexBatch,
    Objective,
    StateFunctions,
    TabularLoss,
)
from vemodels.models.low_rank.factors import Equivalent, Factors, equivalent_factors
from vemodels.tabular.mdp import EmpiricalMDP

_FEWEST_COLUMNS = 10


@jax.tree_util.register_static
@dataclass(frozen=True)
class MLELoss(TabularLoss):
    """Maximum likelihood: the mean of −log P̃(s′ | s, a), or of ‖s̃′ − s′‖² in a neural model.

    After Grimm et al. (2020), https://arxiv.org/abs/2011.03506.
    """

    def objective(self, empirical: EmpiricalMDP) -> Objective:
        counts = empirical.counts.tocoo()
        actions, states = np.divmod(counts.row, empirical.num_states)
        # Seeds and rounds see different numbers of distinct transitions. Repeating some with no
        # weight, up to a round size, lets them share compiled code.
        grain = 1 << max(counts.nnz.bit_length() - 4, 9)
        size = -(-counts.nnz // grain) * grain
        padded = [np.resize(column, size) for column in (actions, states, counts.col)]
        seen = IndexBatch(*jax.device_put(padded))
        weights = np.pad(counts.data / counts.data.sum(), (0, size - counts.nnz))
        return Partial(_negative_log_likelihood, batch=seen, weights=jax.device_put(weights))

    def batch_objective(self, empirical: EmpiricalMDP) -> BatchObjective:
        return Partial(_negative_log_likelihood)

    def next_state_error(
        self, predicted: jax.Array, observed: jax.Array, key: jax.Array
    ) -> jax.Array:
        return squared_error(predicted, observed).mean()


def _negative_log_likelihood(
    model: Factors, batch: IndexBatch, weights: jax.Array | None = None
) -> jax.Array:
    log_likelihood = jnp.log(model.probability(*batch))
    return -log_likelihood.mean() if weights is None else -(weights * log_likelihood).sum()


class VELoss(TabularLoss):
    """Value equivalence: the model must predict the expected next value of each basis function.

    For a table the loss is Σ_{a,s,v} ((P − P̃) v)², over the state-action pairs that do not always
    terminate in the data. For a neural model it is the mean of Σ_v (v(s̃′) − v(s′))².

    After Grimm et al. (2020), https://arxiv.org/abs/2011.03506.

    Args:
        basis: for a tabular model, a function of the state in each column, [S, N]. For a neural
            model, a callable such as `RandomNetworks`, or `LearnedValues`.
        stochastic: a neural model draws its next states, and the loss is Σ_v (E v(s̃′) − v(s′))².
        closed_form: a tabular fit with no minibatches skips training if it can construct a model
            whose loss is negligible. This needs 1,000 states or more, and up to 8 functions whose
            values have a convex hull of at most `rank` corners, as an improvement basis often does.
        real_units: a neural basis is given states as the task gives them. By default they are
            standardised, with mean 0 and variance 1 on the data.

    Examples:
        >>> from vemodels import LowRankModel, VELoss, polytope_basis
        >>> from vemodels.environments import Catch, collect
        >>> data = collect(Catch(), 5000)
        >>> model = LowRankModel(rank=5).fit(data, VELoss(polytope_basis(data.empirical, 2)))
        >>> model.record.loss < model.record.history[0][1] / 100  # The loss before training.
        True
    """

    def __init__(
        self,
        basis: ArrayLike | StateFunctions | LearnedValues,
        *,
        stochastic: bool = False,
        closed_form: bool = True,
        real_units: bool = False,
    ) -> None:
        check_type("stochastic", stochastic, bool, "true or false")
        check_type("closed_form", closed_form, bool, "true or false")
        check_type("real_units", real_units, bool, "true or false")
        self.stochastic, self.closed_form = stochastic, closed_form
        self.real_units = real_units or getattr(basis, "real_units", False)
        is_neural = callable(basis) or isinstance(basis, LearnedValues)
        self.basis: Any = basis if is_neural else arrays.basis("basis", basis)  # type: ignore[arg-type]

    def _flatten(self) -> tuple[tuple[Any], tuple[bool, ...]]:
        return (self.basis,), (self.stochastic, self.closed_form, self.real_units)

    @classmethod
    def _unflatten(cls, switches: tuple[bool, ...], children: tuple[Any]) -> VELoss:
        loss = object.__new__(cls)
        (loss.basis,), (loss.stochastic, loss.closed_form, loss.real_units) = children, switches
        return loss

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._identity() == self._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> object:
        basis = id(self.basis) if isinstance(self.basis, np.ndarray) else self.basis
        return basis, self.stochastic, self.closed_form, self.real_units

    def objective(self, empirical: EmpiricalMDP) -> Objective:
        counted = (empirical.continuation > 0).astype(float)
        values, targets = self._values_and_targets(empirical)
        return Partial(_value_error, *jax.device_put((values, targets.mT, counted)))

    def batch_objective(self, empirical: EmpiricalMDP) -> BatchObjective:
        return Partial(_batch_value_error, *jax.device_put(self._values_and_targets(empirical)))

    def equivalent(self, empirical: EmpiricalMDP, rank: int) -> Equivalent | None:
        # A subclass's own objective may have another minimum.
        if not self.closed_form or type(self).objective is not VELoss.objective:
            return None
        return equivalent_factors(empirical, self._table(empirical), rank)

    def for_data(self, data: Transitions, seed: int) -> VELoss:
        if not isinstance(self.basis, LearnedValues):
            return self
        fitted = copy(self)
        fitted.basis = self.basis.fit(data, seed=seed)
        return fitted

    def next_state_error(
        self, predicted: jax.Array, observed: jax.Array, key: jax.Array
    ) -> jax.Array:
        if not callable(self.basis):
            raise InputError("A neural model needs a basis of functions, such as RandomNetworks.")
        values = self.basis(key, jnp.concatenate([predicted, observed]))
        return value_error(values[: len(predicted)], values[len(predicted) :]).mean()

    def _table(self, empirical: EmpiricalMDP) -> np.ndarray:
        if callable(self.basis) or isinstance(self.basis, LearnedValues):
            raise InputError("A tabular model needs a basis that is an array, [S, N].")
        return arrays.basis("basis", self.basis, empirical.num_states)

    def _values_and_targets(self, empirical: EmpiricalMDP) -> tuple[np.ndarray, np.ndarray]:
        values = self._table(empirical)
        # Rows of P and P̃ both sum to 1, so a constant cancels. Removing it saves float32's digits.
        values = values - values.mean(0)
        # Zero columns change nothing, and let all narrow bases share compiled code.
        values = np.pad(values, [(0, 0), (0, max(_FEWEST_COLUMNS - values.shape[1], 0))])
        return values, empirical.expect(values)


jax.tree_util.register_pytree_node(VELoss, VELoss._flatten, VELoss._unflatten)


def _value_error(
    values: jax.Array, targets: jax.Array, counted: jax.Array, model: Factors
) -> jax.Array:
    """`targets` is [A, N, S], with S last as in the factors."""
    return jnp.square(counted[:, None] * (model.expect(values).mT - targets)).sum()


def _batch_value_error(
    values: jax.Array, targets: jax.Array, model: Factors, batch: IndexBatch
) -> jax.Array:
    latent_values = (model.from_latent @ values)[batch.actions]
    leaving = model.to_latent[batch.actions, :, batch.states]
    predicted = (leaving[..., None] * latent_values).sum(1)
    return jnp.square(predicted - targets[batch.actions, batch.states]).sum(-1).mean()
