"""What `compare` tells a person: whether the memory, the planner or the model loses most.

Exact returns split the loss among them. In a task that is only stepped, the returns of several
memories and models show which one to enlarge.
"""

from typing import Any

import pandas as pd

from vemodels.assessment.findings import has_forgotten
from vemodels.errors import InputError
from vemodels.experiments.figures import style
from vemodels.experiments.results import Results, Summary
from vemodels.experiments.summaries.memory import caveats, negligible
from vemodels.experiments.summaries.statistics import groups, interval, over_seeds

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

MEMORY, MODEL, NEITHER = "enlarge the memory", "enlarge the model", "enlarge neither"
_SHOWN = "value", "history_gain", "reward_gain", "value_error", "trivial_value_error"
_NEGLIGIBLE = 0.1  # Of the way from the random policy's return to the best one.
_SLIGHT_ERROR = 0.05


def is_stepped(results: Results) -> bool:
    kinds = {bool(row.get("stepped")) for row in results.rows}
    if len(kinds) > 1:
        raise InputError("Exact and sampled tasks cannot share a summary. Compare them separately.")
    return kinds.pop()


def summarise(results: Results) -> Summary:
    if is_stepped(results):
        return _of_stepped(results)
    table = results.table
    by, measures = results.varying() or ["rank"], [name for name in _MEASURES if name in table]
    lines: list[dict[str, Any]] = [
        key | {name: interval(rows[name]) for name in measures} | {"advice": _exact_advice(rows)}
        for key, rows in groups(table, by)
    ]
    given = dict.fromkeys(line["advice"] for line in lines)
    remarks = [
        f"value is the exact discounted return from the start, {over_seeds(table)}.",
        "The regrets are the return that the memory, the planner and the model each lose.",
        "memory_part and model_part split the discrepancy between predicted and true values.",
        *caveats(table),
        *(_EXPLAINED[each] for each in given if each in _EXPLAINED),
    ]
    if len(given) == 1:
        remarks.append(f"Advice: {lines[0]['advice']}.")
    return Summary(pd.DataFrame(lines), tuple(remarks))


def _exact_advice(rows: pd.DataFrame) -> str:
    """Advise from the lost return, since a useless memory can have the lower discrepancy."""
    memory, planner, model = rows.reindex(columns=_REGRETS).mean()
    is_split = "planner_regret" in rows
    if not is_split:
        memory, planner = 0.0, memory
    if memory + planner + model <= negligible(rows):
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


def _of_stepped(results: Results) -> Summary:
    settings, lines = model_settings(results), []
    remarks = [
        f"value is the return in the real task, {over_seeds(results.table)}.",
        "history_gain and reward_gain are the shares of the next observation's and the reward's "
        "variance that history explains beyond the memory.",
        "value_error is the model's error in predicting values, in standard deviations.",
    ]
    tasks = [name for name in ("env", "hide") if len(results.settings.get(name, ())) > 1]
    for task, table in groups(results.table, tasks):
        combinations = groups(table, ["memory", *settings])
        pairs = pd.DataFrame(_pair(key, rows) for key, rows in combinations)
        pairs["advice"] = stepped_advice(pairs)
        lines += [
            task | key | {name: interval(rows[name]) for name in _SHOWN} | {"advice": advised}
            for (key, rows), advised in zip(combinations, pairs["advice"], strict=True)
        ]
        best = pairs.loc[pairs["value"].idxmax()]
        remarks.append(
            f"Advice{f' for {style.describe(task)}' * bool(task)}: {best['advice']}. The highest "
            f"return is {best['value']:.4g}, with the memory {best['memory']} and {best['model']}."
        )
    return Summary(pd.DataFrame(lines), tuple(remarks))


def _pair(key: dict[str, Any], rows: pd.DataFrame) -> dict[str, Any]:
    """The means of one memory and one model, as `stepped_advice` takes them."""
    rank, model = rows.iloc[0].get("rank"), rows.iloc[0].get("model")
    return rows.mean(numeric_only=True).to_dict() | {
        "memory": key["memory"],
        "model": style.describe({name: key[name] for name in key if name != "memory"}),
        "rank": float("inf" if rank in (None, "full") else rank),
        "is_full_table": rank == "full" and not isinstance(model, str),
    }


def model_settings(results: Results) -> list[str]:
    varying = results.varying(beyond=("env", "hide", "memory"))
    return varying or ["model" if "model" in results.table else "rank"]


def stepped_advice(pairs: pd.DataFrame) -> list[str]:
    """The advice for each row of `pairs`, which holds the means of one memory and one model.

    Returns decide where they can, since an error or a forgotten fact may not matter. A difference
    counts if it is more than a tenth of the best pair's gain over random actions.
    """
    best = pairs.loc[pairs["value"].idxmax()]
    slight = max(_NEGLIGIBLE * abs(best["value"] - best["uniform_value"]), 1e-9)
    forgets = pairs.apply(has_forgotten, axis=1)
    found = []
    for index, own in pairs.iterrows():
        by_memory = pairs["value"][pairs["model"] == own["model"]].max() - own["value"]
        rival = pairs.loc[pairs["value"][pairs["memory"] == own["memory"]].idxmax()]
        by_model = rival["value"] - own["value"]
        is_short = best["value"] - own["value"] > slight
        is_wrong = own["trusted"] < 0.5 and own["value_error"] > _SLIGHT_ERROR
        if by_memory > max(by_model, slight):
            found.append(MEMORY if forgets[index] else "change the memory")
        elif by_model > slight:
            found.append("change the model" if rival["rank"] < own["rank"] else MODEL)
        elif forgets[index] and (is_short or is_wrong or forgets.all()):
            found.append(MEMORY)
        elif is_short or is_wrong:
            found.append("collect more data" if own["is_full_table"] else MODEL)
        else:
            found.append(NEITHER)
    return found
