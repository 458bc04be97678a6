"""Checking that a log's steps are in order, so that each has a history."""

import numpy as np

from vemodels.errors import InputError, check_type
from vemodels.records.episodes import is_in_order
from vemodels.records.transitions import Transitions

_ADVICE = "Give its rows in the order in which they happened, or with episode and step columns."


def check_order(data: Transitions) -> None:
    """Refuse steps that are shuffled, sorted or reversed, or that each stand alone."""
    check_type("data", data, Transitions, "Transitions, from read_log or collect")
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

    def same(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return (one == other).reshape(len(one), -1).all(1)

    backwards = same(data.states[:-1], data.next_states[1:])
    if backwards.sum() > linked and backwards[~(data.terminated | data.truncated)[1:]].mean() > 0.9:
        return "reversed"
    if data.num_states:
        runs = 1 + np.count_nonzero(np.diff(data.states))
        if 1 < runs == len(np.unique(data.states)) < due - linked:
            return "sorted by state"
    return None if is_in_order(data) else "shuffled or interleaved"
