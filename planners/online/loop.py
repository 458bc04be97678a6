"""The one loop of online learning: act, observe, and update the learner whenever that is due."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from math import isfinite
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO
from unittest.mock import patch

import jax
import numpy as np

from vemodels._support.progress import Progress, annotate, silent
from vemodels._support.seeds import stream
from vemodels.data.columns import origins_of
from vemodels.data.transitions import Transitions
from vemodels.environments.rollout import Step
from vemodels.environments.task import Task, steps_a_task
from vemodels.errors import DivergedError, InputError, check_path, check_type
from vemodels.planners.online import checkpoints
from vemodels.planners.online.checkpoints import Checkpoint
from vemodels.planners.online.learners import Learner, learner_for
from vemodels.storage.journal import Journal

_SECONDS_BETWEEN_SAVES = 30
_RECENT_EPISODES = 10


@dataclass(frozen=True, eq=False)
class Round:
    """The state of online learning after a round.

    Attributes:
        data: the initial log, if there was one, and every real step since.
        model: the model that was fitted to `data`.
        agent: the policy that was planned in it, with no exploration, for `evaluate` and `save`.
        steps: the number of real steps so far.
        returns: the undiscounted return of each finished episode, with its exploration.
        agents: the policy after each round so far.
        cpu_seconds: the time that learning has taken, with that of any run that it continues.
    """

    data: Transitions
    model: Any
    agent: Any
    steps: int = 0
    returns: tuple[float, ...] = ()
    agents: tuple[Any, ...] = ()
    cpu_seconds: float = 0.0


@steps_a_task
def learn_online(
    env: Any,
    model: Any,
    loss: Any,
    planner: Callable[..., Any],
    steps: int,
    *,
    seed: int = 0,
    rounds: int = 10,
    exploration: float = 0.05,
    data: Transitions | None = None,
    checkpoint: str | PathLike[str] | None = None,
    after_round: Callable[[Round], object] = lambda _: None,
    progress: Progress = silent,
) -> Round:
    """Act in a task, refit a model to all the steps so far, and plan in the model alone.

    It explores by εz-greedy ([Dabney et al., 2021](https://arxiv.org/abs/2006.01782)). A NaN from
    the task stops it at once. Any exception that stops it, including Ctrl-C, carries the steps so
    far in its attribute `data`. It returns the last `Round`.

    Args:
        env: a Gymnasium environment or `Dynamics`.
        model: an unfitted model, or any object with a `fit`. It is refitted after each round, but a
            `LatentModel` or `ModelFree` is updated every few steps.
        loss: the loss to pass to the model's `fit`.
        planner: a function of the fitted model, such as `search` or `tree_search`. It may also take
            `data`, `discount`, `seed`, and the previous policy as `start`.
        steps: the number of real steps to take.
        seed: the random seed of the task, the exploration, the fits and the plans.
        rounds: how many equal rounds the steps are split into. Episodes continue across rounds.
        exploration: the probability at each step of starting to repeat a random action. A
            `LatentModel` or `ModelFree` takes more while rewards are rare, and less later on.
        data: a log of the same task to begin with. Its steps do not count towards `steps`.
        checkpoint: a file for the latest fit. Every step is written to a file beside it, whose
            suffix is `.steps`. A later call with the same file continues from them, also if it
            asks for more steps. With fewer, it learns again from the first ones.
        after_round: a function that is called with each `Round`, for example to evaluate or save
            its policy. If it resets the environment, the current episode ends there.
        progress: a function that is called with the real steps taken and their total.

    Examples:
        >>> from vemodels import LowRankModel, MLELoss
        >>> from vemodels.environments import GridWorld
        >>> from vemodels.planners import learn_online, value_iteration
        >>> task, model = GridWorld("..G", discount=0.9), LowRankModel(3)
        >>> last = learn_online(task, model, MLELoss(), value_iteration, steps=400, rounds=1)
        >>> len(last.data), int(last.agent.player()(0))  # From the left cell, go right.
        (400, 3)
    """
    task = Task.of(env)
    check_type("data", data, Transitions | None, "Transitions, as from collect() or read_log()")
    kind = learner_for(model)
    path = None if checkpoint is None else check_path(checkpoint, "checkpoint")
    if path and (journal := checkpoints.stored_journal(path)) is not None:
        task = replace(task, columns=journal.spaces.columns)
    log = in_task_numbering(data, task) if data else None
    learner = kind(task, model, loss, planner, steps, rounds, exploration, log, seed)
    stored = checkpoints.load_checkpoint(path) if path else Checkpoint()
    journal = checkpoints.journal_for(path, task.spaces, log) if path else None
    start = stored.for_rounds(learner.ends)
    if journal is not None and journal.taken < start.step:  # The steps behind that fit are gone.
        start = Checkpoint()
    elif stored.step > steps:  # The longer run's fit stays.
        path = None
    with nullcontext() if journal is None else journal.open_to_append() as file:
        run = _Run(learner, start, journal, file)
        try:
            return run.finish(path, after_round, progress)
        except BaseException as error:
            error.data = learner.data if run.count or data else None  # type: ignore[attr-defined]
            error.add_note(f"The {run.count:,} real steps so far are this error's `data`.")
            raise


class _Run:
    """A learner's `count` steps in its task, which begin with those in the journal."""

    def __init__(
        self, learner: Learner, start: Checkpoint, journal: Journal | None, file: BinaryIO | None
    ) -> None:
        self._learner, self._start, self._journal, self._file = learner, start, journal, file
        self._earned: dict[int, float] = defaultdict(float)
        self._returns: list[float] = []
        self.count = 0
        self._stored = iter(()) if journal is None else journal.read(journal.logged)
        taken = 0 if journal is None else journal.taken
        self._rng = stream(learner.seed, f"online steps from {taken}")
        self._copies = learner.task.copies(vectors=learner.task.spaces.vectors)
        self._rollout = self._new_rollout()
        self._step_until(start.step, silent)
        learner.init(self._copies.count, self._rng, start)

    def finish(self, path: Path | None, after_round: Callable, progress: Progress) -> Round:
        learner, agents, saved_at = self._learner, self._start.agents, time.monotonic()
        began = time.process_time() - self._start.cpu_seconds

        def this_round() -> Round:
            past = self.count, tuple(self._returns), agents, time.process_time() - began
            return Round(learner.data, learner.model, learner.agent, *past)

        for due in learner.schedule:
            if due <= self._start.step:
                continue
            self._step_until(due, progress)
            learner.update(due)
            if ends_round := due in learner.ends:
                agents = (*agents, learner.agent)
                with self._lent():
                    after_round(this_round())
            if path and (ends_round or time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES):
                fit, seconds = (learner.model, learner.agent, agents), time.process_time() - began
                checkpoints.save_checkpoint(path, Checkpoint(due, *fit, learner.steps, seconds))
                saved_at = time.monotonic()
        return this_round()

    def _step_until(self, due: int, progress: Progress) -> None:
        while self.count < due:
            if stored := next(self._stored, None):
                copy, step = stored[0], Step(*stored[1])
            else:
                copy, step = next(self._rollout)
                _check_finite(step, self.count + 1)
                if self._journal is not None and self._file:
                    self._file.write(self._journal.record(copy, step))
            self.count += 1
            self._earned[copy] += step.reward
            if step.ended:
                self._returns.append(self._earned.pop(copy))
            self._learner.observe(copy, step)
            if self.count % 10 == 0 or self.count == self._learner.steps:
                if recent := self._returns[-_RECENT_EPISODES:]:
                    annotate(progress, f"recent return {sum(recent) / len(recent):.4g}")
                progress(self.count, self._learner.steps)

    def _lent(self) -> AbstractContextManager[Any]:
        """Let a user's code have the environment. If that resets it, a new episode begins."""
        core = self._copies.steppers[0].env.unwrapped
        reset = core.reset

        def noted_reset(*args: Any, **keywords: Any) -> Any:
            self._rollout = self._new_rollout()
            return reset(*args, **keywords)

        return patch.object(core, "reset", noted_reset)

    def _new_rollout(self) -> Iterator[tuple[int, Step]]:
        """It resets the task only when its first step is taken."""
        self._earned.clear()
        self._copies.reset([int(self._rng.integers(2**31))])
        yield from self._copies.run(self._learner.act)


def _check_finite(step: Step, number: int) -> None:
    if not isfinite(step.reward):
        raise DivergedError(
            f"The task gave a reward of {step.reward} at step {number:,}. Check its step."
        )
    for when, observation in ("before", step.observation), ("at", step.next_observation):
        for path, array in jax.tree.leaves_with_path(observation):
            if not np.isfinite(array).all():
                index = int(np.argmin(np.isfinite(array)))
                raise DivergedError(
                    f"Coordinate {index} of the observation{jax.tree_util.keystr(path)} is "
                    f"{np.ravel(array)[index]} {when} step {number:,}. Check the task."
                )


def in_task_numbering(log: Transitions, task: Task) -> Transitions:
    """A log that was read from a file, with the task's own numbers for its states and actions."""
    log._doubts.refuse()
    own, spaces = log.spaces, task.spaces
    if own.has_images:
        return log
    states, next_states, actions = log.states, log.next_states, log.actions
    choices = np.arange(own.actions)
    if log.labels and not own.bounds:
        choices = _indices_of(log.labels.actions, spaces.actions, spaces.first_action)
        actions = choices[actions]
    if log.labels and not own.vectors:
        numbers = _indices_of(log.labels.states, spaces.observations, 0)
        states, next_states = numbers[states], numbers[next_states]
    is_alike = (own.vectors, bool(own.bounds)) == (spaces.vectors, bool(spaces.bounds))
    has_other_size = (own.vectors or own.digits) and own.observations != spaces.observations
    if not is_alike or has_other_size or own.actions > spaces.actions:
        raise InputError(
            f"The log has {own}, but the task has {spaces}. Give a log of this task, and use any "
            "memory that it was made with."
        )
    for sign, origins in (1, origins_of(own.columns)), (-1, origins_of(spaces.columns)):
        if origins is not None:
            states, next_states = states + sign * origins, next_states + sign * origins
    masks: Any = None, None
    if log.action_masks is not None:
        masks = np.ones((2, len(log), spaces.actions), bool)
        masks[..., choices] = log.action_masks, log.next_action_masks
    return Transitions(
        *(states, actions, log.rewards, next_states, log.terminated, log.truncated),
        num_states=None if spaces.vectors else spaces.observations,
        num_actions=spaces.actions,
        bounds=spaces.bounds,
        discount=task.discount,
        is_offline=False,
        action_masks=masks[0],
        next_action_masks=masks[1],
    )


def _indices_of(labels: tuple[str, ...], count: int, first: int) -> np.ndarray:
    known = {str(first + index): index for index in range(count)}
    if strange := [label for label in labels if label not in known]:
        raise InputError(
            f"The log has the label {strange[0]!r}. To learn in a task, its states and actions "
            "must be that task's own numbers."
        )
    return np.array([known[label] for label in labels])
