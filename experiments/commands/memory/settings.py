"""The settings of `memory`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from vemodels._support.progress import Progress
from vemodels.errors import InputError
from vemodels.experiments.experiment import Experiment, Outcome, count, option, positive
from vemodels.experiments.stages import options
from vemodels.experiments.stages.log_or_task import LogOrTask, is_log
from vemodels.experiments.stages.outputs import check_save
from vemodels.gvd.settings import Objective

if TYPE_CHECKING:
    from vemodels.experiments.results.folder import Results

LOG_DEFAULTS: dict[str, Any] = {"memory_steps": 200, "memory_learning_rate": 0.2, "restarts": 8}


@dataclass(frozen=True, kw_only=True)
class MemorySearch(Experiment):
    """How a memory is learned in a task. `compare` has these settings too."""

    makes_policy = True

    protocol: Literal["fast", "paper"] = options.protocol()
    show_rewards: bool = options.show_rewards()
    objective: Objective = option(
        "gvd",
        "How the memory is trained: none has no memory, random is untrained, ld and gvd minimise "
        "the λ-discrepancy and the general value discrepancy, and return maximises the return. The "
        "default is to compare several.",
        axis=True,
    )
    memory_states: int = count(
        "The number of memory states. The default is 2.", default=2, axis=True
    )
    polish: bool = option(
        False, "After each round, optimise the memory and policy together for the exact return."
    )

    restarts: int | None = count("The number of independent attempts. The best is kept.")
    rounds: int | None = count("How often an attempt alternates between memory and policy.")
    candidates: int | None = count(
        "The number of random first policies. The one with the largest discrepancy is used."
    )
    memory_steps: int | None = count("The number of updates of the memory in each round.")
    memory_learning_rate: float | None = positive("The memory's learning rate.")
    policy_steps: int | None = count("The number of updates of the policy in each round.")
    policy_learning_rate: float | None = positive("The policy's learning rate.")
    lambdas: tuple[float, ...] | None = option(
        None, "The two values of λ whose TD(λ) values the discrepancy compares."
    )
    action_values: bool = option(False, "Compare action values instead of state values.")
    polish_steps: int | None = count("The number of updates that --polish makes in each round.")
    polish_learning_rate: float | None = positive(
        "The learning rate of --polish and --objective return."
    )

    reward_weight: float | None = option(None, "The scale of the reward among GVD's cumulants.")
    min_discount: float | None = option(None, "The lower bound of GVD's random discounts.")
    max_discount: float | None = option(None, "The upper bound of GVD's random discounts.")
    discount_count: int | None = count("The number of discount vectors that GVD averages over.")

    seed: int = options.seed()

    def shared_work(self) -> Hashable:
        # Compiling a step costs more than a seed does.
        norm = self.lambdas, self.action_values
        return self.env, self.show_rewards, self.objective, self.memory_states, norm


@dataclass(frozen=True, kw_only=True)
class LearnMemory(LogOrTask, MemorySearch):
    """Learn a finite memory by minimising a discrepancy, then a policy that uses it, and report the
    exact discounted return from the start. Defaults depend on --protocol.

    From a log, minimise the sampled discrepancy, and test the memory on held-out episodes.
    """

    usual_flags = "memory_states objective polish columns seeds out save"
    save_help = "A file for the smallest memory from a log that does about as well as any."

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if is_log(given["env"]):
            return {"seeds": 1}
        return {"objective": ["none", "random", "ld", "gvd"]}

    def resolve_for_log(self) -> Self:
        return self._sibling("from_log").resolve(self)

    def unused(self) -> set[str]:
        return self.all_but("memory_states", *LOG_DEFAULTS) if is_log(self.env) else set()

    def measure(self, progress: Progress) -> Outcome:
        module = self._sibling("from_log" if is_log(self.env) else "measuring")
        return module.measure(self, progress)

    @classmethod
    def check_saves(cls, options: Mapping[str, Any], path: Path, out: Path | None) -> None:
        if not is_log(options["env"]):
            raise InputError(
                "--save keeps a memory that was learned from a log. For a task, call "
                "vemodels.save(learn_memory(pomdp, 2).memory, path) in Python."
            )
        check_save(path, options["env"], "log", out)

    @classmethod
    def save(cls, results: Results, path: Path) -> str:
        return cls._sibling("from_log").save(results, path)
