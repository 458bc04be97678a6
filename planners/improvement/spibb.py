"""`improve`: several safe policies from one log, and the choice among them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from vemodels._support.progress import Progress, silent
from vemodels._support.seeds import stream
from vemodels.data.transitions import Transitions, check_log
from vemodels.errors import InputError, check_count
from vemodels.interfaces import Policy
from vemodels.markov.test import MarkovTest
from vemodels.planners.improvement.estimator import Change, Fit, Reweighting, Scorer
from vemodels.planners.improvement.evaluation import (
    action_probabilities,
    are_close,
    check_assumptions,
    method_for,
    under_every_reading,
)

MIN_VISITS = 5, 10, 20, 50, 100
_ROUNDING = 1e-9
_SAME_POLICY = 0.1  # The share of the steps at which two policies may differ.


@dataclass(frozen=True, eq=False)
class Candidate:
    """One policy that was tried. Its numbers are the columns that docs/improve.md explains."""

    model: str  # The name of the model in which it was planned.
    min_visits: int
    held_out_value: float
    low: float | None  # A log of a few rows gives no interval.
    high: float | None
    gain_low: float  # It is at most 0 if a check failed.
    in_sample_value: float
    fell_back: float
    changes: tuple[Change, ...] = field(repr=False)
    agent: Policy = field(repr=False)  # It is planned on the whole log.
    weighted_value: float | None = None
    disagrees: bool = False  # The two estimates differ significantly, and the interval spans both.


@dataclass(frozen=True, eq=False)
class Improvement:
    """The value of the logging policy, and of the candidates that might improve on it.

    Attributes:
        logged_value: the logging policy's discounted return from the log's start states.
        candidates: a policy for each model and `min_visits`, with its `held_out_value`, the
            interval from `low` to `high`, its `in_sample_value`, its `changes` and its `agent`.
        chosen: the candidate with the highest lower bound on its gain, if that is above 0.
            Otherwise it is the logging policy, as a candidate that changes nothing.
        unexplored_share: the fraction of the log's steps at which only one action had been tried
            in similar states, so that no change could be judged.
        failed_checks: each assumption that the log breaks, and what to do about it. If there is
            any, `chosen` changes nothing.
        markov: the test of the state, unless no step has a history.
    """

    logged_value: float
    candidates: tuple[Candidate, ...]
    chosen: Candidate
    unexplored_share: float = 0.0
    failed_checks: Mapping[str, str] = field(default_factory=dict)
    markov: MarkovTest | None = field(default=None, repr=False)

    @property
    def supports_change(self) -> bool:
        """Whether held-out episodes show that the chosen policy beats the logging one."""
        return bool(self.chosen.changes)

    @property
    def agent(self) -> Policy:
        """The chosen policy, for `evaluate`, `collect` and `save`."""
        return self.chosen.agent


def improve(
    data: Transitions,
    *,
    min_visits: int | Sequence[int] = MIN_VISITS,
    models: Mapping[str, Fit | None] | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Improvement:
    """Find a policy that improves on the logging policy, and differs only where there is evidence.

    A state-action pair seen fewer than `min_visits` times keeps its logged probability, and the
    state's remaining probability goes to the best other action. This is SPIBB, from Laroche,
    Trichelair and Tachet des Combes,
    [Safe Policy Improvement with Baseline Bootstrapping](https://arxiv.org/abs/1712.06924).
    With vector states, an action must also have been tried in nearby states. Values are estimated
    by cross-validation over episodes.

    Nothing changes if the state is not Markov, or if something outside it is seen to have driven
    the logged actions. An ambiguous log is refused if its readings give different answers.

    Args:
        data: a log with discrete actions, in the order in which it happened.
        min_visits: the thresholds to try.
        models: for each name, a function from steps to a fitted model in which to plan, such as
            `lambda steps: LowRankModel(4).fit(steps, MLELoss())`. By default, and for None, the
            plan is made from the steps themselves.
        seed: the random seed of the folds and of the features of vector states.
        progress: a function that is called with the folds done and their total.

    Examples:
        >>> from vemodels.environments import GridWorld, collect
        >>> from vemodels.planners import improve
        >>> result = improve(collect(GridWorld("..G", discount=0.9), 2000))
        >>> result.supports_change, result.chosen.low > result.logged_value
        (True, True)
    """
    check_log(data)
    given = min_visits if isinstance(min_visits, Iterable) else [min_visits]
    if not (thresholds := sorted({check_count("min_visits", least) for least in given})):
        raise InputError("min_visits needs at least one number, such as 20.")
    fits = models or {"log": None}
    if not isinstance(fits, Mapping) or not all(f is None or callable(f) for f in fits.values()):
        raise InputError("models must map each name to a function from steps to a fitted model.")
    fits = {name: fit and partial(_checked_fit, name, fit) for name, fit in fits.items()}
    search = partial(_search, thresholds, fits, seed, progress)
    found = under_every_reading(data, search, partial(_agree, data, seed))
    failed, markov = check_assumptions(data, any(c.disagrees for c in found.candidates), seed)
    (*tried, unchanged), chosen = found.candidates, found.chosen
    if failed:
        tried = [replace(each, gain_low=min(each.gain_low, 0.0)) for each in tried]
        chosen = unchanged
    candidates = (*tried, *[unchanged] * (chosen is unchanged))
    return replace(found, candidates=candidates, chosen=chosen, failed_checks=failed, markov=markov)


def _agree(data: Transitions, seed: int, one: Improvement, other: Improvement) -> bool:
    """Whether two readings of a log give about the same policy, with about the same gain."""
    if not (one.supports_change and other.supports_change):
        return one.supports_change == other.supports_change
    gains = [each.chosen.held_out_value - each.logged_value for each in (one, other)]
    ours, theirs = (action_probabilities(each.agent, data[:10_000], seed) for each in (one, other))
    is_same_policy = np.abs(ours - theirs).sum(1).mean() / 2 <= _SAME_POLICY
    margin = (gains[0] - one.chosen.gain_low) / 2
    return bool(is_same_policy and are_close(gains[0], gains[1], margin))


def _search(
    thresholds: list[int], fits: Mapping[str, Any], seed: int, progress: Progress, data: Transitions
) -> Improvement:
    """The best candidate, before any check. The last candidate is the one that changes nothing."""
    scorer = Scorer(method_for(data, seed), seed)
    method, logged, rng = scorer.method, scorer.logged_value, stream(seed, "folds")
    # With a threshold that no pair reaches, nothing changes.
    beyond, agent = max(method.most_visits, *thresholds) + 1, method.describe(method.unchanged)[0]
    unchanged = Candidate(next(iter(fits)), beyond, logged, None, None, 0.0, logged, 0.0, (), agent)
    if not scorer.has_intervals:
        return Improvement(logged, (unchanged,), unchanged)

    def plans(rows: np.ndarray) -> list[Any]:
        return [plan for fit in fits.values() for plan in method.plans(rows, fit, thresholds)]

    progress(0, method.folds + 1)
    fold = (rng.permutation(scorer.blocks[-1] + 1) % method.folds)[scorer.blocks]
    kept = plans(fold >= 0)
    # Each step is scored under the plan that was made without its fold.
    held_out = np.zeros((len(kept), 2, len(fold)))
    for each in range(method.folds):
        progress(each + 1, method.folds + 1)
        for whole, plan in zip(held_out, plans(fold != each), strict=True):
            np.copyto(whole, method.reweighting(plan), where=fold == each)
    in_sample = [scorer.score(method.reweighting(plan)).value for plan in kept]
    margin, estimates = scorer.estimates(list(map(Reweighting._make, held_out)), in_sample)
    unchanged = replace(unchanged, low=logged - margin, high=logged + margin)
    candidates = []
    for (model, least), plan, estimate, value in zip(
        product(fits, thresholds), kept, estimates, in_sample, strict=True
    ):
        agent, claim, changes = method.describe(plan)
        candidate = replace(unchanged, model=model, min_visits=least)
        if changes:
            own = replace(candidate, in_sample_value=value if claim is None else claim)
            candidate = replace(own, **estimate, changes=tuple(changes), agent=agent)
        candidates.append(candidate)
    # In a tie the last candidate wins, since it asks for the most evidence.
    best = max(candidates[::-1], key=lambda candidate: candidate.gain_low)
    if best.changes and best.gain_low <= _ROUNDING * abs(logged):
        best = unchanged
    untried = float(np.mean((method.supported.sum(1) < 2)[method.places]))
    return Improvement(logged, (*candidates, unchanged), best, untried)


def _checked_fit(name: str, fit: Fit, steps: Transitions) -> Any:
    kind, needed = ("NeuralModel", "step") if steps.spaces.vectors else ("LowRankModel", "expect")
    if not hasattr(model := fit(steps), needed):
        raise InputError(
            f"models[{name!r}] must return a fitted model, as {kind}(...).fit(steps, loss) does, "
            f"not {type(model).__name__}."
        )
    return model
