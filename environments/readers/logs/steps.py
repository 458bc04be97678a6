"""From a source's rows to ordered `Transitions`, with terminations and next states."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vemodels.data.columns import STEP_COUNT, label_finder
from vemodels.data.frames import FrameStore, check_leaf
from vemodels.data.masks import label_places, logged_masks
from vemodels.data.spaces import check_image_size, leaf_for
from vemodels.data.transitions import Transitions
from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.columns import ArrayColumn, BadCell, Column, joint_ranks
from vemodels.environments.readers.logs.source import Options, Source
from vemodels.environments.readers.logs.spaces import Columns, as_arrays, kind_of_states
from vemodels.errors import InputError, warn

_STEP_ROLES = "state", "action", "reward", "next_state", "propensity"
_FLAGS = "terminated", "truncated", "done", "continues"


class Log(NamedTuple):
    """A log's transitions, and how its columns became them."""

    data: Transitions
    roles: roles.Roles
    state_rule: str  # Why the states are labels or vectors.
    dropped: int = 0  # How many rows had no next state.
    rows: np.ndarray = np.zeros(0, int)  # The source's row for each step, [T].
    cuts: int = 0  # How many gaps in the steps were taken as missing rows.
    left_out: tuple[str, ...] = ()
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


def read_steps(source: Source, options: Options) -> Log:
    log = (not options.states and _read_images(source, options)) or _read_columns(source, options)
    if "action_mask" in source.roles:
        log = _read_masks(log, source, options)
    taken = {name for names in log.roles.values() for name in names}
    return log._replace(left_out=tuple(name for name in source.names if name not in taken))


def _read_columns(source: Source, options: Options) -> Log:
    present = (role for role in _STEP_ROLES if role in source.roles)
    columns = {role: list(map(source.column, source.roles[role])) for role in present}
    _check_lengths([column for each in columns.values() for column in each])
    markers, places = _markers(source, columns["reward"][0]), columns["state"][0].rows
    order, ends = _order(markers, len(columns["state"][0]))
    if order is not None:
        columns = _taken(columns, order)
        markers = {role: values[order] for role, values in markers.items()}
    cuts = _missing_rows(source, markers.get("step"), ends)
    ends[cuts] = True
    terminated, truncated = _end_flags(markers, ends, options)
    if {"action", "reward"} & set(options.lagged):
        firsts = np.flatnonzero(~(terminated | truncated)[:-1])
        columns = _without_lag(columns, firsts, options.lagged)
        terminated, truncated = terminated[firsts + 1], truncated[firsts + 1]

    rule = "you said so"
    if options.states is None:
        kind, rule = kind_of_states(columns, source)
        options = replace(options, states=kind)
    if options.episode_length:
        terminated = _count_steps(columns, terminated, truncated, options.episode_length)
        truncated = truncated & ~terminated
    size = len(terminated)
    if "next_state" in columns:
        lost = truncated & ~terminated  # Such a row may leave its next state empty.
        if (cut := np.flatnonzero(lost)).size:
            lost[cut] = columns["next_state"][0].take(cut).parts()[0].missing()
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
        warn(
            f"{lost.sum():,} of {size:,} rows end an episode without terminating it. They have no "
            "next state, so they are dropped."
        )
        truncated = truncated | (np.append(lost[1:], False) & ~terminated)
        columns = _taken(columns, np.flatnonzero(~lost))
        terminated, truncated = terminated[~lost], truncated[~lost]

    parts: dict[str, Any] = {"rewards": columns["reward"][0].numbers(), "terminated": terminated}
    parts |= as_arrays(columns, terminated, source, options)
    parts |= {"truncated": truncated, "propensities": _propensities(columns)}
    parts["episode_length"] = options.episode_length or source.stated.get("episode_length", 0)
    data = Transitions(**parts, discount=options.discount)
    used = {role: names for role, names in source.roles.items() if role in (*columns, *markers)}
    rows = columns["state"][0].rows
    rows = np.arange(len(data)) if rows is None else rows
    if places is not None:  # The source has already skipped some of the file's rows.
        rows = np.searchsorted(places, rows)
    return Log(data, used, rule, int(lost.sum()), rows, len(cuts))


def _read_images(source: Source, options: Options) -> Log | None:
    """The log of a source whose state holds images, and None for any other.

    The steps are found with each frame's number in place of the frame, as a vector of one.
    """
    names = [name for role in ("state", "next_state") for name in source.roles.get(role, ())]
    if source.array is None or len(source.roles["state"]) != 1 or len(names) > 2:
        return None
    if frames := source.stated.get("frames"):
        leaves = source.stated["spaces"].layout
    else:
        first = source.array(names[0])
        leaves = ((leaf := leaf_for((), first.shape[1:], first.dtype.newbyteorder("="))),)
        if leaf.kind != "image" or first.dtype.kind not in "biuf":
            return None
        check_image_size(leaves, "it")
        if len(names) == 2:
            frames = FrameStore.of(leaves, first, source.array(names[1]), len(first))
        else:
            rows = np.arange(len(first))
            frames = FrameStore((check_leaf(names[0], leaf, first, len(first)),), rows, rows)
    numbers = dict(zip(names, (frames.before, frames.after), strict=False))

    def column(name: str) -> Column:
        return ArrayColumn(name, 1.0 * numbers[name]) if name in numbers else source.column(name)

    log = _read_columns(replace(source, column=column), replace(options, states="vectors"))
    data = log.data
    if data.states.shape[1] != 1:
        raise InputError("a step count cannot be added to images. Leave out the episode length.")
    before, after = (each[:, 0].astype(int) for each in (data.states, data.next_states))
    seen = frames._replace(before=before, after=after)
    spaces = data.spaces._replace(observations=sum(leaf.size for leaf in leaves), layout=leaves)
    described: Any = data._description | {"spaces": spaces, "coordinate_names": None, "columns": ()}
    data = Transitions(seen, next_states=seen, **data._arrays, **described)
    return log._replace(data=data, state_rule="they are arrays of images")


def _without_lag(columns: Columns, rows: np.ndarray, lagged: Sequence[str]) -> Columns:
    """Each of `rows` and the next make a step. An episode's last row is only its final state."""
    if "next_state" in columns:
        raise InputError(
            "--lagged is for a log with no next states. Give --columns next_state= too."
        )
    if not rows.size:
        raise InputError("--lagged needs episodes of at least two rows.")
    late = {*lagged, *["propensity"] * ("action" in lagged)}
    steps = {r: [column.take(rows + (r in late)) for column in each] for r, each in columns.items()}
    return steps | {"next_state": [column.take(rows + 1) for column in columns["state"]]}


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
        warn(f"Episodes ran past {length:,} steps in {cut.sum():,} places, and are split there.")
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
        warn(f"The column {columns.pop('propensity')[0].name} is left out, since {error}")
        return None
    return column.values


def _check_lengths(columns: list[Column]) -> None:
    lengths = {column.name: len(column) for column in columns}
    if len(set(lengths.values())) > 1:
        raise InputError(f"its arrays need one equal length, not {lengths}.")


def _markers(source: Source, rewards: Column) -> dict[str, np.ndarray]:
    """The flags, episodes and steps that the log has."""
    found: dict[str, np.ndarray] = {}
    for role in (role for role in (*_FLAGS, "episode", "step") if role in source.roles):
        names = source.roles[role]
        try:
            columns = list(map(source.column, names))
            _check_lengths([rewards, *columns])
            if role == "episode":
                found[role] = joint_ranks(columns)
            else:
                found[role] = columns[0].times() if role == "step" else columns[0].flags()
        except InputError as error:
            if not _can_do_without(role, source):
                if isinstance(error, BadCell) and roles.is_usual(role, names[0]):
                    advice = f"If that column means something else, give --columns {role}= alone."
                    raise BadCell(error.row, f"{error} {advice}") from None
                raise
            warn(f"The column {names[0]} is left out, since {error}")
    return found


def _can_do_without(role: str, source: Source) -> bool:
    """Whether the user did not name this column, and the log's values do not depend on it."""
    name = source.roles[role][0]
    ends_returns = role == "terminated" or (role == "done" and "terminated" not in source.roles)
    standard = roles.ARRAY_NAMES if source.array else roles.TABLE_NAMES
    is_extra = roles.is_usual(role, name) and roles.plain(name) not in standard
    return is_extra and not ends_returns and roles.has_standard_names(source.names, standard)


def _end_flags(
    markers: dict[str, np.ndarray], ends: np.ndarray, options: Options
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
    if options.ends and flags.keys() <= {"truncated"}:
        terminated = stops & ~truncated
    if options.ends == "time-limit":
        lasts = np.flatnonzero(stops)
        lengths, terminated = np.diff(lasts, prepend=-1), terminated.copy()
        terminated[lasts[lengths == lengths.max(initial=0)]] = False
    return terminated, truncated | (stops & ~terminated)


def _taken(columns: Columns, rows: np.ndarray) -> Columns:
    return {role: [column.take(rows) for column in each] for role, each in columns.items()}


def _order(markers: dict[str, np.ndarray], size: int) -> tuple[np.ndarray | None, np.ndarray]:
    """The source's row for each step, or None if they are in order, and which steps end a run."""
    if not markers.keys() & {"episode", "step"}:
        return None, np.zeros(size, bool)
    names = markers.get("episode", np.zeros(size, np.int32))
    times = markers.get("step", np.arange(size))
    if (ends := _ends(names, times)).sum() <= names.max() + 1:
        return None, ends
    rows = np.lexsort((times, names))
    if (by_name := _ends(names[rows], times[rows])).sum() == names.max() + 1:
        return rows, by_name
    if "episode" in markers:
        warn(
            "Some rows share both episode and step, so the file's order is kept, and an episode "
            "ends wherever its name changes or its step does not rise."
        )
    return None, ends


def _missing_rows(source: Source, times: np.ndarray | None, ends: np.ndarray) -> list[int]:
    """The rows after which some are missing, since steps that count up by one rise by more."""
    if times is None or ends.all():
        return []
    rises = np.diff(times)[within := np.flatnonzero(~ends)]
    if (rises == 1).mean() >= 0.5:
        return within[rises > 1].tolist()
    if leaps := (rises > 10 * np.median(rises)).sum():
        warn(
            f"The column {source.roles['step'][0]} has gaps of over ten times the usual one, and "
            f"each of the {leaps:,} is taken as one step. If an episode ends there, mark it with "
            "--columns episode=NAME or truncated=NAME."
        )
    return []


def _ends(names: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.append((names[1:] != names[:-1]) | (times[1:] <= times[:-1]), True)


def _read_masks(log: Log, source: Source, options: Options) -> Log:
    """Columns that only have the usual name are left out if they hold anything else."""
    used = {role: source.roles[role] for role in roles.MASK_ROLES if role in source.roles}
    data = copy(log.data)
    try:
        before = _masks("action_mask", log, source)
        after = _masks("next_action_mask", log, source) if "next_action_mask" in used else None
        if not (data.labels or data.bounds or "spaces" in source.stated):
            data.num_actions = max(data.num_actions, before.shape[1])  # It may never take the last.
            data.spaces = data.spaces._replace(actions=data.num_actions)
        data.action_masks, data.next_action_masks = logged_masks(
            before, after, data.actions, data.num_actions, data.follows
        )
    except InputError as error:
        if used.keys() & options.columns.keys():
            raise
        warn(f"The mask in {roles.listed(used['action_mask'], 2)} is left out, since {error}")
        return log
    return log._replace(data=data, roles=log.roles | used)


def _masks(role: str, log: Log, source: Source) -> np.ndarray:
    """[T, A]. A column is for the action that ends its name, or else counts from 0."""
    parts = [part for name in source.roles[role] for part in source.column(name).flag_parts()]
    if {len(part) for part in parts} != {len(source.column(source.roles["reward"][0]))}:
        raise InputError(f"the {role} needs a row for each reward.")
    if labels := log.data.labels:
        ends = [m[2] if (m := roles.MASK_COLUMN.fullmatch(p.name)) else "" for p in parts]
        places = list(map(label_finder(ends), labels.actions))
        if min(places) < 0:
            places = label_places(labels.actions, len(parts)) or []
        if not places:
            raise InputError(
                f"its flags cannot be matched to the actions {roles.listed(labels.actions)}. Give "
                f"each a column, such as {role}.{labels.actions[0]}."
            )
        parts = [parts[place] for place in places]
    flags = np.ones((len(log.rows), len(parts)), bool)
    for column, part in zip(flags.T, parts, strict=True):
        # As its next state may be, the mask after a termination may be empty.
        is_blank = part.missing()[log.rows] & log.data.terminated & (role != "action_mask")
        column[~is_blank] = part.take(log.rows[~is_blank]).flags()
    return flags
