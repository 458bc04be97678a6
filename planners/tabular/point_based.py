"""Lower and upper bounds on the best return in a POMDP, from backups at a set of beliefs.

Axes: S states, A actions, O observations, B beliefs.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from vemodels._support import arrays
from vemodels._support.progress import Progress, silent
from vemodels.errors import InputError, check_count, check_positive
from vemodels.planners.tabular.dynamic_programming import value_iteration
from vemodels.tabular.pomdp import POMDP, check_pomdp

if TYPE_CHECKING:
    from vemodels.interfaces import Policy

_SWEEPS_PER_BACKUP = 15
_OFF_POLICY_WEIGHT = 0.2
_SAME_BELIEF = 1e-6
_MOST_CANDIDATE_ENTRIES = 10_000_000

GAP = 0.005  # Points are added until the bounds are within this fraction of each other.
_GROWTH, _FEWEST_ADDED = 0.25, 16
_MOST_SWEEPS, _SETTLED = 200, 1e-6
_MOST_ROUNDS = 60
_MOST_ENTRIES = 10_000_000
"""The limit on possible (a, s, s′, o). Past it, the bound assumes that later states are seen."""
_MOST_WORK = 1e9  # This many multiplications in all stop a hard task after a few seconds.


@dataclass(frozen=True)
class BeliefPlan:
    """A lower bound on the optimal value of every belief: V(b) = max_α α · b."""

    vectors: np.ndarray
    """The α-vectors. Each is the value of one policy tree in every state, [N, S]."""
    actions: np.ndarray
    """The first action of each tree, [N]."""
    start_value: float
    """The bound at the start, where the first observation comes before the first action."""
    _pomdp: POMDP | None = field(default=None, repr=False)

    @property
    def agent(self) -> "Policy":
        """The policy that tracks its belief from observations, for `evaluate` and `save`."""
        from vemodels.policies import BeliefPolicy  # It loads JAX.

        if self._pomdp is None:
            raise InputError("Only a plan from point_based_value_iteration knows its POMDP.")
        return BeliefPolicy.of(self._pomdp, self.vectors, self.actions)

    def act(self, belief: ArrayLike) -> int:
        """The action for a belief [S] that already includes the current observation."""
        belief = arrays.distributions("belief", belief, self.vectors.shape[1:])
        return int(self.actions[(self.vectors @ belief).argmax()])


class _Beliefs(NamedTuple):
    points: np.ndarray  # [B, S]
    weights: np.ndarray  # Roughly how much each belief matters to the start value, [B].


def point_based_value_iteration(
    pomdp: POMDP, *, beliefs: int = 300, tolerance: float = 1e-7, progress: Progress = silent
) -> BeliefPlan:
    """Solve a POMDP approximately, by backups on a set of beliefs that grows by their successors.

    The result is a lower bound that some policy attains. It is optimal if every reachable belief
    fits in the set, and otherwise tends to rise with `beliefs`. Nothing is random.

    After Pineau et al. (2003), https://www.ijcai.org/Proceedings/03/Papers/147.pdf.

    Args:
        beliefs: the largest number of beliefs to add to those at the start.
        tolerance: backups stop when no value rises by more than this fraction of the largest.
        progress: a function that is called with the beliefs in the set and their limit.

    Examples:
        >>> from vemodels.environments import Tiger
        >>> from vemodels.planners import point_based_value_iteration
        >>> round(point_based_value_iteration(Tiger().pomdp).start_value, 2)
        3.77
    """
    check_pomdp(pomdp)
    check_count("beliefs", beliefs)
    check_positive("tolerance", tolerance)
    first = known = _observe(pomdp, _Beliefs(pomdp.start[None], np.ones(1)))
    most = len(first.points) + beliefs
    # Repeating one action for ever needs no belief, and so gives the first lower bound.
    actions = np.arange(pomdp.num_actions)
    vectors = np.stack([pomdp.mdp.evaluate(np.full(pomdp.num_states, a)) for a in actions])
    while True:
        best = (known.points @ vectors.T).argmax(1)
        vectors, actions = _back_up(pomdp, known.points, vectors[best], actions[best], tolerance)
        progress(size := len(known.points), most)
        if size < most:
            known = _grow(known, _successors(pomdp, known, actions), min(size, most - size))
        if len(known.points) == size:
            break
    start_value = first.weights @ (first.points @ vectors.T).max(1)
    vectors, kept = np.unique(vectors, axis=0, return_index=True)
    return BeliefPlan(vectors, actions[kept], float(start_value), pomdp)


def _back_up(
    pomdp: POMDP, points: np.ndarray, vectors: np.ndarray, actions: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Back up until the values settle. Each belief has one vector, replaced only by a better one.

    Choosing each tree's action and subtrees is the costly part, so a choice serves several sweeps.
    """
    values = np.einsum("bs,bs->b", points, vectors)
    emitted, sources = np.nonzero(pomdp.emissions)
    # The sum over observations, as a product with the nonzero entries of Φ.
    gather = np.zeros((len(emitted), pomdp.num_states))
    gather[np.arange(len(emitted)), emitted] = pomdp.emissions[emitted, sources]
    while True:
        before = values
        chosen, subtrees = _choose(pomdp, points, vectors)
        for _ in range(_SWEEPS_PER_BACKUP):
            following = vectors[subtrees[:, sources], emitted] @ gather
            backed_up = pomdp.expected_rewards[chosen]
            for action, transitions in enumerate(pomdp.transitions):
                rows = chosen == action
                backed_up[rows] += pomdp.discount * following[rows] @ transitions.T
            better = np.einsum("bs,bs->b", points, backed_up) > values
            vectors = np.where(better[:, None], backed_up, vectors)
            actions = np.where(better, chosen, actions)
            values = np.einsum("bs,bs->b", points, vectors)
        if (values - before).max() <= tolerance * np.abs(values).max():
            return vectors, actions


def _choose(pomdp: POMDP, points: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each belief's best action [B], and the vector to follow after each observation [B, O]."""
    predicted = points @ pomdp.transitions
    q = pomdp.expected_rewards @ points.T
    subtrees = np.zeros((*q.shape, pomdp.num_observations), dtype=np.intp)
    for observation, likelihood in enumerate(pomdp.emissions.T):
        states = np.flatnonzero(likelihood)
        joint = predicted[..., states] * likelihood[states]
        possible = joint.any(-1)
        scores = joint[possible] @ vectors[:, states].T
        # Where the observation cannot follow, other beliefs still gain from a sensible subtree.
        subtrees[..., observation] = (vectors @ likelihood).argmax()
        subtrees[possible, observation] = scores.argmax(1)
        q[possible] += pomdp.discount * scores.max(1)
    chosen = q.argmax(0)
    return chosen, subtrees[chosen, np.arange(len(points))]


def _successors(pomdp: POMDP, known: _Beliefs, greedy: np.ndarray) -> _Beliefs:
    """The beliefs one step later, weighted by their probability under a mostly greedy policy."""
    found = []
    for action, transitions in enumerate(pomdp.transitions):
        weights = known.weights * pomdp.discount * np.where(greedy == action, 1, _OFF_POLICY_WEIGHT)
        found.append(_observe(pomdp, _Beliefs(known.points @ transitions, weights)))
    return _Beliefs(*map(np.concatenate, zip(*found, strict=True)))


def _observe(pomdp: POMDP, predicted: _Beliefs) -> _Beliefs:
    """Apply Bayes' rule for every possible observation, or for the weightiest if there are many."""
    probs = predicted.points @ pomdp.emissions
    rows, seen = np.nonzero(probs)
    weights = predicted.weights[rows] * probs[rows, seen]
    most = max(_MOST_CANDIDATE_ENTRIES // pomdp.expected_rewards.size, pomdp.num_observations)
    kept = np.argsort(-weights, kind="stable")[:most]
    rows, seen = rows[kept], seen[kept]
    joint = predicted.points[rows] * pomdp.emissions.T[seen]
    return _Beliefs(joint / probs[rows, seen, None], weights[kept])


def _grow(known: _Beliefs, candidates: _Beliefs, count: int) -> _Beliefs:
    """Add up to `count` candidates, each in turn the one with most weight × distance to the set."""
    points, weights = candidates
    lengths = np.square(points).sum(1)

    def distances(to: np.ndarray) -> np.ndarray:
        squares = lengths - 2 * points @ to + to @ to
        return np.sqrt(np.where(squares > _SAME_BELIEF**2, squares, 0))

    gaps = np.full(len(points), np.inf)
    for point in known.points:
        gaps = np.minimum(gaps, distances(point))
    picked: list[int] = []
    while len(picked) < count and (priority := gaps * weights).any():
        picked.append(int(priority.argmax()))
        gaps = np.minimum(gaps, distances(points[picked[-1]]))
    weights = np.append(known.weights, weights[picked])
    return _Beliefs(np.vstack([known.points, points[picked]]), weights)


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
    """A return that no agent exceeds. The lower bound `plan` shows where points are needed.

    This is the fast informed bound, tightened at beliefs by the sawtooth bound. Both are in
    Hauskrecht (2000), https://arxiv.org/abs/1106.0234. Every step turns an upper bound into
    another, so stopping early costs only tightness.
    """
    entries = np.count_nonzero(pomdp.transitions, (0, 1)) @ np.count_nonzero(pomdp.emissions, 1)
    if entries > _MOST_ENTRIES:
        return float((_fully_observed_q(pomdp) @ (pomdp.start * pomdp.emissions.T).T).max(0).sum())
    bound = _Sawtooth(pomdp)
    while True:
        has_settled = bound.tighten()
        upper = float(bound.start @ bound.values[: len(bound.start)])
        upper = max(upper, plan.start_value)  # They can cross by a rounding error.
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
    """Values at points, of which the first S are the states and the next are the starts.

    The optimal value is convex, so at y = c·b + rest it is at most c·V(b) + rest · V(states): the
    sawtooth of the point b. Each of N branches is a point, an action and a possible observation.
    Its belief is left unnormalised, so that it sums to the observation's probability.
    """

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
    by_point = (points @ pomdp.transitions).swapaxes(0, 1)
    predicted = sparse.csr_array(by_point.reshape(-1, pomdp.num_states))
    beliefs, choices = [], []
    for likelihood in pomdp.emissions.T:
        joint = predicted @ sparse.diags_array(likelihood)
        choices.append(np.flatnonzero(joint.sum(1)))
        beliefs.append(joint[choices[-1]])
    return sparse.vstack(beliefs, "csr"), np.concatenate(choices)
