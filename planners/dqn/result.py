"""What a DQN run returns, and the checks that keep a broken run from becoming a score."""

from dataclasses import dataclass

import numpy as np

from vemodels.data.spaces import Spaces
from vemodels.errors import DivergedError, InputError
from vemodels.interfaces import Policy, World
from vemodels.planners.dqn.policy import GreedyPolicy, QPolicy
from vemodels.planners.dqn.q_learning import UNLOGGED_VALUE, DQNSettings, LearnerState, q_in_numpy
from vemodels.training import is_finite

SCORED_EPISODES = 100
_CURVE_POINTS = 25


@dataclass(frozen=True, eq=False)
class DQNResult:
    """One run of DQN. `episode_returns` against `episode_ends` is its learning curve.

    Attributes:
        episode_returns: the true, undiscounted return of each finished episode, in order.
        episode_ends: the number of environment steps taken when each episode ended.
        hold: the number of steps for which `agent` repeats each action.
        policy: a function from an observation to the greedy action.
        spaces: the environment's spaces, if it has no compiled `Dynamics`.
    """

    episode_returns: np.ndarray
    episode_ends: np.ndarray
    policy: GreedyPolicy
    hold: int = 1
    spaces: Spaces | None = None

    @property
    def agent(self) -> Policy:
        """The greedy policy, for `evaluate`, `collect` and `save`."""
        greedy, spaces = self.policy, self.spaces or self.policy.spaces
        return QPolicy(spaces=spaces, params=greedy.params, hold=self.hold, encoder=greedy.encoder)

    @property
    def value(self) -> float:
        """The mean return of the last 100 episodes, exploration included."""
        return float(self.episode_returns[-SCORED_EPISODES:].mean())


def learning_curve(result: DQNResult, steps: int) -> list[float | None]:
    """The mean return of the episodes that ended in each of 25 equal parts of `steps`."""
    edges = np.linspace(0, steps, _CURVE_POINTS + 1)
    counts = np.histogram(result.episode_ends, edges)[0]
    totals = np.histogram(result.episode_ends, edges, weights=result.episode_returns)[0]
    return [round(total / n, 2) if n else None for total, n in zip(totals, counts, strict=True)]


def _diverged(what: str, settings: DQNSettings) -> DivergedError:
    return DivergedError(
        f"DQN diverged: {what}. Lower dqn_learning_rate from {settings.learning_rate:g}."
    )


def _check_replay(state: LearnerState) -> None:
    if not is_finite(state.replay):
        raise DivergedError(
            "DQN was given a NaN or infinite reward or observation. Check the environment; "
            "with a model, refit it with a lower learning_rate."
        )


def check_finite(state: LearnerState, settings: DQNSettings) -> None:
    """Stop a run whose weights are not finite, and say whether the data or DQN was at fault."""
    if not is_finite(state.params):
        _check_replay(state)
        raise _diverged("its weights are NaN or infinite", settings)


def finish(
    scores: np.ndarray,
    state: LearnerState,
    settings: DQNSettings,
    discount: float,
    world: World | None,
) -> DQNResult:
    """The result of a run from each decision's true reward, end and length, [3, T, C]."""
    rewards, ended, lengths = scores
    _check_replay(state)
    policy = GreedyPolicy(state.params, world)
    # Adam and tanh can keep a diverged network finite, so compare with the largest true value.
    bound = max(1.0, np.abs(state.replay.rewards).max()) / (1 - discount)
    values = q_in_numpy(policy.params, state.replay.observations[: settings.round_steps])
    largest = np.abs(values[values != UNLOGGED_VALUE]).max()
    if not largest < 100 * bound:
        raise _diverged(f"it has a value of {largest:.3g}, but the bound is {bound:.3g}", settings)
    steps, copies = np.nonzero(ended)
    if not steps.size:
        raise InputError(f"No episode ended in {lengths.sum():.0f} DQN steps; give it more steps.")
    returns = rewards.cumsum(0, dtype=np.float64)[steps, copies]
    if not np.isfinite(returns).all():
        raise DivergedError("The environment returned a NaN or infinite reward; check its step.")
    for copy in np.unique(copies):
        returns[copies == copy] = np.diff(returns[copies == copy], prepend=0)
    return DQNResult(returns, lengths.sum(1, dtype=int).cumsum()[steps], policy, settings.hold)
