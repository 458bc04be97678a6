from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from vemodels import Memory, save
from vemodels.environments import TMaze
from vemodels.experiments import Results, plot_panel
from vemodels.experiments.stages import pomdps
from vemodels.experiments.summaries import compare

pytestmark = pytest.mark.slow

SMALL = "--transitions 50000 --seeds 1"
# A coin is shown in the second coordinate. A step later it is in the first, and calling it pays.
COINS = """
import gymnasium
import numpy as np

class Coins(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (3,))
    action_space = gymnasium.spaces.Discrete(2)
    discount = 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coins, self.steps = self.np_random.uniform(-1, 1, 3).astype(np.float32), 0
        return self.coins, {}

    def step(self, action):
        reward, self.steps = float(self.coins[0] * (2 * action - 1)), self.steps + 1
        self.coins = np.float32([*self.coins[1:], self.np_random.uniform(-1, 1)])
        return self.coins, reward, False, self.steps == 20, {}
"""


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("four-rooms --rank 1", "raise the rank"),
        ("t-maze --objective none --rank 2", "improve the memory"),
        ("four-rooms --rank full", "near optimal"),
        ("four-rooms --rank full --transitions 300", "collect more data"),
        ("four-rooms --rank full --basis kmeans --basis-size 3", "change the planner"),
    ],
)
def test_the_diagnosis_finds_the_one_cause(cli, line, advice):
    assert f"Advice: {advice}." in cli(f"compare {SMALL} {line}").out


def test_a_gvd_memory_makes_a_rank_two_model_plan_well(cli):
    rows = cli("compare t-maze --objective none gvd --loss ve --rank 2 --seeds 3 --json").rows
    without, with_memory = np.reshape([row["value"] for row in rows], (2, 3)).mean(1)
    assert with_memory >= 2.05
    assert without <= 1.07
    for row in rows:
        regrets = [row[f"{part}_regret"] for part in ("memory", "planner", "model")]
        assert row["value"] + sum(regrets) == pytest.approx(row["optimal_value"])
        assert min(regrets[:2]) > -1e-9
        assert row["total_discrepancy"] <= row["memory_part"] + row["model_part"] + 1e-12


def test_the_regrets_of_a_task_whose_best_memoryless_policy_is_a_coin(cli):
    """Each action pays once in its own room and moves on, unseen. A fixed choice earns ½ in all,
    a coin ½ a step, and alternating 1 a step after the first."""
    Path("rooms.POMDP").write_text(
        "discount: 0.9 states: 2 actions: 2 observations: 1 O: * uniform "
        "T: 0 0 1 0 1  T: 1 1 0 1 0  R: 0 : 0 : * : * 1  R: 1 : 1 : * : * 1"
    )
    line = f"compare rooms.POMDP --objective none --loss mle --rank full {SMALL}"
    (row,) = cli(f"{line} --json").rows
    assert (row["value"], row["optimal_value"]) == pytest.approx((0.5, 9.5))
    assert (row["memory_regret"], row["planner_regret"]) == pytest.approx((4.5, 4.5), abs=0.01)


def test_a_good_memory_is_not_blamed_for_planning_as_if_markov(cli):
    line = f"compare network --objective return --memory-states 4 --loss mle --rank full {SMALL}"
    assert "Advice: change the planner." in cli(f"{line} --out out").out
    (row,) = Results.load("out").rows
    assert 0 < row["memory_regret"] < row["planner_regret"]


def test_rows_from_before_the_planners_regret_load_and_plot(cli):
    told = cli("plot", Path(__file__).parents[2] / "stored/compare-v1", "--out", "out").out
    assert "improve the memory or the planner" in told
    assert Path("out/return-and-parts.png").is_file()


def test_each_of_four_tasks_is_drawn_in_a_row_with_its_three_memories():
    results = Results.load(Path(__file__).parents[3] / "docs/results/compare-four-rooms")
    tasks = list("abcd")
    rows = [row | {"env": task} for task in tasks for row in results.rows]
    settings = results.settings | {"env": tasks}
    results = replace(results, rows=rows, details=results.details * 4, settings=settings)
    for axes in results.figures()["return-and-parts"].axes:
        assert axes.get_title().startswith(tasks[axes.get_subplotspec().rowspan.start])


def test_full_observation_has_no_memory_part_and_clusters_have_one(cli, monkeypatch):
    monkeypatch.setattr(pomdps, "belief_bounds", lambda _: (100.0, 100.0))  # Solving is slow.
    line = f"compare four-rooms --loss mle --rank full {SMALL} --json"
    assert cli(line).rows[0]["memory_part"] < 1e-9
    line = f"compare four-rooms --loss mle --rank full --clusters 4 68 {SMALL} --json --out out"
    coarse, exact = cli(line).rows
    assert exact["memory_part"] < 1e-9 < 0.1 < coarse["memory_part"]
    assert Path("out/return-and-parts.png").exists()
    assert Path("out/discrepancy-vs-return.pdf").exists()


def test_a_memory_of_the_users_own(cli):
    pomdp = TMaze().pomdp
    # Set the bit on seeing one of the two signs at the start, and then keep it.
    updates = Memory.blank(pomdp, 2).updates.copy()
    updates[:, np.flatnonzero(pomdp.start @ pomdp.emissions)[0]] = [0, 1]
    save(Memory(updates), "sign.npz")
    (row,) = cli(f"compare t-maze --memory sign.npz --loss mle --rank full {SMALL} --json").rows
    assert (row["objective"], row["memory_states"]) == ("given", 2)
    assert row["value"] == pytest.approx(2.125764)
    refusal = cli("compare cheese --memory sign.npz").refusal
    assert "observations=5" in refusal
    assert "observations=7" in refusal
    assert "Leave --polish out" in cli("compare t-maze --memory sign.npz --polish").refusal


def test_run_adds_discrepancies_that_vanish_at_the_true_model(cli):
    low, full = cli("run catch --loss mle --rank 2 full --seeds 1 --discrepancies --json").rows
    for column in "reward_discrepancy", "sr_discrepancy":
        assert full[column] < low[column] / 5


@pytest.mark.usefixtures("no_figures")
def test_a_stepped_task_is_told_to_enlarge_the_memory_until_it_is_enough(cli):
    """Without the first coordinate the agent must remember."""
    Path("own.py").write_text(COINS)
    small = "--transitions 3000 --episodes 20 --seeds 1 --planner fvi,backups=1,hold=1"
    cli(f"compare own.py:Coins --hide 0 {small} --max-steps 500 --horizon 1 --out out")
    results = Results.load("out")
    assert results.rows[0].keys() >= {"memory", "model", "value", "value_error", "history_gain"}
    assert list(compare.summarise(results).table["advice"]) == [compare.MEMORY, compare.NEITHER]
    assert [row["value"] > 8 for row in results.rows] == [False, True]


def test_compare_steps_a_table_under_a_memory_that_is_no_machine(cli, monkeypatch):
    monkeypatch.setattr("vemodels.environments.evaluation._SAMPLED_STEPS", 300)
    monkeypatch.setattr("vemodels.experiments.commands.compare._TESTED_STEPS", 3000)
    line = "compare t-maze --memory none frames,count=2 --transitions 5000 --seeds 1 --out out"
    assert "Advice: enlarge the memory." in cli(line).out
    assert Path("out/memories-and-models.png").is_file()
    results = Results.load("out")
    drawn = plot_panel(results, "values", y="reward_gain").lines[0].get_ydata()
    assert list(drawn) == [row["reward_gain"] for row in results.rows]
    assert "need the task's table" in cli("compare four-rooms --stepped --clusters 4").refusal
    assert "is stepped" in cli("compare four-rooms --no-stepped --hide 1").refusal


@pytest.mark.parametrize(
    ("values", "gains", "advice"),
    [
        ([0, 0, 0, 9], [0.5, 0], ["memory", "memory", "model", "neither"]),
        ([0, 9, 0, 9], [0.5, 0], ["model", "neither", "model", "neither"]),
        ([0, 0, 9, 9], [0.5, 0.3], ["memory"] * 4),
    ],
    ids=["both are needed", "what is forgotten does not matter", "every memory forgets"],
)
def test_returns_decide_the_advice_where_they_can(values, gains, advice):
    pairs = pd.DataFrame({"memory": list("aabb"), "model": list("xyxy"), "value": values})
    pairs = pairs.assign(history_gain_low=np.repeat(gains, 2), reward_gain_low=0, uniform_value=0)
    pairs = pairs.assign(trusted=1, value_error=0.1, is_full_table=False, rank=[1, 8, 1, 8])
    assert [each.split()[-1] for each in compare.stepped_advice(pairs)] == advice
    swapped = compare.stepped_advice(pairs.assign(rank=[8, 1, 8, 1]))
    assert "enlarge the model" not in swapped, "The smaller model is now the better one."


def test_a_lone_model_that_cannot_be_trusted_is_to_be_enlarged():
    alone = {"memory": "a", "model": "x", "value": 0, "uniform_value": 0, "rank": 8}
    alone |= {"history_gain_low": 0, "reward_gain_low": 0, "value_error": 0.9}
    cases = [(0, False), (0, True), (1, False)]
    pairs = (pd.DataFrame([alone | {"trusted": x, "is_full_table": y}]) for x, y in cases)
    advised = [compare.stepped_advice(each)[0] for each in pairs]
    assert advised == [compare.MODEL, "collect more data", compare.NEITHER]
