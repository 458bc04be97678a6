"""`plan --save`, `--keep` and `evaluate`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import vemodels
from vemodels.environments import read_log
from vemodels.experiments import Results, plot_rollouts
from vemodels.experiments.summaries.run import summarise

ROOT = Path(__file__).parents[3]
QUICK = "backups=25,width=16,learning_rate=0.02"
KEPT = {
    "run": "run four-rooms --loss mle --rank 4 --transitions 5000 --max-steps 50",
    "memory": "memory t-maze --objective gvd --memory-states 2 --restarts 1 --rounds 1",
    "compare": "compare t-maze --objective none --loss mle --rank full --transitions 2000",
}


@pytest.mark.slow
@pytest.mark.parametrize("command", KEPT)
@pytest.mark.usefixtures("no_figures")
def test_a_kept_policy_earns_its_rows_exact_value(cli, command):
    (row,) = cli(f"{KEPT[command]} --seeds 1 --keep --out out --json").rows
    (scored,) = cli(f"evaluate out/{row['policy_file']} {row['env']} --episodes 3 --json").rows
    assert scored["discounted_value"] == pytest.approx(row.get("start_value", row["value"]))
    if command != "memory":
        assert vemodels.load(Path("out", row["model_file"])).rank == row["rank"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_stored_cell_runs_again_only_where_its_files_are_wanted_and_missing(cli):
    line = f"{KEPT['run']} --seeds 2 --out out --json"
    assert "policy_file" not in cli(line).rows[0]
    kept = cli(f"{line} --keep")
    assert "Ran 2 cells" in kept.err
    Path("out", kept.rows[1]["model_file"]).unlink()
    assert "Ran 1 cells and reused 1" in cli(f"{line} --keep").err
    assert "Ran 0 cells" in cli(line).err
    assert len(list(Path("out").glob("*/*.npz"))) == 4
    assert "--out DIR" in cli(f"{KEPT['run']} --keep").refusal


@pytest.mark.slow
def test_the_floor_is_the_uniform_policy_scored_as_value_is(cli):
    (row,), (exact,) = (
        cli(f"{each} --json").rows for each in (KEPT["run"] + " --seeds 1", "solve four-rooms")
    )
    assert row["uniform_value"] == pytest.approx(exact["uniform_mean_value"])


@pytest.mark.parametrize(("floor", "wins"), [(5, 1), (30, 0)])
def test_no_loss_wins_where_both_are_no_better_than_random(floor, wins):
    rows = [
        {"env": "catch", "loss": loss, "rank": 2, "seed": seed}
        | {"value": value + seed, "uniform_value": floor}
        for loss, value in (("mle", 10), ("ve", 20))
        for seed in range(3)
    ]
    told = " ".join(summarise(Results("run", rows, [{}] * 6, {"rank": [2]}, {})).remarks)
    assert f"above 0 in {wins} of 1" in told
    assert ("neither wins" in told) != wins


def test_a_table_is_saved_in_the_logs_own_labels(cli):
    shutil.copy(ROOT / "tests/stored/full-rank-v1.npz", "model.npz")
    rows = cli("plan model.npz --save policy.npz --json").rows
    player = vemodels.load("policy.npz").player()
    assert [player(row["state"]) for row in rows] == [row["action"] for row in rows]
    with pytest.raises(vemodels.InputError, match="no action"):
        player("melted")
    assert "overwrite" in cli("plan model.npz --save model.npz").refusal
    assert "plan MODEL --save" in cli("evaluate model.npz tiger").refusal
    assert "68 observations" in cli("evaluate policy.npz four-rooms").refusal


@pytest.mark.slow
@pytest.mark.usefixtures("texts_inside")
def test_a_log_of_vectors_becomes_a_policy_with_no_task(cli):
    """Heating raises the temperature and cooling lowers it. 0 is the best, in any weather."""
    random = np.random.default_rng(0)
    actions = random.choice(["heat", "cool"], (100, 20))
    after = np.cumsum(np.where(actions == "heat", 0.25, -0.25), 1) + random.normal(size=(100, 1))
    before = after - np.where(actions == "heat", 0.25, -0.25)
    weather = np.repeat(random.normal(size=(100, 1)), 20, 1)
    columns = {"heat": before, "weather": weather, "action": actions, "reward": -(after**2)}
    columns |= {"next_heat": after, "next_weather": weather}
    pd.DataFrame({k: v.ravel() for k, v in columns.items()}).to_csv("log.csv", index=False)
    fit = "fit log.csv --columns state=heat,weather --rank full --discount 0.5"
    fit += " --max-steps 1000 --save"
    (row,) = cli(f"{fit} model.npz --json").rows
    assert list(row["importances"]) == ["heat", "weather"]
    assert row["importances"]["weather"] < 0.05
    assert row["held_out_state_error"] < row["held_out_rollout_error"] < 0.05
    assert row["horizon"] == 10
    assert Path("model-trajectories.png").stat().st_size
    log = read_log("log.csv", columns={"state": "heat,weather"})
    axes = plot_rollouts(vemodels.load("model.npz"), log, 0, Figure().add_subplot())
    logged, predicted = (axes.lines[first].get_ydata() for first in (0, 4))
    np.testing.assert_allclose(logged[1:], after[0], atol=1e-6)
    np.testing.assert_allclose(predicted[:5], logged[:5], atol=0.1)
    (row,) = cli(f"plan model.npz --planner search,{QUICK} --save policy.npz --json").rows
    player = vemodels.load("policy.npz").player()
    assert (player([-1.0, 0.0]), player([1.0, 0.0])) == ("heat", "cool")
    assert row["predicted_value"] < 0

    assert re.search(r"heat +1\.0000", cli(f"{fit} private.npz --kept-states 0").out)
    assert np.load("private.npz")["logged.states"].size == 0
    assert "holds no logged states" in cli("plan private.npz").refusal


def test_a_released_model_must_be_refitted_to_plan_alone(cli):
    shutil.copy(ROOT / "tests/stored/neural-v1.npz", "old.npz")
    assert "Refit it" in cli("plan old.npz").refusal
    assert "4 coordinates" in cli("plan old.npz --env gym:CartPole-v1").refusal


@pytest.mark.slow
def test_a_released_model_still_teaches_dqn(cli):
    shutil.copy(ROOT / "tests/stored/neural-v1.npz", "old.npz")
    (row,) = cli("plan old.npz --env cart-pole --dqn-steps 8192 --json").rows
    assert 0 < row["value"] < 1000


def test_your_own_function_is_a_policy(cli):
    Path("mine.py").write_text("def lean(seen):\n    return int(seen[2] + seen[3] > 0)\n")
    (row,) = cli("evaluate mine.py:lean gym:CartPole-v1,max_episode_steps=60 --json").rows
    assert (row["episodes"], row["mean_return"], row["interval"]) == (100, 60, 0)
    assert row["discounted_value"] == pytest.approx((1 - 0.99**60) / 0.01)
    assert 15 < row["uniform_return"] < 30
