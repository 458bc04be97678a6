"""The multilayer perceptron, the units of its inputs, and the head that makes its output a value.

Axes: B rows, D coordinates, A actions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from vemodels.data.spaces import Spaces


def mlp(
    x: jax.Array,
    sizes: Sequence[int],
    name: str | Sequence[str] = "layer",
    *,
    activation: Callable[[jax.Array], jax.Array] = jnp.tanh,
    rank: int | None = None,
    zero_last: bool = False,
    activate_last: bool = False,
) -> jax.Array:
    """Apply linear layers with activations between them. Call it inside `hk.transform`.

    Args:
        x: the inputs, [..., D].
        sizes: the outputs of each layer, including the last.
        name: a prefix, so that the layers are `layer0`, `layer1` and so on, or a name for each.
        activation: follows each hidden layer.
        rank: makes each weight matrix a product of two, named `layer0_K` and `layer0_D`.
        zero_last: the last layer's weights start at zero.
        activate_last: the last layer is a hidden layer too.
    """
    names = [f"{name}{index}" for index in range(len(sizes))] if isinstance(name, str) else name
    for layer, size in zip(names, sizes, strict=True):
        is_last = layer == names[-1]
        if rank:
            x = hk.Linear(rank, with_bias=False, name=f"{layer}_K")(x)
        w_init = jnp.zeros if is_last and zero_last else None
        x = hk.Linear(size, w_init=w_init, name=f"{layer}_D" if rank else layer)(x)
        if activate_last or not is_last:
            x = activation(x)
    return x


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

    def standard(self, x: Any) -> Any:
        return (x - self.origin) / self.unit


def origin_and_unit(columns: np.ndarray) -> Scale:
    """The mean and standard deviation of each column. A constant column gets the unit 1."""
    origin, std = columns.mean(0, dtype=float), columns.std(0, dtype=float)
    unit = np.where(std > 1e-7 * np.abs(origin), std, 1)
    return Scale(origin.astype(np.float32), unit.astype(np.float32))


def action_inputs(spaces: Spaces, actions: jax.Array) -> jax.Array:
    """Actions as a network sees them, [B, A]: one-hot, or with their bounds at ±1."""
    if spaces.bounds is None:
        return jax.nn.one_hot(actions, spaces.actions)
    low, high = np.array(spaces.bounds, np.float32).T
    return (2 * actions - (low + high)) / np.where(high > low, high - low, 1)


def input_norms(weights: jax.Array) -> jax.Array:
    """The size of each input's weights [inputs, outputs]. Their sum, as a penalty, drops whole
    inputs (the group lasso)."""
    return jnp.sqrt(jnp.square(weights).sum(-1) + 1e-12)
