import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose

from vemodels.environments import POMDPEnv
from vemodels.environments.readers.cassandra.reader import read_pomdp
from vemodels.environments.tasks import small_pomdps as tasks
from vemodels.errors import InputError

ROOT = Path(__file__).parents[3]
PUBLIC_FILES = ROOT.parent / "shared" / "reference" / "pomdp"
STORED = {tasks.TMaze: "tmaze5", tasks.ParityCheck: "parity_reward"}
PUBLISHED = {
    tasks.Cheese: "cheese.95",
    tasks.FourByThree: "4x3.95",
    tasks.Network: "network",
    tasks.Shuttle: "shuttle.95",
    tasks.Paint: "paint.95",
    tasks.Tiger: "tiger-alt-start.lamb",
}


@pytest.mark.parametrize("task", STORED)
def test_the_papers_tasks_match_the_reference_models(task):
    reference = json.loads((ROOT / "tests/core/gvd/gvd-values.json").read_text(encoding="utf-8"))
    model, pomdp = reference["models"][STORED[task]], task().pomdp
    live = ~pomdp.terminal
    assert np.flatnonzero(pomdp.terminal).tolist() == model["terminal"]
    assert_allclose(pomdp.transitions[:, live], np.array(model["T"])[:, live])
    assert_allclose(pomdp.rewards * pomdp.transitions, model["R"])
    assert_allclose(pomdp.emissions, model["Phi"])
    assert_allclose(pomdp.start, model["p0"])
    assert pomdp.discount == model["gamma"]


@pytest.mark.skipif(not PUBLIC_FILES.is_dir(), reason="the public files are not here")
@pytest.mark.parametrize("task", PUBLISHED)
def test_the_classic_tasks_match_their_files(task):
    ours, theirs = task().pomdp, read_pomdp(PUBLIC_FILES / f"{PUBLISHED[task]}.POMDP").pomdp
    live = ~ours.terminal
    assert_allclose(ours.transitions[:, live], theirs.transitions[:, live], atol=1e-5)
    paid = [(pomdp.rewards * pomdp.transitions)[:, live] for pomdp in (ours, theirs)]
    assert_allclose(*paid, atol=1e-5)
    assert_allclose(ours.emissions, theirs.emissions, atol=1e-5)
    assert_allclose(ours.start, theirs.start, atol=1e-5)
    assert ours.discount == theirs.discount


@pytest.mark.parametrize("task", [*STORED, *PUBLISHED])
def test_each_task_is_a_gymnasium_environment(task):
    env = task(render_mode="ansi")
    check_env(env, skip_render_check=True)
    assert "shows" in env.render()
    assert env.with_discount(0.5).mdp.discount == 0.5 != env.discount


def test_episodes_earn_the_exact_return():
    env, returns = tasks.Tiger(), []
    env.reset(seed=0)
    for _ in range(4000):
        env.reset()
        heard, cost, ended, _, _ = env.step(0)
        assert not ended
        _, prize, ended, _, _ = env.step(3 - heard)
        assert ended
        returns.append(cost + prize)
    assert np.mean(returns) == pytest.approx(-1 + 0.85 * 10 - 0.15 * 100, abs=2)


def test_bad_input_is_refused():
    env = tasks.TMaze(corridor=1)
    with pytest.raises(InputError, match="reset"):
        env.step(0)
    env.reset()
    with pytest.raises(InputError, match="0 to 3"):
        env.step(-1)
    with pytest.raises(InputError, match="too large"):
        tasks.TMaze(corridor=10**9)


@pytest.mark.parametrize("member", ["discount", "with_discount", "render"])
def test_a_member_has_the_docstring_that_puts_it_in_the_api_reference(member):
    assert getattr(POMDPEnv, member).__doc__
