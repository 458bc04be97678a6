"""Other readings of a log of which its data shows signs, each with the option that gives it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from vemodels.data import episodes
from vemodels.data.transitions import Rival, Transitions
from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.dependence import (
    agreement,
    cells,
    correlation,
    features,
    repeats,
    spread_out,
)
from vemodels.environments.readers.logs.source import Source, StepOptions
from vemodels.environments.readers.logs.steps import Log
from vemodels.errors import InputError

_FEWEST_ROWS, _FEWEST_ENDS, _MOST_COLUMNS, _FIRST_ROWS = 50, 5, 50, 1_000
_ENDINGS = "terminated", "done", "continues"
_LATE = {"reward": "the reward", "action reward": "the action and the reward"}
_LATE["action"] = "the action"


class Rivals:
    """`read` gives the steps of a source under some options. `log` is the usual reading."""

    def __init__(
        self,
        log: Log,
        source: Source,
        options: StepOptions,
        read: Callable[[Source, StepOptions], Transitions],
    ) -> None:
        self._log, self._source, self._options, self._read = log, source, options, read
        self._data, self._roles = log.data, log.roles
        self._ending = next((role for role in _ENDINGS if role in log.roles), None)

    def __iter__(self) -> Iterator[Rival]:
        options = self._options
        if options.as_written or options.one_step:
            return
        yield from self._misread_columns()
        if "next_state" not in self._roles and not options.lagged:
            yield from self._lags()
        if self._data.discount and not (options.ends or options.episode_length):
            yield from self._ends()

    def _reading(self, columns: roles.Roles | None = None, **options: Any) -> Transitions | None:
        """The steps with other options or columns, if those can be read."""
        named = {role: names for role, names in (self._roles | (columns or {})).items() if names}
        with suppress(InputError):
            return self._read(replace(self._source, roles=named), self._options._replace(**options))
        return None

    def _misread_columns(self) -> Iterator[Rival]:
        data, role = self._data, self._ending
        if self._log.cuts and "next_state" not in self._roles:
            yield Rival(
                f"The column {self._roles['step'][0]} has {self._log.cuts:,} gaps, which were "
                "taken as missing rows. If none are missing, as when it counts days, give "
                "--columns step=.",
                self._reading({"step": ()}),
            )
        lengths = np.bincount(data.episodes)
        is_alone = (lengths == 1) & data.terminated[episodes.first_steps(data)]
        longer = lengths[lengths > 1]
        if role and is_alone.mean() > 0.5 and longer.size and np.median(longer) >= 10:
            yield Rival(
                f"The column {self._roles[role][0]} stays {str(role != 'continues').lower()} for "
                f"runs of rows, as it does at a goal, so each of {is_alone.sum():,} rows is an "
                f"episode of its own. If it does not end the episode, give --columns {role}=.",
                self._reading({role: ()}),
            )
        if "next_state" in self._roles and _is_overwritten(data):
            yield Rival(
                "Every next state equals its state. If the state was overwritten before the row "
                "was logged, give --columns next_state= to use the next row's. If each row is a "
                "decision of its own, give --one-step."
            )

    def _lags(self) -> Iterator[Rival]:
        data = self._data
        ended = np.flatnonzero(data.terminated[1:-1]) + 1
        if (
            self._ending
            and len(ended) >= 10
            and not data.terminated[-1]
            and _are_starts(data, ended)
        ):
            yield Rival(
                f"The rows that {self._roles[self._ending][0]} marks look like the first rows of "
                "episodes. If it is set on the row after an episode's last, give --lagged done.",
                self._reading(lagged=("done",)),
            )
        if late := _late_by_first_rows(data, self._source):
            found = {late: self._reading(lagged=tuple(late.split()))}
            sign = "The first reward of every episode is 0"
        elif usual := _history_in(data):
            readings = {late: self._reading(lagged=tuple(late.split())) for late in _LATE}
            found = {
                k: each
                for k, each in readings.items()
                if each and _has_effects(each) and _history_in(each) < usual / 2
            }
            sign = "Each row depends on the one before it"
        else:
            return
        for late, reading in found.items():
            question = f"If a row holds {_LATE[late]} that led to its state, give --lagged {late}."
            yield Rival(f"{sign}. {question}", reading)

    def _ends(self) -> Iterator[Rival]:
        if not self._ending and len(self._data) >= _FEWEST_ROWS:
            yield from self._left_out_flags()
        if {"terminated", "truncated"} & self._roles.keys():
            return
        if self._ending:
            yield from self._time_limit()
            return
        if "next_state" not in self._roles and _is_bandit(self._data):
            yield Rival(
                "No row's state depends on the row before. If each row is a decision of its own, "
                "as in a bandit, give --one-step.",
                self._reading(one_step=True, lagged=()),
            )
        yield from self._unmarked_ends()

    def _time_limit(self) -> Iterator[Rival]:
        """`done` may mark a time limit too. Many episodes then end at the greatest length."""
        data, taken = self._data, episodes.steps_taken(self._data)
        ends = np.bincount(taken[data.terminated], minlength=taken.max() + 1)
        is_piled = len(ends) > 1 and ends[-1] >= max(_FEWEST_ENDS, 3 * ends[-2])
        # A rare false termination hardly changes the discount.
        matters = ends[-1] > 0.02 * (1 - data.discount) * len(data)
        if is_piled and matters and not _shows_the_end(data, taken == taken.max()):
            yield Rival(
                f"{ends[-1]:,} episodes end after exactly {len(ends):,} steps, and none is longer. "
                "If a time limit cut those short, give --ends time-limit.",
                self._reading(ends="time-limit"),
            )

    def _unmarked_ends(self) -> Iterator[Rival]:
        """With no flags, every episode was taken as truncated."""
        data, is_marked = self._data, bool({"episode", "step"} & self._roles.keys())
        if data.episodes[-1] + 1 < _FEWEST_ENDS or not episodes.is_in_order(data):
            return
        lasts = episodes.steps_left(data) == 1
        if data.num_states and not np.isin(data.next_states[lasts], data.states).any():
            return  # Those states have the value 0 in both readings.
        ended = self._reading(ends="terminated") if is_marked else None
        lengths = np.bincount((ended or data).episodes)
        # Without markers, only an episode that ends away from the next start is seen to end.
        length = int(lengths.max() if ended else np.gcd.reduce(lengths[:-1]))
        if length > 1 and (not ended or np.mean(lengths[:-1] == length) >= 0.5):
            if data.discount**length > 0.01:
                yield Rival(
                    f"Episodes last {length:,} steps, and no column says why they end. If the task "
                    f"really ends there, give --episode-length {length}.",
                    ended,
                )
        elif ended and _ends_have_a_cause(ended):
            yield Rival(
                "No column says why episodes end, but their last steps are unlike the rest. If the "
                "task really ends there, give --ends terminated, or --ends time-limit if the "
                "longest were cut short.",
                ended,
            )

    def _left_out_flags(self) -> Iterator[Rival]:
        for name in self._log.left_out[:_MOST_COLUMNS]:
            with suppress(InputError, IndexError):
                column = self._source.column(name)
                column.take(np.arange(min(len(column), _FIRST_ROWS))).flags()  # Most fail early.
                flags = column.flags()
                for role, marks in ("terminated", flags), ("continues", ~flags):
                    if 0 < marks.mean() <= 0.5 and _end_episodes(self._data, marks[self._log.rows]):
                        yield Rival(
                            f"No episode terminates, and the column {name} was left out. If it is "
                            f"{str(role == 'terminated').lower()} where the task ends, give "
                            f"--columns {role}={name}.",
                            self._reading({role: (name,)}),
                        )


def notes(log: Log, source: Source) -> Iterator[str]:
    """Options that would make more of a log whose reading is not in doubt."""
    data = log.data
    if len(data) < _FEWEST_ROWS:
        return
    if source.standard == roles.ARRAY_NAMES and set(log.roles) == {*roles.REQUIRED, "terminated"}:
        yield (
            "The file has no timeouts and no next observations, so an episode that met a time "
            "limit runs on into the next. If there was a limit, give --episode-length N."
        )
    if (length := episodes.common_length(data)) and not _shows_the_end(data, data.terminated):
        yield (
            f"Every episode terminates after {length:,} steps, and the state does not count them. "
            f"Give --episode-length {length} to tell the policy how many have passed."
        )


def _history_in(data: Transitions) -> float:
    """How much a step depends on the one before it, given its state. A lag makes it do so."""
    now = spread_out(data, np.flatnonzero(data.follows & ~data.terminated))
    if len(now) < _FEWEST_ROWS or data.spaces.has_images:
        return 0.0
    state, action, reward = data.states[now], data.actions[now], data.rewards[now].astype(float)
    before = features(data.states[now - 1], 1.0 * data.rewards[now - 1])
    outcome = features(reward, data.next_states[now])
    # A policy may hold its action, which is no sign of a lag.
    return max(
        correlation(np.hstack([before, _choices(data, now - 1)]), outcome, state, action),
        correlation(before, features(action), state, data.actions[now - 1]),
    )


def _has_effects(data: Transitions) -> bool:
    rows = spread_out(data, np.arange(len(data)))
    outcome = features(1.0 * data.rewards[rows], data.next_states[rows])
    return bool(correlation(_choices(data, rows), outcome, data.states[rows]))


def _choices(data: Transitions, rows: np.ndarray) -> np.ndarray:
    """Features of the actions. An action's effect may change its sign with the state."""
    acted, seen = (features(each[rows]) for each in (data.actions, data.states))
    return np.hstack([acted, (acted - acted.mean(0))[:, :1] * (seen - seen.mean(0))[:, :4]])


def _late_by_first_rows(data: Transitions, source: Source) -> str | None:
    """The columns that look late, because each episode's first row holds a filler in them."""
    lengths = np.bincount(data.episodes)
    firsts = episodes.first_steps(data)[lengths > 1]
    if len(firsts) < episodes.ENOUGH_EPISODES or data.rewards[firsts].any():
        return None
    is_filled = not np.ptp(data.actions[firsts], axis=0).any()
    if data.num_states:  # The same states pay later on.
        could_pay = bool(np.isin(data.states[firsts], data.states[data.rewards != 0]).all())
    else:
        lasts = firsts + lengths[lengths > 1] - 1
        could_pay = is_filled or not np.ptp(data.actions[lasts], axis=0).any()
        could_pay &= data.spaces.has_images or bool(np.ptp(data.states[firsts], axis=0).any())
    could_pay |= "isfirst" in map(roles.plain, source.names)
    is_late = could_pay and (data.rewards[firsts + 1] != 0).mean() > 0.25
    return ("action reward" if is_filled else "reward") if is_late else None


def _is_bandit(data: Transitions) -> bool:
    """Whether the next state ignores the action, and mostly the state too, unless it is sorted."""
    if data.spaces.has_images or len(data) < _FEWEST_ROWS:
        return False
    rows = spread_out(data, np.arange(len(data)))
    states, following = data.states[rows], features(data.next_states[rows])
    if data.num_states and np.count_nonzero(np.diff(data.states)) < len(np.unique(data.states)):
        return True
    if correlation(_choices(data, rows), following, states):
        return False
    if data.num_states:
        leans = agreement(np.ones((len(rows), 1)), following - following.mean(0), cells(states))
        return not (leans or repeats(data.next_states, cells(data.states, data.actions)))
    related = sum(bool(correlation(features(states), each[:, None])) for each in following.T)
    return related < len(following.T) / 2


def _ends_have_a_cause(data: Transitions) -> bool:
    """Whether an episode's last step differs from other steps at that time, as a goal or a fall
    does. Where an observer merely stops, it does not."""
    rows, taken = np.arange(len(data))[:100_000], episodes.steps_taken(data)[:100_000]
    steps = [1.0 * data.rewards[rows], data.actions[rows]]
    if not data.spaces.has_images:
        seen = features(data.states[rows])
        steps += [seen, np.abs(seen - seen.mean(0))] if data.spaces.vectors else [seen]
    return bool(correlation(features(data.terminated[rows]), features(*steps), taken))


def _end_episodes(data: Transitions, marks: np.ndarray) -> bool:
    """Whether the steps that `marks` [T] picks are last ones, or are followed by a fresh start."""
    if data.episodes[-1]:
        return bool((episodes.steps_left(data)[marks] == 1).all())
    if (
        data.spaces.has_images
        or not marks.any()
        or (not data.bounds and cells(data.actions, marks).max() == cells(data.actions).max())
    ):
        return False
    if data.num_states:
        restarts = data.next_states == data.states[0]
        return bool(restarts[marks].mean() > 3 * restarts[~marks].mean())
    moves = np.abs(data.next_states - data.states)
    return bool((moves[marks].mean(0) > 3 * moves[~marks].mean(0)).any())


def _is_overwritten(data: Transitions) -> bool:
    if data.spaces.has_images or not np.array_equal(data.states, data.next_states):
        return False
    moves_on = ~data.follows[1:][~(data.terminated | data.truncated)[:-1]]
    return bool(moves_on.size >= _FEWEST_ROWS and moves_on.mean() > 0.1)


def _are_starts(data: Transitions, rows: np.ndarray) -> bool:
    """Whether these rows belong with the rows after them, rather than with those before."""
    if data.spaces.has_images:
        return False
    if data.num_states:
        is_first = data.states == data.states[0]
        return bool(is_first[rows].any() and not is_first[rows + 1].any())
    before, after = (np.abs(data.states[rows] - data.states[rows + n]).mean(0) for n in (-1, 1))
    return bool((before > 3 * after).any() and not (after > 3 * before).any())


def _shows_the_end(data: Transitions, is_last: np.ndarray) -> bool:
    """Whether the state, or one of its coordinates, tells these steps from the rest."""
    if data.spaces.has_images:
        return False
    last, rest = data.states[is_last], data.states[~is_last]
    if data.num_states:
        return not np.isin(last, rest).any()
    return bool(((last.min(0) > rest.max(0)) | (last.max(0) < rest.min(0))).any())
