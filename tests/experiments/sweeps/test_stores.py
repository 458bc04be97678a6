"""Stored work that is damaged, or that was computed elsewhere."""

import subprocess
import sys
from pathlib import Path

import jax
import pytest

from vemodels.experiments import sweep
from vemodels.experiments.commands.ppo import PPO
from vemodels.experiments.sweeps.inputs import package_versions
from vemodels.experiments.sweeps.store import CellStore

RUN = "run catch --loss mle --rank full --seeds 3 --transitions 2000 --out out"


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_damaged_checkpoint_is_set_aside_and_its_cell_runs_again(cli):
    cell = PPO("t-maze", method="memoryless", steps=2048).resolve()
    checkpoint = CellStore(Path("out/cells"), "ppo", package_versions()).checkpoint(cell)
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_bytes(b"PK half a file")
    ended = cli("ppo t-maze --method memoryless --steps 2048 --seeds 1 --out out --json")
    assert len(ended.rows) == 1
    assert "set aside" in ended.err
    assert checkpoint.with_suffix(".damaged").read_bytes() == b"PK half a file"


@pytest.mark.usefixtures("no_figures")
def test_plot_says_how_many_rows_are_lost(cli):
    cli(RUN)
    table = Path("out/results.csv")
    table.write_text("\n".join(table.read_text().splitlines()[:-2]))
    assert "lost 2 rows" in cli("plot out").refusal


def test_figures_may_go_to_a_new_folder(tmp_path):
    drawn = sweep("discrepancy", env="t-maze").plot(tmp_path / "new" / "folder")
    assert drawn[0].stat().st_size


@pytest.mark.usefixtures("no_figures")
def test_another_backends_cells_are_not_reused(cli, monkeypatch):
    assert "mujoco" in package_versions()
    cli(RUN)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    told = cli(RUN).err
    assert "reused 0" in told
    assert "3 stored cells come from backend cpu" in told


@pytest.mark.slow
def test_a_scripts_workers_have_one_thread_and_claim_no_gpu_memory(cli, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "2")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    Path("script.py").write_text("""
import os, numpy, threadpoolctl
from vemodels.experiments import sweep

def planner(model):
    assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    return model.rewards.argmax(0)

if __name__ == "__main__":
    small = dict(loss="mle", rank="full", seeds=1, transitions=9999)
    print(sweep("run", env="four-rooms", planner=planner, workers=2, **small).failures)
""")
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "()\n"
