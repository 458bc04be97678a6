"""Fitted value iteration against closed forms. Most tests share one world, and so compiled code."""

from dataclasses import dataclass, fields, replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vemodels
from vemodels import (
    DivergedError,
    InputError,
    Prediction,
    Spaces,
    Transitions,
    World,
    register_format,
)
from vemodels.environments import CartPole, collect, hide_coordinates
from vemodels.planners import FVISettings, SearchSettings, fvi, greedy, search
from vemodels.planners.lookahead.fvi import best_return
from vemodels.planners.lookahead.world import Lookahead, Value, value_network
from vemodels.storage import archive

QUICK = FVISettings(hold=1, backups=50, width=16, learning_rate=0.02)
STATES = np.linspace(-1, 1, 300)[:, None]


def log(actions=2, num_actions=3):
    steps = STATES, np.arange(300) % actions, np.resize([0, 3], 300), STATES, np.arange(300) < 10
    return Transitions(*steps, num_actions=num_actions, discount=0.8, is_offline=False)


LOG = log()


@dataclass(frozen=True, eq=False, kw_only=True)
class Still(World):
    """Nothing moves. The state x pays (1 + x) / 2, and an action its number, give or take some."""

    goes_on: float = 0.75
    stake: float = 0.0

    def step(self, key, states, actions):
        luck = self.stake * jax.random.normal(key, actions.shape)
        rewards = actions * (1 + luck) + (1 + jnp.clip(states[:, 0], -1, 1)) / 2
        return Prediction(states, rewards, jnp.full_like(rewards, self.goes_on))


STILL = Still(spaces=LOG.spaces, discount=0.8)


@pytest.fixture(scope="module")
def plan():
    return fvi(STILL, LOG, settings=QUICK)


@pytest.mark.slow
def test_the_value_is_the_closed_form_among_the_logged_actions_alone(plan):
    for each in plan, fvi(STILL, LOG, settings=replace(QUICK, hold=3)):
        np.testing.assert_allclose(
            each.values([[-0.5], [0.5]]), [1.25 / 0.4, 1.75 / 0.4], rtol=0.02
        )
    assert plan.agent.player()([0.2]) == 1  # Action 2 would pay more, but the log lacks it.


@pytest.mark.slow
def test_going_on_from_a_plan_keeps_its_values_on_a_wider_log(plan):
    wider = LOG.with_states(5 * STATES + 2, 5 * STATES + 2)
    again = fvi(STILL, wider, settings=replace(QUICK, learning_rate=1e-12), start=plan.agent)
    assert np.ptp(plan.values(STATES)) > 1
    np.testing.assert_allclose(again.values(STATES), plan.values(STATES), atol=1e-3)


@pytest.mark.slow
def test_a_search_lists_every_beginning_that_it_has_room_for(plan):
    deep = replace(plan.agent, depth=5, samples=8)
    sequences = np.array(jax.jit(deep._sequences)(jax.random.key(0)))
    assert sorted(map(tuple, sequences[:3].T.tolist())) == list(product([0, 1], repeat=3))
    assert sequences.shape == (5, 8)
    assert set(sequences[3:].ravel()) == {0, 1}


@pytest.mark.slow
@pytest.mark.parametrize(("stake", "draws"), [(0.01, 1), (3.0, 8)])
def test_a_policy_takes_many_draws_only_if_noise_can_change_its_choice(stake, draws):
    gamble = replace(STILL, goes_on=0.0, stake=stake)
    assert fvi(gamble, LOG, settings=replace(QUICK, backups=2)).agent.world.draws == draws


@pytest.mark.slow
def test_a_nan_from_the_model_never_becomes_a_plan():
    with pytest.raises(DivergedError, match="model's predictions"):
        fvi(replace(STILL, stake=np.nan), LOG, settings=QUICK)


@pytest.mark.slow
def test_a_plans_return_is_what_plain_loops_give():
    random, gains, discount, wariness = np.random.default_rng(0), np.array([0.5, 1.5]), 0.9, 0.7

    def step(states, actions, gain):
        return states + gain * actions, states * gain, 1 / (1 + states**2)

    class Pair(World):
        members = 2

        def step(self, key, states, actions):
            after, *rest = step(states[:, 0], actions, np.resize(gains, len(states)))
            return after[:, None], *rest

    params, spaces = (
        value_network.init(jax.random.key(0), np.zeros(1), 4),
        Spaces(1, 1, True),
    )
    value = Value(params, np.zeros(1), np.ones(1), np.array([-3.0, 5]))
    ahead = Lookahead(
        spaces=spaces,
        discount=discount,
        model=Pair(spaces=spaces),
        learned=value,
        actions=None,
        wariness=wariness,
        familiar=np.array([[-1.0], [1.0]]),
        caution=0.1,
        draws=1,
    )
    starts, plans = random.normal(size=(2, 1)), random.normal(size=(2, 2, 3, 2))
    drawn, _, _ = jax.jit(ahead.roll_out)(jax.random.key(0), *map(np.float32, (starts, plans)))
    found = ahead.combined(drawn)
    value_of = jax.jit(value.__call__)
    for candidate, start in product(range(3), range(2)):
        returns = np.zeros(2)
        for member, gain in enumerate(gains):
            state, earned, weight = starts[start, 0], 0, 1
            for stretch in plans[:, :, candidate, start]:
                for action in stretch:
                    state, reward, goes_on = step(state, action, gain)
                    lost = min(0.1 * (max(abs(state) - 1, 0) ** 2 + 0.01 * state**2), 1)
                    earned += weight * (reward + discount * goes_on * lost * -3)
                    weight *= discount * goes_on * (1 - lost)
                returns[member] += (earned + weight * value_of(np.array([state]))) / 2
        expected = returns.mean() - wariness * returns.std()
        assert found[candidate, start] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("gap", [0, 0.5, 1, 3])
def test_a_backup_of_two_draws_is_about_as_unbiased_as_a_plain_maximum_over_eight(gap):
    ahead = Lookahead(**dict.fromkeys(each.name for each in fields(Lookahead)) | {"wariness": 0})
    sampled = np.random.default_rng(0).normal(size=(2, 200_000, 8, 1))
    sampled[1] -= gap  # So the best expected return is 0.
    ours = float(best_return(ahead, sampled[:, :, :2]).mean())
    two, eight = (sampled[:, :, :draws].mean(2).max(0).mean() for draws in (2, 8))
    assert abs(ours) < eight + 0.04
    assert gap == 3 or abs(ours) < 0.6 * two


def test_what_cannot_be_planned_in_is_refused():
    with pytest.raises(InputError, match="Give data"):
        fvi(CartPole())
    with pytest.raises(InputError, match=r"5 coordinates and 3 actions.*1 coordinates and 3"):
        fvi(CartPole(), LOG)
    with pytest.raises(InputError, match="state_of"):
        fvi(hide_coordinates(CartPole(), [0]), LOG)
    with pytest.raises(InputError, match="value_iteration"):
        search("model")
    with pytest.raises(InputError, match="past the limit of 4,096"):
        SearchSettings(samples=10**6)
    with pytest.raises(InputError, match="use fvi or search"):
        greedy(STILL)
    many = log(20, 20)
    with pytest.raises(InputError, match="Lower members or draws"):
        fvi(replace(STILL, spaces=many.spaces).covering(many), settings=replace(QUICK, draws=256))


@pytest.mark.slow
def test_true_dynamics_serve_as_a_model_but_cannot_be_saved(tmp_path):
    plan = fvi(CartPole(), collect(CartPole(), 2000), settings=replace(QUICK, hold=None))
    assert plan.hold > 1  # One push of 0.01 s changes little.
    leaning = np.array([0, 0, np.sin(0.2), np.cos(0.2), 1])
    player = plan.agent.player()
    assert (player(leaning), player(leaning * [1, 1, -1, 1, -1])) == (2, 0)
    with pytest.raises(InputError, match="register_format"):
        vemodels.save(plan.agent, tmp_path / "policy")


@dataclass(frozen=True, eq=False, kw_only=True)
class Signs(World):
    """Its states are dicts, and it pays for the action that matches the sign of the state."""

    pay: dict

    def encode(self, observations):
        return {"sign": (observations[:, 0] > 0).astype(int), "size": observations}

    def step(self, key, states, actions):
        rewards = self.pay["right"][0] * (actions == states["sign"])
        return Prediction(states, rewards, jnp.ones(len(actions)))


@pytest.mark.slow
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
