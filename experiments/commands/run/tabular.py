"""`run` on a task with finitely many states."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from vemodels._support.progress import Progress
from vemodels.environments.collection import MAX_STEPS, collect
from vemodels.environments.evaluation import sampled_value
from vemodels.environments.exact import TabularEnv
from vemodels.environments.task import Task
from vemodels.errors import VemodelsWarning
from vemodels.experiments.catalog import MODEL_FLAGS
from vemodels.experiments.commands.run.assessed import assessed_columns
from vemodels.experiments.commands.run.settings import Run
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.stages import parts
from vemodels.experiments.stages.shared_fits import (
    Basis,
    SharedFits,
    check_sizes,
    with_tabular_defaults,
)
from vemodels.experiments.sweeps.sharing import shared
from vemodels.planners.tabular.regret import OtherGoals
from vemodels.policies import TablePolicy
from vemodels.tabular.bellman import NO_ACTION, TabularModel, uniform_policy

_FOR_ANY_MODEL = {"rank", "batch_size", "learning_rate", "max_steps", "kept_states"}
_FOR_VECTORS = {*MODEL_FLAGS.values(), "random_hold", "fitted_q", "episodes", "restarts"}
_FOR_VECTORS -= _FOR_ANY_MODEL
_VISITS_A_PAIR = 10  # Then 1 pair in 22,000 is never seen.


def default_axes(task: Task) -> Mapping[str, Any]:
    if task.from_gymnasium:
        return {"rank": [2, 5, 10, "full"], "seeds": 3}
    return {"rank": [2, 5, 10, 20, 40]}


def resolve(cell: Run, task: Task) -> Run:
    is_paper = cell.protocol == "paper"
    enough = max(1_000_000, _VISITS_A_PAIR * task.mdp.rewards.size) if task.mdp else 100_000
    cell = cell.without(*_FOR_VECTORS).with_defaults(
        loss="ve",
        rank=10,
        transitions=1_000_000 if is_paper else min(enough, MAX_STEPS),
        starts="spread" if task.mdp and not is_paper else "task",
        batch_size=32 if is_paper else 0,
        # Random policies seldom meet the rewards of Gymnasium's tasks, so their values say little.
        basis="improvement" if task.from_gymnasium else "polytope",
    )
    cell = with_tabular_defaults(cell).with_defaults(
        basis_source="true" if task.mdp and is_paper else "empirical", planner="vi"
    )
    cell = parts.settle(cell, "planner", "tabular")
    basis, planner = (parts.choose(kind, cell, "tabular") for kind in ("basis", "planner"))
    cell = parts.without_unused_flags(cell, basis, planner)
    states = task.spaces.observations if task.mdp is None else task.mdp.num_states
    check_sizes(cell, states, task.spaces.actions)
    return cell if basis.asks_for("mdp") else cell.without("basis_source")


@shared(1)
def _fits(name: str, task: Task, transitions: Any, starts: Any, seed: int) -> SharedFits:
    if task.build_pomdp and task.mdp:
        warnings.warn(
            f"`run` sees the hidden states of {name}. To hide them, try `compare` or --memory.",
            VemodelsWarning,
            stacklevel=1,
        )
        task = Task.of(TabularEnv(task.mdp))
    data = collect(task, transitions, seed=seed, starts=starts)
    return SharedFits(data, seed, task, task.coordinates)


def measure(cell: Run, progress: Progress) -> Outcome:
    fits = _fits(cell.env, cell.task(), cell.transitions, cell.starts, cell.seed)
    task: Any = fits.task
    basis, planner = Basis.of(cell), parts.choose("planner", cell, "tabular")
    model = fits.fit(cell, cell.rank, progress)

    def evaluate(policy: np.ndarray) -> tuple[float, float]:
        """The policy's value in the real task: the mean over states, and from the start."""
        if task.mdp is None:
            return (sampled_value(task, policy, cell.seed),) * 2
        values = task.mdp.evaluate(policy)
        return values.mean(), task.mdp.start @ values

    def score(policy: np.ndarray) -> tuple[float, float]:
        key = policy.shape, policy.dtype, sha256(policy.tobytes()).digest()
        return fits.once(key, partial(evaluate, policy))

    def reference(name: str, model: TabularModel) -> float:
        key = name, fits.plans_with(planner, basis)
        return fits.once(key, lambda: score(fits.plan(model, planner, basis)))[0]

    def uniform() -> np.ndarray:
        if task.mdp is None:  # A rollout acts at random where it is given no action.
            return np.full(fits.data.num_states or 0, NO_ACTION)
        return uniform_policy(task.mdp.allowed)

    def on_other_goals() -> dict[str, float]:
        count = cell.other_goals or 0
        goals = fits.once(count, lambda: OtherGoals(task.mdp, fits.data, count))
        value = goals.value(model, partial(fits.plan, planner=planner, basis=basis))
        return {"other_goals_value": value, "other_goals_optimal": goals.optimal_value}

    policy = fits.plan(model, planner, basis)
    value, start_value = score(policy)
    agent = replace(TablePolicy.of(policy, task.spaces.actions), spaces=task.spaces)
    return Outcome(
        {
            "basis_size": cell.basis_size or fits.basis(basis).shape[1],
            "value": value,
            "true_model_value": reference("true", task.mdp) if task.mdp else None,
            "empirical_value": reference("empirical", fits.data.empirical),
            "uniform_value": fits.once("uniform", lambda: score(uniform()))[0],
            "start_value": start_value,
            "discounted_value": start_value,
            "train_loss": model.record.loss,
            "fit_steps": model.record.steps,
            "converged": model.record.converged,
            **(discrepancies_at_gamma(task.mdp, model) if cell.discrepancies else {}),
            **(on_other_goals() if cell.other_goals else {}),
            **assessed_columns(cell, model, fits),
        },
        policy=agent,
        model=model,
    )


def discrepancies_at_gamma(task: Any, model: TabularModel, **agent: Any) -> dict[str, float]:
    from vemodels.gvd.closed_loop import model_discrepancy

    return {
        column: model_discrepancy(task, model, cumulants=cumulants, **agent).total
        for column, cumulants in (("reward_discrepancy", "reward"), ("sr_discrepancy", "one-hot"))
    }
