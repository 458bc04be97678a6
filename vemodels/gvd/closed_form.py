"""The chain that an agent induces in a POMDP, its general values, and their discrepancies.

A general value function is a fixed point of TD(λ) on what the agent sees. A discrepancy is the
distance between two of them, which is 0 if what it sees is Markov.

Axes: A actions, S states, O observations, M memory states and K cumulants. X = S·M counts the pairs
x = (s, m), which are Markov, and Z = O·M the pairs z = (o, m), which the agent sees. A policy is
π [Z, A] and a memory is μ [A, O, M, M].

The functions are pure and differentiable, check nothing, and compute in their inputs' dtype.
Batch them with `jax.lax.map`: under `vmap`, batched linear solves can deadlock on the CPU.
"""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve
from jax.typing import ArrayLike

from vemodels.gvd.settings import Norm, Weighting
from vemodels.tabular.pomdp import POMDP

DEFAULT_NORM = Norm()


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
    def of(cls, pomdp: POMDP, dtype: jax.typing.DTypeLike = float) -> Self:
        """Convert a POMDP. The default dtype is float64 in `jax.enable_x64()`, else float32."""
        fields = pomdp.transitions, pomdp.emissions, pomdp.expected_rewards, pomdp.start
        return cls(*(jnp.asarray(field, dtype) for field in (*fields, pomdp.discount)))


class Chain(NamedTuple):
    """A process under a policy and a memory, and what the agent can infer in it."""

    process: Process
    policy: Array  # π, [O, M, A].
    memory: Array  # μ, [A, O, M, M].
    occupancy: Array  # n(z) = Σ_t βᵗ P(z_t = z), [Z]. It is exactly 0 where z cannot occur.
    beliefs: Array  # W(s | z), [O, M, S]. It is 0 where z cannot occur.


def induce(
    process: Process, policy: Array, memory: Array, *, occupancy_discount: float | None = None
) -> Chain:
    """The Markov chain over (state, memory) under a policy, which the other functions take.

    It solves for the visits d, and from them for the occupancy n and the beliefs W:

        d = (I − K_βᵀ)⁻¹ (p₀ ⊗ e₀)    n(z) = Σ_s d(s, m) Φ(s, o)    W(s|z) = d(s, m) Φ(s, o) / n(z)

    The policy π is [Z, A], and the memory's updates μ are [A, O, M, M]. The `occupancy_discount` β
    is a static number, or γ by default. β = 1 needs episodes that end.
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

    It is differentiable in the policy π [Z, A] and in the memory's updates μ [A, O, M, M].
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


def observe(process: Process, by_observation: Array) -> Array:
    """E f with E = Φ ⊗ I: the mean given x of a function of z. [Z, K] to [X, K]."""
    grouped = by_observation.reshape(process.emissions.shape[1], -1)
    return (process.emissions @ grouped).reshape(-1, by_observation.shape[-1])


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


class Cumulant(NamedTuple):
    """The means of the K signals whose discounted sums are predicted."""

    given_state: Array  # c_x, [X, K].
    given_observation: Array  # c_z, [Z, K].
    given_action: Array  # The mean given a and z, [A, Z, K].


def reward_cumulant(chain: Chain, scale: ArrayLike = 1.0) -> Cumulant:
    """The reward times `scale`, as a cumulant with K = 1 for `general_values` and `discrepancy`.

    `chain` comes from `induce`. The agent need not observe the reward.
    """
    by_action = jnp.einsum("oms,as->oma", chain.beliefs, chain.process.rewards) * scale
    return Cumulant(
        pair_rewards(chain.process, chain.policy)[:, None] * scale,
        (chain.policy * by_action).sum(-1).reshape(-1, 1),
        by_action.reshape(-1, by_action.shape[-1]).T[..., None],
    )


def feature_cumulant(chain: Chain, features: Array | None = None) -> Cumulant:
    """Features f(z), [Z, K], as a cumulant for `general_values` and `discrepancy`.

    `chain` comes from `induce`. The default is one-hot, which gives the successor representation.
    """
    if features is None:
        features = jnp.eye(len(chain.occupancy), dtype=chain.occupancy.dtype)
    seen = features * (chain.occupancy > 0)[:, None]
    by_action = jnp.broadcast_to(seen, (len(chain.memory), *seen.shape))
    return Cumulant(observe(chain.process, features), seen, by_action)


def general_values(
    chain: Chain, cumulant: Cumulant, discounts: ArrayLike, lambda_: float, by_action: bool = False
) -> Array:
    """The fixed point of TD(λ): V_λ = c_z + G B Y, [Z, K], where G = diag g and

        Y = λ (c_x + K_g Y) + (1 − λ) E (c_z + G B Y),
        B = Σ_a π(a|z) B_a,    B_a[z, x′] = Σ_s W(s|z) T(a, s, s′) μ(a, o, m, m′).

    Args:
        chain: the closed loop, from `induce`.
        cumulant: the signal c, from `reward_cumulant` or `feature_cumulant`.
        discounts: g, [O] or a scalar. Step t is weighted by g(o₀) ⋯ g(o_{t−1}).
        lambda_: a static λ. 1 gives the Monte Carlo value, and 0 the value in the effective MDP.
        by_action: give Q_λ(a, ·) = c_{a,z} + G B_a Y, [A, Z, K], instead. It is static too.
    """
    process, policy, memory, _, beliefs = chain
    by_row = jnp.broadcast_to(jnp.reshape(discounts, (-1, 1)), policy.shape[:2]).reshape(-1, 1)
    next_states = jnp.einsum("oms,ast->omat", beliefs, process.transitions)
    mean_pairs = jnp.einsum("omat,oma,aomn->omtn", next_states, policy, memory)
    onward = by_row * mean_pairs.reshape(len(by_row), -1)  # G B, without building each B_a.
    if lambda_ == 0 and not by_action:
        # Y = E V, which leaves a system of size Z in the matrix G B E.
        by_state = onward.reshape(len(onward), len(process.emissions), -1)
        steps = jnp.einsum("zsm,so->zom", by_state, process.emissions).reshape(len(onward), -1)
        return resolve(steps, cumulant.given_observation)

    steps, signal = kernel(process, policy, memory, discounts), cumulant.given_state
    if lambda_ != 1:
        steps = lambda_ * steps + (1 - lambda_) * observe(process, onward)
        signal = lambda_ * signal + (1 - lambda_) * observe(process, cumulant.given_observation)
    future = resolve(steps, signal)
    if not by_action:
        return cumulant.given_observation + onward @ future
    by_choice = jnp.einsum("oms,ast->aomt", beliefs, process.transitions)
    pairs = by_choice[..., None] * memory[..., None, :]
    return cumulant.given_action + by_row * pairs.reshape(len(pairs), *onward.shape) @ future


def lambda_discrepancy(chain: Chain, *, norm: Norm = DEFAULT_NORM) -> Array:
    """The λ-discrepancy (LD): the `discrepancy` with the reward as cumulant and γ as discount.

    After Allen et al. (2024), https://arxiv.org/abs/2407.07333.
    """
    return discrepancy(chain, reward_cumulant(chain), chain.process.discount, norm=norm)


def successor_discrepancy(
    chain: Chain, features: Array | None = None, *, norm: Norm = DEFAULT_NORM
) -> Array:
    """The `discrepancy` of the successor features of f(z), [Z, K], at the discount γ (SF-GVD).

    The default features are one-hot, for the successor representation (SR-GVD).
    """
    return discrepancy(chain, feature_cumulant(chain, features), chain.process.discount, norm=norm)


def discrepancy(
    chain: Chain, cumulant: Cumulant, discounts: ArrayLike, *, norm: Norm = DEFAULT_NORM
) -> Array:
    """The general value discrepancy (GVD), √(Σ_z w(z) ‖V_λ₁(z) − V_λ₀(z)‖²), as a scalar.

    Where it is 0, its gradient is 0 and not NaN.

    Args:
        chain: the closed loop, from `induce`.
        cumulant: what is summed over time, from `reward_cumulant` or `feature_cumulant`.
        discounts: a scalar, one discount for each observation [O], or several such vectors [N, O],
            over which the square is averaged.
        norm: which two λ to compare, and how to weigh observations.
    """
    square = contributions(chain, cumulant, discounts, norm=norm).sum()
    return jnp.sqrt(jnp.where(square == 0, 1, square)) * (square != 0)


def contributions(
    chain: Chain, cumulant: Cumulant, discounts: ArrayLike, *, norm: Norm = DEFAULT_NORM
) -> Array:
    """Each z's term in the squared `discrepancy`, [Z]."""

    def squared_gap(g: Array) -> Array:
        solve = partial(general_values, chain, cumulant, g, by_action=norm.action_values)
        first, second = map(solve, norm.lambdas)
        gap = jnp.square(second - first).sum(-1)
        if norm.action_values:
            return jnp.einsum("az,za->z", gap, chain.policy.reshape(-1, len(gap)))
        return gap

    rows = jnp.atleast_2d(discounts)
    # One vector needs no loop, and a loop would hide the work that both λ share with W.
    gap = squared_gap(rows[0]) if len(rows) == 1 else jax.lax.map(squared_gap, rows).mean(0)
    return weights(chain, norm.weighting) * gap


def weights(chain: Chain, weighting: Weighting = "occupancy") -> Array:
    """w(z), [Z], as `Norm.weighting` defines it. It is 0 where z cannot occur."""
    if weighting == "occupancy":
        return chain.occupancy / chain.occupancy.sum()
    if weighting == "sum":
        return (chain.occupancy > 0).astype(chain.occupancy.dtype)
    continues = (chain.beliefs @ chain.process.transitions[0].sum(-1) > 0).ravel()
    return continues.astype(chain.occupancy.dtype) / jnp.maximum(continues.sum(), 1)
