"""An upper bound on the best return in a POMDP: the fast informed bound, tightened at beliefs.

Both bounds are in Hauskrecht (2000), https://arxiv.org/abs/1106.0234. The optimal value is convex,
so at y = c·b + rest it is at most c·V(b) + rest · V(states): the sawtooth of the point b. Every
step here turns an upper bound into another, so stopping early costs only tightness.

Axes: S states, A actions, B points and N branches. A branch is a point, an action and a possible
observation. Its belief is left unnormalised, so that it sums to the observation's probability.
"""

import numpy as np
from scipy import sparse

from vemodels._support.progress import Progress, silent
from vemodels.planners.tabular.dynamic_programming import value_iteration
from vemodels.planners.tabular.point_based import BeliefPlan, point_based_value_iteration
from vemodels.records.pomdp import POMDP

GAP = 0.005
"""Points are added until the bounds are within this fraction of each other."""

_GROWTH, _FEWEST_ADDED = 0.25, 16
_MOST_SWEEPS, _SETTLED = 200, 1e-6
_MOST_ROUNDS = 60
_MOST_ENTRIES = 10_000_000
"""The limit on possible (a, s, s′, o). Past it, the bound assumes that later states are seen."""
_MOST_WORK = 1e9
"""The limit on multiplications over all rounds. It stops a hard task after a few seconds."""


def is_fully_observed(pomdp: POMDP) -> bool:
    """Whether each observation identifies its state."""
    return bool(np.count_nonzero(pomdp.emissions, axis=0).max() == 1)


def belief_bounds(pomdp: POMDP, progress: Progress = silent) -> tuple[float, float]:
    """A lower and an upper bound on the optimal return from the start."""
    if is_fully_observed(pomdp):
        exact = float(pomdp.start @ pomdp.mdp.evaluate(value_iteration(pomdp.mdp).policy))
        return exact, exact
    plan = point_based_value_iteration(pomdp, progress=progress)
    return plan.start_value, upper_bound(pomdp, plan, progress=progress)


def upper_bound(pomdp: POMDP, plan: BeliefPlan, *, progress: Progress = silent) -> float:
    """A return that no agent exceeds. The lower bound `plan` shows where points are needed."""
    entries = np.count_nonzero(pomdp.transitions, (0, 1)) @ np.count_nonzero(pomdp.emissions, 1)
    if entries > _MOST_ENTRIES:
        return float((_fully_observed_q(pomdp) @ (pomdp.start * pomdp.emissions.T).T).max(0).sum())
    bound = _Sawtooth(pomdp)
    while True:
        has_settled = bound.tighten()
        upper = max(bound.start_value, plan.start_value)  # They can cross by a rounding error.
        spent = max(bound.work / _MOST_WORK, bound.rounds / _MOST_ROUNDS)
        if upper - plan.start_value <= GAP * abs(plan.start_value) + bound.negligible or spent >= 1:
            return upper
        progress(int(100 * spent), 100)
        if not bound.grow(plan.vectors) and has_settled:
            return upper


def fast_informed_bound(pomdp: POMDP) -> np.ndarray:
    """Q [A, S] for an agent that learns each state one step late. V(b) ≤ max_a Q_a · b."""
    beliefs, choices = _branches(pomdp, np.eye(pomdp.num_states))
    q = _fully_observed_q(pomdp)
    for _ in range(_MOST_SWEEPS):
        following = np.bincount(choices, (beliefs @ q.T).max(1), q.size)
        before, q = q, pomdp.expected_rewards + pomdp.discount * following.reshape(q.T.shape).T
        if (before - q).max() <= _SETTLED * np.abs(q).max():
            break
    return q


def _fully_observed_q(pomdp: POMDP) -> np.ndarray:
    """The optimal Q [A, S] of the fully observed task."""
    values = pomdp.mdp.evaluate(value_iteration(pomdp.mdp).policy)
    return pomdp.expected_rewards + pomdp.discount * (pomdp.transitions @ values)


class _Sawtooth:
    """Values at points, of which the first S are the states and the next are the starts."""

    def __init__(self, pomdp: POMDP) -> None:
        self.pomdp, self.informed = pomdp, fast_informed_bound(pomdp)
        self.largest = np.abs(self.informed).max()
        self.negligible = 1e-9 * self.largest
        self.work = self.rounds = 0
        self.points, self.values = np.zeros((0, pomdp.num_states)), np.zeros(0)
        self.beliefs = sparse.csr_array(self.points)
        self.choices, self.anchors = np.zeros((2, 0), int)
        self.ceilings, self.shares = np.zeros((2, 0))
        first = pomdp.start * pomdp.emissions.T
        first = first[first.any(1)]
        self.start = np.concatenate([np.zeros(pomdp.num_states), first.sum(1)])
        self.add(np.vstack([np.eye(pomdp.num_states), first / first.sum(1, keepdims=True)]))

    @property
    def start_value(self) -> float:
        return float(self.start @ self.values[: len(self.start)])

    def add(self, points: np.ndarray) -> None:
        beliefs, choices = _branches(self.pomdp, points)
        self.choices = np.append(self.choices, choices + len(self.points) * self.pomdp.num_actions)
        self.beliefs = sparse.vstack([self.beliefs, beliefs], "csr")
        self.ceilings = np.append(self.ceilings, (beliefs @ self.informed.T).max(1))
        self.anchors = np.append(self.anchors, np.zeros_like(choices))
        self.shares = np.append(self.shares, np.zeros(len(choices)))
        self.values = np.append(self.values, (points @ self.informed.T).max(1))
        self.points = np.vstack([self.points, points])
        self.rewards = self.points @ self.pomdp.expected_rewards.T

    def tighten(self) -> bool:
        """Anchor the greedy branches at their best points, and back up. Return True if settled."""
        self.rounds += 1
        anchored = np.zeros(len(self.choices), bool)
        # Lowering an action's value can make another the best.
        while (due := self.greedy() & ~anchored).any():
            self.anchor(np.flatnonzero(due))
            anchored |= due
        for _ in range(_MOST_SWEEPS):
            before = self.values
            self.values = np.minimum(before, self.action_values().max(1))
            self.work += self.beliefs.nnz + self.points.size
            if (before - self.values).max() <= _SETTLED * self.largest:
                return True
        return False

    def grow(self, vectors: np.ndarray) -> bool:
        """Add the beliefs that contribute most to the gap at the start. Return whether any do."""
        rows = np.flatnonzero(self.greedy())
        beliefs, bounds = self.beliefs[rows], self.branch_values()[rows]
        probs = beliefs.sum(1)
        gaps = bounds - (beliefs @ vectors.T).max(1)
        owed = self.visits(rows) * gaps * (self.shares[rows] < (1 - 1e-9) * probs)
        self.work += beliefs.nnz * len(vectors)
        count = max(int(_GROWTH * len(self.points)), _FEWEST_ADDED)
        chosen = np.argsort(-owed, kind="stable")[: min(count, (owed > self.negligible).sum())]
        rows, probs = rows[chosen], probs[chosen]
        points = np.vstack([self.points, beliefs[chosen].toarray() / probs[:, None]])
        _, first, kinds = np.unique(points.round(12), True, True, axis=0)
        known, twins = len(self.points), first[kinds[len(self.points) :]]
        new = np.unique(twins[twins >= known])
        self.add(points[new])
        # A branch now rests wholly on its own point, so that visits flow on through it.
        own = np.where(twins < known, twins, known + np.searchsorted(new, twins))
        np.minimum.at(self.values, own, bounds[chosen] / probs)
        self.anchors[rows], self.shares[rows] = own, probs
        return bool(len(rows))

    def anchor(self, rows: np.ndarray) -> None:
        """Find the point b, and the largest c with c·b ≤ y, that lower each branch most."""
        by_state, depths = self.beliefs[rows].T.toarray(order="C"), self.depths()
        lowest = self.shares[rows] * depths[self.anchors[rows]] - self.negligible
        for index in np.flatnonzero(depths < 0):
            states = np.flatnonzero(point := self.points[index])
            shares = (by_state[states] / point[states, None]).min(0)
            lower = np.flatnonzero(shares * depths[index] < lowest)
            lowest[lower] = shares[lower] * depths[index]
            self.anchors[rows[lower]], self.shares[rows[lower]] = index, shares[lower]
            self.work += len(states) * len(rows)

    def visits(self, rows: np.ndarray) -> np.ndarray:
        """How often the bound's own policy, which takes `rows`, is at each of their points."""
        beliefs, anchors, shares = self.beliefs[rows].T, self.anchors[rows], self.shares[rows]
        owners, size = self.choices[rows] // self.pomdp.num_actions, len(self.points)
        total = now = np.pad(self.start, (0, size - len(self.start)))
        for _ in range(_MOST_SWEEPS):
            leaving = self.pomdp.discount * now[owners]
            now = np.bincount(anchors, shares * leaving, size)
            now[: self.pomdp.num_states] += beliefs @ leaving - now @ self.points
            total = total + now
            if now.sum() < 0.01:
                break
        return total[owners]

    def depths(self) -> np.ndarray:
        """How far each point's value lies above the plane through the states' values, [B]."""
        return self.values - self.points @ self.values[: self.pomdp.num_states]

    def branch_values(self) -> np.ndarray:
        plane = self.beliefs @ self.values[: self.pomdp.num_states]
        return np.minimum(self.ceilings, plane + self.shares * self.depths()[self.anchors])

    def action_values(self) -> np.ndarray:
        following = np.bincount(self.choices, self.branch_values(), self.rewards.size)
        return self.rewards + self.pomdp.discount * following.reshape(self.rewards.shape)

    def greedy(self) -> np.ndarray:
        """Which branches follow their point's best action, [N]."""
        points, actions = np.divmod(self.choices, self.pomdp.num_actions)
        return self.action_values().argmax(1)[points] == actions


def _branches(pomdp: POMDP, points: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """Each branch's belief [N, S], and its choice, point · A + action [N]."""
    predicted = sparse.csr_array(
        (points @ pomdp.transitions).swapaxes(0, 1).reshape(-1, pomdp.num_states)
    )
    beliefs, choices = [], []
    for likelihood in pomdp.emissions.T:
        joint = predicted @ sparse.diags_array(likelihood)
        choices.append(np.flatnonzero(joint.sum(1)))
        beliefs.append(joint[choices[-1]])
    return sparse.vstack(beliefs, "csr"), np.concatenate(choices)
