from dataclasses import dataclass, replace
from fractions import Fraction

import jax
import numpy as np
import pytest

from vemodels.data.transitions import Transitions
from vemodels.errors import DivergedError, InputError
from vemodels.losses.likelihood import MLELoss
from vemodels.losses.value_equivalence import VELoss
from vemodels.models.fitted import fit_of
from vemodels.models.neural.model import NeuralModel
from vemodels.nets import RandomNetworks

SMALL = NeuralModel(rank=3, width=8, depth=1, max_steps=1500, batch_size=32, learning_rate=2e-2)


@pytest.fixture(scope="module")
def data():
    """Two coordinates that move with the action, and a constant third."""
    random = np.random.default_rng(0)
    states = np.column_stack([random.normal(size=(500, 2)), np.full(500, 0.7)])
    actions = random.integers(2, size=500)
    change = np.column_stack([0.3 * states[:, 1], actions - 0.5, np.zeros(500)])
    return Transitions(states, actions, states[:, 0], states + change, num_actions=2, discount=0.9)


@pytest.fixture(scope="module")
def model(data):
    return SMALL.fit(data, MLELoss())


@pytest.mark.slow
@pytest.mark.parametrize("loss", [MLELoss(), VELoss(RandomNetworks(8))], ids=["mle", "ve"])
def test_each_loss_learns_the_task(data, loss):
    next_states, rewards = SMALL.fit(data, loss).predict(data.states, data.actions)
    assert np.abs(next_states - data.next_states).mean() < 0.03
    assert np.abs(rewards - data.rewards).mean() < 0.05


@pytest.mark.slow
def test_every_matrix_has_rank_at_most_k(model):
    assert [matrix.shape for matrix in model.matrices] == [(8, 5), (3, 8)]
    assert [np.linalg.matrix_rank(matrix) for matrix in model.matrices] == [3, 3]


@pytest.mark.slow
def test_the_papers_plain_network_reports_its_own_squared_error(data):
    plain = replace(SMALL, rank="full", anneal=False, predict_change=False, standardize=False)
    plain = replace(plain, joint_reward=True)
    model = plain.fit(data, MLELoss())
    assert [np.linalg.matrix_rank(matrix) for matrix in model.matrices] == [5, 4]
    next_states, rewards = model.predict(data.states, data.actions)
    errors = np.square(next_states - data.next_states).sum(1) + np.square(rewards - data.rewards)
    assert model.record.loss == pytest.approx(errors.mean(), rel=0.01)
    assert model.record.loss < 0.05


def test_fit_returns_a_new_model_and_reports_progress(data):
    calls = []
    model = SMALL.fit(data, MLELoss(), progress=lambda *call: calls.append(call))
    assert calls == [(500, 1500), (1000, 1500), (1500, 1500)]
    assert (model.discount, model.record.steps, model.num_actions) == (0.9, 1500, 2)
    assert model.record.history[-1][1] < model.record.history[0][1]
    with pytest.raises(InputError, match="not fitted"):
        SMALL.predict(data.states, data.actions)


@pytest.mark.slow
def test_a_seed_fixes_the_fit_whatever_the_precision(data, model):
    with jax.enable_x64(True):
        assert SMALL.fit(data, MLELoss()).record.loss == model.record.loss
    assert SMALL.fit(data, MLELoss(), seed=1).record.loss != model.record.loss


@dataclass
class Shifted:
    """A loss, and a basis, that is neither frozen nor hashable."""

    by: float

    def next_state_error(self, predicted, observed, key):
        return ((predicted - observed - self.by) ** 2).mean()

    def __call__(self, key, states):
        return self.by * states


@pytest.mark.slow
def test_a_loss_or_basis_that_changes_is_read_again(data):
    brief, mine, losses = replace(SMALL, max_steps=1, learning_rate=1e-9), Shifted(1), []
    on_basis = VELoss(mine)
    for mine.by in (10, 20):
        losses.append([brief.fit(data, loss).record.loss for loss in (mine, on_basis)])
    np.testing.assert_allclose(losses[1], np.multiply(4, losses[0]), rtol=0.1)


@pytest.mark.slow
def test_each_matrix_is_the_exact_product_rounded_once(model):
    params, exact = fit_of(model).world.params, np.vectorize(lambda x: Fraction(float(x)))
    for index, matrix in enumerate(model.matrices):
        K, D = (exact(params[f"layer{index}_{factor}"]["w"][0]) for factor in "KD")
        np.testing.assert_array_equal(matrix.T, (K @ D).astype(np.float32))


def test_changing_a_setting_drops_the_fit(model):
    with pytest.raises(InputError, match="not fitted"):
        _ = replace(model, rank=2).matrices


@pytest.mark.slow
@pytest.mark.parametrize("rate", [1e4, 1e30], ids=["finite", "overflowing"])
def test_divergence_names_the_learning_rate(data, rate):
    with pytest.raises(DivergedError, match="Lower learning_rate"):
        replace(SMALL, learning_rate=rate).fit(data, MLELoss())


def test_bad_input_is_refused(data, model):
    with pytest.raises(InputError, match="rank"):
        NeuralModel(rank=0)
    with pytest.raises(InputError, match="LowRankModel"):
        SMALL.fit(Transitions([0], [0], [0], [0], num_states=1, num_actions=1, discount=0), None)
    with pytest.raises(InputError, match="data must be Transitions"):
        SMALL.fit(MLELoss(), data)
    with pytest.raises(InputError, match="GB of memory"):
        NeuralModel("full", width=10**6).fit(data, MLELoss())
    with pytest.raises(InputError, match="next_state_error"):
        SMALL.fit(data, "mle")
    with pytest.raises(InputError, match="out of the range"):
        model.predict(data.states[:1], [2])
    with pytest.raises(InputError, match="shape"):
        model.predict(np.zeros((1, 4)), [0])


def test_random_networks_have_the_papers_scale():
    """Near 0, ∂v/∂s_d has variance c² / D, where c is the variance of a normal cut at 2σ."""
    states = 1e-3 * np.vstack([np.eye(4), np.zeros(4)]).astype(np.float32)
    keys = jax.random.split(jax.random.key(0), 1000)
    values = np.asarray(jax.jit(jax.vmap(RandomNetworks(16, count=2), (0, None)))(keys, states))
    assert values.shape == (1000, 5, 2)
    assert not values[:, -1].any()
    assert (values[:, :-1] / 1e-3).var(0).mean() == pytest.approx(0.7737**2 / 4, rel=0.06)


@pytest.mark.slow
def test_rare_and_random_endings_keep_their_chance_and_their_own_reward():
    random = np.random.default_rng(0)
    states = random.choice([-1.0, 1.0], (20_000, 1)) * np.ones(3)
    ended = random.random(20_000) < np.where(states[:, 0] > 0, 0.04, 0)
    steps = states, np.zeros(20_000, int), np.where(ended, -50, 1), states
    data = Transitions(*steps, ended, ~ended, num_actions=2, discount=0.9)  # Truncation goes on.
    seen = SMALL.fit(data, MLELoss()).rollout([[-1] * 3, [1] * 3], [[0, 0]])
    np.testing.assert_allclose(seen.continuation[0], [1, 0.96], atol=0.005)
    np.testing.assert_allclose(seen.rewards[0], [1, 0.96 - 2], atol=0.25)


@pytest.mark.slow
def test_a_rollout_repeats_predict(data, model):
    states, actions = data.states[:4], np.array([[0, 1, 0, 1], [1, 1, 0, 0]])
    rolled = model.rollout(states, actions)
    for step, taken in enumerate(actions):
        states, rewards = model.predict(states, taken)
        np.testing.assert_allclose(rolled.next_states[step], states, atol=1e-5)
        np.testing.assert_allclose(rolled.rewards[step], rewards, atol=1e-5)
    assert (rolled.continuation == 1).all()  # The log never terminated.


@pytest.mark.slow
def test_members_take_rows_in_turn_and_disagree_where_there_is_no_data(data):
    ensemble = replace(SMALL, members=3).fit(data, MLELoss())
    states = np.repeat([[0, 0, 0.7], [9, -9, 0.7]], [3, 4], 0)
    each = ensemble.rollout(states, np.zeros((1, 7), int)).next_states[0]
    assert each[3:6].std(0).max() > 10 * each[:3].std(0).max()
    np.testing.assert_allclose(each[6], each[3], atol=1e-5)
    np.testing.assert_allclose(ensemble.predict(states[3:4], [0])[0][0], each[3:6].mean(0), 1e-4)


@pytest.mark.slow
def test_a_fit_goes_on_from_an_earlier_one(data, model):
    brief = replace(SMALL, max_steps=500, learning_rate=1e-4)
    cold, warm = (brief.fit(data, MLELoss(), start=start).record.loss for start in (None, model))
    assert warm < 2 * model.record.loss < cold / 10
    with pytest.raises(InputError, match="start must"):
        replace(SMALL, rank=2).fit(data, MLELoss(), start=model)
