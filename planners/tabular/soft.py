"""Soft value iteration in JAX, with gradients by the implicit function theorem."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp

from vemodels.errors import check_count, check_positive
from vemodels.tabular import bellman
from vemodels.tabular.bellman import TabularModel


def soft_value_iteration(
    mdp: TabularModel,
    temperature: Any,
    *,
    model: Any = None,
    rewards: Any = None,
    start: Any = None,
    tolerance: float = 1e-6,
    max_sweeps: int = 10_000,
) -> jax.Array:
    """The fixed point of q = r + γ · c · P v, where v = τ log Σ_a exp(q / τ).

    It works under `jit`, and is differentiable in `temperature`, `model` and `rewards`. The
    gradient comes from the fixed point, so it keeps none of the sweeps in memory.

    After Nikishin et al. (2022), https://arxiv.org/abs/2106.03273.

    Args:
        mdp: an `MDP`, such as `data.empirical`, or a fitted tabular model.
        temperature: τ, above 0. The policy is the softmax of q / τ.
        model: anything with `expect`, such as the `Factors` under training. It replaces P.
        rewards: r [A, S], in place of those of `mdp`.
        start: a guess at q, which saves sweeps.
        tolerance: stop when a sweep changes no value by more than this fraction of the largest.
        max_sweeps: the largest number of sweeps to make, for q and again for its gradient.

    Returns:
        q [A, S], with 0 for each action that is not allowed.

    Examples:
        >>> import jax
        >>> from vemodels import MDP
        >>> from vemodels.planners import soft_value_iteration
        >>> loop = MDP([[[1]]], rewards=[[1]], discount=0.5)
        >>> value = lambda rewards: soft_value_iteration(loop, 0.1, rewards=rewards)[0, 0]
        >>> round(jax.grad(value)(loop.rewards).item(), 4)  # 1 / (1 − γ)
        2.0
    """
    bellman.check_model(mdp, "mdp")
    bellman.check_model(model := mdp if model is None else model)
    if isinstance(temperature, Real):
        check_positive("temperature", temperature)
    rewards = jnp.asarray(mdp.rewards if rewards is None else rewards)
    iterate = partial(_iterate, tolerance, check_count("max_sweeps", max_sweeps))

    def change(q: jax.Array) -> jax.Array:
        onward = mdp.discount * mdp.continuation * model.expect(soft_values(mdp, q, temperature))
        return jnp.where(mdp.allowed, rewards + onward, 0) - q

    def invert(linear: Callable[[Any], Any], target: jax.Array) -> jax.Array:
        return iterate(lambda x: linear(x) - target, -target)

    both_ways = partial(jax.lax.custom_linear_solve, solve=invert, transpose_solve=invert)
    start = jnp.zeros(mdp.rewards.shape) if start is None else jnp.asarray(start, float)
    return jax.lax.custom_root(change, start, iterate, both_ways)


def soft_values(mdp: TabularModel, q: jax.Array, temperature: Any) -> jax.Array:
    """v = τ log Σ_a exp(q / τ), [S], for action values q [A, S] and a temperature τ above 0.

    The sum is over the actions that `mdp` allows, and v is 0 in a state with none.
    """
    has_action = mdp.allowed.any(0)
    counted = mdp.allowed | ~has_action  # An empty sum would make the gradient NaN.
    return has_action * temperature * jax.nn.logsumexp(q / temperature, 0, where=counted)


def _iterate(
    tolerance: float, sweeps: int, change: Callable[[Any], Any], x: jax.Array
) -> jax.Array:
    """Repeat x ← x + change(x), which is a contraction."""

    def is_moving(now: tuple[Any, Any, Any]) -> jax.Array:
        sweep, x, step = now
        return (sweep < sweeps) & (jnp.abs(step).max() > tolerance * jnp.abs(x).max())

    def sweep(now: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        x = now[1] + now[2]
        return now[0] + 1, x, change(x)

    return jax.lax.while_loop(is_moving, sweep, (0, x, change(x)))[1]
