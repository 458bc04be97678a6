"""A table that is written with wildcards and read only where it matters."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from math import prod

import numpy as np

Index = int | None
"""None is the wildcard."""


class WildcardTable:
    """Entries in which any index may be a wildcard. The last match wins, and other cells are 0.

    An entry costs the same whatever it covers. Entries are grouped by which axes they fix, and
    within a group each is known by its flat position with the other axes at 0.
    """

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        self._strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self._values, self._lines = array("d", [0.0]), array("q", [0])
        self._groups: dict[tuple[bool, ...], tuple[array[int], array[int]]] = defaultdict(
            lambda: (array("q"), array("q"))
        )

    def __len__(self) -> int:
        return len(self._values) - 1

    def set(self, indices: Sequence[Index], value: float, line: int) -> None:
        """Write `value` wherever `indices` fit. Axes beyond them are wildcards."""
        padded = [*indices, *[None] * (len(self.shape) - len(indices))]
        keys, entries = self._groups[tuple(index is not None for index in padded)]
        keys.append(sum(i * stride for i, stride in zip(padded, self._strides, strict=True) if i))
        entries.append(len(self._values))
        self._values.append(value)
        self._lines.append(line)

    def coverage(self) -> int:
        """How many cells the nonzero entries cover, counting overlaps: the work of `support`."""
        return sum(len(self._nonzero(fixed)) * prod(self._free(fixed)) for fixed in self._groups)

    def support(self) -> tuple[np.ndarray, ...]:
        """The indices, in order, of the cells that some nonzero entry covers."""
        cells = [np.zeros(0, dtype=np.int64)]
        for fixed in self._groups:
            covered = self._nonzero(fixed)
            for size, stride in zip(self._free(fixed), self._strides, strict=True):
                if covered.size:
                    covered = (covered[:, None] + stride * np.arange(size)).ravel()
            cells.append(covered)
        return np.unravel_index(np.unique(np.concatenate(cells)), self.shape)

    def values(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        """The values of the cells whose indices are given as an array for each axis."""
        return np.asarray(self._values)[self._last_matches(indices)]

    def last_line(self, row: Sequence[int]) -> int:
        """The last line that wrote to a row of the final axis, or 0 if none did."""
        columns = np.arange(self.shape[-1])
        indices = [*(np.full_like(columns, index) for index in row), columns]
        return self._lines[self._last_matches(indices).max()]

    def _last_matches(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        winners = np.zeros(len(indices[0]), dtype=np.int64)
        for fixed, (keys, entries) in self._groups.items():
            wanted = np.zeros_like(winners)
            for index, stride, is_fixed in zip(indices, self._strides, fixed, strict=True):
                wanted += index.astype(np.int64) * stride * is_fixed
            order = np.argsort(keys, kind="stable")
            ordered = np.asarray(keys)[order]
            last = np.searchsorted(ordered, wanted, side="right") - 1
            found = np.asarray(entries)[order][last] * (ordered[last] == wanted)
            winners = np.maximum(winners, found)
        return winners

    def _nonzero(self, fixed: tuple[bool, ...]) -> np.ndarray:
        keys, entries = self._groups[fixed]
        return np.unique(np.asarray(keys)[np.asarray(self._values)[np.asarray(entries)] != 0])

    def _free(self, fixed: tuple[bool, ...]) -> list[int]:
        return [1 if is_fixed else size for size, is_fixed in zip(self.shape, fixed, strict=True)]
