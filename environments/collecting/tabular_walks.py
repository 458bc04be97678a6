"""Random walks in a task with a known table, many steps at a time."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from vemodels._support.seeds import stream
from vemodels.data.transitions import Transitions
from vemodels.environments.interfaces.tabular_env import TabularEnv
from vemodels.errors import InputError
from vemodels.tabular.mdp import RowSampler

_EPISODE_LENGTH = 10
_BLOCK = 1 << 14  # Episodes stepped together: few enough to stay in the processor's cache.


class _WalkSteps(NamedTuple):
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class _RandomWalker:
    """Takes one random step from each of many states, and restarts the episodes that end."""

    def __init__(self, env: TabularEnv, start: np.ndarray, rng: np.random.Generator) -> None:
        self._env, self._rng = env, rng
        self._alive = np.asarray(env.mdp.allowed.any(0))
        start = start * self._alive
        if not start.any():
            raise InputError("Every start state is terminal, so there is nothing to collect.")
        self._start = RowSampler(start[None] / start.sum())
        # Each state's allowed actions come first.
        self._actions = np.argsort(~env.mdp.allowed, axis=0, kind="stable").astype(np.int32)
        self._choices = env.mdp.allowed.sum(0)

    def begin(self, count: int) -> np.ndarray:
        return self._start(np.zeros(count, np.intp), self._rng).astype(np.int32)

    def step(self, states: np.ndarray) -> tuple[_WalkSteps, np.ndarray]:
        """The transitions, and the states from which the walks continue."""
        choice = (self._rng.random(len(states)) * self._choices[states]).astype(np.intp)
        actions = self._actions[choice, states]
        next_states, rewards, terminated = self._env.transition(actions, states, self._rng)
        next_states = next_states.astype(np.int32)
        ended = terminated | ~self._alive[next_states]
        resume = next_states.copy()
        resume[ended] = self.begin(int(ended.sum()))
        truncated = ended & ~terminated
        return _WalkSteps(states, actions, rewards, next_states, terminated, truncated), resume


def collect_tabular(env: TabularEnv, steps: int, seed: int, *, spread: bool) -> Transitions:
    mdp, rng = env.mdp, stream(seed, "data")
    if spread:
        draws = _short_episodes(_RandomWalker(env, np.ones(mdp.num_states), rng), steps)
    else:
        draws = _one_walk(_RandomWalker(env, mdp.start, rng), steps)
    return Transitions(
        *draws,
        num_states=mdp.num_states,
        num_actions=mdp.num_actions,
        discount=mdp.discount,
        is_offline=False,
    )


def _short_episodes(walker: _RandomWalker, steps: int) -> list[np.ndarray]:
    episodes = -(-steps // _EPISODE_LENGTH)
    blocks = []
    for first in range(0, episodes, _BLOCK):
        states, by_time = walker.begin(min(_BLOCK, episodes - first)), []
        for _ in range(_EPISODE_LENGTH):
            draws, states = walker.step(states)
            by_time.append(draws)
        draws.truncated[:] = ~draws.terminated
        blocks.append([np.stack(field, 1).ravel() for field in zip(*by_time, strict=True)])
    return [np.concatenate(field)[:steps] for field in zip(*blocks, strict=True)]


def _one_walk(walker: _RandomWalker, steps: int) -> list[np.ndarray]:
    # A walk is sequential, but the draws from one state are independent. So draw them in
    # batches, and let each visit take the state's next unused one.
    batches: list[_WalkSteps] = []
    drawn = 0

    @cache  # Each state has one queue, which every visit continues.
    def departures(state: int) -> Iterator[tuple[int, int]]:
        nonlocal drawn
        size = 32
        while True:
            draws, resume = walker.step(np.full(size, state, np.int32))
            batches.append(draws)
            drawn += size
            yield from enumerate(resume.tolist(), drawn - size)
            size = min(2 * size, 2048)

    state, used = int(walker.begin(1)[0]), np.empty(steps, np.intp)
    for step in range(steps):
        used[step], state = next(departures(state))
    return [np.concatenate(field)[used] for field in zip(*batches, strict=True)]
