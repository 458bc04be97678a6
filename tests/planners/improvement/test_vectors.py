"""`improve` on vectors."""

import gymnasium
import numpy as np
import pytest

from vemodels import InputError, Transitions, VemodelsWarning
from vemodels.environments import TabularEnv, collect, evaluate
from vemodels.planners import improve
from vemodels.planners.improvement import vectors
from vemodels.planners.improvement.fitted_q import FittedQ, Steps


def signs(size=3000, constant=False):
    """One step, in which action 2 pays x. Action 1 is never logged, nor 2 where x is above 0.5."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, size)
    actions = 2 * rng.integers(2, size=size) * (x < 0.5)
    states = np.stack([x, np.full(size, 3.3)][: 1 + constant], 1)
    rewards = x * (actions == 2) - 5 + 0.1 * rng.normal(size=size)
    return Transitions(states, actions, rewards, states, np.ones(size), num_actions=3, discount=0.9)


def test_with_a_feature_for_each_state_fitted_q_is_exact(random_mdp):
    data = collect(TabularEnv(random_mdp(0)), 20_000)
    policy, one_hot = np.random.default_rng(0).dirichlet(np.ones(3), 6), np.eye(6)
    columns = one_hot[data.states], data.actions, data.rewards, np.full(len(data), 0.9)
    q = FittedQ(Steps(*columns, one_hot[data.next_states], 6), policy[data.next_states]).solve()
    values = data.empirical.evaluate(policy)
    assert q.values(one_hot, policy) == pytest.approx(values, abs=1e-3)
    assert q.step_weights(one_hot, policy) @ data.rewards == pytest.approx(values.sum(), abs=5e-3)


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
    monkeypatch.setattr(vectors, "MAX_WEIGHTS", 8)
    with pytest.raises(InputError, match="which is the limit"):
        improve(signs(100))
    steps = [[0.0]], [[0.5]], [1], [[0.0]]
    with pytest.raises(InputError, match="continuous"):
        improve(Transitions(*steps, num_actions=1, bounds=[(0, 1)], discount=0.9))
