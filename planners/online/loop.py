"""The online loop: act, refit the model from its last weights, plan, and act again."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from vemodels._support import registry
from vemodels._support.progress import Progress, annotate, silent
from vemodels._support.seeds import stream
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.environments.task import Task
from vemodels.errors import InputError, check_chance, check_count, check_path, check_type
from vemodels.models.schedule import Refit, after_each_round, round_ends
from vemodels.planners.online.checkpoints import (
    Latest,
    journal_of,
    load_latest,
    open_journal,
    save_latest,
)
from vemodels.planners.online.experience import OnlineSteps
from vemodels.planners.planned import plan_with

_SECONDS_BETWEEN_SAVES = 30
_RECENT_EPISODES = 10


@dataclass(frozen=True, eq=False)
class Round:
    """The state of online learning after a round.

    Attributes:
        data: the initial log, if there was one, and every real step since.
        model: the model that was fitted to `data`.
        agent: the policy that was planned in the model, with no exploration.
        steps: the number of real steps so far.
        returns: the undiscounted return of each finished episode, with its exploration.
        agents: the policy after each round so far.
    """

    data: Transitions
    model: Any
    agent: Any
    steps: int = 0
    returns: tuple[float, ...] = ()
    agents: tuple[Any, ...] = ()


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
    far in its attribute `data`.

    Args:
        env: a Gymnasium environment or `Dynamics`.
        model: an unfitted model. It is refitted after each round, unless it has a schedule of its
            own, as `LatentModel` does.
        loss: the loss to pass to the model's `fit`.
        planner: a function of the fitted model, such as `search` or `tree_search`. It may also take
            `data`, `discount`, `seed`, and the previous policy as `start`.
        steps: the number of real steps to take.
        seed: the random seed of the task, the exploration, the fits and the plans.
        rounds: how many equal rounds the steps are split into. Episodes continue across rounds.
        exploration: the probability at each step of starting to repeat a random action.
        data: a log of the same task to begin with. Its steps do not count towards `steps`.
        checkpoint: a file for the latest fit. Every step is written to a file beside it, whose
            suffix is `.steps`. A later call with the same file continues from them.
        after_round: a function that is called with each `Round`, for example to evaluate or save
            its policy. If it resets the environment, the current episode ends there.
        progress: a function that is called with the real steps taken and their total.

    Returns:
        The last round, whose `agent` can be passed to `evaluate` and `save`.

    Examples:
        >>> from vemodels import LowRankModel, MLELoss
        >>> from vemodels.environments import GridWorld
        >>> from vemodels.planners import learn_online, value_iteration
        >>> task, model = GridWorld("..G", discount=0.9), LowRankModel(3)
        >>> last = learn_online(task, model, MLELoss(), value_iteration, steps=400, rounds=1)
        >>> len(last.data), int(last.agent.player()(0))  # From the left cell, go right.
        (400, 3)
    """
    task, steps = Task.of(env), check_count("steps", steps)
    check_type("data", data, Transitions | None, "Transitions, as from collect() or read_log()")
    check_chance("exploration", exploration)
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise InputError(
            f"model must be an object with a fit, such as LatentModel(), not {model!r}."
        )
    schedule = getattr(model, "refits", partial(after_each_round, model))
    refits = schedule(task.spaces, steps, check_count("rounds", rounds), len(data) if data else 0)
    seeds = stream(seed, "rounds").integers(2**31, size=len(refits)).tolist()
    path = None if checkpoint is None else check_path(checkpoint, "checkpoint")
    latest, saved_at = load_latest(path) if path else Latest(), time.monotonic()
    ends = set(round_ends(steps, rounds))

    def report() -> None:
        if experience.steps % 10 == 0 or experience.steps == steps:
            if recent := experience.returns[-_RECENT_EPISODES:]:
                annotate(progress, f"recent return {sum(recent) / len(recent):.4g}")
            progress(experience.steps, steps)

    def current_round() -> Round:
        past = experience.steps, tuple(experience.returns), latest.agents
        return Round(experience.data, latest.model, latest.agent, *past)

    with open_journal(journal_of(path), task.spaces) if path else nullcontext() as journal:
        experience = OnlineSteps(task, steps, seed, data, journal)
        try:
            for refit, refit_seed in zip(refits, seeds, strict=True):
                if refit.step > latest.step:
                    experience.act_until(refit.step, report)
                    latest = _refitted(
                        latest, refit, experience.data, task.spaces, loss, planner, refit_seed
                    )
                    if refit.step in ends:
                        latest = latest._replace(agents=(*latest.agents, latest.agent))
                        with experience.lent():
                            after_round(current_round())
                    is_due = time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES
                    if path and (is_due or refit.step in ends):
                        save_latest(path, latest)
                        saved_at = time.monotonic()
                if refit.step == latest.step:
                    epsilon = exploration * refit.exploration if _has_signal(experience.data) else 1
                    experience.follow(latest.agent, epsilon, refit.noise)
        except BaseException as error:
            error.data = experience.data if len(experience) else None  # type: ignore[attr-defined]
            error.add_note(f"The {experience.steps:,} real steps so far are this error's `data`.")
            raise
    return current_round()


def _refitted(
    latest: Latest,
    refit: Refit,
    data: Transitions,
    spaces: Spaces,
    loss: Any,
    planner: Any,
    seed: int,
) -> Latest:
    offers = {"seed": lambda: seed, "start": lambda: latest.model}
    model = registry.call(refit.model.fit, offers, data, loss)
    planned = plan_with(
        planner, model, data=data, discount=data.discount, seed=seed, start=latest.agent
    )
    if planned.agent is None:
        raise InputError("Online learning needs a policy, but the planner gave only a score.")
    return Latest(refit.step, model, planned.acting_in(spaces), latest.agents)


def _has_signal(data: Transitions) -> bool:
    """Until rewards differ or an episode terminates, every plan is as good as any other."""
    return bool(np.ptp(data.rewards) > 0 or data.terminated.any())
