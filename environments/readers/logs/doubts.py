"""What a log leaves open: rival readings of its rows, and left-out columns that confound it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from shlex import quote
from typing import Any
from warnings import catch_warnings

import numpy as np

from vemodels._support.arrays import distinct
from vemodels.data import episodes
from vemodels.data.doubts import Doubts, Rival
from vemodels.data.transitions import Transitions
from vemodels.environments.readers.logs import dependence, roles
from vemodels.environments.readers.logs.columns import Column
from vemodels.environments.readers.logs.dependence import correlation, features, spread_out
from vemodels.environments.readers.logs.source import Options, Source
from vemodels.environments.readers.logs.steps import Log, read_steps
from vemodels.errors import InputError, VemodelsWarning

_FEWEST_ROWS, _FEWEST_ENDS, _MOST_COLUMNS, _FIRST_ROWS = 50, 5, 50, 1_000
_ENDINGS = "terminated", "done", "continues"
_LAGS = "reward", "action reward", "action"
_CLEARLY_MORE = 0.1
_FEW_VALUES, _MOST_PARTS = 8, 32
_RESTATES_THE_STATE = 0.1  # The state leaves less than this share of such a column's variance.


def with_doubts(log: Log, source: Source, options: Options) -> Log:
    """The usual reading, with its doubts on its `Transitions`, and with its notes."""
    excused = roles.find_named("option --after-action", options.after_action, source.names)
    if not log.data.spaces.has_images:  # Every rival has the same kind of state.
        options = replace(options, states="vectors" if log.data.spaces.vectors else "labels")
    rivals = tuple(_Rivals(log, source, options))
    log.data._doubts = Doubts(rivals, tuple(_confounders(log, source, excused)))
    return log._replace(notes=tuple(_notes(log, source)))


class _Rivals:
    """The other readings of which a log shows signs, each with the option that gives it."""

    def __init__(self, log: Log, source: Source, options: Options) -> None:
        self._log, self._source, self._options = log, source, options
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
        source = replace(self._source, roles=named)
        with suppress(InputError), catch_warnings(action="ignore", category=VemodelsWarning):
            return read_steps(source, replace(self._options, **options)).data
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
        if self._ending and not data.terminated[-1] and _are_starts(data, ended):
            yield Rival(
                f"The rows that {self._roles[self._ending][0]} marks look like the first rows of "
                "episodes. If it is set on the row after an episode's last, give --lagged done.",
                self._reading(lagged=("done",)),
            )
        if late := _late_by_first_rows(data, self._source):
            found = {late: self._reading(lagged=late.split())}
            sign = "The first reward of every episode is 0"
        elif (lags := _possible_lags(data)) and (usual := _history_in(data)):
            readings = {late: self._reading(lagged=late.split()) for late in lags}
            found = {lag: each for lag, each in readings.items() if each and _explains(each, usual)}
            sign = "Each row depends on the one before it"
        else:
            return
        for late, reading in found.items():
            held = " and the ".join(late.split())
            question = f"If a row holds the {held} that led to its state, give --lagged {late}."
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


def _notes(log: Log, source: Source) -> Iterator[str]:
    """Options that would make more of a log whose reading is not in doubt."""
    data = log.data
    if len(data) < _FEWEST_ROWS:
        return
    if source.array and set(log.roles) == {*roles.REQUIRED, "terminated"}:
        yield (
            "The file has no timeouts and no next observations, so an episode that met a time "
            "limit runs on into the next. If there was a limit, give --episode-length N."
        )
    if (length := episodes.common_length(data)) and not _shows_the_end(data, data.terminated):
        yield (
            f"Every episode terminates after {length:,} steps, and the state does not count them. "
            f"Give --episode-length {length} to tell the policy how many have passed."
        )


def _possible_lags(data: Transitions) -> list[str]:
    """Flexible fits take seconds. A linear one rules out each lag that makes matters worse."""
    if not (usual := _history_in(data, linear=True)):
        return []
    return [lag for lag in _LAGS if _history_in(data, lag, linear=True) < usual + _CLEARLY_MORE]


def _history_in(data: Transitions, late: str = "", *, linear: bool = False) -> float:
    """How much a step depends on the one before it, given its state. A lag makes it do so.

    The columns that `late` names are taken from each step's successor.
    """
    has_all = np.roll(data.follows, -1) if late else True
    now = spread_out(data, np.flatnonzero(data.follows & has_all & ~data.terminated))
    if len(now) < _FEWEST_ROWS or data.spaces.has_images:
        return 0.0
    acted, paid = now + ("action" in late), now + ("reward" in late)
    state, last_state = data.states[now], data.states[now - 1]
    action, last_action = data.actions[acted], data.actions[acted - 1]
    before = features(last_state, 1.0 * data.rewards[paid - 1])
    outcome = features(data.rewards[paid].astype(float), data.next_states[now])
    history = np.hstack([before, _choices(last_action, last_state)])
    # A policy may hold its action, which is no sign of a lag.
    return max(
        correlation(history, outcome, state, action, linear=linear),
        correlation(before, features(action), state, last_action, linear=linear),
    )


def _explains(reading: Transitions, usual: float) -> bool:
    """Whether a reading halves the `usual` dependence on history, and its actions have effects."""
    rows = spread_out(reading, np.arange(len(reading)))
    states = reading.states[rows]
    outcome = features(1.0 * reading.rewards[rows], reading.next_states[rows])
    effect = partial(correlation, _choices(reading.actions[rows], states), outcome, states)
    return bool(effect(linear=True) and _history_in(reading) < usual / 2 and effect())


def _choices(actions: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Features of the actions. An action's effect may change its sign with the state."""
    acted, seen = features(actions), features(states)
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
    if dependence.persists(data, states, following):
        return False
    # The test of the action comes last, since on vectors it takes seconds.
    return not correlation(_choices(data.actions[rows], states), following, states)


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
    if data.spaces.has_images or not marks.any():
        return False
    if not data.bounds and distinct(data.actions, marks).max() == distinct(data.actions).max():
        return False  # The marks only restate the action.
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
    if data.spaces.has_images or len(rows) < 10:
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


def _confounders(log: Log, source: Source, excused: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each left-out column that predicts both action and outcome, and what to do about it."""
    data = log.data
    if len(data) < _FEWEST_ROWS or data.spaces.has_images:
        return
    rows = spread_out(data, np.arange(len(data)), vectors=6_000)
    steps, names = data[rows], [name for name in log.left_out if name and name not in excused]
    for name in (name for name in names if not roles.plain(name).startswith("next")):
        if any(_confounds(cell, steps) for cell in _coordinates(source, name, log.rows[rows])):
            yield name, _confounder_advice(name, log, source)


def _confounds(cell: np.ndarray, steps: Transitions) -> bool:
    states, actions, ended = steps.states, steps.actions, steps.terminated
    following = np.where(ended.reshape(-1, *[1] * (states.ndim - 1)), states, steps.next_states)
    shown = features(cell)
    if cell.dtype.kind == "f":  # No outlier decides a rank, or how far that is from the middle.
        ranks = np.searchsorted(np.sort(cell), cell).astype(float)
        shown = features(ranks, np.abs(ranks - ranks.mean()))
    drives = correlation(shown, features(actions), states, least=_RESTATES_THE_STATE)
    if not drives or _restates(cell, steps, following):
        return False
    outcomes = features(steps.rewards.astype(float)), features(following, ended)
    return any(correlation(shown, outcome, states, actions) for outcome in outcomes)


def _coordinates(source: Source, name: str, rows: np.ndarray) -> list[np.ndarray]:
    """Each coordinate of a column, as numbers or labels. One that cannot be read has none."""

    def read(part: Column) -> np.ndarray:
        values = part.values.astype(float)
        is_known = np.isfinite(values)
        if len(np.unique(values[is_known])) <= _FEW_VALUES:
            return part.coded.codes
        return np.where(is_known, values, values[is_known].min() - values[is_known].std())

    with suppress(InputError, IndexError):  # An array of metadata need not have a row a step.
        return list(map(read, source.column(name).take(rows).parts()[:_MOST_PARTS]))
    return []


def _restates(cell: np.ndarray, steps: Transitions, following: np.ndarray) -> bool:
    """Whether the outcome settles the column, as for a price in cents or a reason to stop."""
    rewards, ended = steps.rewards, steps.terminated

    def is_settled_by(labels: np.ndarray) -> bool:
        groups, codes = distinct(labels), np.unique(cell, return_inverse=True)[1]
        return distinct(groups, codes).max() == groups.max() < len(cell) / 2

    if following.ndim == 1 and is_settled_by(np.where(ended, -1, following)):
        return True
    if cell.dtype.kind == "f":
        inputs = np.column_stack([np.ones(len(cell)), rewards, steps.states, following])
        rest = cell - inputs @ np.linalg.lstsq(inputs, cell, None)[0]
        changes = np.diff(cell[np.argsort(rewards)])
        return rest.std() < 0.01 * cell.std() or changes.min() >= 0 or changes.max() <= 0
    return is_settled_by(ended) or _is_a_grade_of(rewards, cell)


def _is_a_grade_of(rewards: np.ndarray, labels: np.ndarray) -> bool:
    """Whether labels cut the rewards into ranges, as "success" does. A cause that is far larger
    than the noise does so too, but it leaves a gap between the ranges."""
    pairs = np.unique(np.column_stack([rewards, labels]), axis=0)
    gaps, is_cut = np.diff(pairs[:, 0]), np.diff(pairs[:, 1]) != 0
    if not gaps.all() or is_cut.sum() > max(2 * len(np.unique(labels)) - 2, 0):
        return False
    within = gaps[~is_cut]
    return not within.size or gaps[is_cut].max() <= 1.001 * min(within.max(), 3 * within.mean())


def _confounder_advice(name: str, log: Log, source: Source) -> str:
    listed = quote(",".join([*log.roles["state"], name]))
    lacks_successor = "next_state" in log.roles and not roles.successors([name], source.names)
    more = " next_state=" if lacks_successor else ""
    return (
        f"The column {name} is left out, but it predicts both the action and the outcome, so its "
        "effects would be taken for the action's. If it was known before the action, add it to the "
        f"state with --columns state={listed}{more}. If it was recorded after the action, "
        f"give --after-action {quote(name)}."
    )
