import numpy as np
import pytest

from vemodels.environments.tasks import small_pomdps as tasks
from vemodels.planners.tabular.dynamic_programming import value_iteration
from vemodels.planners.tabular.point_based import point_based_value_iteration
from vemodels.tabular.pomdp import POMDP

BELIEF_OPTIMAL = {
    tasks.TMaze: 2.125764,
    tasks.ParityCheck: 0.81,
    tasks.Cheese: 3.5789,
    tasks.FourByThree: 2.007,
    tasks.Network: 296.219,
    tasks.Shuttle: 32.8897,
    tasks.Paint: 3.2936,
    tasks.Tiger: 3.7702,
}


@pytest.mark.parametrize("task", BELIEF_OPTIMAL)
def test_it_finds_the_belief_optimal_return(task):
    plan = point_based_value_iteration(task().pomdp)
    assert plan.start_value == pytest.approx(BELIEF_OPTIMAL[task], rel=1e-3)


def test_a_long_corridor_is_followed_to_its_end():
    plan = point_based_value_iteration(tasks.TMaze(corridor=30).pomdp)
    assert plan.start_value == pytest.approx(4 * 0.9**31)


def test_with_full_observation_it_is_value_iteration():
    mdp = tasks.Network().mdp
    plan = point_based_value_iteration(POMDP.from_mdp(mdp))
    assert plan.start_value == pytest.approx(mdp.start @ mdp.evaluate(value_iteration(mdp).policy))


def test_too_few_beliefs_give_a_lower_bound():
    assert point_based_value_iteration(tasks.Tiger().pomdp, beliefs=2).start_value < 3.77


def test_it_listens_until_it_is_sure():
    plan = point_based_value_iteration(tasks.Tiger().pomdp)
    beliefs = [np.array([0, 0, left, 1 - left, 0]) for left in (0.5, 0.85, 0.999, 0.001)]
    assert [plan.act(belief) for belief in beliefs] == [0, 0, 2, 1]
