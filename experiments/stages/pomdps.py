"""A task as a POMDP: the scale of its returns, its discrepancies, and policies for it."""

import json
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import is_zipfile

import numpy as np

from vemodels import gvd
from vemodels._support import arrays, registry
from vemodels._support.seeds import stream
from vemodels.bases import kmeans_basis
from vemodels.errors import InputError, VemodelsWarning, unknown
from vemodels.experiments.stages import tasks
from vemodels.experiments.sweeps.cell import shared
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
    env = tasks.named(name, discount)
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


def discrepancies_at_gamma(task: Any, model: Any, **agent: Any) -> dict[str, float]:
    return {
        column: gvd.model_discrepancy(task, model, cumulants=cumulants, **agent).total
        for column, cumulants in (("reward_discrepancy", "reward"), ("sr_discrepancy", "one-hot"))
    }


def policy_table(name: str, env: str, pomdp: POMDP, seed: int) -> np.ndarray:
    """The action probabilities [O, A] that `--policy` names, in the task `env`."""
    shape = pomdp.num_observations, pomdp.num_actions
    if registry.is_users(name):
        return arrays.distributions("policy", registry.load(name), shape)
    if name.lower() == "random":
        return gvd.random_policy(pomdp, seed=seed)
    if name.lower() == "uniform":
        return np.full(shape, 1 / pomdp.num_actions)
    path = Path(name)
    if not (path.suffix and path.is_file()):
        raise unknown("policy", name, ["random", "uniform"], also="an existing file")
    if is_zipfile(path):
        raise InputError(
            f"{env} has a table, so --policy takes action probabilities, not a saved policy. "
            "To test that policy's steps, give `discrepancy` a log of collect(env, policy=...)."
        )
    try:
        return arrays.distributions("policy", _read_table(path), shape)
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path}: {str(error).rstrip('.')}. It needs {shape[0]} rows, one for each "
            f"observation, of {shape[1]} action probabilities, and no header."
        ) from error


def _read_table(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return np.lib.format.read_array(file)
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix.lower() == ".json":
        return json.loads(text)
    # Beside semicolons or tabs, a comma is a decimal mark.
    text = text.replace(",", ".") if re.search(r"[\d\"][;\t]", text) else text
    rows = (re.findall(r'[^\s,;|"]+', line.partition("#")[0]) for line in text.splitlines())
    return [[float(word) for word in row] for row in rows if row]
