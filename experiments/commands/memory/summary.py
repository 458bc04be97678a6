"""What `memory` tells a person."""

import pandas as pd

from vemodels.experiments.commands.memory import from_log, optimum
from vemodels.experiments.experiment import Summary
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import about_seeds, groups, interval, paired_difference

_POLISH = "The best return is far off. Try --polish, which also ascends the return in the memory."
_MORE = "Even polished, the best return is far off. Try more --memory-states, or more --restarts."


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
    over = about_seeds(table, "the mean and 95% interval")
    remarks = [f"The exact discounted return from the start: {over}.", *optimum.caveats(table)]
    return Summary(pd.DataFrame(lines), (*remarks, *_suggestions(results)))


def _suggestions(results: Results) -> list[str]:
    """What to try on a task where no memory came near the optimum."""
    table, found = results.table, []
    for _, rows in groups(table[table["objective"] != "none"], ["env"]):
        settings = results.varying(beyond=("env",))
        best = max(alike["value"].mean() for _, alike in groups(rows, settings))
        if rows["optimal_value"].mean() - best > optimum.negligible(rows):
            found.append(_MORE if "polish" in rows and rows["polish"].any() else _POLISH)
    return sorted(set(found))
