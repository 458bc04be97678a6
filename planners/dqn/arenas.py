"""The real or imagined task in which DQN acts, and the model that it learns from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from vemodels.data.spaces import Spaces
from vemodels.environments.dynamics import Dynamics
from vemodels.errors import InputError
from vemodels.interfaces import Prediction, World, static
from vemodels.planners.worlds import as_world, with_vector_states

_IMAGINED_STEPS = 100


@jax.tree_util.register_static
@dataclass(frozen=True)
class RealTask:
    dynamics: Dynamics


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ImaginedTask:
    """Short episodes in a model, from logged `states` [N, D]. A refit needs no recompiling."""

    model: World
    states: Any
    discount: float = static()

    @property
    def dynamics(self) -> Dynamics:
        members = self.model.members

        def reset(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            row, member = jax.random.randint(key, (2,), 0, jnp.array([len(self.states), members]))
            return jnp.asarray(self.states)[row], member

        def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
            (seen, member), (for_model, for_end) = state, jax.random.split(key)
            rows = jnp.tile(seen, (members, 1)), jnp.full(members, action)
            after, reward, continues = (each[member] for each in self.model.step(for_model, *rows))
            return (after, member), reward, jax.random.uniform(for_end) >= continues

        return Dynamics(
            reset=reset,
            step=step,
            observe=lambda state: state[0],
            num_actions=self.model.spaces.actions,
            step_limit=_IMAGINED_STEPS,
            discount=self.discount,
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Predicted(World):
    """A model's `predictor`. Compiled code is shared only between those with the same `call`."""

    predictor: Partial
    call: object = static()

    def step(self, key: jax.Array, states: jax.Array, actions: jax.Array) -> Prediction:
        next_states, rewards = self.predictor(states, actions)
        return Prediction(next_states, rewards, jnp.ones(len(states)))


def worlds_of(models: Sequence[Any], spaces: Spaces) -> list[World | None]:
    """Each model as a `World` whose states are vectors, for a task with these `spaces`."""
    this_call = object()  # A user's predictor may read its object, which can change between calls.

    def world_of(model: Any) -> World:
        sizes = {"state_size": spaces.observations, "num_actions": spaces.actions}
        if "predictor" in dir(model):
            for name, size in sizes.items():
                if getattr(model, name, size) != size:
                    raise InputError(
                        f"The model's {name} is {getattr(model, name)} and the environment's is "
                        f"{size}; fit the model on this environment's transitions."
                    )
            predictor = model.predictor
            is_pure = any(isinstance(each, World) for each in getattr(predictor, "args", ()))
            call = None if is_pure else this_call
            return _Predicted(spaces=spaces, predictor=predictor, call=call)
        if not isinstance(model, World | Dynamics) and "world" not in dir(model):
            raise InputError(
                "model must be a fitted model, a World, Dynamics or None, not "
                f"{type(model).__name__}."
            )
        world = as_world(model)
        world.spaces.check_same(spaces, "model")
        if world.spaces.has_images:
            raise InputError("DQN cannot give images to a model. Choose another planner.")
        return with_vector_states(world)

    return [None if model is None else world_of(model) for model in models]


def unlogged_actions(models: Sequence[Any]) -> tuple[int, ...]:
    """The actions that are in none of the logs to which these models were fitted."""
    try:
        worlds = [as_world(model) for model in models]
    except InputError:  # The model has only a predictor, so nothing is known of its log.
        return ()
    logged = [world.coverage.actions.ravel() for world in worlds if world.coverage]
    if len(logged) < len(worlds):
        return ()
    return tuple(np.setdiff1d(range(worlds[0].spaces.actions), np.concatenate(logged)).tolist())
