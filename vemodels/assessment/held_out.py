"""`assess` and `select_model`, which measure models on held-out episodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vemodels._support.seeds import stream
from vemodels.assessment import errors
from vemodels.assessment.errors import Values, learn_values, world_of
from vemodels.assessment.findings import Assessment
from vemodels.data import episodes, matching
from vemodels.data.transitions import Transitions, check_log
from vemodels.errors import InputError, check_choice, check_count, check_horizon, check_type
from vemodels.interfaces import World
from vemodels.markov.test import encoder_gains, markov_test
from vemodels.memories.wrapper import ModelWithMemory, remembered_as
from vemodels.models.neural.model import NeuralModel
from vemodels.tabular import bellman

_FEWEST_STEPS = 100
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 200_000
_MOST_ROLLOUTS = 2000

HeldOutErrors = dict[str, float | None]


def assess(
    model: Any,
    data: Transitions,
    *,
    values: Literal["log", "random"] | Callable[[Any], ArrayLike] | ArrayLike = "log",
    horizons: Sequence[int] = tuple(range(1, 11)),
    seed: int = 0,
) -> Assessment:
    """Measure how value-equivalent a model is, on steps that it was not fitted to.

    Along k logged actions, the model's Σ γ^i r_i + γ^k v(s_k) is compared with the real one.

    Args:
        model: a fitted model of any kind, an `MDP` or a `World`.
        data: held-out steps, of which at most 20,000 are measured. Random actions are best: if a
            policy reacts to noise, its later actions reveal that noise to the model.
        values: "log" is the logging policy's value, and "random" is eight random general value
            functions. Both are learned on half of the episodes, and the rest are measured. Or give
            a function from a batch of observations, in their real units, to values [B] or [B, N].
            For a table, you may also give an array [S] or [S, N].
        horizons: the values of k, up to 100. A horizon that few episodes reach is shortened.

    Examples:
        >>> from vemodels import assess
        >>> from vemodels.environments import FourRooms, collect
        >>> env = FourRooms()  # Its true MDP beats the trivial model at every horizon.
        >>> assess(env.mdp, collect(env, 20_000), values="random", horizons=[1, 3]).trusted
        [1, 3]
    """
    check_log(data)
    check_type("horizons", horizons, Sequence, "a list of whole numbers, such as [1, 5]")
    if not [check_horizon(each) for each in horizons]:
        raise InputError("horizons is empty. Give at least one, as in [1, 5].")
    if isinstance(model, ModelWithMemory):
        data, model = remembered_as(model.wrapper, data, seed), model.model
    if isinstance(world := world_of(model), World) and world.recurrence:
        episodes.check_order(data)
    data = as_seen_by(model, data)
    if len(data) < _FEWEST_STEPS:
        raise InputError(f"{len(data)} steps are too few. Give at least {_FEWEST_STEPS}.")
    if not isinstance(values, str):
        return measure(model, data, errors.own_values(values, data), horizons, seed)
    check_choice("values", values, ["log", "random"], also="give a function")
    is_measured = episodes.held_out(data, len(data) // 2, stream(seed, "measured half"))
    learned = learn_values(data[~is_measured], values, seed)
    return measure(model, data[is_measured], learned, horizons, seed)


def measure(
    model: Any, data: Transitions, values: Values, horizons: Sequence[int], seed: int
) -> Assessment:
    """`data` is as the model sees it, and `values` come from other steps."""
    data = errors.subsample(data, seed)
    simulator = errors.Simulator(model, data, seed)
    found = errors.errors_at(horizons, simulator, data, values, seed)
    if not (data.follows.any() and episodes.is_in_order(data)):
        return found
    if not simulator.is_latent:
        test = markov_test(data, by_depth=False, seed=seed)
        return replace(found, history_gain=test.history_gain, reward_gain=test.reward_gain)
    if (world := world_of(model)).recurrence:
        encoded = world.recurrence.states_of(data)
    else:
        encode = partial(world._of_observations, "encode")
        encoded = errors.before_and_after(lambda seen: errors.raveled(encode(seen)), data)
    real_values = errors.before_and_after(values, data)
    history, reward = encoder_gains(errors.as_vector_log(data), encoded, real_values, seed)
    return replace(found, history_gain=history, reward_gain=reward)


def as_seen_by(model: Any, data: Transitions) -> Transitions:
    """The log in the model's own indices, columns and form of images."""
    if not isinstance(world := world_of(model), World):
        return matching.in_table(np.shape(model.rewards), getattr(model, "labels", None), data)
    if not data.spaces.vectors:
        raise InputError(f"The model is for vectors, but was given {data.spaces}.")
    return world._as_seen(matching.in_vectors(world.spaces, data))


class Selection(NamedTuple):
    """What `select_model` found.

    Attributes:
        best: the index of the candidate with the lowest error.
        errors: for each candidate, the `held_out_…` columns of `vemodels fit`.
        model: the best model, as it was fitted without the held-out steps.
        held_out: those steps. If the log is too short to spare any, this and `model` are None.
    """

    best: int
    errors: list[HeldOutErrors]
    model: Any
    held_out: Transitions | None


def select_model(
    candidates: Sequence[Callable[[Transitions], Any]],
    data: Transitions,
    *,
    by: Literal["value", "state"] = "value",
    horizon: int = 10,
    seed: int = 0,
) -> Selection:
    """Fit each candidate without a tenth of the episodes, and measure its errors on those.

    Args:
        candidates: functions from a log to a fitted model, such as
            `partial(NeuralModel(4).fit, loss=MLELoss())`.
        by: the error that decides. The value error is that of `assess`, or for a table the error
            in the next state's optimal value. The state error is for models of vector observations.
        horizon: the length of a rollout, for vectors and images.
    """
    check_log(data)
    check_count("horizon", horizon)
    check_choice("by", by, ["value", "state"])
    if not (isinstance(candidates, Sequence) and candidates and all(map(callable, candidates))):
        raise InputError("candidates must be a list of functions from a log to a fitted model.")
    count = min(int(_HELD_OUT_SHARE * len(data)), _MOST_HELD_OUT)
    is_held_out = episodes.held_out(data, count, stream(seed, "held out"))
    if not is_held_out.any():
        return Selection(0, [{} for _ in candidates], None, None)
    train, held_out = data[~is_held_out], data[is_held_out]
    optimal = cache(lambda: bellman.solve(train.empirical)[1])

    @cache
    def as_seen(has_images: bool) -> tuple[Transitions, Transitions, Values]:
        logs = (train, held_out) if has_images else (train.flattened(), held_out.flattened())
        return *logs, learn_values(logs[0], seed=seed)

    rows, scores = [], []
    for fit in candidates:
        model = fit(train)
        if data.spaces.vectors:
            row = _of_vectors(model, *as_seen(world_of(model).spaces.has_images), horizon, seed)
        else:
            row = _of_table(model, held_out, optimal())
        if (column := f"held_out_{by}_error") not in row:
            raise InputError(f'A {type(model).__name__} has no state error. Use by="value".')
        rows.append(row)
        scores.append(np.inf if (score := row[column]) is None else score)
        if np.argmin(scores) == len(scores) - 1:
            best = model
    return Selection(int(np.argmin(scores)), rows, best, held_out)


def _of_table(model: Any, held_out: Transitions, values: np.ndarray) -> HeldOutErrors:
    """The errors on the held-out rows whose state-action pair occurred in training."""
    pairs = held_out.actions, held_out.states
    known = model.allowed[pairs]
    continued = known & (model.continuation[pairs] > 0) & ~held_out.terminated
    value_errors = model.expect(values)[pairs] - values[held_out.next_states]
    reward_errors = model.rewards[pairs] - held_out.rewards
    probs = getattr(model, "mdp", model).probability(*pairs, held_out.next_states)[continued]
    # The empirical model gives an unseen next state probability 0, so its NLL is infinite.
    has_nll = probs.size and probs.all()
    return {
        "held_out_value_error": _root_mean_square(value_errors[continued]),
        "held_out_reward_error": _root_mean_square(reward_errors[known]),
        "held_out_nll": float(-np.log(probs).mean()) + 0.0 if has_nll else None,
    }


def _of_vectors(
    model: Any, train: Transitions, held_out: Transitions, values: Values, horizon: int, seed: int
) -> HeldOutErrors:
    measured = errors.subsample(held_out, seed)
    simulator = errors.Simulator(model, measured, seed)
    rows = errors.errors_at([1, horizon], simulator, measured, values, seed).rows
    found: HeldOutErrors = {"held_out_value_error": rows[-1]["value_error"]}
    if isinstance(model, NeuralModel):
        return found | _of_neural(model, train, held_out, horizon)
    found["held_out_reward_error"] = rows[0]["reward_error"]
    if not simulator.is_latent:
        found["held_out_state_error"] = rows[0]["state_error"]
        found["held_out_rollout_error"] = rows[-1]["state_error"]
    return found | {"horizon": rows[-1]["horizon"]}


def _of_neural(
    model: NeuralModel, train: Transitions, held_out: Transitions, horizon: int
) -> HeldOutErrors:
    """State errors are in standard deviations of the training log, and leave out constant
    coordinates. A rollout follows the logged actions, as far as an episode goes."""
    states, rewards = model.predict(held_out.states, held_out.actions)
    scaled = errors.standardiser(train.states)
    left = episodes.steps_left(held_out)
    horizon = int(min(horizon, left.max()))
    firsts = np.flatnonzero(left >= horizon)
    firsts = firsts[:: -(-len(firsts) // _MOST_ROLLOUTS)]
    rows = firsts + np.arange(horizon)[:, None]
    ends = model.rollout(held_out.states[firsts], held_out.actions[rows]).next_states[-1]
    return {
        "held_out_state_error": _root_mean_square(scaled(states - held_out.next_states)),
        "held_out_reward_error": _root_mean_square(rewards - held_out.rewards),
        "held_out_rollout_error": _root_mean_square(scaled(ends - held_out.next_states[rows[-1]])),
        "horizon": horizon,
    }


def _root_mean_square(errors: np.ndarray) -> float | None:
    return float(np.sqrt(np.square(errors, dtype=float).mean())) if errors.size else None
