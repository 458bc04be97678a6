"""Runs the examples in the docstrings."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
MODULES = sorted(
    "vemodels." + ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("vemodels.")
    for folder in ("vemodels", "environments", "planners", "experiments")
    for path in (ROOT / folder).rglob("*.py")
    if path.resolve() == path and ">>> " in path.read_text()
)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(import_module(name), optionflags=doctest.ELLIPSIS)
    assert tried > 0
    assert failed == 0
