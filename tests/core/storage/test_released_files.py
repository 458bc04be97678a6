"""What releases left in users' folders: PPO checkpoints half way through, and a sweep."""

import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from vemodels import InputError, VemodelsWarning
from vemodels.environments import CartPole, Network, RockSample, TMaze, tabular_dynamics
from vemodels.experiments import Results
from vemodels.experiments.commands.ppo import PPO
from vemodels.experiments.sweeps.store import CellStore
from vemodels.planners import PPOSettings, recurrent_ppo
from vemodels.planners.ppo import trainer

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[2] / "stored"
SETTINGS = PPOSettings(
    steps=512,
    hidden=4,
    copies=4,
    rollout_steps=16,
    epochs=1,
    minibatches=1,
    features=2,
    observation_discounts=True,
    standardize=True,
)
RUNS = {
    "compiled": lambda: (tabular_dynamics(TMaze(1)), "gvd"),
    "host": lambda: (gymnasium.make("Pendulum-v1", max_episode_steps=10), "rnn"),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_first_version_checkpoint_resumes_to_the_unbroken_result(tmp_path, name):
    path, reports = shutil.copy(STORED / f"ppo-{name}-v1.npz", tmp_path), []
    with pytest.warns(VemodelsWarning, match="does not record its task"):
        result = recurrent_ppo(
            *RUNS[name](),
            settings=SETTINGS,
            checkpoint=path,
            progress=lambda done, _: reports.append(done),
        )
    assert reports == [320, 384, 448, 512]
    expected = json.loads((STORED / "ppo-expected.json").read_text())[name]
    assert result.episodes.tolist() == expected["episodes"]
    np.testing.assert_allclose(result.return_sums, expected["return_sums"], rtol=1e-3)
    assert np.isnan(result.losses["critic_loss"]).tolist() == [True] * 4 + [False] * 4
    again = recurrent_ppo(*RUNS[name](), settings=SETTINGS, checkpoint=path)
    np.testing.assert_array_equal(again.losses["critic_loss"], result.losses["critic_loss"])


BUILT_IN = {
    "t-maze-v1": lambda: (TMaze(), "gvd"),
    "network-v1": lambda: (
        Network(),
        "memoryless",
    ),  # Its episodes are 256 steps old.
    "cart-pole-v1": lambda: (CartPole(distractors=2), "memoryless"),
    "t-maze-v3": lambda: (TMaze(), "gvd"),
    "rock-sample-v3": lambda: (RockSample(), "memoryless"),
}
TINY = PPOSettings(
    steps=2048, hidden=4, copies=2, rollout_steps=128, epochs=1, minibatches=1, features=2
)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_checkpoint_of_a_built_in_task_ends_as_it_did_in_its_release(tmp_path, name):
    path, reports = shutil.copy(STORED / f"ppo-{name}.npz", tmp_path), []
    expected = json.loads((STORED / "ppo-expected.json").read_text())[name]
    for _ in range(2):  # The second time, it opens the checkpoint that the first wrote.
        with warnings.catch_warnings(action="ignore", category=VemodelsWarning):
            result = recurrent_ppo(
                *BUILT_IN[name](),
                settings=TINY,
                checkpoint=path,
                progress=lambda done, _: reports.append(done),
            )
        assert reports == list(range(768, 2049, 256))
        assert result.episodes.tolist() == expected["episodes"]
        np.testing.assert_allclose(result.return_sums, expected["return_sums"], rtol=1e-3)
        bias = result.agent.params["actor"]["b"]
        np.testing.assert_allclose(bias, expected["actor_bias"], atol=1e-5)


def test_a_first_version_checkpoint_does_not_override_the_tasks_own_time_limit(tmp_path):
    path = shutil.copy(STORED / "ppo-t-maze-v1.npz", tmp_path)
    maze = gymnasium.wrappers.TimeLimit(TMaze(), 50)
    with pytest.raises(InputError, match="another task"):
        recurrent_ppo(maze, "gvd", settings=TINY, checkpoint=path)


def test_a_third_version_checkpoint_opens_with_its_losses(tmp_path):
    path = shutil.copy(STORED / "ppo-compiled-v3.npz", tmp_path)
    result = recurrent_ppo(*RUNS["compiled"](), settings=SETTINGS, checkpoint=path)
    np.testing.assert_array_equal(result.losses["critic_loss"], np.load(path)["losses"][:, 0, 0])
    assert "second_successors" in result.agent.params


def test_one_of_several_seeds_resumes_beside_their_checkpoint(tmp_path):
    path, reports = Path(shutil.copy(STORED / "ppo-seeds-v3.npz", tmp_path)), []
    for _ in range(2):  # The second time, it opens the checkpoint that the first wrote.
        result = recurrent_ppo(
            *RUNS["compiled"](),
            seed=4,
            settings=SETTINGS,
            checkpoint=path,
            progress=lambda done, _: reports.append(done),
        )
        assert reports == [320, 384, 448, 512]
        expected = [12, 3.7, 7.7, -0.2, 3.7, 4, 16, 3.8]
        np.testing.assert_allclose(result.return_sums, expected, rtol=1e-3)
    assert path.read_bytes() == (STORED / path.name).read_bytes()
    with pytest.raises(InputError, match="another seeds"):
        recurrent_ppo(*RUNS["compiled"](), settings=SETTINGS, checkpoint=path)


def test_a_released_sweep_loads_and_plots(cli):
    shutil.copytree(STORED / "sweep-v1", "old")
    assert [row["loss"] for row in Results.load("old").rows] == ["mle", "mle", "ve", "ve"]
    assert "72 ± 49" in cli("plot old").out
    assert Path("old/value-vs-rank.png").stat().st_size


def test_another_versions_cells_are_kept_and_computed_again_with_a_note(cli):
    shutil.copytree(STORED / "sweep-v1", "old")
    before = {path: path.read_bytes() for path in Path("old/cells").iterdir()}
    line = "run four-rooms --loss mle ve --rank 2 --seeds 2 --transitions 5000 --out old"
    told = cli(line).err
    assert "Ran 4 cells and reused 0" in told
    assert "4 stored cells come from vemodels 0.1.0" in told
    assert {path: path.read_bytes() for path in before} == before
    assert "stored cells come from" not in cli(line).err


def test_a_checkpoint_knows_its_task(tmp_path):
    path = shutil.copy(STORED / "ppo-compiled-v2.npz", tmp_path)
    maze, method = RUNS["compiled"]()

    def pays_double(*arguments):
        state, reward, terminated = maze.step(*arguments)
        return state, 2 * reward, terminated

    with pytest.raises(InputError, match=r"another task: they differ in .*reward"):
        recurrent_ppo(replace(maze, step=pays_double), method, settings=SETTINGS, checkpoint=path)
    result = recurrent_ppo(maze, method, settings=SETTINGS, checkpoint=path)
    expected = json.loads((STORED / "ppo-expected.json").read_text())["compiled"]
    assert result.episodes.tolist() == expected["episodes"]


def test_results_that_called_the_time_limit_max_steps_open_and_continue(cli, monkeypatch):
    old = Results.load(shutil.copytree(STORED / "ppo-v1", "old"))
    assert old.settings["time_limit"] == [old.rows[0]["time_limit"]] == [20]
    cell = PPO(**{name: values[0] for name, values in old.settings.items()})
    stored = CellStore(Path("old/cells"), "ppo", old.packages).get(cell)
    assert stored.measures["value"] == old.rows[0]["value"]
    line = "ppo t-maze --method rnn --seeds 1 --hidden 4 --copies 2 --epochs 1 --minibatches 1"

    def stop_before_training(learner, settings, seed, update):
        raise InputError(f"It continues from update {update}.")

    monkeypatch.setattr(trainer, "_draw", stop_before_training)
    ended = cli(f"{line} --time-limit 20 --steps 768 --continue-from 512 --out old")
    assert "It continues from update 2." in ended.refusal
