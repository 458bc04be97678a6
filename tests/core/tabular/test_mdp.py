import numpy as np
import pytest
from scipy import sparse

from vemodels import MDP, InputError, Transitions
from vemodels.tabular.mdp import RowSampler


def dense(mdp):
    return mdp.transitions.toarray().reshape(mdp.num_actions, mdp.num_states, -1)


@pytest.mark.parametrize("seed", range(5))
def test_evaluation_equals_the_summed_series(random_mdp, seed):
    mdp = random_mdp(seed, ends=True)
    policy = np.random.default_rng(seed).dirichlet(np.ones(3), 6)
    chain = np.einsum("sa,as,ast->st", policy, mdp.continuation, dense(mdp))
    term, total = (policy * mdp.rewards.T).sum(1), 0
    for _ in range(400):
        term, total = 0.9 * chain @ term, total + term
    np.testing.assert_allclose(mdp.evaluate(policy), total, atol=1e-12)


def test_a_large_ring_has_its_closed_form():
    size = 3000
    here = np.arange(size)
    ring = sparse.csr_array((np.ones(size), (here, (here - 1) % size)))
    values = MDP(ring, [here == 0], 0.999).evaluate(np.zeros(size, int))
    np.testing.assert_allclose(values, 0.999**here / (1 - 0.999**size), atol=1e-10)


def test_a_large_well_connected_mdp_is_evaluated_by_iteration():
    size, rng = 3000, np.random.default_rng(0)
    jumps = np.full(3 * size, 1 / 3), (np.arange(size).repeat(3), rng.integers(size, size=3 * size))
    mdp = MDP(sparse.csr_array(jumps, shape=(size, size)), rng.normal(size=(1, size)), 0.99)
    assert not mdp._factorises_sparsely
    exact = np.linalg.solve(np.eye(size) - 0.99 * dense(mdp)[0], mdp.rewards[0])
    np.testing.assert_allclose(mdp.evaluate(np.zeros(size, int)), exact, atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"discount": 1.0}, r"discount must be in \[0, 1\)"),
        ({"discount": -0.1}, "discount"),
        ({"discount": float("nan")}, "discount"),
        ({"transitions": [[[0.7, 0], [0, 1]]]}, r"transitions\[0, 0\] sums to 0.7"),
        ({"transitions": [[[1.5, -0.5], [0, 1]]]}, "negative"),
        ({"transitions": [[1, 0], [0, 1]]}, r"shape \[1, 2, 2\]"),
        ({"rewards": [[0, np.nan]]}, r"rewards\[0, 1\] is nan"),
        ({"start": [0.5, 0.6]}, "start sums to 1.1"),
        ({"continuation": [[2, 1]]}, "continuation"),
    ],
)
def test_a_malformed_mdp_is_refused(changes, cause):
    good = {"transitions": [np.eye(2)], "rewards": [[0, 1]], "discount": 0.9}
    with pytest.raises(InputError, match=cause):
        MDP(**good | changes)


@pytest.mark.parametrize("policy", [[0] * 5 + [3], [0] * 5 + [-2], [0] * 5, [0.5] * 6])
def test_a_malformed_policy_is_refused(random_mdp, policy):
    with pytest.raises(InputError, match="policy"):
        random_mdp(0).evaluate(policy)


def test_a_plan_acts_uniformly_where_it_has_no_action(random_mdp):
    mdp, policy = random_mdp(0), np.eye(3)[[0, 1, 2, 0, 1, 2]]
    policy[4] = 1 / 3
    np.testing.assert_allclose(mdp.evaluate([0, 1, 2, 0, -1, 2]), mdp.evaluate(policy))


@pytest.mark.parametrize("column", ["states", "actions", "next_states"])
@pytest.mark.parametrize("index", [-1, 2])
def test_a_logged_index_out_of_range_is_refused(column, index):
    log = {"states": [0, 1], "actions": [0, 1], "rewards": [0, 0], "next_states": [1, 0]}
    with pytest.raises(InputError, match=rf"{column}\[1\] is {index}, out of the range 0 to 1"):
        Transitions(**log | {column: [0, index]}, num_states=2, num_actions=2, discount=0.9)


def test_the_empirical_mdp_keeps_termination_outside_its_rows():
    log = [0, 0, 0, 0], [0, 0, 0, 0], [1, 2, 3, 6], [0, 1, 1, 0], [0, 0, 0, 1]
    empirical = Transitions(*log, num_states=2, num_actions=2, discount=0.9).empirical
    assert (empirical.rewards[0, 0], empirical.continuation[0, 0]) == (3, 0.75)
    np.testing.assert_allclose(dense(empirical)[0, 0], [1 / 3, 2 / 3])
    assert empirical.allowed.tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize("width", [1, 2, 3, 8, 13])
def test_row_sampler_draws_each_row_at_its_probabilities(width):
    rng = np.random.default_rng(width)
    matrix = rng.random((4, width)) * (rng.random((4, width)) < 0.7) + np.eye(1, width) * 0.01
    matrix /= matrix.sum(1, keepdims=True)
    draws = RowSampler(matrix)(np.arange(4)[:, None].repeat(40_000, 1), rng)
    frequencies = np.array([np.bincount(row, minlength=width) for row in draws]) / 40_000
    np.testing.assert_allclose(frequencies, matrix, atol=0.01)
    assert not frequencies[matrix == 0].any()


def test_a_row_of_zeros_points_to_allowed():
    with pytest.raises(InputError, match="allowed="):
        MDP([[[1.0]], [[0.0]]], [[1], [0]], 0.9)
