"""The assumptions behind a value from a log, as far as they can be tested."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from vemodels.errors import InputError, VemodelsWarning, check_type
from vemodels.markov.testing import MarkovTest, markov_test
from vemodels.records import episodes
from vemodels.records.doubts import Doubts
from vemodels.records.order import check_order
from vemodels.records.transitions import Transitions

_MOST_STEPS = 200_000
_LEVEL = 0.005  # A false alarm of the Markov test would cost a real gain.
_SAME = 0.1  # Estimates that differ by less than this fraction are one answer.
_Answer = TypeVar("_Answer")


class FailedCheck(VemodelsWarning):
    """No gain is claimed, since the log breaks an assumption."""


class Checks(NamedTuple):
    """`failed` says what to do about each failure. `markov` is None if no step has a history."""

    failed: dict[str, str]
    markov: MarkovTest | None


def under_every_reading(
    data: Transitions,
    answer: Callable[[Transitions], _Answer],
    agree: Callable[[_Answer, _Answer], bool],
) -> _Answer:
    """The answer for the log's usual reading. It stops if a rival reading gives another."""
    check_type("data", data, Transitions, "Transitions, from read_log or collect")
    rivals = data._doubts.rivals
    if any(rival.data is None for rival in rivals):
        Doubts(rivals).refuse()
    usual = answer(data._with_doubts(Doubts()))
    with warnings.catch_warnings(action="ignore", category=VemodelsWarning):
        if not all(agree(usual, answer(rival.data)) for rival in rivals):
            Doubts(rivals).refuse()
    return usual


def are_close(one: float, other: float, margin: float) -> bool:
    return abs(one - other) <= max(_SAME * max(abs(one), abs(other)), margin)


def check_assumptions(data: Transitions, estimates_disagree: bool | None, seed: int) -> Checks:
    failed = {
        f"the column {name} may have driven the actions": advice
        for name, advice in data._doubts.confounders
    }
    markov = _test_markov(data._with_doubts(Doubts())[:_MOST_STEPS], seed)
    if not episodes.is_in_order(data):
        failed["the rows are not in order"] = "Give the log episode and step columns."
    if markov and markov.has_failed:
        failed["the state is not Markov"] = (
            "`vemodels discrepancy LOG --memory none last-action frames,count=2` looks for a "
            "better state, which --memory then uses."
        )
    if estimates_disagree:
        failed["the direct and the weighted estimates disagree"] = (
            "Either something outside the state drove the logged actions, so add it to the state, "
            "or the propensities are not those of the logged actions."
        )
    for cause, advice in failed.items():
        warnings.warn(f"No gain is claimed, because {cause}. {advice}", FailedCheck, stacklevel=3)
    return Checks(failed, markov)


def _test_markov(data: Transitions, seed: int) -> MarkovTest | None:
    try:
        check_order(data)
    except InputError:
        return None
    if episodes.common_length(data):  # The scores count the steps, so that end is no hidden state.
        steps = data.states, data.actions, data.rewards, data.next_states
        data = Transitions(*steps, None, data.terminated, **data._description)
    return replace(markov_test(data, by_depth=False, seed=seed), level=_LEVEL)
