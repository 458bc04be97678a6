"""A decision tree as plain arrays, which NumPy and JAX can both walk and a file can hold."""

from typing import Any, NamedTuple, Self

import numpy as np

from vemodels._support import arrays

DEPTH = 12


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
        """Convert a fitted scikit-learn tree that is at most `DEPTH` deep."""
        tree = estimator.tree_
        children = np.stack([tree.children_left, tree.children_right], 1)
        children = np.where(children < 0, np.arange(len(children))[:, None], children)
        return cls(tree.feature.clip(0).astype(np.int32), tree.threshold, children.astype(np.int32))

    def nodes(self, inputs: Any) -> Any:
        """The leaf that each of `inputs` [B, D] reaches, [B]."""
        xp = inputs.__array_namespace__()
        features, thresholds, children = map(xp.asarray, self)
        rows, node = xp.arange(len(inputs)), xp.zeros(len(inputs), np.int32)
        for _ in range(min(DEPTH, len(children) // 2)):
            is_above = inputs[rows, features[node]] > thresholds[node]
            node = children[node, is_above.astype(np.int32)]
        return node

    def check(self, inputs: int) -> None:
        """Refuse the arrays of a damaged file, since JAX would clamp an index in silence."""
        count = len(arrays.finite("thresholds", self.thresholds, (None,)))
        arrays.indices("features", self.features, (count,), inputs)
        arrays.indices("children", self.children, (count, 2), count)
