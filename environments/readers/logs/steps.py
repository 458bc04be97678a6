"""From a source's columns to ordered `Transitions`, with terminations and next states."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vemodels.data.columns import STEP_COUNT
from vemodels.data.transitions import Transitions
from vemodels.environments.readers.logs import ordering, roles, spaces
from vemodels.environments.readers.logs.columns import ArrayColumn, BadCell, Column
from vemodels.environments.readers.logs.source import Source, StepOptions
from vemodels.errors import InputError, VemodelsWarning

_STEP_ROLES = "state", "action", "reward", "next_state", "propensity"
_FLAGS = "terminated", "truncated", "done", "continues"
_MARKERS: dict[str, Callable[[list[Column]], np.ndarray]] = {
    **dict.fromkeys(_FLAGS, lambda columns: columns[0].flags()),
    "episode": ordering.episode_numbers,
    "step": lambda columns: ordering.step_numbers(columns[0]),
}

Columns = dict[str, list[Column]]


class Log(NamedTuple):
    """A log's transitions, and how its columns became them.

    Attributes:
        roles: the columns that played each role.
        left_out: the columns that played no role.
        state_rule: why the states are labels or vectors.
        dropped: the number of rows that had no next state.
        rows: the source's row for each step, [T].
        cuts: how many gaps in the steps were taken as missing rows.
        notes: options that would make more of the log.
    """

    data: Transitions
    roles: roles.Roles
    left_out: tuple[str, ...]
    state_rule: str
    dropped: int
    rows: np.ndarray = np.zeros(0, int)
    cuts: int = 0
    notes: tuple[str, ...] = ()

    def describe(self) -> list[str]:
        """Sentences for the top of a summary."""
        used = "; ".join(f"{role} = {roles.listed(names, 6)}" for role, names in self.roles.items())
        kind = "vectors" if self.data.spaces.vectors else "labels"
        lines = [
            *self.notes,
            f"Columns: {used}. Left out: {roles.listed(self.left_out) or 'none'}.",
            f"States are {kind}, since {self.state_rule}.",
        ]
        if self.data.labels and self.data.spaces.vectors:
            lines.append(f"Actions count from 0: {roles.listed(self.data.labels.actions)}.")
        if "next_state" not in self.roles and not self.data.terminated.all():
            lines.append("Each next state is the state of its episode's next row.")
        if self.roles.keys() & set(_FLAGS) == {"done"} and not self.data.truncated.any():
            lines.append(f"The column {self.roles['done'][0]} is taken as termination.")
        if not self.data.terminated.any():
            lines.append("No episode terminates, so values count what would have followed.")
        if self.dropped:
            lines.append(f"{self.dropped:,} rows were dropped because they have no next state.")
        return lines


def assemble(
    source: Source, kind: spaces.StateKind | None, discount: float, options: StepOptions
) -> Log:
    columns = {
        r: list(map(source.column, source.roles[r])) for r in _STEP_ROLES if r in source.roles
    }
    size = _common_length([column for each in columns.values() for column in each])
    markers, places = _markers(source, columns["reward"][0]), columns["state"][0].rows
    order = ordering.order(markers.get("episode"), markers.get("step"), size)
    if order.rows is not None:
        columns = _taken(columns, order.rows)
        markers = {role: values[order.rows] for role, values in markers.items()}
    terminated, truncated = _end_flags(markers, order.ends, options)
    if {"action", "reward"} & set(options.lagged):
        columns, terminated, truncated = _without_lag(
            columns, terminated, truncated, options.lagged
        )

    rule = "you said so"
    if kind is None:
        kind, rule = spaces.kind_of_states(columns["state"], columns.get("next_state", []), source)
    if options.episode_length:
        terminated = _count_steps(columns, terminated, truncated, options.episode_length)
        truncated = truncated & ~terminated
    size = len(terminated)
    if "next_state" in columns:
        lost = _without_next_state(columns["next_state"][0], truncated & ~terminated)
    else:
        lost = (truncated | (np.arange(size) == size - 1)) & ~terminated
        following = np.arange(size) + ~(terminated | lost)
        columns["next_state"] = [column.take(following) for column in columns["state"]]
    if lost.all():
        raise InputError(
            "no row has a successor. Add a next_state column, give each episode several rows, or "
            "give --one-step if each row is a decision of its own."
        )
    if lost.any():
        _warn(
            f"{lost.sum():,} of {size:,} rows end an episode without terminating it. They have no "
            "next state, so they are dropped."
        )
        truncated = truncated | (np.append(lost[1:], False) & ~terminated)
        columns = _taken(columns, np.flatnonzero(~lost))
        terminated, truncated = terminated[~lost], truncated[~lost]

    rewards = columns["reward"][0].numbers()
    convert = spaces.as_vectors if kind == "vectors" else spaces.as_table
    steps = spaces.StepColumns(
        columns["state"], columns["action"], columns["next_state"], terminated, options
    )
    parts = spaces.with_stated_spaces(convert(steps, source), source)
    parts |= {"rewards": rewards, "propensities": _propensities(columns)}
    parts["episode_length"] = options.episode_length or source.stated.get("episode_length", 0)
    data = Transitions(**parts, terminated=terminated, truncated=truncated, discount=discount)
    used = {role: names for role, names in source.roles.items() if role in (*columns, *markers)}
    taken = {name for names in used.values() for name in names}
    left_out = tuple(name for name in source.names if name not in taken)
    rows = columns["state"][0].rows
    rows = np.arange(len(data)) if rows is None else rows
    if places is not None:  # The source has already skipped some of the file's rows.
        rows = np.searchsorted(places, rows)
    if order.leaps:
        _warn(
            f"The column {used['step'][0]} has gaps of over ten times the usual one, and each of "
            f"the {order.leaps:,} is taken as one step. If an episode ends there, mark it with "
            "--columns episode=NAME or truncated=NAME."
        )
    return Log(data, used, left_out, rule, int(lost.sum()), rows, order.cuts)


def _without_lag(
    columns: Columns, terminated: np.ndarray, truncated: np.ndarray, lagged: tuple[str, ...]
) -> tuple[Columns, np.ndarray, np.ndarray]:
    """Each row and the next make a step. An episode's last row is the state in which it ended."""
    if "next_state" in columns:
        raise InputError(
            "--lagged is for a log with no next states. Give --columns next_state= too."
        )
    if not len(rows := np.flatnonzero(~(terminated | truncated)[:-1])):
        raise InputError("--lagged needs episodes of at least two rows.")
    late = {*lagged, *["propensity"] * ("action" in lagged)}
    steps = {r: [column.take(rows + (r in late)) for column in each] for r, each in columns.items()}
    steps["next_state"] = [column.take(rows + 1) for column in columns["state"]]
    return steps, terminated[rows + 1], truncated[rows + 1]


def _count_steps(
    columns: Columns, terminated: np.ndarray, truncated: np.ndarray, length: int
) -> np.ndarray:
    """Add the steps taken to the states, and give the terminations with those at `length`."""
    rows = np.arange(len(terminated))
    begins = np.append(True, (terminated | truncated)[:-1])
    taken = (rows - np.maximum.accumulate(rows * begins)) % length
    for later, role in enumerate(("state", "next_state")):
        if role in columns:
            columns[role].append(ArrayColumn(STEP_COUNT, taken + later))
    if (cut := (taken == length - 1) & ~(terminated | truncated))[:-1].any() and begins[1:].any():
        _warn(f"Episodes ran past {length:,} steps in {cut.sum():,} places, and are split there.")
    return terminated | (taken == length - 1)


def _propensities(columns: Columns) -> np.ndarray | None:
    """A column that only has the usual name is left out if it holds anything else."""
    if "propensity" not in columns:
        return None
    (column,) = columns["propensity"]
    try:
        is_probability = (column.values > 0) & (column.values <= 1)
        column.refuse(~is_probability, "must be a probability above 0 and at most 1")
    except InputError as error:
        if not roles.is_usual("propensity", column.name):
            raise
        _warn(f"The column {columns.pop('propensity')[0].name} is left out, since {error}")
        return None
    return column.values


def _common_length(columns: list[Column]) -> int:
    lengths = {column.name: len(column) for column in columns}
    if len(set(lengths.values())) > 1:
        raise InputError(f"its arrays need one equal length, not {lengths}.")
    return len(columns[0])


def _markers(source: Source, rewards: Column) -> dict[str, np.ndarray]:
    """The flags, episodes and steps that the log has."""
    found: dict[str, np.ndarray] = {}
    for role in (role for role in _MARKERS if role in source.roles):
        names = source.roles[role]
        try:
            columns = list(map(source.column, names))
            _common_length([rewards, *columns])
            found[role] = _MARKERS[role](columns)
        except InputError as error:
            if not _can_do_without(role, source):
                if isinstance(error, BadCell) and roles.is_usual(role, names[0]):
                    advice = f"If that column means something else, give --columns {role}= alone."
                    raise BadCell(error.row, f"{error} {advice}") from None
                raise
            _warn(f"The column {names[0]} is left out, since {error}")
    return found


def _can_do_without(role: str, source: Source) -> bool:
    """Whether the user did not name this column, and the log's values do not depend on it."""
    name = source.roles[role][0]
    ends_returns = role == "terminated" or (role == "done" and "terminated" not in source.roles)
    is_extra = roles.is_usual(role, name) and roles.plain(name) not in source.standard
    return is_extra and not ends_returns and roles.has_standard_names(source.names, source.standard)


def _end_flags(
    markers: dict[str, np.ndarray], ends: np.ndarray, options: StepOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Which steps are terminated, and which are truncated."""
    never = np.zeros(len(ends), bool)
    if options.one_step:
        return ~never, never
    flags = {role: markers[role] for role in _FLAGS if role in markers}
    if "continues" in flags:
        flags["done"] = flags.get("done", never) | ~flags.pop("continues")
    if "done" in options.lagged:
        flags = {role: np.append(flag[1:], False) for role, flag in flags.items()}
    truncated, done = flags.get("truncated", never), flags.get("done", never)
    terminated = flags.get("terminated", done & ~truncated)
    stops = terminated | truncated | done | ends
    if options.ends:
        terminated = terminated if flags.keys() - {"truncated"} else stops & ~truncated
    if options.ends == "time-limit":
        lasts = np.flatnonzero(stops)
        lengths, terminated = np.diff(lasts, prepend=-1), terminated.copy()
        terminated[lasts[lengths == lengths.max(initial=0)]] = False
    return terminated, truncated | (stops & ~terminated)


def _without_next_state(following: Column, is_cut: np.ndarray) -> np.ndarray:
    """The rows that are truncated and leave their next state empty."""
    lost, rows = np.zeros(len(is_cut), bool), np.flatnonzero(is_cut)
    if rows.size:
        lost[rows] = following.take(rows).parts()[0].missing()
    return lost


def _taken(columns: Columns, rows: np.ndarray) -> Columns:
    return {role: [column.take(rows) for column in each] for role, each in columns.items()}


def _warn(message: str) -> None:
    warnings.warn(message, VemodelsWarning, stacklevel=3)
