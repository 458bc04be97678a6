"""A Markov test as columns, and in words."""

from collections.abc import Callable, Mapping
from typing import Any

from vemodels.markov.gains import Gain
from vemodels.markov.test import LITTLE, MarkovTest

OUTCOMES = {
    "history_gain": "next observation",
    "reward_gain": "reward",
    "termination_gain": "termination",
}
_PLACES_NAMED = 4


def columns_of(test: MarkovTest) -> dict[str, Any]:
    found = {name: getattr(test, name) for name in ("transitions", "episodes", "p_value")}
    for name in OUTCOMES:
        names = name, f"{name}_low", f"{name}_high"
        found |= dict(zip(names, getattr(test, name) or [None] * 3, strict=True))
    return found | {name: getattr(test, name) for name in ("reach", "compared", "size", "verdict")}


def details_of(test: MarkovTest, name: Callable[[str], str] = str) -> dict[str, Any]:
    """`name` turns a place, which is an observation or a coordinate, into its display name."""
    places = [[name(place), *shares] for place, shares in test.places.items()]
    return {"places": places, "by_depth": list(test.by_depth.items())}


def restored(row: Mapping[str, Any], details: Mapping[str, Any]) -> MarkovTest:
    """Rebuild a test from the results of `columns_of` and `details_of`."""
    found = {name: row[name] for name in ("p_value", "transitions", "episodes", "compared", "size")}
    for name in OUTCOMES:
        gain = Gain(row[name], row[f"{name}_low"], row[f"{name}_high"])
        found[name] = None if gain.share is None else gain
    places = {place: tuple(shares) for place, *shares in details["places"]}
    return MarkovTest(**found, places=places, by_depth=dict(details["by_depth"]))


def line_of(memory: str, test: MarkovTest) -> dict[str, Any]:
    p_value = {} if test.p_value is None else {"p_value": test.p_value}
    gains = {"history_gain": test.history_gain, "reward_gain": test.reward_gain}
    return {"memory": memory, **p_value, **gains, "finding": test.verdict}


def in_words(test: MarkovTest) -> str:
    """Say what the test found, and how much data it had."""
    data = f"{test.transitions:,} transitions in {test.episodes:,} episode"
    data += "s" * (test.episodes != 1)
    if test.compared < test.transitions:
        data += f", of which {test.compared:,} {'were compared' if test.p_value else 'were used'}"
    p = "" if test.p_value is None else f" (p = {test.p_value:.2g})"
    if test.verdict == "history matters":
        return f"Not Markov{p}: history matters. The test had {data}."
    if test.verdict == "too little data":
        return f"Too little data to tell{p}: {data}. Log more steps, or try a smaller memory."
    if test.has_failed:
        return (
            f"Not Markov{p}, but nearly so: under the policy that collected the data, history "
            f"explains less than {LITTLE:.0%} of each outcome's variance. The test had {data}."
        )
    found = f"No effect of history was found{p}" if p else "History explains little"
    return f"{found} in {data}. That is no proof: more data or another policy may find more."


def where(test: MarkovTest) -> list[str]:
    """Which outcomes history explains, at which observations, and from how far back."""
    if not test.has_failed:
        return []
    lines = []
    for number, (name, outcome) in enumerate(OUTCOMES.items()):
        gain = getattr(test, name)
        if gain is None or gain.low <= 0:
            continue
        shares = {place: each[number] for place, each in test.places.items() if number < len(each)}
        largest = sorted(shares, key=shares.__getitem__, reverse=True)[:_PLACES_NAMED]
        named = ", ".join(
            f"{place if place.isprintable() else repr(place)} ({shares[place]:.1%})"
            for place in largest
            if shares[place] > 0.05 * gain.share
        )
        at = f", most of all in {named}" if test.p_value is None else f", on seeing {named}"
        lines.append(
            f"History explains {gain.share:.1%} of the {outcome}'s variance{at * bool(named)}."
        )
    if test.reach:
        steps = "step gives" if test.reach == 1 else f"{test.reach} steps give"
        lines.append(f"The last {steps} at least 90% of that.")
    elif test.by_depth:
        lines.append(f"Some of that comes from more than {max(test.by_depth)} steps back.")
    return lines or ["The effect is too small or too rare to trace to particular observations."]
