"""The models for vectors and images by name. A table always has a `LowRankModel`."""

from collections.abc import Mapping
from typing import Any

from vemodels._support.registry import Part

_SHARED = {"width": "model_width"} | {
    name: name for name in ("rank", "batch_size", "learning_rate", "max_steps", "kept_states")
}
_NEURAL = "anneal predict_change standardize reward_weight joint_reward members unmix"
MODEL_FLAGS = _SHARED | {"depth": "model_depth"} | {name: name for name in _NEURAL.split()}
"""Each argument of a model that is also a flag, and that flag's name."""


def _neural_defaults(given: Mapping[str, Any], protocol: str, task: Any) -> dict[str, Any]:
    from vemodels.models.fitted import settings_of
    from vemodels.models.neural.model import NeuralModel

    if protocol == "paper":
        return settings_of(NeuralModel.paper(10))
    usual = {"rank": "full", "max_steps": 2000} if protocol == "online" else {"rank": 10}
    return usual | ({"joint_reward": True} if given.get("reward_weight") is not None else {})


MODELS = {
    "neural": Part(
        "vemodels.models.neural.model:NeuralModel",
        ("neural",),
        defaults=_neural_defaults,
        flags=MODEL_FLAGS,
        implies={"loss": "mle"},
    ),
    "latent": Part(
        "vemodels.models.latent.model:LatentModel",
        ("latent",),
        flags=_SHARED | {"anneal": "anneal"},
        implies={"loss": "self-predictive"},
    ),
    "none": Part(
        "vemodels.models.latent.model:ModelFree", ("none",), flags=_SHARED | {"anneal": "anneal"}
    ),
}
