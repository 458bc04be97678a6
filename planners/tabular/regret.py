"""What a plan loses: through its memory, planner or model in a POMDP, and on other goals."""

from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from vemodels._support.seeds import stream
from vemodels.data.transitions import Transitions, check_log
from vemodels.errors import InputError, check_count, check_type
from vemodels.gvd.closed_loop import ClosedLoop, check_sizes
from vemodels.gvd.memory_search import best_policy
from vemodels.gvd.settings import MemorySettings
from vemodels.models.low_rank.model import LowRankModel
from vemodels.planners.tabular.dynamic_programming import Planner, policy_of, value_iteration
from vemodels.planners.tabular.point_based import belief_bounds, is_fully_observed
from vemodels.tabular.bellman import TabularModel
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, Memory, check_pomdp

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
        model: any tabular model over z = (o, m).
        data: the model's training data, as from `collect(pomdp, steps, memory=memory)`.
        memory: the agent's memory. By default it has none.
        planner: a function of a model that returns a `Plan` or a policy.
        settings: the budget of the search for the best policy with this memory.
        seed: the random seed of that search.
    """
    check_pomdp(pomdp, memory)
    check_log(data)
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
    ) -> Self:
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


class OtherGoals:
    """Tasks that share an MDP's dynamics, each with a reward of 1 for landing on one state.

    A model keeps its transitions, and takes each task's rewards from the `data` to which it was
    fitted, relabelled. There are at most `count` goals. They are the same in every run, and the
    task's own goal is never among them.

    Attributes:
        optimal_value: the best true value, as a mean over states and goals.
    """

    def __init__(self, mdp: MDP, data: Transitions, count: int = 10) -> None:
        check_type("mdp", mdp, MDP, "an MDP, such as env.mdp")
        check_log(data)
        _check_same_task("data", data.empirical, mdp)
        order = stream(0, "goals").permutation(mdp.num_states).tolist()
        tasks = ((goal, _landing_on(goal, mdp)) for goal in order)
        others = ((g, r) for g, r in tasks if r.any() and not np.allclose(r, mdp.rewards))
        chosen = islice(others, check_count("count", count))
        self._tasks = [(goal, mdp.with_rewards(rewards)) for goal, rewards in chosen]
        if not self._tasks:
            raise InputError("This task has no other state to land on. Leave out other_goals.")
        self._empirical = data.empirical
        optima = [value_iteration(task).values.mean() for _, task in self._tasks]
        self.optimal_value = float(np.mean(optima))

    def value(self, model: LowRankModel, planner: Planner = value_iteration) -> float:
        """The true value of the plans in a fitted model, as a mean over states and goals."""
        _check_same_task("model", model, self._empirical)
        values = []
        for goal, task in self._tasks:
            relabelled = model.mdp.with_rewards(_landing_on(goal, self._empirical))
            values.append(task.evaluate(policy_of(planner(relabelled))).mean())
        return float(np.mean(values))


def _check_same_task(name: str, model: TabularModel, mdp: MDP) -> None:
    if model.rewards.shape != mdp.rewards.shape:
        raise InputError(
            f"The {name} has [actions, states] = {list(model.rewards.shape)}, but the task has "
            f"{list(mdp.rewards.shape)}. Give the {name} of this task."
        )


def _landing_on(goal: int, mdp: MDP) -> np.ndarray:
    return mdp.continuation * mdp.expect((np.arange(mdp.num_states) == goal).astype(float))
