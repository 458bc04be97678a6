"""Rounds of double DQN, and the loop that runs them wholly compiled.

Axes: T decisions, C copies of the task, D observation coordinates.
"""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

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
from vemodels.interfaces import World
from vemodels.planners.dqn.arenas import Imagined, Real
from vemodels.planners.dqn.holding import Decisions, as_batch, decisions_of, held
from vemodels.planners.dqn.q_learning import (
    DQNSettings,
    Learner,
    LearnerState,
    q_values,
)
from vemodels.planners.dqn.result import DQNResult, check_finite, finish
from vemodels.training.batches import over_stack, stack
from vemodels.training.loop import train

_STEPS_BETWEEN_CHECKS = 32_768


def learner_for(
    settings: DQNSettings, size: int, actions: int, world: World | None, unlogged: tuple[int, ...]
) -> Learner:
    """Its network sees the model's states, or with no model the `size` observed coordinates."""
    if world is not None:
        size = jax.eval_shape(world.encode, np.zeros((1, size), np.float32)).shape[1]
    return Learner(settings, size, actions, unlogged)


def learn(
    learner: Learner,
    state: LearnerState,
    decisions: Decisions,
    bits: jax.Array,
    world: World | None,
    discount: float,
) -> LearnerState:
    """Give the learner one round of experience, with the model's predictions if there is one."""
    noise = jax.random.key(bits[0, 0])
    batch = as_batch(decisions, world, noise, discount, learner.settings.discount_decisions)
    return learner.learn(state, batch, bits)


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
    world: World | None,
    discount: float,
) -> tuple[_Run, Decisions]:
    def act(carry: Any, observations: jax.Array, random_actions: jax.Array) -> tuple[Any, Any]:
        states = world.encode(observations) if world else observations
        greedy = q_values(run.learner.params, states).argmax(-1)
        return carry, jnp.where(random_actions < 0, greedy, random_actions)

    (episodes, _), (seen, _) = unroll(dynamics, run.episodes, act, draws.random_actions, draws.keys)
    made = decisions_of(seen)
    return _Run(learn(learner, run.learner, made, draws.bits, world, discount), episodes), made


@partial(jax.jit, static_argnames="learner", donate_argnames="runs")
def _advance_runs(
    arena: Real | Imagined,
    learner: Learner,
    runs: _Run,
    draws: _Draws,
    worlds: World | None,
    discount: float,
    rounds: int,
) -> tuple[_Run, jax.Array]:
    """Play the first `rounds` drawn rounds, and log their `scores_of`: [seeds, drawn, T, C, 3]."""
    dynamics = held(arena.dynamics, learner.settings.hold)

    def advance(run: _Run, draws: _Draws, world: World | None) -> tuple[_Run, jax.Array]:
        def play(index: jax.Array, carry: tuple[_Run, jax.Array]) -> tuple[_Run, jax.Array]:
            run, log = carry
            drawn = jax.tree.map(itemgetter(index), draws)
            run, seen = _round(dynamics, learner, run, drawn, world, discount)
            return run, log.at[index].set(jnp.stack(scores_of(seen), -1, dtype=log.dtype))

        log = jnp.zeros((*draws.random_actions.shape, 3))
        return jax.lax.fori_loop(0, rounds, play, (run, log))

    return over_stack(advance, runs, draws, worlds)


@partial(compiling.jit, static_argnames="hold")
def _begin(arena: Real | Imagined, hold: int, keys: jax.Array) -> Episodes:
    states = jax.vmap(held(arena.dynamics, hold).reset)(typed_keys(keys))
    return Episodes(states, jnp.zeros(len(keys), jnp.int32))


def train_compiled(
    arena: Real | Imagined,
    worlds: Sequence[World | None],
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
    sizes = dynamics.observation_size, dynamics.num_actions
    learner = learner_for(settings, *sizes, worlds[0], unlogged)
    try:
        stacked = jax.device_put(stack(worlds))
    except (TypeError, ValueError) as error:
        raise InputError(
            "Models that run together need the same width, depth and sizes."
        ) from error
    runs = _Run(
        stack([learner.init(key(seed, "q-network"), start) for seed in seeds]), stack(episodes)
    )
    most = -(-_STEPS_BETWEEN_CHECKS // settings.round_steps)

    def advance(runs: _Run, rounds: range) -> tuple[_Run, np.ndarray]:
        draws = stack([_draw(learner, random, most) for random in randoms])
        runs, log = _advance_runs(arena, learner, runs, draws, stacked, discount, len(rounds))
        check_finite(runs.learner, settings)
        return runs, np.asarray(log)[:, : len(rounds)]

    runs, logs = train(
        advance,
        jax.tree.map(jnp.array, runs),
        settings.rounds,
        chunk=most,
        name="DQN",
        advice="The environment paid a NaN or infinite reward; check its step.",
        progress=lambda *rounds: progress(*(each * settings.round_steps for each in rounds)),
    )
    states = jax.device_get(runs.learner)
    results = []
    for index, log in enumerate(np.concatenate(logs, 1)):
        scores = np.moveaxis(log.reshape(-1, settings.copies, 3), -1, 0)
        state = jax.tree.map(itemgetter(index), states)
        results.append(finish(scores, state, settings, discount, worlds[index]))
    return results
