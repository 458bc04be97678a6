"""Holds the imports to the table in docs/architecture.md."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("environments", "planners", "experiments")

# The records, with the checks and plumbing that they rest on. Nothing that learns or plans.
RECORDS = "records", "interfaces", "errors", "_support", "storage.npz", "storage.files"
RECORDS += "memories.kinds", "memories.recall", "storage.archive"
# Stepping a task, with no knowledge of which task it is.
PROTOCOL = (
    "environments.interfaces",
    "environments.gym.copies",
    "environments.gym.spaces",
    "environments.gym.stepping",
    "environments.wrappers.hidden_coordinates",
)


def may_import(folder, module):
    """`module` is named from within `vemodels`, as in "gvd.values"."""
    home = module.partition(".")[0]
    if home == folder or folder == "experiments":
        return True
    if folder == "environments":
        return module.startswith(RECORDS)
    return home not in PACKAGES or (folder == "planners" and module.startswith(PROTOCOL))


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
