"""A Q-network as a `Policy`, and as a NumPy function."""

from dataclasses import dataclass
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling
from vemodels.data.spaces import Spaces
from vemodels.errors import check_count
from vemodels.interfaces import Policy, World, static
from vemodels.planners.dqn.q_learning import q_in_numpy, q_values
from vemodels.storage import archive
from vemodels.storage.archive import Contents, Format

_encode = compiling.jit(lambda encoder, observations: encoder.encode(observations))


class GreedyPolicy:
    """The action with the highest Q-value, computed in NumPy. Actions count from 0.

    If the network learned from a model with an encoder, it sees that `encoder`'s states.
    """

    def __init__(self, params: hk.Params, encoder: World | None = None) -> None:
        self.params = jax.tree.map(np.array, params)
        self.encoder = encoder if encoder and encoder.has("encode") else None

    @property
    def spaces(self) -> Spaces:
        sizes = len(self.params["hidden"]["w"]), len(self.params["output"]["b"])
        return self.encoder.spaces if self.encoder else Spaces(*sizes, vectors=True)

    def q_values(self, observations: ArrayLike) -> np.ndarray:
        """Q(s, ·): [..., D] → [..., A]."""
        shape = *np.shape(observations)[:-1], self.spaces.observations
        return self.unchecked_q_values(
            arrays.finite("observations", observations, shape, np.float32)
        )

    def unchecked_q_values(self, observations: np.ndarray) -> np.ndarray:
        if self.encoder:
            with compiling.float32():
                states = _encode(self.encoder, observations.reshape(-1, observations.shape[-1]))
            observations = np.asarray(states).reshape(*observations.shape[:-1], -1)
        return q_in_numpy(self.params, observations)

    def __call__(self, observations: ArrayLike) -> np.ndarray:
        """The greedy action for each observation: [..., D] → [...]."""
        return self.q_values(observations).argmax(-1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QPolicy(Policy):
    """The action with the highest Q-value, held for `hold` steps as it was in training.

    The carry is the number of steps for which the last action has been held, and that action.

    Attributes:
        encoder: the model whose states the network sees, if it does not see observations.
    """

    params: hk.Params
    hold: int = static(default=1)
    encoder: World | None = None

    @property
    def sees_images(self) -> bool:  # type: ignore[override]
        return self.encoder is not None

    def init(self) -> tuple[jax.Array, jax.Array]:
        return jnp.int32(0), jnp.int32(0)

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        age, last = carry
        if self.encoder:
            observation = self.encoder.encode(jax.tree.map(lambda x: x[None], observation))[0]
        best = q_values(self.params, observation).argmax().astype(last.dtype)
        action = jnp.where(age == 0, best, last)
        return ((age + 1) % self.hold, action), action


def _pack(policy: QPolicy) -> Contents:
    header = {"spaces": policy.spaces._asdict(), "hold": policy.hold}
    described, encoder = archive.nest(policy.encoder, "encoder") if policy.encoder else ({}, {})
    return Contents(header | described, {"weights": policy.params} | encoder)


def _unpack(stored: Contents) -> QPolicy:
    header = stored.header
    hold = 1 if header["version"] == 1 else check_count("hold", header["hold"])
    encoder = archive.unnest(stored, "encoder") if "encoder" in header else None
    spaces = Spaces(**header["spaces"])
    return QPolicy(spaces=spaces, params=stored.nested("weights"), hold=hold, encoder=encoder)


FORMAT = Format(QPolicy, 3, _pack, _unpack)
