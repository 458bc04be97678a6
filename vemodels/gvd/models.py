"""The errors of a model and of a memory on one scale: the distance from the true general values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels.errors import InputError, check_type, unknown
from vemodels.gvd.closed_loop import MAX_PAIRS, ClosedLoop, discount_rows
from vemodels.records import bellman
from vemodels.records.bellman import TabularModel
from vemodels.records.mdp import MDP
from vemodels.records.pomdp import POMDP, Memory


class ModelDiscrepancy(NamedTuple):
    """Three distances between general value functions ψ. total ≤ memory_part + model_part."""

    total: float
    """The distance from the environment to the model."""
    memory_part: float
    """The distance from the environment to the effective MDP. It is the GVD, and 0 in an MDP."""
    model_part: float
    """The distance from the effective MDP to the model."""


def model_discrepancy(
    task: POMDP | MDP,
    model: TabularModel,
    *,
    memory: Memory | None = None,
    policy: ArrayLike | None = None,
    cumulants: str | ArrayLike = "one-hot",
    discounts: ArrayLike | None = None,
) -> ModelDiscrepancy:
    """How far a model's general values ψ̃ are from the true ones: √(Σ_z w(z) ‖ψ(z) − ψ̃(z)‖²).

    Here ψ̃ = f + G P̃_π ψ̃, and w is the discounted occupancy. A state-action pair that the model
    does not allow gives no reward and ends the episode.

    Args:
        task: the true MDP or POMDP.
        model: any tabular model over z = (o, m), or over the states of an MDP.
        memory: the agent's memory. By default it has none.
        policy: probabilities [Z, A], or actions [Z]. Uniform by default.
        cumulants: the signal f. Give "one-hot" for the successor error that MLE favours, "reward"
            for the value error that VE aims at, or features [Z, K].
        discounts: a number, g(o) [O], or several such vectors [N, O], over which the squares are
            averaged. γ by default.

    Examples:
        >>> from vemodels import MDP
        >>> from vemodels.gvd import model_discrepancy
        >>> task = MDP([[[0, 1], [1, 0]]], [[1, 1]], 0.9)  # Two states alternate, and both pay 1.
        >>> model = MDP([[[1, 0], [0, 1]]], [[1, 1]], 0.9)  # The dynamics are wrong.
        >>> model_discrepancy(task, model).total > 1
        True
        >>> model_discrepancy(task, model, cumulants="reward").total < 1e-9  # The values are right.
        True
    """
    check_type("task", task, MDP | POMDP, "an MDP or a POMDP, such as env.mdp")
    observations = check_sizes(task, model, memory)
    memory_states = memory.num_states if memory else 1
    by_observation = discount_rows(task.discount if discounts is None else discounts, observations)

    if isinstance(task, POMDP):
        uniform = np.full((observations, task.num_actions), 1 / task.num_actions)
        loop = ClosedLoop(task, uniform if policy is None else policy, memory)
        actions, weights = loop.policy.T, loop.weights()
        references = (
            [loop.values(cumulants, g, lambda_=lambda_) for lambda_ in (1.0, 0.0)]
            for g in by_observation
        )
    else:
        given = bellman.uniform_policy(task.allowed) if policy is None else policy
        actions = bellman.policy_weights(given, task.allowed)
        steps, signal = _under_policy(task, actions, cumulants)
        visits = np.linalg.solve(np.eye(observations) - task.discount * steps.T, task.start)
        weights = np.maximum(visits, 0) / visits.sum()
        references = ([_values(steps, signal, g)] * 2 for g in by_observation)

    in_model = _under_policy(model, actions, cumulants)
    squares = []
    for g, (true, effective) in zip(by_observation, references, strict=True):
        modelled = _values(*in_model, g.repeat(memory_states))
        gaps = true - modelled, true - effective, effective - modelled
        squares.append([weights @ np.square(gap).sum(1) for gap in gaps])
    return ModelDiscrepancy(*np.sqrt(np.mean(squares, 0)).tolist())


def check_sizes(task: POMDP | MDP, model: TabularModel, memory: Memory | None) -> int:
    """Refuse a model that is not over this task and memory. Return the number of observations."""
    bellman.check_model(model)
    observations = task.num_observations if isinstance(task, POMDP) else task.num_states
    if memory is not None:
        if not isinstance(task, POMDP):
            raise InputError("A memory needs a POMDP. Pass POMDP.from_mdp(mdp).")
        memory.check_fits(task)
    num_actions, num_states = model.rewards.shape
    needed = observations * (memory.num_states if memory else 1)
    if (num_actions, num_states) != (task.num_actions, needed):
        carried = f"a memory of {memory.num_states} states" if memory else "no memory"
        raise InputError(
            f"The model has {num_states} states and {num_actions} actions, but {observations} "
            f"observations with {carried} need {needed} states and {task.num_actions} actions. "
            "Pass the memory with which the model's data was collected."
        )
    if needed > MAX_PAIRS:
        raise InputError(f"{needed:,} states is past a discrepancy's limit of {MAX_PAIRS:,}.")
    return observations


def _under_policy(
    model: TabularModel, actions: np.ndarray, cumulants: str | ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """P̃_π [Z, Z] and f [Z, K], for π as [A, Z]."""
    actions, identity = actions * model.allowed, np.eye(actions.shape[1])
    steps = np.einsum("az,azt->zt", actions * model.continuation, model.expect(identity))
    if not isinstance(cumulants, str):
        return steps, arrays.finite("cumulants", cumulants, (len(steps), None))
    if cumulants not in ("one-hot", "reward"):
        raise unknown("cumulant", cumulants, ["reward", "one-hot"], also="features [Z, K]")
    return steps, identity if cumulants == "one-hot" else (actions * model.rewards).sum(0)[:, None]


def _values(steps: np.ndarray, signal: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    return np.linalg.solve(np.eye(len(steps)) - discounts[:, None] * steps, signal)
