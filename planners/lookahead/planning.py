"""The planners `fvi` and `search`, which never step the task."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling, seeds
from vemodels._support.progress import Progress, silent
from vemodels.errors import InputError, check_discount, check_type
from vemodels.interfaces import Policy, World
from vemodels.planners.lookahead import value_iteration
from vemodels.planners.lookahead.lookahead import Lookahead, Value, value_network
from vemodels.planners.lookahead.policy import LookaheadPolicy
from vemodels.planners.lookahead.settings import FVISettings, SearchSettings
from vemodels.planners.worlds import as_world, with_logged_states
from vemodels.records.coverage import Coverage
from vemodels.records.transitions import Transitions
from vemodels.training.networks import origin_and_unit

_PROBES, _AVERAGED = 512, 10_000
_NOTICEABLE = 0.5  # Of a coordinate's spread.
_LONGEST_CHOSEN_HOLD = 8
_USUAL_DRAWS = 8
_FVI, _SEARCH = FVISettings(), SearchSettings()


@dataclass(frozen=True, eq=False)
class LookaheadPlan:
    """What `fvi` and `search` return.

    Attributes:
        agent: the policy, for `evaluate`, `collect` and `save`. It holds the model and the value.
        mean_value: the mean of `values` over the logged states.
    """

    agent: LookaheadPolicy
    mean_value: float

    @property
    def hold(self) -> int:
        """The model steps for which an action was held, whether given or chosen."""
        return self.agent.hold

    def values(self, states: ArrayLike) -> np.ndarray:
        """The discounted return [B] that the model promises from `states` [B, D]."""
        states = arrays.finite("states", states, (None, self.agent.spaces.observations), np.float32)
        with compiling.float32():
            return np.asarray(_values(self.agent.lookahead.value, states))


def fvi(
    model: Any,
    data: Transitions | None = None,
    *,
    seed: int = 0,
    settings: FVISettings = _FVI,
    discount: float | None = None,
    start: Policy | None = None,
    progress: Progress = silent,
) -> LookaheadPlan:
    """Fitted value iteration ([Munos and Szepesvári, 2008](https://jmlr.org/papers/v9/munos08a.html)).

    The policy takes the action whose held rollout, with the value at its end, is worth most. It
    never takes a discrete action that the log lacks, or a continuous one outside the log's range.

    Args:
        model: a fitted `NeuralModel`, true `Dynamics` with `state_of`, or any `WorldModel`.
        data: gives the states to plan from, the actions, and the range of the rewards. A
            `NeuralModel` has kept these from its own log.
        seed: of the value network and the states that it is trained on.
        settings: how the value is learned.
        discount: by default the model's, or else the data's.
        start: the `agent` of an earlier plan, whose value and hold this one goes on from.
        progress: called with the backups done and their total.

    Returns:
        The policy as `agent`, and the learned `values`.
    """
    check_type("settings", settings, FVISettings, "FVISettings")
    check_type("data", data, Transitions | None, "Transitions")
    one_action = {"depth": 1, "samples": _SEARCH.samples, "rounds": _SEARCH.rounds}
    shallow = SearchSettings(**vars(settings) | one_action)
    return search(
        model, data, seed=seed, settings=shallow, discount=discount, start=start, progress=progress
    )


def search(
    model: Any,
    data: Transitions | None = None,
    *,
    seed: int = 0,
    settings: SearchSettings = _SEARCH,
    discount: float | None = None,
    start: Policy | None = None,
    progress: Progress = silent,
) -> LookaheadPlan:
    """At each step, roll out sequences of actions in the model, and add `fvi`'s value at their ends
    ([Lowrey et al., 2019](https://arxiv.org/abs/1811.01848)).

    Continuous sequences are refined by the cross-entropy method.

    Args:
        model: as in `fvi`, and so are `data`, `seed`, `discount`, `start` and `progress`.
        settings: how the value is learned, and how far and wide the search looks.

    Returns:
        The policy as `agent`, and the learned `values`.
    """
    check_type("settings", settings, SearchSettings, "SearchSettings")
    check_type("data", data, Transitions | None, "Transitions")
    given, coverage = with_logged_states(as_world(model, data), data, seed)
    discount = check_discount(given.discount if discount is None else discount)
    origin, unit = origin_and_unit(coverage.states)
    with compiling.float32():
        effect, is_random = _probe(given, coverage, unit, seed)
        hold, params = (
            _hold_for(effect),
            _first_params(seeds.key(seed, "value"), origin, settings.width),
        )
        # Holding a gentler push loses little, and one-step backups are the least steady.
        hold = max(hold, 2) if given.spaces.bounds else hold
        if start is not None:
            hold, params = _going_on_from(start, params)
        hold = settings.hold or hold
        draws = settings.draws or (_USUAL_DRAWS if is_random else 1)
        value_iteration.check_size(coverage.actions, draws * given.members)
        lookahead = Lookahead(
            given,
            Value(params, origin, unit, coverage.value_bounds(discount)),
            coverage.actions,
            np.float32(discount),
            np.float32(settings.wariness),
            np.stack([coverage.states.min(0), coverage.states.max(0)]),
            np.float32(settings.caution),
            members=given.members,
            draws=draws,
        )
        learned = value_iteration.improve(
            lookahead, coverage.states, hold, settings, seed, progress
        )
        repeated = np.resize(coverage.states, (_AVERAGED, len(unit)))  # One shape for every log.
        mean_value = float(np.mean(np.asarray(_values(learned.value, repeated))))
    sizes = {name: getattr(settings, name) for name in ("depth", "samples", "rounds")}
    agent = LookaheadPolicy(spaces=given.spaces, lookahead=learned, hold=hold, **sizes)
    return LookaheadPlan(agent, mean_value)


def _going_on_from(start: Policy, fresh: Any) -> tuple[int, Any]:
    if isinstance(start, LookaheadPolicy):
        params = start.lookahead.value.params
        if jax.tree.map(np.shape, params) == jax.tree.map(np.shape, fresh):
            return start.hold, params
    raise InputError("start must be the agent of fvi or search, for the same task and width.")


def _probe(given: World, coverage: Coverage, unit: np.ndarray, seed: int) -> tuple[float, bool]:
    """How far the choice of action moves a coordinate in one step, and whether steps are random."""
    rng = seeds.stream(seed, "probes")
    states = rng.choice(coverage.states, _PROBES)
    actions = value_iteration.candidate_actions(coverage.actions, rng, _PROBES)
    first, second = (
        jax.device_get(_step_each(given, seeds.key(seed, name), states, actions))
        for name in ("a probe", "another probe")
    )
    effect = (first[0].std(0) / unit).max(1).mean()
    return float(effect), not all(map(partial(np.array_equal, equal_nan=True), first, second))


def _hold_for(effect: float) -> int:
    """A held push moves a position as the square of its time."""
    if not effect > _NOTICEABLE / _LONGEST_CHOSEN_HOLD**2:
        return _LONGEST_CHOSEN_HOLD
    return int(np.ceil(np.sqrt(_NOTICEABLE / effect)))


@compiling.jit
def _step_each(model: Any, key: jax.Array, states: jax.Array, actions: jax.Array) -> Any:
    return jax.vmap(lambda actions: model.step(key, states, actions))(actions)


@partial(compiling.jit, static_argnames="width")
def _first_params(key: jax.Array, state: jax.Array, width: int) -> Any:
    return value_network(width).init(key, state)


_values = compiling.jit(Value.__call__)
