"""The value-equivalence paper's propositions, and its three-state example."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.sparse import csr_array

from vemodels import MDP, MLELoss, VELoss
from vemodels.models.low_rank.factors import Factors
from vemodels.planners import value_iteration
from vemodels.tabular import bellman
from vemodels.tabular.mdp import EmpiricalMDP

EXAMPLE = Path(__file__).parents[2] / "examples" / "three_states.py"
STATES, ACTIONS = 6, 3


def backup(mdp, policy, values):
    return (policy.T * bellman.action_values(mdp, values)).sum(0)


def constraints(policies, basis):
    """The linear map from P [A, S, S] to every P_π v."""
    rows = np.einsum("psa,sx,tv->psvaxt", policies, np.eye(STATES), basis)
    return rows.reshape(-1, ACTIONS * STATES**2)


@pytest.mark.parametrize("seed", range(5))
def test_proposition_1_equivalence_extends_to_the_spans(seed):
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(np.full(STATES, 20), (ACTIONS, STATES))
    rewards = rng.normal(size=(ACTIONS, STATES))
    policies = rng.dirichlet(np.ones(ACTIONS), (2, STATES))
    basis = rng.normal(size=(STATES, 2))
    row_sums = np.kron(np.eye(ACTIONS * STATES), np.ones(STATES))
    free = null_space(np.vstack([constraints(policies, basis), row_sums]))
    change = (free @ rng.normal(size=free.shape[1])).reshape(truth.shape)
    true, model = (
        MDP(truth + size * change / np.abs(change).max(), rewards, 0.9) for size in (0, 0.05)
    )

    def error(policy, values):
        return np.abs(backup(true, policy, values) - backup(model, policy, values)).max()

    share = rng.random((STATES, 1))  # A different mixture in each state.
    mixture, combination = share * policies[0] + (1 - share) * policies[1], basis @ [3.0, -2.0]
    assert error(mixture, combination) < 1e-12
    assert error(mixture, rng.normal(size=STATES)) > 1e-4
    assert error(rng.dirichlet(np.ones(ACTIONS), STATES), combination) > 1e-4


@pytest.mark.parametrize(("m", "k"), [(1, 1), (2, 3), (3, 2), (3, 6)])
def test_proposition_2_bounds_the_dimension_of_equivalent_models(m, k):
    rng = np.random.default_rng(m + k)
    policies, basis = rng.dirichlet(np.ones(ACTIONS), (m, STATES)), rng.normal(size=(STATES, k))

    def conditions(logits):
        # Rank S with D = I is every stochastic P, so this is the dimension within the simplex.
        identity = jnp.broadcast_to(jnp.eye(STATES), logits.shape)
        expected = Factors(identity, jax.nn.softmax(logits)).expect(basis)
        return jnp.einsum("psa,asv->psv", policies, expected).ravel()

    with jax.enable_x64(True):
        jacobian = jax.jit(jax.jacobian(conditions))(rng.normal(size=(ACTIONS, STATES, STATES)))
    rank = np.linalg.matrix_rank(np.reshape(jacobian, (m * STATES * k, -1)), 1e-9)
    bound = STATES * (STATES * ACTIONS - m * k)
    assert ACTIONS * STATES * (STATES - 1) - rank <= bound
    assert null_space(constraints(policies, basis)).shape[1] == bound


@pytest.mark.slow
def test_proposition_3_the_mle_misses_an_equivalent_model_that_exists():
    counts = np.array([[5, 4, 1], [2, 3, 5], [4, 1, 5]])
    empirical = EmpiricalMDP(csr_array(counts), counts.sum(1)[None], np.zeros((1, 3)), 0.9)
    truth = counts / 10

    def model(theta):
        kernel = jnp.where(jnp.eye(3, dtype=bool), theta[:, None], (1 - theta[:, None]) / 2)
        return Factors(jnp.eye(3)[None], kernel[None])

    with jax.enable_x64(True):
        mle, ve = (loss.objective(empirical) for loss in (MLELoss(), VELoss([1.0, 0, 0])))
        by_mle, by_ve = (
            minimize(
                jax.value_and_grad(lambda theta, loss=loss: loss(model(theta))),
                np.full(3, 0.4),
                jac=True,
                bounds=[(0.01, 0.99)] * 3,
                tol=1e-14,
            ).x
            for loss in (mle, ve)
        )
        assert ve(model(by_ve)) < 1e-12 < 0.01 < ve(model(by_mle))
    np.testing.assert_allclose(by_mle, truth.diagonal(), atol=1e-5)
    np.testing.assert_allclose(by_ve, [truth[0, 0], *(1 - 2 * truth[1:, 0])], atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_proposition_4_a_closed_subspace_gives_the_true_solution(seed):
    """Functions that are constant on pairs of states are closed under this MDP's backups."""
    rng = np.random.default_rng(seed)
    between_pairs = rng.dirichlet(np.ones(3), (ACTIONS, 3)).repeat(2, 1).repeat(2, 2)
    rewards = rng.normal(size=(ACTIONS, 3)).repeat(2, 1)

    def split_within_pairs():
        shares = rng.dirichlet(np.ones(2), (ACTIONS, STATES, 3)).reshape(between_pairs.shape)
        return MDP(between_pairs * shares, rewards, 0.9)

    true, model = split_within_pairs(), split_within_pairs()
    assert np.abs(true.transitions - model.transitions).max() > 0.1
    values = rng.normal(size=3).repeat(2)
    for _ in range(20):
        in_truth, in_model = (bellman.action_values(mdp, values) for mdp in (true, model))
        np.testing.assert_allclose(in_model, in_truth, atol=1e-12)
        values = in_model.max(0)
    best = value_iteration(true).values
    np.testing.assert_allclose(true.evaluate(value_iteration(model).policy), best, atol=1e-9)


@pytest.mark.slow
def test_three_states_mle_picks_the_wrong_action_and_ve_the_right_one(capsys):
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    mle, ve = (example["fit"](example[loss]) for loss in ("mle_loss", "ve_loss"))
    np.testing.assert_allclose(mle, [[0.3, 0.4, 0.3], [0.4, 0.2, 0.4]], atol=1e-6)
    np.testing.assert_allclose(ve, [[0.5, 0.0, 0.5], [0.4, 0.2, 0.4]], atol=1e-6)
    picks = [line.split("picks ")[1][0] for line in capsys.readouterr().out.splitlines()]
    assert picks == ["a", "b", "a"]
