"""The settings of `plan`."""

from dataclasses import dataclass
from pathlib import Path

from vemodels.errors import InputError, check_count
from vemodels.experiments.experiment import option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.logs import check_writable


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Plan in a saved model, and keep the policy with --save. A table gives each state's action and
    value in the log's own labels. Any other model's policy is scored if --env names the task."""

    usual_flags = "planner env save"

    model: Path = options.positional("A file that `vemodels fit` or `vemodels.save` wrote.")
    planner: str | None = option(
        None, "By default vi for a table, and otherwise search. A neural model with --env uses dqn."
    )
    save: Path | None = option(None, "A file for the policy. Of several seeds, the best is saved.")
    discount: float | None = option(None, "The discount. By default the one stored at fitting.")
    env: str | None = option(None, "For vectors or images: the task. Only dqn acts in it to plan.")
    code: Path | None = options.code()
    hide: tuple[int, ...] | None = options.hide()
    hold: int | None = options.hold()
    wariness: float | None = options.wariness()
    dqn_steps: int | None = options.dqn_steps()
    seeds: int = option(1, "How many seeds of a neural planner to run.", check=check_count)
    first_seed: int = options.first_seed()
    out: Path | None = option(None, "A folder for results.csv and the settings.")
    json: bool = options.json()

    def execute(self) -> int:
        if self.hide and self.env is None:
            raise InputError("--hide is for a task. Give --env too.")
        check_writable("--save", self.save, self.model, "model")
        from vemodels.experiments.commands.plan.measuring import plan_and_report

        plan_and_report(self)
        return 0
