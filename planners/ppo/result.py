"""What a run of PPO gives: its returns, and the trained agent as a `Policy` that can be saved."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import haiku as hk
import jax
import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling
from vemodels._support.seeds import stream
from vemodels.interfaces import Policy, static
from vemodels.planners.ppo.distributions import distribution_for
from vemodels.planners.ppo.learner import Learner, LearnerState, Moments
from vemodels.planners.ppo.methods import Method
from vemodels.planners.ppo.network import AgentNetwork, Carry
from vemodels.records.spaces import Spaces
from vemodels.storage.archive import Contents, Format

FINAL_SHARE = 0.05
FINAL_EPISODES = 30

_act = jax.jit(Learner.act, static_argnums=0)


@dataclass(frozen=True, eq=False)
class PPOResult:
    """The episodes of one seed's training, by the update in which they ended.

    Attributes:
        steps: the environment steps taken by the end of each update, [U].
        episodes: how many episodes ended in each update, including truncated ones, [U].
        return_sums, discounted_sums: the sums of their undiscounted and discounted returns, [U].
        losses: the unweighted `critic_loss`, `successor_loss` and `discrepancy_loss` in each
            update, [U]. A loss that the method lacks is NaN.
    """

    steps: np.ndarray
    episodes: np.ndarray
    return_sums: np.ndarray
    discounted_sums: np.ndarray
    _learner: Learner = field(repr=False)
    _state: LearnerState = field(repr=False)
    _spaces: Any = field(default=None, repr=False)
    losses: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def agent(self) -> Policy:
        """The trained agent, for `evaluate`, `collect` and `save`."""
        return RecurrentPolicy(
            spaces=self._spaces,
            params=self._state.params,
            moments=self._state.observations if self._learner.standardize else None,
            recurrent=self._learner.network.method.recurrent,
        )

    @property
    def value(self) -> float:
        """The mean undiscounted return in the last 5% of the updates, or in enough updates to hold
        30 episodes if that is more. It is NaN if no episode ended."""
        return self._final(self.return_sums)

    @property
    def discounted_value(self) -> float:
        """The mean discounted return of the same episodes."""
        return self._final(self.discounted_sums)

    def curve(self, points: int = 25, *, discounted: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The last step of each of `points` spans of training, and the mean return in each.

        A span in which no episode ended has NaN.
        """
        spans = np.array_split(np.arange(len(self.steps)), min(points, len(self.steps)))
        sums = self.discounted_sums if discounted else self.return_sums
        means = [self._mean(sums, span) for span in spans]
        return self.steps[[span[-1] for span in spans]], np.array(means)

    def player(self, seed: int = 0) -> "PPOPlayer":
        """The trained agent with a blank memory. Take a new player for each episode."""
        return PPOPlayer(self._learner, self._state, seed)

    def _final(self, sums: np.ndarray) -> float:
        enough = int(np.searchsorted(self.episodes[::-1].cumsum(), FINAL_EPISODES)) + 1
        return self._mean(sums, slice(-max(enough, int(FINAL_SHARE * len(sums))), None))

    def _mean(self, sums: np.ndarray, span: Any) -> float:
        count = self.episodes[span].sum()
        return float(sums[span].sum() / count) if count else np.nan


class PPOPlayer:
    """Call it with each observation vector [D] of an episode in turn, for a sampled action.

    A discrete action counts from 0. A continuous one is a vector [A], which is not clipped.
    """

    def __init__(self, learner: Learner, state: LearnerState, seed: int) -> None:
        self._network, self._act = learner.network, partial(_act, learner, jax.device_put(state))
        self._carry, self._random = self._network.blank(1), stream(seed, "player")

    def __call__(self, observation: ArrayLike) -> Any:
        seen = arrays.finite("observation", observation, (self._network.observation_size,))
        noise = self._network.distribution.noise(self._random, 1)
        with compiling.float32():
            self._carry, actions = self._act(self._carry, seen[None], noise)
        return np.asarray(actions)[0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecurrentPolicy(Policy):
    """Samples its actions as in training. The carry is the GRU's state and the last action.

    Attributes:
        moments: the observations' means and variances, if the policy standardises them.
    """

    params: hk.Params
    moments: Moments | None
    recurrent: bool = static()

    def init(self) -> Carry:
        return self._network.blank(1)

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        network = self._network
        inputs = self.moments.standardize(observation) if self.moments else observation
        noise = network.distribution.noise_from(key)
        carry, actions = network.act(self.params, carry, inputs[None], noise[None])
        return carry, actions[0]

    @property
    def _network(self) -> AgentNetwork:
        return AgentNetwork(
            method=Method(recurrent=self.recurrent),
            distribution=distribution_for(self.spaces),
            observation_size=self.spaces.observations,
            hidden=len(self.params["actor"]["b"]),
            features=0,
        )


def _pack(policy: RecurrentPolicy) -> Contents:
    header = {"spaces": policy.spaces._asdict(), "recurrent": policy.recurrent}
    moments = policy.moments.by_name() if policy.moments else None
    return Contents(header, {"weights": policy.params, "observation_moments": moments})


def _unpack(stored: Contents) -> RecurrentPolicy:
    moments = stored.nested("observation_moments")
    return RecurrentPolicy(
        spaces=Spaces(**stored.header["spaces"]),
        params=stored.nested("weights"),
        moments=Moments(**moments) if moments else None,
        recurrent=stored.header["recurrent"],
    )


FORMAT = Format(RecurrentPolicy, 1, _pack, _unpack)
