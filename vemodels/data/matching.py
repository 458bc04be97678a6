"""Matching a policy to a task's spaces, and a log to those of a model made from another log.

Two logs of one task may order their labels and columns, or encode their categories, differently.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vemodels.data import columns
from vemodels.data.spaces import Labels, Spaces, describe, leaves_of
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, warn

_ROUNDING = 1e-6  # A log keeps actions in float32, and a task's bounds may be float64.


def check_suited(own: Spaces, task: Spaces) -> None:
    """Refuse a task in which a policy with the spaces `own` cannot act."""
    sizes = {task.observations}
    if own.vectors and not task.vectors and task.digits:
        # The policy sees each part of an index as one-hot, and MultiBinary's bits as they are.
        counts = [count for _, count in task.digits]
        sizes = {sum(counts), len(counts)} if set(counts) == {2} else {sum(counts)}
    same_kinds = own.vectors >= task.vectors and bool(own.bounds) == bool(task.bounds)
    if not same_kinds or own.observations not in sizes or own.actions != task.actions:
        raise _unsuited(own, task)
    ours, theirs = ([leaf.path for leaf in leaves_of(each.layout)] for each in (own, task))
    is_reordered = ours != theirs and set(ours) == set(theirs)
    if is_reordered or (own.has_images and own.layout != task.layout):
        raise _unsuited(describe(own), describe(task))
    if own.action_digits and task.action_digits and own.action_digits != task.action_digits:
        shapes = (" × ".join(str(n) for _, n in each.action_digits) for each in (own, task))
        raise _unsuited(*(f"actions of {each} choices" for each in shapes))
    for inner, outer in zip(own.bounds or (), task.bounds or (), strict=True):
        slack = _ROUNDING * np.abs(outer)
        if inner[0] < outer[0] - slack[0] or inner[1] > outer[1] + slack[1]:
            raise _unsuited(*(f"actions from {a:g} to {b:g}" for a, b in (inner, outer)))
    numbers = (str(task.first_action + index) for index in range(task.actions))
    if own.action_labels and own.action_labels != tuple(numbers):
        raise InputError(
            f"The policy's actions have labels such as {own.action_labels[0]!r}. To run in a "
            "task, they must be that task's own numbers."
        )


def with_actions_of(own: Spaces, task: Spaces) -> Spaces:
    """The spaces of a policy whose player gives actions as that task takes them."""
    names = "first_action", "action_digits", "action_shape"
    return own._replace(**{name: getattr(task, name) for name in names})


def with_forms_of(own: Spaces, task: Spaces) -> Spaces:
    """As `with_actions_of`, and the player also takes that task's Dict or Tuple observations."""
    if not own.layout and (own.vectors, own.observations) == (task.vectors, task.observations):
        own = own._replace(layout=task.flattened().layout, digits=task.digits)
    return with_actions_of(own, task)


def without_forms(spaces: Spaces) -> Spaces:
    """Only the fields that a model's weights depend on. An older file may hold no others."""
    return Spaces(*spaces[:4], action_labels=spaces.action_labels)


def _unsuited(own: object, task: object) -> InputError:
    return InputError(
        f"The policy is for {own}, but the task has {task}. Give the task that it was made for."
    )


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


def in_vectors(spaces: Spaces, data: Transitions) -> Transitions:
    """A log of vectors with a model's coordinates, and its indices for the named actions."""
    data = with_columns(spaces, data, "model")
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
        warn(
            f"{np.sum(~is_known):,} of {len(data):,} steps have a state or an action that the "
            "model's own log lacked. They are left out."
        )
    kept = data[is_known]
    known = states[is_known], actions[is_known], kept.rewards, next_states[is_known]
    return Transitions(*known, kept.terminated, kept.truncated, discount=data.discount, **described)
