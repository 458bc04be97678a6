from contextlib import ExitStack
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from vemodels import InputError, environments
from vemodels.environments import RockSample, hide_coordinates, tabular_dynamics
from vemodels.environments.gym.copies import with_time_limit
from vemodels.environments.gym.spaces import time_limit
from vemodels.environments.task import Task
from vemodels.environments.tasks import mazes
from vemodels.environments.tasks.rock_sample import EAST, FIRST_CHECK, NORTH, SAMPLE, WEST, Rover
from vemodels.planners.ppo.runners import HostRunner

KEYS = jax.random.split(jax.random.key(0), 20_000)


def many_steps(dynamics):
    """(state, action) → the next states, their observations, rewards and endings, for KEYS."""

    def step(state, action, key):
        state, reward, ended = dynamics.step(key, state, action)
        return state, dynamics.observe(state), reward, ended

    compiled = jax.jit(jax.vmap(step, (None, None, 0)))
    return lambda state, action: jax.device_get(compiled(state, action, KEYS))


@pytest.mark.slow
def test_rock_sample_follows_its_rules():
    env = RockSample()
    step, (row, column) = many_steps(env.dynamics), env.places[3].tolist()
    good = np.arange(11) == 3

    def rover(row, column, good=good):
        return Rover(row, column, good, np.ones(11, np.float32))

    after, seen, reward, ended = step(rover(row, column), SAMPLE)
    assert (reward[0], ended[0], after.good.any()) == (10, False, False)
    assert np.flatnonzero(seen[0]).tolist() == [row, 11 + column]
    assert step(rover(row, column, ~good), SAMPLE)[2][0] == -10
    bare = next(cell for cell in np.ndindex(11, 10) if list(cell) not in env.places.tolist())
    assert step(rover(*bare), SAMPLE)[2][0] == 0
    for action in (NORTH, WEST):
        assert np.flatnonzero(step(rover(0, 0), action)[1][0]).tolist() == [0, 11]
    assert [x[0] for x in step(rover(4, 9), EAST)[2:]] == [10, True]
    for rock, sign in [(3, 1), (7, -1)]:
        readings = step(rover(10, 0), FIRST_CHECK + rock)[1][:, 22:]
        accuracy = (1 + 2 ** (-np.hypot(*(env.places[rock] - [10, 0])) / 20)) / 2
        assert (readings[:, rock] == sign).mean() == pytest.approx(accuracy, abs=0.01)
        assert (np.abs(readings) == (np.arange(11) == rock)).all()

    starts = jax.device_get(jax.jit(jax.vmap(env.dynamics.reset))(KEYS))
    np.testing.assert_allclose(np.bincount(starts.row) / len(KEYS), [1 / 11] * 11, atol=0.01)
    np.testing.assert_allclose(np.bincount(starts.column) / len(KEYS), [0.1] * 10, atol=0.01)
    np.testing.assert_allclose(starts.good.mean(0), 0.5, atol=0.02)


def test_rocks_lie_apart_and_off_the_last_column():
    assert sorted(RockSample(3, 6).places.tolist()) == [[r, c] for r in range(3) for c in range(2)]
    with pytest.raises(InputError, match="6 cells"):
        RockSample(3, 7)


@pytest.mark.filterwarnings("ignore:.*alternative render modes")
def test_dynamics_make_a_sound_gymnasium_environment():
    check_env(gymnasium.make("vemodels/RockSample-v0", size=4, rocks=2).unwrapped)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "shape", "limit"),
    [("small", (11, 21), 2000), ("medium", (19, 31), 4000), ("large", (27, 41), 6000)],
)
def test_a_maze_agrees_with_its_drawing_and_its_goal_can_be_reached(size, shape, limit):
    dynamics = environments.load(f"{size}-maze").dynamics
    board = np.array(list(map(list, getattr(mazes, size.upper()).split())))
    assert (board.shape, dynamics.step_limit) == (shape, limit)
    states = np.arange(4 * (board != "#").sum())

    def describe(state):
        moves = jax.vmap(partial(dynamics.step, None, state))(np.arange(3))
        return dynamics.observe(state), dynamics.reveal(state), *moves

    views, whole, moves, rewards, ended = jax.device_get(jax.jit(jax.vmap(describe))(states))
    poses = np.stack(
        [part.argmax(1) for part in np.split(whole, np.cumsum([12, *shape]), 1)[1:]], 1
    )
    for (row, column, heading), view, reached in zip(poses, views, poses[moves], strict=True):
        sight = np.rot90(board[row - 1 : row + 2, column - 1 : column + 2], heading)[:2].ravel()
        assert view.tolist() == [*(sight == "#"), *(sight == "G")]
        move = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)][heading]) * (sight[1] != "#")
        turned = [[row, column, (heading + turn) % 4] for turn in (-1, 1)]
        assert reached.tolist() == [*turned, [row + move[0], column + move[1], heading]]
    at_goal = board[poses[:, 0], poses[:, 1]] == "G"
    assert (rewards == at_goal[moves]).all()
    assert (ended == at_goal[moves]).all()
    for _ in range(300):
        at_goal = at_goal | at_goal[moves].any(1)
    assert at_goal.all()


def test_tabular_dynamics_sample_the_tables():
    pomdp = environments.Shuttle().pomdp
    dynamics = tabular_dynamics(pomdp)
    assert (dynamics.step_limit, dynamics.discount) == (200, pomdp.discount)
    starts, step = jax.device_get(jax.jit(jax.vmap(dynamics.reset))(KEYS)), many_steps(dynamics)
    counts = np.bincount(starts.state, minlength=pomdp.num_states)
    np.testing.assert_allclose(counts / len(KEYS), pomdp.start, atol=0.015)
    for action, state in np.ndindex(pomdp.transitions.shape[:2]):
        after, seen, rewards, _ = step(type(starts)(state, 0), action)
        joint = np.eye(pomdp.num_states)[after.state].T @ seen / len(KEYS)
        expected = pomdp.transitions[action, state][:, None] * pomdp.emissions
        np.testing.assert_allclose(joint, expected, atol=0.015)
        assert not joint[expected == 0].any()
        np.testing.assert_allclose(rewards, pomdp.rewards[action, state, after.state])


def test_hidden_coordinates_are_gone_and_can_be_revealed():
    env = hide_coordinates(gymnasium.make("CartPole-v1"), [1, 3])
    seen, whole = env.reset(seed=0)[0], env.revealed.reset(seed=0)[0]
    assert env.observation_space.contains(seen)
    assert seen.tolist() == whole[[0, 2]].tolist()
    dynamics, state = hide_coordinates(environments.CartPole(), [1, 4]), np.array([1.0, 2, 0, 4])
    assert dynamics.observe(state).tolist() == [1, 0, 1]
    assert dynamics.reveal(state).tolist() == [1, 2, 0, 1, 4]
    for hidden, message in [([2], "0 to 1"), ([0, 1], "at least one"), ([-1], "at least 0")]:
        with pytest.raises(InputError, match=message):
            hide_coordinates(env, hidden)


def test_copies_keep_the_last_observation_and_take_no_false_step():
    env = with_time_limit(gymnasium.make("CartPole-v1"), 3)
    copies, oracle = Task.of(env).copies(1), gymnasium.make("CartPole-v1")
    copies.reset([5])
    for seed in (5, 6):
        observation = oracle.reset(seed=seed)[0]
        for age in range(3):
            seen = copies.unroll(lambda _: [1], np.array([[seed + 1]]))
            assert seen.observations.tolist() == [[observation.tolist()]]
            observation = oracle.step(1)[0]
            assert seen.next_observations.tolist() == [[observation.tolist()]]
            ends = seen.terminated.item(), seen.truncated.item()
            assert (seen.rewards.item(), *ends) == (1, False, age == 2)


@pytest.mark.slow
def test_the_walker_shows_its_velocities_and_is_restored_by_its_history():
    pytest.importorskip("mujoco")
    env = gymnasium.make("vemodels/VelocityWalker-v0")
    np.testing.assert_array_equal(env.reset(seed=0)[0], env.unwrapped.data.qvel)
    assert time_limit(with_time_limit(env, 5000)) == 5000
    assert time_limit(env) == 1000
    rng, task = np.random.default_rng(0), Task.of(env)
    played, restored = task.copies(2), task.copies(2)
    log = HostRunner(task, 2, ExitStack()).begin(np.array([[1], [2]]))
    seeds = rng.integers(99, size=(60, 2))
    log.replay(played)
    log.extend(played.unroll(lambda _: rng.normal(size=(2, 6)).astype("f"), seeds), seeds)
    log.replay(restored)
    np.testing.assert_array_equal(restored.observations, played.observations)


def test_a_loaded_task_with_no_table_can_be_stepped_by_a_planner():
    task = Task.of(environments.load("gym:CartPole-v1", discount=0.9))
    assert (task.discount, task.step_limit, task.spaces.observations) == (0.9, 500, 4)
    assert len(task.copies(2).steppers) == 2


def test_the_walker_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setattr(
        "vemodels.environments.wrappers.hidden_coordinates.find_spec", lambda _: None
    )
    with pytest.raises(InputError, match=r'pip install ".\[mujoco\]"'):
        environments.VelocityWalker()
