"""The interquartile mean (IQM) and its stratified bootstrap, after Agarwal et al. (2021)."""

from typing import NamedTuple

import numpy as np

from vemodels._support.seeds import stream


class Estimate(NamedTuple):
    """A statistic and the ends of its 95% percentile interval, which are NaN for one seed."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __str__(self) -> str:
        value, low, high = (f"{number:z.2f}" for number in self)
        return value if np.isnan(self.low) else f"{value} [{low}, {high}]"


def iqm(scores: np.ndarray, minus: np.ndarray | None = None, *, draws: int = 50_000) -> Estimate:
    """The IQM of `scores` [..., seeds, tasks], minus the IQM of `minus` if that is given.

    The bootstrap draws seeds with replacement, separately for each task and each learner.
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
