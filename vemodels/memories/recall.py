"""A memory as it was used on a log or task, and the policies and models that are kept with it."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import arrays
from vemodels.errors import InputError, check_type
from vemodels.interfaces import Policy, static
from vemodels.memories.kinds import (
    CandidateMemory,
    Frames,
    LastAction,
    Machine,
    Nothing,
    as_candidate,
)
from vemodels.policies.labels import LabelledPlayer, task_indices
from vemodels.policies.player import Player
from vemodels.policies.table import TablePolicy
from vemodels.records.mdp import MDP
from vemodels.records.pomdp import POMDP, Memory
from vemodels.records.spaces import Spaces
from vemodels.records.suitability import with_actions_of
from vemodels.records.transitions import Labels
from vemodels.storage import saving
from vemodels.storage.archive import Contents, Format

_STORED = {"none": Nothing, "last-action": LastAction, "frames": Frames, "machine": Machine}


@dataclass(frozen=True, eq=False)
class Recall:
    """A memory as it was used on one log or task. `remember` and `with_memory` make it.

    Attributes:
        spaces: the spaces of the raw observations and actions.
        labels: the log's names for them.
        known: the histories [Z, N] that a discrete log acted from, in the order of its states.
    """

    memory: CandidateMemory
    spaces: Spaces
    labels: Labels | None = None
    known: np.ndarray | None = None

    def attach(self, policy: Policy) -> Policy:
        """Convert a policy for the remembered states into one that acts on raw observations.

        After a history that its log never held, it acts as it would after the most common history
        with the most similar recent steps. The result keeps the memory itself, and can be saved.

        Args:
            policy: a policy for the remembered states, such as the `agent` of a planner's result.
        """
        check_type("policy", policy, Policy, "a Policy, such as a plan's agent")
        if policy.spaces.vectors != self.spaces.vectors:
            raise InputError(f"The policy is for {policy.spaces}, not for {self.spaces}.")
        # A plan for a log may since have been told the task's own numbers for its actions.
        spaces = with_actions_of(self.spaces, policy.spaces)
        return PolicyWithMemory(spaces=spaces, inner=policy, recall=self)

    def state(self, observation: jax.Array, kept: jax.Array) -> jax.Array:
        """The remembered state: a vector, or an index that is −1 for an unseen observation."""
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PolicyWithMemory(Policy):
    """The carry is whether the episode has begun, what is kept, and the inner policy's carry.

    Attributes:
        inner: acts on the remembered states.
        observations: in a task, the log's index for each of its observations, or −1.
        actions: in a task, the task's index for each of the log's actions.
    """

    inner: Policy
    recall: Recall = static()
    observations: np.ndarray | None = None
    actions: np.ndarray | None = None

    def init(self) -> Any:
        spaces = self.recall.spaces
        blank = jnp.zeros(spaces.observations) if spaces.vectors else jnp.int32(0)
        return jnp.bool_(False), self.recall.memory.first(spaces, blank), self.inner.init()

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        (has_begun, kept, inner), (memory, spaces) = carry, (self.recall.memory, self.recall.spaces)
        for_action, for_memory = jax.random.split(key)
        if self.observations is not None:
            observation = jnp.asarray(self.observations)[observation]
        kept = jnp.where(has_begun, kept, memory.first(spaces, observation))
        state = self.recall.state(observation, kept)
        inner, action = self.inner.act(inner, state, for_action)
        if spaces.bounds:
            action = jnp.clip(action, *np.transpose(spaces.bounds))
        elif not spaces.vectors:  # As a table does where it has no action.
            action = jnp.where(state < 0, jax.random.randint(key, (), 0, spaces.actions), action)
        after = memory.next(spaces, kept, observation, action, for_memory)
        if not spaces.vectors:
            after = jnp.where(observation < 0, kept, after)
        if self.actions is not None:
            action = jnp.asarray(self.actions)[action]
        return (jnp.bool_(True), after, inner), action

    def player(self, seed: int = 0) -> Player:
        labels, known = self.recall.labels, self.recall.known
        if known is None or self.actions is not None:
            return Player(self, seed)
        acted_on = set(known[:, 0].tolist())
        return LabelledPlayer(self, seed, labels, lambda index, _: index in acted_on)

    def suited_to(self, spaces: Spaces) -> Self:
        """Labels that are whole numbers are the task's indices, in whatever order they came."""
        if self.recall.labels is None:
            return super().suited_to(spaces)
        states, actions = task_indices(self.recall.labels, self.recall.spaces, spaces)
        own = np.full(spaces.observations, -1)
        own[states] = range(len(states))
        return replace(self, spaces=spaces, observations=own, actions=np.array(actions))

    def exact_value(self, task: MDP | POMDP) -> float | None:
        """The exact return, if the policy is a table and the memory is a `Memory`."""
        machine, inner, own = self.recall.memory, self.inner, self.recall.spaces
        if not (isinstance(machine, Machine) and isinstance(inner, TablePolicy)):
            return None
        if inner.updates is not None:
            return None
        pairs = np.indices((own.observations, machine.memory.num_states)).reshape(2, -1)
        states = np.asarray(jax.lax.map(lambda pair: self.recall.state(*pair), tuple(pairs)))
        table = TablePolicy.of(
            inner.probabilities[states] * (states >= 0)[:, None],
            own.actions,
            memory=machine.memory,
            labels=self.recall.labels,
        )
        return table.suited_to(self.spaces).exact_value(task)


class ModelWithMemory(NamedTuple):
    """What `fit --memory` saves. Plan in `model`, then `recall.attach` the policy."""

    recall: Recall
    model: Any


def _pack(recall: Recall, inner: Any) -> Contents:
    """`inner` is the policy or model of the remembered states."""
    recall.check_storable()
    memory: Any = recall.memory
    name = next(name for name, kind in _STORED.items() if type(memory) is kind)
    held = saving.nest(inner, "inner")
    header = {
        "memory": name,
        "keys": {} if name == "machine" else asdict(memory),
        "spaces": recall.spaces._asdict(),
        "labels": recall.labels,
    }
    updates = memory.memory.updates if name == "machine" else None
    return Contents(header | held.header, {"updates": updates, "known": recall.known} | held.arrays)


def _unpack(contents: Contents) -> tuple[Recall, Any]:
    header, stored = contents
    spaces = Spaces(**header["spaces"])
    if header["memory"] == "machine":
        memory = as_candidate(Memory(stored["updates"]), spaces)
    else:
        memory = _STORED[header["memory"]](**header["keys"])
    known = stored.get("known")
    if known is not None:
        known = arrays.indices("known", known, (None, 1 + len(memory.sizes(spaces))), 2**31 - 1)
    recall = Recall(memory, spaces, header["labels"] and Labels(*header["labels"]), known)
    return recall, saving.unnest(contents, "inner")


def _unpack_policy(contents: Contents) -> Policy:
    recall, inner = _unpack(contents)
    if not isinstance(inner, Policy):
        raise InputError("It holds no policy")
    return recall.attach(inner)


POLICY_FORMAT = Format(PolicyWithMemory, 1, lambda it: _pack(it.recall, it.inner), _unpack_policy)
MODEL_FORMAT = Format(
    ModelWithMemory, 1, lambda both: _pack(*both), lambda stored: ModelWithMemory(*_unpack(stored))
)
