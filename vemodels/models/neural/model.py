"""A neural model of a task, with a limit on the rank of every weight matrix of its dynamics.

Axes: T steps, B transitions, D state coordinates, A actions.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling, seeds
from vemodels._support.progress import Progress, silent
from vemodels.data.matching import without_forms
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions, flatten_with_note
from vemodels.errors import InputError, check_count, check_not_negative, check_positive, check_type
from vemodels.interfaces import Prediction, World
from vemodels.losses.kinds import check_fits
from vemodels.losses.protocols import NeuralLoss, SequenceLoss, StochasticLoss, ValueAwareLoss
from vemodels.models.fitted import FitRecord, fit_of, with_fit
from vemodels.models.neural import fitting
from vemodels.models.neural.world import NeuralWorld

MAX_MEMBERS = 64


@dataclass(frozen=True, eq=False)
class NeuralModel:
    """A neural model s̃′ = f(s, a), in which every layer is tanh(D K x + b) and D K has rank ≤ k,
    as in [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506). A fitted one is a `WorldModel`.

    The last layer has no tanh. `fit` minimises `loss.next_state_error(s̃′, s′)` with Adam on
    uniform minibatches. A `ValueAwareLoss` measures the error with a value network, which is
    learned at the same time. With a `StochasticLoss` the model also predicts variances, and `step`
    samples from them. A `SequenceLoss` unrolls the model along several logged steps.

    The reward and the probability of continuing come from a second small network of (s, a, s′). It
    has no rank limit, and is trained the same way for every loss.

    Attributes:
        rank: the rank limit k, or "full" for plain weight matrices.
        width: the number of units in each hidden layer.
        depth: the number of hidden layers.
        batch_size: the number of transitions in a minibatch.
        learning_rate: Adam's learning rate.
        max_steps: the number of updates that `fit` makes.
        anneal: lower the learning rate linearly to 0.
        predict_change: the network predicts the change s̃′ − s instead of the next state.
        standardize: the network's inputs and outputs, and the states that the loss sees, are
            scaled to mean 0 and variance 1 on the data.
        unmix: work in the data's slow features, which separate the task from faster signals that
            are mixed into its coordinates. This change is linear, so it does not raise the rank.
        reward_weight: the weight of mean (r̃ − r)². Any weight but 1 implies `joint_reward`.
        joint_reward: f predicts the reward too, within the rank limit, as in the paper.
        members: the size of the ensemble. Members differ in their initial weights and minibatches.
        shrinkage: the penalty on each input of the second network, which drops those that it
            does not need.
        kept_states: the most logged states to keep, for planners to start from. They are saved
            with the model, so whoever has the file can read them. 0 keeps none.

    Examples:
        >>> from vemodels import MLELoss, NeuralModel
        >>> from vemodels.environments import CartPole, collect
        >>> data = collect(CartPole(), 1000)
        >>> model = NeuralModel(rank=4, max_steps=300).fit(data, MLELoss())
        >>> next_states, rewards = model.predict(data.states, data.actions)
        >>> float(abs(next_states - data.next_states).mean()) < 0.02
        True
    """

    rank: int | Literal["full"]
    _: KW_ONLY
    width: int = 32
    depth: int = 2
    batch_size: int = 128
    learning_rate: float = 1e-2
    max_steps: int = 30_000
    anneal: bool = True
    predict_change: bool = True
    standardize: bool = True
    reward_weight: float = 1.0
    joint_reward: bool = False
    members: int = 1
    shrinkage: float = 3e-5
    kept_states: int = 10_000
    unmix: bool = False
    _fit: fitting.NeuralFit | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.reward_weight != 1:  # The weight would otherwise have no effect.
            object.__setattr__(self, "joint_reward", True)
        if self.rank != "full":
            check_count("rank", self.rank)
        for name in ("width", "depth", "max_steps", "batch_size"):
            check_count(name, getattr(self, name))
        if check_count("members", self.members) > MAX_MEMBERS:
            raise InputError(f"{self.members:,} members is past the limit of {MAX_MEMBERS}.")
        check_count("kept_states", self.kept_states, least=0)
        check_positive("learning_rate", self.learning_rate)
        check_positive("reward_weight", self.reward_weight)
        check_not_negative("shrinkage", self.shrinkage)

    @classmethod
    def paper(cls, rank: int | Literal["full"]) -> NeuralModel:
        """The model with the settings of the paper's table 1."""
        return cls(
            rank,
            width=256,
            batch_size=32,
            learning_rate=5e-5,
            max_steps=1_000_000,
            anneal=False,
            predict_change=False,
            standardize=False,
            joint_reward=True,
        )

    def fit(
        self,
        data: Transitions,
        loss: NeuralLoss | ValueAwareLoss | StochasticLoss | SequenceLoss,
        *,
        seed: int = 0,
        progress: Progress = silent,
        start: NeuralModel | None = None,
    ) -> NeuralModel:
        """Return a fitted copy. One seed gives every loss the same initial weights and minibatches.

        Its `record.history` holds the mean minibatch loss since the previous check.

        Args:
            start: a fitted model of the same shape. Training begins from its predictions, whatever
                the new data's scale. `learning_rate` then also caps that of the reward network.
        """
        check_type("data", data, Transitions, "Transitions, as from collect() or read_log()")
        if data.num_states is not None:
            raise InputError("These states are indices, so they need a LowRankModel.")
        check_fits(loss, "neural")
        data = flatten_with_note(data)
        first = fit_of(start).world if start else None
        ours = fitting.network_of(self, without_forms(data.spaces), loss), self.members, self.unmix
        theirs = first and replace(first.network, spaces=without_forms(first.network.spaces))
        if first and (theirs, first.members, bool(first.frame)) != ours:
            raise InputError(
                "start must have this model's rank, sizes, members, unmix, task and variances."
            )
        with compiling.float32():
            return with_fit(self, fitting.fit(self, data, loss, seed, progress, first))

    def predict(self, states: ArrayLike, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The mean next states [B, D] and rewards [B] of `states` [B, D] and `actions`.

        Actions are indices [B], or continuous ones [B, A].
        """
        states = self._checked_states(states)
        with compiling.float32():
            found = _call(self.predictor, states, self._checked_actions(actions, len(states)))
        return np.asarray(found[0]), np.asarray(found[1])

    def step(self, key: jax.Array, states: jax.Array, actions: jax.Array) -> Prediction:
        """Predict one step, as a `WorldModel`. In an ensemble, member i mod M predicts row i."""
        return self._bare_world().step(key, states, actions)

    def rollout(self, states: ArrayLike, actions: ArrayLike, *, seed: int = 0) -> Prediction:
        """Follow `actions` [T, B] or [T, B, A] from `states` [B, D], in the model alone.

        Returns:
            Each step's prediction, [T, B, ...]. A rollout never stops: the product of
            `continuation` so far is the probability that its episode has not terminated.
        """
        states = self._checked_states(states)
        actions = self._checked_actions(actions, None, len(states))
        with compiling.float32():
            keys = jax.random.split(seeds.key(seed, "rollout"), len(actions))
            return jax.device_get(_roll_out(self._bare_world(), keys, states, actions))

    @property
    def world(self) -> World:
        """The model as a `World`, which is what planners use."""
        return replace(self._bare_world(), discount=self.discount, coverage=fit_of(self).coverage)

    @property
    def predictor(self) -> Partial:
        """`predict` without its checks: a pure function that can be passed into compiled code."""
        return Partial(NeuralWorld.mean, fit_of(self).world.multiplied_out())

    @property
    def matrices(self) -> list[np.ndarray]:
        """Each layer's weight matrix D K, [outputs, inputs], in the first member."""
        params = fit_of(self).world.multiplied_out().params
        return [params[f"layer{index}_D"]["w"][0].T for index in range(self.depth + 1)]

    @property
    def record(self) -> FitRecord:
        """The training loss, the steps, and whether the loss had levelled off."""
        return fit_of(self).record

    @property
    def discount(self) -> float:
        """The data's discount factor γ."""
        return fit_of(self).discount

    @property
    def spaces(self) -> Spaces:
        """The sizes of its states and actions, and the bounds of continuous ones."""
        return fit_of(self).world.network.spaces

    @property
    def state_size(self) -> int:
        """The number D of state coordinates."""
        return self.spaces.observations

    @property
    def num_actions(self) -> int:
        """The number of discrete actions, or the length of a continuous one."""
        return self.spaces.actions

    def _bare_world(self) -> NeuralWorld:
        if fit_of(self).coverage is None:
            raise InputError(
                "This model is from a version that learned no termination and kept no states. "
                "Refit it to roll it out or plan in it alone; DQN in its task still works."
            )
        return fit_of(self).world.multiplied_out()

    def _checked_states(self, states: ArrayLike) -> np.ndarray:
        return arrays.finite("states", states, (None, self.state_size), np.float32)

    def _checked_actions(self, actions: ArrayLike, *shape: int | None) -> np.ndarray:
        if self.spaces.bounds:
            return arrays.finite("actions", actions, (*shape, self.num_actions), np.float32)
        return arrays.indices("actions", actions, shape, self.num_actions)


_call = jax.jit(lambda predictor, states, actions: predictor(states, actions))


@compiling.jit
def _roll_out(
    world: NeuralWorld, keys: jax.Array, states: jax.Array, actions: jax.Array
) -> Prediction:
    def step(states: jax.Array, given: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, Prediction]:
        prediction = world.step(given[0], states, given[1])
        return prediction.next_states, prediction

    return jax.lax.scan(step, states, (keys, actions))[1]
