"""A task that shows each observation together with what a memory keeps."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

from vemodels._support import compiling
from vemodels.data.spaces import Spaces, as_chosen, check_flattenable
from vemodels.data.transitions import check_table_size
from vemodels.environments.dynamics import Dynamics
from vemodels.environments.gym.spaces import time_limit
from vemodels.environments.rollout import Stepper
from vemodels.environments.task import Task, open_task
from vemodels.errors import InputError
from vemodels.memories.kinds import as_candidate
from vemodels.memories.wrapper import MemoryWrapper


def with_memory(env: Any, memory: Any) -> tuple[Any, MemoryWrapper]:
    """A task whose observations are its own together with what a memory keeps.

    `env` is anything that `as_task` takes, and `memory` is a `Memory`, `Frames`, `LastAction` or
    your own `CandidateMemory`. This returns the new task, and the `MemoryWrapper` whose `attach`
    makes a policy for it act in `env`.
    """
    task = open_task(env)
    check_flattenable(task.spaces)
    wrapper = MemoryWrapper(as_candidate(memory, task.spaces), task.spaces.flattened())
    if task.dynamics:
        return open_task(_compiled(task.dynamics, wrapper), task.discount).source, wrapper
    if not isinstance(task.env, gymnasium.Env):
        raise InputError("A memory wraps a single environment, not a vector of them.")
    return open_task(_EnvWithMemory(task, wrapper), task.discount).source, wrapper


def _compiled(task: Dynamics, wrapper: MemoryWrapper) -> Dynamics:
    memory, spaces = wrapper.memory, wrapper.spaces

    def reset(start: Any, key: jax.Array) -> Any:
        state = start(key)
        return state, memory.first(spaces, task.observe(state))

    def step(key: jax.Array, both: Any, action: jax.Array) -> Any:
        (state, kept), (for_task, for_memory) = both, jax.random.split(key)
        kept = memory.next(spaces, kept, task.observe(state), action, for_memory)
        state, reward, terminated = task.step(for_task, state, action)
        return (state, kept), reward, terminated

    return replace(
        task,
        reset=partial(reset, task.reset),
        step=step,
        observe=lambda both: wrapper.state(task.observe(both[0]), both[1]),
        spread_reset=task.spread_reset and partial(reset, task.spread_reset),
        reveal=None,
        state_of=None,
    )


class _EnvWithMemory(gymnasium.Wrapper):
    def __init__(self, task: Task, wrapper: MemoryWrapper) -> None:
        env, spaces = task.env, wrapper.spaces
        if task.mdp and not time_limit(env):
            env = gymnasium.wrappers.TimeLimit(env, task.step_limit)
        super().__init__(env)
        self._memory, self._spaces = compiling.as_argument(wrapper.memory), spaces
        self._encode = Stepper(env, flat=True, columns=spaces.columns).encode
        if spaces.vectors:
            kept = wrapper.memory.first(spaces, jax.numpy.zeros(spaces.observations))
            self.observation_space = Box(-np.inf, np.inf, (spaces.observations + len(kept),))
        else:
            sizes = [spaces.observations, *wrapper.memory.sizes(spaces)]
            check_table_size(prod(sizes), spaces.actions)
            self.observation_space = MultiDiscrete(sizes)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._seen = self._encode(observation)
        with compiling.float32():
            self._kept = _first(self._memory, self._spaces, self._seen)
        return self._shown(), info

    def step(self, action: Any) -> Any:
        observation, *outcome = self.env.step(action)
        own = as_chosen(self._spaces, action)
        noise = int(self.np_random.integers(2**31))
        with compiling.float32():
            self._kept = _next(self._memory, self._spaces, self._kept, self._seen, own, noise)
        self._seen = self._encode(observation)
        return self._shown(), *outcome

    def _shown(self) -> np.ndarray:
        shown = np.ravel(self._seen), np.asarray(self._kept)
        return np.concatenate(shown, dtype=self.observation_space.dtype)


@partial(jax.jit, static_argnums=1)
def _first(memory: Any, spaces: Spaces, observation: Any) -> jax.Array:
    return memory().first(spaces, observation)


@partial(jax.jit, static_argnums=1)
def _next(memory: Any, spaces: Spaces, kept: Any, seen: Any, action: Any, noise: int) -> jax.Array:
    return memory().next(spaces, kept, seen, action, jax.random.key(noise))
