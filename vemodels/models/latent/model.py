"""A model that predicts rewards and values from a small latent state, and never an observation.

Axes: B rows, Z coordinates of a latent state.
"""

import time
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import haiku as hk
import jax
import numpy as np
import optax

from vemodels._support import arrays, compiling, footprint, seeds
from vemodels._support.progress import Progress, silent
from vemodels.data.coverage import Coverage
from vemodels.data.episodes import check_order
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions, check_vectors
from vemodels.errors import (
    InputError,
    check_chance,
    check_count,
    check_discount,
    check_positive,
    check_type,
)
from vemodels.interfaces import World
from vemodels.losses.latent import (
    LatentLoss,
    MuZeroLoss,
    ReconstructionLoss,
    SelfPredictiveLoss,
    usual_loss,
)
from vemodels.losses.likelihood import MLELoss
from vemodels.losses.protocols import check_suits
from vemodels.memories.kinds import GRU
from vemodels.models.fitted import FitRecord, blank_record, fit_of, header_of, record_of, with_fit
from vemodels.models.latent.recurrent import RecurrentNetworks, RecurrentWorld, SequenceReplay
from vemodels.models.latent.training import Trainer, TrainingState
from vemodels.models.latent.world import LatentUnits, LatentWorld, Networks
from vemodels.nets import Scale
from vemodels.storage.archive import Contents, Format
from vemodels.training import Adam, check_params, is_finite

_Loss = LatentLoss | MLELoss | None
OFFLINE_UPDATES, _LONGEST_UNROLL = 10_000, 32
_WINDOWS_PER_SEQUENCE = 8
_STEADY_SHARE = 0.75  # The fraction of training before the learning rate and exploration decay.


class LatentFit(NamedTuple):
    state: TrainingState
    world: LatentWorld
    record: FitRecord


@dataclass(frozen=True, eq=False)
class LatentModel:
    """An encoder from observations to a latent state, with dynamics, reward, continuation, value
    and policy on that state, as in [MuZero](https://arxiv.org/abs/1911.08265) and
    [TD-MPC2](https://arxiv.org/abs/2310.16828).

    It takes vectors, images or a mix of both, and discrete or continuous actions. `fit` unrolls the
    dynamics along logged actions. The value targets are λ-returns of the real rewards and
    observations, under a running average of the weights, and that average is also what acts.

    Attributes:
        rank: the size of the latent state.
        width: the number of units in each hidden layer. The default is 64 for a log of up to 20,000
            steps and 64 coordinates, and otherwise 128.
        unroll: the number of steps for which the dynamics are unrolled in training.
        trace: the λ of the value targets. Above 0 they lean towards the logging policy's values,
            which makes a policy careful near dangers. At 0 they are unbiased but slower to learn.
        batch_size: the number of windows in a minibatch.
        learning_rate: Adam's learning rate. A layer with over 128 inputs takes a smaller one, and a
            model with a `memory` takes half.
        max_steps: the number of updates that `fit` makes, 10,000 by default. Online it is the
            total, and by default it grows with the square root of the number of real steps.
        anneal: lower the learning rate to 0 over the last quarter of training.
        supported: keep the policy to the actions that the log shows in similar states. Online
            learning turns this off, since it can try the other actions.
        kept_states: the most latent states of the log to keep, for `fvi` and `dqn` to start from.
        memory: a `GRU`, to make the latent state a function of the whole episode so far. A
            minibatch then has an eighth as many windows, which are longer and are not unrolled.

    Examples:
        >>> from vemodels import LatentModel, Transitions
        >>> states, rewards = [[0.0], [1.0]], [1.0, 3.0]  # Two episodes of one step each.
        >>> data = Transitions(states, [0, 0], rewards, states, [1, 1], num_actions=1, discount=0.9)
        >>> tiny = LatentModel(2, width=16, unroll=1, max_steps=500, supported=False, kept_states=0)
        >>> tiny.fit(data).values(states).round().tolist()
        [1.0, 3.0]
    """

    rank: int = 32
    _: KW_ONLY
    width: int | None = None
    unroll: int = 3
    trace: float = 0.7
    batch_size: int = 64
    learning_rate: float = 3e-3
    max_steps: int | None = None
    anneal: bool = True
    supported: bool = True
    kept_states: int = 1024
    memory: GRU | None = None
    _fit: LatentFit | None = field(default=None, init=False, repr=False)
    _has_dynamics: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("rank", self.rank)
        check_count("batch_size", self.batch_size)
        check_count("unroll", self.unroll, most=_LONGEST_UNROLL)
        for name in ("width", "max_steps"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_chance("trace", self.trace)
        check_count("kept_states", self.kept_states, least=0)
        check_positive("learning_rate", self.learning_rate)
        check_type("memory", self.memory, GRU | None, "a GRU, from vemodels.memories")

    def init(self, key: jax.Array, data: Transitions, loss: _Loss = None) -> hk.Params:
        """The parameters for a log's observations and actions. Call this outside `jax.jit`.

        Give `loss` if it adds networks: a decoder, or the values of random policies. Then give the
        same one to `apply` and `with_params`.
        """
        with compiling.float32():
            return self._blank(data, loss).init(key)

    def apply(self, params: hk.Params, data: Transitions, loss: _Loss = None) -> LatentWorld:
        """The `World` in the units of `data`, as a pure and differentiable function of `params`."""
        blank = self._blank(data, loss)
        check_params(params, LatentWorld.init.eval_shape(blank, jax.random.key(0)))
        return replace(blank, params=params)

    def with_params(self, params: hk.Params, data: Transitions, loss: _Loss = None) -> Self:
        """The fitted model with these parameters. It knows no loss, so its `record` has NaN."""
        if not is_finite(params):
            raise InputError("params holds a NaN or infinity.")
        state = TrainingState.of(self.apply(params, data, loss))
        return self.with_state(state, data, blank_record(data))

    def fit(
        self,
        data: Transitions,
        loss: _Loss = None,
        *,
        seed: int = 0,
        progress: Progress = silent,
        start: Self | None = None,
    ) -> Self:
        """Return a fitted copy of this model. One seed gives every loss the same minibatches.

        Args:
            data: a log of vectors or images.
            loss: `SelfPredictiveLoss` (the default), `MuZeroLoss`, or `MLELoss` for reconstruction.
            seed: the random seed of the initial weights and the minibatches.
            progress: called with the updates done and their total.
            start: a fitted model of the same shape, whose weights and units are kept.
        """
        began, trainer = time.perf_counter(), self.trainer(data, loss)
        state = self.init_state(data, loss, seed=seed, start=start)
        steps = self.max_steps or OFFLINE_UPDATES
        rates = np.full(steps, self.learning_rate, np.float32)
        rates *= decay(np.arange(steps) / steps) if self.anneal else 1
        rng = seeds.stream(seed, "minibatches")
        state, history = trainer.update(state, data, rng, rates, progress)
        seconds = time.perf_counter() - began
        record = record_of(history, seconds, trainer.loss(), transitions=len(data), seed=seed)
        return self.with_state(state, data, record, seed=seed)

    def with_reward(self, function: Any) -> NoReturn:
        """Refuse a new reward, which only a `LowRankModel` or a `NeuralModel` can take."""
        raise InputError(
            f"A {type(self).__name__} cannot take a new reward. It predicts no observations for "
            "the function to read, and its latent state keeps what the old reward needed. Refit it "
            "to a log with the new rewards, or use a neural model."
        )

    def trainer(self, data: Transitions, loss: _Loss = None) -> Trainer:
        """What updates a training state, for a loop that trains as its log grows."""
        check_vectors(data)
        if (loss := self._checked_loss(loss)) == SelfPredictiveLoss():
            loss = usual_loss(data, has_memory=bool(self.memory))
        given, trace = compiling.as_argument(loss), float(self.trace)
        if not self.memory:
            return Trainer(given, self.unroll, self.batch_size, trace)
        if data.is_offline:
            check_order(data)
        sequences = -(-self.batch_size // _WINDOWS_PER_SEQUENCE)
        return Trainer(given, self.memory.window, sequences, trace, SequenceReplay())

    def init_state(
        self, data: Transitions, loss: _Loss = None, *, seed: int = 0, start: Self | None = None
    ) -> TrainingState:
        """The state that `fit` begins from: weights, their running average and Adam's moments."""
        check_type("start", start, LatentModel | None, "a fitted LatentModel")
        if start is None:
            params = self.init(seeds.key(seed, "initialisation"), data, loss)
            return TrainingState.of(self.apply(params, data, loss))
        adam, target = start.state
        blank = replace(self, width=self.width or target.networks.width)._blank(data, loss)
        if replace(blank.networks, is_centred=target.networks.is_centred) != target.networks:
            raise InputError("start must have this model's sizes, memory, loss, support and task.")
        return TrainingState(adam, replace(target, discount=data.discount))

    def with_state(
        self, state: TrainingState, data: Transitions, record: FitRecord, *, seed: int = 0
    ) -> Self:
        """The fitted model that has this training state. `seed` picks the states that it keeps."""
        world = state.target
        if self.kept_states:
            world = world.covering(data, states=self.kept_states, seed=seed)
        return with_fit(self, LatentFit(state, world, record))

    def encode(self, observations: Any) -> np.ndarray:
        """The latent states [B, Z] of a batch of observations, or of the steps of a log.

        With a `memory`, give a log. Each observation of a batch is taken to begin an episode.
        """
        return self.world._of_observations("encode", observations)

    def values(self, observations: Any) -> np.ndarray:
        """The discounted return [B] that it expects from each observation, or step of a log."""
        return self.world._of_observations("value", observations)

    @property
    def world(self) -> World:
        """The model as a `World`, which is what planners use."""
        return fit_of(self).world

    @property
    def state(self) -> TrainingState:
        """The training state that it ended with."""
        return fit_of(self).state

    @property
    def record(self) -> FitRecord:
        """The training loss and the steps. The loss is not comparable between losses."""
        return fit_of(self).record

    @property
    def spaces(self) -> Spaces:
        """The spaces of its observations and actions."""
        return self.world.spaces

    @property
    def discount(self) -> float:
        """The data's discount factor γ."""
        return self.world.discount

    def _checked_loss(self, loss: Any) -> LatentLoss:
        if loss is None or isinstance(loss, MLELoss):
            return SelfPredictiveLoss() if loss is None else ReconstructionLoss()
        check_suits(loss, "latent")
        return loss

    def _blank(self, data: Transitions, loss: _Loss) -> LatentWorld:
        """The world of a log, with no weights yet."""
        check_vectors(data)
        loss = self._checked_loss(loss)
        policies = loss.policies if isinstance(loss, MuZeroLoss) else 0
        if policies and data.bounds:
            raise InputError("Random policies need discrete actions. Leave out policies.")
        width = self.width or usual_width(data.spaces, len(data))
        outputs = (1 + policies) * data.num_actions + data.spaces.observations
        units = 10 * width + 5 * self.rank + outputs
        drawn = self.batch_size * (self.unroll + 1)
        footprint.check_network(width * units, drawn * (units + 2 * data.spaces.observations))
        switches = self._has_dynamics, isinstance(loss, ReconstructionLoss), self.supported
        settings = data.spaces, self.rank, width, *switches, policies
        networks = Networks(*settings, is_centred=data.spaces.has_images)
        if self.memory:
            # A policy is told the task's own rewards, which differ from these by their constant.
            memory = replace(self.memory, rewards=self.memory.rewards and not data._constant)
            networks = RecurrentNetworks(*settings, memory, is_centred=data.spaces.has_images)
        return _world_of(networks, data.discount, {}, LatentUnits.of(data))


@dataclass(frozen=True, eq=False)
class ModelFree(LatentModel):
    """The model-free baseline for `LatentModel`: the same encoder, value learner and settings, with
    no dynamics. Only its values train the encoder, and only the planner `greedy` can use it."""

    _has_dynamics: ClassVar[bool] = False

    def _checked_loss(self, loss: Any) -> LatentLoss:
        if loss is not None:
            raise InputError("ModelFree learns values alone, so it takes no loss. Leave it out.")
        return MuZeroLoss()


def _world_of(networks: Networks, discount: float, params: Any, units: LatentUnits) -> LatentWorld:
    kind: Any = RecurrentWorld if isinstance(networks, RecurrentNetworks) else LatentWorld
    return kind(
        spaces=networks.spaces, discount=discount, params=params, units=units, networks=networks
    )


def decay(progress: Any) -> Any:
    """The share of the learning rate that is left after this share of training."""
    return np.minimum(1, (1 - progress) / (1 - _STEADY_SHARE))


def usual_width(spaces: Spaces, steps: int) -> int:
    """Narrow networks are twice as fast, and they fit less of the noise in a short log."""
    return 64 if spaces.observations <= 64 and steps <= 20_000 and not spaces.has_images else 128


def _pack_world(world: LatentWorld) -> Contents:
    networks = asdict(world.networks) | {"spaces": world.spaces._asdict()}
    header = {"networks": networks, "discount": world.discount}
    scales = {f"part{index}": np.stack(scale) for index, scale in enumerate(world.units.scales)}
    stored = {"weights": world.params, "scales": scales, "reward_unit": world.units.reward}
    return Contents(header, stored)


def _unpack_world(contents: Contents) -> LatentWorld:
    header, stored = contents
    for name, array in stored.items():
        arrays.finite(name, array, None, array.dtype)
    spaces, parts = Spaces(**header["networks"]["spaces"]), contents.nested("scales")
    if not parts:
        raise ValueError("it has no scales")
    scales = tuple(Scale(*parts[f"part{index}"]) for index in range(len(parts)))
    settings: Any = _with_memory(header["networks"]) | {"spaces": spaces}
    networks = (RecurrentNetworks if "memory" in settings else Networks)(**settings)
    discount, units = check_discount(header["discount"]), LatentUnits(scales, stored["reward_unit"])
    return _world_of(networks, discount, contents.nested("weights"), units)


def _with_memory(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | ({"memory": GRU(**settings["memory"])} if settings.get("memory") else {})


def _pack(model: LatentModel) -> Contents:
    (adam, _), world, _ = fit_of(model)
    header, stored = _pack_world(world)
    training = {"weights": adam.params, "adam": adam.moments._asdict()}
    logged = world.coverage and world.coverage.pack()
    header |= header_of(model)
    header["settings"]["memory"] = model.memory and asdict(model.memory)
    return Contents(header, stored | {"training": training, "logged": logged})


def _unpack(contents: Contents) -> LatentModel:
    header, world, training = contents.header, _unpack_world(contents), contents.nested("training")
    if jax.tree.map(np.shape, training["weights"]) != jax.tree.map(np.shape, world.params):
        raise ValueError("the weights do not fit together")
    adam = Adam(training["weights"], optax.ScaleByAdamState(**training["adam"]))
    coverage = Coverage.unpack(contents.nested("logged"), world.spaces)
    state, record = TrainingState(adam, world), FitRecord(**header["record"])
    fit = LatentFit(state, replace(world, coverage=coverage), record)
    kind = LatentModel if world.networks.has_dynamics else ModelFree
    return with_fit(kind(**_with_memory(header["settings"])), fit)


FORMAT = Format(LatentModel, 3, _pack, _unpack)
WORLD_FORMAT = Format(LatentWorld, 2, _pack_world, _unpack_world)
