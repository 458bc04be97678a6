"""What the policies that carry a model share: how they see an observation, and their file."""

from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import jax

from vemodels._support import compiling
from vemodels.data.spaces import Spaces
from vemodels.errors import check_type
from vemodels.interfaces import Policy, World
from vemodels.planners.lookahead.settings import check_size
from vemodels.storage import archive
from vemodels.storage.archive import Contents, Format


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WorldPolicy(Policy):
    """A policy that encodes each observation and plans in `world`. Its other fields are sizes."""

    world: World

    @property
    def sees_images(self) -> bool:  # type: ignore[override]
        return self.world.spaces.has_images

    def act(self, carry: Any, observation: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        state = self.world.encode(jax.tree.map(lambda part: part[None], observation))
        return self.choose(carry, state, key)

    @abstractmethod
    def choose(self, carry: Any, state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        """The next carry and the action, for a batch of one state."""


_Policy = TypeVar("_Policy", bound=WorldPolicy)


def format_of(kind: type[WorldPolicy], version: int = 1) -> Format:
    def pack(policy: WorldPolicy) -> Contents:
        header, arrays = archive.nest(policy.world, "world")
        sizes = {name: getattr(policy, name) for name in _sizes(kind)}
        return Contents(header | sizes | {"spaces": policy.spaces._asdict()}, arrays)

    def unpack(contents: Contents) -> WorldPolicy:
        return restored(kind, archive.unnest(contents, "world"), contents.header)

    return Format(kind, version, pack, unpack)


def restored(kind: type[_Policy], world: World, header: dict[str, Any]) -> _Policy:
    """The policy that a file describes, after checking that its parts fit together."""
    check_type("world", world, World, "a model")
    sizes = {name: check_size(name, header[name]) for name in _sizes(kind)}
    policy = kind(spaces=Spaces(**header["spaces"]), world=world, **sizes)
    with compiling.float32():
        jax.eval_shape(kind.act, policy, policy.init(), world.spaces.blank(), jax.random.key(0))
    return policy


def _sizes(kind: type[WorldPolicy]) -> list[str]:
    return [each.name for each in fields(kind) if each.name not in ("spaces", "world")]
