"""`vemodels evaluate`: what a policy earns, beside random actions or the policy of a log."""

import inspect
from dataclasses import dataclass
from math import isnan
from pathlib import Path
from typing import Any

import vemodels
from vemodels import planners
from vemodels._support import registry
from vemodels.errors import InputError
from vemodels.experiments import options, stages
from vemodels.experiments.frame import Report, Tool, progress_bars, short
from vemodels.experiments.settings import count, option, positional

_UNIFORM = "uniformly random"


@dataclass(frozen=True, kw_only=True)
class Evaluate(options.LogFlags, Tool):
    """Evaluate a policy. In a task, run it for whole episodes and compare it with random actions.
    On a log, estimate its value and compare it with the logging policy's."""

    usual_flags = "episodes discount columns"

    policy: str = positional(
        "A file that --keep, --save or `vemodels.save` wrote, or your own policy as file.py:object."
    )
    env: str = positional(f"The task, named as for `run`. {options.OR_A_LOG}")
    episodes: int | None = count("The number of episodes to run in a task. The default is 100.")
    max_episode_steps: int | None = options.max_episode_steps()
    discount: float | None = option(
        "The discount factor. The default is the task's own, or 0.99 for a log."
    )
    flatten: bool = option(
        "In a task, give your function each observation as an index or a flat vector. With "
        "--no-flatten, it gets the task's own, such as a dict.",
        default=True,
    )
    first_seed: int = count("The random seed of the episodes.", default=0, least=0)
    code: Path | None = options.code()
    reward: str | None = option(
        "The function that `plan --reward` was given, for a policy that looks ahead with it. The "
        "score is still in the rewards of the task or the log."
    )
    hide: tuple[int, ...] | None = options.hide()
    json: bool = options.json()

    def execute(self, report: Report) -> None:
        stages.logs.check_flags(self.env, self, self.hide)
        if (is_log := stages.logs.is_log(self.env)) and not self.flatten:
            raise InputError("--no-flatten is for a task. A log has only one form of each state.")
        evaluate = self._on_log if is_log else self._in_task
        evaluate(_policy(self.policy, self.reward), report)

    def _in_task(self, policy: Any, report: Report) -> None:
        from vemodels.data.spaces import is_bounded
        from vemodels.experiments.summaries.statistics import Interval

        task = stages.tasks.named(self.env, self.discount, self.hide)
        with progress_bars("episodes") as (progress,):
            how = {"seed": self.first_seed, "progress": progress}
            how["max_episode_steps"] = self.max_episode_steps
            played = stages.tasks.score(task, policy, self.episodes, flatten=self.flatten, **how)
            scores = {self.policy: played}
            if is_bounded(task.spaces):
                scores[_UNIFORM] = stages.tasks.score_random(task, self.episodes, **how)
        row = {
            "env": self.env,
            "episodes": len(played.returns),
            "mean_return": played.mean_return,
            "interval": None if isnan(played.interval) else played.interval,
            "discounted_value": played.discounted_value,
            "uniform_return": scores[_UNIFORM].mean_return if _UNIFORM in scores else None,
            **stages.tasks.cap_columns(played),
        }
        report.rows([row])
        lines = []
        for name, each in scores.items():
            line = {"policy": name, "mean return": Interval(each.mean_return, each.interval)}
            line["discounted value"] = f"{each.discounted_value:.5g}"
            lines.append(line | stages.tasks.cap_columns(each))
        report.table(lines)
        count = " or ".join(dict.fromkeys(f"{len(each.returns):,}" for each in scores.values()))
        about = f"These are means of {count} episodes, with 95% intervals."
        report.say("", f"{about} The discount is {task.discount:g}.")

    def _on_log(self, policy: Any, report: Report) -> None:
        from vemodels.experiments.summaries import improve as words
        from vemodels.planners.improvement.evaluation import MOST_UNSUPPORTED

        with words.without_repeats(self.json):
            log = stages.logs.open_discrete_log(self.env, self, self.discount)
            found = planners.evaluate_on_log(log.data, policy, seed=self.first_seed)
        tested, details = words.checked(found)
        values = {k: x for k, x in vars(found).items() if k not in ("failed_checks", "markov")}
        row = {"log": self.env, "discount": log.data.discount, **values, **tested}
        report.explain(*log.describe(), "")
        report.rows([row])
        shown = ["logged_value", "held_out_value", "low", "high", "unsupported_share"]
        shown += [] if found.weighted_value is None else ["weighted_value"]
        report.table([{name: short(row[name]) for name in shown}])
        if found.held_out_value is None:
            verdict = (
                f"The log cannot score this policy. At {found.unsupported_share:.0%} of its steps, "
                "the log has not tried its action in similar states, and the limit is "
                f"{MOST_UNSUPPORTED:.0%}."
            )
        else:
            verdict = (
                f"{words.comparison('The policy', row, details['failed'])} If the policy was made "
                "from this log, this estimate is too high, so score it on other episodes."
            )
        report.say("", verdict, *details["advice"], *words.assumptions(details))


def _policy(name: str, reward: str | None) -> Any:
    """Load a `Policy` or a function of the observation. A factory with no arguments is called."""
    function = None if reward is None else registry.load(reward)
    found = registry.load(name) if registry.is_users(name) else vemodels.load(name, reward=function)
    if callable(found):
        parameters = inspect.signature(found).parameters.values()
        found = found if any(each.default is each.empty for each in parameters) else found()
    if not (isinstance(found, vemodels.Policy) or callable(found)):
        raise InputError(
            f"{name} is a {type(found).__name__}, not a policy. To get a policy from a model, "
            "run `vemodels plan MODEL --save POLICY`."
        )
    return found
