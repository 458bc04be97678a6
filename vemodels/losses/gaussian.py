"""The likelihood of a Gaussian with learned variances. Axes: B transitions, D state coordinates."""

from dataclasses import dataclass
from math import log, pi

import jax
import jax.numpy as jnp

from vemodels.errors import InputError, check_not_negative


def gaussian_nll(
    means: jax.Array, log_variances: jax.Array, observed: jax.Array, beta: float = 0.0
) -> jax.Array:
    """The negative log-likelihood −log N(observed; means, diag(variances)), as in
    [Chua et al. (2018)](https://arxiv.org/abs/1805.12114).

    Args:
        means: the predicted mean of the next state, [..., D].
        log_variances: the predicted log-variance of each coordinate, [..., D].
        observed: the real next state, [..., D].
        beta: changes only the gradient, in which each coordinate's term is weighted by σ^2β.
    """
    squares = jnp.square(means - observed) * jnp.exp(-log_variances)
    terms = (squares + log_variances + log(2 * pi)) / 2
    fixed, weights = jax.lax.stop_gradient((terms, jnp.exp(beta * log_variances)))
    return (fixed + weights * (terms - fixed)).sum(-1)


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
        if check_not_negative("beta", self.beta) > 1:
            raise InputError(f"beta must be in [0, 1], not {self.beta!r}.")

    def distribution_error(
        self, means: jax.Array, log_variances: jax.Array, observed: jax.Array
    ) -> jax.Array:
        return gaussian_nll(means, log_variances, observed, self.beta).mean()
