"""`vemodels discrepancy`: the Markov test on samples, and the closed form in a table."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import vemodels
from vemodels import gvd, markov
from vemodels._support import registry
from vemodels._support.progress import Progress
from vemodels.errors import InputError, unknown
from vemodels.experiments import options, parts, stages
from vemodels.experiments.catalog import NO_MEMORY
from vemodels.experiments.settings import Outcome, axis, count, option, switch
from vemodels.experiments.sweeps.cell import shared
from vemodels.gvd.settings import Norm, Weighting

_USUAL_STEPS = 20_000
_ROUNDING = 1e-11  # As a share of the largest value that the cumulant can have.


@dataclass(frozen=True, kw_only=True)
class Discrepancy(options.LogOrTask):
    """Test whether the state is Markov. On a log or on samples of a task, this reports where
    history matters and whether each candidate memory is enough. For a task with an exact table, it
    computes discrepancies: distances between two value functions that are equal in an MDP."""

    usual_flags = "memory columns transitions hide policy out"

    memory: str | None = axis(f"{options.MEMORY_HELP} Each memory is tested in turn.")
    transitions: int | None = count(
        f"The number of steps to sample in a task. The default is {_USUAL_STEPS:,}. A task "
        "with an exact table is sampled only if this or --memory is given."
    )
    hide: tuple[int, ...] | None = options.hide()

    policy: str = option(
        "The policy to test under. For exact discrepancies: random (drawn from Dirichlet(1) for "
        "each seed), uniform, or a .csv, .json or .npy file with a row of action probabilities for "
        "each observation. Sampling takes uniformly random actions, unless the task has no exact "
        "table and this names a saved policy.",
        default="random",
    )
    discounts: tuple[float, ...] | None = option(
        "The discount of each observation in the general value discrepancy (GVD). The default is 5 "
        "random draws from [0.8, 0.99]."
    )
    show_rewards: bool = options.show_rewards()
    lambdas: tuple[float, ...] = option(
        "The two values of λ whose TD(λ) values are compared.", default=(0.0, 1.0)
    )
    weighting: Weighting = option(
        "How to weight the observations: by their visits, equally, or with a weight of 1 each.",
        default="occupancy",
    )
    action_values: bool = switch("Compare action values instead of state values.")
    occupancy_discount: float | None = option(
        "The discount used in counting visits. The paper uses 1. The default is the task's."
    )
    seed: int = options.seed()

    def default_axes(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"seeds": 1}

    @property
    def is_exact(self) -> bool:
        if stages.logs.is_log(self.env) or self.hide:
            return False
        return stages.tasks.named(self.env, self.discount).mdp is not None

    def unused(self) -> set[str]:
        if stages.logs.is_log(self.env):
            return self.all_but("memory")
        sampling = "discount", "policy", "memory", "transitions", "hide"
        return set() if self.is_exact else self.all_but(*sampling)

    def resolve(self) -> Self:
        stages.logs.check_flags(self.env, self, self.hide)
        if stages.logs.is_log(self.env):
            from vemodels.data.episodes import check_order

            cell = stages.logs.resolve(self)
            data = stages.logs.read(cell.env, cell)[0]
            check_order(data)
            return cell._with_memory(data.spaces, data.labels)
        cell = stages.tasks.resolve(self).without_unused()
        if cell.is_exact:
            cell._closed_loop()
            if not (cell.transitions or cell.memory):
                return cell
        cell._sampling_policy()
        return cell._with_memory(cell._stepped().spaces).with_defaults(transitions=_USUAL_STEPS)

    def _with_memory(self, *description: Any) -> Self:
        """The cell with its memory's usual name. One that does not fit the steps is refused."""
        name = parts.memory_name(self.memory or NO_MEMORY)
        if (memory := parts.memory(name)) is not None:
            from vemodels.memories.kinds import as_candidate

            as_candidate(memory, *description)
        return replace(self, memory=name)

    def measure(self, progress: Progress, checkpoint: Path | None = None) -> Outcome:
        closed = self._closed_form() if self.is_exact else Outcome({})
        tested = self._test() if self.memory else Outcome({})
        return Outcome({**closed.measures, **tested.measures}, {**closed.details, **tested.details})

    def pomdp(self) -> vemodels.POMDP:
        return stages.pomdps.pomdp_of(self.env, self.discount, self.show_rewards)

    def _stepped(self) -> stages.tasks.Task:
        if self.is_exact:
            return stages.tasks.open_task(self.pomdp())
        return stages.tasks.named(self.env, self.discount, self.hide)

    def _test(self) -> Outcome:
        from vemodels.experiments.summaries import findings

        if self.transitions is None:
            data, about = stages.logs.read(self.env, self)
        else:
            data, about = replace(self, memory=None)._collected(), []
        test = markov.markov_test(data, parts.memory(self.memory), seed=self.seed)
        names = self._place_names() if self.transitions else str
        return Outcome(findings.columns_of(test), findings.details_of(test, names) | {"log": about})

    @shared(2)
    def _collected(self) -> vemodels.Transitions:
        """Every candidate memory is tested on the same steps."""
        from vemodels.environments import collect

        task, steps, policy = self._stepped(), self.transitions or 0, self._sampling_policy()
        return collect(task, steps, seed=self.seed, starts="task", policy=policy)

    def _sampling_policy(self) -> Any:
        """The policy to sample with, or None for uniformly random actions."""
        name = self.policy
        if self.is_exact or name.lower() in ("random", "uniform"):
            return None
        if registry.is_users(name):
            return registry.load(name)
        if not Path(name).is_file():
            raise unknown("policy", name, ["random", "uniform"], also="give a saved policy's file")
        return vemodels.load(name)

    def _place_names(self) -> Callable[[str], str]:
        """A collected step knows its observation or coordinate by number alone."""
        import numpy as np

        if self.is_exact:
            names = self.pomdp().observation_names
            return lambda index: names[int(index)]
        spaces, hidden = self._stepped().spaces, set(self.hide or ())
        if spaces.vectors:
            shown = [n for n in range(spaces.observations + len(hidden)) if n not in hidden]
            renamed = {f"coordinate {n}": f"coordinate {own}" for n, own in enumerate(shown)}
            return lambda place: renamed.get(place, place)
        firsts, sizes = zip(*spaces.digits, strict=True)
        return lambda index: " ".join(map(str, np.add(np.unravel_index(int(index), sizes), firsts)))

    def _closed_form(self) -> Outcome:
        """Four discrepancies, and each observation's part in them."""
        import numpy as np

        loop, norm, varied = self._closed_loop()
        pomdp = loop.pomdp
        largest = {"reward": np.abs(pomdp.expected_rewards).max(), "one-hot": 1.0}

        def terms(cumulants: str, discounts: Any) -> Any:
            squares = loop.contributions(cumulants, discounts, norm=norm)
            noise = _ROUNDING * largest[cumulants] / (1 - np.max(discounts))
            # Rounding error would be shared out among the observations as if it meant something.
            return squares * (squares.sum() > noise**2)

        found = {
            "ld": terms("reward", pomdp.discount),
            "sr_gvd": terms("one-hot", pomdp.discount),
            "gvd": terms("one-hot", varied),
            "reward_gvd": terms("reward", varied),
        }
        totals = {name: np.sqrt(squares.sum()) for name, squares in found.items()}
        return Outcome(totals, {"observations": pomdp.observation_names, "squares": found})

    def _closed_loop(self) -> tuple[gvd.ClosedLoop, Norm, Any]:
        """The task under the cell's policy, with the norm and GVD's discounts. Each is checked."""
        lambdas: Any = self.lambdas  # Norm checks that there are two.
        norm = Norm(lambdas=lambdas, weighting=self.weighting, action_values=self.action_values)
        pomdp, discounts = self.pomdp(), self.discounts
        policy = stages.pomdps.policy_table(self.policy, self.env, pomdp, self.seed)
        loop = gvd.ClosedLoop(pomdp, policy, occupancy_discount=self.occupancy_discount)
        if discounts is None:
            return loop, norm, gvd.draw_discounts(pomdp, seed=self.seed)
        if len(discounts) not in (1, pomdp.num_observations):
            raise InputError(
                f"discounts has {len(discounts)} numbers, but {self.env} has "
                f"{pomdp.num_observations} observations. Give one for each, or one for all."
            )
        if not all(0 <= discount < 1 for discount in discounts):
            raise InputError(f"discounts must each be in [0, 1), not {list(discounts)}.")
        return loop, norm, discounts if len(discounts) > 1 else discounts[0]
