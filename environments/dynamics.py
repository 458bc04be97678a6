"""Tasks as pure JAX functions, and the one compiled loop that steps them.

Axes: T steps, C copies of the task, D observation coordinates.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import compiling
from vemodels.data.spaces import Spaces
from vemodels.environments.exact import ExactEnv, Info, checked_action
from vemodels.environments.rollout import Experience
from vemodels.errors import check_count, check_discount
from vemodels.interfaces import Context, Policy

State = Any
"""Any array or pytree of arrays. Only the task's own functions look inside it."""
Stepped = tuple[State, jax.Array, jax.Array]
"""The next state, the reward and whether the episode terminated."""


@dataclass(frozen=True, kw_only=True)
class Dynamics:
    """One copy of a task with discrete actions. Callers `vmap` the functions.

    Attributes:
        reset: key → state.
        step: (key, state, action) → (next state, reward, whether the episode terminated).
        observe: state → observation [D].
        num_actions: the number of actions, which count from 0.
        step_limit: the number of steps after which an episode is truncated.
        spread_reset: key → a state from anywhere that an agent may go, if the task has one.
        reveal: state → a vector that hides nothing, if the observation hides something.
        state_of: observation → state, if nothing is hidden. The task is then its own true model.
    """

    reset: Callable[[jax.Array], State]
    step: Callable[[jax.Array, State, jax.Array], Stepped]
    observe: Callable[[State], jax.Array]
    num_actions: int
    step_limit: int
    discount: float
    spread_reset: Callable[[jax.Array], State] | None = None
    reveal: Callable[[State], jax.Array] | None = None
    state_of: Callable[[jax.Array], State] | None = None

    def __post_init__(self) -> None:
        check_count("num_actions", self.num_actions)
        check_count("step_limit", self.step_limit)
        check_discount(self.discount)

    @cached_property  # It traces the task.
    def observation_size(self) -> int:
        """The number of coordinates D in an observation."""
        return jax.eval_shape(lambda: self.observe(self.reset(jax.random.key(0)))).shape[-1]

    @property
    def spaces(self) -> Spaces:
        """The task's observation and action spaces."""
        return Spaces(self.observation_size, self.num_actions, vectors=True)


class Episodes(NamedTuple):
    """The episodes under way: their states [C, ...] and the steps that each has taken [C]."""

    states: State
    ages: jax.Array


def draw_keys(random: np.random.Generator, *shape: int) -> np.ndarray:
    """Raw JAX keys [*shape, 2]. Splitting keys in a compiled loop doubles its compile time."""
    return random.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def typed_keys(keys: ArrayLike) -> jax.Array:
    return jax.random.wrap_key_data(jnp.asarray(keys), impl="threefry2x32")


@partial(jax.jit, static_argnames="dynamics")
def begin(dynamics: Dynamics, keys: ArrayLike) -> Episodes:
    """A new episode for each of the raw `keys` [C, 2]."""
    typed = typed_keys(keys)
    return Episodes(jax.vmap(dynamics.reset)(typed), jnp.zeros(len(typed), jnp.int32))


def unroll(
    dynamics: Dynamics,
    episodes: Episodes,
    act: Callable[[Any, jax.Array, Any], tuple[Any, jax.Array]],
    noise: Any,  # The agent's random numbers, [T, C, ...].
    keys: jax.Array,  # Raw keys for the steps and for the resets, [2, T, C, 2].
    carry: Any = (),  # What the agent remembers now, [C, ...].
    blank: Any = (),  # The carry with which an episode begins.
    observe: Callable[[Any, Experience], Any] = lambda carry, _: carry,
) -> tuple[tuple[Episodes, Any], tuple[Experience, Any]]:
    """The one compiled loop: T steps of every copy, with a new episode wherever one ends.

    `act` maps the carry, the observations [C, D] and one step's noise to the carry and the actions.
    `observe` updates the carry with each copy's step. This returns the episodes and the carry to
    continue from, and then the steps with the carry after each action.
    """
    step_keys, reset_keys = typed_keys(keys)
    # One draw costs more than a whole step, so every start that may be needed is drawn at once.
    starts = jax.vmap(jax.vmap(dynamics.reset))(reset_keys)

    def advance(episode: Episodes, action: jax.Array, key: jax.Array, start: State) -> Any:
        before, age = dynamics.observe(episode.states), episode.ages + 1
        state, reward, terminated = dynamics.step(key, episode.states, action)
        terminated, truncated = jnp.asarray(terminated, bool), age >= dynamics.step_limit
        seen = Experience(before, action, reward, dynamics.observe(state), terminated, truncated)
        fresh, continued = Episodes(start, jnp.int32(0)), Episodes(state, age)
        return jax.tree.map(partial(jnp.where, seen.ended), fresh, continued), seen

    def step(now: tuple[Episodes, Any], drawn: tuple[Any, ...]) -> tuple[Any, Any]:
        (episodes, carry), (noise, keys, starts) = now, drawn
        carry, actions = act(carry, jax.vmap(dynamics.observe)(episodes.states), noise)
        episodes, seen = jax.vmap(advance)(episodes, actions, keys, starts)
        forget = partial(jax.vmap(jnp.where), seen.ended)
        return (episodes, jax.tree.map(forget, blank, observe(carry, seen))), (seen, carry)

    return jax.lax.scan(step, (episodes, carry), (noise, step_keys, starts))


@partial(jax.jit, static_argnames="dynamics")
def replay_actions(
    dynamics: Dynamics, episodes: Episodes, actions: jax.Array, keys: jax.Array
) -> Experience:
    """The steps that `actions` [T, C] lead to."""
    return unroll(dynamics, episodes, lambda _, __, action: ((), action), actions, keys)[1][0]


def run_policy(
    dynamics: Dynamics, policy: Policy, rng: np.random.Generator, steps: int, copies: int
) -> Iterator[Experience]:
    """Stretches of `steps` steps of each copy, one after another, for ever."""
    with compiling.float32():
        episodes = begin(dynamics, draw_keys(rng, copies))
        first = policy.init(), Context(None, np.float32(0), np.int32(0))
        carry = blank = jax.tree.map(lambda x: jnp.stack([x] * copies), first)
    while True:
        with compiling.float32():
            keys = draw_keys(rng, 3, steps, copies)
            (episodes, carry), seen = _unroll_policy(dynamics, policy, episodes, carry, blank, keys)
        yield jax.device_get(seen)


@partial(compiling.jit_for_long_runs, static_argnames="dynamics")
def _unroll_policy(
    dynamics: Dynamics, policy: Policy, episodes: Episodes, carry: Any, blank: Any, keys: jax.Array
) -> tuple[tuple[Episodes, Any], Experience]:
    def act(both: Any, observations: jax.Array, keys: jax.Array) -> tuple[Any, jax.Array]:
        return jax.vmap(policy.act_in)(both[0], observations, keys, both[1])

    def observe(carry: Any, seen: Experience) -> tuple[Any, Context]:
        return carry, Context(None, seen.rewards.astype(np.float32), seen.actions.astype(np.int32))

    noise = typed_keys(keys[0])
    now, (seen, _) = unroll(dynamics, episodes, act, noise, keys[1:], carry, blank, observe)
    return now, seen


class DynamicsEnv(ExactEnv):
    """Steps its `dynamics` on the host, up to their limit. Observations lie within ±`bound`."""

    def __init__(self, dynamics: Dynamics, *, bound: ArrayLike = 1) -> None:
        self.dynamics = dynamics
        highest = np.full(dynamics.observation_size, bound, np.float32)
        self.observation_space = gymnasium.spaces.Box(-highest, highest)
        self.action_space = gymnasium.spaces.Discrete(dynamics.num_actions)
        self._state: State = None

    @property
    def discount(self) -> float:
        return self.dynamics.discount

    def with_discount(self, discount: float) -> Self:
        """The same task at another γ."""
        other = copy(self)
        other.dynamics = replace(self.dynamics, discount=discount)
        return other

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        (self._state, observation), self._age = _reset(self.dynamics, draw_keys(self.np_random)), 0
        return np.array(observation, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        action, key = checked_action(self, action), draw_keys(self.np_random)
        self._state, observation, reward, ended = _step(self.dynamics, key, self._state, action)
        self._age += 1
        is_old = self._age >= self.dynamics.step_limit
        return np.array(observation, np.float32), float(reward), bool(ended), is_old, {}


@partial(jax.jit, static_argnames="dynamics")
def _reset(dynamics: Dynamics, key: jax.Array) -> tuple[State, jax.Array]:
    state = dynamics.reset(typed_keys(key))
    return state, dynamics.observe(state)


@partial(jax.jit, static_argnames="dynamics")
def _step(dynamics: Dynamics, key: jax.Array, state: State, action: jax.Array) -> tuple[Any, ...]:
    state, reward, terminated = dynamics.step(typed_keys(key), state, action)
    return state, dynamics.observe(state), reward, terminated
