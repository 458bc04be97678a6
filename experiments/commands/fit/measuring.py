"""`fit`: a model of a user's log, and how well it predicts rows that it has not seen."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from vemodels._support.progress import Progress
from vemodels._support.seeds import stream
from vemodels.errors import InputError
from vemodels.experiments.cli import display
from vemodels.experiments.commands.fit.neural import NeuralFitter, root_mean_square
from vemodels.experiments.commands.fit.settings import Fit
from vemodels.experiments.commands.run.summary import is_far_worse
from vemodels.experiments.stages import memories, models, parts
from vemodels.experiments.stages.logs import IN_SAMPLE
from vemodels.experiments.stages.shared_fits import SharedFits
from vemodels.models.low_rank.model import LowRankModel
from vemodels.planners.tabular.dynamic_programming import value_iteration
from vemodels.records import episodes
from vemodels.records.transitions import Transitions
from vemodels.storage.saving import save

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 200_000
_MOST_COLUMNS_SHOWN = 40


class _Fitter(Protocol):
    """The half of `fit` that depends on the kind of model."""

    criterion: str

    def fit(self, data: Transitions, rank: Any, seed: int, progress: Progress) -> Any: ...

    def errors(self, model: Any, train: Transitions, held_out: Transitions) -> dict[str, Any]: ...

    def assess(self, model: Any, data: Transitions) -> dict[str, Any]: ...

    def importances(self, model: Any, data: Transitions) -> dict[str, float]: ...

    def save_figures(self, chosen: dict[str, Any], model_file: Path) -> list[Path]: ...


def fit_and_report(settings: Fit) -> None:
    with redirect_stdout(sys.stderr), display.progress_bars("fits", "steps") as (fits, steps):
        log = settings.open_log(settings.log, settings.discount)
        data, recall = memories.remembered_log(
            log.data, settings.memory, settings.first_seed, is_saved=bool(settings.save)
        )
        settings = resolved(settings, data)
        fitter = fitter_for(settings, data)
        rows, best = _fit_all(settings, fitter, data, fits, steps)
        importances = fitter.importances(best, data)
    if settings.save:
        save(memories.with_its_memory(best, recall), settings.save)
        chosen = next(row for row in rows if row["chosen"])
        for path in fitter.save_figures(chosen, settings.save)[:1]:
            display.tell(f"Drew predicted against logged trajectories in {path}.")
    print(*log.describe(), sep="\n", file=sys.stderr if settings.json else sys.stdout)
    if settings.json:
        of_the_log = _coverage(data) | ({"importances": importances} if importances else {})
        display.print_json([row | of_the_log for row in rows])
        return
    print(", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in _coverage(data).items()), "\n")
    display.print_table(
        [{name: display.short(value) for name, value in row.items()} for row in rows]
    )
    if importances:
        _print_importances(importances)
    print("", *_remarks(settings, rows), sep="\n")


def _print_importances(importances: dict[str, float]) -> None:
    print("\nHow much the values of the log's own policy depend on each column:\n")
    shown = list(importances.items())[:_MOST_COLUMNS_SHOWN]
    display.print_table([{"column": name, "importance": f"{found:.4f}"} for name, found in shown])
    if rest := list(importances.values())[len(shown) :]:
        print(f"The other {len(rest):,} have at most {rest[0]:.4f}. --json gives them all.")


def resolved(settings: Fit, data: Transitions) -> Fit:
    if data.spaces.vectors:
        models.check_axes({"model": [settings.model], "loss": [settings.loss]})
        first = models.settled(replace(settings, rank=settings.rank[0] if settings.rank else None))  # type: ignore[arg-type]
        return replace(first, rank=settings.rank or (first.rank,))  # type: ignore[arg-type]
    if settings.model:
        raise InputError(
            "This log's states are labels, so its model is a table. Leave out --model, or give "
            "--states vectors."
        )
    settings = replace(settings, loss=settings.loss or "ve", basis=settings.basis or "improvement")
    return parts.settle(parts.settle(settings, "loss", "tabular"), "basis", "tabular")


def fitter_for(settings: Fit, data: Transitions) -> _Fitter:
    return NeuralFitter(settings) if data.spaces.vectors else _Tabular(settings)


def _fit_all(
    settings: Fit, fitter: _Fitter, data: Transitions, fits: Progress, steps: Progress
) -> tuple[list[dict[str, Any]], Any]:
    count = min(int(_HELD_OUT_SHARE * len(data)), _MOST_HELD_OUT)
    is_held_out = episodes.held_out(data, count, stream(settings.first_seed, "held out"))
    split = (data[~is_held_out], data[is_held_out]) if is_held_out.any() else None

    def held_out_error(row: dict[str, Any]) -> float:
        return np.inf if row.get(fitter.criterion) is None else row[fitter.criterion]

    seeds = range(settings.first_seed, settings.first_seed + settings.seeds)
    grid = list(product(seeds, dict.fromkeys(settings.rank or (10,))))
    rows: list[dict[str, Any]] = []
    for seed, rank in grid:
        fits(len(rows), len(grid))
        errors = fitter.errors(fitter.fit(split[0], rank, seed, steps), *split) if split else {}
        model = fitter.fit(data, rank, seed, steps)
        row: dict[str, Any] = {"model": settings.model} if settings.model else {}
        row |= {"loss": settings.loss, "rank": rank, "seed": seed}
        if record := getattr(model, "record", None):
            row |= {"train_loss": record.loss, "converged": record.converged}
        row |= errors | fitter.assess(model, data)
        rows.append(row)
        chosen = min(rows, key=held_out_error)
        if chosen is row:
            best = model
    for row in rows:
        row["chosen"] = row is chosen
    named = {"loss": settings.loss, "seed": chosen["seed"]}
    kind = models.kind_of(settings) if settings.model else "tabular"
    if parts.choose("loss", settings, kind).asks_for("basis"):
        named |= {"basis": settings.basis, "basis_size": settings.basis_size}
    if hasattr(best, "record"):
        best.record.settings.update(named, log=settings.log.name)
    return rows, best


class _Tabular:
    criterion = "held_out_value_error"

    def __init__(self, settings: Fit) -> None:
        self._settings = settings
        self._fits: dict[tuple[int, int], SharedFits] = {}
        self._optimal: dict[int, np.ndarray] = {}

    def fit(self, data: Transitions, rank: Any, seed: int, progress: Progress) -> LowRankModel:
        fits = self._fits.setdefault((id(data), seed), SharedFits(data, seed))
        return fits.fit(self._settings, rank, progress)

    def errors(
        self, model: LowRankModel, train: Transitions, held_out: Transitions
    ) -> dict[str, Any]:
        """Over the held-out rows of pairs that training saw. v is the training rows' optimum."""
        pairs = held_out.actions, held_out.states
        known = model.allowed[pairs]
        went_on = known & (model.continuation[pairs] > 0) & ~held_out.terminated
        values = self._optimal_values(train)
        value_errors = model.expect(values)[pairs] - values[held_out.next_states]
        chances = model.mdp.probability(*pairs, held_out.next_states)[went_on]
        return {
            "held_out_value_error": _summary(root_mean_square, value_errors[went_on]),
            "held_out_reward_error": _summary(
                root_mean_square, (model.rewards[pairs] - held_out.rewards)[known]
            ),
            # The empirical model gives an unseen next state no chance, and so has no figure.
            "held_out_nll": _summary(np.mean, -np.log(chances)) if chances.all() else None,
        }

    def assess(self, model: LowRankModel, data: Transitions) -> dict[str, Any]:
        """The mean value over states of the model's plan and of the best one, in the log's MDP."""
        planned = data.empirical.evaluate(value_iteration(model).policy)
        best = self._optimal_values(data)
        return {"plan_value": float(planned.mean()), "empirical_value": float(best.mean())}

    def importances(self, model: LowRankModel, data: Transitions) -> dict[str, float]:
        return {}

    def save_figures(self, chosen: dict[str, Any], model_file: Path) -> list[Path]:
        return []

    def _optimal_values(self, data: Transitions) -> np.ndarray:
        if id(data) not in self._optimal:
            self._optimal[id(data)] = value_iteration(data.empirical).values
        return self._optimal[id(data)]


def _summary(function: Callable[[np.ndarray], Any], errors: np.ndarray) -> float | None:
    return float(function(errors)) + 0.0 if errors.size else None


def _coverage(data: Transitions) -> dict[str, int]:
    sizes = {"transitions": len(data), "actions": data.num_actions}
    if data.num_states is None:
        return sizes | {"coordinates": data.spaces.observations}
    visits = data.empirical.visits
    return sizes | {
        "states": data.num_states,
        "pairs": visits.size,
        "pairs_logged": int((visits > 0).sum()),
        "median_visits": int(np.median(visits[visits > 0])),
    }


def _remarks(settings: Fit, rows: list[dict[str, Any]]) -> list[str]:
    chosen = next(row for row in rows if row["chosen"])
    remarks = []
    if "held_out_reward_error" not in chosen:
        remarks.append("The log is too short to hold any rows out.")
    if "plan_value" in chosen:
        remarks.append(IN_SAMPLE)
    if "horizon" in chosen:
        remarks.append(
            f"State errors are in spreads. The rollout error is after {chosen['horizon']} steps."
        )
    if not chosen.get("converged", True):
        remarks.append("The loss was still falling. Raise --max-steps.")
    if is_far_worse(chosen.get("plan_value", 0), chosen.get("empirical_value", 0)):
        tried = chosen["loss"] == "ve" and settings.basis == "improvement"
        other = "another --basis-size" if tried else "--loss ve --basis improvement"
        remarks.append(
            "This plan is far worse than the empirical model's. Try a higher --rank, "
            f"{other}, or --rank full."
        )
    if settings.save is None:
        return [*remarks, "Nothing was saved. Give --save MODEL to keep the chosen model."]
    if settings.model == "neural" and settings.kept_states != 0:
        remarks.append(
            "The file holds logged states to plan from. --kept-states 0 leaves them out."
        )
    return [*remarks, f"Saved rank {chosen['rank']}, fitted on every row, to {settings.save}."]
