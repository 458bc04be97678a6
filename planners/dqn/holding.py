"""Decisions: an action that is held for H steps, or until its episode ends.

Where one step hardly changes the value, the gaps between actions are lost in a network's error.
Axes: T decisions, C copies of the task, H steps, D observation coordinates.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vemodels.environments.dynamics import Dynamics
from vemodels.environments.rollout import Experience
from vemodels.interfaces import World
from vemodels.planners.dqn.q_learning import Batch


class Decisions(NamedTuple):
    """Decisions [T, C, ...]. `rewards` [T, C, H] has each step's reward, and 0 past `lengths`."""

    observations: Any
    actions: Any
    next_observations: Any
    rewards: Any
    lengths: Any
    terminated: Any
    ended: Any


def held(task: Dynamics, hold: int) -> Dynamics:
    """A task whose every step is one decision in `task`. `decisions_of` unpacks its steps."""

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Any, jax.Array]:
        def one(now: tuple[Any, ...], key: jax.Array) -> tuple[tuple[Any, ...], jax.Array]:
            own, age, terminated = now
            is_over = terminated | (age >= task.step_limit)
            own, reward, terminated = task.step(key, own, action)
            after = own, age + 1, jnp.asarray(terminated, bool)
            kept = jax.tree.map(lambda old, new: jnp.where(is_over, old, new), now, after)
            return kept, jnp.where(is_over, 0, reward).astype(np.float32)

        keys = jax.random.split(key, hold) if hold > 1 else key[None]
        (own, age, terminated), rewards = jax.lax.scan(one, (*state, np.False_), keys)
        ended = terminated | (age >= task.step_limit)
        return (own, age), (rewards, age - state[1], terminated), ended

    return replace(
        task,
        reset=lambda key: (task.reset(key), jnp.int32(0)),
        step=step,
        observe=lambda state: task.observe(state[0]),
    )


def decisions_of(seen: Experience) -> Decisions:
    observations, actions, (rewards, lengths, terminated), after, ended, _ = seen
    return Decisions(observations, actions, after, rewards, lengths, terminated, ended)


def as_batch(
    decisions: Decisions, world: World | None, key: jax.Array, discount: float, as_one_step: bool
) -> Batch:
    """One transition for each decision. A model replaces the states, rewards and next states."""
    states, actions, after, rewards, lengths, terminated, _ = (
        jax.lax.collapse(column, 0, 2) for column in decisions
    )
    steps = jnp.arange(rewards.shape[1])
    if world is not None:

        def one(states: jax.Array, given: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
            step, is_taken = given
            after, rewards, _ = world.step(jax.random.fold_in(key, step), states, actions)
            return jnp.where(is_taken[:, None], after, states), jnp.where(is_taken, rewards, 0)

        states = world.encode(states)
        after, by_step = jax.lax.scan(one, states, (steps, steps[:, None] < lengths))
        rewards = by_step.T
    paid = rewards.mean(1) if as_one_step else (rewards * discount**steps).sum(1)
    onward = discount if as_one_step else discount**lengths
    return Batch(states, actions, paid, jnp.where(terminated, 0.0, onward), after)
