"""Checking that a policy's spaces suit a task's, and adapting it to the task's own formats."""

import numpy as np

from vemodels.errors import InputError
from vemodels.records.layout import leaves_of
from vemodels.records.spaces import Spaces, describe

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
        raise _unsuited(*(f"actions of {_counts(each)} choices" for each in (own, task)))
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


def _counts(spaces: Spaces) -> str:
    return " × ".join(str(count) for _, count in spaces.action_digits)


def _unsuited(own: object, task: object) -> InputError:
    return InputError(
        f"The policy is for {own}, but the task has {task}. Give the task that it was made for."
    )
