"""Improving where there is evidence, and scoring in the empirical model of other episodes.

Arrays over pairs are [A, S].
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from vemodels.planners.improvement.method import Change, Fit, Proposal, Score, starts_among
from vemodels.policies.table import TablePolicy
from vemodels.records import bellman, episodes
from vemodels.records.bellman import NO_ACTION, TabularModel
from vemodels.records.mdp import MDP
from vemodels.records.transitions import EmpiricalMDP, Transitions

_TIE = 1e-9
_MOST_ROUNDS = 200


class TablePlan(NamedTuple):
    """In each state, all the probability of the trusted actions goes to one of them.

    Attributes:
        trusted: the pairs that were seen often enough.
        choice: that action, [S], or −1 where nothing changes.
        visits: of the steps that made the plan.
        values: in their model, [S].
    """

    trusted: np.ndarray
    choice: np.ndarray
    visits: np.ndarray | None = None
    values: np.ndarray | None = None

    def actions(self) -> np.ndarray:
        """What is done in place of each pair's action."""
        logged = np.arange(len(self.trusted))[:, None]
        return np.where(self.trusted & (self.choice != NO_ACTION), self.choice, logged)

    def policy(self, visits: np.ndarray) -> np.ndarray:
        """π, where the logging policy is that of these visits."""
        states = np.arange(visits.shape[1])
        pairs = (self.actions() * len(states) + states).ravel()
        moved = np.bincount(pairs, visits.ravel(), visits.size).reshape(visits.shape)
        return moved / np.maximum(visits.sum(0), 1e-300)

    def as_planned(self, elsewhere: np.ndarray) -> np.ndarray:
        """π from the plan's own visits, and from these in the states that it never saw."""
        own = elsewhere if self.visits is None else self.visits
        return self.policy(np.where(own.any(0), own, elsewhere))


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
    return TablePlan(trusted, np.where(matters, plan.choice, NO_ACTION), visits, values)


class Tables:
    folds = 5

    def __init__(self, data: Transitions) -> None:
        self.data, self._whole = data, data.empirical
        self.most_visits = int(self._whole.visits.max())
        self._start = self._shares(episodes.first_steps(data))
        shape = self._whole.visits.shape
        self._logging = TablePlan(np.zeros(shape, bool), np.full(shape[1], NO_ACTION))

    def plans(
        self, rows: np.ndarray, fit: Fit | None, min_visits: Sequence[float]
    ) -> list[TablePlan]:
        train = self.data if rows.all() else self.data[rows]
        model = fit(train) if fit else train.empirical
        return [spibb(model, train.empirical.visits, least) for least in min_visits]

    def scores(self, rows: np.ndarray, plans: Sequence[TablePlan | None]) -> list[Score]:
        """Where these steps never tried a plan's action, it falls back to their logging policy.

        Rare pairs, too, take these steps' own shares. The second value keeps to the plan
        throughout, and lends every pair one visit from the whole log. That also frees a pair
        whose only visits happened to loop.
        """
        held, whole = self.data[rows], self._whole
        visits, is_part = held.empirical.visits, not rows.all()
        lent_visits = visits + is_part * self._logging.policy(whole.visits)
        own_visits = np.where(visits.any(0), visits, lent_visits)
        own = _blend(held.empirical, whole, visits == 0)
        lent = _blend(held.empirical, whole, 1 / (visits + 1))
        firsts, is_sample = starts_among(self.data, rows)
        start, states = self._shares(firsts), np.arange(whole.num_states)

        def score(plan: TablePlan) -> Score:
            is_untried = (plan.choice != NO_ACTION) & (visits[plan.choice, states] == 0)
            tried = plan._replace(choice=np.where(is_untried, NO_ACTION, plan.choice))
            policy = plan.as_planned(lent_visits).T
            values, occupancy = lent.evaluate(policy), _occupancy(lent, policy, start)
            influence = np.zeros(len(rows))
            influence[rows] = _influence(held, whole, tried, values, occupancy)
            if is_sample:
                start_values = values[self.data.states[firsts]]
                influence[firsts] += (start_values - start_values.mean()) / len(firsts)
            value = float(start @ own.evaluate(tried.policy(own_visits).T))
            if abs(value) > 2 * np.abs(values).max():  # A few visits made a loop with no way out.
                value = float(start @ values)
            fell_back = occupancy[is_untried].sum() / occupancy.sum()
            return Score(value, influence[rows], (value, float(start @ values)), float(fell_back))

        return [score(plan or self._logging) for plan in plans]

    def value(self, plan: TablePlan) -> float:
        return float(self._start @ self._whole.evaluate(plan.as_planned(self._whole.visits).T))

    def proposal(self, plan: TablePlan | None) -> Proposal:
        data, visits = self.data, self._whole.visits
        plan = plan or self._logging
        logged, policy = self._logging.policy(visits), plan.policy(visits)
        states, actions = data.labels or (range(visits.shape[1]), range(len(visits)))
        changes = tuple(
            Change(
                str(states[state]),
                int(visits[:, state].sum()),
                str(actions[visits[:, state].argmax()]),
                str(actions[action]),
                float(logged[action, state]),
                float(policy[action, state]),
            )
            for state, action in enumerate(plan.choice.tolist())
            if action != NO_ACTION
        )
        claim = self.value(plan) if plan.values is None else float(self._start @ plan.values)
        agent = TablePolicy.of(policy.T, len(visits), labels=data.labels, spaces=data.spaces)
        return Proposal(agent, claim, changes)

    def _shares(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self.data.states[rows], minlength=self._whole.num_states) / len(rows)


def _blend(held: MDP, whole: MDP, share: np.ndarray) -> MDP:
    """Each pair acts as in `whole` with probability `share`, and otherwise as in `held`."""
    own, lent = (1 - share) * held.continuation, share * whole.continuation
    goes_on = np.maximum(own + lent, 1e-300)
    return MDP(
        sparse.diags_array((own / goes_on).ravel()) @ held.transitions
        + sparse.diags_array((lent / goes_on).ravel()) @ whole.transitions,
        (1 - share) * held.rewards + share * whole.rewards,
        whole.discount,
        continuation=np.minimum(own + lent, 1),
        allowed=whole.allowed,
    )


def _occupancy(mdp: MDP, policy: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The discounted visits to each state, [S]. It only sizes an interval, so it may be rough."""
    system = (sparse.eye_array(len(start)) - mdp.discount * mdp.chain(policy)).T.tocsc()
    if mdp._factorises_sparsely:
        return linalg.spsolve(system, start, "MMD_AT_PLUS_A")
    return linalg.lgmres(system, start, rtol=1e-7, maxiter=100)[0]


def _influence(
    held: Transitions,
    whole: EmpiricalMDP,
    plan: TablePlan,
    values: np.ndarray,
    occupancy: np.ndarray,
) -> np.ndarray:
    """A step moves its pair's outcome, and its state's share of each action.

    Surprises are measured against the whole log, since a pair seen once never surprises itself.
    """
    visits, pairs = held.empirical.visits, (held.actions, held.states)
    q = np.where(whole.allowed, bellman.action_values(whole, values), 0)
    outcomes = held.rewards + held.discount * ~held.terminated * values[held.next_states]
    by_outcome = plan.policy(visits)[pairs] / visits[pairs] * (outcomes - q[pairs])
    advantages = np.take_along_axis(q, plan.actions(), 0) - (plan.policy(whole.visits) * q).sum(0)
    by_action = advantages[pairs] / visits.sum(0)[held.states]
    return occupancy[held.states] * (by_outcome + by_action)
