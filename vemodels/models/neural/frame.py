"""Coordinates in which a log's slow and fast parts lie apart. Axes: B rows, D coordinates."""

from typing import Any, NamedTuple, Self

import numpy as np

from vemodels.records.transitions import Transitions
from vemodels.training.networks import origin_and_unit

_FLAT = 1e-9  # A direction with less than this share of the largest variance is rounding.


class Frame(NamedTuple):
    """A linear change of coordinates [D, D], and the way back. It could be multiplied into a
    network's first and last factors, so it adds no rank."""

    origin: Any
    into: Any
    back: Any

    @classmethod
    def of(cls, data: Transitions) -> Self:
        """The slow features of Wiskott and Sejnowski (2002): they are uncorrelated, and so are
        their changes. The slowest comes first, and directions that never vary are left as 0."""
        origin, unit = origin_and_unit(data.states)
        states, changes = data.states / unit, (data.next_states - data.states) / unit
        variances, axes = np.linalg.eigh(_covariance(states))
        varies = variances > _FLAT * variances.max()
        white = axes[:, varies] / np.sqrt(variances[varies])
        _, turn = np.linalg.eigh(white.T @ _covariance(changes) @ white)
        # An eigenvector's sign is arbitrary, and would differ between processors.
        into = white @ turn
        into = np.pad(into * np.sign(into.sum(0)), [(0, 0), (0, (~varies).sum())])
        both = into / unit[:, None], np.linalg.pinv(into) * unit
        return cls(origin, *(each.astype(np.float32) for each in both))

    def __call__(self, states: Any) -> Any:
        return (states - self.origin) @ self.into


def _covariance(rows: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(rows, rowvar=False, bias=True))
