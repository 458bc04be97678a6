"""A model's errors when it is rolled out along k logged actions, and the values that they test.

The real sum is G = Σ_{i<k} γ^i r_i + γ^k v(o_k), which stops where the episode terminates. The
model's sum weighs each of its terms by the model's probability of continuing that far.

Axes: B rollouts, H halves, R draws in each half, N value functions, J outcomes. A random model has
two independent halves, since the product of their errors estimates the squared error of its mean
without bias.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling
from vemodels._support.seeds import stream
from vemodels.assessment.findings import Assessment, Error
from vemodels.data import episodes
from vemodels.data.columns import from_label
from vemodels.data.spaces import MAX_COORDINATES, Observation, Spaces
from vemodels.data.transitions import Transitions
from vemodels.errors import DivergedError, InputError, check_type
from vemodels.interfaces import World
from vemodels.losses.log_values import LogValues
from vemodels.markov.gains import regress
from vemodels.models.latent.model import ModelFree
from vemodels.models.neural.world import NeuralWorld
from vemodels.nets import Scale, action_inputs
from vemodels.regression import FOLDS, mean_and_std, ratio_margin
from vemodels.tabular.bellman import Expects

Values = Callable[[Observation], np.ndarray]
"""A function from a batch of observations to their values, [B, N]."""

MOST_STEPS = 20_000
_DRAWS = 4
_MOST_NUMBERS = 20_000_000  # In the states of one step of all the rollouts.
_FEWEST_BLOCKS = 5
_TABLE_COORDINATES = 32
_FEWEST_UPDATES, _MOST_UPDATES = 250, 4000
_DISCOUNTS = np.linspace(0.3, 0.95, 8)  # Those of the random value functions.
_UNITS, _CHUNK = 128, 2048
_compiled_step = compiling.jit(lambda world, *given: world.step(*given))


class Simulator:
    """Rolls out a tabular model or a `World` from its own `states` at the steps of a log.

    It `is_latent` if those states are encodings, and not the observations themselves.
    """

    def __init__(self, model: Any, data: Transitions, seed: int) -> None:
        world, self._spaces = world_of(model), data.spaces
        self._model = replace(world, coverage=None) if data.spaces.vectors else model
        self._rng = stream(seed, "rollouts")
        self.is_latent = isinstance(world, World) and world.has("encode")
        self.has_dynamics = not isinstance(model, ModelFree)
        self.states = world._of_observations("encode", data) if self.is_latent else data.states
        members = world.members if data.spaces.vectors else 1
        is_random = not data.spaces.vectors or self._is_random(data.actions)
        self.draws = (2, members * -(-_DRAWS // members)) if is_random else (1, members)  # H, R

    def roll_out(self, firsts: np.ndarray, actions: Iterable[np.ndarray]) -> Iterator[tuple]:
        """Start at the log's rows `firsts` [B], and take a batch of actions [B, ...] per step.

        Each step gives the rewards times the probability that the episode has lasted so far, the
        probability that it lasts further, both [B, H, R], and the next states [B · H · R, ...].
        """
        shape, copies = (len(firsts), *self.draws), int(np.prod(self.draws))
        states = jax.tree.map(lambda column: column[firsts.repeat(copies)], self.states)
        survival = np.ones(shape)
        for batch in actions:
            states, rewards, continuation = self._step(states, batch.repeat(copies, 0))
            rewards = survival * rewards.reshape(shape)
            survival = survival * continuation.reshape(shape)
            yield rewards, survival, raveled(states) if self.is_latent else states

    def _step(self, states: Any, actions: Any) -> Any:
        model, pairs = self._model, (actions, states)
        if not self._spaces.vectors:
            return model.sample(*pairs, self._rng), model.rewards[pairs], model.continuation[pairs]
        if not self.has_dynamics:  # Its next state is just its state together with the action.
            inputs = np.asarray(action_inputs(self._spaces, actions))
            return np.hstack([states, inputs]), np.zeros(len(states)), np.ones(len(states))
        with compiling.float32():
            key = jax.random.key(int(self._rng.integers(2**31)))
            return jax.device_get(_compiled_step(model, key, states, actions))

    def _is_random(self, actions: np.ndarray) -> bool:
        twice = (jax.tree.leaves(self._step(self.states, actions)) for _ in range(2))
        return not all(map(partial(np.array_equal, equal_nan=True), *twice))


def world_of(model: Any) -> Any:
    world = getattr(model, "world", model)
    check_type("model", world, World | Expects, "a fitted model, a World or an MDP")
    return world.multiplied_out() if isinstance(world, NeuralWorld) else world


def raveled(states: Any) -> np.ndarray:
    """A batch of pytrees as vectors."""
    return np.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(states)], dtype="f")


def subsample(data: Transitions, seed: int) -> Transitions:
    """The log, or random whole episodes of it if it is longer than `MOST_STEPS`."""
    if len(data) <= MOST_STEPS:
        return data
    kept = np.flatnonzero(episodes.held_out(data, MOST_STEPS, stream(seed, "assessed")))
    return data[kept[:MOST_STEPS]]


def errors_at(
    horizons: Sequence[int], model: Simulator, data: Transitions, values: Values, seed: int
) -> Assessment:
    """The errors, with no gains. A horizon is shortened until enough episodes reach it."""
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
    found = Assessment({}, {}, {}, None, None)
    for horizon, step in enumerate(model.roll_out(firsts, map(actions, range(max(wanted)))), 1):
        if not all(np.isfinite(part).all() for part in step):
            raise DivergedError(f"The model predicts NaN or infinity at step {horizon}.")
        rewards, survival, states = step
        rows, is_inside = np.minimum(firsts + horizon - 1, lasts), firsts + horizon - 1 <= lasts
        real_rewards = (data.rewards[rows] * is_inside)[:, None]
        model_rewards = rewards.mean(2)[..., None]
        real_sums += data.discount ** (horizon - 1) * real_rewards
        model_sums += data.discount ** (horizon - 1) * model_rewards
        if horizon not in wanted:
            continue
        is_known, is_alive = longest_known >= horizon, is_inside & ~data.terminated[rows]
        real_tails = data.discount**horizon * is_alive[:, None] * following[rows]
        if model.is_latent:
            # Its values are predicted from the unrolled states, by a fit to other episodes.
            targets = real_tails if model.has_dynamics else real_tails + real_sums
            draws = states.reshape(*survival.shape, -1)[is_known], survival[is_known]
            tails = np.zeros_like(targets[:, None])
            tails[is_known, 0] = regress(*draws, targets[is_known], folds[is_known], seed)
        else:
            tails = data.discount**horizon * _weighted(survival, values(states))
        measure = partial(_error, blocks, is_known)
        sums = real_sums + real_tails, model_sums + tails
        found.value_error[horizon] = measure(*sums, present[firsts], None)
        if model.has_dynamics:
            found.reward_error[horizon] = measure(real_rewards, model_rewards, 0 * real_rewards, 1)
        if coordinates and (goes_on := is_known & is_alive).any():
            chance = np.maximum(survival.mean(2)[..., None], 1e-30)
            predicted = _weighted(survival, coordinates(states)) / chance
            real, start = coordinates(data.next_states[rows]), coordinates(data.states[firsts])
            found.state_error[horizon] = _error(blocks, goes_on, real, predicted, start, 1.0)
    return found


def _known_horizons(data: Transitions, left: np.ndarray) -> np.ndarray:
    """The longest horizon whose outcome is known from each step, [T].

    Near a time limit only the windows that terminate would be known, so all of them are left out.
    """
    terminates, taken = data.terminated[np.arange(len(data)) + left - 1], episodes.steps_taken(data)
    has_limit = not terminates[taken == taken.max()].all()
    return np.where(terminates, taken.max() + 1 - taken if has_limit else np.inf, left)


def _weighted(survival: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The mean over draws of `outcomes` [B · H · R, J] times their `survival`, [B, H, J]."""
    return (survival[..., None] * outcomes.reshape(*survival.shape, -1)).mean(2)


def standardiser(states: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that divides by the standard deviations of `states`, and drops constants."""
    std = mean_and_std(states)[1]
    counted, unit = (std > 0) | ~std.any(), np.where(std > 0, std, 1)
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

    def share(errors: np.ndarray) -> tuple[float, float]:
        above, below = np.bincount(blocks, errors), np.bincount(blocks, totals)
        ratio = float(above.sum() / below.sum())
        return ratio, ratio_margin(above, below, ratio)

    mean, margin = share(squares)
    roots = np.maximum([mean, mean - margin, mean + margin, trivial.mean()], 0) ** 0.5
    lead, doubt = share(trivial - squares)
    return Error._make([*roots.tolist(), lead > doubt, float(units.mean())])


def learn_values(data: Transitions, kind: str = "log", seed: int = 0) -> Values:
    """The value of the policy that collected `data`, or eight random general value functions of it.

    The random ones have no units of their own. They get mean 0, and the standard deviation that
    the return would have if the log's rewards were independent.
    """
    spaces, rng = data.spaces, stream(seed, "random values")
    if spaces.has_images:
        data = as_vector_log(data[:MOST_STEPS])
    if not spaces.vectors:
        values = _of_table(data, kind, rng)
    elif kind == "log":
        updates = int(np.clip(len(data) // 4, _FEWEST_UPDATES, _MOST_UPDATES))
        values = LogValues.fit(data, updates, seed).of_the_log
    else:
        values = _random_of_vectors(data[:MOST_STEPS], rng)
    origin, unit = 0.0, 1.0
    if kind == "random":
        origin, unit = Scale.of(values(data.states[:MOST_STEPS]))
        unit = unit * (1 - min(data.discount, 0.99) ** 2) ** 0.5 / (data.rewards.std() or 1)
    return lambda seen: (values(as_vectors(spaces, seen)) - origin) / unit


def own_values(given: Any, data: Transitions) -> Values:
    """A user's function of a batch of observations, or for a table an array [S] or [S, N]."""
    kinds: Any = Callable if data.spaces.vectors else (Callable, Sequence, np.ndarray, jax.Array)
    check_type("values", given, kinds, '"log", "random" or a function of a batch of observations')
    if data.num_states is None:
        return lambda seen: _checked(given(seen), len(as_vectors(data.spaces, seen)))
    states = np.arange(data.num_states)
    if data.labels:
        states = np.array([from_label(label) for label in data.labels.states], object)
    table = _checked(given(states) if callable(given) else given, len(states))
    return partial(np.take, table, axis=0)


def _checked(values: ArrayLike, count: int) -> np.ndarray:
    if np.shape(values)[:1] != (count,) or np.ndim(values) > 2:
        raise InputError(
            f"values must give one row for each of a batch of {count:,} states, but gave the shape "
            f"{np.shape(values)}. Write it for a batch, as in states[:, 0] ** 2."
        )
    return arrays.finite("values", np.reshape(values, (count, -1)), None)


def before_and_after(function: Callable[[Any], np.ndarray], data: Transitions) -> list[np.ndarray]:
    """`function` of each step's observation, and of its next one. Images are read in chunks."""
    chunks = np.array_split(np.arange(len(data)), 1 + len(data) // _CHUNK * data.spaces.has_images)
    sides = data.observed, data.observed_next
    return [np.concatenate([function(side(rows)) for rows in chunks]) for side in sides]


def as_vectors(spaces: Spaces, observations: Any) -> Any:
    """Large images are averaged over squares of pixels. Vectors and indices stay as they are."""
    if not spaces.has_images:
        return observations
    images, vector = spaces.split(observations)
    side = int(np.ceil((spaces.observations / MAX_COORDINATES) ** 0.5))
    for axis in 1, 2:
        starts = (range(0, image.shape[axis], side) for image in images)
        images = list(map(partial(np.add.reduceat, axis=axis, dtype="f"), images, starts))
    parts = [image.reshape(len(image), -1) / side**2 for image in images]
    return np.hstack(parts if vector is None else [*parts, vector])


def as_vector_log(data: Transitions) -> Transitions:
    return data.with_states(*before_and_after(partial(as_vectors, data.spaces), data))


def _of_table(data: Transitions, kind: str, rng: np.random.Generator) -> Values:
    mdp = data.empirical
    policy = (mdp.visits / np.maximum(mdp.visits.sum(0), 1)).T
    tasks, shape = [mdp], mdp.rewards.shape
    if kind == "random":
        tasks = [mdp.with_rewards(rng.normal(size=shape)).with_discount(g) for g in _DISCOUNTS]
    return partial(np.take, np.column_stack([task.evaluate(policy) for task in tasks]), axis=0)


def _random_of_vectors(data: Transitions, rng: np.random.Generator) -> Values:
    """Least-squares TD on a random hidden layer. Each cumulant is one of its units."""
    scale, size = Scale.of(data.states), data.spaces.observations
    weights, biases = rng.normal(0, size**-0.5, (size, _UNITS)), rng.standard_normal(_UNITS)

    def features(states: np.ndarray) -> np.ndarray:
        hidden = np.tanh((states - scale.origin) / scale.unit @ weights + biases)
        return np.column_stack([hidden, np.ones(len(states))])

    now = features(data.states)
    gram = now.T @ now
    onward = now.T @ (features(data.next_states) * ~data.terminated[:, None])
    ridged = gram + 1e-3 * len(data) * np.eye(len(gram))
    solutions = [np.linalg.solve(ridged - g * onward, gram[:, j]) for j, g in enumerate(_DISCOUNTS)]
    solved = np.column_stack(solutions)
    return lambda states: features(states) @ solved
