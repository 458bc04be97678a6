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
        width = max(map(len, presets.available()))
        for heading, used in ("presets that the manual uses", True), ("other presets", False):
            if names := [n for n in presets.available() if presets.is_in_manual(n) == used]:
                lines = (f"  {name:<{width}}  {presets.describe(name)}" for name in names)
                print(f"\n{heading}:", *lines, sep="\n")
        return 0
