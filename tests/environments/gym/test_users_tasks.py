"""Tasks as people write them: a rig, no time limit, running statistics and large constants."""

from contextlib import ExitStack
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, vector

from vemodels import InputError, LowRankModel, MLELoss
from vemodels.environments import CartPole, FourRooms, collect, evaluate
from vemodels.environments.gym.copies import copies_of
from vemodels.environments.gym.spaces import from_factory
from vemodels.environments.task import Task
from vemodels.experiments import learn, sweep
from vemodels.experiments.commands.learn import Learn
from vemodels.experiments.sweeps.grid import expand
from vemodels.planners import double_dqn, learn_online, recurrent_ppo, value_iteration
from vemodels.policies import UniformPolicy

pytestmark = pytest.mark.usefixtures("no_figures")


class Lamp(gymnasium.Env):
    """One of two lamps is lit, and pressing its button pays 1. An episode has four steps."""

    observation_space, action_space = Discrete(2), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.light(), {}

    def step(self, action):
        self.age, paid = self.age + 1, float(action == self.lit)
        return self.light(), paid, False, self.age == 4, {}

    def light(self):
        self.lit = int(self.np_random.integers(2))
        return self.lit


class Bench(Lamp):
    """It holds a lock file from when it is opened until it is closed."""

    def __init__(self, lock="lock", jams=False):
        self.lock, self.jams = Path(lock), jams
        self.lock.touch(exist_ok=False)

    def step(self, action):
        assert self.lock.exists()
        if self.jams:
            raise OSError("It jammed.")
        return super().step(action)

    def close(self):
        self.lock.unlink()


@pytest.fixture
def is_closed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = gymnasium.envs.registration.EnvSpec("Bench-v0", Bench)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    return lambda: not Path("lock").exists()


def test_a_rig_is_learned_scored_and_closed_with_one_seed(cli, is_closed):
    (row,) = cli("learn gym:Bench-v0 --steps 200 --rounds 1 --save policy --json").rows
    assert (row["value"], is_closed()) == (4, True)
    (row,) = cli("evaluate policy gym:Bench-v0 --json").rows
    assert (row["mean_return"], is_closed()) == (4, True)
    assert len(expand(Learn, {"env": "gym:CartPole-v1"})) == 3


def test_a_grid_opens_one_rig_at_a_time_and_its_figures_open_none(is_closed):
    from vemodels.experiments.figures import ranges

    names = ["gym:Bench-v0", "gym:Bench-v0,jams=True"]
    results = sweep("learn", env=names, discount=[0.5, 0.9], steps=200, rounds=1, episodes=10)
    assert [row["value"] for row in results.rows] == [4, 4]
    assert [failure.cause[:19] for failure in results.failures] == ["OSError: It jammed."] * 2
    assert ranges.step_limit(results.table[:1]) is None
    assert is_closed()


@pytest.mark.parametrize(
    "use",
    [
        lambda env: collect(env, 5),
        lambda env: evaluate(env=env, policy=lambda lit: lit),
        lambda env: learn(env, 200, rounds=1),
        lambda env: learn_online(env, LowRankModel(2), MLELoss(), value_iteration, 200, rounds=1),
    ],
)
def test_what_a_factory_made_is_closed_and_the_users_own_instance_is_not(use, is_closed):
    use(Bench)
    assert is_closed()
    with pytest.raises(OSError, match="jammed"):
        use(lambda: Bench(jams=True))
    assert is_closed()
    use(Bench())
    assert not is_closed()


def test_every_copy_that_a_factory_made_is_closed():
    live = set()

    class Counted(Lamp):
        def __init__(self):
            live.add(self)
            self.handle = (n for n in ())  # It cannot be copied.

        def close(self):
            live.remove(self)

    with ExitStack() as opened:
        assert set(copies_of(from_factory(Counted, opened), 2, opened)) < live
    assert not live


@pytest.mark.slow
def test_workers_close_their_tasks(is_closed):
    names = [f"{__file__}:Bench,lock='{lock}'" for lock in ("first", "second")]
    results = sweep("learn", env=names, steps=200, rounds=1, episodes=2, workers=2)
    assert [row["value"] for row in results.rows] == [4, 4]
    assert not list(Path().iterdir())


class Marathon(Lamp):
    """It has no time limit. Each step pays 1, and episodes terminate after each length in turn."""

    def __init__(self, lengths=(1500,)):
        self.lengths, self.resets = lengths, 0

    def reset(self, **keywords):
        self.length, self.resets = self.lengths[self.resets % len(self.lengths)], self.resets + 1
        return super().reset(**keywords)

    def step(self, action):
        self.age += 1
        return 0, 1.0, self.age == self.length, False, {}


def test_learning_never_resets_a_task_with_no_time_limit():
    for data in learn(Marathon, 1600, rounds=1).data, collect(Marathon, 1600, policy=lambda _: 0):
        assert np.flatnonzero(data.terminated | data.truncated).tolist() == [1499]
    wrapped = gymnasium.wrappers.FlattenObservation(FourRooms())
    assert [Task.of(table).time_limit for table in (FourRooms(), wrapped)] == [200, 1000]


def test_scoring_has_a_cap_and_counts_the_episodes_that_it_cut():
    played = evaluate(Marathon((1500, 0)), lambda _: 0, 2)
    assert (played.returns.tolist(), played.cut_share) == ([1500, 10_000], 0.5)
    played = evaluate(Marathon((3, 5, 7, 9)), lambda _: 0, 4, max_episode_steps=7)
    assert (played.returns.tolist(), played.cut_share) == ([3, 5, 7, 7], 0.25)
    assert evaluate(Lamp, lambda _: 0, 2).cut_share == 0  # It truncates its own episodes.
    compiled = evaluate(
        CartPole(), UniformPolicy(spaces=Task.of(CartPole()).spaces), 2, max_episode_steps=3
    )
    assert (compiled.cut_after, compiled.cut_share) == (3, 1)


def test_commands_state_the_cap_and_take_another(cli):
    task = f"{__file__}:Marathon"
    (row,) = cli("learn --steps 50 --rounds 1 --episodes 1 --save policy --json", task).rows
    assert (row["value"], row["max_episode_steps"], row["cut_share"]) == (1500, 10_000, 0)
    ended = cli("evaluate policy --max-episode-steps 6 --json", task)
    (row,) = ended.rows
    assert (row["mean_return"], row["uniform_return"], row["cut_share"]) == (6, 6, 1)
    assert "cap of 6 steps" in ended.err
    rows = sweep("learn", env=task, steps=50, rounds=2, max_episode_steps=[2, 3]).rows
    assert [(row["value"], row["uniform_value"]) for row in rows] == [(2, 2), (3, 3)]


def pole(wrapper=NormalizeObservation):
    return TimeLimit(wrapper(gymnasium.make("CartPole-v1")), 9)


@pytest.mark.parametrize("use", [lambda env: learn(env, 5), double_dqn, recurrent_ppo])
def test_every_learner_refuses_running_statistics(use):
    with pytest.raises(InputError, match="NormalizeObservation keeps running statistics"):
        use(pole)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pole(NormalizeReward),
        lambda: SyncVectorEnv([pole]),
        lambda: vector.ClipReward(vector.NormalizeReward(gymnasium.make_vec("CartPole-v1")), 0, 1),
    ],
)
def test_running_statistics_are_found_in_any_layer(make):
    with pytest.raises(InputError, match="running statistics"):
        collect(make, 5)


def test_frozen_statistics_are_the_same_in_every_instance():
    def frozen():
        (env := pole()).env.update_running_mean = False
        env.env.obs_rms.mean += 5
        return env

    assert collect(frozen, 5).states == pytest.approx(
        collect(pole(gymnasium.Wrapper), 5).states - 5
    )
