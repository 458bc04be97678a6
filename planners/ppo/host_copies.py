"""Copies of a Gymnasium environment whose episodes can be stored and restored."""

from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vemodels.environments.gym.copies import copies_of
from vemodels.environments.gym.stepping import Copies, HostStepper, columns_of
from vemodels.environments.interfaces.dynamics import Experience
from vemodels.environments.interfaces.task import Task
from vemodels.errors import InputError

MAX_STEP_LIMIT = 1_000_000


class EpisodeLog(NamedTuple):
    """The current episodes. A simulator cannot be stored, but replaying these restores it."""

    seeds: np.ndarray  # The seed of each copy's reset, [C].
    ages: np.ndarray  # The number of steps taken since, [C].
    actions: np.ndarray  # [C, step limit, ...], of which the first `ages` have been taken.


class HostCopies(Copies):
    """Copies that keep their `EpisodeLog`. Discrete observations become one-hot."""

    def __init__(self, task: Task, copies: int) -> None:
        self._limit = task.step_limit
        if self._limit > MAX_STEP_LIMIT:
            raise InputError(
                f"Episodes may last at most {MAX_STEP_LIMIT:,} steps. Lower the limit."
            )
        make = partial(HostStepper, vectors=True, flat=True, limit=self._limit)
        super().__init__(list(map(make, copies_of(task.env, copies))))
        self._is_under_way = False

    def fresh_history(self, seeds: np.ndarray) -> EpisodeLog:
        shape = len(seeds), self._limit
        actions: np.ndarray = np.zeros(shape, np.int32)
        if self.spaces.bounds:
            actions = np.zeros((*shape, self.spaces.actions), np.float32)
        return EpisodeLog(seeds, np.zeros(len(seeds), np.int32), actions)

    def restore(self, history: EpisodeLog) -> None:
        """Replay `history` on the first call. After that, the copies keep their own."""
        if not self._is_under_way:
            self.history, self._is_under_way = deepcopy(history), True
            for stepper, seed, age, actions in zip(self.steppers, *history, strict=True):
                stepper.reset(int(seed))
                for action in actions[:age]:
                    stepper.step(action)

    def advance(self, actions: np.ndarray, seeds: np.ndarray) -> Any:
        """One step of each copy, [C, ...]. Where an episode ends, the next has that copy's seed."""
        history = self.history
        history.actions[np.arange(len(actions)), history.ages] = actions
        seen = Experience._make(columns_of(self.step(actions, seeds.tolist())))
        history.ages[:] = [stepper.age for stepper in self.steppers]
        np.copyto(history.seeds, seeds, "unsafe", where=history.ages == 0)
        return seen._replace(rewards=seen.rewards.astype(np.float32))
