"""What a small model gives up: planning in it for rewards that it was not fitted under."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from vemodels._support.seeds import stream
from vemodels.errors import InputError, check_count, check_type
from vemodels.planners.tabular.dynamic_programming import Planner, policy_of, value_iteration
from vemodels.records.bellman import TabularModel
from vemodels.records.mdp import MDP
from vemodels.records.transitions import Transitions

if TYPE_CHECKING:
    from vemodels.models.low_rank.model import LowRankModel


class OtherGoals:
    """Tasks that share an MDP's dynamics, each with a reward of 1 for landing on one state.

    A model keeps its transitions, and takes each task's rewards from the relabelled data. The goals
    are the same in every run, and the task's own goal is never among them.

    Args:
        mdp: the true task.
        data: the transitions to which the models were fitted.
        count: the largest number of goals to try.

    Attributes:
        optimal_value: the best true value, as a mean over states and goals.
    """

    def __init__(self, mdp: MDP, data: Transitions, count: int = 10) -> None:
        check_type("mdp", mdp, MDP, "an MDP, such as env.mdp")
        check_type("data", data, Transitions, "Transitions, as from collect")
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
