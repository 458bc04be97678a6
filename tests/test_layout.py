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
    """`module` is named from within `vemodels`, as in "gvd.values"."""
    home = module.partition(".")[0]
    if home == folder or folder == "experiments":
        return True
    if folder == "environments":
        return module.startswith(RECORDS)
    return home not in PACKAGES or (folder == "planners" and module in PROTOCOL)


def imports(source, *, typing=True):
    """Each import of ours, wherever it stands in the file."""
    tree = ast.parse(source)
    if not typing:
        tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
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
    """`sources` is the text of each module by its name. Imports for annotations alone do not count.

    A command's settings may import its work inside `execute`, so that `--help` loads no JAX.
    """
    graph = {name: set(imports(source, typing=False)) for name, source in sources.items()}
    for name, imported in graph.items():
        if name.startswith("experiments.commands.") and name.endswith(".settings"):
            imported.discard(name.removesuffix("settings") + "measuring")
    TopologicalSorter(graph).prepare()


def test_no_import_cycle_hides_in_a_function():
    sources = {}
    for folder in "vemodels", *PACKAGES:
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.resolve().relative_to(ROOT.resolve()).with_suffix("").parts
            name = ".".join(parts).removeprefix("vemodels.").removesuffix(".__init__")
            sources[name] = path.read_text()
    assert "planners.ppo.trainer" in sources
    check_no_cycle(sources)


def test_a_cycle_is_seen_unless_it_is_only_for_annotations():
    sources = {"a": "from vemodels.b import late", "b": "def late():\n    import vemodels.a"}
    with pytest.raises(CycleError):
        check_no_cycle(sources)
    check_no_cycle(sources | {"b": "if TYPE_CHECKING:\n    import vemodels.a"})


def test_compiled_work_enters_by_the_one_door_that_guards_the_memory_regions():
    paths = [path for folder in ("vemodels", *PACKAGES) for path in (ROOT / folder).rglob("*.py")]
    bypassing = {path.name for path in paths if "with jax.enable_x64" in path.read_text()}
    assert bypassing == set(), "Use compiling.float32() or compiling.float64()."
