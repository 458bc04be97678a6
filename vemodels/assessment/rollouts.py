"""Rolling out any kind of model along given actions.

Axes: B rollouts, H halves, R draws in each half. A random model has two independent halves, since
the product of their errors estimates the squared error of its mean without bias.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from vemodels._support import compiling, seeds
from vemodels.errors import InputError
from vemodels.interfaces import Prediction, World
from vemodels.models.latent.model import ModelFree
from vemodels.records.spaces import Spaces
from vemodels.records.transitions import Transitions
from vemodels.training.networks import action_inputs

_DRAWS = 4


class RolloutStep(NamedTuple):
    """What the model predicts for one step of each rollout.

    Attributes:
        rewards: the rewards, each times the probability that the episode has lasted, [B, H, R].
        survival: the probability that the episode lasts beyond this step, [B, H, R].
        states: the indices [B · H · R] or the vectors [B · H · R, Z] after the step.
    """

    rewards: np.ndarray
    survival: np.ndarray
    states: np.ndarray


class Simulator:
    """Rolls out a tabular model, a `World` or a `WorldModel` from the states of a log.

    Attributes:
        states: the model's own state at each step of the log, as any pytree.
        is_latent: whether those are encodings, and not the observations themselves.
        has_dynamics: false for `ModelFree`, whose state after a step is just its state before it
            together with the action.
        draws: (H, R).
    """

    def __init__(self, model: Any, data: Transitions, seed: int) -> None:
        world, rng = world_of(model), seeds.stream(seed, "rollouts")
        self.is_latent = isinstance(world, World) and world.has("encode")
        self.has_dynamics = not isinstance(model, ModelFree)
        self.states = world._of_observations("encode", data) if self.is_latent else data.states
        self._step: Callable[[Any, np.ndarray], Any]
        if not data.spaces.vectors:
            self._step = partial(_step_table, model, rng)
        elif not self.has_dynamics:
            self._step = partial(_append_action, data.spaces)
        elif isinstance(world, World):
            bare = replace(world, coverage=None)
            self._step = partial(_step_compiled, partial(_step_world, bare), rng)
        else:
            self._step = partial(_step_compiled, jax.jit(lambda *given: world.step(*given)), rng)
        members = world.members if isinstance(world, World) and self.has_dynamics else 1
        is_random = not data.spaces.vectors or self._is_random(data.actions)
        self.draws = (2, members * -(-_DRAWS // members)) if is_random else (1, members)

    def roll_out(self, firsts: np.ndarray, actions: Iterable[np.ndarray]) -> Iterator[RolloutStep]:
        """Start at the log's rows `firsts` [B], and take a batch of actions [B, ...] per step."""
        shape, copies = (len(firsts), *self.draws), int(np.prod(self.draws))
        states = jax.tree.map(lambda column: column[firsts.repeat(copies)], self.states)
        survival = np.ones(shape)
        for batch in actions:
            states, rewards, continuation = self._step(states, batch.repeat(copies, 0))
            rewards = survival * rewards.reshape(shape)
            survival = survival * continuation.reshape(shape)
            yield RolloutStep(rewards, survival, raveled(states) if self.is_latent else states)

    def _is_random(self, actions: np.ndarray) -> bool:
        twice = (jax.tree.leaves(self._step(self.states, actions)) for _ in range(2))
        return not all(map(partial(np.array_equal, equal_nan=True), *twice))


def world_of(model: Any) -> Any:
    world = getattr(model, "world", model)
    if hasattr(world, "reset") or not (hasattr(world, "step") or hasattr(world, "expect")):
        raise InputError(
            f"model must be a fitted model, a World or an MDP, not {type(model).__name__}."
        )
    return world


def raveled(states: Any) -> np.ndarray:
    """A batch of pytrees as vectors."""
    return np.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(states)], dtype="f")


def _step_table(model: Any, rng: np.random.Generator, states: Any, actions: Any) -> Any:
    pairs = actions, states
    return model.sample(*pairs, rng), model.rewards[pairs], model.continuation[pairs]


def _append_action(spaces: Spaces, states: np.ndarray, actions: Any) -> Any:
    inputs = np.asarray(action_inputs(spaces, actions))
    return np.hstack([states, inputs]), np.zeros(len(states)), np.ones(len(states))


def _step_compiled(step: Any, rng: np.random.Generator, states: Any, actions: np.ndarray) -> Any:
    with compiling.float32():
        key = jax.random.key(int(rng.integers(2**31)))
        return Prediction(*jax.device_get(step(key, states, actions)))


_step_world = compiling.jit(lambda world, *given: world.step(*given))
