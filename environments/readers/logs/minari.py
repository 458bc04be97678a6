"""A Minari data set, with the spaces that its live task has."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym

from vemodels.data.frames import FrameStore
from vemodels.data.spaces import Digits, Labels, check_image_size, is_bounded, leaves_of
from vemodels.environments.gym.spaces import leaves_in, spaces_of
from vemodels.environments.readers.logs.source import check_bytes
from vemodels.errors import InputError

_OUTCOMES = "rewards", "terminations", "truncations"


def read_episodes(
    episodes: Sequence[Any], described: Mapping[str, str], flattens: bool
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The columns of the steps, and what the file states, as a `Source` has them."""
    task: Any = gymnasium.Env()
    task.observation_space, task.action_space = (
        _space(json.loads(described[name])) if name in described else _as_stored(episodes[0][group])
        for name, group in (("observation_space", "observations"), ("action_space", "actions"))
    )
    own = None  # The log of a task that cannot be run as it is gives plain arrays.
    if "observation_space" in described:
        check_image_size(leaves_in(task.observation_space) or (), "it")
        with suppress(InputError):
            own = spaces_of(task, vectors=flattens or isinstance(task.action_space, gym.Box))
    size, read = 0, []
    for episode in episodes:
        seen = list(_arrays(episode["observations"], task.observation_space))
        acted = list(_arrays(episode["actions"], task.action_space))
        rest = [episode[name][()] for name in _OUTCOMES]
        check_bytes(size := size + sum(each.nbytes for each in (*seen, *acted, *rest)))
        if {len(each) for each in (*acted, *rest)} != {len(seen[0]) - 1}:
            raise InputError(f"{episode.name} needs one more observation than it has of the rest.")
        read.append((seen, acted, rest))
    numbers = np.repeat(np.arange(len(read)), [len(rest[0]) for *_, rest in read])
    seen, acted, rest = (list(map(np.concatenate, zip(*each))) for each in zip(*read))  # noqa: B905

    before = np.arange(len(numbers)) + numbers
    stated: dict[str, Any] = {"spaces": own, "num_actions": own.actions} if own else {}
    if own and own.bounds and is_bounded(own):
        stated["bounds"] = own.bounds
    if own and own.has_images and not flattens:
        pairs = zip(seen, leaves_of(own.layout), strict=True)
        frames = tuple(each.astype(leaf.dtype, copy=False) for each, leaf in pairs)
        stated["frames"] = FrameStore(frames, before, before + 1)
        states = np.arange(len(seen[0]))
    elif own and not own.vectors:
        states, stated["labels"] = _indices(seen, own.digits), Labels.indices(own)
    else:
        states = _flattened(seen, task.observation_space)
    actions = np.column_stack([each.reshape(len(each), -1) for each in acted])
    if own and not own.bounds:
        actions = _indices(acted, own.action_digits or ((own.first_action, own.actions),))
    columns = {"observations": states[before], "next_observations": states[before + 1]}
    columns |= {"actions": actions, "episode": numbers}
    return columns | dict(zip(_OUTCOMES, rest, strict=True)), stated


def _space(described: Any) -> gym.Space:
    match described["type"]:
        case "Dict":  # Pairs keep their order, where a dict would be sorted.
            return gym.Dict([(key, _space(part)) for key, part in described["subspaces"].items()])
        case "Tuple":
            return gym.Tuple(map(_space, described["subspaces"]))
        case "Box":
            ends = (np.array(described[end], described["dtype"]) for end in ("low", "high"))
            return gym.Box(next(ends), next(ends), dtype=described["dtype"])
        case "Discrete" | "MultiDiscrete" | "MultiBinary" | "Text" as kind:
            given = {key: each for key, each in described.items() if key not in ("type", "dtype")}
            return getattr(gym, kind)(**given)
    raise InputError(f"it has a space of the type {described['type']}, which cannot be read.")


def _as_stored(node: Any) -> gym.Space:
    """A space for the arrays of a file that describes none."""
    if hasattr(node, "shape"):
        return gym.Box(-np.inf, np.inf, node.shape[1:])
    names = sorted(node, key=lambda name: (len(name) * name.startswith("_index_"), name))
    return gym.Dict([(name, _as_stored(node[name])) for name in names])


def _arrays(node: Any, space: gym.Space) -> Iterator[np.ndarray]:
    """An array [T, ...] for each part of a space, in Gymnasium's order."""
    if isinstance(space, gym.Dict):
        for key, part in space.items():
            yield from _arrays(node[key], part)
    elif isinstance(space, gym.Tuple):
        for index, part in enumerate(space):
            yield from _arrays(node[f"_index_{index}"], part)
    elif isinstance(space, gym.Text):
        yield np.array([gym.flatten(space, text) for text in node.asstr()])
    elif node.ndim <= len(space.shape or ()) and space.dtype == np.uint8:
        from PIL import Image  # Minari stores frames as JPEG. Pillow comes with Matplotlib.

        yield np.stack([np.asarray(Image.open(BytesIO(bytes(x)), formats=["JPEG"])) for x in node])
    else:
        yield node[()]


def _flattened(arrays: list[np.ndarray], space: gym.Space) -> np.ndarray:
    """[T, D], as Gymnasium's `flatten` gives each observation."""
    if isinstance(space, gym.Dict | gym.Tuple):
        parts = space.values() if isinstance(space, gym.Dict) else space
        return np.column_stack([_flattened(arrays, part) for part in parts])
    leaves, array = leaves_in(space), arrays.pop(0)
    if leaves and leaves[0].digits:
        return leaves[0].flatten(array)
    return array.reshape(len(array), -1) if array.ndim > 1 else array


def _indices(arrays: list[np.ndarray], digits: Digits) -> np.ndarray:
    firsts, counts = np.transpose(digits)
    values = np.column_stack([each.reshape(len(each), -1) for each in arrays]).astype(int)
    return np.asarray(np.ravel_multi_index(tuple((values - firsts).T), counts))
