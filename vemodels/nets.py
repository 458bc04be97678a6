"""The multilayer perceptron, the units of its inputs and outputs, and random value networks.

A fit that continues on a wider log needs new units, and must not forget what it has learned, so the
`rescale` functions rewrite weights to compute the same function in new units. A layer is haiku's
{"w": [..., inputs, outputs], "b": [..., outputs]}.

Axes: B rows, D coordinates, A actions.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

from vemodels.data.spaces import Spaces
from vemodels.errors import check_count, check_positive
from vemodels.regression import mean_and_std

_Layer = Mapping[str, Any]
_NEAREST_SHARE = 1e-6


def mlp(
    x: jax.Array,
    sizes: Sequence[int],
    name: str | Sequence[str] = "layer",
    *,
    activation: Callable[[jax.Array], jax.Array] = jnp.tanh,
    zero_last: bool = False,
) -> jax.Array:
    """Apply linear layers with activations between them. Call it inside `hk.transform`.

    `sizes` holds the outputs of each layer. `name` is a prefix for `layer0`, `layer1` and so on, or
    a name for each. With `zero_last`, the last layer's weights start at zero.
    """
    names = [f"{name}{index}" for index in range(len(sizes))] if isinstance(name, str) else name
    for layer, size in zip(names[:-1], sizes[:-1], strict=True):
        x = activation(hk.Linear(size, name=layer)(x))
    return hk.Linear(sizes[-1], w_init=jnp.zeros if zero_last else None, name=names[-1])(x)


@jax.custom_vjp
def normalised_relu(x: jax.Array) -> jax.Array:
    """ReLU of each row divided by its root mean square (Zhang and Sennrich, 2019).

    Normalising keeps bootstrapped values from running away. The gradient is written out, because
    the automatic one passes over the rows several more times.
    """
    return _normalised_relu(x)[0]


def _normalised_relu(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    scale = jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5)
    y = jnp.maximum(x, 0) * scale
    return y, (x, y, scale)


def _normalised_relu_gradient(kept: tuple[jax.Array, ...], outer: jax.Array) -> tuple[jax.Array]:
    x, y, scale = kept
    along = (outer * y).mean(-1, keepdims=True) * scale
    return ((jnp.where(x > 0, outer, 0) - x * along) * scale,)


normalised_relu.defvjp(_normalised_relu, _normalised_relu_gradient)


class BoundedValue(NamedTuple):
    """A value head: a sigmoid between the lowest and highest value, trained by log loss.

    It cannot diverge, and it keeps the small differences between values near either bound.
    """

    low: Any
    high: Any

    def __call__(self, logits: jax.Array) -> jax.Array:
        return self.low + (self.high - self.low) * jax.nn.sigmoid(logits)

    def share(self, values: jax.Array) -> jax.Array:
        """The position of `values` between `low` and `high`, in [0, 1]: the log loss's label."""
        return jnp.clip((values - self.low) / (self.high - self.low), 0, 1)


class Scale(NamedTuple):
    """The origin [D] and unit [D] in which a network sees some coordinates."""

    origin: Any
    unit: Any

    @classmethod
    def of(cls, columns: np.ndarray) -> Self:
        """Each column's mean and standard deviation. One that is constant in float32 has unit 1."""
        origin, std = mean_and_std(columns)
        unit = np.where(std > 1e-7 * np.abs(origin), std, 1)
        return cls(origin.astype(np.float32), unit.astype(np.float32))

    def standard(self, x: Any) -> Any:
        return (x - self.origin) / self.unit


def action_inputs(spaces: Spaces, actions: jax.Array) -> jax.Array:
    """Actions as a network sees them, [B, A]: one-hot, or with their bounds at ±1."""
    if spaces.bounds is None:
        return jax.nn.one_hot(actions, spaces.actions)
    low, high = np.array(spaces.bounds, np.float32).T
    return (2 * actions - (low + high)) / np.where(high > low, high - low, 1)


def blank_step(spaces: Spaces) -> tuple[np.ndarray, np.ndarray]:
    """A batch of one state and one action, all zero, from which haiku takes its shapes."""
    actions = np.zeros((1, spaces.actions), np.float32) if spaces.bounds else np.zeros(1, np.int32)
    return np.zeros((1, spaces.observations), np.float32), actions


def input_norms(weights: jax.Array) -> jax.Array:
    """The size of each input's weights [inputs, outputs]. Their sum, as a penalty, drops whole
    inputs (the group lasso)."""
    return jnp.sqrt(jnp.square(weights).sum(-1) + 1e-12)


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
    """The weights of a SiLU `mlp` with one output, from the first of `scales` and of `heads` to
    the second.

    The change of scale is exact. No weights undo a change of bounds exactly, so the last layer is
    fitted by least squares to give the old values on `states` [N, D].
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


@jax.tree_util.register_static
@dataclass(frozen=True)
class RandomNetworks:
    """N networks v(s) = wᵀ tanh(W s), drawn anew from every key, as in
    [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506).

    Weights are normal with σ = 1/√fan-in, truncated at 2σ, and there are no biases.

    Attributes:
        width: the number of hidden units in each network.
        count: the number N of networks.
        scale: multiplies W. Small scales make the networks linear, and the loss a multiple of
            the squared error.
    """

    width: int
    _: KW_ONLY
    count: int = 5
    scale: float = 1.0

    def __post_init__(self) -> None:
        check_count("width", self.width)
        check_count("count", self.count)
        check_positive("scale", self.scale)

    def __call__(self, key: jax.Array, states: jax.Array) -> jax.Array:
        """The values [B, N] of `states` [B, D]."""
        return hk.transform(self._values).apply({}, key, states)

    def _values(self, states: jax.Array) -> jax.Array:
        size = states.shape[-1]
        # One draw for both layers: this runs at every update, where each draw has a fixed cost.
        shape = self.count, size + 1, self.width
        weights = hk.initializers.TruncatedNormal()(shape, states.dtype)
        inner, outer = weights[:, :-1] * (self.scale / size**0.5), weights[:, -1] / self.width**0.5
        # Side by side, the networks are one wide network whose second layer is block diagonal.
        first = inner.swapaxes(0, 1).reshape(size, -1)
        second = outer.reshape(-1, 1) * np.eye(self.count, dtype=bool).repeat(self.width, 0)
        return jnp.tanh(states @ first) @ second
