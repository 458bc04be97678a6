"""Fitted value iteration, on logged states and on states that the model's own rollouts reach.

Axes: R backups, U updates, C candidate actions, N states, D state coordinates, K draws,
M members.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vemodels._support import compiling, seeds
from vemodels._support.progress import Progress
from vemodels.errors import InputError
from vemodels.nets import BoundedValue, input_norms
from vemodels.planners.lookahead.lookahead import Lookahead
from vemodels.planners.lookahead.settings import FVISettings
from vemodels.training import Adam, annealed, train

_STATES, _BATCH, _PASSES = 1024, 256, 4
_BACKUPS_BETWEEN_CHECKS = 25
_CONTINUOUS_CANDIDATES = 8
_MOST_ROLLOUTS = 4096
_RESTART = 0.05  # The probability that a rollout restarts after a backup.
_EXPLORE = 0.1  # The probability that it follows a random action rather than the best.
_MARGIN = 0.25  # How far a rollout may leave the log's range, as a fraction of that range.
_NEAR_A_BOUND = 3e-3  # Values within this fraction of the range from a bound get no extra weight.


class _BackupDraws(NamedTuple):
    """The random numbers of R backups. NumPy draws them, so no shape depends on the log."""

    learning_rates: Any  # [R]
    logged: Any  # [R, N, D]
    candidates: Any  # [R, C, N, ...]
    uniforms: Any  # [R, 3, N]


def candidate_actions(actions: np.ndarray, rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Every discrete action, or some continuous ones, for each of `shape`: [C, *shape, ...]."""
    if actions.ndim == 1:
        return np.broadcast_to(actions.reshape(-1, *[1] * len(shape)), (len(actions), *shape))
    low, high = actions
    shares = rng.random((_CONTINUOUS_CANDIDATES, *shape, len(low)), np.float32)
    # The best action is often at a bound, so a third of the candidates lie on one.
    return low + (high - low) * np.clip(1.5 * shares - 0.25, 0, 1)


def check_rollouts(actions: np.ndarray, particles: int) -> None:
    candidates = len(actions) if actions.ndim == 1 else _CONTINUOUS_CANDIDATES
    if candidates * particles > _MOST_ROLLOUTS:
        raise InputError(
            f"{candidates:,} actions times {particles:,} members and draws is past the limit of "
            f"{_MOST_ROLLOUTS:,} rollouts from a state. Lower members or draws."
        )


def fit_value(
    lookahead: Lookahead,
    states: np.ndarray,
    hold: int,
    settings: FVISettings,
    seed: int,
    progress: Progress,
) -> Lookahead:
    """`lookahead` with its value after `settings.backups` backups."""
    rng, key, total = seeds.stream(seed, "planner"), seeds.key(seed, "planner"), settings.backups
    low, high = lookahead.familiar
    box = low - _MARGIN * (high - low) - 1e-3, high + _MARGIN * (high - low) + 1e-3
    rates = annealed(settings.learning_rate, total)
    # The network averages over many targets, so each needs only a quarter of a decision's draws.
    sampler = replace(lookahead, draws=min(lookahead.draws, 2 * -(-lookahead.draws // 8)))

    def back_up(now: tuple[Adam, Any], backups: range) -> tuple[tuple[Adam, Any], Any]:
        draws = _BackupDraws(
            rates[backups],
            rng.choice(states, (len(backups), _STATES)),
            candidate_actions(lookahead.actions, rng, len(backups), _STATES).swapaxes(0, 1),
            rng.random((len(backups), 3, _STATES), np.float32),
        )
        now = _back_up(sampler, hold, now, box, settings.shrinkage, key, backups.start, draws)
        return now, now[0].params

    _, weights = train(
        back_up,
        (_adam_of(lookahead.learned.params), rng.choice(states, _STATES)),
        total,
        chunk=_BACKUPS_BETWEEN_CHECKS,
        name="Fitted value iteration",
        advice="Check the model's predictions, or lower the planner's learning_rate from "
        f"{settings.learning_rate:g}.",
        progress=progress,
    )
    return replace(lookahead, learned=lookahead.learned._replace(params=weights[-1]))


_adam_of = compiling.jit(Adam.of)


@partial(compiling.jit_for_long_runs, static_argnames="hold")
def _back_up(
    lookahead: Lookahead,
    hold: int,
    now: tuple[Adam, Any],
    box: tuple[Any, Any],
    shrinkage: float,
    key: jax.Array,
    done: int,
    draws: _BackupDraws,
) -> tuple[Adam, Any]:
    value = lookahead.learned

    def loss(params: Any, states: jax.Array, shares: jax.Array) -> jax.Array:
        logits = value._replace(params=params).logits(states)
        penalty = shrinkage * input_norms(params["layer0"]["w"]).sum()
        # Log loss alone neglects the states whose value is near a bound, which a good policy visits
        # most. Weights that depend only on the state leave the minimum where it is.
        share = jax.lax.stop_gradient(jax.nn.sigmoid(logits))
        weights = 0.25 / (share * (1 - share) + _NEAR_A_BOUND)
        errors = optax.sigmoid_binary_cross_entropy(logits, shares)
        return (weights * errors).mean() + penalty

    def backup(now: tuple[Adam, Any], given: tuple[jax.Array, _BackupDraws]) -> tuple[Any, None]:
        (adam, states), (key, drawn) = now, given
        frozen = replace(lookahead, learned=value._replace(params=adam.params))
        plans = jnp.broadcast_to(drawn.candidates, (1, hold, *drawn.candidates.shape))
        sampled, ends, alive = frozen.roll_out(key, states, plans)
        shares = BoundedValue(*value.bounds).share(best_return(frozen, sampled))
        batches = states.reshape(-1, _BATCH, states.shape[1]), shares.reshape(-1, _BATCH)

        def update(index: jax.Array, adam: Adam) -> Adam:
            batch = (column[index % len(column)] for column in batches)
            return adam.step(jax.grad(loss)(adam.params, *batch), drawn.learning_rates)

        adam = jax.lax.fori_loop(0, _PASSES * len(batches[0]), update, adam)
        return (adam, _next_states(frozen.combined(sampled), ends, alive, box, drawn)), None

    keys = jax.random.split(jax.random.fold_in(key, done), len(draws.learning_rates))
    return jax.lax.scan(backup, now, (keys, draws))[0]


def best_return(lookahead: Lookahead, sampled: Any) -> jax.Array:
    """The best candidate's expected return [N], from the returns of rollouts [C, N, K, M].

    The maximum of noisy means is too high, and more so with fewer draws. Extrapolating from the
    two halves of the draws to the whole (the jackknife) removes most of that bias.
    """
    whole = lookahead.combined(sampled).max(0)
    if sampled.shape[2] == 1:
        return whole
    first, second = (lookahead.combined(half).max(0) for half in jnp.split(sampled, 2, 2))
    return 2 * whole - (first + second) / 2


def _next_states(
    returns: Any, ends: Any, alive: Any, box: tuple[Any, Any], drawn: _BackupDraws
) -> jax.Array:
    """The next backup's states. Half are logged, and half follow the best action in the model."""
    (explores, picks, survives), rows = drawn.uniforms, jnp.arange(_STATES)
    chosen = jnp.where(explores < _EXPLORE, (picks * len(returns)).astype(int), returns.argmax(0))
    ends, alive = ends[chosen, rows], alive[chosen, rows]
    is_near = ((ends >= box[0]) & (ends <= box[1])).all(1)
    continues = (rows % 2 == 0) & is_near & (survives < alive * (1 - _RESTART))
    return jnp.where(continues[:, None], ends, drawn.logged)
