"""The network of a `NeuralModel`, each of whose weight matrices is a product D K."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from vemodels.records.spaces import Spaces
from vemodels.training.networks import action_inputs

_LOG_VARIANCES = -12, 6  # Their soft bounds, in the units of the outputs.


class Units(NamedTuple):
    """The origin and unit of the states [D], and of the network's outputs [D] or [D + 1]."""

    state_origin: jax.Array
    state_unit: jax.Array
    output_origin: jax.Array
    output_unit: jax.Array

    def standard(self, states: jax.Array) -> jax.Array:
        return (states - self.state_origin) / self.state_unit


class Outputs(NamedTuple):
    """The mean next states [B, D]. With `joint_reward` the rewards [B], and in a `stochastic`
    network the next states' log-variances [B, D], in the units of its outputs."""

    next_states: jax.Array
    rewards: jax.Array | None
    log_variances: jax.Array | None


@dataclass(frozen=True)
class FactoredNetwork:
    """The settings that shape the compiled code. Equal networks share it.

    A `stochastic` one reads variances off its last hidden layer, outside the rank limit.
    """

    rank: int | Literal["full"]
    width: int
    depth: int
    predict_change: bool
    joint_reward: bool
    spaces: Spaces
    stochastic: bool = False

    @property
    def sizes(self) -> tuple[int, int]:
        """The weights, and the activations of one row."""
        size = self.spaces.observations
        widths = np.array([size + self.spaces.actions, *[self.width] * self.depth, size], object)
        ins, outs, rank = widths[:-1], widths[1:], 0 if self.rank == "full" else self.rank
        weights = (rank * (ins + outs) + ins * outs).sum() + self.stochastic * self.width * size
        return weights, widths.sum() + rank * len(outs)

    def init(self, key: jax.Array, states: jax.Array, actions: jax.Array) -> hk.Params:
        return hk.transform(self._layers).init(key, states, actions)

    def __call__(
        self, params: hk.Params, units: Units, states: jax.Array, actions: jax.Array
    ) -> Outputs:
        layers = hk.transform(self._layers).apply
        outputs, log_variances = layers(params, None, units.standard(states), actions)
        outputs = units.output_origin + units.output_unit * outputs
        next_states = outputs[:, : states.shape[-1]] + (states if self.predict_change else 0)
        return Outputs(next_states, outputs[:, -1] if self.joint_reward else None, log_variances)

    def as_outputs(self, units: Units, states: jax.Array, next_states: jax.Array) -> jax.Array:
        """The outputs [B, D] that stand for these next states."""
        size, change = states.shape[-1], next_states - (states if self.predict_change else 0)
        return (change - units.output_origin[:size]) / units.output_unit[:size]

    def multiplied_out(self, params: hk.Params) -> hk.Params:
        """The weights of the same function at full rank, which has one shape for every rank."""
        if self.rank == "full":
            return params
        names = [f"layer{index}" for index in range(self.depth + 1)]
        whole = dict(params)
        for name in names:
            # In float64 and rounded once, so that no processor's order of summing shows.
            K, D = whole.pop(f"{name}_K"), params[f"{name}_D"]
            product = np.matmul(K["w"], D["w"], dtype=np.float64).astype(np.float32)
            whole[f"{name}_D"] = {"w": product, "b": D["b"]}
        return whole

    def _layers(self, states: jax.Array, actions: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        x = jnp.concatenate([states, action_inputs(self.spaces, actions)], -1)
        for index in range(self.depth):
            x = jnp.tanh(self._affine(x, self.width, f"layer{index}"))
        outputs = self._affine(x, states.shape[-1] + self.joint_reward, f"layer{self.depth}")
        if not self.stochastic:
            return outputs, None
        low, high = _LOG_VARIANCES
        middle = hk.Linear(states.shape[-1], w_init=jnp.zeros, name="variance")(x)
        # This is far cheaper than a softplus at each bound.
        reach = jnp.where(middle < 0, -low, high)
        return outputs, middle / jnp.sqrt(1 + jnp.square(middle / reach))

    def _affine(self, x: jax.Array, size: int, name: str) -> jax.Array:
        if self.rank != "full":
            x = hk.Linear(self.rank, with_bias=False, name=f"{name}_K")(x)
        return hk.Linear(size, name=f"{name}_D")(x)
