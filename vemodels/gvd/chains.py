"""The Markov chain that a policy and a memory induce in a POMDP.

Axes, here and in `values` and `discrepancies`: A actions, S states, O observations, M memory
states and K cumulants. X = S·M counts the pairs x = (s, m), which are Markov, and Z = O·M the
pairs z = (o, m), which the agent sees. A policy is π [Z, A] and a memory is μ [A, O, M, M].

The functions are pure and differentiable, check nothing, and compute in their inputs' dtype.
Batch them with `jax.lax.map`: under `vmap`, batched linear solves can deadlock on the CPU.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve
from jax.typing import ArrayLike

from vemodels.records.pomdp import POMDP


class Process(NamedTuple):
    """The arrays of a POMDP, as a pytree."""

    transitions: Array
    """The transition probabilities T, [A, S, S], with zero rows in terminal states."""
    emissions: Array
    """The observation probabilities Φ, [S, O]."""
    rewards: Array
    """The expected reward, [A, S]."""
    start: Array
    """The start distribution p₀, [S]."""
    discount: Array
    """The discount factor γ, a scalar."""

    @classmethod
    def of(cls, pomdp: POMDP, dtype: jax.typing.DTypeLike = float) -> Process:
        """Convert a POMDP. The default dtype is float64 in `jax.enable_x64()`, else float32."""
        fields = pomdp.transitions, pomdp.emissions, pomdp.expected_rewards, pomdp.start
        return cls(*(jnp.asarray(field, dtype) for field in (*fields, pomdp.discount)))


class Chain(NamedTuple):
    """A process under a policy and a memory, and what the agent can infer in it."""

    process: Process
    policy: Array
    """π, [O, M, A]."""
    memory: Array
    """μ, [A, O, M, M]."""
    occupancy: Array
    """n(z) = Σ_t βᵗ P(z_t = z), [Z]. It is exactly 0 where z cannot occur."""
    beliefs: Array
    """W(s | z), [O, M, S]. It is 0 where z cannot occur."""


def induce(
    process: Process, policy: Array, memory: Array, *, occupancy_discount: float | None = None
) -> Chain:
    """The Markov chain over (state, memory) under a policy, which the other functions take.

    It solves for the visits d, and from them for the occupancy n and the beliefs W:

        d = (I − K_βᵀ)⁻¹ (p₀ ⊗ e₀)    n(z) = Σ_s d(s, m) Φ(s, o)    W(s|z) = d(s, m) Φ(s, o) / n(z)

    Args:
        process: the task's arrays.
        policy: the action probabilities, [Z, A].
        memory: the updates μ, [A, O, M, M].
        occupancy_discount: β, a static number, or γ by default. β = 1 needs episodes that end.
    """
    _, observations, states, _ = memory.shape
    policy = policy.reshape(observations, states, -1)
    start = first_pair(process, states)
    beta = process.discount if occupancy_discount is None else occupancy_discount
    steps = kernel(process, policy, memory, beta)
    if occupancy_discount == 1:
        # A loop that is never entered would still make the undiscounted system singular.
        steps = steps * reachable(steps, start > 0)[:, None]
    visits = resolve(steps, start, transpose=True).reshape(-1, states)
    joint = process.emissions.T[:, None, :] * visits.T
    total = joint.sum(-1, keepdims=True)
    # Below this floor the 1/n² in the gradient of W would overflow.
    occurs = total > jnp.finfo(total.dtype).tiny ** (1 / 3)
    beliefs = jnp.where(occurs, joint / jnp.where(occurs, total, 1), 0)
    return Chain(process, policy, memory, (total * occurs).ravel(), beliefs)


def start_value(process: Process, policy: Array, memory: Array) -> Array:
    """The expected discounted return from the start, (p₀ ⊗ e₀)ᵀ (I − K_γ)⁻¹ r, as a scalar.

    It is differentiable in the policy and the memory.

    Args:
        process: the task's arrays.
        policy: the action probabilities, [Z, A].
        memory: the updates μ, [A, O, M, M].
    """
    _, observations, states, _ = memory.shape
    policy = policy.reshape(observations, states, -1)
    steps = kernel(process, policy, memory, process.discount)
    return first_pair(process, states) @ resolve(steps, pair_rewards(process, policy))


def kernel(process: Process, policy: Array, memory: Array, discounts: ArrayLike) -> Array:
    """K_g[x, x′] = Σ_{o,a} Φ(s, o) g(o) π(a|z) T(a, s, s′) μ(a, o, m, m′), [X, X].

    The policy is [O, M, A], and g is [O] or a scalar.
    """
    moves = policy.transpose(2, 0, 1)[..., None] * memory
    by_state = jnp.einsum("so,aomn->samn", process.emissions * discounts, moves)
    steps = jnp.einsum("samn,ast->smtn", by_state, process.transitions)
    return steps.reshape(steps.shape[0] * steps.shape[1], -1)


def successors(chain: Chain) -> Array:
    """B_a[z, x′] = Σ_s W(s|z) T(a, s, s′) μ(a, o, m, m′), [A, Z, X]."""
    next_states = jnp.einsum("oms,ast->aomt", chain.beliefs, chain.process.transitions)
    pairs = next_states[..., None] * chain.memory[..., None, :]
    return pairs.reshape(len(pairs), len(chain.occupancy), -1)


def mean_successors(chain: Chain) -> Array:
    """B = Σ_a π(a|z) B_a, [Z, X], without building each B_a."""
    next_states = jnp.einsum("oms,ast->omat", chain.beliefs, chain.process.transitions)
    pairs = jnp.einsum("omat,oma,aomn->omtn", next_states, chain.policy, chain.memory)
    return pairs.reshape(len(chain.occupancy), -1)


def observe(process: Process, by_observation: Array) -> Array:
    """E f with E = Φ ⊗ I: the mean given x of a function of z. [Z, K] to [X, K]."""
    grouped = by_observation.reshape(process.emissions.shape[1], -1)
    return (process.emissions @ grouped).reshape(-1, by_observation.shape[-1])


def emit(process: Process, pairs: Array) -> Array:
    """p E: the distribution over z that one over x gives. [..., X] to [..., Z]."""
    grouped = pairs.reshape(*pairs.shape[:-1], len(process.emissions), -1)
    return jnp.einsum("...sm,so->...om", grouped, process.emissions).reshape(*pairs.shape[:-1], -1)


def pair_rewards(process: Process, policy: Array) -> Array:
    """The mean reward given x, [X], for a policy [O, M, A]."""
    return jnp.einsum("so,oma,as->sm", process.emissions, policy, process.rewards).ravel()


def first_pair(process: Process, memory_states: int) -> Array:
    """p₀ ⊗ e₀, [X]."""
    return jnp.pad(process.start[:, None], ((0, 0), (0, memory_states - 1))).ravel()


def reachable(steps: Array, sources: Array) -> Array:
    """Which nodes a path along positive entries of `steps` [N, N] reaches from `sources` [N]."""
    edges = steps > 0
    return jax.lax.fori_loop(
        0, len(edges), lambda _, seen: seen | (seen[:, None] & edges).any(0), sources
    )


def resolve(steps: Array, sources: Array, *, transpose: bool = False) -> Array:
    """(I − K)⁻¹ b, or (I − Kᵀ)⁻¹ b, for a substochastic K.

    Either way it factorises I − Kᵀ, whose diagonal dominates its columns. Elimination then swaps
    no rows and cancels nothing off the diagonal, so what cannot be reached gets exactly 0.
    """
    dtype = jnp.result_type(steps, sources)
    system = jnp.eye(len(steps), dtype=dtype) - steps
    factors = lu_factor(jax.lax.stop_gradient(system.T))
    return jax.lax.custom_linear_solve(
        lambda x: (system.T if transpose else system) @ x,
        sources.astype(dtype),
        solve=lambda _, b: lu_solve(factors, b, trans=int(not transpose)),
        transpose_solve=lambda _, b: lu_solve(factors, b, trans=int(transpose)),
    )
