"""`vemodels assess`: a saved model's errors, on a log or on random steps of a task."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import vemodels
from vemodels._support import registry
from vemodels.errors import check_horizon
from vemodels.experiments import options, parts, stages
from vemodels.experiments.frame import Report, Tool, tell
from vemodels.experiments.settings import count, discount, option, positional

_REACTS_TO_NOISE = (
    "If the logging policy reacts to noise, its later actions reveal that noise. Beyond one step, "
    "even the true model may then not have the lowest error."
)
_IN_SAMPLE = (
    "This model was fitted to a log of the same name. If it is this one, the errors are too low."
)


@dataclass(frozen=True, kw_only=True)
class Assess(options.LogFlags, Tool):
    """Roll a model out along held-out steps, and report its errors in value, reward and state at
    each horizon, beside those of a trivial model. Also test whether its state is Markov."""

    usual_flags = "values horizon out"

    model: str = positional(
        "A file that `fit`, --keep or `vemodels.save` wrote, or your own model as file.py:object."
    )
    env: str = positional(
        f"The task in which to take random actions, named as for `run`. {options.OR_A_LOG}"
    )
    values: str = option(
        "The value function that measures the value error: log (the logging policy's), random "
        "(random general value functions), or file.py:object (a function from a batch of "
        "observations to their values).",
        default="log",
    )
    horizon: int = option(
        "The longest rollout, in steps.", default=10, check=lambda _, steps: check_horizon(steps)
    )
    transitions: int = count("The number of steps to collect in a task.", default=20000)
    discount: float | None = discount("The discount factor. The default is the model's own.")
    hide: tuple[int, ...] | None = options.hide()
    code: Path | None = options.code()
    first_seed: int = options.first_seed()
    out: Path | None = option("A folder for results.csv and the figure of the errors.")
    json: bool = options.json()

    def execute(self, report: Report) -> None:
        stages.outputs.check("assess", self.out)
        model = (registry.load if registry.is_users(self.model) else vemodels.load)(self.model)
        model = registry.call(model, {}) if callable(model) else model
        values: Any = registry.load(self.values) if registry.is_users(self.values) else self.values
        data, notes = self._steps(model)
        horizons = range(1, self.horizon + 1)
        found = vemodels.assess(model, data, values=values, horizons=horizons, seed=self.first_seed)

        used: dict[str, Any] = {"model": self.model, "env": self.env, "values": self.values}
        used |= {"discount": data.discount, "seed": self.first_seed}
        results = stages.outputs.as_results("assess", [row | used for row in found.rows], used, {})
        report.rows(results.rows)
        report.summary(results)
        tell(*notes)
        if self.out:
            results.save(self.out)
            tell(f"The rows and their figure are in {self.out}.")

    def _steps(self, model: Any) -> tuple[vemodels.Transitions, list[str]]:
        """The held-out steps, and what a reader should know about them."""
        from vemodels.assessment.errors import world_of
        from vemodels.data.doubts import Doubts
        from vemodels.environments import TabularEnv, collect

        stages.logs.check_flags(self.env, self, self.hide)
        wrapper, model = parts.split_memory(model)
        world = world_of(model)
        discount = getattr(world, "discount", None) if self.discount is None else self.discount
        if stages.logs.is_log(self.env):
            log = stages.logs.open_log(self.env, self, discount)
            fitted_to = model.record.settings.get("log") if hasattr(model, "record") else None
            doubts = [_REACTS_TO_NOISE] * (self.horizon > 1)
            doubts += [_IN_SAMPLE] * (fitted_to == Path(self.env).name)
            doubts += log.data._doubts.in_words()  # They stop nothing, since no action is advised.
            notes = [*log.describe(), *(f"Note: {doubt}" for doubt in doubts)]
            return log.data._with_doubts(Doubts()), notes
        task: Any = stages.tasks.named(self.env, discount, self.hide)
        if not (wrapper or hasattr(world, "expect")):
            task = stages.tasks.with_vectors(task)
        elif not wrapper and task.build_pomdp and world.rewards.shape == task.mdp.rewards.shape:
            task = TabularEnv(task.mdp)  # `run` fits a model to the hidden states.
        seed = stages.tasks.held_out_seed(self.first_seed)
        return collect(task, self.transitions, seed=seed), []
