"""Reading a user's log of transitions."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from vemodels.data.packing import unpack_transitions
from vemodels.data.transitions import Transitions
from vemodels.environments.readers.logs.columns import BadCell
from vemodels.environments.readers.logs.csv_files import BadLine
from vemodels.environments.readers.logs.doubts import with_doubts
from vemodels.environments.readers.logs.formats import open_source
from vemodels.environments.readers.logs.roles import TABLE_NAMES, Roles
from vemodels.environments.readers.logs.source import Options
from vemodels.environments.readers.logs.steps import Log, read_steps
from vemodels.environments.readers.logs.writer import ARCHIVE_KIND, ARCHIVE_VERSION, is_archive
from vemodels.errors import InputError, VemodelsWarning, check_choice, check_count, check_discount
from vemodels.storage import archive

if TYPE_CHECKING:
    import pandas as pd

_UNDISCOUNTED = 1 - 1e-12  # Every solver needs a discount below 1. This changes no printed digit.
_CHOICES = {
    "decimal": ("decimal mark", ("point", "comma")),
    "states": ("kind of state", ("labels", "vectors")),
    "actions": ("kind of action", ("discrete", "continuous")),
    "spellings": ("value of spellings", ("merge", "keep")),
    "ends": ("value of ends", ("terminated", "time-limit")),
}


class PlanningDoubt(VemodelsWarning):
    """A gap in a log that matters for planning, but not for a statistical test of the log."""


def read_log(
    path: str | PathLike[str] | pd.DataFrame,
    *,
    discount: float = 0.99,
    decimal: Literal["point", "comma"] | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    states: Literal["labels", "vectors"] | None = None,
    actions: Literal["discrete", "continuous"] | None = None,
    one_step: bool = False,
    episode_length: int | None = None,
    lagged: str | Sequence[str] = (),
    spellings: Literal["merge", "keep"] | None = None,
    ends: Literal["terminated", "time-limit"] | None = None,
    as_written: bool = False,
    after_action: str | Sequence[str] = (),
) -> Transitions:
    """Read a log's steps, in the order of their episodes. `labels` keeps the user's own names.

    If its data shows signs of another reading, or a left-out column may have driven the actions,
    the result remembers that. Whatever would give a wrong answer from it then stops, and names the
    argument that settles the question.

    Args:
        path: a CSV (which may be compressed), a Parquet or Feather file, a folder of Parquet
            files, an .npz, a D4RL file, a Minari folder, the .steps file of online learning, or a
            data frame. It needs a state, an action and a reward for each step.
        discount: the task's γ. It may be 1 with `one_step` or `episode_length`.
        decimal: the decimal mark, for the rare file in which it is ambiguous.
        columns: your own names for any of the roles state, action, reward, next_state,
            terminated, truncated, done, continues, propensity, action_mask, next_action_mask,
            episode and step, as in `{"state": ["stock", "backlog"]}`. The usual names, such as
            `obs` and `terminals`, are found without it.
        states: whether the states are labels in a table, or vectors. By default one column is a
            label, and so are several that hold only text or whole numbers, if their states recur.
            In a vector, a column of text is one-hot. An array of images keeps its shape, unless
            "vectors" flattens it.
        actions: whether numeric actions are discrete. By default fractions are continuous.
        one_step: whether each row is a whole episode, as in a bandit.
        episode_length: the number of steps after which every episode terminates, at the latest.
            The steps taken become part of the state, and a policy's player counts them.
        lagged: which of "action", "reward" and "done" are logged one row late.
        spellings: whether labels that differ only as New and new do, or as 1 and 1.0, are one.
        ends: why episodes end, if no column says. With "terminated" they all terminate. With
            "time-limit" the longest were cut short, and the others terminate.
        as_written: keep this reading, although the data shows signs of another.
        after_action: left-out columns that were recorded after the action, so did not drive it.

    Examples:
        >>> from pathlib import Path
        >>> from vemodels.environments import read_log
        >>> rows = ["state,action,profit,next_state", "new,run,5,worn", "worn,run,2,worn"]
        >>> _ = Path("log.csv").write_text("\\n".join(rows))
        >>> data = read_log("log.csv", columns={"reward": "profit"})
        >>> data.labels.states, data.rewards.tolist()
        (('new', 'worn'), [5.0, 2.0])
    """
    log = open_log(**locals())  # Every argument, under its own name.
    for note in (*log.notes, *log.data._doubts.in_words()):
        warnings.warn(note, VemodelsWarning, stacklevel=2)
    return log.data


def open_log(path: str | PathLike[str] | pd.DataFrame, **given: Any) -> Log:
    """Read a log as `read_log` does, with an account of how its columns were used."""
    options = _checked(Options(**given))
    file = Path(path) if isinstance(path, str | PathLike) else None
    name = path if file else f"The {type(path).__name__}"
    try:
        if file and (file.suffix == ".steps" or is_archive(file)):
            return _read_our_own(file, options)
        with open_source(path, options) as source:
            log = with_doubts(read_steps(source, options), source, options)
    except BadCell as error:
        place = f"line {error.row}" if isinstance(error, BadLine) else source.place(error.row)
        raise InputError(f"{name}, {place}: {error}") from None
    except InputError as error:
        named = "" if str(error).startswith(str(name)) else f"{name}: "
        raise InputError(f"{named}{error}") from error.__cause__
    for gap in _gaps(log.data):
        warnings.warn(gap, PlanningDoubt, stacklevel=3)
    return log


def _checked(options: Options) -> Options:
    for name, (kind, choices) in _CHOICES.items():
        if (given := getattr(options, name)) is not None:
            check_choice(kind, given, choices)
    lagged = options.lagged.split() if isinstance(options.lagged, str) else list(options.lagged)
    for role in lagged:
        check_choice("lagged role", role, ("action", "reward", "done"))
    if options.episode_length is not None:
        check_count("episode_length", options.episode_length)
    if options.one_step and (options.episode_length or lagged):
        raise InputError("--one-step cannot be combined with --episode-length or --lagged.")
    if options.discount == 1 and not (options.one_step or options.episode_length):
        raise InputError("discount must be below 1, unless --episode-length N bounds the return.")
    if not isinstance(columns := options.columns, Mapping | None):
        raise InputError(f'columns must be a dict such as {{"reward": "profit"}}, not {columns!r}.')
    return replace(
        options,
        discount=_UNDISCOUNTED if options.discount == 1 else check_discount(options.discount),
        columns={role: _as_names(given) for role, given in (columns or {}).items()},
        lagged=lagged,
        after_action=_as_names(options.after_action),
    )


def _as_names(given: object) -> str | list[str]:
    """A data frame's columns may be numbers. None leaves a role empty."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(map(str, given))
    return "" if given is None else str(given)


def _read_our_own(path: Path, options: Options) -> Log:
    changes = "actions", "one_step", "episode_length", "lagged", "spellings", "ends"
    if any(getattr(options, name) for name in changes):
        raise InputError("vemodels wrote it, so no option can change its steps.")
    roles: Roles = {role: (role,) for role in TABLE_NAMES[:4]}
    if path.suffix == ".steps":
        from vemodels.storage.journal import Journal  # It loads JAX.

        return Log(Journal(path).as_log(options.discount), roles, "learn stored them so")
    header, stored = archive.read(path, "a log", {ARCHIVE_KIND: ARCHIVE_VERSION}.get)
    try:
        data = unpack_transitions(header | {"discount": options.discount}, stored)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"it is damaged ({type(error).__name__}: {error}).") from error
    return Log(data, roles, "write_log stored them so")


def _gaps(data: Transitions) -> Iterator[str]:
    if not data.rewards.any():
        yield "Every reward in the log is 0, so every plan is as good as any other."
    if data.num_states is None:
        return
    logged = np.zeros((data.num_actions, data.num_states), bool)
    logged[data.actions, data.states] = True
    acted_in = logged.max(0)
    offered = np.tile(acted_in, (data.num_actions, 1))
    if data.action_masks is not None:
        offered[:] = False
        np.logical_or.at(offered.T, data.states, data.action_masks)
    if unseen := int((offered & ~logged).sum()):
        yield (
            f"{unseen:,} of {offered.sum():,} state-action pairs are never "
            "logged. They are left out of the loss, and no plan chooses them."
        )
    if acted_in.all():
        return
    is_dead_end = ~acted_in[data.next_states] & ~data.terminated
    if dead_ends := len(np.unique(data.next_states[is_dead_end])):
        yield (
            f"{dead_ends:,} of {data.num_states:,} states are reached without termination but "
            "never acted in, so they have value 0 and no action."
        )
