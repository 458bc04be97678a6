"""A neural model as planners see it, and its network, each of whose matrices is a product D K.

Axes: M members, B transitions, D state coordinates.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vemodels._support import arrays, compiling, seeds
from vemodels.data.columns import StateColumn
from vemodels.data.matching import without_forms
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, warn
from vemodels.interfaces import Prediction, World, static
from vemodels.models.given_reward import GivenReward, RewardFunction
from vemodels.models.neural.rewards import RewardNetwork, RewardScales, rescaled
from vemodels.nets import Scale, action_inputs, blank_step, rescale_inputs, rescale_outputs
from vemodels.storage.archive import GIVEN_REWARD, Contents, Format
from vemodels.training import over_stack

_LOG_VARIANCES = -12, 6  # The soft bounds of the log-variances, in the units of the outputs.
_UNTRAINED = 1e-3  # As a fraction of how far the most trained output's weights have moved.
_FLAT = 1e-9  # A direction with less than this share of the largest variance is rounding.
_MADE_UP_STEPS, _RANGE_STEPS = 256, 20_000
_STORED_UNITS = "state_origin", "state_unit", "output_origin", "output_unit"
_Outputs = tuple[Array, Array | None, Array | None]


class SlowFeatures(NamedTuple):
    """A linear change of coordinates [D, D], and its inverse. It could be multiplied into a
    network's first and last factors, so it does not raise the rank."""

    origin: Any
    into: Any
    back: Any

    @classmethod
    def of(cls, data: Transitions) -> Self:
        """The slow features of Wiskott and Sejnowski (2002): they are uncorrelated, and so are
        their changes. The slowest comes first, and directions that never vary are left as 0."""
        origin, unit = Scale.of(data.states)
        states, changes = data.states / unit, (data.next_states - data.states) / unit
        spread, motion = (np.atleast_2d(np.cov(x.T, bias=True)) for x in (states, changes))
        variances, axes = np.linalg.eigh(spread)
        varies = variances > _FLAT * variances.max()
        white = axes[:, varies] / np.sqrt(variances[varies])
        _, turn = np.linalg.eigh(white.T @ motion @ white)
        # An eigenvector's sign is arbitrary, and would differ between processors.
        into = white @ turn
        into = np.pad(into * np.sign(into.sum(0)), [(0, 0), (0, (~varies).sum())])
        both = into / unit[:, None], np.linalg.pinv(into) * unit
        return cls(origin, *(each.astype(np.float32) for each in both))

    def __call__(self, states: Any) -> Any:
        return (states - self.origin) @ self.into

    def leave(self, states: Any, next_states: Any) -> Any:
        """The task's coordinates of `next_states`, which are in the frame and follow `states`.

        Only the change is mapped back, so that rounding errors cannot accumulate.
        """
        return states + (next_states - self(states)) @ self.back


class Units(NamedTuple):
    """The origin and unit of the states [D], and of the network's outputs [D] or [D + 1]."""

    states: Scale
    outputs: Scale

    def deviations(self, log_variances: Array) -> Array:
        """The next states' standard deviations [B, D], from the network's log-variances."""
        return self.outputs.unit[: log_variances.shape[-1]] * jnp.exp(log_variances / 2)


@dataclass(frozen=True)
class FactoredNetwork:
    """The settings that shape the compiled code. Equal networks share it.

    A `stochastic` network computes variances from its last hidden layer, outside the rank limit.
    """

    rank: int | Literal["full"]
    width: int
    depth: int
    predict_change: bool
    joint_reward: bool
    spaces: Spaces
    stochastic: bool = False

    @property
    def sizes(self) -> tuple[int, int]:
        """The number of weights, and the number of activations for one row."""
        size = self.spaces.observations
        widths = np.array([size + self.spaces.actions, *[self.width] * self.depth, size], object)
        ins, outs, rank = widths[:-1], widths[1:], 0 if self.rank == "full" else self.rank
        weights = (rank * (ins + outs) + ins * outs).sum() + self.stochastic * self.width * size
        return weights, widths.sum() + rank * len(outs)

    def units_of(self, data: Transitions, standardize: bool) -> Units:
        outputs = data.next_states - data.states if self.predict_change else data.next_states
        if self.joint_reward:
            outputs = np.column_stack([outputs, data.rewards])
        scales = [Scale.of(each) for each in (data.states, outputs)]
        if not standardize:
            scales = [Scale(0 * origin, np.ones_like(unit)) for origin, unit in scales]
        return Units(*scales)

    @partial(jax.jit, static_argnums=(0, 2))
    def init(self, key: Array, members: int) -> hk.Params:
        init, keys = hk.transform(self._layers).init, jax.random.split(key, members)
        return over_stack(lambda key: init(key, *blank_step(self.spaces)), keys)

    def __call__(self, params: hk.Params, units: Units, states: Array, actions: Array) -> _Outputs:
        """The mean next states [B, D], the rewards [B] if `joint_reward`, and if `stochastic` the
        log-variances [B, D], in the units of the outputs."""
        layers = hk.transform(self._layers).apply
        outputs, log_variances = layers(params, None, units.states.standard(states), actions)
        outputs = units.outputs.origin + units.outputs.unit * outputs
        next_states = outputs[:, : states.shape[-1]] + (states if self.predict_change else 0)
        return next_states, outputs[:, -1] if self.joint_reward else None, log_variances

    def multiplied_out(self, params: hk.Params) -> hk.Params:
        """The weights of the same function at full rank, which has one shape for every rank."""
        if self.rank == "full":
            return params
        whole = dict(params)
        for index in range(self.depth + 1):
            # Rounding once from float64 hides the order in which a processor sums.
            K, D = whole.pop(f"layer{index}_K"), params[f"layer{index}_D"]
            product = np.matmul(K["w"], D["w"], dtype=np.float64).astype(np.float32)
            whole[f"layer{index}_D"] = {"w": product, "b": D["b"]}
        return whole

    def rescaled(self, params: hk.Params, old: Units, new: Units) -> hk.Params:
        """The weights of the same function in `new` units."""
        moved, last = dict(params), f"layer{self.depth}_D"
        if self.rank == "full":
            moved["layer0_D"] = rescale_inputs(params["layer0_D"], old.states, new.states)
        else:  # K has no bias, so its shift is carried through D.
            K, D = rescale_inputs(params["layer0_K"], old.states, new.states), params["layer0_D"]
            moved["layer0_K"] = {"w": K["w"]}
            moved["layer0_D"] = {"w": D["w"], "b": D["b"] + (K["b"][:, None] @ D["w"])[:, 0]}
        return moved | {last: rescale_outputs(params[last], old.outputs, new.outputs)}

    def freeze_untrained(self, params: hk.Params, first: hk.Params, units: Units) -> hk.Params:
        """Make each coordinate that the loss ignored stay where it is, or at its mean.

        Its random initial weights would otherwise carry it out of the log's range, and a planner
        would avoid every plan. `first` holds the weights before training.
        """
        name, size = f"layer{self.depth}_D", self.spaces.observations
        w, b = np.array(params[name]["w"]), np.array(params[name]["b"])
        moved = np.abs(w - first[name]["w"]).max((0, 1))[:size]
        ignored = np.flatnonzero(moved < _UNTRAINED * moved.max())
        still = 0 if self.predict_change else units.states.origin[ignored]
        w[..., ignored] = 0
        b[..., ignored] = (still - units.outputs.origin[ignored]) / units.outputs.unit[ignored]
        layer: dict[str, Any] = {"w": w, "b": b}
        return {**params, name: layer}

    def _layers(self, states: Array, actions: Array) -> tuple[Array, Array | None]:
        def layer(x: Array, index: int, size: int) -> Array:
            if self.rank != "full":
                x = hk.Linear(self.rank, with_bias=False, name=f"layer{index}_K")(x)
            return hk.Linear(size, name=f"layer{index}_D")(x)

        x = jnp.concatenate([states, action_inputs(self.spaces, actions)], -1)
        for index in range(self.depth):
            x = jnp.tanh(layer(x, index, self.width))
        outputs = layer(x, self.depth, states.shape[-1] + self.joint_reward)
        if not self.stochastic:
            return outputs, None
        low, high = _LOG_VARIANCES
        middle = hk.Linear(states.shape[-1], w_init=jnp.zeros, name="variance")(x)
        # This is far cheaper than a softplus at each bound.
        reach = jnp.where(middle < 0, -low, high)
        return outputs, middle / jnp.sqrt(1 + jnp.square(middle / reach))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NeuralWorld(World):
    """A neural model as planners use it. The weights have a leading axis of members."""

    params: hk.Params
    units: Units
    reward_params: hk.Params | None = None  # A file of format version 1 has none.
    scales: RewardScales | None
    network: FactoredNetwork = static()
    frame: SlowFeatures | None = None  # Both networks' coordinates, if they are not the task's.
    reward: GivenReward | None = static(default=None)  # It replaces either network's rewards.

    def init(self, key: Array, reward_key: Array, *, members: int) -> Self:
        """This world with random weights."""
        reward_params = RewardNetwork(self.spaces).init(reward_key, members)
        return replace(self, params=self.network.init(key, members), reward_params=reward_params)

    def with_reward(self, function: RewardFunction) -> Self:
        """The same dynamics and termination, with this function's rewards and their range."""
        rng, spaces = seeds.stream(0, "made-up steps"), self.spaces
        if shifted := [StateColumn(*each) for each in spaces.columns if each[1]]:
            names = ", ".join(column.coordinate_names()[0] for column in shifted)
            warn(f"The reward function is given this model's own coordinates, which hold {names}.")
        origin, unit = (self.scales or self.units).states
        states = origin + unit * rng.normal(size=(2, _MADE_UP_STEPS, len(unit)))
        if self.frame:
            states = self.frame.origin + states @ self.frame.back
        before, after = states.astype(np.float32)
        choices = np.arange(spaces.actions)
        if spaces.bounds:  # They may be infinite.
            choices = np.transpose(spaces.bounds).clip(-1e3, 1e3)
        reward = GivenReward.of(function, before, _drawn(choices, len(before), rng), after)
        return replace(self, reward=reward)._with_reward_range()

    def covering(self, data: Transitions, *, states: int = 10_000, seed: int = 0) -> Self:
        return super().covering(data, states=states, seed=seed)._with_reward_range()

    def _with_reward_range(self) -> Self:
        """Replace the log's range of rewards by that of `reward`, on steps from logged states."""
        if not (self.reward and (coverage := self.coverage) and len(coverage.states)):
            return self
        states = np.resize(coverage.states, (_RANGE_STEPS, self.spaces.observations))
        actions = _drawn(coverage.actions, len(states), seeds.stream(0, "reward range"))
        with compiling.float32():
            step = _step(replace(self, coverage=None), jax.random.key(0), states, actions)
        _, paid, continuation = jax.device_get(step)
        if len(undefined := states[~np.isfinite(paid)]):
            raise InputError(f"The reward function gives a NaN or infinity after {undefined[0]}.")
        if not np.ptp(paid) and not paid[0] * coverage.ending_share:
            warn(f"The new reward is {paid[0]:g} wherever the log goes, so all plans are equal.")
        kinds = paid[continuation > 0.5], paid[continuation <= 0.5]
        ranges = np.array([np.quantile(kind if kind.size else paid, [0, 1]) for kind in kinds])
        return replace(self, coverage=coverage._replace(rewards=ranges.astype(np.float32)))

    def is_like(self, network: FactoredNetwork, members: int, has_frame: bool) -> bool:
        ours, theirs = (replace(x, spaces=without_forms(x.spaces)) for x in (self.network, network))
        return (ours, self.members, bool(self.frame)) == (theirs, members, has_frame)

    def continuing(self, start: "NeuralWorld") -> Self:
        """This world with weights that make the predictions of `start`, in its own units."""
        units = self.units
        if start.network.stochastic:
            # Its log-variances are softly bounded in these units, so no weights would keep them.
            units = Units(units.states, start.units.outputs)
        params = start.network.rescaled(start.params, start.units, units)
        reward_params, scales = self.reward_params, self.scales
        if start.reward_params and start.scales and scales:
            reward_params, scales = rescaled(start.reward_params, start.scales, scales)
        return replace(self, params=params, units=units, reward_params=reward_params, scales=scales)

    @property
    def members(self) -> int:
        return len(self.params["layer0_D"]["b"])

    def multiplied_out(self) -> Self:
        """The same model with full matrices, so that all ranks share a planner's compiled code."""
        params = self.network.multiplied_out(self.params)
        return replace(self, params=params, network=replace(self.network, rank="full"))

    def step(self, key: Array, states: Array, actions: Array) -> Prediction:
        """Member i mod M predicts row i, so a rollout keeps its member. Only a stochastic network
        draws from `key`."""
        count, members = len(states), self.members
        is_random = self.network.stochastic
        noise = jax.random.normal(key, states.shape, np.float32) if is_random else None

        def deal(rows: Array) -> Array:
            padded = jnp.pad(rows, [(0, -count % members)] + [(0, 0)] * (rows.ndim - 1))
            return padded.reshape(-1, members, *rows.shape[1:]).swapaxes(0, 1)

        given = jax.tree.map(deal, (states, actions, noise))
        dealt = over_stack(self._member, self.params, self.reward_params, *given)
        return jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 0, 2)[:count], dealt)

    def mean(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The next states [B, D] and rewards [B], averaged over the members."""
        member = partial(self._member, states=states, actions=actions)
        each = over_stack(member, self.params, self.reward_params)
        return each.next_states.mean(0), each.rewards.mean(0)

    def in_frame(self, data: Transitions) -> Transitions:
        return data._with_states(self.frame) if self.frame else data

    def as_outputs(self, states: Array, next_states: Array) -> Array:
        """The standardised outputs [B, D] that stand for these next states."""
        size = states.shape[-1]
        change = next_states - (states if self.network.predict_change else 0)
        return (change - self.units.outputs.origin[:size]) / self.units.outputs.unit[:size]

    def _member(
        self, params: hk.Params, reward_params: Any, states: Any, actions: Any, noise: Any = None
    ) -> Prediction:
        given, states = states, self.frame(states) if self.frame else states
        next_states, joint, log_variances = self.network(params, self.units, states, actions)
        if noise is not None and log_variances is not None:
            next_states += self.units.deviations(log_variances) * noise
        rewards, continues = joint, jnp.ones(len(states))
        if self.scales is not None:
            network = RewardNetwork(self.network.spaces, self.scales)
            rewards, continues = network(reward_params, states, actions, next_states)
        if self.frame:
            next_states = self.frame.leave(given, next_states)
        rewards = rewards if joint is None else joint
        if self.reward:
            rewards = self.reward(given, actions, next_states)
        return Prediction(next_states, rewards, continues)  # type: ignore[arg-type]


_step = compiling.jit(NeuralWorld.step)


def _drawn(actions: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform draws from discrete actions [A], or from between continuous ones [2, A]."""
    if actions.ndim == 1:
        return rng.choice(actions, count).astype(np.int32)
    return rng.uniform(actions[0], actions[1], (count, actions.shape[1])).astype(np.float32)


def pack_world(world: NeuralWorld) -> Contents:
    network = asdict(world.network) | {"spaces": world.network.spaces._asdict()}
    stored = {
        "dynamics": world.params,
        "units": dict(zip(_STORED_UNITS, jax.tree.leaves(world.units), strict=True)),
        "outcomes": world.reward_params,
        "scales": world.scales and world.scales._asdict(),
        "frame": world.frame and world.frame._asdict(),
        "reward": world.reward and world.reward.samples,
    }
    return Contents({"network": network, "reward": world.reward and world.reward.name}, stored)


def unpack_world(contents: Contents) -> NeuralWorld:
    for name, array in contents.arrays.items():
        if name != "reward.rewards":  # A made-up step may lie where the function is not defined.
            arrays.finite(name, array, array.shape, array.dtype)
    reward = None
    if samples := contents.nested("reward"):
        given = contents.header.get(GIVEN_REWARD), contents.header["reward"]
        reward = GivenReward.recognised(*given, samples)
    params, reward_params = contents.nested("dynamics"), contents.nested("outcomes")
    if len({len(array) for array in jax.tree.leaves([params, reward_params])}) != 1:
        raise ValueError("the weights have different numbers of members")
    units = [contents.arrays[f"units.{name}"] for name in _STORED_UNITS]
    network, scales = contents.header["network"], contents.nested("scales")
    return NeuralWorld(
        spaces=(spaces := Spaces(**network["spaces"])),
        params=params,
        units=Units(Scale(*units[:2]), Scale(*units[2:])),
        reward_params=reward_params or None,
        scales=RewardScales(**scales) if scales else None,
        network=FactoredNetwork(**network | {"spaces": spaces}),
        frame=SlowFeatures(**frame) if (frame := contents.nested("frame")) else None,
        reward=reward,
    )


FORMAT = Format(NeuralWorld, 2, pack_world, unpack_world)
