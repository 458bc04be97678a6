"""A neural model of a task, with a limit on the rank of every weight matrix of its dynamics.

Axes: T steps, B transitions, D state coordinates, A actions.
"""

from __future__ import annotations

import time
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling, footprint, seeds
from vemodels._support.progress import Progress, silent
from vemodels.data.coverage import Coverage
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions, check_vectors
from vemodels.errors import (
    InputError,
    check_count,
    check_discount,
    check_not_negative,
    check_positive,
    check_type,
    warn,
)
from vemodels.interfaces import Prediction
from vemodels.losses.protocols import (
    NeuralLoss,
    SequenceLoss,
    StochasticLoss,
    ValueAwareLoss,
    check_suits,
    traits_of,
)
from vemodels.models.fitted import FitRecord, blank_record, fit_of, header_of, record_of, with_fit
from vemodels.models.given_reward import RewardFunction
from vemodels.models.neural.rewards import RewardNetwork, RewardScales
from vemodels.models.neural.training import CHUNK, EVALUATION_SHAPE, train_networks
from vemodels.models.neural.world import (
    FactoredNetwork,
    NeuralWorld,
    SlowFeatures,
    pack_world,
    unpack_world,
)
from vemodels.nets import blank_step
from vemodels.storage.archive import Contents, Format
from vemodels.training import check_params, is_finite

MAX_MEMBERS = 64
_Loss = NeuralLoss | ValueAwareLoss | StochasticLoss | SequenceLoss


class NeuralFit(NamedTuple):
    """All that a fit learned. A file of format version 1 has no `coverage`."""

    world: NeuralWorld
    coverage: Coverage | None
    record: FitRecord
    loss_params: Any = None


@dataclass(frozen=True, eq=False)
class NeuralModel:
    """A neural model s̃′ = f(s, a), in which every layer is tanh(D K x + b) and D K has rank ≤ k,
    as in [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506).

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
    _fit: NeuralFit | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.reward_weight != 1:  # The weight would otherwise have no effect.
            object.__setattr__(self, "joint_reward", True)
        if self.rank != "full":
            check_count("rank", self.rank)
        for name in ("width", "depth", "max_steps", "batch_size"):
            check_count(name, getattr(self, name))
        check_count("members", self.members, most=MAX_MEMBERS)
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

    def init(self, key: Array, data: Transitions, loss: _Loss | None = None) -> dict[str, Any]:
        """The parameters of the "dynamics" and of the "reward" network, with a leading axis of
        members. Call this outside `jax.jit`.

        Give a `loss` if it needs variances, and give the same one to `apply` and `with_params`.
        """
        with compiling.float32():
            world = self._for_params(data, loss).init(*jax.random.split(key), members=self.members)
        return {"dynamics": world.params, "reward": world.reward_params}

    def apply(
        self, params: dict[str, Any], data: Transitions, loss: _Loss | None = None
    ) -> NeuralWorld:
        """The `World` as a pure and differentiable function of `params`.

        These hold each matrix as its two factors, so the rank limit holds whatever their values.
        The networks work in the units of `data`, but a fitted model keeps its own units.
        """
        blank, sizes = self._for_params(data, loss), (jax.random.key(0), self.members)
        dynamics = FactoredNetwork.init.eval_shape(blank.network, *sizes)
        reward = RewardNetwork.init.eval_shape(RewardNetwork(blank.spaces), *sizes)
        check_params(params, {"dynamics": dynamics, "reward": reward})
        return replace(blank, params=params["dynamics"], reward_params=params["reward"])

    def with_params(
        self, params: dict[str, Any], data: Transitions, loss: _Loss | None = None
    ) -> NeuralModel:
        """The fitted model with these parameters. It knows no loss, so its `record` has NaN."""
        if not is_finite(params):
            raise InputError("params holds a NaN or infinity.")
        world = self.apply(jax.device_get(params), data, loss)
        coverage = world.covering(data, states=self.kept_states).coverage
        return with_fit(self, NeuralFit(world, coverage, blank_record(data)))

    def fit(
        self,
        data: Transitions,
        loss: _Loss,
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
        check_vectors(data)
        check_suits(loss, "neural")
        check_type("start", start, NeuralModel | None, "a fitted NeuralModel")
        if data.spaces.has_images:
            warn(
                "These observations are images, and this model predicts each of their numbers. "
                "--model latent (LatentModel) is the model for images."
            )
        began, data = time.perf_counter(), data.flattened()
        earlier = fit_of(start).world if start else None
        blank = self._blank(data, loss, earlier)
        coverage = Coverage.of(data, self.kept_states, seeds.stream(seed, "kept states"))
        with compiling.float32():
            trained_with, traits = loss, traits_of(loss)
            if traits.for_data:  # It sees the log in the units that it works in.
                standard = blank.units.states.standard
                seen = data if traits.real_units else blank.in_frame(data)._with_states(standard)
                trained_with = traits.for_data(seen, seed)
            world = replace(blank, network=self._network(data.spaces, trained_with))
            keys = (seeds.key(seed, each) for each in ("initialisation", "outcomes"))
            world = world.init(*keys, members=self.members)
            world = world.continuing(earlier) if earlier else world
            world, own, final, history = train_networks(
                self, world, data, trained_with, seed, progress, fresh=not start
            )
        seconds = time.perf_counter() - began
        record = record_of(history, seconds, loss, transitions=len(data), seed=seed)
        if (found := traits_of(trained_with).importances) is not None and not world.frame:
            record.settings["importances"] = tuple(map(float, found))
        return with_fit(self, NeuralFit(world, coverage, replace(record, loss=final), own))

    def with_reward(self, function: RewardFunction) -> NeuralModel:
        """This model with another reward, for planning with no refit. Termination is unchanged.

        Args:
            function: a JAX function from states [B, D], actions and next states to rewards [B].
                They are in the form that `predict` takes and gives.
        """
        fit, world = fit_of(self), self.world.with_reward(function)
        bare = replace(world, coverage=None)
        return with_fit(self, fit._replace(world=bare, coverage=world.coverage))

    def predict(self, states: ArrayLike, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The mean next states [B, D] and rewards [B] of `states` [B, D] and `actions`, which are
        indices [B] or continuous [B, A]."""
        world, states = fit_of(self).world.multiplied_out(), self._checked_states(states)
        with compiling.float32():
            return jax.device_get(_mean(world, states, self._checked_actions(actions, len(states))))

    def step(self, key: Array, states: Array, actions: Array) -> Prediction:
        """Predict one step, as its `world` does. Member i mod M predicts row i."""
        return self._bare_world().multiplied_out().step(key, states, actions)

    def rollout(self, states: ArrayLike, actions: ArrayLike, *, seed: int = 0) -> Prediction:
        """Follow `actions` [T, B] or [T, B, A] from `states` [B, D], in the model alone.

        It gives each step's prediction, [T, B, ...]. A rollout never stops: the product of
        `continuation` so far is the probability that its episode has not terminated.
        """
        states = self._checked_states(states)
        actions = self._checked_actions(actions, None, len(states))
        with compiling.float32():
            keys = jax.random.split(seeds.key(seed, "rollout"), len(actions))
            world = self._bare_world().multiplied_out()
            return jax.device_get(_roll_out(world, keys, states, actions))

    @property
    def world(self) -> NeuralWorld:
        """The model as a `World`, which is what planners use."""
        return replace(self._bare_world(), coverage=fit_of(self).coverage)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters in the form that `init` gives, for this model's own `apply`."""
        return {"dynamics": fit_of(self).world.params, "reward": fit_of(self).world.reward_params}

    @property
    def loss_params(self) -> Any:
        """The parameters that its loss owned, with a leading axis of members. No file has them."""
        return fit_of(self).loss_params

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
        return fit_of(self).world.discount

    @property
    def spaces(self) -> Spaces:
        """The sizes of its states and actions, and the bounds of continuous ones."""
        return fit_of(self).world.network.spaces

    @property
    def num_actions(self) -> int:
        """The number of discrete actions, or the length of a continuous one."""
        return self.spaces.actions

    def _network(self, spaces: Spaces, loss: Any = None) -> FactoredNetwork:
        shape = self.rank, self.width, self.depth, self.predict_change, self.joint_reward
        return FactoredNetwork(*shape, spaces, traits_of(loss).stochastic)

    def _for_params(self, data: Transitions, loss: Any) -> NeuralWorld:
        check_vectors(data)
        if self._fit is None:
            return self._blank(data.flattened(), loss)
        self.spaces.check_same(data.flattened().spaces, "model")
        return self._bare_world()

    def _blank(self, data: Transitions, loss: Any, start: NeuralWorld | None = None) -> NeuralWorld:
        """The world in the units of a log, with no weights yet."""
        network = self._network(data.spaces, loss)
        if start and not start.is_like(network, self.members, self.unmix):
            raise InputError(
                "start must have this model's rank, sizes, members, unmix, task and variances."
            )
        # The minibatches between two checks are drawn at once, and count as activations.
        weights, activations = network.sizes
        drawn = min(self.max_steps, CHUNK) * (data.spaces.observations + 2)
        in_use = max(self.batch_size * (activations + drawn), EVALUATION_SHAPE[1] * activations)
        steps = traits_of(loss).steps
        footprint.check_network(self.members * weights, self.members * steps * in_use)
        frame = start.frame if start else SlowFeatures.of(data) if self.unmix else None
        data = data._with_states(frame) if frame else data
        return NeuralWorld(
            spaces=network.spaces,
            discount=data.discount,
            params={},
            units=network.units_of(data, self.standardize),
            scales=RewardScales.of(data),
            network=network,
            frame=frame,
        )

    def _bare_world(self) -> NeuralWorld:
        if fit_of(self).coverage is None:
            raise InputError(
                "This model is from a version that learned no termination and kept no states. "
                "Refit it to roll it out or plan in it alone; DQN in its task still works."
            )
        return fit_of(self).world

    def _checked_states(self, states: ArrayLike) -> np.ndarray:
        return arrays.finite("states", states, (None, self.spaces.observations), np.float32)

    def _checked_actions(self, actions: ArrayLike, *shape: int | None) -> np.ndarray:
        if self.spaces.bounds:
            return arrays.finite("actions", actions, (*shape, self.num_actions), np.float32)
        return arrays.indices("actions", actions, shape, self.num_actions)


_mean = jax.jit(NeuralWorld.mean)


@compiling.jit
def _roll_out(world: NeuralWorld, keys: Array, states: Array, actions: Array) -> Prediction:
    def step(states: Array, given: tuple[Array, Array]) -> tuple[Array, Prediction]:
        prediction = world.step(given[0], states, given[1])
        return prediction.next_states, prediction

    return jax.lax.scan(step, states, (keys, actions))[1]


def _pack(model: NeuralModel) -> Contents:
    fit = fit_of(model)
    header, stored = pack_world(fit.world)
    logged = fit.coverage and fit.coverage.pack()
    return Contents(header_of(model) | header, stored | {"logged": logged})


def _unpack(contents: Contents) -> NeuralModel:
    if contents.header["version"] == 1:
        contents = _from_version_1(contents)
    header = contents.header
    world = replace(unpack_world(contents), discount=check_discount(header["discount"]))
    coverage = Coverage.unpack(contents.nested("logged"), spaces := world.spaces)
    fit = NeuralFit(world, coverage, FitRecord(**header["record"]))
    model = with_fit(NeuralModel(**header["settings"]), fit)
    if coverage:
        arrays.finite("logged.states", coverage.states, (None, spaces.observations))
        arrays.finite("logged.rewards", coverage.rewards, (2, 2))
        arrays.finite("logged.ending_share", coverage.ending_share, ())
        if spaces.bounds:
            arrays.finite("logged.actions", coverage.actions, (2, spaces.actions))
        else:
            arrays.indices("logged.actions", coverage.actions, (None,), spaces.actions)
    model.predict(*blank_step(spaces))  # This fails unless the weights fit together.
    return model


def _from_version_1(contents: Contents) -> Contents:
    """Version 1 had one member, discrete actions, and a single network for state and reward."""
    header, stored = contents
    settings = header["settings"] | {"joint_reward": True}
    layers: dict[str, Any] = {n: w for n, w in stored.items() if not n.startswith("units.")}
    size = len(stored["units.state_unit"])
    inputs = len(layers.get("layer0_K.w", layers["layer0_D.w"]))
    network = NeuralModel(**settings)._network(Spaces(size, inputs - size, vectors=True))
    described = asdict(network) | {"spaces": network.spaces._asdict()}
    members = {f"dynamics.{name}": w for name, w in jax.tree.map(lambda w: w[None], layers).items()}
    return Contents(header | {"settings": settings, "network": described}, stored | members)


FORMAT = Format(NeuralModel, 5, _pack, _unpack)
