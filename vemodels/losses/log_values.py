"""The values of the policy that collected a log, learned by TD from its real next states.

They have no rank limit. `relevance.py` finds from them which coordinates matter.

Axes: K networks, G discounts, N = K · G values, U updates, B transitions, D state coordinates.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from vemodels._support import compiling, footprint, seeds
from vemodels.data.coverage import Coverage
from vemodels.data.transitions import Transitions, check_log
from vemodels.errors import InputError, check_count, warn
from vemodels.nets import BoundedValue, Scale, input_norms, mlp
from vemodels.returns import td_error, td_target
from vemodels.training import Adam, Batch, annealed, train

_SHORTENINGS = np.array([20, 5, 1])  # They divide the horizon: γ = 0.99 also gives 0.8 and 0.95.
UPDATES = 8000
_COUNT = 2  # A single network sometimes drops a coordinate that matters.
_WIDTH, _BATCH, _CHUNK, _SAMPLE = 32, 128, 250, 4096
_RATE, _SMALL_INPUT = 1e-2, 0.1
_SHRINKAGE = 1e-4  # The penalty on each input, which drops those that no value needs.
_network = hk.transform(partial(mlp, sizes=[_WIDTH, _WIDTH, len(_SHORTENINGS)], zero_last=True))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LogValues:
    """N values, each with variance 1 on the log, so that the units of reward do not matter."""

    params: hk.Params
    scales: _ValueScales
    stds: Any

    @classmethod
    def fit(cls, data: Transitions, updates: int, seed: int) -> LogValues:
        """Learn the value functions. They take states in the same units as `data`."""
        check_log(data)
        if not data.spaces.vectors:
            raise InputError("These states are indices. Learned values need vectors.")
        per_row = _COUNT * (data.spaces.observations + 2 * _WIDTH)
        footprint.check_network(_WIDTH * per_row, _SAMPLE * per_row)
        rng, log = seeds.stream(seed, "learned values"), Batch.of(data)
        sample = log.draw(rng, _SAMPLE)
        scales, probabilities = _ValueScales.of(data, rng), _row_probabilities(data)
        rates = annealed(_RATE, check_count("updates", updates))

        def chunk(adam: Adam, steps: range) -> tuple[Adam, hk.Params]:
            rows = rng.choice(len(data), (len(steps), _BATCH), p=probabilities)
            batches = log.take(rows), (1 / (len(data) * probabilities[rows])).astype(np.float32)
            adam = _train(adam, scales, _SHRINKAGE, sample, rates[steps], batches)
            return adam, adam.params

        with compiling.float32():
            adam = _init(seeds.key(seed, "learned values"), sample.states[:1])
            adam, _ = train(chunk, adam, updates, chunk=_CHUNK, name="The value network")
            values = cls(jax.device_get(adam.params), scales, np.float32(1))
            stds = np.asarray(_values(values, sample.states)).std(0)
        if not np.ptp(data.rewards) and not (data.rewards[0] and data.terminated.any()):
            warn("Every state of this log has the same value, so none shows what matters.")
            stds = 0 * stds
        return replace(values, stds=np.where(stds > 0, stds, np.inf))

    def __call__(self, states: jax.Array) -> jax.Array:
        """The values [B, N] of `states` [B, D]."""
        shares = jax.nn.sigmoid(_logits(self.params, self.scales, states))
        return shares.swapaxes(0, 1).reshape(len(states), -1) / self.stds

    def of_the_log(self, states: np.ndarray) -> np.ndarray:
        """The value at the log's own discount, in the units of reward, [B, 1]."""
        with compiling.float32():
            return np.asarray(_mean_values(self, states), float)[:, -1:]


class _ValueScales(NamedTuple):
    """The states' scale. For each discount [G], the value's head, and a typical value's logit."""

    states: Scale
    discounts: Any
    head: BoundedValue
    typical: Any

    @classmethod
    def of(cls, data: Transitions, rng: np.random.Generator) -> _ValueScales:
        discounts = np.maximum(0, 1 - (1 - data.discount) * _SHORTENINGS)
        coverage = Coverage.of(data, 0, rng)
        low, high = np.array([coverage.value_bounds(each) for each in discounts]).T
        share = np.clip((_constant_value(data, discounts) - low) / (high - low), 1e-4, 1 - 1e-4)
        typical = np.log(share / (1 - share))
        discounts, low, high, typical = np.array([discounts, low, high, typical], np.float32)
        return cls(Scale.of(data.states), discounts, BoundedValue(low, high), typical)


def _constant_value(data: Transitions, discounts: Any) -> Any:
    """The fixed point of TD, for a value that cannot see the state."""
    return data.rewards.mean() / (1 - discounts * (1 - data.terminated.mean()))


def _row_probabilities(data: Transitions) -> np.ndarray:
    """A quarter of the draws are prioritised by TD error, since rewards may be very sparse."""
    value = _constant_value(data, data.discount)
    surprises = np.abs(td_error(value, data.rewards, data.discount * ~data.terminated, value))
    surprises += 1e-30
    return 0.75 / len(data) + 0.25 * surprises / surprises.sum()


def _logits(params: hk.Params, scales: _ValueScales, states: jax.Array) -> jax.Array:
    """[K, B, G]. A loop over the networks is faster than their batched products."""
    inputs = scales.states.standard(states)
    each = (jax.tree.map(lambda w, k=k: w[k], params) for k in range(_COUNT))
    return scales.typical + jnp.stack([_network.apply(own, None, inputs) for own in each])


def _targets(params: hk.Params, scales: _ValueScales, batch: Batch) -> jax.Array:
    """r + γ v(s′), as a share of the way between the bounds, [K, B, G]."""
    following = scales.head(_logits(params, scales, batch.next_states))
    discounts = ~batch.terminated[:, None] * scales.discounts
    return scales.head.share(td_target(batch.rewards[:, None], discounts, following))


@jax.jit
def _init(key: jax.Array, row: jax.Array) -> Adam:
    return Adam.of(jax.vmap(_network.init, (0, None))(jax.random.split(key, _COUNT), row))


@compiling.jit_for_long_runs
def _train(
    adam: Adam, scales: _ValueScales, shrinkage: float, sample: Batch, rates: Any, batches: Any
) -> Adam:
    # Each log loss is divided by the variance that there is to explain. One huge reward squeezes
    # the other values together, and the shrinkage would otherwise outweigh them.
    shares = _targets(adam.params, scales, sample)
    stakes = shares.var(1) / (shares.mean(1) * (1 - shares.mean(1)) + 1e-9) + 1e-6
    # A long horizon's values begin nearly flat, and their noise would be blown up.
    stakes = jnp.maximum(stakes, stakes.max(1, keepdims=True) / 10)

    def loss(params: hk.Params, weighted: tuple[Batch, jax.Array]) -> jax.Array:
        batch, weights = weighted
        targets = jax.lax.stop_gradient(_targets(params, scales, batch))
        errors = optax.sigmoid_binary_cross_entropy(_logits(params, scales, batch.states), targets)
        fit = ((weights[:, None] * errors).mean(1) / stakes).mean(1).sum()
        # Unlike the group lasso, a logarithm hardly shrinks the inputs that it keeps.
        return fit + shrinkage * jnp.log1p(input_norms(params["layer0"]["w"]) / _SMALL_INPUT).sum()

    return adam.descend(loss, rates, batches)


@compiling.jit
def _mean_values(networks: LogValues, states: jax.Array) -> jax.Array:
    return networks.scales.head(_logits(networks.params, networks.scales, states)).mean(0)


_values = jax.jit(LogValues.__call__)
