"""Standardising, ridge regression, and the interval of a ratio, for the statistics of a log.

Axes: T steps, P features, J targets, D state coordinates.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import stdtrit

from vemodels.data.transitions import Transitions

FOLDS = 3
_GROUPS = 100
_STANDARD_ERRORS = 5  # Thousands of slopes are tested at once.
_ROUNDING = 1e-5


def mean_and_std(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of each column, in float64. The deviation is 0 if it varies by rounding alone."""
    std = columns.std(0, dtype=float)
    return columns.mean(0, dtype=float), std * (std > 1e-9 * np.abs(columns, dtype=float).max(0))


def mean_and_scale(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and one over its standard deviation, or 0 if it is constant."""
    mean, std = mean_and_std(columns)
    return mean, 1 / np.where(std > 0, std, np.inf)


def standardised(columns: np.ndarray) -> np.ndarray:
    """Each column with mean 0 and variance 1, or all 0 if it is constant."""
    mean, std = mean_and_std(columns)
    return (columns - mean) / np.where(std > 0, std, np.inf)


def action_vectors(data: Transitions) -> np.ndarray:
    """Continuous actions as they are, and others one-hot, [T, A]."""
    return data.actions if data.bounds else data.actions[:, None] == np.unique(data.actions)


def ridge(gram: Any, moments: Any, penalties: np.ndarray) -> np.ndarray:
    """The weights (XᵀX + diag λ)⁻¹ XᵀY, [P, J], from XᵀX, XᵀY and the penalties λ [P]."""
    return dposv(np.diag(penalties) + gram, moments)[1]


def ratio_margin(above: np.ndarray, below: np.ndarray, ratio: float) -> float:
    """The half-width of Student's 95% interval for a `ratio` of sums over independent blocks."""
    freedom = max(len(above) - 1, 1)
    error = np.std(above - ratio * below) * len(above) / freedom**0.5 / below.sum()
    return float(stdtrit(freedom, 0.975) * error)


class CrossFit:
    """Ridge regression whose every prediction comes from other episodes.

    It takes features [T, P] and targets [T, J], with the fold [T] of each step.
    """

    def __init__(self, features: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> None:
        self._rows = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
        self._parts = [(features[rows].astype(float), targets[rows]) for rows in self._rows]
        self._grams = [x.T @ x for x, _ in self._parts]
        self._moments = [x.T @ y for x, y in self._parts]
        self._range = targets.min(0), targets.max(0)
        self._targets = targets

    def errors(self, penalties: list[np.ndarray]) -> np.ndarray:
        """The squared errors of the `predictions`, [T, J]."""
        return np.square(self._targets - self.predictions(penalties))

    def predictions(self, penalties: list[np.ndarray]) -> np.ndarray:
        """Each step's targets as the other two folds predict them, [T, J].

        Each target takes the penalty that does best between the two folds that train it, and the
        first unless another is clearly better. A penalty of length p uses the first p features.
        """
        predicted = np.empty(self._targets.shape)
        alone = [[self._fit([fold], each) for each in penalties] for fold in range(FOLDS)]
        for fold, (x, _) in enumerate(self._parts):
            one, other = (each for each in range(FOLDS) if each != fold)
            pairs = zip(alone[one], alone[other], strict=True)
            losses = np.array([self._loss(other, a) + self._loss(one, b) for a, b in pairs])
            losses[1:] *= 1 + 6 / len(predicted)
            best = losses.argmin(0)
            weights = np.zeros((x.shape[1], len(best)))
            for choice in np.unique(best):
                fitted = self._fit([one, other], penalties[choice])
                weights[: len(fitted), best == choice] = fitted[:, best == choice]
            predicted[self._rows[fold]] = self._predicted(fold, weights)
        return predicted

    def _fit(self, folds: list[int], penalty: np.ndarray) -> np.ndarray:
        size = len(penalty)
        gram = sum(self._grams[fold][:size, :size] for fold in folds)
        return ridge(gram, sum(self._moments[fold][:size] for fold in folds), penalty)

    def _loss(self, fold: int, weights: np.ndarray) -> np.ndarray:
        return np.square(self._parts[fold][1] - self._predicted(fold, weights)).sum(0)

    def _predicted(self, fold: int, weights: np.ndarray) -> np.ndarray:
        """Predictions are clipped, or one unusual episode would outweigh all the others."""
        return np.clip(self._parts[fold][0][:, : len(weights)] @ weights, *self._range)


class LinearEffects(NamedTuple):
    """The significant slopes of each step's outcomes on its state and action, and 0 for the rest.

    The inputs are standardised. The outputs are the D changes of the state, in standard deviations
    of the state, and then the reward and the termination.
    """

    of_states: np.ndarray  # The slope of each output on each coordinate, [D, D + 2].
    of_actions: np.ndarray  # The standard deviation that the action gives each output, [D + 2].

    @classmethod
    def of(cls, data: Transitions) -> Self:
        """Nearby steps have similar errors, so the standard errors are clustered by group."""
        states, units = standardised(data.states), mean_and_std(data.states)[1]
        inputs = np.hstack([states, standardised(action_vectors(data))])
        changes = (data.next_states - data.states) / np.where(units > 0, units, 1)
        outcomes = np.column_stack([changes, data.rewards, data.terminated])
        outputs, sizes = standardised(outcomes), mean_and_std(outcomes)[1]
        inverse = np.linalg.pinv(inputs.T @ inputs, 1e-10, hermitian=True)
        slopes = inverse @ (inputs.T @ outputs)
        groups = (np.array_split(each, _GROUPS) for each in (inputs, outputs - inputs @ slopes))
        variances = sum(np.square(inverse @ (x.T @ y)) for x, y in zip(*groups, strict=True))
        is_clear = np.abs(slopes) > _STANDARD_ERRORS * np.sqrt(variances) + _ROUNDING
        slopes, count = slopes * sizes, states.shape[1]
        moved = (inputs[:, count:] @ slopes[count:]).std(0) * is_clear[count:].any(0)
        return cls((slopes * is_clear)[:count], moved)
