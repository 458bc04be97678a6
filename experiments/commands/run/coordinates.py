"""What a neural model kept: each coordinate's name, importance and error under each loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vemodels._support import registry
from vemodels.data.transitions import Transitions
from vemodels.models.neural.model import NeuralModel
from vemodels.nets import Scale

_ROWS = 4096
_NAMES = {
    "cart-pole": "cart position, cart velocity, angle sine, angle cosine, angular velocity",
    "gym:cartpole-v1": "cart position, cart velocity, pole angle, angular velocity",
    "gym:pendulum-v1": "angle cosine, angle sine, angular velocity",
}


def coordinate_details(model: Any, data: Transitions) -> dict[str, Any]:
    """A cell's details. Errors are in standard deviations of each coordinate's change."""
    if not isinstance(model, NeuralModel):
        return {}
    data = data.flattened()
    rows = np.linspace(0, len(data) - 1, _ROWS).astype(int)
    states, following = data.states[rows], data.next_states[rows]
    errors = model.predict(states, data.actions[rows])[0] - following
    found = {
        "errors": np.sqrt(np.square(errors).mean(0)) / Scale.of(following - states)[1],
        "importances": model.record.settings.get("importances", ()),
    }
    return {name: [float(f"{x:.2g}") for x in each] for name, each in found.items() if len(each)}


def own_coordinates(row: Mapping[str, Any], size: int) -> list[str] | None:
    """The names of the task's own coordinates, if the row shows which of `size` they are.

    The rest are distractors. The task is never opened, so no code of the user's is run.
    """
    task, keys = registry.without_keywords(row["env"].lower())
    count = keys.get("distractors", 0)
    is_altered = keys.get("mixed") or row.get("hide") or row.get("memory") not in (None, "none")
    if is_altered or registry.is_users(row["env"]):
        return None
    if task in _NAMES:
        return _NAMES[task].split(", ")
    return [str(number) for number in range(size - count)] if count else None
