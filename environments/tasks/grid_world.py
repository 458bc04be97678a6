"""Slippery grid worlds, and the maps that draw them: ours, FrozenLake's or MovingAI's."""

import re
from os import PathLike
from pathlib import Path

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from numpy.random import Generator
from scipy import sparse

from vemodels._support import arrays, footprint
from vemodels.environments.exact import DrawnEnv, Outcome, TabularEnv
from vemodels.environments.gym.tables import TableEnv
from vemodels.environments.task import USUAL_DISCOUNT
from vemodels.errors import InputError, check_type
from vemodels.tabular.mdp import MDP

_MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
_INTENDED = 0.9

_FOUR_ROOMS = """
###########
#....#...G#
#.........#
#....#....#
#....#....#
##.#####.##
#....#....#
#....#....#
#.........#
#....#....#
###########
"""

WALL, FLOOR, GOAL = "#", ".", "G"
MAX_CELLS = 4_000_000
MAX_LAKE_CELLS = 250_000  # Gymnasium builds a lake's table from Python objects.
_OURS = {WALL: "wall", FLOOR: "floor", GOAL: "goal"}
_LAKE = {"S": "start", "F": "frozen", "H": "hole", "G": "goal"}
_MOVING_AI = dict.fromkeys(".GS", "floor") | dict.fromkeys("@OTW", "wall")
_HEADER = re.compile(r"\s*type\s+\w+((?:\s+(?:height|width)\s+\d{1,9}){2})\s+map\b", re.IGNORECASE)


class GridWorld(DrawnEnv):
    """A grid of walls `#`, floor `.` and goals `G`. The actions are up, down, left and right.

    The intended move has probability 0.9 and each other 0.1/3. A wall or the grid's edge keeps the
    agent in place. Every step that lands on a goal pays 1, and episodes never terminate. States are
    the free cells in reading order, with coordinates (x, y), and the start is uniform over them.

    `drawing` has a line for each row, and may be in MovingAI's format. `goal` is an extra goal, as
    (x, y) from the top left. The render mode "ansi" gives text, and "rgb_array" gives images.
    """

    def __init__(
        self,
        drawing: str,
        *,
        discount: float = 0.99,
        goal: tuple[int, int] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._board = _parse_map(drawing, goal)
        footprint.check_map(int((self._board != WALL).sum()))
        self._cells = np.argwhere(self._board != WALL)
        self._goal = (self._board[self._board != WALL] == GOAL).astype(float)
        here = np.arange(len(self._cells), dtype=np.int32)

        state_at = np.full(np.add(self._board.shape, 2), -1, np.int32)
        state_at[tuple(self._cells.T + 1)] = here
        beside = np.stack([state_at[tuple((self._cells + move).T + 1)] for move in _MOVES], 1)
        landing = np.where(beside < 0, here[:, None], beside)  # [S, direction]

        directions = len(_MOVES)
        prob = np.where(np.eye(directions), _INTENDED, (1 - _INTENDED) / (directions - 1))
        entries, columns = prob.repeat(len(here), 0).ravel(), np.tile(landing.ravel(), directions)
        row_starts = np.arange(0, len(entries) + 1, directions, dtype=np.int32)
        transitions = sparse.csr_array((entries, columns, row_starts), (landing.size, len(here)))
        mdp = MDP(transitions, prob @ self._goal[landing].T, discount)
        super().__init__(mdp, coordinates=self._cells[:, ::-1], render_mode=render_mode)

    def transition(self, actions: np.ndarray, states: np.ndarray, rng: Generator) -> Outcome:
        next_states = self.mdp.sample(actions, states, rng)
        return Outcome(next_states, self._goal[next_states], np.zeros(states.shape, bool))

    def draw(self, state: int) -> np.ndarray:
        board = self._board.copy()
        board[tuple(self._cells[state])] = "A"
        return board


class FourRooms(GridWorld):
    """Four rooms joined by doorways: a `GridWorld` of 68 states, with the goal at the top right.

    The task is from [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506).
    """

    def __init__(self, *, discount: float = 0.99, render_mode: str | None = None) -> None:
        super().__init__(_FOUR_ROOMS, discount=discount, render_mode=render_mode)


def read_map(
    path: str | PathLike[str], *, discount: float | None = None, goal: tuple[int, int] | None = None
) -> TabularEnv:
    """The task that a .map file draws. FrozenLake's letters give Gymnasium's slippery lake."""
    if Path(path).stat().st_size > 3 * MAX_CELLS:  # A space or a line ending may follow each cell.
        raise InputError(f"{path} is too large: a map has at most {MAX_CELLS:,} cells.")
    try:
        drawing = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    discount = USUAL_DISCOUNT if discount is None else discount
    is_lake = re.search("[sfh]", drawing.lower()) and not re.search("[#.@]|map", drawing.lower())
    if not is_lake:
        return GridWorld(drawing, discount=discount, goal=goal)
    if goal is not None:
        raise InputError("A lake marks its own goal with G. Leave out goal.")
    board = _cells(re.sub(r"""["',\[\]]""", " ", drawing), _LAKE)  # It may be a pasted Python list.
    if board.size > MAX_LAKE_CELLS:
        raise InputError(f"The lake has more than {MAX_LAKE_CELLS:,} cells, which is the limit.")
    for needed in "SG":
        if needed not in board:
            raise InputError(f"The lake has no {_LAKE[needed]}. Mark one with {needed}.")
    return TableEnv(FrozenLakeEnv(desc=["".join(row) for row in board]), discount)


def _parse_map(drawing: str, goal: tuple[int, int] | None) -> np.ndarray:
    """A drawing of ours or MovingAI's, as walls, floor and goals, [rows, columns]."""
    check_type("drawing", drawing, str, "the text of a map")
    if header := _HEADER.match(drawing):
        board = _cells("\n" * header[0].count("\n") + drawing[header.end() :], _MOVING_AI)
        stated = header[1].lower().split()
        sizes = dict(zip(stated[::2], map(int, stated[1::2]), strict=True))
        if sizes != {"height": len(board), "width": board.shape[1]}:
            raise InputError(
                f"The header says {' '.join(stated)}, but the map has {len(board)} rows of "
                f"{board.shape[1]}. Check that the file is whole."
            )
        floors = [cell for cell, meaning in _MOVING_AI.items() if meaning == "floor"]
        board = np.where(np.isin(board, floors), FLOOR, WALL)
    else:
        board = _cells(drawing, _OURS)
    if goal is not None:
        x, y = arrays.indices("goal", goal, (2,), MAX_CELLS).tolist()
        if y >= len(board) or x >= board.shape[1] or board[y, x] == WALL:
            raise InputError(
                f"The goal ({x}, {y}) is not a free cell. Give (column, row), counting from 0 at "
                "the top left."
            )
        board[y, x] = GOAL
    if not (board == GOAL).any():
        mark = "" if header else f"Mark at least one cell with {GOAL}. "
        raise InputError(
            f"The map has no goal. {mark}You can name one after the file, as in maze.map,goal=3,7 "
            "for column 3 and row 7."
        )
    return board


def _cells(drawing: str, legend: dict[str, str]) -> np.ndarray:
    """The characters, [rows, columns]. Blank lines, white space and letter case do not count."""
    unexpected = re.compile(rf"[^{''.join(legend)}{''.join(legend).lower()}\s]")
    rows: list[str] = []
    for number, line in enumerate(drawing.splitlines(), 1):
        if found := unexpected.search(line):
            raise InputError(
                f"Line {number}, column {found.start() + 1} of the map has {found[0]!r}. "
                f"This map holds only {', '.join(f'{c} ({name})' for c, name in legend.items())}."
            )
        if not (row := "".join(line.split()).upper()):
            continue
        if rows and len(row) != len(rows[0]):
            raise InputError(
                f"Line {number} of the map has {len(row)} cells, but the first row has "
                f"{len(rows[0])}. Make the rows equally long, and draw no floor as spaces."
            )
        rows.append(row)
        if len(rows) * len(row) > MAX_CELLS:
            raise InputError(f"The map has more than {MAX_CELLS:,} cells, which is the limit.")
    if not rows:
        raise InputError("The map is empty. Draw at least one cell.")
    return np.array(rows).view("U1").reshape(len(rows), -1)
