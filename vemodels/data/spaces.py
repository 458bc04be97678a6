"""The observation and action spaces, and conversion between a task's format and a policy's.

An image, or a Dict or Tuple of several parts, has a `Layout` with a `Leaf` for each array.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from math import prod
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from vemodels._support import arrays, footprint
from vemodels.data.columns import Columns
from vemodels.errors import InputError

Observation = Any  # An index, an array, or dicts and tuples of arrays. It may have leading axes.
Array = Any  # NumPy's or JAX's.
Digits = tuple[tuple[int, int], ...]  # (first value, count) for each entry of a discrete array.

MAX_COORDINATES = 1_000  # The most numbers in a vector, and so in an image that is to be flattened.
_MAX_IMAGE_NUMBERS = 128 * 128 * 4  # In all the images of one observation.
_SHORTEST_SIDE, _SHORTEST_GREY_SIDE = 3, 8
_WIDEST_RANGE = 2e6  # That of actions within a million of 0.
_OPTIONAL_FIELDS = "columns", "episode_length", "layout", "action_digits", "action_shape"


class Leaf(NamedTuple):
    """One array of an observation."""

    path: tuple[str | int, ...]  # The keys and positions that lead to it. A bare image has none.
    kind: Literal["image", "vector", "discrete"]
    shape: tuple[int, ...]
    dtype: str = "float32"  # That in which a policy is given it.
    digits: Digits = ()

    @property
    def size(self) -> int:
        """The numbers that it flattens to."""
        return sum(count for _, count in self.digits) or prod(self.shape)

    def of(self, observation: Observation) -> Array:
        for key in self.path:
            observation = observation[key]
        return observation

    def flatten(self, array: Array) -> Array:
        """[..., size] in float32, where each discrete entry is one-hot."""
        leading = array.shape[: array.ndim - len(self.shape)]
        array = array.reshape(*leading, prod(self.shape))
        if self.digits:
            entries = np.repeat(np.arange(len(self.digits)), [count for _, count in self.digits])
            values = np.concatenate([first + np.arange(count) for first, count in self.digits])
            array = array[..., entries] == values
        return array.astype(np.float32)

    def channels_last(self, image: Array) -> Array:
        """[..., H, W, C]. The frames of a stack become channels."""
        if len(self.shape) == 2:
            return image[..., None]
        if _has_channels_first(self.shape[-3:]):
            if len(self.shape) == 4:
                image = image.reshape(*image.shape[:-4], -1, *self.shape[2:])
            return image.swapaxes(-3, -2).swapaxes(-2, -1)
        if len(self.shape) == 3:
            return image
        stacked = image.swapaxes(-4, -3).swapaxes(-3, -2)
        return stacked.reshape(*stacked.shape[:-2], -1)


Layout = tuple[tuple[Any, ...], ...]
"""Leaves in the order of Gymnasium's `flatten`. From a file, they come as plain tuples."""


@cache
def leaves_of(layout: Layout) -> tuple[Leaf, ...]:
    return tuple(Leaf(*leaf) for leaf in layout)


def leaf_for(path: tuple[str | int, ...], shape: tuple[int, ...], dtype: np.dtype) -> Leaf:
    """An array of numbers is an image or a vector, by its shape and dtype alone."""
    is_image, frame = False, shape[-3:]
    if len(shape) == 2:
        # A small matrix of floats is more often a stack of vectors, or a table of objects.
        is_grey = dtype in (np.uint8, np.bool_) or prod(shape) > MAX_COORDINATES
        is_image = is_grey and min(shape) >= _SHORTEST_GREY_SIDE
    elif len(shape) in (3, 4):
        is_image = min(frame[1:] if _has_channels_first(frame) else frame[:2]) >= _SHORTEST_SIDE
    return Leaf(path, "image", shape, dtype.name) if is_image else Leaf(path, "vector", shape)


def layout_of(observations: Observation, path: tuple[str | int, ...] = ()) -> tuple[Leaf, ...]:
    """The layout of a user's arrays [T, ...]. Keys are sorted, as Gymnasium sorts them."""
    if isinstance(observations, Mapping):
        parts = (layout_of(observations[key], (*path, key)) for key in sorted(observations))
        return tuple(leaf for part in parts for leaf in part)
    return (leaf_for(path, np.shape(observations)[1:], np.asarray(observations[:1]).dtype),)


def nest(leaves: Sequence[Leaf], arrays: Sequence[Array], depth: int = 0) -> Observation:
    """An array for each leaf, in the dicts and tuples that their paths describe."""
    if len(leaves[0].path) == depth:
        return arrays[0]
    parts = {}
    for key, group in groupby(zip(leaves, arrays, strict=True), lambda pair: pair[0].path[depth]):
        inner, theirs = zip(*group, strict=True)
        parts[key] = nest(inner, theirs, depth + 1)
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts


def concatenate(vectors: Sequence[Array]) -> Array:
    """Along the last axis, in JAX if any of them is JAX's."""
    lead = next((each for each in vectors if not isinstance(each, np.ndarray)), vectors[0])
    return lead.__array_namespace__().concatenate(vectors, axis=-1)


def check_image_size(leaves: Sequence[Leaf], whose: str = "The log", fix: str = "") -> None:
    size = sum(leaf.size for leaf in leaves if leaf.kind == "image")
    if size > _MAX_IMAGE_NUMBERS:
        raise InputError(
            f"{whose} has images of {size:,} numbers, and the limit is {_MAX_IMAGE_NUMBERS:,}, "
            f"which is 128 × 128 × 4. {fix or 'Scale them down.'}"
        )


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """Two equal sides are the picture's. Otherwise the channels are the shorter end."""
    first, middle, last = shape
    return first != middle and (middle == last or first < last)


class _Fields(NamedTuple):
    observations: int
    actions: int
    vectors: bool
    bounds: tuple[tuple[float, float], ...] | None = None
    digits: Digits = ()
    first_action: int = 0
    action_labels: tuple[str, ...] = ()
    columns: Columns = ()
    episode_length: int = 0
    layout: Layout = ()
    action_digits: Digits = ()
    action_shape: tuple[int, ...] = ()


class Spaces(_Fields):
    """The observations and actions of a task or a policy.

    A policy sees an index, or a float32 vector [D]. If there are images, it sees the task's own
    structure instead: an image in its own shape and dtype, or a dict or tuple of arrays.

    Attributes:
        observations: the number of discrete observations, or the length D of a flattened one.
        actions: the number of discrete actions, or the length A of a continuous one.
        vectors: whether observations are vectors or images, rather than indices.
        bounds: (lowest, highest) for each coordinate of a continuous action.
        digits: (first value, count) for each part of a finite observation, such as Blackjack's
            three. Without them an observation is its own index.
        first_action: the task's own number for the action 0.
        action_labels: the user's own name for each action, when observations are vectors.
        columns: the (name, origin, categories) of each column of a log that made the state.
        episode_length: the most steps in an episode, if the last of `columns` counts them.
        layout: the path, kind, shape and dtype of each array in an image or a compound observation.
        action_digits: (first value, count) for each entry of a MultiDiscrete or MultiBinary action.
            A policy chooses one index for the whole action.
        action_shape: the shape of that action in the task.
    """

    __slots__ = ()

    def __str__(self) -> str:
        seen = f"{self.observations:,} " + ("coordinates" if self.vectors else "observations")
        return f"{seen} and {self.actions:,} " + "continuous " * bool(self.bounds) + "actions"

    def _asdict(self) -> dict[str, Any]:
        """The fields as a file's header stores them. Empty optional fields are left out."""
        named = zip(self._fields, self, strict=True)
        return {name: value for name, value in named if value or name not in _OPTIONAL_FIELDS}

    @property
    def has_images(self) -> bool:
        """Whether any part of an observation is an image."""
        return any(leaf.kind == "image" for leaf in leaves_of(self.layout))

    def check_same(self, other: Spaces, what: str) -> None:
        """Refuse `other` spaces that differ from these. `what` names their owner in the message."""
        if str(self) != str(other):
            raise InputError(f"The {what} is for {self}, but was given {other}.")
        if self.has_images and self.layout != other.layout:
            raise InputError(
                f"The {what} is for {describe(self)}, but was given {describe(other)}."
            )

    def encode(self, observation: Any) -> Observation:
        """The task's observation as a policy sees it. A compound one may already be flat.

        It is a copy, since an environment may write every observation into the same array.
        """
        if not self.vectors:
            is_index = not self.digits or (len(self.digits) > 1 and np.ndim(observation) == 0)
            digits = ((0, self.observations),) if is_index else self.digits
            return _index_of(observation, digits, "observation")
        if not self.layout or (not self.has_images and _is_flat(observation, self.observations)):
            return np.array(observation, np.float32).ravel()
        leaves = leaves_of(self.layout)
        if self.has_images:
            return nest(leaves, [self._read(leaf, observation) for leaf in leaves])
        return np.concatenate([leaf.flatten(self._read(leaf, observation)) for leaf in leaves])

    def unrounded(self, observation: Any) -> Any:
        """A task's compound observation as a flat float64 vector. Any other is left as it is."""
        if not self.layout or _is_flat(observation, self.observations):
            return observation
        parts = ((leaf, np.asarray(leaf.of(observation), float)) for leaf in leaves_of(self.layout))
        return np.hstack([leaf.flatten(x) if leaf.digits else x.ravel() for leaf, x in parts])

    def decode(self, action: Any) -> Any:
        """An action as the task takes it: its own number or numbers, or a vector within bounds."""
        if self.action_digits:
            firsts, counts = zip(*self.action_digits, strict=True)
            return np.add(np.unravel_index(int(action), counts), firsts).reshape(self.action_shape)
        if self.bounds is None:
            return int(action) + self.first_action
        # A NaN action must not crash the simulator before the NaN observation is reported.
        return np.clip(np.nan_to_num(action), *np.transpose(self.bounds))

    def split(self, observations: Observation) -> tuple[list[Array], Array | None]:
        """The images [..., H, W, C] in their own dtypes, and the rest as float32 [..., V] or None.

        Discrete parts are one-hot. It takes NumPy or JAX arrays with any leading axes.
        """
        if not self.has_images:
            return [], self.flatten(observations)
        parts = [(leaf, leaf.of(observations)) for leaf in leaves_of(self.layout)]
        images = [leaf.channels_last(array) for leaf, array in parts if leaf.kind == "image"]
        rest = [leaf.flatten(array) for leaf, array in parts if leaf.kind != "image"]
        return images, concatenate(rest) if rest else None

    def flatten(self, observations: Observation) -> Array:
        """Float32 [..., D], in the order of Gymnasium's `flatten`. An index becomes one-hot."""
        if self.has_images:
            leaves = leaves_of(self.layout)
            return concatenate([leaf.flatten(leaf.of(observations)) for leaf in leaves])
        array = observations if hasattr(observations, "shape") else np.asarray(observations)
        if not self.vectors:
            array = array[..., None] == np.arange(self.observations)
        return array.astype(np.float32)

    def blank(self) -> Observation:
        """One observation of zeros, as a policy sees it."""
        if self.has_images:
            leaves = leaves_of(self.layout)
            return nest(leaves, [np.zeros(leaf.shape, leaf.dtype) for leaf in leaves])
        return np.zeros(self.observations, np.float32) if self.vectors else np.zeros((), np.int32)

    def as_action(self, action: Any) -> np.ndarray:
        """An action in one shape and dtype, whatever gave it, so that compiled code is reused."""
        if self.bounds:
            return np.full(self.actions, np.ravel(action), np.float32)
        return np.asarray(action, np.int32)

    def flattened(self) -> Self:
        """The spaces of a policy that sees these images as part of one vector."""
        leaves = leaves_of(self.layout)
        if not self.has_images:
            return self
        flat = (each if each.digits else Leaf(each.path, "vector", each.shape) for each in leaves)
        return self._replace(layout=tuple(flat) if leaves[0].path else ())

    def _read(self, leaf: Leaf, observation: Any) -> np.ndarray:
        try:
            array = np.array(leaf.of(observation), leaf.dtype)
            array = array if leaf.kind == "image" else array.reshape(leaf.shape)
        except (LookupError, TypeError, ValueError):
            array = None
        if array is None or array.shape != leaf.shape:
            raise InputError(
                f"The observation {observation!r:.80} does not fit its observation_space, which "
                f"holds {describe(self)}."
            )
        if leaf.digits:
            _index_of(array, leaf.digits, "observation")
        return array


def describe(spaces: Spaces) -> str:
    """The observations in words, with the shape of each array."""

    def shown(leaf: Leaf) -> str:
        shape = " × ".join(map(str, leaf.shape)) or "1"
        what = {"image": f"a {leaf.dtype} image", "vector": "a vector"}.get(leaf.kind, "choices")
        return f"{what} of shape {shape}" + f" at {list(leaf.path)}" * bool(leaf.path)

    return ", ".join(map(shown, leaves_of(spaces.layout))) or str(spaces).partition(" and ")[0]


def as_chosen(spaces: Spaces, action: Any) -> Any:
    """The task's own action as a policy chooses it: an index from 0, or a float32 vector [A]."""
    if spaces.action_digits:
        return _index_of(action, spaces.action_digits, "action")
    if spaces.bounds:
        return np.asarray(action, np.float32).ravel()
    return int(action) - spaces.first_action


def checked_batch(spaces: Spaces, observations: Any) -> Observation:
    """A batch of vectors [B, D], or of observations with images, as a policy sees them."""
    if not spaces.has_images:
        return arrays.finite("observations", observations, (None, spaces.observations), np.float32)
    leaves = leaves_of(spaces.layout)
    try:
        parts = [(leaf.of(observations), (None, *leaf.shape), leaf.dtype) for leaf in leaves]
    except (LookupError, TypeError):
        raise InputError(f"observations must be a batch of {describe(spaces)}.") from None
    return nest(leaves, [arrays.finite("observations", *part) for part in parts])


def is_bounded(spaces: Spaces) -> bool:
    """Whether random actions can be drawn. An enormous bound usually stands for infinity."""
    return all(high - low < _WIDEST_RANGE for low, high in spaces.bounds or ())


def check_bounded(spaces: Spaces) -> None:
    if not is_bounded(spaces):
        low, high = max(spaces.bounds or (), key=lambda pair: pair[1] - pair[0])
        raise InputError(
            f"The task's actions range from {low:g} to {high:g}, which is too wide to explore. Set "
            "its action_space to the Box of the useful actions, and remove any ClipAction, since "
            "vemodels clips actions itself. If a finite range is really that wide, wrap the task "
            "in gymnasium.wrappers.RescaleAction(env, -1, 1)."
        )


def check_flattenable(spaces: Spaces) -> None:
    """Refuse images that are too large for a method that sees them as one vector."""
    if spaces.has_images and spaces.observations > MAX_COORDINATES:
        raise InputError(
            f"These observations are images of {spaces.observations:,} numbers, and a method for "
            f"vectors takes at most {MAX_COORDINATES:,}. Use --model latent (LatentModel), which "
            "is the model for images."
        )


def _index_of(given: Any, digits: Digits, what: str) -> int:
    index, values = 0, np.ravel(given).tolist()
    if len(values) == len(digits):
        for value, (first, count) in zip(values, digits, strict=True):
            if value not in range(first, first + count):
                break
            index = index * count + int(value) - first
        else:
            return index
    raise InputError(f"The {what} {given!r} is outside its own space.")


def _is_flat(observation: Any, size: int) -> bool:
    if isinstance(observation, tuple | list):
        return len(observation) == size and all(map(np.isscalar, observation))
    return not isinstance(observation, Mapping) and np.size(observation) == size


class Labels(NamedTuple):
    """The user's own name for each state index and each action index."""

    states: tuple[str, ...]
    actions: tuple[str, ...]

    @classmethod
    def indices(cls, spaces: Spaces) -> Self:
        """Each index as its own name."""
        return cls(*(tuple(map(str, range(n))) for n in (spaces.observations, spaces.actions)))


def check_room(spaces: Spaces, steps: int) -> None:
    """Refuse a log that would not fit in memory, before it is collected."""
    if spaces.has_images:
        sizes = (leaf.size * np.dtype(leaf.dtype).itemsize for leaf in leaves_of(spaces.layout))
        footprint.check_images(steps, sum(sizes))
    else:
        footprint.check_transitions(steps, spaces.observations if spaces.vectors else 1)
