"""`improve` on vectors."""

import gymnasium
import numpy as np
import pytest

from vemodels import InputError, Transitions, VemodelsWarning, load, save
from vemodels.environments import TabularEnv, collect, evaluate
from vemodels.planners import improve
from vemodels.planners.improvement import vectors
from vemodels.planners.improvement.vectors import Features, LinearValues


def signs(size=3000, constant=False):
    """One step, in which action 2 pays x. Action 1 is never logged, nor 2 where x is above 0.5."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, size)
    actions = 2 * rng.integers(2, size=size) * (x < 0.5)
    states = np.stack([x, np.full(size, 3.3)][: 1 + constant], 1)
    rewards = x * (actions == 2) - 5 + 0.1 * rng.normal(size=size)
    return Transitions(states, actions, rewards, states, np.ones(size), num_actions=3, discount=0.9)


def thermostat(size, slips, length=20):
    """The rule cools, which costs 1, just where not cooling would cost 10."""
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(100, length + 1, size))
    states, following = walks[:, :-1].reshape(-1, size), walks[:, 1:].reshape(-1, size)
    is_hot = states.sum(1) > 0
    cools = is_hot ^ (rng.random(len(states)) < slips)
    rewards = np.where(cools, -1, -10 * is_hot) + 0.1 * rng.normal(size=len(states))
    is_last = np.arange(len(states)) % length == length - 1
    return Transitions(
        states, 1 * cools, rewards, following, None, is_last, num_actions=2, discount=0.9
    )


def test_with_a_feature_for_each_state_the_values_are_exact(random_mdp):
    data = collect(TabularEnv(random_mdp(0)), 20_000)
    policy, one_hot = np.random.default_rng(0).dirichlet(np.ones(3), 6), np.eye(6)
    logged = data.empirical.visits / data.empirical.visits.sum(0)
    ratios = (policy.T / logged)[data.actions, data.states]
    features = Features(one_hot[data.states], one_hot[data.next_states], 6)
    linear, values = (
        LinearValues(features, np.full(len(data), 0.9), ratios),
        data.empirical.evaluate(policy),
    )
    assert linear.coefficients(data.rewards) == pytest.approx(values, abs=1e-3)
    assert linear.step_weights(np.ones(6)) @ data.rewards == pytest.approx(values.sum(), abs=5e-3)


@pytest.mark.parametrize("size", [2, 12])
def test_a_deterministic_rule_is_left_alone(size):
    found = improve(thermostat(size, slips=0))
    assert not any(candidate.changes for candidate in found.candidates)
    assert found.chosen.low < -5 < found.chosen.high
    assert found.unexplored_share == 1


def test_a_rule_that_sometimes_slips_is_improved_by_removing_the_slips(tmp_path):
    found = improve(thermostat(2, slips=0.1), min_visits=5)
    save(found.agent, tmp_path / "policy")
    states = np.random.default_rng(1).normal(size=(20_000, 2))
    chances, is_hot = load(tmp_path / "policy").probabilities(states), states.sum(1) > 0
    truth = -10 * (chances[:, 1] + 10 * is_hot * chances[:, 0]).mean()
    assert found.chosen.low < truth < found.chosen.high
    assert truth > -10 + found.chosen.gain_low > -10


def test_episodes_of_one_length_are_valued_over_that_length():
    data = thermostat(2, slips=0.5, length=10)
    steps = data.states, data.actions, data.actions, data.next_states, data.truncated
    found = improve(Transitions(*steps, num_actions=2, discount=0.9), min_visits=5)
    assert found.chosen.held_out_value == pytest.approx((1 - 0.9**10) / 0.1, abs=0.05)


def test_the_policy_departs_only_where_there_is_evidence():
    found = improve(signs(), min_visits=20)
    player = found.agent.player()
    taken = {x: {player([x]) for _ in range(30)} for x in (-0.5, 0.3, 0.9, -1.3)}
    assert taken == {-0.5: {0}, 0.3: {2}, 0.9: {0}, -1.3: {0, 2}}
    assert found.logged_value == pytest.approx(signs().rewards.mean())
    assert found.chosen.held_out_value == pytest.approx(-5 + 1 / 16, abs=0.02)


def test_a_constant_column_changes_nothing():
    plain, padded = (improve(signs(constant=c), min_visits=20).chosen for c in (False, True))
    assert padded.held_out_value == pytest.approx(plain.held_out_value, abs=1e-4)


@pytest.mark.slow
def test_a_random_cart_pole_log_gives_a_policy_that_truly_earns_more():
    found = improve(collect(gymnasium.make("CartPole-v1"), 8000), min_visits=[20, 50])
    truth = evaluate(gymnasium.make("CartPole-v1"), found.agent, 30).discounted_value
    assert truth > 3 * found.logged_value
    assert found.chosen.held_out_value == pytest.approx(truth, rel=0.3)


def test_the_limits(monkeypatch):
    monkeypatch.setattr(vectors, "MOST_STEPS", 300)
    with pytest.warns(VemodelsWarning, match="300 of the 3,000 steps"):
        assert sum(change.steps for change in improve(signs(), min_visits=5).chosen.changes) <= 300
    with pytest.raises(InputError, match="900 actions, and the limit"):
        improve(Transitions([[0.0]], [0], [1], [[0.0]], num_actions=900, discount=0.9))
    monkeypatch.setattr(vectors, "MAX_WEIGHTS", 8)
    with pytest.raises(InputError, match="which is the limit"):
        improve(signs(100))
    steps = [[0.0]], [[0.5]], [1], [[0.0]]
    with pytest.raises(InputError, match="continuous"):
        improve(Transitions(*steps, num_actions=1, bounds=[(0, 1)], discount=0.9))
