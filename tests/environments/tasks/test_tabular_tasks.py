import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from vemodels import MDP, InputError
from vemodels.environments import Catch, FourRooms, collect
from vemodels.planners import value_iteration
from vemodels.tabular.bellman import uniform_policy


@pytest.mark.parametrize(
    ("task", "states", "optimal", "uniform"),
    [(Catch, 250, 9.9203992, 2.0), (FourRooms, 68, 84.92768775, 1.47058824)],
)
def test_exact_mean_values(task, states, optimal, uniform):
    mdp = task().mdp
    assert mdp.num_states == states
    assert value_iteration(mdp).values.mean() == pytest.approx(optimal, abs=1e-8)
    assert mdp.evaluate(uniform_policy(mdp.allowed)).mean() == pytest.approx(uniform, abs=1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["vemodels/Catch-v0", "vemodels/FourRooms-v0"])
def test_registered_environments_pass_gymnasiums_check(name):
    check_env(gymnasium.make(name, render_mode="rgb_array").unwrapped)


def test_a_paddle_that_follows_the_ball_catches_every_one():
    env = gymnasium.make("vemodels/Catch-v0", render_mode="ansi")
    state, _ = env.reset(seed=0)
    board = env.render().splitlines()
    assert (board[0].count("o"), board[-1]) == (1, "..A..")
    rewards = []
    for _ in range(100):
        paddle_x, _, ball_x, _ = env.unwrapped.coordinates[state]
        state, reward, *_ = env.step(1 + int(np.sign(ball_x - paddle_x)))
        rewards.append(reward)
    assert np.flatnonzero(rewards).tolist() == list(range(8, 100, 10))


def test_four_rooms_pays_exactly_on_landing_on_the_goal():
    env = FourRooms()
    data = collect(env, 20_000)
    assert np.array_equal(data.rewards, (env.coordinates[data.next_states] == (9, 1)).all(1))


@pytest.mark.parametrize("starts", ["spread", "task"])
def test_collected_frequencies_tend_to_the_mdp(random_mdp, starts):
    mdp = random_mdp(3, ends=True)
    empirical = collect(mdp, 300_003, starts=starts).empirical
    assert empirical.visits.sum() == 300_003
    np.testing.assert_allclose(empirical.continuation, mdp.continuation, atol=0.03)
    np.testing.assert_allclose(empirical.rewards, mdp.rewards, atol=1e-9)
    assert np.abs(empirical.transitions - mdp.transitions).max() < 0.04


def test_the_papers_data_is_one_walk_and_ours_restarts_every_ten_steps():
    walk = collect(Catch(), 5000, starts="task")
    assert Catch().mdp.start[walk.states[0]] > 0
    assert np.array_equal(walk.states[1:], walk.next_states[:-1])
    episodes = collect(Catch(), 5000)
    breaks = 1 + np.flatnonzero(episodes.states[1:] != episodes.next_states[:-1])
    assert len(breaks) > 450
    assert not (breaks % 10).any()


@pytest.mark.parametrize("starts", ["spread", "task"])
def test_collection_takes_only_allowed_actions(starts):
    mdp = MDP(np.full((2, 3, 3), 1 / 3), np.ones((2, 3)), 0.9, allowed=[[1, 0, 0], [1, 1, 0]])
    assert np.array_equal(collect(mdp, 1000, starts=starts).empirical.allowed, mdp.allowed)


def test_an_action_out_of_range_is_an_error():
    env = Catch()
    env.reset(seed=0)
    with pytest.raises(InputError, match="out of the range 0 to 2"):
        env.step(3)
