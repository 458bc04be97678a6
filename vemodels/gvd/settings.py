"""The options of a discrepancy and of memory learning. Importing them loads no JAX."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, Self, get_args

from vemodels.errors import (
    InputError,
    check_chance,
    check_choice,
    check_count,
    check_not_negative,
    check_positive,
)

Weighting = Literal["occupancy", "uniform", "sum"]
Objective = Literal["none", "random", "ld", "gvd", "return"]
FirstPolicy = Literal["discrepancy", "return"]

DISCOUNT_RANGE = (0.8, 0.99)
"""The paper's range for observation-dependent discounts."""


def _unit_pair(name: str, pair: Any) -> tuple[float, float]:
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    if not (is_pair and all(isinstance(each, Real) and 0 <= float(each) <= 1 for each in pair)):
        raise InputError(f"{name} must be two numbers in [0, 1], not {pair!r}.")
    return float(pair[0]), float(pair[1])


@dataclass(frozen=True, kw_only=True)
class Norm:
    """Which two value functions a discrepancy compares, and how it weighs their difference."""

    lambdas: tuple[float, float] = (0.0, 1.0)
    """The two λ of TD(λ)."""
    weighting: Weighting = "occupancy"
    """The weights w(z). "occupancy" is n(z)/Σn, "uniform" is equal over the reachable non-terminal
    z, and "sum" is 1 on every reachable z."""
    action_values: bool = False
    """Compare Q, weighted by π(a|z), instead of V."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "lambdas", _unit_pair("lambdas", self.lambdas))
        if self.lambdas[0] == self.lambdas[1]:
            raise InputError(f"lambdas must differ, or every discrepancy is 0: {self.lambdas}.")
        check_choice("weighting", self.weighting, get_args(Weighting))


@dataclass(frozen=True, kw_only=True)
class MemorySettings:
    """How `learn_memory` searches."""

    restarts: int = 4
    """The number of independent attempts. The memory with the highest return is kept."""
    rounds: int = 4
    """How many times an attempt alternates between learning the memory and the policy."""
    exploration: float = 0.3
    """The weight of an attempt's first policy in the mixture that later rounds learn under."""
    carry_over: float = 0.3
    """The memory's logits are multiplied by this between rounds, so that it can change again."""
    first_policy: FirstPolicy = "discrepancy"
    """Learn under the random candidate with the largest discrepancy, or under the memoryless
    policy that ascends the return."""
    candidates: int = 30
    """The number of Dirichlet(1) policies from which the first policy is chosen."""
    memory_steps: int = 150
    """Adam steps on the memory, in each round."""
    memory_learning_rate: float = 0.3
    """Adam's learning rate for the memory."""
    policy_steps: int = 100
    """Adam steps on the policy, in each round."""
    policy_learning_rate: float = 0.5
    """Adam's learning rate for the policy."""
    adam_beta2: float = 0.9
    """Adam's β₂. Gradients shrink as a softmax saturates, and a low β₂ keeps Adam moving."""
    squared: bool = False
    """Descend the squared discrepancy instead of its root."""
    norm: Norm = field(default_factory=Norm)
    reward_weight: float = 1.0
    """The reward's largest magnitude as a cumulant of GVD. The other cumulants are one-hot z."""
    discount_range: tuple[float, float] = (0.3, 0.99)
    """GVD draws each observation's discount uniformly from this range."""
    discount_count: int = 1
    """How many discount vectors GVD averages over in a step."""
    redraw_discounts: bool = True
    """Draw new discounts at every step instead of once."""
    polish: bool = False
    """After each round, ascend the exact return in a copy of its memory and policy together."""
    polish_steps: int = 400
    """The number of Adam steps in each polish."""
    polish_learning_rate: float = 0.1
    """Adam's learning rate for the polish, and for the objective "return"."""

    def __post_init__(self) -> None:
        steps = "memory_steps", "policy_steps", "polish_steps"
        for name in ("restarts", "rounds", "candidates", *steps, "discount_count"):
            check_count(name, getattr(self, name))
        for name in ("memory_learning_rate", "policy_learning_rate", "polish_learning_rate"):
            check_positive(name, getattr(self, name))
        check_not_negative("reward_weight", self.reward_weight)
        for name in ("exploration", "carry_over", "adam_beta2"):
            check_chance(name, getattr(self, name))
        if self.adam_beta2 == 1:
            raise InputError("adam_beta2 must be below 1, such as 0.999.")
        check_choice("first_policy", self.first_policy, get_args(FirstPolicy))
        low, high = _unit_pair("discount_range", self.discount_range)
        if not low <= high < 1:
            raise InputError(
                f"discount_range must rise and stay below 1, as (0.8, 0.99) does: {(low, high)}."
            )

    @classmethod
    def paper(cls) -> Self:
        """Appendix B of the paper, which doubles the steps on T-Maze and Parity Check."""
        return cls(
            restarts=1,
            rounds=1,
            first_policy="return",
            memory_steps=50_000,
            memory_learning_rate=0.01,
            policy_steps=50_000,
            policy_learning_rate=0.01,
            adam_beta2=0.999,
            squared=True,
            reward_weight=0.0,
            discount_range=DISCOUNT_RANGE,
            redraw_discounts=False,
        )
