"""Traces of an episode's past, and a p-value for their bearing on what comes next.

A trace is a general value function run backwards, which sums up the past in one number a step:

    h_t = g(o_{t−1}) h_{t−1} + φ(o_{t−1}, a_{t−1}, r_{t−1}),  and h = 0 as an episode begins.

A constant g only adds up what was seen. A g that depends on the observation also multiplies, and
so can see a parity. Axes: T steps, D coordinates, J outcomes.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from vemodels.data.transitions import Transitions
from vemodels.regression import action_vectors, standardised

COUNT = 48
DEEPEST = 1024
_CONSTANT_DISCOUNTS = 0.0, 0.7, 0.9, 0.98
_NEGLIGIBLE = 1e-4
_MOST_DIRECTIONS = 48
_SIGN_DRAWS, _BLOCKS = 999, 1024
_NEXT_FEATURES = 4
# The products are not quite symmetric, and without this MDPs fail a little above the level.
_MARGIN = 1.04


class Trace(NamedTuple):
    """The cumulant φ [T] and the discount g ([T] or a scalar) of each step. With a `delay`, h is
    that of so many steps before."""

    cumulants: np.ndarray
    discounts: np.ndarray | float
    delay: int = 0

    def run(self, follows: np.ndarray, depth: int = DEEPEST) -> np.ndarray:
        """h [T], from the last `depth` steps alone, which is a power of 2."""
        sums, weights = (
            np.roll(np.broadcast_to(np.float32(x), follows.shape), 1) * follows for x in self[:2]
        )
        span = 1
        while span < depth and np.abs(weights).max() > _NEGLIGIBLE:  # Each pass doubles the span.
            sums[span:] += weights[span:] * sums[:-span]
            weights[span:] *= weights[:-span]
            span *= 2
        for _ in range(self.delay):
            sums = np.roll(sums, 1) * follows
        return sums * (self.delay < depth)


def label_traces(data: Transitions, rng: np.random.Generator) -> Iterator[Trace]:
    """Random traces of discrete observations. A quarter have a constant discount."""
    seen = np.unique(data.states, return_inverse=True)[1]
    pairs = np.unique(seen * data.num_actions + data.actions, return_inverse=True)[1]
    rewards, size = np.clip(standardised(data.rewards), -3, 3), seen.max() + 1
    for number in range(COUNT):
        group, kind = divmod(number, 12)
        # What depends on the observation alone is not blurred by random actions.
        labels = seen if kind % 2 else data.actions if kind == 4 else pairs
        cumulants = rng.standard_normal(labels.max() + 1, np.float32)[labels]
        if kind in (2, 11) and rewards.any():
            cumulants = cumulants * rewards if kind == 2 else rewards
        if kind < 3:
            yield Trace(cumulants, _CONSTANT_DISCOUNTS[group])
        else:
            yield Trace(cumulants, (rng.uniform(0.5, 1, size) * rng.choice([-1, 1], size))[seen])


def all_label_traces(data: Transitions, rng: np.random.Generator) -> Iterator[Trace]:
    """`label_traces`, and then three kinds that help a regression to measure the gain."""
    yield from label_traces(data, rng)
    # More of the step before, which matters most often and may take many values.
    yield from (trace._replace(discounts=0.0) for trace in islice(label_traces(data, rng), 12))
    seen = np.unique(data.states, return_inverse=True)[1]
    size = seen.max() + 1
    # Single observations from 2 to 8 steps back, which a discounted sum would blur.
    for delay in np.repeat(range(1, 8), min(size - 1, 3)).tolist():
        yield Trace(rng.standard_normal(size, np.float32)[seen], 0.0, delay)
    # Discounts of 0 and 1, which hold the episode's first observation, or the last of a few.
    for prob in (0, 0, 0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.4, 0.4, 0.5, 0.5):
        is_cue = (rng.random(size) < prob)[seen] | ~data.follows
        yield Trace(rng.standard_normal(size, np.float32)[seen] * is_cue, ~is_cue)


def vector_traces(data: Transitions, rng: np.random.Generator) -> Iterator[Trace]:
    """Every past coordinate, change, action and reward at a few constant discounts, and random
    functions of them at discounts that depend on the observation."""
    seen = standardised(data.states)
    changes = (data.next_states - data.states) * ~data.terminated[:, None]
    steps = standardised(np.column_stack([changes, action_vectors(data), data.rewards, seen]))
    steps = steps[:, steps.any(0)]
    if steps.shape[1] > _MOST_DIRECTIONS:
        steps = standardised(steps @ rng.standard_normal((steps.shape[1], _MOST_DIRECTIONS)))
    for discount in (0.0, 0.6, 0.9, 0.99):
        yield from (Trace(column, discount) for column in steps.T)

    def random_direction(of: np.ndarray) -> np.ndarray:
        return of @ rng.standard_normal(of.shape[1]) / max(of.shape[1], 1) ** 0.5

    for _ in range(16):
        signs = np.tanh(3 * random_direction(seen) + rng.standard_normal())
        yield Trace(np.tanh(random_direction(steps)), signs * rng.uniform(0.7, 1))


def p_value(
    data: Transitions, cells: np.ndarray, traces: Iterable[Trace], rng: np.random.Generator
) -> float:
    """Test that, given the observation and action, the past says nothing of what comes next.

    A cell is an observation, a memory's content and an action. Within each, a trace is centred by
    its earlier visits and an outcome by its later ones. In an MDP their products then have mean 0
    and are uncorrelated, whatever policy acted, so random signs on blocks of them give the null
    distribution. Centring both by the cell's mean would not do: an outcome is part of the next
    visit's trace. The `cells` [T] are numbered from 0 with no gaps.
    """
    visits, follows = _Visits(cells), data.follows
    blocks = min(_BLOCKS, len(data))

    def in_blocks(centred: np.ndarray) -> np.ndarray:
        # Cells may lean opposite ways, so no one choice of their signs should decide.
        signed = centred * np.repeat(rng.choice([-1, 1], len(visits.counts)), visits.counts)
        return np.pad(signed, (0, -len(data) % blocks)).reshape(-1, blocks)

    features = rng.standard_normal((_NEXT_FEATURES, data.spaces.observations))
    centred = [visits.beyond_later(feature[data.next_states]) for feature in features]
    centred += map(visits.beyond_later, (rounded_rewards(data), data.terminated))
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
    signs = 2 * rng.integers(2, size=(blocks, 1 + _SIGN_DRAWS), dtype=np.int8) - np.float32(1)
    signs[:, 0] = 1
    largest = np.abs(products @ signs).max(0)
    return float(np.mean(largest * _MARGIN >= largest[0]))


def rounded_rewards(data: Transitions) -> np.ndarray:
    """The rewards without rounding error. It can depend on the past, which the test would see."""
    return np.round(data.rewards / (np.abs(data.rewards).max() or 1), 10)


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
