"""The model, loss and planner of a task with vectors or images, for every command that has them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from vemodels._support import registry
from vemodels._support.progress import Progress
from vemodels._support.registry import ModelKind
from vemodels.errors import InputError
from vemodels.experiments.stages import parts
from vemodels.experiments.stages.parts import Choice

if TYPE_CHECKING:
    from vemodels.data.transitions import Transitions
    from vemodels.environments.task import Task

_Cell = TypeVar("_Cell", bound=Any)


class ModelRecipe(NamedTuple):
    """The model, loss and basis that a resolved cell names."""

    model: Choice
    loss: Choice
    basis: Choice

    @classmethod
    def of(cls, cell: Any, task: Task | None = None) -> ModelRecipe:
        kind = kind_of(cell)
        return cls(*(parts.choose(part, cell, kind, task) for part in ("model", "loss", "basis")))

    def blank_model(self) -> Any:
        model = self.model.make({})
        if not hasattr(model, "fit"):
            raise InputError(f"The model {self.model.name} needs a method fit(data, loss).")
        return model

    def built_loss(self, seed: int) -> Any:
        return self.loss.make({"basis": lambda: self.basis.make({}), "seed": lambda: seed})

    def fit(self, data: Transitions, seed: int, progress: Progress) -> Any:
        offers = {"seed": lambda: seed, "progress": lambda: progress, "start": lambda: None}
        return registry.call(self.blank_model().fit, offers, data, self.built_loss(seed))


def kind_of(cell: Any) -> ModelKind:
    return parts.choose("model", cell, None).part.models[0]


def with_model(cell: _Cell, task: Task | None = None) -> _Cell:
    """The cell with its model, loss and basis named, and with their flags filled in."""
    cell = replace(cell, model=cell.model or "neural", basis=cell.basis or "networks")
    kind = kind_of(cell)
    if kind in ("latent", "none") and cell.rank == "full":
        cell = replace(cell, rank=None)
    if kind == "neural" and task:
        from vemodels.data.spaces import check_flattenable  # It loads NumPy.

        check_flattenable(task.spaces)
    if kind == "none":  # In a grid of several models, the loss is for the others.
        cell = replace(cell, loss="none")
    for part in "model", "loss", "basis":
        cell = parts.settle(cell, part, kind, task)
    ModelRecipe.of(cell, task).blank_model()  # It refuses settings that are out of range.
    return cell


def with_planner(cell: _Cell, task: Task, usual: str = "search") -> _Cell:
    """Resolve the cell's planner too, and clear the flags that none of its parts takes."""
    kind = kind_of(cell)
    cell = replace(cell, planner="greedy" if kind == "none" else cell.planner or usual)
    cell = parts.settle(cell, "planner", kind, task)
    learner, planner = ModelRecipe.of(cell, task), parts.choose("planner", cell, kind, task)
    learner.basis.make({})  # It refuses what it cannot use.
    if kind != "neural" and not learner.loss.asks_for("basis"):
        return parts.without_unused_flags(cell, learner.model, planner)
    return parts.without_unused_flags(cell, *learner, planner)


def own_defaults(axes: Mapping[str, Any]) -> dict[str, None]:
    """In a grid with a model other than neural, each model chooses its own loss and rank."""
    check_axes(axes)
    others = {str(name).lower() for name in axes.get("model", ()) if name} - {"neural"}
    return dict.fromkeys(("loss", "rank") if others else ())


def check_axes(axes: Mapping[str, Any]) -> None:
    """Refuse a loss or a planner that would be ignored because no model of the grid takes it."""
    if {str(name).lower().partition(",")[0] for name in axes.get("model", ["neural"])} == {"none"}:
        for setting, only in ("planner", "greedy"), ("loss", "none"):
            if set(axes.get(setting, ())) - {only, None}:
                raise InputError(
                    f"--model none has no model, so it has no loss and only the planner greedy. "
                    f"Leave out --{setting}, or compare it with --model latent none."
                )
