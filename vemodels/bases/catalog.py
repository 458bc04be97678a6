"""The bases by name."""

from typing import Any

from vemodels._support.registry import Part


def _tabular(home: str, size: int, **implies: Any) -> Part:
    """A basis that is an array [S, size]."""
    flags = {"size": "basis_size"}
    return Part(home, ("tabular",), None, lambda *_: {"size": size}, flags, implies)


BASES = {
    "polytope": _tabular("vemodels.bases.tabular:polytope_basis", 40),
    "kmeans": _tabular("vemodels.bases.tabular:kmeans_basis", 50, planner="lstd"),
    "improvement": _tabular(
        "vemodels.bases.tabular:improvement_basis", 3, basis_source="empirical"
    ),
    "networks": Part(
        "vemodels.bases.random_networks:RandomNetworks",
        ("neural",),
        defaults=lambda *_: {"width": 64},
        flags={"width": "basis_size", "count": "network_count", "scale": "network_scale"},
    ),
    "learned": Part("vemodels.bases.learned_values:LearnedValues", ("neural",)),
}
