"""The part of a neural fit that runs in Python: units, minibatches and checks."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from vemodels._support import footprint, seeds
from vemodels._support.progress import Progress
from vemodels.data.coverage import Coverage
from vemodels.data.replay import Window
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.errors import DivergedError
from vemodels.losses.kinds import kind_of
from vemodels.models.fitted import FitRecord, record_of
from vemodels.models.neural.rewards import MOST_UPDATES, RATE, OutcomeNetwork
from vemodels.models.neural.training import Trainer, TrainingState
from vemodels.models.neural.world import FactoredNetwork, NeuralWorld, SlowFeatures, Units
from vemodels.nets import Scale
from vemodels.training import Log, as_argument, train

if TYPE_CHECKING:
    from vemodels.models.neural.model import NeuralModel

_CHUNK = 500
_EVALUATION_SHAPE = 32, 512
_SAMPLE = 4096


class NeuralFit(NamedTuple):
    """All that a fit learned. A file of format version 1 has no `coverage`."""

    world: NeuralWorld
    coverage: Coverage | None
    record: FitRecord
    discount: float


def network_of(model: NeuralModel, spaces: Spaces, loss: Any = None) -> FactoredNetwork:
    shape = model.rank, model.width, model.depth, model.predict_change, model.joint_reward
    return FactoredNetwork(*shape, spaces, kind_of(loss).stochastic)


def fit(
    model: NeuralModel,
    data: Transitions,
    loss: Any,
    seed: int,
    progress: Progress,
    start: NeuralWorld | None,
) -> NeuralFit:
    began, steps, kind = time.perf_counter(), model.max_steps, kind_of(loss)
    settings: dict[str, Any] = {"transitions": len(data), "seed": seed}
    _check_room(model, network_of(model, data.spaces, loss), max(kind.steps, 1))
    coverage = Coverage.of(data, model.kept_states, seeds.stream(seed, "kept states"))
    frame = start.frame if start else SlowFeatures.of(data) if model.unmix else None
    framed = data._with_states(frame) if frame else data
    units = _units(model, framed, start)
    if kind.needs_data:
        seen = data if kind.real_units else framed._with_states(units.states.standard)
        loss = loss.for_data(seen, seed)
    if (found := getattr(loss, "importances", None)) is not None and not frame:
        settings["importances"] = tuple(map(float, found))
    # A log that lacks next states repeats the last state, which would reveal each termination.
    ended, kept = data.terminated, getattr(loss, "kept", None)
    is_filled = data.is_offline and np.array_equal(data.states[ended], data.next_states[ended])
    if is_filled := is_filled and bool(ended.any()):
        kept = np.zeros(data.spaces.observations, bool)
    outcomes, scales = OutcomeNetwork(data.spaces).fit(
        Log.of(framed),
        coverage,
        members=model.members,
        updates=min(steps, MOST_UPDATES),
        rate=min(RATE, model.learning_rate) if start else RATE,
        shrinkage=float(model.shrinkage),
        seed=seed,
        start=(start.outcomes, start.scales) if start and start.outcomes and start.scales else None,
        kept=kept,
    )
    world = NeuralWorld(
        spaces=data.spaces,
        params=start.network.rescaled(start.params, start.units, units) if start else {},
        units=units,
        outcomes=outcomes,
        scales=scales,
        network=network_of(model, data.spaces, loss),
        frame=frame,
    )
    discounted = replace(world, discount=data.discount)
    trainer = Trainer(as_argument(loss), discounted, float(model.reward_weight), kind_of(loss))
    seen = data if trainer.kind.real_units else framed
    if is_filled and not (ended.all() or kind.steps):
        seen = seen[~ended]
    params, final, history = _train_dynamics(model, trainer, seen, seed, progress)
    record = replace(record_of(history, time.perf_counter() - began, loss, **settings), loss=final)
    return NeuralFit(replace(world, params=params), coverage, record, data.discount)


def _train_dynamics(
    model: NeuralModel, trainer: Trainer, data: Transitions, seed: int, progress: Progress
) -> tuple[Any, float, list[tuple[int, float]]]:
    """The weights, their loss on all the data, and the mean minibatch loss up to each check."""
    log, length, total = Log.of(data), trainer.kind.steps, model.max_steps
    take: Any = partial(Window.starting_at, data, steps=length) if length else log.take
    rng, key = seeds.stream(seed, "minibatches"), seeds.key(seed, "minibatches")
    rates = np.linspace(1, 0 if model.anneal else 1, total, False) * model.learning_rate

    def advance(state: TrainingState, steps: range) -> tuple[TrainingState, tuple[int, float]]:
        batches = take(rng.integers(len(data), size=(model.members, len(steps), model.batch_size)))
        chunk_key = jax.random.fold_in(key, steps.start)
        state, losses = trainer.train(state, chunk_key, batches, rates[steps])
        return state, (steps.stop, float(np.asarray(losses).mean()))

    def on_all_the_data(state: TrainingState) -> list[float]:
        """Evaluate in equal batches. The last batch wraps around to the first rows."""
        count = -(-len(data) // np.prod(_EVALUATION_SHAPE))
        rows = np.resize(np.arange(len(data)), (count, *_EVALUATION_SHAPE))
        return np.mean([trainer.evaluate(state, key, take(r)) for r in rows], 0).tolist()

    keys = jax.random.split(seeds.key(seed, "initialisation"), model.members)
    first = trainer.init(keys, log.draw(rng, _SAMPLE))
    advice = f"Lower learning_rate from {model.learning_rate:g}."
    state, history = train(
        advance, first, total, chunk=_CHUNK, name="The model", advice=advice, progress=progress
    )
    final, misfit = on_all_the_data(state)
    params, first_params = jax.device_get((state.adam.params, first.adam.params))
    if not trainer.world.params:
        # Adam and tanh can keep a diverged network finite, but far worse than it began.
        _, at_first = on_all_the_data(state._replace(adam=first.adam))
        if not misfit <= at_first + 9 * abs(at_first):
            raise DivergedError(f"The model diverged: its loss is {misfit:.3g}. {advice}")
        params = trainer.world.network.freeze_untrained(params, first_params, trainer.world.units)
    return params, final, history


def _check_room(model: NeuralModel, network: FactoredNetwork, steps: int) -> None:
    """The minibatches between two checks are drawn at once, and count as activations."""
    weights, activations = network.sizes
    drawn = min(model.max_steps, _CHUNK) * (network.spaces.observations + 2)
    in_use = max(model.batch_size * (activations + drawn), _EVALUATION_SHAPE[1] * activations)
    footprint.check_network(model.members * weights, model.members * steps * in_use)


def _units(model: NeuralModel, data: Transitions, start: NeuralWorld | None) -> Units:
    outputs = data.next_states - data.states if model.predict_change else data.next_states
    if model.joint_reward:
        outputs = np.column_stack([outputs, data.rewards])
    scales = [Scale.of(each) for each in (data.states, outputs)]
    if not model.standardize:
        scales = [Scale(0 * origin, np.ones_like(unit)) for origin, unit in scales]
    if start and start.network.stochastic:
        # Its log-variances are softly bounded in these units, so no weights would keep them.
        scales[1] = start.units.outputs
    return Units(*scales[0], *scales[1])
