"""Which discrete actions a log of vectors has tried in the states that are like a given one.

A decision tree groups the states in which the log acts alike. Beside the coordinates it reads a
logistic regression's log-probabilities, so that one split can follow a slanted or curved rule.
Any classifier is unsure beside the boundary of a deterministic rule, and both actions look tried
there. So an action counts only if the log also takes it at probes close to the state, and only if
wider probes show that the state is not in a thin band between two very different groups.

Axes: B states, P probes, D coordinates, K directions, N nodes, A actions.
"""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from vemodels._support import arrays
from vemodels.records.spaces import Spaces
from vemodels.records.transitions import Transitions
from vemodels.records.tree import DEPTH, Tree

_LEAST_EXPLORATION = 0.05
"""An action is supported if it is as frequent as it would be under ε-greedy with this ε."""
_STEEP, _STEEP_ODDS = 0.2, 20  # A large change in a share, and in its odds.
_RADII = np.array([0.2] * 2 + [0.4] * 5)  # Each pair of probes' distance, in standard deviations.
_NEAREST = 5  # The state itself, and the first two pairs.
_FEW_VALUES = 10
_MOST_ROWS, _MOST_WEIGHTS, _BATCH = 50_000, 4_000, 4_096


class Local(NamedTuple):
    """What the logging policy did near each of B states.

    Attributes:
        logged: the logging policy, [B, A].
        tried: each action's lowest share at the nearest probes, or 0 if it lacks support, [B, A].
        rows: how many of the log's rows took each action in the state's leaf, [B, A].
        is_edge: whether the logging rule has a sharp boundary close by, [B].
        purest: each action's highest share among the probes, [B, A].
    """

    logged: Any
    tried: Any
    rows: Any
    is_edge: Any
    purest: Any


class Support(NamedTuple):
    """An estimate of where a log has tried each action. Its methods take NumPy or JAX arrays.

    Attributes:
        mean: the mean of each coordinate, [D].
        scale: one over its standard deviation, or 0 if it is constant, [D].
        directions: the directions along which the logging rule curves most, [D, K].
        weights: the weights of the regression on 1, the coordinates, their squares and the squares
            along `directions`, [1 + 2D + K, A].
        probes: the offsets from a standardised state, of which the first is 0, [P, D].
        visits: the rows that took each action in each of the tree's leaves, [N, A].
    """

    mean: Any
    scale: Any
    directions: Any
    weights: Any
    probes: Any
    visits: Any
    tree: Tree

    @classmethod
    def of(cls, data: Transitions, rng: np.random.Generator) -> Self:
        from sklearn.tree import DecisionTreeClassifier  # It is slow to load.

        rows = rng.permutation(len(data))[:_MOST_ROWS]
        states, actions = data.states[rows].astype(float), data.actions[rows]
        mean, varies = states.mean(0), np.ptp(states, axis=0) > 0
        scale = np.divide(1, states.std(0), out=np.zeros_like(mean), where=varies)
        x = (states - mean) * scale
        directions, weights = _regression(x, actions, data.num_actions)
        inputs = _inputs(x, directions, weights)
        # A split must lower the deviance by more than the best of all splits would by chance.
        by_chance = 2 * np.log(inputs.size) + 2 * len(np.unique(actions))
        grown = DecisionTreeClassifier(
            criterion="log_loss",
            max_depth=DEPTH,
            min_samples_leaf=5,
            ccp_alpha=by_chance / (2 * np.log(2) * len(x)),
            random_state=rng.integers(2**31),
        ).fit(inputs, actions)
        tree = Tree.of(grown)
        visits = np.zeros((len(tree.children), data.num_actions))
        np.add.at(visits, (grown.apply(inputs), actions), len(data) / len(x))
        return cls(mean, scale, directions, weights, _probes(x, rng), visits, tree)

    @property
    def is_uniform(self) -> bool:
        """Whether the log acts alike in every state, as it does where it explores at random."""
        return len(self.visits) == 1

    def near(self, states: Any) -> Local:
        """What the logging policy did near each of `states` [B, D]."""
        xp = states.__array_namespace__()
        if xp is np and len(states) > _BATCH:
            parts = map(self.near, np.array_split(states, len(states) // _BATCH + 1))
            return Local(*map(np.concatenate, zip(*parts, strict=True)))
        x = (states - self.mean) * self.scale + self.probes[:, None]
        inputs = _inputs(x.reshape(-1, x.shape[2]), self.directions, self.weights)
        visits = xp.asarray(self.visits)[self.tree.nodes(inputs).reshape(x.shape[:2])]
        shares = visits / visits.sum(2, keepdims=True)
        own, least, most = shares[0], shares.min(0), shares.max(0)
        # A thin band between two very different leaves is where the tree missed a boundary.
        is_steep = most * (1 - least) > _STEEP_ODDS * least * (1 - most)
        is_raised = own - least > xp.minimum(least + 0.02, _STEEP)
        is_between = (is_steep & is_raised & (most - own > _STEEP)).any(1)
        nearby = shares[:_NEAREST].min(0)
        is_tried = (nearby >= _LEAST_EXPLORATION / own.shape[1]) & ~is_between[:, None]
        is_edge = (is_steep & (most - least > 2 * _STEEP)).any(1)
        return Local(own, nearby * is_tried, visits[0], is_edge, most)

    def restrict(self, states: Any, actions: Any) -> Any:
        """`actions` [B], with the log's usual action in place of each that lacks support."""
        xp, local = states.__array_namespace__(), self.near(states)
        is_tried = local.tried[xp.arange(len(actions)), actions] > 0
        return xp.where(is_tried, actions, local.logged.argmax(1))

    def pack(self) -> dict[str, Any]:
        return self._asdict() | {"tree": self.tree._asdict()}

    @classmethod
    def unpack(cls, stored: dict[str, Any], spaces: Spaces) -> Self:
        size, actions = spaces.observations, spaces.actions
        found = cls(**stored | {"tree": Tree(**stored["tree"])})
        found.tree.check(size + actions)
        weights = 1 + 2 * size + found.directions.shape[-1], actions
        visits = len(found.tree.children), actions
        shapes = (size,), (size,), (size, None), weights, (None, size), visits
        for name, array, shape in zip(cls._fields, found, shapes, strict=False):
            arrays.finite(name, array, shape)
        return found


def _terms(x: Any, directions: Any) -> Any:
    xp, x = x.__array_namespace__(), x.clip(-6, 6)
    squares = xp.concat([x, x @ directions], axis=1) ** 2
    return xp.concat([xp.ones_like(x[:, :1]), x, (squares - 1) / 2], axis=1)


def _inputs(x: Any, directions: Any, weights: Any) -> Any:
    xp, logits = x.__array_namespace__(), _terms(x, directions) @ weights
    logits -= logits.max(1, keepdims=True)
    return xp.concat([x, logits - xp.log(xp.exp(logits).sum(1, keepdims=True))], axis=1)


def _regression(x: np.ndarray, actions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The directions, and the weights of the linear or quadratic fit with the best AIC."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    size = x.shape[1]
    taken, codes, rows = np.unique(actions, return_inverse=True, return_counts=True)
    if len(taken) == 1 or len(taken) * size > _MOST_WEIGHTS:
        return np.zeros((size, 0)), np.zeros((1 + 2 * size, count))
    # These are the principal Hessian directions of Li (1992). They reveal products of coordinates.
    curvatures = [(x.T * ((codes == n) - rows[n] / len(x))) @ x for n in range(len(taken))]
    directions = np.linalg.eigh(sum(each @ each for each in curvatures))[1][:, -4:]
    terms = _terms(x, directions)
    best, weights = -rows @ np.log(rows / len(x)), np.zeros((terms.shape[1], count))
    for used, spent in (  # The directions were fitted too, so they count as parameters.
        (np.arange(1, 1 + size), 0),
        (np.arange(1, 1 + 2 * size), 0),
        (np.r_[1 : 1 + size, 1 + 2 * size : terms.shape[1]], 2 * directions.size),
    ):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit = LogisticRegression(C=100).fit(terms[:, used], actions)
        probs = fit.predict_proba(terms[:, used])[np.arange(len(x)), codes]
        # The margin keeps out a fit to noise, which the tree would otherwise split on.
        if (loss := fit.coef_.size + spent + 5 - np.log(probs + 1e-12).sum()) < best:
            best, weights = loss, np.zeros_like(weights)
            columns = taken[-len(fit.coef_) :]  # Two actions share one set of weights.
            weights[np.ix_(np.append(0, used), columns)] = np.vstack([fit.intercept_, fit.coef_.T])
    return directions, weights


def _probes(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Offsets in every coordinate except flags and categories. Outliers do not lengthen them."""
    width = np.subtract(*np.quantile(x, [0.84, 0.16], axis=0)) / 2
    is_measured = np.array([len(np.unique(column)) > _FEW_VALUES for column in x.T])
    offsets = _RADII[:, None] * width * is_measured * rng.choice([-1, 1], (len(_RADII), len(width)))
    return np.vstack([np.zeros(len(width)), *(side * each for each in offsets for side in (1, -1))])
