"""How much better the past predicts what comes next than the present does alone.

Axes: T steps, K traces, J outcomes, D coordinates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vemodels._support.seeds import stream
from vemodels.data.transitions import Transitions
from vemodels.markov.traces import rounded_rewards
from vemodels.regression import CrossFit, action_vectors, ratio_margin, ridge, standardised

FEWEST_VISITS = 15
_MOST_VISITS = 20_000
_MOST_SUCCESSORS = 32
# Each pair penalises the hidden units, then the rest. A nearly linear fit extrapolates best.
_PENALTIES = (3000, 3), (10, 0.1), (0.01, 0.01)
_STEPS_PER_UNIT, _MOST_UNITS = 80, 768
_STEPS_PER_HEAD_UNIT, _MOST_HEAD_UNITS = 16, 256


class Gain(NamedTuple):
    """A share of an outcome's variance that history explains, with its 95% interval.

    It is measured on held-out episodes, so it can fall a little below 0.
    """

    share: float
    low: float
    high: float

    def __str__(self) -> str:
        return "{:z.3f} ({:z.3f} to {:z.3f})".format(*self)


class Explained(NamedTuple):
    """What history explains of J outcomes. The last two are the reward and termination."""

    saved: np.ndarray  # The fall in held-out squared error, [T, J].
    variance: np.ndarray  # The squared distance from the mean, [T, J].
    unmeasured: np.ndarray  # The variance in cells too rare to fit, [J], which might all be saved.

    def gain(self, outcomes: int | slice, blocks: np.ndarray) -> Gain:
        """The ratio of the sums, with Student's interval over `blocks`."""
        saved, variance = (
            np.bincount(blocks, x[:, outcomes].reshape(len(blocks), -1).sum(1)) for x in self[:2]
        )
        if not variance.any():
            return Gain(0.0, 0.0, 0.0)
        share = min(saved.sum() / variance.sum(), 1)
        if len(saved) < 2:
            return Gain(float(share), -1.0, 1.0)
        margin = ratio_margin(saved, variance, share)
        high = share + margin + self.unmeasured[outcomes].sum() / variance.sum()
        return Gain(float(share), float(share - margin), float(min(high, 1)))


def in_cells(
    data: Transitions,
    cells: np.ndarray,
    chances: np.ndarray,
    past: np.ndarray,
    folds: np.ndarray,
    rng: np.random.Generator,
) -> Explained:
    """For discrete observations: a regression on `past` [K, T] within each cell. A cell is fitted
    with its probability in `chances`, and then counts for those that were passed over."""
    others = standardised(np.column_stack([rounded_rewards(data), data.terminated]))
    probs = np.bincount(data.next_states) / len(data)
    one_hot_variance = 1 - 2 * probs[data.next_states] + probs @ probs
    saved = np.zeros((len(data), 3))
    by_cell, ends = np.argsort(cells, kind="stable"), np.append(0, np.cumsum(np.bincount(cells)))
    for cell in np.flatnonzero(rng.random(len(chances)) < chances):
        visits = by_cell[ends[cell] : ends[cell + 1]]
        rows = visits[:: -(-len(visits) // _MOST_VISITS)]
        successors, counts = np.unique(data.next_states[rows], return_counts=True)
        successors = successors[np.argsort(-counts)[:_MOST_SUCCESSORS]]
        targets = np.column_stack([data.next_states[rows, None] == successors, others[rows]])
        if np.ptp(targets, axis=0).any() and np.ptp(folds[rows]):
            fall = _fall_in_cell(past[:, rows].T, targets, folds[rows]) * len(visits) / len(rows)
            saved[rows] = np.column_stack([fall[:, :-2].sum(1), fall[:, -2:]]) / chances[cell]
    variance = np.column_stack([one_hot_variance, np.square(others)])
    rare = chances[cells] == 0
    unmeasured = variance[rare].sum(0)
    unmeasured[1:] *= _share_within(others[rare], cells[rare])
    return Explained(saved, variance, unmeasured)


def _share_within(outcomes: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Of each outcome's variance [J], the share that its cell does not settle, judged from the
    cells that recur. It is 1 where they are too few to judge, or hold little of the variance."""
    _, cells, visits = np.unique(cells, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(cells, each) for each in outcomes.T]) / visits[:, None]
    others = visits[cells] - 1
    within = (others + 1) / others.clip(1) @ np.square(outcomes - means[cells])
    whole = (others > 0) @ np.square(outcomes)
    is_judged = (whole > np.square(outcomes).sum(0) / 4) & ((visits - 1).sum() >= FEWEST_VISITS)
    return np.where(is_judged, np.minimum(2 * within / np.maximum(whole, 1e-300), 1), 1)


def _fall_in_cell(past: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    features = np.column_stack([np.ones(len(past)), standardised(past)])
    fit = CrossFit(features, targets - targets.mean(0), folds)
    mean = np.array([1e-6])
    ridges = [np.append(mean, np.full(past.shape[1], size)) for size in (2000, 100, 2)]
    return fit.errors([mean]) - fit.errors([mean, *ridges])


def on_vectors(
    data: Transitions,
    present: np.ndarray,
    past: np.ndarray,
    folds: np.ndarray,
    rng: np.random.Generator,
    more: Sequence[np.ndarray] = (),
) -> Explained:
    """For vectors: ridge regression on a random hidden layer over `present` [T, D′] and the
    action, without and with `past` [K, T]. The outcomes are each coordinate's change, and then
    any `more` that are already standardised."""
    units = min(len(data) // _STEPS_PER_UNIT + 8, _MOST_UNITS)
    seen, acted = _whitened(present), standardised(action_vectors(data))
    now, before = np.column_stack([seen, acted]), standardised(past.T)
    plain = [np.ones((len(data), 1)), now, _hidden_layer(now, units, rng)]
    # Only what the present does not tell is mixed with it.
    linear = np.column_stack(plain[:2])
    slopes = ridge(linear.T @ linear, linear.T @ before, np.full(linear.shape[1], 1e-3))
    news = standardised(before - linear @ slopes)
    mixed = np.column_stack([now, news * (now.shape[1] / news.shape[1]) ** 0.5])
    features = np.hstack([*plain, before, _hidden_layer(mixed, units // 3, rng)], dtype=np.float32)
    others = standardised(np.column_stack([rounded_rewards(data), data.terminated]))
    targets = np.column_stack([_changes(data), *more, others])

    fit, size = CrossFit(features, targets, folds), sum(each.shape[1] for each in plain)
    is_hidden = np.zeros(features.shape[1], bool)
    is_hidden[linear.shape[1] : size] = is_hidden[size + before.shape[1] :] = True
    fuller = [np.where(is_hidden, hidden, rest) for hidden, rest in _PENALTIES]
    without = [each[:size] for each in fuller]
    saved = fit.errors(without) - fit.errors(without + fuller)
    saved[data.terminated, :-2] = 0
    return Explained(saved, np.square(targets), np.zeros(targets.shape[1]))


def regress(
    inputs: np.ndarray, weights: np.ndarray, targets: np.ndarray, folds: np.ndarray, seed: int
) -> np.ndarray:
    """Held-out predictions of `targets` [T, J] by the mean over draws of w f(x), where f is a ridge
    regression on a random hidden layer, `inputs` x is [T, ..., D] and `weights` w is [T, ...]."""
    units = min(len(targets) // _STEPS_PER_HEAD_UNIT + 8, _MOST_HEAD_UNITS)
    rows, weights = standardised(inputs.reshape(weights.size, -1)), weights.reshape(len(folds), -1)
    layer = _hidden_layer(rows, units, stream(seed, "head"))
    layers = np.hstack([np.ones((len(rows), 1)), rows, layer], dtype="f")
    by_draw = layers.reshape(*weights.shape, -1)
    features = np.einsum("tr,trp->tp", weights / weights.shape[1], by_draw)
    is_hidden = np.arange(features.shape[1]) > rows.shape[1]
    penalties = [np.where(is_hidden, hidden, rest) for hidden, rest in _PENALTIES]
    return CrossFit(features, targets, folds).predictions(penalties)


def _changes(data: Transitions) -> np.ndarray:
    """The standardised changes of state. After a termination the next state is often a placeholder,
    so that change counts as 0."""
    live = ~data.terminated
    changes = np.zeros(data.states.shape)
    moves = np.subtract(data.next_states[live], data.states[live], dtype=float)
    # A clock's steps differ only by float32's rounding, so they count as constant.
    varies = moves.std(0) > 2e-7 * np.abs(data.states).max(0)
    changes[live] = standardised(moves) * varies
    return changes


def _whitened(inputs: np.ndarray) -> np.ndarray:
    """Whitening exposes the small difference between two frames, which is the velocity."""
    inputs = standardised(inputs)
    variances, axes = np.linalg.eigh(inputs.T @ inputs / len(inputs))
    kept = np.flatnonzero(variances > 1e-9)
    return inputs @ (axes[:, kept] / np.sqrt(variances[kept]))


def _hidden_layer(inputs: np.ndarray, units: int, rng: np.random.Generator) -> np.ndarray:
    """Random tanh units. Each reads a few inputs or many, and is centred on a logged step."""
    size = max(inputs.shape[1], 1)
    reads = rng.random((inputs.shape[1], units)) < rng.choice([1.5, 3, 6], units) / size
    weights = rng.standard_normal(reads.shape) * reads / np.sqrt(np.maximum(reads.sum(0), 1))
    sums = inputs.astype(np.float32) @ weights.astype(np.float32)
    sums -= sums[rng.integers(len(sums), size=units), np.arange(units)]
    return np.tanh(sums, out=sums)
