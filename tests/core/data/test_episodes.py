"""Holding episodes out, and telling whether a log has any."""

import numpy as np
import pytest

from vemodels import Transitions
from vemodels.data import episodes


def walk(size, length, states=5):
    rng = np.random.default_rng(0)
    path = rng.integers(states, size=size + 1) if states else rng.normal(size=(size + 1, 2))
    ends = np.arange(size) % length == length - 1
    steps = path[:-1], np.zeros(size, int), np.zeros(size), path[1:], ends
    return Transitions(*steps, num_states=states, num_actions=1, discount=0.9)


def test_whole_episodes_are_held_out():
    data = walk(1000, 20)
    mask = episodes.held_out(data, 100, np.random.default_rng(0))
    assert mask.sum() == 100
    assert not set(data.episodes[mask]) & set(data.episodes[~mask])


def test_runs_of_rows_are_held_out_of_few_episodes():
    mask = episodes.held_out(walk(5000, 2500), 500, np.random.default_rng(0))
    assert mask.sum() == 500
    assert np.diff(mask).sum() <= 20


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_tiny_log_keeps_some_rows(size):
    assert not episodes.held_out(walk(size, 9), size, np.random.default_rng(0)).all()


@pytest.mark.parametrize("states", [2, 50, None])
def test_shuffled_rows_are_not_in_order(states):
    data = walk(1000, 20, states)
    steps = data.states, data.actions, data.rewards, data.next_states, data.terminated
    columns = [each[np.random.default_rng(1).permutation(1000)] for each in steps]
    assert episodes.is_in_order(data)
    assert not episodes.is_in_order(Transitions(*columns, **data._description))
