"""When a model is refitted as it learns online."""

from typing import Any, NamedTuple

import numpy as np

from vemodels.data.spaces import Spaces


class Refit(NamedTuple):
    """One fit in online learning. A model may list its own in a method `refits`.

    Attributes:
        step: the real steps that have been taken by then.
        model: the unfitted model, whose `fit` is given the previous fit as its `start`.
        exploration: multiplies the probability of a random action in the steps that follow.
        noise: the standard deviation that is added to continuous actions in those steps, as a share
            of half their range.
    """

    step: int
    model: Any
    exploration: float = 1.0
    noise: float = 0.0


def round_ends(steps: int, rounds: int) -> list[int]:
    """The last step of each round, when `steps` are split into equal rounds."""
    return np.linspace(0, steps, min(rounds, steps) + 1).astype(int)[1:].tolist()


def after_each_round(
    model: Any, spaces: Spaces, steps: int, rounds: int, logged: int
) -> list[Refit]:
    """The usual schedule. If there is a log to begin with, it is fitted before the first step."""
    return [Refit(step, model) for step in [0] * (logged > 0) + round_ends(steps, rounds)]
