"""The planners `fvi`, `search`, `tree_search` and `greedy`, which never step the task."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vemodels._support.progress import Progress, silent
from vemodels.errors import InputError, check_discount, check_type
from vemodels.interfaces import Policy, World
from vemodels.planners.lookahead.guided import GreedyPolicy, GuidedPolicy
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
from vemodels.policies.restricted import restricted, unrestricted
from vemodels.records.transitions import Transitions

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
        """The model steps for which an action was held, whether given or chosen."""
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

    The policy takes the action whose held rollout, with the value at its end, is worth most. It
    never takes a discrete action that the log lacks, or a continuous one outside the log's range.
    From an offline log, it takes a discrete action only where similar states show it.

    Args:
        model: a fitted model, a `World`, true `Dynamics` with `state_of`, or any `WorldModel`.
        data: gives the states to plan from, the actions, and the range of the rewards. A
            fitted model has kept these from its own log.
        seed: of the value network and the states that it is trained on.
        settings: how the value is learned.
        discount: by default the model's, or else the data's.
        start: the `agent` of an earlier plan, whose value and hold this one goes on from.
        progress: called with the backups done and their total.

    Returns:
        The policy as `agent`, and the learned `values`.
    """
    check_type("settings", settings, FVISettings, "FVISettings")
    given = model, data, seed, settings, discount, start, progress
    world, hold, promised = with_learned_value(*given)
    sizes = {"hold": hold, "depth": 1, "samples": _SEARCH.samples, "rounds": _SEARCH.rounds}
    agent = LookaheadPolicy(spaces=world.spaces, world=world, **sizes)
    return LookaheadPlan(restricted(agent, world.support), promised)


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

    Args:
        model: as in `fvi`, and so are `data`, `seed`, `discount`, `start` and `progress`.
        settings: how the value is learned, and how far and wide the search looks.

    Returns:
        The policy as `agent`, and the learned `values`.
    """
    check_type("settings", settings, SearchSettings, "SearchSettings")
    world, sizes = as_world(model, data), {name: getattr(settings, name) for name in _SIZES}
    if world.has("value") and world.has("prior"):
        return _with_its_own_value(GuidedPolicy, world, discount, **sizes)
    given = world, data, seed, settings, discount, start, progress
    world, hold, promised = with_learned_value(*given)
    agent = LookaheadPolicy(spaces=world.spaces, world=world, hold=hold, **sizes)
    return LookaheadPlan(restricted(agent, world.support), promised)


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

    The leaves are scored by the model's own value, or else by one that `fvi` learns.

    Args:
        model: as in `fvi`, and so are `data`, `seed`, `discount`, `start` and `progress`.
        settings: the size of the tree, and how a value is learned.

    Returns:
        The policy as `agent`, and the `values` of its leaves.
    """
    check_type("settings", settings, TreeSettings, "TreeSettings")
    world, simulations = as_world(model, data), settings.simulations
    check_tree_takes(world.spaces)
    if world.has("value"):
        sizes = {"hold": settings.hold or 1, "particles": (settings.draws or 1) * world.members}
        return _with_its_own_value(TreePolicy, world, discount, simulations=simulations, **sizes)
    given = world, data, seed, settings, discount, start, progress
    ahead, hold, promised = with_learned_value(*given)
    sizes = {"simulations": simulations, "hold": hold, "particles": ahead.draws * ahead.members}
    agent = TreePolicy(spaces=ahead.spaces, world=ahead, **sizes)
    return LookaheadPlan(restricted(agent, ahead.support), promised)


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
    return _with_its_own_value(GreedyPolicy, world, None)


def _with_its_own_value(
    kind: type[WorldPolicy], world: World, discount: float | None, **sizes: int
) -> LookaheadPlan:
    if discount is not None and check_discount(discount) != world.discount:
        raise InputError(
            f"This model learned its value for a discount of {world.discount:g}. To plan for "
            f"{discount:g}, refit it with that discount, or use the planner fvi."
        )
    bare = replace(world, coverage=None)
    promised = mean_value(bare, world.coverage.states) if world.coverage else None
    agent = kind(spaces=world.spaces, world=bare, **sizes)
    return LookaheadPlan(restricted(agent, world.coverage and world.coverage.support), promised)
