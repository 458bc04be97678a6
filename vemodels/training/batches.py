"""Batches of transitions, and of the members of an ensemble or the seeds of a run.

Minibatches are drawn on the host, so that no compiled shape depends on the length of the log.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from vemodels.data.transitions import Transitions


class Log(NamedTuple):
    """Transitions [..., B]. `discounts` is γ, or 0 where the episode terminated."""

    states: Any
    actions: Any
    rewards: Any
    discounts: Any
    next_states: Any
    terminated: Any

    @classmethod
    def of(cls, data: Transitions) -> Self:
        actions = data.actions if data.bounds else data.actions.astype(np.int32)
        rewards, discounts = np.array([data.rewards, data.discount * ~data.terminated], np.float32)
        return cls(data.states, actions, rewards, discounts, data.next_states, data.terminated)

    def take(self, rows: np.ndarray) -> Self:
        return jax.tree.map(lambda column: column.take(rows, 0), self)

    def draw(self, rng: np.random.Generator, *shape: int) -> Self:
        """Uniformly drawn rows, with `shape` as their leading axes."""
        return self.take(rng.integers(len(self.rewards), size=shape))


def stack(trees: Sequence[Any]) -> Any:
    """One tree whose leading axis runs over `trees`."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def over_stack(function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap` over the leading axis, unless its length is 1, when plain products are faster."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], arguments)))
