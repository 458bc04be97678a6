"""The general value discrepancy from samples: pure functions to add to any agent.

Two heads predict the discounted sum of the same cumulants. Each regresses on its own λ-return, and
the difference that remains between them measures what the agent's memory misses. `gvd_losses` is
the whole method, and the other functions are its parts.

Axes: T steps, B trajectories, N heads, K cumulants, D observation coordinates.
"""

import jax
import jax.numpy as jnp
from jax import Array

from vemodels.errors import InputError
from vemodels.gvd.settings import DISCOUNT_RANGE
from vemodels.returns import lambda_returns as lambda_returns  # It gives these losses' targets.


def gvd_losses(
    predictions: Array,
    cumulants: Array,
    discounts: Array,
    mask: Array,
    lambdas: tuple[float, float] = (0.9, 0.5),
) -> tuple[Array, Array]:
    """`successor_loss` and `discrepancy_loss` for a recurrent agent, as means over the real steps.

    After Koepernik et al. (2025), https://openreview.net/forum?id=IrpcqYhREq.

    Args:
        predictions: the two heads' predictions before each step and after the last,
            [T + 1, B, 2, K].
        cumulants: what each step pays, [T, B, K]. With rewards, this is the λ-discrepancy.
        discounts: each step's discount, [T, B]. Give 0 where the episode terminated.
        mask: 1 for a real step and 0 for any other, [T, B]. The step before a 0 bootstraps from
            the prediction there, so a truncated episode must be followed by one masked step.
        lambdas: each head's λ.
    """
    steps, copies, features = cumulants.shape if jnp.ndim(cumulants) == 3 else (0, 0, 0)
    shapes = [list(jnp.shape(each)) for each in (predictions, cumulants, discounts, mask)]
    if shapes[0] != [steps + 1, copies, 2, features] or shapes[2:] != [[steps, copies]] * 2:
        raise InputError(
            "predictions, cumulants, discounts and mask must have the shapes [T + 1, B, 2, K], "
            f"[T, B, K], [T, B] and [T, B], not {shapes}."
        )
    # Padding may hold anything, and a product with 0 would keep a NaN.
    is_real = jnp.asarray(mask, bool)
    real = is_real[..., None, None]
    discounts = jnp.where(is_real, discounts, 0)
    values, cumulants = jnp.where(real, predictions[:-1], 0), jnp.where(real[..., 0], cumulants, 0)
    following = jnp.where(discounts[..., None, None] > 0, predictions[1:], 0)
    traces = jnp.roll(is_real, -1, 0)[..., None] * jnp.asarray(lambdas)
    over_heads = jax.vmap(jax.vmap(lambda_returns, 1, 1), (None, None, 2, 2), 2)
    returns = over_heads(cumulants, discounts, following, traces)
    weight = is_real.size / jnp.maximum(is_real.sum(), 1)
    return weight * successor_loss(values, returns), weight * discrepancy_loss(values)


def successor_loss(values: Array, returns: Array) -> Array:
    """The paper's equation 8: the mean over steps of Σ_heads ‖v − G‖².

    Each head's `values` v and its `lambda_returns` G are both [T, N, K]. No gradient flows into G.
    """
    return jnp.square(values - jax.lax.stop_gradient(returns)).sum((-2, -1)).mean()


def discrepancy_loss(values: Array) -> Array:
    """The paper's equation 9: the mean over steps of ‖v₀ − v₁‖², for two heads' values [T, 2, K].

    Gradients flow into both heads, and so into the memory beneath them.
    """
    first, second = jnp.unstack(values, axis=-2)
    return jnp.square(first - second).sum(-1).mean()


def sparse_projection(key: Array, inputs: int, features: int) -> Array:
    """Achlioptas's random matrix [D, K], from D `inputs` to K `features`.

    Its entries are ±√(3/K) with probability 1/6 each, and otherwise 0. That keeps squared lengths
    on average, where the paper's equation 17, which has D for K, does not. The cumulants of a step
    are `(next_observation − observation) @ projection`.
    """
    die = jax.random.randint(key, (inputs, features), 0, 6)
    return (3 / features) ** 0.5 * ((die == 0).astype(float) - (die == 1))


def observation_discounts(
    observations: Array, direction: Array, discount_range: tuple[float, float] = DISCOUNT_RANGE
) -> Array:
    """A discount g(o), [T], from the projection of each observation [T, D] on a `direction` [D].

    Draw the direction once for a run. If it is standard normal, every nonzero observation's
    discount is uniform in the range, and those of one-hot observations are independent, as in the
    closed form.
    """
    low, high = discount_range
    lengths = jnp.linalg.norm(observations, axis=-1)
    normal = observations @ direction / jnp.where(lengths > 0, lengths, 1)
    return low + (high - low) * jax.scipy.special.ndtr(normal)
