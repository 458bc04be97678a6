"""The methods and settings of recurrent PPO. Importing them loads no JAX."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from vemodels.errors import (
    InputError,
    check_chance,
    check_choice,
    check_count,
    check_not_negative,
    check_positive,
)

MethodName = Literal["memoryless", "rnn", "ld", "sf", "gvd", "full-state"]
FeatureType = Literal[
    "projected-differences", "differences", "projected-observations", "observations"
]

PROJECTED = "projected-differences", "projected-observations"
MAX_ACTIVATIONS = 100_000_000
_COUNTS = "steps hidden copies rollout_steps epochs minibatches features"
_WEIGHTS = "entropy_weight value_weight successor_weight discrepancy_weight"


@dataclass(frozen=True, kw_only=True)
class Method:
    """What an agent sees, whether it remembers, and what its heads predict."""

    recurrent: bool = True  # It has a GRU, and is also given its previous action.
    sees_state: bool = False  # It sees what the observation hides.
    critics: int = 1  # The heads that predict the return. The first gives the advantages.
    successors: bool = False  # It also has two heads that predict the discounted sum of features.
    discrepancy: bool = False  # The gap between its pair of heads is a loss.


METHODS = {
    "memoryless": Method(recurrent=False),
    "rnn": Method(),
    "ld": Method(critics=2, discrepancy=True),
    "sf": Method(successors=True),
    "gvd": Method(successors=True, discrepancy=True),
    "full-state": Method(recurrent=False, sees_state=True),
}


@dataclass(frozen=True, kw_only=True)
class PPOSettings:
    """How recurrent PPO trains. An update is one rollout of every copy, and learning from it."""

    steps: int = 200_000
    """The number of environment steps, including pre-training, rounded up to whole updates."""
    pretrain_steps: int = 0
    """The number of first steps in which the agent acts at random and ignores rewards."""
    hidden: int = 32
    """The number of units in the GRU and in every other layer."""
    copies: int = 16
    """The number of copies of the task that run side by side."""
    rollout_steps: int = 128
    """The number of steps of each copy in an update. Gradients reach this far back in time."""
    epochs: int = 4
    minibatches: int = 4
    """The number of minibatches in an epoch. It must divide `copies`."""
    learning_rate: float = 2.5e-3
    """Adam's learning rate. It falls linearly to 0 in pre-training, and again after it."""
    clip: float = 0.2
    max_gradient_norm: float = 0.5
    entropy_weight: float = 0.05
    """The weight of the entropy bonus when learning from rewards begins."""
    entropy_decay: float = 1.0
    """The fraction of that weight which is left at the end. The weight falls geometrically."""
    value_weight: float = 0.5
    first_lambda: float = 0.9
    """The λ of the advantages, and of the first head of a pair."""
    second_lambda: float = 0.5
    """The λ of the second head."""
    successor_weight: float | None = None
    """The weight of the successor loss (the paper's equation 8), summed over features and heads.
    By default it is 0.25 × `value_weight`, divided by the number of terms in that sum."""
    discrepancy_weight: float | None = None
    """β, the weight of the discrepancy (equation 9, summed over features) or the λ-discrepancy.
    By default it is 0.25, divided by the number of features if there are any."""
    features: int = 16
    """How many random projections of the observation the successor heads predict."""
    feature_type: FeatureType = "projected-differences"
    """What the successor heads sum: o′ − o or (1 − γ) o′, with or without that projection."""
    observation_discounts: bool = False
    """Discount the successor features by a random g(o) in [0.8, 0.99] instead of γ."""
    scale_rewards: bool = True
    """Divide rewards by a running standard deviation of the discounted return."""
    scale_advantages: bool = True
    """Divide a minibatch's advantages by their standard deviation. Where rewards are rare, that
    magnifies small differences until the policy stops exploring."""
    standardize: bool = False
    """Shift and scale each observation coordinate by its running mean and standard deviation."""

    def __post_init__(self) -> None:
        for name in _COUNTS.split():
            check_count(name, getattr(self, name))
        for name in ("learning_rate", "clip", "max_gradient_norm"):
            check_positive(name, getattr(self, name))
        for name in _WEIGHTS.split():
            if name in ("entropy_weight", "value_weight") or getattr(self, name) is not None:
                check_not_negative(name, getattr(self, name))
        for name in ("first_lambda", "second_lambda", "entropy_decay"):
            check_chance(name, getattr(self, name))
        if check_count("pretrain_steps", self.pretrain_steps, least=0) > self.steps:
            raise InputError(
                f"pretrain_steps ({self.pretrain_steps:,}) count among the steps "
                f"({self.steps:,}). Raise steps."
            )
        check_choice("feature_type", self.feature_type, get_args(FeatureType))
        if self.copies % self.minibatches:
            raise InputError(
                f"copies ({self.copies}) must be a multiple of minibatches ({self.minibatches})."
            )
        if max(self.update_steps, self.hidden) * self.hidden > MAX_ACTIVATIONS:
            raise InputError(
                f"rollout_steps × copies × hidden, and hidden², may be at most "
                f"{MAX_ACTIVATIONS:,}. Lower one of them."
            )

    def default_weights(self, method: Method, observations: int) -> dict[str, Any]:
        """A value for each loss weight that is None, for this many observation coordinates.

        These weights on sums equal the authors' 0.25 on means. Their code averages over features
        and heads, and puts the successor error under the value weight too: `GDPPO.loss` in
        https://github.com/taodav/pobax.
        """
        features = self.features if self.feature_type in PROJECTED else observations
        weights = {
            "successor_weight": 0.25 * self.value_weight / (2 * features),
            "discrepancy_weight": 0.25 / features if method.successors else 0.25,
        }
        return {name: weight for name, weight in weights.items() if getattr(self, name) is None}

    @property
    def update_steps(self) -> int:
        return self.rollout_steps * self.copies

    @property
    def updates(self) -> int:
        return -(-self.steps // self.update_steps)


def choose_method(name: str, settings: PPOSettings) -> Method:
    check_choice("method", name, METHODS)
    if settings.pretrain_steps and not METHODS[name].successors:
        raise InputError(f"{name} learns nothing without rewards. Pre-train sf or gvd.")
    return METHODS[name]
