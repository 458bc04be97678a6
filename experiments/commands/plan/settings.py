"""The settings of `plan`."""

from dataclasses import dataclass
from pathlib import Path

from vemodels.errors import InputError
from vemodels.experiments.experiment import count, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.outputs import check_save


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Plan in a saved model, and keep the policy with --save. For a tabular model, print each
    state's action and value. For any other model, evaluate the policy if --env names the task."""

    usual_flags = "planner env save"

    model: Path = options.positional("A model file that `vemodels fit` or `vemodels.save` wrote.")
    planner: str | None = option(
        None,
        "The planner. The default is vi for a tabular model, dqn for a neural model with --env, "
        "and otherwise search.",
    )
    save: Path | None = option(
        None, "A file to save the policy in. With several seeds, the best is saved."
    )
    discount: float | None = option(None, "The discount factor. The default is the model's own.")
    env: str | None = option(
        None,
        "The task in which to evaluate a neural or latent model's policy. Only dqn uses it to "
        "plan.",
    )
    code: Path | None = options.code()
    hide: tuple[int, ...] | None = options.hide()
    hold: int | None = options.hold()
    wariness: float | None = options.wariness()
    dqn_steps: int | None = options.dqn_steps()
    seeds: int = count("The number of seeds of a neural planner to run.", default=1)
    first_seed: int = options.first_seed()
    out: Path | None = option(None, "A folder for results.csv and the settings.")
    json: bool = options.json()

    def execute(self) -> int:
        if self.hide and self.env is None:
            raise InputError("--hide is for a task. Give --env too.")
        check_save(self.save, self.model, "model", self.out)
        from vemodels.experiments.commands.plan.measuring import plan_and_report

        plan_and_report(self)
        return 0
