"""The searches against exact answers."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import GaussianLoss, NeuralModel, Prediction, Spaces, Transitions, World
from vemodels.planners import SearchSettings, TreeSettings, search, tree_search

pytestmark = pytest.mark.slow

QUICK = {"hold": 1, "depth": 2, "backups": 50, "width": 16, "learning_rate": 0.02}


class Dials(World):
    """Nothing moves. The first dial is best at 2 + x / 2, and the second at its highest."""

    def step(self, key, states, actions):
        rewards = 3 - jnp.square(actions[:, 0] - 2 - states[:, 0] / 2) + actions[:, 1] / 2
        return Prediction(states, rewards, jnp.ones(len(states)))


def test_continuous_actions_find_an_inner_optimum_and_respect_uneven_bounds():
    states, bounds = np.linspace(-1, 1, 300)[:, None], [(1, 3), (-2, -0.5)]
    actions, rewards = np.resize(np.transpose(bounds), (300, 2)), np.resize([0, 3], 300)
    steps = states, actions, rewards, states, np.arange(300) < 10
    data = Transitions(*steps, num_actions=2, bounds=bounds, discount=0.8, is_offline=False)
    settings = SearchSettings(rounds=4, samples=64, **QUICK)
    player = search(Dials(spaces=data.spaces, discount=0.8), data, settings=settings).agent.player()
    actions = np.array([player([0.8]) for _ in range(30)])
    assert ((actions >= [1, -2]) & (actions <= [3, -0.5])).all()
    np.testing.assert_allclose(actions.mean(0), [2.4, -0.5], atol=0.1)


def test_a_stochastic_model_sees_a_risk():
    """From x = 0, action 0 leads to x ~ N(0, 1) and action 1 to x = 0.5. The last step then pays
    −x², so they are worth −γ and −γ / 4. At its mean, the risky action seems to cost nothing."""
    random, count = np.random.default_rng(0), 2000
    actions = random.integers(2, size=2 * count)
    places = np.where(actions[:count], 0.5, random.normal(size=count).clip(-3, 3))
    first, second = np.zeros((count, 2)), np.column_stack([places, np.ones(count)])
    steps = np.vstack([first, second]), actions, np.append(0 * places, -(places**2))
    ended = np.arange(2 * count) >= count
    data = Transitions(
        *steps, np.vstack([second, second]), ended, num_actions=2, discount=0.9, is_offline=False
    )
    model = NeuralModel("full", width=16, max_steps=2000).fit(data, GaussianLoss())
    plan = search(model, settings=SearchSettings(**QUICK))
    player = plan.agent.player()
    assert np.mean([player([0, 0]) == 1 for _ in range(50)]) > 0.9
    assert plan.values([[0, 0]])[0] == pytest.approx(-0.225, abs=0.08)


@dataclass(frozen=True, eq=False, kw_only=True)
class Tree(World):
    """A binary tree whose states are its nodes' numbers. Its value is 0, so it helps no search."""

    rewards: np.ndarray

    def encode(self, observations):
        return jnp.ones(len(observations), int)

    def step(self, key, states, actions):
        after = jnp.minimum(2 * states + actions, 15)
        return Prediction(after, self.rewards[after], (after < 8).astype(float))

    def value(self, states):
        return jnp.zeros(len(states))


def test_tree_search_finds_the_exact_best_action_where_one_step_does_not():
    misled = 0
    for seed in range(20):
        rewards = np.random.default_rng(seed).normal(size=16).astype(np.float32)
        values = rewards.copy()
        for node in range(7, 1, -1):
            values[node] += 0.9 * values[2 * node : 2 * node + 2].max()
        if abs(values[2] - values[3]) > 0.3:
            world = Tree(spaces=Spaces(1, 2, True), discount=0.9, rewards=rewards)
            agent = tree_search(world, settings=TreeSettings(simulations=128)).agent
            assert agent.player()([0]) == values[2:4].argmax(), seed
            misled += rewards[2:4].argmax() != values[2:4].argmax()
    assert misled >= 3


class Menu(World):
    """One step, in which the action that the state names pays 1."""

    def step(self, key, states, actions):
        return Prediction(states, 1.0 * (actions == states[:, 0]), jnp.zeros(len(states)))

    def value(self, states):
        return jnp.zeros(len(states))


def test_tree_search_tries_every_action():
    player = tree_search(Menu(spaces=Spaces(1, 40, True), discount=0.9)).agent.player()
    assert [player([best]) for best in range(40)] == list(range(40))
