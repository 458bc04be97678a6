"""Learning a value for any model: choosing `hold` and `draws`, and the network's first weights."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from vemodels._support import compiling, seeds
from vemodels._support.progress import Progress
from vemodels.data.coverage import Coverage
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, check_discount
from vemodels.interfaces import Policy, World
from vemodels.nets import BoundedValue, Scale, rescale_value
from vemodels.planners.lookahead import value_iteration
from vemodels.planners.lookahead.lookahead import Lookahead, Value, value_network
from vemodels.planners.lookahead.settings import FVISettings
from vemodels.planners.worlds import as_world, with_logged_states
from vemodels.policies import unrestricted
from vemodels.regression import LinearEffects

_PROBED_STATES, _AVERAGED_STATES = 512, 10_000
_NOTICEABLE_EFFECT = 0.5  # In standard deviations of a coordinate.
_LONGEST_CHOSEN_HOLD = 8
_USUAL_DRAWS = 8
_NEGLIGIBLE_LOSS = 0.01  # As a fraction of what the best action gains over a random one.


def with_learned_value(
    model: Any,
    data: Transitions | None,
    seed: int,
    settings: FVISettings,
    discount: float | None,
    start: Policy | None,
    progress: Progress,
) -> tuple[Lookahead, int, float]:
    """The model with its value, the steps for which actions are held, and the mean logged value."""
    world, coverage = with_logged_states(as_world(model, data), data, seed)
    discount = check_discount(world.discount if discount is None else discount)
    origin, unit = Scale.of(coverage.states)
    with compiling.float32():
        effect, is_random = _probe(world, coverage, unit, seed)
        params = _first_params(seeds.key(seed, "value"), origin, settings.width)
        value = Value(params, origin, unit, coverage.value_bounds(discount))
        hold = settings.hold
        if start is not None:
            earlier_hold, value = _continuing_from(unrestricted(start), value, coverage.states)
            hold = hold or earlier_hold
        hold = hold or _chosen_hold(world, data, effect)
        draws = settings.draws or (_USUAL_DRAWS if is_random else 1)
        value_iteration.check_rollouts(coverage.actions, draws * world.members)
        support = coverage.support
        ahead = Lookahead(
            spaces=world.spaces,
            discount=discount,
            model=world,
            learned=value,
            actions=coverage.actions,
            wariness=np.float32(settings.wariness),
            familiar=np.stack([coverage.states.min(0), coverage.states.max(0)]),
            caution=np.float32(settings.caution),
            draws=draws,
            support=support if support and not support.is_uniform else None,
        )
        ahead = value_iteration.fit_value(ahead, coverage.states, hold, settings, seed, progress)
        if is_random and not settings.draws:
            ahead = replace(ahead, draws=_enough_draws(ahead, coverage.states, hold, seed))
    return ahead, hold, mean_value(ahead, coverage.states)


def hold_for(world: World, data: Transitions, seed: int) -> int:
    """The hold that `fvi` chooses for this log."""
    return _chosen_hold(world, data, 0)


def mean_value(world: World, states: Any) -> float:
    # Repeating the states gives every log one shape.
    repeated = jax.tree.map(lambda x: np.resize(x, (_AVERAGED_STATES, *x.shape[1:])), states)
    with compiling.float32():
        return float(np.mean(np.asarray(_values(world, repeated))))


def _continuing_from(start: Policy, fresh: Value, states: np.ndarray) -> tuple[int, Value]:
    """The earlier plan's hold, and its value in the units and bounds of the new log."""
    if isinstance(earlier := getattr(start, "world", None), Lookahead):
        shapes = (jax.tree.map(np.shape, each.params) for each in (earlier.learned, fresh))
        if next(shapes) == next(shapes):
            old = earlier.learned
            scales = Scale(*old[1:3]), Scale(*fresh[1:3])
            heads = BoundedValue(*old.bounds), BoundedValue(*fresh.bounds)
            params = rescale_value(old.params, states, scales, heads)
            return start.hold, fresh._replace(params=params)  # type: ignore[attr-defined]
    raise InputError("start must be the agent of fvi or search, for the same task and width.")


def _probe(world: World, coverage: Coverage, unit: np.ndarray, seed: int) -> tuple[float, bool]:
    """How far the choice of action moves a coordinate in one step, and whether steps are random."""
    rng = seeds.stream(seed, "probes")
    states = rng.choice(coverage.states, _PROBED_STATES)
    actions = value_iteration.candidate_actions(coverage.actions, rng, _PROBED_STATES)
    first, second = (
        jax.device_get(_step_each(world, seeds.key(seed, name), states, actions))
        for name in ("a probe", "another probe")
    )
    effect = (first[0].std(0) / unit).max(1).mean()
    return float(effect), not all(map(partial(np.array_equal, equal_nan=True), first, second))


def _enough_draws(ahead: Lookahead, states: np.ndarray, hold: int, seed: int) -> int:
    """The fewest draws that choose as well as the usual number does, as judged by fresh draws."""
    rng = seeds.stream(seed, "draws")
    actions = value_iteration.candidate_actions(ahead.actions, rng, _PROBED_STATES)
    plans = np.broadcast_to(actions, (1, hold, *actions.shape))
    twice, starts = replace(ahead, draws=2 * _USUAL_DRAWS), rng.choice(states, _PROBED_STATES)
    sampled = np.asarray(_roll_out(twice, seeds.key(seed, "draws"), starts, plans), float)
    judged = ahead.combined(sampled[:, :, _USUAL_DRAWS:])

    def gain(draws: int) -> float:
        chosen = ahead.combined(sampled[:, :, :draws]).argmax(0)
        return judged[chosen, range(_PROBED_STATES)].mean() - judged.mean()

    enough = (1 - _NEGLIGIBLE_LOSS) * gain(_USUAL_DRAWS)
    return next((draws for draws in (1, 2, 4) if gain(draws) >= enough > 0), _USUAL_DRAWS)


def _chosen_hold(world: World, data: Transitions | None, effect: float) -> int:
    """The log decides where it can, so that every model of one log gets the same hold."""
    if data is not None and not data.spaces.has_images:
        effect = LinearEffects.of(data).of_actions[:-2].max() or _NOTICEABLE_EFFECT
    if not effect > _NOTICEABLE_EFFECT / _LONGEST_CHOSEN_HOLD**2:
        return _LONGEST_CHOSEN_HOLD
    # A constant force moves a position in proportion to the square of the time.
    hold = int(np.ceil(np.sqrt(_NOTICEABLE_EFFECT / effect)))
    # A continuous action can be gentle, so repeating it loses little and steadies the backups.
    return max(hold, 2 if world.spaces.bounds else 1)


@compiling.jit
def _step_each(world: World, key: jax.Array, states: jax.Array, actions: jax.Array) -> Any:
    return jax.vmap(lambda actions: world.step(key, states, actions))(actions)


@partial(compiling.jit, static_argnames="width")
def _first_params(key: jax.Array, state: jax.Array, width: int) -> Any:
    return value_network(width).init(key, state)


_roll_out = compiling.jit(lambda ahead, *given: ahead.roll_out(*given)[0])
_values = compiling.jit(lambda world, states: world.value(states))
