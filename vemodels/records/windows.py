"""Windows of consecutive steps, for losses that look more than one step ahead.

Axes: K steps, B windows, D state coordinates, A coordinates of a continuous action.
"""

from typing import Any, NamedTuple, Self

import jax
import numpy as np

from vemodels.records.transitions import Transitions


class Window(NamedTuple):
    """A batch of K consecutive steps. After its episode ends, a window repeats its last step.

    Attributes:
        observations: the first observation and then the one after each step, [K + 1, B, D].
        actions: indices [K, B], or continuous actions [K, B, A].
        rewards: the reward of each step, [K, B].
        continuation: 0 where the step terminated its episode and otherwise 1, [K, B].
        mask: 1 for the steps that are in the window's episode and otherwise 0, [K, B].
    """

    observations: Any
    actions: Any
    rewards: Any
    continuation: Any
    mask: Any

    @classmethod
    def starting_at(cls, data: Transitions, firsts: np.ndarray, steps: int) -> Self:
        """The windows that begin at the rows `firsts` [..., B], with the same leading axes."""
        firsts, episodes = firsts[..., None, :], data.episodes
        lasts = np.searchsorted(episodes, episodes[firsts], "right") - 1
        wanted = firsts + np.arange(steps)[:, None]
        rows = np.minimum(wanted, lasts)
        observations = jax.tree.map(
            lambda *parts: np.concatenate(parts, rows.ndim - 2),
            data.observed(firsts),
            data.observed_next(rows),
        )
        return cls(
            observations,
            data.actions[rows].astype(np.float32 if data.bounds else np.int32),
            data.rewards[rows].astype(np.float32),
            (~data.terminated[rows]).astype(np.float32),
            (wanted <= lasts).astype(np.float32),
        )

    @classmethod
    def draw(cls, data: Transitions, rng: np.random.Generator, steps: int, *shape: int) -> Self:
        """Windows that begin at uniformly drawn rows. The last number of `shape` is B."""
        return cls.starting_at(data, rng.integers(len(data), size=shape), steps)
