"""The settings of `assess`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vemodels.errors import check_count, check_horizon
from vemodels.experiments.experiment import Summary, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.logs import LOG_HELP, LogFlags

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vemodels.experiments.results.folder import Results
    from vemodels.experiments.results.panels import Panel


@dataclass(frozen=True, kw_only=True)
class Assess(LogFlags):
    """Run a model along held-out steps, and give its errors in value, reward and state at each
    horizon, beside a trivial model's. Also test what its state has forgotten."""

    usual_flags = "values horizon out"

    model: str = options.positional(
        "A file that `fit`, --keep or `vemodels.save` wrote, or your own as file.py:object."
    )
    env: str = options.positional(
        f"The task, named as for `run`, in which to act at random. Or a{LOG_HELP.removeprefix('A')}"
    )
    values: str = option(
        "log",
        "log is the logging policy's value, and random is random general value functions. Or give "
        "file.py:object, a function from a batch of observations to their values.",
    )
    horizon: int = option(10, "The most steps ahead.", check=lambda _, steps: check_horizon(steps))
    transitions: int = option(20_000, "How many to collect in a task.", check=check_count)
    discount: float | None = options.discount(None, "The discount. By default the model's own.")
    hide: tuple[int, ...] | None = options.hide()
    code: Path | None = options.code()
    first_seed: int = options.first_seed()
    out: Path | None = option(None, "A folder for results.csv and the figure of the errors.")
    json: bool = options.json()

    def execute(self) -> int:
        from vemodels.experiments.commands.assess.measuring import assess_and_report

        assess_and_report(self)
        return 0

    @classmethod
    def summarise(cls, results: Results) -> Summary:
        from vemodels.experiments.commands.assess.summary import summarise

        return summarise(results)

    @classmethod
    def draw(cls, results: Results) -> Mapping[str, Figure]:
        from vemodels.experiments.commands.assess.figures import draw

        return draw(results)

    @classmethod
    def panels(cls, results: Results) -> Mapping[str, Panel]:
        from vemodels.experiments.commands.assess.figures import PANELS

        return PANELS
