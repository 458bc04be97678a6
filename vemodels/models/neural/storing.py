"""How a `NeuralModel` is stored."""

from dataclasses import asdict
from typing import Any

import jax
import numpy as np

from vemodels._support import arrays
from vemodels.data.coverage import Coverage
from vemodels.data.spaces import Spaces
from vemodels.errors import check_discount
from vemodels.models.fitted import FitRecord, fit_of, header_of, with_fit
from vemodels.models.neural.fitting import NeuralFit, network_of
from vemodels.models.neural.model import NeuralModel
from vemodels.models.neural.rewards import OutcomeScales
from vemodels.models.neural.world import FactoredNetwork, NeuralWorld, SlowFeatures, Units
from vemodels.storage.archive import Contents, Format


def _pack_world(world: NeuralWorld) -> Contents:
    network = asdict(world.network) | {"spaces": world.network.spaces._asdict()}
    stored = {
        "dynamics": world.params,
        "units": world.units._asdict(),
        "outcomes": world.outcomes,
        "scales": world.scales and world.scales._asdict(),
        "frame": world.frame and world.frame._asdict(),
    }
    return Contents({"network": network}, stored)


def _unpack_world(contents: Contents) -> NeuralWorld:
    for name, array in contents.arrays.items():
        arrays.finite(name, array, array.shape, array.dtype)
    weights = jax.tree.leaves([contents.nested("dynamics"), contents.nested("outcomes")])
    if len({len(array) for array in weights}) != 1:
        raise ValueError("the weights have different numbers of members")
    network, scales = contents.header["network"], contents.nested("scales")
    return NeuralWorld(
        spaces=(spaces := Spaces(**network["spaces"])),
        params=contents.nested("dynamics"),
        units=Units(**contents.nested("units")),
        outcomes=contents.nested("outcomes") or None,
        scales=OutcomeScales(**scales) if scales else None,
        network=FactoredNetwork(**network | {"spaces": spaces}),
        frame=SlowFeatures(**frame) if (frame := contents.nested("frame")) else None,
    )


def _pack(model: NeuralModel) -> Contents:
    fit = fit_of(model)
    header, stored = _pack_world(fit.world)
    logged = fit.coverage and fit.coverage.pack()
    return Contents(header_of(model) | header, stored | {"logged": logged})


def _unpack(contents: Contents) -> NeuralModel:
    if contents.header["version"] == 1:
        contents = _from_version_1(contents)
    header, logged = contents.header, contents.nested("logged")
    fit = NeuralFit(
        world := _unpack_world(contents),
        Coverage.unpack(logged, world.spaces) if logged else None,
        FitRecord(**header["record"]),
        check_discount(header["discount"]),
    )
    model = with_fit(NeuralModel(**header["settings"]), fit)
    size, spaces = model.state_size, model.spaces
    if fit.coverage:
        arrays.finite("logged.states", fit.coverage.states, (None, size))
        arrays.finite("logged.rewards", fit.coverage.rewards, (2, 2))
        arrays.finite("logged.ending_share", fit.coverage.ending_share, ())
        if spaces.bounds:
            arrays.finite("logged.actions", fit.coverage.actions, (2, spaces.actions))
        else:
            arrays.indices("logged.actions", fit.coverage.actions, (None,), spaces.actions)
    # This prediction fails unless the weights fit together.
    model.predict(np.zeros((1, size)), np.zeros((1, spaces.actions)) if spaces.bounds else [0])
    return model


def _from_version_1(contents: Contents) -> Contents:
    """Version 1 had one member, discrete actions, and a single network for state and reward."""
    header, stored = contents
    settings = header["settings"] | {"joint_reward": True}
    layers: dict[str, Any] = {n: w for n, w in stored.items() if not n.startswith("units.")}
    size = len(stored["units.state_unit"])
    inputs = len(layers.get("layer0_K.w", layers["layer0_D.w"]))
    network = network_of(NeuralModel(**settings), Spaces(size, inputs - size, vectors=True))
    described = asdict(network) | {"spaces": network.spaces._asdict()}
    members = {f"dynamics.{name}": w for name, w in jax.tree.map(lambda w: w[None], layers).items()}
    return Contents(header | {"settings": settings, "network": described}, stored | members)


FORMAT = Format(NeuralModel, 4, _pack, _unpack)
WORLD_FORMAT = Format(NeuralWorld, 1, _pack_world, _unpack_world)
