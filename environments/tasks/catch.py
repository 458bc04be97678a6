"""Catch: move a paddle under a falling ball."""

from typing import Any

import numpy as np

from vemodels.environments.interfaces.tabular_env import DrawnEnv
from vemodels.environments.tasks.pixel_catch import COLUMNS, ROWS, PixelCatch
from vemodels.errors import InputError, check_type
from vemodels.tabular.mdp import MDP

_STATES = (ROWS, COLUMNS, COLUMNS)  # Ball row, ball column, paddle column.


class Catch(DrawnEnv):
    """Move a paddle left, right or not at all, to catch a ball. It has 250 states and never ends.

    The ball drops a row each step. The step that brings it to the bottom row pays 1 if the moved
    paddle is in its column. From there it goes to a uniform column of the top row.
    Coordinates are (paddle x, paddle y, ball x, ball y).

    After Grimm et al. (2020), https://arxiv.org/abs/2011.03506.

    Args:
        discount: γ.
        render_mode: None, "ansi" for text or "rgb_array" for images.
        pixels: make a `PixelCatch` instead, which shows images and has no table.
        background: with `pixels`, add a moving background that does not matter.
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        pixels = keywords.pop("pixels", False)
        check_type("pixels", pixels, bool, "true or false")
        return PixelCatch(*arguments, **keywords) if pixels else super().__new__(cls)

    def __init__(
        self,
        *,
        discount: float = 0.99,
        render_mode: str | None = None,
        pixels: bool = False,
        background: bool = False,
    ) -> None:
        if background:
            raise InputError("Only images have a background. Add pixels=True.")
        moves = (-1, 0, 1)
        transitions = np.zeros((len(moves), *_STATES, *_STATES))
        rewards = np.zeros((len(moves), *_STATES))
        for action, row, column, paddle in np.ndindex(rewards.shape):
            moved = min(max(paddle + moves[action], 0), COLUMNS - 1)
            outcomes = transitions[action, row, column, paddle]
            if row == ROWS - 1:
                outcomes[0, :, moved] = 1 / COLUMNS
            else:
                outcomes[row + 1, column, moved] = 1
            rewards[action, row, column, paddle] = row == ROWS - 2 and moved == column
        start = np.zeros(_STATES)
        start[0, :, COLUMNS // 2] = 1 / COLUMNS

        mdp = MDP(
            transitions.reshape(len(moves), start.size, start.size),
            rewards.reshape(len(moves), start.size),
            discount,
            start=start.ravel(),
        )
        ball_y, ball_x, paddle_x = np.indices(_STATES).reshape(3, -1)
        coordinates = np.column_stack([paddle_x, np.full(start.size, ROWS - 1), ball_x, ball_y])
        super().__init__(mdp, coordinates=coordinates, render_mode=render_mode)

    # Otherwise `inspect` would describe the class by the open arguments of `__new__`.
    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]

    def draw(self, state: int) -> np.ndarray:
        row, column, paddle = np.unravel_index(state, _STATES)
        board = np.full((ROWS, COLUMNS), ".")
        board[-1, paddle] = "A"
        board[row, column] = "o"
        return board
