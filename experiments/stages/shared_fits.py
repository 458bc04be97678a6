"""One set of tabular transitions, and the bases, fits and plans that cells build from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from vemodels._support import arrays, footprint
from vemodels._support.progress import Progress
from vemodels.data.transitions import Transitions
from vemodels.environments.task import Task
from vemodels.errors import InputError
from vemodels.experiments.stages import parts
from vemodels.experiments.stages.parts import Choice
from vemodels.models.low_rank.descent import schedule_for
from vemodels.models.low_rank.factors import check_rank
from vemodels.planners.tabular.dynamic_programming import policy_of
from vemodels.tabular.bellman import TabularModel

if TYPE_CHECKING:
    from vemodels.models.low_rank.model import LowRankModel

_Cell = TypeVar("_Cell", bound=Any)
_TRAINING = "batch_size", "learning_rate", "max_steps", "tolerance"


class Basis(NamedTuple):
    """A basis, and whether its `mdp` is the "true" or the "empirical" one."""

    choice: Choice
    source: str | None

    @classmethod
    def of(cls, cell: Any) -> Basis:
        return cls(parts.choose("basis", cell, "tabular"), getattr(cell, "basis_source", None))


def with_tabular_defaults(cell: _Cell) -> _Cell:
    """Fill in the training schedule for the cell's `batch_size`, and the loss and basis flags."""
    schedule = schedule_for(cell.batch_size)
    cell = cell.with_defaults(**{name: getattr(schedule, name) for name in _TRAINING[1:]})
    return parts.settle(parts.settle(cell, "loss", "tabular"), "basis", "tabular")


def check_sizes(cell: Any, states: int, actions: int) -> None:
    """Refuse a cell that is too large, before any data is collected."""
    footprint.check_transitions(cell.transitions, 1)
    if cell.rank != "full":
        check_rank(cell.rank, states * actions)
    if cell.basis_size and parts.choose("loss", cell, "tabular").asks_for("basis"):
        footprint.check_basis(cell.basis_size, states * actions)


class Memo:
    """Builds the value of each key on first use, and keeps it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def once(self, key: Hashable, build: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]


class SharedFits(Memo):
    """What cells build from one set of transitions.

    Args:
        task: the real task, where parts may see it.
        coordinates: where each state lies, for k-means.
    """

    def __init__(
        self,
        data: Transitions,
        seed: int,
        task: Task | None = None,
        coordinates: np.ndarray | None = None,
    ) -> None:
        self.data, self.seed, self.task, self.coordinates = data, seed, task, coordinates
        super().__init__()
        # Models are large, and cells that share one run in a row, so one is kept.
        self._last_fit: tuple[Hashable, LowRankModel] | None = None
        self._its_plans = Memo()

    def basis(self, basis: Basis) -> np.ndarray:
        return self.once(basis, lambda: self._build_basis(basis))

    def fit(
        self, cell: Any, rank: Any, progress: Progress, start: LowRankModel | None = None
    ) -> LowRankModel:
        from vemodels.models.low_rank.model import LowRankModel

        loss, basis = parts.choose("loss", cell, "tabular"), Basis.of(cell)
        training = {name: getattr(cell, name, None) for name in _TRAINING}
        training["batch_size"] = training["batch_size"] or None
        # One fit serves every basis if the loss takes none.
        key = loss, rank, loss.asks_for("basis") and basis, *training.items()
        if self._last_fit is None or self._last_fit[0] != key:
            self._last_fit, self._its_plans = None, Memo()
            built = loss.make({"basis": lambda: self.basis(basis), "seed": lambda: self.seed})
            blank = LowRankModel(rank, **training)
            model = blank.fit(self.data, built, seed=self.seed, progress=progress, start=start)
            self._last_fit = key, model
        return self._last_fit[1]

    def plan(self, model: TabularModel, planner: Choice, basis: Basis) -> np.ndarray:
        """The policy: actions [S], or whatever else `MDP.evaluate` takes."""
        build = partial(self._plan, model, planner, basis)
        if self._last_fit and model is self._last_fit[1]:
            return self._its_plans.once(self.plans_with(planner, basis), build)
        return build()

    def _plan(self, model: TabularModel, planner: Choice, basis: Basis) -> np.ndarray:
        offers: dict[str, Callable[[], Any]] = {
            "features": lambda: self.basis(basis),
            "seed": lambda: self.seed,
            "task": lambda: self.task,
        }
        return policy_of(planner.make(offers, model))

    def plans_with(self, planner: Choice, basis: Basis) -> Hashable:
        """A key for everything that a plan depends on, other than its model."""
        return planner, planner.asks_for("features") and basis

    def _build_basis(self, basis: Basis) -> np.ndarray:
        offers: dict[str, Callable[[], Any]] = {
            "mdp": self._true_mdp if basis.source == "true" else lambda: self.data.empirical,
            "seed": lambda: self.seed,
            "coordinates": self._coordinates,
            "weights": lambda: self.data.empirical.visits.sum(0),
            "data": lambda: self.data,
            "env": lambda: self.task and self.task.source,
        }
        found = basis.choice.make(offers)
        return arrays.basis(f"The basis {basis.choice.name}", found, self.data.num_states)

    def _true_mdp(self) -> Any:
        if not (self.task and self.task.mdp):
            raise InputError("This task has no exact table. Use --basis-source empirical.")
        return self.task.mdp

    def _coordinates(self) -> np.ndarray:
        if self.coordinates is None:
            raise InputError(
                "These states have no coordinates to cluster. Use --basis polytope or improvement."
            )
        return self.coordinates
