"""The GRU of Cho et al. (2014), one step at a time for acting and whole for replay.

    r, z = σ(x_rz + (h W)_rz)      n = tanh(x_n + r (h W)_n)      h ← n + z (h − n)

The `inputs` x, [..., 3H], are already projected, and W is [H, 3H].
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class _GRUStep(NamedTuple):
    """A new state, and the intermediate values that its derivatives need."""

    state: Array
    gates: Array  # r and z, [..., 2H]
    new: Array  # n
    recalled: Array  # (h W)_n


_Saved = tuple[Array, Array, Array, _GRUStep]


def step(weights: Array, hidden: Array, inputs: Array) -> Array:
    return _step(weights, hidden, inputs).state


def forget(memory: Array, ended: Array) -> Array:
    """Blank the rows of `memory` [..., C, H] whose episode has just `ended` [..., C]."""
    return jnp.where(ended[..., None], 0, memory)


@jax.custom_vjp
def replay(weights: Array, hidden: Array, inputs: Array, ended: Array) -> Array:
    """The state after each of `inputs` [T, C, 3H], from `hidden`: `step`, then `forget`."""
    return _forward(weights, hidden, inputs, ended)[0]


def _step(weights: Array, hidden: Array, inputs: Array) -> _GRUStep:
    size, mixed = len(weights), hidden @ weights
    gates = 0.5 + 0.5 * jnp.tanh(0.5 * (inputs[..., :-size] + mixed[..., :-size]))
    recalled = mixed[..., -size:]
    new = jnp.tanh(inputs[..., -size:] + gates[..., :size] * recalled)
    return _GRUStep(new + gates[..., size:] * (hidden - new), gates, new, recalled)


def _forward(weights: Array, hidden: Array, inputs: Array, ended: Array) -> tuple[Array, _Saved]:
    def advance(before: Array, now: tuple[Array, Array]) -> tuple[Array, _GRUStep]:
        after = _step(weights, before, now[0])
        return forget(after.state, now[1]), after

    steps = jax.lax.scan(advance, hidden, (inputs, ended))[1]
    return steps.state, (weights, hidden, ended, steps)


def _backward(saved: _Saved, d_states: Array) -> tuple[Array, Array, Array, None]:
    """Autodiff would add a small product to the gradient of W at every step, and store twice as
    much. One large product after the loop is much faster."""
    weights, hidden, ended, steps = saved
    size, transposed = len(weights), weights.T

    def retreat(
        d_later: Array, now: tuple[Array, Array, _GRUStep]
    ) -> tuple[Array, tuple[Array, Array]]:
        d_state, ended, (state, gates, new, recalled) = now
        d_state += forget(d_later, ended)
        reset, keep = gates[..., :size], gates[..., size:]
        d_new = d_state * (1 - keep) * (1 - new * new)
        d_reset = d_new * recalled * reset * (1 - reset)
        d_keep = d_state * (1 - keep) * (state - new)
        d_mixed = jnp.concatenate([d_reset, d_keep, d_new * reset], -1)
        return d_state * keep + d_mixed @ transposed, (d_mixed, d_new)

    given = d_states, ended, steps
    d_hidden, gradients = jax.lax.scan(retreat, jnp.zeros_like(hidden), given, reverse=True)
    d_mixed, d_new = gradients
    before = jnp.concatenate([hidden[None], forget(steps.state, ended)[:-1]])
    d_weights = before.reshape(-1, size).T @ d_mixed.reshape(-1, 3 * size)
    return d_weights, d_hidden, d_mixed.at[..., -size:].set(d_new), None


replay.defvjp(_forward, _backward)
