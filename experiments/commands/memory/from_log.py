"""`memory LOG`: learn a machine from samples, test it on other episodes, and save it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vemodels._support.progress import Progress
from vemodels.errors import InputError
from vemodels.experiments.commands.memory.settings import LOG_DEFAULTS, LearnMemory
from vemodels.experiments.experiment import Outcome, Summary
from vemodels.experiments.results import findings
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import groups
from vemodels.markov.memory_search import check_learnable, learn_memory_from_log
from vemodels.markov.test import MarkovTest
from vemodels.storage import archive
from vemodels.tabular.pomdp import Memory

_NEARLY_AS_GOOD = 0.01  # Of the variance.


def resolve(cell: LearnMemory) -> LearnMemory:
    if cell.objective != "gvd" or cell.protocol == "paper":
        raise InputError(
            "From a log, `memory` minimises the sampled discrepancy. Other objectives and "
            "protocols need a task with an exact table."
        )
    cell = cell.without_unused().with_defaults(**LOG_DEFAULTS)
    check_learnable(cell.log()[0], cell.memory_states, cell.restarts or 1)
    return cell


def measure(cell: Any, progress: Progress) -> Outcome:
    data, about = cell.log()
    memory, remembered, memoryless = learn_memory_from_log(
        data,
        cell.memory_states,
        steps=cell.memory_steps,
        learning_rate=cell.memory_learning_rate,
        restarts=cell.restarts,
        seed=cell.seed,
        progress=progress,
    )
    without = findings.columns_of(memoryless)
    beside = {f"memoryless_{name}": without[name] for name in ("p_value", *findings.OUTCOMES)}
    details = findings.details_of(remembered) | {
        "memoryless": [without, findings.details_of(memoryless)],
        "moves": memory.updates.argmax(-1),
        "labels": memory.labels,
        "log": about,
    }
    return Outcome(findings.columns_of(remembered) | beside, details, model=memory)


def is_of_log(results: Results) -> bool:
    kinds = {"moves" in details for details in results.details}
    if len(kinds) > 1:
        raise InputError("A log and a task cannot share a summary. Sweep them separately.")
    return True in kinds


def summarise(results: Results) -> Summary:
    lines, remarks = [], []
    for key, rows in groups(results.table, results.varying(beyond=("memory_states",))):
        best, tests = _best(results, rows), tests_of(results, rows)
        lines += [key | findings.line_of(*each) for each in tests.items()]
        remarks += results.details[best]["log"]
        name = _memory_name(results, best)
        remarks.append(f"The smallest memory that does about as well as any has {name}.")
        remarks.append(f"On held-out episodes: {findings.in_words(tests[name])}")
    remarks.append(
        "A gain is the share of variance that history still explains (95% interval). A memory can "
        "leave some gain and still be enough to plan with: check with `improve LOG --memory FILE`."
    )
    return Summary(pd.DataFrame(lines), tuple(remarks))


def save(results: Results, path: Path) -> str:
    best = _best(results, results.table)
    details, size = results.details[best], results.rows[best]["memory_states"]
    archive.save(Memory(np.eye(size)[details["moves"]], labels=details["labels"]), path)
    return f"Saved the memory with {_memory_name(results, best)} in {path}."


def _best(results: Results, rows: pd.DataFrame) -> int:
    """The row of the smallest memory that does about as well as any. Each seed holds out different
    episodes, so each row is measured against its own memoryless test."""
    left = sum(
        rows[name].clip(0) - rows[f"memoryless_{name}"].clip(0) for name in findings.OUTCOMES
    )
    ranked = rows.assign(left=left).query(f"left <= left.min() + {_NEARLY_AS_GOOD}")
    return ranked.sort_values(["memory_states", "left"]).index[0]


def tests_of(results: Results, rows: pd.DataFrame) -> dict[str, MarkovTest]:
    """No memory and each size, on the episodes that the best row held out."""
    best = _best(results, rows)
    tests = {"none": findings.restored(*results.details[best]["memoryless"])}
    for index in rows.index[rows["seed"] == rows["seed"][best]]:
        name = _memory_name(results, index)
        tests[name] = findings.restored(results.rows[index], results.details[index])
    return tests


def _memory_name(results: Results, index: int) -> str:
    row = results.rows[index]
    seed = f", seed {row['seed']}" * (len(results.settings["seed"]) > 1)
    return f"{row['memory_states']} state{'s' * (row['memory_states'] > 1)}{seed}"
