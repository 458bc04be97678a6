"""Rewrite a network's weights so that it computes the same function in new units.

A fit that continues on a wider log needs new units, and must not forget what it has learned. A
layer is haiku's {"w": [..., inputs, outputs], "b": [..., outputs]}.
"""

from collections.abc import Mapping
from typing import Any

import haiku as hk
import numpy as np
from scipy.special import expit, logit

from vemodels.training.networks import BoundedValue, Scale

_Layer = Mapping[str, Any]
_NEAREST_SHARE = 1e-6


def rescale_inputs(layer: _Layer, old: Scale, new: Scale, first: int = 0) -> _Layer:
    """A first layer whose inputs, from number `first` on, come in the `new` scale."""
    weights = np.array(layer["w"])
    rows = weights[..., first : first + len(old.unit), :]
    biases = layer.get("b", 0) + ((new.origin - old.origin) / old.unit) @ rows
    rows[:] = rows * np.reshape(new.unit, (-1, 1)) / old.unit[:, None]
    return {"w": weights, "b": biases}


def rescale_outputs(layer: _Layer, old: Scale, new: Scale) -> _Layer:
    """A last layer whose outputs are read in the `new` scale."""
    gain = old.unit / new.unit
    return {"w": layer["w"] * gain, "b": layer["b"] * gain + new.standard(old.origin)}


def rescale_value(
    params: hk.Params,
    states: np.ndarray,
    scales: tuple[Scale, Scale],
    heads: tuple[BoundedValue, BoundedValue],
) -> hk.Params:
    """The weights of a SiLU `mlp` with one output, for a new input scale and value head.

    The change of scale is exact. No weights undo a change of bounds exactly, so the last layer is
    fitted by least squares to give the old values on `states` [N, D].

    Args:
        scales: the old input scale and the new one.
        heads: the old value head and the new one.
    """
    params = {**params, "layer0": rescale_inputs(params["layer0"], *scales)}
    if np.array_equal(*heads):
        return params
    *inner, last = (f"layer{index}" for index in range(len(params)))
    features = scales[1].standard(states).astype(float)
    for name in inner:  # In NumPy, since JAX would compile for each number of states.
        features = features @ np.asarray(params[name]["w"]) + np.asarray(params[name]["b"])
        features *= expit(features)
    features = np.column_stack([features, np.ones(len(states))])
    weights = np.append(params[last]["w"], params[last]["b"])
    (low, high), (new_low, new_high) = np.asarray(heads, float)
    shares = (low - new_low + (high - low) * expit(features @ weights)) / (new_high - new_low)
    shares = np.clip(shares, _NEAREST_SHARE, 1 - _NEAREST_SHARE)
    slopes = shares * (1 - shares)  # They turn an error in a logit into an error in a value.
    errors = logit(shares) - features @ weights
    weights = weights + np.linalg.lstsq(slopes[:, None] * features, slopes * errors, 1e-4)[0]
    weights = weights.astype(np.float32)
    return {**params, last: {"w": weights[:-1, None], "b": weights[-1:]}}
