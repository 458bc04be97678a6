from dataclasses import dataclass, fields, replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vemodels
from vemodels import (
    DivergedError,
    GaussianLoss,
    InputError,
    MLELoss,
    NeuralModel,
    Spaces,
    Transitions,
    World,
)
from vemodels.environments import CartPole, collect, hide_coordinates
from vemodels.planners import FVISettings, SearchSettings, fvi, search
from vemodels.planners.lookahead.fvi import best_return
from vemodels.planners.lookahead.world import Lookahead, Value, value_network

QUICK = {"backups": 50, "width": 16, "learning_rate": 0.02}
STATES = np.linspace(-1, 1, 300)[:, None]


@dataclass(frozen=True)
class Still:
    """Nothing moves, and the reward is a function of the state and the action."""

    reward: object
    goes_on: float = 1.0

    def step(self, key, states, actions):
        rewards = self.reward(states[:, 0], actions)
        return states, rewards, jnp.full_like(rewards, self.goes_on)


def log(actions, rewards=(0, 3), **description):
    paid, ended = np.resize(rewards, 300), np.arange(300) < 10
    actions = np.resize(actions, (300, *np.shape(actions)[1:]))
    steps = STATES, actions, paid, STATES, ended
    return Transitions(*steps, discount=0.8, is_offline=False, **description)


@pytest.mark.slow
@pytest.mark.parametrize("hold", [1, 3])
def test_the_value_is_the_closed_form_among_the_logged_actions_alone(hold):
    model = Still(lambda state, action: action + (1 + state) / 2, goes_on=0.75)
    plan = fvi(model, log([0, 1], num_actions=3), settings=FVISettings(hold=hold, **QUICK))
    np.testing.assert_allclose(plan.values([[-0.5], [0.5]]), [1.25 / 0.4, 1.75 / 0.4], rtol=0.02)
    assert plan.agent.player()([0.2]) == 1  # Action 2 would pay more, but the log lacks it.


@pytest.mark.slow
def test_continuous_actions_find_an_inner_optimum_and_respect_uneven_bounds():
    def reward(state, action):
        return 3 - jnp.square(action[:, 0] - 2 - state / 2) + action[:, 1] / 2

    bounds = [(1, 3), (-2, -0.5)]
    data = log(np.transpose(bounds), num_actions=2, bounds=bounds)
    settings = SearchSettings(hold=1, depth=2, rounds=4, samples=64, **QUICK)
    player = search(Still(reward), data, settings=settings).agent.player()
    actions = np.array([player([0.8]) for _ in range(30)])
    assert ((actions >= [1, -2]) & (actions <= [3, -0.5])).all()
    np.testing.assert_allclose(actions.mean(0), [2.4, -0.5], atol=0.1)


def test_a_plans_return_is_what_plain_loops_give():
    random, gains, discount, wariness = np.random.default_rng(0), np.array([0.5, 1.5]), 0.9, 0.7

    def step(states, actions, gain):
        return states + gain * actions, states * gain, 1 / (1 + states**2)

    class Pair(World):
        members = 2

        def step(self, key, states, actions):
            after, *rest = step(states[:, 0], actions, np.resize(gains, len(states)))
            return after[:, None], *rest

    params, spaces = value_network(4).init(jax.random.key(0), np.zeros(1)), Spaces(1, 1, True)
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
    found = jax.jit(ahead.returns)(jax.random.key(0), *map(np.float32, (starts, plans)))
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
                returns[member] += (earned + weight * value(np.array([state]))) / 2
        expected = returns.mean() - wariness * returns.std()
        assert found[candidate, start] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "choice"), [(MLELoss(), 0), (GaussianLoss(), 1)], ids=str)
def test_only_a_stochastic_model_sees_a_risk(loss, choice):
    """From x = 0, action 0 leads to x ~ N(0, 1) and action 1 to x = 0.5. The last step then pays
    −x², so they are worth −γ and −γ / 4. At its mean, the risky action seems to cost nothing."""
    random, count = np.random.default_rng(0), 2000
    actions = random.integers(2, size=2 * count)
    places = np.where(actions[:count], 0.5, random.normal(size=count).clip(-3, 3))
    first, second = np.zeros((count, 2)), np.column_stack([places, np.ones(count)])
    steps = np.vstack([first, second]), actions, np.append(0 * places, -(places**2))
    ended = np.arange(2 * count) >= count
    data = Transitions(*steps, np.vstack([second, second]), ended, num_actions=2, discount=0.9)
    model = NeuralModel("full", width=16, max_steps=2000).fit(data, loss)
    plan = search(model, settings=SearchSettings(hold=1, depth=2, **QUICK))
    player = plan.agent.player()
    assert np.mean([player([0, 0]) == choice for _ in range(50)]) > 0.9
    assert plan.values([[0, 0]])[0] == pytest.approx(-0.225 * choice, abs=0.08)


@pytest.mark.parametrize("gap", [0, 0.5, 1, 3])
def test_a_backup_of_two_draws_is_about_as_unbiased_as_a_plain_maximum_over_eight(gap):
    ahead = Lookahead(**dict.fromkeys(each.name for each in fields(Lookahead)) | {"wariness": 0})
    sampled = np.random.default_rng(0).normal(size=(2, 200_000, 8, 1))
    sampled[1] -= gap  # So the best expected return is 0.
    ours = float(best_return(ahead, sampled[:, :, :2]).mean())
    two, eight = (sampled[:, :, :draws].mean(2).max(0).mean() for draws in (2, 8))
    assert abs(ours) < eight + 0.04
    assert gap == 3 or abs(ours) < 0.6 * two


@pytest.mark.parametrize(("stake", "draws"), [(0.01, 1), (3.0, 8)])
def test_a_policy_takes_many_draws_only_if_noise_can_change_its_choice(stake, draws):
    class Gamble:
        def step(self, key, states, actions):
            luck = jax.random.normal(key, actions.shape)
            return states, 1 + actions * (1 + stake * luck), jnp.zeros(len(states))

    data, settings = log([0, 1], num_actions=2), FVISettings(hold=1, backups=2, width=4)
    assert fvi(Gamble(), data, settings=settings).agent.world.draws == draws


def test_what_cannot_be_planned_in_is_refused():
    data, still = log([0, 1], num_actions=2), Still(lambda state, action: state * jnp.nan)
    with pytest.raises(InputError, match="Give data"):
        fvi(CartPole())
    with pytest.raises(InputError, match=r"5 coordinates and 3 actions.*1 coordinates and 2"):
        fvi(CartPole(), data)
    with pytest.raises(InputError, match="state_of"):
        fvi(hide_coordinates(CartPole(), [0]), data)
    with pytest.raises(InputError, match="value_iteration"):
        search("model")
    with pytest.raises(InputError, match="at most 4,096"):
        SearchSettings(samples=10**6)
    with pytest.raises(InputError, match="Lower members or draws"):
        fvi(still, log(range(20), num_actions=20), settings=FVISettings(draws=256))
    with pytest.raises(DivergedError, match="model's predictions"):
        fvi(still, data, settings=FVISettings(hold=1, **QUICK))


@pytest.mark.slow
def test_true_dynamics_serve_as_a_model_but_cannot_be_saved(tmp_path):
    plan = fvi(CartPole(), collect(CartPole(), 2000), settings=FVISettings(**QUICK))
    assert plan.hold > 1  # One push of 0.01 s changes little.
    leaning = np.array([0, 0, np.sin(0.2), np.cos(0.2), 1])
    player = plan.agent.player()
    assert (player(leaning), player(leaning * [1, 1, -1, 1, -1])) == (2, 0)
    with pytest.raises(InputError, match="register_format"):
        vemodels.save(plan.agent, tmp_path / "policy")


def test_a_search_lists_every_beginning_that_it_has_room_for():
    model = Still(lambda state, action: action + (1 + state) / 2, goes_on=0.75)
    agent = fvi(model, log([0, 1], num_actions=3), settings=FVISettings(hold=1, **QUICK)).agent
    sequences = np.array(replace(agent, depth=5, samples=8)._sequences(jax.random.key(0)))
    assert sorted(map(tuple, sequences[:3].T.tolist())) == list(product([0, 1], repeat=3))
    assert sequences.shape == (5, 8)
    assert set(sequences[3:].ravel()) == {0, 1}
