"""The settings of `fit`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vemodels.errors import InputError, check_count
from vemodels.experiments.experiment import option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.logs import LOG_HELP, LogFlags, check_writable
from vemodels.experiments.stages.memories import MEMORY_HELP
from vemodels.experiments.stages.parts import LOSS_HELP


@dataclass(frozen=True, kw_only=True)
class Fit(LogFlags):
    """Fit a model to all of a log, and save it. A second fit, without a tenth of the episodes,
    gives the errors on those. Of several models, ranks or seeds, the one with the lowest held-out
    value error is saved. For a neural model whose loss ignores values, the state error decides."""

    usual_flags = "columns model loss rank discount memory save"

    log: Path = options.positional(LOG_HELP)
    memory: str | None = option(None, f"{MEMORY_HELP} What is saved carries it.")
    out: Path | None = option(None, "The same as --save.")
    save: Path | None = option(None, "A file for the model. Without it, nothing is saved.")
    model: tuple[str, ...] = option((), options.MODEL_HELP)
    loss: str | None = option(
        None,
        f"{LOSS_HELP} By default ve for a table, mle for neural, and self-predictive for latent.",
    )
    rank: tuple[int | Literal["full"], ...] = option(
        (), "The model's rank, by default 10, or the size of a latent state.", check=check_count
    )
    basis: str | None = option(
        None, "improvement (the default), polytope, networks or learned (for vectors), or your own."
    )
    basis_size: int | None = options.basis_size()
    discount: float = option(0.99, "The discount, which the model keeps. 1 needs --episode-length.")
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    members: int | None = options.members()
    unmix: bool | None = options.unmix()
    kept_states: int | None = option(
        None, "The most logged states that a neural model's file keeps to plan from; 0 keeps none."
    )
    horizon: int = option(10, "The steps of held-out rollouts, with vectors.", check=check_count)
    seeds: int = option(1, "How many seeds to run.", check=check_count)
    first_seed: int = options.first_seed()
    json: bool = options.json()

    def execute(self) -> int:
        if self.save and self.out and self.save != self.out:
            raise InputError("--out is another name for --save here. Give one of them.")
        check_writable("--save" if self.save else "--out", self.save or self.out, self.log, "log")
        from vemodels.experiments.commands.fit.measuring import fit_and_report

        fit_and_report(replace(self, save=self.save or self.out))
        return 0
