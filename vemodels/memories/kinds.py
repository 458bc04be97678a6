"""What a candidate memory is, and the built-in ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vemodels.data.spaces import Labels, Spaces
from vemodels.errors import InputError, check_choice, check_count, check_type
from vemodels.tabular.pomdp import Memory

MAX_FRAMES = 64
Key = Array


class CandidateMemory(ABC):
    """A memory that keeps one array [N] beside the observation, using two pure JAX functions.

    It holds whole numbers from 0 where observations are discrete, and any numbers where they are
    vectors. The same object runs over a log, wraps a task, and is part of a policy.
    """

    @abstractmethod
    def init(self, spaces: Spaces, observation: Array) -> Array:
        """What is kept as an episode begins with `observation`."""

    @abstractmethod
    def update(self, spaces: Spaces, kept: Array, observation: Any, action: Any, key: Key) -> Array:
        """What is kept after `action` was taken on `observation`."""

    def sizes(self, spaces: Spaces) -> tuple[int, ...]:
        """The number of values that each entry can take. Only discrete observations need it."""
        raise InputError(
            f"To wrap a task with discrete observations, {type(self).__name__} needs a method "
            "sizes(spaces), which gives the number of values of each entry that it keeps."
        )

    def describe(self, kept: list[int], labels: Labels) -> str:
        """Describe discrete contents in words. The text follows an observation's label."""
        return f"with {' '.join(map(str, kept))}"

    def first(self, spaces: Spaces, observation: Array) -> Array:
        """`init`, as a flat array of the observation's type."""
        kept = self._traced(self.init, spaces, observation)
        return kept.astype(jnp.float32 if spaces.vectors else jnp.int32)

    def next(self, spaces: Spaces, kept: Array, observation: Any, action: Any, key: Key) -> Array:
        """`update`, as a flat array of the observation's type."""
        after = self._traced(self.update, spaces, kept, observation, action, key)
        if after.shape != kept.shape:
            raise InputError(
                f"{type(self).__name__} keeps {len(kept)} numbers at first and {len(after)} after "
                "a step. Make init and update give the same number."
            )
        return after.astype(kept.dtype)

    def _traced(self, method: Callable[..., Any], *arguments: Any) -> Array:
        try:
            return jnp.ravel(jnp.asarray(method(*arguments)))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                f"{type(self).__name__}.{method.__name__} must be a pure JAX function. Use "
                f"jax.numpy, and jnp.where in place of `if`. ({str(error).splitlines()[0]})"
            ) from error


@jax.tree_util.register_static
@dataclass(frozen=True)
class Nothing(CandidateMemory):
    """Keeps nothing, so that a task with no memory is run just as one with a memory is."""

    def sizes(self, spaces: Spaces) -> tuple[int, ...]:
        return ()

    def init(self, spaces: Spaces, observation: Array) -> Array:
        return jnp.zeros(0)

    def update(self, spaces: Spaces, kept: Array, observation: Any, action: Any, key: Key) -> Array:
        return kept


@jax.tree_util.register_static
@dataclass(frozen=True)
class LastAction(CandidateMemory):
    """Keeps the previous action. At the start of an episode there is none."""

    def sizes(self, spaces: Spaces) -> tuple[int, ...]:
        return (spaces.actions + 1,)

    def init(self, spaces: Spaces, observation: Array) -> Array:
        return jnp.zeros(spaces.actions if spaces.vectors else 1)

    def update(self, spaces: Spaces, kept: Array, observation: Any, action: Any, key: Key) -> Array:
        if not spaces.vectors:
            return jnp.atleast_1d(action + 1)
        return action if spaces.bounds else jax.nn.one_hot(action, spaces.actions)

    def describe(self, kept: list[int], labels: Labels) -> str:
        return f"after {labels.actions[kept[0] - 1]}" if kept[0] else "at first"


@jax.tree_util.register_static
@dataclass(frozen=True)
class Frames(CandidateMemory):
    """Keeps the last `count` observations, newest first, and perhaps the `actions` between them.

    The present observation is one of the `count`. Before an episode's start a discrete frame is
    blank, and a vector repeats the first.
    """

    count: int = 2
    actions: bool = True

    def __post_init__(self) -> None:
        check_count("count", self.count, least=2, most=MAX_FRAMES)
        check_type("actions", self.actions, bool, "true or false")

    def sizes(self, spaces: Spaces) -> tuple[int, ...]:
        return (spaces.observations + 1, *[spaces.actions] * self.actions) * (self.count - 1)

    def init(self, spaces: Spaces, observation: Array) -> Array:
        if not spaces.vectors:
            return jnp.zeros(len(self.sizes(spaces)))
        return jnp.tile(jnp.pad(observation, (0, spaces.actions * self.actions)), self.count - 1)

    def update(self, spaces: Spaces, kept: Array, observation: Any, action: Any, key: Key) -> Array:
        if spaces.vectors:
            action = LastAction().update(spaces, kept, observation, action, key)
        frame = observation if spaces.vectors else observation + 1
        return jnp.hstack([frame, *[action] * self.actions, kept])[: len(kept)]

    def describe(self, kept: list[int], labels: Labels) -> str:
        steps = [
            labels.states[seen - 1] + "".join(f", {labels.actions[a]}" for a in acted)
            for seen, *acted in np.reshape(kept, (self.count - 1, -1)).tolist()
            if seen
        ]
        return " ".join(f"after {step}" for step in steps) or "at first"


@jax.tree_util.register_static
@dataclass(frozen=True)
class Machine(CandidateMemory):
    """A `Memory` as a candidate. It keeps the machine's current state."""

    memory: Memory

    def sizes(self, spaces: Spaces) -> tuple[int, ...]:
        return (self.memory.num_states,)

    def init(self, spaces: Spaces, observation: Array) -> Array:
        return jnp.zeros(1)

    def update(self, spaces: Spaces, kept: Array, observation: Any, action: Any, key: Key) -> Array:
        updates, row = self.memory.updates, (action, observation, kept[0])
        if (updates.max(-1) == 1).all():
            return jnp.asarray(updates.argmax(-1))[row][None]
        return jax.random.categorical(key, jnp.log(jnp.asarray(updates)[row]))[None]

    def describe(self, kept: list[int], labels: Labels) -> str:
        return f"with memory {kept[0]}"


@dataclass(frozen=True, kw_only=True)
class GRU:
    """A recurrent state that is learned with a model. Give it to `LatentModel` or `ModelFree`.

    At each step it reads the observation, the previous action and the previous reward.

    Attributes:
        size: the number of units.
        window: the number of steps that its gradient reaches back. It can remember for longer.
        rewards: read the previous reward. Turn this off if the policy will not be told its rewards.
        auxiliary: "sf" also trains it to predict successor features at two values of λ. "gvd" adds
            their discrepancy ([Koepernik et al., 2025](https://openreview.net/forum?id=IrpcqYhREq)).
    """

    size: int = 64
    window: int = 24
    rewards: bool = True
    auxiliary: Literal["sf", "gvd"] | None = None

    def __post_init__(self) -> None:
        check_count("size", self.size, most=1024)
        check_count("window", self.window, most=1024)
        check_type("rewards", self.rewards, bool, "true or false")
        if self.auxiliary is not None:
            check_choice("auxiliary", self.auxiliary, ["sf", "gvd"])


BUILT_IN = {"none": Nothing, "last-action": LastAction, "frames": Frames, "machine": Machine}
"""Each under the name that a file stores."""


def as_candidate(memory: Any, spaces: Spaces, labels: Labels | None = None) -> CandidateMemory:
    """`memory` as a `CandidateMemory` for a task or log with these spaces and labels."""
    if isinstance(memory, CandidateMemory):
        return memory
    if isinstance(memory, GRU):
        raise InputError(
            "A GRU is learned together with a latent model. Give it to learn, run, fit or compare, "
            "or to LatentModel(memory=GRU()). Here, try frames,count=2."
        )
    if not isinstance(memory, Memory):
        raise InputError(
            "memory must be a Memory, Frames, LastAction or a subclass of CandidateMemory, not "
            f"{memory!r:.40}."
        )
    if spaces.vectors or spaces.bounds:
        raise InputError(
            f"A memory machine needs discrete observations and actions, but there are {spaces}. "
            "Try frames,count=2."
        )
    return Machine(_aligned(memory, spaces, labels))


def _aligned(memory: Memory, spaces: Spaces, labels: Labels | None) -> Memory:
    """Match the memory's labels to the task's by name. Without labels, an index is its own name. An
    observation or action that the memory has never seen leaves its state unchanged."""
    made_for = Spaces(memory.num_observations, memory.num_actions, vectors=False)
    own, wanted = memory.labels or Labels.indices(made_for), labels or Labels.indices(spaces)
    places = ({name: index for index, name in enumerate(names)} for names in own)
    seen, acted = (
        np.array([place.get(name, -1) for name in names])
        for place, names in zip(places, wanted, strict=True)
    )
    # Only a log can lack some of a task's observations or actions.
    fits = min(seen.min(), acted.min()) >= 0 and (labels or made_for[:2] == spaces[:2])
    if not (min(seen.max(), acted.max()) >= 0 if memory.labels else fits):
        raise InputError(
            f"The memory is for {made_for}, such as {own.states[0]!r} and {own.actions[0]!r}, but "
            f"here there are {spaces}, such as {wanted.states[0]!r} and {wanted.actions[0]!r}. "
            "Use a memory that was made for this task."
        )
    updates = memory.updates[np.ix_(acted, seen)]
    updates[(acted[:, None] < 0) | (seen < 0)] = np.eye(memory.num_states)
    return Memory(updates)
