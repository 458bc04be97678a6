"""What a log of vectors covers, and which actions it has tried in states like a given one.

A decision tree groups the states in which the log acts alike. Beside the coordinates it reads a
regression's log-probabilities, so that one split can follow a slanted or curved rule.

Any classifier is unsure beside the boundary of a deterministic rule, and both actions look tried
there. So an action counts only if the log also takes it at probes close to the state, and only if
wider probes show that the state is not in a thin band between two very different groups.

Axes: B states, P probes, D coordinates, N nodes, K clusters, A actions or their coordinates.
"""

from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np

from vemodels._support import arrays
from vemodels.data import classifiers, episodes
from vemodels.data.classifiers import Regression, Tree
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.regression import mean_and_scale

_LEAST_EXPLORATION = 0.05  # A supported action is as frequent as under ε-greedy with this ε.
_STEEP, _STEEP_ODDS = 0.2, 20  # A large change in a share, and in its odds.
_RADII = np.array([0.2] * 2 + [0.4] * 5)  # Each pair of probes' distance, in standard deviations.
_NEAREST = 5  # The state itself, and the first two pairs.
_FEW_VALUES, _MOST_ROWS, _BATCH = 10, 50_000, 4_096
_CLUSTERS = 8
# Deviations below these many standard deviations may be the rule's own errors.
_ROUNDING, _NETWORK_ERROR = 1e-3, 0.1
_NARROW = 0.05  # Tried actions within this fraction of the log's range are one action.
_COMPONENTS, _MOST_PIXELS, _MOST_IMAGES = 32, 40_000_000, 20_000


class Local(NamedTuple):
    """What the logging policy did near each of B states."""

    logged: Any  # The logging policy, [B, A].
    tried: Any  # Each action's lowest share at the nearest probes, or 0 without support, [B, A].
    is_edge: Any  # Whether the logging rule has a sharp boundary close by, [B].
    purest: Any  # Each action's highest share among the probes, [B, A].
    leaves: Any  # The state's leaf of the tree, [B].


class Support(NamedTuple):
    """An estimate of where a log has tried each action. Its methods take NumPy or JAX arrays."""

    mean: Any
    scale: Any  # One over each coordinate's standard deviation, or 0 if it is constant, [D].
    logits: Regression
    probes: Any  # The offsets from a standardised state, of which the first is 0, [P, D].
    visits: Any  # The rows that took each action in each of the tree's leaves, [N, A].
    tree: Tree
    unexplored: Any  # The share of the log's steps at which only one action has support.

    @classmethod
    def of(cls, data: Transitions, rng: np.random.Generator) -> Self:
        rows = rng.permutation(len(data))[:_MOST_ROWS]
        return cls.of_rows(data, rows, data.actions[rows], data.num_actions, rng)

    @classmethod
    def of_rows(
        cls, data: Transitions, rows: Any, actions: Any, count: int, rng: np.random.Generator
    ) -> Self:
        """From a random sample of a log's `rows`, each of which took one of `count` actions."""
        states, blocks = data.states[rows], episodes.blocks(data)[rows]
        mean, scale = mean_and_scale(states)
        x = (states - mean) * scale
        fit = classifiers.ActionClassifier(x, actions, count, blocks, int(rng.integers(2**31)))
        visits = fit.visits * len(data) / len(x)
        found = cls(mean, scale, fit.logits, _probes(x, rng), visits, fit.tree, 0.0)
        tried = found.near(states[:_BATCH]).tried
        return found._replace(unexplored=np.mean(np.count_nonzero(tried, axis=1) < 2))

    @property
    def is_uniform(self) -> bool:
        """Whether the log acts alike in every state, as it does where it explores at random."""
        return len(self.visits) == 1

    def near(self, states: Any) -> Local:
        xp = states.__array_namespace__()
        batch = min(_BATCH, 20 * _BATCH // self.visits.shape[1] + 1)
        if xp is np and len(states) > batch:
            parts = map(self.near, np.split(states, range(batch, len(states), batch)))
            return Local(*map(np.concatenate, zip(*parts, strict=True)))
        x = (states - self.mean) * self.scale + self.probes[:, None]
        inputs = self.logits.tree_inputs(x.reshape(-1, x.shape[2]))
        leaves = self.tree.nodes(inputs).reshape(x.shape[:2])
        visits = xp.asarray(self.visits)[leaves]
        shares = visits / visits.sum(2, keepdims=True)
        own, least, most = shares[0], shares.min(0), shares.max(0)
        # A thin band between two very different leaves is where the tree missed a boundary.
        is_steep = most * (1 - least) > _STEEP_ODDS * least * (1 - most)
        is_raised = own - least > xp.minimum(least + 0.02, _STEEP)
        is_between = (is_steep & is_raised & (most - own > _STEEP)).any(1)
        nearby = shares[:_NEAREST].min(0)
        is_tried = (nearby >= _LEAST_EXPLORATION / own.shape[1]) & ~is_between[:, None]
        is_edge = (is_steep & (most - least > 2 * _STEEP)).any(1)
        return Local(own, nearby * is_tried, is_edge, most, leaves[0])

    def restrict(self, states: Any, actions: Any) -> Any:
        """`actions` [B], with the log's usual action in place of each that lacks support."""
        xp, local = states.__array_namespace__(), self.near(states)
        is_tried = local.tried[xp.arange(len(actions)), actions] > 0
        return xp.where(is_tried, actions, local.logged.argmax(1))

    def rows(self, states: Any, actions: Any) -> Any:
        """How many of the log's rows took each of `actions` [B] near its state."""
        return self.visits[self.near(states).leaves, actions]

    def pack(self) -> dict[str, Any]:
        nested = {"logits": None, "tree": self.tree._asdict()}
        return self._asdict() | self.logits._asdict() | nested

    @classmethod
    def unpack(cls, stored: dict[str, Any], spaces: Spaces) -> Self:
        size, actions = spaces.observations, spaces.actions
        stored = {"hidden": np.zeros((1 + size, 0)), "unexplored": 0, **stored}  # 0.3 had neither.
        tree = Tree.unpack(stored["tree"], size + actions)
        shapes: Any = {"mean": (size,), "scale": (size,), "probes": (None, size), "unexplored": ()}
        numbers = arrays.finite_fields(stored, visits=(len(tree.children), actions), **shapes)
        return cls(logits=Regression.unpack(stored, size, actions), tree=tree, **numbers)


def _probes(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Offsets in every coordinate except flags and categories. Outliers do not lengthen them."""
    width = np.subtract(*np.quantile(x, [0.84, 0.16], axis=0)) / 2
    is_measured = np.array([len(np.unique(column)) > _FEW_VALUES for column in x.T])
    offsets = _RADII[:, None] * width * is_measured * rng.choice([-1, 1], (len(_RADII), len(width)))
    return np.vstack([np.zeros(len(width)), *(side * each for each in offsets for side in (1, -1))])


class ContinuousSupport(NamedTuple):
    """The counterpart of `Support` for continuous actions. It takes NumPy or JAX arrays.

    An action is the log's rule plus a deviation. The deviations are clustered, and the `Support` of
    discrete actions says which clusters the log has tried near a state.
    """

    rule: Regression  # The mean action, from the standardised state.
    clusters: Support
    boxes: Any  # The lowest and highest deviation of each cluster in each leaf, [2, N, K, A].
    limits: Any  # The lowest and highest action in the log, [2, A].
    unexplored: Any  # The share of the log's steps at which the tried actions hardly differ.

    @classmethod
    def of(cls, data: Transitions, rng: np.random.Generator) -> Self:
        from sklearn.cluster import KMeans  # It is slow to load.

        rows, seed = rng.permutation(len(data))[:_MOST_ROWS], int(rng.integers(2**31))
        states, actions, blocks = data.states[rows], data.actions[rows], episodes.blocks(data)[rows]
        mean, scale = mean_and_scale(states)
        rule, deviations = _rule((states - mean) * scale, actions, blocks, seed)
        # A few rows that the rule fits badly must not widen the boxes.
        deviations = deviations.clip(*np.quantile(deviations, [0.01, 0.99], axis=0))
        kmeans = KMeans(min(_CLUSTERS, len(rows)), n_init=1, random_state=seed)
        labels = classifiers.fitted(kmeans, deviations * mean_and_scale(actions)[1], None).labels_
        clusters = Support.of_rows(data, rows, labels, _CLUSTERS, rng)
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
        boxes, limits = (2, *clusters.visits.shape, spaces.actions), (2, spaces.actions)
        numbers = arrays.finite_fields(stored, boxes=boxes, limits=limits, unexplored=())
        return cls(Regression.unpack(stored["rule"], *spaces[:2]), clusters, **numbers)


def _rule(x: Any, actions: Any, blocks: Any, seed: int) -> tuple[Regression, np.ndarray]:
    """A linear rule, with a network's correction if that helps, and the deviations from it."""
    rule, linear = Regression.zero(x.shape[1], actions.shape[1]), 1 + x.shape[1]
    rule.weights[:linear] = np.linalg.lstsq(rule.terms(x)[:, :linear], actions, 1e-8)[0]
    unit = np.where(np.ptp(actions, axis=0) > 0, actions.std(0), 1)
    rest = (actions - rule(x)) / unit
    errors = np.square(rest).sum(1)
    hint = classifiers.missed_rule(x, rest[:, :4], blocks).coordinates
    if not (net := classifiers.network(x, hint, rest, errors, blocks, seed)):
        return rule, rest * unit * (rest.std(0) > _ROUNDING)
    (weights := net.weights * unit)[:linear] += rule.weights[:linear]
    deviations = actions - (rule := net._replace(weights=weights))(x)
    return rule, deviations * (deviations.std(0) > _NETWORK_ERROR * unit)


class ImageSupport(NamedTuple):
    """The support of flattened images [B, D], judged by their principal `components` [D, K]."""

    components: Any
    inner: Support | ContinuousSupport

    @classmethod
    def of(cls, data: Transitions, rng: np.random.Generator) -> Self:
        from sklearn.utils.extmath import randomized_svd  # It is slow to load.

        flatten, batch = data.spaces.flatten, _MOST_PIXELS // data.spaces.observations
        data = data[:: len(data) // _MOST_IMAGES + 1]
        sample = flatten(data.observed(rng.permutation(len(data))[:batch]))
        components = randomized_svd(sample - sample.mean(0), _COMPONENTS, random_state=0)[2].T
        batches = np.array_split(np.arange(len(data)), len(data) // batch + 1)
        seen = (
            np.vstack([flatten(observed(rows)) @ components for rows in batches])
            for observed in (data.observed, data.observed_next)
        )
        return cls(components, support_of(data.with_states(*seen), rng))

    @property
    def is_uniform(self) -> bool:
        return self.inner.is_uniform

    @property
    def unexplored(self) -> float:
        return self.inner.unexplored

    def restrict(self, states: Any, actions: Any) -> Any:
        return self.inner.restrict(states @ self.components, actions)

    def pack(self) -> dict[str, Any]:
        return {"components": self.components, "inner": self.inner.pack()}


AnySupport = Support | ContinuousSupport | ImageSupport


def support_of(data: Transitions, rng: np.random.Generator) -> Any:
    if data.spaces.has_images:
        return ImageSupport.of(data, rng)
    return (ContinuousSupport if data.bounds else Support).of(data, rng)


def unpack_support(stored: dict[str, Any] | None, spaces: Spaces) -> Any:
    if not stored:
        return None
    if "components" not in stored:
        return (ContinuousSupport if spaces.bounds else Support).unpack(stored, spaces)
    shape = spaces.observations, None
    components = arrays.finite("components", stored["components"], shape, np.float32)
    projected = spaces._replace(observations=components.shape[1])
    return ImageSupport(components, unpack_support(stored["inner"], projected))


def checksum_of(data: Transitions) -> np.ndarray:
    return np.array(crc32(data.rewards.astype("<f4").tobytes()), np.uint32)


class Coverage(NamedTuple):
    """The states, actions and rewards that a log of vectors covers.

    `rewards` has a row for the steps that continued, and then a row for those that terminated.
    """

    states: Any  # A sample of its observations, or of a model's encodings. It may be empty.
    actions: np.ndarray  # The discrete ones that it holds, or the lowest and highest, [2, A].
    rewards: np.ndarray  # The lowest and highest, [2, 2].
    ending_share: np.ndarray  # The fraction of the steps that terminated.
    episode_length: Any = 0  # The most steps in an episode, or 0 if nothing limits them.
    support: AnySupport | None = None  # Only an offline log has one.
    masks: np.ndarray | None = None  # The actions that each of `states` allows, [B, A].
    checksum: Any = None  # That of its rewards, by which a planner recognises the log.

    @classmethod
    def of(
        cls, data: Transitions, most_states: int, rng: np.random.Generator, read: Any = None
    ) -> Self:
        """`read` gives the states at some rows, if they are not the observations."""
        data._doubts.refuse()
        rows = rng.choice(len(data), min(most_states, len(data)), replace=False)
        taken = data.actions
        actions = np.stack([taken.min(0), taken.max(0)]) if data.bounds else np.unique(taken)
        kinds = (data.rewards[steps] for steps in (~data.terminated, data.terminated))
        rewards = [(paid.min(), paid.max()) if paid.size else (0, 0) for paid in kinds]
        return cls(
            (read or data.observed)(rows),
            actions if data.bounds else actions.astype(np.int32),
            np.array(rewards, np.float32),
            np.array(data.terminated.mean(), np.float32),
            data.episode_length,
            support_of(data, rng) if data.is_offline and most_states else None,
            None if data.action_masks is None else data.action_masks[rows],
            checksum_of(data),
        )

    def pack(self) -> dict[str, Any]:
        return self._asdict() | {"support": self.support and self.support.pack()}

    @classmethod
    def unpack(cls, stored: dict[str, Any] | None, spaces: Spaces) -> Self | None:
        if not stored:
            return None
        return cls(**stored)._replace(support=unpack_support(stored.get("support"), spaces))

    @property
    def reward_range(self) -> np.ndarray:
        """The lowest and highest reward of any step."""
        seen = self.rewards[np.array([self.ending_share < 1, self.ending_share > 0])]
        return np.array([seen.min(), seen.max()])

    def value_bounds(self, discount: float) -> np.ndarray:
        """The lowest and highest value. Each value is a mix of continuing and terminating."""
        is_seen = [self.ending_share < 1, self.ending_share > 0]
        values = (self.rewards / [[1 - discount], [1]])[np.array(is_seen)]
        low, high = values.min(), values.max()
        if steps := int(self.episode_length):  # The discount may then be 1.
            low = max(low, self.rewards[:, 0].clip(max=0) @ [steps - 1, 1])
            high = min(high, self.rewards[:, 1].clip(min=0) @ [steps - 1, 1])
        return np.array([low, high if high > low else low + 1], np.float32)
