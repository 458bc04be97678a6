"""One update, as a pure function: a rollout, learning from it, and a report of how it went."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vemodels.environments.interfaces.dynamics import Dynamics, Experience, unroll
from vemodels.planners.ppo.learner import Learner, LearnerState, Rollout
from vemodels.planners.ppo.methods import Rates
from vemodels.planners.ppo.network import Carry
from vemodels.training.batches import over_stack


class ReturnTally(NamedTuple):
    """The returns so far of the current episode in each copy, [C]."""

    total: Any
    discounted: Any
    weight: Any  # γ to the power of the steps taken.

    @classmethod
    def blank(cls, *shape: int) -> "ReturnTally":
        return cls(*(np.full(shape, value, np.float32) for value in (0, 0, 1)))


class Run(NamedTuple):
    """The whole state of one seed's training."""

    learner: LearnerState
    carry: Carry
    returns_so_far: ReturnTally
    episodes: Any  # `Episodes` for a compiled task, and `EpisodeLog` for one on the host.


class Draws(NamedTuple):
    """An update's random numbers. NumPy draws them faster than XLA does."""

    noise: Any  # For the actions, [T, C, ...].
    keys: Any  # For the task's steps and resets, [2, T, C, 2].
    minibatches: Any  # The copies that each Adam step learns from.


class Report(NamedTuple):
    sums: Array  # The finished episodes' count, total return and total discounted return, [3].
    losses: Array  # The mean of each of `LOSSES` over the Adam steps, [3].
    finite: Array  # For the observations, for the rewards, and for the loss and weights, [3].


def act(dynamics: Dynamics, learner: Learner, run: Run, draws: Draws) -> tuple[Run, Rollout]:
    """T steps of every copy of a compiled task."""
    choose, blank = partial(learner.act, run.learner), learner.network.blank(learner.copies)
    (episodes, carry), (seen, carried) = unroll(
        dynamics, run.episodes, choose, draws.noise, draws.keys, run.carry, blank
    )
    rollout = Rollout(run.carry, seen, carried.hidden)
    return run._replace(carry=carry, episodes=episodes), rollout


def learn(
    learner: Learner, run: Run, rollout: Rollout, minibatches: Array, rates: Rates
) -> tuple[Run, Report]:
    seen = rollout.seen
    state, (loss, losses) = learner.learn(run.learner, rollout, minibatches, rates)
    returns_so_far, sums = tally(run.returns_so_far, seen, rates.discount)
    watched = (seen.observations, seen.next_observations), seen.rewards, (loss, state.params)
    finite = jnp.stack([_is_finite(tree) for tree in watched])
    return run._replace(learner=state, returns_so_far=returns_so_far), Report(sums, losses, finite)


def tally(
    returns_so_far: ReturnTally, seen: Experience, discount: float
) -> tuple[ReturnTally, Array]:
    """Add up the unscaled rewards. A truncated episode counts like any other."""

    def add(so_far: ReturnTally, step: tuple[Array, Array]) -> tuple[ReturnTally, Array]:
        reward, ended = step
        total, discounted = so_far.total + reward, so_far.discounted + so_far.weight * reward
        ongoing = ReturnTally(total, discounted, so_far.weight * discount)
        finished = jnp.stack([jnp.ones_like(total), total, discounted]) * ended
        return jax.tree.map(partial(jnp.where, ended), ReturnTally.blank(), ongoing), finished

    returns_so_far, finished = jax.lax.scan(
        add, returns_so_far, (seen.rewards, seen.terminated | seen.truncated)
    )
    return returns_so_far, finished.sum((0, 2))


def _is_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def act_and_learn(
    dynamics: Dynamics, learner: Learner, runs: Run, draws: Draws, rates: Rates
) -> tuple[Run, Report]:
    """Update in a compiled task. `runs`, `draws` and the results lead with an axis of seeds."""

    def update(run: Run, draws: Draws) -> tuple[Run, Report]:
        return learn(learner, *act(dynamics, learner, run, draws), draws.minibatches, rates)

    return over_stack(update, runs, draws)
