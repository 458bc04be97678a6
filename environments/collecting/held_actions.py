"""Random actions that are held for several steps, and so reach further than fresh ones do."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, Literal

import numpy as np

from vemodels.data.spaces import Spaces, check_bounded

Hold = int | Literal["varied"]
_BLOCK = 1024
# Varied lengths have a heavy tail, as in εz-greedy (Dabney et al., 2021), so that one policy
# explores fast tasks and slow ones.
_LENGTHS = np.arange(1, 33)
_PROBABILITIES = _LENGTHS**-1.0 / (_LENGTHS**-1.0).sum()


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
        if hold == "varied":
            lengths = rng.choice(_LENGTHS, _BLOCK, p=_PROBABILITIES).tolist()
        else:
            lengths = [hold] * _BLOCK
        for action, length in zip(actions, lengths, strict=True):
            yield from repeat(action, length)
