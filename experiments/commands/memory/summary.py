"""What `memory` tells a person."""

import pandas as pd

from vemodels.experiments.commands.memory import from_log, optimum
from vemodels.experiments.experiment import Summary
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import groups, interval, over_seeds, paired_difference

_TRY_POLISH = "No memory is near optimal. Try --polish, which also trains the memory on the return."
_TRY_MORE = (
    "No memory is near optimal, even polished. Try more --memory-states, or more --restarts."
)


def summarise(results: Results) -> Summary:
    if from_log.is_of_log(results):
        return from_log.summarise(results)
    table = results.table
    others = results.varying(beyond=("objective", "memory_states"))
    objectives = list(table["objective"].unique())
    lines = []
    for key, rows in groups(table, others):
        memoryless = rows["objective"] == "none"
        sized = rows if memoryless.all() else rows[~memoryless]
        for size, alike in groups(sized, ["memory_states"]):
            shown = pd.concat([alike, rows[memoryless]]) if not memoryless.all() else alike
            line = key | size
            line |= {o: interval(shown["value"][shown["objective"] == o]) for o in objectives}
            for rival in ("ld", "return"):
                if {"gvd", rival} <= set(objectives):
                    line[f"gvd − {rival}"] = paired_difference(alike, "objective", "gvd", rival)
            lines.append(line | {"belief-optimal": optimum.describe(alike)})
    meaning = f"These are exact discounted returns from the start, {over_seeds(table)}."
    return Summary(pd.DataFrame(lines), (meaning, *optimum.caveats(table), *_suggestions(results)))


def _suggestions(results: Results) -> list[str]:
    table, settings, found = results.table, results.varying(beyond=("env",)), []
    for _, rows in groups(table[table["objective"] != "none"], ["env"]):
        best = max(alike["value"].mean() for _, alike in groups(rows, settings))
        if rows["optimal_value"].mean() - best > optimum.negligible(rows):
            found.append(_TRY_MORE if "polish" in rows and rows["polish"].any() else _TRY_POLISH)
    return sorted(set(found))
