"""What `memory` tells a person."""

import numpy as np
import pandas as pd

from vemodels.errors import InputError
from vemodels.experiments.results import Results, Summary
from vemodels.experiments.summaries import findings
from vemodels.experiments.summaries.statistics import (
    groups,
    interval,
    over_seeds,
    paired_difference,
)
from vemodels.markov.test import MarkovTest

_TIGHT = 0.01
_NEGLIGIBLE = 0.02
_NEARLY_AS_GOOD = 0.01  # Of the variance.
_POLISH = "No memory is near optimal. Try --polish, which also trains the memory on the return."
_MORE = "No memory is near optimal, even polished. Try more --memory-states, or more --restarts."


def summarise(results: Results) -> Summary:
    if is_of_log(results):
        return _of_log(results)
    table = results.table
    objectives = list(table["objective"].unique())
    pairs = [("gvd", "ld"), ("gvd", "return")]
    if results.baseline:
        pairs = [(each, results.baseline) for each in objectives if each != results.baseline]
    lines = []
    for key, rows in groups(table, results.varying(beyond=("objective", "memory_states"))):
        memoryless = rows["objective"] == "none"
        sized = rows if memoryless.all() else rows[~memoryless]
        for size, alike in groups(sized, ["memory_states"]):
            shown = pd.concat([alike, rows[memoryless]]) if not memoryless.all() else alike
            line = key | size
            line |= {o: interval(shown["value"][shown["objective"] == o]) for o in objectives}
            for pair in filter(set(objectives).issuperset, pairs):
                line[" − ".join(pair)] = paired_difference(shown, "objective", *pair)
            lines.append(line | {"belief-optimal": describe_optimum(alike)})
    meaning = f"These are exact discounted returns from the start, {over_seeds(table)}."
    return Summary(pd.DataFrame(lines), (meaning, *caveats(table), *_suggestions(results)))


def _suggestions(results: Results) -> list[str]:
    table, settings, found = results.table, results.varying(beyond=("env",)), []
    for _, rows in groups(table[table["objective"] != "none"], ["env"]):
        best = max(alike["value"].mean() for _, alike in groups(rows, settings))
        if rows["optimal_value"].mean() - best > negligible(rows):
            found.append(_MORE if "polish" in rows and rows["polish"].any() else _POLISH)
    return sorted(set(found))


def describe_optimum(rows: pd.DataFrame) -> str:
    """The best return's bounds, such as "2.008 to 2.017". Version 0.1 has only the lower."""
    lower = f"{rows['optimal_value'].mean():.4g}"
    if "belief_upper" not in rows:
        return f"at least {lower}"
    upper = f"{rows['belief_upper'].mean():.4g}"
    return lower if lower == upper else f"{lower} to {upper}"


def is_loose(rows: pd.DataFrame) -> bool:
    """Whether the bounds are known to lie more than 1% apart."""
    lower = rows["optimal_value"]
    return bool((rows.get("belief_upper", lower) - lower > _TIGHT * lower.abs() + 1e-9).any())


def caveats(rows: pd.DataFrame) -> list[str]:
    if not is_loose(rows) and not (rows["normalized"].astype(float) > 1).any():
        return []
    return [
        "The best return is known only within bounds. Scores and regrets are measured from the "
        "lower bound, so a score can exceed 1."
    ]


def negligible(rows: pd.DataFrame) -> float:
    """A negligible loss of return: 2% of the optimum, or of its gain over random actions.

    The gain alone would allow too much where random actions are ruinous, as on Tiger.
    """
    optimal = rows["optimal_value"].mean()
    lead = max(optimal - rows["random_value"].mean(), 0)
    return _NEGLIGIBLE * float(np.clip(abs(optimal), lead / 200, lead)) + 1e-9


def is_of_log(results: Results) -> bool:
    kinds = {"moves" in details for details in results.details}
    if len(kinds) > 1:
        raise InputError("A log and a task cannot share a summary. Sweep them separately.")
    return True in kinds


def _of_log(results: Results) -> Summary:
    lines, remarks = [], []
    for key, rows in groups(results.table, results.varying(beyond=("memory_states",))):
        best, tests = best_row(results, rows), tests_of(results, rows)
        lines += [key | findings.line_of(*each) for each in tests.items()]
        remarks += results.details[best]["log"]
        name = memory_name(results, best)
        remarks.append(f"The smallest memory that does about as well as any has {name}.")
        remarks.append(f"On held-out episodes: {findings.in_words(tests[name])}")
    remarks.append(
        "A gain is the share of variance that history still explains (95% interval). A memory can "
        "leave some gain and still be enough to plan with: check with `improve LOG --memory FILE`."
    )
    return Summary(pd.DataFrame(lines), tuple(remarks))


def best_row(results: Results, rows: pd.DataFrame) -> int:
    """The row of the smallest memory that does about as well as any. Each seed holds out different
    episodes, so each row is measured against its own memoryless test."""
    left = sum(rows[x].clip(0) - rows[f"memoryless_{x}"].clip(0) for x in findings.OUTCOMES)
    ranked = rows.assign(left=left).query(f"left <= left.min() + {_NEARLY_AS_GOOD}")
    return ranked.sort_values(["memory_states", "left"]).index[0]


def tests_of(results: Results, rows: pd.DataFrame) -> dict[str, MarkovTest]:
    """No memory and each size, on the episodes that the best row held out."""
    best = best_row(results, rows)
    tests = {"none": findings.restored(*results.details[best]["memoryless"])}
    for index in rows.index[rows["seed"] == rows["seed"][best]]:
        name = memory_name(results, index)
        tests[name] = findings.restored(results.rows[index], results.details[index])
    return tests


def memory_name(results: Results, index: int) -> str:
    row = results.rows[index]
    seed = f", seed {row['seed']}" * (len(results.settings["seed"]) > 1)
    return f"{row['memory_states']} state{'s' * (row['memory_states'] > 1)}{seed}"
