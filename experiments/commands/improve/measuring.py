"""`improve`: a safe improvement on the logging policy, and its estimated value."""

import sys
from contextlib import redirect_stdout
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from vemodels._support.progress import Progress
from vemodels.data.transitions import Transitions
from vemodels.experiments.cli import display, report
from vemodels.experiments.commands.fit.measuring import fit_cell, resolve_cell
from vemodels.experiments.commands.fit.settings import Fit
from vemodels.experiments.commands.improve.settings import Improve
from vemodels.experiments.commands.improve.summary import checked, print_changes, without_repeats
from vemodels.experiments.results.folder import check_folder
from vemodels.experiments.stages import memories
from vemodels.planners.improvement import estimator
from vemodels.planners.improvement.spibb import MIN_VISITS, Improvement, improve
from vemodels.storage.archive import save
from vemodels.storage.files import to_csv, write_text

_SHARED_WITH_FIT = "log", "basis", "basis_size", "learning_rate", "max_steps"


class _ModelOption(NamedTuple):
    loss: str | None
    rank: int | str | None
    fit: estimator.Fit | None


def improve_and_report(settings: Improve) -> None:
    if settings.out:
        check_folder(settings.out, "improve")
    with (
        redirect_stdout(sys.stderr),
        display.progress_bars("folds", "steps") as (folds, steps),
        without_repeats(settings.json),
    ):
        log = settings.open_discrete_log(settings.log, settings.discount)
        data, recall = memories.remembered_log(
            log.data, settings.memory, settings.first_seed, is_saved=bool(settings.save)
        )
        models = _models(settings, data, steps)
        found = improve(
            data,
            min_visits=settings.min_visits or MIN_VISITS,
            models={name: model.fit for name, model in models.items()},
            seed=settings.first_seed,
            progress=folds,
        )
    tested, detail = checked(found)
    tested = {"memory": settings.memory or memories.NONE} | tested
    rows = [row | tested for row in _rows(settings, data, found, models)]
    axes = "log", "memory", "discount", "seed", "loss", "rank", "min_visits"
    results = report.as_results("improve", rows, axes, detail)
    if settings.out:
        results.save(settings.out)
        changes = to_csv(change._asdict() for change in found.chosen.changes)
        header = ",".join(estimator.Change._fields) + "\r\n"
        write_text(settings.out / "changes.csv", changes if found.supports_change else header)
    if settings.save:
        save(memories.on_raw_observations(found.agent, recall), settings.save)
    if settings.json:
        display.tell("\n".join(log.describe()))
        display.print_json(rows)
        return
    print(*log.describe(), "", sep="\n")
    report.print_summary(results)
    print_changes(found.chosen.changes)
    if settings.save:
        what = "the chosen policy, planned on every episode,"
        what = what if found.supports_change else "an estimate of the logging policy"
        print(f"\nSaved {what} to {settings.save}.")
    if settings.out:
        print(f"The rows, the changes and the figure are in {settings.out}.")
    else:
        print("Give --out DIR to draw the estimates and keep every change.")


def _models(settings: Improve, data: Transitions, progress: Progress) -> dict[str, _ModelOption]:
    """The models to plan in. Each is fitted as in `fit`, and never on held-out episodes."""
    if not settings.loss and not settings.rank:
        return {"log": _ModelOption(None, None if data.spaces.vectors else "full", None)}
    models: dict[str, _ModelOption] = {}
    shared = {name: getattr(settings, name) for name in _SHARED_WITH_FIT}
    for loss, rank in product(settings.loss or [None], settings.rank or [10]):
        fit = resolve_cell(Fit(loss=loss, **shared), data, None, rank)
        if rank == "full" and not data.spaces.vectors:  # Every loss gives the empirical model.
            models.setdefault("log", _ModelOption(fit.loss, rank, None))
        else:
            fitting = partial(fit_cell, fit, settings.first_seed, progress=progress)
            models[f"{fit.loss} {rank}"] = _ModelOption(fit.loss, rank, fitting)
    return models


def _rows(
    settings: Improve, data: Transitions, found: Improvement, models: dict[str, _ModelOption]
) -> list[dict[str, Any]]:
    return [
        {
            "log": str(settings.log),
            "discount": settings.discount,
            "seed": settings.first_seed,
            "loss": models[each.model].loss,
            "rank": models[each.model].rank,
            "min_visits": each.min_visits,
            "logged_value": found.logged_value,
            "held_out_value": each.held_out_value,
            "low": each.low,
            "high": each.high,
            "gain_low": each.gain_low,
            "in_sample_value": each.in_sample_value,
            "fell_back": each.fell_back,
            "weighted_value": each.weighted_value,
            "unexplored_share": found.unexplored_share,
            "changed_states": len(each.changes),
            "chosen": each is found.chosen,
            "transitions": len(data),
            "episodes": int(data.episodes[-1]) + 1,
        }
        for each in found.candidates
    ]
