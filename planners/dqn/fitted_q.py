"""Q-learning on a log with no model: the baseline that shows whether a model helps."""

from typing import Any

import haiku as hk
import jax
import numpy as np
import optax

from vemodels._support import compiling, footprint, seeds
from vemodels._support.progress import Progress, silent
from vemodels.data.coverage import Coverage
from vemodels.data.transitions import Transitions, check_log
from vemodels.errors import InputError, check_count, check_not_negative
from vemodels.interfaces import Policy
from vemodels.nets import BoundedValue, Scale, input_norms, rescale_inputs
from vemodels.planners.dqn.q_learning import QPolicy, check_discrete, first_params, q_values
from vemodels.policies import restricted
from vemodels.returns import only_allowed, td_target
from vemodels.training import Adam, Batch, annealed, train

_BATCH, _CHUNK = 128, 500
_LEARNING_RATE, _TARGET_RATE = 1e-2, 0.05
_UNLOGGED_LOGIT = np.float32(-1e9)  # The log-odds of an action that the log lacks.
_State = tuple[Adam, hk.Params]  # The online network and the target network.


def fitted_q(
    data: Transitions,
    *,
    seed: int = 0,
    updates: int = 30_000,
    width: int = 64,
    shrinkage: float = 3e-5,
    progress: Progress = silent,
) -> Policy:
    """Fitted Q-iteration ([Ernst et al., 2005](https://jmlr.org/papers/v6/ernst05a.html)).

    As in `fvi`, each value is a sigmoid between the lowest and highest possible values, and is
    trained by log loss. The result is the greedy policy, which never takes an unlogged action.

    Args:
        data: a log with vector states and discrete actions.
        seed: the random seed of the network and its minibatches.
        updates: the number of gradient steps.
        width: the number of units in the network's one tanh layer.
        shrinkage: the penalty on each input's weights, which drops inputs that are not needed.
        progress: a function that is called with the updates done and their total.
    """
    check_log(data)
    spaces, updates = data.spaces, check_count("updates", updates)
    if not spaces.vectors:
        raise InputError("These states are indices. Use value_iteration(data.empirical).")
    check_discrete(spaces)
    sizes = check_count("width", width), spaces.observations + spaces.actions
    footprint.check_network(sizes[0] * sizes[1], _BATCH * sum(sizes))

    rng, scale = seeds.stream(seed, "fitted Q"), Scale.of(data.states)
    log, coverage = Batch.of(data._with_states(scale.standard)), Coverage.of(data, 0, rng)
    barred = np.where(np.isin(range(spaces.actions), coverage.actions), 0, _UNLOGGED_LOGIT)
    head = BoundedValue(*coverage.value_bounds(data.discount))
    shrinkage, rates = check_not_negative("shrinkage", shrinkage), annealed(_LEARNING_RATE, updates)

    def advance(state: _State, steps: range) -> tuple[_State, hk.Params]:
        batches = log.draw(rng, len(steps), _BATCH)
        state = _train(state, head, barred, shrinkage, rates[steps], batches)
        return state, state[0].params

    with compiling.float32():
        first = first_params(seeds.key(seed, "fitted Q"), width, len(scale.unit), spaces.actions)
        state = jax.jit(Adam.of)(first), first
        state, _ = train(advance, state, updates, chunk=_CHUNK, name="Fitted Q", progress=progress)
    params = jax.device_get(state[0].params)
    # The policy takes observations in the task's units. The sigmoid does not change the argmax.
    hidden = rescale_inputs(params["hidden"], scale, Scale(0, np.float32(1)))
    output = {"w": params["output"]["w"], "b": params["output"]["b"] + barred}
    policy = QPolicy(spaces=spaces, params={"hidden": hidden, "output": output})
    return restricted(policy, Coverage.of(data, 1, rng).support)


@compiling.jit_for_long_runs
def _train(
    state: _State, head: BoundedValue, barred: Any, shrinkage: float, rates: Any, batches: Batch
) -> _State:
    def loss(params: hk.Params, frozen: hk.Params, batch: Batch) -> jax.Array:
        best = only_allowed(q_values(frozen, batch.next_states) + barred, batch.next_masks).max(-1)
        shares = head.share(td_target(batch.rewards, batch.discounts, head(best)))
        taken = q_values(params, batch.states) * jax.nn.one_hot(batch.actions, len(barred))
        fit = optax.sigmoid_binary_cross_entropy(taken.sum(-1), shares)
        return fit.mean() + shrinkage * input_norms(params["hidden"]["w"]).sum()

    def update(state: _State, given: tuple[jax.Array, Batch]) -> tuple[_State, None]:
        (adam, frozen), (rate, batch) = state, given
        adam = adam.step(jax.grad(loss)(adam.params, frozen, batch), rate)
        return (adam, optax.incremental_update(adam.params, frozen, _TARGET_RATE)), None

    return jax.lax.scan(update, state, (rates, batches))[0]
