"""The interface that `tables.py` and `vectors.py` implement for `improve` and `evaluate_on_log`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from vemodels.interfaces import Policy
from vemodels.records.transitions import Transitions

Fit = Callable[[Transitions], Any]
"""A function from steps to the model in which to plan."""


class Reweighting(NamedTuple):
    """A policy as weights on a log's T steps. Where it lacks support, it takes the logged action.

    Attributes:
        ratios: how much likelier it is than the logging policy to take each step's action, [T].
        doubts: the probability that it really takes another action, which lacks support, [T].
    """

    ratios: np.ndarray
    doubts: np.ndarray


class Values(NamedTuple):
    """One estimate of a policy's values, at each of a log's steps, [T].

    Attributes:
        here: the value of the step's state.
        following: the value of its next state.
        weights: how much its reward counts towards the value that was asked for.
        doubts: the policy's `Reweighting.doubts`, with any that this estimate adds.
        strayed: the fraction of the policy's steps that are in states unlike the log's.
    """

    here: np.ndarray
    following: np.ndarray
    weights: np.ndarray
    doubts: np.ndarray
    strayed: float = 0.0


class Change(NamedTuple):
    """A state in which the policy departs from the logging one.

    Attributes:
        state: the state's label, or for vectors the most unusual coordinates of a region's centre.
        steps: how many of the log's steps are there.
        logged_action: the action that the log took most often.
        action: the action to which the policy moves probability.
        logged_probability: how often the log took `action`.
        probability: how often the policy takes it.
    """

    state: str
    steps: int
    logged_action: str
    action: str
    logged_probability: float
    probability: float


class Proposal(NamedTuple):
    """A policy planned on the whole log, and its value in the model that made it, if it has one."""

    agent: Policy
    in_sample_value: float | None
    changes: tuple[Change, ...]


class LogMethod(Protocol):
    """Planning and estimating values on one log. A plan of None is the logging policy.

    Attributes:
        places: for each step, its row in the two arrays below, [T].
        logged: the estimate of the logging policy, [P, A].
        supported: which actions the log has tried there, [P, A].
        misplaced: the probability that a step is on the wrong side of a boundary in `logged`, [T].
    """

    data: Transitions
    folds: int
    most_visits: int
    places: np.ndarray
    logged: np.ndarray
    supported: np.ndarray
    misplaced: np.ndarray

    def plans(self, rows: np.ndarray, fit: Fit | None, min_visits: Sequence[float]) -> list[Any]:
        """A plan for each threshold, made from the steps in the mask `rows` alone."""

    def reweighting(self, plan: Any) -> Reweighting: ...

    def focus_on(self, policy: Reweighting) -> None:
        """Fit the features of `values` to this policy's rewards, since it alone will be scored."""

    def values(self, policy: Reweighting, starts: np.ndarray) -> list[Values]:
        """A low-bias and a smoothed estimate of the values, which `starts` [T] weights."""

    def logged_value(self) -> tuple[float, np.ndarray] | None:
        """The logging policy's value and each step's influence, if this is better than `values`."""

    def proposal(self, plan: Any) -> Proposal:
        """Describe a plan that was made from the whole log, for the user."""
