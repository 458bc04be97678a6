"""Slippery grid worlds, and Four Rooms."""

from os import PathLike

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from scipy import sparse

from vemodels._support import footprint
from vemodels.environments.gym.tables import TableEnv
from vemodels.environments.interfaces.tabular_env import DrawnEnv, Step, TabularEnv
from vemodels.environments.interfaces.task import USUAL_DISCOUNT
from vemodels.environments.readers.maps import (
    GOAL,
    WALL,
    is_lake,
    parse_lake,
    parse_map,
    read_drawing,
)
from vemodels.errors import InputError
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


class GridWorld(DrawnEnv):
    """A grid of walls `#`, floor `.` and goals `G`. The actions are up, down, left and right.

    The intended move has probability 0.9 and each other 0.1/3. A wall or the grid's edge keeps the
    agent in place. Every step that lands on a goal pays 1, and episodes never terminate. States are
    the free cells in reading order, with coordinates (x, y), and the start is uniform over them.

    Args:
        drawing: the map, with a line for each row. MovingAI's format is also accepted.
        discount: γ.
        goal: an extra goal, as (x, y) from the top left.
        render_mode: None, "ansi" for text or "rgb_array" for images.
    """

    def __init__(
        self,
        drawing: str,
        *,
        discount: float = 0.99,
        goal: tuple[int, int] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._board = parse_map(drawing, goal)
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
        transitions = sparse.csr_array(
            (
                prob.repeat(len(here), axis=0).ravel(),
                np.tile(landing.ravel(), directions),
                np.arange(0, directions * landing.size + 1, directions, dtype=np.int32),
            ),
            shape=(landing.size, len(here)),
        )
        mdp = MDP(transitions, prob @ self._goal[landing].T, discount)
        super().__init__(mdp, coordinates=self._cells[:, ::-1], render_mode=render_mode)

    def transition(self, actions: np.ndarray, states: np.ndarray, rng: np.random.Generator) -> Step:
        next_states = self.mdp.sample(actions, states, rng)
        return Step(next_states, self._goal[next_states], np.zeros(states.shape, bool))

    def draw(self, state: int) -> np.ndarray:
        board = self._board.copy()
        board[tuple(self._cells[state])] = "A"
        return board


class FourRooms(GridWorld):
    """Four rooms joined by doorways: 68 states, with the goal in the top right corner.

    After Grimm et al. (2020), https://arxiv.org/abs/2011.03506.

    Args:
        discount: γ.
        render_mode: None, "ansi" for text or "rgb_array" for images.
    """

    def __init__(self, *, discount: float = 0.99, render_mode: str | None = None) -> None:
        super().__init__(_FOUR_ROOMS, discount=discount, render_mode=render_mode)


def read_map(
    path: str | PathLike[str], *, discount: float | None = None, goal: tuple[int, int] | None = None
) -> TabularEnv:
    """The task that a .map file draws. FrozenLake's letters give Gymnasium's slippery lake."""
    drawing, discount = read_drawing(path), USUAL_DISCOUNT if discount is None else discount
    if not is_lake(drawing):
        return GridWorld(drawing, discount=discount, goal=goal)
    if goal is not None:
        raise InputError("A lake marks its own goal with G. Leave out goal.")
    return TableEnv(FrozenLakeEnv(desc=parse_lake(drawing)), discount)
