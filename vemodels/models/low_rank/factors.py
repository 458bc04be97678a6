"""The factors P_a = D_a K_a: in JAX for a loss, in float64 for a planner, and in closed form.

Axes: A actions, S states, k latent states (the rank), N functions of the state, B a batch.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike as JaxLike
from numpy.typing import ArrayLike
from scipy import special

from vemodels._support import arrays, footprint
from vemodels.errors import InputError, check_discount
from vemodels.tabular import bellman
from vemodels.tabular.mdp import EmpiricalMDP, RowSampler

MAX_FACTOR_ENTRIES = 200_000_000
SUMMED_AXES = (1, 2)  # The axis along which each of the `Factors` is a distribution.
_FEW_STATES = 1_000  # Descent is quick on a smaller table, and it is what the paper studies.
_WIDEST = 8  # A hull's corners multiply with its dimension.
_NEGLIGIBLE = 1e-6  # As a share of the targets' sum of squares.
_TRIAL_STATES = 500
_HOPELESS = 1e-3  # The same share, in a trial whose hull only resembles the whole one.
_SLACK = 1e-7  # A point this near a hull is in it.
_BLOCK = 2048
Equivalent = tuple[np.ndarray, np.ndarray, float]  # D, K, and the VE loss that they leave.


def check_rank(rank: int, pairs: int) -> None:
    if rank * pairs > MAX_FACTOR_ENTRIES:
        raise InputError(
            f"Rank {rank:,} with {pairs:,} state-action pairs is past the limit of "
            f"{MAX_FACTOR_ENTRIES:,} entries a factor. Lower the rank, or use rank full."
        )
    footprint.check_factors(rank, pairs)


class Logits(NamedTuple):
    """The trainable parameters of a low-rank model, each [A, k, S]. Any values give `Factors`."""

    to_latent: Any
    from_latent: Any

    def softmax(self) -> "Factors":
        """NumPy arrays stay in NumPy, since compiling a softmax takes longer than a small fit."""
        softmax = special.softmax if isinstance(self.to_latent, np.ndarray) else jax.nn.softmax
        return Factors(*map(softmax, self, SUMMED_AXES))


class Factors(NamedTuple):
    """A low-rank model as a loss sees it. Both arrays keep S last, where loops vectorise best.

    Attributes:
        to_latent: Dᵀ, [A, k, S], which sums to 1 over k.
        from_latent: K, [A, k, S], which sums to 1 over S.
    """

    to_latent: jax.Array
    from_latent: jax.Array

    def expect(self, values: Any) -> jax.Array:
        """P̃ V = D (K V): [S] to [A, S], or [S, N] to [A, S, N]."""
        if np.ndim(values) == 1:
            return self.expect(values[:, None])[..., 0]
        return jnp.einsum("akn,aks->ans", self.from_latent @ values, self.to_latent).mT

    def probability(self, actions: JaxLike, states: JaxLike, next_states: JaxLike) -> jax.Array:
        """P̃(s′ | s, a) for a batch of indices, [B]."""
        leaving = self.to_latent[actions, :, states]
        return (leaving * self.from_latent[actions, :, next_states]).sum(-1)

    def in_float64(self) -> tuple[np.ndarray, np.ndarray]:
        """D [A, S, k] and K [A, k, S], for a planner."""
        D = np.array(self.to_latent).mT.astype(np.float64, order="C")
        K = np.array(self.from_latent, np.float64)
        # A float32 row misses 1 by about 1e-7, which a long horizon would magnify.
        D /= D.sum(-1, keepdims=True)
        K /= K.sum(-1, keepdims=True)
        return D, K


@dataclass(frozen=True, eq=False)
class FactoredMDP:
    """A `TabularModel` whose transitions are D [A, S, k] times K [A, k, S], in float64."""

    D: np.ndarray
    K: np.ndarray
    rewards: np.ndarray
    continuation: np.ndarray
    allowed: np.ndarray
    discount: float

    def __post_init__(self) -> None:
        num_actions, num_states = self.rewards.shape
        arrays.finite("D", self.D, (num_actions, num_states, None))
        arrays.finite("K", self.K, (num_actions, self.D.shape[-1], num_states))
        arrays.check_totals("D", self.D.sum(-1))
        arrays.check_totals("K", self.K.sum(-1))
        check_discount(self.discount)

    def with_discount(self, discount: float) -> Self:
        return replace(self, discount=discount)

    def with_rewards(self, rewards: np.ndarray) -> Self:
        return replace(self, rewards=rewards * self.allowed)

    def expect(self, values: np.ndarray) -> np.ndarray:
        columns = values.reshape(len(values), -1)
        return (self.D @ (self.K @ columns)).reshape(len(self.D), *values.shape)

    def sample(self, actions: ArrayLike, states: ArrayLike, rng: np.random.Generator) -> np.ndarray:
        num_actions, num_states, rank = self.D.shape
        actions = arrays.indices("actions", actions, np.shape(actions), num_actions).astype(np.intp)
        states = arrays.indices("states", states, np.shape(states), num_states)
        to_latent, from_latent = self._samplers
        return from_latent(actions * rank + to_latent(actions * num_states + states, rng), rng)

    def probability(
        self, actions: np.ndarray, states: np.ndarray, next_states: np.ndarray
    ) -> np.ndarray:
        return (self.D[actions, states] * self.K[actions, :, next_states]).sum(-1)

    def evaluate(self, policy: ArrayLike) -> np.ndarray:
        # With U = γ π c D, v = r + U K v. So y = K v solves (I − K U) y = K r, of size A·k.
        weights = bellman.policy_weights(policy, self.allowed)
        rewards = (weights * self.rewards).sum(0)
        onward = self.discount * weights * self.continuation
        K = self.K.reshape(-1, len(rewards))
        KU = np.hstack([K @ (share[:, None] * D) for share, D in zip(onward, self.D, strict=True)])
        latent_values = np.linalg.solve(np.eye(len(K)) - KU, K @ rewards)
        next_values = self.D @ latent_values.reshape(len(self.D), -1, 1)
        return rewards + (onward * next_values[..., 0]).sum(0)

    @cached_property
    def _samplers(self) -> tuple[RowSampler, RowSampler]:
        D, K = (factor.reshape(-1, factor.shape[-1]) for factor in (self.D, self.K))
        return RowSampler(D), RowSampler(K)


def equivalent_factors(empirical: EmpiricalMDP, basis: np.ndarray, rank: int) -> Equivalent | None:
    """Factors with D K V = P V, built without training where the basis V [S, N] allows it.

    Each target P V is a mean of rows of V, and so a mixture of the corners of their convex hull. A
    latent state is one such corner. Descent is slow to put a row of K on a single state among
    thousands, and planning multiplies the error that it leaves by up to 1 / (1 − γ).

    None means that the hull gives no model of this rank with a negligible VE loss.
    """
    (states, width), values = basis.shape, basis - basis.mean(0)
    # Clusters' indicators are all corners, and one state is a poor stand-in for its cluster.
    if states < _FEW_STATES or width > _WIDEST or np.isin(basis, (0, 1)).all() or not values.any():
        return None
    points = values / np.abs(values).max()
    # Most bases have too many corners, and a few states are enough to tell.
    trial = points[:: states // _TRIAL_STATES]
    corners = trial[corners_of(trial, rank)]
    misses = nearest_mixtures(trial, corners) @ corners - trial
    if np.square(misses).sum() > _HOPELESS * np.square(trial).sum():
        return None
    chosen, counted = corners_of(points, rank), empirical.continuation > 0
    D = np.stack([nearest_mixtures(each, points[chosen]) for each in empirical.expect(points)])
    D[~counted] = 1 / len(chosen)
    K = np.full((len(D), rank, states), 1 / states)  # Spare latent states stay uniform.
    K[:, : len(chosen)] = np.equal.outer(chosen, np.arange(states))
    targets = empirical.expect(values)[counted]
    loss = float(np.square((D @ values[chosen])[counted] - targets).sum())
    if loss > _NEGLIGIBLE * np.square(targets).sum():
        return None
    return np.pad(D, [(0, 0), (0, 0), (0, rank - len(chosen))]), K, loss


def corners_of(points: np.ndarray, most: int) -> list[int]:
    """Up to `most` of the points, each the farthest from the hull of those before it."""
    corners = [int(np.square(points - points.mean(0)).sum(1).argmax())]
    # A distance only falls as the hull grows, so old ones are bounds and few need updating.
    bounds = np.linalg.norm(points - points[corners], axis=1)
    while len(corners) < most:
        hull, farthest, distance = points[corners], None, _SLACK
        waiting = np.argsort(-bounds, kind="stable")
        while len(waiting := waiting[bounds[waiting] > distance]):
            block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
            nearest = nearest_mixtures(points[block], hull) @ hull
            bounds[block] = np.linalg.norm(nearest - points[block], axis=1)
            if bounds[best := block[bounds[block].argmax()]] > distance:
                farthest, distance = int(best), bounds[best]
        if farthest is None:
            break
        corners.append(farthest)
    return corners


def nearest_mixtures(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """For each point, the distribution over the corners [k, N] whose mean is nearest, [n, k]."""
    mixtures = np.zeros((len(points), len(corners)))
    for first in range(0, len(points), _BLOCK):
        members, weights = _wolfe(points[first : first + _BLOCK], corners)
        np.add.at(mixtures, (first + np.arange(len(members))[:, None], members), weights)
    return mixtures


def _wolfe(points: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wolfe's nearest-point method, for all the points at once.

    A mixture needs at most N + 1 members, and a place with no weight is free. Each round lets in
    the corner that lies most towards the point, and heads for the nearest point of the members'
    affine span. A member whose weight runs out on the way leaves.
    """
    places = min(corners.shape[1] + 1, len(corners))
    members, weights = np.zeros((len(points), places), int), np.zeros((len(points), places))
    members[:, 0] = (np.square(corners).sum(1) - 2 * points @ corners.T).argmin(1)
    weights[:, 0] = 1
    rows, arrived = np.arange(len(points)), np.ones(len(points), bool)
    for _ in range(10 * places):  # Rounding could make it cycle.
        mean = np.einsum("np,npd->nd", weights[rows], corners[members[rows]])
        miss = points[rows] - mean
        reach = miss @ corners.T - np.einsum("nd,nd->n", miss, mean)[:, None]
        entering, length = reach.argmax(1), np.linalg.norm(miss, axis=1)
        gains = (length > _SLACK) & (reach[np.arange(len(rows)), entering] > _SLACK * length)
        continues = ~arrived | (gains & ~weights[rows].all(1))
        rows, arrived, entering = rows[continues], arrived[continues], entering[continues]
        if not len(rows):
            break
        now = weights[rows]
        taken = now > 0
        free = taken[arrived].argmin(1)
        members[rows[arrived], free], taken[arrived, free] = entering[arrived], True

        goal = _nearest_to_zero(corners[members[rows]] - points[rows, None], taken)
        room = np.divide(now, now - goal, out=np.ones_like(now), where=goal < 0)
        share = room.min(1, keepdims=True)
        weights[rows] = np.where((goal < 0) & (room == share), 0, now + share * (goal - now))
        arrived = share[:, 0] == 1
    return members, weights


def _nearest_to_zero(spans: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Weights [n, P] of any sign that sum to 1, for the `taken` ones of the vectors [n, P, N]."""
    gram = (spans @ spans.mT + 1) * (taken[:, :, None] & taken[:, None])
    gram += 1e-14 * np.eye(taken.shape[1])
    weights = np.linalg.solve(gram, taken[..., None].astype(float))[..., 0]
    return weights / weights.sum(1, keepdims=True)
