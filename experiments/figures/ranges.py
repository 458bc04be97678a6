"""The lowest and highest return that is possible in a task. No band is drawn beyond them.

Clipping an interval to the possible values does not change its coverage. The task is opened from
its name in the rows, unless that would run the user's code.
"""

import warnings
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Literal

import gymnasium
import numpy as np
import pandas as pd

from vemodels._support import registry
from vemodels.environments import catalog
from vemodels.environments.task import Task
from vemodels.environments.wrappers.distractors import KEYS
from vemodels.errors import InputError
from vemodels.experiments.stages import tasks
from vemodels.experiments.sweeps.cell import shared
from vemodels.tabular import bellman
from vemodels.tabular.mdp import MDP

Range = tuple[float, float]
UNBOUNDED: Range = (-inf, inf)

Score = Literal["mean value", "start value", "return", "discounted return"]
"""The first two are exact and have no time limit. The others are those of an episode."""

# For tasks with no table: the range of one step's reward, or else of an episode's return.
_REWARDS = {
    "cart-pole": (0, 1),
    "gym:cartpole-v0": (0, 1),
    "gym:cartpole-v1": (0, 1),
    "gym:invertedpendulum-v5": (0, 1),
    "gym:acrobot-v1": (-1, 0),
    "gym:mountaincar-v0": (-1, 0),
    "gym:pendulum-v1": (-16.2736044, 0),
}
_RETURNS = dict.fromkeys(("small-maze", "medium-maze", "large-maze"), (0, 1))
_RETURNS |= {"gym:blackjack-v1": (-1, 1), "catch": (0, 1)}  # Only pixel Catch has no table.
_KEEP_THE_REWARDS = {*KEYS, "max_episode_steps", "pixels", "background"}
_SCORE_LABELS = {"return": "episode return", "start value": "value from the start"}
_MOST_BYTES = _MOST_PAIRS = 100_000


def possible(rows: pd.DataFrame, score: Score, steps: int | None = None) -> Range:
    """The range of `score` for rows of one task. `steps` overrides the task's time limit."""
    if _has(rows, "max_episode_steps"):
        return UNBOUNDED
    low, high = _range(_task(rows), score, steps)
    if score.endswith("value"):
        exact = rows["start_value" if score == "start value" and "start_value" in rows else "value"]
        rounding = 1e-6 * exact.abs().max()
        if exact.min() < low - rounding or exact.max() > high + rounding:
            low, high = UNBOUNDED  # Its file has been edited since.
    if score == "start value" and "belief_upper" in rows:
        high = min(high, rows["belief_upper"].max())
    if score == "mean value" and (rows["planner"] == "vi").all():
        high = np.fmin(high, rows["true_model_value"].astype(float).max())
    return low, high


def step_limit(rows: pd.DataFrame) -> int | None:
    return named[1].step_limit if (named := _task(rows)) else None


def scale_of(rows: pd.DataFrame, column: str = "value") -> tuple[str, Range]:
    """What a column of `run` measures, which depends on the task, and the range that it lies in."""
    score: Score
    if column not in ("value", "start_value", "discounted_value"):
        return column.replace("_", " "), UNBOUNDED
    if _has_vectors(rows):
        score = "return" if column == "value" else "discounted return"
    elif _has(rows, "true_model_value"):
        score = "mean value" if column == "value" else "start value"
    else:
        score = "discounted return"
    return _SCORE_LABELS.get(score, score), possible(rows, score)


def with_random_policy(rows: pd.DataFrame) -> pd.DataFrame:
    """Add the value of random actions to rows of version 0.1, which did not store it."""
    if "uniform_value" in rows or _has_vectors(rows):
        return rows
    named = None if _file(rows["env"].iloc[0]) else _task(rows)
    if not (named and (mdp := _table(named[1]))):
        return rows.assign(uniform_value=None)
    return rows.assign(uniform_value=mdp.evaluate(bellman.uniform_policy(mdp.allowed)).mean())


def _has_vectors(rows: pd.DataFrame) -> bool:
    """Rows from before version 0.3 name no model."""
    return _has(rows, "model") or _has(rows, "model_width")


def _has(rows: pd.DataFrame, column: str) -> bool:
    return column in rows and rows[column].notna().any()


def _task(rows: pd.DataFrame) -> tuple[str, Task] | None:
    if "discount" not in rows or len(rows[["env", "discount"]].drop_duplicates()) != 1:
        return None
    name = str(rows["env"].iloc[0])
    plain = registry.without_keywords(name)[0].lower()
    with suppress(InputError, OSError), warnings.catch_warnings(action="ignore"):
        if file := _file(name):
            is_safe = file.stat().st_size <= _MOST_BYTES
        else:
            is_safe = plain in catalog.TASKS or plain in _gymnasiums_own()
        if is_safe and not registry.is_users(name):
            return name, tasks.named(name, float(rows["discount"].iloc[0]))
    return None


def _gymnasiums_own() -> list[str]:
    homes = {name.lower(): str(spec.entry_point) for name, spec in gymnasium.registry.items()}
    ours = "gymnasium.", "vemodels."
    return [f"gym:{name}" for name, home in homes.items() if home.startswith(ours)]


def _file(name: str) -> Path | None:
    path = Path(registry.path_and_keywords(name)[0])
    return path if path.suffix.lower() in (".map", ".mdp", ".pomdp") else None


def _table(task: Task) -> MDP | None:
    return task.mdp if task.mdp and task.mdp.rewards.size <= _MOST_PAIRS else None


@shared(32)
def _range(named: tuple[str, Task] | None, score: Score, steps: int | None) -> Range:
    if named is None:
        return UNBOUNDED
    name, task = named
    steps, discount = steps or task.step_limit, 1.0 if score == "return" else task.discount
    if mdp := _table(task):
        opposite = mdp.with_rewards(-mdp.rewards)
        return -_best(opposite, score, steps, discount), _best(mdp, score, steps, discount)
    plain, keys = registry.without_keywords(name.lower())
    if not keys.keys() <= _KEEP_THE_REWARDS:
        return UNBOUNDED
    if plain in _REWARDS:
        length = steps if discount == 1 else (1 - discount**steps) / (1 - discount)
        return length * _REWARDS[plain][0], length * _REWARDS[plain][1]
    return _RETURNS.get(plain, UNBOUNDED)


def _best(mdp: MDP, score: Score, steps: int, discount: float) -> float:
    if score.endswith("value"):
        values = bellman.solve(mdp)[1]
    else:
        values = np.zeros(mdp.num_states)
        for _ in range(steps):
            backup = mdp.rewards + discount * mdp.continuation * mdp.expect(values)
            values = bellman.best_values(np.where(mdp.allowed, backup, -inf))
    return float(values.mean() if score == "mean value" else mdp.start @ values)
