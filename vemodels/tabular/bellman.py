"""Bellman operators, for a true MDP and a learned model alike. Everything here is float64."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph

from vemodels._support import arrays
from vemodels.errors import InputError, check_type

NO_ACTION = -1
"""A plan's entry for a state in which the model allows no action. Such a state has value 0.
If the real task allows actions there, as where the data missed it, the plan acts uniformly."""

_TIE = 1e-11
LEAST_STATES = 20_000
_LEAST_DEPTH = 100
_BAND_DEPTH, _BAND_STATES = 12, 2_000
_CHECK_EVERY = 8
# The first band holds the loop around the reward, which settles only at the rate γ.
_FIRST_SWEEPS, _LATER_SWEEPS = 40_000, 600
_SETTLED = 2e-14


class TabularModel(Protocol):
    """What a tabular planner needs from a model. A backup is q = r + γ · c · (P v).

    Termination stays outside P: c[a, s] is the probability that the episode continues, and
    P[a, s] is the distribution of the next state given that it does.
    """

    @property
    def rewards(self) -> np.ndarray:
        """The expected rewards r, [A, S]."""

    @property
    def continuation(self) -> np.ndarray:
        """The probabilities c that the episode continues, [A, S]."""

    @property
    def allowed(self) -> np.ndarray:
        """Which state-action pairs a policy may choose, [A, S]."""

    @property
    def discount(self) -> float:
        """The discount factor γ."""

    def expect(self, values: np.ndarray) -> np.ndarray:
        """P v: [S] to [A, S], or [S, N] to [A, S, N]."""

    def sample(
        self, actions: np.ndarray, states: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A next state from P for each pair, in the pairs' shape."""

    def evaluate(self, policy: ArrayLike) -> np.ndarray:
        """The exact value of a policy, [S]."""


@runtime_checkable
class Expects(Protocol):
    """The one method of a `TabularModel` that every planner needs."""

    def expect(self, values: np.ndarray) -> np.ndarray: ...


def check_model(model: object, name: str = "model") -> None:
    check_type(name, model, Expects, "an MDP, such as env.mdp, or a fitted LowRankModel")


def action_values(model: TabularModel, values: np.ndarray) -> np.ndarray:
    """q = r + γ · c · (P v), [A, S], and −∞ where the action is not allowed."""
    backup = model.rewards + model.discount * model.continuation * model.expect(values)
    return np.where(model.allowed, backup, -np.inf)


def best_values(q: np.ndarray) -> np.ndarray:
    """max_a q, [S], and 0 in a state with no action."""
    best = q.max(0)
    return np.where(best > -np.inf, best, 0.0)


def greedy(q: np.ndarray) -> np.ndarray:
    """The first action within rounding error of the best, [S], so that ties break reliably."""
    best = best_values(q)
    near_best = q >= best - _TIE * np.abs(best)
    return np.where(near_best.any(0), near_best.argmax(0), NO_ACTION)


def uniform_policy(allowed: np.ndarray) -> np.ndarray:
    """Equal probabilities over the allowed actions, [S, A]."""
    return (allowed / np.maximum(allowed.sum(0), 1)).T


def random_policy(allowed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One uniformly drawn allowed action in each state, [S]."""
    return greedy(np.where(allowed, rng.random(allowed.shape), -np.inf))


def policy_weights(policy: ArrayLike, allowed: np.ndarray) -> np.ndarray:
    """π as [A, S], from actions [S] or probabilities [S, A]. A state with no action gets zeros."""
    num_actions, num_states = allowed.shape
    has_action = allowed.any(0)
    if np.ndim(policy) == 1:
        actions = arrays.indices("policy", policy, (num_states,), num_actions, least=NO_ACTION)
        weights = (np.arange(num_actions)[:, None] == actions).astype(float)
        weights[:, actions == NO_ACTION] = uniform_policy(allowed[:, actions == NO_ACTION]).T
    else:
        weights = arrays.distributions("policy", policy, (num_states, num_actions), ~has_action).T
    weights = weights * allowed
    short = np.flatnonzero(has_action & (weights.sum(0) < 1 - arrays.PROBABILITY_TOLERANCE))
    if short.size:
        options = np.flatnonzero(allowed[:, short[0]]).tolist()
        raise InputError(f"In state {short[0]} the policy must choose among actions {options}.")
    return weights


def iterate(
    backup: Callable[[np.ndarray], np.ndarray],
    values: np.ndarray,
    discount: float,
    ends: bool,
    tolerance: float,
    sweeps: int,
) -> tuple[np.ndarray, int, bool]:
    """Repeat a Bellman backup; return the values, the sweeps done and whether they converged.

    After a sweep that changes the values by δ, the fixed point lies between γ/(1 − γ) · min δ
    and γ/(1 − γ) · max δ above them (MacQueen's bounds). That gap closes as fast as the chain
    mixes, often long before δ is small. Where episodes can end, the end is one more state,
    with δ = 0. `tolerance` is relative to the largest value.
    """
    horizon = discount / (1 - discount)
    for sweep in range(1, sweeps + 1):
        previous, values = values, backup(values)
        change = values - previous
        low, high = change.min(), change.max()
        if ends:
            low, high = min(low, 0.0), max(high, 0.0)
        size = np.abs(values).max()
        # Near γ = 1 the tolerance can be finer than float64 resolves a change.
        if horizon * (high - low) <= tolerance * size or high - low <= 1e-15 * size:
            return values if ends else values + horizon * (low + high) / 2, sweep, True
    return values, sweeps, False


def solve(
    model: TabularModel, *, tolerance: float = 1e-11, max_sweeps: int = 1_000_000
) -> tuple[np.ndarray, np.ndarray, int, bool]:
    """Value iteration: the greedy policy, its values, the sweeps and whether they converged."""
    # What `action_values` computes, with its constant parts taken out of the loop.
    floor = np.where(model.allowed.any(0), -np.inf, 0.0)
    rewards = np.where(model.allowed, model.rewards, floor)
    discounts = model.discount * model.continuation * model.allowed
    ends = bool((floor == 0).any() or (model.continuation[model.allowed] < 1).any())

    def backup(values: np.ndarray) -> np.ndarray:
        return (rewards + discounts * model.expect(values)).max(0)

    table = getattr(model, "transitions", None)
    guess = guess_values(table, discounts, rewards) if sparse.issparse(table) else None
    values, done, block = np.zeros(rewards.shape[1]) if guess is None else guess, 0, 128
    while True:
        most = min(block, max_sweeps - done)
        values, sweeps, converged = iterate(backup, values, model.discount, ends, tolerance, most)
        done += sweeps
        policy = greedy(action_values(model, values))
        if converged or done == max_sweeps:
            return policy, values, done, converged
        # On a chain that mixes slowly, sweeps converge only at rate γ, long after the policy is
        # right. Jumping to that policy's exact value leaves the fixed point as it is.
        values, block = model.evaluate(policy), min(2 * block, 2048)


def guess_values(
    transitions: sparse.csr_array, discounts: np.ndarray, rewards: np.ndarray
) -> np.ndarray | None:
    """The fixed point of v = max_a (r + g · P v), or None where bands would not help.

    A sweep carries value one step, so a map that is 2,000 steps across takes over 2,000 sweeps. But
    a state's value rests mostly on those nearer the reward. So line the states up by that distance,
    and settle one narrow band after another. The caller checks the result with whole sweeps.
    P is [A·S, S]. The `discounts` g and the rewards are [A, S], and a forbidden action pays −∞.
    """
    actions, states = rewards.shape
    if states < LEAST_STATES:
        return None
    # Far from anything unusual, each step pays the usual reward.
    usual, discount = np.median(rewards.max(0)), discounts.max()
    values = np.full(states, usual / (1 - discount))
    sources = np.flatnonzero(~np.isclose((rewards + discounts * values).max(0), values, 1e-13, 0))
    moves = sum(transitions[action * states : (action + 1) * states] for action in range(actions))
    backwards = sparse.csr_array(moves).T
    depths = csgraph.dijkstra(backwards, indices=sources, unweighted=True, min_only=True)
    order = np.argsort(depths, kind="stable")[: np.isfinite(depths).sum()]
    if not order.size or depths[order[-1]] < _LEAST_DEPTH:
        return None

    edges = [0]
    for edge in np.searchsorted(depths[order], np.arange(0, depths[order[-1]], _BAND_DEPTH)):
        if edge >= edges[-1] + _BAND_STATES:
            edges.append(int(edge))
    edges += [len(order)] * 2
    # Each band is swept with the next, which stands in for all that lies beyond.
    for first, last, beyond in zip(edges, edges[1:], edges[2:], strict=False):
        inside = order[first:beyond]
        rows = transitions[(np.arange(actions)[:, None] * states + inside).ravel()]
        rows.data *= np.repeat(discounts[:, inside].ravel(), np.diff(rows.indptr))
        guess, values[inside] = values[inside], 0
        fixed = rewards[:, inside] + (rows @ values).reshape(actions, -1)
        sweeps = _LATER_SWEEPS if first else _FIRST_SWEEPS
        if (settled := _settle(rows[:, inside], fixed, guess, last - first, sweeps)) is None:
            return None
        values[inside] = settled
    return values


def _settle(
    rows: sparse.csr_array, fixed: np.ndarray, values: np.ndarray, kept: int, sweeps: int
) -> np.ndarray | None:
    """Sweep until the first `kept` values stop changing."""
    for sweep in range(1, sweeps):
        backups = (rows @ values).reshape(fixed.shape)
        backups += fixed
        previous, values = values, backups.max(0)
        if sweep % _CHECK_EVERY == 0:
            change = np.abs(values[:kept] - previous[:kept]).max()
            if change <= _SETTLED * np.abs(values[:kept]).max():
                return values
    return None
