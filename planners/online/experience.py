"""The real steps of online learning: taking them, checking them, and keeping them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import isfinite
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from vemodels._support.seeds import stream
from vemodels.data.replay import Recorder
from vemodels.data.spaces import check_room
from vemodels.data.transitions import Transitions
from vemodels.environments.rollout import Step
from vemodels.environments.task import Task
from vemodels.errors import DivergedError, InputError
from vemodels.planners.online.checkpoints import Journal
from vemodels.planners.online.exploring import Explorer


class OnlineSteps:
    """The real steps in a task. An episode continues however often the policy changes.

    Attributes:
        steps: the number of real steps so far, not counting the initial log.
        returns: the undiscounted return of each finished episode, with its exploration.
    """

    def __init__(
        self,
        task: Task,
        most_steps: int,
        seed: int,
        log: Transitions | None,
        journal: Journal | None,
    ) -> None:
        capacity = most_steps + (len(log) if log else 0)
        check_room(task.spaces, capacity)
        self._recorder, self._journal = Recorder(task.spaces, task.discount, capacity), journal
        self._waiting: list[tuple[int, Step]] = []
        self._earned: dict[int, float] = defaultdict(float)
        self.steps = 0
        self.returns: list[float] = []
        if log:
            self._recorder.extend(_in_task_numbering(log, task))
        for step in journal.read() if journal else ():
            self._keep(*step)

        self._rng = stream(seed, f"online steps from {self.steps}")
        self._copies = task.copies(vectors=task.spaces.vectors)
        self._explorers = [Explorer(task.spaces, self._rng) for _ in range(self._copies.count)]
        self._walk: Iterator[tuple[int, Step]] = self._new_walk()

    def __len__(self) -> int:
        return len(self._recorder) + len(self._waiting)

    @property
    def data(self) -> Transitions:
        """The initial log, and every step since."""
        # The copies of a vector environment take turns, and their episodes must not be interleaved.
        for _, row in sorted(self._waiting, key=itemgetter(0)):
            self._recorder.add(*row)
        self._waiting.clear()
        return self._recorder.data

    def follow(self, policy: Any, epsilon: float, noise: float) -> None:
        for explorer in self._explorers:
            explorer.follow(policy, epsilon, noise)

    def act_until(self, steps: int, after_step: Callable[[], object]) -> None:
        while self.steps < steps:
            copy, row = next(self._walk)
            _check_finite(row, self.steps + 1)
            if self._journal:
                self._journal.append(copy, row)
            self._keep(copy, row)
            after_step()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Let a user's code have the environment. If that resets it, a new episode begins."""
        core, resets = self._copies.steppers[0].env.unwrapped, list[None]()
        own = vars(core).get("reset")
        core.reset = partial(_noting_calls, resets, core.reset)
        try:
            yield
        finally:
            del core.reset
            if own:
                core.reset = own
        if resets:
            self._walk = self._new_walk()

    def _new_walk(self) -> Iterator[tuple[int, Step]]:
        self._earned.clear()
        self._copies.reset([int(self._rng.integers(2**31))])
        yield from self._copies.run(
            lambda now: list(map(Explorer.choose, self._explorers, now.observations, now.begins))
        )

    def _keep(self, copy: int, row: Step) -> None:
        self._waiting.append((copy, row))
        self.steps += 1
        self._earned[copy] += row[2]
        if row[4] or row[5]:
            self.returns.append(self._earned.pop(copy))


def _noting_calls(calls: list[None], function: Callable[..., Any], *args: Any, **keys: Any) -> Any:
    calls.append(None)
    return function(*args, **keys)


def _in_task_numbering(log: Transitions, task: Task) -> Transitions:
    """A log that was read from a file, with the task's own numbers for its states and actions."""
    log._doubts.refuse()
    own, spaces = log.spaces, task.spaces
    if own.has_images:
        return log
    states, next_states, actions = log.states, log.next_states, log.actions
    if log.labels and not own.bounds:
        actions = _indices_of(log.labels.actions, spaces.actions, spaces.first_action)[actions]
    if log.labels and not own.vectors:
        numbers = _indices_of(log.labels.states, spaces.observations, 0)
        states, next_states = numbers[states], numbers[next_states]
    is_alike = (own.vectors, bool(own.bounds)) == (spaces.vectors, bool(spaces.bounds))
    if (
        not is_alike
        or (own.vectors and own.observations != spaces.observations)
        or own.actions > spaces.actions
    ):
        raise InputError(f"The log has {own}, but the task has {spaces}. Give a log of this task.")
    if len(own.columns) == own.observations:  # The reader subtracts the origin of a large number.
        origins = np.array([origin for _, origin, _ in own.columns])
        states, next_states = states + origins, next_states + origins
    return Transitions(
        *(states, actions, log.rewards, next_states, log.terminated, log.truncated),
        num_states=None if spaces.vectors else spaces.observations,
        num_actions=spaces.actions,
        bounds=spaces.bounds,
        discount=task.discount,
        is_offline=False,
    )


def _indices_of(labels: tuple[str, ...], count: int, first: int) -> np.ndarray:
    known = {str(first + index): index for index in range(count)}
    if strange := [label for label in labels if label not in known]:
        raise InputError(
            f"The log has the label {strange[0]!r}. To learn in a task, its states and actions "
            "must be that task's own numbers."
        )
    return np.array([known[label] for label in labels])


def _check_finite(row: Step, step: int) -> None:
    before, _, reward, after, *_ = row
    if not isfinite(reward):
        raise DivergedError(f"The task gave a reward of {reward} at step {step:,}. Check its step.")
    for when, observation in ("before", before), ("at", after):
        for path, array in jax.tree.leaves_with_path(observation):
            if np.asarray(array).dtype.kind == "f" and not np.isfinite(array).all():
                index = int(np.argmin(np.isfinite(array)))
                raise DivergedError(
                    f"Coordinate {index} of the observation{jax.tree_util.keystr(path)} is "
                    f"{np.ravel(array)[index]} {when} step {step:,}. Check the task."
                )
