"""What `improve` returns."""

from dataclasses import dataclass, field

from vemodels.interfaces import Policy
from vemodels.planners.improvement.method import Change


@dataclass(frozen=True, eq=False)
class Candidate:
    """One policy that was tried. Values are discounted returns from the log's own starts.

    Attributes:
        model: the name of the model in which it was planned.
        min_visits: the evidence that it asked of a pair.
        held_out_value: what episodes that took no part in planning say that it is worth.
        low: the lower end of a 95% interval for that, or None for a log of a few rows.
        high: the upper end.
        gain_low: the lower end of a 95% interval for its gain on the logging policy.
        in_sample_value: what its own model claims.
        fell_back: the share of its steps whose action lacks support in the log.
        changes: the states in which it departs from the logging policy.
        agent: the policy, planned on the whole log.
        weighted_value: a second estimate, from the logged propensities if there are any.
        disagrees: whether the two differ by more than chance. The interval then spans both, and
            `gain_low` is that of the weighted one.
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
    """What a log says of its own policy, and of some that might be better.

    Attributes:
        logged_value: the logging policy's discounted return from the log's own starts.
        candidates: one for each model and `min_visits`, with its `held_out_value`, the interval
            from `low` to `high`, its `in_sample_value`, its `changes` and its `agent`.
        chosen: the candidate whose gain has the highest lower end, if that is above 0. Otherwise
            it is the logging policy, as a candidate that changes nothing.
        unexplored_share: the share of the log's steps at which it had tried only one action in
            similar states, so that no change could be judged.
    """

    logged_value: float
    candidates: tuple[Candidate, ...]
    chosen: Candidate
    unexplored_share: float = 0.0

    @property
    def supports_change(self) -> bool:
        """Whether held-out episodes show that the chosen policy beats the logging one."""
        return bool(self.chosen.changes)

    @property
    def agent(self) -> Policy:
        """The chosen policy, for `evaluate`, `collect` and `save`."""
        return self.chosen.agent
