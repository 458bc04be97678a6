"""Choosing a model, loss, basis or planner by its name. A user's own is called as ours are."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from vemodels._support import registry
from vemodels._support.registry import ModelKind
from vemodels.errors import InputError, unknown
from vemodels.experiments.catalog import BASES, LOSSES, MODEL_FLAGS, MODELS, PLANNERS, Entry
from vemodels.losses.kinds import fits

if TYPE_CHECKING:
    from vemodels.environments.task import Task

CATALOGS = {"loss": LOSSES, "basis": BASES, "planner": PLANNERS}
_EVERY_CATALOG = CATALOGS | {"model": MODELS}
LOSS_HELP = f"The model's loss: {', '.join(LOSSES)}, or your own."
PLANNER_HELP = f"The planner: {', '.join(PLANNERS)}, or your own."

_Cell = TypeVar("_Cell", bound=Any)


@dataclass(frozen=True)
class Choice:
    """A model, loss, basis or planner with all its arguments. Equal choices do the same work.

    Attributes:
        found: the function with its arguments bound, or the object that the name stands for.
        columns: the value of each of its flags.
    """

    name: str
    settled: str
    part: Entry = field(compare=False)
    found: Any = field(compare=False)
    columns: Mapping[str, Any] = field(compare=False)

    def asks_for(self, argument: str) -> bool:
        return self.is_called and registry.asks_for(self.found, argument)

    @property
    def is_called(self) -> bool:
        """Whether `found` must be called, unlike a ready object such as a loss or an array."""
        is_loss = any(fits(self.found, kind) for kind in ("tabular", "neural", "latent"))
        return isinstance(self.found, type) or (callable(self.found) and not is_loss)

    def make(self, offers: Mapping[str, Callable[[], Any]], *first: Any) -> Any:
        """Call `found` with `first`, and with those of the `offers` that its signature names."""
        return registry.call(self.found, offers, *first) if self.is_called else self.found


def choose(kind: str, cell: Any, models: ModelKind | None, task: Task | None = None) -> Choice:
    """The part that the setting `kind` names. A key after the name wins over its flag, and the
    flag over the part's default for the cell's protocol."""
    name, catalog = getattr(cell, kind), _EVERY_CATALOG[kind]
    if usual := registry.respelled(name, catalog):
        plain, keys = registry.without_keywords(usual)
        if "," in plain:
            raise InputError(f"Write each argument after the comma as key=value, not as in {name}.")
        part = _serving(catalog[plain], models)
        name, found = usual, registry.load(part.home)
    else:
        plain, keys, found = name, {}, _users_own(kind, name)
        part = _as_part(kind, found, models)
    served = {"neural", "latent"} if models == "own" else {models}
    # Every model is offered a basis, though only a loss that asks for it uses it.
    served |= {"neural"} if kind == "basis" and models != "tabular" else set()
    if kind != "model" and not served & set(part.models):
        serving = {other: _serving(each, models).models for other, each in catalog.items()}
        others = ", ".join(other for other in catalog if served & set(serving[other]))
        raise InputError(f"The {kind} {name} does not fit a {models} model. These do: {others}.")

    flags = dict(part.flags)
    if plain == "dqn" and not _has_random_networks(cell):
        del flags["width"]
    flagged = {key: getattr(cell, column, None) for key, column in flags.items()}
    keys = {key: value for key, value in flagged.items() if value is not None} | keys
    keys = {**part.defaults(keys, getattr(cell, "protocol", "fast"), task), **keys}
    takes_keys = registry.load(part.settings) if part.settings else found
    found = with_keys = registry.bound(takes_keys, plain, keys) if keys else takes_keys
    if part.settings:
        found = registry.bound(registry.load(part.home), plain, {"settings": with_keys()})
    columns = {
        column: _default(inspect.signature(with_keys).parameters[key])
        for key, column in flags.items()
    }
    return Choice(name, repr(sorted(keys.items())), part, found, columns)


def _serving(part: Entry, models: ModelKind | None) -> Entry:
    return part.otherwise if part.otherwise and models not in part.models else part


def _has_random_networks(cell: Any) -> bool:
    """As in the paper, DQN's network is then as wide as they are."""
    return str(getattr(cell, "basis", None)).partition(",")[0] == "networks"


def _default(parameter: inspect.Parameter) -> Any:
    return None if parameter.default is parameter.empty else parameter.default


def settle(cell: _Cell, kind: str, models: ModelKind, task: Task | None = None) -> _Cell:
    """The cell with that part's usual spelling, its flags filled in, and what it implies."""
    choice, has = choose(kind, cell, models, task), vars(cell)
    implied = {
        name: value for name, value in choice.part.implies.items() if has.get(name, 0) is None
    }
    columns = {name: value for name, value in choice.columns.items() if name in has}
    return replace(cell, **{kind: choice.name}, **implied, **columns)


def has_flags_of(cell: Any, kind: str, name: str) -> bool:
    """Whether the cell sets a flag that only this part takes."""
    others = (part for each in CATALOGS.values() for key, part in each.items() if key != name)
    shared = {column for part in others for column in part.flags.values()}
    own = set(CATALOGS[kind][name].flags.values()) - shared
    return any(getattr(cell, column, None) is not None for column in own)


def without_unused_flags(cell: _Cell, *chosen: Choice) -> _Cell:
    """Clear the flags of the parts that were not chosen, so that equivalent cells merge."""
    parts = (part for catalog in _EVERY_CATALOG.values() for part in catalog.values())
    flags = {column for part in parts for column in part.flags.values()} & vars(cell).keys()
    used = {column for choice in chosen for column in choice.columns}
    if not getattr(cell, "model", None):  # A table reads these flags for itself.
        used |= set(MODEL_FLAGS.values())
    return replace(cell, **dict.fromkeys(flags - used))


def _users_own(kind: str, name: str) -> Any:
    if registry.is_users(name):
        return registry.load(name)
    if kind == "basis" and Path(name).suffix.lower() == ".npy":
        return _read_array(name)
    if name.endswith(".py"):
        raise InputError(f"Name the {kind} within its file, as in {name}:object.")
    also = "give a .npy file, or " if kind == "basis" else ""
    raise unknown(kind, name, _EVERY_CATALOG[kind], also=also + registry.HINT)


def part_of_model(model: Any) -> Entry:
    """The catalog's entry for a model object or class that is, or inherits from, one of ours."""
    by_home = {part.home: part for part in MODELS.values()}
    kinds = (model if isinstance(model, type) else type(model)).__mro__
    homes = (f"{kind.__module__}:{kind.__name__}" for kind in kinds)
    own = Entry("", ("own",), implies={"loss": "mle"})
    return next((by_home[home] for home in homes if home in by_home), own)


def _as_part(kind: str, found: Any, models: ModelKind | None) -> Entry:
    """Infer a catalog entry for a user's own part from its signature and methods."""
    plain = getattr(found, "func", found)
    if kind == "model" or models is None:
        taken = MODEL_FLAGS.items() if callable(found) else ()
        flags = {key: flag for key, flag in taken if registry.asks_for(found, key)}
        return replace(part_of_model(plain), flags=flags, defaults=lambda *_: {})
    if kind == "loss" and models == "own":
        return Entry("")
    if kind == "loss":
        # What a function makes is checked when it is fitted.
        is_factory = callable(plain) and not isinstance(plain, type)
        other: ModelKind = "neural" if models == "tabular" else "tabular"
        suits = fits(plain, models) or (is_factory and not fits(plain, other))
        return Entry("", (models,) if suits else ())
    if not callable(found):
        if kind == "planner":
            raise InputError(f"A planner must be a function, not a {type(found).__name__}.")
        return Entry("", ("tabular",))
    if kind == "basis" and registry.asks_for(found, "size"):
        size = {"size": 40 if models == "tabular" else 64}
        return Entry("", defaults=lambda *_: size, flags={"size": "basis_size"})
    return Entry("", ("tabular", "neural", "latent"))


def _read_array(path: str) -> Any:
    import numpy as np

    try:
        return np.load(path, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not an array of numbers that numpy.save wrote.") from error
