"""A policy on vectors that follows a log's, except where the log has tried a better action."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from vemodels._support import arrays
from vemodels.interfaces import Policy
from vemodels.planners.improvement.policy import Regions, View
from vemodels.records.spaces import Spaces
from vemodels.records.support import Local, Support
from vemodels.records.tree import Tree
from vemodels.storage.archive import Contents, Format


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SupportedPolicy(Policy):
    """The policy that `improve` returns for vector states. Its methods take NumPy or JAX arrays.

    Attributes:
        visits: the steps that took each action in each of the M regions, [M, A].
        min_visits: the number of visits that an action needs to be trusted.
        weights: the weights of the advantages on the regions' features, [M + D, A].
        tree: a regression tree for the sharp changes in the advantages that those features miss.
            Its inputs are the coordinates and then the logging policy's probabilities.
        offsets: the advantages in each of the tree's leaves, [N, A].
    """

    support: Support
    regions: Regions
    visits: Any
    min_visits: Any
    weights: Any
    tree: Tree
    offsets: Any

    def trusted(self, view: View, local: Local) -> Any:
        """The trusted actions [B, A]. A region's visits are scaled by the support at each state."""
        xp = view.features.__array_namespace__()
        visits = xp.asarray(self.visits)[view.region]
        evidence = xp.minimum(visits, visits.sum(1)[:, None] * local.tried)
        return (evidence >= self.min_visits) & view.is_within[:, None]

    def probabilities(self, states: Any, seen: tuple[View, Local] | None = None) -> Any:
        """π, [B, A]. `seen` is what the regions and the support say of `states`, if it is known."""
        xp = states.__array_namespace__()
        view, local = seen or (self.regions.view(states), self.support.near(states))
        trusted, logged = self.trusted(view, local), local.logged
        offsets = xp.asarray(self.offsets)[self.tree.nodes(xp.concat([states, logged], axis=1))]
        best = xp.where(trusted, view.features @ self.weights + offsets, -xp.inf).argmax(1)
        is_best = xp.arange(logged.shape[1]) == best[:, None]
        return logged * ~trusted + is_best * (logged * trusted).sum(1)[:, None]

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        probs = jax.tree.map(jnp.asarray, self).probabilities(jnp.asarray(observation)[None])
        return carry, jax.random.categorical(key, jnp.log(probs[0]))


_NUMBERS = "visits", "min_visits", "weights", "offsets"


def _pack(policy: SupportedPolicy) -> Contents:
    stored = {name: getattr(policy, name) for name in _NUMBERS}
    stored |= {"regions": policy.regions._asdict(), "tree": policy.tree._asdict()}
    return Contents(
        {"spaces": policy.spaces._asdict()}, stored | {"support": policy.support.pack()}
    )


def _unpack(stored: Contents) -> SupportedPolicy:
    spaces, tree = Spaces(**stored.header["spaces"]), Tree(**stored.nested("tree"))
    size, actions = spaces.observations, spaces.actions
    regions = Regions.unpack(stored.nested("regions"), size)
    tree.check(size + actions)
    count = len(regions.centres)
    shapes = (count, actions), (), (count + size, actions), (len(tree.children), actions)
    numbers = {
        name: arrays.finite(name, stored.arrays[name], shape)
        for name, shape in zip(_NUMBERS, shapes, strict=True)
    }
    support = Support.unpack(stored.nested("support"), spaces)
    return SupportedPolicy(spaces=spaces, support=support, regions=regions, tree=tree, **numbers)


FORMAT = Format(SupportedPolicy, 1, _pack, _unpack)
