"""Q-learning on a log, with no model: the reference that says whether a model was worth fitting.

Axes: U updates, B transitions, A actions.
"""

from functools import partial
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from vemodels._support import footprint, seeds
from vemodels._support.progress import Progress, silent
from vemodels.errors import InputError, check_count, check_not_negative, check_type
from vemodels.planners.dqn.policy import QPolicy
from vemodels.planners.dqn.q_learning import check_discrete, q_network
from vemodels.records.coverage import Coverage
from vemodels.records.transitions import Transitions
from vemodels.training.batches import Log
from vemodels.training.networks import input_norms, origin_and_unit

_BATCH, _CHUNK = 128, 500
_RATE, _TARGET_RATE = 1e-2, 0.05
_NEVER = -1e9  # The log-odds of an action that the log lacks.
_ADAM = optax.flatten(optax.scale_by_adam())


def fitted_q(
    data: Transitions,
    *,
    seed: int = 0,
    updates: int = 30_000,
    width: int = 64,
    shrinkage: float = 3e-5,
    progress: Progress = silent,
) -> QPolicy:
    """Fitted Q-iteration ([Ernst et al., 2005](https://jmlr.org/papers/v6/ernst05a.html)).

    As in `fvi`, a value is a sigmoid between its bounds, trained by log loss. The policy never
    takes an action that the log lacks.

    Args:
        data: a log of vectors, with discrete actions.
        seed: of the network and its minibatches.
        updates: of the network.
        width: the units of its one tanh layer.
        shrinkage: the penalty on each input, which drops those that it does not need.
        progress: called with the updates done and their total.

    Returns:
        The greedy policy.
    """
    check_type("data", data, Transitions, "Transitions, as from collect() or read_log()")
    spaces, updates = data.spaces, check_count("updates", updates)
    if not spaces.vectors:
        raise InputError("These states are indices. Use value_iteration(data.empirical).")
    check_discrete(spaces)
    sizes = check_count("width", width), spaces.observations + spaces.actions
    footprint.check_network(sizes[0] * sizes[1], _BATCH * sum(sizes))

    rng, (origin, unit) = seeds.stream(seed, "fitted Q"), origin_and_unit(data.states)
    log, coverage = (
        Log.of(data._with_states(lambda s: (s - origin) / unit)),
        Coverage.of(data, 0, rng),
    )
    barred = np.where(np.isin(range(spaces.actions), coverage.actions), 0, _NEVER)
    fixed = coverage.value_bounds(data.discount), barred.astype(np.float32)
    shrinkage = check_not_negative("shrinkage", shrinkage)
    rates = np.linspace(_RATE, 0, updates, False, dtype=np.float32)
    with jax.enable_x64(False):
        state = _init(seeds.key(seed, "fitted Q"), log.states[0], width, spaces.actions)
        for done in range(0, updates, _CHUNK):
            chunk = rates[done : done + _CHUNK]
            state = _train(state, *fixed, shrinkage, chunk, log.draw(rng, len(chunk), _BATCH))
            progress(done + len(chunk), updates)
    hidden, output = (jax.device_get(state[0][name]) for name in ("hidden", "output"))
    # The policy sees the task's own units, and the sigmoid changes no choice.
    hidden = {"w": hidden["w"] / unit[:, None], "b": hidden["b"] - (origin / unit) @ hidden["w"]}
    output = {"w": output["w"], "b": output["b"] + fixed[1]}
    return QPolicy(spaces=spaces, params={"hidden": hidden, "output": output})


@partial(jax.jit, static_argnames=("width", "actions"))
def _init(key: jax.Array, state: jax.Array, width: int, actions: int) -> tuple[Any, ...]:
    params = q_network(width, actions).init(key, state)
    return params, params, _ADAM.init(params)


@jax.jit
def _train(state: Any, bounds: Any, barred: Any, shrinkage: float, rates: Any, batches: Log) -> Any:
    logits, (low, high) = q_network(*state[0]["output"]["w"].shape).apply, bounds

    def loss(params: hk.Params, frozen: hk.Params, batch: Log) -> jax.Array:
        best = (logits(frozen, batch.next_states) + barred).max(-1)
        targets = batch.rewards + batch.discounts * (low + (high - low) * jax.nn.sigmoid(best))
        shares = jnp.clip((targets - low) / (high - low), 0, 1)
        taken = (logits(params, batch.states) * jax.nn.one_hot(batch.actions, len(barred))).sum(-1)
        fit = optax.sigmoid_binary_cross_entropy(taken, shares)
        return fit.mean() + shrinkage * input_norms(params["hidden"]["w"]).sum()

    def update(state: Any, given: tuple[jax.Array, Log]) -> tuple[Any, None]:
        (params, frozen, moments), (rate, batch) = state, given
        direction, moments = _ADAM.update(jax.grad(loss)(params, frozen, batch), moments)
        params = optax.tree.add_scale(params, -rate, direction)
        return (params, optax.incremental_update(params, frozen, _TARGET_RATE), moments), None

    return jax.lax.scan(update, state, (rates, batches))[0]
