"""Losses on windows of steps, and the adapters of the hooks that see one step."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import InputError, IteratedVELoss, NeuralModel, Transitions, ValueGradientLoss, VELoss
from vemodels.models.neural.training import Critic
from vemodels.training import Batch

SMALL = NeuralModel(rank=3, width=8, depth=1, max_steps=1000, batch_size=32, learning_rate=2e-2)
CENTRE, TURN = np.array([10, -20, 0]), np.array([[0.8, 0, 0], [0, 0, -1], [0, 1, 0]])


@pytest.fixture(scope="module")
def data():
    """128 episodes of 4 steps. The first coordinate decays and pays, and the others turn."""
    states = [np.random.default_rng(0).normal(size=(128, 3)) * [1, 5, 5]]
    for _ in range(4):
        states.append(states[-1] @ TURN)
    path = np.stack(states, 1)
    before, after = path[:, :-1].reshape(-1, 3), path[:, 1:].reshape(-1, 3)
    steps = before + CENTRE, np.zeros(512, int), before[:, 0], after + CENTRE
    return Transitions(*steps, num_actions=2, discount=0.5)


@dataclass
class KStep:
    steps: int

    def window_error(self, world, window, key):
        states, total = window.observations[0], 0
        for k in range(self.steps):
            states = world.step(key, states, window.actions[k]).next_states
            total += window.mask[k] * jnp.square(states - window.observations[k + 1]).sum(-1)
        return total.mean()


class BellmanResidual:
    """v(s) = s₀ / (1 − 0.5 × 0.8) is this log's true value."""

    steps = 1

    def window_error(self, world, window, key):
        states = window.observations[0]
        after, rewards, continuation = world.step(key, states, window.actions[0])
        values, next_values = ((each[:, 0] - CENTRE[0]) / 0.6 for each in (states, after))
        return jnp.square(rewards + world.discount * continuation * next_values - values).mean()


@pytest.mark.slow
def test_a_k_step_loss_learns_and_equals_the_rollouts_error_within_episodes(data):
    model = replace(SMALL, unmix=True).fit(data, KStep(3))
    total = 0
    for first in range(4):  # A window that starts late in its episode has fewer steps.
        steps = min(3, 4 - first)
        found = model.rollout(data.states[first::4], np.zeros((steps, 128), int)).next_states
        real = [data.next_states[first + k :: 4] for k in range(steps)]
        total += np.square(found - real).sum() / 512
    assert model.record.loss == pytest.approx(total, rel=0.01)
    assert total < 0.01 * data.states.var(0).sum()


@pytest.mark.slow
def test_a_bellman_residual_loss_gets_backups_right_where_the_rank_is_too_low_for_states(data):
    def residual(after, rewards):
        values, next_values = ((each[:, 0] - 10) / 0.6 for each in (data.states, after))
        return np.square(rewards + 0.5 * next_values - values).mean()

    model = replace(SMALL, rank=1).fit(data, BellmanResidual())
    found = residual(*model.predict(data.states, data.actions))
    assert model.record.loss == pytest.approx(found, rel=0.01)
    # Squared error would spend the rank on a turning coordinate, and leave the first where it is.
    assert found < residual(data.states, data.rewards) / 4


@pytest.mark.parametrize("steps", [0, 2.5, None, 10**6])
def test_a_window_needs_a_sensible_length(data, steps):
    with pytest.raises(InputError, match="steps"):
        SMALL.fit(data, KStep(steps))


@pytest.mark.slow
def test_a_tables_basis_is_refused(data):
    with pytest.raises(InputError, match="basis of functions"):
        SMALL.fit(data, VELoss(np.eye(3)))


@pytest.mark.slow
def test_a_basis_can_have_states_in_real_units_even_in_another_frame(data):
    def basis(key, states):
        return jnp.square(states)  # Both the origin and the unit matter.

    brief = replace(SMALL, max_steps=500, learning_rate=1e-9, unmix=True)
    model = brief.fit(data, VELoss(basis, real_units=True))
    predicted, _ = model.predict(data.states, data.actions)
    expected = np.square(predicted**2 - data.next_states**2).sum(1).mean()
    assert model.record.loss == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_a_stochastic_model_matches_the_mean_of_every_value():
    """No single next state has both E x = 1 and E x² = 1.25, but N(1, 0.5²) has."""
    states, after = np.zeros((4000, 3)), np.random.default_rng(1).normal(1, 0.5, (4000, 3))
    data = Transitions(states, np.zeros(4000, int), after[:, 0], after, num_actions=2, discount=0.9)
    loss = VELoss(lambda key, x: jnp.hstack([x, x**2]), stochastic=True)
    model = replace(SMALL, max_steps=1500).fit(data, loss)
    drawn = model.rollout(states, data.actions[None]).next_states
    assert (drawn.mean(), drawn.std()) == pytest.approx((1, 0.5), abs=0.05)


@pytest.mark.slow
def test_a_value_aware_model_spends_its_rank_on_what_pays():
    """The first coordinate pays. The others jump far, so squared error would leave it unmoved."""
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(2000, 3)), rng.integers(2, size=2000)
    following = np.column_stack([0.7 * states[:, 0], states[:, 2], -states[:, 1]])
    data = Transitions(states, actions, states[:, 0], following, num_actions=2, discount=0.5)
    blank = replace(SMALL, rank=2, max_steps=2000, learning_rate=1e-2, reward_weight=0.1)
    predicted, _ = blank.fit(data, ValueGradientLoss(critic="model")).predict(states, actions)
    error, unmoved = (np.abs(each - following)[:, 0].mean() for each in (predicted, states))
    assert error < unmoved / 3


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


@pytest.mark.slow
def test_the_critic_learns_known_values():
    # State 0 pays its action and moves to state 1, which pays 1 and ends. γ is a half.
    states, actions = np.array([[0.0], [0.0], [1.0], [1.0]]), np.array([0, 1, 0, 1])
    rewards, discounts = np.array([0.0, 1, 1, 1]), np.array([0.5, 0.5, 0, 0])
    batch = Batch(states, actions, rewards, discounts, np.ones((4, 1)), discounts == 0)

    @jax.jit
    def learned_values(key):
        critic = Critic.of(key, batch, 2)
        critic = jax.lax.fori_loop(0, 2000, lambda _, critic: critic.back_up(batch), critic)
        return jax.vmap(critic.standardised_value(states))(states)

    values = np.asarray(learned_values(jax.random.key(0)))
    assert values[0] / values[2] == pytest.approx(1.5, rel=0.01)
    assert values.std() == pytest.approx(1, rel=0.02)


def test_a_loss_of_arrays_may_use_numpy_in_its_properties(data):
    class Weighted(NamedTuple):
        weights: np.ndarray

        @property
        def kept(self):
            return np.asarray(self.weights) > 0

        def next_state_error(self, predicted, observed, key):
            return (jnp.square(predicted - observed) @ self.weights).mean()

    model = replace(SMALL, max_steps=2).fit(data, Weighted(np.array([1.0, 0, 0])))
    assert np.isfinite(model.record.loss)
