"""The planners by name, and the defaults that each takes from the protocol and the task."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from vemodels._support.registry import Part
from vemodels.errors import InputError

_DQN_FLAGS = (
    "steps learning_rate anneal batch_size update_every target_every epsilon replay_size "
    "round_steps copies"
)


def _lstd_defaults(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    samples = given.get("samples", 10_000 if protocol == "paper" else 0)
    if given.get("states") == "policy" and not samples:
        raise InputError("lstd_states policy needs sampled states. Set lstd_samples, say to 10000.")
    return {
        "samples": samples,
        "states": "policy" if protocol == "paper" and samples else "uniform",
    }


def _stated_by_the_task(protocol: str, task: Any) -> dict[str, Any]:
    return dict(task.defaults_for("planner", "fast")) if task and protocol != "paper" else {}


def _lookahead_defaults(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    budget = {"backups": 100} if protocol == "online" else {}
    return budget | _stated_by_the_task(protocol, task)


def _tree_defaults(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    from vemodels.planners.lookahead.settings import check_tree_takes

    if task is not None:
        check_tree_takes(task.spaces)
    return _lookahead_defaults(given, protocol, task)


def _dqn_defaults(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    from vemodels.planners.dqn.q_learning import DQNSettings, check_discrete

    if task is not None:
        check_discrete(task.spaces)
    if protocol == "paper":
        return asdict(DQNSettings.paper())
    # A step on the host costs a hundred times as much as a step of compiled dynamics.
    budget = {} if task is None or task.dynamics else {"steps": 150_000}
    if protocol == "online":
        budget = {"steps": 100_000}
    # A slow drift to failure can lie beyond the horizon that discounting every step gives.
    return {"discount_decisions": True, **budget, **_stated_by_the_task(protocol, task)}


PLANNERS = {
    "vi": Part("vemodels.planners.tabular.dynamic_programming:value_iteration", ("tabular",)),
    "lstd": Part(
        "vemodels.planners.tabular.dynamic_programming:plan_in_task",
        ("tabular",),
        defaults=_lstd_defaults,
        flags={key: f"lstd_{key}" for key in ("iterations", "samples", "states")},
    ),
    "dqn": Part(
        "vemodels.planners.dqn.training:dqn",
        ("neural", "latent"),
        settings="vemodels.planners.dqn.q_learning:DQNSettings",
        defaults=_dqn_defaults,
        flags={"width": "basis_size", "hold": "hold"}
        | {key: f"dqn_{key}" for key in _DQN_FLAGS.split()},
    ),
    **{
        name: Part(
            f"vemodels.planners.lookahead.parts:{name}",
            ("neural", "latent"),
            settings=f"vemodels.planners.lookahead.settings:{settings}Settings",
            defaults=defaults,
            flags={"hold": "hold", "wariness": "wariness"},
        )
        for name, settings, defaults in (
            ("fvi", "FVI", _lookahead_defaults),
            ("search", "Search", _lookahead_defaults),
            ("tree", "Tree", _tree_defaults),
        )
    },
    "greedy": Part("vemodels.planners.lookahead.parts:greedy", ("latent", "none")),
}
