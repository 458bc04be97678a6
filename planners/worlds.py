"""A planner's model as a `World` whose states are vectors, and whose rewards agree with the log."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from vemodels._support import compiling, seeds
from vemodels.data.coverage import Coverage, checksum_of
from vemodels.data.transitions import Transitions
from vemodels.environments.dynamics import Dynamics
from vemodels.environments.task import Task
from vemodels.errors import InputError, check_count, check_type
from vemodels.interfaces import Prediction, Recurrence, World, static
from vemodels.models.neural.world import NeuralWorld
from vemodels.storage import archive
from vemodels.storage.archive import Format

SIZE_LIMITS = {"hold": 100, "draws": 256, "width": 2048, "depth": 100, "rounds": 100}
SIZE_LIMITS |= {"samples": 4096, "simulations": 4096, "particles": 4096}
_CHECKED_ROWS, _CHECKED_DRAWS = 2048, 16


def check_size(name: str, count: int) -> int:
    """Refuse a size that would exhaust the memory, whether it was typed or read from a file."""
    return check_count(name, count, most=SIZE_LIMITS[name])


def as_world(model: Any, data: Transitions | None = None) -> World:
    """A fitted model or a task's true `Dynamics` as a `World`, with the spaces of `data`."""
    check_type("data", data, Transitions | None, "Transitions")
    if data is not None and not data.spaces.vectors:
        raise InputError("data must be Transitions whose states are vectors.")
    world = getattr(model, "world", model) if not isinstance(model, gymnasium.Env) else model
    if isinstance(model, Dynamics | gymnasium.Env | Task):
        dynamics = Task.of(model).dynamics
        if not (dynamics and dynamics.state_of):
            raise InputError(
                "To serve as its own model, a task needs Dynamics with state_of. Fit a model to "
                "its transitions instead."
            )
        discount = (data or dynamics).discount
        world = _TrueWorld(spaces=dynamics.spaces, discount=discount, dynamics=dynamics)
    elif not isinstance(world, World):
        raise InputError(
            "This planner needs a fitted model, a World or Dynamics, not a "
            f"{type(model).__name__}. For a table, use value_iteration."
        )
    if data is not None:
        world.spaces.check_same(data.spaces, "model")
        # A reward function was given on purpose, so the log then gives only states and actions.
        if not (isinstance(world, NeuralWorld) and world.reward):
            _check_rewards(world, data, is_bare=world is model)
    return world.multiplied_out() if isinstance(world, NeuralWorld) else world


def with_logged_states(world: World, data: Transitions | None, seed: int) -> tuple[World, Coverage]:
    """The model with vectors as its states and no `coverage`, and the coverage to plan from.

    `data` replaces what the model kept of its own log. The coverage is kept separate because its
    shapes depend on the log, and compiled code should not.
    """
    coverage = (world if data is None else world.covering(data, seed=seed)).coverage
    if coverage is None or not len(jax.tree.leaves(coverage.states)[0]):
        raise InputError(
            "This model holds no logged states to plan from. Give data, as from collect(), or "
            "refit the model with kept_states above 0."
        )
    world, states = replace(world, coverage=None), coverage.states
    if isinstance(states, np.ndarray) and states.ndim == 2 and states.dtype.kind == "f":
        return world, coverage
    with compiling.float32():
        return flattened(world), coverage._replace(states=np.asarray(_ravel(states)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _TrueWorld(World):
    dynamics: Dynamics = static()

    def step(self, key: jax.Array, states: jax.Array, actions: jax.Array) -> Prediction:
        task: Any = self.dynamics
        keys = jax.random.split(key, len(states))
        after, rewards, ended = jax.vmap(task.step)(keys, jax.vmap(task.state_of)(states), actions)
        continuation = 1 - jnp.asarray(ended, np.float32)
        return Prediction(jax.vmap(task.observe)(after), rewards.astype(np.float32), continuation)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WrappedWorld(World):
    """A model that is built on another, and has its ensemble and its memory."""

    model: World

    @property
    def members(self) -> int:
        return self.model.members

    @property
    def recurrence(self) -> Recurrence | None:
        return self.model.recurrence


class _FlatWorld(WrappedWorld):
    """A model whose states are pytrees, with each state laid out as one vector."""

    def encode(self, observations: Any) -> jax.Array:
        return _ravel(self.model.encode(observations))

    def step(self, key: jax.Array, states: jax.Array, actions: jax.Array) -> Prediction:
        blank = jax.tree.map(lambda x: x[None], self.spaces.blank())
        flat, unravel = ravel_pytree(jax.tree.map(lambda x: x[0], self.model.encode(blank)))
        after, *rest = self.model.step(key, jax.vmap(unravel)(states.astype(flat.dtype)), actions)
        return Prediction(_ravel(after), *rest)


def flattened(world: World) -> World:
    return _FlatWorld(spaces=world.spaces, discount=world.discount, model=world)


def _ravel(states: Any) -> jax.Array:
    return jax.vmap(lambda state: ravel_pytree(state)[0])(states).astype(np.float32)


def _check_rewards(world: World, data: Transitions, is_bare: bool) -> None:
    """Refuse a log whose rewards contradict the model's.

    A fitted model's errors on its own log are no contradiction. A `World` that `is_bare` may have
    been written or wrapped by hand, so even its own log must span its rewards.
    """
    own = world.coverage
    is_other = own is not None and own.checksum != checksum_of(data)
    if not (is_other or is_bare):
        return
    rows = np.linspace(0, len(data) - 1, _CHECKED_ROWS).astype(int)
    sample, states = data[rows], world._states_at(data, rows)
    with compiling.float32():
        keys = jax.random.split(seeds.key(0, "reward check"), _CHECKED_DRAWS)
        found = _mean_rewards(replace(world, coverage=None), keys, states, sample.actions)
    predicted, logged = np.asarray(found, float), sample.rewards
    if own and is_other:
        allowed = max(logged.std() / 2, _size(own.reward_range) / 20)
        contradicts = _systematic_error(predicted, logged) > allowed
    else:
        contradicts = _are_beyond(predicted, np.quantile(data.rewards, [0, 1])).mean() > 0.05
    if contradicts:
        raise InputError(
            f"The log's rewards contradict the model's. The log pays from {logged.min():.3g} to "
            f"{logged.max():.3g}, and for the same steps the model predicts from "
            f"{predicted.min():.3g} to {predicted.max():.3g}. A planner follows the model's "
            "rewards. To change them, use model.with_reward(function), or refit it to this log."
        )


def widened(coverage: Coverage, rewards: np.ndarray) -> Coverage:
    """The coverage, with room for a model's predicted `rewards` if they go far beyond it."""
    if not _are_beyond(rewards, coverage.reward_range).any():
        return coverage
    ends = np.array([rewards.min(), rewards.max(), *coverage.reward_range], np.float32)
    return coverage._replace(rewards=np.tile([ends.min(), ends.max()], (2, 1)))


def _systematic_error(predicted: np.ndarray, logged: np.ndarray) -> float:
    """The root mean square of the error that a line in `predicted` explains, which noise is not."""
    centred, errors = predicted - predicted.mean(), logged - predicted
    return np.hypot(errors.mean(), (centred * errors).mean() / (centred.std() or 1))


def _are_beyond(rewards: np.ndarray, span: np.ndarray) -> np.ndarray:
    return np.abs(rewards - rewards.clip(*span)) > _size(span) / 2


def _size(span: np.ndarray) -> float:
    return float(np.ptp(span) or abs(span[0]) or 1)


@compiling.jit
def _mean_rewards(world: World, keys: jax.Array, states: Any, actions: Any) -> jax.Array:
    return jax.vmap(lambda key: world.step(key, states, actions)[1])(keys).mean(0)


FORMAT = Format(
    _FlatWorld,
    1,
    lambda world: archive.nest(world.model, "inner"),
    lambda contents: flattened(archive.unnest(contents, "inner")),
)
