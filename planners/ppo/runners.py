"""One update of PPO, in a task that is compiled with the learner or in one stepped on the host."""

from copy import deepcopy
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vemodels._support.compiling import jit, jit_for_long_runs
from vemodels._support.seeds import stream
from vemodels.environments.dynamics import Dynamics, begin, draw_keys, replay_actions, unroll
from vemodels.environments.gym.copies import copies_of
from vemodels.environments.rollout import Copies, Experience, Stepper, columns_of
from vemodels.environments.task import Task
from vemodels.errors import InputError
from vemodels.planners.ppo.learner import Learner, LearnerState, Rollout
from vemodels.planners.ppo.network import Carry, Rates
from vemodels.training.batches import over_stack, stack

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


_update = jit(act_and_learn, static_argnums=(0, 1))


_update_of_long_run = jit_for_long_runs(act_and_learn, static_argnums=(0, 1))


class CompiledTask:
    """A task with `Dynamics`. All the seeds advance in one compiled program."""

    def __init__(self, dynamics: Dynamics, steps: int) -> None:
        self._dynamics, self.spaces = dynamics, dynamics.spaces
        self._update = _update_of_long_run if steps >= LONG_RUN_STEPS else _update

    def probe(self) -> dict[str, Any]:
        """A fingerprint of the task for checkpoints: the outcomes of fixed random actions."""
        rng, shape = stream(0, "probe"), (_PROBED_STEPS, _PROBED_COPIES)
        episodes = self.begin(draw_keys(rng, _PROBED_COPIES))
        actions = rng.integers(self.spaces.actions, size=shape)
        seen = replay_actions(self._dynamics, episodes, actions, draw_keys(rng, 2, *shape))
        return _fingerprint(seen, self._dynamics.step_limit)

    def begin(self, keys: np.ndarray) -> Any:
        return begin(self._dynamics, keys)

    def update(self, learner: Learner, runs: Run, draws: Draws, rates: Rates) -> tuple[Run, Report]:
        return self._update(self._dynamics, learner, runs, draws, rates)


class EpisodeLog(NamedTuple):
    """The current episodes. A simulator cannot be stored, but replaying these restores it."""

    seeds: np.ndarray  # The seed of each copy's reset, [C].
    ages: np.ndarray  # The number of steps taken since, [C].
    actions: np.ndarray  # [C, step limit, ...], of which the first `ages` have been taken.


class HostCopies(Copies):
    """Copies that keep their `EpisodeLog`. Discrete observations become one-hot."""

    def __init__(self, task: Task, copies: int) -> None:
        self._limit = task.step_limit
        if self._limit > MAX_STEP_LIMIT:
            raise InputError(
                f"Episodes may last at most {MAX_STEP_LIMIT:,} steps. Lower the limit."
            )
        make = partial(Stepper, vectors=True, flat=True, limit=self._limit)
        super().__init__(list(map(make, copies_of(task.env, copies))))
        self._is_under_way = False

    def fresh_history(self, seeds: np.ndarray) -> EpisodeLog:
        shape = len(seeds), self._limit
        actions: np.ndarray = np.zeros(shape, np.int32)
        if self.spaces.bounds:
            actions = np.zeros((*shape, self.spaces.actions), np.float32)
        return EpisodeLog(seeds, np.zeros(len(seeds), np.int32), actions)

    def restore(self, history: EpisodeLog) -> None:
        """Replay `history` on the first call. After that, the copies keep their own."""
        if not self._is_under_way:
            self.history, self._is_under_way = deepcopy(history), True
            for stepper, seed, age, actions in zip(self.steppers, *history, strict=True):
                stepper.reset(int(seed))
                for action in actions[:age]:
                    stepper.step(action)

    def advance(self, actions: np.ndarray, seeds: np.ndarray) -> Any:
        """One step of each copy, [C, ...]. Where an episode ends, the next has that copy's seed."""
        history = self.history
        history.actions[np.arange(len(actions)), history.ages] = actions
        seen = Experience._make(columns_of(self.step(actions, seeds.tolist())))
        history.ages[:] = [stepper.age for stepper in self.steppers]
        np.copyto(history.seeds, seeds, "unsafe", where=history.ages == 0)
        return seen._replace(rewards=seen.rewards.astype(np.float32))


class HostTask:
    """A Gymnasium environment. The seeds take turns, and each step of the agent is compiled."""

    def __init__(self, task: Task, seeds: int, copies: int) -> None:
        self._task, self._copies = task, [HostCopies(task, copies) for _ in range(seeds)]
        self.spaces = self._copies[0].spaces

    def probe(self) -> dict[str, Any]:
        """The fingerprint of `CompiledTask.probe`, without the parts that a seed does not fix."""
        first, second = self._probe_once(), self._probe_once()
        return {name: mark for name, mark in first.items() if mark == second[name]}

    def _probe_once(self) -> dict[str, Any]:
        rng, copies, steps = stream(0, "probe"), HostCopies(self._task, 2), []
        copies.restore(copies.fresh_history(np.arange(2)))
        for seeds in rng.integers(2**31, size=(_PROBED_STEPS, 2)):
            size = self.spaces.actions
            actions = (
                rng.normal(size=(2, size)) if self.spaces.bounds else rng.integers(size, size=2)
            )
            steps.append(copies.advance(actions, seeds))
        return _fingerprint(stack(steps), self._task.step_limit)

    def begin(self, keys: np.ndarray) -> Any:
        return self._copies[0].fresh_history(keys[:, 0])

    def update(self, learner: Learner, runs: Run, draws: Draws, rates: Rates) -> tuple[Run, Report]:
        runs, results = jax.device_get(runs), []
        for index, copies in enumerate(self._copies):
            run, drawn = jax.tree.map(itemgetter(index), (runs, draws))
            copies.restore(run.episodes)
            run, rollout = _act(copies, learner, run._replace(episodes=None), drawn)
            run, report = _learn(learner, run, rollout, drawn.minibatches, rates)
            results.append((run._replace(episodes=copies.history), report))
        return stack(results)


_learn = jit(learn, static_argnames="learner")


@partial(jit, static_argnames="learner")
def _choose(
    learner: Learner, state: LearnerState, last: Carry, ended: Any, observations: Any, noise: Any
) -> tuple[Carry, jax.Array]:
    return learner.act(state, last.forget(ended), observations, noise)


def _act(copies: HostCopies, learner: Learner, run: Run, draws: Draws) -> tuple[Run, Rollout]:
    state, last = jax.device_put((run.learner, run.carry))
    ended: Any = np.zeros(learner.copies, bool)
    steps, states = [], []
    for noise, seeds in zip(draws.noise, draws.keys[1, ..., 0], strict=True):
        last, actions = _choose(learner, state, last, ended, np.array(copies.observations), noise)
        seen = copies.advance(np.asarray(actions), seeds)
        ended = seen.terminated | seen.truncated
        steps.append(seen)
        states.append(last.hidden)
    rollout = Rollout(run.carry, Experience(*stack(steps)), stack(states))
    return run._replace(carry=last.forget(ended)), rollout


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
