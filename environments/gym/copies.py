"""Copies of an environment that behave as it does."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.utils import EzPickle
from gymnasium.wrappers import TimeLimit

from vemodels.environments.gym.spaces import from_factory, layers, time_limit, time_limits
from vemodels.environments.rollout import Copies, Stepper
from vemodels.errors import InputError

_STEPS_COMPARED = 30
_Memo = dict[int, Any]  # What `deepcopy` puts in place of the objects with these ids.


def copies_of(env: Env, count: int, opened: ExitStack | None = None) -> list[Env]:
    """Copy `env` by the first method whose copy behaves the same. This resets and steps `env`.

    `opened` closes what a factory makes. A deep copy opens nothing, and may hold a handle of `env`.
    """
    cause = "its copies step differently, as when it holds a closure"
    for memos in _ways_to_copy(env, count + 1, opened):
        try:
            spare, *copies = (_copy(env, memo) for memo in memos)
        except TypeError as error:
            cause = str(error)
            continue
        seen, again = _trace(env, 0), _trace(env, 0)
        _trace(env, 1)  # A copy that still reads the original now reads something else.
        # The copies of an environment that ignores its seed cannot be checked.
        if not np.array_equal(seen, again) or np.array_equal(seen, _trace(spare, 0)):
            return copies
    raise InputError(
        f"The environment cannot be copied: {cause}. Give a factory instead: a function that "
        "makes a new one each time."
    )


def with_time_limit(env: Env, steps: int, opened: ExitStack | None = None) -> Env:
    """The environment with its time limit raised or lowered. `env` keeps its own."""
    if steps == time_limit(env):
        return env
    (env,) = copies_of(env, 1, opened)
    for layer in time_limits(env):
        layer._max_episode_steps = steps
    return env if time_limit(env) else TimeLimit(env, steps)


def _ways_to_copy(env: Env, count: int, opened: ExitStack | None) -> Iterator[Iterable[_Memo]]:
    """A factory is called here, so that its own error is not taken for a failure to copy."""
    if isinstance(env.unwrapped, EzPickle):
        yield (_by_attributes(env.unwrapped) for _ in range(count))
    yield ({} for _ in range(count))
    for layer in layers(env):
        if remake := vars(layer).get("_factory"):
            yield [{id(layer): from_factory(remake, opened)} for _ in range(count)]


def _by_attributes(core: Env) -> _Memo:
    """MuJoCo's environments would copy themselves from their constructor's arguments alone."""
    memo: _Memo = {id(core): (copy := object.__new__(type(core)))}
    vars(copy).update(deepcopy(vars(core), memo))
    return memo


def _copy(env: Env, memo: _Memo) -> Env:
    copy = deepcopy(env, memo)
    for theirs, ours in zip(time_limits(env), time_limits(copy), strict=True):
        ours._max_episode_steps = theirs._max_episode_steps
    return copy


def _trace(env: Env, seed: int) -> np.ndarray:
    copies, rng = Copies([Stepper(env, vectors=True, masked=True)]), np.random.default_rng(seed)
    copies.reset([seed])
    steps = copies.run(lambda _: copies.probes(rng), [[seed]] * _STEPS_COMPARED)
    flat, rows = copies.spaces.flatten, (step[:6] for _, step in steps)
    return np.nan_to_num([np.hstack([flat(s), a, r, flat(n), *ends]) for s, a, r, n, *ends in rows])
