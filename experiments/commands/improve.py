"""`vemodels improve`: a safe improvement on the logging policy, and its estimated value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal

import vemodels
from vemodels import planners
from vemodels._support.progress import Progress
from vemodels.errors import InputError
from vemodels.experiments import options, stages
from vemodels.experiments.catalog import NO_MEMORY
from vemodels.experiments.frame import Report, Tool, progress_bars
from vemodels.experiments.settings import count, option, positional
from vemodels.storage.files import to_csv, write_text

_MOST_CHANGES = 25
_ESTIMATES = "held_out_value low high gain_low in_sample_value fell_back weighted_value"


@dataclass(frozen=True, kw_only=True)
class Improve(options.LogFlags, Tool):
    """Find a policy that departs from the logging policy only where the log has evidence, and
    estimate its value on held-out episodes. Values are discounted returns from the log's starts."""

    usual_flags = "columns discount min_visits memory save out"

    log: Path = positional(options.LOG_HELP)
    memory: str | None = option(f"{options.MEMORY_HELP} The saved policy includes it.")
    discount: float = option(
        "The discount factor, in [0, 1). With --episode-length it may be 1.", default=0.99
    )
    min_visits: tuple[int, ...] = count(
        "How often an action must be logged in a state to be trusted. The default is 5 10 20 50 "
        "100.",
        default=(),
    )
    save: Path | None = option("A file to save the chosen policy in.")
    out: Path | None = option("A folder for results.csv, changes.csv and the figure.")
    loss: tuple[str, ...] = option(
        f"{options.LOSS_HELP} With --rank alone, it is ve, or mle for vector states.", default=()
    )
    rank: tuple[int | Literal["full"], ...] = count(
        "The rank of a model to plan in. With --loss alone, it is 10. With neither flag, the plan "
        "comes directly from the log.",
        default=(),
    )
    basis: str | None = option("The value functions that the VE loss matches, as in `fit`.")
    basis_size: int | None = options.basis_size()
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    first_seed: int = count("The random seed of the folds and models.", default=0, least=0)
    json: bool = options.json()

    def execute(self, report: Report) -> None:
        from vemodels.experiments.summaries.improve import checked, without_repeats
        from vemodels.planners.improvement.estimator import Change
        from vemodels.planners.improvement.spibb import MIN_VISITS

        of_a_model = self.given(["basis", "basis_size", "learning_rate", "max_steps"])
        if of_a_model and not (self.loss or self.rank):
            raise InputError(
                "--basis, --basis-size, --learning-rate and --max-steps are for a fitted model. "
                "Give --loss or --rank too."
            )
        stages.outputs.check("improve", self.out, self.save, self.log)
        with progress_bars("folds", "steps") as (folds, steps), without_repeats(self.json):
            log = stages.logs.open_discrete_log(self.log, self, self.discount)
            data, wrapper = stages.logs.with_memory(log.data, self)
            models = self._models(data, steps)
            found = planners.improve(
                data,
                min_visits=self.min_visits or MIN_VISITS,
                models={name: fit for name, (_, _, fit) in models.items()},
                seed=self.first_seed,
                progress=folds,
            )

        tested, details = checked(found)
        used = {"log": str(self.log), "discount": self.discount, "seed": self.first_seed}
        of_the_log = {"transitions": len(data), "episodes": int(data.episodes[-1]) + 1}
        tested = {"memory": self.memory or NO_MEMORY} | tested
        rows = []
        for each in found.candidates:
            loss, rank, _ = models[each.model]
            tried = {"loss": loss, "rank": rank, "min_visits": each.min_visits}
            measures = {
                "logged_value": found.logged_value,
                **{name: getattr(each, name) for name in _ESTIMATES.split()},
                "unexplored_share": found.unexplored_share,
                "changed_states": len(each.changes),
                "chosen": each is found.chosen,
            }
            rows.append(used | tried | measures | of_the_log | tested)
        axes = "log", "memory", "discount", "seed", "loss", "rank", "min_visits"
        results = stages.outputs.as_results("improve", rows, axes, details)
        if self.out:
            results.save(self.out)
            changes = to_csv(change._asdict() for change in found.chosen.changes)
            header = ",".join(Change._fields) + "\r\n"
            write_text(self.out / "changes.csv", changes if found.supports_change else header)
        if self.save:
            vemodels.save(wrapper.attach(found.agent) if wrapper else found.agent, self.save)
        report.explain(*log.describe(), "")
        report.rows(rows)
        report.summary(results)
        if found.chosen.changes:
            _report_changes(found.chosen.changes, report)
        if self.save:
            what = "the chosen policy, planned on every episode,"
            what = what if found.supports_change else "an estimate of the logging policy"
            report.say(f"\nSaved {what} to {self.save}.")
        if self.out:
            report.say(f"The rows, the changes and the figure are in {self.out}.")
        else:
            report.say("Give --out DIR to draw the estimates and keep every change.")

    def _models(self, data: vemodels.Transitions, progress: Progress) -> dict[str, tuple]:
        """The loss, rank and fitting function of each model. The log itself needs no fit."""
        if not self.loss and not self.rank:
            return {"log": (None, None if data.spaces.vectors else "full", None)}
        models: dict[str, tuple] = {}
        for loss, rank in product(self.loss or [None], self.rank or [10]):
            cell = stages.fits.LogModel.of(self, data, loss=loss, rank=rank)
            if rank == "full" and not data.spaces.vectors:  # Any loss gives the empirical model.
                models.setdefault("log", (cell.loss, rank, None))
            else:
                fit = partial(cell.fit, seed=self.first_seed, progress=progress)
                models[f"{cell.loss} {rank}"] = cell.loss, rank, fit
        return models


def _report_changes(changes: Sequence[Any], report: Report) -> None:
    busiest = sorted(changes, key=lambda change: -change.steps)[:_MOST_CHANGES]
    part = f" (the {len(busiest)} most visited of {len(changes):,})" * (len(busiest) < len(changes))
    report.say(f"\nWhere the chosen policy differs{part}:\n")
    lines = []
    for change in busiest:
        line = {"state": change.state, "steps": change.steps}
        line |= {"usual action": change.logged_action, "better action": change.action}
        line["logged probability"] = f"{change.logged_probability:.0%}"
        line["new probability"] = f"{change.probability:.0%}"
        lines.append(line)
    report.table(lines)
