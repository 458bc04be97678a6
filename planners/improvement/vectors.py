"""Safe policy improvement for logs of vectors, with values estimated on linear features.

Least-squares temporal differences give the fixed point of fitted evaluation (Le, Voloshin and Yue,
"Batch Policy Learning under Constraints", https://arxiv.org/abs/1903.08738).

Axes: T steps, F features, A actions.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from scipy import linalg
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeCV
from sklearn.tree import DecisionTreeRegressor

from vemodels._support import seeds
from vemodels.data import episodes
from vemodels.data.classifiers import Tree
from vemodels.data.coverage import Local, Support
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, warn
from vemodels.planners.improvement.estimator import Change, Fit, LogMethod, Reweighting, Values
from vemodels.planners.improvement.policies import Regions, SupportedPolicy
from vemodels.regression import mean_and_scale
from vemodels.returns import td_error

MAX_WEIGHTS = 4_000
MOST_STEPS, MOST_ACTIONS = 200_000, 200
_MOST_CHOICES = 2_500_000  # Steps times actions.
_MOST_REGIONS, _MOST_LEAVES, _MOST_TIMES, _MOST_CLUSTERED = 64, 16, 32, 10_000
_STEPS_PER_PAIR = 60
_MOST_RESOLVED, _MOST_NAMED = 5, 6
_RIDGES = 0.03, 0.3, 3, 30, 300
_PLANNING_WIDTH = 4.0
_SCORERS = (1.0, 0.05), (0.5, 1.0)  # The width of the features, and the least smoothing.
_TOWARDS_A_CONSTANT = 0.01  # This penalty weighs about as much as that many steps.
_MOST_SMOOTHING = 3.0
_MOST_EXTRAPOLATION = 1.25


class Features(NamedTuple):
    """The states [T, F] and next states of a log."""

    here: np.ndarray
    following: np.ndarray
    bumps: int  # This many features come first, and sum to 1.
    sharp: int = 0  # This many come last, and are never smoothed.


class LinearValues:
    """v(s) = φ(s) · coefficients, where each step is weighted by its importance ratio."""

    def __init__(self, features: Features, discounts: np.ndarray, ratios: np.ndarray) -> None:
        here, following, bumps, sharp = features
        self._bumps = bumps
        self._weighted, self._horizon = here * ratios[:, None], 1 / (1 - discounts.max())
        gram = self._weighted.T @ here
        # This penalty leaves a constant value free, so that nothing is pulled towards 0.
        constant = (np.arange(len(gram)) < bumps) / bumps**0.5
        uneven = _TOWARDS_A_CONSTANT * (np.eye(len(gram)) - np.outer(constant, constant))
        self._system = gram - self._weighted.T @ (following * discounts[:, None]) + uneven
        # This penalty is on the differences between overlapping bumps, and on slopes.
        overlaps, slopes = gram[:bumps, :bumps], np.diag(gram)[bumps:].copy()
        slopes[len(slopes) - sharp :] = 0
        self._roughness = linalg.block_diag(np.diag(overlaps.sum(1)) - overlaps, np.diag(slopes))

    def coefficients(self, rewards: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
        """Solve for the coefficients: least squares at smoothing 0, and a local mean at 1."""
        return np.linalg.solve(self._system + smoothing * self._roughness, rewards @ self._weighted)

    def step_weights(self, asked: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
        """How much each step's reward counts towards the value of the features `asked`, [T]."""
        system = self._system + smoothing * self._roughness
        return self._weighted @ np.linalg.solve(system.T, asked)

    def strayed(self, asked: np.ndarray, smoothing: float) -> float:
        """The fraction of the policy's steps that smoothing moves out of thinly logged regions."""
        dual = np.linalg.solve((self._system + smoothing * self._roughness).T, asked)
        moved = np.abs(smoothing * self._roughness @ dual)[: self._bumps].sum() / 2
        return float(min(moved / abs((self._weighted @ dual).sum()), 1))

    def smoothing_for(self, asked: np.ndarray, least: float) -> float:
        """The least smoothing at which the value of `asked` does not extrapolate the rewards.

        Least squares extrapolates, and off-policy that can diverge. The symptom is weights on the
        rewards that differ in sign, or that add up to more than the horizon.
        """
        for smoothing in np.geomspace(least, _MOST_SMOOTHING, 8):
            weights = self.step_weights(asked, smoothing)
            if np.abs(weights).sum() <= _MOST_EXTRAPOLATION * min(weights.sum(), self._horizon):
                break
        return float(smoothing)


def within_limit(data: Transitions, seed: int) -> Transitions:
    """Cut a long log down to random episodes, or to its beginning if it has few episodes."""
    if data.num_actions > MOST_ACTIONS:
        raise InputError(
            f"The log has {data.num_actions:,} actions, and the limit for scoring a policy on "
            f"vector states is {MOST_ACTIONS}. Merge some."
        )
    if len(data) <= (most := min(MOST_STEPS, _MOST_CHOICES // data.num_actions)):
        return data
    warn(f"Only about {most:,} of the {len(data):,} steps are used: the limit for vectors.")
    if episodes.blocks(data) is not data.episodes:
        return data[:most]
    return data[episodes.held_out(data, most, seeds.stream(seed, "steps used"))]


class VectorMethod(LogMethod):
    """Plans and scores use different features, so no plan gains from its scorer's own errors."""

    folds = 3

    def __init__(self, data: Transitions, seed: int) -> None:
        count = int(np.clip(len(data) / (_STEPS_PER_PAIR * data.num_actions), 2, _MOST_REGIONS))
        if (most := MAX_WEIGHTS // data.num_actions - data.states.shape[1]) < 2:
            raise InputError(
                f"{data.spaces} need more than {MAX_WEIGHTS:,} weights, which is the limit. Leave "
                "out some coordinates, or merge some actions."
            )
        self.data, self._seed, self._rng = data, seed, seeds.stream(seed, "regions")
        self._discounts = data.discount * ~data.terminated
        self._support = Support.of(data, seeds.stream(seed, "support"))
        self._local = self._support.near(data.states)
        self.places, self.logged = np.arange(len(data)), self._local.logged
        self.supported = self._local.tried > 0
        self.misplaced = _misplaced(self._local, data.actions)
        self._regions = _fit_regions(data.states, min(count, most), _PLANNING_WIDTH, self._rng)
        self._view = self._regions.view(data.states)
        visits = np.zeros((len(self._regions.centres), data.num_actions))
        np.add.at(visits, (self._view.region, data.actions), 1)
        self.most_visits = int(visits.max())
        self.unchanged = SupportedPolicy(
            spaces=data.spaces,
            support=self._support,
            regions=self._regions,
            visits=visits,
            min_visits=np.float64(len(data) + 1),  # It trusts no action.
            weights=np.zeros((self._view.features.shape[1], data.num_actions)),
            tree=Tree(np.zeros(1, int), np.zeros(1), np.zeros((1, 2), int)),
            offsets=np.zeros((1, data.num_actions)),
        )
        self._bumps = min(2 * count, most, _MOST_REGIONS)
        took = np.eye(data.num_actions)[data.actions]
        means = data.rewards @ took / took.sum(0).clip(1)
        residuals = took * (data.rewards[:, None] - means)
        self._set_features(self._fit_tree(data.states, residuals))

    def focus_on(self, policy: Reweighting) -> None:
        self._set_features(self._fit_tree(self.data.states, self.data.rewards, policy.ratios))

    def plans(
        self, rows: np.ndarray, fit: Fit | None, min_visits: Sequence[float]
    ) -> list[SupportedPolicy]:
        """Make one step of policy improvement. More steps would exploit the values' errors."""
        data, here = self.data, self._view.features[rows]
        states, actions, rewards = data.states[rows], data.actions[rows], data.rewards[rows]
        after, discounts = data.next_states[rows], self._discounts[rows]
        if fit:
            made = fit(data[rows]).step(seeds.key(self._seed, "imagined steps"), states, actions)
            after, rewards, continues = jax.device_get(tuple(made))
            discounts = data.discount * continues.astype(float)
        features = Features(here, self._regions.view(after).features, len(self._regions.centres))
        values = LinearValues(features, discounts, np.ones(len(here))).coefficients(rewards)
        errors = td_error(here @ values, rewards, discounts, features.following @ values)
        # Only the random part of the logging policy's choice can show an action's effect.
        surprises = np.eye(data.num_actions)[actions] - self.logged[rows]
        beside = np.hstack([states, self.logged[rows]])
        tree = self._fit_tree(beside, errors[:, None] * surprises)
        leaves, sample_weights = tree.nodes(beside), np.ones(len(here))
        if data.propensities is not None:
            sample_weights = self.logged[rows, actions] / data.propensities[rows]
        inputs = np.hstack([here, np.eye(len(tree.children))[leaves]])
        weights = np.zeros((inputs.shape[1], data.num_actions))
        for action in np.flatnonzero(np.bincount(actions) > 2):
            took = actions == action
            ridge = RidgeCV(_RIDGES).fit(inputs[took], errors[took], sample_weights[took])
            weights[:, action] = ridge.coef_
            weights[here.shape[1] :, action] += ridge.intercept_
        by_feature, by_leaf = np.split(weights, [here.shape[1]])
        plan = replace(self.unchanged, weights=by_feature, tree=tree, offsets=by_leaf)
        return [replace(plan, min_visits=np.float64(least)) for least in min_visits]

    def reweighting(self, plan: SupportedPolicy) -> Reweighting:
        taken = self.places, self.data.actions
        ratios = self._probabilities(plan)[taken].clip(1e-9) / self.logged[taken].clip(1e-9)
        return Reweighting(ratios, self.misplaced)

    def values(self, policy: Reweighting, starts: np.ndarray) -> list[Values]:
        found = []
        for features, (_, least) in zip(self._scorers, _SCORERS, strict=True):
            linear = LinearValues(features, self._discounts, policy.ratios)
            smoothing = linear.smoothing_for(asked := starts @ features.here, least)
            coefficients = linear.coefficients(self.data.rewards, smoothing)
            here, following = features.here @ coefficients, features.following @ coefficients
            weights = linear.step_weights(asked, smoothing)
            strayed = linear.strayed(asked, smoothing)
            found.append(Values(here, following, weights, policy.doubts, strayed))
        return found

    def logged_value(self) -> tuple[float, np.ndarray] | None:
        """Average the logged returns, and bootstrap only after an episode that was truncated."""
        data, features = self.data, self._scorers[0]
        firsts, is_sample = episodes.starts(data)
        if not (is_sample and data.discount):
            return None
        lasts = np.append(firsts[1:], len(data)) - 1
        decay = data.discount ** episodes.steps_taken(data)
        onward = features.following[lasts] * (decay * self._discounts)[lasts, None]
        linear = LinearValues(features, self._discounts, np.ones(len(data)))
        values = linear.coefficients(data.rewards)
        here, following = features.here @ values, features.following @ values
        errors = td_error(here, data.rewards, self._discounts, following)
        influence = linear.step_weights(onward.mean(0)) * errors
        returns = np.bincount(data.episodes, decay * data.rewards) + onward @ values
        influence[firsts] += (returns - returns.mean()) / len(firsts)
        return float(returns.mean()), influence

    def describe(self, plan: SupportedPolicy) -> tuple[SupportedPolicy, None, list[Change]]:
        data, regions = self.data, self._view.region
        policy = self._probabilities(plan)
        names = data.coordinate_names or [f"x{each}" for each in range(data.states.shape[1])]
        changes = []
        for region in np.unique(regions[np.abs(policy - self.logged).max(1) > 1e-9]):
            rows = regions == region
            before, after = self.logged[rows].mean(0), policy[rows].mean(0)
            centre, unusual = data.states[rows].mean(0), -np.abs(self._regions.centres[region])
            shown = np.sort(np.argsort(unusual)[:_MOST_NAMED])
            near = "near " + " ".join(f"{names[each]}={centre[each]:.3g}" for each in shown)
            changes.append(self.change(near, rows.sum(), before, after))
        return plan, None, changes

    def _probabilities(self, plan: SupportedPolicy) -> np.ndarray:
        return plan.probabilities(self.data.states, (self._view, self._local))

    def _set_features(self, tree: Tree) -> None:
        """Build the scorers' features: bumps, coordinates, and the jumps that those would blur (the
        logging policy, the leaves of a tree of the rewards, and any fixed episode's time)."""
        data = self.data
        is_leaf = tree.children[:, 0] == range(len(tree.children))
        both = data.states, data.next_states
        logging = self.logged, self._support.near(data.next_states).logged
        sharp = [
            [logged, tree.nodes(states)[:, None] == np.flatnonzero(is_leaf)]
            for logged, states in zip(logging, both, strict=True)
        ]
        if length := episodes.common_length(data):
            times, taken = np.eye(min(length, _MOST_TIMES) + 1), episodes.steps_taken(data)
            for later, parts in enumerate(sharp):
                parts.append(times[(taken + later) * (len(times) - 1) // length])
        # Bumps in many dimensions resolve nothing, so one set uses only the tree's coordinates.
        is_narrowed = data.states.shape[1] > _MOST_RESOLVED and not is_leaf.all()
        read = np.unique(tree.features[~is_leaf]) if is_narrowed else slice(None)
        self._scorers = []
        for (width, _), used in zip(_SCORERS, (read, slice(None)), strict=True):
            regions = _fit_regions(data.states[:, used], self._bumps, width, self._rng)
            bumps = len(regions.centres)
            columns = (
                [regions.view(x[:, used]).features[:, :bumps], self._regions.linear(x), *more]
                for x, more in zip(both, sharp, strict=True)
            )
            here, following = (np.hstack(each, dtype=np.float32) for each in columns)
            num_sharp = sum(each.shape[1] for each in sharp[0])
            self._scorers.append(Features(here, following, bumps, num_sharp))

    def _fit_tree(
        self, states: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
    ) -> Tree:
        """Fit a tree that splits only where the targets [T, A] differ significantly."""
        by_chance = 3 * np.log(states.size) * targets.var(0).mean() / len(states)
        by_chance *= 1 if weights is None else np.mean(weights**2) / np.mean(weights) ** 2
        grown = DecisionTreeRegressor(
            max_depth=6,
            max_leaf_nodes=_MOST_LEAVES,
            min_samples_leaf=30,
            min_impurity_decrease=by_chance,
            random_state=self._rng.integers(2**31),
        )
        return Tree.of(grown.fit(states, targets, weights))


def _misplaced(local: Local, actions: np.ndarray) -> np.ndarray:
    """The probability that the support tree puts each step on the wrong side of a boundary. It is
    about how much more often the log departs from its usual action there than further away."""
    usual = local.logged.argmax(1)
    excess = (actions != usual) - (1 - local.purest[np.arange(len(usual)), usual])
    return local.is_edge * max(excess @ local.is_edge, 0) / max(local.is_edge.sum(), 1)


def _fit_regions(states: np.ndarray, count: int, width: float, rng: np.random.Generator) -> Regions:
    """`width` is in units of a state's mean squared distance from its centre."""
    mean, scale = mean_and_scale(states)
    sample = (states[rng.permutation(len(states))[:_MOST_CLUSTERED]] - mean) * scale
    count = min(count, len(np.unique(sample, axis=0)))
    clusters = KMeans(count, n_init=1, max_iter=20, random_state=rng.integers(2**31)).fit(sample)
    regions = Regions(mean, scale, clusters.cluster_centers_, np.zeros(count), np.float64(1))
    distances = regions.distances(states)
    least = distances.min(1)
    # The slack lets float32 agree that a logged state lies within its region.
    np.maximum.at(regions.reach, distances.argmin(1), 1.01 * least + 1e-3)
    return regions._replace(width=np.float64(max(width * least.mean(), 1e-2)))
