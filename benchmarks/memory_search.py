"""LD, GVD and the return alone on fresh seeds, each at the best settings of its tuning runs.

    python benchmarks/memory_search.py

Settings are chosen once for all the tasks, and once for each task, from the stored rows of the
presets memory-tuning-…. It adds the runs that docs/results/memory-search/ lacks. About 10 minutes.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from vemodels.experiments import Results, sweep

STORED = Path(__file__).parents[1] / "docs" / "results"
ROWS, SEEDS, STATES = STORED / "memory-search" / "rows.jsonl", 10, 4
# Each objective's presets, and the settings that they vary.
SEARCHES = {
    "ld": ("ld lambdas", "memory_learning_rate lambdas action_values"),
    "gvd": ("gvd", "memory_learning_rate reward_weight min_discount"),
    "return": ("return", "polish_learning_rate"),
}


def chosen() -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    """Each objective, task and kind of tuning, with the settings of the highest mean score."""
    for objective, (presets, varied) in SEARCHES.items():
        tables = (Results.load(STORED / f"memory-tuning-{x}").table for x in presets.split())
        scores = pd.concat(tables).pivot_table("normalized", varied.split(), "env")
        settings, shared = scores.index.to_frame().to_dict("records"), scores.mean(axis=1)
        for env in scores:
            # Many settings solve an easy task. The one that does best overall breaks that tie.
            own = scores[env].round(4) + 1e-5 * shared
            for tuning, best in ("shared", shared), ("for each task", own):
                yield objective, env, tuning, settings[best.argmax()]


def run() -> None:
    ROWS.parent.mkdir(exist_ok=True)
    ROWS.touch()
    for objective, env, tuning, settings in chosen():
        case = {"objective": objective, "env": env, "settings": json.dumps(settings)}
        stored = map(json.loads, ROWS.read_text().splitlines())
        same = [row for row in stored if case.items() <= row.items()]
        if any(row["tuning"] == tuning for row in same):
            continue
        grid = {"env": env, "objective": objective, "memory_states": STATES, "seeds": SEEDS}
        rows = same or sweep("memory", **grid, **settings).rows
        with ROWS.open("a") as file:
            for row in rows:
                kept = {name: row[name] for name in ("seed", "value", "normalized")}
                print(json.dumps(case | {"tuning": tuning} | kept), file=file)
        print(objective, env, tuning, settings, flush=True)


if __name__ == "__main__":
    run()
