import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from vemodels import InputError
from vemodels.environments import Catch, collect, evaluate, load


def chase(seen):
    white = (seen.reshape(20, 10, 3) == 255).all(-1)
    return 1 + np.sign(white[:-2].any(0).argmax() - white[-1].argmax())


@pytest.mark.parametrize("keys", ["", ",background=True"])
def test_a_rule_on_the_pixels_catches_every_ball(keys):
    task = load(f"catch,pixels=True{keys}", discount=0.9)
    assert not hasattr(task, "mdp")
    played = evaluate(task, chase, 50)
    assert (played.mean_return, played.discounted_value) == (1, pytest.approx(0.9**8))
    check_env(task.env, skip_render_check=True)


def test_the_background_holds_most_of_the_variance_and_changes_nothing_else():
    plain, busy = (collect(Catch(pixels=True, background=flag), 9000) for flag in (False, True))
    assert busy.observed().shape == (9000, 20, 10, 3)
    np.testing.assert_array_equal(busy.observed() == 255, plain.observed() == 255)
    assert busy.rewards.tolist() == plain.rewards.tolist()
    assert busy.rewards.sum() / busy.terminated.sum() == pytest.approx(0.2, abs=0.04)
    white = busy.states == 255
    without_background = np.where(white, 255, busy.states[~white].mean())
    assert without_background.var(0).sum() < 0.3 * busy.states.var(0).sum()
    assert (busy.states != busy.next_states).mean() > 0.5


def test_it_is_made_and_refused_as_other_tasks_are():
    env = gymnasium.make("vemodels/Catch-v0", pixels=True, render_mode="rgb_array")
    np.testing.assert_array_equal(env.reset(seed=0)[0], env.render()[::16, ::16])
    with pytest.raises(InputError, match="Add pixels=True"):
        load("catch,background=True")
    with pytest.raises(InputError, match="Did you mean 'pixels'"):
        load("catch,pixel=True")
