"""The settings of `assess`."""

from dataclasses import dataclass
from pathlib import Path

from vemodels.errors import check_discount, check_horizon
from vemodels.experiments.experiment import Command, count, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.logs import OR_A_LOG, LogFlags


@dataclass(frozen=True, kw_only=True)
class Assess(LogFlags, Command):
    """Roll a model out along held-out steps, and report its errors in value, reward and state at
    each horizon, beside those of a trivial model. Also test whether its state is Markov."""

    usual_flags = "values horizon out"

    model: str = options.positional(
        "The model: a file that `fit`, --keep or `vemodels.save` wrote, or your own as "
        "file.py:object."
    )
    env: str = options.positional(
        f"The task in which to take random actions, named as for `run`. {OR_A_LOG}"
    )
    values: str = option(
        "log",
        "The value function that measures the value error: log (the logging policy's), random "
        "(random general value functions), or file.py:object (a function from a batch of "
        "observations to their values).",
    )
    horizon: int = option(
        10, "The longest rollout, in steps.", check=lambda _, steps: check_horizon(steps)
    )
    transitions: int = count("The number of steps to collect in a task.", default=20000)
    discount: float | None = option(
        None,
        "The discount factor. The default is the model's own.",
        check=lambda _, x: check_discount(x),
    )
    hide: tuple[int, ...] | None = options.hide()
    code: Path | None = options.code()
    first_seed: int = options.first_seed()
    out: Path | None = option(None, "A folder for results.csv and the figure of the errors.")
    json: bool = options.json()

    def execute(self) -> int:
        from vemodels.experiments.commands.assess.measuring import assess_and_report

        assess_and_report(self)
        return 0
