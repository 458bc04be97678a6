"""Any finite MDP or POMDP as pure JAX functions, with one-hot observations."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vemodels.environments.dynamics import Dynamics, Stepped
from vemodels.environments.task import TABULAR_STEP_LIMIT
from vemodels.errors import InputError
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP


class Situation(NamedTuple):
    state: jax.Array
    observation: jax.Array  # It is drawn once, so that acting and learning see the same one.


class _Categorical:
    """Distributions [..., S], each cut down to the outcomes that it can have."""

    def __init__(self, probs: np.ndarray) -> None:
        counts = np.count_nonzero(probs, axis=-1)[..., None]
        self.outcomes = np.argsort(probs == 0, axis=-1, kind="stable")[..., : counts.max()]
        totals = np.take_along_axis(probs, self.outcomes, -1).cumsum(-1)
        # Rounding must never carry a draw past the last outcome that can happen.
        self._totals = np.where(np.arange(counts.max()) >= counts - 1, 2, totals)

    def choose(self, row: tuple[jax.Array, ...], uniform: jax.Array) -> tuple[jax.Array, ...]:
        """An index into `outcomes`."""
        return *row, (jnp.asarray(self._totals)[row] <= uniform).sum()

    def draw(self, row: tuple[jax.Array, ...], uniform: jax.Array) -> jax.Array:
        return jnp.asarray(self.outcomes, jnp.int32)[self.choose(row, uniform)]


def tabular_dynamics(task: Any, *, step_limit: int = TABULAR_STEP_LIMIT) -> Dynamics:
    """Convert a tabular task to `Dynamics` with one-hot observations, for compiled loops.

    `task` is an `MDP`, a `POMDP` or an environment with either, and it keeps its own discount.
    """
    model = getattr(task, "pomdp", None) or getattr(task, "mdp", task)
    if not isinstance(model, MDP | POMDP):
        raise InputError(f"task must be an MDP or a POMDP. A {type(task).__name__} has no table.")
    return _dynamics(task if isinstance(task, POMDP) else model, step_limit)


@lru_cache(8)  # The same task then has the same dynamics, which compile once.
def _dynamics(model: MDP | POMDP, step_limit: int) -> Dynamics:
    pomdp = POMDP.from_mdp(model) if isinstance(model, MDP) else model
    # An episode that begins in a terminal state stays there, and ends with its first step.
    moves = _Categorical(pomdp.transitions + np.diag(pomdp.terminal))
    starts, emissions = _Categorical(pomdp.start), _Categorical(pomdp.emissions)
    rewards = np.take_along_axis(pomdp.rewards, moves.outcomes, -1)

    def reset(key: jax.Array) -> Situation:
        for_state, for_observation = jax.random.uniform(key, (2,))
        state = starts.draw((), for_state)
        return Situation(state, emissions.draw((state,), for_observation))

    def step(key: jax.Array, now: Situation, action: jax.Array) -> Stepped:
        for_state, for_observation = jax.random.uniform(key, (2,))
        move = moves.choose((action, now.state), for_state)
        state = jnp.asarray(moves.outcomes, jnp.int32)[move]
        following = Situation(state, emissions.draw((state,), for_observation))
        return following, jnp.asarray(rewards)[move], jnp.asarray(pomdp.terminal)[state]

    return Dynamics(
        reset=reset,
        step=step,
        observe=lambda now: jax.nn.one_hot(now.observation, pomdp.num_observations),
        reveal=lambda now: jax.nn.one_hot(now.state, pomdp.num_states),
        num_actions=pomdp.num_actions,
        step_limit=step_limit,
        discount=pomdp.discount,
    )
