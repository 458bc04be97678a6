"""A Q-network as a `Policy`."""

from dataclasses import dataclass
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from vemodels.errors import check_count
from vemodels.interfaces import Policy, static
from vemodels.planners.dqn.q_learning import q_values
from vemodels.records.spaces import Spaces
from vemodels.storage.archive import Contents, Format


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QPolicy(Policy):
    """The action that the network values most, held for `hold` steps as it was in training.

    The carry is the steps for which the last action has been held, and that action.
    """

    params: hk.Params
    hold: int = static(default=1)

    def init(self) -> tuple[jax.Array, jax.Array]:
        return jnp.int32(0), jnp.int32(0)

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        age, last = carry
        best = q_values(self.params, observation).argmax().astype(last.dtype)
        action = jnp.where(age == 0, best, last)
        return ((age + 1) % self.hold, action), action


def _pack(policy: QPolicy) -> Contents:
    header = {"spaces": policy.spaces._asdict(), "hold": policy.hold}
    return Contents(header, {"weights": policy.params})


def _unpack(stored: Contents) -> QPolicy:
    header = stored.header
    hold = 1 if header["version"] == 1 else check_count("hold", header["hold"])
    return QPolicy(spaces=Spaces(**header["spaces"]), params=stored.nested("weights"), hold=hold)


FORMAT = Format(QPolicy, 2, _pack, _unpack)
