import jax
import numpy as np
import pytest
from scipy.stats import norm

import vemodels
from vemodels import DivergedError, GaussianLoss, InputError, MLELoss, NeuralModel, Transitions
from vemodels.losses.functions import gaussian_nll

SMALL = NeuralModel(3, width=8, depth=1, max_steps=1500)
SPREADS = np.array([[0.5, 30], [3, 30]])  # Of each coordinate's noise, after each action.


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(4000, 2)), rng.integers(2, size=4000)
    following = states + [1, 0] + SPREADS[actions] * rng.normal(size=(4000, 2))
    return Transitions(states, actions, states[:, 0], following, num_actions=2, discount=0.9)


@pytest.mark.parametrize("beta", [0, 0.5, 1])
def test_the_value_is_scipys_and_beta_weights_the_gradient(beta):
    means, logs, observed = np.random.default_rng(0).normal(size=(3, 5, 2))
    wanted = -norm.logpdf(observed, means, np.exp(logs / 2)).sum(-1)
    np.testing.assert_allclose(gaussian_nll(means, logs, observed, beta), wanted, rtol=1e-5)
    slopes = jax.grad(lambda means: gaussian_nll(means, logs, observed, beta).sum())(means)
    np.testing.assert_allclose(slopes, (means - observed) * np.exp(logs) ** (beta - 1), rtol=1e-4)


@pytest.mark.slow
def test_a_saved_model_draws_each_actions_own_noise(data, tmp_path):
    model = SMALL.fit(data, GaussianLoss())
    vemodels.save(model, tmp_path / "model")
    states, actions = np.zeros((4000, 2)), np.arange(4000)[None] % 2
    drawn = vemodels.load(tmp_path / "model").rollout(states, actions).next_states[0]
    np.testing.assert_allclose(drawn.reshape(-1, 2, 2).std(0), SPREADS, rtol=0.15)
    np.testing.assert_array_equal(model.rollout(states, actions).next_states[0], drawn)
    assert (model.rollout(states, actions, seed=1).next_states[0] != drawn).mean() > 0.99
    assert model.predict(states[:1], [0])[0][0, 0] == pytest.approx(1, abs=0.1)
    with pytest.raises(InputError, match="variances"):
        SMALL.fit(data, MLELoss(), start=model)


@pytest.mark.slow
def test_variances_do_not_hide_divergence(data):
    with pytest.raises(DivergedError, match="Lower learning_rate"):
        NeuralModel(3, width=8, depth=1, max_steps=500, learning_rate=1e4).fit(data, GaussianLoss())


@pytest.mark.parametrize("beta", [-1, 2, "half"])
def test_a_bad_beta_is_named(beta):
    with pytest.raises(InputError, match="beta"):
        GaussianLoss(beta)
