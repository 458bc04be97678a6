"""`plan`: a policy from a saved model."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vemodels._support import registry
from vemodels.environments import catalog
from vemodels.environments.task import open_task
from vemodels.environments.wrappers.memory import with_memory
from vemodels.errors import InputError
from vemodels.experiments.cli import display, report
from vemodels.experiments.commands.plan.settings import Plan
from vemodels.experiments.results.folder import check_folder
from vemodels.experiments.stages import memories, parts
from vemodels.experiments.stages.logs import IN_SAMPLE
from vemodels.experiments.stages.scores import score
from vemodels.experiments.stages.shared_sources import with_hidden
from vemodels.interfaces import Policy, World
from vemodels.memories.recall import ModelWithMemory, Recall
from vemodels.models.fitted import fit_of
from vemodels.models.low_rank.model import LowRankModel
from vemodels.planners.planned import plan_with
from vemodels.planners.tabular.dynamic_programming import Plan as TabularPlan
from vemodels.policies import TablePolicy, sampled_actions
from vemodels.storage.archive import load, save
from vemodels.tabular.bellman import NO_ACTION

_STATES_COUNTED = 128
_Rows = list[dict[str, Any]]


def plan_and_report(settings: Plan) -> None:
    if settings.out:
        check_folder(settings.out, "plan")
    with redirect_stdout(sys.stderr):
        registry.run(settings.code)
        model, recall = load(settings.model), None
    if isinstance(model, ModelWithMemory):
        recall, model = model
    is_table = isinstance(model, LowRankModel)
    if not (is_table or isinstance(model, World) or "world" in dir(model)):
        raise InputError(f"{settings.model} is a memory or a policy, not a model.")
    discount = model.discount if settings.discount is None else settings.discount
    policy: Policy | None
    with redirect_stdout(sys.stderr):
        if is_table:
            rows, policy = _plan_in_table(model, settings, discount)
        else:
            rows, policy = _plan_each_seed(model, recall, settings, discount)
    if settings.out:
        used = {"model": str(settings.model), "discount": discount}
        report.as_results("plan", [row | used for row in rows], used, {}).save(settings.out)
    if settings.save:
        save(memories.on_raw_observations(policy, recall), settings.save)
    (display.print_json if settings.json else display.print_table)(rows)
    if "predicted_value" in rows[0] and not settings.json:
        print("\npredicted_value is the model's own estimate, averaged over the logged states.")
    if {"rows", "median_rows"} & rows[0].keys() and not settings.json:
        print("Counts of rows show how often the log took the chosen action in such a state.")
    if settings.env is None or is_table:
        print(IN_SAMPLE, file=sys.stderr if settings.json else sys.stdout)
    if settings.save:
        display.tell(f"Saved the policy to {settings.save}.")
    elif not is_table:
        display.tell("Nothing was saved. Give --save POLICY to keep the policy.")


def _plan_in_table(model: LowRankModel, settings: Plan, discount: float) -> tuple[_Rows, Policy]:
    settings = replace(settings, planner=settings.planner or "vi")
    planner = parts.choose("planner", settings, "tabular")
    if planner.asks_for("features"):
        raise InputError(f"{planner.name} needs a basis, which a saved model lacks. Use vi.")
    mdp = model.mdp.with_discount(discount)
    plan = planner.make({"seed": lambda: settings.first_seed}, mdp)
    if not isinstance(plan, TabularPlan):
        plan = TabularPlan(np.asarray(plan), mdp.evaluate(plan), 0, True)
    num_actions, num_states = model.rewards.shape
    policy = TablePolicy.of(plan.policy, num_actions, labels=model.labels, spaces=model.spaces)
    likeliest = plan.policy if plan.policy.ndim == 1 else plan.policy.argmax(1)
    states, actions = model.labels or (range(num_states), range(num_actions))
    chosen = (None if action == NO_ACTION else actions[action] for action in likeliest.tolist())
    columns = {"state": states, "action": chosen, "value": (plan.values + np.float64(0)).tolist()}
    if (visits := fit_of(model).visits) is not None:
        columns["rows"] = visits[likeliest, range(num_states)].astype(int).tolist()
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows], policy


def _support_counts(model: Any, agent: Any, seed: int) -> dict[str, int]:
    """Count the log's rows that took the policy's action near each of some logged states."""
    world = getattr(model, "world", model)
    if (
        not (world.coverage and world.coverage.support)
        or world.has("encode")
        or world.spaces.has_images
    ):
        return {}
    states = world.coverage.states[:_STATES_COUNTED]
    actions = sampled_actions(agent, states, seed)
    rows = world.coverage.support.rows(states, actions)
    return {"median_rows": int(np.median(rows)), "fewest_rows": int(rows.min())}


def _plan_each_seed(
    model: Any, recall: Recall | None, settings: Plan, discount: float
) -> tuple[_Rows, Policy | None]:
    task = None
    if settings.env is not None:
        task = with_hidden(catalog.open_named(settings.env, discount), settings.hide)
        if recall:
            recall.spaces.check_same(task.spaces, "model")
            task = open_task(with_memory(task, recall.memory)[0])
        model.spaces.check_same(task.spaces, "model")
    kind = parts.part_of_model(model).models[0]
    suits_dqn = task and kind == "neural" and not model.spaces.bounds
    usual = "dqn" if suits_dqn or parts.has_flags_of(settings, "planner", "dqn") else "search"
    usual = "greedy" if kind == "none" else usual
    settings = replace(settings, planner=settings.planner or usual)
    planner = parts.choose("planner", settings, kind, task)
    plan, rows, agents = partial(plan_with, planner.found, model), [], []
    with display.progress_bars("steps") as (steps,):
        for seed in range(settings.first_seed, settings.first_seed + settings.seeds):
            planned = plan(task=task, data=None, discount=discount, seed=seed, progress=steps)
            if settings.save and not isinstance(planned.agent, Policy):
                raise InputError(f"{planner.name} gave no policy that --save could store.")
            row = {"env": settings.env} if task else {}
            rows.append({**row, "planner": planner.name, "seed": seed, **planned.columns})
            if isinstance(planned.agent, Policy):
                rows[-1] |= _support_counts(model, planned.agent, seed)
            if planned.value is not None:
                rows[-1]["value"] = planned.value
            elif task and planned.agent:
                played = score(task, planned.agent, seed=seed, progress=steps)
                rows[-1]["value"] = played.mean_return
            agents.append(planned.acting_in(task.spaces if task else None))
    # Without the task, a higher predicted value proves nothing, so the first seed's policy is kept.
    return rows, agents[int(np.argmax([row.get("value", 0) for row in rows]))]
