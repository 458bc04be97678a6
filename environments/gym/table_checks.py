"""Checking an environment's table `P` against what its `step` does."""

from collections import defaultdict
from math import isclose
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc

from vemodels.environments.gym.stepping import HostStepper
from vemodels.tabular import bellman
from vemodels.tabular.mdp import MDP

_ROUNDS, _ROUND_STEPS = 40, 500
_FALSE_ALARM = 1e-10  # The probability of wrongly rejecting each outcome.
_MOST_DEVIATIONS = 6.5  # The standard errors that give that probability for a normal mean.

_Outcome = tuple[int, int | None]
"""A state-action pair, and the next state or None for termination."""


class Outcomes(NamedTuple):
    """The entries of `P`, each [N]. A pair is a·S + s."""

    pairs: np.ndarray
    probs: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray


def is_unlikely(counts: Any, trials: Any, probs: Any) -> np.ndarray:
    """Whether each count lies far out in a tail of its binomial distribution."""
    counts, probs = np.asarray(counts, int), np.clip(probs, 0, 1)
    tails = bdtr(counts, trials, probs), bdtrc(counts - 1, trials, probs)
    return np.minimum(*tails) < _FALSE_ALARM


def disagreement(env: Any, mdp: MDP, outcomes: Outcomes) -> str | None:
    """How 20,000 steps contradict the table, if they do."""
    listed: dict[_Outcome, list[tuple[float, float]]] = defaultdict(list)
    for pair, prob, following, reward, ends in zip(*(c.tolist() for c in outcomes), strict=True):
        if prob:
            listed[pair, None if ends else following].append((prob, reward))
    visits, paid = _walk(env, mdp)

    def where(pair: int) -> str:
        return "action {} in state {}".format(*divmod(pair, mdp.num_states))

    for pair, after in paid.keys() - listed.keys():
        return f"{where(pair)} " + ("terminated" if after is None else f"led to state {after}")
    unlisted = {
        outcome: {
            r for r in set(seen) if not any(isclose(r, e[1], rel_tol=1e-6) for e in listed[outcome])
        }
        for outcome, seen in paid.items()
    }
    # `P` may give the mean of a noisy reward.
    noise = max((np.std(paid[o]) for o, rewards in unlisted.items() if len(rewards) > 1), default=0)
    for (pair, after), entries in listed.items():
        (probs, rewards), seen = np.transpose(entries), paid.get((pair, after), [])
        if visits.flat[pair] and is_unlikely(len(seen), visits.flat[pair], probs.sum()):
            return f"{where(pair)} has other probabilities"
        if unlisted.get((pair, after)):
            error = np.mean(seen) - np.average(rewards, weights=probs)
            if abs(error) > _MOST_DEVIATIONS * noise / len(seen) ** 0.5:
                return f"{where(pair)} paid {max(unlisted[pair, after]):g}, not {rewards.max():g}"
    return None


def _walk(env: Any, mdp: MDP) -> tuple[np.ndarray, dict[_Outcome, list[float]]]:
    """The visits [A, S], and each outcome's rewards.

    A random walk seldom reaches a goal, so this one heads for the pairs that it has tried least.
    """
    stepper, rng = HostStepper(env), np.random.default_rng(0)
    stepper.reset(0)
    visits, paid = np.zeros(mdp.allowed.shape, int), defaultdict(list)
    for _ in range(_ROUNDS):
        curious = mdp.with_discount(0.98).with_rewards((1.0 + visits) ** -2)
        policy = bellman.solve(curious, tolerance=1e-3, max_sweeps=128)[0]
        for explores in rng.random(_ROUND_STEPS) < 0.2:
            state = stepper.observation
            if policy[state] == bellman.NO_ACTION:
                stepper.reset()
                continue
            action = (
                rng.choice(np.flatnonzero(mdp.allowed[:, state])) if explores else policy[state]
            )
            *_, reward, following, ended, _ = stepper.step(action)
            visits[action, state] += 1
            paid[int(action) * mdp.num_states + state, None if ended else following].append(reward)
    return visits, paid
