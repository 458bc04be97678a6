"""Users' own models in the planners, and tree search against exact answers."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import vemodels
from vemodels import InputError, Prediction, Spaces, Transitions, World, register_format
from vemodels.planners import FVISettings, TreeSettings, fvi, greedy, tree_search
from vemodels.storage import archive

QUICK = FVISettings(hold=1, backups=25, width=16, learning_rate=0.02)
STATES = np.linspace(-1, 1, 300)[:, None]
LOG = Transitions(
    STATES, np.arange(300) % 2, np.arange(300) % 2, STATES, num_actions=2, discount=0.5
)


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


def test_a_users_model_is_read_afresh_for_each_plan():
    class Mutable:
        best = 0

        def step(self, key, states, actions):
            return states, (actions == self.best).astype(float), jnp.ones(len(states))

    model = Mutable()
    first = fvi(model, LOG, settings=QUICK).agent
    model.best = 1
    second = fvi(model, LOG, settings=QUICK).agent
    assert (first.player()([0]), second.player()([0])) == (0, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Signs(World):
    """Its states are dicts, and it pays for the action that matches the sign of the state."""

    pay: dict

    def encode(self, observations):
        return {"sign": (observations[:, 0] > 0).astype(int), "size": observations}

    def step(self, key, states, actions):
        rewards = self.pay["right"][0] * (actions == states["sign"])
        return Prediction(states, rewards, jnp.ones(len(actions)))


def test_a_policy_in_a_users_world_is_saved_only_with_a_registered_format(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "registered", {})
    world = Signs(spaces=LOG.spaces, discount=0.5, pay={"right": [np.float32(1)]}).covering(LOG)
    plan, path = fvi(world, settings=QUICK), tmp_path / "policy"
    np.testing.assert_allclose(plan.values([[-0.5], [0.5]]), 2, rtol=0.05)
    with pytest.raises(InputError, match="register_format"):
        vemodels.save(plan.agent, path)
    register_format("signs")(Signs)
    vemodels.save(plan.agent, path)
    assert list(map(vemodels.load(path).player(), [[-0.5], [0.5]])) == [0, 1]
    archive.registered.clear()
    with pytest.raises(InputError, match="'signs', which is not registered"):
        vemodels.load(path)
    with pytest.raises(InputError, match="use fvi or search"):
        greedy(world)


def test_going_on_from_a_plan_keeps_its_values_on_a_wider_log():
    class Sloped:
        def step(self, key, states, actions):
            return states, jnp.clip(0.5 + states[:, 0] / 3, 0, 1), jnp.ones(len(states))

    first = fvi(Sloped(), LOG, settings=QUICK)
    wider = LOG.with_states(5 * STATES + 2, 5 * STATES + 2)
    still = FVISettings(hold=1, backups=1, width=16, learning_rate=1e-12)
    again = fvi(Sloped(), wider, settings=still, start=first.agent)
    assert np.ptp(first.values(STATES)) > 1
    np.testing.assert_allclose(again.values(STATES), first.values(STATES), atol=1e-3)
