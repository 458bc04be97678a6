"""Tracking the modules that a user's file imports, so that it gets its own, current versions."""

import ast
import sys
from collections.abc import Iterator
from importlib import invalidate_caches
from pathlib import Path

_searched: list[str] = []  # The folders that we put on sys.path, the latest first.
_as_first_read: dict[Path, bytes] = {}


def search(folder: Path) -> None:
    """Import from `folder` after what is installed, and before the user's other folders."""
    place = str(folder)
    if place in sys.path and (place not in _searched or place == _searched[0]):
        return
    others = [other for other in _searched if other != place and other in sys.path]
    _searched[:] = place, *others
    sys.path[:] = [*(entry for entry in sys.path if entry not in _searched), *_searched]
    invalidate_caches()
    own = {path.name.removesuffix(".py") for path in folder.iterdir()}
    rivals = {Path(other, name) for other in others for name in own}
    files = {str(file) for rival in rivals for file in (f"{rival}.py", rival / "__init__.py")}
    _forget({name for name in own if _file_of(name) in files})


def with_imports(script: Path, folder: Path) -> dict[Path, bytes]:
    """A script, and the modules in `folder` that it imports, directly or through each other."""
    files: dict[Path, bytes] = {}
    waiting = [script]
    while waiting:
        path = waiting.pop()
        if path not in files and path.is_relative_to(folder) and path.is_file():
            files[path] = path.read_bytes()
            _as_first_read.setdefault(path, files[path])
            waiting += _possible_imports(path, files[path], folder)
    return files


def forget_edited() -> None:
    """If a file that `with_imports` read has changed, have Python import them all afresh."""
    if all(path.is_file() and path.read_bytes() == old for path, old in _as_first_read.items()):
        return
    files = set(map(str, _as_first_read))
    _as_first_read.clear()
    invalidate_caches()
    _forget({name.partition(".")[0] for name in list(sys.modules) if _file_of(name) in files})


def _possible_imports(path: Path, source: bytes, folder: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            place = path.parents[level - 1] if level else folder
            for part in filter(None, f"{module}.{alias.name}".split(".")):
                if (place := place / part) == folder / "vemodels":
                    break
                yield from (place.with_suffix(".py"), place / "__init__.py")


def _file_of(name: str) -> str | None:
    # getattr would trigger the import of a module that loads lazily.
    return getattr(sys.modules.get(name), "__dict__", {}).get("__file__")


def _forget(packages: set[str]) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] in packages - {"__main__", "vemodels"}:
            del sys.modules[name]
