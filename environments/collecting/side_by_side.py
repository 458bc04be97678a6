"""Episodes in several copies of a task on the host, whose actions one compiled call chooses.

For a small policy the call costs more than its arithmetic, so ten copies cost little more than one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vemodels.environments.gym.stepping import HostStepper
from vemodels.environments.interfaces.dynamics import draw_keys, typed_keys
from vemodels.interfaces import Policy

COPIES = 10

Episode = tuple[np.ndarray, bool]
"""Its rewards, and whether it terminated."""


def episodes(
    remake: Callable[[], Any], limit: int, policy: Policy, count: int, rng: np.random.Generator
) -> Iterator[Episode]:
    """Every episode that begins is finished, so none is favoured for being short."""
    vectors, flat = policy.spaces.vectors, not policy.seen_spaces.has_images
    steppers = [
        HostStepper(remake(), vectors=vectors, flat=flat, limit=limit) for _ in range(COPIES)
    ]
    for stepper in steppers:
        stepper.reset(int(rng.integers(2**31)))
    with jax.enable_x64(False):
        leaves, kind = jax.tree.flatten(jax.device_put(policy))
        carry = jax.tree.map(lambda leaf: np.stack([leaf] * COPIES), policy.init())
    running: dict[int, list[float]] = {copy: [] for copy in range(min(COPIES, count))}
    left = count - len(running)
    while running:
        seen = jax.tree.map(lambda *each: np.array(each), *(s.observation for s in steppers))
        begins = np.array([stepper.age == 0 for stepper in steppers])
        with jax.enable_x64(False):
            carry, actions = _act(kind, leaves, carry, begins, seen, draw_keys(rng, COPIES))
        actions = np.asarray(actions)
        for copy in list(running):
            *_, reward, _, terminated, _ = steppers[copy].step(actions[copy])
            running[copy].append(reward)
            if not steppers[copy].age:
                yield np.array(running.pop(copy)), terminated
                if left:
                    running[copy], left = [], left - 1


@partial(jax.jit, static_argnums=0)
def _act(kind: Any, leaves: Any, carry: Any, begins: Any, observations: Any, keys: Any) -> Any:
    policy = jax.tree.unflatten(kind, leaves)

    def act(carry: Any, begins: jax.Array, observation: jax.Array, key: jax.Array) -> Any:
        carry = jax.tree.map(partial(jnp.where, begins), policy.init(), carry)
        return policy.act(carry, observation, key)

    return jax.vmap(act)(carry, begins, observations, typed_keys(keys))
