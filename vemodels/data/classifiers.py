"""Predictors of a log's action: a decision tree, and regressions that find the rules it misses.

They are plain arrays, which NumPy and JAX can both evaluate and a file can hold.

Axes: T steps, D standardised coordinates, K directions, H hidden units, A outputs.
"""

import warnings
from itertools import combinations
from math import comb
from typing import Any, NamedTuple, Self

import numpy as np

from vemodels._support import arrays
from vemodels.errors import InputError

_FEWEST_ROWS, _MOST_WEIGHTS = 50, 4_000
_UNITS, _ITERATIONS, _TRIAL_ROWS, _NETWORK_ROWS = 32, 150, 4_000, 20_000
_MOST_SUBSETS, _MOST_SORTED, _LARGEST_SUBSET = 5_000, 15_000_000, 5
_DEPTH, _MOST_RULES = 12, 3
# Shares of the unexplained variance that neighbours explain.
_MOST_PREDICTABLE, _SHARP = 0.08, 0.45
_STANDARD_ERRORS = 5  # Thousands of subsets are tried.


class Tree(NamedTuple):
    """N nodes, of which the first is the root."""

    features: Any  # The input that each node reads, [N].
    thresholds: Any  # Above this, it leads to its second child, [N].
    children: Any  # [N, 2]. A leaf leads to itself.

    @classmethod
    def of(cls, estimator: Any) -> Self:
        """Convert a fitted scikit-learn tree."""
        tree = estimator.tree_
        children = np.stack([tree.children_left, tree.children_right], 1)
        children = np.where(children < 0, np.arange(len(children))[:, None], children)
        return cls(tree.feature.clip(0).astype(np.int32), tree.threshold, children.astype(np.int32))

    def grafted(self, leaves: np.ndarray, other: "Tree") -> "Tree":
        """This tree, with each of `leaves` leading on to the root of `other`."""
        children = np.vstack([self.children, other.children + len(self.children)])
        children[leaves] = len(self.children)
        features, thresholds = map(np.append, self[:2], other[:2])
        return Tree(features, thresholds, children)

    def nodes(self, inputs: Any) -> Any:
        """The leaf that each of `inputs` [B, D] reaches, [B]."""
        xp = inputs.__array_namespace__()
        features, thresholds, children = map(xp.asarray, self)
        rows, node = xp.arange(len(inputs)), xp.zeros(len(inputs), children.dtype)

        def descend(node: Any) -> Any:
            is_above = inputs[rows, features[node]] > thresholds[node]
            return children[node, is_above.astype(np.int32)]

        def is_inner(node: Any) -> Any:
            return (children[node, 0] != node).any()

        if xp is not np:
            from jax.lax import while_loop

            return while_loop(is_inner, descend, node)
        while is_inner(node):
            node = descend(node)
        return node

    @classmethod
    def unpack(cls, stored: dict[str, Any], inputs: int) -> Self:
        """Refuse the arrays of a damaged file, since JAX would clamp an index in silence."""
        count = len(thresholds := arrays.finite("thresholds", stored["thresholds"], (None,)))
        features = arrays.indices("features", stored["features"], (count,), inputs)
        children = arrays.indices("children", stored["children"], (count, 2), count)
        steps = np.sign(children - np.arange(count)[:, None])
        if (steps < 0).any() or np.ptp(steps, axis=1).any():
            raise InputError("children must come after their parents.")
        return cls(features, thresholds, children)


class Regression(NamedTuple):
    """A linear function of 1, the coordinates, some squares and a hidden layer."""

    directions: Any  # The rule curves most along these, so their squares are terms too, [D, K].
    weights: Any  # [1 + 2D + K + H, A]
    hidden: Any  # The biases and weights of the hidden layer, [1 + D, H].

    def __call__(self, x: Any) -> Any:
        return self.terms(x) @ self.weights

    def terms(self, x: Any) -> Any:
        xp, x = x.__array_namespace__(), x.clip(-6, 6)
        linear = xp.concat([xp.ones_like(x[:, :1]), x], axis=1)
        squares = xp.concat([x, x @ self.directions], axis=1) ** 2
        return xp.concat([linear, (squares - 1) / 2, xp.tanh(linear @ self.hidden)], axis=1)

    def tree_inputs(self, x: Any) -> Any:
        """The coordinates, and the log-probabilities of which these are the logits."""
        xp, logits = x.__array_namespace__(), self(x)
        logits -= logits.max(1, keepdims=True)
        return xp.concat([x, logits - xp.log(xp.exp(logits).sum(1, keepdims=True))], axis=1)

    @classmethod
    def zero(cls, size: int, outputs: int) -> Self:
        return cls(np.zeros((size, 0)), np.zeros((1 + 2 * size, outputs)), np.zeros((1 + size, 0)))

    @classmethod
    def unpack(cls, stored: dict[str, Any], size: int, outputs: int) -> Self:
        known = arrays.finite_fields(stored, directions=(size, None), hidden=(1 + size, None))
        terms = 1 + 2 * size + sum(each.shape[1] for each in known.values())
        return cls(**known, **arrays.finite_fields(stored, weights=(terms, outputs)))


class ActionClassifier:
    """The `logits` and the `tree` for a log's actions, and the `visits` [N, A] of its leaves.

    What the tree cannot predict would look like exploration, so stronger predictors get a try.
    Where they find a rule, the tree grows until each leaf holds one action.
    """

    def __init__(self, x: Any, actions: Any, count: int, blocks: Any, seed: int) -> None:
        self._x, self._actions, self._blocks, self._seed = x, actions, blocks, seed
        self._took = actions[:, None] == np.arange(count)
        self._start_from(logistic(x, actions, count))
        # A network may learn only part of a sharp rule, and so hide the rest from the neighbours.
        if self._missed.share < _SHARP:
            errors = self.visits.argmax(1)[self._leaves] != actions
            if better := network(x, self._missed.coordinates, self._took, errors, blocks, seed):
                self._start_from(better)
        for _ in range(_MOST_RULES):
            if self._ruled.size:
                self._grow_in_full()

    def _start_from(self, logits: Regression) -> None:
        from sklearn.tree import DecisionTreeClassifier  # It is slow to load.

        self.logits, self._inputs = logits, logits.tree_inputs(self._x)
        # A split must lower the deviance by more than the best of all splits would by chance.
        by_chance = 2 * np.log(self._inputs.size) + 2 * len(np.unique(self._actions))
        pruned = DecisionTreeClassifier(
            criterion="log_loss",
            max_depth=_DEPTH,
            min_samples_leaf=5,
            ccp_alpha=by_chance / (2 * np.log(2) * len(self._x)),
            random_state=self._seed,
        )
        self._set_tree(Tree.of(pruned.fit(self._inputs, self._actions)))

    def _grow_in_full(self) -> None:
        """Replace the ruled leaves by a tree with one action in each leaf. No first split of a
        chequerboard gains anything, so random splits are tried too, and the smallest tree wins."""
        from sklearn.tree import DecisionTreeClassifier

        rows, read = np.isin(self._leaves, self._ruled), self._missed.coordinates
        splitters = enumerate(["best"] + 7 * ["random"])
        blanks = (DecisionTreeClassifier(splitter=how, random_state=n) for n, how in splitters)
        trees = (Tree.of(each.fit(self._x[rows][:, read], self._actions[rows])) for each in blanks)
        full = min(trees, key=lambda tree: len(tree.children))
        full = full._replace(features=np.take(read, full.features))
        self._set_tree(self.tree.grafted(self._ruled, full))

    def _set_tree(self, tree: Tree) -> None:
        """Also find the rule that this tree missed, and the leaves that follow it."""
        self.tree, self._leaves = tree, tree.nodes(self._inputs)
        self.visits = visits = np.zeros((len(tree.children), self._took.shape[1]))
        np.add.at(visits, (self._leaves, self._actions), 1)
        commonest = np.argsort(-visits.sum(0))[: min(visits.shape[1] - 1, 4)]
        shares = visits[:, commonest] / visits.sum(1, keepdims=True).clip(1)
        surprises = self._took[:, commonest] - shares[self._leaves]
        mixed = surprises.any(1)
        self._missed = missed_rule(self._x[mixed], surprises[mixed], self._blocks[mixed])
        excess = self._missed.agreements - _MOST_PREDICTABLE * np.square(surprises[mixed]).sum(1)
        self._ruled = np.flatnonzero(np.bincount(self._leaves[mixed], np.nan_to_num(excess)) > 0)


def logistic(x: np.ndarray, actions: np.ndarray, count: int) -> Regression:
    """The logits of the linear or quadratic fit with the best AIC."""
    from sklearn.linear_model import LogisticRegression

    size, found = x.shape[1], Regression.zero(x.shape[1], count)
    taken, codes, rows = np.unique(actions, return_inverse=True, return_counts=True)
    if len(taken) == 1 or len(taken) * size > _MOST_WEIGHTS:
        return found
    # These are the principal Hessian directions of Li (1992). They reveal products of coordinates.
    curvatures = [(x.T * ((codes == n) - rows[n] / len(x))) @ x for n in range(len(taken))]
    directions = np.linalg.eigh(sum(each @ each for each in curvatures))[1][:, -4:]
    terms = found._replace(directions=directions).terms(x)
    best = -rows @ np.log(rows / len(x))
    for used, spent in (  # The directions were fitted too, so they count as parameters.
        (np.arange(1, 1 + size), 0),
        (np.arange(1, 1 + 2 * size), 0),
        (np.r_[1 : 1 + size, 1 + 2 * size : terms.shape[1]], 2 * directions.size),
    ):
        fit = fitted(LogisticRegression(C=100), terms[:, used], actions)
        probs = fit.predict_proba(terms[:, used])[np.arange(len(x)), codes]
        # The margin keeps out a fit to noise, which the tree would otherwise split on.
        if (loss := fit.coef_.size + spent + 5 - np.log(probs + 1e-12).sum()) < best:
            best, weights = loss, np.zeros((terms.shape[1], count))
            columns = taken[-len(fit.coef_) :]  # Two actions share one set of weights.
            weights[np.ix_(np.append(0, used), columns)] = np.vstack([fit.intercept_, fit.coef_.T])
            found = found._replace(directions=directions, weights=weights)
    return found


def network(
    x: np.ndarray,
    hint: list[int],
    targets: np.ndarray,
    errors: np.ndarray,
    blocks: np.ndarray,
    seed: int,
) -> Regression | None:
    """A network for `targets` [T, A], if it clearly beats `errors` [T] on held-out `blocks`.

    It reads every coordinate, or only those of `hint`. Targets that are booleans mark the action
    taken. The errors are then mistakes, and otherwise they are squared distances.
    """
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    is_choice = targets.dtype == bool
    wanted = targets.argmax(1) if is_choice else targets.astype(np.float32).squeeze()
    trained, held = (np.flatnonzero(rows)[:_TRIAL_ROWS] for rows in (blocks % 4, blocks % 4 == 0))
    if min(len(trained), len(held)) < _FEWEST_ROWS or not errors[held].any():
        return None

    def inputs(reader: np.ndarray, rows: Any) -> np.ndarray:
        return (x[rows].clip(-6, 6) @ reader).astype(np.float32)

    def fit(reader: np.ndarray, rows: Any, iterations: int) -> Any:
        kind = MLPClassifier if is_choice else MLPRegressor
        blank = kind(hidden_layer_sizes=_UNITS, activation="tanh", solver="lbfgs", alpha=0.03)
        blank.set_params(max_iter=iterations, tol=1e-6, random_state=seed)
        return fitted(blank, inputs(reader, rows), wanted[rows])

    def saved_by(reader: np.ndarray) -> np.ndarray:
        predicted = fit(reader, trained, _ITERATIONS).predict(inputs(reader, held))
        misses = predicted != wanted[held] if is_choice else np.square(predicted - wanted[held])
        return errors[held] - misses.reshape(len(held), -1).sum(1)

    # A few inputs are magnified, so that the first weights already make sharp turns.
    every = np.eye(x.shape[1])
    readers = [each * max(4 / each.shape[1], 1) for each in (every, every[:, hint]) if each.size]
    saved, reader = max(((saved_by(each), each) for each in readers), key=lambda s: s[0].sum())
    if saved.sum() <= 2.5 * np.linalg.norm(saved):
        return None
    # A longer fit sharpens a continuous rule, but would learn a discrete one's slips by heart.
    net = fit(reader, slice(_NETWORK_ROWS), _ITERATIONS * (1 if is_choice else 3))
    found = Regression.zero(len(every), targets.shape[1])
    weights = np.pad(found.weights, [(0, _UNITS), (0, 0)])
    columns = net.classes_[-net.n_outputs_ :] if is_choice else slice(None)
    weights[0, columns], weights[-_UNITS:, columns] = net.intercepts_[1], net.coefs_[1]
    hidden = np.vstack([net.intercepts_[0], reader @ net.coefs_[0]])
    return found._replace(weights=weights, hidden=hidden)


class MissedRule(NamedTuple):
    """A few coordinates in which neighbouring rows share their surprises."""

    coordinates: list[int]
    share: float  # How much of the surprises' variance a neighbour explains.
    agreements: np.ndarray  # The product of each row's surprise with its neighbour's, or NaN, [T].


def missed_rule(x: np.ndarray, surprises: np.ndarray, blocks: np.ndarray) -> MissedRule:
    """Search the small sets of coordinates for a rule behind a predictor's `surprises` [T, A].

    Chance does not repeat itself in nearby states, and a rule does, however intricate it is. A row
    of the same block is no evidence, since a policy may simply hold its action.
    """
    found = MissedRule([], 0.0, np.full(len(x), np.nan))
    if len(x) < _FEWEST_ROWS or not surprises.any():
        return found
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in x.T]) / len(x)
    surprises = surprises.astype(np.float32)
    variance = np.square(surprises).sum(1).mean()

    def agreements(subset: tuple[int, ...], sides: int, cells: np.ndarray, orders: Any) -> Any:
        """Rows are sorted by their cell in all coordinates but the last, and then along that."""
        key = np.zeros(cells.shape[1], np.int16)
        for coordinate in subset[:-1]:
            key = key * sides + cells[coordinate]
        rows = orders[subset[-1]]
        rows = rows.take(key.take(rows).argsort(kind="stable"))
        own, block = surprises.take(rows, 0), blocks.take(rows)
        return rows[1:], np.einsum("ta,ta->t", own[1:], own[:-1]) * (block[1:] != block[:-1])

    for size in range(1, min(_LARGEST_SUBSET, x.shape[1]) + 1):
        if (subsets := comb(x.shape[1], size)) > _MOST_SUBSETS:
            break
        used = ranks[: _MOST_SORTED // subsets].T
        sides = 2 * max(round(0.35 * used.shape[1] ** (1 / size)), 1) if size > 1 else 1
        grid = sides, (used * sides).astype(np.int16), used.argsort(1, kind="stable")
        for subset in combinations(range(x.shape[1]), size):
            rows, products = agreements(subset, *grid)
            is_clear = products.sum() > _STANDARD_ERRORS * np.linalg.norm(products)
            if is_clear and (share := products.mean() / variance) > found.share:
                found = MissedRule(list(subset), share, np.full(len(x), np.nan))
                found.agreements[rows] = products
    return found


def fitted(estimator: Any, inputs: np.ndarray, targets: np.ndarray | None) -> Any:
    """Fit it without a warning that it stopped early, since a rough fit serves."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator.fit(inputs, targets)
