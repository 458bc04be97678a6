"""How a latent model is stored. A policy holds only the `LatentWorld` that acts."""

from dataclasses import fields, replace

import jax
import numpy as np
import optax

from vemodels._support import arrays
from vemodels.data.coverage import Coverage
from vemodels.data.spaces import Spaces
from vemodels.errors import check_discount
from vemodels.models.fitted import FitRecord, fit_of, header_of, with_fit
from vemodels.models.latent.learning import LatentLearner
from vemodels.models.latent.model import LatentFit, LatentModel, ModelFree
from vemodels.models.latent.networks import Networks
from vemodels.models.latent.world import LatentUnits, LatentWorld
from vemodels.storage.archive import Contents, Format
from vemodels.training.loop import Adam
from vemodels.training.networks import Scale


def _pack_world(world: LatentWorld) -> Contents:
    networks = {each.name: getattr(world.networks, each.name) for each in fields(Networks)}
    header = {"networks": networks | {"spaces": world.spaces._asdict()}, "discount": world.discount}
    scales = {f"part{index}": np.stack(scale) for index, scale in enumerate(world.units.scales)}
    stored = {"weights": world.params, "scales": scales, "reward_unit": world.units.reward}
    return Contents(header, stored)


def _unpack_world(contents: Contents) -> LatentWorld:
    header, stored = contents
    for name, array in stored.items():
        arrays.finite(name, array, None, array.dtype)
    spaces, parts = Spaces(**header["networks"]["spaces"]), contents.nested("scales")
    if not parts:
        raise ValueError("it has no scales")
    scales = tuple(Scale(*parts[f"part{index}"]) for index in range(len(parts)))
    return LatentWorld(
        spaces=spaces,
        discount=check_discount(header["discount"]),
        params=contents.nested("weights"),
        units=LatentUnits(scales, stored["reward_unit"]),
        networks=Networks(**header["networks"] | {"spaces": spaces}),
    )


def _pack(model: LatentModel) -> Contents:
    (adam, _), world, _ = fit_of(model)
    header, stored = _pack_world(world)
    training = {"weights": adam.params, "adam": adam.moments._asdict()}
    logged = world.coverage and world.coverage.pack()
    return Contents(header_of(model) | header, stored | {"training": training, "logged": logged})


def _unpack(contents: Contents) -> LatentModel:
    header, world, training = contents.header, _unpack_world(contents), contents.nested("training")
    if jax.tree.map(np.shape, training["weights"]) != jax.tree.map(np.shape, world.params):
        raise ValueError("the weights do not fit together")
    adam = Adam(training["weights"], optax.ScaleByAdamState(**training["adam"]))
    logged = contents.nested("logged")
    coverage = Coverage.unpack(logged, world.spaces) if logged else None
    fit = LatentFit(
        LatentLearner(adam, world), replace(world, coverage=coverage), FitRecord(**header["record"])
    )
    kind = LatentModel if world.networks.has_dynamics else ModelFree
    return with_fit(kind(**header["settings"]), fit)


FORMAT = Format(LatentModel, 2, _pack, _unpack)
WORLD_FORMAT = Format(LatentWorld, 1, _pack_world, _unpack_world)
