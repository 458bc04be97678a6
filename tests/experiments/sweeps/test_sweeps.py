import errno
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import vemodels
from vemodels.experiments import Results, presets, sweep
from vemodels.experiments.sweeps.grid import expand, find_experiment, read_config
from vemodels.experiments.sweeps.store import open_store
from vemodels.storage.files import protect, unprotect

STORED = Path(__file__).parents[3] / "docs" / "results"
GRID = """
command = "run"
env = "four-rooms"
transitions = 20000
loss = ["mle", "ve"]
rank = 10
basis_size = 40
seeds = 2
"""

OWN = """
import os, signal, time
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from helper import REWARD
from vemodels import MDP, MLELoss
from vemodels.planners import value_iteration

def log(event):
    with open(os.environ["EVENTS"], "a") as file:
        print(event, os.getpid(), file=file)

def ring():
    forward = np.roll(np.eye(5), 1, 1)
    return MDP([np.eye(5), forward], [[REWARD, 0, 0, 0, 0], [0] * 5], 0.9)

def basis(mdp, size, seed):
    log("basis")
    return np.random.default_rng(seed).normal(size=(mdp.num_states, size))

class Absolute:
    def __init__(self, basis):
        self.basis = basis

    def objective(self, empirical):
        targets = empirical.expect(self.basis)
        return lambda model: jnp.abs(model.expect(self.basis) - targets).sum()

def likelihood():
    log("fit")
    return MLELoss()

def planner(model):
    print("A user's print must not spoil --json.")
    return value_iteration(model).policy

def slow(model):
    log("plan")
    time.sleep(0.15)
    return value_iteration(model)

def broken(model, seed):
    return value_iteration(model) if seed != 1 else 1 / 0

def fatal(model, seed):
    if seed == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return value_iteration(model)
"""

RING = """
command = "run"
env = "own.py:ring"
transitions = 200
loss = "mle"
rank = "full"
"""


@pytest.fixture(autouse=True)
def users_files(cli, monkeypatch, tmp_path):
    Path("own.py").write_text(OWN)
    Path("helper.py").write_text("REWARD = 1")
    Path("events").touch()
    monkeypatch.setenv("EVENTS", str(tmp_path / "events"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("helper", None)


def config(text):
    Path("grid.toml").write_text(text)
    return "sweep grid.toml --json"


def numbers(rows):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows]


def events(kind):
    lines = (line.split() for line in Path("events").read_text().splitlines())
    return [int(process) for event, process in lines if event == kind]


def stored():
    return list(Path("out/cells").glob("*.json"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start(line, **options):
    return subprocess.Popen([sys.executable, "-m", *line.split()], **options)


@pytest.mark.slow
def test_python_flags_and_toml_give_the_same_rows(cli):
    rows = numbers(cli(config(GRID)).rows)
    assert len(rows) == 4
    alone = "run four-rooms --transitions 20000 --loss ve --rank 10 --seeds 1 --first-seed 1 --json"
    assert numbers(cli(alone).rows) == rows[-1:]
    options = {"env": "four-rooms", "transitions": 20000, "loss": ["ve", "mle"], "rank": 10}
    assert numbers(sweep("run", seed=[1, 0], **options).rows) == rows[::-1]


def test_any_command_and_any_setting_is_an_axis(cli):
    rows = cli(
        config('command = "solve"\nenv = ["catch", "own.py:ring"]\ndiscount = [0, 0.5]')
    ).rows
    assert [row["discount"] for row in rows] == [0, 0.5, 0, 0.5]
    assert rows[-1]["optimal_mean_value"] == pytest.approx(2 * (1 - 0.5**5) / (1 - 0.5) / 5)


@pytest.mark.slow
def test_users_own_parts_give_the_same_rows_on_workers_and_shared_work_is_done_once(cli):
    own = """
    command = "run"
    env = "own.py:ring"
    transitions = 200
    max_steps = 25
    loss = ["own.py:likelihood", "own.py:Absolute"]
    rank = 2
    basis = "own.py:basis"
    basis_size = [1, 2]
    planner = ["own.py:planner", "lstd"]
    seeds = 2
    """
    rows = []
    for workers in 1, 2:
        Path("events").write_text("")
        rows.append(numbers(cli(config(own), "--workers", workers).rows))
        assert (len(rows[-1]), len(events("basis")), len(events("fit"))) == (16, 4, 2)
        assert len(set(events("fit"))) == workers
    assert rows[0] == rows[1]


@pytest.mark.usefixtures("no_figures")
def test_only_new_or_changed_cells_run(cli, monkeypatch):
    def ran(text):
        return cli(config(text), "--out", "out").err.split(". Results")[0].splitlines()[-1]

    assert ran(RING + "seeds = 2") == "Ran 2 cells and reused 0"
    assert ran(RING + "seeds = 3") == "Ran 1 cells and reused 2"
    assert ran(RING + "seeds = 3\ndiscount = 0.9") == "Ran 0 cells and reused 3"
    assert ran(RING + "seeds = 3\ndiscount = 0.8") == "Ran 3 cells and reused 0"
    Path("own.py").write_text(OWN + "# edited")
    assert ran(RING + "seeds = 1") == "Ran 1 cells and reused 0"
    Path("helper.py").write_text("REWARD = 2")
    assert ran(RING + "seeds = 1") == "Ran 1 cells and reused 0"
    monkeypatch.setattr(vemodels, "__version__", "99")
    assert ran(RING + "seeds = 1") == "Ran 1 cells and reused 0"
    for path in stored():
        path.write_text(path.read_text()[:20])
    assert ran(RING + "seeds = 1") == "Ran 1 cells and reused 0"


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
@pytest.mark.usefixtures("no_figures")
def test_after_a_kill_the_same_command_finishes_the_rest(cli, stop, status):
    line = config(RING + 'planner = "own.py:slow"\nseeds = 6')
    process = start(f"vemodels {line} --out out --workers 2", stderr=subprocess.PIPE, text=True)
    wait_for(stored)
    process.send_signal(stop)
    # This returns only once the workers, which hold the pipe too, have gone.
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == status
    kept = len(stored())
    assert 0 < kept < 6
    resumed = cli(line, "--out", "out")
    assert f"reused {kept}" in resumed.err
    assert numbers(resumed.rows) == numbers(cli(line).rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planner", "workers", "cause"), [("broken", 1, "ZeroDivisionError"), ("fatal", 2, "died")]
)
@pytest.mark.usefixtures("no_figures")
def test_a_failed_cell_is_reported_and_the_others_go_on(cli, planner, workers, cause):
    line = config(RING + f'planner = "own.py:{planner}"\nseeds = 4')
    ended = cli(line, "--out", "out", "--workers", workers)
    assert ended.status == 1
    assert cause in ended.err
    assert "in seed=1" in ended.err
    assert [row["seed"] for row in Results.load("out").rows] == [0, 2, 3]


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_full_disk_corrupts_nothing(cli, monkeypatch):
    rows = cli(config(RING + "seeds = 2"), "--out", "out").rows

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        ended = cli(config(RING + "seeds = 3"), "--out", "out")
    assert ended.status == 1
    assert "No space left" in ended.err
    assert Results.load("out").rows == rows
    assert not list(Path("out").rglob("*.part"))
    assert cli(config(RING + "seeds = 3"), "--out", "out").rows[:2] == rows


def test_a_second_sweep_in_one_folder_is_refused(cli):
    with open_store(Path("out"), "run", {}):
        assert "Another run is writing" in cli(config(RING), "--out", "out").refusal


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RING + "basis_sise = 3", "Did you mean 'basis_size'"),
        (RING + "basis_size = [3, 0]", "basis_size must be a whole number of at least 1"),
        (RING + 'basis_size = "many"', "basis_size must be a whole number, not 'many'"),
        (RING + "basis_size = true", "basis_size must be a whole number"),
        (RING + "basis_size = []", "empty list"),
        (RING + "seeds = [1, 2]", "To list them, use seed"),
        (RING + "workers = 2", "Pass --workers"),
        (RING + 'protocol = "slow"', "'fast' or 'paper'"),
        (RING + "basis_size = ", "not TOML"),
        ('env = "catch"', "must name one command"),
        ('command = "runs"', "Did you mean 'run'"),
        ('command = "run"', "Name the task"),
    ],
)
def test_a_bad_config_is_refused_before_any_work(cli, text, cause):
    assert cause in cli(config(text), "--out", "out").refusal
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in presets.available() if not (STORED / x).exists()])
def test_every_preset_is_a_valid_grid(name):
    """tests/test_docs.py holds those with stored results to their rows."""
    command, options = read_config(presets.find(name))
    if name == "ppo-paper-sweep":  # Its thousands of cells take seconds to resolve.
        options |= {"first_lambda": 0.1, "second_lambda": 0.5}
    assert len(expand(find_experiment(command), options)) > 1
    assert presets.describe(name).endswith(".")


@pytest.mark.slow
def test_figures_runs_a_preset_into_its_own_folder(cli, monkeypatch):
    Path("tiny.toml").write_text("# A tiny one." + RING)
    monkeypatch.setattr(presets, "available", lambda: {"tiny": Path("tiny.toml")})
    rows = cli("figures tiny --out out --seeds 2 --workers 1 --json").rows
    assert Results.load("out/tiny").rows == rows
    Path("out/tiny/value-vs-rank.pdf").unlink()
    assert cli("plot out").status == 0
    assert Path("out/tiny/value-vs-rank.pdf").exists()


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@A1", "\t=1", " =1", "'=1", "-1+1"])
def test_text_that_a_spreadsheet_would_run_stays_text(text):
    assert protect(text) == "'" + text
    assert unprotect(protect(text)) == text


@pytest.mark.parametrize("text", ["-1", "-2.5e-3", "007", "a=b", "'quoted'"])
def test_harmless_text_is_written_as_it_is(text):
    assert protect(text) == unprotect(text) == text


@pytest.mark.slow
def test_a_dask_cluster_with_no_shared_files_survives_losing_a_worker(cli, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    local = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    (tmp_path / "node").mkdir()
    line = config(RING + 'planner = "own.py:slow"\nseeds = 8')
    with ExitStack() as stack:

        def launch(line, **options):
            process = stack.enter_context(start(line, **options))
            stack.callback(process.kill)
            return process

        launch(f"dask scheduler --port {port} {local}", cwd="node")
        workers = [
            launch(f"dask worker {address} --nthreads 1 --no-nanny {local}", cwd="node")
            for _ in range(2)
        ]
        client = launch(f"vemodels {line} --out out --scheduler {address}")
        wait_for(lambda: workers[0].pid in events("plan"))
        workers[0].kill()
        assert len(stored()) < 8
        assert client.wait(120) == 0
    assert workers[1].pid in events("plan")
    assert numbers(Results.load("out").rows) == numbers(cli(line).rows)
