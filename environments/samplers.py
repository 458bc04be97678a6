"""Random actions in a task with a known table, drawn many steps at a time."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from vemodels.data.transitions import Transitions
from vemodels.environments.exact import TabularEnv
from vemodels.environments.rollout import Experience
from vemodels.errors import InputError
from vemodels.tabular.mdp import RowSampler
from vemodels.tabular.pomdp import POMDP, Memory

_EPISODE_LENGTH = 10
_BLOCK = 1 << 14  # Episodes stepped together: few enough to stay in the processor's cache.


def sample_mdp(
    env: TabularEnv, steps: int, rng: np.random.Generator, *, spread: bool
) -> Transitions:
    """Short episodes from uniform states if `spread`, and otherwise one run from the start."""
    mdp = env.mdp
    if spread:
        draws = _short_episodes(_MDPSampler(env, np.ones(mdp.num_states), rng), steps)
    else:
        draws = _one_trajectory(_MDPSampler(env, mdp.start, rng), steps)
    return Transitions(
        *draws,
        num_states=mdp.num_states,
        num_actions=mdp.num_actions,
        discount=mdp.discount,
        is_offline=False,
    )


class _MDPSampler:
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

    def step(self, states: np.ndarray) -> tuple[Experience, np.ndarray]:
        """The transitions, and the states from which the episodes continue."""
        choice = (self._rng.random(len(states)) * self._choices[states]).astype(np.intp)
        actions = self._actions[choice, states]
        next_states, rewards, terminated = self._env.transition(actions, states, self._rng)
        next_states = next_states.astype(np.int32)
        ended = terminated | ~self._alive[next_states]
        resume = next_states.copy()
        resume[ended] = self.begin(int(ended.sum()))
        truncated = ended & ~terminated
        return Experience(states, actions, rewards, next_states, terminated, truncated), resume


def _short_episodes(sampler: _MDPSampler, steps: int) -> list[np.ndarray]:
    episodes = -(-steps // _EPISODE_LENGTH)
    blocks = []
    for first in range(0, episodes, _BLOCK):
        states, by_time = sampler.begin(min(_BLOCK, episodes - first)), []
        for _ in range(_EPISODE_LENGTH):
            draws, states = sampler.step(states)
            by_time.append(draws)
        draws.truncated[:] = ~draws.terminated
        blocks.append([np.stack(field, 1).ravel() for field in zip(*by_time, strict=True)])
    return [np.concatenate(field)[:steps] for field in zip(*blocks, strict=True)]


def _one_trajectory(sampler: _MDPSampler, steps: int) -> list[np.ndarray]:
    # A trajectory is sequential, but the draws from one state are independent. So draw them in
    # batches, and let each visit take the state's next unused one.
    batches: list[Experience] = []
    drawn = 0

    @cache  # Each state has one queue, which every visit continues.
    def departures(state: int) -> Iterator[tuple[int, int]]:
        nonlocal drawn
        size = 32
        while True:
            draws, resume = sampler.step(np.full(size, state, np.int32))
            batches.append(draws)
            drawn += size
            yield from enumerate(resume.tolist(), drawn - size)
            size = min(2 * size, 2048)

    state, used = int(sampler.begin(1)[0]), np.empty(steps, np.intp)
    for step in range(steps):
        used[step], state = next(departures(state))
    return [np.concatenate(field)[used] for field in zip(*batches, strict=True)]


def sample_pomdp(pomdp: POMDP, memory: Memory, steps: int, rng: np.random.Generator) -> Transitions:
    """Whole episodes as an agent with a memory sees them, over z = (o, m).

    An episode is truncated with probability 1 − γ after every step. Each z then stands for its
    hidden states in proportion to their discounted occupancy, so the empirical model tends to the
    effective MDP. An observation that only terminal states emit is a state with no action.
    """
    memory.check_fits(pomdp)
    if not pomdp.start[~pomdp.terminal].any():
        raise InputError("Every start state is terminal, so there is nothing to collect.")
    sampler = _POMDPSampler(pomdp, memory)
    batches, left, mean_length = [], steps, 1 / (1 - pomdp.discount)
    while left > 0:
        episodes = int(min(left, 1 << 20) / mean_length) + 1
        lengths = np.minimum(rng.geometric(1 - pomdp.discount, episodes), left)
        batches.append(sampler.episodes(lengths, rng))
        taken = len(batches[-1][0])
        left, mean_length = left - taken, max(taken / episodes, 1)
    return Transitions(
        *(np.concatenate(column)[:steps] for column in zip(*batches, strict=True)),
        num_states=pomdp.num_observations * memory.num_states,
        num_actions=pomdp.num_actions,
        discount=pomdp.discount,
        is_offline=False,
    )


class _POMDPSampler:
    def __init__(self, pomdp: POMDP, memory: Memory) -> None:
        self._pomdp, self._size = pomdp, memory.num_states
        self._begin, self._emit = RowSampler(pomdp.start[None]), RowSampler(pomdp.emissions)
        self._move = RowSampler(pomdp.transitions.reshape(-1, pomdp.num_states))
        self._remember = RowSampler(memory.updates.reshape(-1, memory.num_states))
        self._has_action = pomdp.emissions[~pomdp.terminal].sum(0) > 0

    def episodes(self, lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """The columns of `Transitions` for episodes of at most these lengths, one after another."""
        pomdp, size = self._pomdp, self._size
        episode = np.arange(len(lengths))
        state = self._begin(np.zeros_like(episode), rng)
        seen = self._emit(state, rng) * size
        rows = []
        for age in range(lengths.max()):
            continues = (age < lengths[episode]) & self._has_action[seen // size]
            episode, state, seen = episode[continues], state[continues], seen[continues]
            action = rng.integers(pomdp.num_actions, size=len(state))
            following = self._move(action * pomdp.num_states + state, rng)
            remembered = self._remember(action * pomdp.num_observations * size + seen, rng)
            next_seen = self._emit(following, rng) * size + remembered
            # In a terminal state that looks like a live one, the agent acts and the episode ends.
            ended = pomdp.terminal[state]
            reward = pomdp.rewards[action, state, following]
            rows.append((episode, seen, action, reward, next_seen, ended))
            episode, state, seen = episode[~ended], following[~ended], next_seen[~ended]
            if not episode.size:
                break
        episodes, *columns = map(np.concatenate, zip(*rows, strict=True))
        order = np.argsort(episodes, kind="stable")
        columns = [column[order] for column in columns]
        is_last = np.diff(episodes[order], append=-1) != 0
        return [*columns, is_last & ~columns[-1]]
