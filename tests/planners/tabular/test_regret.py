import numpy as np
import pytest

from vemodels import MDP, POMDP, InputError, LowRankModel, Memory, MLELoss
from vemodels.environments import collect
from vemodels.planners import OtherGoals, split_regret


def test_the_regrets_where_the_best_memoryless_policy_is_a_coin():
    """Each action pays once in its own room and moves on, unseen. A fixed choice earns ½ in all,
    a coin ½ a step, and alternating 1 a step after the first."""
    moves = [[[0, 1], [0, 1]], [[1, 0], [1, 0]]]
    rooms = POMDP.from_mdp(MDP(moves, np.eye(2), 0.9, start=[0.5, 0.5]), [0, 0])
    data = collect(rooms, 2000)
    model = LowRankModel("full").fit(data, MLELoss())
    assert split_regret(rooms, model, data)[:4] == pytest.approx((0.5, 4.5, 4.5, 0), abs=0.01)
    coin = split_regret(rooms, model, data, planner=lambda _: [[0.5, 0.5]])
    assert coin[:4] == pytest.approx((5, 4.5, 0, 0), abs=0.01)
    with pytest.raises(InputError, match="Pass the memory with which"):
        split_regret(rooms, model, data, memory=Memory.blank(rooms, 2))


def test_other_goals_on_a_ring(random_mdp):
    """An agent can stay or go on round three states. It is paid from its arrival onwards."""
    ring = MDP([np.eye(3), np.roll(np.eye(3), 1, 1)], np.zeros((2, 3)), 0.5)
    data = collect(ring, 200)
    goals, model = OtherGoals(ring, data), LowRankModel("full").fit(data, MLELoss())
    assert goals.optimal_value == pytest.approx((2 + 2 + 1) / 3)
    assert goals.value(model) == pytest.approx(goals.optimal_value)
    assert goals.value(model, planner=lambda _: [0, 0, 0]) == pytest.approx(2 / 3)
    with pytest.raises(InputError, match="Give the data of this task"):
        OtherGoals(random_mdp(0), data)
