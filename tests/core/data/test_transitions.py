import numpy as np
import pytest

from vemodels import InputError, Transitions


def chain(states, next_states, terminated=None, truncated=None, discount=0.9):
    steps = len(states)
    sizes = {"num_states": 9, "num_actions": 1, "discount": discount}
    return Transitions(
        states, [0] * steps, [1] * steps, next_states, terminated, truncated, **sizes
    )


def test_an_episode_ends_by_termination_truncation_or_a_jump():
    data = chain([0, 1, 2, 3, 7], [1, 2, 3, 4, 8], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0])
    assert data.episodes.tolist() == [0, 0, 1, 2, 3]


def test_no_episode_spans_a_seam_or_a_gap():
    loop = chain([0, 0, 0], [0, 0, 0])
    assert loop.join(loop).episodes.tolist() == [0, 0, 0, 1, 1, 1]
    assert loop[np.array([0, 2])].episodes.tolist() == [0, 1]
    assert not loop.truncated.any()


def test_truncation_is_not_termination():
    data = chain([0] * 10, [0] * 10, truncated=[0, 0, 0, 0, 1] * 2)
    assert data.empirical.evaluate(np.zeros(9, int))[0] == pytest.approx(10)


def test_another_tasks_steps_are_not_joined():
    with pytest.raises(InputError, match="same sizes, discount"):
        chain([0], [0]).join(chain([0], [0], discount=0.5))
