"""Training the two factors: mirror descent on all the data, or the paper's minibatch Adam."""

import inspect
import time
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from vemodels._support import seeds
from vemodels._support.progress import Progress
from vemodels.data.transitions import Transitions
from vemodels.errors import DivergedError, InputError, check_count, check_positive, warn
from vemodels.losses.params import LossParams, given
from vemodels.losses.protocols import BatchObjective, IndexBatch, Objective, traits_of
from vemodels.models.fitted import FitRecord
from vemodels.models.low_rank.factors import SUMMED_AXES, Factors, Logits

_ADAM = optax.scale_by_adam()
# A multiplicative update could never revive a probability that had reached 0.
SMALLEST_PROBABILITY = 1e-10
_RATE_CUT = 0.4
_MOMENTUM = 0.6
# An unlikely entry barely counts in its row's length, so its update could be huge.
_LARGEST_UPDATE = 8.0


@dataclass(frozen=True)
class Schedule:
    """The loss stalls when it falls by less than the fraction `tolerance` in `check_every` steps.

    The first `rate_cuts` stalls cut the learning rate, and the next one ends the fit. With None,
    the learning rate stays constant for all of `max_steps`.
    """

    learning_rate: float
    max_steps: int
    check_every: int
    tolerance: float
    rate_cuts: int | None

    def __post_init__(self) -> None:
        check_positive("learning_rate", self.learning_rate)
        check_count("max_steps", self.max_steps)
        check_count("check_every", self.check_every)
        check_positive("tolerance", self.tolerance)


def schedule_for(batch_size: int | None) -> Schedule:
    """The paper's schedule if there are minibatches, and otherwise ours."""
    if batch_size:
        return Schedule(5e-5, 1_000_000, check_every=10_000, tolerance=1e-3, rate_cuts=None)
    return Schedule(0.1, 3000, check_every=25, tolerance=1e-2, rate_cuts=3)


class _Point(NamedTuple):
    """Where a descent stands. Only mirror descent keeps the momentum and the gradient."""

    factors: Factors
    loss: Array
    own: LossParams
    momentum: Any = None
    gradient: Any = None


class MirrorDescent:
    """Full-batch descent of the logits along the natural gradient n = g − ⟨p, g⟩, g = ∂L/∂p.

    The logits' own gradient is p · n, which vanishes just where a probability is small and should
    grow. Each row takes a running mean of n divided by its length √⟨p, n²⟩, so that one learning
    rate serves every loss. A step on the logits is a product on p, so only p is kept.
    """

    def __init__(self, factors: Factors, objective: Objective, own: LossParams) -> None:
        self._objective = _as_partial(objective)
        self.point = self._at_rest(factors, own, 1.0)
        # Gradients relative to the first loss can be squared in float32, whatever its units.
        self._unit = 1 / max(abs(float(self.point.loss)), 1e-30)
        self.point = self._at_rest(self.point.factors, own, self._unit)

    def advance(self, steps: int, learning_rate: float) -> None:
        self.point = _mirror_steps(self.point, self._objective, self._unit, steps, learning_rate)

    def _at_rest(self, factors: Factors, own: LossParams, unit: float) -> _Point:
        """The state with no momentum. A step of size 0 computes its loss and gradient."""
        zeros = (Factors._make(np.zeros(p.shape, p.dtype) for p in factors) for _ in range(2))
        point = _Point(*jax.device_put((factors, np.float32(0), own, *zeros)))
        return _mirror_steps(point, self._objective, unit, 1, 0.0)._replace(own=jax.device_put(own))


class MinibatchDescent:
    """The paper's training: plain Adam on the logits, with transitions drawn uniformly."""

    def __init__(
        self, logits: Logits, loss: Any, own: LossParams, data: Transitions, size: int, seed: int
    ) -> None:
        self._whole = _as_partial(loss.objective(data.empirical))
        batch_objective = traits_of(loss).batch_objective
        if not batch_objective or (on_batch := batch_objective(data.empirical)) is None:
            raise InputError(
                f"{type(loss).__name__} has no method batch_objective(empirical), so it cannot "
                "train on minibatches. Add one, or use the fast protocol with no batch size."
            )
        columns = data.actions, data.states, data.next_states
        log = IndexBatch(*(jnp.asarray(column[~data.terminated]) for column in columns))
        key, self._state = seeds.key(seed, "minibatches"), (logits, _ADAM.init(logits), own)
        self._steps = partial(_minibatch_steps, _as_partial(on_batch), log, size, key)

    @property
    def point(self) -> _Point:
        logits, _, own = self._state
        factors = _softmax(logits)
        return _Point(factors, _compiled_loss(self._whole, factors, own.values), own)

    def advance(self, steps: int, learning_rate: float) -> None:
        self._state = self._steps(self._state, steps, learning_rate)


Descent = MirrorDescent | MinibatchDescent


def descend(descent: Descent, schedule: Schedule, progress: Progress) -> FitRecord:
    """Advance until `schedule` says to stop."""
    learning_rate, max_steps, check_every, tolerance, rate_cuts = astuple(schedule)
    began = time.perf_counter()
    first = best = loss = float(descent.point.loss)
    if not np.isfinite(first):
        raise DivergedError(
            f"The loss is {first} before training. Check the loss, and rescale a basis or rewards "
            "whose squares overflow float32."
        )
    history, step, stalls, converged = [(0, first)], 0, 0, False
    while step < max_steps and not (converged and rate_cuts is not None):
        steps = min(check_every, max_steps - step)
        descent.advance(steps, learning_rate)
        step, loss = step + steps, float(descent.point.loss)
        if not np.isfinite(loss):
            raise DivergedError(
                f"The loss became {loss} by step {step}. Lower learning_rate from "
                f"{learning_rate:g}, or check that the loss has a finite gradient."
            )
        history.append((step, loss))
        progress(step, max_steps)
        # The second term ends a fit whose loss heads for 0, and so always falls by a fair share.
        enough = tolerance * (abs(best) + 1e-6 * abs(first)) * steps / check_every
        stalled = best - loss <= enough
        best, stalls = min(best, loss), stalls + stalled
        converged = stalled and stalls > (rate_cuts or 0)
        if stalled and rate_cuts is not None:
            learning_rate *= _RATE_CUT
    if first and all(later == first for _, later in history) and step >= check_every:
        warn("The loss never changed. Check that it depends on the model.")
    return FitRecord(loss, step, converged, time.perf_counter() - began, tuple(history))


def _as_partial(function: Objective | BatchObjective) -> Partial:
    """A function in the form that can be an argument of compiled code.

    Compiled code is cached by the function's identity, and the object behind a method may since
    have changed. So the code is reused only for a plain function, whose arrays are all arguments.
    """
    if isinstance(function, Partial) and inspect.isfunction(function.func):
        return function
    return Partial(lambda *arguments, **named: function(*arguments, **named))


def _loss(objective: Objective, factors: Factors, params: Any) -> Array:
    loss = given(params, objective)(factors)
    if not isinstance(loss, int | float | np.generic | np.ndarray | Array) or np.ndim(loss):
        found = f"an array of shape {loss.shape}" if isinstance(loss, Array) else repr(loss)
        raise InputError(f"A loss's objective must return one number, not {found}.")
    return jnp.asarray(loss, jnp.float32)


_compiled_loss, _softmax = jax.jit(_loss), jax.jit(Logits.softmax)


@partial(jax.jit, donate_argnums=0)
def _mirror_steps(
    point: _Point, objective: Objective, unit: float, steps: int, rate: float
) -> _Point:
    def move(p: Array, momentum: Array, gradient: Array, axis: int) -> tuple[Array, Array]:
        total = partial(jnp.sum, axis=axis, keepdims=True)
        natural = gradient - total(p * gradient)
        direction = natural * jax.lax.rsqrt(total(p * natural**2) + 1e-30)
        direction = -_at_least(-_at_least(direction, -_LARGEST_UPDATE), -_LARGEST_UPDATE)
        momentum = _MOMENTUM * momentum + (1 - _MOMENTUM) * direction
        p = _at_least(p * _small_exp(-rate * momentum), SMALLEST_PROBABILITY)
        return p * (1 / total(p)), momentum

    def step(_: int, point: _Point) -> _Point:
        moved = map(move, point.factors, point.momentum, point.gradient, SUMMED_AXES)
        factors, momentum = (Factors(*each) for each in zip(*moved, strict=True))
        loss, backwards = jax.vjp(partial(_loss, objective), factors, point.own.values)
        gradient, scaled = backwards(jnp.float32(unit))
        own = point.own.step(optax.tree.scale(1 / unit, scaled))
        return _Point(factors, loss, own, momentum, gradient)

    return jax.lax.fori_loop(0, steps, step, point)


def _at_least(x: Array, least: float) -> Array:
    """`jnp.maximum` in fewer instructions. A NaN still passes through."""
    return jnp.where(x < least, least, x)


def _small_exp(x: Array) -> Array:
    """(e^(x/8))⁸ by a series: quicker than `jnp.exp`, and within 2e-6 of it for |x| ≤ 0.8.

    The default learning rate stays in that range. Outside it the result is still positive, and
    never falls as x grows.
    """
    y = _at_least(x / 8, -1.5)
    return (1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24))))) ** 8


_State = tuple[Logits, optax.OptState, LossParams]


@partial(jax.jit, static_argnames="size")
def _minibatch_steps(
    objective: BatchObjective,
    log: IndexBatch,
    size: int,
    key: Array,
    state: _State,
    steps: int,
    learning_rate: float,
) -> _State:
    def loss(logits: Logits, params: Any, batch: IndexBatch) -> Array:
        return given(params, objective)(logits.softmax(), batch)

    def step(_: int, state: _State) -> _State:
        logits, adam, own = state
        rows = jax.random.randint(jax.random.fold_in(key, adam.count), (size,), 0, len(log.states))
        batch = IndexBatch(*(column[rows] for column in log))
        gradients = jax.grad(loss, (0, 1))(logits, own.values, batch)
        updates, adam = _ADAM.update(gradients[0], adam)
        logits = jax.tree.map(lambda x, update: x - learning_rate * update, logits, updates)
        return logits, adam, own.step(gradients[1])

    return jax.lax.fori_loop(0, steps, step, state)
