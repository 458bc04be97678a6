"""`list`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Listing:
    """List the built-in tasks, models, losses, bases, planners, memories and presets."""

    def execute(self) -> int:
        from vemodels.environments.catalog import TASKS
        from vemodels.experiments import presets
        from vemodels.experiments.stages import memories, parts

        print("tasks:", *TASKS)
        print("models:", *parts.MODELS)
        print("losses:", *parts.LOSSES)
        print("bases:", *parts.BASES)
        print("planners:", *parts.PLANNERS)
        print("memories:", memories.NONE, *memories.MEMORIES)
        print("presets:")
        width = max(map(len, presets.available()))
        for name in presets.available():
            print(f"  {name:<{width}}  {presets.describe(name)}")
        return 0
