from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from vemodels.environments import collect, with_memory
from vemodels.environments.tasks.cart_pole import DYNAMICS, CartPole, draw, step
from vemodels.errors import InputError
from vemodels.memories import Frames
from vemodels.planners.worlds import as_world


def newton_step(state, action):
    """An Euler step from the two coupled equations of motion, solved as a linear system."""
    _, speed, angle, spin = state
    cart, pole, half = 1.0, 0.1, 0.5
    coupling = pole * half * np.cos(angle)
    inertia = [[cart + pole, coupling], [coupling, 4 / 3 * pole * half**2]]
    lever = pole * half * np.sin(angle)
    speed_rate, spin_rate = np.linalg.solve(
        inertia, [10 * (action - 1) + lever * spin**2, 9.8 * lever]
    )
    return state + 0.01 * np.array([speed, speed_rate, spin, spin_rate])


def test_steps_follow_the_equations_of_motion():
    random = np.random.default_rng(0)
    states, actions = random.uniform(-3, 3, (200, 4)), random.integers(3, size=200)
    with jax.enable_x64(True):
        stepped = jax.jit(jax.vmap(step))(None, states, actions)[0]
    np.testing.assert_allclose(stepped, list(map(newton_step, states, actions)), atol=1e-12)


def test_reward_is_the_cosine_until_the_pole_or_the_cart_falls():
    states = np.zeros((6, 4), np.float32)
    states[:3, 2], states[3:, 0] = [0.64, 0.65, -0.65], [2.99, 3.0, -3.0]
    _, rewards, terminated = jax.jit(jax.vmap(step))(None, states, np.ones(6, int))
    assert terminated.tolist() == [False, True, True, False, True, True]
    np.testing.assert_allclose(rewards, [np.cos(0.64), 0, 0, 1, 0, 0], atol=1e-6)


def test_gymnasium_accepts_it():
    spec = gymnasium.envs.registration.EnvSpec("CartPoleUnderTest-v0", CartPole)
    check_env(gymnasium.make(spec, render_mode="rgb_array").unwrapped)


def test_a_balanced_pole_is_truncated_after_1000_steps():
    env = CartPole()
    observation, _ = env.reset(seed=0)
    ends = []
    for _ in range(1000):
        action = 2 * int(observation @ [0.1, 0.3, 3, 0, 1] > 0)
        observation, _, *flags, _ = env.step(action)
        ends.append(flags)
    assert ends == [[False, False]] * 999 + [[False, True]]


def test_the_picture_shows_where_the_cart_and_pole_are():
    def column_of(colour, picture):
        return np.nonzero((picture == colour).all(-1))[1].mean()

    picture = draw(1.0, 0.5)
    assert column_of((0, 114, 178), picture) == pytest.approx(380, abs=1)
    assert column_of((230, 159, 0), picture) == pytest.approx(380 + 40 * np.sin(0.5), abs=1)


def test_misuse_is_refused():
    env = CartPole()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    with pytest.raises(InputError, match="0 to 2"):
        env.step(3)
    with pytest.raises(InputError, match="rgb_array"):
        CartPole(render_mode="human")
    with pytest.raises(InputError, match="only at its own starts"):
        collect(replace(DYNAMICS, spread_reset=None), steps=10, starts="spread")


@pytest.fixture(scope="module")
def data():
    return collect(DYNAMICS, steps=5001, seed=0, starts="task")


def test_collected_steps_chain_and_no_reset_is_a_transition(data):
    assert len(data) == 5001
    goes_on = ~data.terminated[:-1]
    np.testing.assert_allclose(data.next_states[:-1][goes_on], data.states[1:][goes_on], atol=1e-6)
    assert data.terminated.sum() > 10
    assert (data.next_states[data.terminated, 3] <= 0.8).all()
    assert np.abs(data.states[1:][~goes_on][:, [0, 1, 2, 4]]).max() <= 0.05


def test_a_seed_fixes_the_data_whatever_the_precision(data):
    with jax.enable_x64(True):
        again = collect(DYNAMICS, steps=5001, seed=0, starts="task")
    np.testing.assert_array_equal(again.states, data.states)
    assert not np.array_equal(
        collect(DYNAMICS, steps=5001, seed=1, starts="task").states, data.states
    )


def test_spread_starts_cover_the_table(data):
    spread = collect(DYNAMICS, steps=5001, starts="spread")
    assert data.states[:, 0].std() < 0.5 < 1.2 < spread.states[:, 0].std()


def test_with_a_memory_it_is_refused_as_its_own_model():
    task, _ = with_memory(CartPole(), Frames(2))
    with pytest.raises(InputError, match="needs Dynamics with state_of"):
        as_world(task)
