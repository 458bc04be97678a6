"""Measuring a policy's return in a task."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import ceil, log
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from vemodels._support import arrays, compiling
from vemodels._support.progress import Progress, silent
from vemodels._support.seeds import stream
from vemodels.data.masks import stacked
from vemodels.environments.actors import checked_policy, run_on_host
from vemodels.environments.dynamics import Dynamics, draw_keys, run_policy, typed_keys
from vemodels.environments.rollout import Actor, Copies, Step, columns_of
from vemodels.environments.task import Task, open_task, steps_a_task
from vemodels.errors import DivergedError, InputError, check_count, warn
from vemodels.interfaces import Context, Policy
from vemodels.tabular.bellman import NO_ACTION

MAX_EPISODES = 1_000_000
USUAL_CAP, USUAL_EPISODES = 10_000, 100
_COPIES, _STRETCH = 100, 100
# For a small policy a call costs more than its arithmetic, so ten copies cost little more than one.
_HOST_COPIES = 10
_SAMPLED_STEPS = 20_000
_NEGLIGIBLE_WEIGHT = 1e-4  # A sampled episode stops where γᵗ falls below this.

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
        max_episode_steps: the cap on an episode's steps, or None if only the task's limit applied.
        cut_share: the share of the episodes that this cap cut.
    """

    returns: np.ndarray
    discounted_value: float
    is_cut: bool = False
    cut_after: int = 0
    max_episode_steps: int | None = None
    cut_share: float = 0.0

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


@steps_a_task
def evaluate(
    env: Any,
    policy: Any,
    episodes: int | None = None,
    *,
    seed: int = 0,
    progress: Progress = silent,
    flatten: bool = True,
    max_episode_steps: int | None = None,
) -> Evaluation:
    """Run a policy for whole episodes.

    Args:
        env: anything that `as_task` takes.
        policy: a `Policy`, or a function from an observation to an action that counts from 0.
            A MultiDiscrete or MultiBinary action may also be the task's own array. If the function
            has a parameter `mask`, it is given the allowed actions, where the task has masks.
        episodes: the number of episodes. The default is 100, but a task that never ends would take
            a million steps, so it stops at the second episode that the default cap cuts.
        seed: the random seed of the task and the policy. No episode is shared with `collect`.
        progress: a function that is called with the episodes done and their total.
        flatten: whether a `policy` that is a function gets each observation as an index or a flat
            vector (True), or as the task gives it (False). An image of more than 1,000 numbers
            is never flattened.
        max_episode_steps: a cap on each episode's steps. By default it is 10,000 in a task with no
            time limit, and a table with none is truncated after 200.

    Examples:
        >>> from vemodels.environments import Tiger, evaluate
        >>> evaluate(Tiger(), lambda observation: 0, episodes=2).mean_return  # Listen 200 times.
        -200.0
    """
    may_stop = episodes is None and max_episode_steps is None
    episodes = USUAL_EPISODES if episodes is None else episodes
    check_count("episodes", episodes, most=MAX_EPISODES)
    task, rng, exact = open_task(env), stream(seed, "evaluation"), None
    if not callable(policy):
        policy = checked_policy(policy, task.spaces)
        table = task.pomdp or task.mdp
        exact = policy.exact_value(table) if table else None
    cap = None if task.time_limit else USUAL_CAP
    if max_episode_steps is not None:
        cap = check_count("max_episode_steps", max_episode_steps)
    returns, cuts = np.zeros((2, episodes)), []
    with ExitStack() as opened:
        if task.dynamics and not callable(policy):
            limit = min(task.step_limit, cap or task.step_limit)
            played = _compiled_episodes(replace(task.dynamics, step_limit=limit), policy, rng)
        elif isinstance(task.env, VectorEnv):
            raise InputError("evaluate needs a single environment, not a vector of them.")
        elif task.remake and not callable(policy) and episodes >= _HOST_COPIES:
            vectors, flat = policy.spaces.vectors, not policy.seen_spaces.has_images
            copies = task.copies(_HOST_COPIES, opened, vectors=vectors, flat=flat, limit=cap)
            copies.reset(int(rng.integers(2**31)) for _ in range(copies.count))
            rollout = copies.run(_batched_actor(policy, copies.count, rng))
            played = _host_episodes(rollout, copies.count, episodes)
            may_stop = False  # The copies' short episodes would come first.
        else:
            _, rollout = run_on_host(task, policy, rng, flatten=flatten, limit=cap)
            played = _host_episodes(rollout, 1, episodes)
        for index, (rewards, terminated) in zip(range(episodes), played, strict=False):
            cuts += [] if terminated else [len(rewards)]
            returns[:, index] = rewards.sum(), rewards @ task.discount ** np.arange(len(rewards))
            progress(index + 1, episodes)
            if may_stop and cuts.count(cap or 0) == 2:
                returns, episodes = returns[:, : index + 1], index + 1
                break
    if not np.isfinite(returns).all():
        raise DivergedError("The task returned a NaN or infinite reward. Check its step.")
    value = float(returns[1].mean()) if exact is None else exact
    is_cut = exact is None and _cuts_matter(cuts, episodes, task.discount)
    cut_share = cuts.count(cap or 0) / episodes
    return Evaluation(returns[0], value, is_cut, max(cuts, default=0), cap, cut_share)


def sampled_value(task: Task, policy: ArrayLike, seed: int) -> float:
    """The mean discounted return of the episodes that begin within 20,000 steps.

    `policy` is an action for each state, [S]. Where it is −1, the action is random.
    """
    if task.spaces.vectors or isinstance(task.env, VectorEnv):
        raise InputError("Rollouts need a single environment with discrete observations.")
    count, discount, rng = task.spaces.actions, task.discount, stream(seed, "evaluation")
    actions = arrays.indices("policy", policy, (task.spaces.observations,), count, least=NO_ACTION)

    def actor(copies: Copies) -> list[Any]:
        action = actions[copies.observations[0]]
        return copies.allowed([rng.integers(count) if action == NO_ACTION else action], rng)

    horizon = ceil(log(_NEGLIGIBLE_WEIGHT) / log(max(discount, _NEGLIGIBLE_WEIGHT)))
    copies = task.copies(limit=horizon)
    copies.reset([int(rng.integers(2**31))])
    copies.reset([None])
    total, episodes, age, cuts = 0.0, 0, 0, []
    for taken, (_, step) in enumerate(copies.run(actor), 1):
        total, age = total + discount**age * step.reward, age + 1
        if step.ended:
            cuts += [age] if age < horizon and not step.terminated else []
            episodes, age = episodes + 1, 0
            if taken >= _SAMPLED_STEPS:
                break
    if _cuts_matter(cuts, episodes, discount):
        warn(
            f"The time limit cut episodes after {max(cuts):,} steps, so their discounted value "
            "leaves out what would have come later. Raise it with max_episode_steps."
        )
    return total / episodes


def _cuts_matter(lengths: list[int], episodes: int, discount: float) -> bool:
    """Whether truncation left out over 1% of the discounted steps, which a plan's value counts."""
    return bool(np.sum(discount ** np.array(lengths)) > 0.01 * episodes)


def _host_episodes(steps: Iterator[tuple[int, Step]], copies: int, count: int) -> Iterator[Episode]:
    """Every episode that begins is finished, so none is favoured for being short."""
    running: dict[int, list[float]] = {copy: [] for copy in range(copies)}
    while latest := dict(islice(steps, copies)):
        for copy in list(running):
            step = latest[copy]
            running[copy].append(step.reward)
            if step.ended:
                yield np.array(running.pop(copy)), step.terminated
                if count > copies:
                    running[copy], count = [], count - 1


def _compiled_episodes(dynamics: Dynamics, policy: Any, rng: Generator) -> Iterator[Episode]:
    """Yield each copy's first episode, since taking the first to end would favour short ones."""
    while True:
        stretches, is_over = [], np.zeros(_COPIES, bool)
        rollout = run_policy(dynamics, policy, rng, _STRETCH, _COPIES)
        while not is_over.all():
            seen = next(rollout)
            stretches.append((seen.rewards.astype(float), seen.terminated, seen.ended))
            is_over |= seen.ended.any(0)
        rewards, terminated, ended = map(np.concatenate, zip(*stretches, strict=True))
        for copy, last in enumerate(ended.argmax(0)):
            yield rewards[: last + 1, copy], terminated[last, copy]


def _batched_actor(policy: Policy, count: int, rng: Generator) -> Actor:
    """Chooses the actions of all the copies on the host in one compiled call."""
    with compiling.float32():
        leaves, kind = jax.tree.flatten(jax.device_put(policy))
        carry = jax.tree.map(lambda leaf: np.stack([leaf] * count), policy.init())

    def actor(copies: Copies) -> np.ndarray:
        nonlocal carry
        seen = jax.tree.map(lambda *each: np.array(each), *copies.observations)
        begins, keys = np.array(copies.begins), draw_keys(rng, count)
        contexts = Context(stacked(copies.masks), *columns_of(copies.previous))
        with compiling.float32():
            carry, actions = _act(kind, leaves, carry, begins, seen, keys, contexts)
        return np.asarray(actions)

    return actor


@partial(compiling.jit_for_long_runs, static_argnums=0)
def _act(
    kind: Any, leaves: Any, carry: Any, begins: Any, seen: Any, keys: Any, contexts: Context
) -> Any:
    policy = jax.tree.unflatten(kind, leaves)

    def act(carry: Any, begins: jax.Array, *given: Any) -> Any:
        carry = jax.tree.map(partial(jnp.where, begins), policy.init(), carry)
        return policy.act_in(carry, *given)

    return jax.vmap(act)(carry, begins, seen, typed_keys(keys), contexts)
