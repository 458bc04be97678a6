"""The planners of this folder as the commands call them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from vemodels._support.progress import Progress
from vemodels.data.transitions import Transitions
from vemodels.environments.task import Task
from vemodels.interfaces import Policy
from vemodels.planners.lookahead import planning
from vemodels.planners.lookahead.settings import FVISettings
from vemodels.planners.planned import Planned


def _plan(
    planner: Callable[..., planning.LookaheadPlan],
    model: Any,
    *,
    task: Task | None,
    data: Transitions | None,
    discount: float,
    start: Policy | None,
    settings: FVISettings,
    seed: int,
    progress: Progress,
) -> Planned:
    """With no model, plan in the true dynamics. If the task has none, there is no policy."""
    truth = task and task.dynamics
    if model is None and not (truth and truth.state_of):
        return Planned(None)
    given = {"seed": seed, "discount": discount, "start": start, "progress": progress}
    plan = planner(truth if model is None else model, data, settings=settings, **given)
    return Planned(plan.agent, columns={"hold": plan.hold, "predicted_value": plan.mean_value})


def greedy(model: Any) -> Planned:
    return Planned(None if model is None else planning.greedy(model).agent)


fvi, search = partial(_plan, planning.fvi), partial(_plan, planning.search)
tree = partial(_plan, planning.tree_search)
