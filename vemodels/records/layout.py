"""The structure of an observation that is an image, or a Dict or Tuple of several parts."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from vemodels.errors import InputError

MAX_COORDINATES = 1_000
"""The most numbers in a vector, and so in an image that is to be flattened."""
MAX_IMAGE_NUMBERS = 65_536
"""The most numbers in all the images of one observation: 128 × 128 × 4."""

Observation = Any
"""An index, an array, or dicts and tuples of arrays. It may have leading axes."""
Array = Any
"""A NumPy array, a JAX array or a tracer."""

_SHORTEST_SIDE, _SHORTEST_GREY_SIDE = 3, 8


class Leaf(NamedTuple):
    """One array of an observation.

    Attributes:
        path: the keys and positions that lead to it. A bare image has none.
        shape: its shape in the task.
        dtype: the name of the dtype in which a policy is given it.
        digits: (first value, count) for each entry of a discrete leaf.
    """

    path: tuple[str | int, ...]
    kind: Literal["image", "vector", "discrete"]
    shape: tuple[int, ...]
    dtype: str = "float32"
    digits: tuple[tuple[int, int], ...] = ()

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
        if len(self.shape) == 3:
            return _first_to_last(image) if _has_channels_first(self.shape) else image
        if _has_channels_first(self.shape[1:]):
            return _first_to_last(image.reshape(*image.shape[:-4], -1, *self.shape[2:]))
        stacked = image.swapaxes(-4, -3).swapaxes(-3, -2)
        return stacked.reshape(*stacked.shape[:-2], -1)


Layout = tuple[tuple[Any, ...], ...]
"""Leaves in the order of Gymnasium's `flatten`. From a file, they come as plain tuples."""


@cache
def leaves_of(layout: Layout) -> tuple[Leaf, ...]:
    return tuple(Leaf(*leaf) for leaf in layout)


def leaf_for(path: tuple[str | int, ...], shape: tuple[int, ...], dtype: np.dtype) -> Leaf:
    """An array of numbers is an image or a vector, by its shape and dtype alone."""
    if _is_image(shape, dtype):
        return Leaf(path, "image", shape, dtype.name)
    return Leaf(path, "vector", shape)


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
    groups: dict[str | int, tuple[list[Leaf], list[Array]]] = {}
    for leaf, array in zip(leaves, arrays, strict=True):
        group = groups.setdefault(leaf.path[depth], ([], []))
        group[0].append(leaf)
        group[1].append(array)
    parts = {key: nest(*group, depth + 1) for key, group in groups.items()}
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts


def concatenate(vectors: Sequence[Array]) -> Array:
    """Along the last axis, in JAX if any of them is JAX's."""
    lead = next((each for each in vectors if not isinstance(each, np.ndarray)), vectors[0])
    return lead.__array_namespace__().concatenate(vectors, axis=-1)


def check_image_size(leaves: Sequence[Leaf], whose: str, fix: str) -> None:
    size = sum(leaf.size for leaf in leaves if leaf.kind == "image")
    if size > MAX_IMAGE_NUMBERS:
        raise InputError(
            f"{whose} has images of {size:,} numbers, and the limit is {MAX_IMAGE_NUMBERS:,}, "
            f"which is 128 × 128 × 4. {fix}"
        )


def _is_image(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    if len(shape) == 2:
        # A small matrix of floats is more often a stack of vectors, or a table of objects.
        is_grey = dtype in (np.uint8, np.bool_) or prod(shape) > MAX_COORDINATES
        return is_grey and min(shape) >= _SHORTEST_GREY_SIDE
    if len(shape) not in (3, 4):
        return False
    frame = shape[-3:]
    return min(frame[1:] if _has_channels_first(frame) else frame[:2]) >= _SHORTEST_SIDE


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """Two equal sides are the picture's. Otherwise the channels are the shorter end."""
    first, middle, last = shape
    return first != middle and (middle == last or first < last)


def _first_to_last(image: Array) -> Array:
    return image.swapaxes(-3, -2).swapaxes(-2, -1)
