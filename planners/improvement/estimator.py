"""Estimating a policy's value from a log, with a confidence interval.

Each step is weighted by how much likelier the policy is to take its action than the log was, and
the Bellman equation is solved on the weighted steps. The estimate is right if either the weights
or the values are. `tables.py` and `vectors.py` each solve it, as a `LogMethod`.

Axes: T steps, C policies, E blocks of steps, which are usually episodes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special

from vemodels._support.seeds import stream
from vemodels.data import episodes
from vemodels.data.transitions import Transitions
from vemodels.interfaces import Policy
from vemodels.returns import td_error

Fit = Callable[[Transitions], Any]
"""A function from steps to the model in which to plan."""
_CONFIDENCE = 0.95
_RESAMPLES = 4_000
_FEWEST_BLOCKS = 10
_ROUNDING = 1e-9
_CROSS_FIT_WIDENING = 2**0.5
"""Noise in one fold also steers the other folds' plans towards it. That can double the variance of
a cross-fitted gain, so its margin is this much wider."""


class Reweighting(NamedTuple):
    """A policy as weights on a log's T steps. Where it lacks support, it takes the logged action.

    Attributes:
        ratios: how much likelier it is than the logging policy to take each step's action, [T].
        doubts: the probability that it really takes another action, which lacks support, [T].
    """

    ratios: np.ndarray
    doubts: np.ndarray


class Values(NamedTuple):
    """One estimate of a policy's values, at each of a log's steps, [T].

    Attributes:
        here: the value of the step's state.
        following: the value of its next state.
        weights: how much its reward counts towards the value that was asked for.
        doubts: the policy's `Reweighting.doubts`, with any that this estimate adds.
        strayed: the fraction of the policy's steps that are in states unlike the log's.
    """

    here: np.ndarray
    following: np.ndarray
    weights: np.ndarray
    doubts: np.ndarray
    strayed: float = 0.0


class Change(NamedTuple):
    """A state in which the policy departs from the logging one.

    Attributes:
        state: the state's label, or for vectors the most unusual coordinates of a region's centre.
        steps: how many of the log's steps are there.
        logged_action: the action that the log took most often.
        action: the action to which the policy moves probability.
        logged_probability: how often the log took `action`.
        probability: how often the policy takes it.
    """

    state: str
    steps: int
    logged_action: str
    action: str
    logged_probability: float
    probability: float


class LogMethod(Protocol):
    """Planning and estimating values on one log. A plan of None is the logging policy.

    Attributes:
        places: for each step, its row in the two arrays below, [T].
        logged: the estimate of the logging policy, [P, A].
        supported: which actions the log has tried there, [P, A].
        misplaced: the probability that a step is on the wrong side of a boundary in `logged`, [T].
    """

    data: Transitions
    folds: int
    most_visits: int
    places: np.ndarray
    logged: np.ndarray
    supported: np.ndarray
    misplaced: np.ndarray

    def plans(self, rows: np.ndarray, fit: Fit | None, min_visits: Sequence[float]) -> list[Any]:
        """A plan for each threshold, made from the steps in the mask `rows` alone."""

    def reweighting(self, plan: Any) -> Reweighting: ...

    def focus_on(self, policy: Reweighting) -> None:
        """Fit any features of `values` to this policy's rewards, since it alone will be scored."""
        return

    def values(self, policy: Reweighting, starts: np.ndarray) -> list[Values]:
        """A low-bias and a smoothed estimate of the values, which `starts` [T] weights."""

    def logged_value(self) -> tuple[float, np.ndarray] | None:
        """The logging policy's value and each step's influence, if this is better than `values`."""
        return None

    def describe(self, plan: Any) -> tuple[Policy, float | None, list[Change]]:
        """A plan's policy, its value in the model that made it if it has one, and its changes."""


class Score(NamedTuple):
    """The estimate of one policy's value, and the sources of its uncertainty.

    Attributes:
        value: the discounted return from the log's start states.
        variants: a low-bias and a smoothed estimate, [2]. They differ where the log has few steps.
        influence: how far each block moves `value`, to first order, [E].
        unsupported: the fraction of the policy's steps that lack support.
        stake: how far its unsupported actions could move `value`.
        leverage: how far one more surprising step could move it. Rare events show no variance.
    """

    value: float
    variants: np.ndarray
    influence: np.ndarray
    unsupported: float
    stake: float
    leverage: float


class ValueEstimate(NamedTuple):
    """The fields of a `Candidate` that a score gives."""

    held_out_value: float
    low: float
    high: float
    gain_low: float
    fell_back: float
    weighted_value: float | None = None
    disagrees: bool = False


class Scorer:
    """Scores policies on one log, beside the policy that made it."""

    def __init__(self, method: LogMethod, seed: int) -> None:
        self.method, self.data = method, (data := method.data)
        self.blocks, self._rng = episodes.blocks(data), stream(seed, "resamples")
        self.has_intervals = self.blocks[-1] + 1 >= _FEWEST_BLOCKS
        self._firsts, self._is_sample = episodes.starts(data)
        self._unchanged = self.score(Reweighting(np.ones(len(data)), np.zeros(len(data))))
        self.logged_value, self._logged_influence = self._unchanged.value, self._unchanged.influence
        if known := method.logged_value():
            self.logged_value, self._logged_influence = known[0], np.bincount(self.blocks, known[1])

    def score(self, policy: Reweighting) -> Score:
        data, firsts = self.data, self._firsts
        found = self.method.values(policy, np.bincount(firsts, minlength=len(data)) / len(firsts))
        influence, discounts = np.zeros(len(data)), data.discount * ~data.terminated
        for values in found:
            errors = td_error(values.here, data.rewards, discounts, values.following)
            influence += values.weights * errors / len(found)
            if self._is_sample:
                at_first = values.here[firsts]
                influence[firsts] += (at_first - at_first.mean()) / len(firsts) / len(found)
        variants = np.clip(
            [values.here[firsts].mean() for values in found], *_possible_values(data)
        )
        weights, doubts = np.abs(found[-1].weights), found[-1].doubts
        # An action that the log has not tried is taken to cost or pay as much as any that it has.
        stake = weights @ doubts * np.ptp(np.quantile(errors, [0.01, 0.99]))
        return Score(
            float(variants.mean() if data.spaces.vectors else variants[0]),
            variants,
            np.bincount(self.blocks, influence),
            max(float(weights @ doubts / weights.sum()), found[0].strayed),
            float(stake),
            float(weights.max() * 2 * errors.std()),
        )

    def estimates(
        self, policies: Sequence[Reweighting], in_sample: Sequence[float] | None = None
    ) -> tuple[float, list[ValueEstimate]]:
        """The margin of the logging policy's value, and intervals that all hold at once.

        Args:
            in_sample: for policies that were each planned on the other folds, the value of the
                plan that was made from all the folds. The intervals are for that plan.
        """
        scores = list(map(self.score, policies))
        drift: np.ndarray = np.zeros(len(scores))
        widening = 1.0
        if in_sample is not None:
            # The returned plan is made from every fold and the scored ones are not, so they differ.
            drift = np.subtract(in_sample, [each.value for each in scores]) / self.method.folds
            widening = _CROSS_FIT_WIDENING
        margin, direct = self._intervals(scores, drift, widening)
        if (propensities := self.data.propensities) is None:
            return margin, direct
        correction = self.method.logged[self.method.places, self.data.actions] / propensities
        weighted = [
            self.score(Reweighting(np.where(ratios == 1, 1, ratios * correction), doubts))
            for ratios, doubts in policies
        ]
        pairs = list(zip(scores, weighted, strict=True))
        by_chance = margins(np.array([a.influence - b.influence for a, b in pairs]), self._rng)
        found = []
        for one, other, gap in zip(
            direct, self._intervals(weighted, drift, widening)[1], by_chance, strict=True
        ):
            one = one._replace(weighted_value=other.held_out_value)
            # A difference that is small beside the interval does not matter, however sure it is.
            if abs(one.held_out_value - other.held_out_value) > gap + (one.high - one.low) / 4:
                low, high = min(one.low, other.low), max(one.high, other.high)
                one = one._replace(low=low, high=high, disagrees=True)
            found.append(one)
        return margin, found

    def _intervals(
        self, scores: list[Score], drift: np.ndarray, widening: float
    ) -> tuple[float, list[ValueEstimate]]:
        fields = map(np.array, zip(*scores, strict=True))
        value, variants, influence, unsupported, stake, leverage = fields
        by_value = margins(np.vstack([self._logged_influence, influence]), self._rng)
        by_value += _ROUNDING * np.abs([self.logged_value, *value])
        margin = np.linalg.norm([by_value[1:], drift, leverage], axis=0) + stake
        ends = variants.min(1) - margin, variants.max(1) + margin
        by_gain = margins(influence - self._unchanged.influence, self._rng)
        gain = (variants - self._unchanged.variants).min(1) - np.hypot(widening * by_gain, drift)
        gain = np.minimum(gain, value - self.logged_value) - stake
        bounds = np.array(_possible_values(self.data)) * (1 + _ROUNDING)
        columns = np.stack([value, *np.clip(ends, *bounds), gain, unsupported], 1)
        return float(by_value[0]), [ValueEstimate(*row) for row in columns.tolist()]


def margins(influence: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The half-width for each of C estimates, from each episode's influence on it, [C, E].

    Episodes are resampled by random weights, to first order. The margin is the one that covers
    every estimate at once in 95% of the resamples, so it still holds for whichever is chosen.
    It is widened as Student's t is, most where a few episodes decide the estimate.
    """
    count = influence.shape[1]
    centred = influence - influence.mean(1, keepdims=True)
    sizes = np.linalg.norm(centred, axis=1)
    unit = centred / np.maximum(sizes, 1e-300)[:, None]
    variances, directions = np.linalg.eigh(unit @ unit.T)
    resampled = rng.normal(size=(_RESAMPLES, len(unit))) * np.sqrt(variances.clip(0)) @ directions.T
    critical = np.quantile(np.abs(resampled).max(1), _CONFIDENCE)
    freedom = np.minimum(3 / np.maximum((unit**4).sum(1), 1e-300), count - 1)
    return special.stdtrit(freedom, special.ndtr(critical)) * sizes * np.sqrt(count / (count - 1))


def _possible_values(data: Transitions) -> tuple[float, float]:
    """The lowest and highest returns that the logged rewards allow. A terminal state pays 0."""
    steps = min(1 / (1 - data.discount), data.episode_length or np.inf)
    return min(data.rewards.min(), 0) * steps, max(data.rewards.max(), 0) * steps
