"""A p-value for "given the observation and action, the past says nothing of what comes next".

A cell is an observation, a memory's content and an action. Within each, a trace is centred by its
earlier visits and an outcome by its later ones. In an MDP their products then have mean 0 and are
uncorrelated, whatever policy acted, so random signs on them give the null distribution. Centring
both by the cell's mean would not do: an outcome is part of the next visit's trace.

Axes: T steps, J outcomes, B blocks of steps that share a sign.
"""

from collections.abc import Iterable

import numpy as np

from vemodels.markov.traces import Trace
from vemodels.records.transitions import Transitions

SIGN_DRAWS = 999
_BLOCKS = 1024
_NEXT_FEATURES = 4
# The products are not quite symmetric, and without this MDPs fail a little above the level.
_MARGIN = 1.04


def p_value(
    data: Transitions, cells: np.ndarray, traces: Iterable[Trace], rng: np.random.Generator
) -> float:
    """`cells` [T] numbers each step's cell from 0, with no gaps."""
    visits, follows = _Visits(cells), data.follows
    blocks = min(_BLOCKS, len(data))

    def in_blocks(centred: np.ndarray) -> np.ndarray:
        # Cells may lean opposite ways, so no one choice of their signs should decide.
        signed = centred * np.repeat(rng.choice([-1, 1], len(visits.counts)), visits.counts)
        return np.pad(signed, (0, -len(data) % blocks)).reshape(-1, blocks)

    centred = [visits.beyond_later(outcome) for outcome in _outcomes(data, rng)]
    cell_variances = np.array([visits.squares(outcome) / visits.counts for outcome in centred])
    outcomes = np.array([in_blocks(outcome) for outcome in centred])

    def scaled_products(trace: Trace) -> np.ndarray:
        past = visits.beyond_earlier(trace.run(follows))
        products = np.einsum("tb,jtb->jb", in_blocks(past), outcomes)
        # Two rare things seldom meet, and until they do their small products all lean one way.
        # The variance that an MDP would give keeps such a pair from raising a false alarm.
        variances = np.maximum(np.square(products).sum(1), cell_variances @ visits.squares(past))
        return products / np.sqrt(np.where(variances > 0, variances, 1))[:, None]

    products = np.concatenate(list(map(scaled_products, traces)), dtype=np.float32)
    signs = 2 * rng.integers(2, size=(blocks, 1 + SIGN_DRAWS), dtype=np.int8) - np.float32(1)
    signs[:, 0] = 1
    largest = np.abs(products @ signs).max(0)
    return float(np.mean(largest * _MARGIN >= largest[0]))


def comparable(cells: np.ndarray) -> int:
    """How many steps lie between an earlier and a later visit to their cell, and so count."""
    return int(np.maximum(np.bincount(cells) - 2, 0).sum())


def rounded_rewards(data: Transitions) -> np.ndarray:
    """The rewards without rounding error. It can depend on the past, which the test would see."""
    return np.round(data.rewards / (np.abs(data.rewards).max() or 1), 10)


def _outcomes(data: Transitions, rng: np.random.Generator) -> Iterable[np.ndarray]:
    for _ in range(_NEXT_FEATURES):
        yield rng.standard_normal(data.spaces.observations)[data.next_states]
    yield rounded_rewards(data)
    yield data.terminated


class _Visits:
    """The steps cell by cell, and in time order within each. Results come in that order."""

    def __init__(self, cells: np.ndarray) -> None:
        self.counts = np.bincount(cells)
        self._rows = np.argsort(cells, kind="stable")
        self._first = np.repeat(np.cumsum(self.counts) - self.counts, self.counts)
        self._earlier = np.arange(len(cells)) - self._first
        self._mirror = self._first + np.repeat(self.counts, self.counts) - 1 - self._earlier
        self._share = 1 / np.maximum(self._earlier, 1)
        self._scale = np.sqrt(self._earlier / (self._earlier + 1))

    def beyond_earlier(self, values: np.ndarray) -> np.ndarray:
        return self._centred(values[self._rows])

    def beyond_later(self, values: np.ndarray) -> np.ndarray:
        return self._centred(values[self._rows][self._mirror])[self._mirror]

    def squares(self, centred: np.ndarray) -> np.ndarray:
        """The sum of squares in each cell."""
        return np.add.reduceat(np.square(centred), np.cumsum(self.counts) - self.counts)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        values = np.subtract(values, values[self._first], dtype=float)  # A constant is exactly 0.
        totals = np.append(0, np.cumsum(values[:-1]))
        return (values - (totals - totals[self._first]) * self._share) * self._scale
