"""Exact tasks from the `P` tables of Gymnasium's toy-text environments, checked against `step`."""

from collections import defaultdict
from contextlib import suppress
from math import isclose
from typing import Any

import gymnasium
import numpy as np
import scipy
from gymnasium import wrappers
from gymnasium.spaces import Discrete
from numpy.random import Generator
from scipy import sparse

from vemodels._support import arrays
from vemodels.environments.exact import Outcome, TabularEnv
from vemodels.environments.gym.spaces import layers, name_of, single_spaces
from vemodels.environments.rollout import Stepper
from vemodels.errors import InputError, warn
from vemodels.tabular import bellman
from vemodels.tabular.mdp import MDP, RowSampler

_START_SAMPLES = 10_000
_ROUNDS, _ROUND_STEPS = 40, 500
_FALSE_ALARM = 1e-10  # The probability of wrongly rejecting each outcome.
_MOST_DEVIATIONS = 6.5  # The standard errors that give that probability for a normal mean.
# Any other wrapper may change rewards, observations or actions, and a table would not know.
_TRANSPARENT = (
    wrappers.Autoreset,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
)

_Event = tuple[int, int | None]
"""A state-action pair a·S + s, and the next state or None for termination."""


def exact_form(env: Any, discount: float) -> "TableEnv | None":
    """The task that the table `P` defines, if `env` has one and its steps agree with it."""
    if (owner := _table_owner(env)) is None:
        return None
    table = TableEnv(env, discount)
    may_differ = type(env.unwrapped).step is not gymnasium.Env.step and not is_toy_text(owner.step)
    with suppress(NotImplementedError):  # A task that cannot be stepped has only its table.
        if may_differ and (fault := _disagreement(env, table)):
            warn(f"{name_of(env)} does not follow its table P: {fault}. It is sampled instead.")
            return None
    return table


def is_transparent(env: gymnasium.Env) -> bool:
    """Whether `env` has the dynamics of `env.unwrapped`, apart from a time limit."""
    return all(isinstance(layer, _TRANSPARENT) for layer in layers(env)[:-1])


def is_toy_text(env_or_method: Any) -> bool:
    return getattr(env_or_method, "__module__", "").startswith("gymnasium.envs.toy_text.")


def _table_owner(env: gymnasium.Env) -> Any:
    """The outermost layer with a `P`, unless a wrapper around it could have changed the task."""
    if not all(isinstance(space, Discrete) for space in single_spaces(env)):
        return None
    for layer in layers(env):
        if isinstance(getattr(layer, "P", None), dict | list):
            # Taxi's passenger can change destination in `step`, which its table leaves out.
            return None if getattr(layer, "fickle_passenger", False) else layer
        if not isinstance(layer, _TRANSPARENT):
            break
    return None


class TableEnv(TabularEnv):
    """The task that P[state][action] = [(probability, next state, reward, terminated)] defines.

    States and actions count from 0, whatever their spaces start at. It has no time limit, and
    an action that a state leaves out is not allowed there.
    """

    def __init__(self, env: Any, discount: float) -> None:
        states, actions = env.observation_space, env.action_space
        shape = int(actions.n), int(states.n)
        owner, rows = _table_owner(env), []
        try:
            for pair, (a, s) in enumerate(np.ndindex(shape)):
                row, action = owner.P[s + int(states.start)], a + int(actions.start)
                outcomes = row.get(action, ()) if isinstance(row, dict) else row[action]
                rows += [(pair, *outcome) for outcome in outcomes]
            pairs, probs, next_states, rewards, ends = np.array(rows, float).T
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                "P[state][action] must list (probability, next state, reward, terminated) for "
                f"every state ({type(error).__name__}: {error})."
            ) from error
        pairs, ends = pairs.astype(int), ends.astype(bool)
        next_states = next_states.astype(int) - states.start
        # A terminating outcome may name a next state that does not exist, such as −1.
        is_beyond = ends & ((next_states < 0) | (next_states >= shape[1]))
        next_states = np.where(is_beyond, pairs % shape[1], next_states)
        next_states = arrays.indices("P's next states", next_states, (None,), shape[1])

        def total(weights: np.ndarray) -> np.ndarray:
            return np.bincount(pairs, weights, shape[0] * shape[1]).reshape(shape)

        allowed = total(np.ones(len(pairs))) > 0
        arrays.check_totals("P, by [action, state],", total(probs), exempt=~allowed)
        probs = probs / total(probs).ravel()[pairs]
        onward = probs * ~ends
        continuation = np.minimum(total(onward), 1)
        given_onward = onward / np.where(continuation > 0, continuation, 1).ravel()[pairs]
        # A next state that is listed twice is summed here.
        moves = sparse.csr_array((given_onward, (pairs, next_states)), (allowed.size, shape[1]))
        paid, start = total(probs * rewards), _start_distribution(env, owner)
        mdp = MDP(moves, paid, discount, start=start, continuation=continuation, allowed=allowed)
        super().__init__(mdp, coordinates=_coordinates(owner, shape[1]))
        self._pairs, self._probs, self._outcomes = pairs, probs, Outcome(next_states, rewards, ends)
        entries = sparse.csr_array((probs, (pairs, np.arange(len(rows)))), (paid.size, len(rows)))
        self._draw_entry = RowSampler(entries)

    def transition(self, actions: np.ndarray, states: np.ndarray, rng: Generator) -> Outcome:
        actions = arrays.indices("actions", actions, states.shape, self.mdp.num_actions)
        drawn = self._draw_entry(actions * self.mdp.num_states + states, rng)
        return Outcome._make(column[drawn] for column in self._outcomes)


def _start_distribution(env: Any, owner: Any) -> np.ndarray:
    stated = getattr(owner, "initial_state_distrib", None)
    has_no_reset = type(env.unwrapped).reset is gymnasium.Env.reset
    if stated is not None and (has_no_reset or is_toy_text(owner.reset)):
        return stated
    stepper, counts = Stepper(env), np.zeros(env.observation_space.n)
    stepper.reset(0)
    for _ in range(_START_SAMPLES):
        stepper.reset()
        counts[stepper.observation] += 1
    if stated is not None:
        if not _is_unlikely(counts, _START_SAMPLES, np.asarray(stated)).any():
            return stated
        warn(f"{name_of(env)} does not follow its initial_state_distrib, so resets are counted.")
    return counts / _START_SAMPLES


def _coordinates(env: Any, num_states: int) -> np.ndarray | None:
    if hasattr(env, "decode"):  # Taxi
        return np.array([list(env.decode(state)) for state in range(num_states)])
    board = np.shape(env.desc) if hasattr(env, "desc") else getattr(env, "shape", ())
    if np.prod(board) == num_states and len(board):  # FrozenLake, CliffWalking
        return np.column_stack(np.unravel_index(np.arange(num_states), board))
    return None


def _is_unlikely(counts: Any, trials: Any, probs: Any) -> np.ndarray:
    """Whether each count lies far out in a tail of its binomial distribution."""
    counts, probs = np.asarray(counts, int), np.clip(probs, 0, 1)
    at_most = scipy.special.bdtr(counts, trials, probs)
    at_least = scipy.special.bdtrc(counts - 1, trials, probs)
    return np.minimum(at_most, at_least) < _FALSE_ALARM


def _disagreement(env: Any, table: TableEnv) -> str | None:
    """How 20,000 steps contradict the table, if they do."""
    listed: dict[_Event, list[tuple[float, float]]] = defaultdict(list)
    columns = (column.tolist() for column in (table._pairs, table._probs, *table._outcomes))
    for pair, prob, following, reward, ends in zip(*columns, strict=True):
        if prob:
            listed[pair, None if ends else following].append((prob, reward))
    visits, paid = _explore(env, table.mdp)

    def where(pair: int) -> str:
        return "action {} in state {}".format(*divmod(pair, table.mdp.num_states))

    for pair, after in paid.keys() - listed.keys():
        return f"{where(pair)} " + ("terminated" if after is None else f"led to state {after}")

    def is_listed(reward: float, event: _Event) -> bool:
        return any(isclose(reward, stated, rel_tol=1e-6) for _, stated in listed[event])

    unlisted = {event: {r for r in set(paid[event]) if not is_listed(r, event)} for event in paid}
    # `P` may give the mean of a noisy reward.
    noise = max((np.std(paid[o]) for o, rewards in unlisted.items() if len(rewards) > 1), default=0)
    for (pair, after), stated in listed.items():
        (probs, rewards), seen = np.transpose(stated), paid.get((pair, after), [])
        if visits.flat[pair] and _is_unlikely(len(seen), visits.flat[pair], probs.sum()):
            return f"{where(pair)} has other probabilities"
        if unlisted.get((pair, after)):
            error = np.mean(seen) - np.average(rewards, weights=probs)
            if abs(error) > _MOST_DEVIATIONS * noise / len(seen) ** 0.5:
                return f"{where(pair)} paid {max(unlisted[pair, after]):g}, not {rewards.max():g}"
    return None


def _explore(env: Any, mdp: MDP) -> tuple[np.ndarray, dict[_Event, list[float]]]:
    """The visits [A, S], and each outcome's rewards.

    A random walk seldom reaches a goal, so this one heads for the pairs that it has tried least.
    """
    stepper, rng = Stepper(env), np.random.default_rng(0)
    stepper.reset(0)
    visits, paid = np.zeros(mdp.allowed.shape, int), defaultdict(list)
    for _ in range(_ROUNDS):
        curious = mdp.with_discount(0.98).with_rewards((1.0 + visits) ** -2)
        policy = bellman.solve(curious, tolerance=1e-3, max_sweeps=128)[0]
        for explores in rng.random(_ROUND_STEPS) < 0.2:
            state, action = stepper.observation, policy[stepper.observation]
            if action == bellman.NO_ACTION:
                stepper.reset()
                continue
            if explores:
                action = rng.choice(np.flatnonzero(mdp.allowed[:, state]))
            _, _, reward, following, ended, *_ = stepper.step(action)
            visits[action, state] += 1
            paid[int(action) * mdp.num_states + state, None if ended else following].append(reward)
    return visits, paid
