"""Point-based value iteration: the return of an agent that tracks its belief exactly."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels._support.progress import Progress, silent
from vemodels.errors import InputError, check_count, check_positive
from vemodels.records.pomdp import POMDP, check_pomdp

if TYPE_CHECKING:
    from vemodels.interfaces import Policy

_SWEEPS_PER_BACKUP = 15
_OFF_POLICY_WEIGHT = 0.2
_SAME_BELIEF = 1e-6
_MOST_CANDIDATE_ENTRIES = 10_000_000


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
        from vemodels.planners.tabular.belief_policy import BeliefPolicy  # It loads JAX.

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
        pomdp: the task.
        beliefs: the largest number of beliefs to add to those at the start.
        tolerance: backups stop when no value rises by more than this fraction of the largest.
        progress: a function that is called with the beliefs in the set and their limit.

    Returns:
        The value of every belief, and a policy that earns it.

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
        progress(len(known.points), most)
        room = min(len(known.points), most - len(known.points))
        added = _novel(_successors(pomdp, known, actions), known, room) if room else None
        if added is None or not len(added.points):
            break
        known = _concatenate([known, added])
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
    return _concatenate(found)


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


def _novel(candidates: _Beliefs, known: _Beliefs, count: int) -> _Beliefs:
    """Up to `count` candidates, each in turn the one with the most weight × distance to the set."""
    points = candidates.points
    lengths = np.square(points).sum(1)

    def distances(to: np.ndarray) -> np.ndarray:
        squares = lengths - 2 * points @ to + to @ to
        return np.sqrt(np.where(squares > _SAME_BELIEF**2, squares, 0))

    gaps = np.full(len(points), np.inf)
    for point in known.points:
        gaps = np.minimum(gaps, distances(point))
    picked: list[int] = []
    while len(picked) < count and (priority := gaps * candidates.weights).any():
        picked.append(int(priority.argmax()))
        gaps = np.minimum(gaps, distances(points[picked[-1]]))
    return _Beliefs(points[picked], candidates.weights[picked])


def _concatenate(sets: list[_Beliefs]) -> _Beliefs:
    return _Beliefs(*(np.concatenate(field) for field in zip(*sets, strict=True)))
