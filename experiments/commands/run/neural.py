"""`run` on a task with vectors or images: a model, and a planner in it."""

from collections.abc import Mapping
from typing import Any

from vemodels._support.progress import Progress
from vemodels.environments.collection import can_spread, collect
from vemodels.environments.evaluation import Evaluation, evaluate
from vemodels.environments.task import Task
from vemodels.errors import InputError
from vemodels.experiments.commands.run.assessed import assessed_columns
from vemodels.experiments.commands.run.coordinates import coordinate_details
from vemodels.experiments.commands.run.settings import Run
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.stages import models, parts
from vemodels.experiments.stages.scores import score
from vemodels.experiments.stages.shared_fits import Memo, SharedFits
from vemodels.experiments.sweeps.sharing import shared
from vemodels.planners.dqn.fitted_q import fitted_q
from vemodels.planners.improvement_basis import imagined_return
from vemodels.planners.planned import Planned, plan_with
from vemodels.policies import UniformPolicy


def default_axes(task: Task) -> Mapping[str, Any]:
    if task.from_gymnasium:
        return {"rank": [4, "full"], "seeds": 2}
    return {"rank": [4, 16], "seeds": 3, **task.defaults_for("run", "grid")}


def resolve(cell: Run, task: Task) -> Run:
    is_paper = cell.protocol == "paper"
    if cell.batch_size == 0:
        raise InputError(f"{cell.env} has vector observations, so it needs a batch_size above 0.")
    if cell.fitted_q and task.spaces.bounds:
        raise InputError(f"{cell.env} has continuous actions, so leave out fitted_q.")
    wants_dqn = is_paper or parts.has_flags_of(cell, "planner", "dqn")
    cell = cell.without("tolerance", "basis_source").with_defaults(
        transitions=1_000_000 if is_paper else 100_000,
        starts="spread" if can_spread(task) and not is_paper else "task",
    )
    cell = cell.with_defaults(random_hold=1 if is_paper or cell.starts == "spread" else "varied")
    cell = models.with_model(cell, task)
    if cell.restarts == 1 or models.kind_of(cell) != "neural":
        cell = cell.without("restarts")
    return models.with_planner(cell, task, "dqn" if wants_dqn else "search")


def measure(cell: Run, progress: Progress) -> Outcome:
    task, seed, episodes = cell.task(), cell.seed, cell.episodes or 100
    fits = _fits(task, cell.transitions, cell.starts, cell.random_hold, seed)
    learner = models.ModelRecipe.of(cell, task)
    planner = parts.choose("planner", cell, models.kind_of(cell), task)

    def scored(model: Any) -> tuple[Planned, Evaluation | None]:
        given = {"task": task, "data": fits.data, "discount": task.discount, "seed": seed}
        planned = plan_with(planner.found, model, progress=progress, **given)  # type: ignore[arg-type]
        if planned.agent is None or (model is None and planned.value is not None):
            return planned, None
        played = score(task, planned.agent, episodes, seed=seed, progress=progress)
        value = played.mean_return if planned.value is None else planned.value
        return planned._replace(value=value), played

    def model_free() -> float:
        policy = fitted_q(fits.data, seed=seed, progress=progress)
        return evaluate(task, policy, episodes, seed=seed, progress=progress).mean_return

    # Under MLE, every basis size has the same model.
    key = learner if learner.loss.asks_for("basis") else (learner.model, learner.loss)

    def fitted(restart: int) -> Any:
        return fits.once((key, restart), lambda: learner.fit(fits, progress, restart))

    def imagined(restart: int) -> float:
        given = {"data": fits.data, "discount": task.discount, "seed": seed, "progress": progress}
        agent = plan_with(planner.found, fitted(restart), **given).agent  # type: ignore[arg-type]
        judge = learner.full_rank(fits, progress)
        return imagined_return(agent, judge, fits.data, task.step_limit, seed=seed)

    best = max(range(cell.restarts), key=imagined) if cell.restarts else 0
    model = fitted(best)
    planned, played = fits.once((key, best, planner, episodes), lambda: scored(model))
    once = (fits if planner.asks_for("data") else _without_data(task)).once
    truth = once((planner, seed, episodes), lambda: scored(None)[0])
    uniform = _without_data(task).once(
        seed, lambda: evaluate(task, UniformPolicy(spaces=task.spaces), seed=seed)
    )
    measures = {
        **planned.columns,
        "value": planned.value,
        "true_model_value": truth.value,
        "uniform_value": uniform.mean_return,
        **({"fitted_q_value": fits.once(("Q", episodes), model_free)} if cell.fitted_q else {}),
        "discounted_value": played and played.discounted_value,
        "train_loss": model.record.loss if hasattr(model, "record") else None,
        **assessed_columns(cell, model, fits),
    }
    curves = {"returns": planned.curve, "true_returns": truth.curve}
    details = (curves if planned.curve else {}) | coordinate_details(model, fits.data)
    return Outcome(measures, details, planned.acting_in(task.spaces), model)


@shared(1)
def _fits(task: Task, transitions: Any, starts: Any, hold: Any, seed: int) -> SharedFits:
    return SharedFits(collect(task, transitions, seed=seed, starts=starts, hold=hold), seed, task)


@shared(1)
def _without_data(task: Task) -> Memo:
    """What every data set and fit of a task share."""
    return Memo()
