"""The settings of an experiment that acts in a task, and may keep a memory as it does."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from vemodels._support.progress import Progress
from vemodels.experiments.experiment import Experiment, Outcome, option
from vemodels.experiments.stages import memories, options

if TYPE_CHECKING:
    from vemodels.environments.task import Task
    from vemodels.memories.recall import Recall


@dataclass(frozen=True, kw_only=True)
class InRememberedTask(Experiment):
    """Its pipeline uses `task()`, which has the memory and the hidden coordinates applied."""

    memory: str | None = option(
        None, f"{memories.MEMORY_HELP} With this flag, a task's exact table is not used.", axis=True
    )
    hide: tuple[int, ...] | None = options.hide()

    def resolve(self) -> Self:
        cell = replace(self, memory=self.memory and memories.canonical(self.memory))
        return Experiment.resolve(cell)

    def task(self) -> Task:
        """The task as the agent sees it. With `--model`, discrete observations become one-hot."""
        from vemodels.experiments.stages.shared_sources import with_vectors

        task = self._remembered()[0]
        return with_vectors(task) if getattr(self, "model", None) else task

    def measure(self, progress: Progress) -> Outcome:
        return self.with_its_memory(super().measure(progress))

    def with_its_memory(self, outcome: Outcome) -> Outcome:
        """The outcome, with a policy and a model that take the task's own observations."""
        recall = self._remembered()[1]
        return outcome._replace(
            policy=memories.on_raw_observations(outcome.policy, recall),
            model=memories.with_its_memory(outcome.model, recall),
        )

    def _remembered(self) -> tuple[Task, Recall | None]:
        from vemodels.experiments.stages.shared_sources import remembered_task

        return remembered_task(self.env, self.discount, self.hide, self.memory)
