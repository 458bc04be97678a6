"""A policy that was made from a log, and so knows observations and actions by their labels."""

from collections.abc import Callable
from typing import Any

from vemodels.errors import InputError
from vemodels.interfaces import Policy
from vemodels.policies.player import Player, is_whole
from vemodels.records import columns
from vemodels.records.spaces import Spaces
from vemodels.records.transitions import Labels


class LabelledPlayer(Player):
    """A player that takes and returns the user's labels. It refuses a state that has no action.

    Args:
        has_action: takes an observation's index and the carry, and says if an action exists.
    """

    def __init__(
        self,
        policy: Policy,
        seed: int,
        labels: Labels | None,
        has_action: Callable[[int, Any], bool],
    ) -> None:
        super().__init__(policy, seed)
        self._labels, self._has_action = labels, has_action
        self._find = columns.label_finder(labels.states if labels else ())

    def __call__(self, observation: Any) -> Any:
        spaces, labels = self._spaces, self._labels
        index = self._index(observation) if labels else spaces.encode(observation)
        if index < 0 or not self._has_action(index, self._carry):
            raise InputError(
                f"The policy has no action in the state {observation!r}: its data holds no step "
                "from there."
            )
        action = self.choose(index)
        if labels is None:
            return spaces.decode(action)
        # A caller that gives a number, as an environment does, gets a number back.
        label = labels.actions[action]
        return label if isinstance(observation, str) else columns.from_label(label)

    def _index(self, observation: Any) -> int:
        """The index of an observation, given as its label or as the row of cells that makes it."""
        index = -1 if self._spaces.episode_length else self._find(observation)
        if self._spaces.episode_length or (index < 0 and not isinstance(observation, str)):
            return self._find(columns.to_label(self._cells(observation)))
        return index


def task_indices(labels: Labels, own: Spaces, task: Spaces) -> tuple[list[int], list[int]]:
    """The task's index for each labelled observation, and for each action."""
    states, actions = map(_as_indices, labels, (task.observations, task.actions))
    if states is None or actions is None or task.vectors or task.bounds:
        raise InputError(
            f"The policy is for {own}, with labels such as {labels.states[0]!r} "
            f"and {labels.actions[0]!r}, but the task has {task}. To run in a task, "
            "its labels must be that task's indices."
        )
    return states, actions


def _as_indices(labels: tuple[str, ...], count: int) -> list[int] | None:
    numbers = [int(label) for label in labels if is_whole(label) and 0 <= int(label) < count]
    return numbers if len(set(numbers)) == len(labels) else None
