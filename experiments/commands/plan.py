"""`vemodels plan`: a policy from a saved model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import vemodels
from vemodels import planners
from vemodels._support import registry
from vemodels.errors import InputError
from vemodels.experiments import options, parts, stages
from vemodels.experiments.frame import Report, Tool, progress_bars, tell
from vemodels.experiments.settings import option, positional

_STATES_COUNTED = 128
_Rows = list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Plan(Tool):
    """Plan in a saved model, and keep the policy with --save. For a tabular model, print each
    state's action and value. For any other model, evaluate the policy if --env names the task."""

    usual_flags = "planner reward env save"

    model: Path = positional("A model file that `vemodels fit` or `vemodels.save` wrote.")
    planner: str | None = option(
        "The planner. The default is vi for a tabular model, dqn for a neural model with --env, "
        "greedy for a latent model, and otherwise search."
    )
    save: Path | None = option(
        "A file for the policy. With several seeds, the best is saved, or with --reward the first."
    )
    reward: str | None = option(
        "A new reward to plan for in a tabular or neural model, as file.py:function. The function "
        "takes a batch of states, actions and next states."
    )
    discount: float | None = option("The discount factor. The default is the model's own.")
    env: str | None = option(
        "The task in which to evaluate a neural or latent model's policy. Only dqn uses it to plan."
    )
    code: Path | None = options.code()
    hide: tuple[int, ...] | None = options.hide()
    max_episode_steps: int | None = options.max_episode_steps()
    hold: int | None = options.hold()
    wariness: float | None = options.wariness()
    dqn_steps: int | None = options.dqn_steps()
    seeds: int = options.seeds("The number of seeds of a neural planner to run.", default=1)
    first_seed: int = options.first_seed()
    out: Path | None = option("A folder for results.csv and the settings.")
    json: bool = options.json()

    def execute(self, report: Report) -> None:
        if self.hide and self.env is None:
            raise InputError("--hide is for a task. Give --env too.")
        stages.outputs.check("plan", self.out, self.save, self.model)
        reward = None if self.reward is None else registry.load(self.reward)
        wrapper, model = parts.split_memory(vemodels.load(self.model, reward=reward))
        is_table = isinstance(model, vemodels.LowRankModel)
        if not (is_table or isinstance(model, vemodels.World) or "world" in dir(model)):
            raise InputError(f"{self.model} is a memory or a policy, not a model.")
        if self.reward:
            if isinstance(model, vemodels.World):
                raise InputError(f"{self.model} holds a World. Change the reward in its step.")
            model = model.with_reward(reward)
        discount = model.discount if self.discount is None else self.discount
        if is_table:
            rows, policy = self._in_table(model, discount)
        else:
            rows, policy = self._in_world(model, wrapper, discount)

        if self.out:
            used = {"model": str(self.model), "discount": discount}
            used |= {"reward": self.reward} if self.reward else {}
            stages.outputs.as_results("plan", [row | used for row in rows], used, {}).save(self.out)
        if self.save:
            vemodels.save(wrapper.attach(policy) if wrapper else policy, self.save)
        report.rows(rows)
        report.table(rows)
        if "predicted_value" in rows[0]:
            report.say(
                "\npredicted_value is the model's own estimate, averaged over the logged states."
            )
        if self.reward and self.env and not is_table:
            report.say(f"value is in the rewards of {self.env} itself, and not those of --reward.")
        if {"rows", "median_rows"} & rows[0].keys():
            report.say(
                "Counts of rows show how often the log took the chosen action in such a state."
            )
        if self.env is None or is_table:
            report.explain(stages.logs.IN_SAMPLE)
        if self.save:
            tell(f"Saved the policy to {self.save}.")
        elif not is_table:
            tell("Nothing was saved. Give --save POLICY to keep the policy.")

    def _in_table(self, model: vemodels.LowRankModel, discount: float) -> tuple[_Rows, Any]:
        """A row for each state."""
        from vemodels.models.fitted import fit_of
        from vemodels.planners.tabular.dynamic_programming import policy_of
        from vemodels.policies import TablePolicy
        from vemodels.tabular.bellman import NO_ACTION

        planner = parts.choose("planner", self.with_defaults(planner="vi"), "tabular")
        if planner.asks_for("features"):
            raise InputError(f"{planner.name} needs a basis, which a saved model lacks. Use vi.")
        mdp = model.mdp.with_discount(discount)
        plan = planner.make({"seed": lambda: self.first_seed}, mdp)
        table = policy_of(plan)
        values = plan.values if isinstance(plan, planners.Plan) else mdp.evaluate(table)
        num_actions, num_states = model.rewards.shape
        states, actions = model.labels or (range(num_states), range(num_actions))
        rows, visits = [], fit_of(model).visits
        for state, action in enumerate((table if table.ndim == 1 else table.argmax(1)).tolist()):
            name = None if action == NO_ACTION else actions[action]
            value = float(values[state]) + 0.0  # This turns −0.0 into 0.0.
            counted = {} if visits is None else {"rows": int(visits[action, state])}
            rows.append({"state": states[state], "action": name, "value": value, **counted})
        return rows, TablePolicy.of(table, num_actions, labels=model.labels, spaces=model.spaces)

    def _in_world(self, model: Any, wrapper: Any, discount: float) -> tuple[_Rows, Any]:
        """A row for each seed, and the best seed's policy."""
        from vemodels.environments import with_memory
        from vemodels.planners.planned import plan_with

        task = None
        if self.env is not None:
            task = stages.tasks.named(self.env, discount, self.hide)
            if wrapper:
                wrapper.spaces.check_same(task.spaces, "model")
                task = stages.tasks.open_task(with_memory(task, wrapper.memory)[0])
            task = stages.tasks.with_vectors(task)
            model.spaces.check_same(task.spaces, "model")
        kind = parts.entry_of_model(model).models[0]
        suits_dqn = task and kind == "neural" and not model.spaces.bounds
        usual = "dqn" if suits_dqn else parts.usual_planner(self, kind)
        planner = parts.choose("planner", self.with_defaults(planner=usual), kind, task)
        plan, rows, agents = partial(plan_with, planner.found, model), [], []
        score = partial(stages.tasks.score, max_episode_steps=self.max_episode_steps)
        with progress_bars("steps") as (steps,):
            for seed in range(self.first_seed, self.first_seed + self.seeds):
                planned = plan(task=task, data=None, discount=discount, seed=seed, progress=steps)
                if self.save and not isinstance(planned.agent, vemodels.Policy):
                    raise InputError(f"{planner.name} gave no policy that --save could store.")
                row = {"env": self.env} if task else {}
                rows.append({**row, "planner": planner.name, "seed": seed, **planned.columns})
                if isinstance(planned.agent, vemodels.Policy):
                    rows[-1] |= _support_counts(model, planned.agent, seed)
                if planned.value is not None:
                    rows[-1]["value"] = planned.value
                elif task and planned.agent:
                    played = score(task, planned.agent, seed=seed, progress=steps)
                    rows[-1] |= {"value": played.mean_return, **stages.tasks.cap_columns(played)}
                agents.append(planned.acting_in(task.spaces if task else None))
        # Without the task, a higher predicted value proves nothing, so the first policy is kept.
        # Nor does a higher value under the task's old reward.
        values = [0 if self.reward else row.get("value", 0) for row in rows]
        return rows, agents[values.index(max(values))]


def _support_counts(model: Any, agent: Any, seed: int) -> dict[str, int]:
    """Count the log's rows that took the policy's action near each of some logged states."""
    from vemodels.models.fitted import fit_of
    from vemodels.policies import sampled_actions

    if isinstance(model, vemodels.NeuralModel) and fit_of(model).coverage is None:
        return {}  # A file of format version 1 has no logged states.
    world = getattr(model, "world", model)
    is_comparable = not (world.has("encode") or world.spaces.has_images)
    if not (is_comparable and world.coverage and world.coverage.support):
        return {}
    states = world.coverage.states[:_STATES_COUNTED]
    rows = world.coverage.support.rows(states, sampled_actions(agent, states, seed))
    return {"median_rows": int(median(rows.tolist())), "fewest_rows": int(rows.min())}
