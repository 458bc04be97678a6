"""Real steps are never lost, repeated or left uncounted."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from vemodels import DivergedError, InputError
from vemodels.environments import collect, evaluate, read_log, write_log
from vemodels.planners import learn_online

SOURCE = '''
import os
from pathlib import Path

import gymnasium
import numpy as np


class Clock(gymnasium.Env):
    """It counts to 50 in each episode. The file `fault` says what happens at step 70."""

    observation_space = gymnasium.spaces.Box(0, 50, (2,))
    action_space = gymnasium.spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time, self.steps, fault = self.time + 1, self.steps + 1, None
        if self.steps == 70 and Path("fault").exists():
            fault = Path("fault").read_text()
            Path("fault").unlink()
            fault = eval(fault)
        return np.array([self.time, fault or 0], np.float32), action, self.time == 50, False, {}


class Counter:
    def fit(self, data, loss, start):
        return (*(start or ()), len(data))


def plan(model):
    return lambda observation: 1
'''


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(SOURCE)
    exec(SOURCE, names := {})

    def learn(env=None, **keys):
        return learn_online(
            env or names["Clock"](), names["Counter"](), None, names["plan"], 100, **keys
        )

    learn.Clock = names["Clock"]
    return learn


def test_an_episode_continues_across_rounds(own):
    last = own(exploration=0)
    assert last.model == tuple(range(10, 101, 10))
    assert last.data.terminated.nonzero()[0].tolist() == [49, 99]
    assert last.returns[1] == 50


def test_scoring_in_the_same_environment_makes_no_false_transition(own):
    env = own.Clock()
    data = own(env, after_round=lambda latest: evaluate(env, latest.agent, 1)).data
    np.testing.assert_array_equal(data.next_states[:, 0], data.states[:, 0] + 1)


def test_after_a_round_the_environments_reset_takes_its_usual_arguments(own):
    class Positional(own.Clock):
        def reset(self, seed=None, options=None):
            return super().reset(seed=seed)

    env = Positional()
    data = own(env, after_round=lambda latest: env.reset(0)).data
    assert data.states[:, 0].tolist() == [*range(10)] * 10


@pytest.mark.parametrize(
    ("fault", "error", "said"),
    [
        ("1 / 0", ZeroDivisionError, "division"),
        ("exec('raise KeyboardInterrupt')", KeyboardInterrupt, None),
        ("np.nan", DivergedError, "Coordinate 1 of the observation is nan at step 70"),
    ],
)
def test_a_fault_stops_it_at_once_and_a_rerun_takes_only_the_other_steps(own, fault, error, said):
    Path("fault").write_text(fault)
    first, second = own.Clock(), own.Clock()
    with pytest.raises(error, match=said) as raised:
        own(first, checkpoint="run.npz")
    assert (first.steps, len(raised.value.data)) == (70, 69)
    with Path("run.steps").open("ab") as journal:
        journal.write(b"half a record")
    data = own(second, checkpoint="run.npz").data
    assert (second.steps, len(data)) == (31, 100)
    np.testing.assert_array_equal(data.actions[:69], raised.value.data.actions)
    assert data.episodes[69] == data.episodes[68] + 1
    assert len(own(first, checkpoint="run.npz").data) == 100
    assert first.steps == 70
    with pytest.raises(InputError, match="does not hold steps of this task"):
        own(gymnasium.make("CartPole-v1"), checkpoint="run.npz")


def test_it_begins_with_a_log_whose_steps_are_not_counted(own):
    write_log(collect(own.Clock(), 30), "log.csv")
    last = own(data=read_log("log.csv", discount=0.5, states="vectors"), rounds=1)
    assert (last.model, last.steps, last.data.discount) == ((30, 130), 100, 0.99)
    with pytest.raises(InputError, match="log of this task"):
        own(data=collect(gymnasium.make("CartPole-v1"), 5))


@pytest.mark.slow
def test_the_command_survives_a_kill_and_keeps_its_steps_and_its_policy(own, cli):
    line = "learn own.py:Clock --model none --model-width 8 --steps 100 --max-steps 50 --seeds 1"
    line += " --episodes 1 --curve-episodes 1 --out out --keep --save policy.npz --json"
    Path("fault").write_text("os._exit(9)")
    assert subprocess.run([sys.executable, "-m", "vemodels", *line.split()]).returncode == 9
    (row,) = cli(line).rows
    data = read_log(Path("out", row["log_file"]))
    assert data.next_states[:, 0].tolist() == [*range(1, 51), *range(1, 20), *range(1, 32)]
    assert cli("evaluate policy.npz own.py:Clock --episodes 1 --json").rows[0]["mean_return"] == 50
    assert not list(Path("out/cells").glob("*.steps"))

    Path("fault").write_text("np.inf")
    said = cli(f"{line} --data out/{row['log_file']}").refusal
    assert "is inf at step 70" in said
    assert len(read_log(next(Path("out").glob("steps-*.npz")))) == 169
