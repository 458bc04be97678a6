"""The compiled steps of memory learning. Only shapes and a `MemoryLoss` cause a compilation."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from vemodels.gvd import chains, discrepancies, values
from vemodels.gvd.chains import Process
from vemodels.gvd.options import Norm

CHUNK = 200
"""The most steps that one compiled call takes."""


class MemoryLoss(NamedTuple):
    """The discrepancy that memory learning minimises, as a function of the memory's logits."""

    general: bool
    """GVD of one-hot z and the reward if true; LD if false, which ignores `discounts`."""
    norm: Norm
    squared: bool

    def __call__(
        self, logits: Array, process: Process, policy: Array, discounts: Array, reward_scale: Array
    ) -> Array:
        chain = chains.induce(process, policy, jax.nn.softmax(logits))
        cumulant = values.reward_cumulant(chain, reward_scale)
        if self.general:
            cumulant = values.join(values.feature_cumulant(chain), cumulant)
        discounts = discounts if self.general else process.discount
        size = discrepancies.discrepancy(chain, cumulant, discounts, norm=self.norm)
        return size**2 if self.squared else size


class Adam(NamedTuple):
    """The optimiser's settings, which are traced."""

    rate: float
    beta2: float


class DescentState(NamedTuple):
    """The logits that are being optimised, with Adam's moments."""

    logits: Any
    """An array, or those of a policy and a memory as a pair."""
    moments: optax.OptState


@jax.jit
def begin(logits: Any) -> DescentState:
    return DescentState(logits, optax.scale_by_adam().init(logits))


@partial(jax.jit, static_argnames="loss")
def memory_steps(
    loss: MemoryLoss,
    state: DescentState,
    count: int,
    adam: Adam,
    process: Process,
    policy: Array,
    discounts: Array,
    reward_scale: Array,
) -> DescentState:
    """`count` steps down `loss`. Step i uses `discounts[i]`, of shape [N, O]."""

    def discrepancy(logits: Array, step: Array) -> Array:
        return loss(logits, process, policy, discounts[step], reward_scale)

    return _descend(discrepancy, state, count, adam)


@jax.jit
def policy_steps(
    adam: Adam, process: Process, memory: Array, state: DescentState, count: int
) -> DescentState:
    """`count` steps up the return, in the logits of a policy [Z, A]."""

    def loss(logits: Array, _: Array) -> Array:
        return -chains.start_value(process, jax.nn.softmax(logits), memory)

    return _descend(loss, state, count, adam)


@jax.jit
def joint_steps(adam: Adam, process: Process, state: DescentState, count: int) -> DescentState:
    """`count` steps up the return, in the logits of a policy and a memory together."""

    def loss(logits: tuple[Array, Array], _: Array) -> Array:
        return -chains.start_value(process, *map(jax.nn.softmax, logits))

    return _descend(loss, state, count, adam)


@partial(jax.jit, static_argnames="loss")
def rank_policies(
    loss: MemoryLoss, process: Process, candidates: Array, logits: Array, reward_scale: Array
) -> Array:
    """`loss` at the constant discount γ, under each of the memoryless policies [N, O, A]."""

    def size(policy: Array) -> Array:
        copied = jnp.repeat(policy, logits.shape[-1], axis=0)
        return loss(logits, process, copied, process.discount, reward_scale)

    return jax.lax.map(size, candidates)


def _descend(
    loss: Callable[[Any, Array], Array], state: DescentState, count: int, adam: Adam
) -> DescentState:
    def step(index: Array, state: DescentState) -> DescentState:
        gradient = jax.grad(loss)(state.logits, index)
        direction, moments = optax.scale_by_adam(b2=adam.beta2).update(gradient, state.moments)
        return DescentState(optax.tree.add_scale(state.logits, -adam.rate, direction), moments)

    return jax.lax.fori_loop(0, count, step, state)
