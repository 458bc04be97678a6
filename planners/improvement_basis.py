"""A planner's values in a full-rank model, as the basis on which a small model is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from vemodels._support import compiling
from vemodels._support.progress import Progress, silent
from vemodels._support.seeds import key, stream
from vemodels.data.transitions import Transitions, check_log
from vemodels.errors import InputError, check_choice, check_count, check_not_negative
from vemodels.interfaces import Policy, World
from vemodels.losses.likelihood import MLELoss
from vemodels.models.neural.model import NeuralModel
from vemodels.planners.dqn.q_learning import DQNSettings, q_values
from vemodels.planners.dqn.trainer import dqn
from vemodels.planners.lookahead.fvi import FVISettings, fvi, hold_for
from vemodels.planners.planned import plan_with
from vemodels.planners.worlds import as_world
from vemodels.policies import unrestricted

ROUNDS = 16
# The networks are narrow, since every update of the small model runs them all.
_ONE_ROUND = FVISettings(backups=25, width=32, learning_rate=6e-3)
_DECISIONS = 10_000  # In each round of DQN.
_SAMPLE, _EPISODES, _MOST_STEPS, _WIDEST = 10_000, 64, 1000, 256

Values = Callable[[jax.Array], jax.Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ImprovementBasis:
    """Some value networks and then the state's own coordinates, each multiplied by its weight."""

    networks: tuple[Values, ...]
    weights: Any

    real_units: ClassVar[bool] = True

    def __call__(self, key: jax.Array | None, states: jax.Array) -> jax.Array:
        """The N functions [B, N] of B `states` [B, D]."""
        values = [network(states) for network in self.networks]
        return jnp.column_stack([*values, states]) * self.weights


def neural_improvement_basis(
    data: Transitions,
    size: int = 4,
    *,
    planner: Literal["fvi", "dqn"] = "fvi",
    hold: int | None = None,
    state_weight: float | None = None,
    model: Any = None,
    seed: int = 0,
    progress: Progress = silent,
) -> ImprovementBasis:
    """A basis for `VELoss` with a `NeuralModel`: the values that a planner meets as it improves.

    The planner trains for 16 rounds in a full-rank model of the log, and never steps the task. Each
    function is divided by the root mean square of its change over a logged step. Like the tabular
    `improvement_basis`, this solves the task first, so it compresses a model for one reward.

    Args:
        data: a log of vectors.
        size: the number of value networks, up to 16. They are spread geometrically over the rounds,
            and the last round is always among them.
        planner: the planner for which the small model is meant. "fvi" also suits `search`. With
            "dqn", each network gives a function for every action.
        hold: the number of steps for which the planner repeats an action, as in `FVISettings`.
        state_weight: the weight of the coordinates' mean squared error, where that of the values
            is 1. It keeps predictions near real states. The default is 0.003, or 0.02 for "dqn".
        model: the fitted model to plan in. By default it is a full-rank one, fitted by MLE.
        seed: the random seed of that model and of the planner.
        progress: a function that is called with the rounds done and their total.

    Examples:
        >>> from vemodels import NeuralModel, VELoss
        >>> from vemodels.environments import CartPole, collect
        >>> from vemodels.planners import neural_improvement_basis
        >>> data = collect(CartPole(), 2000)
        >>> model = NeuralModel(2, max_steps=500).fit(data, VELoss(neural_improvement_basis(data)))
        >>> model.record.loss < 0.5  # Predicting that nothing changes would give about 1.
        True
    """
    check_log(data)
    if not data.spaces.vectors:
        raise InputError("These states are indices. Use improvement_basis(data.empirical).")
    check_settings(size, planner, state_weight)
    improve, usual_weight = _PLANNERS[planner]
    data = data.flattened()
    world = as_world(model or full_rank(data).fit(data, MLELoss(), seed=seed), data)
    world, rng = world.covering(data, seed=seed), stream(seed, "basis")
    hold, first_seed = hold or hold_for(world, data), int(rng.integers(2**31))
    agent, path = None, []
    for number in range(ROUNDS):
        agent, network = improve(world, hold, agent, first_seed + number)
        path.append(network)
        progress(len(path), ROUNDS)

    basis = ImprovementBasis(tuple(path[index] for index in kept_rounds(size)), np.float32(1))
    rows = rng.integers(len(data), size=_SAMPLE)
    with compiling.float32():
        changes = np.asarray(_squared_changes(basis, data.states[rows], data.next_states[rows]))
    coordinates = data.spaces.observations
    shares = np.full(len(changes), 1 / (len(changes) - coordinates))
    shares[-coordinates:] = (usual_weight if state_weight is None else state_weight) / coordinates
    weights = np.sqrt(shares / np.where(changes > 0, changes, np.inf))
    return replace(basis, weights=weights.astype(np.float32))


def full_rank(data: Transitions, like: NeuralModel | None = None) -> NeuralModel:
    """An unfitted model with no rank limit. Narrow layers would be a rank limit of their own."""
    like = like or NeuralModel("full")
    width = min(4 * data.flattened().spaces.observations, _WIDEST)
    return replace(like, rank="full", width=max(like.width, width))


def imagined_return(
    policy: Any, model: Any, data: Transitions, steps: int, *, seed: int = 0
) -> float:
    """A policy's mean return in `model`, over episodes of `steps` from the log's first states.

    As in `fvi`, a step beyond the log's range may end the episode with the lowest value.
    """
    if not isinstance(policy, Policy):
        raise InputError("To choose among restarts, the planner must return a Policy.")
    data = data.flattened()
    # Only its penalty is needed, so one round will do.
    cautious = unrestricted(fvi(model, data, seed=seed, settings=_ONE_ROUND).agent).world
    firsts = np.unique(data.episodes, return_index=True)[1]
    starts = data.states[stream(seed, "imagined starts").choice(firsts, _EPISODES)]
    with compiling.float32():
        keys = jax.random.split(key(seed, "imagined steps"), min(steps, _MOST_STEPS))
        return float(_mean_return(cautious, policy, starts, keys))


def check_settings(size: int, planner: str, state_weight: float | None) -> None:
    if check_count("basis size", size) > ROUNDS:
        raise InputError(
            f"The basis improvement has at most {ROUNDS} value networks, not {size:,}. For random "
            "networks of that width, give --basis networks."
        )
    check_choice("planner of the basis improvement:", planner, _PLANNERS)
    check_not_negative("state_weight", state_weight or 0)


def kept_rounds(size: int) -> list[int]:
    """`size` distinct rounds, counted from 0. They are densest early, where values change most."""
    geometric = np.geomspace(ROUNDS, 1, size)[::-1].round().astype(int) - 1
    return np.maximum(geometric, np.arange(size)).tolist()


def _fvi_round(world: World, hold: int, start: Any, seed: int) -> tuple[Any, Values]:
    agent = fvi(world, seed=seed, settings=replace(_ONE_ROUND, hold=hold), start=start).agent
    return agent, unrestricted(agent).world.learned


def _dqn_round(world: World, hold: int, start: Any, seed: int) -> tuple[Any, Values]:
    planner = partial(dqn, settings=DQNSettings(hold=hold, steps=_DECISIONS * hold))
    planned = plan_with(planner, world, data=None, discount=world.discount, seed=seed, start=start)
    return planned.agent, Partial(q_values, unrestricted(planned.agent).params)


_PLANNERS = {"fvi": (_fvi_round, 0.003), "dqn": (_dqn_round, 0.02)}


@compiling.jit
def _squared_changes(basis: ImprovementBasis, states: Any, next_states: Any) -> jax.Array:
    return jnp.square(basis(None, next_states) - basis(None, states)).mean(0)


@compiling.jit
def _mean_return(world: World, policy: Policy, starts: Any, keys: jax.Array) -> jax.Array:
    def step(now: tuple[Any, ...], key: jax.Array) -> tuple[tuple[Any, ...], jax.Array]:
        states, carries, alive = now
        carries, actions = jax.vmap(policy.act)(carries, states, jax.random.split(key, len(states)))
        states, rewards, continuation = world.step(jax.random.fold_in(key, 1), states, actions)
        return (states, carries, alive * continuation), jnp.where(alive > 0, alive * rewards, 0)

    carries = jax.vmap(lambda _: policy.init())(starts)
    return jax.lax.scan(step, (starts, carries, jnp.ones(len(starts))), keys)[1].sum(0).mean()
