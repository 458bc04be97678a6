"""`vemodels list`: everything that has a name."""

from dataclasses import dataclass

from vemodels.experiments import catalog, presets
from vemodels.experiments.frame import Report, Tool


@dataclass(frozen=True)
class List(Tool):
    """List the built-in tasks, models, losses, bases, planners, memories and presets."""

    def execute(self, report: Report) -> None:
        from vemodels.environments.catalog import TASKS

        report.say(
            f"tasks: {' '.join(TASKS)}",
            f"models: {' '.join(catalog.MODELS)}",
            f"losses: {' '.join(catalog.LOSSES)}",
            f"bases: {' '.join(catalog.BASES)}",
            f"planners: {' '.join(catalog.PLANNERS)}",
            f"memories: {catalog.NO_MEMORY} {' '.join(catalog.MEMORIES)}",
        )
        width = max(map(len, presets.available()))
        lines = (f"  {name:<{width}}  {presets.describe(name)}" for name in presets.available())
        report.say("", "presets:", *lines)
