"""A task as a POMDP, and the two returns between which its scores are normalised."""

import warnings
from typing import NamedTuple

import numpy as np

from vemodels._support.seeds import stream
from vemodels.bases import kmeans_basis
from vemodels.errors import InputError, VemodelsWarning
from vemodels.experiments.sweeps.sharing import shared, task
from vemodels.planners.tabular.point_based import belief_bounds
from vemodels.tabular.pomdp import POMDP
from vemodels.tabular.pomdp import show_rewards as with_rewards_shown


class ReturnScale(NamedTuple):
    """The returns that score 0 and 1."""

    random: float
    """The mean over memoryless Dirichlet(1) policies."""
    optimal: float
    """The best return that point-based value iteration finds: a lower bound on the optimum."""
    upper: float
    """An upper bound on the optimum."""

    def columns(self, value: float) -> dict[str, float | None]:
        """A return's score, and the scale that it is on."""
        return {
            "normalized": self.normalize(value),
            "optimal_value": self.optimal,
            "belief_upper": self.upper,
            "random_value": self.random,
        }

    def normalize(self, value: float) -> float | None:
        """None where every policy earns the same."""
        span = self.optimal - self.random
        if span <= 1e-9 * abs(self.optimal):
            return None
        score = (value - self.random) / span
        if score <= 1 + 1e-6:  # The planner's own tolerance.
            return min(score, 1.0)
        warnings.warn(
            f"A score is above 1 because 1 is only a lower bound on the best return, which lies "
            f"between {self.optimal:.6g} and {self.upper:.6g}.",
            VemodelsWarning,
            stacklevel=2,
        )
        return score


@shared(8)
def pomdp_of(
    name: str, discount: float | None, show_rewards: bool, clusters: int | None = None
) -> POMDP:
    """The task's POMDP. A fully observed task shows its state, or else its k-means cluster."""
    env = task(name, discount)
    if env.mdp is None:
        raise InputError(
            f"{name} has no exact table of its dynamics, which is needed. Give a tabular task such "
            "as t-maze, or a .POMDP file."
        )
    if clusters is None:
        pomdp = env.pomdp or POMDP.from_mdp(env.mdp)
    elif env.coordinates is None:
        raise InputError(f"{name} has no coordinates to cluster. Leave --clusters out.")
    else:
        # One clustering for all seeds, so that they repeat one task.
        pomdp = POMDP.from_mdp(env.mdp, kmeans_basis(env.coordinates, clusters, seed=0).argmax(1))
    return with_rewards_shown(pomdp) if show_rewards else pomdp


@shared(32)
def scale_of(pomdp: POMDP) -> ReturnScale:
    """The scale is the same for every seed, so that scores differ only by what was learned."""
    return ReturnScale(_random_return(pomdp), *belief_bounds(pomdp))


def _random_return(pomdp: POMDP) -> float:
    # A large task costs more for each policy, and averages over more observations within it.
    shape = 1000 if pomdp.num_states <= 100 else 100, pomdp.num_observations
    returns = []
    for policy in stream(0, "random return").dirichlet(np.ones(pomdp.num_actions), shape):
        by_state = pomdp.emissions @ policy
        steps = np.einsum("sa,ast->st", by_state, pomdp.transitions)
        rewards = np.einsum("sa,as->s", by_state, pomdp.expected_rewards)
        values = np.linalg.solve(np.eye(len(steps)) - pomdp.discount * steps, rewards)
        returns.append(pomdp.start @ values)
    return float(np.mean(returns))
