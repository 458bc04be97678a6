"""The settings of `evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from vemodels.experiments.experiment import count, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.logs import OR_A_LOG, LogFlags


@dataclass(frozen=True, kw_only=True)
class Evaluate(LogFlags):
    """Evaluate a policy. In a task, run it for whole episodes and compare it with random actions.
    On a log, estimate its value and compare it with the logging policy's."""

    usual_flags = "episodes discount columns"

    policy: str = options.positional(
        "The policy: a file that --keep, --save or `vemodels.save` wrote, or your own as "
        "file.py:object."
    )
    env: str = options.positional(f"The task, named as for `run`. {OR_A_LOG}")
    episodes: int = option(100, "The number of episodes to run in a task.")
    discount: float | None = option(
        None, "The discount factor. The default is the task's own, or 0.99 for a log."
    )
    first_seed: int = count("The random seed of the episodes.", default=0, least=0)
    code: Path | None = options.code()
    hide: tuple[int, ...] | None = options.hide()
    json: bool = options.json()

    def execute(self) -> int:
        from vemodels.experiments.commands.evaluate.measuring import evaluate_and_report

        evaluate_and_report(self)
        return 0
