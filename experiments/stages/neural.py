"""Fitting a neural model and planning in it, for every command that does either."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vemodels._support.progress import Progress
from vemodels.environments.interfaces.task import Task
from vemodels.experiments.stages.parts import Choice
from vemodels.interfaces import Policy
from vemodels.models.neural.model import NeuralModel
from vemodels.planners.planned import Planned
from vemodels.records.spaces import Spaces
from vemodels.records.suitability import with_forms_of
from vemodels.records.transitions import Transitions


def build_loss(loss: Choice, basis: Choice, seed: int) -> Any:
    return loss.make({"basis": lambda: basis.make({}), "seed": lambda: seed})


def agent_for(spaces: Spaces | None, planned: Planned) -> Policy | None:
    """The policy, with the task's own forms of observations and actions, for a user's loop."""
    agent = planned.agent
    if spaces is None or agent is None:
        return agent
    return replace(agent, spaces=with_forms_of(agent.spaces, spaces))


def plan(
    planner: Choice,
    model: NeuralModel | None,
    *,
    task: Task | None,
    data: Transitions | None,
    discount: float,
    seed: int,
    progress: Progress,
    earlier: Planned | None = None,
) -> Planned:
    """A model of None stands for the true task. `earlier` is the plan of the round before."""
    offers: dict[str, Callable[[], Any]] = {
        "env": lambda: task and task.source,
        "task": lambda: task,
        "data": lambda: data,
        "discount": lambda: discount,
        "earlier": lambda: earlier,
        "seed": lambda: seed,
        "progress": lambda: progress,
    }
    return Planned.of(planner.make(offers, model))
