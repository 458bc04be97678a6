"""The settings of `improve`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vemodels.errors import InputError
from vemodels.experiments.experiment import Command, count, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.logs import LOG_HELP, LogFlags
from vemodels.experiments.stages.memories import MEMORY_HELP
from vemodels.experiments.stages.outputs import check_save
from vemodels.experiments.stages.parts import LOSS_HELP


@dataclass(frozen=True, kw_only=True)
class Improve(LogFlags, Command):
    """Find a policy that departs from the logging policy only where the log has evidence, and
    estimate its value on held-out episodes. Values are discounted returns from the log's starts."""

    usual_flags = "columns discount min_visits memory save out"

    log: Path = options.positional(LOG_HELP)
    memory: str | None = option(None, f"{MEMORY_HELP} The saved policy includes it.")
    discount: float = option(
        0.99, "The discount factor, in [0, 1). With --episode-length it may be 1."
    )
    min_visits: tuple[int, ...] = count(
        "How often an action must be logged in a state to be trusted. The default is 5 10 20 50 "
        "100.",
        default=(),
    )
    save: Path | None = option(None, "A file to save the chosen policy in.")
    out: Path | None = option(None, "A folder for results.csv, changes.csv and the figure.")
    loss: tuple[str, ...] = option(
        (), f"{LOSS_HELP} With --rank alone, it is ve, or mle for vector states."
    )
    rank: tuple[int | Literal["full"], ...] = count(
        "The rank of a model to plan in. With --loss alone, it is 10. With neither flag, the plan "
        "comes directly from the log.",
        default=(),
    )
    basis: str | None = option(None, "The value functions that the VE loss matches, as in `fit`.")
    basis_size: int | None = options.basis_size()
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    first_seed: int = count("The random seed of the folds and models.", default=0, least=0)
    json: bool = options.json()

    def execute(self) -> int:
        of_a_model = self.basis, self.basis_size, self.learning_rate, self.max_steps
        if not (self.loss or self.rank) and any(each is not None for each in of_a_model):
            raise InputError(
                "--basis, --basis-size, --learning-rate and --max-steps are for a fitted model. "
                "Give --loss or --rank too."
            )
        check_save(self.save, self.log, "log", self.out)

        from vemodels.experiments.commands.improve.measuring import improve_and_report

        improve_and_report(self)
        return 0
