"""What a Gymnasium environment declares: its spaces, its time limit and its wrappers."""

from contextlib import ExitStack
from math import prod
from textwrap import shorten
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

from vemodels._support import registry
from vemodels.data.spaces import MAX_COORDINATES, Digits, Leaf, Spaces, check_image_size, leaf_for
from vemodels.data.transitions import MAX_PAIRS
from vemodels.errors import InputError, is_users_own

MAX_JOINT_ACTIONS = 4_096


def single_spaces(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of one copy."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    try:
        return env.observation_space, env.action_space
    except AttributeError as error:
        if is_users_own(error):
            raise
        raise InputError(f"{error}. Set observation_space and action_space in __init__.") from None


def name_of(env: Any) -> str:
    return getattr(env.spec, "id", type(env.unwrapped).__name__)


def spaces_of(env: Any, *, vectors: bool = False) -> Spaces:
    """Finite observations are indices. With `vectors`, or if no table fits, they are one-hot."""
    space, acting = single_spaces(env)[0], _actions_of(env)
    digits = () if vectors else _digits(space)
    size = prod(count for _, count in digits)
    if digits and (size * acting.actions <= MAX_PAIRS or spaces.flatdim(space) > MAX_COORDINATES):
        return acting._replace(observations=size, vectors=False, digits=digits)
    leaves = leaves_in(space) or []
    resize = "Wrap it in gymnasium.wrappers.ResizeObservation or GrayscaleObservation."
    check_image_size(leaves, name_of(env), resize)
    pixels = sum(leaf.size for leaf in leaves if leaf.kind == "image")
    if not _is_plain(space) or spaces.flatdim(space) - pixels > MAX_COORDINATES:
        parts = space.items() if isinstance(space, spaces.Dict) else ()
        usable = [name for name, part in parts if _is_plain(part) and leaves_in(part)]
        is_filtered = 0 < len(usable) < len(parts)
        fix = f"FilterObservation(env, {usable})" if is_filtered else "TransformObservation"
        raise InputError(
            f"{name_of(env)} has observations in {shorten(str(space), 200)}, but apart from images "
            f"they must flatten to at most {MAX_COORDINATES:,} numbers. Wrap it in "
            f"gymnasium.wrappers.{fix}."
        )
    is_vector = len(leaves) == 1 and leaves[0].kind == "vector" and not leaves[0].path
    layout: tuple[Any, ...] = () if is_vector else tuple(leaves)
    if type(env) is wrappers.FlattenObservation and _digits(env.env.observation_space):
        layout = spaces_of(env.env, vectors=True).layout  # A player then takes either form.
    return acting._replace(observations=spaces.flatdim(space), layout=layout)


def _actions_of(env: Any) -> Spaces:
    """Spaces that describe only its actions."""
    space, blank = single_spaces(env)[1], Spaces(0, 0, vectors=True)
    if isinstance(space, spaces.Discrete):
        return blank._replace(actions=int(space.n), first_action=int(space.start))
    if isinstance(space, spaces.Box):
        bounds = tuple(zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True))
        return blank._replace(actions=len(bounds), bounds=bounds)
    if not isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(
            f"{name_of(env)} has actions in {shorten(str(space), 200)}. Wrap it in gymnasium."
            "wrappers.TransformAction, to take Discrete, MultiDiscrete, MultiBinary or Box ones."
        )
    digits = _digits(space)
    if (count := prod(count for _, count in digits)) > MAX_JOINT_ACTIONS:
        raise InputError(
            f"{name_of(env)} has actions in {shorten(str(space), 200)}, which make more than the "
            f"limit of {MAX_JOINT_ACTIONS:,} combinations. Wrap it in gymnasium.wrappers."
            "TransformAction, to take fewer of them or a Box."
        )
    return blank._replace(actions=count, action_digits=digits, action_shape=space.shape)


def leaves_in(space: gymnasium.Space, path: tuple[str | int, ...] = ()) -> list[Leaf] | None:
    """The arrays that make up a space, or None if some part of it is not numeric, such as Text."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return [leaf_for(path, space.shape, np.dtype(space.dtype))]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return [Leaf(path, "discrete", space.shape or (), "int32", _digits(space))]
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return None
    leaves: list[Leaf] = []
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        if not isinstance(key, str | int) or (found := leaves_in(part, (*path, key))) is None:
            return None
        leaves += found
    return leaves


def time_limit(env: Any) -> int | None:
    """The outermost time limit, if there is one."""
    return next((layer._max_episode_steps for layer in time_limits(env)), None)


def time_limits(env: Any) -> list[TimeLimit]:
    return [layer for layer in layers(env) if isinstance(layer, TimeLimit)]


def layers(env: Any) -> list[Any]:
    """The wrappers from the outermost in, and then the environment itself, or its first copy."""
    if isinstance(env, SyncVectorEnv):
        return [env, *layers(env.envs[0])]
    return [env, *(layers(env.env) if isinstance(env, gymnasium.Wrapper | VectorWrapper) else ())]


def check_no_running_statistics(env: Any) -> None:
    """They begin afresh in each instance, where a saved policy would see another task."""
    switch = "update_running_mean"
    for layer in layers(env):
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
            name = "A wrapper in the vector environment"
            runs = all(layer.call("has_wrapper_attr", switch)) and any(layer.get_attr(switch))
        else:  # Other libraries have copied Gymnasium's class, but not always its switch.
            name, held = type(layer).__name__, {type(x).__name__ for x in vars(layer).values()}
            runs = getattr(layer, switch, "RunningMeanStd" in held)
        if runs:
            raise InputError(
                f"{name} keeps running statistics, which a saved policy would lose. Remove it, "
                "since vemodels scales observations and rewards itself. Or give it fixed "
                f"statistics, and set its {switch} to False."
            )


def is_from(env: Any, *packages: str) -> bool:
    """Whether these packages define the environment and every wrapper around it."""
    if isinstance(layers(env)[-1], AsyncVectorEnv):  # Its copies are out of sight.
        return False
    return all(type(layer).__module__.partition(".")[0] in packages for layer in layers(env))


def from_factory(factory: Any, opened: ExitStack | None = None) -> Any:
    """What a factory makes, which `opened` will close. Anything else is returned as it is."""
    if not callable(factory):
        return factory
    made = registry.call(factory, {})
    if opened and isinstance(made, gymnasium.Env | VectorEnv):
        opened.callback(made.close)
    if isinstance(made, gymnasium.Env):
        vars(made)["_factory"] = factory  # In case it cannot be copied.
    return made


def _is_plain(space: gymnasium.Space) -> bool:
    try:
        return space.is_np_flattenable and spaces.flatdim(space) > 0
    except (NotImplementedError, ValueError):  # A custom space.
        return False


def _digits(space: gymnasium.Space) -> Digits:
    """The first value and the size of each part of a finite space, and nothing for any other."""
    if isinstance(space, spaces.Discrete):
        return ((int(space.start), int(space.n)),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
    if isinstance(space, spaces.MultiBinary):
        return ((0, 2),) * prod(space.shape)
    if isinstance(space, spaces.Tuple) and all(isinstance(p, spaces.Discrete) for p in space):
        return tuple(digit for part in space for digit in _digits(part))
    return ()
