"""The text drawing of a grid world: ours, FrozenLake's, or MovingAI's."""

import re
from os import PathLike
from pathlib import Path

import numpy as np

from vemodels._support import arrays
from vemodels.errors import InputError, check_type

WALL, FLOOR, GOAL = "#", ".", "G"
MAX_CELLS = 4_000_000

MAX_LAKE_CELLS = 250_000  # Gymnasium builds a lake's table from Python objects.

_OURS = {WALL: "wall", FLOOR: "floor", GOAL: "goal"}
_LAKE = {"S": "start", "F": "frozen", "H": "hole", "G": "goal"}
_MOVING_AI = dict.fromkeys(".GS", "floor") | dict.fromkeys("@OTW", "wall")
_HEADER = re.compile(r"\s*type\s+\w+((?:\s+(?:height|width)\s+\d{1,9}){2})\s+map\b", re.IGNORECASE)
# These characters are left by pasting a Python list of rows.
_PUNCTUATION = str.maketrans("\"',[]", "     ")


def read_drawing(path: str | PathLike[str]) -> str:
    # Room for a space or a line ending after every cell.
    if Path(path).stat().st_size > 3 * MAX_CELLS:
        raise InputError(f"{path} is too large: a map has at most {MAX_CELLS:,} cells.")
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def parse_map(drawing: str, goal: tuple[int, int] | None = None) -> np.ndarray:
    """A drawing of ours or MovingAI's, as walls, floor and goals, [rows, columns]."""
    check_type("drawing", drawing, str, "the text of a map")
    header = _HEADER.match(drawing)
    board = _moving_ai(drawing, header) if header else _cells(drawing, _OURS)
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


def is_lake(drawing: str) -> bool:
    return bool(re.search("[SFHsfh]", drawing)) and not re.search("[#.@]|map", drawing.lower())


def parse_lake(drawing: str) -> list[str]:
    """FrozenLake's letters, as the rows that Gymnasium takes."""
    board = _cells(drawing.translate(_PUNCTUATION), _LAKE)
    if board.size > MAX_LAKE_CELLS:
        raise InputError(f"The lake has more than {MAX_LAKE_CELLS:,} cells, which is the limit.")
    for needed in "SG":
        if needed not in board:
            raise InputError(f"The lake has no {_LAKE[needed]}. Mark one with {needed}.")
    return ["".join(row) for row in board]


def _moving_ai(drawing: str, header: re.Match[str]) -> np.ndarray:
    board = _cells("\n" * header[0].count("\n") + drawing[header.end() :], _MOVING_AI)
    stated = header[1].lower().split()
    sizes = dict(zip(stated[::2], map(int, stated[1::2]), strict=True))
    if sizes != {"height": len(board), "width": board.shape[1]}:
        raise InputError(
            f"The header says {' '.join(stated)}, but the map has {len(board)} rows of "
            f"{board.shape[1]}. Check that the file is whole."
        )
    floors = [cell for cell, meaning in _MOVING_AI.items() if meaning == "floor"]
    return np.where(np.isin(board, floors), FLOOR, WALL)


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
