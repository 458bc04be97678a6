"""`evaluate_on_log`, and the checks of the assumptions behind any value from a log."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import numpy as np

from vemodels._support import registry
from vemodels.data import columns, episodes, matching
from vemodels.data.doubts import Doubts
from vemodels.data.transitions import Transitions, check_log
from vemodels.errors import InputError, VemodelsWarning, check_type
from vemodels.interfaces import Policy
from vemodels.markov.test import MarkovTest, markov_test
from vemodels.memories.kinds import Machine
from vemodels.memories.wrapper import PolicyWithMemory, remember
from vemodels.planners.improvement.estimator import LogMethod, Reweighting, Scorer
from vemodels.planners.improvement.policies import SupportedPolicy
from vemodels.planners.improvement.tables import TabularMethod
from vemodels.policies import TablePolicy, sampled_actions, unrestricted
from vemodels.tabular.pomdp import Memory

MOST_UNSUPPORTED = 0.1
_MOST_STEPS = 200_000
_LEVEL = 0.005  # A false alarm of the Markov test would cost a real gain.
_SAME = 0.1  # Estimates that differ by less than this fraction are one answer.
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class LogEvaluation:
    """A policy's estimated value. Values are discounted returns from the log's start states.

    Attributes:
        logged_value: the logging policy's value.
        unsupported_share: the fraction of the policy's steps at which it takes an action that the
            log has not tried in similar states. If it is above 0.1, the remaining fields are None.
        held_out_value: the estimate of the policy's value.
        low, high: a 95% interval for that value.
        gain_low: the lower end of a 95% interval for the policy's gain over the logging policy.
            It is None if a check failed.
        weighted_value: a second estimate, from the logged propensities if there are any.
        disagrees: whether the two estimates differ significantly. The interval then spans both.
        failed_checks: each assumption that the log breaks, and what to do about it.
        markov: the test of the state, unless no step has a history.
    """

    logged_value: float
    unsupported_share: float
    held_out_value: float | None = None
    low: float | None = None
    high: float | None = None
    gain_low: float | None = None
    weighted_value: float | None = None
    disagrees: bool | None = None
    failed_checks: Mapping[str, str] = field(default_factory=dict)
    markov: MarkovTest | None = field(default=None, repr=False)


def evaluate_on_log(
    data: Transitions, policy: Policy | Callable[[Any], Any], *, seed: int = 0
) -> LogEvaluation:
    """Estimate a policy's value from a log, without running it.

    It makes the same checks as `improve`. The estimate is too high for a policy that was
    learned from `data`, so evaluate such a policy on other steps.

    Args:
        data: a log with discrete actions, in the order in which it happened.
        policy: a `Policy`, or a function from a state to an action, both as the log has them. A
            state of several named columns is a tuple that can also be indexed by name.
        seed: the random seed of the policy's choices and of the features of vector states.

    Examples:
        >>> from vemodels.environments import GridWorld, collect
        >>> from vemodels.planners import evaluate_on_log
        >>> log = collect(GridWorld("..G", discount=0.9), 2000)
        >>> always_right = evaluate_on_log(log, lambda state: 3)
        >>> always_right.low > always_right.logged_value
        True
    """
    check_log(data)
    check_type("policy", policy, Policy | Callable, "a Policy or a function of the state")
    length = policy.spaces.episode_length if isinstance(policy, Policy) else 0
    if length > data.episode_length:
        raise InputError(f"The policy counts its steps. Give --episode-length {length}.")
    inner = policy.inner if isinstance(policy, PolicyWithMemory) else policy
    found = under_every_reading(
        data, lambda each: _score(_as_seen_by(policy, each, seed), inner, seed), _agree
    )
    failed, markov = check_assumptions(_as_seen_by(policy, data, seed), found.disagrees, seed)
    gain_low = None if failed else found.gain_low
    return replace(found, gain_low=gain_low, failed_checks=failed, markov=markov)


def _agree(one: LogEvaluation, other: LogEvaluation) -> bool:
    """Whether two readings of a log give the policy about the same value."""
    if one.held_out_value is None or other.held_out_value is None:
        return one.held_out_value == other.held_out_value
    width = (one.high or 0) - (one.low or 0)
    return are_close(one.held_out_value, other.held_out_value, width / 4)


def _as_seen_by(policy: Any, data: Transitions, seed: int) -> Transitions:
    """The log with the policy's own coordinates, and with what its memory keeps."""
    if isinstance(policy, Policy) and data.spaces.vectors:
        data = matching.with_columns(policy.spaces, data, "policy")
    if isinstance(policy, PolicyWithMemory):
        memory: Any = policy.wrapper.memory
        if isinstance(memory, Machine):  # This log may number its labels in another order.
            memory = Memory(memory.memory.updates, labels=policy.wrapper.labels)
        data = remember(data, memory, seed=seed)[0]
    return data


def _score(data: Transitions, policy: Any, seed: int) -> LogEvaluation:
    scorer = Scorer(method_for(data, seed), seed)
    data, method = scorer.data, scorer.method
    if not scorer.has_intervals:
        raise InputError(f"A log of {len(data)} rows is too short to score a policy on.")
    probs = action_probabilities(policy, data, seed)
    taken = np.arange(len(data)), data.actions
    supported = probs * method.supported[method.places]
    lacking = (1 - supported.sum(1)).clip(0)
    ratios = supported[taken] / method.logged[method.places, data.actions].clip(1e-9) + lacking
    # An action needs no other support at a step where the log itself took it.
    doubts = (lacking - (probs - supported)[taken]).clip(0)
    reweighting = Reweighting(ratios, np.maximum(doubts, method.misplaced * (ratios != 1)))
    method.focus_on(reweighting)
    (found,) = scorer.estimates([reweighting])[1]
    if (unsupported := found.pop("fell_back")) > MOST_UNSUPPORTED:
        return LogEvaluation(scorer.logged_value, unsupported)
    return LogEvaluation(scorer.logged_value, unsupported, **found)


def action_probabilities(
    policy: Policy | Callable[..., Any], data: Transitions, seed: int
) -> np.ndarray:
    """The probability of each of the log's actions at each step, [T, A]. Others are left out."""
    states, actions = data.labels or (range(data.num_states or 0), range(data.num_actions))
    masks: Any = data.action_masks
    if not isinstance(policy, Policy):
        is_told = masks is not None and registry.asks_for(policy, "mask")
        chosen = [
            _label_of(policy(seen, mask=masks[step]) if is_told else policy(seen))
            for step, seen in enumerate(_observations(data))
        ]
        return np.eye(len(actions) + 1)[matching.places(chosen, actions, "action", "policy"), :-1]
    spaces = policy.spaces
    sizes = (getattr(unrestricted(policy), name, 0) for name in ("memory_states", "hold"))
    if policy.recurrence or (jax.tree.leaves(policy.init()) and 1 not in sizes):
        raise InputError("This policy keeps a state of its own, which a log cannot follow.")
    if spaces.bounds or spaces.vectors != data.spaces.vectors:
        spaces.check_same(data.spaces, "policy")
    own = spaces.action_labels or range(spaces.first_action, spaces.first_action + spaces.actions)
    if isinstance(policy, TablePolicy):
        known, own = policy.labels or (range(spaces.observations), own)
    places = matching.places(own, actions, "action", "policy")
    if masks is not None:  # Nothing is known to forbid an action that the log lacks.
        masks = np.where(places < 0, True, masks[:, places])
    if isinstance(policy, TablePolicy):
        table = np.vstack([policy.probabilities, np.zeros(len(own))])
        probs = table[matching.places(states, known, "state", "policy")][data.states]
    else:
        spaces.check_same(data.spaces._replace(actions=spaces.actions), "policy")
        if isinstance(policy, SupportedPolicy):
            probs = policy.probabilities(data.states)
        else:
            probs = np.eye(len(own))[sampled_actions(policy, data.states, seed, masks)]
    if masks is not None:
        probs = probs * masks / (probs * masks).sum(1, keepdims=True).clip(1e-30)
    return probs @ np.eye(len(actions) + 1)[places, :-1]


def _label_of(action: object) -> str:
    cells = np.ravel(np.asarray(action, object)).tolist()
    return columns.to_label([int(x) if isinstance(x, bool | np.bool_) else x for x in cells])


def _observations(data: Transitions) -> Iterator[Any]:
    """Each step's state as the log has it."""
    names = [name for name, *_ in data.columns]

    class Row(tuple[Any, ...]):
        def __getitem__(self, key: Any) -> Any:
            return super().__getitem__(names.index(key) if isinstance(key, str) else key)

    if data.labels and data.num_states:
        cells = list(map(columns.from_label, data.labels.states))
        rows = [Row(each) if isinstance(each, tuple) else each for each in cells]
        return (rows[state] for state in data.states)
    if not names:
        return iter(data.states.copy() if data.spaces.vectors else data.states.tolist())
    lists = (cells.tolist() for cells in columns.from_vectors(data.states, data.columns))
    return map(Row, zip(*lists, strict=True))


class FailedCheck(VemodelsWarning):
    """No gain is claimed, since the log breaks an assumption."""


def under_every_reading(
    data: Transitions,
    answer: Callable[[Transitions], _Answer],
    agree: Callable[[_Answer, _Answer], bool],
) -> _Answer:
    """The answer for the log's usual reading. It stops if a rival reading gives another."""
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


def check_assumptions(
    data: Transitions, estimates_disagree: bool | None, seed: int
) -> tuple[dict[str, str], MarkovTest | None]:
    """What to do about each that fails, and the Markov test unless no step has a history."""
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
    return failed, markov


def _test_markov(data: Transitions, seed: int) -> MarkovTest | None:
    try:
        episodes.check_order(data)
    except InputError:
        return None
    if episodes.common_length(data):  # The scores count the steps, so that end is no hidden state.
        steps = data.states, data.actions, data.rewards, data.next_states
        data = Transitions(*steps, None, data.terminated, **data._description)
    return replace(markov_test(data, by_depth=False, seed=seed), level=_LEVEL)


def method_for(data: Transitions, seed: int) -> LogMethod:
    if data.bounds:
        raise InputError(
            "These actions are continuous, and evidence is counted for each discrete action. Round "
            "them into a few levels, and read the log with --actions discrete."
        )
    if data.spaces.vectors:
        from vemodels.planners.improvement import vectors  # It is slow to load.

        return vectors.VectorMethod(vectors.within_limit(data, seed), seed)
    return TabularMethod(data)
