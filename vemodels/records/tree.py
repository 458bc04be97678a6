"""A decision tree as plain arrays, which NumPy and JAX can both walk and a file can hold."""

from typing import Any, NamedTuple, Self

import numpy as np

from vemodels._support import arrays
from vemodels.errors import InputError


class Tree(NamedTuple):
    """N nodes, of which the first is the root.

    Attributes:
        features: the input that each node reads, [N].
        thresholds: the value above which it leads to its second child, [N].
        children: [N, 2]. A leaf leads to itself.
    """

    features: Any
    thresholds: Any
    children: Any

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

    def check(self, inputs: int) -> None:
        """Refuse the arrays of a damaged file, since JAX would clamp an index in silence."""
        count = len(arrays.finite("thresholds", self.thresholds, (None,)))
        arrays.indices("features", self.features, (count,), inputs)
        arrays.indices("children", self.children, (count, 2), count)
        steps = np.sign(self.children - np.arange(count)[:, None])
        if (steps < 0).any() or np.ptp(steps, axis=1).any():
            raise InputError("children must come after their parents.")
