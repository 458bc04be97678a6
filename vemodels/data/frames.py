"""Observations with images, stored so that a frame which two steps share is held once."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from vemodels._support import arrays
from vemodels.data.spaces import Layout, Leaf, Observation, check_image_size, leaves_of, nest
from vemodels.errors import InputError

_BLOCK = 256  # Frames compared at a time, so that no step makes a second copy of them all.


class FrameStore(NamedTuple):
    """The observations of T steps, in F frames."""

    arrays: tuple[np.ndarray, ...]  # One for each leaf of an observation, [F, ...].
    before: np.ndarray  # The frame that each step starts from, [T].
    after: np.ndarray

    @classmethod
    def of(
        cls, leaves: Sequence[Leaf], states: Observation, next_states: Observation, steps: int
    ) -> Self:
        """Check and store a user's arrays [T, ...]."""
        check_image_size(leaves)
        own = [checked("states", leaf, states, steps) for leaf in leaves]
        following = [checked("next_states", leaf, next_states, steps) for leaf in leaves]
        rows = np.arange(steps)
        is_new = np.append(True, _differ(following, rows[:-1], own, rows[1:]))
        after = rows + np.cumsum(is_new)
        frames = tuple(np.empty((after[-1] + 1, *each.shape[1:]), each.dtype) for each in own)
        for stored, first, second in zip(frames, own, following, strict=True):
            stored[after - 1], stored[after] = first, second
        return cls(frames, after - 1, after)

    @classmethod
    def joined(cls, parts: Sequence["FrameStore"]) -> Self:
        parts = [part.compacted() for part in parts]
        offsets = np.cumsum([0, *(len(part.arrays[0]) for part in parts[:-1])])
        shifts = np.repeat(offsets, [len(part.before) for part in parts])
        frames, before, after = zip(*parts, strict=True)
        joined = tuple(map(np.concatenate, zip(*frames, strict=True)))
        return cls(joined, np.concatenate(before) + shifts, np.concatenate(after) + shifts)

    def gather(self, layout: Layout, numbers: np.ndarray) -> Observation:
        return nest(leaves_of(layout), [each.take(numbers, 0) for each in self.arrays])

    def take(self, rows: slice | np.ndarray) -> Self:
        return self._replace(before=self.before[rows], after=self.after[rows])

    def compacted(self) -> Self:
        """A copy without the frames that no step uses."""
        used, places = np.unique([self.before, self.after], return_inverse=True)
        if len(used) == len(self.arrays[0]):
            return self
        return type(self)(tuple(each[used] for each in self.arrays), *places.reshape(2, -1))

    def jumps(self) -> np.ndarray:
        """Whether the following step starts from another observation, [T − 1]."""
        jumps = self.after[:-1] != self.before[1:]
        ends, starts = self.after[:-1][jumps], self.before[1:][jumps]
        jumps[jumps] = _differ(self.arrays, ends, self.arrays, starts)
        return jumps


def checked(name: str, leaf: Leaf, observations: Observation, count: int) -> np.ndarray:
    """That leaf of `count` observations, in its own dtype."""
    name += "".join(f"[{key!r}]" for key in leaf.path)
    try:
        given = leaf.of(observations)
    except (LookupError, TypeError):
        raise InputError(f"{name} is missing. Give every part of the observations.") from None
    return check_leaf(name, leaf, given, count)


def check_leaf(name: str, leaf: Leaf, given: Observation, count: int) -> np.ndarray:
    array, shape = np.asarray(given), (count, *leaf.shape)
    if array.dtype.kind not in "biuf" or array.shape != shape:
        raise InputError(
            f"{name} must be numbers of shape {list(shape)}, not {array.dtype} of shape "
            f"{list(array.shape)}."
        )
    if leaf.kind == "image" and array.dtype != leaf.dtype:
        raise InputError(f"{name} must be {leaf.dtype} like the other images, not {array.dtype}.")
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        arrays.finite(name, array, None, array.dtype)
    return array.astype(leaf.dtype, copy=False)


def _differ(
    ours: Sequence[np.ndarray], rows: np.ndarray, theirs: Sequence[np.ndarray], others: np.ndarray
) -> np.ndarray:
    found = np.zeros(len(rows), bool)
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        for first, second in zip(ours, theirs, strict=True):
            unequal = first[rows[block]] != second[others[block]]
            found[block] |= unequal.reshape(len(unequal), -1).any(1)
    return found
