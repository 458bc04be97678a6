"""The episodes of `Transitions`: whether there are any, and how to hold some out."""

import numpy as np

from vemodels.records.transitions import Transitions

ENOUGH_EPISODES = 20
_RUNS = 100


def is_in_order(data: Transitions) -> bool:
    """Whether steps follow one another, as they do not in a shuffled or sorted log.

    They do if a step that continues its episode leads to the next row's state, with at most half of
    the exceptions that shuffled rows would have.
    """
    continues = ~(data.terminated | data.truncated)[:-1]
    breaks = ~data.follows[1:] & continues
    by_chance = 0.0
    if data.num_states:
        shares = (
            np.bincount(states[continues], minlength=data.num_states) / max(continues.sum(), 1)
            for states in (data.next_states[:-1], data.states[1:])
        )
        by_chance = float(np.dot(*shares))
    return bool(breaks.sum() <= (1 - by_chance) * continues.sum() / 2 or not breaks.any())


def first_steps(data: Transitions) -> np.ndarray:
    """The row at which each episode starts."""
    return np.flatnonzero(~data.follows)


def steps_taken(data: Transitions) -> np.ndarray:
    """How many steps of its episode came before each step, [T]."""
    return np.arange(len(data)) - first_steps(data)[data.episodes]


def steps_left(data: Transitions) -> np.ndarray:
    """How many steps of its episode remain at each step, including that one, [T]."""
    return np.searchsorted(data.episodes, data.episodes, "right") - np.arange(len(data))


def common_length(data: Transitions) -> int | None:
    """The length of the episodes, if they all terminate after the same number of steps."""
    if data.terminated.sum() < 10:
        return None
    taken = steps_taken(data)
    is_fixed = np.array_equal(data.terminated, taken == taken.max())
    return int(taken.max()) + 1 if is_fixed and taken.any() else None


def starts(data: Transitions) -> tuple[np.ndarray, bool]:
    """The rows from which a return is counted, and whether there are enough to be a sample.

    At discount 0 the value of a few starts would ignore all other rows, so every row is one.
    """
    is_sample = blocks(data) is data.episodes
    if is_sample or data.discount:
        return first_steps(data), is_sample
    return np.arange(len(data)), True


def blocks(data: Transitions) -> np.ndarray:
    """The block of each step, [T], counting from 0. Blocks are held out and resampled whole.

    A block is an episode. Where there are few, or one holds much of the log, long episodes are
    cut into runs of rows.
    """
    firsts = first_steps(data)
    longest = np.diff(firsts, append=len(data)).max()
    if len(firsts) >= ENOUGH_EPISODES and longest <= len(data) / 4:
        return data.episodes
    return np.cumsum(steps_taken(data) % -(-len(data) // _RUNS) == 0) - 1


def held_out(data: Transitions, rows: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of random whole blocks, [T], with about that many rows. It never takes them all."""
    block = blocks(data)
    sizes = np.bincount(block)
    shuffled = rng.permutation(len(sizes))
    count = np.searchsorted(np.cumsum(sizes[shuffled]), rows) + 1 if rows else 0
    return np.isin(block, shuffled[: min(count, len(sizes) - 1)])
