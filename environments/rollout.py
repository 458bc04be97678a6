"""The one loop that steps a task on the host. Its compiled twin is `unroll` in `dynamics.py`.

    copies = task.copies()
    copies.reset([seed])
    for copy, step in copies.run(actor): ...

An observation becomes what a policy sees, and a discrete action counts from 0. An episode that
ends is followed by the next at once, so every step is a transition. Axes: T steps, C copies.
"""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, repeat
from math import inf
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from vemodels.data.columns import Columns, origins_of
from vemodels.data.masks import Mask, or_random, read_mask
from vemodels.data.spaces import Spaces, check_flattenable
from vemodels.environments.gym.spaces import layers, name_of, single_spaces, spaces_of
from vemodels.errors import InputError, is_users_own, warn

_STEPS_WATCHED = 20
_KEY, _METHOD = "action_mask", "action_masks"
_RESET = "reset must take seed= and options=, and return (observation, info)"
_STEP = "step must return (observation, reward, terminated, truncated, info)"
_OLD_GYM = "If it is for the old Gym, wrap it in shimmy.GymV21CompatibilityV0(env=env)."

Actor = Callable[["Copies"], Any]
"""Each copy's action, from the copies' `observations`, `masks`, `begins` and `previous`."""


class Step(NamedTuple):
    """One transition. A step that ends an episode keeps its own next observation and mask."""

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    mask: Mask = None
    next_mask: Mask = None

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


class Experience(NamedTuple):
    """Many transitions, as arrays [T, C, ...]."""

    observations: Any
    actions: Any
    rewards: Any
    next_observations: Any
    terminated: Any
    truncated: Any

    @property
    def ended(self) -> Any:
        return self.terminated | self.truncated


class Stepper:
    """One environment, and the episode under way in it.

    It holds the `observation` as a policy sees it and as it was `shown`, the `mask` of the actions
    that are allowed now, and the episode's `age` in steps.
    """

    def __init__(
        self,
        env: Any,
        *,
        vectors: bool = False,  # Give finite observations as one-hot vectors.
        flat: bool = False,  # Give small images as vectors too, and refuse large ones.
        limit: float = inf,  # Truncate an episode after this many steps.
        columns: Columns = (),  # Their origins are subtracted before rounding to float32.
        masked: bool = False,  # Read the task's action masks.
    ) -> None:
        self.env, self.limit, self.spaces = env, limit, spaces_of(env, vectors=vectors)
        if flat:
            check_flattenable(self.spaces)
            self.spaces = self.spaces.flattened()
        self.origins = origins_of(columns)
        if self.origins is not None:
            self.spaces = self.spaces._replace(columns=columns)
        self._observations, self._actions = single_spaces(env)
        self._has_images = self.spaces.has_images
        is_box = isinstance(self._observations, gymnasium.spaces.Box)
        self._flattens = self.spaces.vectors and not (is_box or self._has_images)
        self.masks = _MaskReader(env, self.spaces, masked)
        self._steps, self._randomness = 0, _global_randomness()

    def reset(self, seed: int | None = None) -> None:
        self.shown, info = _checked_reset(self.env, seed)
        self.observation, self.mask, self.age = self.encode(self.shown), self.masks.of_one(info), 0

    def step(self, action: Any, next_seed: int | None = None) -> Step:
        """One step. If it ends the episode, the next begins from `next_seed`."""
        returned = _checked_step(self.env, self.decode(action))
        self.shown, reward, terminated, truncated, info = returned
        after, mask = self.encode(self.shown), self.mask
        self.mask = self.masks.of_one(info, terminated=terminated, truncated=truncated)
        self._steps += 1
        if self._steps == _STEPS_WATCHED and _global_randomness() != self._randomness:
            warn(
                f"{name_of(self.env)} draws from the global numpy.random or random, so one seed "
                "may not give one result. Draw from self.np_random instead."
            )
        before, self.observation, self.age = self.observation, after, self.age + 1
        truncated = truncated or self.age >= self.limit
        step = Step(before, action, reward, after, terminated, truncated, mask, self.mask)
        if terminated or truncated:
            self.reset(next_seed)
        return step

    def encode(self, observation: Any) -> Any:
        if self._flattens:
            observation = gymnasium.spaces.flatten(self._observations, observation)
        try:
            if self.origins is not None and np.size(observation) == len(self.origins):
                observation = np.ravel(observation) - self.origins
            seen = self.spaces.encode(observation)
            if self._has_images or not self.spaces.vectors or len(seen) == self.spaces.observations:
                return seen
        except TypeError:
            pass
        raise InputError(
            f"{name_of(self.env)} gave the observation {observation!r:.80}, which does not fit its "
            "observation_space. Make them agree."
        )

    def decode(self, action: Any) -> Any:
        action, space = self.spaces.decode(action), self._actions
        if isinstance(action, int):
            return action
        action = action if space.dtype.kind == "f" else np.rint(action)
        return action.reshape(space.shape).astype(space.dtype)


class Copies:
    """Copies of a task that step together, each in a stepper of its own."""

    def __init__(self, steppers: Sequence[Stepper]) -> None:
        self.steppers, self.spaces, self.count = steppers, steppers[0].spaces, len(steppers)
        self._last: list[Any] = []

    @property
    def observations(self) -> Sequence[Any]:
        return [stepper.observation for stepper in self.steppers]

    @property
    def masks(self) -> list[Mask]:
        return [stepper.mask for stepper in self.steppers]

    @property
    def begins(self) -> list[bool]:
        """Whether each copy's observation is the first of an episode."""
        return [not stepper.age for stepper in self.steppers]

    @property
    def previous(self) -> list[tuple[Any, Any]]:
        """Each copy's last reward and action in `run`. Both are 0 as an episode begins."""
        lasts = (
            (0, 0) if begins else (self._last[copy].reward, self._last[copy].action)
            for copy, begins in enumerate(self.begins)
        )
        return [(np.float32(reward), self.spaces.as_action(action)) for reward, action in lasts]

    def shown(self, copy: int) -> Any:
        return self.steppers[copy].shown

    def allowed(self, actions: Iterable[Any], rng: np.random.Generator) -> list[Any]:
        """Each copy's action, or a random allowed one in place of one that is forbidden."""
        return list(map(or_random, actions, self.masks, repeat(rng)))

    def probes(self, rng: np.random.Generator) -> Any:
        """A random action for each copy. Continuous ones are normal, so they need no bounds."""
        if self.spaces.bounds:
            return rng.normal(size=(self.count, self.spaces.actions))
        return self.allowed(rng.choice(self.spaces.actions, self.count), rng)

    def reset(self, seeds: Iterable[int | None]) -> None:
        for stepper, seed in zip(self.steppers, seeds, strict=True):
            stepper.reset(seed)

    def step(self, actions: Any, next_seeds: Iterable[int | None] = ()) -> list[Any]:
        """A `Step` for each copy, or None for one whose step only began its next episode."""
        return list(map(Stepper.step, self.steppers, actions, next_seeds or repeat(None)))

    def run(self, actor: Actor, seeds: Iterable[Any] = repeat(())) -> Iterator[tuple[int, Step]]:
        """Act, and yield each step with the number of its copy.

        `seeds` holds, for each step, the seed [C] of any episode that follows it. By default each
        environment goes on with its own generator, and the steps never end.
        """
        for next_seeds in seeds:
            self._last = self.step(actor(self), next_seeds)
            for copy, step in enumerate(self._last):
                if step:
                    yield copy, step

    def unroll(self, actor: Actor, seeds: np.ndarray) -> Experience:
        """The steps of `run` for `seeds` [T, C], in the form that the compiled loop gives."""
        columns = columns_of(step[:6] for _, step in self.run(actor, seeds.tolist()))
        return Experience._make(each.reshape(seeds.shape + each.shape[1:]) for each in columns)


class VectorCopies(Copies):
    """The copies of a Gymnasium vector environment, whichever way it begins their episodes."""

    observations: Any = ()
    masks: Any = ()
    begins: Any = ()

    def __init__(self, stepper: Stepper) -> None:
        super().__init__([stepper])
        self._coder, self._env = stepper, stepper.env
        self.count = self._env.num_envs
        self._is_plain = self.spaces.vectors and not (self.spaces.layout or self.spaces.columns)
        # Gymnasium's own vectors share one `metadata`, which holds the mode of the last one made.
        stated = self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(self._env.unwrapped, "autoreset_mode", stated))

    def shown(self, copy: int) -> Any:
        return next(islice(iterate(self._env.observation_space, self._shown), copy, None))

    def reset(self, seeds: Iterable[int | None]) -> None:
        self.masks = [None] * self.count
        self._reset(range(self.count), seed=next(iter(seeds)))
        self.begins, self._resting = [True] * self.count, [False] * self.count

    def step(self, actions: Any, next_seeds: Iterable[int | None] = ()) -> list[Any]:
        before, masks, resting = self.observations, self.masks, self._resting
        if self.spaces.bounds or self.spaces.action_digits:
            given = np.array(list(map(self._coder.decode, actions)))
        else:
            given = np.asarray(actions, int) + self.spaces.first_action
        seen, rewards, *end_flags, info = self._env.step(given)
        terminated, truncated = np.asarray(end_flags, bool)
        ended, after, reader = terminated | truncated, list(self._show(seen)), self._coder.masks
        is_over = ended & (self._mode != AutoresetMode.SAME_STEP)
        next_masks = list(map(reader.checked, reader.of_each(info, self.count), is_over))
        self.masks = next_masks.copy()
        if self._mode == AutoresetMode.NEXT_STEP:
            self._resting = ended.tolist()  # The step after an episode's last only resets.
        elif self._mode == AutoresetMode.SAME_STEP:
            for i in np.flatnonzero(ended).tolist():
                after[i] = self._coder.encode(info["final_obs"][i])
                last = _in_info(info.get("final_info", {}), self.count)[i]
                next_masks[i] = reader.checked(last, has_ended=True)
        elif ended.any():
            self._reset(np.flatnonzero(ended), options={"reset_mask": ended})
        paid, flags = np.asarray(rewards).tolist(), (terminated.tolist(), truncated.tolist())
        self.begins = (ended | resting).tolist()
        steps = map(Step, before, actions, paid, after, *flags, masks, next_masks)
        return [None if rests else step for rests, step in zip(resting, steps, strict=True)]

    def _reset(self, copies: Iterable[int], **how: Any) -> None:
        seen, info = self._env.reset(**how)
        self._show(seen)
        given = self._coder.masks.of_each(info, self.count)
        for copy in copies:
            self.masks[copy] = self._coder.masks.checked(given[copy])

    def _show(self, seen: Any) -> Sequence[Any]:
        self._shown = seen
        if self._is_plain and np.size(seen) == self.count * self.spaces.observations:
            self.observations = np.array(seen, np.float32).reshape(self.count, -1)
        else:
            own = iterate(self._env.observation_space, seen)
            self.observations = list(map(self._coder.encode, own))
        return self.observations


class _MaskReader:
    """Finds a task's masks, in `info["action_mask"]` or from its `action_masks()`.

    A wrapper's method comes first, since the wrapper may have changed the actions, and then `info`.
    Once there has been a mask, a missing one allows every action.
    """

    def __init__(self, env: Any, spaces: Spaces, is_obeyed: bool) -> None:
        self._env, self._spaces, self._is_obeyed = env, spaces, is_obeyed and not spaces.bounds
        self._missing: Mask = None
        self._owner, self._has_priority = None, False
        for layer in layers(env):
            if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
                self._owner = layer if all(layer.call("has_wrapper_attr", _METHOD)) else None
                break
            if callable(getattr(layer, _METHOD, None)):
                self._owner, self._has_priority = layer, layer is not layer.unwrapped
                break

    @cached_property
    def _name(self) -> str:
        return f"The action mask of {name_of(self._env)}"

    def of_one(self, info: Any, *, terminated: bool = False, truncated: bool = False) -> Mask:
        """The mask of the state that a single environment is in."""
        if terminated or not self._is_obeyed:
            return self._missing
        given = info.get(_KEY) if isinstance(info, Mapping) else None
        if self._owner is not None and (given is None or self._has_priority):
            given = getattr(self._owner, _METHOD)()
        return self.checked(given, truncated)

    def of_each(self, info: Any, count: int) -> list[Any]:
        """Each copy's mask in a vector environment, unchecked."""
        if not self._is_obeyed:
            return [None] * count
        if isinstance(self._owner, SyncVectorEnv | AsyncVectorEnv):
            return list(self._owner.call(_METHOD))
        given = _in_info(info, count)
        if isinstance(self._owner, VectorEnv) and (self._has_priority or _KEY not in info):
            return list(getattr(self._owner, _METHOD)())
        return given

    def checked(self, given: Any, has_ended: bool = False) -> Mask:
        if given is None or not self._is_obeyed:
            return self._missing
        mask = read_mask(self._name, given, self._spaces)
        if self._missing is None:
            self._missing = np.ones_like(mask)
        if not (mask.any() or has_ended):
            raise InputError(
                f"{self._name} allows no action, but the episode has not ended. Allow an action "
                "there, or terminate the episode."
            )
        return mask if mask.any() else self._missing


def _in_info(info: Any, count: int) -> list[Any]:
    """Each copy's mask or None, from a vector environment's dict of arrays or its list of dicts."""
    if isinstance(info, list):
        return [each.get(_KEY) for each in info]
    is_given = info.get(f"_{_KEY}", [_KEY in info] * count)
    return [info[_KEY][copy] if is_given[copy] else None for copy in range(count)]


def _checked_reset(env: Any, seed: int | None) -> Any:
    first = _call(env, _RESET, env.reset, seed=seed)
    if isinstance(first, tuple | list) and len(first) == 2 and isinstance(first[1], Mapping | None):
        return first
    raise InputError(f"{name_of(env)}: {_RESET}, not {_shape_of(first)}. {_OLD_GYM}")


def _checked_step(env: Any, action: Any) -> tuple[Any, float, bool, bool, Any]:
    step = _call(env, _STEP, env.step, action)
    if not (isinstance(step, tuple | list) and len(step) == 5):
        raise InputError(f"{name_of(env)}: {_STEP}, not {_shape_of(step)}. {_OLD_GYM}")
    shown, reward, terminated, truncated, info = step
    try:
        reward = float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise InputError(
            f"{name_of(env)}: the reward must be one number, not {reward!r}. Wrap it in "
            "gymnasium.wrappers.TransformReward, or in mo_gymnasium.wrappers.LinearReward."
        ) from None
    try:
        return shown, reward, bool(terminated), bool(truncated), info
    except ValueError:
        raise InputError(
            f"{name_of(env)}: terminated and truncated must each be true or false, not {step[2:4]}."
        ) from None


def _call(env: Any, rule: str, method: Any, *arguments: Any, **keywords: Any) -> Any:
    """A call that does not fit, or a result that a wrapper cannot unpack, is explained."""
    try:
        return method(*arguments, **keywords)
    except (TypeError, ValueError) as error:
        is_misfit = re.search("unpack|keyword argument '(seed|options)'", str(error))
        if is_misfit and not is_users_own(error):
            raise InputError(f"{name_of(env)}: {rule} ({error}). {_OLD_GYM}") from error
        raise


def _shape_of(returned: Any) -> str:
    if isinstance(returned, tuple):
        return f"{len(returned)} values"
    return "None" if returned is None else f"one {type(returned).__name__}"


def columns_of(rows: Iterable[tuple[Any, ...]]) -> list[np.ndarray]:
    return [np.array(column) for column in zip(*rows, strict=True)]


def _global_randomness() -> tuple[Any, ...]:
    """A value that changes when anything draws from `numpy.random` or `random`."""
    state: Any = np.random.get_state()  # noqa: NPY002
    return state[1][0], state[2], random.getstate()
