"""Nothing replaces a file that vemodels did not write, and a refusal comes before the work."""

import json
import shutil
from fnmatch import fnmatch
from pathlib import Path

import pytest

import vemodels
from vemodels.environments import GridWorld, collect, write_log
from vemodels.experiments.commands import FIGURES

ROOT = Path(__file__).parents[2]
OWN_MODEL = """
from vemodels import World
class Plain(World): ...
class Model:
    def fit(self, data, loss): raise AssertionError("The work began.")
"""


@pytest.fixture
def idle(cli, monkeypatch):
    """A command line that fails the test if it begins to fit, improve or run a cell."""
    shutil.copy(ROOT / "examples" / "machine.csv", "log.csv")
    assert cli("fit log.csv --rank full --save model").status == 0
    Path("vectors.csv").write_text("obs_0,a,r,terminated\n0.5,0,1,1\n")
    Path("own.py").write_text(OWN_MODEL)
    for work in (
        "commands.fit.Fit._fit_all",
        "commands.improve.Improve._models",
        "commands.plan.Plan._in_table",
        "commands.assess.Assess._steps",
        "sweeps.grid.dispatch",
    ):
        monkeypatch.setattr(f"vemodels.experiments.{work}", lambda *_, **__: pytest.fail("It ran."))
    return cli


@pytest.mark.parametrize(
    ("line", "theirs"),
    [
        ("improve log.csv --out out", "out/results.csv"),
        ("improve log.csv --out out", "out/changes.csv"),
        ("improve log.csv --out out", "out/estimates.pdf"),
        ("improve log.csv --save out/notes", "out/notes"),
        ("fit log.csv --save out/sales.csv", "out/sales.csv"),
        ("fit vectors.csv --save out/model.npz", "out/model-trajectories.png"),
        ("plan model --out out", "out/details.json"),
        ("plan model --save out/weights.npz", "out/weights.npz"),
        ("assess model log.csv --out out", "out/settings.json"),
        ("memory log.csv --save out/notes", "out/notes"),
        ("learn catch --save out/notes", "out/notes"),
        ("run four-rooms --out out", "out/value-vs-rank.png"),
    ],
)
def test_a_command_names_the_file_and_leaves_it(idle, line, theirs):
    Path("out").mkdir()
    Path(theirs).write_text("a year's work")
    assert f"{theirs} would be replaced" in idle(line).refusal
    assert [path.read_text() for path in Path("out").iterdir()] == ["a year's work"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("improve log.csv --out out --save out", "Cannot write out"),
        ("improve log.csv --out out --save out/results.csv", "End out/results.csv in .npz"),
        ("improve log.csv --out log.csv/out", "log.csv is a file"),
        ("fit vectors.csv --model own.py:Model --save kept", "register_format"),
        ("learn cart-pole --model own.py:Model --save kept", "register_format"),
    ],
)
def test_an_impossible_output_is_refused_first(idle, line, cause):
    assert cause in idle(line).refusal


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet", "log.npz"])
def test_python_replaces_only_its_own_kind_of_file(tmp_path, name):
    path, data, memory = tmp_path / name, collect(GridWorld("..G"), 9), vemodels.Memory([[[[1.0]]]])
    for _ in range(2):
        write_log(data, path)
    with pytest.raises(vemodels.InputError, match="would be replaced"):
        vemodels.save(memory, path)
    path.write_bytes(b"")
    for _ in range(2):
        vemodels.save(memory, path)
    with pytest.raises(vemodels.InputError, match="would be replaced"):
        write_log(data, path)


def test_plot_replaces_only_its_own_figures(cli):
    shutil.copytree(ROOT / "tests" / "stored" / "improve-v1", "old")
    Path("old/estimates.png").write_text("as version 0.3 drew it")
    for line in "plot old", "plot old --out again", "plot old --out again":
        assert cli(line).status == 0
    Path("again/estimates.png").write_text("touched up by hand")
    assert "estimates.png would be replaced" in cli("plot old --out again").refusal


def test_the_names_that_are_checked_cover_every_stored_figure():
    for path in [*ROOT.glob("docs/results/*/settings.json"), *ROOT.glob("tests/*/*/settings.json")]:
        stored = json.loads(path.read_text())
        for name in stored.get("figures", ()):
            patterns = FIGURES[stored["command"]].split()
            assert any(fnmatch(Path(name).stem, each) for each in patterns), name
