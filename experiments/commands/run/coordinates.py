"""What a neural model kept: each coordinate's importance, beside its error under each loss."""

from typing import Any

import numpy as np

from vemodels.models.neural.model import NeuralModel
from vemodels.records.transitions import Transitions
from vemodels.training.networks import origin_and_unit

_ROWS = 4096


def of_each_coordinate(model: Any, data: Transitions) -> dict[str, Any]:
    """A cell's details. Errors are on the log, in units of each coordinate's usual change."""
    if not isinstance(model, NeuralModel):
        return {}
    data = data.flattened()
    rows = np.linspace(0, len(data) - 1, _ROWS).astype(int)
    states, following = data.states[rows], data.next_states[rows]
    errors = model.predict(states, data.actions[rows])[0] - following
    found = {
        "errors": np.sqrt(np.square(errors).mean(0)) / origin_and_unit(following - states)[1],
        "importances": model.record.settings.get("importances", ()),
    }
    return {name: [float(f"{x:.2g}") for x in each] for name, each in found.items() if len(each)}
