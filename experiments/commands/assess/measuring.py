"""`assess`: a saved model, on a log or on random steps of a task."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from vemodels._support import registry
from vemodels._support.seeds import stream
from vemodels.assessment.errors import world_of
from vemodels.assessment.held_out import assess
from vemodels.data.transitions import Doubts, Transitions
from vemodels.environments import catalog
from vemodels.environments.collection import collect
from vemodels.environments.exact import TabularEnv
from vemodels.environments.task import USUAL_DISCOUNT
from vemodels.errors import InputError
from vemodels.experiments.cli import display, report
from vemodels.experiments.commands.assess.settings import Assess
from vemodels.experiments.results.folder import check_folder
from vemodels.experiments.stages.log_or_task import is_log
from vemodels.experiments.stages.logs import HIDE_NEEDS_A_TASK
from vemodels.experiments.stages.shared_sources import with_hidden, with_vectors
from vemodels.memories.recall import ModelWithMemory
from vemodels.storage.archive import load

_REACTS_TO_NOISE = (
    "If the logging policy reacts to noise, its later actions reveal that noise. Beyond one step, "
    "even the true model may then not have the lowest error."
)
_IN_SAMPLE = (
    "This model was fitted to a log of the same name. If it is this one, the errors are too low."
)


def assess_and_report(settings: Assess) -> None:
    if settings.out:
        check_folder(settings.out, "assess")
    with redirect_stdout(sys.stderr):
        registry.run(settings.code)
        is_own = registry.is_users(settings.model)
        model = registry.load(settings.model) if is_own else load(settings.model)
        model = registry.call(model, {}) if callable(model) else model
        is_own = registry.is_users(settings.values)
        values: Any = registry.load(settings.values) if is_own else settings.values
        data, notes = _steps(settings, model)
        horizons = range(1, settings.horizon + 1)
        found = assess(model, data, values=values, horizons=horizons, seed=settings.first_seed)
    used = {name: getattr(settings, name) for name in ("model", "env", "values")}
    used |= {"discount": data.discount, "seed": settings.first_seed}
    results = report.as_results("assess", [row | used for row in found.rows], used, {})
    if settings.json:
        display.print_json(results.rows)
    else:
        report.print_summary(results)
    for note in notes:
        display.tell(note)
    if settings.out:
        results.save(settings.out)
        display.tell(f"The rows and their figure are in {settings.out}.")


def _steps(settings: Assess, model: Any) -> tuple[Transitions, list[str]]:
    """The held-out steps, and what a reader should know about them."""
    recall, model = model if isinstance(model, ModelWithMemory) else (None, model)
    world = world_of(model)
    discount = getattr(world, "discount", None) if settings.discount is None else settings.discount
    if is_log(settings.env):
        if settings.hide:
            raise InputError(HIDE_NEEDS_A_TASK)
        log = settings.open_log(settings.env, USUAL_DISCOUNT if discount is None else discount)
        fitted_to = model.record.settings.get("log") if hasattr(model, "record") else None
        doubts = [_REACTS_TO_NOISE] * (settings.horizon > 1)
        doubts += [_IN_SAMPLE] * (fitted_to == Path(settings.env).name)
        doubts += log.data._doubts.in_words()  # They stop nothing, since no action is advised.
        return log.data._with_doubts(Doubts()), [
            *log.describe(),
            *(f"Note: {doubt}" for doubt in doubts),
        ]
    settings.refuse_log_flags(settings.env)
    task: Any = with_hidden(catalog.open_named(settings.env, discount), settings.hide)
    if not (recall or hasattr(world, "expect")):
        task = with_vectors(task)
    elif not recall and task.build_pomdp and world.rewards.shape == task.mdp.rewards.shape:
        task = TabularEnv(task.mdp)  # `run` fits a model to the hidden states.
    # With the seed itself, these would be the very steps that `run` fitted the model to.
    seed = int(stream(settings.first_seed, "held out").integers(2**31))
    return collect(task, settings.transitions, seed=seed), []
