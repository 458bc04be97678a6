"""Which continuous actions a log of vectors has tried in the states that are like a given one.

An action is the log's rule plus a deviation. The deviations are clustered, and the `Support` of
discrete actions says which clusters the log has tried near a state.

Axes: B states, N nodes, K clusters, A coordinates of an action.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from vemodels._support import arrays
from vemodels.records import episodes, rules
from vemodels.records.rules import Regression
from vemodels.records.spaces import Spaces
from vemodels.records.support import MOST_ROWS, Support, standardiser
from vemodels.records.transitions import Transitions

_CLUSTERS = 8
# Deviations below these many standard deviations may be the rule's own errors.
_ROUNDING, _NETWORK_ERROR = 1e-3, 0.1
_NARROW = 0.05  # Tried actions within this fraction of the log's range are one action.


class ContinuousSupport(NamedTuple):
    """The counterpart of `Support` for continuous actions. It takes NumPy or JAX arrays.

    Attributes:
        rule: the mean action, from the standardised state.
        boxes: the lowest and highest deviation of each cluster in each leaf, [2, N, K, A].
        limits: the lowest and highest action in the log, [2, A].
        unexplored: the share of the log's steps at which the tried actions hardly differ.
    """

    rule: Regression
    clusters: Support
    boxes: Any
    limits: Any
    unexplored: Any

    @classmethod
    def of(cls, data: Transitions, rng: np.random.Generator) -> Self:
        from sklearn.cluster import KMeans  # It is slow to load.

        rows, seed = rng.permutation(len(data))[:MOST_ROWS], int(rng.integers(2**31))
        states, actions, blocks = data.states[rows], data.actions[rows], episodes.blocks(data)[rows]
        mean, scale = standardiser(states)
        rule, deviations = _rule((states - mean) * scale, actions, blocks, seed)
        # A few rows that the rule fits badly must not widen the boxes.
        deviations = deviations.clip(*np.quantile(deviations, [0.01, 0.99], axis=0))
        kmeans = KMeans(min(_CLUSTERS, len(rows)), n_init=1, random_state=seed)
        labels = rules.fitted(kmeans, deviations * standardiser(actions)[1], None).labels_
        clusters = Support.of_rows(states, labels, blocks, _CLUSTERS, len(data), rng)
        local = clusters.near(states)
        boxes = np.zeros((2, *clusters.visits.shape, data.num_actions))
        boxes[:, local.leaves, labels] = deviations
        for side, extreme in zip(boxes, (np.minimum, np.maximum), strict=True):
            extreme.at(side, (local.leaves, labels), deviations)
        limits = np.stack([data.actions.min(0), data.actions.max(0)])
        found = cls(rule, clusters, boxes, limits, 0.0)
        lowest, highest = (found.restrict(states, 0 * actions + limit) for limit in limits)
        is_narrow = np.abs(highest - lowest) <= _NARROW * np.ptp(limits, axis=0)
        return found._replace(unexplored=is_narrow.all(1).mean())

    @property
    def is_uniform(self) -> bool:
        """Never, since even actions that ignore the state may leave gaps in their range."""
        return False

    def restrict(self, states: Any, actions: Any) -> Any:
        """The nearest to each of `actions` [B, A] that has support."""
        return self._nearest(states, actions)[0]

    def rows(self, states: Any, actions: Any) -> Any:
        """How many of the log's rows took an action like each of `actions` near its state."""
        return self.clusters.rows(states, self._nearest(states, actions)[1])

    def _nearest(self, states: Any, actions: Any) -> tuple[Any, Any]:
        """The nearest supported actions [B, A], and their clusters [B]."""
        xp, local = states.__array_namespace__(), self.clusters.near(states)
        usual = self.rule((states - self.clusters.mean) * self.clusters.scale)
        boxes = usual[:, None] + xp.asarray(self.boxes)[:, local.leaves]
        clipped = actions[:, None].clip(*boxes).clip(*self.limits)
        gaps = (clipped - actions[:, None]) / (self.limits[1] - self.limits[0]).clip(1e-30)
        distances = xp.where(local.tried > 0, (gaps**2).sum(2), np.inf)
        best = xp.where(local.tried.any(1), distances.argmin(1), local.logged.argmax(1))
        return clipped[xp.arange(len(best)), best].astype(np.float32), best

    def pack(self) -> dict[str, Any]:
        return self._asdict() | {"rule": self.rule._asdict(), "clusters": self.clusters.pack()}

    @classmethod
    def unpack(cls, stored: dict[str, Any], spaces: Spaces) -> Self:
        clusters = Support.unpack(stored["clusters"], spaces._replace(actions=_CLUSTERS))
        (rule := Regression(**stored["rule"])).check(spaces.observations, spaces.actions)
        shapes = (2, *clusters.visits.shape, spaces.actions), (2, spaces.actions), ()
        named = zip(cls._fields[2:], shapes, strict=True)
        return cls(
            rule, clusters, *(arrays.finite(name, stored[name], shape) for name, shape in named)
        )


def _rule(x: Any, actions: Any, blocks: Any, seed: int) -> tuple[Regression, np.ndarray]:
    """A linear rule, with a network's correction if that helps, and the deviations from it."""
    rule, linear = Regression.zero(x.shape[1], actions.shape[1]), 1 + x.shape[1]
    rule.weights[:linear] = np.linalg.lstsq(rule.terms(x)[:, :linear], actions, 1e-8)[0]
    unit = np.where(np.ptp(actions, axis=0) > 0, actions.std(0), 1)
    rest = (actions - rule(x)) / unit
    errors, hint = np.square(rest).sum(1), rules.missed_rule(x, rest[:, :4], blocks).coordinates
    if not (net := rules.network(x, hint, rest, errors, blocks, seed)):
        return rule, rest * unit * (rest.std(0) > _ROUNDING)
    (weights := net.weights * unit)[:linear] += rule.weights[:linear]
    deviations = actions - (rule := net._replace(weights=weights))(x)
    return rule, deviations * (deviations.std(0) > _NETWORK_ERROR * unit)
