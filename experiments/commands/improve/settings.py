"""The settings of `improve`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from vemodels.errors import InputError, check_count
from vemodels.experiments.experiment import Summary, at_least_zero, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.logs import LOG_HELP, LogFlags, check_writable
from vemodels.experiments.stages.memories import MEMORY_HELP
from vemodels.experiments.stages.parts import LOSS_HELP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vemodels.experiments.results.folder import Results
    from vemodels.experiments.results.panels import Panel


@dataclass(frozen=True, kw_only=True)
class Improve(LogFlags):
    """Find a policy that departs from a log's only where the log has evidence, and say what it is
    worth on held-out episodes. Values are discounted returns from the log's own starts."""

    usual_flags = "columns discount min_visits memory save out"

    log: Path = options.positional(LOG_HELP)
    memory: str | None = option(None, f"{MEMORY_HELP} What is saved carries it.")
    discount: float = option(0.99, "The discount, in [0, 1). With --episode-length it may be 1.")
    min_visits: tuple[int, ...] = option(
        (),
        "How often an action must be logged in a state to be trusted. By default 5 10 20 50 100.",
        check=check_count,
    )
    save: Path | None = option(None, "A file for the chosen policy.")
    out: Path | None = option(None, "A folder for results.csv, changes.csv and the figure.")
    loss: tuple[str, ...] = option(
        (), f"Plan in a model with this loss: {LOSS_HELP} With --rank, ve, or mle for vectors."
    )
    rank: tuple[int | Literal["full"], ...] = option(
        (),
        "That model's rank: 10 with --loss. With neither flag, the plan comes from the log itself.",
        check=check_count,
    )
    basis: str | None = option(None, "The loss's basis, as in `fit`.")
    basis_size: int | None = options.basis_size()
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    first_seed: int = option(0, "The seed of the folds and the models.", check=at_least_zero)
    json: bool = options.json()

    def execute(self) -> int:
        of_a_model = self.basis, self.basis_size, self.learning_rate, self.max_steps
        if not (self.loss or self.rank) and any(each is not None for each in of_a_model):
            raise InputError(
                "--basis, --basis-size, --learning-rate and --max-steps are for a fitted model. "
                "Give --loss or --rank too."
            )
        check_writable("--save", self.save, self.log, "log", made=self.out)

        from vemodels.experiments.commands.improve.measuring import improve_and_report

        improve_and_report(self)
        return 0

    @classmethod
    def summarise(cls, results: Results) -> Summary:
        from vemodels.experiments.commands.improve.summary import summarise

        return summarise(results)

    @classmethod
    def draw(cls, results: Results) -> Mapping[str, Figure]:
        from vemodels.experiments.commands.improve.figures import draw

        return draw(results)

    @classmethod
    def panels(cls, results: Results) -> Mapping[str, Panel]:
        from vemodels.experiments.commands.improve.figures import PANELS

        return PANELS
