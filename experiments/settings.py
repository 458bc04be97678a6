"""The settings of a command, declared once for Python, the command line and TOML files.

This module imports neither NumPy nor JAX, so that `--help` is instant.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache, partial
from numbers import Real
from os import PathLike, fspath
from pathlib import Path
from types import NoneType
from typing import Any, ClassVar, Literal, NamedTuple, Self, get_args, get_origin, get_type_hints

from vemodels._support.progress import Progress
from vemodels.errors import InputError, check_count, check_discount, check_positive
from vemodels.experiments.results import Results

MAX_CELLS = 200_000
_type_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def option(
    help: str, default: Any = None, *, check: Callable | None = None, axis: bool = False
) -> Any:
    """Declare a setting. If its default is None, then `Experiment.resolve` may choose one.

    `check(name, number)` raises if a number is out of range. The flag of an `axis` takes several
    values, as every setting does in Python and TOML, and its column comes first in the results.
    """
    return field(default=default, metadata={"help": help, "check": check, "axis": axis})


axis = partial(option, axis=True)
switch = partial(option, default=False)
positive = partial(option, check=check_positive)
discount = partial(option, check=lambda _, value: check_discount(value))


def count(help: str, default: Any = None, *, least: int = 1, axis: bool = False) -> Any:
    return option(help, default, check=partial(check_count, least=least), axis=axis)


def positional(help: str, default: Any = MISSING, *, axis: bool = False) -> Any:
    return field(default=default, kw_only=False, metadata={"help": help, "axis": axis})


def check_grid_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"The grid has {cells:,} cells (combinations of settings and seed), which is past the "
            f"limit of {MAX_CELLS:,}. Split it into smaller grids."
        )


@dataclass(frozen=True)
class Settings:
    """A command's settings. Each value is converted to its field's type, and checked."""

    usual_flags: ClassVar[str] = ""
    """The flags that most users need. `--help` shows them, and `--help-all` the rest too."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            given = getattr(self, setting.name)
            if given is setting.default:
                continue
            kind = _type_hints(type(self))[setting.name]
            if (value := _conform(given, kind)) is MISSING:
                raise InputError(f"{setting.name} must be {_describe(kind)}, not {given!r}.")
            if check := setting.metadata.get("check"):
                for number in value if isinstance(value, tuple) else [value]:
                    if isinstance(number, int | float):
                        check(setting.name, number)
            object.__setattr__(self, setting.name, value)

    def given(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of these settings that are not None."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy with these values for the settings that are None."""
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return replace(self, **unset)


class Outcome(NamedTuple):
    """What one cell measured: its row's columns, and any `details` that a summary or figure needs,
    both as JSON values. `--keep` saves the policy, the model and the log of its real steps."""

    measures: Mapping[str, Any]
    details: Mapping[str, Any] = {}
    policy: Any = None
    model: Any = None
    log: Any = None


ENV_HELP = (
    "The task: a name from `vemodels list`, gym:ID, a .POMDP, .MDP or .map file, or your own as "
    "module:object or file.py:object."
)


@dataclass(frozen=True, kw_only=True)
class Experiment(Settings):
    """One cell of a grid: it has one value for each setting, and it gives one row of results.

    An experiment that is random adds a field `seed`. A grid varies the later fields fastest, so
    list a setting after those whose work it reuses.
    """

    makes_policy: ClassVar[bool] = False
    """Whether its `Outcome` has a policy, so that it takes `--keep`."""
    save_help: ClassVar[str | None] = None
    """The help of `--save PATH`, if the command takes it. It calls `check_saves`, then `save`."""
    saves_policy: ClassVar[bool] = False
    """Whether the grid itself writes the policy with the highest `value` there."""
    keeps_steps: ClassVar[bool] = False
    """Whether it takes `steps` real steps after those of `data`, and `--out` must keep them."""
    only_scoring: ClassVar[tuple[str, ...]] = ()
    """The settings that change none of those steps."""

    env: str = positional(ENV_HELP, axis=True)
    discount: float | None = discount(
        "The discount factor, in [0, 1). By default it is the task's own."
    )

    def default_axes(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The default axes and `seeds` of a grid with the axes `given`. This is its first cell."""
        return {}

    def resolve(self) -> Self:
        """Fill in every default, and refuse what cannot work, before any work starts."""
        raise NotImplementedError

    def measure(self, progress: Progress, checkpoint: Path | None = None) -> Outcome:
        """Run this resolved cell, whose numbers depend on its settings alone. A long cell may save
        its work in `checkpoint`, and resume from it."""
        raise NotImplementedError

    def without(self, *names: str) -> Self:
        """A copy with None for these settings, so that cells that differ only in them merge."""
        unused: dict[str, Any] = dict.fromkeys(names)
        return replace(self, **unused)

    def unused(self) -> set[str]:
        """Settings that cannot be None, and that this cell ignores. Its row leaves them out."""
        return set()

    def without_unused(self) -> Self:
        """Reset the unused settings, so that cells that differ only in them merge."""
        unused = self.unused()
        defaults: dict[str, Any] = {f.name: f.default for f in fields(self) if f.name in unused}
        return replace(self, **defaults)

    def shared_work(self) -> Hashable:
        """Cells with equal keys run in turn on one worker, so that its caches serve them all."""
        return self.env, self.discount, getattr(self, "seed", None)

    @classmethod
    def check_saves(cls, options: Mapping[str, Any], path: Path, out: Path | None) -> None:
        """Refuse, before any work starts, a grid that would leave nothing to save."""

    @classmethod
    def save(cls, results: Results, path: Path) -> str:
        """Write the grid's best result, unless it `saves_policy`, and say what was saved."""
        return f"Saved the policy with the highest value to {path}."


def setting_types(record: Any) -> dict[str, Any]:
    hints = _type_hints(record)
    return {setting.name: hints[setting.name] for setting in fields(record)}


def alternatives(kind: Any) -> tuple[Any, ...]:
    """The members of a setting's type, which is a class, a Literal, a tuple or their union."""
    return (kind,) if get_origin(kind) in (None, Literal, tuple) else get_args(kind)


@cache
def _plain_types(kind: Any) -> frozenset[Any]:
    return frozenset(alternatives(kind)) & {int, float, str, bool, NoneType}


def _conform(value: Any, kind: Any) -> Any:
    """Convert `value` to the type `kind`, or return MISSING. Equal settings then hash alike."""
    if type(value) in _plain_types(kind):  # A large grid asks this a million times.
        return value
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    for member in alternatives(kind):
        if get_origin(member) is Literal:
            if isinstance(value, str | bool) and str(value).lower() in get_args(member):
                return str(value).lower()
        elif get_origin(member) is tuple:
            if isinstance(value, list | tuple):
                items = tuple(_conform(item, get_args(member)[0]) for item in value)
                return MISSING if MISSING in items else items
        elif member in (int, float):
            if is_number and (member is float or value % 1 == 0):
                return member(value)
        elif member is str and isinstance(value, PathLike):
            return fspath(value)
        elif isinstance(value, member):
            return value
    return MISSING


def _describe(kind: Any) -> str:
    plain = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}
    words: list[str] = []
    for member in alternatives(kind):
        if get_origin(member) is Literal:
            words += map(repr, get_args(member))
        elif get_origin(member) is tuple:
            words.append(f"a list, each entry {_describe(get_args(member)[0])}")
        elif member is not NoneType:
            words.append(plain[member])
    return " or ".join(words)
