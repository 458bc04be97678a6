"""Maximum likelihood, for tabular and neural models."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from vemodels.errors import check_chance
from vemodels.losses.functions import gaussian_nll, squared_error
from vemodels.losses.protocols import BatchObjective, IndexBatch, Objective, TabularLoss
from vemodels.models.low_rank.factors import Factors
from vemodels.tabular.mdp import EmpiricalMDP


@jax.tree_util.register_static
@dataclass(frozen=True)
class MLELoss(TabularLoss):
    """Maximum likelihood: the mean of −log P̃(s′ | s, a), or of ‖s̃′ − s′‖² in a neural model,
    as in [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506)."""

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

    def next_state_error(self, predicted: Array, observed: Array, key: Array) -> Array:
        return squared_error(predicted, observed).mean()


def _negative_log_likelihood(
    model: Factors, batch: IndexBatch, weights: Array | None = None
) -> Array:
    log_likelihood = jnp.log(model.probability(*batch))
    return -log_likelihood.mean() if weights is None else -(weights * log_likelihood).sum()


@jax.tree_util.register_static
@dataclass(frozen=True)
class GaussianLoss:
    """The negative log-likelihood of a Gaussian with a learned variance for each coordinate, as in
    [Chua et al. (2018)](https://arxiv.org/abs/1805.12114).

    The model can treat a coordinate as noise instead of predicting it. Its `step` samples.

    Attributes:
        beta: β of [Seitzer et al. (2022)](https://arxiv.org/abs/2203.09168). At 0 this is the plain
            likelihood, and at 1 the means learn as they do by squared error.
    """

    beta: float = 0.0

    def __post_init__(self) -> None:
        check_chance("beta", self.beta)

    def distribution_error(self, means: Array, log_variances: Array, observed: Array) -> Array:
        return gaussian_nll(means, log_variances, observed, self.beta).mean()
