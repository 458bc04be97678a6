"""Finding and calling an object named as `module:object` or `file.py:object`.

Keyword arguments may follow any name, as in `mine.py:Loss,scale=2`.
"""

import ast
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from importlib import import_module
from itertools import chain, count
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

from vemodels._support import user_modules
from vemodels.errors import InputError, unknown

HINT = "your own as module:object or file.py:object"
_REFERENCE = re.compile(r"(?P<home>.+\.py|[\w.]+):(?P<name>[^\W\d][\w.]*(\s*,.*)?)")
_BEFORE_KEYWORD = re.compile(r"\s*,\s*(?=\w+\s*=)")


class Given(str):
    """A string that also carries a Python object, so that the object can be passed as a name."""

    thing: Any
    token: str
    """A unique identifier, since no comparison shows whether two objects behave the same."""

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
    if not match or match["home"].lower() == "gym":
        return None
    return match["home"], match["name"]


def is_users(name: str) -> bool:
    """Whether `name` refers to a user's own object, which `load` can find."""
    return isinstance(name, Given) or split(name) is not None


def load(reference: str) -> Any:
    if isinstance(reference, Given):
        return reference.thing
    parts = split(reference)
    if parts is None:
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
    if not callable(function):
        raise InputError(f"{name} takes no arguments. Leave out what follows the comma.")
    parameters = inspect.signature(function).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for key in keywords.keys() - parameters.keys():
            if not parameters:
                raise InputError(f"{name} takes no arguments, so it cannot take {key}.")
            raise unknown(f"argument of {name}:", key, parameters)
    return partial(function, **keywords)


def import_users(module: str) -> ModuleType:
    """An installed module, or else one in the working folder."""
    if not module.startswith("vemodels."):
        user_modules.search(Path.cwd())
    return import_module(module)


def _run_file(path: Path) -> ModuleType:
    path = path.resolve()
    source = path.read_bytes()
    # Named by place and content, so that two files never clash and an edited one is run again.
    name = f"_vemodels_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    user_modules.search(path.parent)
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


def call(function: Callable[..., Any], offers: Mapping[str, Callable[[], Any]], *first: Any) -> Any:
    """Call `function` with `first`, and with those of `offers` that it names as arguments.

    An offer is computed only if it is asked for.
    """
    signature = inspect.signature(function)
    later = list(signature.parameters)[len(first) :]
    asked = [name for name in later if name in offers and asks_for(function, name)]
    try:
        signature.bind(*first, **dict.fromkeys(asked))
    except TypeError as error:
        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        on_offer = f" It may ask for {', '.join(offers)}." if offers else ""
        raise InputError(f"Cannot call {name}: {error}.{on_offer}") from error
    return function(*first, **{name: offers[name]() for name in asked})
