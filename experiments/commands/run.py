"""`vemodels run`: collect a log, fit a model to it, plan in the model, and evaluate the plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import vemodels
from vemodels import planners
from vemodels._support import footprint
from vemodels._support.progress import Progress
from vemodels.errors import InputError, check_horizon
from vemodels.experiments import options, parts, stages
from vemodels.experiments.settings import Outcome, axis, count, option, positive, switch

if TYPE_CHECKING:
    from vemodels.environments.task import Task

_VISITS_A_PAIR = 10  # Then 1 pair in 22,000 is never seen.
_HELD_OUT_STEPS = 5000
_ERROR_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class Run(options.MemoryInTask):
    """Collect transitions with a random policy, fit a small model with each loss, plan in it, and
    evaluate the policy in the real task. Defaults depend on the task and on --protocol."""

    usual_flags = "model loss rank planner transitions seeds out"
    makes_policy = True

    protocol: Literal["fast", "paper"] = options.protocol()
    transitions: int | None = count("The number of transitions to collect.")
    starts: Literal["spread", "task"] | None = option(
        "Where data collection starts: spread over all states, or at the task's own starts."
    )
    random_hold: int | Literal["varied"] | None = options.random_hold()

    model: str | None = options.model(axis=True)
    loss: str | None = axis(
        f"{options.LOSS_HELP} The default is mle and ve, or self-predictive for a latent model.",
        default="ve",
    )
    rank: int | Literal["full"] | None = count(
        "The model's rank, or the size of its latent state. By default several are compared.",
        default=10,
        axis=True,
    )
    batch_size: int | None = options.batch_size()
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    tolerance: float | None = options.tolerance()

    model_width: int | None = options.model_width()
    model_depth: int | None = count("The number of hidden layers in a neural model.")
    anneal: bool | None = option("Lower the model's learning rate linearly to 0.")
    predict_change: bool | None = option("Make a neural model predict the change in state.")
    standardize: bool | None = option("Standardise a neural model's inputs and outputs.")
    unmix: bool | None = options.unmix()
    joint_reward: bool | None = option(
        "Predict the reward with the rank-limited network too, as in the paper."
    )
    reward_weight: float | None = positive(
        "The weight of the reward's error in a neural model's loss. It implies --joint-reward."
    )
    members: int | None = options.members()
    restarts: int | None = count(
        "The number of times to fit a neural model. The fit whose plan earns most in a full-rank "
        "model of the same log is kept."
    )

    basis: str | None = axis(
        "The value functions that the VE loss matches: improvement, polytope or kmeans (for "
        "tables), networks (for vectors), a .npy file, or your own."
    )
    basis_size: int | None = options.basis_size(axis=True)
    basis_source: Literal["true", "empirical"] | None = option(
        "The MDP in which a table's basis evaluates its policies. The default is empirical, or "
        "true for polytope under --protocol paper."
    )
    network_count: int | None = count("The number of random value networks in each VE update.")
    network_scale: float | None = positive("The scale of the random value networks' first layer.")

    planner: str | None = axis(options.PLANNER_HELP)
    hold: int | None = options.hold()
    wariness: float | None = options.wariness()
    lstd_iterations: int | None = options.lstd_iterations()
    lstd_samples: int | None = options.lstd_samples()
    lstd_states: Literal["uniform", "policy"] | None = option(
        "How LSTD samples states: uniformly, or by following the policy in the real task."
    )
    dqn_steps: int | None = options.dqn_steps()
    dqn_learning_rate: float | None = positive("DQN's learning rate.")
    dqn_anneal: bool | None = option("Lower DQN's learning rate linearly to 0.")
    dqn_batch_size: int | None = count("DQN's minibatch size.")
    dqn_update_every: int | None = count("The number of environment steps per DQN update.")
    dqn_target_every: int | None = count("The steps between updates of DQN's target network.")
    dqn_epsilon: float | None = option("DQN's probability of taking a random action.")
    dqn_replay_size: int | None = count("The capacity of DQN's replay buffer.")
    dqn_round_steps: int | None = count("The steps that DQN takes between batches of updates.")
    dqn_copies: int | None = count("The number of parallel environments for DQN.")

    episodes: int | None = options.episodes()
    max_episode_steps: int | None = options.max_episode_steps()
    assess: bool | None = option("Also measure the model's errors, as `assess` does.")
    horizon: int | None = count("How many steps ahead --assess measures. The default is 5.")
    discrepancies: bool = switch("Also measure the model's reward and successor discrepancies.")
    fitted_q: bool | None = option(
        "Also run model-free fitted Q iteration on the same data. It needs vector observations."
    )
    other_goals: int | None = count(
        "The number of other goal states to plan for in the same model."
    )
    seed: int = options.seed()

    def default_axes(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if own := parts.own_defaults(given):
            return {**own, "random_hold": 1, "seeds": 3}
        task, losses = stages.tasks.named(self.env, self.discount), {"loss": ["mle", "ve"]}
        if task.from_gymnasium:
            ranks, seeds = ([2, 5, 10, "full"], 3) if _is_table(task) else ([4, "full"], 2)
            return {**losses, "rank": ranks, "seeds": seeds}
        if _is_table(task):
            return {**losses, "rank": [2, 5, 10, 20, 40]}
        return {**losses, "rank": [4, 16], "seeds": 3, **task.defaults_for("run", "grid")}

    def resolve(self) -> Self:
        cell = stages.tasks.resolve(self)
        task = stages.tasks.seen_by(cell)
        under = " under --memory" if cell.memory else " under --hide" * bool(cell.hide)
        for name in ("discrepancies", "other_goals"):
            if getattr(cell, name) and not task.mdp:
                raise InputError(f"{cell.env} has no exact table{under}, so leave out {name}.")
        if cell.assess or cell.horizon:
            cell = cell.with_defaults(assess=True, horizon=5)
            check_horizon(cell.horizon)
        cell = cell.with_defaults(**task.defaults_for("run", cell.protocol))
        return cell._resolve_table(task) if _is_table(task) else cell._resolve_vectors(task)

    def _resolve_table(self, task: Task) -> Self:
        from vemodels.environments.collection import MAX_STEPS
        from vemodels.models.low_rank.factors import check_rank

        is_paper = self.protocol == "paper"
        enough = max(1_000_000, _VISITS_A_PAIR * task.mdp.rewards.size) if task.mdp else 100_000
        cell = self.without("random_hold", "fitted_q", "episodes", "restarts", "max_episode_steps")
        cell = cell.with_defaults(
            loss="ve",
            rank=10,
            transitions=1_000_000 if is_paper else min(enough, MAX_STEPS),
            starts="spread" if task.mdp and not is_paper else "task",
            # Random policies seldom meet Gymnasium's rewards, so their values say little.
            basis="improvement" if task.from_gymnasium else "polytope",
        )
        cell = parts.resolve(stages.fits.with_schedule(cell), vectors=False)
        states = task.spaces.observations if task.mdp is None else task.mdp.num_states
        footprint.check_transitions(cell.transitions or 0, 1)  # Refuse sizes before collecting.
        if isinstance(cell.rank, int):
            check_rank(cell.rank, states * task.spaces.actions)
        if cell.basis_size and parts.choose("loss", cell, "tabular").asks_for("basis"):
            footprint.check_basis(cell.basis_size, states * task.spaces.actions)
        if not parts.choose("basis", cell, "tabular").asks_for("mdp"):
            return cell.without("basis_source")
        return cell.with_defaults(basis_source="true" if task.mdp and is_paper else "empirical")

    def _resolve_vectors(self, task: Task) -> Self:
        from vemodels.environments.collection import can_spread

        is_paper = self.protocol == "paper"
        if self.batch_size == 0:
            raise InputError(f"{self.env} has vector observations, so batch_size must be above 0.")
        if self.fitted_q and task.spaces.bounds:
            raise InputError(f"{self.env} has continuous actions, so leave out fitted_q.")
        cell = self.without("tolerance", "basis_source").with_defaults(
            transitions=1_000_000 if is_paper else 100_000,
            starts="spread" if can_spread(task) and not is_paper else "task",
        )
        hold = 1 if is_paper or cell.starts == "spread" else "varied"
        cell = cell.with_defaults(random_hold=hold, planner="dqn" if is_paper else None)
        cell = parts.resolve(cell, task, vectors=True)
        fits_once = cell.restarts == 1 or parts.kind_of(cell) != "neural"
        return cell.without("restarts") if fits_once else cell

    def measure(self, progress: Progress, checkpoint: Path | None = None) -> Outcome:
        task = stages.tasks.seen_by(self)
        pipeline = _run_table if _is_table(task) else _run_vectors
        return stages.tasks.with_its_memory(self, pipeline(self, task, progress))


def _is_table(task: Task) -> bool:
    return bool(task.mdp) or not task.spaces.vectors


def _run_table(cell: Run, task: Task, progress: Progress) -> Outcome:
    from vemodels.policies import TablePolicy

    fits = stages.fits.tabular_log(cell.env, task, cell.transitions, cell.starts, cell.seed)
    model = fits.fit(cell, progress)
    policy = fits.plan(cell, model)
    value, start_value = fits.score(policy)

    def reference(name: str, table: vemodels.TabularModel) -> float:
        key = name, fits.plans_with(cell)
        return fits.once(key, lambda: fits.score(fits.plan(cell, table)))[0]

    measures = {
        "basis_size": cell.basis_size or fits.basis(cell).shape[1],
        "value": value,
        "true_model_value": reference("true", task.mdp) if task.mdp else None,
        "empirical_value": reference("empirical", fits.data.empirical),
        "uniform_value": fits.score_random(),
        "start_value": start_value,
        "discounted_value": start_value,
        "train_loss": model.record.loss,
        "fit_steps": model.record.steps,
        "converged": model.record.converged,
    }
    if cell.discrepancies:
        measures |= stages.pomdps.discrepancies_at_gamma(task.mdp, model)
    if task.mdp and (others := cell.other_goals):
        goals = fits.once(others, partial(planners.OtherGoals, task.mdp, fits.data, others))
        measures["other_goals_value"] = goals.value(model, partial(fits.plan, cell))
        measures["other_goals_optimal"] = goals.optimal_value
    agent = replace(TablePolicy.of(policy, task.spaces.actions), spaces=task.spaces)
    return Outcome(measures | _assessed(cell, model, fits), policy=agent, model=model)


def _run_vectors(cell: Run, task: Task, progress: Progress) -> Outcome:
    from vemodels.data.constants import less_constant, note_constant
    from vemodels.environments import evaluate
    from vemodels.planners.improvement_basis import imagined_return
    from vemodels.planners.planned import plan_with

    seed, episodes, cap = cell.seed, cell.episodes, cell.max_episode_steps
    how: dict[str, Any] = {"seed": seed, "max_episode_steps": cap}
    fits = stages.fits.vector_log(task, cell.transitions, cell.starts, cell.random_hold, seed)
    note_constant(fits.constant)
    loss, planner = parts.choose("loss", cell), parts.choose("planner", cell, task=task)
    plan = partial(plan_with, data=fits.data, discount=task.discount, seed=seed, progress=progress)
    # Under MLE, every basis size has the same model.
    key = parts.choose("model", cell), loss, loss.asks_for("basis") and fits.basis_key(cell)

    def fitted(restart: int) -> Any:
        return fits.once(("fit", key, restart), lambda: fits.fit(cell, progress, restart))

    def imagined(restart: int) -> float:
        agent, judge = plan(planner.found, fitted(restart)).agent, fits.full_rank(cell, progress)
        return imagined_return(agent, judge, fits.data, task.step_limit, seed=seed)

    def scored(model: Any) -> tuple[planners.Planned, Any]:
        """The plan in `model` and its evaluation. With None, the plan is made in the true task."""
        data = less_constant(fits.data, -fits.constant) if model is None else fits.data
        planned = plan(planner.found, model, task=task, data=data)
        if planned.agent is None or (model is None and planned.value is not None):
            return planned, None
        played = stages.tasks.score(task, planned.agent, episodes, progress=progress, **how)
        value = played.mean_return if planned.value is None else planned.value
        return planned._replace(value=value), played

    def model_free() -> dict[str, float]:
        policy = planners.fitted_q(fits.data, seed=seed, progress=progress)
        played = evaluate(task, policy, episodes, progress=progress, **how)
        return {"fitted_q_value": played.mean_return}

    best = max(range(cell.restarts), key=imagined) if cell.restarts else 0
    model = fitted(best)
    planned, played = fits.once(("plan", key, best, planner, episodes, cap), lambda: scored(model))
    of_the_task = stages.fits.memo_of(task)
    once = (fits if planner.asks_for("data") else of_the_task).once
    truth = planners.Planned(None)  # A plan in the true task would lack a learned memory.
    if not parts.learned_memory(cell.memory):
        truth = once(("true plan", planner, seed, episodes, cap), lambda: scored(None)[0])
    at_random = partial(stages.tasks.score_random, task, **how)
    measures = {
        **planned.columns,
        "value": planned.value,
        "true_model_value": truth.value,
        "uniform_value": of_the_task.once(("random", seed, cap), at_random).mean_return,
        **(fits.once(("Q", episodes, cap), model_free) if cell.fitted_q else {}),
        "discounted_value": played and played.discounted_value,
        **stages.tasks.cap_columns(played),
        "train_loss": model.record.loss if hasattr(model, "record") else None,
        **_assessed(cell, model, fits),
    }
    curves = {"returns": planned.curve, "true_returns": truth.curve}
    details = (curves if planned.curve else {}) | _coordinates(model, fits.data)
    return Outcome(measures, details, planned.acting_in(task.spaces), model)


def _assessed(cell: Run, model: Any, fits: stages.fits.Fits) -> dict[str, Any]:
    """`--assess`: all models of one log are tested on the same fresh steps, with its values."""
    if not cell.horizon:
        return {}
    from vemodels.assessment.errors import learn_values
    from vemodels.assessment.held_out import as_seen_by, measure
    from vemodels.data.constants import less_constant
    from vemodels.environments import collect

    seed, hold = stages.tasks.held_out_seed(cell.seed), cell.random_hold or 1
    fresh = partial(collect, fits.task, _HELD_OUT_STEPS, seed=seed, starts=cell.starts, hold=hold)
    seen = as_seen_by(model, less_constant(fits.once("held out", fresh), fits.constant))
    key = "values", seen.spaces
    learned = fits.once(key, lambda: learn_values(as_seen_by(model, fits.data), seed=cell.seed))
    return measure(model, seen, learned, [cell.horizon], cell.seed).rows[0]


def _coordinates(model: Any, data: vemodels.Transitions) -> dict[str, Any]:
    """Each coordinate's importance, and its error in standard deviations of its change."""
    import numpy as np

    from vemodels.nets import Scale

    if not isinstance(model, vemodels.NeuralModel):
        return {}
    data = data.flattened()
    rows = np.linspace(0, len(data) - 1, _ERROR_ROWS).astype(int)
    states, following = data.states[rows], data.next_states[rows]
    errors = model.predict(states, data.actions[rows])[0] - following
    found = {
        "errors": np.sqrt(np.square(errors).mean(0)) / Scale.of(following - states)[1],
        "importances": model.record.settings.get("importances", ()),
    }
    return {name: [float(f"{x:.2g}") for x in each] for name, each in found.items() if len(each)}
