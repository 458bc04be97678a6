import numpy as np
import pytest

from vemodels.environments.tasks import small_pomdps as tasks
from vemodels.planners.tabular import point_based as module
from vemodels.planners.tabular.point_based import (
    fast_informed_bound,
    point_based_value_iteration,
    upper_bound,
)
from vemodels.tabular.pomdp import POMDP

TASKS = ["TMaze", "ParityCheck", "Cheese", "FourByThree", "Network", "Shuttle", "Paint", "Tiger"]


def random_pomdp(seed, discount):
    rng = np.random.default_rng(seed)
    return POMDP(
        rng.dirichlet(np.full(4, 0.2), (2, 4)),
        rng.dirichlet(np.ones(2), 4),
        rng.normal(size=(2, 4)),
        discount,
        terminal=[0, 0, 0, seed % 2],
    )


def searched(pomdp, beliefs, depth):
    """The best return in `depth` steps, by trying everything after every history."""
    if not depth:
        return np.zeros(len(beliefs))
    seen = (beliefs[:, None] * pomdp.emissions.T).reshape(-1, pomdp.num_states)
    later = searched(pomdp, np.concatenate(seen @ pomdp.transitions), depth - 1)
    q = pomdp.expected_rewards @ seen.T + pomdp.discount * later.reshape(pomdp.num_actions, -1)
    return q.max(0).reshape(len(beliefs), -1).sum(1)


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_the_bounds_meet_within_a_hundredth(name):
    pomdp = getattr(tasks, name)().pomdp
    plan = point_based_value_iteration(pomdp)
    assert upper_bound(pomdp, plan) <= 1.01 * plan.start_value


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_it_comes_down_to_an_exhaustive_search_and_no_further(seed, monkeypatch):
    pomdp, depth = random_pomdp(seed, 0.3), 9
    unsearched = 0.3**depth / 0.7 * np.abs(pomdp.expected_rewards).max()
    (best,) = searched(pomdp, pomdp.start[None], depth)
    monkeypatch.setattr(module, "_MOST_ROUNDS", 10)
    # A lower bound far below can neither stop the tightening nor hold the result up.
    plan = point_based_value_iteration(pomdp, beliefs=1)
    poor = module.BeliefPlan(plan.vectors - 1, plan.actions, plan.start_value - 1)
    assert best - unsearched <= upper_bound(pomdp, poor) <= best + 1e-3


def test_the_informed_bound_of_the_endless_tiger_has_its_closed_form():
    """Knowing the state one step late, the agent listens once and opens the safe door."""
    rewards = [[-1, -1], [-100, 10], [10, -100]]
    pomdp = POMDP([np.eye(2), *np.full((2, 2, 2), 0.5)], np.ones((2, 1)), rewards, 0.95)
    listening = (-1 + 0.95 * 10) / (1 - 0.95**2)
    np.testing.assert_allclose(fast_informed_bound(pomdp)[0], listening, rtol=1e-4)


@pytest.mark.parametrize("limit", ["_MOST_WORK", "_MOST_ENTRIES"])
def test_past_a_limit_it_is_loose_and_still_a_bound(monkeypatch, limit):
    pomdp = tasks.Network().pomdp
    monkeypatch.setattr(module, limit, 1)
    assert 1.1 * 296.22 < upper_bound(pomdp, point_based_value_iteration(pomdp, beliefs=5)) < 495.1
