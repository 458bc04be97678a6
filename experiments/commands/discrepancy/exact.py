"""The closed form of `discrepancy`: a policy, four discrepancies, and each observation's part."""

import json
import re
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from vemodels._support import arrays, registry
from vemodels.errors import InputError, unknown
from vemodels.experiments.commands.discrepancy.settings import Discrepancy
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.stages.pomdps import pomdp_of
from vemodels.gvd.closed_loop import ClosedLoop, draw_discounts, random_policy
from vemodels.gvd.settings import Norm
from vemodels.tabular.pomdp import POMDP

_ROUNDING = 1e-11  # As a share of the largest value that the cumulant can have.


def check(cell: Discrepancy) -> None:
    _norm(cell)
    _discounts(cell, _closed_loop(cell).pomdp)


def measure(cell: Discrepancy) -> Outcome:
    loop, norm = _closed_loop(cell), _norm(cell)
    pomdp, varied = loop.pomdp, _discounts(cell, loop.pomdp)
    largest = {"reward": np.abs(pomdp.expected_rewards).max(), "one-hot": 1.0}

    def terms(cumulants: str, discounts: Any) -> np.ndarray:
        squares = loop.contributions(cumulants, discounts, norm=norm)
        noise = _ROUNDING * largest[cumulants] / (1 - np.max(discounts))
        # Rounding error would be shared out among the observations as if it meant something.
        return squares * (squares.sum() > noise**2)

    parts = {
        "ld": terms("reward", pomdp.discount),
        "sr_gvd": terms("one-hot", pomdp.discount),
        "gvd": terms("one-hot", varied),
        "reward_gvd": terms("reward", varied),
    }
    return Outcome(
        {name: np.sqrt(squares.sum()) for name, squares in parts.items()},
        {"observations": pomdp.observation_names, "squares": parts},
    )


def _closed_loop(cell: Discrepancy) -> ClosedLoop:
    pomdp = pomdp_of(cell.env, cell.discount, cell.show_rewards)
    return ClosedLoop(pomdp, _policy(cell, pomdp), occupancy_discount=cell.occupancy_discount)


def _norm(cell: Discrepancy) -> Norm:
    lambdas: Any = cell.lambdas  # Norm checks that there are two.
    return Norm(lambdas=lambdas, weighting=cell.weighting, action_values=cell.action_values)


def _discounts(cell: Discrepancy, pomdp: POMDP) -> np.ndarray:
    if cell.discounts is None:
        return draw_discounts(pomdp, seed=cell.seed)
    if len(cell.discounts) not in (1, pomdp.num_observations):
        raise InputError(
            f"discounts has {len(cell.discounts)} numbers, but {cell.env} has "
            f"{pomdp.num_observations} observations. Give one for each, or one for all."
        )
    if not all(0 <= discount < 1 for discount in cell.discounts):
        raise InputError(f"discounts must each be in [0, 1), not {list(cell.discounts)}.")
    return np.ones(pomdp.num_observations) * cell.discounts


def _policy(cell: Discrepancy, pomdp: POMDP) -> np.ndarray:
    shape = pomdp.num_observations, pomdp.num_actions
    if registry.is_users(cell.policy):
        return arrays.distributions("policy", registry.load(cell.policy), shape)
    if cell.policy.lower() == "random":
        return random_policy(pomdp, seed=cell.seed)
    if cell.policy.lower() == "uniform":
        return np.full(shape, 1 / pomdp.num_actions)
    path = Path(cell.policy)
    if not (path.suffix and path.is_file()):
        raise unknown("policy", cell.policy, ["random", "uniform"], also="an existing file")
    if is_zipfile(path):
        raise InputError(
            f"{cell.env} has a table, so --policy takes action probabilities, not a saved policy. "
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
