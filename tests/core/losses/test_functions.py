"""The pure functions, against peers, closed forms, and the objects that `fit` takes."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from vemodels import (
    InputError,
    IteratedVELoss,
    MLELoss,
    NeuralModel,
    ProperVELoss,
    Transitions,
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
        (
            losses.gaussian_nll(predicted, slopes, observed),
            -stats.norm(predicted, np.exp(slopes / 2)).logpdf(observed).sum(-1),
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
        np.testing.assert_allclose(found, loss.objective(empirical)(factors), rtol=1e-3)
    sure = jnp.array([1.0, 0])
    assert jax.grad(losses.categorical_nll)(sure, sure).tolist() == [-1, 0]


@pytest.mark.parametrize("draws", [2, 3])
def test_the_calibrated_error_is_unbiased_over_every_set_of_draws(draws):
    values, observed, chances = RANDOM.normal(size=(3, 2)), RANDOM.normal(size=2), [0.2, 0.3, 0.5]
    drawn = np.array(list(product(range(3), repeat=draws))).T
    found = losses.calibrated_value_error(values[drawn], np.tile(observed, (drawn.shape[1], 1)))
    expected = np.square(chances @ values - observed).sum()
    assert np.take(chances, drawn).prod(0) @ found == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_stochastic_model_matches_the_mean_of_every_value():
    """No single next state has both E x = 1 and E x² = 1.25, but N(1, 0.5²) has."""
    states, after = np.zeros((4000, 1)), np.random.default_rng(1).normal(1, 0.5, (4000, 1))
    data = Transitions(states, np.zeros(4000, int), after[:, 0], after, num_actions=1, discount=0.9)
    loss = VELoss(lambda key, x: jnp.hstack([x, x**2]), stochastic=True)
    model = NeuralModel("full", width=4, depth=1, max_steps=1500).fit(data, loss)
    drawn = model.rollout(states, data.actions[None]).next_states
    assert (drawn.mean(), drawn.std()) == pytest.approx((1, 0.5), abs=0.05)


@pytest.mark.slow
def test_the_iterated_loss_takes_noise_and_continuous_actions():
    random = np.random.default_rng(2)
    states, actions = random.uniform(-1, 1, (2, 2000, 1))
    after = 0.5 * states + 0.5 * actions + random.normal(0, 0.05, states.shape)
    data = Transitions(
        states, actions, states[:, 0], after, num_actions=1, bounds=[(-1, 1)], discount=0.5
    )
    model = NeuralModel("full", width=8, depth=1, max_steps=1500)
    fitted = model.fit(data, IteratedVELoss(stochastic=True))
    np.testing.assert_allclose(
        fitted.predict([[0.0]] * 2, [[-1], [1]])[0], [[-0.5], [0.5]], atol=0.1
    )
    assert np.ptp(fitted.rollout([[0.0]] * 2, [[[0], [0]]]).next_states) > 0
