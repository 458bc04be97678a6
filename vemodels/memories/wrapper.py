"""A memory run over a log, and the policies and models that are kept with it.

Axes: T steps, N entries of an observation with what is kept.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import arrays, compiling, seeds
from vemodels.data import matching
from vemodels.data.episodes import check_order
from vemodels.data.spaces import Labels, Spaces
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, check_type
from vemodels.interfaces import NO_CONTEXT, Context, Player, Policy, Recurrence, static
from vemodels.memories.kinds import BUILT_IN, CandidateMemory, Machine, as_candidate
from vemodels.policies import LabelledPlayer, TablePolicy, task_indices
from vemodels.storage import archive
from vemodels.storage.archive import Contents, Format
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, Memory


@dataclass(frozen=True, eq=False)
class MemoryWrapper:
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
        """
        check_type("policy", policy, Policy, "a Policy, such as a plan's agent")
        if policy.spaces.vectors != self.spaces.vectors and not self._is_one_hot(policy.spaces):
            raise InputError(f"The policy is for {policy.spaces}, not for {self.spaces}.")
        # A plan for a log may since have been told the task's own numbers for its actions.
        spaces = matching.with_actions_of(self.spaces, policy.spaces)
        return PolicyWithMemory(spaces=spaces, inner=policy, wrapper=self)

    def state(self, observation: jax.Array, kept: jax.Array) -> jax.Array:
        """The remembered state: a vector, or an index that is −1 for an unseen observation."""
        row = jnp.hstack([observation, kept])
        if self.spaces.vectors:
            return row
        if self.known is None:
            return jnp.ravel_multi_index(tuple(row), self._sizes, mode="clip")
        alike = jnp.cumprod(row == self.known, axis=1).sum(1)
        return jnp.where(alike.any(), alike.argmax(), -1)

    def _is_one_hot(self, seen: Spaces) -> bool:
        is_discrete_task = not self.spaces.vectors and self.known is None
        return is_discrete_task and seen.observations == sum(self._sizes)

    @property
    def _sizes(self) -> tuple[int, ...]:
        return self.spaces.observations, *self.memory.sizes(self.spaces)

    def check_storable(self) -> None:
        if type(self.memory) not in BUILT_IN.values():
            raise InputError(
                f"{type(self.memory).__name__} is your own code, which a file cannot hold. Use "
                "frames, last-action or a Memory, or keep the policy in Python."
            )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PolicyWithMemory(Policy):
    """The carry is whether the episode has begun, what is kept, and the inner policy's carry."""

    inner: Policy  # It acts on the remembered states.
    wrapper: MemoryWrapper = static()
    observations: np.ndarray | None = None  # The log's index of each task observation, or −1.
    actions: np.ndarray | None = None  # The task's index of each logged action.

    @property
    def recurrence(self) -> Recurrence | None:
        return self.inner.recurrence

    def init(self) -> Any:
        spaces = self.wrapper.spaces
        blank = jnp.zeros(spaces.observations) if spaces.vectors else jnp.int32(0)
        return jnp.bool_(False), self.wrapper.memory.first(spaces, blank), self.inner.init()

    def act(
        self, carry: Any, observation: jax.Array, key: jax.Array, context: Context = NO_CONTEXT
    ) -> tuple[Any, jax.Array]:
        has_begun, kept, inner = carry
        memory, spaces = self.wrapper.memory, self.wrapper.spaces
        for_action, for_memory = jax.random.split(key)
        if self.observations is not None:
            observation = jnp.asarray(self.observations)[observation]
        kept = jnp.where(has_begun, kept, memory.first(spaces, observation))
        seen = state = self.wrapper.state(observation, kept)
        if self.inner.spaces.vectors and not spaces.vectors:  # A network sees each entry one-hot.
            entries = jnp.hstack([observation, kept])
            seen = jnp.hstack(list(map(jax.nn.one_hot, entries, self.wrapper._sizes)))
        if self.actions is not None and context.mask is not None:
            context = context._replace(mask=context.mask[self.actions])
        inner, action = self.inner.act_in(inner, seen, for_action, context)
        if spaces.bounds:
            action = jnp.clip(action, *np.transpose(spaces.bounds))
        elif not spaces.vectors:  # As a table does where it has no action.
            drawn = context.or_random(jax.random.randint(key, (), 0, spaces.actions), key)
            action = jnp.where(state < 0, drawn, action)
        after = memory.next(spaces, kept, observation, action, for_memory)
        if not spaces.vectors:
            after = jnp.where(observation < 0, kept, after)
        if self.actions is not None:
            action = jnp.asarray(self.actions)[action]
        return (jnp.bool_(True), after, inner), action

    def player(self, seed: int = 0) -> Player:
        labels, known = self.wrapper.labels, self.wrapper.known
        if known is None or self.actions is not None:
            return Player(self, seed)
        acted_on = set(known[:, 0].tolist())
        return LabelledPlayer(self, seed, labels, lambda index, _: index in acted_on)

    def suited_to(self, spaces: Spaces) -> Self:
        """Labels that are whole numbers are the task's indices, in whatever order they came."""
        if self.wrapper.labels is None:
            return super().suited_to(spaces)
        states, actions = task_indices(self.wrapper.labels, self.wrapper.spaces, spaces)
        own = np.full(spaces.observations, -1)
        own[states] = range(len(states))
        return replace(self, spaces=spaces, observations=own, actions=np.array(actions))

    def exact_value(self, task: MDP | POMDP) -> float | None:
        """The exact return, if the policy is a table and the memory is a `Memory`."""
        machine, inner, own = self.wrapper.memory, self.inner, self.wrapper.spaces
        if not (isinstance(machine, Machine) and isinstance(inner, TablePolicy)):
            return None
        if inner.updates is not None:
            return None
        pairs = np.indices((own.observations, machine.memory.num_states)).reshape(2, -1)
        states = np.asarray(jax.lax.map(lambda pair: self.wrapper.state(*pair), tuple(pairs)))
        table = TablePolicy.of(
            inner.probabilities[states] * (states >= 0)[:, None],
            own.actions,
            memory=machine.memory,
            labels=self.wrapper.labels,
        )
        return table.suited_to(self.spaces).exact_value(task)


class ModelWithMemory(NamedTuple):
    """What `fit --memory` saves. Plan in `model`, then `wrapper.attach` the policy."""

    wrapper: MemoryWrapper
    model: Any


def _pack(wrapper: MemoryWrapper, inner: Any) -> Contents:
    """`inner` is the policy or model of the remembered states."""
    wrapper.check_storable()
    memory: Any = wrapper.memory
    name = next(name for name, kind in BUILT_IN.items() if type(memory) is kind)
    held = archive.nest(inner, "inner")
    header = {
        "memory": name,
        "keys": {} if name == "machine" else asdict(memory),
        "spaces": wrapper.spaces._asdict(),
        "labels": wrapper.labels,
    }
    updates = memory.memory.updates if name == "machine" else None
    stored = {"updates": updates, "known": wrapper.known}
    return Contents(header | held.header, stored | held.arrays)


def _unpack(contents: Contents) -> tuple[MemoryWrapper, Any]:
    header, stored = contents
    spaces = Spaces(**header["spaces"])
    if header["memory"] == "machine":
        memory = as_candidate(Memory(stored["updates"]), spaces)
    else:
        memory = BUILT_IN[header["memory"]](**header["keys"])
    known = stored.get("known")
    if known is not None:
        known = arrays.indices("known", known, (None, 1 + len(memory.sizes(spaces))), 2**31 - 1)
    wrapper = MemoryWrapper(memory, spaces, header["labels"] and Labels(*header["labels"]), known)
    return wrapper, archive.unnest(contents, "inner")


def _unpack_policy(contents: Contents) -> Policy:
    wrapper, inner = _unpack(contents)
    if not isinstance(inner, Policy):
        raise InputError("It holds no policy")
    return wrapper.attach(inner)


POLICY_FORMAT = Format(PolicyWithMemory, 1, lambda it: _pack(it.wrapper, it.inner), _unpack_policy)
MODEL_FORMAT = Format(
    ModelWithMemory, 1, lambda both: _pack(*both), lambda stored: ModelWithMemory(*_unpack(stored))
)


def remember(data: Transitions, memory: Any, *, seed: int = 0) -> tuple[Transitions, MemoryWrapper]:
    """A log whose states are its observations together with what a memory keeps.

    The steps of `data` must be in the order in which they happened. `memory` is a `Memory`,
    `Frames`, `LastAction` or your own `CandidateMemory`, and only a stochastic one uses `seed`.

    Returns:
        The new log, and the `MemoryWrapper` whose `attach` makes a policy for that log act on the
        raw observations. Discrete states are the histories that occur, the commonest first.

    Examples:
        >>> from vemodels import Transitions
        >>> from vemodels.memories import LastAction, remember
        >>> steps = [0, 0], [1, 0], [0.0, 0.0], [0, 0]  # One observation, and the actions 1 and 0.
        >>> data = Transitions(*steps, num_states=1, num_actions=2, discount=0.9)
        >>> remembered, wrapper = remember(data, LastAction())
        >>> [remembered.labels.states[index] for index in remembered.states]
        ['0 at first', '0 after 1']
    """
    check_order(data)
    states, next_states = contents(data, memory, seed)
    candidate, known = as_candidate(memory, data.spaces, data.labels), None
    described: dict[str, Any] = {}
    if data.num_states:
        rows = np.concatenate([states, next_states])
        found = arrays.distinct(rows)
        visits = np.bincount(found[: len(data)], minlength=found.max() + 1)
        commonest = np.argsort(-visits, kind="stable")
        histories = rows[np.unique(found, return_index=True)[1][commonest]]
        states, next_states = np.argsort(commonest)[found].reshape(2, -1)
        raw = data.labels or Labels.indices(data.spaces)
        names = (f"{raw.states[o]} {candidate.describe(m, raw)}" for o, *m in histories.tolist())
        described = {"num_states": len(histories), "labels": Labels(tuple(names), raw.actions)}
        known = histories[: np.count_nonzero(visits)]
    elif own := data.coordinate_names:
        kept = (f"kept {number}" for number in range(states.shape[1] - len(own)))
        described = {"coordinate_names": (*own, *kept)}
    wrapper = MemoryWrapper(candidate, data.spaces, data.labels if data.num_states else None, known)
    return data.with_states(states, next_states, **described), wrapper


def remembered_as(wrapper: MemoryWrapper, data: Transitions, seed: int) -> Transitions:
    """Another log of the same task, with states like those that `wrapper` was first used for."""
    memory, spaces = wrapper.memory, wrapper.spaces
    if spaces.vectors and data.spaces.vectors:
        data = matching.in_vectors(spaces, data)
    else:
        data = matching.in_table((spaces.actions, spaces.observations), wrapper.labels, data)
    spaces.check_same(data.spaces, "model")
    if spaces.vectors or wrapper.known is not None:
        return remember(data, memory, seed=seed)[0]
    sizes = wrapper._sizes
    states = (np.ravel_multi_index(tuple(each.T), sizes) for each in contents(data, memory, seed))
    return data.with_states(*states, num_states=int(np.prod(sizes)))


def contents(data: Transitions, memory: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each observation, and each next one, with what the memory then keeps: two arrays [T, N]."""
    given = compiling.as_argument(as_candidate(memory, data.spaces, data.labels))
    with compiling.float32():
        steps = data.follows, data.states, data.actions
        before, after = _run(given, data.spaces, steps, seeds.key(seed, "memory"))
    if not np.isfinite(after).all():
        raise InputError(f"{type(memory).__name__} kept a NaN or an infinity. Check its update.")
    return np.column_stack([data.states, before]), np.column_stack([data.next_states, after])


@partial(jax.jit, static_argnums=1)
def _run(given: Callable[[], CandidateMemory], spaces: Spaces, steps: Any, key: jax.Array) -> Any:
    memory = given()
    first = partial(memory.first, spaces)

    def step(kept: jax.Array, row: Any) -> tuple[jax.Array, Any]:
        number, follows, observation, action = row
        kept = jnp.where(follows, kept, first(observation))
        after = memory.next(spaces, kept, observation, action, jax.random.fold_in(key, number))
        return after, (kept, after)

    rows = jnp.arange(len(steps[0])), *steps
    return jax.lax.scan(step, first(steps[1][0]), rows)[1]
