"""Translating a log into the indices and columns of a model or policy made from another log.

Two logs of one task may order their labels and columns, or encode their categories, differently.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from vemodels.errors import InputError, VemodelsWarning
from vemodels.records import columns
from vemodels.records.spaces import Spaces
from vemodels.records.transitions import Labels, Transitions


def with_columns(spaces: Spaces, data: Transitions, owner: str) -> Transitions:
    """The log with the coordinates of `spaces`. `owner` is "policy" or "model"."""
    if not (spaces.columns and data.columns) or spaces.columns == data.columns:
        return data
    own, wanted = ([name for name, *_ in each] for each in (data.columns, spaces.columns))
    if sorted(own) != sorted(wanted):
        raise InputError(
            f"The {owner} reads {', '.join(wanted)}, but the log's state is {', '.join(own)}. Read "
            f"it with the options that the {owner}'s own log had."
        )

    def encoded(states: np.ndarray) -> np.ndarray:
        cells = columns.from_vectors(states, data.columns)
        return columns.to_vectors([cells[own.index(name)] for name in wanted], spaces.columns)

    return data.with_states(encoded(data.states), encoded(data.next_states), columns=spaces.columns)


def places(labels: Sequence[object], known: Sequence[object], what: str, owner: str) -> np.ndarray:
    """The index of each label among those that are known, or −1."""
    found = np.array(list(map(columns.label_finder(known), labels)))
    if found.max() < 0:
        raise InputError(
            f"The {owner} and the log have no {what} in common. One has {str(labels[0])!r}, and "
            f"the other has {', '.join(map(str, known[:12]))}."
        )
    return found


def with_actions(spaces: Spaces, data: Transitions) -> Transitions:
    """A log of vectors with a model's indices for its named actions."""
    own, wanted = data.spaces.action_labels, spaces.action_labels
    if not own or own == wanted or spaces.bounds or data.spaces.has_images:
        return data
    names = wanted or range(spaces.first_action, spaces.first_action + spaces.actions)
    actions = places(own, names, "action", "model")[data.actions]
    return _known_steps(data, (data.states, actions, data.next_states), num_actions=spaces.actions)


def in_table(shape: tuple[int, ...], labels: Labels | None, data: Transitions) -> Transitions:
    """The log with the indices of a tabular model of `shape` (A, S). An index is its own label."""
    actions, states = shape
    if data.num_states is None or not (labels or data.labels):
        Spaces(states, actions, vectors=False).check_same(data.spaces, "model")
    if data.labels == labels:
        return data
    own = data.labels or (range(data.spaces.observations), range(data.num_actions))
    wanted = labels or (range(states), range(actions))
    seen, acted = map(places, own, wanted, ("state", "action"), ("model",) * 2)
    steps = seen[data.states], acted[data.actions], seen[data.next_states]
    return _known_steps(data, steps, num_states=states, num_actions=actions, labels=labels)


def _known_steps(data: Transitions, steps: Sequence[np.ndarray], **described: Any) -> Transitions:
    """The log with `steps` as its states, actions and next states, less those with an index −1."""
    states, actions, next_states = steps
    is_known = actions >= 0
    if "num_states" in described:
        is_known &= (states >= 0) & ((next_states >= 0) | data.terminated)
        next_states = np.maximum(next_states, 0)
    if not is_known.all():
        message = (
            f"{np.sum(~is_known):,} of {len(data):,} steps have a state or an action that the "
            "model's own log lacked. They are left out."
        )
        warnings.warn(message, VemodelsWarning, stacklevel=1)
    kept = data[is_known]
    known = states[is_known], actions[is_known], kept.rewards, next_states[is_known]
    return Transitions(*known, kept.terminated, kept.truncated, discount=data.discount, **described)
