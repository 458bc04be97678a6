"""Carrying parcels to the bin of their colour, seen by a camera."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from vemodels.environments.tasks.applied.base import AppliedTask, clip

_SIDE, _CELL, _RED, _GREEN, _BLUE = 5, 2, 0, 1, 2
_BINS = {_RED: (4, 0), _BLUE: (4, 4)}
_MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)


class Sorter(AppliedTask):
    """A green robot moves up, down, left or right on a 5 × 5 floor, for 100 steps.

    The observation is a uint8 image of 10 × 10 × 3. A red or blue parcel appears in the top row,
    and the robot picks it up by reaching it. The bin of its colour, in a bottom corner, pays 1.
    The other bin pays nothing. Either bin takes the parcel, and the next one appears.
    """

    def __init__(self) -> None:
        super().__init__(Box(0, 255, (_SIDE * _CELL, _SIDE * _CELL, 3), np.uint8), Discrete(4))

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        """Take a shortest path to the parcel, and then to its bin. The image may be flattened."""
        cells = observation.reshape(_SIDE, _CELL, _SIDE, _CELL, 3)[:, 0, :, 0]
        robot = divmod(int(cells[..., _GREEN].argmax()), _SIDE)
        parcel = divmod(int(cells[..., [_RED, _BLUE]].max(-1).argmax()), _SIDE)
        colour = _RED if cells[parcel][_RED] > cells[parcel][_BLUE] else _BLUE
        row, column = _BINS[colour] if robot == parcel else parcel
        return 2 + (column > robot[1]) if column != robot[1] else int(row > robot[0])

    def _start(self) -> list[float]:
        return [*self.np_random.integers((1, 0), _SIDE).tolist(), *self._new_parcel()]

    def _new_parcel(self) -> list[float]:
        return [0, int(self.np_random.integers(_SIDE)), _BLUE * int(self.np_random.integers(2))]

    def _advance(self, state: list[float], action: int) -> tuple[list[float], float]:
        (row, column, *parcel, colour), (down, right) = state, _MOVES[action]
        robot = clip(row + down, 0, _SIDE - 1), clip(column + right, 0, _SIDE - 1)
        if parcel != [row, column]:
            return [*robot, *parcel, colour], 0
        if robot in _BINS.values():
            return [*robot, *self._new_parcel()], robot == _BINS[int(colour)]
        return [*robot, *robot, colour], 0

    def _observe(self) -> np.ndarray:
        row, column, *parcel = map(int, self._state)
        cells = np.zeros((_SIDE, _SIDE, 3), np.uint8)
        for colour, place in _BINS.items():
            cells[place][colour] = 128
        cells[row, column, _GREEN] = cells[tuple(parcel)] = 255
        return cells.repeat(_CELL, 0).repeat(_CELL, 1)
