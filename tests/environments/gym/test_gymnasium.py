import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from vemodels import InputError
from vemodels.environments import as_task, collect, evaluate, load
from vemodels.environments.task import Task
from vemodels.planners import value_iteration


class Counter(gymnasium.Env):
    """Counts from 5 up to 8, where it ends. Each step pays its action, which is −1, 0 or 1."""

    observation_space = spaces.Discrete(4, start=5)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 5
        return self.count, {}

    def step(self, action):
        assert action in (-1, 0, 1)
        self.count += 1
        return self.count, float(action), self.count == 8, False, {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FrozenLake-v1", 0.5420259320),
        ("CliffWalking-v1", -12.2478977001),
        ("taxi-v4", 6.3274643149),
    ],
)
def test_tables_give_the_exact_start_value(name, value):
    mdp = load(f"gym:{name}").mdp
    assert mdp.start @ value_iteration(mdp).values == pytest.approx(value, abs=1e-9)


def test_keyword_arguments_reach_the_environment():
    mdp = load('gym:FrozenLake-v1,is_slippery=false, desc=["SF", "HG"]', discount=0.5).mdp
    assert mdp.start @ value_iteration(mdp).values == pytest.approx(0.5)
    assert load("gym:FrozenLake-v1,map_name=8x8").mdp.num_states == 64


def test_a_next_state_listed_twice_with_different_rewards_is_summed():
    class OnlyTable(Counter):
        step = gymnasium.Env.step

    env = OnlyTable()
    twice = [(0.25, 6, 4.0, False), (0.5, 6, 0.0, False), (0.25, 8, 8.0, True)]
    env.P = {state: dict.fromkeys((-1, 0, 1), twice) for state in range(5, 9)}
    task = as_task(env, 0.9)
    assert value_iteration(task.mdp).values == pytest.approx(3 / (1 - 0.9 * 0.75))
    assert task.mdp.start.tolist() == [1, 0, 0, 0]
    data = collect(task, 4000)
    assert set(zip(data.next_states, data.rewards, data.terminated, strict=True)) == {
        (1, 4, False),
        (1, 0, False),
        (3, 8, True),
    }


def test_a_wrapper_that_changes_the_task_is_sampled_and_not_read_from_the_table():
    env = wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda reward: reward - 7)
    assert not hasattr(as_task(env), "mdp")
    assert collect(env, 100).rewards.max() <= -6


def test_spaces_that_do_not_start_at_zero():
    task = as_task(Counter(), 0.5)
    plan = value_iteration(collect(task, 300).empirical)
    assert plan.policy.tolist() == [2, 2, 2, -1]
    assert evaluate(task, plan.agent, 2).discounted_value == pytest.approx(1.75)


def test_a_time_limit_is_no_termination():
    data = collect(wrappers.TimeLimit(Counter(), 2), 100)
    assert not data.terminated.any()
    assert set(zip(data.states, data.next_states, strict=True)) == {(0, 1), (1, 2)}


@pytest.mark.parametrize("mode", [*AutoresetMode, None])
def test_an_autoreset_is_never_a_transition(mode):
    env = (
        SyncVectorEnv([Counter] * 3, autoreset_mode=mode) if mode else wrappers.Autoreset(Counter())
    )
    data = collect(env, 90)
    assert np.array_equal(data.next_states, data.states + 1)
    assert np.array_equal(data.terminated, data.next_states == 3)
    assert np.bincount(data.states).tolist() == [30, 30, 30]


@pytest.mark.slow
def test_one_seed_gives_one_result_across_processes():
    code = """
from vemodels.environments import collect, load
data = collect(load("gym:Blackjack-v1"), 200, seed=4)
print(data.states.tolist(), data.actions.tolist())
"""
    elsewhere = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    here, other = (collect(load("gym:Blackjack-v1"), 200, seed=seed) for seed in (4, 5))
    assert elsewhere.stdout == f"{here.states.tolist()} {here.actions.tolist()}\n"
    assert not np.array_equal(here.actions, other.actions)


@pytest.mark.slow
def test_blackjack_is_learned_from_samples_and_scored_by_rollouts(cli, monkeypatch):
    monkeypatch.setattr("vemodels.environments.evaluation._SAMPLED_STEPS", 3000)
    line = "run gym:Blackjack-v1 --loss mle --rank full --transitions 12000 --seeds 1 --json"
    (row,) = cli(line).rows
    # The best play loses about 0.045 a hand, and random play 0.39.
    assert -0.12 < row["value"] < 0
    assert row["true_model_value"] is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "Taxi-v4"])
def test_the_improvement_basis_plans_near_the_empirical_model_at_rank_ten(cli, name):
    rows = cli(f"run gym:{name} --loss ve --rank 10 --json").rows
    assert {(row["basis"], row["basis_size"]) for row in rows} == {("improvement", 3)}
    value, empirical = np.mean([(row["value"], row["empirical_value"]) for row in rows], 0)
    assert value >= 0.9 * empirical > 0


@pytest.mark.slow
def test_a_far_worse_plan_is_told_with_what_to_try(cli):
    out = cli("run gym:Taxi-v4 --loss mle --rank 10 full --seeds 1").out
    assert "far worse than the empirical model's: mle at rank 10." in out
    assert "--basis improvement" in out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run gym:Pendulum-v1 --planner dqn", "DQN needs Discrete actions"),
        ("run gym:Nothing-v0", "Gymnasium cannot make Nothing-v0"),
        ("run gym:FrozenLake-v1,slipery=false", "slipery"),
        ("solve gym:Blackjack-v1", "no exact table"),
        ("run gym:Blackjack-v1 --starts spread", "its own starts"),
        ("run gym:Acrobot-v1 --planner vi", "These do: dqn"),
        ("run gym:Acrobot-v1 --basis kmeans", "These do: improvement, networks"),
    ],
)
def test_what_cannot_work_is_refused_by_name(cli, line, cause):
    assert cause in cli(line).refusal


def test_a_table_that_does_not_sum_to_one_is_refused():
    env = Counter()
    env.P = {s: {a: [(0.5, 6, 0, False)] for a in (-1, 0, 1)} for s in range(5, 9)}
    with pytest.raises(InputError, match=r"sums to 0\.5"):
        as_task(env)


def test_the_host_loop_gives_the_compiled_loops_form_and_seeds_each_new_episode():
    copies = Task.of(gymnasium.make("CartPole-v1")).copies(2, limit=2)
    copies.reset([1, 2])
    seeds = np.arange(10, 20).reshape(5, 2)
    seen = copies.unroll(lambda now: [int(begins) for begins in now.begins], seeds)
    assert seen.actions.T.tolist() == [[1, 0, 1, 0, 1]] * 2
    assert seen.truncated.T.tolist() == [[False, True, False, True, False]] * 2
    oracle = gymnasium.make("CartPole-v1")
    starts = [[oracle.reset(seed=seed)[0] for seed in row] for row in ([1, 2], [12, 13], [16, 17])]
    np.testing.assert_array_equal(seen.observations[::2], starts)
