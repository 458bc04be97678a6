"""One update of PPO, in a task that is compiled with the learner or in one stepped on the host."""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vemodels._support.compiling import jit, jit_for_long_runs
from vemodels._support.seeds import stream
from vemodels.data.masks import or_random, stacked
from vemodels.environments.dynamics import Dynamics, begin, draw_keys, replay_actions, unroll
from vemodels.environments.rollout import Copies, Experience
from vemodels.environments.task import Task
from vemodels.errors import check_count
from vemodels.planners.ppo.learner import Learner, LearnerState, Rates, Rollout
from vemodels.planners.ppo.network import Carry

# This many random steps tell two tasks apart, and take almost no time.
_PROBED_STEPS, _PROBED_COPIES = 256, 32
# From this length on, running 10% faster repays six more seconds of compiling.
LONG_RUN_STEPS = 1_000_000
MAX_STEP_LIMIT = 1_000_000


class ReturnTally(NamedTuple):
    """The returns so far of the current episode in each copy, [C]."""

    total: Any
    discounted: Any
    weight: Any  # γ to the power of the steps taken.

    @classmethod
    def blank(cls, *shape: int) -> "ReturnTally":
        return cls(*(np.full(shape, value, np.float32) for value in (0, 0, 1)))


class Run(NamedTuple):
    """The whole state of training."""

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
    return run._replace(carry=carry, episodes=episodes), Rollout(run.carry, seen, carried.hidden)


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

    returns_so_far, finished = jax.lax.scan(add, returns_so_far, (seen.rewards, seen.ended))
    return returns_so_far, finished.sum((0, 2))


def _is_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _act_and_learn(
    dynamics: Dynamics, learner: Learner, run: Run, draws: Draws, rates: Rates
) -> tuple[Run, Report]:
    return learn(learner, *act(dynamics, learner, run, draws), draws.minibatches, rates)


_update = jit(_act_and_learn, static_argnums=(0, 1))
_update_of_long_run = jit_for_long_runs(_act_and_learn, static_argnums=(0, 1))
_learn = jit(learn, static_argnames="learner")


class CompiledRunner:
    """Runs a task with `Dynamics`. A whole update is one compiled program."""

    def __init__(self, dynamics: Dynamics, steps: int) -> None:
        self._dynamics, self.spaces = dynamics, dynamics.spaces
        self.begin = partial(begin, dynamics)
        self.update = partial(_update_of_long_run if steps >= LONG_RUN_STEPS else _update, dynamics)

    def probe(self) -> dict[str, Any]:
        """A fingerprint of the task for checkpoints: the outcomes of fixed random actions."""
        rng, shape = stream(0, "probe"), (_PROBED_STEPS, _PROBED_COPIES)
        episodes = self.begin(draw_keys(rng, _PROBED_COPIES))
        actions = rng.integers(self.spaces.actions, size=shape)
        seen = replay_actions(self._dynamics, episodes, actions, draw_keys(rng, 2, *shape))
        return _fingerprint(seen, self._dynamics.step_limit)


class EpisodeLog(NamedTuple):
    """The current episodes. A simulator cannot be stored, but replaying these restores it."""

    seeds: np.ndarray  # The seed of each copy's reset, [C].
    ages: np.ndarray  # The number of steps taken since, [C].
    actions: np.ndarray  # [C, step limit, ...], of which the first `ages` have been taken.

    def replay(self, copies: Copies) -> None:
        rng = stream(0, "replay")  # A task that ignores its seed may now forbid a stored action.
        for stepper, seed, age, actions in zip(copies.steppers, *self, strict=True):
            stepper.reset(int(seed))
            for action in actions[:age]:
                stepper.step(or_random(action, stepper.mask, rng))

    def extend(self, seen: Experience, seeds: np.ndarray) -> None:
        """Record more steps. Where one ends an episode, the next began from its `seeds` [T, C]."""
        copies = np.arange(len(self.ages))
        for actions, ended, next_seeds in zip(seen.actions, seen.ended, seeds, strict=True):
            self.actions[copies, self.ages] = actions
            self.ages[:] = (self.ages + 1) * ~ended
            self.seeds[ended] = next_seeds[ended]


class HostRunner:
    """Runs a Gymnasium environment. Each step of the agent is compiled, and so is learning."""

    def __init__(self, task: Task, copies: int, opened: ExitStack) -> None:
        check_count("The time limit of an episode", task.step_limit, most=MAX_STEP_LIMIT)
        self._new_copies = partial(
            task.copies, opened=opened, vectors=True, flat=True, limit=task.step_limit
        )
        self._task, self._copies = task, self._new_copies(copies)
        self.spaces, self._is_under_way = self._copies.spaces, False

    def begin(self, keys: np.ndarray) -> EpisodeLog:
        action: Any = (np.float32, (self.spaces.actions,)) if self.spaces.bounds else np.int32
        actions = np.zeros((len(keys), self._task.step_limit), action)
        return EpisodeLog(keys[:, 0].copy(), np.zeros(len(keys), np.int32), actions)

    def update(self, learner: Learner, run: Run, draws: Draws, rates: Rates) -> tuple[Run, Report]:
        log, seeds = run.episodes, draws.keys[1, ..., 0]
        if not self._is_under_way:
            log.replay(self._copies)
            self._is_under_way = True
        state, carry = jax.device_put((run.learner, run.carry))
        noise, states, masks = iter(draws.noise), [], []

        def actor(copies: Copies) -> np.ndarray:
            nonlocal carry
            shown = np.array(copies.begins), np.array(copies.observations)
            masks.append(stacked(copies.masks))
            carry, actions = _choose(learner, state, carry, *shown, next(noise), masks[-1])
            states.append(carry.hidden)
            return np.asarray(actions)

        seen = self._copies.unroll(actor, seeds)
        log.extend(seen, seeds)
        rollout = Rollout(run.carry, seen, np.stack(states), stacked(masks))
        run = run._replace(carry=carry.forget(np.array(self._copies.begins)), episodes=None)
        run, report = _learn(learner, run, rollout, draws.minibatches, rates)
        return run._replace(episodes=log), report

    def probe(self) -> dict[str, Any]:
        """The fingerprint of `CompiledRunner.probe`, without the parts that a seed does not fix."""
        first, second = self._probe_once(), self._probe_once()
        return {name: mark for name, mark in first.items() if mark == second[name]}

    def _probe_once(self) -> dict[str, Any]:
        rng, copies = stream(0, "probe"), self._new_copies(2)
        copies.reset([0, 1])
        seeds = rng.integers(2**31, size=(_PROBED_STEPS, 2))
        seen = copies.unroll(partial(Copies.probes, rng=rng), seeds)
        return _fingerprint(seen, self._task.step_limit)


@partial(jit, static_argnames="learner")
def _choose(
    learner: Learner, state: LearnerState, last: Carry, ended: Any, *given: Any
) -> tuple[Carry, jax.Array]:
    return learner.act(state, last.forget(ended), *given)


def _fingerprint(seen: Experience, step_limit: int) -> dict[str, Any]:
    columns = {
        "observations": seen.next_observations,
        "rewards": seen.rewards,
        "terminations": seen.terminated,
    }
    # Weights of both signs would cancel, and equal ones would not see a change of order.
    weights = stream(0, "probe weights").random(seen.rewards.shape)
    means = {
        name: np.tensordot(weights / weights.sum(), np.asarray(column, float), 2).ravel().tolist()
        for name, column in columns.items()
    }
    return {"time limit": [step_limit], **means}
