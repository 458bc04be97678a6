"""The settings of `compare`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from vemodels._support.progress import Progress
from vemodels.errors import check_count
from vemodels.experiments.commands.memory.settings import MemorySearch
from vemodels.experiments.experiment import Experiment, Outcome, option
from vemodels.experiments.stages import options, parts
from vemodels.experiments.stages.memories import MEMORY_HELP, memory_named

if TYPE_CHECKING:
    from vemodels.experiments.results.folder import Results
    from vemodels.experiments.results.panels import Panel

_ONLY_STEPPED = "hide", "model", "stepped"


@dataclass(frozen=True, kw_only=True)
class Compare(MemorySearch):
    """Learn a memory, fit a small model over (observation, memory) by each loss, plan in it, and
    give the exact return in the real task. Memory, planner and model share the blame.

    With --hide, --model, a memory such as frames, or a task that has no table, the task is only
    stepped. Each memory and model then gets its mean return, what the memory forgets, and what the
    model gets wrong."""

    usual_flags = "hide memory model objective memory_states loss rank clusters seeds out"

    clusters: int | None = option(
        None,
        "Observe only the state's k-means cluster, of this many.",
        check=check_count,
        axis=True,
    )
    hide: tuple[int, ...] | None = options.hide()
    memory: str | None = option(
        None, f"{MEMORY_HELP} By default it is learned in a table, and otherwise none.", axis=True
    )
    stepped: bool | None = option(None, "Only step the task, even though it has a table.")
    transitions: int = option(
        1_000_000, "How many to collect. 20,000 if the task is stepped.", check=check_count
    )
    random_hold: int | Literal["varied"] | None = options.random_hold()
    model: str | None = options.model(axis=True)
    loss: str | None = option("ve", f"{parts.LOSS_HELP} By default mle and ve.", axis=True)
    rank: int | Literal["full"] | None = option(
        2, "The model's rank. By default several.", check=check_count, axis=True
    )
    model_width: int | None = options.model_width()
    episodes: int | None = options.episodes()
    horizon: int | None = option(
        None, "The steps after which value_error is measured. By default 5.", check=check_count
    )
    batch_size: int | None = options.batch_size()
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    tolerance: float | None = options.tolerance()
    basis: str | None = option(
        "improvement", "improvement (the default), polytope, kmeans, or your own.", axis=True
    )
    basis_size: int | None = options.basis_size(axis=True)
    planner: str | None = option(None, f"{', '.join(parts.PLANNERS)}, or your own.", axis=True)
    lstd_iterations: int | None = options.lstd_iterations()
    lstd_samples: int | None = options.lstd_samples()

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        from vemodels.environments.catalog import canonical
        from vemodels.experiments.sweeps.sharing import task
        from vemodels.records.pomdp import Memory

        axes, opened = given["axes"], task(canonical(given["env"]), given["discount"])
        is_exact = all(isinstance(memory_named(m), Memory | None) for m in axes.get("memory", ()))
        if not (is_exact and opened.mdp) or any(any(axes.get(n, ())) for n in _ONLY_STEPPED):
            return cls._beside("stepped").default_axes(axes, opened)
        objectives = ["none", "ld", "gvd"] if opened.build_pomdp else ["none"]
        return {"objective": objectives, "loss": ["mle", "ve"], "rank": [1, 2, 5, 10]}

    def resolve(self) -> Self:
        return self._beside("stepped").resolve(self) if self.stepped else super().resolve()

    def unused(self) -> set[str]:
        return self._beside("stepped").UNUSED if self.stepped else set()

    def measure(self, progress: Progress) -> Outcome:
        return self._beside("stepped" if self.stepped else "measuring").measure(self, progress)

    @classmethod
    def panels(cls, results: Results) -> Mapping[str, Panel]:
        figures = cls._beside("figures")
        return figures.STEPPED_PANELS if results.rows[0].get("stepped") else figures.PANELS

    def shared_work(self) -> Hashable:
        return Experiment.shared_work(self), self.clusters
