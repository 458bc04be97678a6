"""A policy on vectors that follows a log's, except where the log has tried a better action."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from vemodels._support import arrays
from vemodels.interfaces import Policy
from vemodels.planners.improvement.policy import Regions, View, shift_to_best, trusted_actions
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

    def probabilities(self, states: Any, seen: tuple[View, Local] | None = None) -> Any:
        """π, [B, A]. `seen` is what the regions and the support say of `states`, if it is known."""
        xp = states.__array_namespace__()
        view, local = seen or (self.regions.view(states), self.support.near(states))
        trusted = trusted_actions(view, self.visits, local.tried, self.min_visits)
        leaves = self.tree.nodes(xp.concat([states, local.logged], axis=1))
        advantages = view.features @ self.weights + xp.asarray(self.offsets)[leaves]
        return shift_to_best(local.logged, trusted, advantages)

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        probs = jax.tree.map(jnp.asarray, self).probabilities(jnp.asarray(observation)[None])
        return carry, jax.random.categorical(key, jnp.log(probs[0]))


_ARRAY_FIELDS = "visits", "min_visits", "weights", "offsets"


def _pack(policy: SupportedPolicy) -> Contents:
    stored = {name: getattr(policy, name) for name in _ARRAY_FIELDS}
    stored |= {"regions": policy.regions._asdict(), "tree": policy.tree._asdict()}
    stored["support"] = policy.support.pack()
    return Contents({"spaces": policy.spaces._asdict()}, stored)


def _unpack(stored: Contents) -> SupportedPolicy:
    spaces, tree = Spaces(**stored.header["spaces"]), Tree(**stored.nested("tree"))
    size, actions = spaces.observations, spaces.actions
    regions = Regions.unpack(stored.nested("regions"), size)
    tree.check(size + actions)
    count = len(regions.centres)
    shapes = (count, actions), (), (count + size, actions), (len(tree.children), actions)
    numbers = {
        name: arrays.finite(name, stored.arrays[name], shape)
        for name, shape in zip(_ARRAY_FIELDS, shapes, strict=True)
    }
    support = Support.unpack(stored.nested("support"), spaces)
    return SupportedPolicy(spaces=spaces, support=support, regions=regions, tree=tree, **numbers)


FORMAT = Format(SupportedPolicy, 2, _pack, _unpack)
