"""In plain words, whether a log supports a change, and where."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pandas as pd

from vemodels.experiments.frame import short
from vemodels.experiments.results import Results, Summary
from vemodels.experiments.summaries import findings
from vemodels.planners.improvement.evaluation import FailedCheck

_SHOWN = (
    "min_visits logged_value held_out_value low high gain_low in_sample_value fell_back "
    "changed_states chosen"
)
_NOTABLE_SHARE = 0.05
_MEANING = (
    "held_out_value comes from episodes that took no part in planning, and low to high is its 95% "
    "interval. in_sample_value comes from the data that made the plan, so do not rely on it."
)
_NOT_RUN = "It was not run, since the rows are not in order, or the episodes are one step long."
_ASSUMED = (
    "These estimates assume that the state is Markov, and that the logged actions depended on "
    "nothing outside it."
)


def checked(found: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns for a result's checks, and the details from which a summary is written."""
    test, failed = found.markov, found.failed_checks
    columns = {
        "p_value": test and test.p_value,
        "history_gain": test and test.history_gain.share,
        "verdict": test and test.verdict,
        "failed_assumptions": len(failed),
    }
    finding = findings.in_words(test) if test else _NOT_RUN
    return columns, {"markov": finding, "failed": list(failed), "advice": list(failed.values())}


def without_repeats(is_json: bool) -> AbstractContextManager[Any]:
    """A summary tells of each failed check, so only JSON needs a note of them."""
    return warnings.catch_warnings(action=None if is_json else "ignore", category=FailedCheck)


def summarise(results: Results) -> Summary:
    rows, details = results.rows, results.details[0]
    names = ["loss", "rank"] * any(row["loss"] for row in rows) + _SHOWN.split()
    if any(row.get("weighted_value") is not None for row in rows):
        names.insert(names.index("gain_low"), "weighted_value")
    rounded = (row | {"fell_back": round(row["fell_back"], 3)} for row in rows)
    table = [{name: short(row[name]) for name in names} for row in rounded]
    chosen = next(row for row in rows if row["chosen"])
    remarks = [verdict(chosen, rows, failed_assumptions(results)), *details.get("advice", ())]
    if chosen.get("unexplored_share", 0) > _NOTABLE_SHARE:
        remarks.append(
            f"At {chosen['unexplored_share']:.0%} of the log's steps, other actions were never or "
            "hardly ever tried in similar states, so no change can be judged there."
        )
    if chosen["fell_back"] > _NOTABLE_SHARE:
        remarks.append(
            f"The log lacks support for {chosen['fell_back']:.0%} of the chosen policy's steps, so "
            "its estimate falls back on the logging policy there."
        )
    return Summary(pd.DataFrame(table, dtype=object), (*remarks, _MEANING, *assumptions(details)))


def failed_assumptions(results: Results) -> Sequence[str]:
    """The results of version 0.2 record only the Markov test's verdict."""
    is_not_markov = results.rows[0].get("verdict") == "history matters"
    return results.details[0].get("failed", ["the state is not Markov"] * is_not_markov)


def assumptions(details: Mapping[str, Any]) -> list[str]:
    finding = details.get("markov")
    return [_ASSUMED, *[f"The Markov test: {finding}"] * bool(finding)]


def comparison(name: str, row: Mapping[str, Any], failed: Sequence[str]) -> str:
    """Compare a policy with the logging policy. No gain is guaranteed if an assumption failed."""
    text = (
        f"{name} has a value of about {row['held_out_value']:.4g} ({row['low']:.4g} to "
        f"{row['high']:.4g}), against the logging policy's {row['logged_value']:.4g}."
    )
    if row.get("weighted_value") is not None:
        text += f" Weighted by the logged propensities, its value is {row['weighted_value']:.4g}."
    if failed:
        return f"{text} These figures may be wrong, because {' and '.join(failed)}."
    if row["gain_low"] > 0:
        return f"{text} The gain is at least {row['gain_low']:.3g}, with 95% confidence."
    return text


def verdict(chosen: dict[str, Any], rows: list[dict[str, Any]], failed: Sequence[str]) -> str:
    if chosen["changed_states"]:  # Results of version 0.3 may hold a change beside a failed check.
        claim = "suggests a change, but cannot confirm it" if failed else "supports a change"
        return f"The log {claim}. {comparison('The chosen policy', chosen, failed)}"
    if failed:
        why = f"No gain can be claimed, because {' and '.join(failed)}."
    elif chosen["low"] is None:
        why = "It is too short to hold any episodes out."
    elif any(row["changed_states"] for row in rows):
        why = "No candidate's gain is above 0 with 95% confidence."
    else:
        why = "No state has a better action among those logged --min-visits times."
    return (
        f"The log does not support a change. {why} The chosen row keeps the logging policy, which "
        f"has a value of about {chosen['logged_value']:.4g}."
    )
