"""Large maps take a shortcut to their values. A direct factorisation is the judge."""

import numpy as np
import pytest
from scipy import sparse

from vemodels.environments import GridWorld
from vemodels.planners import value_iteration
from vemodels.tabular import bellman

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def hall_counts_as_large(monkeypatch):
    monkeypatch.setattr(bellman, "LEAST_STATES", 4000)


@pytest.fixture(scope="module")
def hall():
    board = np.where(np.random.default_rng(0).random((40, 600)) < 0.1, "#", ".")
    board[20, 0] = board[5, 400] = "G"
    return GridWorld("\n".join(map("".join, board)), discount=0.98).mdp


def factorised(mdp, policy):
    rewards = (bellman.policy_weights(policy, mdp.allowed) * mdp.rewards).sum(0)
    system = sparse.eye_array(mdp.num_states) - mdp.discount * mdp.chain(policy)
    return sparse.linalg.spsolve(system.tocsc(), rewards)


@pytest.mark.parametrize("step_cost", [0, 1])
def test_the_plan_is_optimal_after_a_few_whole_sweeps(hall, step_cost):
    mdp = hall.with_rewards(hall.rewards - step_cost)
    assert mdp.num_states > 5 * bellman.LEAST_STATES
    plan = value_iteration(mdp)
    exact = factorised(mdp, plan.policy)
    assert plan.iterations < 50
    for values in (
        plan.values,
        mdp.evaluate(plan.policy),
        bellman.action_values(mdp, exact).max(0),
    ):
        np.testing.assert_allclose(values, exact, rtol=0, atol=2e-9)


def test_policies_that_wander_are_exact_too(hall):
    aimless = bellman.random_policy(hall.allowed, np.random.default_rng(0))
    for policy in (aimless, bellman.uniform_policy(hall.allowed)):
        np.testing.assert_allclose(
            hall.evaluate(policy), factorised(hall, policy), rtol=0, atol=1e-10
        )
