"""A planner's policy, kept to the actions that its log has tried in similar states."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from vemodels.errors import check_type
from vemodels.interfaces import Policy
from vemodels.records.support import Support
from vemodels.storage import saving
from vemodels.storage.archive import Contents, Format


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RestrictedPolicy(Policy):
    """Acts as `inner` does, but replaces an unsupported action with the log's usual one."""

    inner: Any
    support: Support

    def init(self) -> Any:
        return self.inner.init()

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        carry, action = self.inner.act(carry, observation, key)
        return carry, self.support.restrict(jnp.asarray(observation)[None], action[None])[0]


def restricted(policy: Policy, support: Support | None) -> Policy:
    if support is None or support.is_uniform:
        return policy
    return RestrictedPolicy(spaces=policy.spaces, inner=policy, support=support)


def unrestricted(policy: Any) -> Any:
    return policy.inner if isinstance(policy, RestrictedPolicy) else policy


def _pack(policy: RestrictedPolicy) -> Contents:
    header, arrays = saving.nest(policy.inner, "inner")
    return Contents(header, arrays | {"support": policy.support.pack()})


def _unpack(contents: Contents) -> Policy:
    check_type("inner", inner := saving.unnest(contents, "inner"), Policy, "a Policy")
    return restricted(inner, Support.unpack(contents.nested("support"), inner.spaces))


FORMAT = Format(RestrictedPolicy, 1, _pack, _unpack)
