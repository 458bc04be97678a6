"""The pure functions, against peers, closed forms, and the objects that `fit` takes."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from vemodels import (
    GaussianLoss,
    InputError,
    MLELoss,
    ProperVELoss,
    VELoss,
    losses,
)
from vemodels.environments import collect
from vemodels.models.low_rank.factors import Factors

RANDOM = np.random.default_rng(0)


def test_the_neural_losses_take_one_transition_or_a_batch():
    slopes, predicted, observed = RANDOM.normal(size=(3, 2, 4, 3))
    errors = predicted - observed
    for found, expected in (
        (losses.squared_error(predicted, observed), np.linalg.norm(errors, axis=-1) ** 2),
        (losses.value_error(predicted[0, 0], observed[0, 0]), errors[0, 0] @ errors[0, 0]),
        (
            losses.value_gradient_error(slopes, predicted, observed),
            np.einsum("...d,...d->...", slopes**2, errors**2),
        ),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    with pytest.raises(InputError, match=r"shape \[4, 1\] and its target \[4\]"):
        losses.squared_error(np.zeros((4, 1)), np.zeros(4))


def test_the_tabular_losses_are_those_that_fit_minimises(random_mdp):
    empirical = collect(random_mdp(0), 2000).empirical
    D, K = RANDOM.dirichlet([1, 1], (3, 6)), RANDOM.dirichlet(np.ones(6), (3, 2))
    model, factors, basis = (
        D @ K,
        Factors(jnp.array(D.mT), jnp.array(K)),
        RANDOM.normal(size=(6, 2)),
    )
    seen, policy, states = empirical.expect(np.eye(6)), RANDOM.integers(3, size=6), np.arange(6)
    chain = (
        model[policy, states],
        empirical.rewards[policy, states],
        0.9,
        empirical.evaluate(policy),
    )
    for loss, found in (
        (MLELoss(), np.average(losses.categorical_nll(model, seen), weights=empirical.visits)),
        (VELoss(basis), losses.expected_value_error(model, seen, basis).sum()),
        (ProperVELoss([policy]), losses.proper_value_error(*chain)),
    ):
        np.testing.assert_allclose(found, jax.jit(loss.objective(empirical))(factors), rtol=1e-3)
    sure = jnp.array([1.0, 0])
    assert jax.jit(jax.grad(losses.categorical_nll))(sure, sure).tolist() == [-1, 0]


@pytest.mark.parametrize("draws", [2, 3])
def test_the_calibrated_error_is_unbiased_over_every_set_of_draws(draws):
    values, observed, chances = RANDOM.normal(size=(3, 2)), RANDOM.normal(size=2), [0.2, 0.3, 0.5]
    drawn = np.array(list(product(range(3), repeat=draws))).T
    found = losses.calibrated_value_error(values[drawn], np.tile(observed, (drawn.shape[1], 1)))
    expected = np.square(chances @ values - observed).sum()
    assert np.take(chances, drawn).prod(0) @ found == pytest.approx(expected, rel=1e-4)


def test_the_latent_losses_add_one_term_each():
    predicted = losses.LatentStep(
        *map(np.array, (1.0, np.float32(0), [1.0, 3], [2.0, 0], [0.0, 0, 3]))
    )
    target = losses.LatentStep(
        *map(np.array, (3.0, np.float32(1), [0.0, 0], [0.0, 0], [0.0, 0, 0]))
    )
    plain = 4 + np.log(2) + 5
    assert losses.muzero_error(predicted, target) == pytest.approx(plain)
    assert losses.self_predictive_error(predicted, target, 10) == pytest.approx(plain + 20)
    assert losses.reconstruction_error(predicted, target, 10) == pytest.approx(plain + 50)


@pytest.mark.parametrize("beta", [0, 0.5, 1])
def test_the_gaussian_likelihood_is_scipys_and_beta_weights_the_gradient(beta):
    means, logs, observed = np.random.default_rng(0).normal(size=(3, 5, 2))
    wanted = -stats.norm.logpdf(observed, means, np.exp(logs / 2)).sum(-1)
    np.testing.assert_allclose(losses.gaussian_nll(means, logs, observed, beta), wanted, rtol=1e-5)
    slopes = jax.jit(jax.grad(lambda x: losses.gaussian_nll(x, logs, observed, beta).sum()))(means)
    np.testing.assert_allclose(slopes, (means - observed) * np.exp(logs) ** (beta - 1), rtol=1e-4)


@pytest.mark.parametrize("beta", [-1, 2, "half"])
def test_a_bad_beta_is_named(beta):
    with pytest.raises(InputError, match="beta"):
        GaussianLoss(beta)
