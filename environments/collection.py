"""Transitions from any kind of task, each by the fastest way that it allows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any, Literal

import numpy as np

from vemodels._support.seeds import stream
from vemodels.data.replay import Recorder
from vemodels.data.spaces import check_room
from vemodels.data.transitions import Transitions
from vemodels.environments.actors import Hold, checked_policy, random_actions, run_on_host
from vemodels.environments.exact import TabularEnv
from vemodels.environments.rollout import Copies, Experience
from vemodels.environments.task import Task, open_task, steps_a_task
from vemodels.errors import InputError, check_choice, check_count, check_type
from vemodels.tabular.mdp import RowSampler
from vemodels.tabular.pomdp import POMDP, Memory

MAX_STEPS = 100_000_000
_STEPS_A_COPY = 10_000
_EPISODE_LENGTH = 10  # In a table, with spread starts.
_EPISODES_AT_ONCE = 1 << 14  # Few enough to stay in the processor's cache.
_NO_START = "Every start state is terminal, so there is nothing to collect."


@steps_a_task
def collect(
    env: Any,
    steps: int,
    *,
    seed: int = 0,
    starts: Literal["spread", "task"] | None = None,
    memory: Memory | None = None,
    policy: Any = None,
    hold: Hold = 1,
    flatten: bool = True,
) -> Transitions:
    """Take `steps` steps in a task, and return them episode by episode.

    Args:
        env: anything that `as_task` takes.
        starts: where episodes begin. "task" uses the task's own start states. "spread" covers the
            states evenly: a tabular task restarts from a uniform state every 10 steps. "spread" is
            the default for random actions, wherever the task allows it.
        memory: the memory of a random agent in a POMDP. The states are z = (o, m), and each step
            truncates its episode with probability 1 − γ, so the data tends to the effective MDP.
        policy: a `Policy`, or a function from an observation to an action, as in `evaluate`.
            By default actions are uniformly random.
        hold: the number of steps for which each random action is repeated, in a task with vector
            observations. "varied" draws each length from 1 to 32, with a heavy tail.
        flatten: whether a `policy` that is a function gets flat observations, as in `evaluate`.

    Examples:
        >>> from vemodels.environments import FourRooms, collect
        >>> data = collect(FourRooms(), 1000)
        >>> len(data), data.num_states, data.num_actions
        (1000, 68, 4)
    """
    task = open_task(env)
    check_type("memory", memory, Memory | None, "a Memory")
    check_count("steps", steps, most=MAX_STEPS)
    if starts is not None:
        check_choice("starts", starts, ["spread", "task"])
    if hold != "varied":
        check_count("hold", hold)
    if hold != 1 and (policy is not None or task.mdp):
        raise InputError("Only random actions in a task with no table can be held. Leave out hold.")
    check_room(task.spaces, steps)
    is_compiled = task.dynamics and not callable(policy)
    spread = starts == "spread" if starts else policy is None and can_spread(task)
    if spread and not (can_spread(task) and (policy is None or is_compiled)):
        raise InputError('This task can begin only at its own starts, so starts must be "task".')

    rng = stream(seed, "data")
    if policy is None and (pomdp := task.pomdp):
        memory = memory or Memory.blank(pomdp)
        blocks = _pomdp_episodes(pomdp, memory, steps, rng)
        return _as_log(blocks, steps, pomdp, pomdp.num_observations * memory.num_states)
    if memory is not None:
        raise InputError("A memory needs a POMDP and no policy. Pass POMDP.from_mdp(env.mdp).")
    if not (policy is None or callable(policy)):
        policy = checked_policy(policy, task.spaces)
    if is_compiled:
        return _from_dynamics(task.dynamics, steps, rng, policy, hold, spread)
    if policy is None and task.mdp:
        sampler = _MDPSampler(task.source, spread, rng)
        blocks = sampler.short_episodes(steps) if spread else sampler.one_trajectory(steps)
        return _as_log(blocks, steps, task.mdp, task.mdp.num_states)
    return _from_host(task, steps, *run_on_host(task, policy, rng, flatten, hold))


def can_spread(task: Task) -> bool:
    """Whether episodes can begin anywhere. A random policy seldom gets far from the start."""
    if task.dynamics:
        return task.dynamics.spread_reset is not None
    return bool(task.mdp and not task.build_pomdp)


def _from_host(task: Task, steps: int, copies: Copies, rollout: Iterator[Any]) -> Transitions:
    share = steps // copies.count + 1
    # The copies of a vector environment take turns, so each has a log of its own.
    logs: dict[int, Recorder] = defaultdict(lambda: Recorder(copies.spaces, task.discount, share))
    for copy, step in islice(rollout, steps):
        logs[copy].add(*step)
    first, *others = (logs[copy].data for copy in sorted(logs))
    return first.join(*others) if others else first


def _from_dynamics(
    dynamics: Any, steps: int, rng: np.random.Generator, policy: Any, hold: Hold, spread: bool
) -> Transitions:
    # Other tasks are spared loading JAX.
    from vemodels._support import compiling
    from vemodels.environments.dynamics import begin, draw_keys, replay_actions, run_policy

    if spread:
        dynamics = replace(dynamics, reset=dynamics.spread_reset)
    copies = -(-steps // _STEPS_A_COPY)
    shape = -(-steps // copies), copies
    if policy is None:
        actions = rng.integers(dynamics.num_actions, size=shape)
        if hold != 1:
            held = random_actions(dynamics.spaces, hold, rng)
            actions = np.fromiter(held, int, actions.size).reshape(copies, -1).T
        with compiling.float32():
            episodes = begin(dynamics, draw_keys(rng, copies))
            seen = replay_actions(dynamics, episodes, actions, draw_keys(rng, 2, *shape))
    else:
        seen = next(run_policy(dynamics, policy, rng, *shape))
    columns = [np.array(column) for column in seen]
    columns[-1][-1] |= ~columns[-2][-1]  # Each copy's last step is truncated, unless it terminated.
    by_copy = zip(*(column.swapaxes(0, 1) for column in columns), strict=True)
    return _as_log(by_copy, steps, dynamics)


def _as_log(blocks: Iterable[Any], steps: int, task: Any, states: int | None = None) -> Transitions:
    """The first `steps` rows of these blocks, each of which has the columns of `Transitions`."""
    columns = [np.concatenate(column)[:steps] for column in zip(*blocks, strict=True)]
    sizes = {"num_states": states, "num_actions": task.num_actions}
    return Transitions(*columns, **sizes, discount=task.discount, is_offline=False)


class _MDPSampler:
    """Random steps in a table, from uniform states if `spread`, and otherwise from its starts."""

    def __init__(self, env: TabularEnv, spread: bool, rng: np.random.Generator) -> None:
        self._env, self._rng = env, rng
        self._alive = np.asarray(env.mdp.allowed.any(0))
        start = (1.0 if spread else env.mdp.start) * self._alive
        if not start.any():
            raise InputError(_NO_START)
        self._start = RowSampler(start[None] / start.sum())
        # Each state's allowed actions come first.
        self._actions = np.argsort(~env.mdp.allowed, axis=0, kind="stable").astype(np.int32)
        self._choices = env.mdp.allowed.sum(0)

    def short_episodes(self, steps: int) -> Iterator[list[np.ndarray]]:
        episodes = -(-steps // _EPISODE_LENGTH)
        for first in range(0, episodes, _EPISODES_AT_ONCE):
            states, by_time = self._begin(min(_EPISODES_AT_ONCE, episodes - first)), []
            for _ in range(_EPISODE_LENGTH):
                draws, states = self._step(states)
                by_time.append(draws)
            draws.truncated[:] = ~draws.terminated
            yield [np.stack(field, 1).ravel() for field in zip(*by_time, strict=True)]

    def one_trajectory(self, steps: int) -> Iterator[list[np.ndarray]]:
        # A trajectory is sequential, but the draws from one state are independent. So draw them in
        # batches, and let each visit take the state's next unused one.
        batches: list[Experience] = []
        drawn = 0

        @cache  # Each state has one queue, which every visit continues.
        def departures(state: int) -> Iterator[tuple[int, int]]:
            nonlocal drawn
            size = 32
            while True:
                draws, resume = self._step(np.full(size, state, np.int32))
                batches.append(draws)
                drawn += size
                yield from enumerate(resume.tolist(), drawn - size)
                size = min(2 * size, 2048)

        state, used = int(self._begin(1)[0]), np.empty(steps, np.intp)
        for step in range(steps):
            used[step], state = next(departures(state))
        yield [np.concatenate(field)[used] for field in zip(*batches, strict=True)]

    def _begin(self, count: int) -> np.ndarray:
        return self._start(np.zeros(count, np.intp), self._rng).astype(np.int32)

    def _step(self, states: np.ndarray) -> tuple[Experience, np.ndarray]:
        """A step from each state, and the states from which to continue or to begin again."""
        choice = (self._rng.random(len(states)) * self._choices[states]).astype(np.intp)
        actions = self._actions[choice, states]
        next_states, rewards, terminated = self._env.transition(actions, states, self._rng)
        next_states = next_states.astype(np.int32)
        ended = terminated | ~self._alive[next_states]
        resume = next_states.copy()
        resume[ended] = self._begin(int(ended.sum()))
        truncated = ended & ~terminated
        return Experience(states, actions, rewards, next_states, terminated, truncated), resume


def _pomdp_episodes(
    pomdp: POMDP, memory: Memory, steps: int, rng: np.random.Generator
) -> Iterator[list[np.ndarray]]:
    """Whole episodes as an agent with a memory sees them, over z = (o, m).

    An episode is truncated with probability 1 − γ after every step. Each z then stands for its
    hidden states in proportion to their discounted occupancy, so the empirical model tends to the
    effective MDP. An observation that only terminal states emit is a state with no action.
    """
    memory.check_fits(pomdp)
    if not pomdp.start[~pomdp.terminal].any():
        raise InputError(_NO_START)
    begin, emit = RowSampler(pomdp.start[None]), RowSampler(pomdp.emissions)
    move = RowSampler(pomdp.transitions.reshape(-1, pomdp.num_states))
    remember = RowSampler(memory.updates.reshape(-1, size := memory.num_states))
    has_action = pomdp.emissions[~pomdp.terminal].sum(0) > 0
    left, mean_length = steps, 1 / (1 - pomdp.discount)
    while left > 0:
        count = int(min(left, 1 << 20) / mean_length) + 1
        lengths = np.minimum(rng.geometric(1 - pomdp.discount, count), left)
        episode, state = np.arange(count), begin(np.zeros(count, int), rng)
        seen, rows = emit(state, rng) * size, []
        for age in range(lengths.max()):
            continues = (age < lengths[episode]) & has_action[seen // size]
            episode, state, seen = episode[continues], state[continues], seen[continues]
            action = rng.integers(pomdp.num_actions, size=len(state))
            following = move(action * pomdp.num_states + state, rng)
            remembered = remember(action * pomdp.num_observations * size + seen, rng)
            next_seen = emit(following, rng) * size + remembered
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
        yield [*columns, is_last & ~columns[-1]]
        left, mean_length = left - len(order), max(len(order) / count, 1)
