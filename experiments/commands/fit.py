"""`vemodels fit`: a model of a user's log, and how well it predicts rows it has not seen."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, Literal

import vemodels
from vemodels import planners
from vemodels.experiments import options, parts, stages
from vemodels.experiments.frame import Report, Tool, progress_bars, short, tell
from vemodels.experiments.settings import count, option, positional
from vemodels.storage.files import check_replaceable, is_our_figure

_MOST_COLUMNS_SHOWN = 40
Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Fit(options.LogFlags, Tool):
    """Fit a model to a whole log, and save it. A second fit holds out a tenth of the episodes, to
    measure errors. With several models, ranks or seeds, the one with the lowest held-out value
    error is saved. If they are all neural models whose loss ignores values, the state error
    decides."""

    usual_flags = "columns model loss rank discount memory save"

    log: Path = positional(options.LOG_HELP)
    memory: str | None = option(
        f"{options.MEMORY_HELP} {options.OR_GRU} The saved model includes it."
    )
    save: Path | None = option("A file to save the model in. Without it, nothing is saved.")
    model: tuple[str, ...] = option(options.MODEL_HELP + options.NEURAL_BY_DEFAULT, default=())
    loss: str | None = option(
        f"{options.LOSS_HELP} The default is ve for a tabular model, mle for neural, and "
        "self-predictive for latent."
    )
    rank: tuple[int | Literal["full"], ...] = count(
        "The model's rank (10 by default), or the size of its latent state.", default=()
    )
    basis: str | None = option(
        "The value functions that the VE loss matches: improvement (a tabular model's default), "
        "polytope (for tables), networks (a neural model's default), or your own."
    )
    basis_size: int | None = options.basis_size()
    discount: float = option(
        "The discount factor, stored with the model. 1 needs --episode-length.", default=0.99
    )
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    members: int | None = options.members()
    unmix: bool | None = options.unmix()
    kept_states: int | None = option(
        "The maximum number of logged states that a neural model's file keeps for planning."
    )
    horizon: int = count("The length of the held-out rollouts, for vector states.", default=10)
    seeds: int = options.seeds("The number of seeds to run.", default=1)
    first_seed: int = options.first_seed()
    json: bool = options.json()

    def execute(self, report: Report) -> None:
        from vemodels.memories.wrapper import ModelWithMemory

        stages.outputs.check("fit", None, self.save, self.log)
        for model in self.model if self.save else ():
            stages.outputs.check_storable(model)
        parts.check_axes({"model": self.model, "loss": [self.loss], "memory": [self.memory]})
        has_gru = parts.learned_memory(self.memory)
        log = stages.logs.open_log(self.log, self, self.discount)
        data, wrapper = (log.data, None) if has_gru else stages.logs.with_memory(log.data, self)
        grid = product(self.model or [None], self.rank or [None])
        tried = (stages.fits.LogModel.of(self, data, model=name, rank=rank) for name, rank in grid)
        cells = list(dict.fromkeys(tried))
        if self.save and data.spaces.vectors:
            for name in f"{self.save.stem}-trajectories.png", f"{self.save.stem}-trajectories.pdf":
                check_replaceable(self.save.with_name(name), is_our_figure)

        by = "value" if any(_is_value_aware(cell, self.first_seed) for cell in cells) else "state"
        rows, best, selection = self._fit_all(cells, by, data)
        importances, coverage = _importances(best, data), _coverage(data)
        if self.save:
            vemodels.save(ModelWithMemory(wrapper, best) if wrapper else best, self.save)
            if isinstance(selection.model, vemodels.NeuralModel) and selection.held_out:
                from vemodels.experiments.figures.fit import save_trajectories

                path = save_trajectories(selection.model, selection.held_out, self.save)[0]
                tell(f"Drew predicted against logged trajectories in {path}.")

        report.explain(*log.describe())
        of_the_log = coverage | ({"importances": importances} if importances else {})
        report.rows([row | of_the_log for row in rows])
        report.say(", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in coverage.items()), "")
        report.table([{name: short(value) for name, value in row.items()} for row in rows])
        if importances:
            report.say("\nHow much the values of the log's own policy depend on each column:\n")
            shown = list(importances.items())[:_MOST_COLUMNS_SHOWN]
            report.table([{"column": name, "importance": f"{found:.4f}"} for name, found in shown])
        if rest := list(importances.values())[_MOST_COLUMNS_SHOWN:]:
            report.say(f"The other {len(rest):,} have at most {rest[0]:.4f}. --json gives them.")
        if not self.json:
            report.say("", *self._remarks(rows, by, cells[0].basis))

    def _fit_all(
        self, cells: list[stages.fits.LogModel], by: Any, data: vemodels.Transitions
    ) -> tuple[list[Row], Any, vemodels.Selection]:
        """Each cell and seed is fitted twice: for the held-out errors, and then on every row."""
        grid = list(product(range(self.first_seed, self.first_seed + self.seeds), cells))
        done = iter(range(2 * len(grid)))
        rows: list[Row] = []
        with progress_bars("fits", "steps") as (fits, steps):

            def fit(seed: int, cell: stages.fits.LogModel, fitted_to: vemodels.Transitions) -> Any:
                fits(next(done), 2 * len(grid))
                return cell.fit(fitted_to, seed, steps)

            candidates = [partial(fit, *each) for each in grid]
            selection = vemodels.select_model(
                candidates, data, by=by, horizon=self.horizon, seed=self.first_seed
            )
            for (seed, cell), errors in zip(grid, selection.errors, strict=True):
                model, is_chosen = fit(seed, cell, data), len(rows) == selection.best
                row: Row = {"model": cell.model} if cell.model else {}
                row |= {"loss": cell.loss, "rank": cell.rank, "seed": seed}
                rows.append(row | _measures(model, errors, data) | {"chosen": is_chosen})
                if is_chosen:
                    best = model
        seed, cell = grid[selection.best]
        if record := getattr(best, "record", None):
            record.settings.update(loss=cell.loss, log=self.log.name, seed=seed)
            if parts.choose("loss", cell).asks_for("basis"):
                record.settings.update(basis=cell.basis, basis_size=cell.basis_size)
        return rows, best, selection

    def _remarks(self, rows: list[Row], by: str, basis: str | None) -> list[str]:
        from vemodels.experiments.summaries.run import is_far_worse, what_to_try

        chosen = next(row for row in rows if row["chosen"])
        remarks = []
        if "held_out_reward_error" not in chosen:
            remarks.append("The log is too short to hold any rows out.")
        if "plan_value" in chosen:
            remarks.append(stages.logs.IN_SAMPLE)
        if "horizon" in chosen:
            remarks.append(
                "The errors in value and state are in standard deviations. The value and rollout "
                f"errors are after {chosen['horizon']} steps."
            )
            remarks += [f"The row with the lowest held_out_{by}_error is chosen."] * (len(rows) > 1)
        if not chosen.get("converged", True):
            remarks.append("The loss was still falling. Raise --max-steps.")
        if is_far_worse(chosen.get("plan_value", 0), chosen.get("empirical_value", 0)):
            advice = what_to_try(chosen["loss"] == "ve" and basis == "improvement")
            remarks.append(f"This plan is far worse than the empirical model's. {advice}")
        if self.save is None:
            return [*remarks, "Nothing was saved. Give --save MODEL to keep the chosen model."]
        if chosen.get("model") == "neural" and self.kept_states != 0:
            remarks.append(
                "The file holds logged states to plan from. --kept-states 0 leaves them out."
            )
        saved = [f"rank {chosen['rank']}"] if chosen["rank"] else []
        if chosen.get("model", "neural") != "neural":
            saved.append(f"--model {chosen['model']}")
        return [*remarks, f"Saved {' of '.join(saved)}, fitted on every row, to {self.save}."]


def _measures(model: Any, errors: Any, data: vemodels.Transitions) -> Row:
    record = getattr(model, "record", None)
    row = {"train_loss": record.loss, "converged": record.converged, **errors} if record else errors
    if data.spaces.vectors:
        return row
    planned = data.empirical.evaluate(planners.value_iteration(model).policy)
    optimal = planners.value_iteration(data.empirical).values
    return {**row, "plan_value": float(planned.mean()), "empirical_value": float(optimal.mean())}


def _is_value_aware(cell: stages.fits.LogModel, seed: int) -> bool:
    """Only a neural model whose loss ignores values is judged by the state that it predicts."""
    if parts.kind_of(cell) != "neural" or parts.choose("loss", cell).asks_for("basis"):
        return True
    loss = parts.built_loss(cell, seed)
    is_ours = isinstance(loss, vemodels.VELoss | vemodels.ValueRelevanceLoss)
    return is_ours or hasattr(loss, "value_error")


def _importances(model: Any, data: vemodels.Transitions) -> dict[str, float]:
    """Each column's importance by name, largest first. The loss may have learned them already."""
    from vemodels.data.transitions import name_coordinates

    if not isinstance(model, vemodels.NeuralModel):
        return {}
    if not (found := model.record.settings.get("importances")):
        updates = min(model.max_steps, vemodels.ValueRelevanceLoss.updates)
        found = vemodels.importances(data, updates=updates, seed=model.record.settings["seed"])
    named = zip(name_coordinates(data), map(float, found), strict=True)
    return dict(sorted(named, key=lambda each: -each[1]))


def _coverage(data: vemodels.Transitions) -> dict[str, int]:
    sizes = {"transitions": len(data), "actions": data.num_actions}
    if data.num_states is None:
        return sizes | {"coordinates": data.spaces.observations}
    visits = data.empirical.visits
    return sizes | {
        "states": data.num_states,
        "pairs": visits.size,
        "pairs_logged": int((visits > 0).sum()),
        "median_visits": int(median(visits[visits > 0].tolist())),
    }
