"""Running a policy in compiled code. Axes: T steps, C copies of the task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import compiling
from vemodels._support.seeds import stream
from vemodels.data.transitions import Transitions
from vemodels.environments.collecting.held_actions import Hold, random_actions
from vemodels.environments.collecting.host_walks import checked_policy
from vemodels.environments.gym.stepping import Chooser
from vemodels.environments.interfaces.dynamics import (
    Dynamics,
    Episodes,
    Experience,
    begin,
    draw_keys,
    replay_actions,
    typed_keys,
    unroll,
)
from vemodels.interfaces import Policy

_LONGEST_WALK = 10_000


def collect_dynamics(
    dynamics: Dynamics,
    steps: int,
    seed: int,
    *,
    spread: bool,
    policy: Policy | None,
    hold: Hold = 1,
) -> Transitions:
    """`spread` widens the start states, since a random policy seldom gets far from them."""
    if spread and dynamics.spread_reset:
        dynamics = replace(dynamics, reset=dynamics.spread_reset)
    copies = -(-steps // _LONGEST_WALK)
    rng, shape = stream(seed, "data"), (-(-steps // copies), copies)
    if policy is None:
        actions = rng.integers(dynamics.num_actions, size=shape)
        if hold != 1:
            held = random_actions(dynamics.spaces, hold, rng)
            actions = np.fromiter(held, int, actions.size).reshape(copies, -1).T
        with compiling.float32():
            episodes = begin(dynamics, draw_keys(rng, copies))
            seen = replay_actions(dynamics, episodes, actions, draw_keys(rng, 2, *shape))
    else:
        seen = next(walk(dynamics, policy, rng, *shape))
    columns = [np.array(column) for column in seen]
    columns[-1][-1] |= ~columns[-2][-1]  # Each copy's last step is truncated, unless it terminated.
    return Transitions(
        *(np.concatenate(column.swapaxes(0, 1))[:steps] for column in columns),
        num_actions=dynamics.num_actions,
        discount=dynamics.discount,
        is_offline=False,
    )


def walk(
    dynamics: Dynamics, policy: Policy, rng: np.random.Generator, steps: int, copies: int
) -> Iterator[Experience]:
    """Stretches of `steps` steps of each copy, one after another, for ever."""
    policy = checked_policy(policy, dynamics.spaces)
    with compiling.float32():
        episodes = begin(dynamics, draw_keys(rng, copies))
        carry = blank = jax.tree.map(lambda x: jnp.stack([x] * copies), policy.init())
    while True:
        with compiling.float32():
            keys = draw_keys(rng, 3, steps, copies)
            (episodes, carry), seen = _follow(dynamics, policy, episodes, carry, blank, keys)
        yield jax.device_get(seen)


@partial(compiling.jit_for_long_runs, static_argnames="dynamics")
def _follow(
    dynamics: Dynamics, policy: Policy, episodes: Episodes, carry: Any, blank: Any, keys: jax.Array
) -> tuple[tuple[Episodes, Any], Experience]:
    act, noise = jax.vmap(policy.act), typed_keys(keys[0])
    now, (seen, _) = unroll(dynamics, episodes, act, noise, keys[1:], carry, blank)
    return now, seen


def chooser(policy: Policy, copies: int, rng: np.random.Generator) -> Chooser:
    """A function that chooses the actions of all the copies on the host in one compiled call."""
    with compiling.float32():
        leaves, kind = jax.tree.flatten(jax.device_put(policy))
        carry = jax.tree.map(lambda leaf: np.stack([leaf] * copies), policy.init())

    def choose(observations: Sequence[Any], begins: list[bool]) -> np.ndarray:
        nonlocal carry
        seen = jax.tree.map(lambda *each: np.array(each), *observations)
        with compiling.float32():
            carry, actions = _act(
                kind, leaves, carry, np.array(begins), seen, draw_keys(rng, copies)
            )
        return np.asarray(actions)

    return choose


@partial(compiling.jit_for_long_runs, static_argnums=0)
def _act(kind: Any, leaves: Any, carry: Any, begins: Any, observations: Any, keys: Any) -> Any:
    policy = jax.tree.unflatten(kind, leaves)

    def act(carry: Any, begins: jax.Array, observation: jax.Array, key: jax.Array) -> Any:
        carry = jax.tree.map(partial(jnp.where, begins), policy.init(), carry)
        return policy.act(carry, observation, key)

    return jax.vmap(act)(carry, begins, observations, typed_keys(keys))
