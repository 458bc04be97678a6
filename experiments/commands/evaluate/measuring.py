"""`evaluate`: what a policy earns, beside random actions or the policy that made a log."""

import inspect
import sys
from contextlib import redirect_stdout
from math import isnan
from typing import Any

from vemodels._support import registry
from vemodels.environments import catalog
from vemodels.environments.evaluation import evaluate
from vemodels.errors import InputError
from vemodels.experiments.cli import display
from vemodels.experiments.commands.evaluate.settings import Evaluate
from vemodels.experiments.results.statistics import Interval
from vemodels.experiments.stages.log_or_task import is_log
from vemodels.experiments.stages.scores import score
from vemodels.experiments.stages.shared_sources import with_hidden
from vemodels.interfaces import Policy
from vemodels.policies import UniformPolicy
from vemodels.storage.archive import load


def evaluate_and_report(settings: Evaluate) -> None:
    with redirect_stdout(sys.stderr):
        registry.run(settings.code)
    if is_log(settings.env):
        from vemodels.experiments.commands.evaluate.on_log import report_on_log

        report_on_log(settings, _policy(settings.policy))
        return
    settings.refuse_log_flags(settings.env)
    count, seed = settings.episodes, settings.first_seed
    with redirect_stdout(sys.stderr), display.progress_bars("episodes") as (episodes,):
        policy = _policy(settings.policy)
        task = with_hidden(catalog.open_named(settings.env, settings.discount), settings.hide)
        played = score(task, policy, count, seed=seed, progress=episodes)
        floor = UniformPolicy(spaces=task.spaces)
        uniform = evaluate(task, floor, count, seed=seed, progress=episodes)
    row = {
        "env": settings.env,
        "episodes": settings.episodes,
        "mean_return": played.mean_return,
        "interval": None if isnan(played.interval) else played.interval,
        "discounted_value": played.discounted_value,
        "uniform_return": uniform.mean_return,
    }
    if settings.json:
        display.print_json([row])
        return
    lines: list[dict[str, Any]] = []
    for name, each in (settings.policy, played), ("uniformly random", uniform):
        mean, discounted = Interval(each.mean_return, each.interval), f"{each.discounted_value:.5g}"
        lines.append({"policy": name, "mean return": mean, "discounted value": discounted})
    display.print_table(lines)
    about = f"These are means of {count:,} episodes, with 95% intervals."
    print(f"\n{about} The discount is {task.discount:g}.")


def _policy(name: str) -> Any:
    """Load a `Policy` or a function of the observation. A factory with no arguments is called."""
    with redirect_stdout(sys.stderr):
        found = registry.load(name) if registry.is_users(name) else load(name)
    if callable(found):
        parameters = inspect.signature(found).parameters.values()
        found = found if any(each.default is each.empty for each in parameters) else found()
    if not (isinstance(found, Policy) or callable(found)):
        raise InputError(
            f"{name} is a {type(found).__name__}, not a policy. To get a policy from a model, "
            "run `vemodels plan MODEL --save POLICY`."
        )
    return found
