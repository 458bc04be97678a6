"""Whether a log's states are labels or vectors and its actions discrete, and their arrays."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import attrgetter
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from vemodels.data.columns import FINEST, STEP_COUNT, StateColumn, to_label
from vemodels.data.spaces import Labels
from vemodels.data.transitions import check_table_size
from vemodels.environments.readers.logs import roles
from vemodels.environments.readers.logs.columns import ArrayColumn, Coded, Column, joint_labels
from vemodels.environments.readers.logs.source import Options, Source
from vemodels.errors import InputError, warn

MAX_NEURAL_ACTIONS = 1_000
MAX_CATEGORIES = 100
_FEW_VALUES = 20
_ROLES = "state", "action", "next_state"
_WHOLE = re.compile(r"-?\d+")
_WITH_POINT = re.compile(r"(-?\d+)[.,]0+")

Columns = dict[str, list[Column]]  # The columns of each role.
Arguments = dict[str, Any]  # Keyword arguments of `Transitions`.


def kind_of_states(columns: Columns, source: Source) -> tuple[str, str]:
    """Whether the states are "labels" or "vectors" unless the user says otherwise, and why."""
    state, is_family = columns["state"], roles.is_family(source.roles["state"])
    if own := source.stated.get("spaces"):
        return "vectors" if own.vectors else "labels", "they are so in the task"
    if len(state) > 1 or is_family:
        is_numeric = all(column.is_numeric() for column in state)
        if is_numeric and is_family:
            return "vectors", "their columns are numbered"
        if is_numeric and not all(part.is_whole() for part in _parts(state)):
            return "vectors", "their columns hold fractions"
        if (share := _share_of_new_states(state)) > 0.5:
            return "vectors", "they hold measurements, and as labels they would seldom recur"
        if share > 0.1:
            _suggest("Measurements that make many rare states are", "labels", "vectors")
        if is_numeric:
            return "labels", "their columns hold whole numbers alone"
        return "labels", "some of their columns hold text"
    if not (first := state[0]).is_text and first.cells.ndim > 1:
        if all(part.is_whole() for part in first.parts()):
            _suggest(f"Whole numbers of shape [T, {first.cells.shape[1]}] are", "vectors", "labels")
        return "vectors", "each is an array"
    if first.is_bracketed:
        if _seldom_recurs(first):
            return "vectors", "each is a list of numbers, and they seldom recur"
        _suggest(f"Cells such as {first.shown(0)[:40]} are", "labels", "vectors")
    elif source.array:
        if any(_is_continuous(each, source) for each in state + columns.get("next_state", [])):
            return "vectors", "they are fractions"
    elif _is_continuous(first, source) and first.is_numeric():
        return "vectors", "they are fractions that seldom recur"
    return "labels", "they fill one column"


def as_arrays(columns: Columns, ended: np.ndarray, source: Source, options: Options) -> Arguments:
    """The states and actions as arrays, for the kind of state that `options` names.

    `ended` [T] marks the steps that terminated, which may have an empty next state.
    """
    spellings = options.spellings or ("keep" if "labels" in source.stated else None)
    convert = _as_vectors if options.states == "vectors" else _as_table
    parts = convert(columns, ended, source, replace(options, spellings=spellings))
    # The columns that `write_log` recorded hold only while the state is all that it wrote.
    written = [name for name in source.names if re.fullmatch(r"state(_\d+)?", name)]
    if (stated := source.stated.get("columns")) and [c.name for c in columns["state"]] == written:
        parts["columns"] = tuple(map(StateColumn._make, stated))
    # The task's own spaces are kept, unless an option changed them.
    own = source.stated.get("spaces")
    kinds = "num_states" not in parts, "bounds" in parts, parts["num_actions"]
    if not own or kinds != (own.vectors, bool(own.bounds), own.actions):
        return parts
    named = None
    if parts.get("num_states", own.observations) != own.observations:  # They count the steps too.
        actions = (to_label(np.ravel(own.decode(index)).tolist()) for index in range(own.actions))
        named = Labels(parts["labels"].states, tuple(actions))
    return parts | {"spaces": own, "labels": named}


def _as_table(columns: Columns, ended: np.ndarray, source: Source, options: Options) -> Arguments:
    state, action, following = (_label_parts(columns[role]) for role in _ROLES)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Each column keeps its codes.
        list(pool.map(attrgetter("coded"), [*state, *following, *action]))
    pairs = [_labels(options.spellings, *pair, ended=ended) for pair in _paired(state, following)]
    before, after = (joint_labels(parts) for parts in zip(*pairs, strict=True))
    acted = joint_labels([_labels(options.spellings, column)[0] for column in action])
    kind = options.actions
    if kind == "continuous" or (not kind and any(_is_continuous(each, source) for each in action)):
        raise InputError(
            "it has continuous actions, which a table cannot hold. Give --states vectors, or "
            "--actions discrete if they take a few values."
        )
    order = source.stated.get("labels") or ((), ())
    if source.array and "labels" not in source.stated:
        order = _in_sorted_order(before, after), _in_sorted_order(acted)
    known_states, states, next_states = _indexed(order[0], before, after)
    known_actions, actions = _indexed(order[1], acted)
    check_table_size(len(known_states), len(known_actions))
    names = Labels(known_states, known_actions)
    if "" in after.texts:
        next_states = np.where(next_states < 0, states, next_states)
    found = {"states": states, "actions": actions, "next_states": next_states, "labels": names}
    if len(state) > 1 or not roles.is_usual("state", state[0].name):
        found["columns"] = tuple(StateColumn(column.name) for column in state)
    return found | {"num_states": len(known_states), "num_actions": len(known_actions)}


def _as_vectors(columns: Columns, ended: np.ndarray, source: Source, options: Options) -> Arguments:
    state, action, following = (_parts(columns[role]) for role in _ROLES)
    encoded = (_encoded(*pair, ended, options.spellings) for pair in _paired(state, following))
    own, before, after = zip(*encoded, strict=True)
    states, next_states = np.hstack(before), np.hstack(after)
    np.copyto(next_states, states, where=~np.isfinite(next_states) & ended[:, None])
    if names := _coordinate_names([column.name for column in own], source):
        own = tuple(column._replace(name=name) for column, name in zip(own, names, strict=True))
    if any(column.origin or column.categories or column.name == STEP_COUNT for column in own):
        names = [name for column in own for name in column.coordinate_names()]
    found = _neural_actions(action, source, options) | {"columns": own if names else ()}
    return found | {"states": states, "next_states": next_states, "coordinate_names": names}


def _encoded(
    state: Column, following: Column, ended: np.ndarray, spellings: str | None
) -> tuple[StateColumn, np.ndarray, np.ndarray]:
    """A column's coordinates in the states and the next states, each [T, 1] or one-hot."""
    if not state.is_numeric():
        pair = _labels(spellings, state, following, ended=ended)
        order, *indices = _indexed(_in_sorted_order(*pair), *pair)
        if len(order) > MAX_CATEGORIES:
            raise InputError(
                f"the column {state.name} has {len(order):,} categories, and the limit in a vector "
                f"is {MAX_CATEGORIES}. Merge some, leave it out of --columns state=, or give "
                "--states labels."
            )
        one_hot = np.vstack([np.eye(len(order)), np.full(len(order), np.nan)], dtype=np.float32)
        return StateColumn(state.name, 0.0, order), one_hot[indices[0]], one_hot[indices[1]]
    before, after = state.numbers(), following.numbers(ended)
    low, high = float(before.min()), float(before.max())
    with np.errstate(over="ignore"):  # `Transitions` refuses what float32 cannot hold.
        is_narrow = 0 < high - low < FINEST * abs(low)
        origin = low if is_narrow and (before.astype(np.float32) != before).any() else 0.0
        before, after = ((each[:, None] - origin).astype(np.float32) for each in (before, after))
    return StateColumn(state.name, origin), before, after


def _share_of_new_states(state: Sequence[Column]) -> float:
    """The distinct states as a fraction of the rows, or 0 if no column looks like a measurement."""
    parts = _label_parts(state)
    sizes, rows = np.array([len(part.coded.texts) for part in parts]), len(state[0])
    if np.prod(sizes, dtype=float) < rows / 10:
        return 0.0
    if sizes[[part.is_numeric() for part in parts]].max(initial=0) <= _FEW_VALUES:
        return 0.0
    return len(joint_labels([part.coded for part in parts]).texts) / rows


def _coordinate_names(parts: list[str], source: Source) -> list[str] | None:
    """The coordinates' names, or None if they would only count from 0."""
    if stated := source.stated.get("coordinate_names"):
        own = {f"state_{number}": name for number, name in enumerate(stated)}
        return [own.get(name, name) for name in parts]
    columns = source.roles["state"]
    counts = all(roles.plain(name).rstrip("]").endswith(str(n)) for n, name in enumerate(columns))
    is_named = not counts if roles.is_family(columns) else len(columns) > 1
    return parts if is_named else None


def _neural_actions(action: Sequence[Column], source: Source, options: Options) -> Arguments:
    stated, kind = source.stated, options.actions
    if kind == "continuous" or ("labels" not in stated and all(c.is_numeric() for c in action)):
        is_whole = all(column.is_whole() for column in action)
        if kind == "continuous" or (not kind and ("bounds" in stated or not is_whole)):
            with np.errstate(over="ignore"):  # `Transitions` refuses what float32 cannot hold.
                actions = np.stack([c.numbers() for c in action], 1, dtype=np.float32)
            bounds = stated.get("bounds", np.stack([actions.min(0), actions.max(0)], 1))
            return {"actions": actions, "num_actions": len(action), "bounds": bounds}
        values = action[0].numbers()
        are_indices = values.min() >= 0 and values.max() < MAX_NEURAL_ACTIONS
        if is_whole and len(action) == 1 and are_indices:
            # A model keeps the numbers, so that they mean the same in the user's environment.
            count = max(int(values.max()) + 1, stated.get("num_actions", 0))
            return {"actions": values.astype(int), "num_actions": count}
        if kind:  # Then 5 and 5.0 are one action, and float32's 0.1 is 0.1.
            action = [ArrayColumn(c.name, c.numbers().astype(str).astype(float)) for c in action]
    acted = joint_labels([_labels(options.spellings, column)[0] for column in action])
    order = stated["labels"][1] if "labels" in stated else _in_sorted_order(acted)
    known, actions = _indexed(order, acted)
    if len(known) > MAX_NEURAL_ACTIONS:
        raise InputError(
            f"it has {len(known):,} different actions, and the limit with vector states is "
            f"{MAX_NEURAL_ACTIONS:,}. Merge some."
        )
    return {"actions": actions, "num_actions": len(known), "labels": Labels((), known)}


def _parts(columns: Sequence[Column]) -> list[Column]:
    return [part for column in columns for part in column.parts()]


def _label_parts(columns: Sequence[Column]) -> list[Column]:
    """Text is a label as it stands, brackets and all."""
    return [p for c in columns for p in ([c] if c.is_text else c.parts())]


def _paired(state: list[Column], following: list[Column]) -> list[tuple[Column, Column]]:
    if len(state) != len(following):
        raise InputError(f"a state has {len(state)} parts, but a next state has {len(following)}.")
    return list(zip(state, following, strict=True))


def _is_continuous(column: Column, source: Source) -> bool:
    """In a file of arrays, any fraction is continuous. In a table, 1.5 could be a label."""
    if source.array:
        return not (column.is_text or column.is_whole())
    texts = column.coded.texts
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", text) for text in texts[:5])
    return has_fractions and _seldom_recurs(column)


def _seldom_recurs(column: Column) -> bool:
    return len(column.coded.texts) > max(len(column) / 2, _FEW_VALUES)


def _suggest(what: str, taken: str, other: str) -> None:
    warn(f"{what} taken as {taken}. Give --states {other} to take them as {other}.")


def _labels(spellings: str | None, *columns: Column, ended: Any = np.False_) -> list[Coded]:
    """The cells of a column, and of any successor, with one spelling for each label."""
    found = [columns[0].labels(), *(column.labels(ended) for column in columns[1:])]
    if not any(column.is_text for column in columns):
        return found
    texts = [list(filter(None, coded.texts)) for coded in found]
    if len(found) == 2 and any(all(map(_WHOLE.fullmatch, each)) for each in texts):
        for side, coded in enumerate(found):  # pandas writes 1 as 1.0 in a column that has a gap.
            if all(map(_WITH_POINT.fullmatch, texts[side])):
                found[side] = coded._replace(texts=list(map(_without_point, coded.texts)))
    if spellings == "keep":
        return found
    firsts: dict[str, str] = {}
    distinct = dict.fromkeys(text for coded in found for text in coded.texts)
    essences = {text: _without_point(normalize("NFKC", text)).casefold() for text in distinct}
    usual = {text: firsts.setdefault(essence, text) for text, essence in essences.items()}
    if len(firsts) == len(usual):
        return found
    if spellings is None:
        twins = [f"{first} and {text}" for text, first in usual.items() if text != first]
        raise InputError(
            f"the column {columns[0].name} has labels that differ only in spelling: "
            f"{'; '.join(twins[:3])}. Give --spellings merge if they mean the same, or "
            "--spellings keep if they do not."
        )
    return [coded._replace(texts=[usual[text] for text in coded.texts]) for coded in found]


def _indexed(order: Sequence[str], *columns: Coded) -> tuple[Any, ...]:
    """The labels in `order` and then any new ones, and each column's indices, or −1 if missing."""
    known, found = {text: index for index, text in enumerate(order)}, []
    for texts, codes in columns:
        numbers = [known.setdefault(text, len(known)) if text else -1 for text in texts]
        is_same = numbers == list(range(len(numbers)))
        found.append(codes if is_same else np.array(numbers, np.int32)[codes])
    return tuple(known), *found


def _in_sorted_order(*columns: Coded) -> list[str]:
    texts = {text for column in columns for text in column.texts if text}
    return sorted(texts, key=int if all(map(_WHOLE.fullmatch, texts)) else str)


def _without_point(text: str) -> str:
    match = _WITH_POINT.fullmatch(text)
    return match[1] if match else text
