"""The training loop, which runs compiled chunks of updates from Python, and Adam's update."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import haiku as hk
import jax
import numpy as np
import optax

from vemodels._support.progress import Progress, silent
from vemodels.errors import DivergedError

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
    """Take `steps` steps, `chunk` at a time. It waits for each chunk, so Ctrl-C can stop it.

    Args:
        advance: takes the state and the numbers of some steps. It draws their minibatches, runs
            compiled code, and returns the next state and a report: the losses or weights.
        state: the training state before the first step.
        steps: the total number of steps.
        chunk: the most steps in one call of `advance`.
        name: what is being trained. The error for a report that is not finite begins with it.
        advice: the sentence that ends that error.
        progress: called with the steps done and their total.

    Returns:
        The last state, and each chunk's report in NumPy.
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

    def step(self, gradient: hk.Params, rate: jax.Array) -> "Adam":
        direction, moments = _ADAM.update(gradient, self.moments)
        return Adam(optax.tree.add_scale(self.params, -rate, direction), moments)

    def descend(
        self, loss: Callable[[hk.Params, Any], jax.Array], rates: jax.Array, batches: Any
    ) -> "Adam":
        """Step down `loss(params, batch)` for each of `rates` [U] and `batches` [U, ...]."""

        def update(adam: Adam, given: tuple[jax.Array, Any]) -> tuple[Adam, None]:
            return adam.step(jax.grad(loss)(adam.params, given[1]), given[0]), None

        return jax.lax.scan(update, self, (rates, batches))[0]
