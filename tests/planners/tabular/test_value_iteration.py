from itertools import product

import mdptoolbox.example
import mdptoolbox.mdp
import numpy as np
import pytest

from vemodels import MDP, Transitions
from vemodels.environments import Catch
from vemodels.planners import value_iteration
from vemodels.tabular import bellman


@pytest.mark.parametrize("seed", range(20))
def test_it_equals_pymdptoolbox_policy_iteration(random_mdp, seed):
    discount = [0.1, 0.9, 0.99, 0.999][seed % 4]
    mdp = random_mdp(seed, states=3 + seed, discount=discount)
    transitions = mdp.transitions.toarray().reshape(3, 3 + seed, -1)
    peer = mdptoolbox.mdp.PolicyIteration(transitions, mdp.rewards.T, discount)
    peer.run()
    plan = value_iteration(mdp)
    assert plan.converged
    assert tuple(plan.policy) == peer.policy
    np.testing.assert_allclose(plan.values, peer.V, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_with_termination_and_missing_actions_it_equals_the_best_of_all_policies(random_mdp, seed):
    base = random_mdp(seed, states=4, ends=seed % 2)
    allowed = np.random.default_rng(seed).random((3, 4)) < 0.6
    mdp = MDP(base.transitions, base.rewards, 0.9, continuation=base.continuation, allowed=allowed)
    policies = product(*(np.flatnonzero(column).tolist() or [-1] for column in allowed.T))
    best = np.max([mdp.evaluate(policy) for policy in policies], 0)
    plan = value_iteration(mdp)
    np.testing.assert_allclose(plan.values, best, atol=1e-9)
    np.testing.assert_allclose(mdp.evaluate(plan.policy), best, atol=1e-9)


def test_the_forest_example():
    transitions, rewards = mdptoolbox.example.forest()
    plan = value_iteration(MDP(transitions, rewards.T, 0.9))
    np.testing.assert_allclose(plan.values, [26.244, 29.484, 33.484], rtol=1e-10)


@pytest.mark.parametrize(
    ("reward", "discount", "states", "value"),
    [(0, 0.9, 3, 0), (1, 0.9, 3, 10), (1, 0.999, 1, 1000), (1, 0.0, 3, 1)],
)
def test_constant_rewards_with_every_action_tied(random_mdp, reward, discount, states, value):
    mdp = MDP(random_mdp(0, states).transitions, np.full((3, states), reward), discount)
    plan = value_iteration(mdp)
    np.testing.assert_allclose(plan.values, value, rtol=1e-12)
    assert plan.converged
    assert not plan.policy.any()


def test_a_periodic_chain_at_a_discount_near_one():
    plan = value_iteration(Catch(discount=1 - 1e-7).mdp)
    assert plan.converged
    assert plan.values.mean() == pytest.approx(1e6, rel=1e-6)


def test_it_says_when_it_ran_out_of_sweeps():
    assert not value_iteration(Catch().mdp, max_sweeps=5).converged


@pytest.mark.slow
@pytest.mark.parametrize("ends", [0, 1e-4])
def test_a_large_log_at_a_discount_near_one_meets_the_bellman_equation(ends):
    rng, size = np.random.default_rng(0), 30_000
    states, actions = rng.integers(3000, size=size), rng.integers(3, size=size)
    # Two halves that seldom meet, so that the chain mixes slowly.
    next_states = (
        rng.integers(1500, size=size) * 2 + states % 2 + (rng.random(size) < 1e-3)
    ) % 3000
    steps = states, actions, rng.random(size), next_states, rng.random(size) < ends
    mdp = Transitions(*steps, num_states=3000, num_actions=3, discount=0.99999).empirical
    plan = value_iteration(mdp)
    assert plan.converged
    assert plan.iterations < 5000
    np.testing.assert_allclose(bellman.action_values(mdp, plan.values).max(0), plan.values, 1e-11)
    np.testing.assert_allclose(mdp.evaluate(plan.policy), plan.values, 1e-8)
