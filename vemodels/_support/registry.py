"""Finding an object by name: one of a catalog's, or a user's `module:object` or `file.py:object`.

Keyword arguments may follow any name, as in `mine.py:Loss,scale=2`. Nothing is imported until it is
chosen. The modules that a user's file imports are tracked, so that it gets their current versions.
"""

import ast
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import partial
from importlib import import_module, invalidate_caches
from itertools import chain, count
from pathlib import Path
from types import ModuleType
from typing import Any, Literal
from uuid import uuid4

from vemodels.errors import InputError, unknown

ModelKind = Literal["tabular", "neural", "latent", "none", "own"]
"""A user's own model is "own". It may be given any part that a neural or latent model takes."""
HINT = "your own as module:object or file.py:object"
_REFERENCE = re.compile(r"(?P<home>.+\.py|[\w.]+):(?P<name>[^\W\d][\w.]*(\s*,.*)?)")
_BEFORE_KEYWORD = re.compile(r"\s*,\s*(?=\w+\s*=)")
_searched: list[str] = []  # The folders that we put on sys.path, the latest first.
_as_first_read: dict[Path, bytes] = {}


class Given(str):
    """A string that also carries a Python object, so that the object can be passed as a name."""

    thing: Any
    token: str  # It is unique, since no comparison shows whether two objects behave the same.

    @classmethod
    def of(cls, thing: Any, taken: Container[str]) -> "Given":
        """`thing` under a short name, numbered if that is among `taken`."""
        shown = getattr(thing, "__name__", repr(thing))
        shown = shown if re.fullmatch(r"[\w(=,.) -]{1,60}", shown) else type(thing).__name__
        names = chain([shown], (f"{shown} {number}" for number in count(2)))
        given = cls(next(name for name in names if name not in taken))
        given.thing, given.token = thing, uuid4().hex
        return given

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Given) and other.token == self.token

    def __hash__(self) -> int:
        return hash(self.token)

    def __deepcopy__(self, _: Any) -> str:
        """Rows and stored settings get the name alone."""
        return str(self)


def without_keywords(text: str) -> tuple[str, dict[str, Any]]:
    """Split `NAME,key=value,...` into a name and arguments. A value is a literal, or else text."""
    name, *arguments = _BEFORE_KEYWORD.split(text.strip())
    pairs = (argument.partition("=") for argument in arguments)
    return name, {key.strip(): _literal(value.strip()) for key, _, value in pairs}


def path_and_keywords(text: str) -> tuple[str, str]:
    """`FILE,key=value,...` as the path and what follows it. A path may itself hold a comma."""
    found = re.fullmatch(r"(.*\.\w+)(\s*,\s*\w+\s*=[^/]*)", text)
    return (found[1], found[2].strip()) if found and not Path(text).exists() else (text, "")


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
    except (ValueError, SyntaxError):
        return text


def respelled(text: str, names: Iterable[str]) -> str | None:
    """`text` with its name as `names` spells it, or None if it is not among them."""
    name, comma, keywords = text.partition(",")
    usual = name.strip().lower().replace("_", "-")
    return usual + comma + keywords if usual in names and not isinstance(text, Given) else None


def load_named(text: str, homes: Mapping[str, str]) -> Any:
    """What a `respelled` name stands for, where `homes` gives each name's `module:object`."""
    name, comma, keywords = text.partition(",")
    return load(homes[name] + comma + keywords)


def split(reference: str) -> tuple[str, str] | None:
    """The file or module, and the object's name; or None if this is no such reference."""
    match = _REFERENCE.fullmatch(reference)
    return (match["home"], match["name"]) if match and match["home"].lower() != "gym" else None


def is_users(name: str) -> bool:
    return isinstance(name, Given) or split(name) is not None


def load(reference: str) -> Any:
    if isinstance(reference, Given):
        return reference.thing
    if (parts := split(reference)) is None:
        raise InputError(f"{reference!r} is not of the form module:object or file.py:object.")
    home, (name, keywords) = parts[0], without_keywords(parts[1])
    if "," in name:
        raise InputError(f"Write each argument after the comma as key=value, not as in {name!r}.")
    try:
        found = _run_file(Path(home)) if home.endswith(".py") else import_users(home)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load {home}: {type(error).__name__}: {error}") from error
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            public = [key for key in vars(found) if not key.startswith("_")]
            raise unknown(f"object in {home}:", attribute, public)
        found = getattr(found, attribute)
    return bound(found, name, keywords) if keywords else found


def run(path: Path | None) -> None:
    """Run a user's file, if there is one, for the formats that it registers."""
    if path:
        load(f"{path.with_suffix('.py')}:__name__")


def bound(function: Any, name: str, keywords: dict[str, Any]) -> partial[Any]:
    if not (callable(function) and (parameters := inspect.signature(function).parameters)):
        raise InputError(f"{name} takes no arguments, so it cannot take {', '.join(keywords)}.")
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for key in keywords.keys() - parameters.keys():
            raise unknown(f"argument of {name}:", key, parameters)
    return partial(function, **keywords)


def import_users(module: str) -> ModuleType:
    """An installed module, or else one in the working folder."""
    if not module.startswith("vemodels."):
        search(Path.cwd())
    return import_module(module)


def _run_file(path: Path) -> ModuleType:
    path = path.resolve()
    source = path.read_bytes()
    # Named by place and content, so that two files never clash and an edited one is run again.
    name = f"_vemodels_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    search(path.parent)
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def asks_for(function: Callable[..., Any], argument: str) -> bool:
    """Whether `function` has a parameter `argument` that is not already bound by keyword."""
    given = getattr(function, "keywords", ())
    return argument in inspect.signature(function).parameters and argument not in given


def call(function: Callable, optional: Mapping[str, Callable[[], Any]], *first: Any) -> Any:
    """Call `function` with `first`, and with the keyword arguments that it names.

    Each of `optional` is a function that gives the value, and is called only if it is needed.
    """
    signature = inspect.signature(function)
    later = list(signature.parameters)[len(first) :]
    asked = [name for name in later if name in optional and asks_for(function, name)]
    try:
        signature.bind(*first, **dict.fromkeys(asked))
    except TypeError as error:
        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        hint = f" It may ask for {', '.join(optional)}." if optional else ""
        raise InputError(f"Cannot call {name}: {error}.{hint}") from error
    return function(*first, **{name: optional[name]() for name in asked})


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
