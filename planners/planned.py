"""What a planner returns, and the one way to call any planner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, Self

from vemodels._support import registry
from vemodels._support.progress import Progress, silent
from vemodels.data.matching import with_forms_of
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.environments.task import Task
from vemodels.errors import InputError
from vemodels.interfaces import Policy


class Planned(NamedTuple):
    """What a planner returns: a policy, a score, or both. It may also return either one bare.

    Attributes:
        agent: a `Policy`, or a function from an observation to an action. Only a `Policy` can be
            saved.
        value: the mean return, if the planner has measured it in the task itself.
        curve: the mean return in each of some equal parts of its training.
        columns: any other columns for the row of results, such as a setting that the planner chose.
    """

    agent: Policy | Callable[[Any], Any] | None
    value: float | None = None
    curve: Sequence[float | None] = ()
    columns: Mapping[str, Any] = {}

    @classmethod
    def of(cls, result: Any) -> Self:
        """Convert a number, a policy, or a result that has a `value` or an `agent`."""
        if isinstance(result, cls):
            return result
        agent = getattr(result, "agent", result)
        value = getattr(result, "value", result)
        if isinstance(agent, Policy) or (callable(agent) and not isinstance(value, Real)):
            return cls(agent, float(value) if isinstance(value, Real) else None)
        try:
            return cls(None, float(value))
        except (TypeError, ValueError):
            raise InputError(
                "A planner must return a Policy, a function of the observation or a score, not a "
                f"{type(result).__name__}."
            ) from None

    def acting_in(self, spaces: Spaces | None) -> Any:
        """The agent, whose `player` takes observations and gives actions as that task does."""
        agent = self.agent
        if spaces is None or not isinstance(agent, Policy):
            return agent
        if not spaces.vectors:
            return replace(agent, spaces=spaces)
        return replace(agent, spaces=with_forms_of(agent.spaces, spaces))


def plan_with(
    planner: Callable[..., Any],
    model: Any,
    *,
    task: Task | None = None,
    data: Transitions | None,
    discount: float,
    seed: int,
    progress: Progress = silent,
    start: Any = None,
) -> Planned:
    """Call `planner` with the model, and with whichever other arguments it names.

    A model of None stands for the true task. `start` is the previous policy of online learning.
    """
    offers: dict[str, Callable[[], Any]] = {
        "env": lambda: task and task.source,
        "task": lambda: task,
        "data": lambda: data,
        "discount": lambda: discount,
        "start": lambda: start,
        "seed": lambda: seed,
        "progress": lambda: progress,
    }
    return Planned.of(registry.call(planner, offers, model))
