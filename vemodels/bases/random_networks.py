"""Freshly initialised value networks, as the basis of a value-equivalence loss."""

from dataclasses import KW_ONLY, dataclass

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from vemodels.errors import check_count, check_positive


@jax.tree_util.register_static
@dataclass(frozen=True)
class RandomNetworks:
    """N networks v(s) = wᵀ tanh(W s), drawn anew from every key.

    Weights are normal with σ = 1/√fan-in, truncated at 2σ, and there are no biases.

    After Grimm et al. (2020), https://arxiv.org/abs/2011.03506.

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
        networks = hk.transform(self._values)
        return networks.apply(networks.init(key, states), None, states)

    def _values(self, states: jax.Array) -> jax.Array:
        size = states.shape[-1]
        # One draw for both layers: this runs at every update, where each draw has a fixed cost.
        weights = hk.get_parameter(
            "weights",
            (self.count, size + 1, self.width),
            states.dtype,
            hk.initializers.TruncatedNormal(),
        )
        inner, outer = weights[:, :-1] * (self.scale / size**0.5), weights[:, -1] / self.width**0.5
        # Side by side, the networks are one wide network whose second layer is block diagonal.
        first = inner.swapaxes(0, 1).reshape(size, -1)
        second = outer.reshape(-1, 1) * np.eye(self.count, dtype=bool).repeat(self.width, 0)
        return jnp.tanh(states @ first) @ second
