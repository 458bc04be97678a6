from itertools import product

import numpy as np
import pytest

from vemodels import VemodelsWarning, improvement_basis, kmeans_basis, polytope_basis
from vemodels.environments import FourRooms
from vemodels.planners import value_iteration


def test_polytope_columns_are_the_values_of_deterministic_policies(random_mdp):
    mdp = random_mdp(0, states=3, actions=2)
    vertices = np.array([mdp.evaluate(policy) for policy in product(range(2), repeat=3)])
    basis = polytope_basis(mdp, 60, seed=1)
    distances = np.abs(basis.T[:, None] - vertices).max(-1)
    assert distances.min(1).max() < 1e-12
    assert len(set(distances.argmin(1))) == 8
    assert np.array_equal(polytope_basis(mdp, 5, seed=1), basis[:, :5])


def test_kmeans_finds_clusters_that_are_far_apart():
    points = np.array([[0, 0], [9, 9], [0, 1], [9, 8], [-9, 9]])
    features = kmeans_basis(points, 3)
    assert sorted(np.flatnonzero(column).tolist() for column in features.T) == [[0, 2], [1, 3], [4]]


def test_more_clusters_than_distinct_points_leaves_no_empty_feature():
    with pytest.warns(VemodelsWarning, match="Asked for 5 clusters.* only 2"):
        features = kmeans_basis([[0], [0], [1], [1], [7]], 5, weights=[1, 1, 1, 1, 0])
    assert sorted(features.sum(0)) == [2, 3]


def test_the_improvement_path_rises_to_the_optimal_value():
    mdp = FourRooms().mdp
    path = improvement_basis(mdp, 100)
    assert 2 < path.shape[1] < 100
    assert np.diff(path).min() > -1e-9
    np.testing.assert_allclose(path[:, -1], value_iteration(mdp).values, rtol=1e-8)
    assert np.array_equal(improvement_basis(mdp, 2), path[:, -2:])
