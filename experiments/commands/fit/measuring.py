"""`fit`: a model of a user's log, and how well it predicts rows that it has not seen."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from vemodels._support.progress import Progress
from vemodels.assessment.held_out import Selection, select_model
from vemodels.data.transitions import Transitions, name_coordinates
from vemodels.errors import InputError
from vemodels.experiments.cli import display
from vemodels.experiments.commands.fit.settings import Fit
from vemodels.experiments.commands.run.summary import is_far_worse, what_to_try
from vemodels.experiments.stages import memories, models, parts
from vemodels.experiments.stages.logs import IN_SAMPLE
from vemodels.experiments.stages.shared_fits import SharedFits
from vemodels.experiments.sweeps.sharing import shared
from vemodels.losses.log_values import LearnedValues
from vemodels.losses.relevance import ValueRelevanceLoss, importances
from vemodels.losses.value_equivalence import VELoss
from vemodels.models.neural.model import NeuralModel
from vemodels.planners.tabular.dynamic_programming import value_iteration
from vemodels.storage.archive import save
from vemodels.storage.files import check_replaceable, is_our_figure

_MOST_COLUMNS_SHOWN = 40

Row = dict[str, Any]


def fit_cell(cell: Fit, seed: int, data: Transitions, progress: Progress) -> Any:
    """Fit a cell from `resolve_cell`. The cells of one log and seed share their basis."""
    if data.spaces.vectors:
        return models.ModelRecipe.of(cell).fit(_shared_fits(data, seed), progress)
    return _shared_fits(data, seed).fit(cell, cell.rank, progress)


@shared(1)
def _shared_fits(data: Transitions, seed: int) -> SharedFits:
    return SharedFits(data, seed)


def fit_and_report(settings: Fit) -> None:
    with redirect_stdout(sys.stderr), display.progress_bars("fits", "steps") as (fits, steps):
        log = settings.open_log(settings.log, settings.discount)
        data, recall = memories.remembered_log(
            log.data, settings.memory, settings.first_seed, is_saved=bool(settings.save)
        )
        models.check_axes({"model": settings.model or ["neural"], "loss": [settings.loss]})
        grid = product(settings.model or [None], settings.rank or [None])
        cells = list(dict.fromkeys(resolve_cell(settings, data, *each) for each in grid))
        if settings.save and data.spaces.vectors:
            _check_figure(settings.save)
        by = "value" if any(_is_value_aware(cell, data) for cell in cells) else "state"
        rows, best, selection = _fit_all(cells, by, data, fits, steps)
        importances = _importances(best, data)
    if settings.save:
        save(memories.with_its_memory(best, recall), settings.save)
        if isinstance(selection.model, NeuralModel) and selection.held_out:
            from vemodels.experiments.commands.fit.figures import save_trajectories

            path = save_trajectories(selection.model, selection.held_out, settings.save)[0]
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
    print("", *_remarks(cells[0], rows, by), sep="\n")


def _check_figure(model: Path) -> None:
    for suffix in "png", "pdf":
        check_replaceable(model.with_name(f"{model.stem}-trajectories.{suffix}"), is_our_figure)


def _print_importances(importances: dict[str, float]) -> None:
    print("\nHow much the values of the log's own policy depend on each column:\n")
    shown = list(importances.items())[:_MOST_COLUMNS_SHOWN]
    display.print_table([{"column": name, "importance": f"{found:.4f}"} for name, found in shown])
    if rest := list(importances.values())[len(shown) :]:
        print(f"The other {len(rest):,} have at most {rest[0]:.4f}. --json gives them all.")


def resolve_cell(settings: Fit, data: Transitions, model: Any, rank: Any) -> Fit:
    """A cell: the settings with one model and one rank, and with every default filled in."""
    cell = replace(settings, model=model, rank=rank if data.spaces.vectors else rank or 10)  # type: ignore[arg-type]
    if data.spaces.vectors:
        return models.with_model(cell)
    if model:
        raise InputError(
            "This log's states are labels, so its model is a table. Leave out --model, or give "
            "--states vectors."
        )
    cell = replace(cell, loss=cell.loss or "ve", basis=cell.basis or "improvement")
    return parts.settle(parts.settle(cell, "loss", "tabular"), "basis", "tabular")


def _is_value_aware(cell: Fit, data: Transitions) -> bool:
    """Only a neural model whose loss ignores values is judged by the state that it predicts."""
    if not data.spaces.vectors or models.kind_of(cell) != "neural":
        return True
    recipe = models.ModelRecipe.of(cell)
    if recipe.loss.asks_for("basis"):
        return True
    loss = recipe.built_loss(cell.first_seed)
    return isinstance(loss, VELoss | ValueRelevanceLoss) or hasattr(loss, "value_error")


def _fit_all(
    cells: list[Fit], by: Any, data: Transitions, fits: Progress, steps: Progress
) -> tuple[list[Row], Any, Selection]:
    """Each cell and seed is fitted twice: for the held-out errors, and then on every row."""
    first = cells[0]
    grid = list(product(range(first.first_seed, first.first_seed + first.seeds), cells))
    done = iter(range(2 * len(grid)))

    def fit(seed: int, cell: Fit, fitted_to: Transitions) -> Any:
        fits(next(done), 2 * len(grid))
        return fit_cell(cell, seed, fitted_to, steps)

    candidates = [partial(fit, *each) for each in grid]
    selection = select_model(candidates, data, by=by, horizon=first.horizon, seed=first.first_seed)
    optimal = None if data.spaces.vectors else value_iteration(data.empirical).values
    rows: list[Row] = []
    for (seed, cell), errors in zip(grid, selection.errors, strict=True):
        model = fit(seed, cell, data)
        row: Row = {"model": cell.model} if cell.model else {}
        row |= {"loss": cell.loss, "rank": cell.rank, "seed": seed}
        if record := getattr(model, "record", None):
            row |= {"train_loss": record.loss, "converged": record.converged}
        row |= errors
        if optimal is not None:
            planned = data.empirical.evaluate(value_iteration(model).policy)
            row |= {"plan_value": float(planned.mean()), "empirical_value": float(optimal.mean())}
        rows.append(row | {"chosen": len(rows) == selection.best})
        if rows[-1]["chosen"]:
            best = model
            if record:
                record.settings.update(_provenance(cell), seed=seed)
    return rows, best, selection


def _provenance(cell: Fit) -> Row:
    named = {"loss": cell.loss, "log": cell.log.name}
    kind = models.kind_of(cell) if cell.model else "tabular"
    has_basis = parts.choose("loss", cell, kind).asks_for("basis")
    return named | ({"basis": cell.basis, "basis_size": cell.basis_size} if has_basis else {})


def _importances(model: Any, data: Transitions) -> dict[str, float]:
    """Each column's importance by name, largest first. The loss may have learned them already."""
    if not isinstance(model, NeuralModel):
        return {}
    settings, updates = model.record.settings, min(model.max_steps, LearnedValues().updates)
    found = settings.get("importances") or importances(
        data, values=LearnedValues(updates=updates), seed=settings["seed"]
    )
    names = name_coordinates(data)
    return {names[d]: float(found[d]) for d in np.argsort(np.negative(found), kind="stable")}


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


def _remarks(settings: Fit, rows: list[Row], by: str) -> list[str]:
    chosen = next(row for row in rows if row["chosen"])
    remarks = []
    if "held_out_reward_error" not in chosen:
        remarks.append("The log is too short to hold any rows out.")
    if "plan_value" in chosen:
        remarks.append(IN_SAMPLE)
    if "horizon" in chosen:
        remarks.append(
            "The errors in value and state are in standard deviations. The value and rollout "
            f"errors are after {chosen['horizon']} steps."
        )
        remarks += [f"The row with the lowest held_out_{by}_error is chosen."] * (len(rows) > 1)
    if not chosen.get("converged", True):
        remarks.append("The loss was still falling. Raise --max-steps.")
    if is_far_worse(chosen.get("plan_value", 0), chosen.get("empirical_value", 0)):
        advice = what_to_try(chosen["loss"] == "ve" and settings.basis == "improvement")
        remarks.append(f"This plan is far worse than the empirical model's. {advice}")
    if settings.save is None:
        return [*remarks, "Nothing was saved. Give --save MODEL to keep the chosen model."]
    if chosen.get("model") == "neural" and settings.kept_states != 0:
        remarks.append(
            "The file holds logged states to plan from. --kept-states 0 leaves them out."
        )
    saved = [f"rank {chosen['rank']}"] if chosen["rank"] else []
    if chosen.get("model", "neural") != "neural":
        saved.append(f"--model {chosen['model']}")
    return [*remarks, f"Saved {' of '.join(saved)}, fitted on every row, to {settings.save}."]
