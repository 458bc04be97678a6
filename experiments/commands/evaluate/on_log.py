"""`evaluate POLICY LOG`: a policy's value as a log estimates it."""

import sys
from contextlib import redirect_stdout
from typing import Any

from vemodels.environments.task import USUAL_DISCOUNT
from vemodels.errors import InputError
from vemodels.experiments.cli import display
from vemodels.experiments.commands.evaluate.settings import Evaluate
from vemodels.experiments.commands.improve.summary import (
    assumptions,
    checked,
    comparison,
    without_repeats,
)
from vemodels.experiments.stages.logs import HIDE_NEEDS_A_TASK
from vemodels.planners.improvement.evaluation import MOST_UNSUPPORTED, evaluate_on_log

_SHOWN = "logged_value", "held_out_value", "low", "high", "unsupported_share"


def report_on_log(settings: Evaluate, policy: Any) -> None:
    if settings.hide:
        raise InputError(HIDE_NEEDS_A_TASK)
    discount = USUAL_DISCOUNT if settings.discount is None else settings.discount
    with redirect_stdout(sys.stderr), without_repeats(settings.json):
        log = settings.open_discrete_log(settings.env, discount)
        found = evaluate_on_log(log.data, policy, seed=settings.first_seed)
    tested, details = checked(found)
    values = {name: x for name, x in vars(found).items() if name not in ("failed_checks", "markov")}
    row = {"log": settings.env, "discount": discount, **values, **tested}
    if settings.json:
        display.tell("\n".join(log.describe()))
        display.print_json([row])
        return
    print(*log.describe(), "", sep="\n")
    shown = [*_SHOWN, *["weighted_value"] * (found.weighted_value is not None)]
    display.print_table([{name: display.short(row[name]) for name in shown}])
    if found.held_out_value is None:
        verdict = (
            f"The log cannot score this policy. At {found.unsupported_share:.0%} of its steps, the "
            "log has not tried its action in similar states, and the limit is "
            f"{MOST_UNSUPPORTED:.0%}."
        )
    else:
        verdict = (
            f"{comparison('The policy', row, details['failed'])} If the policy was made from this "
            "log, this estimate is too high, so score it on other episodes."
        )
    print("", verdict, *details["advice"], *assumptions(details), sep="\n")
