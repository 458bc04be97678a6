from functools import cache

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.optimize import least_squares

from vemodels import InputError
from vemodels.environments import CartPole, collect, load, with_distractors


@cache
def steps_of(name):
    return collect(load(name), 1500)


def both(task, keys):
    """The same steps, without and with four distractors."""
    return steps_of(task), steps_of(f"{task},distractors=4,{keys}")


def fitted_rotation():
    """The matrix that turns four distractors, which is the same in every task."""
    _, turned = both("gym:CartPole-v1", "distractor_kind=rotation")
    return np.linalg.lstsq(turned.states[:, -4:], turned.next_states[:, -4:])[0]


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("gym:CartPole-v1", "rotation"),
        ("gym:CartPole-v1", "nonlinear"),
        ("gym:CartPole-v1", "noise"),
        ("cart-pole", "rotation"),
        ("cart-pole", "noise"),
    ],
)
def test_each_kind_moves_as_it_says_and_leaves_the_task_alone(task, kind):
    plain, distracted = both(task, f"distractor_kind={kind}")
    assert distracted.states[:, :-4] == pytest.approx(plain.states, abs=1e-4)
    assert distracted.rewards == pytest.approx(plain.rewards, abs=1e-4)
    before, after = distracted.states[:, -4:], distracted.next_states[:, -4:]
    assert 0.6 < after.std() < 1.4
    if kind == "noise":
        assert np.abs(np.corrcoef(before.T, after.T)[:4, 4:]).max() < 0.1
        return
    rotation = fitted_rotation()
    assert rotation @ rotation.T == pytest.approx(np.eye(4), abs=1e-4)
    wanted = before @ rotation if kind == "rotation" else 2**0.5 * np.sin(before @ rotation)
    assert after == pytest.approx(wanted, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["cart-pole", "gym:CartPole-v1", "gym:Pendulum-v1,g=5"])
def test_coupled_distractors_follow_the_state_and_the_action_and_mix_with_unit_scales(task):
    plain, coupled = both(task, "distractor_kind=coupled")
    assert coupled.states[:, :-4] == pytest.approx(plain.states, abs=1e-4)
    assert coupled.rewards == pytest.approx(plain.rewards, abs=1e-4)
    rotation = fitted_rotation()
    actions = plain.actions if plain.bounds else np.eye(plain.num_actions)[plain.actions, 1:]
    inputs = np.column_stack([plain.states, actions]).astype(float)
    inputs = np.column_stack([(inputs - inputs.mean(0)) / inputs.std(0), np.ones(len(plain))])
    before, after = coupled.states[:, -4:] @ rotation[:, 0], coupled.next_states[:, -4]
    fit = least_squares(lambda w: 2**0.5 * np.sin(before + inputs @ w) - after, 0 * inputs[0])
    assert np.abs(fit.fun).max() < 1e-3
    assert min(abs(fit.x[-2]), np.abs(fit.x[:3]).max()) > 0.01
    _, mixed = both(task, "distractor_kind=coupled,mixed=True")
    # A rotation keeps the total variance, which is then about 1 for each coordinate.
    own_variance = mixed.states.var(0).sum() - coupled.states[:, -4:].var(0).sum()
    assert own_variance == pytest.approx(plain.states.shape[1], rel=0.3)


def test_mixing_is_one_rotation_that_spares_no_column():
    task = "gym:CartPole-v1"
    (_, apart), (_, mixed) = both(task, "distractor_kind=rotation"), both(task, "mixed=True")
    mixing = np.linalg.lstsq(apart.states, mixed.states)[0]
    assert apart.next_states @ mixing == pytest.approx(mixed.next_states, abs=1e-3)
    assert mixing @ mixing.T == pytest.approx(np.eye(len(mixing)), abs=1e-3)
    assert np.linalg.norm(mixing[-4:], axis=0).min() > 0.2


@pytest.mark.parametrize("kind", ["rotation", "coupled"])
def test_a_mixed_task_is_still_its_own_model_and_picture(kind):
    env = CartPole(distractors=4, distractor_kind=kind, mixed=True, render_mode="rgb_array")
    state = env.dynamics.reset(jax.random.key(0))
    found = env.dynamics.state_of(env.dynamics.observe(state))
    assert np.concatenate(found) == pytest.approx(np.concatenate(state), abs=1e-5)
    plain = CartPole(render_mode="rgb_array")
    assert env.reset(seed=0)[0] in env.observation_space
    plain.reset(seed=0)
    assert (env.render() == plain.render()).all()


def test_cart_poles_bounds_hold_its_distractors():
    env = CartPole(distractors=4)
    assert env.reset(seed=0)[0] in env.observation_space
    assert env.step(1)[0] in env.observation_space


@pytest.mark.filterwarnings("ignore")  # It has no bounds, and is a wrapper.
def test_the_wrapper_passes_gymnasiums_checks():
    env = with_distractors(gymnasium.make("CartPole-v1"), 3, distractor_kind="noise")
    check_env(env, skip_render_check=True, skip_close_check=True)


def test_a_users_task_takes_them_unless_the_argument_is_its_own(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium\n"
        "def plain(name='CartPole-v1'): return gymnasium.make(name)\n"
        "def own(distractors): return plain()\n"
    )
    for name, size in ("plain,name=MountainCar-v0", 2 + 3), ("own", 4):
        assert collect(load(f"{tmp_path}/mine.py:{name},distractors=3"), 5).states.shape[1] == size


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("gym:FrozenLake-v1,distractors=2", "Box observations"),
        ("catch,distractors=2", "Box observations"),
        ("gym:CartPole-v1,distractors=-1", "at least 0"),
        ("gym:CartPole-v1,distractors=2,distractor_kind=nois", "Did you mean 'noise'"),
        ("cart-pole,distractors=2,mixed=2", "true or false"),
    ],
)
def test_bad_input_is_refused(name, told):
    with pytest.raises(InputError, match=told):
        load(name)
