"""What every network is trained with: the loop over compiled chunks, Adam, and minibatches.

Minibatches are drawn on the host, so that no compiled shape depends on the length of the log.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from vemodels._support.progress import Progress, silent
from vemodels.data.replay import Window
from vemodels.data.transitions import Transitions
from vemodels.errors import DivergedError, InputError

_State = TypeVar("_State")
_ADAM = optax.flatten(optax.scale_by_adam())


def train(
    advance: Callable[[_State, range], tuple[_State, Any]],
    state: _State,
    steps: int,
    *,
    chunk: int,
    name: str,
    advice: str = "Check the log for huge numbers.",
    progress: Progress = silent,
) -> tuple[_State, list[Any]]:
    """Take `steps` steps, `chunk` at a time, and return the last state and each chunk's report in
    NumPy. It waits for each chunk, so Ctrl-C can stop it.

    Args:
        advance: takes the state and the numbers of some steps. It draws their minibatches, runs
            compiled code, and returns the next state and a report: the losses or weights.
        name: what is being trained. The error for a report that is not finite begins with it.
        advice: the sentence that ends that error.
    """
    reports = []
    for first in range(0, steps, chunk):
        done = min(first + chunk, steps)
        state, report = advance(state, range(first, done))
        reports.append(jax.device_get(report))
        if not is_finite(reports[-1]):
            raise DivergedError(f"{name} met a NaN or infinity by step {done:,}. {advice}")
        progress(done, steps)
    return state, reports


def is_finite(tree: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def check_params(params: Any, wanted: Any) -> None:
    """Refuse parameters whose names or shapes are not the `wanted` ones. This holds the rank."""
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, wanted):
        raise InputError("params must have the names and shapes that this model's init gives.")


def annealed(rate: float, steps: int) -> np.ndarray:
    """A learning rate for each step, which falls linearly from `rate` towards 0."""
    return np.linspace(rate, 0, steps, endpoint=False, dtype=np.float32)


class Adam(NamedTuple):
    """Weights with Adam's moments. The learning rate is traced, so changing it compiles nothing."""

    params: hk.Params
    moments: optax.OptState

    @classmethod
    def of(cls, params: hk.Params) -> Self:
        return cls(params, _ADAM.init(params))

    def step(self, gradient: hk.Params, rate: jax.Array, paces: hk.Params | None = None) -> "Adam":
        """`paces` gives each array of weights its own share of the learning rate."""
        direction, moments = _ADAM.update(gradient, self.moments)
        if paces is not None:
            direction = optax.tree.mul(direction, paces)
        return Adam(optax.tree.add_scale(self.params, -rate, direction), moments)

    def descend(
        self, loss: Callable[[hk.Params, Any], jax.Array], rates: jax.Array, batches: Any
    ) -> "Adam":
        """Step down `loss(params, batch)` for each of `rates` [U] and `batches` [U, ...]."""

        def update(adam: Adam, given: tuple[jax.Array, Any]) -> tuple[Adam, None]:
            return adam.step(jax.grad(loss)(adam.params, given[1]), given[0]), None

        return jax.lax.scan(update, self, (rates, batches))[0]


class Batch(NamedTuple):
    """Transitions [..., B]. `discounts` is γ, or 0 where the episode terminated."""

    states: Any
    actions: Any
    rewards: Any
    discounts: Any
    next_states: Any
    terminated: Any
    next_masks: Any = None

    @classmethod
    def of(cls, data: Transitions) -> Self:
        actions = data.actions if data.bounds else data.actions.astype(np.int32)
        rewards, discounts = np.array([data.rewards, data.discount * ~data.terminated], np.float32)
        after = data.next_states, data.terminated, data.next_action_masks
        return cls(data.states, actions, rewards, discounts, *after)

    def take(self, rows: np.ndarray) -> Self:
        return jax.tree.map(lambda column: column.take(rows, 0), self)

    def draw(self, rng: np.random.Generator, *shape: int) -> Self:
        """Uniformly drawn rows, with `shape` as their leading axes."""
        return self.take(rng.integers(len(self.rewards), size=shape))

    def as_window(self) -> Window:
        """A batch [B] as windows of one step. In compiled code this costs nothing."""
        continuation = 1 - self.terminated[None].astype(np.float32)
        observations, mask = jnp.stack([self.states, self.next_states]), jnp.ones_like(continuation)
        allowed = None if self.next_masks is None else self.next_masks[None]
        steps = self.actions[None], self.rewards[None]
        return Window(observations, *steps, continuation, mask, allowed)


def over_stack(function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap` over the leading axis, unless its length is 1, when plain products are faster."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], arguments)))
