"""Double DQN in a Gymnasium environment, which acts in NumPy and learns compiled.

Axes: T steps, C copies of the task, H steps of a decision, D observation coordinates.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from vemodels._support.progress import Progress
from vemodels._support.seeds import key, stream
from vemodels.environments.rollout import Copies, VectorCopies, columns_of
from vemodels.interfaces import World
from vemodels.planners.dqn.compiled import explore, learn, learner_for
from vemodels.planners.dqn.holding import Decisions
from vemodels.planners.dqn.policy import GreedyPolicy
from vemodels.planners.dqn.q_learning import DQNSettings, Learner
from vemodels.planners.dqn.result import DQNResult, check_finite, finish

_QFunction = Callable[[np.ndarray], np.ndarray]

_learn = jax.jit(learn, static_argnames="learner", donate_argnames="state")


def train_on_host(
    copies: Copies,
    world: World | None,
    unlogged: tuple[int, ...],
    seed: int,
    settings: DQNSettings,
    discount: float,
    progress: Progress,
) -> DQNResult:
    spaces = copies.spaces
    learner = learner_for(settings, spaces.observations, spaces.actions, world, unlogged)
    state, random = learner.init(key(seed, "q-network")), stream(seed, "planner")
    kind = _VectorActor if isinstance(copies, VectorCopies) else _SingleActor
    actor = kind(copies, learner, stream(seed, "exploration"))
    for done in range(1, settings.rounds + 1):
        seen = actor.play(GreedyPolicy(state.params, world).unchecked_q_values)
        state = _learn(learner, state, seen, learner.draw(random), world, discount)
        check_finite(state, settings)
        progress(done * settings.round_steps, settings.rounds * settings.round_steps)
    result = finish(np.concatenate(actor.scores, 1), state, settings, discount, world)
    return replace(result, spaces=spaces)


class _SingleActor:
    """Plays each round's decisions in one environment.

    `_VectorActor` could do this too, but its bookkeeping for each step would slow a cheap task.
    """

    def __init__(self, copies: Copies, learner: Learner, random: np.random.Generator) -> None:
        self._stepper, self._learner, self._random = copies.steppers[0], learner, random
        copies.reset([int(random.integers(2**31))])
        self.scores: list[np.ndarray] = []

    def play(self, values: _QFunction) -> Decisions:
        """One round [T, 1, ...]. Each reward, end flag and length is added to `scores`."""
        stepper, settings = self._stepper, self._learner.settings
        made = []
        for action in explore(self._learner, self._random, settings.round_steps).tolist():
            start, rewards = stepper.observation, [0.0] * settings.hold
            if action < 0:
                action = int(values(start).argmax())
            for step in range(settings.hold):
                _, _, rewards[step], after, terminated, truncated = stepper.step(action)
                if ended := terminated or truncated:
                    break
            made.append((start, action, after, rewards, step + 1, terminated, ended, sum(rewards)))
        *columns, totals = (column[:, None] for column in columns_of(made))
        decisions = Decisions(*columns)
        self.scores.append(np.array([totals, decisions.ended, decisions.lengths]))
        return decisions


class _VectorActor:
    """Plays in a vector environment. Copies finish their decisions at different steps, so a round
    takes the first decisions to finish, and the rest wait for the next round."""

    def __init__(self, copies: Copies, learner: Learner, random: np.random.Generator) -> None:
        self._copies, self._learner, self._random = copies, learner, random
        self._copies.reset([int(random.integers(2**31))])
        # Each copy's decision under way: where it began, its action and its rewards so far.
        self._held: list[Any] = [None] * self._copies.count
        self._made: list[Any] = []
        self.scores: list[np.ndarray] = []

    def play(self, values: _QFunction) -> Decisions:
        """One round [T, 1, ...]. Each reward, end flag and length is added to `scores`."""
        wanted, count = self._learner.settings.round_steps, self._copies.count
        while (lacking := wanted - len(self._made)) > 0:
            draws = explore(self._learner, self._random, -(-lacking // count), count)
            scores = [[(0.0, False, 0)] * count for _ in draws]
            for drawn, scored in zip(draws.tolist(), scores, strict=True):
                self._step(values, drawn, scored)
            self.scores.append(np.array(scores).transpose(2, 0, 1))
        made, self._made = self._made[:wanted], self._made[wanted:]
        return Decisions._make(column[:, None] for column in columns_of(made))

    def _step(self, values: _QFunction, drawn: list[int], scored: list[Any]) -> None:
        held, hold = self._held, self._learner.settings.hold
        actions = [own[1] if own else action for own, action in zip(held, drawn, strict=True)]
        if min(actions) < 0:
            best = values(np.asarray(self._copies.observations)).argmax(-1).tolist()
            actions = [best[copy] if each < 0 else each for copy, each in enumerate(actions)]
        for copy, row in enumerate(self._copies.step(actions)):
            if row:
                before, action, reward, after, terminated, truncated = row
                start, _, paid = held[copy] = held[copy] or (before, action, [])
                paid.append(reward)
                if (ended := terminated or truncated) or len(paid) == hold:
                    held[copy], scored[copy] = None, (sum(paid), ended, len(paid))
                    rewards = paid + [0.0] * (hold - len(paid))
                    self._made.append((start, action, after, rewards, len(paid), terminated, ended))
