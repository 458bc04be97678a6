"""Losses and tasks by name, with their arguments, in every command that takes one."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from vemodels import VELoss, improvement_basis
from vemodels.environments import FourRooms, collect
from vemodels.experiments import Results, sweep
from vemodels.experiments.commands.memory import LearnMemory
from vemodels.experiments.commands.run import Run
from vemodels.experiments.sweeps.grid import expand
from vemodels.planners import value_iteration

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = "--rank 2 --seeds 1 --transitions 20000 --json"


@pytest.mark.slow
def test_every_command_takes_a_loss_with_keys_in_any_spelling(cli):
    loss = "Proper_VE,order=2,policies=8"
    grid = 'command = "run"\nenv = "four-rooms"\nrank = 2\nseeds = 1\ntransitions = 20000'
    Path("grid.toml").write_text(f'{grid}\nloss = "{loss}"')
    (run,) = cli(f"run four-rooms --loss {loss} {SMALL}").rows
    (swept,) = cli("sweep grid.toml --json").rows
    (compared,) = cli(f"compare four-rooms --loss {loss} {SMALL}").rows
    (fitted,) = cli("fit", EXAMPLES / "machine.csv", "--loss", loss, "--rank", 2, "--json").rows
    usual = loss.replace("Proper_VE", "proper-ve")
    assert [row["loss"] for row in (run, swept, compared, fitted)] == [usual] * 4
    assert run["value"] == swept["value"] > run["uniform_value"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run catch --loss value-gradient", "These do: mle, ve, iterated-ve, proper-ve."),
        ("compare t-maze --loss value-gradient", "does not fit a tabular model"),
        ("run cart-pole --loss proper-ve", "These do: mle, gaussian, ve, iterated-ve,"),
        ("fit machine.csv --loss value-gradient", "does not fit a tabular"),
        ("run catch --loss proper-ve,ordr=2", "Did you mean 'order'?"),
        ("run catch --loss proper-ve,2", "key=value"),
        ("run catch --loss mle,order=2", "takes no arguments"),
        ("run catch --loss proper-ve,order=0", "order must be"),
        ("run catch --loss mine.py", "as in mine.py:object"),
        ("solve mine.py", "as in mine.py:object"),
        ("solve t-maze,corridor=-1", "corridor must be"),
        ("run cart-pole --other-goals 3", "no exact table"),
    ],
)
def test_what_cannot_work_is_refused(cli, line, message):
    shutil.copy(EXAMPLES / "machine.csv", ".")
    assert message in cli(line).refusal


@pytest.mark.slow
def test_arguments_reach_tasks_and_the_users_own_parts(cli):
    assert cli("solve T-Maze,corridor=7 --json").rows[0]["states"] == 19
    Path("mine.py").write_text(
        "import numpy as np\ndef few(mdp, size): return np.eye(mdp.num_states)[:, :size]"
    )
    (row,) = cli(f"run catch --loss ve --basis mine.py:few,size=3 {SMALL}").rows
    assert row["basis_size"] == 3


@pytest.mark.slow
def test_a_model_for_one_reward_gives_up_the_other_goals(cli):
    line = "run four-rooms --loss iterated-ve --rank 2 full --other-goals 100 --seeds 1"
    small, full = cli(f"{line} --json --out out").rows
    assert small["value"] == pytest.approx(full["value"])
    assert full["other_goals_value"] == pytest.approx(full["other_goals_optimal"], rel=0.01)
    assert small["other_goals_value"] < full["other_goals_value"] / 2
    assert Path("out/other-goals.png").exists()

    # The optimum, from a map drawn anew for each of the other 67 goals.
    from vemodels.environments import GridWorld

    drawing = (EXAMPLES / "rooms.map").read_text()
    blank = drawing.replace("G", ".")
    maps = [blank[:i] + "G" + blank[i + 1 :] for i, cell in enumerate(drawing) if cell == "."]
    optima = [value_iteration(GridWorld(each).mdp).values.mean() for each in maps]
    assert full["other_goals_optimal"] == pytest.approx(np.mean(optima))


def test_a_basis_with_arguments_keeps_its_defaults():
    def resolved(basis, **options):
        cell = expand(Run, {"env": "four-rooms", "basis": basis, **options})[0]
        return cell.basis_size, cell.basis_source, cell.planner

    assert resolved("improvement,size=3") == (3, "empirical", "vi")
    assert resolved("kmeans,size=9", basis_size=[4, 5]) == (9, None, "lstd")
    assert resolved("improvement", basis_source=True) == (3, "true", "vi")


@pytest.mark.slow
def test_a_setting_that_no_cell_uses_is_named(cli):
    np.save("basis.npy", np.eye(68)[:, :3])
    ended = cli(
        f"run four-rooms --loss ve --basis basis.npy --basis-size 7 8 --dqn-steps 9 {SMALL}"
    )
    assert [row["basis_size"] for row in ended.rows] == [3]
    assert "no effect on any cell: basis_size, dqn_steps." in ended.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("model.to_latent.sum(0)", 2, "one number, not an array of shape (2, 68)"),
        ("None", 2, "one number, not None. This is the cell rank=2."),
        ("0 * model.to_latent.sum() + 1", 0, "The loss never changed."),
    ],
)
def test_a_mistake_in_the_users_loss_is_named(cli, body, status, message):
    Path("mine.py").write_text(
        f"class Loss:\n  def objective(self, _): return lambda model: {body}"
    )
    ended = cli("run four-rooms --loss mine.py:Loss --rank 2 3 --seeds 1 --transitions 999")
    assert ended.status == status
    assert message in ended.err


@pytest.mark.parametrize("protocol", ["fast", "paper"])
@pytest.mark.parametrize(
    ("record", "env", "setting", "bare", "keys"),
    [
        (Run, "four-rooms", "planner", "lstd", "iterations=40"),
        (Run, "four-rooms", "basis", "kmeans", "size=50"),
        (Run, "cart-pole", "basis", "networks", "count=5"),
        (Run, "cart-pole", "planner", "dqn", "epsilon=0.05"),
        (Run, "cart-pole", "env", "cart-pole", "distractors=0"),
        (LearnMemory, "t-maze", "env", "t-maze", "corridor=5"),
    ],
)
def test_a_default_spelled_out_changes_nothing(record, env, setting, bare, keys, protocol):
    plain, spelled = (
        record(**{"env": env, "protocol": protocol, setting: name}).resolve()
        for name in (bare, f"{bare},{keys}")
    )
    assert replace(spelled, **{setting: bare}) == plain


def test_a_key_changes_that_key_alone():
    line = {"env": "four-rooms", "protocol": "paper", "loss": "mle", "rank": "full", "seeds": 1}
    named, flagged, usual = (
        sweep("run", transitions=20_000, **line, **more).rows[0]
        for more in (
            {"planner": "lstd,iterations=1"},
            {"planner": "lstd", "lstd_iterations": 1},
            {"planner": "lstd"},
        )
    )
    assert (named["lstd_iterations"], named["lstd_samples"]) == (1, 10_000)
    assert named["value"] == flagged["value"] != usual["value"]


@pytest.mark.slow
def test_sweep_takes_objects_where_it_takes_names(tmp_path):
    small = {"rank": 2, "seeds": 1, "transitions": 20_000}
    named = sweep("run", env="four-rooms", loss="ve", basis="improvement", **small).rows[0]
    basis = improvement_basis(collect(FourRooms(), 20_000).empirical)
    objects = {"env": FourRooms(), "planner": value_iteration, "out": tmp_path}
    objects["loss"] = [VELoss(basis), VELoss(basis[:, :1] * 0)]
    results = sweep("run", **objects, **small)
    assert [row["loss"] for row in results.rows] == ["VELoss", "VELoss 2"]
    assert results.rows[0]["value"] == named["value"] != results.rows[1]["value"]
    assert Results.load(tmp_path).rows[0]["planner"] == "value_iteration"
    assert sweep("run", **objects, **small).reused == 0
    assert (
        sweep("run", env="four-rooms", loss="ve", basis=basis, **small).rows[0]["basis_size"] == 3
    )
