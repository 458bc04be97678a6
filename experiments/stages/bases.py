"""The bases by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vemodels._support.registry import Part
from vemodels.errors import InputError


def _tabular(home: str, size: int, **implies: Any) -> Part:
    """A basis that is an array [S, size]."""
    flags = {"size": "basis_size"}
    return Part(home, ("tabular",), None, lambda *_: {"size": size}, flags, implies)


def _check_improvement(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    from vemodels.planners.improvement_basis import check_settings

    check_settings(given.get("size", 1), given.get("planner", "fvi"), given.get("state_weight"))
    if protocol == "online":
        raise InputError(
            "With vectors, the basis improvement solves a whole log before the first fit, so it "
            "does not suit online learning. Use --basis networks, or `run`."
        )
    return {}


BASES = {
    "polytope": _tabular("vemodels.bases.tabular:polytope_basis", 40),
    "kmeans": _tabular("vemodels.bases.tabular:kmeans_basis", 50, planner="lstd"),
    "improvement": replace(
        _tabular("vemodels.bases.tabular:improvement_basis", 3, basis_source="empirical"),
        otherwise=Part(
            "vemodels.planners.improvement_basis:neural_improvement_basis",
            ("neural",),
            defaults=_check_improvement,
            flags={"size": "basis_size"},
        ),
    ),
    "networks": Part(
        "vemodels.bases.random_networks:RandomNetworks",
        ("neural",),
        defaults=lambda *_: {"width": 64},
        flags={"width": "basis_size", "count": "network_count", "scale": "network_scale"},
    ),
    "learned": Part("vemodels.bases.learned_values:LearnedValues", ("neural",)),
}
