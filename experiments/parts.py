"""A cell's model, loss, basis, planner and memory: choosing each by name, with its defaults."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import vemodels
from vemodels import memories
from vemodels._support import registry
from vemodels._support.registry import ModelKind
from vemodels.errors import InputError, unknown
from vemodels.experiments.catalog import BASES, LOSSES, MEMORIES, MODELS, NO_MEMORY, PLANNERS, Entry
from vemodels.losses.protocols import suits

if TYPE_CHECKING:
    from vemodels.environments.task import Task

_CATALOGS = {"model": MODELS, "loss": LOSSES, "basis": BASES, "planner": PLANNERS}
_ENTRIES = *MODELS.values(), *LOSSES.values(), *BASES.values(), *PLANNERS.values()
_FLAGS = {flag for entry in _ENTRIES for flag in entry.flags.values()}
Keywords = Mapping[str, Callable[[], Any]]
"""The keyword arguments that a part may ask for. Each is computed only if it does."""
TABLE_TRAINING = "batch_size", "learning_rate", "max_steps", "tolerance"
_Cell = TypeVar("_Cell", bound=Any)


@dataclass(frozen=True)
class Choice:
    """A model, loss, basis or planner, with its `arguments` as text. Equal choices do equal work.

    `found` is the function with those arguments bound, or the object that the name stands for.
    `columns` holds the value of each of its flags.
    """

    name: str
    arguments: str
    entry: Entry = field(compare=False)
    found: Any = field(compare=False)
    columns: Mapping[str, Any] = field(compare=False)

    def asks_for(self, argument: str) -> bool:
        return self.is_called and registry.asks_for(self.found, argument)

    @property
    def is_called(self) -> bool:
        """Whether `found` must be called, unlike a ready object such as a loss or an array."""
        is_loss = any(suits(self.found, kind) for kind in ("tabular", "neural", "latent"))
        return isinstance(self.found, type) or (callable(self.found) and not is_loss)

    def make(self, keywords: Keywords, *first: Any) -> Any:
        """Call `found` with `first`, and with the `keywords` that its signature names."""
        return registry.call(self.found, keywords, *first) if self.is_called else self.found


def blank_model(cell: Any) -> Any:
    """The unfitted model that a cell names, where the states are vectors."""
    if not hasattr(model := choose("model", cell).make({}), "fit"):
        raise InputError(f"The model {cell.model} needs a method fit(data, loss).")
    return model


def built_loss(cell: Any, seed: int, basis: Callable[[], Any] | None = None) -> Any:
    basis = basis or partial(choose("basis", cell).make, {})
    return choose("loss", cell).make({"basis": basis, "seed": lambda: seed})


def resolve(cell: _Cell, task: Task | None = None, *, vectors: bool) -> _Cell:
    """The cell with each part in its usual spelling, and with the flags of those parts filled in.

    The flags of the other parts are cleared, so that equivalent cells merge. `vectors` says
    whether the states are vectors or images. Otherwise the model is a table.
    """
    plans = "planner" in vars(cell)
    if vectors:
        cell = replace(cell, model=cell.model or "neural", basis=cell.basis or "networks")
    # A GRU needs a latent state. In a grid of several models, `neural` is for other memories.
    if name_of(cell.model) == "neural" and learned_memory(cell.memory):
        cell = replace(cell, model="latent")
    kind = kind_of(cell) if vectors else "tabular"
    if kind in ("latent", "none") and cell.rank == "full":
        cell = replace(cell, rank=None)
    if kind == "neural" and task:
        from vemodels.data.spaces import check_flattenable  # It loads NumPy.

        check_flattenable(task.spaces)
    if kind == "none":  # In a grid of several models, the loss and the planner are for the others.
        cell = replace(cell, loss="none")
        cell = replace(cell, planner="greedy") if plans else cell

    chosen = {}
    for part in ["model"] * vectors + ["loss", "basis"] + ["planner"] * plans:
        if part == "planner":  # The basis may have implied one.
            cell = cell.with_defaults(planner=usual_planner(cell, kind))
        choice = chosen[part] = choose(part, cell, kind, task)
        has = vars(cell)
        implied = {name: x for name, x in choice.entry.implies.items() if has.get(name, 0) is None}
        columns = {name: value for name, value in choice.columns.items() if name in has}
        cell = replace(cell, **{part: choice.name}, **implied, **columns)

    if vectors:  # A model or a basis refuses settings that are out of range when it is made.
        blank_model(cell)
        if plans and not chosen["basis"].asks_for("data"):
            chosen["basis"].make({})
        if kind != "neural" and not chosen["loss"].asks_for("basis"):
            del chosen["basis"]
    used = {column for choice in chosen.values() for column in choice.columns}
    used |= set() if vectors else {"rank", *TABLE_TRAINING}
    return replace(cell, **dict.fromkeys(_FLAGS & vars(cell).keys() - used))


def name_of(part: str | None) -> str:
    """The name of a part, without the keys that follow it."""
    return str(part).lower().partition(",")[0]


def own_defaults(axes: Mapping[str, Any]) -> dict[str, str | None]:
    """In a grid with a model other than neural, each model chooses its own loss and rank."""
    check_axes(axes)
    if "model" not in axes and has_learned_memory(axes):  # Then only the memory differs.
        return {"model": "latent", "loss": None, "rank": None}
    others = {name_of(model) for model in axes.get("model", ()) if model} - {"neural"}
    return dict.fromkeys(("loss", "rank") if others else ())


def check_axes(axes: Mapping[str, Any]) -> None:
    """Refuse a loss, planner or memory that no model of the grid takes."""
    models = {name_of(model) for model in axes.get("model", ()) if model}
    if models == {"neural"} and has_learned_memory(axes):
        raise InputError(
            "A neural model predicts observations, so it has no state for a GRU to learn. Give "
            "--model latent or none, or try --memory frames."
        )
    if models == {"none"}:
        for setting, only in ("planner", "greedy"), ("loss", "none"):
            if set(axes.get(setting, ())) - {only, None}:
                raise InputError(
                    f"--model none has no model, so it has no loss and only the planner greedy. "
                    f"Leave out --{setting}, or compare it with --model latent none."
                )


def has_learned_memory(axes: Mapping[str, Any]) -> bool:
    return any(map(learned_memory, axes.get("memory", ())))


def kind_of(cell: Any) -> ModelKind:
    """The kind of the cell's model. Once it is resolved, only a table has no `model`."""
    return choose("model", cell).entry.models[0] if cell.model else "tabular"


def usual_planner(cell: Any, kind: ModelKind) -> str:
    """The planner of a cell that names none. A flag that only DQN takes chooses DQN."""
    if kind == "tabular":
        return "vi"
    if any(flag.startswith("dqn_") and value is not None for flag, value in vars(cell).items()):
        return "dqn"
    return "greedy" if kind in ("latent", "none") else "search"


def choose(
    kind: str, cell: Any, models: ModelKind | None = None, task: Task | None = None
) -> Choice:
    """The part that the setting `kind` names, for the cell's own model or else for `models`.

    A key after the name wins over its flag, and the flag over the default of the cell's protocol.
    """
    name, catalog = getattr(cell, kind), _CATALOGS[kind]
    models = models or ("own" if kind == "model" else kind_of(cell))
    if usual := registry.respelled(name, catalog):
        plain, keys = registry.without_keywords(usual)
        if "," in plain:
            raise InputError(f"Write each argument after the comma as key=value, not as in {name}.")
        entry = catalog[plain].serving(models)
        name, found = usual, registry.load(entry.home)
    else:
        plain, keys, found = name, {}, _users_own(kind, name)
        entry = _as_entry(kind, found, models)
    served = {"neural", "latent"} if models == "own" else {models}
    # Every model may be given a basis, though only a loss that asks for it uses it.
    served |= {"neural"} if kind == "basis" and models != "tabular" else set()
    if kind != "model" and not served & set(entry.models):
        others = ", ".join(x for x in catalog if served & set(catalog[x].serving(models).models))
        raise InputError(f"The {kind} {name} does not fit a {models} model. These do: {others}.")

    flags = dict(entry.flags)
    if plain == "dqn" and name_of(getattr(cell, "basis", None)) != "networks":
        del flags["width"]  # As in the paper, DQN's network is as wide as the random networks.
    flagged = {key: getattr(cell, column, None) for key, column in flags.items()}
    keys = {key: value for key, value in flagged.items() if value is not None} | keys
    keys = {**entry.defaults(keys, getattr(cell, "protocol", "fast"), task), **keys}
    if kind == "model" and (gru := learned_memory(cell.memory)):
        keys["memory"] = gru
    keyed = registry.load(entry.settings) if entry.settings else found
    keyed = registry.bound(keyed, plain, keys) if keys else keyed
    found = partial(found, settings=keyed()) if entry.settings else keyed
    taken = {column: inspect.signature(keyed).parameters[key] for key, column in flags.items()}
    columns = {name: None if x.default is x.empty else x.default for name, x in taken.items()}
    return Choice(name, repr(sorted(keys.items())), entry, found, columns)


def _users_own(kind: str, name: str) -> Any:
    if registry.is_users(name):
        return registry.load(name)
    if kind == "basis" and Path(name).suffix.lower() == ".npy":
        import numpy as np

        try:
            return np.load(name, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise InputError(f"{name} is not an array of numbers that numpy.save wrote.") from error
    if name.endswith(".py"):
        raise InputError(f"Name the {kind} within its file, as in {name}:object.")
    also = "give a .npy file, or " if kind == "basis" else ""
    raise unknown(kind, name, _CATALOGS[kind], also=also + registry.HINT)


def entry_of_model(model: Any) -> Entry:
    """The catalog's entry for a model object or class that is, or inherits from, one of ours."""
    by_home = {entry.home: entry for entry in MODELS.values()}
    kinds = (model if isinstance(model, type) else type(model)).__mro__
    homes = (f"{kind.__module__}:{kind.__name__}" for kind in kinds)
    own = Entry("", ("own",), implies={"loss": "mle"})
    return next((by_home[home] for home in homes if home in by_home), own)


def _as_entry(kind: str, found: Any, models: ModelKind) -> Entry:
    """Infer a catalog entry for a user's own part from its signature and methods."""
    plain = getattr(found, "func", found)
    if kind == "model":
        taken = MODELS["neural"].flags.items() if callable(found) else ()
        flags = {key: flag for key, flag in taken if registry.asks_for(found, key)}
        return replace(entry_of_model(plain), flags=flags, defaults=lambda *_: {})
    if kind == "loss" and models == "own":
        return Entry("")
    if kind == "loss":
        # What a function makes is checked when it is fitted.
        is_factory = callable(plain) and not isinstance(plain, type)
        other: ModelKind = "neural" if models == "tabular" else "tabular"
        is_suited = suits(plain, models) or (is_factory and not suits(plain, other))
        return Entry("", (models,) if is_suited else ())
    if not callable(found):
        if kind == "planner":
            raise InputError(f"A planner must be a function, not a {type(found).__name__}.")
        return Entry("", ("tabular",))
    if kind == "basis" and registry.asks_for(found, "size"):
        size = {"size": 40 if models == "tabular" else 64}
        return Entry("", defaults=lambda *_: size, flags={"size": "basis_size"})
    return Entry("", ("tabular", "neural", "latent"))


def memory(name: str | None) -> Any:
    """A `CandidateMemory`, a `Memory` or a `GRU`; None for the observation alone."""
    if name is None or registry.respelled(name, [NO_MEMORY]) == NO_MEMORY:
        return None
    if usual := registry.respelled(name, MEMORIES):
        found = registry.load_named(usual, MEMORIES)
    elif registry.is_users(name):
        found = registry.load(name)
    elif not Path(name).is_file():
        also = f"give a saved memory's file, or {registry.HINT}"
        raise unknown("memory", name, [NO_MEMORY, *MEMORIES], also=also)
    elif not isinstance(found := vemodels.load(name), vemodels.Memory):
        raise InputError(f"{name} holds a model or a policy. Give what `memory LOG --save` wrote.")
    return registry.call(found, {}) if callable(found) else found


def split_memory(model: Any) -> tuple[Any, Any]:
    """The wrapper of a loaded model's memory, or None, and the model within."""
    from vemodels.memories.wrapper import ModelWithMemory  # It loads JAX.

    return model if isinstance(model, ModelWithMemory) else (None, model)


def memory_name(name: str) -> str:
    """The standard spelling of a memory's name. An unknown name is refused."""
    memory(name)
    return registry.respelled(name, [NO_MEMORY, *MEMORIES]) or name


def learned_memory(name: str | None) -> memories.GRU | None:
    """The memory, if it is a part of the model. Any other is added to the task or the log."""
    return found if (found := memory(name)) and isinstance(found, memories.GRU) else None
