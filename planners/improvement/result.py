"""What `improve` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vemodels.interfaces import Policy
from vemodels.markov.testing import MarkovTest
from vemodels.planners.improvement.method import Change


@dataclass(frozen=True, eq=False)
class Candidate:
    """One policy that was tried. Values are discounted returns from the log's start states.

    Attributes:
        model: the name of the model in which it was planned.
        min_visits: the number of visits that a state-action pair needed to be trusted.
        held_out_value: its value, estimated on episodes that were not used for planning.
        low: the lower end of a 95% interval for that value, or None for a log of a few rows.
        high: the upper end of that interval.
        gain_low: the lower end of a 95% interval for its gain over the logging policy, and at
            most 0 if a check failed.
        in_sample_value: its value according to the model in which it was planned.
        fell_back: the fraction of its steps whose action lacks support in the log.
        changes: the states in which it departs from the logging policy.
        agent: the policy, planned on the whole log.
        weighted_value: a second estimate, from the logged propensities if there are any.
        disagrees: whether the two estimates differ significantly. The interval then spans both.
    """

    model: str
    min_visits: int
    held_out_value: float
    low: float | None
    high: float | None
    gain_low: float
    in_sample_value: float
    fell_back: float
    changes: tuple[Change, ...] = field(repr=False)
    agent: Policy = field(repr=False)
    weighted_value: float | None = None
    disagrees: bool = False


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
