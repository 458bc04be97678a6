"""Safe policy improvement for tabular logs, with values estimated in the empirical model.

Arrays over state-action pairs are [A, S].
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from vemodels.data import episodes
from vemodels.data.transitions import Transitions, count_transitions
from vemodels.planners.improvement.estimator import Change, Fit, LogMethod, Reweighting, Values
from vemodels.policies import TablePolicy
from vemodels.tabular import bellman
from vemodels.tabular.bellman import NO_ACTION, TabularModel
from vemodels.tabular.mdp import MDP

_TIE = 1e-9
_MOST_ROUNDS = 200
_LEAST_VISITS = 2  # One visit cannot show how much an outcome varies.
_STEPS_PER_TIMED_STATE = 20


class TablePlan(NamedTuple):
    """In each state, all the probability of the trusted actions goes to one of them."""

    trusted: np.ndarray  # The pairs that were seen often enough.
    choice: np.ndarray  # The action that receives the probability, or −1 for no change, [S].
    values: np.ndarray | None = None  # The state values in the model that made the plan, [S].

    def policy(self, visits: np.ndarray) -> np.ndarray:
        """The policy π [A, S], given the logging policy's visit counts."""
        logged, states = np.indices(visits.shape)
        actions = np.where(self.trusted & (self.choice != NO_ACTION), self.choice, logged)
        pairs = np.ravel_multi_index((actions, states), visits.shape).ravel()
        moved = np.bincount(pairs, visits.ravel(), visits.size).reshape(visits.shape)
        return moved / np.maximum(visits.sum(0), 1e-300)


def spibb(model: TabularModel, visits: np.ndarray, min_visits: float) -> TablePlan:
    """Policy iteration among the policies that keep the logged probability of every rare pair."""
    trusted = (visits >= min_visits) & (visits > 0)
    plan = TablePlan(trusted, np.full(visits.shape[1], NO_ACTION))
    for _ in range(_MOST_ROUNDS):
        policy = plan.policy(visits)
        values = model.evaluate(policy.T)
        q = bellman.action_values(model, values)
        best = bellman.greedy(np.where(trusted, q, -np.inf))
        q = np.where(trusted, q, 0)
        gain = ((TablePlan(trusted, best).policy(visits) - policy) * q).sum(0)
        is_better = gain > _TIE * np.abs(q).max(0)
        if not is_better.any():
            break
        plan = TablePlan(trusted, np.where(is_better, best, plan.choice))
    # A state that changed in an early round may have turned out to be a tie.
    logged = plan._replace(choice=np.full_like(best, NO_ACTION)).policy(visits)
    matters = ((policy - logged) * q).sum(0) > _TIE * np.abs(q).max(0)
    return TablePlan(trusted, np.where(matters, plan.choice, NO_ACTION), values)


class TabularMethod(LogMethod):
    folds = 5

    def __init__(self, data: Transitions) -> None:
        self.data, self._visits = data, data.empirical.visits
        self.most_visits, shape = int(self._visits.max()), self._visits.shape
        self.unchanged = TablePlan(np.zeros(shape, bool), np.full(shape[1], NO_ACTION))
        self.places, self.logged = data.states, self.unchanged.policy(self._visits).T
        self.supported = self._visits.T >= _LEAST_VISITS
        self.misplaced = np.zeros(len(data))
        self._states, self._following = _scored_states(data)
        self._count = max(self._states.max(), self._following.max()) + 1
        moves, self._move = np.unique(self._states * self._count + self._following, False, True)
        self._moves = np.divmod(moves, self._count)

    def plans(
        self, rows: np.ndarray, fit: Fit | None, min_visits: Sequence[float]
    ) -> list[TablePlan]:
        train = self.data if rows.all() else self.data[rows]
        model = fit(train) if fit else train.empirical
        if not fit and train.propensities is not None:
            model = count_transitions(train, 1 / train.propensities)
        # Fewer rows need fewer visits, so that a fold trusts the pairs that the whole log does.
        return [spibb(model, train.empirical.visits, least * rows.mean()) for least in min_visits]

    def reweighting(self, plan: TablePlan) -> Reweighting:
        taken = self.data.actions, self.data.states
        ratios = plan.policy(self._visits)[taken] / self.logged.T[taken]
        return Reweighting(ratios, self.misplaced)

    def values(self, policy: Reweighting, starts: np.ndarray) -> list[Values]:
        """A state in which no step took the policy's action falls back to the logged actions.

        The smoothed estimate adds one visit by the logging policy to every state. That also frees
        a state whose only weighted steps happened to loop.
        """
        states, (ratios, doubts) = self._states, policy
        is_untried = np.bincount(states, ratios)[states] == 0
        ratios, doubts = ratios + is_untried, np.maximum(doubts, is_untried)
        unsmoothed, smooth = (
            self._values(ratios + lent / np.bincount(states)[states], doubts, starts)
            for lent in (0, 1)
        )
        is_trapped = abs(starts @ unsmoothed.here) > 2 * np.abs(smooth.here).max()
        return [smooth if is_trapped else unsmoothed, smooth]

    def describe(self, plan: TablePlan) -> tuple[TablePolicy, float | None, list[Change]]:
        data, visits, policy = self.data, self._visits, plan.policy(self._visits).T
        names = data.labels.states if data.labels else range(len(policy))
        changes = [
            self.change(str(names[each]), visits[:, each].sum(), self.logged[each], policy[each])
            for each in np.flatnonzero(plan.choice != NO_ACTION)
        ]
        starts = data.states[episodes.starts(data)[0]]
        is_timed = self._count > len(policy)  # The plan's own model has no clock.
        claim = None if plan.values is None or is_timed else float(plan.values[starts].mean())
        agent = TablePolicy.of(policy, len(visits), labels=data.labels, spaces=data.spaces)
        return agent, claim, changes

    def _values(self, ratios: np.ndarray, doubts: np.ndarray, starts: np.ndarray) -> Values:
        """The values in the Markov chain of the weighted steps, which is an MDP with one action."""
        data, states, count = self.data, self._states, self._count
        shares = ratios / np.bincount(states, ratios)[states]
        onward = np.bincount(self._move, shares * ~data.terminated)
        moves = sparse.csr_array((onward, self._moves), shape=(count, count))
        continues = moves.sum(1)
        chain = MDP(
            sparse.diags_array(1 / np.maximum(continues, 1e-300)) @ moves,
            np.bincount(states, shares * data.rewards, count)[None],
            data.discount,
            continuation=np.minimum(continues, 1)[None],
        )
        values = chain.evaluate(policy := np.ones((count, 1)))
        occupancy = _occupancy(chain, policy, np.bincount(states, starts, count))
        return Values(values[states], values[self._following], occupancy[states] * shares, doubts)


def _scored_states(data: Transitions) -> np.ndarray:
    """Each step's state and next state, [2, T]. Where every episode has one length, they include
    the steps taken, unless that would leave too few steps in each."""
    states = np.stack([data.states, data.next_states]).astype(np.intp)
    if length := episodes.common_length(data):
        taken = episodes.steps_taken(data)
        timed = states * length + np.minimum([taken, taken + 1], length - 1)
        known, timed = np.unique(timed, return_inverse=True)
        if len(known) * _STEPS_PER_TIMED_STATE <= len(data):
            return timed.reshape(2, -1)
    return states


def _occupancy(mdp: MDP, policy: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The discounted visits to each state, [S]. It only sizes an interval, so it may be rough."""
    system = (sparse.eye_array(len(start)) - mdp.discount * mdp.chain(policy)).T.tocsc()
    if mdp._factorises_sparsely:
        return linalg.spsolve(system, start, "MMD_AT_PLUS_A")
    return linalg.lgmres(system, start, rtol=1e-7, maxiter=100)[0]
