"""The policies that belong to no one planner."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import arrays, compiling, seeds
from vemodels.data import columns
from vemodels.data.coverage import AnySupport, unpack_support
from vemodels.data.spaces import Labels, Spaces, check_bounded
from vemodels.errors import InputError, check_type, warn
from vemodels.interfaces import NO_CONTEXT, Context, Player, Policy, Recurrence, static
from vemodels.returns import only_allowed
from vemodels.storage import archive
from vemodels.storage.archive import Contents, Format
from vemodels.tabular.bellman import uniform_policy
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, Memory

_BELIEF_ARRAYS = "transitions", "emissions", "start", "vectors", "actions"
_NEVER_EXPLORES = 0.9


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

    def act(
        self, carry: Any, observation: jax.Array, key: jax.Array, context: Context = NO_CONTEXT
    ) -> tuple[Any, jax.Array]:
        for_action, for_memory = jax.random.split(key)
        row = jnp.asarray(self.probabilities)[observation * self.memory_states + carry]
        action = sample_allowed(for_action, row, context.mask)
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


def sample_allowed(key: jax.Array, probabilities: jax.Array, mask: Any) -> jax.Array:
    """Draw an allowed action by `probabilities` [A], or uniformly if they give all of those 0."""
    allowed = True if mask is None else mask
    weights = probabilities * allowed
    return jax.random.categorical(key, jnp.log(jnp.where(weights.any(), weights, allowed)))


def _pack_table(policy: TablePolicy) -> Contents:
    stored = {"probabilities": policy.probabilities, "updates": policy.updates}
    return Contents({"spaces": policy.spaces._asdict(), "labels": policy.labels}, stored)


def _unpack_table(contents: Contents) -> TablePolicy:
    header, stored = contents
    spaces, table = Spaces(**header["spaces"]), stored["probabilities"]
    memory = Memory(stored["updates"]) if "updates" in stored else None
    shape = spaces.observations * (memory.num_states if memory else 1), spaces.actions
    arrays.distributions("probabilities", table, shape, exempt=True)
    labels = header["labels"] and Labels(*header["labels"])
    return TablePolicy.of(table, shape[1], memory=memory, labels=labels, spaces=spaces)


TABLE_FORMAT = Format(TablePolicy, 1, _pack_table, _unpack_table)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UniformPolicy(Policy):
    """Chooses every action with equal probability, whatever it observes."""

    sees_images = True

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        if self.spaces.bounds is None:
            return carry, jax.random.randint(key, (), 0, self.spaces.actions)
        check_bounded(self.spaces)
        low, high = np.transpose(self.spaces.bounds)
        return carry, jax.random.uniform(key, low.shape, minval=low, maxval=high)

    def exact_value(self, task: MDP | POMDP) -> float | None:
        mdp = task if isinstance(task, MDP) else task.mdp
        return TablePolicy.of(np.full(mdp.num_states, -1), mdp.num_actions).exact_value(mdp)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BeliefPolicy(Policy):
    """The first action of the best α-vector. The carry is the belief before the observation."""

    transitions: np.ndarray
    emissions: np.ndarray
    start: np.ndarray
    vectors: np.ndarray
    actions: np.ndarray

    @classmethod
    def of(cls, pomdp: POMDP, vectors: np.ndarray, actions: np.ndarray) -> Self:
        given = pomdp.transitions, pomdp.emissions, pomdp.start, vectors, actions
        spaces = Spaces(pomdp.num_observations, pomdp.num_actions, vectors=False)
        return cls(spaces=spaces, **dict(zip(_BELIEF_ARRAYS, given, strict=True)))

    def init(self) -> jax.Array:
        return jnp.asarray(self.start)

    def act(
        self, carry: Any, observation: jax.Array, key: jax.Array, context: Context = NO_CONTEXT
    ) -> tuple[Any, jax.Array]:
        likelihood = jnp.asarray(self.emissions)[:, observation]
        # An observation that the belief rules out starts it afresh.
        belief = likelihood * jnp.where(carry @ likelihood > 0, carry, 1)
        belief /= belief.sum()
        allowed = None if context.mask is None else context.mask[self.actions]
        action = jnp.asarray(self.actions)[only_allowed(self.vectors @ belief, allowed).argmax()]
        return belief @ jnp.asarray(self.transitions)[action], action


BELIEF_FORMAT = Format(
    BeliefPolicy,
    1,
    lambda policy: Contents(
        {"spaces": policy.spaces._asdict()},
        {name: getattr(policy, name) for name in _BELIEF_ARRAYS},
    ),
    lambda stored: BeliefPolicy(spaces=Spaces(**stored.header["spaces"]), **stored.arrays),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RestrictedPolicy(Policy):
    """Acts as `inner` does, but replaces an action that lacks support with one that has it."""

    inner: Any
    support: AnySupport

    @property
    def sees_images(self) -> bool:  # type: ignore[override]
        return self.inner.sees_images

    @property
    def recurrence(self) -> Recurrence | None:
        return self.inner.recurrence

    def init(self) -> Any:
        return self.inner.init()

    def act(
        self, carry: Any, observation: jax.Array, key: jax.Array, context: Context = NO_CONTEXT
    ) -> tuple[Any, jax.Array]:
        carry, action = self.inner.act_in(carry, observation, key, context)
        state = jnp.asarray(self.inner.seen_spaces.flatten(observation))
        usual = self.support.restrict(state[None], action[None])[0]
        is_allowed = context.mask is None or context.mask[usual]
        return carry, jnp.where(is_allowed, usual, action)


def restricted(policy: Policy, support: AnySupport | None) -> Policy:
    if support is None or support.is_uniform:
        return policy
    if support.unexplored > _NEVER_EXPLORES:
        warn("The log never or hardly ever explores, so the plan keeps the log's own rule.")
    return RestrictedPolicy(spaces=policy.spaces, inner=policy, support=support)


def unrestricted(policy: Any) -> Any:
    return policy.inner if isinstance(policy, RestrictedPolicy) else policy


def _pack_restricted(policy: RestrictedPolicy) -> Contents:
    header, arrays = archive.nest(policy.inner, "inner")
    return Contents(header, arrays | {"support": policy.support.pack()})


def _unpack_restricted(contents: Contents) -> Policy:
    check_type("inner", inner := archive.unnest(contents, "inner"), Policy, "a Policy")
    support = unpack_support(contents.nested("support"), inner.spaces)
    return RestrictedPolicy(spaces=inner.spaces, inner=inner, support=support)


RESTRICTED_FORMAT = Format(RestrictedPolicy, 2, _pack_restricted, _unpack_restricted)


class LabelledPlayer(Player):
    """A player that takes and returns the user's labels. It refuses a state that has no action.

    `has_action` takes an observation's index and the carry.
    """

    def __init__(
        self, policy: Policy, seed: int, labels: Labels | None, has_action: Callable[..., bool]
    ) -> None:
        super().__init__(policy, seed)
        self._labels, self._has_action = labels, has_action
        self._find = columns.label_finder(labels.states if labels else ())

    def __call__(self, observation: Any, mask: Any = None, *, reward: float | None = None) -> Any:
        index = self._index(observation) if self._labels else self._spaces.encode(observation)
        if index < 0 or not self._has_action(index, self._carry):
            raise InputError(
                f"The policy has no action in the state {observation!r}: its data holds no step "
                "from there."
            )
        return self._answer(index, mask, reward, self._labels.actions if self._labels else ())

    def _index(self, observation: Any) -> int:
        """The index of an observation, given as its label or as the row of cells that makes it."""
        index = -1 if self._spaces.episode_length else self._find(observation)
        if self._spaces.episode_length or (index < 0 and not isinstance(observation, str)):
            return self._find(columns.to_label(self._cells(observation)))
        return index


def task_indices(labels: Labels, own: Spaces, task: Spaces) -> tuple[list[int], list[int]]:
    """The task's index for each labelled observation, and for each action."""
    states, actions = map(_as_indices, labels, (task.observations, task.actions))
    if states is None or actions is None or task.vectors or task.bounds:
        raise InputError(
            f"The policy is for {own}, with labels such as {labels.states[0]!r} "
            f"and {labels.actions[0]!r}, but the task has {task}. To run in a task, "
            "its labels must be that task's indices."
        )
    return states, actions


def _as_indices(labels: tuple[str, ...], count: int) -> list[int] | None:
    numbers = [int(label) for label in labels if label.isdecimal() and int(label) < count]
    return numbers if len(set(numbers)) == len(labels) else None


def sampled_actions(
    policy: Any, observations: np.ndarray, seed: int, masks: Any = None
) -> np.ndarray:
    """An action for each of a batch of observations, as if each began an episode."""

    def act(row: tuple[jax.Array, jax.Array, Context]) -> jax.Array:
        return policy.act_in(policy.init(), *row)[1]

    with compiling.float32():
        keys = jax.random.split(seeds.key(seed, "player"), len(observations))
        rows = observations, keys, Context(masks)
        return np.asarray(jax.jit(partial(jax.lax.map, act, batch_size=64))(rows))
