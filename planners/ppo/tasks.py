"""The two ways to run a task: compiled together with the learner, or stepped on the host."""

from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from vemodels._support.compiling import jit, jit_for_long_runs
from vemodels._support.seeds import stream
from vemodels.environments.interfaces.dynamics import (
    Dynamics,
    Experience,
    begin,
    draw_keys,
    replay_actions,
)
from vemodels.environments.interfaces.task import Task
from vemodels.planners.ppo import updates
from vemodels.planners.ppo.host_copies import HostCopies
from vemodels.planners.ppo.learner import Learner, LearnerState, Rollout
from vemodels.planners.ppo.methods import Rates
from vemodels.planners.ppo.network import Carry
from vemodels.planners.ppo.updates import Draws, Report, Run
from vemodels.training.batches import stack

# This many random steps tell two tasks apart, and take almost no time.
_PROBED_STEPS, _PROBED_COPIES = 256, 32
# From this length on, running 10% faster repays six more seconds of compiling.
LONG_RUN_STEPS = 1_000_000

_update = jit(updates.act_and_learn, static_argnums=(0, 1))
_update_of_long_run = jit_for_long_runs(updates.act_and_learn, static_argnums=(0, 1))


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


_learn = jit(updates.learn, static_argnames="learner")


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
