"""Policies on vectors that follow a log's, except where the log has tried a better action."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vemodels._support import arrays
from vemodels.data.classifiers import Tree
from vemodels.data.coverage import Local, Support
from vemodels.data.spaces import Spaces
from vemodels.interfaces import NO_CONTEXT, Context, Policy
from vemodels.policies import sample_allowed
from vemodels.storage.archive import Contents, Format


class Regions(NamedTuple):
    """M centres among the standardised states. Its methods take NumPy or JAX arrays, [B, D]."""

    mean: Any  # [D]
    scale: Any  # One over each coordinate's standard deviation, or 0 if it is constant, [D].
    centres: Any  # [M, D]
    reach: Any  # The squared distance from each centre to its furthest logged state, [M].
    width: Any  # The squared distance over which a feature decays.

    @classmethod
    def unpack(cls, stored: dict[str, Any], size: int) -> "Regions":
        count = len(stored["centres"])
        shapes: Any = {"mean": (size,), "scale": (size,), "centres": (count, size)}
        return cls(**arrays.finite_fields(stored, reach=(count,), width=(), **shapes))

    def distances(self, states: Any) -> Any:
        """The squared distance from each state to each centre, [B, M]."""
        x = (states - self.mean) * self.scale
        return (x**2).sum(1)[:, None] - 2 * x @ self.centres.T + (self.centres**2).sum(1)

    def linear(self, states: Any) -> Any:
        return ((states - self.mean) * self.scale).clip(-4, 4) / 4

    def view(self, states: Any) -> "View":
        xp, distances = states.__array_namespace__(), self.distances(states)
        nearest, least = distances.argmin(1), distances.min(1)
        bumps = xp.exp((least[:, None] - distances) / self.width)
        features = xp.concat([bumps / bumps.sum(1)[:, None], self.linear(states)], axis=1)
        return View(features, nearest, least <= self.reach[nearest])


class View(NamedTuple):
    """B states as features [B, M + D], with each one's region and whether it lies within it."""

    features: Any
    region: Any
    is_within: Any

    def shift_to_best(
        self, logged: Any, tried: Any, values: Any, visits: Any, min_visits: Any
    ) -> Any:
        """π, [B, A]. The best trusted action takes the logged probability of all the trusted ones.

        An action is trusted if it has `min_visits`. A region's `visits` [M, A] count only as far as
        the log would act so at each state, which it does with the probabilities `tried` [B, A].
        """
        xp = self.features.__array_namespace__()
        visits = xp.asarray(visits)[self.region]
        evidence = xp.minimum(visits, visits.sum(1)[:, None] * tried)
        trusted = (evidence >= min_visits) & self.is_within[:, None]
        best = xp.where(trusted, values, -xp.inf).argmax(1)
        is_best = xp.arange(logged.shape[1]) == best[:, None]
        return logged * ~trusted + is_best * (logged * trusted).sum(1)[:, None]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SupportedPolicy(Policy):
    """The policy that `improve` returns for vector states. Its methods take NumPy or JAX arrays.

    Its advantages are linear in the regions' features, plus a regression tree for the sharp changes
    that those miss.
    """

    support: Support
    regions: Regions
    visits: Any  # The steps that took each action in each of the M regions, [M, A].
    min_visits: Any
    weights: Any  # Those of the regions' features, [M + D, A].
    tree: Tree  # Its inputs are the coordinates and then the logging policy's probabilities.
    offsets: Any  # The advantages in each of the tree's leaves, [N, A].

    def probabilities(self, states: Any, seen: tuple[View, Local] | None = None) -> Any:
        """π, [B, A]. `seen` is what the regions and the support say of `states`, if it is known."""
        xp = states.__array_namespace__()
        view, local = seen or (self.regions.view(states), self.support.near(states))
        leaves = self.tree.nodes(xp.concat([states, local.logged], axis=1))
        values = view.features @ self.weights + xp.asarray(self.offsets)[leaves]
        return view.shift_to_best(local.logged, local.tried, values, self.visits, self.min_visits)

    def act(
        self, carry: Any, observation: jax.Array, key: jax.Array, context: Context = NO_CONTEXT
    ) -> tuple[Any, jax.Array]:
        probs = jax.tree.map(jnp.asarray, self).probabilities(jnp.asarray(observation)[None])
        return carry, sample_allowed(key, probs[0], context.mask)


def _pack(policy: SupportedPolicy) -> Contents:
    nested = {"regions": policy.regions._asdict(), "tree": policy.tree._asdict()}
    stored = vars(policy) | nested | {"support": policy.support.pack(), "spaces": None}
    return Contents({"spaces": policy.spaces._asdict()}, stored)


def _unpack(stored: Contents) -> SupportedPolicy:
    spaces = Spaces(**stored.header["spaces"])
    tree = Tree.unpack(stored.nested("tree"), spaces.observations + spaces.actions)
    regions = Regions.unpack(stored.nested("regions"), spaces.observations)
    shapes = _shapes(regions, spaces) | {"offsets": (len(tree.children), spaces.actions)}
    numbers = arrays.finite_fields(stored.arrays, **shapes)
    support = Support.unpack(stored.nested("support"), spaces)
    return SupportedPolicy(spaces=spaces, support=support, regions=regions, tree=tree, **numbers)


def _shapes(regions: Regions, spaces: Spaces) -> dict[str, Any]:
    count, actions = len(regions.centres), spaces.actions
    weights = count + spaces.observations, actions
    return {"visits": (count, actions), "min_visits": (), "weights": weights}


FORMAT = Format(SupportedPolicy, 2, _pack, _unpack)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegionPolicy(Policy):
    """What `improve` gave in version 0.2, so that its files load and act as they did.

    Its `rule` has `visits`, `min_visits` and `weights` as in `SupportedPolicy`, and the `logits`
    [M + D, A] and `offsets` [A] of a softmax that is the logging policy.
    """

    regions: Regions
    rule: dict[str, Any]

    def act(
        self, carry: Any, observation: jax.Array, key: jax.Array, context: Context = NO_CONTEXT
    ) -> tuple[Any, jax.Array]:
        regions, rule = jax.tree.map(jnp.asarray, (self.regions, self.rule))
        view = regions.view(jnp.asarray(observation)[None])
        logged = jax.nn.softmax(view.features @ rule["logits"] + rule["offsets"])
        values = view.features @ rule["weights"]
        probs = view.shift_to_best(logged, logged, values, rule["visits"], rule["min_visits"])
        return carry, sample_allowed(key, probs[0], context.mask)


def _pack_region_policy(policy: RegionPolicy) -> Contents:
    stored = {"regions": policy.regions._asdict(), "rule": policy.rule}
    return Contents({"spaces": policy.spaces._asdict()}, stored)


def _unpack_region_policy(stored: Contents) -> RegionPolicy:
    spaces = Spaces(**stored.header["spaces"])
    regions = Regions.unpack(stored.nested("regions"), spaces.observations)
    shapes = _shapes(regions, spaces) | {"offsets": (spaces.actions,)}
    rule = arrays.finite_fields(stored.nested("rule"), logits=shapes["weights"], **shapes)
    return RegionPolicy(spaces=spaces, regions=regions, rule=rule)


REGION_FORMAT = Format(RegionPolicy, 1, _pack_region_policy, _unpack_region_policy)
