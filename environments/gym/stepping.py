"""The one way to step a Gymnasium environment on the host.

An observation becomes what a policy sees, and a discrete action counts from 0. An
episode that ends is followed by the next at once, so every step is a transition.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, repeat
from math import inf
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from vemodels.data.spaces import check_flattenable
from vemodels.environments.gym import faults
from vemodels.environments.gym.spaces import name_of, single_spaces, spaces_of
from vemodels.errors import InputError, VemodelsWarning

Row = tuple[Any, Any, float, Any, bool, bool]
"""Observation, action, reward, next observation, terminated, truncated."""
Chooser = Callable[[Sequence[Any], list[bool]], Any]
"""Each copy's action, from its observation and whether that begins an episode."""

_API_ERRORS = AssertionError, TypeError, ValueError, gymnasium.error.Error
_STEPS_WATCHED = 20


class HostStepper:
    """One environment, and the episode under way in it.

    Args:
        vectors: give finite observations as one-hot vectors.
        flat: give small images as vectors too, and refuse large ones.
        limit: truncate an episode after this many steps.

    Attributes:
        observation: the current observation, as a policy sees it.
        shown: the current observation, as the task gave it.
    """

    def __init__(
        self, env: Any, *, vectors: bool = False, flat: bool = False, limit: float = inf
    ) -> None:
        self.env, self.limit, self.spaces = env, limit, spaces_of(env, vectors=vectors)
        if flat:
            check_flattenable(self.spaces)
            self.spaces = self.spaces.flattened()
        self._observations, self._actions = single_spaces(env)
        self._has_images = self.spaces.has_images
        is_box = isinstance(self._observations, gymnasium.spaces.Box)
        self._flattens = self.spaces.vectors and not (is_box or self._has_images)
        self._steps, self._randomness = 0, faults.global_randomness()

    def reset(self, seed: int | None = None) -> None:
        try:
            self.shown, _ = self.env.reset(seed=seed)
            self.observation, self.age = self.encode(self.shown), 0
        except _API_ERRORS:
            faults.refuse_if_misshapen(self.env)
            raise

    def step(self, action: Any, next_seed: int | None = None) -> Row:
        """One step. If it ends the episode, the next begins from `next_seed`."""
        try:
            self.shown, reward, terminated, truncated, _ = self.env.step(self.decode(action))
            reward, after = float(np.asarray(reward).item()), self.encode(self.shown)
            terminated, truncated = bool(terminated), bool(truncated)
        except _API_ERRORS:
            faults.refuse_if_misshapen(self.env)
            raise
        self._steps += 1
        if self._steps == _STEPS_WATCHED and faults.global_randomness() != self._randomness:
            message = (
                f"{name_of(self.env)} draws from the global numpy.random or random, so one seed "
                "may not give one result. Draw from self.np_random instead."
            )
            warnings.warn(message, VemodelsWarning, stacklevel=1)
        before, self.observation, self.age = self.observation, after, self.age + 1
        truncated = truncated or self.age >= self.limit
        if terminated or truncated:
            self.reset(next_seed)
        return before, action, reward, after, terminated, truncated

    def encode(self, observation: Any) -> Any:
        if self._flattens:
            observation = gymnasium.spaces.flatten(self._observations, observation)
        try:
            seen = self.spaces.encode(observation)
            if self._has_images or not self.spaces.vectors or len(seen) == self.spaces.observations:
                return seen
        except TypeError:
            pass
        raise InputError(
            f"{name_of(self.env)} gave the observation {observation!r:.80}, which does not fit its "
            "observation_space. Make them agree."
        )

    def decode(self, action: Any) -> Any:
        action, space = self.spaces.decode(action), self._actions
        if isinstance(action, int):
            return action
        action = action if space.dtype.kind == "f" else np.rint(action)
        return action.reshape(space.shape).astype(space.dtype)


class Copies:
    """Copies of a task that step together, each in a stepper of its own."""

    def __init__(self, steppers: Sequence[HostStepper]) -> None:
        self.steppers, self.spaces, self.count = steppers, steppers[0].spaces, len(steppers)

    @staticmethod
    def within(stepper: HostStepper) -> "Copies":
        """The copies within a vector environment, or else the one environment."""
        return (_VectorCopies if isinstance(stepper.env, VectorEnv) else Copies)([stepper])

    @property
    def observations(self) -> Sequence[Any]:
        """What each copy shows now, as a policy sees it."""
        return [stepper.observation for stepper in self.steppers]

    def shown(self, copy: int) -> Any:
        """What that copy shows now, as the task gave it."""
        return self.steppers[copy].shown

    def reset(self, seeds: Iterable[int]) -> None:
        """Begin new episodes, with a seed for each stepper."""
        for stepper, seed in zip(self.steppers, seeds, strict=True):
            stepper.reset(int(seed))

    def step(self, actions: Any, next_seeds: Iterable[int | None] = ()) -> list[Any]:
        """A `Row` for each copy, or None for one whose step only began its next episode."""
        return list(map(HostStepper.step, self.steppers, actions, next_seeds or repeat(None)))

    def walk(self, choose: Chooser) -> Iterator[tuple[int, Row]]:
        """Steps for ever, each with the number of its copy."""
        begins = [True] * self.count
        while True:
            for copy, row in enumerate(self.step(choose(self.observations, begins))):
                begins[copy] = not row or row[4] or row[5]
                if row:
                    yield copy, row


class _VectorCopies(Copies):
    """The copies of a Gymnasium vector environment, whichever way it begins their episodes."""

    observations: Any = ()

    def __init__(self, steppers: Sequence[HostStepper]) -> None:
        super().__init__(steppers)
        self._coder, self._env = steppers[0], steppers[0].env
        self.count = self._env.num_envs
        self._is_plain = self.spaces.vectors and not self.spaces.layout
        # Gymnasium's own vectors share one `metadata`, which holds the mode of the last one made.
        stated = self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(self._env.unwrapped, "autoreset_mode", stated))

    def shown(self, copy: int) -> Any:
        return next(islice(iterate(self._env.observation_space, self._shown), copy, None))

    def reset(self, seeds: Iterable[int]) -> None:
        self._show(self._env.reset(seed=next(iter(seeds)))[0])
        self._resting = [False] * self.count

    def step(self, actions: Any, next_seeds: Iterable[int | None] = ()) -> list[Any]:
        before, resting = self.observations, self._resting
        if self.spaces.bounds or self.spaces.action_digits:
            given = np.array(list(map(self._coder.decode, actions)))
        else:
            given = np.asarray(actions, int) + self.spaces.first_action
        seen, rewards, *end_flags, info = self._env.step(given)
        terminated, truncated = np.asarray(end_flags, bool)
        ended, after = terminated | truncated, list(self._show(seen))
        if self._mode == AutoresetMode.NEXT_STEP:
            self._resting = ended.tolist()  # The step after an episode's last only resets.
        elif self._mode == AutoresetMode.SAME_STEP:
            for i in np.flatnonzero(ended).tolist():
                after[i] = self._coder.encode(info["final_obs"][i])
        elif ended.any():
            self._show(self._env.reset(options={"reset_mask": ended})[0])
        paid, flags = np.asarray(rewards).tolist(), (terminated.tolist(), truncated.tolist())
        rows = zip(before, actions, paid, after, *flags, strict=True)
        return [None if rests else row for rests, row in zip(resting, rows, strict=True)]

    def _show(self, seen: Any) -> Sequence[Any]:
        self._shown = seen
        if self._is_plain and np.size(seen) == self.count * self.spaces.observations:
            self.observations = np.array(seen, np.float32).reshape(self.count, -1)
        else:
            own = iterate(self._env.observation_space, seen)
            self.observations = list(map(self._coder.encode, own))
        return self.observations


def columns_of(rows: Iterable[tuple[Any, ...]]) -> list[np.ndarray]:
    return [np.array(column) for column in zip(*rows, strict=True)]
