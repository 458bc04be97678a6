"""Measuring a policy's return in a task."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from scipy.special import stdtrit

from vemodels._support.progress import Progress, silent
from vemodels._support.seeds import stream
from vemodels.environments.catalog import open_task
from vemodels.environments.collecting import compiled_walks, host_walks
from vemodels.environments.gym.sampled import cuts_matter
from vemodels.environments.gym.stepping import Copies, HostStepper, Row
from vemodels.environments.interfaces.dynamics import Dynamics
from vemodels.errors import DivergedError, InputError, check_count

MAX_EPISODES = 1_000_000
_COPIES, _STRETCH = 100, 100
# For a small policy a call costs more than its arithmetic, so ten copies cost little more than one.
_HOST_COPIES = 10

Episode = tuple[np.ndarray, bool]
"""An episode's rewards, and whether it terminated."""


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The episodes of one policy, from the task's own start states.

    Attributes:
        returns: the undiscounted return of each episode.
        discounted_value: the expected discounted return. It is exact for a tabular policy in a
            task with a known table, and otherwise it is the mean over the episodes.
        is_cut: whether a time limit left out over 1% of that mean's discounted steps.
        cut_after: the length of the longest episode that was truncated, or 0 if none was.
    """

    returns: np.ndarray
    discounted_value: float
    is_cut: bool = False
    cut_after: int = 0

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return float(self.returns.mean())

    @property
    def interval(self) -> float:
        """The half-width of Student's 95% interval for that mean. It is NaN for one episode."""
        count = len(self.returns)
        if count < 2:
            return np.nan
        return float(stdtrit(count - 1, 0.975) * self.returns.std(ddof=1) / count**0.5)

    def __repr__(self) -> str:
        return (
            f"Evaluation(mean_return={self.mean_return:.4g} ± {self.interval:.2g}, "
            f"discounted_value={self.discounted_value:.4g}{' (cut by a time limit)' * self.is_cut}"
            f", episodes={len(self.returns)})"
        )


def evaluate(
    env: Any,
    policy: Any,
    episodes: int = 100,
    *,
    seed: int = 0,
    progress: Progress = silent,
    flatten: bool | None = None,
) -> Evaluation:
    """Run a policy for whole episodes.

    A task with no time limit is truncated after 1,000 steps, or after 200 if it is tabular.

    Args:
        env: anything that `as_task` takes.
        policy: a `Policy`, or a function from an observation to an action that counts from 0.
            A MultiDiscrete or MultiBinary action may also be the task's own array.
        episodes: the number of episodes.
        seed: the random seed of the task and the policy. No episode is shared with `collect`.
        progress: a function that is called with the episodes done and their total.
        flatten: whether a `policy` that is a function gets each observation as an index or a flat
            vector (True), or as the task gives it (False). By default it gets the flat form until
            it raises an error, except that a large image is never flattened.

    Returns:
        Each episode's return, their mean with its interval, and the discounted value.

    Examples:
        >>> from vemodels.environments import Tiger, evaluate
        >>> evaluate(Tiger(), lambda observation: 0, episodes=2).mean_return  # Listen 200 times.
        -200.0
    """
    if check_count("episodes", episodes) > MAX_EPISODES:
        raise InputError(f"{episodes:,} episodes is past the limit of {MAX_EPISODES:,}.")
    task, rng, exact = open_task(env), stream(seed, "evaluation"), None
    if not callable(policy):
        policy = host_walks.checked_policy(policy, task.spaces)
        table = task.pomdp or task.mdp
        exact = policy.exact_value(table) if table else None
    if task.dynamics and not callable(policy):
        played = _compiled_episodes(task.dynamics, policy, rng)
    elif isinstance(task.env, VectorEnv):
        raise InputError("evaluate needs a single environment, not a vector of them.")
    elif task.remake and not callable(policy) and episodes >= _HOST_COPIES:
        vectors, flat = policy.spaces.vectors, not policy.seen_spaces.has_images
        make = partial(HostStepper, vectors=vectors, flat=flat, limit=task.step_limit)
        copies = Copies([make(task.remake()) for _ in range(_HOST_COPIES)])
        copies.reset(int(rng.integers(2**31)) for _ in range(_HOST_COPIES))
        steps = copies.walk(compiled_walks.chooser(policy, _HOST_COPIES, rng))
        played = _host_episodes(steps, _HOST_COPIES, episodes)
    else:
        played = _host_episodes(host_walks.walk(task, policy, rng, flatten=flatten)[1], 1, episodes)
    returns, cuts = np.zeros((2, episodes)), []
    for index, (rewards, terminated) in zip(range(episodes), played, strict=False):
        cuts += [] if terminated else [len(rewards)]
        returns[:, index] = rewards.sum(), rewards @ task.discount ** np.arange(len(rewards))
        progress(index + 1, episodes)
    if not np.isfinite(returns).all():
        raise DivergedError("The task returned a NaN or infinite reward. Check its step.")
    if exact is not None:
        return Evaluation(returns[0], exact, cut_after=max(cuts, default=0))
    is_cut = cuts_matter(cuts, episodes, task.discount)
    return Evaluation(returns[0], float(returns[1].mean()), is_cut, max(cuts, default=0))


def _host_episodes(steps: Iterator[tuple[int, Row]], copies: int, count: int) -> Iterator[Episode]:
    """Every episode that begins is finished, so none is favoured for being short."""
    running: dict[int, list[float]] = {copy: [] for copy in range(copies)}
    while rows := dict(islice(steps, copies)):
        for copy in list(running):
            *_, reward, _, terminated, truncated = rows[copy]
            running[copy].append(reward)
            if terminated or truncated:
                yield np.array(running.pop(copy)), terminated
                if count > copies:
                    running[copy], count = [], count - 1


def _compiled_episodes(
    dynamics: Dynamics, policy: Any, rng: np.random.Generator
) -> Iterator[Episode]:
    """Yield each copy's first episode, since taking the first to end would favour short ones."""
    while True:
        rewards, ends, terminated, is_over = [], [], [], np.zeros(_COPIES, bool)
        for seen in compiled_walks.walk(dynamics, policy, rng, _STRETCH, _COPIES):
            rewards.append(seen.rewards)
            terminated.append(seen.terminated)
            ends.append(seen.terminated | seen.truncated)
            is_over |= np.any(ends[-1], 0)
            if is_over.all():
                break
        paid, has_ended = np.concatenate(rewards, dtype=float), np.concatenate(terminated)
        for copy, last in enumerate(np.concatenate(ends).argmax(0)):
            yield paid[: last + 1, copy], has_ended[last, copy]
