"""The finite Markov decision process, and the one that the counts of a log define."""

import sys
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph, linalg

from vemodels._support import arrays, footprint
from vemodels.data.spaces import Labels, Spaces
from vemodels.errors import InputError, check_discount
from vemodels.tabular import bellman

_QUICKLY_FACTORISED, _ALWAYS_FACTORISED = 300, 2_000
_CHECKING_SWEEPS = 50


class RowSampler:
    """Draws a column from chosen rows of a row-stochastic matrix, dense or sparse."""

    def __init__(self, matrix: ArrayLike | sparse.sparray) -> None:
        rows = sparse.csr_array(matrix)
        self._columns = rows.indices
        self._first, self._last = rows.indptr[:-1], rows.indptr[1:] - 1
        # One running total over all rows: row i covers the interval from _before[i] onwards.
        running = np.concatenate([[0.0], np.cumsum(rows.data)])
        self._running, self._before = running[1:], running[self._first]
        self._halvings = int(np.diff(rows.indptr).max(initial=1) - 1).bit_length()

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One draw for each of `rows`. An empty row gives an arbitrary valid column."""
        if not self._columns.size:
            return np.zeros_like(rows)
        target = self._before[rows] + rng.random(np.shape(rows))
        position, last = self._first[rows], self._last[rows]
        # A binary search within each row, which is far shorter than the whole matrix.
        for level in reversed(range(self._halvings)):
            probe = np.minimum(position + ((1 << level) - 1), last)
            position = position + ((self._running[probe] <= target) << level)
        return self._columns[np.minimum(position, last)]


class MDP:
    """A finite MDP with sparse transitions. Treat it as read-only.

    Args:
        transitions: P(s′ | s, a) given that the episode continues: dense [A, S, S], or sparse
            [A·S, S] with row a·S + s. A pair that always terminates may have a zero row.
        rewards: the expected reward of each state-action pair, [A, S].
        discount: the discount factor γ, in [0, 1).
        start: the distribution of the first state, [S]. Uniform by default.
        continuation: the probability that the episode continues, [A, S]. 1 by default.
        allowed: which pairs a policy may choose, [A, S]. All by default. A state with no
            allowed action is terminal and has value 0.

    Examples:
        >>> from vemodels import MDP
        >>> stay, switch = [[1, 0], [0, 1]], [[0, 1], [1, 0]]
        >>> mdp = MDP([stay, switch], rewards=[[0, 1], [0, 0]], discount=0.9)
        >>> mdp.evaluate([1, 0]).round(6).tolist()  # Move to state 1, and stay there.
        [9.0, 10.0]
    """

    def __init__(
        self,
        transitions: ArrayLike | sparse.sparray,
        rewards: ArrayLike,
        discount: float,
        *,
        start: ArrayLike | None = None,
        continuation: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
    ) -> None:
        rewards = arrays.finite("rewards", rewards, (None, None))
        shape = self.num_actions, self.num_states = rewards.shape
        if not rewards.size:
            raise InputError("An MDP needs at least one state and one action.")
        self.discount = check_discount(discount)
        start = np.full(self.num_states, 1 / self.num_states) if start is None else start
        self.start = arrays.distributions("start", start, (self.num_states,))
        ones = np.ones(shape)
        self.allowed = arrays.flags("allowed", ones if allowed is None else allowed, shape)
        self.rewards = rewards * self.allowed
        continuation = ones if continuation is None else continuation
        self.continuation = self.allowed * arrays.finite("continuation", continuation, shape)
        if self.continuation.min() < 0 or self.continuation.max() > 1:
            raise InputError("continuation must hold probabilities, from 0 to 1.")
        self.transitions = _stochastic_rows(transitions, self.continuation > 0)

    def __repr__(self) -> str:
        sizes = f"states={self.num_states}, actions={self.num_actions}"
        return f"{type(self).__name__}({sizes}, discount={self.discount})"

    def with_discount(self, discount: float) -> Self:
        """The same process at another γ."""
        changed = copy(self)
        changed.discount = check_discount(discount)
        return changed

    def with_rewards(self, rewards: ArrayLike) -> Self:
        """The same dynamics with other rewards, [A, S]."""
        changed = copy(self)
        changed.rewards = arrays.finite("rewards", rewards, self.rewards.shape) * self.allowed
        return changed

    def expect(self, values: Any) -> np.ndarray:
        """P v: [S] to [A, S], or [S, N] to [A, S, N]. It also works under `jax.jit` and `grad`."""
        shape, jax = (self.num_actions, *np.shape(values)), sys.modules.get("jax")
        if not (jax and isinstance(values, jax.core.Tracer)):  # An MDP never loads JAX itself.
            return (self.transitions @ np.asarray(values)).reshape(shape)
        if len(values) != self.num_states:  # JAX would clip the indices.
            raise InputError(f"values must have {self.num_states} rows, not {len(values)}.")
        steps = self.transitions.tocoo()
        terms = (steps.data * values[steps.col].T).T
        return jax.ops.segment_sum(terms, steps.row, self.rewards.size).reshape(shape)

    def sample(
        self, actions: np.ndarray, states: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A next state for each pair, given that the episode continues."""
        actions = arrays.indices("actions", actions, np.shape(actions), self.num_actions)
        states = arrays.indices("states", states, np.shape(states), self.num_states)
        return self._sampler(actions.astype(np.intp) * self.num_states + states, rng)

    def probability(
        self, actions: ArrayLike, states: ArrayLike, next_states: ArrayLike
    ) -> np.ndarray:
        """P(s′ | s, a) for a batch of indices, [B], given that the episode continues."""
        pairs = np.asarray(actions, np.intp) * self.num_states + np.asarray(states)
        return self.transitions[pairs, np.asarray(next_states)] if pairs.size else np.zeros(0)

    def chain(self, policy: ArrayLike) -> sparse.csr_array:
        """Σ_a π(a|s) · c(a, s) · P(s′|s, a), sparse [S, S]: the chain that a policy induces."""
        weights = (bellman.policy_weights(policy, self.allowed) * self.continuation).ravel()
        pairs = np.flatnonzero(weights)
        entries = weights[pairs], (pairs % self.num_states, pairs)
        return sparse.csr_array(entries, (self.num_states, weights.size)) @ self.transitions

    def evaluate(self, policy: ArrayLike) -> np.ndarray:
        """v_π = (I − γ P_π)⁻¹ r_π, [S], for actions [S] or probabilities [S, A]."""
        rewards = (bellman.policy_weights(policy, self.allowed) * self.rewards).sum(0)
        chain = self.chain(policy)
        system = sparse.eye_array(self.num_states, format="csr") - self.discount * chain

        def backup(values: np.ndarray) -> np.ndarray:
            return rewards + self.discount * (chain @ values)

        ends = self.continuation.min() < 1
        check = partial(bellman.iterate, backup, discount=self.discount, ends=ends, tolerance=1e-11)
        # Value flows one way under a deterministic plan, and spreads evenly under a mixed policy.
        # The wavefront method often fails on a poor plan, so it is tried only where factorising
        # costs much more.
        is_plan = np.ndim(policy) == 1
        is_large = self.num_states >= (5 if is_plan else 1) * bellman.LEAST_STATES
        if is_large or not (is_plan or self._factorises_sparsely):
            if is_plan:
                discounts = np.full((1, len(rewards)), self.discount)
                guess = bellman.guess_values(chain, discounts, rewards[None])
            else:
                guess = _krylov_guess(system, rewards)
            if guess is not None and (checked := check(guess, sweeps=_CHECKING_SWEEPS))[2]:
                return checked[0]
        if self.num_states > _ALWAYS_FACTORISED and not self._factorises_sparsely:
            return check(_krylov_guess(system, rewards), sweeps=sys.maxsize)[0]
        footprint.check_exact_values(self.num_states)
        # The diagonal dominates, so no pivoting need spoil the ordering.
        factors = linalg.splu(system.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        return factors.solve(rewards) + 0.0  # Adding 0 turns −0 into 0.

    @cached_property
    def _factorises_sparsely(self) -> bool:
        """Whether the states can be ordered so that no step jumps much more than √S, as in a map.

        The factors of a well-connected MDP would fill in to S × S.
        """
        if self.num_states <= _QUICKLY_FACTORISED:
            return True
        links = self.chain(bellman.uniform_policy(self.allowed))
        place = np.argsort(csgraph.reverse_cuthill_mckee(links))
        rows, columns = links.nonzero()
        return np.abs(place[rows] - place[columns]).max(initial=0) <= 4 * self.num_states**0.5

    @cached_property
    def _sampler(self) -> RowSampler:
        return RowSampler(self.transitions)


def _krylov_guess(system: sparse.csr_array, rewards: np.ndarray) -> np.ndarray:
    """BiCGSTAB is quick but can break down. Backups from its answer always converge."""
    with np.errstate(all="ignore"):
        guess, _ = linalg.bicgstab(system, rewards, rtol=1e-14, maxiter=500)
        return guess if np.abs(system @ guess - rewards).max() < np.abs(rewards).max() else rewards


def _stochastic_rows(
    transitions: ArrayLike | sparse.sparray, continues: np.ndarray
) -> sparse.csr_array:
    """Check P and return it as sparse [A·S, S]: rows sum to 1, or to 0 where nothing follows."""
    num_actions, num_states = continues.shape
    if not sparse.issparse(transitions):
        dense = arrays.finite("transitions", transitions, (num_actions, num_states, num_states))
        transitions = dense.reshape(-1, num_states)
    rows = sparse.csr_array(transitions, dtype=np.float64, copy=True)
    if rows.shape != (continues.size, num_states):
        wanted = [continues.size, num_states]
        raise InputError(f"Sparse transitions must have shape {wanted}, not {list(rows.shape)}.")
    rows.sum_duplicates()
    if not (rows.data >= 0).all():
        raise InputError("transitions has a negative or NaN entry; each must be a probability.")
    totals = rows.sum(1).reshape(continues.shape)
    if (empty := np.argwhere((totals == 0) & continues)).size:
        raise InputError(
            f"transitions{empty[0].tolist()} sums to 0. Mark an illegal action with allowed=, or "
            "one that ends the episode with continuation=."
        )
    arrays.check_totals("transitions", totals, exempt=~continues)
    scale = np.divide(1, totals, out=np.zeros(continues.shape), where=continues)
    rows.data *= np.repeat(scale.ravel(), np.diff(rows.indptr))
    rows.eliminate_zeros()
    return rows


class EmpiricalMDP(MDP):
    """The MDP of observed frequencies and mean rewards. A pair never seen is not allowed.

    Attributes:
        counts: N(a, s, s′) of the transitions that did not terminate, sparse [A·S, S].
        visits: how often each pair was tried, [A, S].
    """

    def __init__(
        self,
        counts: sparse.csr_array,
        visits: np.ndarray,
        rewards: np.ndarray,
        discount: float,
        labels: Labels | None = None,
        spaces: Spaces | None = None,
    ) -> None:
        continued = counts.sum(1)
        shares = sparse.diags_array(1 / np.maximum(continued, 1)) @ counts
        continuation = continued.reshape(visits.shape) / np.maximum(visits, 1)
        super().__init__(shares, rewards, discount, continuation=continuation, allowed=visits > 0)
        self.counts, self.visits, self.labels, self.spaces = counts, visits, labels, spaces
