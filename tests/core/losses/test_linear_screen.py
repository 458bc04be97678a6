"""The regression behind `linear-screen` and the planners' hold, and coordinates with no weight."""

import numpy as np
import pytest

from vemodels import LinearScreenLoss, NeuralModel, Transitions
from vemodels.losses import weighted_error
from vemodels.regression import LinearEffects


def walk(seed=0, steps=20_000, reward_noise=0.0):
    """The action pushes s₀, which feeds s₁. s₂ pays, and s₃ feeds it. The rest drift slowly, so
    that their chance correlations with a drifting error are large. The last is constant."""
    rng = np.random.default_rng(seed)
    matrix = np.diag([0.9] * 4 + [0.97] * 8 + [0])
    matrix[0, 1] = matrix[3, 2] = 0.2
    actions, states = rng.integers(3, size=steps), np.zeros((steps + 1, 13))
    pushes = rng.normal(size=(steps, 13)) * (np.arange(13) < 12)
    pushes[:, 0] += actions - 1
    for step in range(steps):
        states[step + 1] = states[step] @ matrix + pushes[step]
    drift = np.convolve(rng.normal(size=steps), np.ones(25) / 5, "same")
    rewards = states[:-1, 2] + reward_noise * drift
    return Transitions(states[:-1], actions, rewards, states[1:], num_actions=3, discount=0.9)


def test_the_effects_are_those_of_the_process():
    data = walk()
    effects, units = LinearEffects.of(data), data.states.std(0)
    assert effects.of_actions[0] == pytest.approx(np.sqrt(2 / 3) / units[0], rel=0.03)
    assert not effects.of_actions[1:].any()
    assert effects.of_states[0, 1] == pytest.approx(0.2 * units[0] / units[1], rel=0.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("reward_noise", [0, 5])
def test_the_screen_keeps_what_is_moved_or_paid_and_its_neighbours(seed, reward_noise):
    kept = LinearScreenLoss().for_data(walk(seed, reward_noise=reward_noise), 0).kept
    assert np.flatnonzero(kept).tolist() == [0, 1, 2, 3]


def test_the_screen_keeps_everything_where_it_finds_nothing():
    rng = np.random.default_rng(0)
    states, following = rng.normal(size=(2, 1000, 3))
    actions, rewards = rng.integers(2, size=1000), np.ones(1000)
    data = Transitions(states, actions, rewards, following, num_actions=2, discount=0.9)
    assert LinearScreenLoss().for_data(data, 0).kept.all()


@pytest.mark.slow
def test_a_coordinate_with_no_weight_stays_where_it_is():
    class FirstTwo:
        def next_state_error(self, predicted, observed, key):
            return weighted_error(predicted, observed, np.r_[1, 1, 1e-14, np.zeros(10)]).mean()

    data = walk(steps=2000)
    model = NeuralModel(2, width=8, depth=1, max_steps=500).fit(data, FirstTwo())
    changes = model.predict(data.states, data.actions)[0] - data.states
    assert np.abs(changes[:, 2:]).max() < 1e-5
    assert np.corrcoef(changes[:, 0], (data.next_states - data.states)[:, 0])[0, 1] > 0.5
