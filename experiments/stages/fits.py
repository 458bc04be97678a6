"""One log, and the bases, fits and plans that the cells of a grid build from it and share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from typing import Any, Self, TypeVar

import numpy as np

import vemodels
from vemodels import environments
from vemodels._support import arrays, registry
from vemodels._support.progress import Progress
from vemodels._support.seeds import stream
from vemodels.data.constants import idle_constant, less_constant
from vemodels.data.transitions import Transitions
from vemodels.environments.evaluation import sampled_value
from vemodels.environments.task import Task
from vemodels.errors import InputError, warn
from vemodels.experiments import parts
from vemodels.experiments.parts import TABLE_TRAINING, Keywords
from vemodels.experiments.sweeps.cell import shared
from vemodels.models.fitted import settings_of
from vemodels.models.low_rank.descent import schedule_for
from vemodels.planners.tabular.dynamic_programming import policy_of
from vemodels.tabular.bellman import NO_ACTION, TabularModel, uniform_policy

_Cell = TypeVar("_Cell", bound=Any)


@dataclass(eq=False)
class Memo:
    """Builds the value of each key on first use, and keeps it."""

    _kept: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def once(self, key: Hashable, build: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]


@shared(8)
def memo_of(task: Hashable) -> Memo:
    """What every log and fit of a task share."""
    return Memo()


@dataclass(eq=False)
class Fits(Memo):
    """What cells build from one log.

    `task` is the real task, where their parts may see it. `coordinates` says where each state lies,
    for k-means. `constant` has been taken from every reward of `data`.
    """

    data: Transitions
    seed: int
    task: Task | None = None
    coordinates: Any = None
    constant: float = 0.0


class TabularFits(Fits):
    """Low-rank tables. They are large, and cells that share one run in a row, so one is kept."""

    _last_fit: tuple[Hashable, vemodels.LowRankModel, Memo] | None = None  # With its plans.

    def basis(self, cell: Any) -> np.ndarray:
        basis, source = key = _basis_of(cell)
        keywords: Keywords = {
            "mdp": self._true_mdp if source == "true" else lambda: self.data.empirical,
            "seed": lambda: self.seed,
            "coordinates": self._coordinates,
            "weights": lambda: self.data.empirical.visits.sum(0),
            "data": lambda: self.data,
            "env": lambda: self.task and self.task.source,
        }
        name, states = f"The basis {basis.name}", self.data.num_states
        return self.once(key, lambda: arrays.basis(name, basis.make(keywords), states))

    def fit(self, cell: Any, progress: Progress, start: Any = None) -> vemodels.LowRankModel:
        loss = parts.choose("loss", cell, "tabular")
        training = {name: getattr(cell, name, None) for name in TABLE_TRAINING}
        training["batch_size"] = training["batch_size"] or None
        # One fit serves every basis if the loss takes none.
        key = loss, cell.rank, loss.asks_for("basis") and _basis_of(cell), *training.items()
        if self._last_fit is None or self._last_fit[0] != key:
            self._last_fit = None
            built = loss.make({"basis": lambda: self.basis(cell), "seed": lambda: self.seed})
            blank = vemodels.LowRankModel(cell.rank, **training)
            model = blank.fit(self.data, built, seed=self.seed, progress=progress, start=start)
            self._last_fit = key, model, Memo()
        return self._last_fit[1]

    def plan(self, cell: Any, model: TabularModel) -> np.ndarray:
        """The policy: actions [S], or whatever else `MDP.evaluate` takes."""
        keywords: Keywords = {
            "features": lambda: self.basis(cell),
            "seed": lambda: self.seed,
            "task": lambda: self.task,
        }
        planner = parts.choose("planner", cell, "tabular")
        plans = self._last_fit[2] if self._last_fit and model is self._last_fit[1] else Memo()
        return plans.once(self.plans_with(cell), lambda: policy_of(planner.make(keywords, model)))

    def plans_with(self, cell: Any) -> Hashable:
        """A key for everything that a plan depends on, other than its model."""
        planner = parts.choose("planner", cell, "tabular")
        return planner, planner.asks_for("features") and _basis_of(cell)

    def score(self, policy: np.ndarray) -> tuple[float, float]:
        """The policy's value in the real task: the mean over states, and from the start."""
        key = policy.shape, policy.dtype, sha256(policy.tobytes()).digest()
        return self.once(key, partial(self._evaluate, self.task, policy))

    def score_random(self) -> float:
        if self.task and self.task.mdp:
            return self.score(uniform_policy(self.task.mdp.allowed))[0]
        # A rollout acts at random where it is given no action.
        return self.score(np.full(self.data.num_states or 0, NO_ACTION))[0]

    def _evaluate(self, task: Any, policy: np.ndarray) -> tuple[float, float]:
        if task.mdp is None:
            return (sampled_value(task, policy, self.seed),) * 2
        values = task.mdp.evaluate(policy)
        return values.mean(), task.mdp.start @ values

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


def _basis_of(cell: Any) -> tuple[parts.Choice, str | None]:
    """A table's basis, and whether its `mdp` is the "true" or the "empirical" one."""
    return parts.choose("basis", cell, "tabular"), getattr(cell, "basis_source", None)


def with_schedule(cell: _Cell) -> _Cell:
    """Fill in a table's training settings for the protocol and the `batch_size`."""
    cell = cell.with_defaults(batch_size=32 if cell.protocol == "paper" else 0)
    schedule = schedule_for(cell.batch_size)
    return cell.with_defaults(**{name: getattr(schedule, name) for name in TABLE_TRAINING[1:]})


class VectorFits(Fits):
    """Models of vectors or images."""

    def fit(self, cell: Any, progress: Progress, restart: int = 0) -> Any:
        """Each restart has its own initial weights and minibatches."""
        loss = parts.built_loss(cell, self.seed, partial(self._basis, cell, progress))
        seed = stream(self.seed, f"restart {restart}").integers(2**31) if restart else self.seed
        return self._fitted(parts.blank_model(cell), loss, int(seed), progress)

    def full_rank(self, cell: Any, progress: Progress) -> Any:
        """The log's model with no rank limit, which stands in for the task. All ranks share it."""
        from vemodels.planners.improvement_basis import full_rank

        own = parts.blank_model(cell)
        blank = full_rank(self.data, own if isinstance(own, vemodels.NeuralModel) else None)
        fit = partial(self._fitted, blank, vemodels.MLELoss(), self.seed, progress)
        return self.once(("full rank", type(blank), *settings_of(blank).values()), fit)

    def basis_key(self, cell: Any) -> tuple[parts.Choice, str, int | None]:
        """The cell's basis, and what it may know of the planner: whose values, and what hold."""
        is_dqn = parts.name_of(getattr(cell, "planner", None)) == "dqn"
        return parts.choose("basis", cell), "dqn" if is_dqn else "fvi", getattr(cell, "hold", None)

    def _fitted(self, blank: Any, loss: Any, seed: int, progress: Progress) -> Any:
        keywords = {"seed": lambda: seed, "progress": lambda: progress, "start": lambda: None}
        return registry.call(blank.fit, keywords, self.data, loss)

    def _basis(self, cell: Any, progress: Progress) -> Any:
        basis, planner, hold = self.basis_key(cell)
        keywords: Keywords = {
            "data": lambda: self.data,
            "model": partial(self.full_rank, cell, progress),
            "planner": lambda: planner,
            "hold": lambda: hold,
            "seed": lambda: self.seed,
            "progress": lambda: progress,
        }
        asked = (keywords[name]() for name in ("model", "planner", "hold") if basis.asks_for(name))
        return self.once((basis, *asked), partial(basis.make, keywords))


@shared(1)
def tabular_log(name: str, task: Task, transitions: Any, starts: Any, seed: int) -> TabularFits:
    if task.build_pomdp and task.mdp:
        warn(f"`run` sees the hidden states of {name}. To hide them, try `compare` or --memory.")
        task = task.of(environments.TabularEnv(task.mdp))
    data = environments.collect(task, transitions, seed=seed, starts=starts)
    return TabularFits(data, seed, task, task.coordinates)


@shared(1)
def vector_log(task: Task, transitions: Any, starts: Any, hold: Any, seed: int) -> VectorFits:
    data = environments.collect(task, transitions, seed=seed, starts=starts, hold=hold)
    constant = 0.0 if task.is_well_scaled else idle_constant(data)
    return VectorFits(less_constant(data, constant), seed, task, constant=constant)


@shared(1)
def pomdp_log(pomdp: Any, memory: Any, seen: Task | None, steps: int, seed: int) -> TabularFits:
    data = environments.collect(pomdp, steps, seed=seed, memory=memory)
    return TabularFits(data, seed, coordinates=seen and seen.coordinates)


@dataclass(frozen=True, kw_only=True)
class LogModel:
    """One model that `fit` or `improve` tries on a user's log. The fields are their flags."""

    model: str | None = None
    memory: str | None = None
    rank: Any = None
    loss: str | None = None
    basis: str | None = None
    basis_size: int | None = None
    learning_rate: float | None = None
    max_steps: int | None = None
    members: int | None = None
    unmix: bool | None = None
    kept_states: int | None = None

    @classmethod
    def of(cls, command: Any, data: Transitions, **chosen: Any) -> Self:
        """The command's flags, with one value `chosen` from each list, and every default."""
        flags = {name: x for name, x in vars(command).items() if name in cls.__dataclass_fields__}
        cell = cls(**flags | chosen)
        if data.spaces.vectors:
            return parts.resolve(cell, vectors=True)
        if cell.model or parts.learned_memory(cell.memory):
            raise InputError(
                "This log's states are labels, so its model is a table. Leave out "
                f"{'--model' if cell.model else 'the GRU'}, or give --states vectors."
            )
        cell = replace(cell, rank=cell.rank or 10, loss=cell.loss or "ve")
        return parts.resolve(replace(cell, basis=cell.basis or "improvement"), vectors=False)

    def fit(self, data: Transitions, seed: int, progress: Progress) -> Any:
        return _of_log(data, seed).fit(self, progress)


@shared(1)
def _of_log(data: Transitions, seed: int) -> TabularFits | VectorFits:
    """The models of one log and seed share their basis."""
    return VectorFits(data, seed) if data.spaces.vectors else TabularFits(data, seed)
