"""The interfaces that every algorithm is written against. Read this file first.

A planner is given a `TabularModel` (`tabular/bellman.py`) or a `World`. `Transitions` is in
`data/transitions.py`, and `Task` in `environments/task.py`.

Axes: B a batch, D state coordinates, A actions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import arrays, compiling, registry, seeds
from vemodels._support.seeds import stream
from vemodels.data import columns
from vemodels.data.coverage import Coverage
from vemodels.data.masks import player_mask
from vemodels.data.matching import check_suited
from vemodels.data.spaces import Spaces, checked_batch
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, warn
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP

_KEYS_AT_ONCE = 256  # Splitting a key in every call would add a third to its cost.
_OTHER_CHOICE = 2**31 - 1  # Folded into a key, this gives one that no policy has split from it.


class Prediction(NamedTuple):
    """What a model predicts for one step.

    Attributes:
        next_states: [B, D], or whatever else the model uses as its states.
        rewards: [B].
        continuation: the probability that the episode continues, [B].
    """

    next_states: Any
    rewards: jax.Array
    continuation: jax.Array


class Context(NamedTuple):
    """What a policy is told at a step beside its observation, if its `act` takes a `context`.

    Attributes:
        mask: whether each action is allowed, [A], or None if the task does not say.
        reward: the reward of the previous step, or None if the caller does not say.
        action: the action that was really taken at the previous step, or None if the caller does
            not say. It and `reward` are 0 as an episode begins.
    """

    mask: Any = None
    reward: Any = None
    action: Any = None

    def or_random(self, action: Any, key: jax.Array) -> Any:
        """The action, or a random allowed one if it is forbidden. `key` may have chosen it."""
        if self.mask is None:
            return action
        other = jax.random.categorical(jax.random.fold_in(key, _OTHER_CHOICE), jnp.log(self.mask))
        return jnp.where(jnp.asarray(self.mask)[action], action, other)


NO_CONTEXT = Context()


class Recurrence(Protocol):
    """A model's learned memory, which makes its state a function of the whole episode so far."""

    @property
    def reads_rewards(self) -> bool: ...

    def blank(self) -> Any:
        """What is kept before an episode's first observation."""

    def remember(self, kept: Any, observation: Any, context: Context) -> tuple[Any, jax.Array]:
        """What is kept after one more observation, and the model's state [1, Z]."""

    def states_of(self, log: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """The model's state before each step of a log, and after it, each [T, Z]."""


def static(**options: Any) -> Any:
    """Declare a field of a `World` or a `Policy` that is not an array. It must be hashable."""
    return field(metadata={"static": True}, **options)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Record:
    """A frozen dataclass that is a pytree, so that compiled code takes its arrays as arguments."""

    spaces: Spaces = static()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.spaces})"

    def __init_subclass__(cls) -> None:
        def flatten(record: _Record) -> tuple[list[Any], Any]:
            fixed = {each.name for each in fields(record) if each.metadata.get("static")}
            arrays = {name: value for name, value in vars(record).items() if name not in fixed}
            return [arrays], tuple((name, getattr(record, name)) for name in sorted(fixed))

        def unflatten(fixed: Any, arrays: Any) -> _Record:
            record = object.__new__(cls)
            vars(record).update(fixed, **arrays[0])
            return record

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class World(_Record, ABC):
    """All that a planner needs from a model: a frozen dataclass of arrays, with pure JAX methods.

    A subclass adds its weights as fields, and defines `step`. It may also define `encode`, `value`,
    `prior` and `action_values`. Its states may be any pytree of arrays with a leading batch axis.

    Attributes:
        spaces: the observations and actions of its task.
        discount: the discount factor γ.
        coverage: the states, actions and rewards of its training log, as `covering` records them. A
            planner that learns a value starts from those states, unless it is given the log.
    """

    discount: float = static(default=0.99)
    coverage: Coverage | None = None

    def encode(self, observations: Any) -> Any:
        """The model's states for a batch of observations. By default they are the same."""
        return observations

    @abstractmethod
    def step(self, key: jax.Array, states: Any, actions: jax.Array) -> Prediction:
        """Predict one step for indices [B] or continuous actions [B, A]. Only `key` is random."""

    def value(self, states: Any) -> jax.Array:
        """The discounted return [B]. Without this method, planners learn a value of their own."""
        raise NotImplementedError

    def prior(self, states: Any) -> Any:
        """A policy that guides a search: logits [B, A], where −∞ forbids an action, or the mean
        and the standard deviation of a continuous action, each [B, A]."""
        raise NotImplementedError

    def action_values(self, states: Any) -> jax.Array:
        """Q [B, A] for discrete actions. A search averages it with what it finds."""
        raise NotImplementedError

    def has(self, method: str) -> bool:
        """Whether the model defines this optional method."""
        return getattr(type(self), method) is not getattr(World, method)

    @property
    def members(self) -> int:
        """The size M of an ensemble, whose `step` gives row i to member i mod M."""
        return 1

    @property
    def recurrence(self) -> Recurrence | None:
        """Its learned memory, if it has one. `encode` then gives the states that begin episodes."""
        return None

    def covering(self, data: Transitions, *, states: int = 10_000, seed: int = 0) -> Self:
        """A copy whose `coverage` describes `data`, with at most `states` encoded states."""
        log = self._as_seen(data)
        read = partial(self._states_at, log) if self.has("encode") else None
        return replace(self, coverage=Coverage.of(log, states, stream(seed, "kept states"), read))

    def _states_at(self, data: Transitions, rows: np.ndarray) -> Any:
        if self.recurrence:
            return self._of_observations("encode", data)[rows]
        return self._of_observations("encode", self._as_seen(data).observed(rows))

    def _first_carry(self, own: Any) -> Any:
        """The carry of a policy that acts in this model, around the policy's `own`."""
        if not self.recurrence:
            return own
        return self.recurrence.blank(), self.spaces.as_action(0), own

    def _act(self, carry: Any, observation: Any, context: Context, choose: Callable) -> Any:
        """The next carry and the action, which `choose` finds from its own carry and the state."""
        if not self.recurrence:
            return choose(carry, self.encode(jax.tree.map(lambda part: part[None], observation)))
        kept, last, own = carry
        if context.action is None:
            context = context._replace(action=last)
        kept, state = self.recurrence.remember(kept, observation, context)
        own, action = choose(own, state)
        return (kept, action.astype(last.dtype), own), action

    def _as_seen(self, data: Transitions) -> Transitions:
        self.spaces.check_same(data.spaces, "model")
        return data if self.spaces.has_images else data.flattened()

    def _of_observations(self, method: str, observations: Any) -> Any:
        """Encode a batch of observations, or a log's steps, and call `method` on the states."""
        is_encoded = False
        if isinstance(observations, Transitions):
            log, rows = self._as_seen(observations), np.arange(len(observations))
            read: Callable[[Any], Any] = log.observed
            if self.recurrence:
                read, is_encoded = self.recurrence.states_of(log)[0].__getitem__, True
            batches = map(read, np.array_split(rows, 1 + len(rows) // 4096))
        else:
            batches = map(partial(checked_batch, self.spaces), [observations])
        with compiling.float32():
            bare = replace(self, coverage=None)
            found = [_encode_and_call(bare, method, is_encoded, batch) for batch in batches]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *found)


@partial(jax.jit, static_argnames=("method", "is_encoded"))
def _encode_and_call(world: World, method: str, is_encoded: bool, batch: Any) -> Any:
    states = batch if is_encoded else world.encode(batch)
    return states if method == "encode" else getattr(world, method)(states)


class Player:
    """Call it with each observation of an episode in turn, and `reset` it between episodes."""

    def __init__(self, policy: "Policy", seed: int) -> None:
        self._spaces = policy.seen_spaces
        self._carry: Any = None
        self.switch_to(policy, seed)
        self.reset()

    def switch_to(self, policy: "Policy", seed: int) -> None:
        """Go on under another policy for the same task. It keeps the carry if the shapes agree."""
        self._keys: list[np.ndarray] = []
        self._reads_rewards = bool(policy.recurrence and policy.recurrence.reads_rewards)
        with compiling.float32():
            self._arrays, self._kind = jax.tree.flatten(jax.device_put(policy))
            self._first, self._key = policy.init(), seeds.key(seed, "player")
        if _shapes(self._carry) != _shapes(self._first):
            self._carry = self._first

    def reset(self) -> None:
        """Begin a new episode, with nothing remembered and fresh random choices."""
        self._carry, self._steps_taken = self._first, 0
        self._action = self._spaces.as_action(0)

    def __call__(self, observation: Any, mask: Any = None, *, reward: float | None = None) -> Any:
        """The action for an observation, among those that `mask` allows, if there is one. All three
        are in the task's own format. A learned memory also reads the previous step's `reward`."""
        spaces = self._spaces
        if spaces.columns:
            cells = [[cell] for cell in self._cells(spaces.unrounded(observation))]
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
        return self._answer(seen, mask, reward, spaces.action_labels)

    def choose(self, observation: Any, context: Context = NO_CONTEXT) -> np.ndarray:
        """The action for an observation as a policy sees it, unchecked. Actions count from 0."""
        with compiling.float32():
            if not self._keys:
                self._key, keys = _split(self._key)
                self._keys = list(np.asarray(keys)[::-1])
            given = self._carry, observation, self._keys.pop(), context
            self._carry, action = _act(self._kind, self._arrays, *given)
        self._steps_taken, self._action = self._steps_taken + 1, self._spaces.as_action(action)
        return np.asarray(action)

    def _answer(self, seen: Any, mask: Any, reward: Any, labels: tuple[str, ...]) -> Any:
        if reward is not None:
            reward = arrays.finite("reward", reward, (), np.float32)
        elif self._reads_rewards and self._steps_taken:
            self._reads_rewards = False
            warn(
                "This policy's memory reads rewards, and without them it may act worse. Call "
                "player(observation, reward=reward), or learn it with gru,rewards=False."
            )
        context = Context(player_mask(mask, self._spaces, labels), reward, self._action)
        action = self.choose(seen, context)
        return columns.from_label(labels[action]) if labels else self._spaces.decode(action)

    def _cells(self, row: Any) -> list[Any]:
        """The cells of the log's state columns. The player supplies the step count itself."""
        names, length = [name for name, *_ in self._spaces.columns], self._spaces.episode_length
        if not length:
            return columns.cells_of(row, names)
        if self._steps_taken >= length:
            raise InputError(f"An episode has {length} steps. Call reset() to begin another.")
        return [*columns.cells_of(row, names[:-1]), self._steps_taken]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Policy(_Record, ABC):
    """A way to act: a frozen dataclass of arrays, with two pure JAX functions.

    `collect`, `evaluate` and `save` take every kind. Each is a pytree, so policies of one shape
    share compiled code. To act in a loop of your own, take a `player`.

    Attributes:
        spaces: the observations that it takes and the actions that it gives.
    """

    sees_images: ClassVar[bool] = False
    """Whether `act` takes images in their own shape. Otherwise they come flattened, as a vector."""

    @property
    def seen_spaces(self) -> Spaces:
        """Its spaces, with the observations as `act` is given them."""
        return self.spaces if self.sees_images else self.spaces.flattened()

    @property
    def recurrence(self) -> Recurrence | None:
        """The learned memory of the model in which it acts. It must be shown every step."""
        return None

    def init(self) -> Any:
        """The carry (recurrent state) at the start of an episode: any pytree, by default empty."""
        return ()

    @abstractmethod
    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        """The next carry and the action, for one observation, such as an index or a vector [D].

        For the allowed actions and the previous reward, add a parameter `context`, a `Context`.
        """

    def act_in(
        self, carry: Any, observation: Any, key: jax.Array, context: Context
    ) -> tuple[Any, jax.Array]:
        """Call `act`, and replace an action that the context forbids with a random allowed one."""
        told = {"context": context} if registry.asks_for(self.act, "context") else {}
        carry, action = self.act(carry, observation, key, **told)
        return carry, context.or_random(action, key)

    def player(self, seed: int = 0) -> Player:
        """A function from each observation in turn to an action, with `reset()` for a new episode.

        `seed` decides the policy's random choices.
        """
        return Player(self, seed)

    def suited_to(self, spaces: Spaces) -> Self:
        """This policy, adapted to a task with these spaces. An incompatible task is refused."""
        check_suited(self.seen_spaces, spaces)
        return self

    def exact_value(self, task: MDP | POMDP) -> float | None:
        """The discounted return from the start, where a closed form gives it."""
        return None


def _shapes(tree: Any) -> tuple[Any, ...]:
    return jax.tree.structure(tree), *map(np.shape, jax.tree.leaves(tree))


@partial(compiling.jit_for_long_runs, static_argnums=0)
def _act(kind: Any, leaves: Any, carry: Any, seen: Any, key: jax.Array, context: Context) -> Any:
    policy = jax.tree.unflatten(kind, leaves)
    return policy.act_in(carry, seen, jax.random.wrap_key_data(key), context)


@jax.jit
def _split(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The key to continue from, and the raw keys of the next steps."""

    def split(key: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        key, now = jax.random.split(key)
        return key, jax.random.key_data(now)

    return jax.lax.scan(split, key, length=_KEYS_AT_ONCE)
