"""Putting a log's rows in the order in which they happened, and finding where episodes end."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vemodels.environments.readers.logs.columns import Column, TextColumn
from vemodels.environments.readers.logs.labels import joint_labels
from vemodels.environments.readers.logs.numbers import number
from vemodels.errors import VemodelsWarning

_LEAP = 10


class Order(NamedTuple):
    """The source's row for each step, or None if they are in order, and which steps end a run.

    Attributes:
        cuts: how many gaps in the steps were taken as missing rows.
        leaps: how many gaps were taken as one step, although they are far longer than most.
    """

    rows: np.ndarray | None
    ends: np.ndarray
    cuts: int = 0
    leaps: int = 0


def episode_numbers(columns: Sequence[Column]) -> np.ndarray:
    """Each row's episode, as its rank among the names: 2 comes before 10."""
    for column in columns:
        column.refuse(column.missing(), "is empty")
    texts, codes = joint_labels([column.coded for column in columns])
    ranked = sorted(set(texts), key=lambda text: (np.nan_to_num(number(text)), len(text), text))
    ranks = {text: rank for rank, text in enumerate(ranked)}
    return np.array([ranks[text] for text in texts], np.int32)[codes]


def step_numbers(column: Column) -> np.ndarray:
    """Read numbers, or ISO 8601 dates and times. Other dates, such as 01/02/2024, are ambiguous."""
    if isinstance(column, TextColumn) and "-" in column.shown(0)[1:]:
        for zone in None, "UTC":
            with suppress(pa.ArrowInvalid):
                times = pc.utf8_trim_whitespace(column.cells).cast(pa.timestamp("ns", zone))
                return times.cast(pa.int64()).to_numpy()
    column.refuse(~np.isfinite(column.values), "is neither a number nor a date such as 2024-12-31")
    return column.values.astype(np.result_type(column.values, np.int8), copy=False)


def order(episodes: np.ndarray | None, steps: np.ndarray | None, size: int) -> Order:
    """Rows whose episodes are already whole and in order stay as they are."""
    if episodes is None and steps is None:
        return Order(None, np.zeros(size, bool))
    names = np.zeros(size, np.int32) if episodes is None else episodes
    times = np.arange(size) if steps is None else steps
    rows, ends = None, _ends(names, times)
    if ends.sum() > names.max() + 1:
        rows = np.lexsort((times, names))
        if (by_name := _ends(names[rows], times[rows])).sum() == names.max() + 1:
            times, ends = times[rows], by_name
        else:
            rows = None
            if episodes is not None:
                warnings.warn(
                    "Some rows share both episode and step, so the file's order is kept, and an "
                    "episode ends wherever its name changes or its step does not rise.",
                    VemodelsWarning,
                    stacklevel=2,
                )
    if steps is None or ends.all():
        return Order(rows, ends)
    # Where steps count up by one, a larger rise means that rows are missing.
    rises = np.diff(times)[within := np.flatnonzero(~ends)]
    if (rises == 1).mean() >= 0.5:
        ends[within] = rises > 1
        return Order(rows, ends, cuts=int((rises > 1).sum()))
    return Order(rows, ends, leaps=int((rises > _LEAP * np.median(rises)).sum()))


def _ends(names: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.append((names[1:] != names[:-1]) | (times[1:] <= times[:-1]), True)
