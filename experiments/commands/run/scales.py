"""What the scores of `run` measure, and their range, for the axes of its figures."""

import pandas as pd

from vemodels.experiments.results import ranges
from vemodels.experiments.results.ranges import UNBOUNDED, Range, Score

_SCORE_LABELS = {"return": "episode return", "start value": "value from the start"}


def scale_of(rows: pd.DataFrame, column: str = "value") -> tuple[str, Range]:
    """What a column measures, which depends on the task, and the range that it lies in."""
    score: Score
    if column not in ("value", "start_value", "discounted_value"):
        return column.replace("_", " "), UNBOUNDED
    if _has_vectors(rows):
        score = "return" if column == "value" else "discounted return"
    elif _has(rows, "true_model_value"):
        score = "mean value" if column == "value" else "start value"
    else:
        score = "discounted return"
    return _SCORE_LABELS.get(score, score), ranges.possible(rows, score)


def with_random_policy(rows: pd.DataFrame) -> pd.DataFrame:
    if "uniform_value" in rows or _has_vectors(rows):
        return rows
    return rows.assign(uniform_value=ranges.uniform_value(rows))


def _has_vectors(rows: pd.DataFrame) -> bool:
    """Rows from before version 0.3 name no model."""
    return _has(rows, "model") or _has(rows, "model_width")


def _has(rows: pd.DataFrame, column: str) -> bool:
    return column in rows and rows[column].notna().any()
