"""The one way to step a Gymnasium environment on the host.

An observation becomes what a policy sees, and a discrete action counts from 0. An
episode that ends is followed by the next at once, so every step is a transition.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from math import inf, prod
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from vemodels.environments.gym import faults
from vemodels.environments.gym.spaces import name_of, single_spaces, spaces_of
from vemodels.errors import InputError, VemodelsWarning
from vemodels.records.spaces import check_flattenable

Row = tuple[Any, Any, float, Any, bool, bool]
"""Observation, action, reward, next observation, terminated, truncated."""

_SLIPS = AssertionError, TypeError, ValueError, gymnasium.error.Error
_STEPS_WATCHED = 20


class Actor(NamedTuple):
    """Whatever chooses one copy's actions, and what tells it that an episode has ended."""

    choose: Callable[[Any], Any]
    reset: Callable[[], None] = lambda: None


class HostStepper:
    """One environment, and the episode under way in it.

    Args:
        vectors: give finite observations as one-hot vectors.
        flat: give small images as vectors too, and refuse large ones.
        limit: truncate an episode after this many steps.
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
            seen, _ = self.env.reset(seed=seed)
            self.observation, self.age = self.encode(seen), 0
        except _SLIPS:
            faults.refuse_if_misshapen(self.env)
            raise

    def step(self, action: Any, next_seed: int | None = None) -> Row:
        """One step. If it ends the episode, the next begins from `next_seed`."""
        try:
            seen, reward, terminated, truncated, _ = self.env.step(self.decode(action))
            reward, after = float(np.asarray(reward).item()), self.encode(seen)
            terminated, truncated = bool(terminated), bool(truncated)
        except _SLIPS:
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

    def walk(self, actors: Callable[[], Actor], seed: int) -> Iterator[tuple[int, Row]]:
        """Steps for ever, each with the number of its copy, and an actor for each copy."""
        if isinstance(self.env, VectorEnv):
            yield from self._walk_copies([actors() for _ in range(self.env.num_envs)], seed)
        self.reset(seed)
        choose, reset = actors()
        while True:
            row = self.step(choose(self.observation))
            if not self.age:
                reset()
            yield 0, row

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

    def encode_all(self, observations: Any) -> np.ndarray:
        """What the copies of a vector environment show, [C] or [C, D]."""
        shape = self.env.num_envs, self.spaces.observations
        is_plain = self.spaces.vectors and not (self._flattens or self._has_images)
        if is_plain and np.size(observations) == prod(shape):
            return np.array(observations, np.float32).reshape(shape)
        seen = list(map(self.encode, iterate(self.env.observation_space, observations)))
        return np.fromiter(seen, object) if self._has_images else np.array(seen)

    def decode_all(self, actions: Any) -> np.ndarray:
        if self.spaces.bounds or self.spaces.action_digits:
            return np.array(list(map(self.decode, actions)))
        return np.asarray(actions, int) + self.spaces.first_action

    def _walk_copies(self, actors: list[Actor], seed: int) -> Iterator[tuple[int, Row]]:
        copies = VectorStepper(self, seed)
        while True:
            states = copies.observations
            actions = [actor.choose(state) for actor, state in zip(actors, states, strict=True)]
            moved, rewards, after, terminated, truncated = copies.step(actions)
            for i in np.flatnonzero(moved).tolist():
                yield i, (states[i], actions[i], rewards[i], after[i], terminated[i], truncated[i])
            for i in np.flatnonzero(terminated | truncated | ~moved).tolist():
                actors[i].reset()


class VectorStepper:
    """The copies of a Gymnasium vector environment, whichever way it begins their episodes."""

    def __init__(self, coder: HostStepper, seed: int) -> None:
        self._coder, self._env = coder, coder.env
        # Gymnasium's own vectors share one `metadata`, which holds the mode of the last one made.
        stated = self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(self._env.unwrapped, "autoreset_mode", stated))
        self.observations = coder.encode_all(self._env.reset(seed=seed)[0])
        self._moves = np.ones(self._env.num_envs, bool)

    def step(self, actions: Any) -> tuple[np.ndarray, ...]:
        """Which copies made a transition, and their rewards, next observations and two endings."""
        coder, moved = self._coder, self._moves
        seen, rewards, terminated, truncated, info = self._env.step(coder.decode_all(actions))
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        ended = terminated | truncated
        after = self.observations = coder.encode_all(seen)
        if self._mode == AutoresetMode.NEXT_STEP:
            self._moves = ~ended  # The step after an episode's last only resets.
        elif self._mode == AutoresetMode.SAME_STEP:
            after = after.copy()
            for i in np.flatnonzero(ended).tolist():
                after[i] = coder.encode(info["final_obs"][i])
        elif ended.any():
            self.observations = coder.encode_all(self._env.reset(options={"reset_mask": ended})[0])
        return moved, np.asarray(rewards), after, terminated, truncated


def columns_of(rows: Iterable[tuple[Any, ...]]) -> list[np.ndarray]:
    return [np.array(column) for column in zip(*rows, strict=True)]
