"""The factors P_a = D_a K_a, as JAX arrays for training.

Axes: A actions, S states, k latent states (the rank), N functions of the state, B a batch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class Factors(NamedTuple):
    """A low-rank model as a loss sees it. Both arrays keep S last, where loops vectorise best.

    Attributes:
        to_latent: Dᵀ, [A, k, S], which sums to 1 over k.
        from_latent: K, [A, k, S], which sums to 1 over S.
    """

    to_latent: jax.Array
    from_latent: jax.Array

    def expect(self, values: ArrayLike) -> jax.Array:
        """P̃ V = D (K V): [S, N] to [A, S, N]."""
        return jnp.einsum("akn,aks->ans", self.from_latent @ values, self.to_latent).mT

    def probability(
        self, actions: ArrayLike, states: ArrayLike, next_states: ArrayLike
    ) -> jax.Array:
        """P̃(s′ | s, a) for a batch of indices, [B]."""
        leaving = self.to_latent[actions, :, states]
        return (leaving * self.from_latent[actions, :, next_states]).sum(-1)
