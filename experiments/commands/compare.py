"""`vemodels compare`: how much return the memory, the planner and the model each lose."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import vemodels
from vemodels import gvd, markov
from vemodels._support.progress import Progress
from vemodels.errors import InputError
from vemodels.experiments import options, parts, stages
from vemodels.experiments.catalog import NO_MEMORY
from vemodels.experiments.commands.memory import MemorySearch
from vemodels.experiments.commands.run import Run
from vemodels.experiments.settings import Experiment, Outcome, axis, count, option
from vemodels.experiments.sweeps.cell import shared

if TYPE_CHECKING:
    from vemodels.environments.task import Task

_TESTED_STEPS = 10_000


@dataclass(frozen=True, kw_only=True)
class Compare(MemorySearch):
    """Find how much return is lost to the memory, the planner and the model. In a tabular task,
    this learns a memory, fits a small model of (observation, memory) with each loss, plans in it,
    and computes the exact return.

    With --hide, --model, a memory such as frames, or a task that has no exact table, it samples
    episodes instead, and reports the mean return, what the memory forgets and the model's error.
    """

    usual_flags = "hide memory model objective loss rank out"

    clusters: int | None = count(
        "Show the agent only the state's k-means cluster, out of this many clusters.", axis=True
    )
    hide: tuple[int, ...] | None = options.hide()
    memory: str | None = axis(
        f"{options.MEMORY_HELP} {options.OR_GRU} By default a machine is learned if the task has "
        "an exact table. Otherwise none and frames,count=2 are compared."
    )
    stepped: bool | None = option("Sample episodes even if the task has an exact table.")
    transitions: int = count(
        "The number of transitions to collect. If episodes are sampled, the default is 20,000.",
        default=1000000,
    )
    random_hold: int | Literal["varied"] | None = options.random_hold()
    model: str | None = options.model(axis=True)
    loss: str | None = axis(f"{options.LOSS_HELP} The default is mle and ve.", default="ve")
    rank: int | Literal["full"] | None = count(
        "The model's rank. By default several are compared.", default=2, axis=True
    )
    model_width: int | None = options.model_width()
    episodes: int | None = options.episodes()
    max_episode_steps: int | None = options.max_episode_steps()
    horizon: int | None = count("How many steps ahead value_error is measured. The default is 5.")
    batch_size: int | None = options.batch_size()
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    tolerance: float | None = options.tolerance()
    basis: str | None = axis(
        "The value functions that the VE loss matches: improvement (the default), polytope, "
        "kmeans, or your own.",
        default="improvement",
    )
    basis_size: int | None = options.basis_size(axis=True)
    planner: str | None = axis(options.PLANNER_HELP)
    lstd_iterations: int | None = options.lstd_iterations()
    lstd_samples: int | None = options.lstd_samples()

    def default_axes(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        task = stages.tasks.named(self.env, self.discount)
        memories = map(parts.memory, given.get("memory", ()))
        is_exact = all(isinstance(each, vemodels.Memory | None) for each in memories) and task.mdp
        if is_exact and not any(any(given.get(name, ())) for name in ("hide", "model", "stepped")):
            objectives = ["none", "ld", "gvd"] if task.build_pomdp else ["none"]
            return {"objective": objectives, "loss": ["mle", "ve"], "rank": [1, 2, 5, 10]}
        axes: dict[str, Any] = {"stepped": True, "transitions": 20_000, "seeds": 3, "rank": "full"}
        axes |= {"memory": ["none", "frames,count=2"], "loss": None, "basis": None}
        if task.spaces.has_images:
            axes |= {"memory": "none", "model": "latent"}
        if (own := parts.own_defaults(given)) or task.spaces.has_images:
            axes |= {**own, "rank": None, "random_hold": 1}
        return axes

    def unused(self) -> set[str]:
        return vars(self).keys() - {*_SHARED_WITH_RUN, "stepped"} if self.stepped else set()

    def shared_work(self) -> Hashable:
        return Experiment.shared_work(self), self.clusters

    def resolve(self) -> Self:
        if not self.stepped:
            return self._resolve_exact()
        if self.clusters or self.show_rewards:
            raise InputError("--clusters and --show-rewards need the task's table. Leave them out.")
        settled = {name: x for name, x in vars(self.as_run()).items() if name in _SHARED_WITH_RUN}
        return replace(self.without_unused(), **settled).with_defaults(memory=NO_MEMORY)

    def measure(self, progress: Progress, checkpoint: Path | None = None) -> Outcome:
        return (_stepped if self.stepped else _exact)(self, progress)

    def pomdp(self) -> vemodels.POMDP:
        return stages.pomdps.pomdp_of(self.env, self.discount, self.show_rewards, self.clusters)

    def _resolve_exact(self) -> Self:
        from vemodels.gvd.closed_loop import check_pairs

        cell = stages.tasks.resolve(self)
        pomdp = cell.pomdp()
        if cell.hide or cell.model:
            raise InputError("With --hide or --model the task is stepped. Leave out --no-stepped.")
        cell = cell.without("random_hold", "episodes", "max_episode_steps", "horizon")
        given = parts.memory(cell.memory)
        if cell.memory:
            cell = replace(cell, memory=None if given is None else cell.memory, objective="none")
        if given is not None:
            if cell.polish:
                raise InputError("Polishing would change the memory you gave. Leave --polish out.")
            if not isinstance(given, vemodels.Memory):
                raise InputError(
                    f"{cell.memory} is not a Memory. Exact returns need a saved Memory or your own."
                )
            given.check_fits(pomdp)
            check_pairs(pomdp, given.num_states)
        cell = stages.fits.with_schedule(cell.resolve_search())
        resolved = parts.resolve(cell.for_parts(), vectors=False)
        return replace(resolved, protocol=cell.protocol, reward_weight=cell.reward_weight)

    def for_parts(self) -> Self:
        """The paper's LSTD follows its policy in the true states, which this agent cannot see."""
        return replace(self, protocol="fast")

    def as_run(self) -> Run:
        given = {name: getattr(self, name) for name in _SHARED_WITH_RUN}
        if parts.memory(self.memory) is None:
            # Without a wrapper, `run` would see the states of a table.
            has_table = stages.tasks.named(self.env, self.discount).mdp
            given["memory"] = NO_MEMORY if has_table else None
        return Run(**given, assess=True).resolve()


_SHARED_WITH_RUN = {each.name for each in fields(Compare)} & {each.name for each in fields(Run)}
_SHARED_WITH_RUN -= {"reward_weight"}  # In `compare` this weight belongs to the GVD.


def _exact(cell: Compare, progress: Progress) -> Outcome:
    from vemodels.planners.tabular.point_based import is_fully_observed
    from vemodels.planners.tabular.regret import References, best_return_with
    from vemodels.policies import TablePolicy

    pomdp, settings = cell.pomdp(), cell.search_settings()
    scale = stages.pomdps.scale_of(pomdp)

    def find_memory() -> tuple[vemodels.Memory, float]:
        """The memory, and the best return that a search finds for any policy on it."""
        if cell.objective == "none":
            memory, earned = parts.memory(cell.memory) or vemodels.Memory.blank(pomdp), -inf
        else:
            agent = cell.learn(progress)
            memory, earned = agent.memory, agent.value
        searched = best_return_with(pomdp, memory, scale.optimal, settings, cell.seed)
        return memory, max(earned, searched)

    # The cells that share a memory get one object, so that they share their data too.
    key = cell.memory, cell.objective, cell.memory_states, settings, cell.seed
    memory, attainable = stages.fits.memo_of(pomdp).once(key, find_memory)
    # Bases never see the hidden states, so only a task that shows them gives its coordinates.
    shows_states = not (cell.clusters or cell.show_rewards) and memory.num_states == 1
    observed = stages.tasks.named(cell.env, cell.discount) if shows_states else None
    fits = stages.fits.pomdp_log(pomdp, memory, observed, cell.transitions, cell.seed)
    cell = cell.for_parts()
    model = fits.fit(cell, progress)

    plan = partial(fits.plan, cell)
    find = partial(References.of, pomdp, memory, fits.data, plan, scale.optimal, attainable)
    references = fits.once(fits.plans_with(cell), find)
    policy = plan(model)
    value = gvd.ClosedLoop(pomdp, policy, memory).start_value
    discounts = gvd.draw_discounts(pomdp, seed=0)  # The same for every seed, to keep one scale.
    split = gvd.model_discrepancy(pomdp, model, memory=memory, discounts=discounts)
    measures = {
        "objective": "given" if cell.memory else cell.objective,
        "memory_states": memory.num_states,
        "basis_size": cell.basis_size or fits.basis(cell).shape[1],
        **references.split(value)._asdict(),
        "memory_part": split.memory_part,
        "model_part": split.model_part,
        "total_discrepancy": split.total,
        **stages.pomdps.discrepancies_at_gamma(pomdp, model, memory=memory),
        **scale.columns(value),
        "fully_observed": is_fully_observed(pomdp),
        "train_loss": model.record.loss,
        "converged": model.record.converged,
    }
    agent = TablePolicy.of(policy, pomdp.num_actions, memory=memory)
    return Outcome(measures, policy=agent, model=model)


def _stepped(cell: Compare, progress: Progress) -> Outcome:
    """`run --assess`, with the Markov test of the cell's memory."""
    from vemodels.experiments.summaries import findings
    from vemodels.markov.test import learned_state_test

    outcome = cell.as_run().measure(progress)._replace(details={})
    seen = stages.tasks.named(cell.env, cell.discount, cell.hide)
    if seen.spaces.has_images:  # The Markov test takes vectors, so the encoder's gains stand.
        return outcome
    if parts.learned_memory(cell.memory):
        log = _random_steps(stages.tasks.with_vectors(seen), stages.tasks.held_out_seed(cell.seed))
        test = learned_state_test(log, outcome.model.encode(log), cell.seed)
    else:
        test = _test_memory(seen, cell.memory, cell.seed)
    found = findings.columns_of(test)
    gains = {name: found[name] for name in outcome.measures if "_gain" in name}
    return outcome._replace(measures={**outcome.measures, **gains})


@shared(8)
def _test_memory(seen: Task, memory: str | None, seed: int) -> markov.MarkovTest:
    data = _random_steps(seen, seed)
    return markov.markov_test(data, parts.memory(memory), by_depth=False, seed=seed)


def _random_steps(seen: Task, seed: int) -> vemodels.Transitions:
    from vemodels.environments import collect
    from vemodels.policies import UniformPolicy

    # With no policy, a POMDP's episodes would be cut at random, and seldom show a long memory.
    return collect(seen, _TESTED_STEPS, seed=seed, policy=UniformPolicy(spaces=seen.spaces))
