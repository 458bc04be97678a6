"""The model, loss and planner of a task with vectors or images, for every command that has them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from vemodels._support import registry
from vemodels._support.progress import Progress
from vemodels._support.registry import ModelKind
from vemodels.errors import InputError
from vemodels.experiments.stages import parts
from vemodels.experiments.stages.parts import Choice

if TYPE_CHECKING:
    from vemodels.environments.task import Task
    from vemodels.experiments.stages.shared_fits import SharedFits

_Cell = TypeVar("_Cell", bound=Any)


class ModelRecipe(NamedTuple):
    """The model, loss and basis that a resolved cell names.

    Attributes:
        planned_by: which planner's values the cell's planner learns: "dqn", or else "fvi".
        hold: the steps for which that planner repeats an action, if the cell fixes them.
    """

    model: Choice
    loss: Choice
    basis: Choice
    planned_by: str
    hold: int | None

    @classmethod
    def of(cls, cell: Any, task: Task | None = None) -> ModelRecipe:
        kind = kind_of(cell)
        model, loss, basis = (parts.choose(p, cell, kind, task) for p in ("model", "loss", "basis"))
        is_dqn = str(getattr(cell, "planner", None)).partition(",")[0] == "dqn"
        return cls(model, loss, basis, "dqn" if is_dqn else "fvi", getattr(cell, "hold", None))

    def blank_model(self) -> Any:
        model = self.model.make({})
        if not hasattr(model, "fit"):
            raise InputError(f"The model {self.model.name} needs a method fit(data, loss).")
        return model

    def built_loss(self, seed: int, basis: Callable[[], Any] | None = None) -> Any:
        basis = basis or partial(self.basis.make, {})
        return self.loss.make({"basis": basis, "seed": lambda: seed})

    def fit(self, fits: SharedFits, progress: Progress, restart: int = 0) -> Any:
        """Fit the model to that log. Each restart has its own initial weights and minibatches."""
        from vemodels._support.seeds import stream  # It loads NumPy.

        seed = fits.seed
        loss = self.built_loss(seed, partial(self._shared_basis, fits, progress))
        if restart:
            seed = int(stream(seed, f"restart {restart}").integers(2**31))
        offers = {"seed": lambda: seed, "progress": lambda: progress, "start": lambda: None}
        return registry.call(self.blank_model().fit, offers, fits.data, loss)

    def full_rank(self, fits: SharedFits, progress: Progress) -> Any:
        """The log's model with no rank limit, which stands in for the task. All ranks share it."""
        from vemodels.losses.likelihood import MLELoss
        from vemodels.models.fitted import settings_of
        from vemodels.models.neural.model import NeuralModel
        from vemodels.planners.improvement_basis import full_rank

        own = self.blank_model()
        blank = full_rank(fits.data, own if isinstance(own, NeuralModel) else None)
        fit = partial(blank.fit, fits.data, MLELoss(), seed=fits.seed, progress=progress)
        return fits.once(("full rank", *settings_of(blank).values()), fit)

    def _shared_basis(self, fits: SharedFits, progress: Progress) -> Any:
        offers: dict[str, Callable[[], Any]] = {
            "data": lambda: fits.data,
            "model": partial(self.full_rank, fits, progress),
            "planner": lambda: self.planned_by,
            "hold": lambda: self.hold,
            "seed": lambda: fits.seed,
            "progress": lambda: progress,
        }
        asked = [name for name in ("model", "planner", "hold") if self.basis.asks_for(name)]
        key = self.basis, *(offers[name]() for name in asked)
        return fits.once(key, partial(self.basis.make, offers))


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
    if not learner.basis.asks_for("data"):
        learner.basis.make({})  # It refuses what it cannot use.
    if kind != "neural" and not learner.loss.asks_for("basis"):
        return parts.without_unused_flags(cell, learner.model, planner)
    return parts.without_unused_flags(cell, learner.model, learner.loss, learner.basis, planner)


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
