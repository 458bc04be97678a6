"""The pure functions that `vemodels.losses` exports. None stops a gradient.

Axes: D state coordinates, S states, N value functions.
"""

from math import log, pi
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from vemodels.errors import InputError


def squared_error(predicted: ArrayLike, observed: ArrayLike) -> Array:
    """The squared error ‖s̃′ − s′‖², which is maximum likelihood for a Gaussian of fixed variance.

    Both next states are [..., D].
    """
    return jnp.square(difference(predicted, observed)).sum(-1)


def value_error(predicted_values: ArrayLike, observed_values: ArrayLike) -> Array:
    """The value-equivalence error Σ_v (v(s̃′) − v(s′))² of
    [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506).

    With the current value as the only v, it is the iterated loss of Farahmand (2018).

    Args:
        predicted_values: each function at the model's next state, or its exact mean under the
            model, [..., N]. For a next state that is drawn, use `calibrated_value_error`.
        observed_values: each function at the real next state, [..., N].

    Examples:
        >>> import jax.numpy as jnp
        >>> from vemodels.losses import value_error
        >>> predicted, observed = jnp.array([[1.0, 5.0], [3.0, 0.0]]), jnp.array([[1.0, 0.0]] * 2)
        >>> value_error(predicted[:, :1], observed[:, :1]).tolist()  # v is the first coordinate.
        [0.0, 4.0]
    """
    return squared_error(predicted_values, observed_values)


def calibrated_value_error(drawn_values: ArrayLike, observed_values: ArrayLike) -> Array:
    """An unbiased estimate of Σ_v (E v(s̃′) − v(s′))², from draws of a stochastic model
    ([Voelcker et al., 2025](https://arxiv.org/abs/2505.22772)).

    The plain error of a draw also penalises the model's variance, and so drives it to 0. This
    estimate does not, but it may be negative.

    Args:
        drawn_values: each function at K ≥ 2 independent draws of the next state, [K, ..., N].
        observed_values: each function at the real next state, [..., N].

    Examples:
        >>> import jax.numpy as jnp
        >>> from vemodels.losses import calibrated_value_error
        >>> draws = jnp.array([[1.0], [3.0]])  # Their mean is 2, and its estimated variance is 1.
        >>> float(calibrated_value_error(draws, jnp.array([0.0])))
        3.0
    """
    drawn = jnp.asarray(drawn_values)
    if len(drawn) < 2:
        raise InputError("The variance of the draws needs at least 2 of them, on the first axis.")
    return value_error(drawn.mean(0), observed_values) - drawn.var(0, ddof=1).sum(-1) / len(drawn)


def value_gradient_error(slopes: ArrayLike, predicted: ArrayLike, observed: ArrayLike) -> Array:
    """The squared error weighted by the value's gradient, Σ_d (∂v/∂s_d × (s̃′ − s′)_d)², of
    [Voelcker et al. (2022)](https://arxiv.org/abs/2204.01464).

    `slopes` is that gradient at the real next state. All three arguments are [..., D].

    Examples:
        >>> import jax.numpy as jnp
        >>> from vemodels.losses import value_gradient_error
        >>> slopes = jnp.array([2.0, 0.0])  # The value ignores the second coordinate.
        >>> float(value_gradient_error(slopes, jnp.array([1.0, 100.0]), jnp.zeros(2)))
        4.0
    """
    return jnp.square(slopes * difference(predicted, observed)).sum(-1)


def relevance_weights(importances: Any, threshold: float) -> Any:
    """The weights I² / (I² + threshold²) for `weighted_error`, [D]. They are near 1 for every
    coordinate that matters at all, since a small error in a slow one adds up over a rollout.

    Args:
        importances: I, as `vemodels.importances` gives them, [D].
        threshold: the importance that gets half the weight, such as 0.01.
    """
    return importances**2 / (importances**2 + threshold**2)


def weighted_error(predicted: Array, observed: Array, weights: Array) -> Array:
    """The weighted squared error Σ_d weights_d (s̃′ − s′)_d², of next states [..., D].

    For `weights` [D], `value-relevance` uses `relevance_weights` divided by the variance of each
    coordinate's change.
    """
    return jnp.square(difference(predicted, observed)) @ weights


def gaussian_nll(means: Array, log_variances: Array, observed: Array, beta: float = 0.0) -> Array:
    """The negative log-likelihood −log N(observed; means, diag(variances)), as in
    [Chua et al. (2018)](https://arxiv.org/abs/1805.12114).

    The three arrays are [..., D]. `beta` changes only the gradient, in which each coordinate's term
    is weighted by σ^2β.
    """
    squares = jnp.square(means - observed) * jnp.exp(-log_variances)
    terms = (squares + log_variances + log(2 * pi)) / 2
    fixed, weights = jax.lax.stop_gradient((terms, jnp.exp(beta * log_variances)))
    return (fixed + weights * (terms - fixed)).sum(-1)


def categorical_nll(probabilities: ArrayLike, frequencies: ArrayLike) -> Array:
    """The cross-entropy −Σ_s′ P(s′) log P̃(s′), which is maximum likelihood for a table.

    Args:
        probabilities: the model's probability of each next state, [..., S].
        frequencies: the data's frequency of each, or one next state as one-hot, [..., S].
    """
    difference(probabilities, frequencies)
    # Where nothing was seen, a probability of 0 must give no NaN, in the gradient either.
    logs = jnp.log(jnp.where(jnp.asarray(frequencies) > 0, probabilities, 1))
    return -(frequencies * logs).sum(-1)


def expected_value_error(
    probabilities: ArrayLike, frequencies: ArrayLike, basis: ArrayLike
) -> Array:
    """The value-equivalence error Σ_v ((P̃ − P) v)² of
    [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506), for a table.

    `basis` has a function of the state in each column, [S, N]. The other arguments are those of
    `categorical_nll`.
    """
    return jnp.square(difference(probabilities, frequencies) @ basis).sum(-1)


def proper_value_error(
    transitions: ArrayLike, rewards: ArrayLike, discounts: ArrayLike, values: ArrayLike
) -> Array:
    """The proper value-equivalence error ‖v_π − T̃_π v_π‖² of
    [Grimm et al. (2021)](https://arxiv.org/abs/2106.10316), for one policy of a table.

    Args:
        transitions: the model's chain under the policy, [..., S, S].
        rewards: the policy's mean reward in each state, [..., S].
        discounts: γ, or γ times each state's probability of continuing, [..., S].
        values: the policy's true values, [..., S].
    """
    onward = jnp.einsum("...st,...t->...s", transitions, values)
    return squared_error(rewards + discounts * onward, values)


def difference(predicted: ArrayLike, observed: ArrayLike) -> Array:
    """Subtract arrays of one shape. Broadcasting [B, 1] against [B] would give a wrong loss."""
    if jnp.shape(predicted) != jnp.shape(observed) or not jnp.shape(observed):
        raise InputError(
            f"The prediction has shape {list(jnp.shape(predicted))} and its target "
            f"{list(jnp.shape(observed))}. They need one shape, with at least one axis."
        )
    return jnp.subtract(predicted, observed)
