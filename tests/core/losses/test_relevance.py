"""The log's values, importances, the linear screen, and the losses that rest on them."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest

import vemodels
from vemodels import (
    InputError,
    LinearScreenLoss,
    MLELoss,
    NeuralModel,
    Transitions,
    ValueGradientLoss,
    ValueRelevanceLoss,
    VemodelsWarning,
    importances,
)
from vemodels.losses.log_values import LogValues
from vemodels.losses.relevance import _WeightedError
from vemodels.regression import LinearEffects

BRIEF = 1500
SMALL = NeuralModel(2, width=8, depth=1, max_steps=1500)
LOSS = ValueRelevanceLoss(updates=BRIEF)


def log(*, pay=lambda paid: paid, mixing=None):
    """s₀ pays, and s₁ feeds it. The other four jump far, and a rank of 2 cannot cover them."""
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (4000, 6)), rng.integers(2, size=4000)
    following = np.hstack([states[:, :2] @ [[0.6, 0], [0.3, 0.5]], -states[:, [3, 4, 5, 2]]])
    mixing = np.eye(6) if mixing is None else mixing
    columns = states @ mixing, actions, pay(states[:, 0]), following @ mixing
    return Transitions(*columns, num_actions=2, discount=0.9)


@cache
def fitted(loss):
    return SMALL.fit(log(), loss)


def error_in_the_task(model, data, mixing=None):
    errors = model.predict(data.states, data.actions)[0] - data.next_states
    return np.abs(errors if mixing is None else errors @ np.linalg.inv(mixing))[:, :2].mean()


@pytest.mark.slow
def test_the_values_are_those_of_the_closed_form():
    data = log()
    found = np.asarray(jax.jit(LogValues.__call__)(LogValues.fit(data, BRIEF, 0), data.states))
    np.testing.assert_allclose(found.std(0), 1, atol=0.05)
    for column, discount in enumerate([0, 0.5, 0.9] * 2):
        slopes = np.linalg.solve(np.eye(2) - discount * np.array([[0.6, 0], [0.3, 0.5]]), [1, 0])
        assert np.corrcoef(found[:, column], data.states[:, :2] @ slopes)[0, 1] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    "pay", [lambda r: r, lambda r: 1e-6 * r, lambda r: 500 - 1e4 * r, lambda r: r > 0.5]
)
def test_importances_hold_whatever_the_rewards_and_units(pay):
    found = importances(log(pay=pay, mixing=np.diag([1e-3, 1e4, 1, 10, 0.1, 0])), updates=BRIEF)
    assert found[0] == 1
    assert found[1] > 10 * found[2:].max()
    assert found[2:].max() < 0.003


@pytest.mark.slow
def test_where_no_value_varies_everything_matters():
    with pytest.warns(VemodelsWarning, match="the same value"):
        assert (importances(log(pay=np.ones_like), updates=BRIEF) == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss", [LOSS, ValueGradientLoss(updates=BRIEF)], ids=["relevance", "slope"]
)
def test_the_rank_goes_to_the_task(loss):
    errors = [error_in_the_task(fitted(each), log()) for each in (loss, MLELoss())]
    assert errors[0] < errors[1] / 5


@pytest.mark.slow
def test_no_reward_is_read_from_a_coordinate_that_was_let_go():
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (4000, 6)), rng.integers(2, size=4000)
    paid = np.sin(3 * states[:, 0])
    following = np.column_stack([states[:, 0] / 2, paid, -states[:, [3, 4, 5, 2]]])
    data = Transitions(states, actions, paid, following, num_actions=2, discount=0.9)
    model = SMALL.fit(data, LOSS)
    assert model.record.settings["importances"][1] < 0.003
    assert np.abs(model.predict(states, actions)[1] - paid).mean() < 0.05


@pytest.mark.slow
def test_mixed_coordinates_need_unmixing(tmp_path):
    mixing = np.linalg.qr(np.random.default_rng(1).normal(size=(6, 6)))[0]
    data = log(mixing=mixing)
    model = replace(SMALL, unmix=True).fit(data, LOSS)
    error = error_in_the_task(model, data, mixing)
    assert error < error_in_the_task(SMALL.fit(data, LOSS), data, mixing) / 3
    vemodels.save(model, tmp_path / "model")
    assert error_in_the_task(vemodels.load(tmp_path / "model"), data, mixing) == error
    with pytest.raises(InputError, match="unmix"):
        SMALL.fit(data, LOSS, start=model)


@pytest.mark.slow
def test_unmixing_survives_constant_and_repeated_columns():
    mixing = np.zeros((6, 6))
    mixing[0, :2], mixing[1, 2] = [1, 2], 1
    data = log(mixing=mixing)
    model = replace(SMALL, unmix=True).fit(data, MLELoss())
    assert np.abs(model.predict(data.states, data.actions)[0] - data.next_states).mean() < 0.01


@pytest.mark.slow
def test_a_model_keeps_the_importances_that_it_was_fitted_by():
    kept = fitted(LOSS).record.settings["importances"]
    np.testing.assert_allclose(kept, importances(log(), updates=BRIEF), atol=0.02)


@pytest.mark.slow
def test_a_coordinate_with_no_weight_stays_where_it_is():
    class FirstTwo:
        def for_data(self, data, seed):
            weights = np.array([1, 1, 1e-14, 0, 0, 0], np.float32)
            return _WeightedError(weights, weights, weights == 1)

    data = log()
    model = SMALL.fit(data, FirstTwo())
    assert np.abs(model.predict(data.states, data.actions)[0] - data.states)[:, 2:].max() < 1e-5
    assert error_in_the_task(model, data) < 0.02


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: ValueRelevanceLoss(threshold=0), "threshold"),
        (lambda: ValueGradientLoss(critic="mine"), "critic"),
        (lambda: ValueRelevanceLoss(updates=0), "updates"),
        (lambda: importances(np.zeros((3, 2))), "data"),
    ],
)
def test_bad_input_is_named(make, named):
    with pytest.raises(InputError, match=named):
        make()


def walk(seed=0, steps=20_000, reward_noise=0.0):
    """The action pushes s₀, which feeds s₁. s₂ pays, and s₃ feeds it. The rest drift slowly, so
    that their chance correlations with a drifting error are large. The last is constant."""
    rng = np.random.default_rng(seed)
    matrix = np.diag([0.9] * 4 + [0.97] * 8 + [0])
    matrix[0, 1] = matrix[3, 2] = 0.2
    actions, states = rng.integers(3, size=steps), np.zeros((steps + 1, 13))
    pushes = rng.normal(size=(steps, 13)) * (np.arange(13) < 12)
    pushes[:, 0] += actions - 1
    for step in range(steps):
        states[step + 1] = states[step] @ matrix + pushes[step]
    drift = np.convolve(rng.normal(size=steps), np.ones(25) / 5, "same")
    rewards = states[:-1, 2] + reward_noise * drift
    return Transitions(states[:-1], actions, rewards, states[1:], num_actions=3, discount=0.9)


def test_the_effects_are_those_of_the_process():
    data = walk()
    effects, units = LinearEffects.of(data), data.states.std(0)
    assert effects.of_actions[0] == pytest.approx(np.sqrt(2 / 3) / units[0], rel=0.03)
    assert not effects.of_actions[1:].any()
    assert effects.of_states[0, 1] == pytest.approx(0.2 * units[0] / units[1], rel=0.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("reward_noise", [0, 5])
def test_the_screen_keeps_what_is_moved_or_paid_and_its_neighbours(seed, reward_noise):
    kept = LinearScreenLoss().for_data(walk(seed, reward_noise=reward_noise), 0).kept
    assert np.flatnonzero(kept).tolist() == [0, 1, 2, 3]


def test_the_screen_keeps_everything_where_it_finds_nothing():
    rng = np.random.default_rng(0)
    states, following = rng.normal(size=(2, 1000, 3))
    actions, rewards = rng.integers(2, size=1000), np.ones(1000)
    data = Transitions(states, actions, rewards, following, num_actions=2, discount=0.9)
    assert LinearScreenLoss().for_data(data, 0).kept.all()
