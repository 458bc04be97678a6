"""The distance between two general value functions, which is 0 if z is Markov. Axes: `chains`."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from vemodels.gvd import values
from vemodels.gvd.chains import Chain
from vemodels.gvd.options import Norm, Weighting
from vemodels.gvd.values import Cumulant

DEFAULT_NORM = Norm()


def lambda_discrepancy(chain: Chain, *, norm: Norm = DEFAULT_NORM) -> Array:
    """The λ-discrepancy (LD): the `discrepancy` with the reward as cumulant and γ as discount.

    After Allen et al. (2024), https://arxiv.org/abs/2407.07333.

    Args:
        chain: the closed loop, from `induce`.
        norm: which two λ to compare, and how to weigh observations.
    """
    return discrepancy(chain, values.reward_cumulant(chain), chain.process.discount, norm=norm)


def successor_discrepancy(
    chain: Chain, features: Array | None = None, *, norm: Norm = DEFAULT_NORM
) -> Array:
    """The discrepancy of the successor features (SF-GVD) at the discount γ, as a scalar.

    After Koepernik et al. (2025), https://openreview.net/forum?id=IrpcqYhREq.

    Args:
        chain: the closed loop, from `induce`.
        features: f(z), [Z, K]. The default is one-hot, for the successor representation (SR-GVD).
        norm: which two λ to compare, and how to weigh observations.
    """
    cumulant = values.feature_cumulant(chain, features)
    return discrepancy(chain, cumulant, chain.process.discount, norm=norm)


def discrepancy(
    chain: Chain, cumulant: Cumulant, discounts: ArrayLike, *, norm: Norm = DEFAULT_NORM
) -> Array:
    """The general value discrepancy (GVD), √(Σ_z w(z) ‖V_λ₁(z) − V_λ₀(z)‖²), as a scalar.

    Where it is 0, its gradient is 0 and not NaN.

    After Koepernik et al. (2025), https://openreview.net/forum?id=IrpcqYhREq.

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
        solve = values.general_action_values if norm.action_values else values.general_values
        first, second = (solve(chain, cumulant, g, lambda_) for lambda_ in norm.lambdas)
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
