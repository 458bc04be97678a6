"""Running a policy one step at a time, from a Python loop."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from vemodels._support import arrays, compiling, seeds
from vemodels.errors import InputError
from vemodels.records import columns

_KEYS_AT_ONCE = 256  # Splitting a key in every call would add a third to its cost.

if TYPE_CHECKING:
    from vemodels.interfaces import Policy


class Player:
    """Call it with each observation of an episode in turn, and `reset` it between episodes."""

    def __init__(self, policy: "Policy", seed: int) -> None:
        self._spaces = policy.seen_spaces
        self._keys: list[np.ndarray] = []
        with compiling.float32():
            self._arrays, self._kind = jax.tree.flatten(jax.device_put(policy))
            self._first, self._key = policy.init(), seeds.key(seed, "player")
        self.reset()

    def reset(self) -> None:
        """Begin a new episode, with nothing remembered and fresh random choices."""
        self._carry, self._steps_taken = self._first, 0

    def __call__(self, observation: Any) -> Any:
        """The action for an observation. Both are in the task's own format."""
        spaces = self._spaces
        if spaces.columns:
            cells = [[cell] for cell in self._cells(observation)]
            observation = columns.to_vectors(cells, spaces.columns)
        elif hasattr(observation, "keys") and not spaces.layout:
            observation = columns.cells_of(observation, ())
        if not spaces.vectors or spaces.layout:
            seen = spaces.encode(observation)
        else:
            row = np.ravel(observation)
            seen = arrays.finite("observation", row, (spaces.observations,), np.float32)
        for array in jax.tree.leaves(seen) if spaces.layout else ():
            arrays.finite("observation", array, None, array.dtype)
        action = self.choose(seen)
        if not spaces.action_labels:
            return spaces.decode(action)
        return columns.from_label(spaces.action_labels[action])

    def choose(self, observation: Any) -> np.ndarray:
        """The action for an observation as a policy sees it, unchecked. Actions count from 0."""
        with compiling.float32():
            if not self._keys:
                self._key, keys = _split(self._key)
                self._keys = list(np.asarray(keys)[::-1])
            key = self._keys.pop()
            self._carry, action = _act(self._kind, self._arrays, self._carry, observation, key)
        self._steps_taken += 1
        return np.asarray(action)

    def _cells(self, row: Any) -> list[Any]:
        """The cells of the log's state columns. The player supplies the step count itself."""
        names, length = [name for name, *_ in self._spaces.columns], self._spaces.episode_length
        if not length:
            return columns.cells_of(row, names)
        if self._steps_taken >= length:
            raise InputError(f"An episode has {length} steps. Call reset() to begin another.")
        return [*columns.cells_of(row, names[:-1]), self._steps_taken]


def sampled_actions(policy: Any, observations: np.ndarray, seed: int) -> np.ndarray:
    """An action for each of a batch of observations, as if each began an episode."""

    def act(row: tuple[jax.Array, jax.Array]) -> jax.Array:
        return policy.act(policy.init(), *row)[1]

    with compiling.float32():
        rows = observations, jax.random.split(seeds.key(seed, "player"), len(observations))
        return np.asarray(jax.jit(partial(jax.lax.map, act, batch_size=64))(rows))


def is_whole(label: str) -> bool:
    return label.removeprefix("-").isdecimal()


@partial(compiling.jit_for_long_runs, static_argnums=0)
def _act(kind: Any, leaves: Any, carry: Any, observation: Any, key: jax.Array) -> tuple[Any, ...]:
    return jax.tree.unflatten(kind, leaves).act(carry, observation, jax.random.wrap_key_data(key))


@jax.jit
def _split(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The key to continue from, and the raw keys of the next steps."""

    def split(key: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        key, now = jax.random.split(key)
        return key, jax.random.key_data(now)

    return jax.lax.scan(split, key, length=_KEYS_AT_ONCE)
