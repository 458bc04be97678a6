"""Catch: move a paddle under a falling ball, as a table or as pixels."""

from typing import Any

import gymnasium
import numpy as np

from vemodels._support.seeds import stream
from vemodels.environments.exact import DrawnEnv, Info, check_render_mode, checked_action
from vemodels.errors import InputError, check_discount, check_type
from vemodels.tabular.mdp import MDP

ROWS, COLUMNS = 10, 5
_STATES = (ROWS, COLUMNS, COLUMNS)  # Ball row, ball column, paddle column.
_CELL = 2  # Pixels along each side of a cell.
_SHAPE = ROWS * _CELL, COLUMNS * _CELL, 3
_TEXTURE_SIDE, _BRIGHTEST_TEXTURE, _WHITE = 64, 200, 255
_DRIFTS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]


class Catch(DrawnEnv):
    """Move a paddle left, right or not at all, to catch a ball. It has 250 states and never ends.

    The ball drops a row each step. The step that brings it to the bottom row pays 1 if the moved
    paddle is in its column. From there it goes to a uniform column of the top row.
    Coordinates are (paddle x, paddle y, ball x, ball y). The task is from
    [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506).

    Args:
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
        transitions, rewards = np.zeros((3, *_STATES, *_STATES)), np.zeros((3, *_STATES))
        for action, row, column, paddle in np.ndindex(rewards.shape):
            moved = min(max(paddle + action - 1, 0), COLUMNS - 1)
            outcomes = transitions[action, row, column, paddle]
            if row == ROWS - 1:
                outcomes[0, :, moved] = 1 / COLUMNS
            else:
                outcomes[row + 1, column, moved] = 1
            rewards[action, row, column, paddle] = row == ROWS - 2 and moved == column
        start = np.zeros(_STATES)
        start[0, :, COLUMNS // 2] = 1 / COLUMNS
        tables = transitions.reshape(3, start.size, -1), rewards.reshape(3, -1)
        mdp = MDP(*tables, discount, start=start.ravel())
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


class PixelCatch(gymnasium.Env[np.ndarray, Any]):
    """Catch as uint8 images of 20 × 10 × 3, with no table. `Catch(pixels=True)` makes it.

    An episode is one ball, which starts in a uniform column and lands after 9 steps. The last step
    pays 1 if the paddle is under it. So the optimal return is 1, and random play earns 0.2.

    With `background`, the white ball and paddle lie over a coloured texture that drifts a pixel
    each step, from a random place in a random direction. It changes nothing that matters, but
    holds most of the images' variance. The render mode "rgb_array" enlarges the image.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, *, background: bool = False, discount: float = 0.99, render_mode: str | None = None
    ) -> None:
        check_type("background", background, bool, "true or false")
        self.discount = check_discount(discount)
        self.render_mode = check_render_mode(self, render_mode)
        self.observation_space = gymnasium.spaces.Box(0, _WHITE, _SHAPE, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(3)
        patches = (_TEXTURE_SIDE // _CELL,) * 2
        colours = stream(0, "background").integers(_BRIGHTEST_TEXTURE + 1, size=(*patches, 3))
        texture = (colours * background).astype(np.uint8).repeat(_CELL, 0).repeat(_CELL, 1)
        self._texture = np.tile(texture, (2, 2, 1))  # A window may then cross the edge.
        self._row = ROWS - 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        counts = COLUMNS, _TEXTURE_SIDE, _TEXTURE_SIDE, len(_DRIFTS)
        self._column, self._top, self._left, drift = self.np_random.integers(counts).tolist()
        self._row, self._paddle, self._drift = 0, COLUMNS // 2, _DRIFTS[drift]
        return self._image(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Info]:
        if self._row == ROWS - 1:
            raise gymnasium.error.ResetNeeded("Call reset() to begin an episode.")
        self._paddle = min(max(self._paddle + checked_action(self, action) - 1, 0), COLUMNS - 1)
        self._row += 1
        has_landed = self._row == ROWS - 1
        reward = float(has_landed and self._paddle == self._column)
        return self._image(), reward, has_landed, False, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self._image().repeat(16, 0).repeat(16, 1)

    def _image(self) -> np.ndarray:
        top = (self._top + self._row * self._drift[0]) % _TEXTURE_SIDE
        left = (self._left + self._row * self._drift[1]) % _TEXTURE_SIDE
        image = self._texture[top : top + _SHAPE[0], left : left + _SHAPE[1]].copy()
        for row, column in (self._row, self._column), (ROWS - 1, self._paddle):
            image[row * _CELL : (row + 1) * _CELL, column * _CELL : (column + 1) * _CELL] = _WHITE
        return image
