"""The rows of an assessment, in words. Nothing here loads JAX."""

from collections.abc import Sequence
from typing import Any

from vemodels.markov.testing import LITTLE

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
