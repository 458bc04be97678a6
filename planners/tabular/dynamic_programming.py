"""What a tabular planner returns, and value iteration."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from vemodels.errors import check_count, check_positive
from vemodels.records import bellman
from vemodels.records.bellman import TabularModel

if TYPE_CHECKING:
    from vemodels.interfaces import Policy


@dataclass(frozen=True, eq=False)
class Plan:
    """A deterministic policy, and what its planner believes about it.

    Attributes:
        policy: the action in each state, [S], or −1 where no action is allowed.
        values: the planner's estimate of each state's value in the model, [S].
        iterations: the number of sweeps or policy improvements that were made.
        converged: whether the planner reached a fixed point.
    """

    policy: np.ndarray
    values: np.ndarray
    iterations: int
    converged: bool
    _model: TabularModel | None = field(default=None, repr=False)

    @property
    def agent(self) -> "Policy":
        """`policy` in the model's own labels, for `evaluate`, `collect` and `save`."""
        from vemodels.policies.table import TablePolicy  # It loads JAX.

        actions = len(self._model.rewards) if self._model else int(self.policy.max()) + 1
        labels, spaces = (getattr(self._model, name, None) for name in ("labels", "spaces"))
        return TablePolicy.of(self.policy, actions, labels=labels, spaces=spaces)


Planner = Callable[[TabularModel], Plan | ArrayLike]


def policy_of(plan: Plan | ArrayLike) -> np.ndarray:
    """A planner may return the policy alone."""
    return np.asarray(getattr(plan, "policy", plan))


def value_iteration(
    model: TabularModel, *, tolerance: float = 1e-11, max_sweeps: int = 1_000_000
) -> Plan:
    """Repeat v ← max_a (r + γ · c · P v) in a true MDP or a learned model.

    Ties go to the lowest action. A low-rank model stays factored.

    Args:
        model: an `MDP` or a fitted tabular model.
        tolerance: stop when v is provably this close to optimal, relative to its largest entry.
        max_sweeps: the largest number of sweeps to make.

    Returns:
        The policy and its values in the model.

    Examples:
        >>> from vemodels import MDP
        >>> from vemodels.planners import value_iteration
        >>> stay, switch = [[1, 0], [0, 1]], [[0, 1], [1, 0]]
        >>> plan = value_iteration(MDP([stay, switch], rewards=[[0, 1], [0, 0]], discount=0.9))
        >>> plan.policy.tolist(), plan.values.round(3).tolist()
        ([1, 0], [9.0, 10.0])
    """
    bellman.check_model(model)
    check_positive("tolerance", tolerance)
    check_count("max_sweeps", max_sweeps)
    return Plan(*bellman.solve(model, tolerance=tolerance, max_sweeps=max_sweeps), model)
