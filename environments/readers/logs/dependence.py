"""Whether two things in a log are related, beyond what a third explains.

Each is regressed on the third, and the products of the residuals are tested, as in the generalised
covariance measure of Shah and Peters (2020). Axes: T rows, J and K features.
"""

import warnings
from statistics import NormalDist

import numpy as np

from vemodels._support.arrays import distinct
from vemodels.data.transitions import Transitions

_LEVEL = 0.004
_WEAKEST = 0.05  # A smaller correlation may come from the regressions' own errors.
_FEWEST_VISITS, _MOST_LEVELS, _MOST_COORDINATES = 10, 8, 16
_MOST_ROWS = 20_000


def spread_out(data: Transitions, rows: np.ndarray, vectors: int = 2_000) -> np.ndarray:
    """As many of `rows` as a test needs, from all over the log. Rows of vectors cost more."""
    return rows[:: len(rows) // (_MOST_ROWS if data.num_states else vectors) + 1]


def features(*columns: np.ndarray) -> np.ndarray:
    """[T, J] from labels, which are whole numbers [T], and from numbers [T] or [T, D]."""
    parts = []
    for column in columns:
        if column.dtype.kind == "f":
            parts.append(column.reshape(len(column), -1)[:, :_MOST_COORDINATES])
            continue
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        commonest = np.argsort(-counts)[: min(max(len(counts) - 1, 1), _MOST_LEVELS)]
        parts.append(codes[:, None] == commonest)
        if len(counts) > _MOST_LEVELS:
            parts.append(np.random.default_rng(0).normal(size=(len(counts), 4))[codes])
    return np.hstack(parts, dtype=float)


def correlation(
    x: np.ndarray, y: np.ndarray, *given: np.ndarray, least: float = 0.03, linear: bool = False
) -> float:
    """The largest partial correlation of `x` [T, J] with `y` [T, K], or 0 if none is clear.

    Args:
        given: labels or numbers, as `features` takes them.
        least: a feature of `x` only restates the numbers `given` if it has less variance left.
        linear: whether to regress on the numbers only linearly, which is quick but finds too much.
    """
    both, size = _standardised(np.hstack([x, y])), x.shape[1]
    labels = [each for each in given if each.dtype.kind != "f"]
    groups = distinct(np.zeros(len(x), int), *labels)
    if len(labels) == len(given):
        rest = _within(both, groups)
        return _agreement(rest[:, :size], rest[:, size:], groups)

    def of(rest: np.ndarray) -> float:
        own = rest[:, :size]
        return _agreement(own * (own.var(0) > least), rest[:, size:], groups)

    numbers = [each.reshape(len(x), -1) for each in given if each.dtype.kind == "f"]
    inputs = _standardised(np.hstack([*numbers, features(*labels, groups)]))
    fitted = inputs @ np.linalg.lstsq(inputs, both, 1e-8)[0]
    found = of(np.round(both - fitted, 6))
    if linear or not found:
        return found
    # What looks related beside a linear fit may only share a curve.
    return of(np.round(both - _predicted(inputs, both, fitted), 6))


def _predicted(inputs: np.ndarray, targets: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """The best mix of the `linear` fit with a forest's and a network's fits to other rows."""
    from sklearn.ensemble import RandomForestRegressor  # It is slow to load.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import cross_val_predict
    from sklearn.neural_network import MLPRegressor

    net = MLPRegressor(
        hidden_layer_sizes=32,
        activation="tanh",
        solver="lbfgs",
        alpha=1,
        max_iter=100,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        smooth = cross_val_predict(net, inputs.astype("f"), targets.astype("f"), cv=3)
    forest = RandomForestRegressor(
        25, min_samples_leaf=5, max_features=0.5, oob_score=True, random_state=0
    )
    sharp = forest.fit(np.hstack([inputs, linear, smooth]), targets).oob_prediction_
    fits = np.stack([linear, smooth, sharp]).T
    mixes = [x @ np.linalg.lstsq(x, y, None)[0] for x, y in zip(fits, targets.T, strict=True)]
    return np.column_stack(mixes)


def _agreement(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> float:
    """The largest clear correlation between residuals. It may lean another way in each group, so
    each product also takes the sign of the sum of its group's earlier products."""
    order = np.argsort(groups, kind="stable")
    x, y, firsts = x[order], y[order], np.searchsorted(groups[order], groups[order])
    tests, found = 3 * x.shape[1] * y.shape[1], 0.0
    for feature in x.T:
        products = feature[:, None] * y
        earlier = products.cumsum(0) - products
        signed = products * np.sign(np.round(earlier - earlier[firsts], 9))
        sums = np.maximum(np.abs(products.sum(0)), signed.sum(0))
        scales = np.linalg.norm(feature) * np.linalg.norm(y, axis=0)
        # Two rare things seldom meet, and until they do their small products all lean one way.
        errors = np.maximum(np.linalg.norm(products, axis=0), scales / len(y) ** 0.5)
        is_clear = sums > NormalDist().inv_cdf(1 - _LEVEL / tests) * errors
        is_clear &= sums > _WEAKEST * scales
        found = max(found, (sums[is_clear] / scales[is_clear]).max(initial=0))
    return found


def persists(data: Transitions, states: np.ndarray, following: np.ndarray) -> bool:
    """Whether a sample of `states` predicts most features of the states `following` them."""
    if not data.num_states:
        related = sum(bool(correlation(features(states), each[:, None])) for each in following.T)
        return related >= len(following.T) / 2
    if _agreement(np.ones((len(states), 1)), following - following.mean(0), distinct(states)):
        return True
    # Few features cannot tell many labels apart, but a pair's visits may repeat their next state.
    pairs = distinct(data.states, data.actions)
    order = np.argsort(pairs, kind="stable")
    same = (np.diff(data.next_states[order]) == 0)[np.diff(pairs[order]) == 0]
    by_chance = len(same) * np.square(np.bincount(data.next_states) / len(data)).sum()
    return bool(same.sum() > by_chance + 4 * by_chance**0.5 + 3)


def _within(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The distances from each group's mean, or 0 in a group that is too small to have one."""
    visits = np.bincount(groups)[:, None]
    means = np.column_stack([np.bincount(groups, each) for each in columns.T]) / visits
    return np.round(columns - means[groups], 9) * (visits >= _FEWEST_VISITS)[groups]


def _standardised(columns: np.ndarray) -> np.ndarray:
    varies = np.ptp(columns, axis=0) > 0
    return (columns - columns.mean(0)) * varies / np.where(varies, columns.std(0), 1)
