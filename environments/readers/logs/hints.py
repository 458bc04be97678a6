"""Signs that a log was not read as it was meant, each with the option that would fix it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.ordering import Order
from vemodels.environments.readers.logs.source import Source
from vemodels.errors import InputError
from vemodels.records import episodes
from vemodels.records.transitions import Transitions

_MOST_COLUMNS, _FIRST_ROWS, _FEWEST_ROWS = 50, 1_000, 50


class Hint(NamedTuple):
    """If `is_doubt`, values from the log are probably wrong until the user acts on the hint."""

    text: str
    is_doubt: bool = True


def hints_for(
    data: Transitions, source: Source, order: Order, left_out: Sequence[str]
) -> Iterator[Hint]:
    yield from _gap_hints(order, data, source)
    if len(data) < _FEWEST_ROWS:
        return
    yield from _missing_end_hints(data, source, left_out)
    yield from _order_hints(data, source)
    if (length := episodes.common_length(data)) and not _shows_the_end(data):
        yield Hint(
            f"Every episode terminates after {length:,} steps, and the state does not count them. "
            f"Give --episode-length {length} to tell the policy how many have passed.",
            is_doubt=False,
        )


def _gap_hints(order: Order, data: Transitions, source: Source) -> Iterator[Hint]:
    if order.cuts:
        starts = max(data.episodes[-1] + 1 - (order.ends.sum() - order.cuts), 0)
        yield Hint(
            f"Gaps in the column {source.roles['step'][0]} were taken as missing rows, which made "
            f"{starts:,} new starts. If no rows are missing, as when it counts days, give "
            "--columns step= to leave it out."
        )
    if order.leaps:
        yield Hint(
            f"The column {source.roles['step'][0]} has gaps of over ten times the usual one, and "
            f"each of the {order.leaps:,} is taken as one step. If an episode ends there, mark it "
            "with --columns episode=NAME or truncated=NAME.",
            is_doubt=False,
        )


def _missing_end_hints(
    data: Transitions, source: Source, left_out: Sequence[str]
) -> Iterator[Hint]:
    if not ({"terminated", "done", "continues"} & source.roles.keys() or data.terminated.any()):
        for name in left_out[:_MOST_COLUMNS]:
            if _holds_flags(source, name):
                yield Hint(
                    f"No episode terminates, and the column {name}, which holds flags, was left "
                    f"out. If it marks terminations, give --columns terminated={name}. If it is "
                    f"true while an episode continues, give --columns continues={name}."
                )
                break
    ends_only = set(source.roles) == {*roles.REQUIRED, "terminated"}
    if not data.episodes[-1]:
        yield Hint(
            "No episode ever ends, so the log is taken as one episode. If each row is a decision "
            "of its own, give --one-step. If episodes have a fixed length, give "
            "--episode-length N.",
            is_doubt=False,
        )
    elif source.standard == roles.ARRAY_NAMES and ends_only:
        yield Hint(
            "The file has no timeouts and no next observations, so an episode that met a time "
            "limit runs on into the next. If there was a limit, give --episode-length N.",
            is_doubt=False,
        )


def _order_hints(data: Transitions, source: Source) -> Iterator[Hint]:
    lengths, ended = np.bincount(data.episodes), np.flatnonzero(data.terminated[1:-1]) + 1
    role = next((r for r in ("terminated", "done", "continues") if r in source.roles), None)
    flag = source.roles[role][0] if role else None
    is_alone = (lengths == 1) & data.terminated[episodes.first_steps(data)]
    if is_alone.mean() > 0.5 and (lengths > 1).any() and np.median(lengths[lengths > 1]) >= 10:
        value = "false" if role == "continues" else "true"
        yield Hint(
            f"The column {flag} stays {value} for runs of rows, as it does at a goal, so each of "
            f"{is_alone.sum():,} rows is an episode of its own. If it does not end the episode, "
            f"give --columns {role}= to leave it out."
        )
    if "next_state" in source.roles:
        states, following = (x.reshape(len(x), -1) for x in (data.states, data.next_states))
        moves_on = (states[1:] != states[:-1]).any(1)[~(data.terminated | data.truncated)[:-1]]
        if moves_on.size and moves_on.mean() > 0.1 and np.array_equal(states, following):
            yield Hint(
                "Every next state equals its state, as if the state was overwritten before the row "
                "was logged. Fix the log, or give --columns next_state= to use the next row's."
            )
    elif len(ended) >= 10 and not data.terminated[-1] and _are_starts(data, ended):
        yield Hint(
            f"The rows that {flag} marks look like the first rows of episodes. If it is set on the "
            "row after an episode's last, give --lagged done."
        )
    if len(firsts := episodes.first_steps(data)[lengths > 1]) >= episodes.ENOUGH_EPISODES:
        seconds, lasts = firsts + 1, firsts + lengths[lengths > 1] - 1
        is_filled = not np.ptp(data.actions[firsts], axis=0).any()
        if data.num_states:  # The same states pay later on.
            could_pay = np.isin(data.states[firsts], data.states[data.rewards != 0]).all()
        else:
            has_filler = is_filled or not np.ptp(data.actions[lasts], axis=0).any()
            could_pay = np.ptp(data.states[firsts], axis=0).any() & has_filler
        could_pay |= "isfirst" in map(roles.plain, source.names)
        is_late = not data.rewards[firsts].any() and (data.rewards[seconds] != 0).mean() > 0.25
        if is_late and could_pay and "next_state" not in source.roles:
            lagged = "action reward" if is_filled else "reward"
            yield Hint(
                f"The first reward of every episode is 0. If a row holds the "
                f"{lagged.replace(' ', ' and the ')} that led to its state, give --lagged {lagged}."
            )


def _holds_flags(source: Source, name: str) -> bool:
    with suppress(InputError):
        column = source.column(name)
        column.take(np.arange(min(len(column), _FIRST_ROWS))).flags()  # Most columns fail early.
        return bool(0 < column.flags().mean() < 1)
    return False


def _are_starts(data: Transitions, rows: np.ndarray) -> bool:
    """Whether these rows belong with the rows after them, rather than with those before."""
    if data.num_states:
        is_first = data.states == data.states[0]
        return bool(is_first[rows].any() and not is_first[rows + 1].any())
    before, after = (np.abs(data.states[rows] - data.states[rows + n]).mean(0) for n in (-1, 1))
    return bool((before > 3 * after).any() and not (after > 3 * before).any())


def _shows_the_end(data: Transitions) -> bool:
    """Whether the state, or one of its coordinates, tells an episode's last step from the rest."""
    last, rest = data.states[data.terminated], data.states[~data.terminated]
    if data.num_states:
        return not np.isin(last, rest).any()
    return bool(((last.min(0) > rest.max(0)) | (last.max(0) < rest.min(0))).any())
