"""Random actions that are held for several steps, and so reach further than fresh ones do."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from vemodels.errors import check_count
from vemodels.records.spaces import Spaces, check_bounded

Hold = int | Literal["varied"]
_BLOCK = 1024
_LENGTHS = np.arange(1, 33)
_PROBABILITIES = _LENGTHS**-1.0 / (_LENGTHS**-1.0).sum()


def check_hold(name: str, hold: object) -> None:
    if hold != "varied":
        check_count(name, hold)


def lengths(hold: Hold, rng: np.random.Generator, count: int) -> np.ndarray:
    """How long each of `count` actions lasts. Varied lengths have a heavy tail, as in εz-greedy
    (Dabney et al., 2021), so that one policy explores fast tasks and slow ones."""
    return (
        rng.choice(_LENGTHS, count, p=_PROBABILITIES) if hold == "varied" else np.full(count, hold)
    )


def random_actions(spaces: Spaces, hold: Hold, rng: np.random.Generator) -> Iterator[Any]:
    """Each step's action, for ever. They come from `rng`, since `reset(seed=)` does not seed an
    action space."""
    check_bounded(spaces)
    while True:
        if spaces.bounds is None:
            actions = rng.integers(spaces.actions, size=_BLOCK).tolist()
        else:
            lowest, highest = np.transpose(spaces.bounds)
            actions = rng.uniform(lowest, highest, (_BLOCK, spaces.actions))
        for action, length in zip(actions, lengths(hold, rng, _BLOCK).tolist(), strict=True):
            for _ in range(length):
                yield action
