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

Fit = Callable[[Transitions], Any]  # From steps to the model in which to plan.
_CONFIDENCE = 0.95
_RESAMPLES = 4_000
_FEWEST_BLOCKS = 10
_ROUNDING = 1e-9
_ESTIMATED = "held_out_value", "low", "high", "gain_low", "fell_back"
_CROSS_FIT_WIDENING = 2**0.5
"""Noise in one fold also steers the other folds' plans towards it. That can double the variance of
a cross-fitted gain, so its margin is this much wider."""


class Reweighting(NamedTuple):
    """A policy as weights on a log's steps, [T]. Without support, it takes the logged action."""

    ratios: np.ndarray  # How much likelier it is than the logging policy to take the step's action.
    doubts: np.ndarray  # The probability that it really takes another action, which lacks support.


class Values(NamedTuple):
    """One estimate of a policy's values, at each of a log's steps, [T]."""

    here: np.ndarray  # The value of the step's state.
    following: np.ndarray  # The value of its next state.
    weights: np.ndarray  # How much its reward counts towards the value that was asked for.
    doubts: np.ndarray  # The policy's `Reweighting.doubts`, with any that this estimate adds.
    strayed: float = 0.0  # The fraction of the policy's steps in states that are unlike the log's.


class Change(NamedTuple):
    """A state in which the policy departs from the logging one."""

    state: str  # Its label, or for vectors the most unusual coordinates of a region's centre.
    steps: int  # How many of the log's steps are there.
    logged_action: str  # The action that the log took most often.
    action: str  # The action to which the policy moves probability.
    logged_probability: float  # How often the log took `action`.
    probability: float  # How often the policy takes it.


class LogMethod(Protocol):
    """Planning and estimating values on one log."""

    data: Transitions
    folds: int
    most_visits: int
    unchanged: Any  # The plan that changes nothing.
    places: np.ndarray  # Each step's row in the next two arrays, [T].
    logged: np.ndarray  # The estimate of the logging policy, [P, A].
    supported: np.ndarray  # Which actions the log has tried there, [P, A].
    misplaced: np.ndarray  # Each step's chance of being on the wrong side of a `logged` boundary.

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

    def change(self, state: str, steps: int, before: np.ndarray, after: np.ndarray) -> Change:
        """The change from the logged probabilities `before` [A] to the policy's `after`."""
        names = self.data.labels.actions if self.data.labels else range(len(before))
        usual, action = before.argmax(), (after - before).argmax()
        labels = str(names[usual]), str(names[action])
        return Change(state, int(steps), *labels, float(before[action]), float(after[action]))


class Score(NamedTuple):
    """The estimate of one policy's value, and the sources of its uncertainty."""

    value: float  # The discounted return from the log's start states.
    variants: np.ndarray  # A low-bias and a smoothed estimate. They differ where steps are few.
    influence: np.ndarray  # How far each block moves `value`, to first order, [E].
    unsupported: float  # The fraction of the policy's steps that lack support.
    stake: float  # How far its unsupported actions could move `value`.
    leverage: float  # How far one more surprising step could move it. Rare events show no variance.


class Scorer:
    """Scores policies on one log, beside the policy that made it."""

    def __init__(self, method: LogMethod, seed: int) -> None:
        self.method, self.data = method, (data := method.data)
        self.blocks, self._rng = episodes.blocks(data), stream(seed, "resamples")
        self.has_intervals = self.blocks[-1] + 1 >= _FEWEST_BLOCKS
        self._firsts, self._is_sample = episodes.starts(data)
        # The lowest and highest returns that the logged rewards allow. A terminal state pays 0.
        horizon = min(1 / (1 - data.discount), data.episode_length or np.inf)
        extremes = data.rewards.min(initial=0), data.rewards.max(initial=0)
        self._bounds = horizon * np.array(extremes)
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
        variants = np.clip([values.here[firsts].mean() for values in found], *self._bounds)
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
    ) -> tuple[float, list[dict[str, Any]]]:
        """The margin of the logging policy's value, and each policy's `Candidate` fields, by name.

        Their intervals all hold at once. If each policy was planned on the other folds, give as
        `in_sample` the value of its plan from all the folds. The intervals are for that plan.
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
        differences = [a.influence - b.influence for a, b in zip(scores, weighted, strict=True)]
        by_chance = margins(np.array(differences), self._rng)
        second = self._intervals(weighted, drift, widening)[1]
        for one, other, gap in zip(direct, second, by_chance, strict=True):
            one["weighted_value"] = value = other["held_out_value"]
            # A difference that is small beside the interval does not matter, however sure it is.
            if abs(one["held_out_value"] - value) > gap + (one["high"] - one["low"]) / 4:
                low, high = min(one["low"], other["low"]), max(one["high"], other["high"])
                one.update(low=low, high=high, disagrees=True)
        return margin, direct

    def _intervals(
        self, scores: list[Score], drift: np.ndarray, widening: float
    ) -> tuple[float, list[dict[str, Any]]]:
        fields = map(np.array, zip(*scores, strict=True))
        value, variants, influence, unsupported, stake, leverage = fields
        by_value = margins(np.vstack([self._logged_influence, influence]), self._rng)
        by_value += _ROUNDING * np.abs([self.logged_value, *value])
        margin = np.linalg.norm([by_value[1:], drift, leverage], axis=0) + stake
        ends = variants.min(1) - margin, variants.max(1) + margin
        by_gain = margins(influence - self._unchanged.influence, self._rng)
        gain = (variants - self._unchanged.variants).min(1) - np.hypot(widening * by_gain, drift)
        gain = np.minimum(gain, value - self.logged_value) - stake
        bounds = self._bounds * (1 + _ROUNDING)
        rows = np.stack([value, *np.clip(ends, *bounds), gain, unsupported], 1).tolist()
        found = [dict(zip(_ESTIMATED, row, strict=True), disagrees=False) for row in rows]
        return float(by_value[0]), found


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
