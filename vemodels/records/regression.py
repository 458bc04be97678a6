"""A linear regression of each step's outcomes on its state and action.

Axes: T steps, D state coordinates, A actions, G groups of consecutive steps.
"""

from typing import NamedTuple, Self

import numpy as np

from vemodels.records.transitions import Transitions

_GROUPS = 100
_STANDARD_ERRORS = 5  # Thousands of slopes are tested at once.
_ROUNDING = 1e-5


class LinearEffects(NamedTuple):
    """The regression slopes that are clearly significant, with 0 for the others.

    The inputs are standardised. The outputs are the D changes of the state, in standard deviations
    of the state, and then the reward and the termination.

    Attributes:
        of_states: the slope of each output on each coordinate, [D, D + 2].
        of_actions: the standard deviation that the choice of action gives each output, [D + 2].
    """

    of_states: np.ndarray
    of_actions: np.ndarray

    @classmethod
    def of(cls, data: Transitions) -> Self:
        """Nearby steps have similar errors, so the standard errors are clustered by group."""
        states, units = _standardised(data.states)
        actions = data.actions if data.bounds else data.actions[:, None] == np.unique(data.actions)
        inputs = np.hstack([states, _standardised(actions)[0]])
        changes = (data.next_states - data.states) / units
        outputs, sizes = _standardised(np.column_stack([changes, data.rewards, data.terminated]))
        inverse = np.linalg.pinv(inputs.T @ inputs, 1e-10, hermitian=True)
        slopes = inverse @ (inputs.T @ outputs)
        groups = (np.array_split(each, _GROUPS) for each in (inputs, outputs - inputs @ slopes))
        variances = sum(np.square(inverse @ (x.T @ y)) for x, y in zip(*groups, strict=True))
        is_clear = np.abs(slopes) > _STANDARD_ERRORS * np.sqrt(variances) + _ROUNDING
        slopes, count = slopes * sizes, states.shape[1]
        moved = (inputs[:, count:] @ slopes[count:]).std(0) * is_clear[count:].any(0)
        return cls((slopes * is_clear)[:count], moved)


def _standardised(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    units = np.where(np.ptp(columns.astype(float), 0) > 0, columns.std(0, dtype=float), 1)
    return (columns - columns.mean(0, dtype=float)) / units, units
