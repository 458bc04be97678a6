"""What every model does, under every loss in the catalog."""

from types import SimpleNamespace

import numpy as np
import pytest

import vemodels
from vemodels import InputError, LowRankModel, NeuralModel, RandomNetworks
from vemodels.experiments import parts

ACTIONS, STATES = np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1])
KINDS = {
    "tabular": SimpleNamespace(
        blank=LowRankModel(2),
        basis=np.eye(3),
        predict=lambda model: (
            model.expect(np.eye(3))[ACTIONS, STATES],
            model.rewards[ACTIONS, STATES],
        ),
    ),
    "neural": SimpleNamespace(
        blank=NeuralModel(3, width=16, max_steps=1500),
        basis=RandomNetworks(8),
        predict=lambda model: model.predict(np.eye(3)[STATES], ACTIONS),
    ),
}
CASES = [
    (kind, name) for name, part in parts.LOSSES.items() for kind in part.models if kind in KINDS
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), CASES)
def test_a_model_learns_the_probe_and_survives_a_file(probe, tmp_path, kind, name):
    model, data = KINDS[kind], probe.data[kind]
    loss = parts.choose("loss", SimpleNamespace(loss=name), kind).make(
        {"basis": lambda: model.basis}
    )
    fitted = model.blank.fit(data, loss, seed=1)
    next_states, rewards = model.predict(fitted)
    assert rewards[2] > max(rewards[0], rewards[3]) > rewards[1]
    # A reward is read from the predicted next state, of which these two ask only the value.
    if kind == "tabular" or name not in ("iterated-ve", "value-gradient"):
        np.testing.assert_allclose(rewards, [1, 0, 4, 0], atol=0.1)
        assert next_states[1].argmax() == 1
    assert fitted.discount == 0.5

    vemodels.save(fitted, tmp_path / "model")
    for same in (vemodels.load(tmp_path / "model"), model.blank.fit(data, loss, seed=1)):
        np.testing.assert_array_equal(model.predict(same)[0], next_states)
    with pytest.raises(InputError, match="fit"):  # Fitting leaves the blank model as it was.
        model.predict(model.blank)


@pytest.mark.parametrize(("kind", "other"), [("tabular", "neural"), ("neural", "tabular")])
def test_the_other_kind_of_data_is_refused(probe, kind, other):
    with pytest.raises(InputError, match="These states are"):
        KINDS[kind].blank.fit(probe.data[other], vemodels.MLELoss())
