"""Rounds of double DQN, and the loop that runs them wholly compiled.

Axes: T decisions, C copies of the task, D observation coordinates.
"""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from vemodels._support import compiling
from vemodels._support.progress import Progress
from vemodels._support.seeds import key, stream
from vemodels.environments.interfaces.dynamics import (
    Dynamics,
    Episodes,
    draw_keys,
    typed_keys,
    unroll,
)
from vemodels.errors import InputError
from vemodels.models.fitted import fit_of
from vemodels.models.neural.model import NeuralModel
from vemodels.planners.dqn.arenas import Imagined, Real
from vemodels.planners.dqn.holding import Decisions, as_told, decisions_of, held
from vemodels.planners.dqn.q_learning import (
    DQNSettings,
    Learner,
    LearnerState,
    q_values,
)
from vemodels.planners.dqn.result import DQNResult, check_finite, finish
from vemodels.training.batches import over_stack, stack

_STEPS_BETWEEN_CHECKS = 32_768


class Model(Protocol):
    """What double DQN needs of a model. A fitted `NeuralModel` is one."""

    @property
    def predictor(self) -> Partial:
        """The pure function (states [B, D], actions [B]) → (next states [B, D], rewards [B])."""


def predictor_of(model: Model | None, learner: Learner) -> Partial | None:
    if model is None:
        return None
    if "predictor" not in dir(model):
        raise InputError(f"model must be a fitted NeuralModel or None, not {type(model).__name__}.")
    for name, size in (
        ("state_size", learner.observation_size),
        ("num_actions", learner.num_actions),
    ):
        if getattr(model, name, size) != size:
            raise InputError(
                f"The model's {name} is {getattr(model, name)} and the environment's is {size}; "
                "fit the model on this environment's transitions."
            )
    return model.predictor


def unlogged_actions(models: Sequence[Any]) -> tuple[int, ...]:
    """The actions that are in none of the logs to which these models were fitted."""
    covered: list[Any] = [isinstance(m, NeuralModel) and fit_of(m).coverage for m in models]
    if not all(covered):
        return ()
    logged = np.concatenate([coverage.actions.ravel() for coverage in covered])
    return tuple(np.setdiff1d(np.arange(models[0].num_actions), logged).tolist())


def learn(
    learner: Learner,
    state: LearnerState,
    decisions: Decisions,
    bits: jax.Array,
    predictor: Partial | None,
    discount: float,
) -> LearnerState:
    """Give the learner one round of experience, as the model tells it."""
    told = as_told(decisions, predictor, discount, learner.settings.discount_decisions)
    return learner.learn(state, told, bits)


def scores_of(decisions: Decisions) -> tuple[Any, Any, Any]:
    return decisions.rewards.sum(-1), decisions.ended, decisions.lengths


class _Run(NamedTuple):
    learner: LearnerState
    episodes: Episodes


class _Draws(NamedTuple):
    """A round's random numbers. NumPy draws them faster than XLA does, with nothing to compile."""

    random_actions: Any
    keys: Any
    bits: Any


def _draw(learner: Learner, random: np.random.Generator, rounds: int) -> _Draws:
    settings = learner.settings
    shape = settings.round_steps // settings.copies, settings.copies
    actions = explore(learner, random, rounds, *shape)
    return _Draws(actions, draw_keys(random, rounds, 2, *shape), learner.draw(random, rounds))


def explore(learner: Learner, random: np.random.Generator, *shape: int) -> np.ndarray:
    """A random action with chance ε, and otherwise −1 for the greedy one."""
    explores = random.random(shape) < learner.settings.epsilon
    known = np.delete(np.arange(learner.num_actions), list(learner.unlogged))
    return np.where(explores, known[random.integers(len(known), size=shape)], -1)


def _round(
    dynamics: Dynamics,
    learner: Learner,
    run: _Run,
    draws: _Draws,
    predictor: Partial | None,
    discount: float,
) -> tuple[_Run, Decisions]:
    def act(carry: Any, observations: jax.Array, random_actions: jax.Array) -> tuple[Any, Any]:
        greedy = q_values(run.learner.params, observations).argmax(-1)
        return carry, jnp.where(random_actions < 0, greedy, random_actions)

    (episodes, _), (seen, _) = unroll(dynamics, run.episodes, act, draws.random_actions, draws.keys)
    made = decisions_of(seen)
    return _Run(learn(learner, run.learner, made, draws.bits, predictor, discount), episodes), made


@partial(jax.jit, static_argnames="learner", donate_argnames="runs")
def _advance_runs(
    arena: Real | Imagined,
    learner: Learner,
    runs: _Run,
    draws: _Draws,
    predictors: Partial | None,
    discount: float,
    rounds: int,
) -> tuple[_Run, jax.Array]:
    """Play the first `rounds` drawn rounds, and log their `scores_of`: [seeds, drawn, T, C, 3]."""
    dynamics = held(arena.dynamics, learner.settings.hold)

    def advance(run: _Run, draws: _Draws, predictor: Partial | None) -> tuple[_Run, jax.Array]:
        def play(index: jax.Array, carry: tuple[_Run, jax.Array]) -> tuple[_Run, jax.Array]:
            run, log = carry
            drawn = jax.tree.map(itemgetter(index), draws)
            run, seen = _round(dynamics, learner, run, drawn, predictor, discount)
            return run, log.at[index].set(jnp.stack(scores_of(seen), -1, dtype=log.dtype))

        log = jnp.zeros((*draws.random_actions.shape, 3))
        return jax.lax.fori_loop(0, rounds, play, (run, log))

    return over_stack(advance, runs, draws, predictors)


@partial(compiling.jit, static_argnames="hold")
def _begin(arena: Real | Imagined, hold: int, keys: jax.Array) -> Episodes:
    states = jax.vmap(held(arena.dynamics, hold).reset)(typed_keys(keys))
    return Episodes(states, jnp.zeros(len(keys), jnp.int32))


def train_compiled(
    arena: Real | Imagined,
    models: Sequence[Model | None],
    seeds: Sequence[int],
    settings: DQNSettings,
    discount: float,
    progress: Progress,
    start: Any = None,
    unlogged: tuple[int, ...] = (),
) -> list[DQNResult]:
    """`start` is the Q-network's first weights, if they are not to be drawn."""
    dynamics = arena.dynamics
    randoms = [stream(seed, "planner") for seed in seeds]
    episodes = [
        _begin(arena, settings.hold, draw_keys(random, settings.copies)) for random in randoms
    ]
    learner = Learner(settings, dynamics.observation_size, dynamics.num_actions, unlogged)
    predictors = [predictor_of(model, learner) for model in models]
    try:
        stacked = jax.device_put(stack(predictors))
    except (TypeError, ValueError) as error:
        raise InputError(
            "Models that run together need the same width, depth and sizes."
        ) from error
    runs = _Run(
        stack([learner.init(key(seed, "q-network"), start) for seed in seeds]), stack(episodes)
    )
    runs = jax.tree.map(jnp.array, runs)
    most = -(-_STEPS_BETWEEN_CHECKS // settings.round_steps)
    logs = []
    for done in range(0, settings.rounds, most):
        rounds = min(most, settings.rounds - done)
        draws = stack([_draw(learner, random, most) for random in randoms])
        runs, log = _advance_runs(arena, learner, runs, draws, stacked, discount, rounds)
        logs.append(np.asarray(log)[:, :rounds])
        check_finite(runs.learner, settings)
        progress((done + rounds) * settings.round_steps, settings.rounds * settings.round_steps)
    states = jax.device_get(runs.learner)
    results = []
    for index, log in enumerate(np.concatenate(logs, 1)):
        scores = np.moveaxis(log.reshape(-1, settings.copies, 3), -1, 0)
        state = jax.tree.map(itemgetter(index), states)
        results.append(finish(scores, state, settings, discount))
    return results
