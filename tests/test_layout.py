"""Holds the imports to the table in docs/architecture.md, and refuses cycles among them."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("environments", "planners", "experiments")

# The records, with the checks and plumbing that they rest on. Nothing that learns or plans.
RECORDS = "data", "tabular", "interfaces", "errors", "_support", "storage", "memories"
# Stepping a task, with no knowledge of which task it is.
PROTOCOL = (
    "environments.task",
    "environments.rollout",
    "environments.dynamics",
    "environments.gym.copies",
    "environments.gym.spaces",
    "environments.wrappers.hidden_coordinates",
)


def may_import(folder, module):
    """`module` is named from within `vemodels`, as in "gvd.sampled"."""
    home = module.partition(".")[0]
    if home == folder or folder == "experiments":
        return True
    if folder == "environments":
        return module.startswith(RECORDS)
    return home not in PACKAGES or (folder == "planners" and module in PROTOCOL)


def imports(source):
    """Each import of ours, wherever it stands in the file."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            is_package = (ROOT / node.module.replace(".", "/")).is_dir()
            names = [f"{node.module}.{a.name}" if is_package else node.module for a in node.names]
        else:
            continue
        yield from (n.removeprefix("vemodels.") for n in names if n.startswith("vemodels."))


@pytest.mark.parametrize("folder", ["vemodels", "environments", "planners"])
def test_imports_point_one_way(folder):
    # `python -m vemodels` is the command line. Links lead to the other three folders.
    paths = [
        path
        for path in (ROOT / folder).rglob("*.py")
        if path.name != "__main__.py" and path.resolve().is_relative_to((ROOT / folder).resolve())
    ]
    found = [(path.name, module) for path in paths for module in imports(path.read_text())]
    assert found
    assert [(name, module) for name, module in found if not may_import(folder, module)] == []


@pytest.mark.parametrize(
    ("folder", "source"),
    [
        ("vemodels", "def late():\n    from vemodels import planners"),
        ("environments", "from vemodels.models.low_rank.model import LowRankModel"),
        ("planners", "import vemodels.environments.tasks.catch"),
        ("planners", "from vemodels.experiments import sweep"),
    ],
)
def test_a_wrong_import_is_seen(folder, source):
    (module,) = imports(source)
    assert not may_import(folder, module)


def check_no_cycle(sources):
    """`sources` is the text of each module by its name. Imports for annotations count too."""
    graph = {name: set(imports(source)) for name, source in sources.items()}
    TopologicalSorter(graph).prepare()


def test_no_imports_form_a_cycle():
    sources = {}
    for folder in "vemodels", *PACKAGES:
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.resolve().relative_to(ROOT.resolve()).with_suffix("").parts
            name = ".".join(parts).removeprefix("vemodels.").removesuffix(".__init__")
            sources[name] = path.read_text()
    assert "planners.ppo.trainer" in sources
    check_no_cycle(sources)


@pytest.mark.parametrize("place", ["def late():", "if TYPE_CHECKING:"])
def test_a_cycle_is_seen_wherever_it_hides(place):
    with pytest.raises(CycleError):
        check_no_cycle({"a": "from vemodels.b import late", "b": f"{place} import vemodels.a"})


def test_compiled_work_enters_by_the_one_door_that_guards_the_memory_regions():
    paths = [path for folder in ("vemodels", *PACKAGES) for path in (ROOT / folder).rglob("*.py")]
    bypassing = {path.name for path in paths if "with jax.enable_x64" in path.read_text()}
    assert bypassing == set(), "Use compiling.float32() or compiling.float64()."
