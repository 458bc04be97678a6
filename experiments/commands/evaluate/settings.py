"""The settings of `evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from vemodels._support import user_code
from vemodels.experiments.experiment import at_least_zero, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.logs import LOG_HELP, LogFlags


@dataclass(frozen=True, kw_only=True)
class Evaluate(LogFlags):
    """Run a saved policy for whole episodes from the task's own starts, and the uniformly random
    policy beside it. Or estimate its value from a log, beside the logging policy's."""

    usual_flags = "episodes discount columns"

    policy: str = options.positional(
        "A file that --keep, --save or `vemodels.save` wrote, or your own as file.py:object."
    )
    env: str = options.positional(f"The task, named as for `run`. Or a{LOG_HELP.removeprefix('A')}")
    episodes: int = option(100, "How many to run.")
    discount: float | None = option(None, "By default the task's own, or 0.99 for a log.")
    first_seed: int = option(0, "The seed of the episodes.", check=at_least_zero)
    code: Path | None = options.code()
    hide: tuple[int, ...] | None = options.hide()
    json: bool = options.json()

    def execute(self) -> int:
        from vemodels.experiments.commands.evaluate.measuring import evaluate_and_report

        user_code.run(self.code)
        evaluate_and_report(self)
        return 0
