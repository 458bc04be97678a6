"""A policy that is a table, with or without a memory machine."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import arrays
from vemodels.interfaces import Policy, static
from vemodels.policies.labels import LabelledPlayer, task_indices
from vemodels.policies.player import Player
from vemodels.records.bellman import uniform_policy
from vemodels.records.mdp import MDP
from vemodels.records.pomdp import POMDP, Memory
from vemodels.records.spaces import Spaces
from vemodels.records.transitions import Labels
from vemodels.storage.archive import Contents, Format


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TablePolicy(Policy):
    """A table of probabilities π(a | o, m). The carry is the memory's state.

    Attributes:
        probabilities: [O·M, A], with a row of zeros where it has no action. There it acts uniformly
            in a task, and its `player` raises an error.
        updates: the memory, μ [A, O, M, M], if there is one.
        labels: the user's names for the observations and actions.
    """

    probabilities: np.ndarray
    updates: np.ndarray | None = None
    labels: Labels | None = static(default=None)

    @classmethod
    def of(
        cls,
        policy: np.ndarray,
        num_actions: int,
        *,
        memory: Memory | None = None,
        labels: Labels | None = None,
        spaces: Spaces | None = None,
    ) -> Self:
        """Build one from actions [O·M], where −1 is no action, or from probabilities [O·M, A]."""
        if policy.ndim == 1:
            policy = (policy[:, None] == np.arange(num_actions)).astype(float)
        states = memory.num_states if memory else 1
        return cls(
            spaces=spaces or Spaces(len(policy) // states, num_actions, vectors=False),
            probabilities=policy,
            updates=memory.updates if memory and states > 1 else None,
            labels=labels,
        )

    def init(self) -> jax.Array:
        return jnp.int32(0)

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        for_action, for_memory = jax.random.split(key)
        row = jnp.asarray(self.probabilities)[observation * self.memory_states + carry]
        action = jax.random.categorical(for_action, jnp.log(row + ~row.any()))
        if self.updates is not None:
            probs = jnp.asarray(self.updates)[action, observation, carry]
            carry = jax.random.categorical(for_memory, jnp.log(probs))
        return carry, action

    @property
    def memory_states(self) -> int:
        return len(self.probabilities) // self.spaces.observations

    def player(self, seed: int = 0) -> Player:
        def has_action(observation: int, carry: Any) -> bool:
            return bool(self.probabilities[observation * self.memory_states + int(carry)].any())

        return LabelledPlayer(replace(self, labels=None), seed, self.labels, has_action)

    def suited_to(self, spaces: Spaces) -> Self:
        """Labels that are whole numbers are the task's indices, in whatever order they came."""
        if self.labels is None:
            return super().suited_to(spaces)
        states, actions = task_indices(self.labels, self.spaces, spaces)
        size, updates = self.memory_states, self.updates
        table = np.zeros((spaces.observations, size, spaces.actions))
        by_state = self.probabilities.reshape(len(states), size, -1)
        table[np.ix_(states, range(size), actions)] = by_state
        if updates is not None:
            updates = np.tile(np.eye(size), (spaces.actions, spaces.observations, 1, 1))
            updates[np.ix_(actions, states)] = self.updates
        rows = table.reshape(-1, spaces.actions)
        return replace(self, spaces=spaces, probabilities=rows, updates=updates, labels=None)

    def exact_value(self, task: MDP | POMDP) -> float | None:
        from vemodels.gvd.closed_loop import MAX_PAIRS, ClosedLoop

        is_blank = ~self.probabilities.any(1, keepdims=True)
        if isinstance(task, MDP):
            if self.updates is None:
                table = np.where(is_blank, uniform_policy(task.allowed), self.probabilities)
                return float(task.start @ task.evaluate(table))
            task = POMDP.from_mdp(task)
        if task.num_observations != self.spaces.observations:
            return None
        if max(task.emissions.shape) * self.memory_states > MAX_PAIRS:
            return None
        memory = None if self.updates is None else Memory(self.updates)
        table = self.probabilities + is_blank / self.spaces.actions
        return ClosedLoop(task, table, memory).start_value


def _pack(policy: TablePolicy) -> Contents:
    stored = {"probabilities": policy.probabilities, "updates": policy.updates}
    return Contents({"spaces": policy.spaces._asdict(), "labels": policy.labels}, stored)


def _unpack(contents: Contents) -> TablePolicy:
    header, stored = contents
    spaces, table = Spaces(**header["spaces"]), stored["probabilities"]
    memory = Memory(stored["updates"]) if "updates" in stored else None
    shape = spaces.observations * (memory.num_states if memory else 1), spaces.actions
    arrays.distributions("probabilities", table, shape, exempt=True)
    labels = header["labels"] and Labels(*header["labels"])
    return TablePolicy.of(table, shape[1], memory=memory, labels=labels, spaces=spaces)


FORMAT = Format(TablePolicy, 1, _pack, _unpack)
