"""A first guess at the values of a long MDP, such as a map, in far fewer sweeps.

A sweep carries value one step, so a map that is 2,000 steps across takes over 2,000 sweeps of every
state. But a state's value rests mostly on those nearer the reward. So line the states up by that
distance, and settle one narrow band after another. The caller checks the result with whole sweeps.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

LEAST_STATES = 20_000
_LEAST_DEPTH = 100
_BAND_DEPTH, _BAND_STATES = 12, 2_000
_CHECK_EVERY = 8
# The first band holds the loop around the reward, which settles only at the rate γ.
_FIRST_SWEEPS, _LATER_SWEEPS = 40_000, 600
_SETTLED = 2e-14


def guess_values(
    transitions: sparse.csr_array, discounts: np.ndarray, rewards: np.ndarray
) -> np.ndarray | None:
    """The fixed point of v = max_a (r + g · P v), or None where bands would not help.

    Args:
        transitions: P, [A·S, S].
        discounts: g, [A, S].
        rewards: r, [A, S], and −∞ where the action is not allowed.
    """
    actions, states = rewards.shape
    if states < LEAST_STATES:
        return None
    # Far from anything unusual, each step pays the usual reward.
    usual, discount = np.median(rewards.max(0)), discounts.max()
    values = np.full(states, usual / (1 - discount))
    is_source = ~np.isclose((rewards + discounts * values).max(0), values, 1e-13, 0)
    depths = _steps_to(is_source, transitions)
    order = np.argsort(depths, kind="stable")[: np.isfinite(depths).sum()]
    if not order.size or depths[order[-1]] < _LEAST_DEPTH:
        return None

    edges = [0]
    for edge in np.searchsorted(depths[order], np.arange(0, depths[order[-1]], _BAND_DEPTH)):
        if edge >= edges[-1] + _BAND_STATES:
            edges.append(int(edge))
    edges += [len(order)] * 2
    # Each band is swept with the next, which stands in for all that lies beyond.
    for first, last, beyond in zip(edges, edges[1:], edges[2:], strict=False):
        inside = order[first:beyond]
        rows = transitions[(np.arange(actions)[:, None] * states + inside).ravel()]
        rows.data *= np.repeat(discounts[:, inside].ravel(), np.diff(rows.indptr))
        guess, values[inside] = values[inside], 0
        fixed = rewards[:, inside] + (rows @ values).reshape(actions, -1)
        sweeps = _LATER_SWEEPS if first else _FIRST_SWEEPS
        if (settled := _settle(rows[:, inside], fixed, guess, last - first, sweeps)) is None:
            return None
        values[inside] = settled
    return values


def _steps_to(is_source: np.ndarray, transitions: sparse.csr_array) -> np.ndarray:
    states = len(is_source)
    moves = sum(
        transitions[first : first + states] for first in range(0, transitions.shape[0], states)
    )
    sources = np.flatnonzero(is_source)
    return csgraph.dijkstra(
        sparse.csr_array(moves).T, indices=sources, unweighted=True, min_only=True
    )


def _settle(
    rows: sparse.csr_array, fixed: np.ndarray, values: np.ndarray, kept: int, sweeps: int
) -> np.ndarray | None:
    """Sweep until the first `kept` values stop changing."""
    for sweep in range(1, sweeps):
        backups = (rows @ values).reshape(fixed.shape)
        backups += fixed
        previous, values = values, backups.max(0)
        if sweep % _CHECK_EVERY == 0:
            change = np.abs(values[:kept] - previous[:kept]).max()
            if change <= _SETTLED * np.abs(values[:kept]).max():
                return values
    return None
