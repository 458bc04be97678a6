"""A model's errors after k logged actions.

The real sum is G = Σ_{i<k} γ^i r_i + γ^k v(o_k), which stops where the episode terminates. The
model's sum weighs each of its terms by the model's probability of continuing that far.

Axes: B windows, H halves and R draws (see `rollouts.py`), N value functions, J outcomes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from vemodels._support.seeds import stream
from vemodels.assessment.rollouts import RolloutStep, Simulator, raveled
from vemodels.assessment.values import Values, before_and_after
from vemodels.errors import DivergedError
from vemodels.markov.gains import regress
from vemodels.markov.ridge import FOLDS
from vemodels.records import episodes
from vemodels.records.transitions import Transitions

MOST_STEPS = 20_000
_MOST_NUMBERS = 20_000_000  # In the states of one step of all the rollouts.
_FEWEST_BLOCKS = 5
_TABLE_COORDINATES = 32


class Error(NamedTuple):
    """A root-mean-square error with its 95% interval, beside that of a trivial model.

    The trivial model knows neither the actions nor the dynamics. It predicts a value or a
    coordinate by linear regression on its present one, and a reward by the mean.

    Attributes:
        is_better: whether the model beats the trivial one, by a paired 95% interval.
        unit: one unit of the error in the task's own units, as a mean over what was measured.
    """

    error: float
    low: float
    high: float
    trivial: float
    is_better: bool
    unit: float

    def __str__(self) -> str:
        return "{:.3g} ({:.3g} to {:.3g})".format(*self)


class HorizonErrors(NamedTuple):
    horizon: int
    value: Error
    reward: Error | None
    state: Error | None


def subsample(data: Transitions, seed: int) -> Transitions:
    """The log, or random whole episodes of it if it is longer than `MOST_STEPS`."""
    if len(data) <= MOST_STEPS:
        return data
    kept = np.flatnonzero(episodes.held_out(data, MOST_STEPS, stream(seed, "assessed")))
    return data[kept[:MOST_STEPS]]


def errors_at(
    horizons: Sequence[int], model: Simulator, data: Transitions, values: Values, seed: int
) -> Iterator[HorizonErrors]:
    """The errors at each horizon, shortened where necessary so that enough episodes reach it."""
    rng, blocks, left = stream(seed, "errors"), episodes.blocks(data), episodes.steps_left(data)
    reaches = np.sort(np.maximum.reduceat(left, np.unique(blocks, return_index=True)[1]))
    wanted = {min(horizon, int(reaches[-_FEWEST_BLOCKS:][0])) for horizon in horizons}
    coordinates = None if model.is_latent else _coordinates(data, rng)
    size = max(raveled(model.states).shape[1], _TABLE_COORDINATES) * np.prod(model.draws)
    firsts = np.arange(0, len(data), 1 + len(data) * size // _MOST_NUMBERS)
    lasts, blocks = firsts + left[firsts] - 1, blocks[firsts]
    longest_known = _known_horizons(data, left)[firsts]
    folds = rng.permutation(blocks.max() + 1)[blocks] % FOLDS

    def actions(step: int) -> np.ndarray:
        # Stopping where the real episode did would tell the model when that was.
        drawn = rng.integers(len(data), size=len(firsts))
        return data.actions[np.where(firsts + step <= lasts, firsts + step, drawn)]

    present, following = before_and_after(values, data)
    real_sums, model_sums = np.zeros((len(firsts), 1)), np.zeros((len(firsts), model.draws[0], 1))
    steps = model.roll_out(firsts, map(actions, range(max(wanted))))
    for horizon, step in enumerate(steps, 1):
        if not all(np.isfinite(part).all() for part in step):
            raise DivergedError(f"The model predicts NaN or infinity at step {horizon}.")
        rows, is_inside = np.minimum(firsts + horizon - 1, lasts), firsts + horizon - 1 <= lasts
        real_rewards = (data.rewards[rows] * is_inside)[:, None]
        model_rewards = step.rewards.mean(2)[..., None]
        real_sums += data.discount ** (horizon - 1) * real_rewards
        model_sums += data.discount ** (horizon - 1) * model_rewards
        if horizon not in wanted:
            continue
        is_known, is_alive = longest_known >= horizon, is_inside & ~data.terminated[rows]
        real_tails = data.discount**horizon * is_alive[:, None] * following[rows]
        if model.is_latent:
            targets = real_tails if model.has_dynamics else real_tails + real_sums
            tails = _fitted_head(step, targets, is_known, folds, seed)
        else:
            tails = data.discount**horizon * _weighted(step, values(step.states))
        measure = partial(_error, blocks, is_known)
        value = measure(real_sums + real_tails, model_sums + tails, present[firsts], None)
        reward = measure(real_rewards, model_rewards, 0 * real_rewards, 1.0)
        state = None
        if coordinates and (is_known & is_alive).any():
            survival = np.maximum(step.survival.mean(2)[..., None], 1e-30)
            state = _error(
                blocks,
                is_known & is_alive,
                coordinates(data.next_states[rows]),
                _weighted(step, coordinates(step.states)) / survival,
                coordinates(data.states[firsts]),
                1.0,
            )
        yield HorizonErrors(horizon, value, reward if model.has_dynamics else None, state)


def _known_horizons(data: Transitions, left: np.ndarray) -> np.ndarray:
    """The longest horizon whose outcome is known from each step, [T].

    Near a time limit only the windows that terminate would be known, so all of them are left out.
    """
    terminates, taken = data.terminated[np.arange(len(data)) + left - 1], episodes.steps_taken(data)
    has_limit = not terminates[taken == taken.max()].all()
    return np.where(terminates, taken.max() + 1 - taken if has_limit else np.inf, left)


def _weighted(step: RolloutStep, outcomes: np.ndarray) -> np.ndarray:
    """The mean over draws of `outcomes` [B · H · R, J] times their `survival`, [B, H, J]."""
    return (step.survival[..., None] * outcomes.reshape(*step.survival.shape, -1)).mean(2)


def _fitted_head(
    step: RolloutStep, targets: np.ndarray, used: np.ndarray, folds: np.ndarray, seed: int
) -> np.ndarray:
    """`targets` [B, N] as predicted from the unrolled states, by a fit to other episodes."""
    survival = step.survival.reshape(len(targets), -1)
    states = step.states.reshape(*survival.shape, -1)
    predicted, rng = np.zeros_like(targets), stream(seed, "head")
    predicted[used] = regress(states[used], survival[used], targets[used], folds[used], rng)
    return predicted[:, None]


def standardiser(states: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that divides by the standard deviations of `states`, and drops constants."""
    varies = np.ptp(states, axis=0) > 0
    counted = varies if varies.any() else ~varies
    unit = np.where(varies, states.std(0, dtype=float), 1)
    return lambda vectors: (vectors / unit)[:, counted]


def _coordinates(data: Transitions, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """A function from states to standardised vectors. An index is one-hot, or in a large table a
    random vector, which keeps the distances between one-hot ones on average."""
    if not (count := data.num_states):
        return standardiser(data.states)
    is_small = count <= _TABLE_COORDINATES
    table = np.eye(count) if is_small else rng.standard_normal((count, _TABLE_COORDINATES))
    table /= table[data.states].var(0).mean() ** 0.5 or 1
    return lambda states: table[states]


def _error(
    blocks: np.ndarray,
    used: np.ndarray,
    real: np.ndarray,
    predicted: np.ndarray,
    present: np.ndarray,
    unit: float | None,
) -> Error:
    """The error of `predicted` [B, H, J] against `real` [B, J]. With no `unit`, each outcome's
    error is divided by its standard deviation, unless the outcome is constant."""
    blocks = np.unique(blocks[used], return_inverse=True)[1]
    misses = real[used, None] - predicted[used]
    centred, inputs = (each[used] - each[used].mean(0) for each in (real, present))
    slopes = (centred * inputs).sum(0) / np.maximum(np.square(inputs).sum(0), 1e-300)
    is_scaled = (centred.std(0) > 1e-6 * np.abs(real[used]).max(0)) & (unit is None)
    units = np.where(is_scaled, centred.std(0), unit or 1)
    squares = (misses[:, 0] * misses[:, -1] / units**2).mean(1)
    trivial = np.square((centred - slopes * inputs) / units).mean(1)
    totals = np.where(is_scaled, np.square(centred / units), 1).mean(1)
    mean, margin = _ratio(squares, totals, blocks)
    roots = np.maximum([mean, mean - margin, mean + margin, trivial.mean()], 0) ** 0.5
    lead, doubt = _ratio(trivial - squares, totals, blocks)
    return Error._make([*roots.tolist(), lead > doubt, float(units.mean())])


def _ratio(above: np.ndarray, below: np.ndarray, blocks: np.ndarray) -> tuple[float, float]:
    """The ratio of the sums, and the half-width of Student's 95% interval over the blocks."""
    above, below = np.bincount(blocks, above), np.bincount(blocks, below)
    ratio, freedom = above.sum() / below.sum(), max(len(above) - 1, 1)
    error = np.std(above - ratio * below) * len(above) / freedom**0.5 / below.sum()
    return float(ratio), float(stdtrit(freedom, 0.975) * error)
