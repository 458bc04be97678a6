"""Sets of functions of a table's states, [S, N], on which a model should be value equivalent.

For vectors, see `RandomNetworks` (`nets.py`) and `planners/improvement_basis.py`.
"""

from collections import deque

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from vemodels._support import arrays, footprint
from vemodels._support.seeds import stream
from vemodels.errors import InputError, check_count, warn
from vemodels.tabular import bellman
from vemodels.tabular.mdp import MDP

MAX_ENTRIES = 200_000_000


def check_basis_size(size: int, num_states: int) -> None:
    if check_count("basis size", size) * num_states > MAX_ENTRIES:
        raise InputError(
            f"{size:,} functions of {num_states:,} states is past the limit of {MAX_ENTRIES:,} "
            "entries. Lower the basis size."
        )
    footprint.check_basis(size, num_states)


def polytope_basis(mdp: MDP, size: int, *, seed: int = 0) -> np.ndarray:
    """A basis for `VELoss`: the values of `size` random deterministic policies, [S, size].

    On the true MDP, as in [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506), this is
    knowledge that maximum likelihood does not get. Pass `data.empirical` to use the data alone. A
    smaller size gives the first columns of a larger one.

    Examples:
        >>> from vemodels import MDP, polytope_basis
        >>> mdp = MDP([[[1]], [[1]]], rewards=[[0], [1]], discount=0.9)  # One state, two actions.
        >>> sorted(set(polytope_basis(mdp, 20)[0].round(6).tolist()))
        [0.0, 10.0]
    """
    bellman.check_model(mdp, "mdp")
    check_basis_size(size, mdp.num_states)
    rng = stream(seed, "basis")
    policies = (bellman.random_policy(mdp.allowed, rng) for _ in range(size))
    return np.column_stack([mdp.evaluate(policy) for policy in policies])


def improvement_basis(mdp: MDP, size: int = 3) -> np.ndarray:
    """A basis for `VELoss`: the last `size` value functions of policy iteration, [S, size], after
    [Dabney et al. (2021)](https://arxiv.org/abs/2006.02243).

    The last column is the optimal value. Iteration starts greedy on the rewards, and a shorter path
    gives fewer columns. This basis requires solving the task first and serves only one reward, so
    it compresses a model but is not a faster way to a policy. `mdp` may be `data.empirical`.
    """
    bellman.check_model(mdp, "mdp")
    check_basis_size(size, mdp.num_states)
    myopic = bellman.greedy(bellman.action_values(mdp, np.zeros(mdp.num_states)))
    path = deque([mdp.evaluate(myopic)], size)
    while True:
        q = bellman.action_values(mdp, path[-1])
        # Stop on the values, not on the policy, which rounding can flip between tied actions.
        if (bellman.best_values(q) - path[-1]).max() <= 1e-9 * np.abs(path[-1]).max():
            return np.column_stack(path)
        path.append(mdp.evaluate(bellman.greedy(q)))


def kmeans_basis(
    coordinates: ArrayLike, size: int, *, weights: ArrayLike | None = None, seed: int = 0
) -> np.ndarray:
    """One-hot features of `size` k-means clusters of the states, [S, size], as in
    [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506).

    No feature is empty: with fewer distinct points than `size` there are fewer columns, and a
    warning says so.

    Args:
        coordinates: the position of each state, [S, D].
        weights: how often the data visits each state, [S]. Equal by default.
    """
    from sklearn.cluster import KMeans  # It takes a second to import.

    points = arrays.basis("coordinates", coordinates)
    equal = np.ones(len(points))
    counts = equal if weights is None else arrays.finite("weights", weights, equal.shape)
    if counts.min() < 0 or not counts.any():
        raise InputError("weights must not be negative, and at least one must be positive.")
    seen = counts > 0
    clusters = min(check_count("basis size", size), len(np.unique(points[seen], axis=0)))
    check_basis_size(clusters, len(points))
    kmeans = KMeans(clusters, n_init=1, random_state=stream(seed, "basis").integers(2**31))
    with threadpool_limits(1):  # Threads add up in no fixed order, and grids are full of ties.
        labels = kmeans.fit(points[seen], sample_weight=counts[seen]).predict(points)
    features = labels[:, None] == np.unique(labels)
    if features.shape[1] < size:
        warn(
            f"Asked for {size} clusters, but the states' distinct points fill only "
            f"{features.shape[1]}, so the basis has {features.shape[1]} features."
        )
    return features.astype(float)
