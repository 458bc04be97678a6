"""A policy's state values on linear features, by least-squares temporal differences.

This is the fixed point of fitted evaluation (Le, Voloshin and Yue, "Batch Policy Learning under
Constraints", https://arxiv.org/abs/1903.08738). Axes: T steps, F features.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

_TOWARDS_A_CONSTANT = 0.01  # This penalty weighs about as much as that many steps.
_MOST_SMOOTHING = 3.0
_MOST_EXTRAPOLATION = 1.25


class Features(NamedTuple):
    """The states [T, F] and next states of a log.

    The first `bumps` features sum to 1, and the last `sharp` ones are never smoothed.
    """

    here: np.ndarray
    following: np.ndarray
    bumps: int
    sharp: int = 0


class LinearValues:
    """v(s) = φ(s) · coefficients, where each step is weighted by its importance ratio."""

    def __init__(self, features: Features, discounts: np.ndarray, ratios: np.ndarray) -> None:
        here, following, bumps, sharp = features
        self._bumps = bumps
        self._weighted, self._horizon = here * ratios[:, None], 1 / (1 - discounts.max())
        gram = self._weighted.T @ here
        # This penalty leaves a constant value free, so that nothing is pulled towards 0.
        constant = (np.arange(len(gram)) < bumps) / bumps**0.5
        uneven = _TOWARDS_A_CONSTANT * (np.eye(len(gram)) - np.outer(constant, constant))
        self._system = gram - self._weighted.T @ (following * discounts[:, None]) + uneven
        # This penalty is on the differences between overlapping bumps, and on slopes.
        overlaps, slopes = gram[:bumps, :bumps], np.diag(gram)[bumps:].copy()
        slopes[len(slopes) - sharp :] = 0
        self._roughness = linalg.block_diag(np.diag(overlaps.sum(1)) - overlaps, np.diag(slopes))

    def coefficients(self, rewards: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
        """Solve for the coefficients: least squares at smoothing 0, and a local mean at 1."""
        return np.linalg.solve(self._system + smoothing * self._roughness, rewards @ self._weighted)

    def step_weights(self, asked: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
        """How much each step's reward counts towards the value of the features `asked`, [T]."""
        system = self._system + smoothing * self._roughness
        return self._weighted @ np.linalg.solve(system.T, asked)

    def strayed(self, asked: np.ndarray, smoothing: float) -> float:
        """The fraction of the policy's steps that smoothing moves out of thinly logged regions."""
        dual = np.linalg.solve((self._system + smoothing * self._roughness).T, asked)
        moved = np.abs(smoothing * self._roughness @ dual)[: self._bumps].sum() / 2
        return float(min(moved / abs((self._weighted @ dual).sum()), 1))

    def smoothing_for(self, asked: np.ndarray, least: float) -> float:
        """The least smoothing at which the value of `asked` does not extrapolate the rewards.

        Least squares extrapolates, and off-policy that can diverge. The symptom is weights on the
        rewards that differ in sign, or that add up to more than the horizon.
        """
        for smoothing in np.geomspace(least, _MOST_SMOOTHING, 8):
            weights = self.step_weights(asked, smoothing)
            if np.abs(weights).sum() <= _MOST_EXTRAPOLATION * min(weights.sum(), self._horizon):
                break
        return float(smoothing)
