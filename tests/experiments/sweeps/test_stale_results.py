"""No row or figure may outlive the files and the grid that it came from."""

import sys
from pathlib import Path

import pytest

from vemodels.experiments import sweep
from vemodels.experiments.commands.discrepancy import Discrepancy
from vemodels.experiments.sweeps.inputs import inputs_of

TASK = """
from vemodels import MDP
{imports}

def task():
    return MDP([[[1.0]]], [[REWARD]], 0.5)
"""


@pytest.fixture(autouse=True)
def own_imports(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__spec__", "")):
            del sys.modules[name]


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def value(env):
    options = {"loss": "mle", "rank": "full", "transitions": 5, "discount": 0.5}
    (row,) = sweep("run", env=env, seeds=1, out="out", **options).rows
    return pytest.approx(row["value"])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["mine.py:task", "mine:task"])
@pytest.mark.parametrize(
    ("helper", "imports"),
    [
        ("prize.py", "from prize import REWARD"),
        ("no_init/prize.py", "from no_init import prize\nREWARD = prize.REWARD"),
    ],
)
@pytest.mark.usefixtures("no_figures")
def test_an_edited_helper_is_read_again(env, helper, imports):
    write("mine.py", TASK.format(imports=imports))
    for reward in 1, 10:
        write(helper, f"REWARD = {reward}")
        assert value(env) == 2 * reward


@pytest.mark.slow
def test_a_minari_log_is_watched_under_either_of_its_folders(tmp_path):
    (tmp_path / "data").mkdir()
    (file := tmp_path / "data" / "main_data.hdf5").write_bytes(b"steps")
    for folder in tmp_path, tmp_path / "data":
        assert inputs_of(Discrepancy(str(folder)))["env"].files == {file: b"steps"}


@pytest.mark.usefixtures("no_figures")
def test_each_folder_has_its_own_helper():
    for folder, reward in ("a", 1), ("b", 10):
        write(f"{folder}/mine.py", TASK.format(imports="from prize import REWARD"))
        write(f"{folder}/prize.py", f"REWARD = {reward}")
    assert [value(f"{folder}/mine.py:task") for folder in "aba"] == [2, 20, 2]


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.usefixtures("no_figures")
def test_a_module_that_registers_a_gymnasium_task_is_tracked():
    register = """
import gymnasium
from vemodels.environments import TabularEnv
gymnasium.register("Mine-v0", lambda: TabularEnv(task()))
"""
    for reward in 1, 10:
        write("registers.py", TASK.format(imports=f"REWARD = {reward}") + register)
        assert value("gym:registers:Mine-v0") == 2 * reward


def test_an_edit_during_a_run_stores_nothing(cli):
    write("mine.py", "def plan(model):\n    open(__file__, 'a').write('#')\n    return [0] * 68")
    line = "run four-rooms --planner mine.py:plan --rank full --transitions 99 --out out"
    assert "mine.py changed while the cells were running" in cli(line).refusal
    assert not list(Path("out/cells").glob("*.json"))


@pytest.mark.slow
def test_a_folder_keeps_to_one_command_and_its_latest_figures(cli):
    line = "run four-rooms --loss mle --rank full --transitions 99 --seeds 1 --out out"
    assert cli(f"{line} --other-goals 1").status == 0
    Path("out/other-goals.png").rename("out/kept.png")
    assert cli(line).status == 0
    assert Path("out/kept.png").exists()
    assert not Path("out/other-goals.pdf").exists()
    assert "holds the results of `run`" in cli("solve catch --out out").refusal

    write("theirs/settings.json", '{"theme": "dark"}')
    assert "settings.json would be replaced" in cli("solve catch --out theirs").refusal
