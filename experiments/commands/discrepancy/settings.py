"""The settings of `discrepancy`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from vemodels.errors import check_count
from vemodels.experiments.experiment import option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.log_or_task import LogOrTask, is_log
from vemodels.experiments.stages.memories import MEMORY_HELP
from vemodels.gvd.options import Weighting

USUAL_TRANSITIONS = 20_000


@dataclass(frozen=True, kw_only=True)
class Discrepancy(LogOrTask):
    """Is the state Markov? A log, or a task that can be stepped, gets a test on samples, with
    where history matters and what each candidate memory leaves. A task with an exact table gets
    the closed form: distances between two value functions, which are 0 in an MDP."""

    usual_flags = "memory columns transitions hide policy out"

    memory: str | None = option(None, f"{MEMORY_HELP} Each gets a row.", axis=True)
    transitions: int | None = option(
        None,
        f"Steps to take in a task; by default {USUAL_TRANSITIONS:,}. A task with a table is "
        "sampled only if this or --memory is given.",
        check=check_count,
    )
    hide: tuple[int, ...] | None = options.hide()

    policy: str = option(
        "random",
        "For the closed form: random (Dirichlet(1), by seed), uniform, or a .csv, .json or .npy "
        "file with a row of action probabilities for each observation. Samples take uniformly "
        "random actions, or in a task with no table those of a saved policy.",
    )
    discounts: tuple[float, ...] | None = option(
        None, "GVD's discount for each observation. By default 5 draws from [0.8, 0.99]."
    )
    show_rewards: bool = options.show_rewards()
    lambdas: tuple[float, ...] = option((0.0, 1.0), "The two λ of TD(λ) to compare.")
    weighting: Weighting = option(
        "occupancy", "Weigh observations by their visits, equally, or with 1 each."
    )
    action_values: bool = option(False, "Compare Q instead of V.")
    occupancy_discount: float | None = option(
        None, "How visits are discounted; 1 is the paper's. By default the task's discount."
    )
    seed: int = options.seed()

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"seeds": 1}

    def resolve_for_log(self) -> Self:
        return self._beside("measuring").resolve_for_log(self)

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
