"""`search` and `tree_search`, which look ahead at each step, and `greedy`, which does not."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from vemodels._support.progress import Progress, silent
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.environments.task import Task
from vemodels.errors import InputError, check_discount, check_type
from vemodels.interfaces import Policy, World
from vemodels.planners.lookahead import policies
from vemodels.planners.lookahead.fvi import FVISettings, LookaheadPlan, fvi, learn_value, plan_of
from vemodels.planners.planned import Planned
from vemodels.planners.worlds import as_world


@dataclass(frozen=True, kw_only=True)
class SearchSettings(FVISettings):
    """How a search looks ahead at each step, and how its final value is learned (`FVISettings`).

    Attributes:
        depth: the number of actions in a sequence. Each is repeated for `hold` steps. It is 1
            if the log has action masks and the model has no value of its own.
        samples: the number of sequences that are tried at once.
        rounds: the number of iterations of the cross-entropy method, for continuous actions.
    """

    depth: int = 3
    samples: int = 32
    rounds: int = 2


@dataclass(frozen=True, kw_only=True)
class TreeSettings(FVISettings):
    """How large a tree is, and how a value is learned for a model without one (`FVISettings`).

    Attributes:
        simulations: the number of nodes that are added to the tree for each decision. It is raised
            to the number of actions if that is larger, so that each is tried.
    """

    simulations: int = 16


_SEARCH, _TREE = SearchSettings(), TreeSettings()


def search(
    model: Any,
    data: Transitions | None = None,
    *,
    seed: int = 0,
    settings: SearchSettings = _SEARCH,
    discount: float | None = None,
    start: Policy | None = None,
    progress: Progress = silent,
) -> LookaheadPlan:
    """At each step, roll out sequences of actions in the model, and add `fvi`'s value at their ends
    ([Lowrey et al., 2019](https://arxiv.org/abs/1811.01848)).

    Continuous sequences are refined by the cross-entropy method. A model with its own value and
    prior, such as a `LatentModel`, needs no `fvi`, and its sequences are variations of that prior.

    The arguments and the result are those of `fvi`. `settings` also sets the size of the search.

    Examples:
        >>> from vemodels.environments import CartPole, collect
        >>> from vemodels.planners import SearchSettings, search
        >>> task = CartPole()  # Its true dynamics serve as the model.
        >>> plan = search(task, collect(task, 500), settings=SearchSettings(backups=25, width=16))
        >>> int(plan.agent.player()([0, 0, 0.3, 0.95, 1]))  # Push right when the pole falls right.
        2
    """
    check_type("settings", settings, SearchSettings, "SearchSettings")
    world = as_world(model, data)
    sizes = {"depth": settings.depth, "samples": settings.samples, "rounds": settings.rounds}
    if world.has("value") and world.has("prior"):
        return _with_its_own_value(policies.GuidedPolicy, world, discount, **sizes)
    ahead, coverage, hold = learn_value(world, data, settings, seed, discount, start, progress)
    masks = data.action_masks if data else coverage.masks
    if masks is not None and not masks.all():  # Its value obeys them, but a sequence cannot.
        sizes["depth"] = 1
    return plan_of(policies.LookaheadPolicy, ahead, coverage, hold=hold, **sizes)


def tree_search(
    model: Any,
    data: Transitions | None = None,
    *,
    seed: int = 0,
    settings: TreeSettings = _TREE,
    discount: float | None = None,
    start: Policy | None = None,
    progress: Progress = silent,
) -> LookaheadPlan:
    """At each step, grow a search tree in the model by Gumbel MuZero
    ([Danihelka et al., 2022](https://openreview.net/forum?id=bERaNdoegnO)), for discrete actions.

    The leaves are scored by the model's own value, or else by one that `fvi` learns. The arguments
    and the result are those of `fvi`. `settings` also sets the size of the tree.
    """
    check_type("settings", settings, TreeSettings, "TreeSettings")
    world, sizes = as_world(model, data), {"simulations": settings.simulations}
    check_tree_takes(world.spaces)
    if world.has("value"):
        sizes |= {"hold": settings.hold or 1, "particles": (settings.draws or 1) * world.members}
        return _with_its_own_value(policies.TreePolicy, world, discount, **sizes)
    ahead, coverage, hold = learn_value(world, data, settings, seed, discount, start, progress)
    sizes |= {"hold": hold, "particles": ahead.draws * ahead.members}
    return plan_of(policies.TreePolicy, ahead, coverage, **sizes)


def greedy(model: Any) -> LookaheadPlan:
    """Act on a model's own value and policy, without looking ahead.

    Args:
        model: a fitted `LatentModel` or `ModelFree`, or a `World` with a `value` and a `prior`.
    """
    world = as_world(model)
    if not (world.has("value") and world.has("prior")):
        raise InputError(
            "greedy needs a model with its own value and policy, such as a LatentModel. For this "
            "model, use fvi or search."
        )
    return _with_its_own_value(policies.PriorPolicy, world, None)


def check_tree_takes(spaces: Spaces) -> None:
    if spaces.bounds:
        raise InputError(
            f"Tree search needs discrete actions, but this task has {spaces}. The planner search "
            "takes continuous actions."
        )


def _with_its_own_value(
    kind: type[policies.WorldPolicy], world: World, discount: float | None, **sizes: int
) -> LookaheadPlan:
    if discount is not None and check_discount(discount) != world.discount:
        raise InputError(
            f"This model learned its value for a discount of {world.discount:g}. To plan for "
            f"{discount:g}, refit it with that discount, or use the planner fvi."
        )
    return plan_of(kind, replace(world, coverage=None), world.coverage, **sizes)


def _for_commands(
    planner: Callable[..., LookaheadPlan],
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
    """A planner as the commands call it. With no model, it plans in the true dynamics, if any."""
    truth = task and task.dynamics
    if model is None and not (truth and truth.state_of):
        return Planned(None)
    given = {"seed": seed, "discount": discount, "start": start, "progress": progress}
    plan = planner(truth if model is None else model, data, settings=settings, **given)
    return Planned(plan.agent, columns={"hold": plan.hold, "predicted_value": plan.mean_value})


def greedy_for_commands(model: Any) -> Planned:
    return Planned(None if model is None else greedy(model).agent)


fvi_for_commands, search_for_commands = partial(_for_commands, fvi), partial(_for_commands, search)
tree_for_commands = partial(_for_commands, tree_search)
