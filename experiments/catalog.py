"""The models, losses, bases, planners and memories by name, and the defaults that each takes from
the protocol and the task. Nothing is imported until it is chosen."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import vemodels
from vemodels._support.registry import ModelKind
from vemodels.errors import InputError


@dataclass(frozen=True)
class Entry:
    """A model, loss, basis or planner. `NAME,key=value` sets one key, and changes no other.

    Attributes:
        home: the function or class, as `module:object`. Its keys are its keyword arguments.
        models: the kinds of model that it serves, or the kind of model that it is.
        settings: a record, as `module:object`, whose fields are the keys instead. The part is
            given it as `settings`.
        defaults: a function of the keys given, the protocol and the `Task` (or None). It returns
            values for the other keys.
        flags: the keys that are also flags and columns of a command, and their names there.
        implies: defaults for the command's other settings.
        otherwise: the entry that the same name stands for with the other kinds of model.
    """

    home: str
    models: tuple[ModelKind, ...] = ("tabular", "neural")
    settings: str | None = None
    defaults: Callable[[Mapping[str, Any], str, Any], Mapping[str, Any]] = lambda *_: {}
    flags: Mapping[str, str] = field(default_factory=dict)
    implies: Mapping[str, Any] = field(default_factory=dict)
    otherwise: "Entry | None" = None

    def serving(self, kind: ModelKind) -> "Entry":
        return self.otherwise if self.otherwise and kind not in self.models else self


_SHARED = {name: name for name in ("rank", "batch_size", "learning_rate", "max_steps", "anneal")}
_SHARED |= {"width": "model_width", "kept_states": "kept_states"}
_NEURAL = "predict_change standardize reward_weight joint_reward members unmix"


def _neural_defaults(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    from vemodels.models.fitted import settings_of

    if protocol == "paper":
        return settings_of(vemodels.NeuralModel.paper(10))
    usual = {"rank": "full", "max_steps": 2000} if protocol == "online" else {"rank": 10}
    return usual | ({"joint_reward": True} if given.get("reward_weight") is not None else {})


# These are for vectors and images. A table always has a `LowRankModel`.
MODELS = {
    "neural": Entry(
        "vemodels.models.neural.model:NeuralModel",
        ("neural",),
        defaults=_neural_defaults,
        flags=_SHARED | {"depth": "model_depth"} | {name: name for name in _NEURAL.split()},
        implies={"loss": "mle"},
    ),
    "latent": Entry(
        "vemodels.models.latent.model:LatentModel",
        ("latent",),
        flags=_SHARED,
        implies={"loss": "self-predictive"},
    ),
    "none": Entry("vemodels.models.latent.model:ModelFree", ("none",), flags=_SHARED),
}

LOSSES = {
    "mle": Entry("vemodels.losses.likelihood:MLELoss", ("tabular", "neural", "latent")),
    "gaussian": Entry("vemodels.losses.likelihood:GaussianLoss", ("neural",)),
    "ve": Entry("vemodels.losses.value_equivalence:VELoss"),
    "iterated-ve": Entry("vemodels.losses.value_equivalence:IteratedVELoss"),
    "proper-ve": Entry("vemodels.losses.value_equivalence:ProperVELoss", ("tabular",)),
    "value-gradient": Entry("vemodels.losses.relevance:ValueGradientLoss", ("neural",)),
    "value-relevance": Entry("vemodels.losses.relevance:ValueRelevanceLoss", ("neural",)),
    "linear-screen": Entry("vemodels.losses.relevance:LinearScreenLoss", ("neural",)),
    "muzero": Entry("vemodels.losses.latent:MuZeroLoss", ("latent",)),
    "self-predictive": Entry("vemodels.losses.latent:SelfPredictiveLoss", ("latent",)),
    "none": Entry("vemodels.losses.latent:no_loss", ("none",)),
}


def _tabular(home: str, size: int, **implies: Any) -> Entry:
    """A basis that is an array [S, size]."""
    flags = {"size": "basis_size"}
    return Entry(home, ("tabular",), None, lambda *_: {"size": size}, flags, implies)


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
    "polytope": _tabular("vemodels.bases:polytope_basis", 40),
    "kmeans": _tabular("vemodels.bases:kmeans_basis", 50, planner="lstd"),
    "improvement": replace(
        _tabular("vemodels.bases:improvement_basis", 3, basis_source="empirical"),
        otherwise=Entry(
            "vemodels.planners.improvement_basis:neural_improvement_basis",
            ("neural",),
            defaults=_check_improvement,
            flags={"size": "basis_size"},
        ),
    ),
    "networks": Entry(
        "vemodels.nets:RandomNetworks",
        ("neural",),
        defaults=lambda *_: {"width": 64},
        flags={"width": "basis_size", "count": "network_count", "scale": "network_scale"},
    ),
}

_DQN_FLAGS = (
    "steps learning_rate anneal batch_size update_every target_every epsilon replay_size "
    "round_steps copies"
)


def _lstd_defaults(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    samples = given.get("samples", 10_000 if protocol == "paper" else 0)
    if given.get("states") == "policy" and not samples:
        raise InputError("lstd_states policy needs sampled states. Set lstd_samples, say to 10000.")
    states = "policy" if protocol == "paper" and samples else "uniform"
    return {"samples": samples, "states": states}


def _lookahead_defaults(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    own = task.defaults_for("planner", "fast") if task and protocol != "paper" else {}
    return {"backups": 100, **own} if protocol == "online" else dict(own)


def _tree_defaults(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    from vemodels.planners.lookahead.search import check_tree_takes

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
    return budget | dict(task.defaults_for("planner", "fast") if task else {})


def _lookahead(name: str, settings: str, defaults: Callable) -> Entry:
    module, flags = "vemodels.planners.lookahead.search", {"hold": "hold", "wariness": "wariness"}
    home = f"{module}:{name}_for_commands"
    return Entry(home, ("neural", "latent"), f"{module}:{settings}", defaults, flags)


PLANNERS = {
    "vi": Entry("vemodels.planners.tabular.dynamic_programming:value_iteration", ("tabular",)),
    "lstd": Entry(
        "vemodels.planners.tabular.dynamic_programming:plan_in_task",
        ("tabular",),
        defaults=_lstd_defaults,
        flags={key: f"lstd_{key}" for key in ("iterations", "samples", "states")},
    ),
    "dqn": Entry(
        "vemodels.planners.dqn.trainer:dqn",
        ("neural", "latent"),
        settings="vemodels.planners.dqn.q_learning:DQNSettings",
        defaults=_dqn_defaults,
        flags={"width": "basis_size", "hold": "hold"}
        | {key: f"dqn_{key}" for key in _DQN_FLAGS.split()},
    ),
    "fvi": _lookahead("fvi", "FVISettings", _lookahead_defaults),
    "search": _lookahead("search", "SearchSettings", _lookahead_defaults),
    "tree": _lookahead("tree", "TreeSettings", _tree_defaults),
    "greedy": Entry("vemodels.planners.lookahead.search:greedy_for_commands", ("latent", "none")),
}

NO_MEMORY = "none"
MEMORIES = {
    "last-action": "vemodels.memories:LastAction",
    "frames": "vemodels.memories:Frames",
    "gru": "vemodels.memories:GRU",
}
