"""Logs that reach `improve` through the reader. Some do not say what they mean."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import known_logs as known
import numpy as np
import pandas as pd

from vemodels.environments import read_log


class Filed(NamedTuple):
    """A task whose log is a data frame with no next states. Its last `hidden` coordinates are
    columns that the state leaves out. One coordinate of whole numbers is read as labels."""

    task: known.Vector
    edit: Callable = lambda frame, rng: frame
    hidden: int = 0
    is_stream: bool = False

    def log(self, size, rng):
        data = (
            self.task._replace(limit=size).log(1, rng)
            if self.is_stream
            else self.task.log(size, rng)
        )
        seen = data.states.shape[1] - self.hidden
        names = ["state"] if seen == 1 else [f"obs_{n}" for n in range(seen)]
        frame = pd.DataFrame(data.states, columns=names + ["condition"] * self.hidden)
        frame = frame.assign(action=data.actions, reward=data.rewards)
        if not self.is_stream:
            frame = frame.assign(episode=data.episodes, terminated=data.terminated)
            frame = frame.assign(truncated=data.truncated)
        return read_log(self.edit(frame, rng), discount=data.discount)

    def value(self, agent=None):
        def policy(states):
            if not getattr(agent, "labels", None):
                return agent.probabilities(states[:, : states.shape[1] - self.hidden])
            table = self.task.logging(states)
            for label, row in zip(agent.labels.states, agent.probabilities, strict=True):
                if row.any():
                    table[np.ix_(states[:, 0] == int(label), np.int_(agent.labels.actions))] = row
            return table

        return self.task.value(agent and policy)


def without(*names):
    return lambda frame, rng: frame.drop(columns=list(names))


def chain(rng, size):
    """A random MDP with `size` states and three actions, which starts from state 0."""
    moves, rewards = rng.dirichlet(np.full(size, 0.2), (size, 3)), rng.normal(size=(size, 3))
    moves, chances = 0.98 * moves + 0.02 / size, rng.dirichlet(np.full(3, 3), size)

    def step(states, actions, rng):
        here, draws = states[:, 0].astype(int), rng.random((len(states), 1))
        following = (draws > moves[here, actions].cumsum(1)[:, :-1]).sum(1)
        paid = rewards[here, actions] + 0.5 * rng.normal(size=len(here))
        return 1.0 * following[:, None], paid, np.zeros(len(here), bool)

    def logging(states):
        return chances[states[:, 0].astype(int)]

    return known.Vector(lambda count, rng: np.zeros((count, 1)), step, logging, 25, 0.9)


def sequential(rng, size):
    """A table for a negative size, and otherwise vectors. Either rewards some change."""
    if size < 0:
        return chain(rng, -size)
    task = known.thermostat(rng, size, "straight", slips=0.6, shift=0.5)
    return task._replace(start=lambda count, rng: np.zeros((count, size)))


def stream(rng, size, late=()):
    """One long run, with only a state, an action and a reward in each row."""

    def edit(frame, rng):
        return frame.assign(**{name: frame[name].shift(fill_value=0) for name in late})

    return Filed(sequential(rng, size), edit, is_stream=True)


def harmless_columns(rng, size):
    def edit(frame, rng):
        noise = rng.normal(size=len(frame))
        return frame.assign(
            row=range(len(frame)),
            action_name=np.take(["wait", "act", "other"], frame.action),
            cents=np.round(100 * frame.reward),
            went_well=frame.reward > frame.reward.median(),
            dose=frame.action + noise,
            weekend=rng.random(len(frame)) < 2 / 7,
            site=rng.choice(list("abcdefghijkl"), len(frame)),
            is_high=frame.iloc[:, 0] > frame.iloc[:, 0].median(),
        )

    return Filed(sequential(rng, size), edit)


def investment(rng, size):
    """An upgrade pays back only after the episode's end, and no column says that it has one."""
    length = int(rng.integers(3, 9))

    def start(count, rng):
        return np.hstack([np.zeros((count, 1)), rng.normal(size=(count, size - 1))])

    def step(states, actions, rng):
        following = start(len(states), rng)
        following[:, 0] = np.maximum(states[:, 0], actions)
        rewards = states[:, 0] - 1.5 * length * actions + 0.3 * rng.normal(size=len(states))
        return following, rewards, np.zeros(len(states), bool)

    task = known.Vector(
        start, step, lambda x: np.tile([0.85, 0.15], (len(x), 1)), length, 0.98, True
    )
    return Filed(task, without("terminated", "truncated"))


def time_limit_as_done(rng, size):
    """Cashing in pays now and loses more later, which a time limit marked as `done` hides."""
    task = investment(rng, size).task

    def step(states, actions, rng):
        following, rewards, ends = task.step(states, actions, rng)
        return following, np.where(states[:, 0] > 0, -1, -rewards), ends

    def edit(frame, rng):
        return frame.assign(done=frame.truncated).drop(columns=["terminated", "truncated"])

    return Filed(task._replace(step=step, terminates_at_limit=False), edit)


def unmarked_bandit(rng, size):
    task = known.bandit(rng, max(size, 2))
    if size == 1:
        means = rng.normal(size=(6, 2)) / 2

        def step(states, actions, rng):
            rewards = means[states[:, 0].astype(int), actions] + rng.normal(size=len(states))
            return states, rewards, np.zeros(len(states), bool)

        task = task._replace(start=lambda count, rng: 1.0 * rng.integers(6, size=(count, 1)))
        task = task._replace(step=step, logging=lambda states: np.full((len(states), 2), 0.5))
    return Filed(task, without("episode", "terminated", "truncated"))


def confounded(rng, size):
    """Treatment helps a little, but goes to the worse cases. How much worse, and how surely it
    goes to them, differ from log to log, as do the kind of column and the episodes' length."""
    harm, bias, is_binary = np.exp(rng.uniform(-1.5, 1.5)), rng.uniform(1, 3), rng.random() < 0.5

    def start(count, rng):
        seen = rng.normal(size=(count, size)) if size > 1 else rng.integers(5, size=(count, 1))
        condition = rng.normal(size=count)
        return np.column_stack([seen, np.sign(condition) if is_binary else condition])

    def step(states, actions, rng):
        rewards = np.sin(states[:, 0]) + 0.1 * actions - harm * states[:, -1]
        return start(len(states), rng), rewards + rng.normal(size=len(states)), actions < 0

    def logging(states):
        chance = 1 / (1 + np.exp(-bias * states[:, -1]))
        return np.stack([1 - chance, chance], 1)

    return Filed(known.Vector(start, step, logging, int(rng.choice([1, 5])), 0.9, True), hidden=1)


lagged_reward, lagged_both = (
    partial(stream, late=late) for late in (["reward"], ["action", "reward"])
)
