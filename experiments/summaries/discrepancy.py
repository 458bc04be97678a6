"""What `discrepancy` tells a person."""

import shlex
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from vemodels.experiments.catalog import NO_MEMORY
from vemodels.experiments.options import LogFlags
from vemodels.experiments.results import Results, Summary, subset
from vemodels.experiments.summaries import findings
from vemodels.experiments.summaries.statistics import groups, interval
from vemodels.markov.test import MarkovTest

_GAIN = "A gain is the share of variance that history explains on held-out episodes (95% interval)."
_NEXT = "To learn a memory together with a model and a policy, run:"
LABELS = {"ld": "LD", "sr_gvd": "SR-GVD", "gvd": "GVD", "reward_gvd": "reward GVD"}
_OBSERVATIONS_NAMED = 4


def summarise(results: Results) -> Summary:
    exact = _closed_form(closed) if (closed := exact_rows(results)) else None
    lines, remarks, commands = [], [], []
    for key, rows in sampled_slices(results):
        tests = tests_of(results, rows)
        if key:
            remarks.append(", ".join(map(str, key.values())) + ":")
        lines += [key | findings.line_of(*each) for each in tests.items()]
        remarks += [*results.details[rows.index[0]]["log"], *_remarks(tests)]
        if min(tests.values(), key=lambda test: test.size).verdict == "history matters":
            commands += [_next_command(row) for row in results.rows if key.items() <= row.items()]
    commands += [_next_command(row) for row in results.rows if any(map(row.get, LABELS))]
    advice = [_NEXT, *dict.fromkeys(commands)] if commands else []
    if exact and not lines:
        return exact._replace(remarks=(*exact.remarks, *advice))
    remarks.append(_GAIN)
    if (seeds := len(results.settings["seed"])) > 1:
        remarks.append(f"Each line shows the median of {seeds} seeds.")
    if exact:
        remarks += ["", "In closed form, with no memory:"]
        for row in exact.table.to_dict("records"):
            remarks.append(", ".join(f"{name} {value}" for name, value in row.items()) + ".")
        remarks += exact.remarks
    return Summary(pd.DataFrame(lines), (*remarks, *advice))


def _next_command(row: Mapping[str, Any]) -> str:
    is_log = row.get("discount") is None
    words = ["YOUR_TASK", "--data", row["env"]] if is_log else [row["env"]]
    for name in filter(row.get, ["hide", *(each.name for each in fields(LogFlags))]):
        values = [] if row[name] is True else np.ravel(row[name]).tolist()
        words += [f"--{name.replace('_', '-')}", *map(str, values)]
    return f"  vemodels learn {shlex.join(words)} --memory gru --save policy.npz"


def exact_rows(results: Results) -> Results | None:
    """The rows with a closed form, which is the same whatever was sampled beside it."""
    sampling = "memory", "transitions"
    settings = [name for name in results.settings if name not in sampling]
    rows = [(index, row) for index, row in enumerate(results.rows) if row.get("gvd") is not None]
    kept = {repr([row[name] for name in settings]): index for index, row in rows}
    return subset(results, kept.values(), without=sampling) if kept else None


def sampled_slices(results: Results) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """The settings and the rows of each task or log that was tested on samples."""
    table = results.table[["places" in details for details in results.details]]
    return groups(table, results.varying(beyond=("memory",))) if len(table) else []


def tests_of(results: Results, rows: pd.DataFrame) -> dict[str, MarkovTest]:
    """For each memory, the test of its median seed."""
    tests = {}
    for key, seeds in groups(rows, ["memory"]):
        ranked = seeds.sort_values(["p_value", "history_gain"], ascending=[False, True]).index
        middle = ranked[len(ranked) // 2]
        tests[key["memory"]] = findings.restored(results.rows[middle], results.details[middle])
    return tests


def _remarks(tests: dict[str, MarkovTest]) -> list[str]:
    by_size = sorted(tests, key=lambda memory: (tests[memory].size, memory != NO_MEMORY))
    first = by_size[0]
    name = "no memory" if first == NO_MEMORY else first
    remarks = [f"With {name}: {findings.in_words(tests[first])}"]
    remarks += [f"  {line}" for line in findings.where(tests[first])]
    clean, nearly = (
        next((memory for memory in by_size if tests[memory].verdict == verdict), None)
        for verdict in ("nothing found", "little is left")
    )
    if len(tests) > 1:
        if nearly and (clean is None or tests[nearly].size < tests[clean].size):
            remarks.append(f"The smallest memory that is nearly Markov is {nearly}.")
        if clean:
            remarks.append(f"The smallest memory that passes the test is {clean}.")
        if (best := clean or nearly) is None:
            remarks.append("None of these memories is shown to be enough.")
        elif best != first:
            remarks.append(f"  {findings.in_words(tests[best])}")
    elif tests[first].verdict == "history matters":
        count = min(tests[first].reach or 3, 7) + 1
        learn = "" if tests[first].p_value is None else ", or learn one with `memory LOG`"
        remarks.append(f"Next, try --memory none last-action frames,count={count}{learn}.")
    return remarks


def shares(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Each observation's share of each squared discrepancy that is not 0, over `rows`."""
    details = [results.details[index] for index in rows.index if results.details[index]]
    if not details:
        return pd.DataFrame()
    squares = {name: np.sum([d["squares"][name] for d in details], 0) for name in LABELS}
    found = {name: terms / terms.sum() for name, terms in squares.items() if terms.any()}
    return pd.DataFrame(found, index=details[0]["observations"])


def _closed_form(results: Results) -> Summary:
    lines, remarks = [], []
    for key, rows in groups(results.table, results.varying() or ["env"]):
        lines.append(key | {name: interval(rows[name]) for name in LABELS})
        where = ", ".join(map(str, key.values()))
        if not rows[list(LABELS)].any(axis=None):
            uniform = (rows["policy"].str.lower() == "uniform").all()
            caveat = " The uniform policy can hide one: try --policy random." * int(uniform)
            remarks.append(f"{where}: there is no discrepancy under this policy.{caveat}")
            continue
        remarks.append(f"{where}: the observations are not Markov.")
        for name, share in shares(results, rows).items():
            largest = share[share >= 0.005].nlargest(_OBSERVATIONS_NAMED)
            carriers = ", ".join(f"{seen} ({part:.0%})" for seen, part in largest.items())
            remarks.append(f"  {LABELS[name]} comes from {carriers or 'many observations'}.")
    return Summary(pd.DataFrame(lines), tuple(remarks))
