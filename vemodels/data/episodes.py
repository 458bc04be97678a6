"""The episodes of `Transitions`: whether their steps are in order, and how to hold some out."""

import numpy as np

from vemodels.data.transitions import Transitions, check_log
from vemodels.errors import InputError

ENOUGH_EPISODES = 20
_RUNS = 100
_ADVICE = "Give its rows in the order in which they happened, or with episode and step columns."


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


def check_order(data: Transitions) -> None:
    """Refuse steps that are shuffled, sorted or reversed, or that each stand alone."""
    check_log(data)
    continues = ~(data.terminated | data.truncated)[:-1]
    linked, due = int(data.follows.sum()), int(continues.sum())
    if linked < due and (how := _disorder(data, linked, due)):
        raise InputError(
            f"The log's rows are not in order: they look {how}. Of the {due:,} that end no "
            f"episode, {due - linked:,} are not followed by a row that starts from their next "
            f"state. {_ADVICE}"
        )
    if not linked:
        raise InputError(
            "Every episode of the log is one step long, so no step has a history to use. Log "
            "longer episodes, or check which columns end an episode."
        )


def _disorder(data: Transitions, linked: int, due: int) -> str | None:
    """How the rows look disordered, or None. A few breaks may be unmarked time limits."""
    backwards = (data.states[:-1] == data.next_states[1:]).reshape(len(data) - 1, -1).all(1)
    if backwards.sum() > linked and backwards[~(data.terminated | data.truncated)[1:]].mean() > 0.9:
        return "reversed"
    if data.num_states:
        runs = 1 + np.count_nonzero(np.diff(data.states))
        if 1 < runs == len(np.unique(data.states)) < due - linked:
            return "sorted by state"
    return None if is_in_order(data) else "shuffled or interleaved"
