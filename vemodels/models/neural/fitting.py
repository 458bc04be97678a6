"""The host's half of a neural fit: units, minibatches, and the checks between them."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from vemodels._support import footprint, seeds
from vemodels._support.progress import Progress
from vemodels.errors import DivergedError
from vemodels.losses.kinds import is_stochastic, needs_data
from vemodels.models.fit_record import FitRecord
from vemodels.models.neural.frame import Frame
from vemodels.models.neural.network import FactoredNetwork, Units
from vemodels.models.neural.outcomes import MOST_UPDATES, OutcomeNetwork
from vemodels.models.neural.training import Trainer, TrainingState, as_argument
from vemodels.models.neural.world import NeuralWorld
from vemodels.records.coverage import Coverage
from vemodels.records.spaces import Spaces
from vemodels.records.transitions import Transitions
from vemodels.training.batches import Log
from vemodels.training.networks import origin_and_unit

if TYPE_CHECKING:
    from vemodels.models.neural.model import NeuralModel

_STEPS_BETWEEN_CHECKS = 500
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
    return FactoredNetwork(*shape, spaces, is_stochastic(loss))


def fit(
    model: NeuralModel,
    data: Transitions,
    loss: Any,
    seed: int,
    progress: Progress,
    start: NeuralWorld | None,
) -> NeuralFit:
    began, steps = time.perf_counter(), model.max_steps
    settings = {"loss": type(loss).__name__, "transitions": len(data), "seed": seed}
    _check_room(model, network_of(model, data.spaces, loss))
    coverage = Coverage.of(data, model.kept_states, seeds.stream(seed, "kept states"))
    if frame := (start.frame if start else Frame.of(data) if model.unmix else None):
        data = data._with_states(frame)
    units, log = _units(model, data), Log.of(data)
    if needs_data(loss):
        loss = loss.for_data(data._with_states(units.standard), seed)
    if (found := getattr(loss, "importances", None)) is not None and not frame:
        settings["importances"] = tuple(map(float, found))
    network = network_of(model, data.spaces, loss)
    trainer = Trainer(as_argument(loss), units, float(model.reward_weight), network)
    rng, key = seeds.stream(seed, "minibatches"), seeds.key(seed, "minibatches")
    keys = jax.random.split(seeds.key(seed, "initialisation"), model.members)
    state = first = trainer.init(keys, log.draw(rng, _SAMPLE), start and start.params)
    rates = np.linspace(1, 0 if model.anneal else 1, steps, False) * model.learning_rate
    history = []
    for done in range(0, steps, _STEPS_BETWEEN_CHECKS):
        chunk = rates[done : done + _STEPS_BETWEEN_CHECKS]
        batches = log.draw(rng, model.members, len(chunk), model.batch_size)
        chunk_key = jax.random.fold_in(key, done)
        state, losses = trainer.train(state, chunk_key, batches, chunk)
        history.append((done + len(chunk), float(np.asarray(losses).mean())))
        _check_below(np.inf, *history[-1], model)
        progress(done + len(chunk), steps)

    def on_all_the_data(state: TrainingState) -> list[float]:
        """In equal batches. The last wrap round to the first rows."""
        count = -(-len(data) // np.prod(_EVALUATION_SHAPE))
        rows = np.resize(np.arange(len(data)), (count, *_EVALUATION_SHAPE))
        return np.mean([trainer.evaluate(state, key, log.take(r)) for r in rows], 0).tolist()

    final, misfit = on_all_the_data(state)
    if start is None:
        # Adam and tanh can keep a diverged network finite, but far worse than it began.
        _, at_first = on_all_the_data(state._replace(params=first.params))
        _check_below(at_first + 9 * abs(at_first), steps, misfit, model)
    outcomes = OutcomeNetwork(data.spaces).fit(
        log,
        coverage,
        members=model.members,
        updates=min(steps, MOST_UPDATES),
        shrinkage=float(model.shrinkage),
        seed=seed,
        start=start.outcomes if start else None,
        kept=getattr(loss, "kept", None),
    )
    world = NeuralWorld(
        spaces=data.spaces,
        params=jax.device_get(state.params),
        units=units,
        outcomes=outcomes[0],
        scales=outcomes[1],
        network=network,
        frame=frame,
    )
    seconds = time.perf_counter() - began
    record = FitRecord(final, steps, _levelled_off(history), seconds, tuple(history), settings)
    return NeuralFit(world, coverage, record, data.discount)


def _check_room(model: NeuralModel, network: FactoredNetwork) -> None:
    """The minibatches between two checks are drawn at once, and count as activations."""
    weights, activations = network.sizes
    drawn = min(model.max_steps, _STEPS_BETWEEN_CHECKS) * (network.spaces.observations + 2)
    in_use = max(model.batch_size * (activations + drawn), _EVALUATION_SHAPE[1] * activations)
    footprint.check_network(model.members * weights, model.members * in_use)


def _units(model: NeuralModel, data: Transitions) -> Units:
    outputs = data.next_states - data.states if model.predict_change else data.next_states
    if model.joint_reward:
        outputs = np.column_stack([outputs, data.rewards])
    units: list[Any] = []
    for origin, unit in map(origin_and_unit, (data.states, outputs)):
        units += (origin, unit) if model.standardize else (0 * origin, np.ones_like(unit))
    return Units(*units)


def _check_below(ceiling: float, step: int, loss: float, model: NeuralModel) -> None:
    if not (np.isfinite(loss) and loss <= ceiling):
        raise DivergedError(
            f"The model diverged: its loss is {loss:.3g} at step {step}. "
            f"Lower learning_rate from {model.learning_rate:g}."
        )


def _levelled_off(history: list[tuple[int, float]]) -> bool:
    """Whether the last tenth of training lowered the loss by under 5% from the tenth before."""
    losses, tenth = [loss for _, loss in history], max(1, len(history) // 10)
    if len(losses) < 2:
        return False
    before = sum(losses[-2 * tenth : -tenth])
    return sum(losses[-tenth:]) >= before - 0.05 * abs(before)
