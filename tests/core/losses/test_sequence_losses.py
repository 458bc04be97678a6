"""Losses that see windows of steps, or states in the task's own units."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import InputError, MLELoss, NeuralModel, Transitions, VELoss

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
    def residual(model):
        after, rewards = model.predict(data.states, data.actions)
        values, next_values = ((each[:, 0] - 10) / 0.6 for each in (data.states, after))
        return np.square(rewards + 0.5 * next_values - values).mean()

    aware, plain = (replace(SMALL, rank=1).fit(data, x) for x in (BellmanResidual(), MLELoss()))
    assert aware.record.loss == pytest.approx(residual(aware), rel=0.01)
    assert residual(aware) < residual(plain) / 4


@pytest.mark.parametrize("steps", [0, 2.5, None, 10**6])
def test_a_window_needs_a_sensible_length(data, steps):
    with pytest.raises(InputError, match="steps"):
        SMALL.fit(data, KStep(steps))


@pytest.mark.slow
@pytest.mark.parametrize("unmix", [False, True])
def test_a_basis_can_have_states_in_real_units(data, unmix):
    def basis(key, states):
        return jnp.square(states)  # Both the origin and the unit matter.

    brief = replace(SMALL, max_steps=1, unmix=unmix)
    model = brief.fit(data, VELoss(basis, real_units=True))
    predicted, _ = model.predict(data.states, data.actions)
    expected = np.square(predicted**2 - data.next_states**2).sum(1).mean()
    assert model.record.loss == pytest.approx(expected, rel=1e-3)
