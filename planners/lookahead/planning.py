"""The planners `fvi`, `search`, `tree_search` and `greedy`, which never step the task."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vemodels._support.progress import Progress, silent
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, check_discount, check_type
from vemodels.interfaces import Policy, World
from vemodels.planners.lookahead.guided import GuidedPolicy, PriorPolicy
from vemodels.planners.lookahead.policy import LookaheadPolicy
from vemodels.planners.lookahead.settings import (
    FVISettings,
    SearchSettings,
    TreeSettings,
    check_tree_takes,
)
from vemodels.planners.lookahead.tree import TreePolicy
from vemodels.planners.lookahead.valuing import mean_value, with_learned_value
from vemodels.planners.lookahead.world_policy import WorldPolicy
from vemodels.planners.worlds import as_world
from vemodels.policies import restricted, unrestricted

_SIZES = "depth", "samples", "rounds"
_FVI, _SEARCH, _TREE = FVISettings(), SearchSettings(), TreeSettings()


@dataclass(frozen=True, eq=False)
class LookaheadPlan:
    """What `fvi`, `search`, `tree_search` and `greedy` return.

    Attributes:
        agent: the policy, for `evaluate`, `collect` and `save`. It holds the model and the value.
        mean_value: the mean of `values` over the logged states, if the model kept any.
    """

    agent: Policy
    mean_value: float | None

    @property
    def hold(self) -> int:
        """The number of model steps for which each action is repeated, whether given or chosen."""
        return getattr(unrestricted(self.agent), "hold", 1)

    def values(self, states: Any) -> np.ndarray:
        """The discounted return [B] that the model expects from a batch of observations."""
        return unrestricted(self.agent).world._of_observations("value", states)


def fvi(
    model: Any,
    data: Transitions | None = None,
    *,
    seed: int = 0,
    settings: FVISettings = _FVI,
    discount: float | None = None,
    start: Policy | None = None,
    progress: Progress = silent,
) -> LookaheadPlan:
    """Fitted value iteration ([Munos and Szepesvári, 2008](https://jmlr.org/papers/v9/munos08a.html)).

    The policy rolls out each action for `hold` steps, adds the learned value, and takes the best.
    It never takes a discrete action that the log lacks, or a continuous one outside the log's
    range. With an offline log, it keeps to the actions that the log tried in similar states.

    Args:
        model: a fitted model, a `World`, true `Dynamics` with `state_of`, or any `WorldModel`.
        data: a log that gives the states to plan from, the actions, and the range of the rewards.
            A fitted model does not need it, since it has kept these from its own log.
        seed: the random seed of the value network and of the states that it is trained on.
        settings: how the value is learned.
        discount: γ. By default it is the model's, or else the data's.
        start: the `agent` of an earlier plan, whose value network and `hold` this plan starts from.
        progress: a function that is called with the backups done and their total.

    Returns:
        The policy as `agent`, and the learned `values`.

    Examples:
        >>> from vemodels.environments import CartPole, collect
        >>> from vemodels.planners import FVISettings, fvi
        >>> task = CartPole()  # Its true dynamics serve as the model.
        >>> plan = fvi(task, collect(task, 500), settings=FVISettings(backups=25, width=16))
        >>> upright, falling = plan.values([[0, 0, 0, 1, 0], [0, 0, 0.5, 0.87, 2]])
        >>> bool(upright > falling)
        True
    """
    check_type("settings", settings, FVISettings, "FVISettings")
    given = model, data, seed, settings, discount, start, progress
    world, hold, predicted = with_learned_value(*given)
    sizes = {"hold": hold, "depth": 1, "samples": _SEARCH.samples, "rounds": _SEARCH.rounds}
    agent = LookaheadPolicy(spaces=world.spaces, world=world, **sizes)
    return LookaheadPlan(restricted(agent, world.support), predicted)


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
    world, sizes = as_world(model, data), {name: getattr(settings, name) for name in _SIZES}
    if world.has("value") and world.has("prior"):
        return _with_its_own_value(GuidedPolicy, world, discount, **sizes)
    given = world, data, seed, settings, discount, start, progress
    world, hold, predicted = with_learned_value(*given)
    agent = LookaheadPolicy(spaces=world.spaces, world=world, hold=hold, **sizes)
    return LookaheadPlan(restricted(agent, world.support), predicted)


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
    world, simulations = as_world(model, data), settings.simulations
    check_tree_takes(world.spaces)
    if world.has("value"):
        sizes = {"hold": settings.hold or 1, "particles": (settings.draws or 1) * world.members}
        return _with_its_own_value(TreePolicy, world, discount, simulations=simulations, **sizes)
    given = world, data, seed, settings, discount, start, progress
    ahead, hold, predicted = with_learned_value(*given)
    sizes = {"simulations": simulations, "hold": hold, "particles": ahead.draws * ahead.members}
    agent = TreePolicy(spaces=ahead.spaces, world=ahead, **sizes)
    return LookaheadPlan(restricted(agent, ahead.support), predicted)


def greedy(model: Any) -> LookaheadPlan:
    """Act on a model's own value and policy, without looking ahead.

    Args:
        model: a fitted `LatentModel` or `ModelFree`, or a `World` with a `value` and a `prior`.

    Returns:
        The policy as `agent`, and the model's `values`.
    """
    world = as_world(model)
    if not (world.has("value") and world.has("prior")):
        raise InputError(
            "greedy needs a model with its own value and policy, such as a LatentModel. For this "
            "model, use fvi or search."
        )
    return _with_its_own_value(PriorPolicy, world, None)


def _with_its_own_value(
    kind: type[WorldPolicy], world: World, discount: float | None, **sizes: int
) -> LookaheadPlan:
    if discount is not None and check_discount(discount) != world.discount:
        raise InputError(
            f"This model learned its value for a discount of {world.discount:g}. To plan for "
            f"{discount:g}, refit it with that discount, or use the planner fvi."
        )
    bare = replace(world, coverage=None)
    predicted = mean_value(bare, world.coverage.states) if world.coverage else None
    agent = kind(spaces=world.spaces, world=bare, **sizes)
    return LookaheadPlan(restricted(agent, world.coverage and world.coverage.support), predicted)
