"""Action masks. A mask [A] is true for each allowed action, and None allows them all."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels._support.registry import asks_for
from vemodels.data.spaces import Spaces, as_chosen
from vemodels.errors import InputError, warn

Mask = np.ndarray | None


def read_mask(name: str, given: Any, spaces: Spaces) -> np.ndarray:
    """A copy of a task's own mask, with a flag for each of a policy's actions.

    A MultiDiscrete or MultiBinary action may have a flag for each value of each entry, either in an
    array for each entry, as in Gymnasium, or end to end, as in Stable-Baselines3.
    """
    flags, counts = _flags(name, given), [count for _, count in spaces.action_digits]
    if counts and len(flags) == sum(counts):
        return reduce(np.logical_and.outer, np.split(flags, np.cumsum(counts)[:-1])).ravel()
    if len(flags) != spaces.actions:
        by_entry = f", or for each of the {sum(counts):,} values of their entries" * bool(counts)
        raise InputError(
            f"{name} has {len(flags):,} flags. Give one for each of the {spaces.actions:,} "
            f"actions{by_entry}. A wrapper that changes the actions must change the mask too."
        )
    return flags


def player_mask(given: Any, spaces: Spaces, labels: Sequence[str]) -> Mask:
    """The mask that a user gave to a player. `labels` are its actions' names, if it has any."""
    if given is None:
        return None
    if spaces.bounds:
        raise InputError("Only discrete actions can be masked. Leave out mask.")
    if (places := label_places(labels, len(flags := _flags("mask", given)))) is not None:
        given = flags[places]
    if not (mask := read_mask("mask", given, spaces)).any():
        raise InputError("mask allows none of the policy's actions. It must allow at least one.")
    return mask


def label_places(labels: Sequence[str], flags: int) -> list[int] | None:
    """Each action's place in a mask, if the labels are whole numbers that count its flags.

    A log may hold its actions in any order, and may lack some.
    """
    if not (labels and all(re.fullmatch(r"-?\d+(\.0*)?", label) for label in labels)):
        return None
    numbers = [int(label.partition(".")[0]) for label in labels]
    if min(numbers) >= 0 and max(numbers) < flags:
        return numbers
    return [number - min(numbers) for number in numbers] if np.ptp(numbers) == flags - 1 else None


def _flags(name: str, given: Any) -> np.ndarray:
    with suppress(LookupError, ValueError):
        is_split = isinstance(given, tuple | list) and np.ndim(given[0])
        flat = np.concatenate(given if is_split else [given], axis=None)
        if flat.dtype.kind in "biuf" and ((flags := flat.astype(bool)) == flat).all():
            return flags
    raise InputError(f"{name} must hold true and false, or 1 and 0, not {given!r:.80}.")


def or_random(action: Any, mask: Mask, rng: np.random.Generator) -> Any:
    """The action, or a random allowed one if it is forbidden. A uniform choice stays uniform."""
    return action if mask is None or mask[int(action)] else rng.choice(np.flatnonzero(mask))


def obeying(
    function: Callable[..., Any], spaces: Spaces, rng: np.random.Generator
) -> Callable[[Any, Mask], Any]:
    """A user's function, as one from an observation and its mask to an allowed action."""
    takes_mask = cache(lambda: asks_for(function, "mask"))

    def choose(seen: Any, mask: Mask) -> Any:
        action = function(seen, mask=mask) if mask is not None and takes_mask() else function(seen)
        action = as_chosen(spaces, action) if spaces.action_digits and np.ndim(action) else action
        if mask is not None and not mask[int(action)]:
            warn(
                "The policy chose forbidden actions, and random allowed ones took their place. "
                "To choose for itself, its function can take a parameter `mask`."
            )
        return or_random(action, mask, rng)

    return choose


def stacked(masks: Sequence[Mask]) -> Mask:
    """A row for each mask, or None if they are all None."""
    if not (given := [mask for mask in masks if mask is not None]):
        return None
    return np.array([np.ones_like(given[0]) if mask is None else mask for mask in masks])


def logged_masks(
    masks: ArrayLike, next_masks: ArrayLike | None, actions: np.ndarray, count: int, follows: Any
) -> tuple[np.ndarray, np.ndarray]:
    """A log's masks before and after each step, [T, A]. None is empty, so each has a best action.

    A step that `follows` the one before it gives that one its next mask, unless those are given.
    """
    if actions.ndim > 1:
        raise InputError("Only discrete actions can be masked. Leave out action_masks.")
    before = arrays.flags("action_masks", masks, (len(actions), count))
    if not (is_allowed := before[np.arange(len(actions)), actions]).all():
        raise InputError(
            f"step {is_allowed.argmin():,} took an action that its mask forbids. Check that each "
            "mask is true for the allowed actions, and is from before its step."
        )
    if next_masks is None:
        next_masks = np.roll(before | ~follows[:, None], -1, 0)
    after = arrays.flags("next_action_masks", next_masks, before.shape)
    return before, after | ~after.any(1, keepdims=True)
