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
from vemodels.environments.dynamics import Dynamics, Episodes, draw_keys, typed_keys, unroll
from vemodels.errors import InputError
from vemodels.interfaces import World
from vemodels.planners.dqn.arenas import ImaginedTask, RealTask
from vemodels.planners.dqn.holding import Decisions, as_batch, decisions_of, held
from vemodels.planners.dqn.q_learning import DQNSettings, Learner, LearnerState, q_values
from vemodels.planners.dqn.result import DQNResult, check_finite, finish
from vemodels.training import over_stack, stack, train

_STEPS_BETWEEN_CHECKS = 32_768


def learner_for(
    settings: DQNSettings, size: int, actions: int, world: World | None, unlogged: tuple[int, ...]
) -> Learner:
    """The network sees the model's states, or the `size` observed coordinates if it has none."""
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


class _RunState(NamedTuple):
    learner: LearnerState
    episodes: Episodes


class _RoundDraws(NamedTuple):
    """A round's random numbers. NumPy draws them faster than XLA does, with nothing to compile."""

    random_actions: Any
    keys: Any
    bits: Any


def _draw(learner: Learner, random: np.random.Generator, rounds: int) -> _RoundDraws:
    settings = learner.settings
    shape = settings.round_steps // settings.copies, settings.copies
    actions = explore(learner, random, rounds, *shape)
    return _RoundDraws(actions, draw_keys(random, rounds, 2, *shape), learner.draw(random, rounds))


def explore(learner: Learner, random: np.random.Generator, *shape: int) -> np.ndarray:
    """Draw a random action with probability ε, and otherwise −1, which means the greedy one."""
    explores = random.random(shape) < learner.settings.epsilon
    known = np.delete(np.arange(learner.num_actions), list(learner.unlogged))
    return np.where(explores, known[random.integers(len(known), size=shape)], -1)


def _round(
    dynamics: Dynamics,
    learner: Learner,
    run: _RunState,
    draws: _RoundDraws,
    world: World | None,
    discount: float,
) -> tuple[_RunState, Decisions]:
    def act(carry: Any, observations: jax.Array, random_actions: jax.Array) -> tuple[Any, Any]:
        states = world.encode(observations) if world else observations
        greedy = q_values(run.learner.params, states).argmax(-1)
        return carry, jnp.where(random_actions < 0, greedy, random_actions)

    (episodes, _), (seen, _) = unroll(dynamics, run.episodes, act, draws.random_actions, draws.keys)
    made = decisions_of(seen)
    return _RunState(learn(learner, run.learner, made, draws.bits, world, discount), episodes), made


@partial(compiling.jit_for_long_runs, static_argnames="learner", donate_argnames="runs")
def _advance_runs(
    arena: RealTask | ImaginedTask,
    learner: Learner,
    runs: _RunState,
    draws: _RoundDraws,
    worlds: World | None,
    discount: float,
    rounds: int,
) -> tuple[_RunState, jax.Array]:
    """Play the first `rounds` drawn rounds, and log each decision's reward, end flag and length.

    The log has the shape [seeds, drawn rounds, T, C, 3].
    """
    dynamics = held(arena.dynamics, learner.settings.hold)

    def advance(
        run: _RunState, draws: _RoundDraws, world: World | None
    ) -> tuple[_RunState, jax.Array]:
        def play(
            index: jax.Array, carry: tuple[_RunState, jax.Array]
        ) -> tuple[_RunState, jax.Array]:
            run, log = carry
            drawn = jax.tree.map(itemgetter(index), draws)
            run, seen = _round(dynamics, learner, run, drawn, world, discount)
            scores = seen.rewards.sum(-1), seen.ended, seen.lengths
            return run, log.at[index].set(jnp.stack(scores, -1, dtype=log.dtype))

        log = jnp.zeros((*draws.random_actions.shape, 3))
        return jax.lax.fori_loop(0, rounds, play, (run, log))

    return over_stack(advance, runs, draws, worlds)


@partial(compiling.jit, static_argnames="hold")
def _begin(arena: RealTask | ImaginedTask, hold: int, keys: jax.Array) -> Episodes:
    states = jax.vmap(held(arena.dynamics, hold).reset)(typed_keys(keys))
    return Episodes(states, jnp.zeros(len(keys), jnp.int32))


def train_compiled(
    arena: RealTask | ImaginedTask,
    worlds: Sequence[World | None],
    unlogged: tuple[int, ...],
    seeds: Sequence[int],
    settings: DQNSettings,
    discount: float,
    progress: Progress,
    start: Any = None,
) -> list[DQNResult]:
    """Train one run for each seed. `start` holds the first weights, which are otherwise random."""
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
    runs = _RunState(
        stack([learner.init(key(seed, "q-network"), start) for seed in seeds]), stack(episodes)
    )
    chunk = -(-_STEPS_BETWEEN_CHECKS // settings.round_steps)

    def advance(runs: _RunState, rounds: range) -> tuple[_RunState, np.ndarray]:
        draws = stack([_draw(learner, random, chunk) for random in randoms])
        runs, log = _advance_runs(arena, learner, runs, draws, stacked, discount, len(rounds))
        check_finite(runs.learner, settings)
        return runs, np.asarray(log)[:, : len(rounds)]

    runs, logs = train(
        advance,
        jax.tree.map(jnp.array, runs),
        settings.rounds,
        chunk=chunk,
        name="DQN",
        advice="The environment returned a NaN or infinite reward; check its step.",
        progress=lambda *rounds: progress(*(each * settings.round_steps for each in rounds)),
    )
    states = jax.device_get(runs.learner)
    results = []
    for index, log in enumerate(np.concatenate(logs, 1)):
        scores = np.moveaxis(log.reshape(-1, settings.copies, 3), -1, 0)
        state = jax.tree.map(itemgetter(index), states)
        results.append(finish(scores, state, settings, discount, worlds[index]))
    return results
