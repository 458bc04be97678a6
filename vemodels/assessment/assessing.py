"""`assess`, and what it finds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, takewhile
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from vemodels._support.seeds import stream
from vemodels.assessment.errors import Error, errors_at, subsample
from vemodels.assessment.findings import ERRORS, in_words
from vemodels.assessment.rollouts import Simulator, raveled, world_of
from vemodels.assessment.values import (
    Values,
    as_vector_log,
    before_and_after,
    learn_values,
    own_values,
)
from vemodels.errors import InputError, check_horizon, check_type, unknown
from vemodels.markov.gains import Gain
from vemodels.markov.testing import encoder_gains, markov_test
from vemodels.memories.logs import remembered_as
from vemodels.memories.recall import ModelWithMemory
from vemodels.records import episodes, matching
from vemodels.records.transitions import Transitions

_FEWEST_STEPS = 100


@dataclass(frozen=True)
class Assessment:
    """What `assess` found. Printing it gives the findings in words.

    Each error is a dict by horizon. An entry has the `error`, the `low` and `high` ends of its 95%
    interval, the error of a `trivial` model, and whether the model `is_better` than that one.

    Attributes:
        value_error: the error in the discounted rewards plus the final value, in standard
            deviations of that sum. Multiply it by the entry's `unit` for the units of reward.
        reward_error: the error in the last reward, in the units of reward.
        state_error: the error in the state, in standard deviations. It is empty for a latent model.
        history_gain: the share of the variance of the model's next state that history explains
            beyond its present state. It is None if the steps are not in order.
        reward_gain: the same for the reward.
    """

    value_error: dict[int, Error]
    reward_error: dict[int, Error]
    state_error: dict[int, Error]
    history_gain: Gain | None
    reward_gain: Gain | None

    @property
    def trusted(self) -> list[int]:
        """The first run of horizons at which the value error is clearly below the trivial one."""
        errors = self.value_error
        rest = dropwhile(lambda horizon: not errors[horizon].is_better, errors)
        return list(takewhile(lambda horizon: errors[horizon].is_better, rest))

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A row for each horizon, with the columns of `vemodels assess`."""
        rows, trusted = [], self.trusted
        for horizon, value in self.value_error.items():
            row: dict[str, Any] = {"horizon": horizon}
            for name in ERRORS:
                names = name, f"{name}_low", f"{name}_high", f"trivial_{name}"
                row |= zip(names, getattr(self, name).get(horizon, [None] * 4), strict=False)
            for name in "history_gain", "reward_gain":
                gain_names = name, f"{name}_low", f"{name}_high"
                row |= zip(gain_names, getattr(self, name) or [None] * 3, strict=True)
            rows.append(row | {"value_unit": value.unit, "trusted": horizon in trusted})
        return rows

    def __str__(self) -> str:
        return "\n".join(in_words(self.rows))


def assess(
    model: Any,
    data: Transitions,
    *,
    values: Literal["log", "random"] | Callable[[Any], ArrayLike] | ArrayLike = "log",
    horizons: Sequence[int] = tuple(range(1, 11)),
    seed: int = 0,
) -> Assessment:
    """Measure how value-equivalent a model is, on steps that it was not fitted to.

    The model is run along k logged actions, and its Σ γ^i r_i + γ^k v(s_k) is compared with the
    real one. For a latent model the real v still sees the observation, and the model's v is a ridge
    regression on its unrolled state, fitted on other episodes.

    Args:
        model: a fitted model of any kind, an `MDP`, a `World`, or any `WorldModel`.
        data: held-out steps, of which at most 20,000 are measured. Random actions are best: if a
            policy reacts to noise, its later actions reveal that noise to the model.
        values: "log" is the logging policy's value, and "random" is eight random general value
            functions. Both are learned on half of the episodes, and the rest are measured. Or give
            a function from a batch of observations, in their real units, to values [B] or [B, N].
            For a table, you may also give an array [S] or [S, N].
        horizons: the values of k, up to 100. A horizon that few episodes reach is shortened.
        seed: the random seed of the values, the split into halves and the model's samples.

    Examples:
        >>> from vemodels import assess
        >>> from vemodels.environments import FourRooms, collect
        >>> env = FourRooms()  # Its true MDP beats the trivial model at every horizon.
        >>> assess(env.mdp, collect(env, 20_000), values="random", horizons=[1, 3]).trusted
        [1, 3]
    """
    check_type("data", data, Transitions, "Transitions, from collect or read_log")
    check_type("horizons", horizons, Sequence, "a list of whole numbers, such as [1, 5]")
    if not [check_horizon(each) for each in horizons]:
        raise InputError("horizons is empty. Give at least one, as in [1, 5].")
    if isinstance(model, ModelWithMemory):
        data, model = remembered_as(model.recall, data, seed), model.model
    data = as_seen_by(model, data)
    if len(data) < _FEWEST_STEPS:
        raise InputError(f"{len(data)} steps are too few. Give at least {_FEWEST_STEPS}.")
    if not isinstance(values, str):
        return measure(model, data, own_values(values, data), horizons, seed)
    if values not in ("log", "random"):
        raise unknown("values", values, ["log", "random"], also="give a function")
    is_measured = episodes.held_out(data, len(data) // 2, stream(seed, "measured half"))
    learned = learn_values(data[~is_measured], values, seed)
    return measure(model, data[is_measured], learned, horizons, seed)


def measure(
    model: Any, data: Transitions, values: Values, horizons: Sequence[int], seed: int
) -> Assessment:
    """`data` is as the model sees it, and `values` come from other steps."""
    data = subsample(data, seed)
    simulator = Simulator(model, data, seed)
    found = list(errors_at(horizons, simulator, data, values, seed))
    gains: Sequence[Gain | None] = None, None
    if data.follows.any() and episodes.is_in_order(data):
        if simulator.is_latent:
            encode = partial(world_of(model)._of_observations, "encode")
            encoded = before_and_after(lambda seen: raveled(encode(seen)), data)
            real_values = before_and_after(values, data)
            gains = encoder_gains(as_vector_log(data), encoded, real_values, seed)
        else:
            test = markov_test(data, by_depth=False, seed=seed)
            gains = test.history_gain, test.reward_gain
    return Assessment(
        {each.horizon: each.value for each in found},
        {each.horizon: each.reward for each in found if each.reward},
        {each.horizon: each.state for each in found if each.state},
        *gains,
    )


def as_seen_by(model: Any, data: Transitions) -> Transitions:
    """The log in the model's own indices, columns and form of images."""
    world = world_of(model)
    if hasattr(world, "expect"):
        return matching.in_table(np.shape(model.rewards), getattr(model, "labels", None), data)
    if not data.spaces.vectors:
        raise InputError(f"The model is for vectors, but was given {data.spaces}.")
    spaces = getattr(world, "spaces", data.spaces.flattened())
    data = matching.with_actions(spaces, matching.with_columns(spaces, data, "model"))
    spaces.check_same(data.spaces, "model")
    return data if spaces.has_images else data.flattened()
