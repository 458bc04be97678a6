"""Coordinates that never affect the task, and that a model may waste its rank on."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, get_args

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from vemodels._support.seeds import stream
from vemodels.data.spaces import as_chosen
from vemodels.environments.collection import collect
from vemodels.environments.task import Task
from vemodels.errors import InputError, check_choice, check_count, check_type

MAX_DISTRACTORS = 1_000
KEYS = "distractors", "distractor_kind", "mixed"
Kind = Literal["rotation", "nonlinear", "noise", "coupled"]
_COUPLING, _SCALING_STEPS = 0.4, 2_000


def with_distractors(
    env: Any, distractors: int = 0, *, distractor_kind: Kind = "rotation", mixed: bool = False
) -> Any:
    """Append `distractors` irrelevant coordinates to each observation, as in
    [Voelcker et al. (2022)](https://arxiv.org/abs/2204.01464). They start standard normal.

    Args:
        env: `Dynamics`, or a Gymnasium environment with Box observations.
        distractor_kind: with a fixed random rotation R, a step takes them from d to R d
            ("rotation"), to √2 sin(R d) ("nonlinear", which is chaotic), or to a fresh draw
            ("noise"). None of them decays. "coupled" takes them to √2 sin(R d + 0.4 B a + 0.4 C s),
            where B and C are fixed random matrices, a is the action and s is the task's own
            observation, both standardised. The scales come from 2,000 random steps of `env`.
        mixed: whether to apply another fixed rotation to the whole observation, so that every
            coordinate holds some of the task and some of the distractors. With coupled
            distractors, the task's coordinates are standardised first.

    Returns:
        `Dynamics` if the task has them, and otherwise a wrapper.

    Examples:
        >>> from vemodels.environments import Inventory, with_distractors
        >>> with_distractors(Inventory(), 10).observation_space.shape  # The task has 5 of its own.
        (15,)
    """
    check_count("distractors", distractors, least=0, most=MAX_DISTRACTORS)
    check_choice("distractor_kind", distractor_kind, get_args(Kind))
    check_type("mixed", mixed, bool, "true or false")
    task = Task.of(env)
    if not (distractors or mixed):
        return task.dynamics or task.env
    if task.dynamics and not task.mdp:
        return _compiled(task.dynamics, distractors, distractor_kind, mixed)
    space = getattr(task.env, "observation_space", None)
    if not (isinstance(task.env, gymnasium.Env) and isinstance(space, Box)):
        raise InputError(f"Distractors need one environment with Box observations, not {space}.")
    extra = _Distractors(task.env, space.low.size, distractors, distractor_kind, mixed)
    return _Distracted(task.env, extra)


class _Coupling:
    """How the task's observation and action push coupled distractors."""

    def __init__(self, env: Any, count: int) -> None:
        data = collect(Task.of(env), _SCALING_STEPS)
        self.spaces = data.spaces
        self.origin, self.unit = _origin_and_unit(data.states)
        actions = data.actions if data.bounds else np.eye(data.num_actions)
        self._action_origin, self._action_unit = _origin_and_unit(actions)
        rng = stream(0, "coupling")
        self._from_action, self._from_state = (
            (rng.normal(size=(count, size)) * _COUPLING / size**0.5).astype(np.float32)
            for size in (data.num_actions, len(self.unit))
        )

    def push(self, own: Any, action: Any) -> Any:
        """0.4 B a + 0.4 C s, for an index that counts from 0 or a continuous action [A]."""
        if not self.spaces.bounds:
            action = (action == np.arange(self.spaces.actions)).astype(np.float32)
        action = (action - self._action_origin) / self._action_unit
        return self._from_action @ action + self._from_state @ ((own - self.origin) / self.unit)


def _origin_and_unit(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    origin, deviation = rows.mean(0, float), rows.std(0, float)
    return origin.astype(np.float32), np.where(deviation > 1e-6, deviation, 1).astype(np.float32)


class _Distractors:
    """The distractors' dynamics, for a task of `size` coordinates. `xp` is numpy or jax.numpy."""

    def __init__(self, task: Any, size: int, count: int, kind: Kind, mixed: bool) -> None:
        self.size, self.count, self.kind, self.mixed = size, count, kind, mixed
        self.coupling = _Coupling(task, count) if kind == "coupled" else None

    def step(self, xp: Any, now: Any, own: Any, action: Any, draw: Callable[[], Any]) -> Any:
        if self.kind == "noise":
            return draw()
        turned = _rotation(self.count, "distractors") @ now
        if self.coupling:
            turned = turned + self.coupling.push(own, action)
        return turned if self.kind == "rotation" else 2**0.5 * xp.sin(turned)

    def join(self, xp: Any, own: Any, extra: Any) -> Any:
        if self.mixed and self.coupling:
            own = (own - self.coupling.origin) / self.coupling.unit
        seen = xp.concatenate([own, extra])
        return _rotation(len(seen), "mixing") @ seen if self.mixed else seen

    def split(self, seen: Any) -> tuple[Any, Any]:
        seen = _rotation(len(seen), "mixing").T @ seen if self.mixed else seen
        own, extra = seen[: self.size], seen[self.size :]
        if self.mixed and self.coupling:
            own = own * self.coupling.unit + self.coupling.origin
        return own, extra


@cache
def _rotation(size: int, purpose: str) -> np.ndarray:
    left, _, right = np.linalg.svd(stream(0, purpose).normal(size=(size, size)))
    return (left @ right).astype(np.float32)


@cache  # Equal tasks then share compiled code.
def _compiled(task: Any, count: int, kind: Kind, mixed: bool) -> Any:
    import jax
    import jax.numpy as jnp

    extra = _Distractors(task, task.observation_size, count, kind, mixed)

    def draw(key: jax.Array) -> jax.Array:
        return jax.random.normal(jax.random.fold_in(key, 1), (extra.count,))

    def reset(start: Any, key: jax.Array) -> Any:
        return start(key), draw(key)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        own, reward, terminated = task.step(key, state[0], action)
        rest = extra.step(jnp, state[1], task.observe(state[0]), action, lambda: draw(key))
        return (own, rest), reward, terminated

    def state_of(seen: jax.Array) -> Any:
        own, rest = extra.split(seen)
        return task.state_of(own), rest

    return replace(
        task,
        reset=partial(reset, task.reset),
        spread_reset=task.spread_reset and partial(reset, task.spread_reset),
        step=step,
        observe=lambda state: extra.join(jnp, task.observe(state[0]), state[1]),
        reveal=task.reveal and (lambda state: jnp.concatenate([task.reveal(state[0]), state[1]])),
        state_of=task.state_of and state_of,
    )


class _Distracted(gymnasium.Wrapper):
    """The distractors have their own generator, so a seed gives the task the same episodes."""

    def __init__(self, env: gymnasium.Env, extra: _Distractors) -> None:
        super().__init__(env)
        self._extra, self._rng = extra, np.random.default_rng()
        self.observation_space = Box(-np.inf, np.inf, (extra.size + extra.count,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        own, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = stream(seed, "distractors' draws")
        self._now = self._draw()
        return self._seen(own), info

    def step(self, action: Any) -> Any:
        own, *rest = self.env.step(action)
        if coupling := self._extra.coupling:
            action = as_chosen(coupling.spaces, action)
        self._now = self._extra.step(np, self._now, self._own, action, self._draw)
        return self._seen(own), *rest

    def _draw(self) -> np.ndarray:
        return self._rng.standard_normal(self._extra.count, np.float32)

    def _seen(self, own: Any) -> np.ndarray:
        self._own = np.array(own, np.float32).ravel()
        return self._extra.join(np, self._own, self._now)
