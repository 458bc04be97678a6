"""Left-out columns that predict both the action and the outcome, given the state."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from shlex import quote

import numpy as np

from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.columns import Column
from vemodels.environments.readers.logs.dependence import cells, correlation, features, spread_out
from vemodels.environments.readers.logs.source import Source
from vemodels.environments.readers.logs.steps import Log
from vemodels.errors import InputError

_FEWEST_ROWS, _FEW_VALUES, _MOST_PARTS = 50, 8, 32
_RESTATES_THE_STATE = 0.1  # The state leaves less than this share of such a column's variance.


def confounders(log: Log, source: Source, excused: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The name of each, and what to do about it."""
    data = log.data
    if len(data) < _FEWEST_ROWS or data.spaces.has_images:
        return
    names = [name for name in log.left_out if name and name not in excused]
    rows = spread_out(data, np.arange(len(data)), vectors=6_000)
    states, actions, rewards = data.states[rows], data.actions[rows], data.rewards[rows]
    ended, following = data.terminated[rows], data.next_states[rows]
    following = np.where(ended.reshape(-1, *[1] * (states.ndim - 1)), states, following)
    for name in (name for name in names if not roles.plain(name).startswith("next")):
        for cell in _parts(source, name, log.rows[rows]):
            shown = _features(cell)
            if (
                correlation(shown, features(actions), states, least=_RESTATES_THE_STATE)
                and not _restates(cell, rewards, states, following, ended)
                and any(
                    correlation(shown, features(*outcomes), states, actions)
                    for outcomes in ([rewards.astype(float)], [following, ended])
                )
            ):
                yield name, _advice(name, log, source)
                break


def _parts(source: Source, name: str, rows: np.ndarray) -> list[np.ndarray]:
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


def _features(cell: np.ndarray) -> np.ndarray:
    """A number's rank, which no outlier decides, and how far that is from the middle."""
    if cell.dtype.kind != "f":
        return features(cell)
    ranks = np.searchsorted(np.sort(cell), cell).astype(float)
    return features(ranks, np.abs(ranks - ranks.mean()))


def _restates(
    cell: np.ndarray,
    rewards: np.ndarray,
    states: np.ndarray,
    following: np.ndarray,
    ended: np.ndarray,
) -> bool:
    """Whether the outcome settles the column, as for a price in cents or a reason to stop."""

    def is_settled_by(labels: np.ndarray) -> bool:
        groups = cells(labels)
        return cells(groups, cell).max() == groups.max() < len(cell) / 2

    if following.ndim == 1 and is_settled_by(np.where(ended, -1, following)):
        return True
    if cell.dtype.kind == "f":
        inputs = np.column_stack([np.ones(len(cell)), rewards, states, following])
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


def _advice(name: str, log: Log, source: Source) -> str:
    listed = quote(",".join([*log.roles["state"], name]))
    has_successor = {f"next{roles.plain(name)}", f"{roles.plain(name)}next"} & set(
        map(roles.plain, source.names)
    )
    more = " next_state=" * ("next_state" in log.roles and not has_successor)
    return (
        f"The column {name} is left out, but it predicts both the action and the outcome, so its "
        "effects would be taken for the action's. If it was known before the action, add it to the "
        f"state with --columns state={listed}{more}. If it was recorded after the action, "
        f"give --after-action {quote(name)}."
    )
