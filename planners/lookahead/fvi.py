"""Fitted value iteration, on logged states and on states that the model's own rollouts reach.

Axes: R backups, C candidate actions, N states, D state coordinates, K draws, M members.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vemodels._support import compiling, seeds
from vemodels._support.progress import Progress, silent
from vemodels.data.coverage import Coverage
from vemodels.data.transitions import Transitions
from vemodels.errors import (
    InputError,
    check_count,
    check_discount,
    check_not_negative,
    check_positive,
    check_type,
)
from vemodels.interfaces import Policy, World
from vemodels.nets import BoundedValue, Scale, input_norms, rescale_value
from vemodels.planners.lookahead.policies import LookaheadPolicy, WorldPolicy
from vemodels.planners.lookahead.world import Lookahead, Value, value_network
from vemodels.planners.worlds import SIZE_LIMITS, as_world, check_size, widened, with_logged_states
from vemodels.policies import restricted, unrestricted
from vemodels.regression import LinearEffects
from vemodels.returns import only_allowed
from vemodels.training import Adam, annealed, train

_STATES, _BATCH, _PASSES = 1024, 256, 4
_BACKUPS_BETWEEN_CHECKS = 25
_CONTINUOUS_CANDIDATES = 8
_MOST_ROLLOUTS = 4096
_RESTART = 0.05  # The probability that a rollout restarts after a backup.
_EXPLORE = 0.1  # The probability that it follows a random action rather than the best.
_MARGIN = 0.25  # How far a rollout may leave the log's range, as a fraction of that range.
_NEAR_A_BOUND = 3e-3  # Values within this fraction of the range from a bound get no extra weight.
_PROBED_STATES, _AVERAGED_STATES = 512, 10_000
_NOTICEABLE_EFFECT = 0.5  # In standard deviations of a coordinate.
_LONGEST_CHOSEN_HOLD = 8
_USUAL_DRAWS = 8
_NEGLIGIBLE_LOSS = 0.01  # As a fraction of what the best action gains over a random one.


@dataclass(frozen=True, kw_only=True)
class FVISettings:
    """How fitted value iteration learns a value from a model.

    Attributes:
        hold: the number of model steps for which a backup repeats its action. By default it is
            ⌈√(0.5 / e)⌉, up to 8, where the choice of action moves a coordinate by e standard
            deviations in one step. e is measured in the planner's `data`, or else in the model.
            For continuous actions the default is at least 2, and with action masks it is 1.
        backups: the number of backups. Each gives 1,024 states new targets and makes 16 updates.
        width: the number of units in each of the value network's two hidden layers.
        learning_rate: Adam's learning rate, which falls linearly to 0.
        shrinkage: the penalty on each input's weights, which drops inputs that are not needed.
        draws: the number of rollouts that a decision averages in each member of an ensemble. A
            backup takes about a quarter as many. By default it is 1, or 8 in a stochastic model.
            The policy then takes fewer than 8 if those choose as well in the logged states.
        wariness: how many standard deviations over an ensemble's members are subtracted from an
            action's mean return.
        caution: the probability of terminating with the lowest value, on a step that leads one
            standard deviation beyond the logged states' range. It grows with the squared distance.
    """

    hold: int | None = None
    backups: int = 400
    width: int = 64
    learning_rate: float = 3e-3
    shrinkage: float = 3e-5
    draws: int | None = None
    wariness: float = 0.0
    caution: float = 0.01

    def __post_init__(self) -> None:
        check_count("backups", self.backups)
        check_positive("learning_rate", self.learning_rate)
        check_not_negative("shrinkage", self.shrinkage)
        check_not_negative("wariness", self.wariness)
        check_not_negative("caution", self.caution)
        for name, count in vars(self).items():
            if name in SIZE_LIMITS and count is not None:
                check_size(name, count)


_DEFAULTS = FVISettings()


@dataclass(frozen=True, eq=False)
class LookaheadPlan:
    """What `fvi`, `search`, `tree_search` and `greedy` return.

    Attributes:
        agent: the policy, for `evaluate`, `collect` and `save`. It holds the model and the value.
        mean_value: the mean of `values` over the logged states, if the model kept any.
    """

    agent: Policy
    mean_value: float | None

    @property
    def hold(self) -> int:
        """The number of model steps for which each action is repeated, whether given or chosen."""
        return getattr(unrestricted(self.agent), "hold", 1)

    def values(self, states: Any) -> np.ndarray:
        """The discounted return [B] that the model expects from a batch of observations."""
        return unrestricted(self.agent).world._of_observations("value", states)


def fvi(
    model: Any,
    data: Transitions | None = None,
    *,
    seed: int = 0,
    settings: FVISettings = _DEFAULTS,
    discount: float | None = None,
    start: Policy | None = None,
    progress: Progress = silent,
) -> LookaheadPlan:
    """Fitted value iteration ([Munos and Szepesvári, 2008](https://jmlr.org/papers/v9/munos08a.html)).

    The policy rolls out each action for `hold` steps, adds the learned value, and takes the best.
    It never takes a discrete action that the log lacks, or a continuous one outside the log's
    range. With an offline log, it keeps to the actions that the log tried in similar states.

    Args:
        model: a fitted model, a `World`, or true `Dynamics` with `state_of`.
        data: a log that gives the states to plan from, the actions, and the range of the rewards.
            A fitted model does not need it, since it has kept these from its own log.
        seed: the random seed of the value network and of the states that it is trained on.
        settings: how the value is learned.
        discount: γ. By default it is the model's, or else the data's.
        start: the `agent` of an earlier plan, whose value network and `hold` this plan starts from.
        progress: a function that is called with the backups done and their total.

    Examples:
        >>> from vemodels.environments import CartPole, collect
        >>> from vemodels.planners import FVISettings, fvi
        >>> task = CartPole()  # Its true dynamics serve as the model.
        >>> plan = fvi(task, collect(task, 500), settings=FVISettings(backups=25, width=16))
        >>> upright, falling = plan.values([[0, 0, 0, 1, 0], [0, 0, 0.5, 0.87, 2]])
        >>> bool(upright > falling)
        True
    """
    check_type("settings", settings, FVISettings, "FVISettings")
    world = as_world(model, data)
    ahead, coverage, hold = learn_value(world, data, settings, seed, discount, start, progress)
    return plan_of(LookaheadPolicy, ahead, coverage, hold=hold)


def plan_of(
    kind: type[WorldPolicy], world: World, coverage: Coverage | None, **sizes: int
) -> LookaheadPlan:
    """The plan whose policy looks ahead in `world`, and keeps to the support of its log."""
    agent = kind(spaces=world.spaces, world=world, **sizes)
    if coverage is None:
        return LookaheadPlan(agent, None)
    # Repeating the states gives every log one shape.
    states = jax.tree.map(lambda x: np.resize(x, (_AVERAGED_STATES, *x.shape[1:])), coverage.states)
    with compiling.float32():
        values = np.asarray(_values(world, states))
    return LookaheadPlan(restricted(agent, coverage.support), float(values.mean()))


def learn_value(
    world: World,
    data: Transitions | None,
    settings: FVISettings,
    seed: int,
    discount: float | None,
    start: Policy | None,
    progress: Progress,
) -> tuple[Lookahead, Coverage, int]:
    """The model with its value, what its log covers, and the steps for which actions are held."""
    world, coverage = with_logged_states(world, data, seed)
    discount = check_discount(world.discount if discount is None else discount)
    origin, unit = Scale.of(coverage.states)
    with compiling.float32():
        effect, is_random, rewards = _probe(world, coverage, unit, seed)
        params = _first_params(seeds.key(seed, "value"), origin, settings.width)
        value = Value(params, origin, unit, widened(coverage, rewards).value_bounds(discount))
        if (earlier := unrestricted(start)) is not None:
            value = _continued(earlier, value, coverage.states)
        hold = settings.hold or (earlier and earlier.hold)
        hold = hold or (hold_for(world, data, effect) if coverage.masks is None else 1)
        draws = settings.draws or (_USUAL_DRAWS if is_random else 1)
        candidates = _CONTINUOUS_CANDIDATES if world.spaces.bounds else len(coverage.actions)
        if candidates * (particles := draws * world.members) > _MOST_ROLLOUTS:
            raise InputError(
                f"{candidates:,} actions times {particles:,} members and draws is past the limit "
                f"of {_MOST_ROLLOUTS:,} rollouts from a state. Lower members or draws."
            )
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
        ahead = _fit_value(ahead, coverage, replace(settings, hold=hold), seed, progress)
        if is_random and not settings.draws:
            ahead = replace(ahead, draws=_enough_draws(ahead, coverage.states, hold, seed))
    return ahead, coverage, hold


class _BackupDraws(NamedTuple):
    """The random numbers of R backups. They are drawn first, so no shape depends on the log."""

    keys: Any  # [R]
    learning_rates: Any  # [R]
    logged: Any  # [R, N, D]
    candidates: Any  # [R, C, N, ...]
    uniforms: Any  # [R, 3, N]
    allowed: Any  # Whether each logged state allows each candidate, [R, C, N], or None.


def _fit_value(
    lookahead: Lookahead, coverage: Coverage, settings: FVISettings, seed: int, progress: Progress
) -> Lookahead:
    rng, key, total = seeds.stream(seed, "planner"), seeds.key(seed, "planner"), settings.backups
    states, masks, rates = coverage.states, coverage.masks, annealed(settings.learning_rate, total)
    # The network averages over many targets, so each needs only a quarter of a decision's draws.
    sampler = replace(lookahead, draws=min(lookahead.draws, 2 * -(-lookahead.draws // 8)))

    def back_up(now: tuple[Adam, Any], backups: range) -> tuple[tuple[Adam, Any], Any]:
        rows = rng.choice(len(states), (len(backups), _STATES))
        draws = _BackupDraws(
            jax.random.split(jax.random.fold_in(key, backups.start), len(backups)),
            rates[backups],
            states[rows],
            _candidate_actions(lookahead.actions, rng, len(backups), _STATES).swapaxes(0, 1),
            rng.random((len(backups), 3, _STATES), np.float32),
            None if masks is None else masks[rows][..., coverage.actions].swapaxes(1, 2),
        )
        now = _back_up(sampler, settings.hold, settings.shrinkage, now, draws)
        return now, now[0].params

    _, weights = train(
        back_up,
        (_adam_of(lookahead.learned.params), rng.choice(states, _STATES)),
        total,
        chunk=_BACKUPS_BETWEEN_CHECKS,
        name="Fitted value iteration",
        advice="Check the model's predictions, or lower the planner's learning_rate from "
        f"{settings.learning_rate:g}.",
        progress=progress,
    )
    return replace(lookahead, learned=lookahead.learned._replace(params=weights[-1]))


@partial(compiling.jit_for_long_runs, static_argnames="hold")
def _back_up(
    lookahead: Lookahead, hold: int, shrinkage: float, now: tuple[Adam, Any], draws: _BackupDraws
) -> tuple[Adam, Any]:
    value = lookahead.learned

    def loss(params: Any, states: jax.Array, shares: jax.Array) -> jax.Array:
        logits = value._replace(params=params).logits(states)
        penalty = shrinkage * input_norms(params["layer0"]["w"]).sum()
        # Log loss alone neglects the states whose value is near a bound, which a good policy visits
        # most. Weights that depend only on the state leave the minimum where it is.
        share = jax.lax.stop_gradient(jax.nn.sigmoid(logits))
        weights = 0.25 / (share * (1 - share) + _NEAR_A_BOUND)
        errors = optax.sigmoid_binary_cross_entropy(logits, shares)
        return (weights * errors).mean() + penalty

    def backup(now: tuple[Adam, Any], drawn: _BackupDraws) -> tuple[Any, None]:
        adam, states = now
        if drawn.allowed is not None:  # An imagined state has no mask, so it cannot be backed up.
            states = drawn.logged
        frozen = replace(lookahead, learned=value._replace(params=adam.params))
        plans = jnp.broadcast_to(drawn.candidates, (1, hold, *drawn.candidates.shape))
        sampled, ends, alive = frozen.roll_out(drawn.keys, states, plans)
        shares = BoundedValue(*value.bounds).share(best_return(frozen, sampled, drawn.allowed))
        batches = states.reshape(-1, _BATCH, states.shape[1]), shares.reshape(-1, _BATCH)

        def update(index: jax.Array, adam: Adam) -> Adam:
            batch = (column[index % len(column)] for column in batches)
            return adam.step(jax.grad(loss)(adam.params, *batch), drawn.learning_rates)

        adam = jax.lax.fori_loop(0, _PASSES * len(batches[0]), update, adam)
        return (adam, _next_states(frozen, sampled, ends, alive, drawn)), None

    return jax.lax.scan(backup, now, draws)[0]


def best_return(lookahead: Lookahead, sampled: Any, allowed: Any = None) -> jax.Array:
    """The best allowed candidate's expected return [N], from the returns of rollouts [C, N, K, M].

    The maximum of noisy means is too high, and more so with fewer draws. Extrapolating from the
    two halves of the draws to the whole (the jackknife) removes most of that bias.
    """

    def best(draws: Any) -> jax.Array:
        return only_allowed(lookahead.combined(draws), allowed).max(0)

    whole = best(sampled)
    if sampled.shape[2] == 1:
        return whole
    first, second = map(best, jnp.split(sampled, 2, 2))
    return 2 * whole - (first + second) / 2


def _next_states(
    lookahead: Lookahead, sampled: Any, ends: Any, alive: Any, drawn: _BackupDraws
) -> jax.Array:
    """The next backup's states. Half are logged, and half follow the best action in the model."""
    (explores, picks, survives), rows = drawn.uniforms, jnp.arange(_STATES)
    returns, (low, high) = lookahead.combined(sampled), lookahead.familiar
    chosen = jnp.where(explores < _EXPLORE, (picks * len(returns)).astype(int), returns.argmax(0))
    ends, alive = ends[chosen, rows], alive[chosen, rows]
    margin = _MARGIN * (high - low)
    is_near = ((ends >= low - margin - 1e-3) & (ends <= high + margin + 1e-3)).all(1)
    continues = (rows % 2 == 0) & is_near & (survives < alive * (1 - _RESTART))
    return jnp.where(continues[:, None], ends, drawn.logged)


def _candidate_actions(actions: np.ndarray, rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Every discrete action, or some continuous ones, for each of `shape`: [C, *shape, ...]."""
    if actions.ndim == 1:
        return np.broadcast_to(actions.reshape(-1, *[1] * len(shape)), (len(actions), *shape))
    low, high = actions
    shares = rng.random((_CONTINUOUS_CANDIDATES, *shape, len(low)), np.float32)
    # The best action is often at a bound, so a third of the candidates lie on one.
    return low + (high - low) * np.clip(1.5 * shares - 0.25, 0, 1)


def _continued(start: Any, fresh: Value, states: np.ndarray) -> Value:
    """The earlier plan's value, in the units and bounds of the new log."""
    old = start.world.learned if isinstance(getattr(start, "world", None), Lookahead) else None
    if not old or jax.tree.map(np.shape, old.params) != jax.tree.map(np.shape, fresh.params):
        raise InputError("start must be the agent of fvi or search, for the same task and width.")
    scales = Scale(*old[1:3]), Scale(*fresh[1:3])
    heads = BoundedValue(*old.bounds), BoundedValue(*fresh.bounds)
    return fresh._replace(params=rescale_value(old.params, states, scales, heads))


def _probe(
    world: World, coverage: Coverage, unit: np.ndarray, seed: int
) -> tuple[float, bool, np.ndarray]:
    """How far the choice of action moves a coordinate, whether steps are random, and rewards."""
    rng = seeds.stream(seed, "probes")
    states = rng.choice(coverage.states, _PROBED_STATES)
    actions = _candidate_actions(coverage.actions, rng, _PROBED_STATES)
    first, second = (
        jax.device_get(_step_each(world, seeds.key(seed, name), states, actions))
        for name in ("a probe", "another probe")
    )
    effect = (first[0].std(0) / unit).max(1).mean()
    is_random = not all(map(partial(np.array_equal, equal_nan=True), first, second))
    return float(effect), is_random, first[1]


def _enough_draws(ahead: Lookahead, states: np.ndarray, hold: int, seed: int) -> int:
    """The fewest draws that choose as well as the usual number does, as judged by fresh draws."""
    rng = seeds.stream(seed, "draws")
    actions = _candidate_actions(ahead.actions, rng, _PROBED_STATES)
    plans = np.broadcast_to(actions, (1, hold, *actions.shape))
    twice, starts = replace(ahead, draws=2 * _USUAL_DRAWS), rng.choice(states, _PROBED_STATES)
    sampled = np.asarray(_roll_out(twice, seeds.key(seed, "draws"), starts, plans), float)
    judged = ahead.combined(sampled[:, :, _USUAL_DRAWS:])

    def gain(draws: int) -> float:
        chosen = ahead.combined(sampled[:, :, :draws]).argmax(0)
        return judged[chosen, range(_PROBED_STATES)].mean() - judged.mean()

    enough = (1 - _NEGLIGIBLE_LOSS) * gain(_USUAL_DRAWS)
    return next((draws for draws in (1, 2, 4) if gain(draws) >= enough > 0), _USUAL_DRAWS)


def hold_for(world: World, data: Transitions | None, effect: float = 0) -> int:
    """The usual hold. The log decides where it can, so that all its models get the same one."""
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


_first_params = compiling.jit(value_network.init, static_argnums=2)
_adam_of = compiling.jit(Adam.of)
_roll_out = compiling.jit(lambda ahead, *given: ahead.roll_out(*given)[0])
_values = compiling.jit(lambda world, states: world.value(states))
