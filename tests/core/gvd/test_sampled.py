import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from vemodels import gvd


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
