"""What chooses the actions of a rollout on the host: chance, a user's function or a `Policy`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import repeat
from math import inf
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from vemodels.data.columns import origins_of
from vemodels.data.masks import Mask, obeying
from vemodels.data.spaces import MAX_COORDINATES, Spaces, check_bounded, check_flattenable
from vemodels.environments.rollout import Actor, Copies, Step
from vemodels.environments.task import Task
from vemodels.errors import check_type

Hold = int | Literal["varied"]
_BLOCK = 1024
# Varied lengths have a heavy tail, as in εz-greedy (Dabney et al., 2021), so that one policy
# explores fast tasks and slow ones.
_LENGTHS = np.arange(1, 33)
_CHANCES = _LENGTHS**-1.0 / (_LENGTHS**-1.0).sum()


def run_on_host(
    task: Task, policy: Any, rng: Generator, flatten: bool, hold: Hold = 1, limit: int | None = None
) -> tuple[Copies, Iterator[tuple[int, Step]]]:
    """The task's copies, and an endless stream of their steps. A policy of None acts at random."""
    if policy is None or callable(policy):
        copies = task.copies(limit=inf if policy is None else limit)
    else:
        task = replace(task, columns=policy.spaces.columns)
        copies = task.copies(vectors=policy.spaces.vectors, limit=limit)
    copies.reset([int(rng.integers(2**31))])
    if policy is None:
        streams = [random_actions(copies.spaces, hold, rng) for _ in range(copies.count)]
        return copies, copies.run(lambda _: copies.allowed(map(next, streams), rng))
    if callable(policy):
        return copies, copies.run(_function_actor(policy, copies.spaces, flatten, rng))
    return copies, copies.run(_policy_actor(policy, copies, rng))


def random_actions(spaces: Spaces, hold: Hold, rng: Generator) -> Iterator[Any]:
    """Each step's action, for ever. Actions that are held reach further than fresh ones do.

    They come from `rng`, since `reset(seed=)` does not seed an action space.
    """
    check_bounded(spaces)
    while True:
        if spaces.bounds is None:
            actions = rng.integers(spaces.actions, size=_BLOCK).tolist()
        else:
            lowest, highest = np.transpose(spaces.bounds)
            actions = rng.uniform(lowest, highest, (_BLOCK, spaces.actions))
        lengths = rng.choice(_LENGTHS, _BLOCK, p=_CHANCES) if hold == "varied" else [hold] * _BLOCK
        for action, length in zip(actions, lengths, strict=True):
            yield from repeat(action, length)


def checked_policy(policy: Any, spaces: Spaces) -> Any:
    from vemodels.interfaces import Policy  # It loads JAX.

    what = "a Policy, such as the .agent of a planner's result, or a function of the observation"
    check_type("policy", policy, Policy, what)
    if not policy.sees_images:
        check_flattenable(spaces)
    return policy.suited_to(spaces)


def _function_actor(function: Callable, spaces: Spaces, flatten: bool, rng: Generator) -> Actor:
    check_type("flatten", flatten, bool, "true or false")
    has_images, origins = spaces.has_images, origins_of(spaces.columns)
    is_flat = flatten and not (has_images and spaces.observations > MAX_COORDINATES)
    choose = obeying(function, spaces, rng)

    def ask(copies: Copies, copy: int, seen: Any) -> Any:
        if not is_flat:
            seen = copies.shown(copy)
        elif has_images:
            seen = spaces.flatten(seen)
        elif origins is not None:
            seen = seen + origins
        return choose(seen, copies.masks[copy])

    return lambda copies: [ask(copies, *each) for each in enumerate(copies.observations)]


def _policy_actor(policy: Any, copies: Copies, rng: Generator) -> Actor:
    from vemodels.interfaces import Context  # It loads JAX.

    players = [policy.player(int(rng.integers(2**31))) for _ in range(copies.count)]
    flattens = copies.spaces.has_images and not policy.seen_spaces.has_images

    def choose(player: Any, seen: Any, begins: bool, mask: Mask, previous: Any) -> Any:
        if begins:
            player.reset()
        seen = copies.spaces.flatten(seen) if flattens else seen
        return player.choose(seen, Context(mask, *previous))

    return lambda copies: list(
        map(choose, players, copies.observations, copies.begins, copies.masks, copies.previous)
    )
