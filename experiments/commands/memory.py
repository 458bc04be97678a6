"""`vemodels memory`: learn a finite memory, exactly in a POMDP or from the samples of a log."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import vemodels
from vemodels import gvd, markov
from vemodels._support.progress import Progress
from vemodels.errors import InputError
from vemodels.experiments import options, stages
from vemodels.experiments.results import Results
from vemodels.experiments.settings import Experiment, Outcome, axis, count, option, positive, switch
from vemodels.gvd.settings import MemorySettings, Norm, Objective

_FOR_A_FIXED_MEMORY = ("restarts", "rounds", "policy_steps", "policy_learning_rate")
_FOR_LD = (*_FOR_A_FIXED_MEMORY, "candidates", "memory_steps", "memory_learning_rate", "lambdas")
_USED_BY = {
    "none": _FOR_A_FIXED_MEMORY,
    "random": _FOR_A_FIXED_MEMORY,
    "ld": _FOR_LD,
    "gvd": (*_FOR_LD, "reward_weight", "min_discount", "max_discount", "discount_count"),
    "return": ("restarts", "rounds", "policy_steps", "memory_steps", "polish_learning_rate"),
}
_FOR_POLISHING = ("polish_steps", "polish_learning_rate")
_FROM_THE_PROTOCOL = (*_USED_BY["gvd"], *_FOR_POLISHING)
_RULES_PER_STATE = 10
_LOG_DEFAULTS: dict[str, Any] = {"memory_steps": 200, "memory_learning_rate": 0.2, "restarts": 8}


@dataclass(frozen=True, kw_only=True)
class MemorySearch(Experiment):
    """How a memory is learned in a task. `compare` has these settings too."""

    makes_policy = True

    protocol: Literal["fast", "paper"] = options.protocol()
    show_rewards: bool = options.show_rewards()
    objective: Objective = axis(
        "How the memory is trained: none has no memory, random is untrained, ld and gvd minimise "
        "the λ-discrepancy and the general value discrepancy, and return maximises the return. The "
        "default is to compare several.",
        default="gvd",
    )
    memory_states: int = count(
        "The number of memory states. The default is 2.", default=2, axis=True
    )
    polish: bool = switch(
        "After each round, optimise the memory and policy together for the exact return."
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
        "The two values of λ whose TD(λ) values the discrepancy compares."
    )
    action_values: bool = switch("Compare action values instead of state values.")
    polish_steps: int | None = count("The number of updates that --polish makes in each round.")
    polish_learning_rate: float | None = positive(
        "The learning rate of --polish and --objective return."
    )

    reward_weight: float | None = option("The scale of the reward among GVD's cumulants.")
    min_discount: float | None = option("The lower bound of GVD's random discounts.")
    max_discount: float | None = option("The upper bound of GVD's random discounts.")
    discount_count: int | None = count("The number of discount vectors that GVD averages over.")

    seed: int = options.seed()

    def shared_work(self) -> Hashable:
        # Compiling a step costs more than a seed does.
        norm = self.lambdas, self.action_values
        return self.env, self.show_rewards, self.objective, self.memory_states, norm

    def pomdp(self) -> vemodels.POMDP:
        return stages.pomdps.pomdp_of(self.env, self.discount, self.show_rewards)

    def search_settings(self) -> MemorySettings:
        """The protocol's settings, with the cell's own where it has them."""
        settings = MemorySettings.paper() if self.protocol == "paper" else MemorySettings()
        task = stages.tasks.named(self.env, self.discount)
        settings = replace(settings, **task.defaults_for("memory", self.protocol))
        given = self.given(_FROM_THE_PROTOCOL)
        low, high = settings.discount_range
        discounts = given.pop("min_discount", low), given.pop("max_discount", high)
        lambdas = given.pop("lambdas", settings.norm.lambdas)
        norm = Norm(lambdas=lambdas, action_values=self.action_values)
        return replace(settings, norm=norm, polish=self.polish, discount_range=discounts, **given)

    def resolve_search(self) -> Self:
        """Fill in the protocol, and blank what the objective ignores so that cells merge."""
        from vemodels.gvd.closed_loop import check_pairs
        from vemodels.gvd.memory_search import MAX_LEARNING_PAIRS

        settings = self.search_settings()
        low, high = settings.discount_range
        known = vars(settings) | vars(settings.norm) | {"min_discount": low, "max_discount": high}
        used = {*_USED_BY[self.objective], *_FOR_POLISHING * self.polish}
        if settings.first_policy == "return":
            used.discard("candidates")
        resolved: dict[str, Any] = {n: known[n] if n in used else None for n in _FROM_THE_PROTOCOL}
        resolved["action_values"] = self.action_values and "lambdas" in used
        states = 1 if self.objective == "none" else self.memory_states
        check_pairs(self.pomdp(), states, MAX_LEARNING_PAIRS)
        return replace(self, memory_states=states, **resolved)

    def learn(self, progress: Progress) -> gvd.Agent:
        search = partial(gvd.learn_memory, self.pomdp(), self.memory_states, progress=progress)
        return search(objective=self.objective, settings=self.search_settings(), seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class LearnMemory(options.LogOrTask, MemorySearch):
    """Learn a finite memory by minimising a discrepancy, then a policy that uses it, and report the
    exact discounted return from the start. Defaults depend on --protocol.

    From a log, minimise the sampled discrepancy, and test the memory on held-out episodes.
    """

    usual_flags = "memory_states objective polish columns seeds out save"
    save_help = "A file for the smallest memory from a log that does about as well as any."

    def default_axes(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if stages.logs.is_log(self.env):
            return {"seeds": 1}
        return {"objective": ["none", "random", "ld", "gvd"]}

    def unused(self) -> set[str]:
        is_log = stages.logs.is_log(self.env)
        return self.all_but("memory_states", *_LOG_DEFAULTS) if is_log else set()

    def resolve(self) -> Self:
        stages.logs.check_flags(self.env, self)
        if not stages.logs.is_log(self.env):
            return stages.tasks.resolve(self).resolve_search()
        from vemodels.markov.memory_search import check_learnable

        if self.objective != "gvd" or self.protocol == "paper":
            raise InputError(
                "From a log, `memory` minimises the sampled discrepancy. Other objectives and "
                "protocols need a task with an exact table."
            )
        cell = stages.logs.resolve(self).with_defaults(**_LOG_DEFAULTS)
        check_learnable(stages.logs.read(cell.env, cell)[0], cell.memory_states, cell.restarts or 1)
        return cell

    def measure(self, progress: Progress, checkpoint: Path | None = None) -> Outcome:
        if stages.logs.is_log(self.env):
            return _from_log(self, progress)
        pomdp = self.pomdp()
        scale, agent = stages.pomdps.scale_of(pomdp), self.learn(progress)
        unpolished = agent.unpolished_value if self.polish else agent.value
        measures = {"value": agent.value, "unpolished_value": unpolished}
        details = {"rules": rules(pomdp, agent)} if self.memory_states > 1 else {}
        return Outcome(measures | scale.columns(agent.value), details, agent.agent)

    @classmethod
    def check_saves(cls, options: Mapping[str, Any], path: Path, out: Path | None) -> None:
        if not stages.logs.is_log(options["env"]):
            raise InputError(
                "--save keeps a memory that was learned from a log. For a task, call "
                "vemodels.save(learn_memory(pomdp, 2).memory, path) in Python."
            )
        stages.outputs.check("memory", out, path, options["env"])

    @classmethod
    def save(cls, results: Results, path: Path) -> str:
        import numpy as np

        from vemodels.experiments.summaries.memory import best_row, memory_name

        best = best_row(results, results.table)
        details, size = results.details[best], results.rows[best]["memory_states"]
        memory = vemodels.Memory(np.eye(size)[details["moves"]], labels=details["labels"])
        vemodels.save(memory, path)
        return f"Saved the memory with {memory_name(results, best)} in {path}."


def _from_log(cell: Any, progress: Progress) -> Outcome:
    """Learn a machine from some of the episodes, and test it on the others."""
    from vemodels.experiments.summaries import findings

    data, about = stages.logs.read(cell.env, cell)
    memory, remembered, memoryless = markov.learn_memory_from_log(
        data,
        cell.memory_states,
        steps=cell.memory_steps,
        learning_rate=cell.memory_learning_rate,
        restarts=cell.restarts,
        seed=cell.seed,
        progress=progress,
    )
    without = findings.columns_of(memoryless)
    beside = {f"memoryless_{name}": without[name] for name in ("p_value", *findings.OUTCOMES)}
    details = findings.details_of(remembered) | {
        "memoryless": [without, findings.details_of(memoryless)],
        "moves": memory.updates.argmax(-1),
        "labels": memory.labels,
        "log": about,
    }
    return Outcome(findings.columns_of(remembered) | beside, details, model=memory)


def rules(pomdp: vemodels.POMDP, agent: gvd.Agent) -> list[dict[str, Any]]:
    """What the agent mostly does: in each memory state, its commonest (o, a, m′).

    A rule's "chance" is P(a, m′ | o, m). Rare rules and terminal observations are left out.
    """
    import numpy as np

    loop, states = gvd.ClosedLoop(pomdp, agent.policy, agent.memory), agent.memory.num_states
    effective = loop.effective_mdp()
    acts = effective.allowed.any(0)
    visits = (loop.occupancy * acts).reshape(-1, states)
    # What the memory does as an episode ends is arbitrary, so draw no arrow for it.
    continues = effective.expect(acts.astype(float)).reshape(pomdp.num_actions, -1, states, 1) > 0
    updates = np.where(continues, agent.memory.updates, np.eye(states))
    policy = agent.policy.reshape(-1, states, pomdp.num_actions)
    probabilities = np.einsum("oma,aomn->moan", policy, updates)
    flows = probabilities * visits.T[..., None, None]
    common = (flows > 0.002 * flows.sum()) & (probabilities > 0.1)
    found = []
    for state in range(states):
        commonest = np.argsort(-flows[state][common[state]], kind="stable")[:_RULES_PER_STATE]
        found += [
            {
                "state": state,
                "observation": pomdp.observation_names[observation],
                "action": pomdp.action_names[action],
                "next_state": int(following),
                "chance": round(float(probabilities[state, observation, action, following]), 3),
            }
            for observation, action, following in np.argwhere(common[state])[np.sort(commonest)]
        ]
    return found
