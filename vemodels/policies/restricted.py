"""A planner's policy, kept to the actions that its log has tried in similar states."""

import warnings
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from vemodels.errors import VemodelsWarning, check_type
from vemodels.interfaces import Policy
from vemodels.records.coverage import AnySupport, unpack_support
from vemodels.storage import saving
from vemodels.storage.archive import Contents, Format

_NEVER_EXPLORES = 0.9


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RestrictedPolicy(Policy):
    """Acts as `inner` does, but replaces an action that lacks support with one that has it."""

    inner: Any
    support: AnySupport

    @property
    def sees_images(self) -> bool:  # type: ignore[override]
        return self.inner.sees_images

    def init(self) -> Any:
        return self.inner.init()

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        carry, action = self.inner.act(carry, observation, key)
        state = jnp.asarray(self.inner.seen_spaces.flatten(observation))
        return carry, self.support.restrict(state[None], action[None])[0]


def restricted(policy: Policy, support: AnySupport | None) -> Policy:
    if support is None or support.is_uniform:
        return policy
    if support.unexplored > _NEVER_EXPLORES:
        note = "The log never or hardly ever explores, so the plan keeps the log's own rule."
        warnings.warn(note, VemodelsWarning, stacklevel=3)
    return RestrictedPolicy(spaces=policy.spaces, inner=policy, support=support)


def unrestricted(policy: Any) -> Any:
    return policy.inner if isinstance(policy, RestrictedPolicy) else policy


def _pack(policy: RestrictedPolicy) -> Contents:
    header, arrays = saving.nest(policy.inner, "inner")
    return Contents(header, arrays | {"support": policy.support.pack()})


def _unpack(contents: Contents) -> Policy:
    check_type("inner", inner := saving.unnest(contents, "inner"), Policy, "a Policy")
    support = unpack_support(contents.nested("support"), inner.spaces)
    return RestrictedPolicy(spaces=inner.spaces, inner=inner, support=support)


FORMAT = Format(RestrictedPolicy, 2, _pack, _unpack)
