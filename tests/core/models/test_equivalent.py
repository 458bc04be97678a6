import numpy as np
import pytest
from scipy.optimize import lsq_linear
from scipy.spatial import ConvexHull

from vemodels import LowRankModel, VELoss, improvement_basis
from vemodels.environments import GridWorld, collect
from vemodels.models.low_rank import factors
from vemodels.models.low_rank.factors import equivalent_factors
from vemodels.planners import value_iteration


@pytest.mark.parametrize(("corners", "dimensions"), [(1, 2), (3, 1), (3, 5), (12, 3), (20, 8)])
def test_nearest_mixtures_agree_with_nonnegative_least_squares(corners, dimensions):
    rng = np.random.default_rng(0)
    corners, points = rng.normal(size=(corners, dimensions)), rng.normal(size=(60, dimensions))
    mixtures = factors.nearest_mixtures(points, corners)
    assert mixtures.min() >= 0
    np.testing.assert_allclose(mixtures.sum(1), 1)
    summing_to_one = np.vstack([corners.T, np.full(len(corners), 1e5)])
    # The function nnls of SciPy 1.15.0 stops short of the optimum on some of these points.
    targets = (np.append(point, 1e5) for point in points)
    expected = [lsq_linear(summing_to_one, x, (0, np.inf), "bvls", 1e-15).x for x in targets]
    np.testing.assert_allclose(mixtures @ corners, expected @ corners, atol=1e-6)


@pytest.mark.parametrize("flat", [False, True])
def test_the_corners_are_those_that_qhull_finds(flat):
    points = np.random.default_rng(0).normal(size=(3000, 2))
    given = points @ [[1, 0, 1], [0, 1, 1]] if flat else points
    assert sorted(factors.corners_of(given, 100)) == sorted(ConvexHull(points).vertices)


@pytest.mark.slow
def test_a_large_map_plans_as_its_data_does_and_too_low_a_rank_is_left_to_descent():
    env = GridWorld("G" + "." * 32 + ("\n" + "." * 33) * 31)
    data = collect(env, 30_000)
    basis = improvement_basis(data.empirical)
    model = LowRankModel(16).fit(data, VELoss(basis))
    assert model.record.steps == 0
    np.testing.assert_allclose(value_iteration(model).values, basis[:, -1], atol=1e-3)
    assert equivalent_factors(data.empirical, env.coordinates, 4)[2] < 1e-6
    assert equivalent_factors(data.empirical, env.coordinates, 3) is None
    assert equivalent_factors(data.empirical, np.eye(2)[np.arange(len(basis)) % 2], 4) is None
    assert (
        LowRankModel(16, max_steps=2).fit(data, VELoss(basis, closed_form=False)).record.steps == 2
    )
