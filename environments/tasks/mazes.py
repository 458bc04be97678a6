"""Mazes seen from within, with one reward at the end."""

from functools import lru_cache
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from vemodels.environments.dynamics import Dynamics, DynamicsEnv, Stepped

_HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # Clockwise from north.

# In each drawing, # is a wall and G is the goal.
SMALL = """
#####################
#...................#
#####.#.#.###.###.#.#
#.#...#.#.#...#...#.#
#.#.#.#.#.#.#.#.###.#
#...#...#...#.......#
#.###########.#.###.#
#.#.........#.#G#...#
#.#.###.###.#.#.#.###
#.......#.....#.....#
#####################
"""

MEDIUM = """
###############################
#.#...........#.......#.......#
#.#.#####.#.#.#.#.#####.#.###.#
#.#.......#.#...#.........#...#
#.#######.#.#.#.#######.#.#####
#.#.....#...#.#.........#.....#
#.#.###.#.###.#.#.#####.#####.#
#...#...#.#...........#...#...#
#####.#.#.#.#.#.###.#.#####.#.#
#...#.#...#...#.....#.........#
#.#.#.#.#####.#.#.#####.#.###.#
#...#...#...#.#.#.#...#...#...#
#.###.#####.#.###.#.#####.#.###
#.........#.#...#.#...........#
#.###.#.#.#.###.#.#.#.#.#.###.#
#...#...#.....#...#.#.#..G..#.#
###.###.###.###.#.#.#.#.#####.#
#.....#...........#...#.......#
###############################
"""

LARGE = """
#########################################
#.........#...........................#.#
###.#.#.#.#.#####.#######.#########.#.#.#
#.....#.#...#...#.#.............#...#...#
#.#.#.#.#.###.#.#.#.#.#########.#.###.#.#
#.#.#.#.#.#...#.....#...#.....#...#.#...#
#.#.#.#.###.#.#.###.###.#.###.#.###.#.#.#
#.#...#.....#.#.#...#...#...#.......#.#.#
#.###.#######.#.#.#.#.#####.###.#.###.#.#
#...................#.#.....#...#.#...#.#
#.#.#########.#.#.#.#.#####.#.###.#.###.#
#.#.#...#.....#.......#...#.#.#.#.#...#.#
#.#.#.#.#.###.#.###.#.#.#.###.#.#.###.#.#
#.....#...#.#...#...#...#.....#.....#...#
#.#####.###.#######.#.#.###.###.#######.#
#...#.....#.........#...#.....#.......#.#
###.#.###.###.#####.#.#.#.#.###.#.###.#.#
#.#...#.#...#...........#.#.....#.#.....#
#.#####.###.###.#.#.###.#.#####.#.#.#####
#.#.......#...#.#.....#.#...#...#.....#.#
#.#.#.###.###.#.#.###.#.#####.#.#####.#.#
#...#.........................#...#...#.#
#####.###############.#.#.#.#.#.###.###.#
#.....#...#.........#.....#.#......G#...#
#.#####.#.#.#.#.#####.###.#.#.###.#.###.#
#.......#...#...........................#
#########################################
"""


def _ppo_defaults(**published: Any) -> dict[tuple[str, str], dict[str, Any]]:
    """The published sizes are those of the POBAX benchmark, https://github.com/taodav/pobax."""
    usual = {"hidden": 512, "learning_rate": 2.5e-4, "entropy_weight": 0.01}
    return {
        # With few copies a minibatch often holds no reward, and scaling then magnifies noise.
        ("ppo", "fast"): {"steps": 400_000, "entropy_weight": 0.01, "scale_advantages": False},
        ("ppo", "paper"): usual | published,
    }


class Maze(DynamicsEnv):
    """Find a fixed goal, which pays 1 and ends the episode, from a random cell and heading.

    The actions are turn left, turn right and forward. The agent sees six cells: the row of three
    ahead of it and then its own, each from left to right; first as walls, and then as the goal.
    """

    _drawing: ClassVar[str]
    _step_limit: ClassVar[int]

    def __init__(self) -> None:
        super().__init__(_dynamics(self._drawing, self._step_limit))


class SmallMaze(Maze):
    """A maze of 11 × 21 cells, seen from within. An episode lasts at most 2,000 steps."""

    _command_defaults = _ppo_defaults(steps=10_000_000, copies=256)
    _drawing, _step_limit = SMALL, 2000


class MediumMaze(Maze):
    """A maze of 19 × 31 cells, seen from within. An episode lasts at most 4,000 steps."""

    _command_defaults = _ppo_defaults(steps=100_000_000, copies=512)
    _drawing, _step_limit = MEDIUM, 4000


class LargeMaze(Maze):
    """A maze of 27 × 41 cells, seen from within. An episode lasts at most 6,000 steps."""

    _command_defaults = _ppo_defaults(steps=500_000_000, copies=512)
    _drawing, _step_limit = LARGE, 6000


@lru_cache(8)
def _dynamics(drawing: str, step_limit: int) -> Dynamics:
    """A state is 4 × the open cell's number + the heading, and everything is looked up by it."""
    board = np.array([list(line) for line in drawing.split()])
    is_open = board != "#"
    cells, headings = np.argwhere(is_open).repeat(4, 0), np.tile(np.arange(4), is_open.sum())
    states, ahead, right = np.arange(len(cells)), _HEADINGS[headings], _HEADINGS[(headings + 1) % 4]

    numbers, target = is_open.cumsum().reshape(board.shape) - 1, tuple((cells + ahead).T)
    forward = np.where(is_open[target], 4 * numbers[target] + headings, states)
    turns = [states - headings + (headings + turn) % 4 for turn in (-1, 1)]
    moves = np.stack([*turns, forward]).astype(np.int32)
    at_goal = board[tuple(cells.T)] == "G"
    starts = states[~at_goal].astype(np.int32)

    around = [cells + far * ahead + side * right for far in (1, 0) for side in (-1, 0, 1)]
    sights = np.stack([board[tuple(cell.T)] for cell in around], 1)
    views = np.hstack([sights == "#", sights == "G"]).astype(np.float32)
    poses = zip((*board.shape, 4), (*cells.T, headings), strict=True)
    whole = np.hstack([views, *(np.eye(size, dtype=np.float32)[index] for size, index in poses)])

    def step(key: jax.Array, state: jax.Array, action: jax.Array) -> Stepped:
        state = jnp.asarray(moves)[action, state]
        arrived = jnp.asarray(at_goal)[state]
        return state, arrived.astype(float), arrived

    return Dynamics(
        reset=lambda key: jax.random.choice(key, starts),
        step=step,
        observe=lambda state: jnp.asarray(views)[state],
        reveal=lambda state: jnp.asarray(whole)[state],
        num_actions=len(moves),
        step_limit=step_limit,
        discount=0.99,
    )
