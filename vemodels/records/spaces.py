"""What a policy sees and does, and how a task's own observations and actions become that."""

from typing import Any, NamedTuple

import numpy as np

from vemodels.errors import InputError
from vemodels.records.columns import Columns


class Spaces(NamedTuple):
    """The observations and actions of a task or a policy.

    Attributes:
        observations: how many there are, or the length D of a vector.
        actions: how many there are, or the length A of a continuous one.
        vectors: whether observations are vectors rather than indices.
        bounds: (lowest, highest) for each coordinate of a continuous action.
        digits: (first value, count) for each part of a finite observation, such as Blackjack's
            three. Without them an observation is its own index.
        first_action: the task's own number for the action 0.
        action_labels: the user's own name for each action, beside vectors.
        columns: the (name, origin, categories) of each column of a log that made the state.
        episode_length: if the last of `columns` counts the steps taken, the most that there are.
    """

    observations: int
    actions: int
    vectors: bool
    bounds: tuple[tuple[float, float], ...] | None = None
    digits: tuple[tuple[int, int], ...] = ()
    first_action: int = 0
    action_labels: tuple[str, ...] = ()
    columns: Columns = ()
    episode_length: int = 0

    def __str__(self) -> str:
        seen = f"{self.observations:,} " + ("coordinates" if self.vectors else "observations")
        return f"{seen} and {self.actions:,} " + "continuous " * bool(self.bounds) + "actions"

    def check_same(self, other: "Spaces", what: str) -> None:
        """Refuse a task or log of other sizes than the `what` that has these spaces."""
        if str(self) != str(other):
            raise InputError(f"The {what} is for {self}, but was given {other}.")

    def encode(self, observation: Any) -> Any:
        """The task's observation as an index, or as a float32 vector [D]."""
        if self.vectors:
            # A copy, since an environment may write every observation into the same array.
            return np.array(observation, np.float32).ravel()
        index, values = 0, np.ravel(observation).tolist()
        digits = self.digits or ((0, self.observations),)
        for value, (first, count) in zip(values, digits, strict=False):
            if len(values) != len(digits) or value not in range(first, first + count):
                raise InputError(f"The observation {observation!r} is outside its own space.")
            index = index * count + int(value) - first
        return index

    def decode(self, action: Any) -> Any:
        """An action as the task takes it: its own number, or a vector [A] within the bounds."""
        if self.bounds is None:
            return int(action) + self.first_action
        # A NaN observation makes a NaN action, and the simulator must live to have it reported.
        return np.clip(np.nan_to_num(action), *np.transpose(self.bounds))


def check_bounded(spaces: Spaces) -> None:
    if spaces.bounds and not np.isfinite(spaces.bounds).all():
        raise InputError("Random actions need finite bounds. Give the action space some.")
