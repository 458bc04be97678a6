"""The settings of `discrepancy`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from vemodels.experiments.experiment import count, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.log_or_task import LogOrTask, is_log
from vemodels.experiments.stages.memories import MEMORY_HELP
from vemodels.gvd.settings import Weighting

USUAL_TRANSITIONS = 20_000


@dataclass(frozen=True, kw_only=True)
class Discrepancy(LogOrTask):
    """Test whether the state is Markov. On a log or on samples of a task, this reports where
    history matters and whether each candidate memory is enough. For a task with an exact table, it
    computes discrepancies: distances between two value functions that are equal in an MDP."""

    usual_flags = "memory columns transitions hide policy out"

    memory: str | None = option(None, f"{MEMORY_HELP} Each memory is tested in turn.", axis=True)
    transitions: int | None = count(
        f"The number of steps to sample in a task. The default is {USUAL_TRANSITIONS:,}. A task "
        "with an exact table is sampled only if this or --memory is given."
    )
    hide: tuple[int, ...] | None = options.hide()

    policy: str = option(
        "random",
        "The policy to test under. For exact discrepancies: random (drawn from Dirichlet(1) for "
        "each seed), uniform, or a .csv, .json or .npy file with a row of action probabilities for "
        "each observation. Sampling takes uniformly random actions, unless the task has no exact "
        "table and this names a saved policy.",
    )
    discounts: tuple[float, ...] | None = option(
        None,
        "The discount of each observation in the general value discrepancy (GVD). The default is 5 "
        "random draws from [0.8, 0.99].",
    )
    show_rewards: bool = options.show_rewards()
    lambdas: tuple[float, ...] = option(
        (0.0, 1.0), "The two values of λ whose TD(λ) values are compared."
    )
    weighting: Weighting = option(
        "occupancy",
        "How to weight the observations: by their visits, equally, or with a weight of 1 each.",
    )
    action_values: bool = option(False, "Compare action values instead of state values.")
    occupancy_discount: float | None = option(
        None, "The discount used in counting visits. The paper uses 1. The default is the task's."
    )
    seed: int = options.seed()

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"seeds": 1}

    def resolve_for_log(self) -> Self:
        return self._sibling("measuring").resolve_for_log(self)

    @property
    def is_exact(self) -> bool:
        """Whether it has a closed form."""
        from vemodels.experiments.sweeps.sharing import task

        return not (is_log(self.env) or self.hide or task(self.env, self.discount).mdp is None)

    def unused(self) -> set[str]:
        if is_log(self.env):
            return self.all_but("memory")
        sampling = "discount", "policy", "memory", "transitions", "hide"
        return set() if self.is_exact else self.all_but(*sampling)
