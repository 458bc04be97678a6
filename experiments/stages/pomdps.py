"""A task as a POMDP: the scale of its returns, its discrepancies, and policies for it."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import is_zipfile

import numpy as np

from vemodels import gvd
from vemodels._support import arrays, registry
from vemodels._support.seeds import stream
from vemodels.bases import kmeans_basis
from vemodels.errors import InputError, unknown, warn
from vemodels.experiments.stages import tasks
from vemodels.experiments.sweeps.cell import shared
from vemodels.planners.tabular.point_based import belief_bounds
from vemodels.tabular.pomdp import POMDP
from vemodels.tabular.pomdp import show_rewards as with_rewards_shown


class ReturnScale(NamedTuple):
    """The returns that score 0 and 1: the mean over memoryless Dirichlet(1) policies, and the best
    that point-based value iteration finds. The optimum lies between that and `upper`."""

    random: float
    optimal: float
    upper: float

    def columns(self, value: float) -> dict[str, float | None]:
        """A return's score, which is None if every policy earns the same, and its scale."""
        span = self.optimal - self.random
        score = None if span <= 1e-9 * abs(self.optimal) else (value - self.random) / span
        if score is not None and score > 1 + 1e-6:  # The planner's own tolerance.
            warn(
                f"A score is above 1 because 1 is only a lower bound on the best return, which "
                f"lies between {self.optimal:.6g} and {self.upper:.6g}."
            )
        elif score is not None:
            score = min(score, 1.0)
        bounds = {"optimal_value": self.optimal, "belief_upper": self.upper}
        return {"normalized": score, **bounds, "random_value": self.random}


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
    # A large task costs more for each policy, and averages over more observations within it.
    shape = 1000 if pomdp.num_states <= 100 else 100, pomdp.num_observations
    returns = []
    for policy in stream(0, "random return").dirichlet(np.ones(pomdp.num_actions), shape):
        by_state = pomdp.emissions @ policy
        steps = np.einsum("sa,ast->st", by_state, pomdp.transitions)
        rewards = np.einsum("sa,as->s", by_state, pomdp.expected_rewards)
        values = np.linalg.solve(np.eye(len(steps)) - pomdp.discount * steps, rewards)
        returns.append(pomdp.start @ values)
    return ReturnScale(float(np.mean(returns)), *belief_bounds(pomdp))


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
