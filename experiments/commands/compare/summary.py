"""What `compare` tells a person: whether the memory, the planner or the model loses most."""

from typing import Any

import pandas as pd

from vemodels.experiments.commands.compare import advising
from vemodels.experiments.commands.memory import optimum
from vemodels.experiments.experiment import Summary
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import groups, interval, over_seeds

_REGRETS = ("memory_regret", "planner_regret", "model_regret")
_MEASURES = ("value", *_REGRETS, "memory_part", "model_part")
_UNSPLIT = "improve the memory or the planner"
_EXPLAINED = {
    "improve the memory": "A memory_part of 0 does not prove that the memory is enough: random "
    "actions can hide what it forgets.",
    "change the planner": "A better policy exists for the same memory. Where observations hide "
    "the state, `vemodels memory` finds it by gradient ascent on the return.",
    _UNSPLIT: "These rows are from version 0.1, whose memory_regret includes the planner's. Run "
    "them again to separate the two.",
}


def advice(rows: pd.DataFrame) -> str:
    """Advise from the lost return, since a useless memory can have the lower discrepancy."""
    memory, planner, model = rows.reindex(columns=_REGRETS).mean()
    is_split = "planner_regret" in rows
    if not is_split:
        memory, planner = 0.0, memory
    if memory + planner + model <= optimum.negligible(rows):
        return "near optimal"
    # Where the model's plan beats the full-rank one, the planner loses only what is left.
    planner += min(model, 0)
    if model > max(memory, planner):
        return "raise the rank"
    if memory >= planner:
        return "improve the memory"
    if not is_split and not rows["fully_observed"].all():
        return _UNSPLIT
    from_scarce_data = (rows["true_model_value"] - rows["empirical_value"]).mean()
    return "collect more data" if from_scarce_data >= planner / 2 else "change the planner"


def summarise(results: Results) -> Summary:
    if advising.is_stepped(results):
        return advising.summarise(results)
    table = results.table
    by, measures = results.varying() or ["rank"], [name for name in _MEASURES if name in table]
    lines: list[dict[str, Any]] = [
        key | {name: interval(rows[name]) for name in measures} | {"advice": advice(rows)}
        for key, rows in groups(table, by)
    ]
    given = dict.fromkeys(line["advice"] for line in lines)
    remarks = [
        f"value is the exact discounted return from the start, {over_seeds(table)}.",
        "The regrets are the return that the memory, the planner and the model each lose.",
        "memory_part and model_part split the discrepancy between predicted and true values.",
        *optimum.caveats(table),
        *(_EXPLAINED[each] for each in given if each in _EXPLAINED),
    ]
    if len(given) == 1:
        remarks.append(f"Advice: {lines[0]['advice']}.")
    return Summary(pd.DataFrame(lines), tuple(remarks))
