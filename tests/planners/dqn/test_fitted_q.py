import numpy as np
import pytest

from vemodels import InputError, Transitions
from vemodels.planners import fitted_q


@pytest.mark.slow
def test_it_waits_for_the_larger_reward_and_keeps_to_logged_actions():
    # At 100, action 0 pays -3 and ends, and 1 leads to 101. There 0 pays -2 and 1 pays -8.
    states, actions = np.array([[100.0], [100], [101], [101]]), [0, 1, 0, 1]
    columns = states, actions, [-3, 0, -2, -8], np.full((4, 1), 101.0), [1, 0, 1, 1]
    data = Transitions(*columns, num_actions=3, discount=0.9)
    act = fitted_q(data, updates=1000, width=8).player()
    assert [act(state) for state in states[::2]] == [1, 0]


def test_continuous_actions_are_refused():
    data = Transitions([[0.0]], [[0]], [0], [[1.0]], num_actions=1, discount=0.5, bounds=[(0, 1)])
    with pytest.raises(InputError, match="search and fvi"):
        fitted_q(data)
