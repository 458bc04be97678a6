"""Learned values, importances, and the losses that rest on them."""

from dataclasses import replace

import numpy as np
import pytest

import vemodels
from vemodels import (
    InputError,
    LearnedValues,
    MLELoss,
    NeuralModel,
    Transitions,
    ValueGradientLoss,
    ValueRelevanceLoss,
    VELoss,
    VemodelsWarning,
    importances,
)

BRIEF = LearnedValues(width=16, updates=1500)
SMALL = NeuralModel(2, width=8, depth=1, max_steps=1500)
LOSS = ValueRelevanceLoss(values=BRIEF)


def log(*, pay=lambda paid: paid, mixing=None):
    """s₀ pays, and s₁ feeds it. The other four jump far, and a rank of 2 cannot cover them."""
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (4000, 6)), rng.integers(2, size=4000)
    following = np.hstack([states[:, :2] @ [[0.6, 0], [0.3, 0.5]], -states[:, [3, 4, 5, 2]]])
    mixing = np.eye(6) if mixing is None else mixing
    columns = states @ mixing, actions, pay(states[:, 0]), following @ mixing
    return Transitions(*columns, num_actions=2, discount=0.9)


def error_in_the_task(model, data, mixing=None):
    errors = model.predict(data.states, data.actions)[0] - data.next_states
    return np.abs(errors if mixing is None else errors @ np.linalg.inv(mixing))[:, :2].mean()


@pytest.mark.slow
def test_the_values_are_those_of_the_closed_form():
    data = log()
    found = np.asarray(BRIEF.fit(data)(None, data.states))
    np.testing.assert_allclose(found.std(0), 1, atol=0.05)
    for column, discount in enumerate([0, 0.5, 0.9] * 2):
        slopes = np.linalg.solve(np.eye(2) - discount * np.array([[0.6, 0], [0.3, 0.5]]), [1, 0])
        assert np.corrcoef(found[:, column], data.states[:, :2] @ slopes)[0, 1] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    "pay", [lambda r: r, lambda r: 1e-6 * r, lambda r: 500 - 1e4 * r, lambda r: r > 0.5]
)
def test_importances_hold_whatever_the_rewards_and_units(pay):
    found = importances(log(pay=pay, mixing=np.diag([1e-3, 1e4, 1, 10, 0.1, 0])), values=BRIEF)
    assert found[0] == 1
    assert found[1] > 10 * found[2:].max()
    assert found[2:].max() < 0.003


@pytest.mark.slow
def test_where_no_value_varies_everything_matters():
    with pytest.warns(VemodelsWarning, match="the same value"):
        assert (importances(log(pay=np.ones_like), values=BRIEF) == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss", [LOSS, VELoss(BRIEF), ValueGradientLoss(values=BRIEF)], ids=["relevance", "ve", "slope"]
)
def test_the_rank_goes_to_the_task(loss):
    data = log()
    errors = [error_in_the_task(SMALL.fit(data, each), data) for each in (loss, MLELoss())]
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
    data = log()
    kept = SMALL.fit(data, LOSS, seed=1).record.settings["importances"]
    np.testing.assert_allclose(kept, importances(data, values=BRIEF, seed=1), atol=0.02)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: ValueRelevanceLoss(threshold=0), "threshold"),
        (lambda: ValueRelevanceLoss(values="learned"), "values"),
        (lambda: ValueGradientLoss(critic="mine"), "critic"),
        (lambda: LearnedValues(updates=0), "updates"),
        (lambda: importances(np.zeros((3, 2))), "data"),
    ],
)
def test_bad_input_is_named(make, named):
    with pytest.raises(InputError, match=named):
        make()
