"""What `assess` finds, as numbers and in words. Nothing here loads JAX."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import Any, NamedTuple

from vemodels.markov.gains import Gain
from vemodels.markov.test import LITTLE

ERRORS = "value_error", "reward_error", "state_error"


def in_words(rows: Sequence[dict[str, Any]]) -> list[str]:
    """How far ahead the model can be trusted, and what its state has forgotten."""
    trusted = [row for row in rows if row["trusted"]]
    last = (trusted or rows[:1])[-1]
    ahead = f"{last['horizon']} step{'s' * (last['horizon'] > 1)} ahead"
    if not trusted:
        said = (
            "Do not trust this model: it never predicts values clearly better than a trivial one."
        )
    elif trusted[0] is not rows[0]:
        said = f"This model beats a trivial one only from {trusted[0]['horizon']} to {ahead}."
    else:
        said = f"This model can be trusted {'at least ' * (last is rows[-1])}{ahead}."
    sentences = [
        f"{said} Its value error {ahead} is {last['value_error']:.2g} standard deviations, and the "
        f"trivial model's is {last['trivial_value_error']:.2g}."
    ]
    if last["history_gain"] is None:
        return [*sentences, "These steps have no history, so what the state forgets is not known."]
    shares = (
        f"{max(last['history_gain'], 0):.0%} of the variance of the next state, and "
        f"{max(last['reward_gain'], 0):.0%} of the reward's"
    )
    forgets = "has forgotten something" if has_forgotten(last) else "is not shown to forget much"
    return [*sentences, f"Its state {forgets}: what it leaves out explains {shares}."]


def has_forgotten(row: Any) -> bool:
    return bool(row["history_gain_low"] > LITTLE or row["reward_gain_low"] > LITTLE)


class Error(NamedTuple):
    """A root-mean-square error with its 95% interval, beside that of a trivial model.

    The trivial model knows neither the actions nor the dynamics. It predicts a value or a
    coordinate by linear regression on its present one, and a reward by the mean.
    """

    error: float
    low: float
    high: float
    trivial: float
    is_better: bool  # Whether the model beats the trivial one, by a paired 95% interval.
    unit: float  # One unit of the error in the task's units, as a mean over what was measured.

    def __str__(self) -> str:
        return "{:.3g} ({:.3g} to {:.3g})".format(*self)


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
