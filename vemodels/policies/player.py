"""A policy in a Python loop."""

from functools import partial
from typing import Any

import jax
import numpy as np

from vemodels._support import arrays, seeds
from vemodels.interfaces import Policy


class Player:
    """Call it with each observation of an episode in turn, and `reset` it between episodes."""

    def __init__(self, policy: Policy, seed: int) -> None:
        self._spaces = policy.seen_spaces
        with jax.enable_x64(False):
            self._arrays, self._kind = jax.tree.flatten(jax.device_put(policy))
            self._first, self._key = policy.init(), seeds.key(seed, "player")
        self.reset()

    def reset(self) -> None:
        """Begin a new episode, with nothing remembered and fresh random choices."""
        self._carry = self._first

    def __call__(self, observation: Any) -> Any:
        """The action for an observation, both as the task has them."""
        spaces = self._spaces
        if not spaces.vectors or spaces.layout:
            seen = spaces.encode(observation)
        else:
            seen = arrays.finite(
                "observation", np.ravel(observation), (spaces.observations,), np.float32
            )
        for array in jax.tree.leaves(seen) if spaces.layout else ():
            arrays.finite("observation", array, None, array.dtype)
        action = self.choose(seen)
        if not spaces.action_labels:
            return spaces.decode(action)
        label = spaces.action_labels[action]
        return int(label) if is_whole(label) else label

    def choose(self, observation: Any) -> np.ndarray:
        """The action for an observation as a policy sees it, unchecked. Actions count from 0."""
        with jax.enable_x64(False):
            self._carry, self._key, action = _act(
                self._kind, self._arrays, self._carry, observation, self._key
            )
        return np.asarray(action)


def is_whole(label: str) -> bool:
    return label.removeprefix("-").isdecimal()


@partial(jax.jit, static_argnums=0)
def _act(kind: Any, leaves: Any, carry: Any, observation: Any, key: jax.Array) -> tuple[Any, ...]:
    key, now = jax.random.split(key)
    carry, action = jax.tree.unflatten(kind, leaves).act(carry, observation, now)
    return carry, key, action
