"""The iterated and proper losses."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import (
    MDP,
    InputError,
    IteratedVELoss,
    LowRankModel,
    MLELoss,
    NeuralModel,
    ProperVELoss,
    Transitions,
    ValueGradientLoss,
    VELoss,
)
from vemodels.environments import Catch, FourRooms, GridWorld, collect, load
from vemodels.models.low_rank.factors import Factors
from vemodels.planners import value_iteration

# The data swaps two states, the first pays 1, and γ is a half. So v = (4/3, 2/3).
SWAP = Transitions([0, 1], [0, 0], [1, 0], [1, 0], num_states=2, num_actions=1, discount=0.5)
STAY = MDP([np.eye(2)], [[1, 0]], 0.5)  # Its own values are (2, 0).


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (IteratedVELoss(), (0 - 2) ** 2 + (2 - 0) ** 2),
        (ProperVELoss(3), (4 / 3 - (1 + 2 / 3)) ** 2 + (2 / 3 - 1 / 3) ** 2),
    ],
)
def test_a_tabular_case_worked_by_hand(loss, expected):
    assert loss.objective(SWAP.empirical)(STAY) == pytest.approx(expected)


def test_order_two_worked_by_hand():
    # Two swaps and two stays both leave v where it was. Only the second step's reward differs.
    loss = ProperVELoss(3, order=2)
    assert loss.objective(SWAP.empirical)(STAY) == pytest.approx(0.5**2 + 0.5**2)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [IteratedVELoss(), ProperVELoss(5), ProperVELoss(5, order=3)])
@pytest.mark.parametrize("seed", range(3))
def test_tabular_losses_vanish_at_the_true_model_alone(random_mdp, loss, seed):
    data = collect(random_mdp(seed, ends=seed), 500, seed=seed)
    objective = loss.objective(data.empirical)
    other = LowRankModel(1).fit(data, IteratedVELoss())
    assert objective(data.empirical) < 1e-9 < 1e-4 < objective(other.mdp)


def test_the_proper_loss_is_the_same_on_factors(random_mdp):
    data = collect(random_mdp(0, ends=True), 500)
    model = LowRankModel(2).fit(data, MLELoss())
    D, K = model.factors
    objective = ProperVELoss(5, order=2).objective(data.empirical)
    on_factors = jax.jit(objective)(Factors(jnp.asarray(D.mT), jnp.asarray(K)))
    assert float(on_factors) == pytest.approx(float(objective(model.mdp)), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_zero_proper_loss_over_all_deterministic_policies_plans_optimally(random_mdp, seed):
    # The last three states are copies of one state that has no choice to make. No policy's values
    # tell them apart, so a model may share out their probability as it likes.
    rng, small = np.random.default_rng(seed), random_mdp(seed, states=4, actions=2)
    steps, rewards = small.transitions.toarray().reshape(2, 4, 4), small.rewards.copy()
    steps[1, 3], rewards[1, 3] = steps[0, 3], rewards[0, 3]
    copies = [0, 1, 2, 3, 3, 3]

    def shared_out():
        shares = np.concatenate([np.ones((2, 6, 3)), rng.dirichlet([1, 1, 1], (2, 6))], -1)
        return MDP(steps[:, copies][..., copies] * shares, rewards[:, copies], 0.9)

    true, wrong = shared_out(), shared_out()
    policies = np.array(list(product(range(2), repeat=6)))
    values = np.column_stack([true.evaluate(policy) for policy in policies])
    assert abs(wrong.transitions - true.transitions).max() > 0.01

    assert ProperVELoss(policies).objective(true)(wrong) < 1e-9
    assert true.evaluate(value_iteration(wrong).policy) == pytest.approx(values.max(1))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_exact_fit_is_where_plain_alternation_ends(random_mdp, rank, seed):
    data = collect(random_mdp(seed, ends=seed), 60, seed=seed)
    empirical, values = data.empirical, np.zeros(6)
    counted = empirical.continuation > 0
    for _ in range(400):
        fitted = empirical.expect(values)
        if rank == 1:  # The least-squares constant for each action.
            fitted = (fitted * counted).sum(1, keepdims=True) / counted.sum(1, keepdims=True)
        q = empirical.rewards + 0.9 * empirical.continuation * fitted
        values = np.where(empirical.allowed, q, -np.inf).max(0)
    model = LowRankModel(rank).fit(data, IteratedVELoss())
    assert value_iteration(model).values == pytest.approx(values)
    assert model.record.converged
    assert (model.record.loss < 1e-12) == (rank > 1)


def test_the_exact_fit_takes_constant_values():
    data = Transitions([0, 1], [0, 0], [0, 0], [1, 0], num_states=2, num_actions=1, discount=0.5)
    assert value_iteration(LowRankModel(2).fit(data, IteratedVELoss())).values.tolist() == [0, 0]


def maze(seed):
    """A random tree of corridors, of 127 to 287 states."""
    rng = np.random.default_rng(seed)
    side = rng.integers(8, 13)
    board, path = np.full((2 * side + 1,) * 2, "#"), [np.array([1, 1])]
    board[1, 1] = "G"
    while path:
        moves = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])[rng.permutation(4)]
        ahead = [(move, path[-1] + 2 * move) for move in moves]
        ahead = [(m, c) for m, c in ahead if c.min() > 0 and c.max() < 2 * side]
        if move_and_cell := next(((m, c) for m, c in ahead if board[*c] == "#"), None):
            move, cell = move_and_cell
            board[*cell] = board[*(cell - move)] = "."
            path.append(cell)
        else:
            path.pop()
    return GridWorld("\n".join(map("".join, board)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "share"),
    [([Catch()] * 10, 0.99), ([FourRooms()] * 10, 0.99), (map(maze, range(10)), 0.95)],
    ids=["catch", "four-rooms", "mazes"],
)
def test_iterated_ve_at_rank_two_plans_near_the_optimum(tasks, share):
    for seed, env in enumerate(tasks):
        model = LowRankModel(2).fit(collect(env, 200_000, seed=seed), IteratedVELoss())
        value = env.mdp.evaluate(value_iteration(model).policy).mean()
        assert value >= share * value_iteration(env.mdp).values.mean()


@pytest.mark.slow
def test_iterated_ve_equals_the_empirical_model_on_taxi():
    taxi = load("gym:Taxi-v4")
    data = collect(taxi, 100_000)
    small, full = (LowRankModel(rank).fit(data, IteratedVELoss()) for rank in (2, "full"))
    values = [taxi.mdp.evaluate(value_iteration(model).policy).mean() for model in (small, full)]
    assert values[0] == pytest.approx(values[1])
    assert values[0] > 9


def test_a_neural_case_worked_by_hand():
    def value(state):
        return state[0] ** 2 + 3 * state[1]

    observed, predicted = jnp.array([[1.0, 0.0]]), jnp.array([[2.0, -1.0]])
    # The prediction lies on the same contour of v, where the slopes are (2, 3).
    assert IteratedVELoss().value_error(value, predicted, observed) == 0
    assert IteratedVELoss().value_error(value, 2 * observed, observed) == (4 - 1) ** 2
    assert ValueGradientLoss().value_error(value, predicted, observed) == 2**2 + 3**2
    assert ValueGradientLoss().value_error(value, observed, observed) == 0


def test_a_loss_of_the_other_kind_is_refused_with_those_that_fit():
    with pytest.raises(
        InputError, match=r"is not a loss for a tabular.*IteratedVELoss.*ProperVELoss"
    ):
        LowRankModel(2).fit(SWAP, ValueGradientLoss())
    vectors = Transitions([[0.0]], [0], [0], [[1.0]], num_actions=1, discount=0.5)
    with pytest.raises(InputError, match=r"is not a loss for a neural.*ValueGradientLoss"):
        NeuralModel(rank=2).fit(vectors, ProperVELoss())


@pytest.mark.parametrize(
    "settings", [{"policies": 0}, {"order": 0}, {"order": 101}, {"greedy_share": 2}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        ProperVELoss(**settings)


def test_jax_can_put_anything_in_place_of_a_basis():
    loss = VELoss(np.eye(3), closed_form=False)
    assert isinstance(jax.device_put(loss).basis, jax.Array)
    shapes = jax.eval_shape(lambda loss: loss, loss)
    assert (shapes.basis.shape, shapes.stochastic, shapes.closed_form) == ((3, 3), False, False)
