"""General value functions: the fixed points of TD(λ) on what the agent sees. Axes: `chains`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from vemodels.gvd import chains
from vemodels.gvd.chains import Chain


class Cumulant(NamedTuple):
    """The means of the K signals whose discounted sums are predicted."""

    given_state: Array
    """c_x, [X, K]."""
    given_observation: Array
    """c_z, [Z, K]."""
    given_action: Array
    """The mean given a and z, [A, Z, K]."""


def reward_cumulant(chain: Chain, scale: ArrayLike = 1.0) -> Cumulant:
    """The reward as a cumulant with K = 1, for `general_values` and `discrepancy`.

    Args:
        chain: the closed loop, from `induce`.
        scale: multiplies the reward, which the agent need not observe.
    """
    by_action = jnp.einsum("oms,as->oma", chain.beliefs, chain.process.rewards) * scale
    return Cumulant(
        chains.pair_rewards(chain.process, chain.policy)[:, None] * scale,
        (chain.policy * by_action).sum(-1).reshape(-1, 1),
        by_action.reshape(-1, by_action.shape[-1]).T[..., None],
    )


def feature_cumulant(chain: Chain, features: Array | None = None) -> Cumulant:
    """Features of z as a cumulant, for `general_values` and `discrepancy`.

    Args:
        chain: the closed loop, from `induce`.
        features: f(z), [Z, K]. The default is one-hot, which gives the successor representation.
    """
    if features is None:
        features = jnp.eye(len(chain.occupancy), dtype=chain.occupancy.dtype)
    seen = features * (chain.occupancy > 0)[:, None]
    by_action = jnp.broadcast_to(seen, (len(chain.memory), *seen.shape))
    return Cumulant(chains.observe(chain.process, features), seen, by_action)


def join(*cumulants: Cumulant) -> Cumulant:
    """Several cumulants side by side."""
    return Cumulant(*(jnp.concatenate(means, -1) for means in zip(*cumulants, strict=True)))


def general_values(chain: Chain, cumulant: Cumulant, discounts: ArrayLike, lambda_: float) -> Array:
    """The fixed point of TD(λ): V_λ = c_z + G B Y, [Z, K], where G = diag g and

        Y = λ (c_x + K_g Y) + (1 − λ) E (c_z + G B Y).

    After Koepernik et al. (2025), https://openreview.net/forum?id=IrpcqYhREq.

    Args:
        chain: the closed loop, from `induce`.
        cumulant: the signal c, from `reward_cumulant` or `feature_cumulant`.
        discounts: g, [O] or a scalar. Step t is weighted by g(o₀) ⋯ g(o_{t−1}).
        lambda_: a static λ. 1 gives the Monte Carlo value, and 0 the value in the effective MDP.
    """
    onward = _discount_column(chain, discounts) * chains.mean_successors(chain)
    if lambda_ == 0:
        # Y = E V, which leaves a system of size Z.
        return chains.resolve(chains.emit(chain.process, onward), cumulant.given_observation)
    future = _mean_return(chain, cumulant, discounts, lambda_, onward)
    return cumulant.given_observation + onward @ future


def general_action_values(
    chain: Chain, cumulant: Cumulant, discounts: ArrayLike, lambda_: float
) -> Array:
    """Q_λ(a, ·) = c_{a,z} + G B_a Y, [A, Z, K], with Y as in `general_values`."""
    by_row = _discount_column(chain, discounts)
    onward = by_row * chains.mean_successors(chain)
    future = _mean_return(chain, cumulant, discounts, lambda_, onward)
    return cumulant.given_action + by_row * chains.successors(chain) @ future


def _mean_return(
    chain: Chain, cumulant: Cumulant, discounts: ArrayLike, lambda_: float, onward: Array
) -> Array:
    """Y, the mean λ-return given x, [X, K]. `onward` is G B."""
    steps = chains.kernel(chain.process, chain.policy, chain.memory, discounts)
    signal = cumulant.given_state
    if lambda_ != 1:
        steps = lambda_ * steps + (1 - lambda_) * chains.observe(chain.process, onward)
        bootstrapped = chains.observe(chain.process, cumulant.given_observation)
        signal = lambda_ * signal + (1 - lambda_) * bootstrapped
    return chains.resolve(steps, signal)


def _discount_column(chain: Chain, discounts: ArrayLike) -> Array:
    """g(o) for each z, [Z, 1]."""
    column = jnp.reshape(discounts, (-1, 1))
    return jnp.broadcast_to(column, chain.policy.shape[:2]).reshape(-1, 1)
