"""Running a policy in a task that is stepped on the host."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from math import inf
from typing import Any

import numpy as np

from vemodels._support.seeds import stream
from vemodels.data.replay import Recorder
from vemodels.data.spaces import MAX_COORDINATES, Spaces, as_chosen, check_flattenable
from vemodels.data.transitions import Transitions
from vemodels.environments.collecting.held_actions import Hold, random_actions
from vemodels.environments.gym.stepping import Copies, HostStepper, Row
from vemodels.environments.interfaces.task import Task
from vemodels.errors import InputError, check_type


def walk(
    task: Task, policy: Any, rng: np.random.Generator, hold: Hold = 1, flatten: bool | None = None
) -> tuple[Spaces, Iterator[tuple[int, Row]]]:
    """The policy's spaces, and an endless stream of its steps. A policy of None acts at random."""
    is_plain = policy is None or callable(policy)
    policy = policy if is_plain else checked_policy(policy, task.spaces)
    vectors = not is_plain and policy.spaces.vectors
    limit = inf if policy is None else task.step_limit
    copies = Copies.within(HostStepper(task.env, vectors=vectors, limit=limit))
    copies.reset([int(rng.integers(2**31))])
    spaces, each = copies.spaces, range(copies.count)
    if policy is None:
        streams = [random_actions(spaces, hold, rng) for _ in each]
        return spaces, copies.walk(lambda *_: list(map(next, streams)))
    if is_plain:
        ask = _UsersFunction(policy, copies, flatten)
        return spaces, copies.walk(lambda seen, _: list(map(ask, each, seen)))
    flattens = spaces.has_images and not policy.seen_spaces.has_images

    def choose(player: Any, seen: Any, begins: bool) -> Any:
        if begins:
            player.reset()
        return player.choose(spaces.flatten(seen) if flattens else seen)

    players = [policy.player(int(rng.integers(2**31))) for _ in each]
    return spaces, copies.walk(lambda *given: list(map(choose, players, *given)))


def collect_on_host(
    task: Task, steps: int, seed: int, policy: Any, hold: Hold, flatten: bool | None
) -> Transitions:
    spaces, rows = walk(task, policy, stream(seed, "data"), hold, flatten)
    share = steps // getattr(task.env, "num_envs", 1) + 1
    # The copies of a vector environment take turns, so each has a log of its own.
    logs: dict[int, Recorder] = defaultdict(lambda: Recorder(spaces, task.discount, share))
    for copy, row in islice(rows, steps):
        logs[copy].add(*row)
    first, *others = (logs[copy].data for copy in sorted(logs))
    return first.join(*others) if others else first


class _UsersFunction:
    """Asks a function of the observation for one copy's action.

    A function may be written for the flat form of an observation, or for the task's own. Unless
    `flatten` says which, it is given the flat form until that makes it raise an error.
    """

    def __init__(
        self, function: Callable[[Any], Any], copies: Copies, flatten: bool | None
    ) -> None:
        check_type("flatten", flatten, bool | None, "true, false or None")
        self._function, self._copies, spaces = function, copies, copies.spaces
        self._has_images = spaces.has_images
        is_large = self._has_images and spaces.observations > MAX_COORDINATES
        self._is_flat = not is_large if flatten is None else flatten
        shown = copies.shown(0)
        has_parts = isinstance(shown, Mapping | tuple) or np.ndim(shown) > spaces.vectors
        self._may_switch = flatten is None and has_parts

    def __call__(self, copy: int, seen: Any) -> Any:
        spaces, action = self._copies.spaces, self._ask(copy, seen)
        return as_chosen(spaces, action) if spaces.action_digits and np.ndim(action) else action

    def _ask(self, copy: int, seen: Any) -> Any:
        if not self._is_flat:
            return self._function(self._copies.shown(copy))
        try:
            return self._function(self._copies.spaces.flatten(seen) if self._has_images else seen)
        except Exception:
            if not self._may_switch:
                raise
            self._is_flat = False
            return self._ask(copy, seen)  # If this fails too, the traceback shows both errors.


def checked_policy(policy: Any, spaces: Spaces) -> Any:
    from vemodels.interfaces import Policy  # It loads JAX.

    if not isinstance(policy, Policy):
        raise InputError(
            "policy must be a Policy, such as the .agent of a planner's result, or a function of "
            f"the observation, not a {type(policy).__name__}."
        )
    if not policy.sees_images:
        check_flattenable(spaces)
    return policy.suited_to(spaces)
