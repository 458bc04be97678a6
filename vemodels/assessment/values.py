"""The value functions on which a model is tested. Axes: B rows, N functions, S states."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels._support.seeds import stream
from vemodels.bases.learned_values import LearnedValues
from vemodels.data.columns import from_label
from vemodels.data.spaces import MAX_COORDINATES, Observation, Spaces
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, check_type
from vemodels.training.networks import origin_and_unit

Values = Callable[[Observation], np.ndarray]
"""A function from a batch of observations to their values, [B, N]."""

_MOST_ROWS = 20_000
_FEWEST_UPDATES, _MOST_UPDATES = 250, 4000
_RANDOM_DISCOUNTS = np.linspace(0.3, 0.95, 8)
_UNITS, _CHUNK = 128, 2048


def learn_values(data: Transitions, kind: str = "log", seed: int = 0) -> Values:
    """The value of the policy that collected `data`, or eight random general value functions of it.

    The random ones have no units of their own. They get mean 0, and the standard deviation that
    the return would have if the log's rewards were independent.
    """
    spaces, rng = data.spaces, stream(seed, "random values")
    if spaces.has_images:
        data = as_vector_log(data[:_MOST_ROWS])
    if not spaces.vectors:
        values = _of_table(data, kind, rng)
    elif kind == "log":
        updates = int(np.clip(len(data) // 4, _FEWEST_UPDATES, _MOST_UPDATES))
        values = LearnedValues(updates=updates).fit(data, seed=seed).of_the_log
    else:
        values = _random_of_vectors(data[:_MOST_ROWS], rng)
    origin, unit = 0.0, 1.0
    if kind == "random":
        origin, unit = origin_and_unit(values(data.states[:_MOST_ROWS]))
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
    return arrays.finite("values", np.reshape(values, (count, -1)), (count, None))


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
    tasks = [mdp]
    if kind == "random":
        cumulants = rng.standard_normal((len(_RANDOM_DISCOUNTS), *mdp.rewards.shape))
        pairs = zip(cumulants, _RANDOM_DISCOUNTS, strict=True)
        tasks = [mdp.with_rewards(each).with_discount(discount) for each, discount in pairs]
    return partial(np.take, np.column_stack([task.evaluate(policy) for task in tasks]), axis=0)


def _random_of_vectors(data: Transitions, rng: np.random.Generator) -> Values:
    """Least-squares TD on a random hidden layer. Each cumulant is one of its units."""
    scale, size = origin_and_unit(data.states), data.spaces.observations
    weights, biases = rng.normal(0, size**-0.5, (size, _UNITS)), rng.standard_normal(_UNITS)

    def features(states: np.ndarray) -> np.ndarray:
        hidden = np.tanh((states - scale.origin) / scale.unit @ weights + biases)
        return np.column_stack([hidden, np.ones(len(states))])

    now = features(data.states)
    gram = now.T @ now
    onward = now.T @ (features(data.next_states) * ~data.terminated[:, None])
    ridged = gram + 1e-3 * len(data) * np.eye(len(gram))
    solved = np.column_stack(
        [np.linalg.solve(ridged - g * onward, gram[:, j]) for j, g in enumerate(_RANDOM_DISCOUNTS)]
    )
    return lambda states: features(states) @ solved
