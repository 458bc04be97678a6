"""One cell of `compare`: a memory, a model over what the agent sees, and what each one loses."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from vemodels._support.progress import Progress
from vemodels.environments.collection import collect
from vemodels.environments.task import Task
from vemodels.errors import InputError
from vemodels.experiments.commands.compare.settings import Compare
from vemodels.experiments.commands.memory import measuring as learning
from vemodels.experiments.commands.run.tabular import discrepancies_at_gamma
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.stages import parts
from vemodels.experiments.stages.memories import memory_named
from vemodels.experiments.stages.parts import Choice
from vemodels.experiments.stages.pomdps import pomdp_of, scale_of
from vemodels.experiments.stages.shared_fits import Basis, SharedFits, with_tabular_defaults
from vemodels.experiments.sweeps.sharing import shared, task
from vemodels.gvd.closed_loop import ClosedLoop, check_pairs, draw_discounts, model_discrepancy
from vemodels.planners.tabular.point_based import is_fully_observed
from vemodels.planners.tabular.regret import References, best_return_with
from vemodels.policies import TablePolicy
from vemodels.tabular.pomdp import POMDP, Memory


def resolve(cell: Compare) -> Compare:
    pomdp = pomdp_of(cell.env, cell.discount, cell.show_rewards, cell.clusters)
    if cell.hide or cell.model:
        raise InputError("With --hide or --model the task is stepped. Leave out --no-stepped.")
    cell = cell.without("random_hold", "model_width", "episodes", "horizon")
    if cell.memory and memory_named(cell.memory) is None:
        cell = replace(cell, memory=None, objective="none")
    if cell.memory is not None:
        if cell.polish:
            raise InputError("Polishing would change the memory that you gave. Leave --polish out.")
        given = _users_memory(cell.memory)
        given.check_fits(pomdp)
        check_pairs(pomdp, given.num_states)
        cell = replace(cell, objective="none")
    cell = learning.resolve(cell, pomdp)
    cell = cell.with_defaults(batch_size=32 if cell.protocol == "paper" else 0)
    cell = with_tabular_defaults(cell).with_defaults(planner="vi")
    planner = _planner(cell)
    columns = {name: value for name, value in planner.columns.items() if name in vars(cell)}
    cell = replace(cell, planner=planner.name, **columns)
    return parts.without_unused_flags(cell, Basis.of(cell).choice, planner)


def _planner(cell: Compare) -> Choice:
    # The paper's LSTD walks in the true states, which this agent cannot see.
    return parts.choose("planner", replace(cell, protocol="fast"), "tabular")


def measure(cell: Compare, progress: Progress) -> Outcome:
    pomdp = pomdp_of(cell.env, cell.discount, cell.show_rewards, cell.clusters)
    memory, attainable = _memory(cell, pomdp, progress)
    # Bases never see the hidden states, so only a task that shows them gives its coordinates.
    shows_states = not (cell.clusters or cell.show_rewards) and memory.num_states == 1
    observed = task(cell.env, cell.discount) if shows_states else None
    fits = _fits(pomdp, memory, observed, cell.transitions, cell.seed)
    basis, planner = Basis.of(cell), _planner(cell)
    model = fits.fit(cell, cell.rank, progress)

    plan, scale = partial(fits.plan, planner=planner, basis=basis), scale_of(pomdp)
    references = fits.once(
        fits.plans_with(planner, basis),
        lambda: References.of(pomdp, memory, fits.data, plan, scale.optimal, attainable),
    )
    policy = plan(model)
    value = ClosedLoop(pomdp, policy, memory).start_value
    discounts = draw_discounts(pomdp, seed=0)  # The same for every seed, to keep one scale.
    split = model_discrepancy(pomdp, model, memory=memory, discounts=discounts)
    return Outcome(
        {
            "objective": "given" if cell.memory else cell.objective,
            "memory_states": memory.num_states,
            "basis_size": cell.basis_size or fits.basis(basis).shape[1],
            **references.split(value)._asdict(),
            "memory_part": split.memory_part,
            "model_part": split.model_part,
            "total_discrepancy": split.total,
            **discrepancies_at_gamma(pomdp, model, memory=memory),
            **scale.columns(value),
            "fully_observed": is_fully_observed(pomdp),
            "train_loss": model.record.loss,
            "converged": model.record.converged,
        },
        policy=TablePolicy.of(policy, pomdp.num_actions, memory=memory),
        model=model,
    )


def _memory(cell: Compare, pomdp: POMDP, progress: Progress) -> tuple[Memory, float]:
    """The memory, and the best return that a search finds for any policy on it.

    It is one object for all the cells that share it, so that they share their data too.
    """
    known, settings = _memories(pomdp), learning.settings_of(cell)
    key = cell.memory, cell.objective, cell.memory_states, settings, cell.seed
    if key in known:
        return known[key]
    if cell.objective == "none":
        memory = _users_memory(cell.memory) if cell.memory else Memory.blank(pomdp)
        earned = -np.inf
    else:
        agent = learning.learn(cell, pomdp, progress)
        memory, earned = agent.memory, agent.value
    best = best_return_with(pomdp, memory, scale_of(pomdp).optimal, settings, cell.seed)
    known[key] = memory, max(earned, best)
    return known[key]


@shared(8)
def _memories(pomdp: POMDP) -> dict[Hashable, tuple[Memory, float]]:
    return {}


@shared(1)
def _fits(
    pomdp: POMDP, memory: Memory, observed: Task | None, transitions: int, seed: int
) -> SharedFits:
    data = collect(pomdp, transitions, seed=seed, memory=memory)
    return SharedFits(data, seed, coordinates=observed.coordinates if observed else None)


@shared(8)
def _users_memory(name: str) -> Memory:
    found = memory_named(name)
    if not isinstance(found, Memory):
        raise InputError(f"{name} is not a Memory. Exact returns need a saved Memory or your own.")
    return found
