import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import gvd
from vemodels.tabular.pomdp import Memory

MEASURES = {
    "ld of Q": lambda chain: gvd.lambda_discrepancy(
        chain, norm=gvd.Norm(lambdas=(0.2, 1), action_values=True)
    ),
    "gvd": lambda chain: gvd.discrepancy(
        chain, gvd.feature_cumulant(chain), jnp.array([[0.3, 0.6, 0.9], [0.8, 0.99, 0.85]])
    ),
    "return": lambda chain: gvd.start_value(chain.process, chain.policy, chain.memory),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MEASURES)
def test_gradients_match_finite_differences(name, models):
    rng = np.random.default_rng(0)
    point = rng.normal(size=36)

    @jax.jit
    @jax.value_and_grad
    def measure(logits):
        policy, memory = logits[:12].reshape(6, 2), logits[12:].reshape(2, 3, 2, 2)
        process = gvd.Process.of(models["random"])
        return MEASURES[name](gvd.induce(process, jax.nn.softmax(policy), jax.nn.softmax(memory)))

    with jax.enable_x64():
        differences = [measure(point + h)[0] - measure(point - h)[0] for h in 1e-5 * np.eye(36)]
        gradient = np.asarray(measure(point)[1])
    assert np.abs(gradient).max() > 1e-4
    np.testing.assert_allclose(gradient, np.array(differences) / 2e-5, rtol=1e-6, atol=1e-9)


def test_the_gradient_is_finite_at_zero_and_where_z_cannot_occur(models):
    pomdp = models["mdp"]
    process = gvd.Process.of(pomdp)._replace(rewards=jnp.zeros((2, 4)))

    def size(memory):
        return gvd.lambda_discrepancy(gvd.induce(process, jnp.full((8, 2), 0.5), memory))

    value, gradient = jax.jit(jax.value_and_grad(size))(Memory.blank(pomdp, 2).updates)
    assert value == 0
    assert np.isfinite(gradient).all()


def test_pure_functions_keep_float32_even_where_float64_is_on(models):
    def size(policy, memory):
        chain = gvd.induce(gvd.Process.of(models["random"], jnp.float32), policy, memory)
        return gvd.successor_discrepancy(chain) + gvd.lambda_discrepancy(chain)

    with jax.enable_x64():
        given = jnp.ones((6, 2), jnp.float32), jnp.ones((2, 3, 2, 2), jnp.float32)
        assert jax.eval_shape(size, *given).dtype == jnp.float32


def test_a_float32_process_can_be_differentiated_in_float64(models):
    process = gvd.Process.of(models["random"], jnp.float32)

    def size(memory):
        return gvd.successor_discrepancy(gvd.induce(process, np.ones((6, 2)), memory))

    with jax.enable_x64():
        assert jax.eval_shape(jax.grad(size), np.ones((2, 3, 2, 2))).dtype == jnp.float64
