"""The settings of `compare`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from vemodels._support.progress import Progress
from vemodels.experiments.commands.memory.settings import MemorySearch
from vemodels.experiments.experiment import Experiment, Outcome, count, option
from vemodels.experiments.stages import options, parts
from vemodels.experiments.stages.memories import MEMORY_HELP, memory_named

_ONLY_STEPPED = "hide", "model", "stepped"


@dataclass(frozen=True, kw_only=True)
class Compare(MemorySearch):
    """Find how much return is lost to the memory, the planner and the model. In a tabular task,
    this learns a memory, fits a small model of (observation, memory) with each loss, plans in it,
    and computes the exact return.

    With --hide, --model, a memory such as frames, or a task that has no exact table, it samples
    episodes instead, and reports the mean return, what the memory forgets and the model's error.
    """

    usual_flags = "hide memory model objective loss rank out"

    clusters: int | None = count(
        "Show the agent only the state's k-means cluster, out of this many clusters.", axis=True
    )
    hide: tuple[int, ...] | None = options.hide()
    memory: str | None = option(
        None,
        f"{MEMORY_HELP} By default a memory is learned if the task has an exact table. Otherwise "
        "none and frames,count=2 are compared.",
        axis=True,
    )
    stepped: bool | None = option(None, "Sample episodes even if the task has an exact table.")
    transitions: int = count(
        "The number of transitions to collect. If episodes are sampled, the default is 20,000.",
        default=1000000,
    )
    random_hold: int | Literal["varied"] | None = options.random_hold()
    model: str | None = options.model(axis=True)
    loss: str | None = option("ve", f"{parts.LOSS_HELP} The default is mle and ve.", axis=True)
    rank: int | Literal["full"] | None = count(
        "The model's rank. By default several are compared.", default=2, axis=True
    )
    model_width: int | None = options.model_width()
    episodes: int | None = options.episodes()
    horizon: int | None = count("How many steps ahead value_error is measured. The default is 5.")
    batch_size: int | None = options.batch_size()
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    tolerance: float | None = options.tolerance()
    basis: str | None = option(
        "improvement",
        "The value functions that the VE loss matches: improvement (the default), polytope, "
        "kmeans, or your own.",
        axis=True,
    )
    basis_size: int | None = options.basis_size(axis=True)
    planner: str | None = option(None, parts.PLANNER_HELP, axis=True)
    lstd_iterations: int | None = options.lstd_iterations()
    lstd_samples: int | None = options.lstd_samples()

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        from vemodels.environments.catalog import canonical
        from vemodels.experiments.sweeps.sharing import task
        from vemodels.tabular.pomdp import Memory

        axes, opened = given["axes"], task(canonical(given["env"]), given["discount"])
        is_exact = all(isinstance(memory_named(m), Memory | None) for m in axes.get("memory", ()))
        if not (is_exact and opened.mdp) or any(any(axes.get(n, ())) for n in _ONLY_STEPPED):
            return cls._sibling("stepped").default_axes(axes, opened)
        objectives = ["none", "ld", "gvd"] if opened.build_pomdp else ["none"]
        return {"objective": objectives, "loss": ["mle", "ve"], "rank": [1, 2, 5, 10]}

    def resolve(self) -> Self:
        return self._sibling("stepped").resolve(self) if self.stepped else super().resolve()

    def unused(self) -> set[str]:
        return self._sibling("stepped").UNUSED if self.stepped else set()

    def measure(self, progress: Progress) -> Outcome:
        return self._sibling("stepped" if self.stepped else "measuring").measure(self, progress)

    def shared_work(self) -> Hashable:
        return Experiment.shared_work(self), self.clusters
