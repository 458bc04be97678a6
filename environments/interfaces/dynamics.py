"""Tasks with vector observations, as pure JAX functions that compiled loops can step.

Axes: T steps, C copies of the task, D observation coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from vemodels.data.spaces import Spaces
from vemodels.errors import check_count, check_discount

State = Any
"""Any array or pytree of arrays. Only the task's own functions look inside it."""


@dataclass(frozen=True, kw_only=True)
class Dynamics:
    """One copy of a task with discrete actions. Callers `vmap` the functions.

    Attributes:
        reset: key → state.
        step: (key, state, action) → (next state, reward, whether the episode terminated).
        observe: state → observation [D].
        num_actions: the number of actions, which count from 0.
        step_limit: the number of steps after which an episode is truncated.
        discount: γ.
        spread_reset: key → a state from anywhere that an agent may go, if the task has one.
        reveal: state → a vector that hides nothing, if the observation hides something.
        state_of: observation → state, if nothing is hidden. The task is then its own true model.
    """

    reset: Callable[[jax.Array], State]
    step: Callable[[jax.Array, State, jax.Array], tuple[State, jax.Array, jax.Array]]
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


class Experience(NamedTuple):
    """Steps [T, C, ...]. A step that ends an episode keeps its own next observation."""

    observations: jax.Array
    actions: jax.Array
    rewards: jax.Array
    next_observations: jax.Array
    terminated: jax.Array
    truncated: jax.Array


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
    noise: Any,
    keys: jax.Array,
    carry: Any = (),
    blank: Any = (),
) -> tuple[tuple[Episodes, Any], tuple[Experience, Any]]:
    """The one compiled loop: T steps of every copy, with a new episode wherever one ends.

    Args:
        act: (carry, observations [C, D], one step's `noise`) → (carry, actions [C]).
        noise: the agent's random numbers, [T, C, ...].
        keys: raw keys for the steps and for the resets, [2, T, C, 2].
        carry: what the agent remembers now, [C, ...].
        blank: the carry with which an episode begins.

    Returns:
        The episodes and the carry to continue from; the steps, and the carry after each action.
    """
    step_keys, reset_keys = typed_keys(keys)
    # One draw costs more than a whole step, so every start that may be needed is drawn at once.
    starts = jax.vmap(jax.vmap(dynamics.reset))(reset_keys)

    def step(now: tuple[Episodes, Any], drawn: tuple[Any, ...]) -> tuple[Any, Any]:
        (episodes, carry), (noise, keys, starts) = now, drawn
        carry, actions = act(carry, jax.vmap(dynamics.observe)(episodes.states), noise)
        episodes, seen = jax.vmap(partial(_advance, dynamics))(episodes, actions, keys, starts)
        forget = partial(jax.vmap(jnp.where), seen.terminated | seen.truncated)
        return (episodes, jax.tree.map(forget, blank, carry)), (seen, carry)

    return jax.lax.scan(step, (episodes, carry), (noise, step_keys, starts))


def _advance(
    dynamics: Dynamics, episode: Episodes, action: jax.Array, key: jax.Array, start: State
) -> tuple[Episodes, Experience]:
    """One step of one copy. If it ends the episode, the next begins at once, from `start`."""
    observation = dynamics.observe(episode.states)
    state, reward, terminated = dynamics.step(key, episode.states, action)
    terminated = jnp.asarray(terminated, bool)
    truncated = episode.ages + 1 >= dynamics.step_limit
    episode = jax.tree.map(
        partial(jnp.where, terminated | truncated),
        Episodes(start, jnp.int32(0)),
        Episodes(state, episode.ages + 1),
    )
    seen = dynamics.observe(state)
    return episode, Experience(observation, action, reward, seen, terminated, truncated)


@partial(jax.jit, static_argnames="dynamics")
def replay_actions(
    dynamics: Dynamics, episodes: Episodes, actions: jax.Array, keys: jax.Array
) -> Experience:
    """The steps that `actions` [T, C] lead to."""
    return unroll(dynamics, episodes, lambda _, __, action: ((), action), actions, keys)[1][0]
