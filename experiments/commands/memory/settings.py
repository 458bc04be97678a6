"""The settings of `memory`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from vemodels._support.progress import Progress
from vemodels.errors import InputError, check_count, check_positive
from vemodels.experiments.experiment import Experiment, Outcome, option
from vemodels.experiments.stages import options
from vemodels.experiments.stages.log_or_task import LogOrTask, is_log
from vemodels.experiments.stages.logs import check_writable
from vemodels.gvd.options import Objective

if TYPE_CHECKING:
    from vemodels.experiments.results.folder import Results
    from vemodels.experiments.results.panels import Panel

LOG_DEFAULTS: dict[str, Any] = {"memory_steps": 200, "memory_learning_rate": 0.2, "restarts": 8}


@dataclass(frozen=True, kw_only=True)
class MemorySearch(Experiment):
    """How a memory is learned in a task. `compare` has these settings too."""

    makes_policy = True

    protocol: Literal["fast", "paper"] = options.protocol()
    show_rewards: bool = options.show_rewards()
    objective: Objective = option(
        "gvd",
        "No memory, a random one, one that descends LD or GVD, or one that ascends the return "
        "from a random start. By default all but the last.",
        axis=True,
    )
    memory_states: int = option(2, "The memory's size. By default 2.", check=check_count, axis=True)
    polish: bool = option(False, "Then ascend the exact return in memory and policy together.")

    restarts: int | None = option(None, "Attempts; the best return wins.", check=check_count)
    rounds: int | None = option(
        None, "Alternations of memory and policy in an attempt.", check=check_count
    )
    candidates: int | None = option(
        None, "Random policies among which the largest discrepancy wins.", check=check_count
    )
    memory_steps: int | None = option(None, "Updates of the memory in a round.", check=check_count)
    memory_learning_rate: float | None = option(None, "The memory's rate.", check=check_positive)
    policy_steps: int | None = option(None, "Updates of the policy in a round.", check=check_count)
    policy_learning_rate: float | None = option(None, "The policy's rate.", check=check_positive)
    lambdas: tuple[float, ...] | None = option(None, "The two λ of TD(λ) to compare.")
    action_values: bool = option(False, "Take the discrepancy between Q, in place of V.")
    polish_steps: int | None = option(
        None, "Updates of both in polishing a round's agent.", check=check_count
    )
    polish_learning_rate: float | None = option(
        None, "Their rate, also for the objective return.", check=check_positive
    )

    reward_weight: float | None = option(None, "The size of the reward among GVD's cumulants.")
    min_discount: float | None = option(None, "The least of GVD's random discounts.")
    max_discount: float | None = option(None, "The greatest of them.")
    discount_count: int | None = option(
        None, "How many discount vectors GVD averages over.", check=check_count
    )

    seed: int = options.seed()

    def shared_work(self) -> Hashable:
        # Compiling a step costs more than a seed does.
        norm = self.lambdas, self.action_values
        return self.env, self.show_rewards, self.objective, self.memory_states, norm


@dataclass(frozen=True, kw_only=True)
class LearnMemory(LogOrTask, MemorySearch):
    """Learn a memory by descending a discrepancy, then a policy that uses it, and give the exact
    discounted return from the start. A setting that is not given follows the protocol.

    From a log, descend the sampled discrepancy, and test the machine on other episodes."""

    usual_flags = "memory_states objective polish columns seeds out save"
    save_help = "From a log: a file for the smallest machine that does about as well as any."

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if is_log(given["env"]):
            return {"seeds": 1}
        return {"objective": ["none", "random", "ld", "gvd"]}

    def resolve_for_log(self) -> Self:
        return self._beside("from_log").resolve(self)

    def unused(self) -> set[str]:
        return self.all_but("memory_states", *LOG_DEFAULTS) if is_log(self.env) else set()

    def measure(self, progress: Progress) -> Outcome:
        return self._beside("from_log" if is_log(self.env) else "measuring").measure(self, progress)

    @classmethod
    def panels(cls, results: Results) -> Mapping[str, Panel]:
        figures, from_log = cls._beside("figures"), cls._beside("from_log")
        return figures.PANELS_OF_A_LOG if from_log.is_of_log(results) else figures.PANELS

    @classmethod
    def check_saves(cls, options: Mapping[str, Any], path: Path, out: Path | None) -> None:
        if not is_log(options["env"]):
            raise InputError(
                "--save keeps a machine that was learned from a log. For a task, call "
                "vemodels.save(learn_memory(pomdp, 2).memory, path) in Python."
            )
        check_writable("--save", path, Path(options["env"]), "log", made=out)

    @classmethod
    def save(cls, results: Results, path: Path) -> str:
        return cls._beside("from_log").save(results, path)
