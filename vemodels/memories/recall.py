"""The link between raw observations and the states of a remembered log or task."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import arrays
from vemodels.errors import InputError, check_type
from vemodels.interfaces import Policy
from vemodels.memories.kinds import (
    CandidateMemory,
    Frames,
    LastAction,
    Machine,
    Nothing,
    as_candidate,
)
from vemodels.records.pomdp import Memory
from vemodels.records.spaces import Spaces
from vemodels.records.suitability import with_actions_of
from vemodels.records.transitions import Labels
from vemodels.storage import saving
from vemodels.storage.archive import Contents

_STORED = {"none": Nothing, "last-action": LastAction, "frames": Frames, "machine": Machine}


@dataclass(frozen=True, eq=False)
class Recall:
    """A memory as it was used on one log or task. `remember` and `with_memory` make it.

    Attributes:
        spaces: of the raw observations.
        labels: the log's names for them.
        known: the histories [Z, N] that a discrete log acted from, in the order of its states.
    """

    memory: CandidateMemory
    spaces: Spaces
    labels: Labels | None = None
    known: np.ndarray | None = None

    def attach(self, policy: Policy) -> Policy:
        """A policy for the remembered states, as one that acts on raw observations.

        After a history that its log never held, it acts as after the commonest one that ends
        most like it.

        Args:
            policy: such as the `agent` of a planner's result.

        Returns:
            A `Policy` that keeps the memory itself, and that `save` stores with it.
        """
        from vemodels.memories.policy import PolicyWithMemory

        check_type("policy", policy, Policy, "a Policy, such as a plan's agent")
        if policy.spaces.vectors != self.spaces.vectors:
            raise InputError(f"The policy is for {policy.spaces}, not for {self.spaces}.")
        # A plan for a log may since have been told the task's own numbers for its actions.
        spaces = with_actions_of(self.spaces, policy.spaces)
        return PolicyWithMemory(spaces=spaces, inner=policy, recall=self)

    def state(self, observation: jax.Array, kept: jax.Array) -> jax.Array:
        """A vector, or an index. It is −1 for an observation that the log never acted on."""
        row = jnp.hstack([observation, kept])
        if self.spaces.vectors:
            return row
        if self.known is None:
            sizes = self.spaces.observations, *self.memory.sizes(self.spaces)
            return jnp.ravel_multi_index(tuple(row), sizes, mode="clip")
        alike = jnp.cumprod(row == self.known, axis=1).sum(1)
        return jnp.where(alike.any(), alike.argmax(), -1)

    def check_storable(self) -> None:
        if type(self.memory) not in _STORED.values():
            raise InputError(
                f"{type(self.memory).__name__} is your own code, which a file cannot hold. Use "
                "frames, last-action or a Memory, or keep the policy in Python."
            )


def pack(recall: Recall, inner: Any) -> Contents:
    """`inner` is the policy or model of the remembered states."""
    recall.check_storable()
    memory: Any = recall.memory
    name = next(name for name, kind in _STORED.items() if type(memory) is kind)
    kind, version, held = saving.pack(inner)
    header = {
        "memory": name,
        "keys": {} if name == "machine" else asdict(memory),
        "spaces": recall.spaces._asdict(),
        "labels": recall.labels,
        "inner": {"kind": kind, "version": version, "header": held.header},
    }
    updates = memory.memory.updates if name == "machine" else None
    return Contents(header, {"updates": updates, "known": recall.known, "inner": held.arrays})


def unpack(contents: Contents) -> tuple[Recall, Any]:
    header, stored = contents
    spaces, held = Spaces(**header["spaces"]), header["inner"]
    if header["memory"] == "machine":
        memory = as_candidate(Memory(stored["updates"]), spaces)
    else:
        memory = _STORED[header["memory"]](**header["keys"])
    known = stored.get("known")
    if known is not None:
        known = arrays.indices("known", known, (None, 1 + len(memory.sizes(spaces))), 2**31 - 1)
    inner = {name[6:]: array for name, array in stored.items() if name.startswith("inner.")}
    recall = Recall(memory, spaces, header["labels"] and Labels(*header["labels"]), known)
    return recall, saving.unpack(held["kind"], held["version"], Contents(held["header"], inner))
