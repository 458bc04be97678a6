"""How much return an agent loses in a POMDP, and whether its memory, planner or model loses it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vemodels.errors import check_type
from vemodels.gvd.closed_loop import ClosedLoop
from vemodels.gvd.learning import best_policy
from vemodels.gvd.models import check_sizes
from vemodels.gvd.options import MemorySettings
from vemodels.planners.tabular.dynamic_programming import Planner, policy_of, value_iteration
from vemodels.planners.tabular.upper_bound import belief_bounds, is_fully_observed
from vemodels.records.bellman import TabularModel
from vemodels.records.pomdp import POMDP, Memory, check_pomdp
from vemodels.records.transitions import Transitions

_DEFAULTS = MemorySettings()


class RegretSplit(NamedTuple):
    """The return that a plan earns, and three regrets that add up to what it loses.

    Attributes:
        value: the plan's exact discounted return from the start.
        memory_regret: the best return found with exact beliefs, minus the best return found with
            this memory.
        planner_regret: that best return with this memory, minus `empirical_value`.
        model_regret: `empirical_value` minus `value`. It is negative if the small model is better.
        true_model_value: the return of the plan in the effective MDP, the limit of infinite data.
        empirical_value: the return of the plan in the full-rank model of the same data.
    """

    value: float
    memory_regret: float
    planner_regret: float
    model_regret: float
    true_model_value: float
    empirical_value: float


def split_regret(
    pomdp: POMDP,
    model: TabularModel,
    data: Transitions,
    *,
    memory: Memory | None = None,
    planner: Planner = value_iteration,
    settings: MemorySettings = _DEFAULTS,
    seed: int = 0,
) -> RegretSplit:
    """Plan in a model over (observation, memory), and split the return that the plan loses.

    Args:
        pomdp: the true task.
        model: any tabular model over z = (o, m).
        data: the model's training data, as from `collect(pomdp, steps, memory=memory)`.
        memory: the agent's memory. By default it has none.
        planner: a function of a model that returns a `Plan` or a policy.
        settings: the budget of the search for the best policy with this memory.
        seed: the random seed of that search.

    Returns:
        The plan's return, and the regrets of the memory, the planner and the model.
    """
    check_pomdp(pomdp, memory)
    check_type("data", data, Transitions, "Transitions, as from collect")
    for each in model, data.empirical:
        check_sizes(pomdp, each, memory)
    memory, optimal = memory or Memory.blank(pomdp), belief_bounds(pomdp)[0]
    with_memory = best_return_with(pomdp, memory, optimal, settings, seed)
    references = References.of(pomdp, memory, data, planner, optimal, with_memory)
    return references.split(ClosedLoop(pomdp, policy_of(planner(model)), memory).start_value)


def best_return_with(
    pomdp: POMDP, memory: Memory, optimal: float, settings: MemorySettings, seed: int
) -> float:
    """The best return that a search finds for any policy on this memory."""
    if is_fully_observed(pomdp):
        return optimal
    return best_policy(pomdp, memory, settings, seed).value


class References(NamedTuple):
    """The returns that a plan is compared with. Every model of the same data shares them."""

    optimal: float
    with_memory: float
    in_true_model: float
    in_empirical_model: float

    @classmethod
    def of(
        cls,
        pomdp: POMDP,
        memory: Memory,
        data: Transitions,
        planner: Planner,
        optimal: float,
        with_memory: float,
    ) -> References:
        uniform = np.full((pomdp.num_observations, pomdp.num_actions), 1 / pomdp.num_actions)
        models = ClosedLoop(pomdp, uniform, memory).effective_mdp(), data.empirical
        loops = (ClosedLoop(pomdp, policy_of(planner(model)), memory) for model in models)
        return cls(optimal, with_memory, *(loop.start_value for loop in loops))

    def split(self, value: float) -> RegretSplit:
        # Each plan is a policy on this memory too, and may beat what the search found.
        attainable = max(self.with_memory, self.in_true_model, self.in_empirical_model, value)
        return RegretSplit(
            value,
            memory_regret=self.optimal - attainable,
            planner_regret=attainable - self.in_empirical_model,
            model_regret=self.in_empirical_model - value,
            true_model_value=self.in_true_model,
            empirical_value=self.in_empirical_model,
        )
