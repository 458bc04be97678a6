import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from vemodels import gvd


def trajectory(seed, steps=12, size=3):
    rng = np.random.default_rng(seed)
    cumulants, next_values = rng.normal(size=(2, steps, size)).astype(np.float32)
    discounts, lambdas = rng.random((2, steps)) * (rng.random((2, steps)) < 0.8)
    return cumulants, discounts, next_values, lambdas


def mixture_of_n_step_returns(cumulants, discounts, next_values, lambdas):
    """The forward view, which shares no recursion with the code under test."""
    returns = np.zeros(cumulants.shape)
    for start in range(len(cumulants)):
        paid, weight, share_left = 0, 1, 1
        for t in range(start, len(cumulants)):
            paid, weight = paid + weight * cumulants[t], weight * discounts[t]
            share = share_left * (1 - lambdas[t] if t + 1 < len(cumulants) else 1)
            returns[start] += share * (paid + weight * next_values[t])
            share_left -= share
    return returns


lambda_returns = jax.jit(gvd.lambda_returns)


@pytest.mark.parametrize("seed", range(10))
def test_lambda_returns_are_the_mixture_of_n_step_returns(seed):
    steps = trajectory(seed)
    np.testing.assert_allclose(lambda_returns(*steps), mixture_of_n_step_returns(*steps), atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_lambda_returns_agree_with_rlax():
    rlax = pytest.importorskip("rlax")
    cumulants, discounts, next_values, lambdas = trajectory(0)
    for lambda_ in (0.0, 0.7, 1.0, lambdas):
        steps = cumulants[:, 0], discounts, next_values[:, 0], lambda_
        expected = jax.jit(rlax.lambda_returns)(*steps)
        np.testing.assert_allclose(lambda_returns(*steps), expected, atol=1e-5)


def test_the_losses_are_equations_8_and_9_and_stop_only_the_returns():
    values = jnp.array([[[1.0, 2.0], [4.0, 6.0]], [[0.0, 0.0], [0.0, 1.0]]])
    loss, (to_values, to_returns) = jax.value_and_grad(gvd.successor_loss, (0, 1))(
        values, jnp.ones_like(values)
    )
    assert loss == ((0 + 1 + 9 + 25) + (1 + 1 + 1 + 0)) / 2
    np.testing.assert_array_equal(to_values, values - 1)
    assert not to_returns.any()
    loss, gradient = jax.value_and_grad(gvd.discrepancy_loss)(values)
    assert loss == (25 + 1) / 2
    np.testing.assert_array_equal(gradient[0], [[-3, -4], [3, 4]])


def test_the_projection_is_sparse_and_keeps_lengths():
    projection = np.asarray(gvd.sparse_projection(jax.random.key(0), 2000, 48))
    entries, counts = np.unique(projection, return_counts=True)
    np.testing.assert_allclose(entries, [-0.25, 0, 0.25])
    np.testing.assert_allclose(counts / counts.sum(), [1 / 6, 2 / 3, 1 / 6], atol=0.01)
    vectors = np.random.default_rng(0).normal(size=(200, 2000))
    assert np.square(vectors @ projection).sum() / np.square(vectors).sum() == pytest.approx(
        1, 0.05
    )


def test_an_observations_discount_is_uniform_in_the_range():
    directions = np.random.default_rng(0).normal(size=(2000, 3))
    observations = np.array([[0.0, 1, 0], [30, -2, 5], [0, 0, 0]])
    drawn = jax.jit(jax.vmap(gvd.observation_discounts, (None, 0)))(observations, directions)
    for discounts in np.asarray(drawn).T[:2]:
        assert stats.kstest(discounts, stats.uniform(0.8, 0.19).cdf).pvalue > 0.01
    np.testing.assert_allclose(drawn[:, 2], 0.895, rtol=1e-6)
