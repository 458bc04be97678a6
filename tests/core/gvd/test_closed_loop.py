import numpy as np
import pytest
from numpy.testing import assert_allclose

from vemodels.environments.tasks.small_pomdps import Network, TMaze
from vemodels.errors import InputError
from vemodels.gvd import ClosedLoop, Norm, augment, random_policy, show_rewards
from vemodels.planners.tabular.point_based import point_based_value_iteration
from vemodels.tabular.mdp import RowSampler
from vemodels.tabular.pomdp import POMDP, Memory


@pytest.fixture(scope="module")
def loop(models):
    """Noisy observations, a stochastic memory, and a terminal state that looks like the others."""
    rng, base = np.random.default_rng(0), models["random"]
    pomdp = POMDP(base.transitions, base.emissions, base.rewards, 0.85, terminal=[0, 0, 0, 0, 1])
    memory = Memory(rng.dirichlet([0.5, 0.5], (2, 3, 2)))
    return ClosedLoop(pomdp, rng.dirichlet([1, 1], 6), memory)


@pytest.mark.slow
def test_simulated_episodes_agree_with_the_closed_form(loop):
    pomdp, rng, episodes, horizon = loop.pomdp, np.random.default_rng(1), 100_000, 40
    discounts = np.array([0.3, 0.6, 0.85])
    emit, act = RowSampler(pomdp.emissions), RowSampler(loop.policy)
    move = RowSampler(pomdp.transitions.reshape(-1, 5))
    remember = RowSampler(loop.memory.updates.reshape(-1, 2))
    s, m = rng.choice(5, episodes, p=pomdp.start), np.zeros(episodes, int)
    alive, history = np.ones(episodes), []
    for _ in range(horizon):
        z = 2 * emit(s, rng) + m
        a = act(z, rng)
        following = move(5 * a + s, rng)
        history.append((z, alive, pomdp.rewards[a, s, following]))
        alive, s, m = alive * ~pomdp.terminal[s], following, remember(6 * a + z, rng)

    returns, future, visits, totals = 0, np.zeros(episodes), np.zeros(6), np.zeros(6)
    for time, (z, alive, reward) in reversed(list(enumerate(history))):
        returns = alive * reward + 0.85 * returns
        future = alive * reward + discounts[z // 2] * future
        visits += np.bincount(z, alive * 0.85**time, 6)
        totals += np.bincount(z, future * 0.85**time, 6)
    assert returns.mean() == pytest.approx(loop.start_value, abs=4 * returns.std() / episodes**0.5)
    assert_allclose(visits / episodes, loop.occupancy, atol=0.01)
    assert_allclose(totals / visits, loop.values("reward", discounts)[:, 0], atol=0.025)


def test_td_values_are_the_values_of_the_effective_mdp(loop):
    values = loop.effective_mdp().evaluate(loop.policy)
    assert_allclose(values, loop.values(lambda_=0)[:, 0], rtol=1e-12)


def test_the_effective_mdp_gives_no_action_where_nothing_follows():
    pomdp = TMaze().pomdp
    mdp = ClosedLoop(pomdp, random_policy(pomdp), Memory.blank(pomdp, 2)).effective_mdp()
    assert np.flatnonzero(mdp.allowed.any(0)).tolist() == [0, 2, 4, 6]
    assert mdp.start.tolist() == [0.5, 0, 0.5, *[0] * 7]


@pytest.mark.slow
def test_augmenting_with_the_memory_changes_nothing(loop):
    augmented = ClosedLoop(augment(loop.pomdp, loop.memory), loop.policy)
    assert augmented.start_value == pytest.approx(loop.start_value, rel=1e-12)
    assert_allclose(augmented.values("one-hot"), loop.values("one-hot"), rtol=1e-12)
    assert_allclose(augmented.contributions(), loop.contributions(), rtol=1e-9)


def test_successor_features_are_linear_in_the_successor_representation(loop):
    features = np.random.default_rng(0).normal(size=(6, 6))
    assert_allclose(loop.values(features), loop.values("one-hot") @ features, rtol=1e-10)


@pytest.mark.slow
def test_showing_rewards_reveals_parity_and_keeps_every_return(models):
    hidden = models["parity_hidden"]
    shown = show_rewards(hidden)
    assert shown.observation_names[-2:] == ("5, reward -1", "5, reward 1")
    blind, seeing = (ClosedLoop(p, [[0.75, 0.25]] * p.num_observations) for p in (hidden, shown))
    discounts = np.array([0.3, 0.6, 0.9, 0.45, 0.75, 0.5, 0.7])
    assert blind.discrepancy("one-hot", discounts[:6]) < 1e-12
    assert seeing.discrepancy("one-hot", discounts) > 1e-3

    network = Network().pomdp
    steady = [
        p.start @ p.mdp.evaluate([1] * p.num_states) for p in (network, show_rewards(network))
    ]
    assert steady[0] == pytest.approx(steady[1])
    assert point_based_value_iteration(show_rewards(network), beliefs=30).start_value > 370


def test_undiscounted_visits_need_episodes_that_end():
    with pytest.raises(InputError, match="needs episodes that end"):
        ClosedLoop(TMaze().pomdp, [2, 2, 2, 2, 2], occupancy_discount=1)


def test_undiscounted_visits_ignore_a_loop_that_is_never_entered():
    pomdp = POMDP(
        [np.eye(3)[[1, 1, 2]]], np.eye(3), [[1, 0, 0]], 0.9, start=[1, 0, 0], terminal=[0, 1, 0]
    )
    assert ClosedLoop(pomdp, [0, 0, 0], occupancy_discount=1).occupancy.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda loop: ClosedLoop(TMaze().pomdp, [0] * 5, loop.memory), "Memory.*not fit POMDP"),
        (lambda loop: ClosedLoop(loop.pomdp, [0] * 4, loop.memory), r"need \[6, 2\]"),
        (lambda loop: ClosedLoop(loop.pomdp, [0, 0, 2]), "out of the range"),
        (lambda loop: ClosedLoop(loop.pomdp, [[1, 1]] * 3), "sums to 2"),
        (lambda loop: ClosedLoop(loop.pomdp, [0] * 3, Memory.blank(loop.pomdp, 501)), "limit"),
        (lambda loop: loop.values("rewards"), "Did you mean 'reward'"),
        (lambda loop: loop.values(np.ones((5, 1))), r"shape \[6, any\]"),
        (lambda loop: loop.values(lambda_=2), "between 0 and 1"),
        (lambda loop: loop.values(discounts=np.zeros((2, 3))), "one discount vector"),
        (lambda loop: loop.discrepancy(discounts=1), "below 1"),
        (lambda loop: loop.discrepancy(discounts=[0.5, 0.5]), r"shape \[3\]"),
        (lambda loop: loop.weights("equal"), "Unknown weighting"),
        (lambda loop: Norm(lambdas=(1, 1)), "must differ"),
    ],
)
def test_bad_input_is_refused(loop, call, message):
    with pytest.raises(InputError, match=message):
        call(loop)
