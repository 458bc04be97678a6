"""The settings of `fit`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vemodels.errors import InputError
from vemodels.experiments.experiment import count, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.logs import LOG_HELP, LogFlags
from vemodels.experiments.stages.memories import MEMORY_HELP
from vemodels.experiments.stages.outputs import check_save, check_storable
from vemodels.experiments.stages.parts import LOSS_HELP


@dataclass(frozen=True, kw_only=True)
class Fit(LogFlags):
    """Fit a model to a whole log, and save it. A second fit holds out a tenth of the episodes, to
    measure errors. With several models, ranks or seeds, the one with the lowest held-out value
    error is saved. If they are all neural models whose loss ignores values, the state error
    decides."""

    usual_flags = "columns model loss rank discount memory save"

    log: Path = options.positional(LOG_HELP)
    memory: str | None = option(None, f"{MEMORY_HELP} The saved model includes it.")
    out: Path | None = option(None, "Another name for --save.")
    save: Path | None = option(None, "A file to save the model in. Without it, nothing is saved.")
    model: tuple[str, ...] = option((), options.MODEL_HELP)
    loss: str | None = option(
        None,
        f"{LOSS_HELP} The default is ve for a tabular model, mle for neural, and self-predictive "
        "for latent.",
    )
    rank: tuple[int | Literal["full"], ...] = count(
        "The model's rank (10 by default), or the size of its latent state.", default=()
    )
    basis: str | None = option(
        None,
        "The value functions that the VE loss matches: improvement (a tabular model's default), "
        "polytope (for tables), networks (a neural model's default), or your own.",
    )
    basis_size: int | None = options.basis_size()
    discount: float = option(
        0.99, "The discount factor, stored with the model. 1 needs --episode-length."
    )
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    members: int | None = options.members()
    unmix: bool | None = options.unmix()
    kept_states: int | None = option(
        None, "The maximum number of logged states that a neural model's file keeps for planning."
    )
    horizon: int = count("The length of the held-out rollouts, for vector states.", default=10)
    seeds: int = count("The number of seeds to run.", default=1)
    first_seed: int = options.first_seed()
    json: bool = options.json()

    def execute(self) -> int:
        if self.save and self.out and self.save != self.out:
            raise InputError("--out is another name for --save here. Give one of them.")
        check_save(save := self.save or self.out, self.log, "log")
        for model in self.model if save else ():
            check_storable(model)
        from vemodels.experiments.commands.fit.measuring import fit_and_report

        fit_and_report(replace(self, save=save))
        return 0
