"""Means over seeds, with Student's 95% intervals, and the interquartile mean over tasks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from vemodels._support.seeds import stream


class Interval(NamedTuple):
    """A mean, and the half-width of its 95% interval, which is NaN for a single seed."""

    mean: float
    margin: float

    def __str__(self) -> str:
        if np.isnan(self.mean):
            return ""
        if not self.margin > 1e-6 * abs(self.mean) + 1e-9:
            return f"{round(self.mean, 9) + 0.0:.5g}"
        # Round the mean to the second significant digit of the margin.
        decimals = int(np.clip(1 - np.floor(np.log10(self.margin)), 0, 4))
        return f"{self.mean:z.{decimals}f} ± {self.margin:.{decimals}f}"

    @property
    def sign(self) -> int:
        """1 or −1 if the whole interval lies on that side of 0, beyond rounding; otherwise 0."""
        return int(np.sign(self.mean)) if abs(self.mean) > self.margin + 1e-9 else 0


def interval(samples: ArrayLike) -> Interval:
    values = np.asarray(samples, float)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return Interval(float(values[0]) if len(values) else np.nan, np.nan)
    error = values.std(ddof=1) / np.sqrt(len(values))
    return Interval(float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * error))


def about_seeds(rows: pd.DataFrame, what: str = "95% intervals") -> str:
    seeds = rows["seed"].nunique()
    return f"{what} over {seeds} seeds" if seeds > 1 else "one seed"


def over_seeds(rows: pd.DataFrame) -> str:
    source = "as" if rows["seed"].nunique() > 1 else "from"
    return f"{source} {about_seeds(rows, 'means with 95% intervals')}"


def groups(table: pd.DataFrame, by: Sequence[str]) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """Each combination of the columns `by`, in order of appearance, and its rows."""
    found = table.groupby(list(by), sort=False, dropna=False) if by else [((), table)]
    return [(dict(zip(by, values, strict=True)), rows) for values, rows in found]


def paired_difference(rows: pd.DataFrame, column: str, first: Any, second: Any) -> Interval:
    """The value where `column` is `first`, minus where it is `second`, seed by seed."""
    one, other = (rows[rows[column] == x].groupby("seed")["value"].mean() for x in (first, second))
    return interval(one - other)


def rank_correlation(rows: pd.DataFrame, column: str) -> float:
    """Spearman's ρ with the return, or NaN if either is constant. Rounding errors are ties."""
    pair = rows[[column, "value"]].round(8)
    return pair.corr("spearman").iloc[0, 1] if (pair.nunique() > 1).all() else np.nan


class Estimate(NamedTuple):
    """A statistic and the ends of its 95% percentile interval, which are NaN for one seed."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __str__(self) -> str:
        value, low, high = (f"{number:z.2f}" for number in self)
        return value if np.isnan(self.low) else f"{value} [{low}, {high}]"


def iqm(scores: np.ndarray, minus: np.ndarray | None = None, *, draws: int = 50_000) -> Estimate:
    """The interquartile mean of `scores` [..., seeds, tasks], minus that of `minus` if it is given.

    As in Agarwal et al. (2021), the bootstrap draws seeds with replacement, separately for each
    task and each learner.
    """
    rng = stream(0, "bootstrap")
    learners = [scores] if minus is None else [scores, -minus]
    value = np.sum([_middle_mean(each) for each in learners], 0)
    drawn = np.sum([_middle_mean(_resampled(each, draws, rng)) for each in learners], 0)
    low, high = np.percentile(drawn, [2.5, 97.5], axis=-1)
    if any(each.shape[-2] == 1 for each in learners):
        low = high = np.full_like(low, np.nan)
    return Estimate(value, low, high)


def _resampled(scores: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    seeds, tasks = scores.shape[-2:]
    return scores[..., rng.integers(seeds, size=(draws, seeds, tasks)), np.arange(tasks)]


def _middle_mean(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(-1)
