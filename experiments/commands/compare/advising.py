"""What `compare` tells a person about a task that was only stepped: which part to enlarge."""

import pandas as pd

from vemodels.assessment.findings import has_forgotten
from vemodels.errors import InputError
from vemodels.experiments.experiment import Summary
from vemodels.experiments.results import style
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import groups, interval, over_seeds

MEMORY, MODEL, NEITHER = "enlarge the memory", "enlarge the model", "enlarge neither"
_SHOWN = "value", "history_gain", "reward_gain", "value_error", "trivial_value_error"
_NEGLIGIBLE = 0.1  # Of the way from the random policy's return to the best one.
_SLIGHT_ERROR = 0.05


def is_stepped(results: Results) -> bool:
    kinds = {bool(row.get("stepped")) for row in results.rows}
    if len(kinds) > 1:
        raise InputError("Exact and sampled tasks cannot share a summary. Compare them separately.")
    return kinds.pop()


def model_settings(results: Results) -> list[str]:
    varying = results.varying(beyond=("env", "hide", "memory"))
    return varying or ["model" if "model" in results.table else "rank"]


def advice(pairs: pd.DataFrame) -> list[str]:
    """The advice for each row of `pairs`, which holds the means of one memory and one model.

    Returns decide where they can, since an error or a forgotten fact may not matter. A difference
    counts if it is more than a tenth of the best pair's gain over random actions.
    """
    best = pairs.loc[pairs["value"].idxmax()]
    negligible = max(_NEGLIGIBLE * abs(best["value"] - best["uniform_value"]), 1e-9)
    forgets = pairs.apply(has_forgotten, axis=1)
    found = []
    for index, own in pairs.iterrows():
        by_memory = pairs["value"][pairs["model"] == own["model"]].max() - own["value"]
        rival = pairs.loc[pairs["value"][pairs["memory"] == own["memory"]].idxmax()]
        by_model = rival["value"] - own["value"]
        is_short = best["value"] - own["value"] > negligible
        is_wrong = own["trusted"] < 0.5 and own["value_error"] > _SLIGHT_ERROR
        if by_memory > max(by_model, negligible):
            found.append(MEMORY if forgets[index] else "change the memory")
        elif by_model > negligible:
            found.append("change the model" if rival["rank"] < own["rank"] else MODEL)
        elif forgets[index] and (is_short or is_wrong or forgets.all()):
            found.append(MEMORY)
        elif is_short or is_wrong:
            found.append("collect more data" if own["is_full_table"] else MODEL)
        else:
            found.append(NEITHER)
    return found


def _rank_as_number(row: pd.Series) -> float:
    return float("inf" if row.get("rank") in (None, "full") else row["rank"])


def _is_full_table(row: pd.Series) -> bool:
    return row.get("rank") == "full" and not isinstance(row.get("model"), str)


def summarise(results: Results) -> Summary:
    settings, lines = model_settings(results), []
    remarks = [
        f"value is the return in the real task, {over_seeds(results.table)}.",
        "history_gain and reward_gain are the shares of the next observation's and the reward's "
        "variance that history explains beyond the memory.",
        "value_error is the model's error in predicting values, in standard deviations.",
    ]
    tasks = [name for name in ("env", "hide") if len(results.settings.get(name, ())) > 1]
    for task, table in groups(results.table, tasks):
        combinations = list(groups(table, ["memory", *settings]))
        pairs = pd.DataFrame(
            rows.mean(numeric_only=True).to_dict()
            | {"memory": key["memory"], "is_full_table": _is_full_table(rows.iloc[0])}
            | {"rank": _rank_as_number(rows.iloc[0])}
            | {"model": style.describe({name: key[name] for name in settings})}
            for key, rows in combinations
        )
        pairs["advice"] = advice(pairs)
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
