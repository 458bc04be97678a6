"""Scoring a policy, for every command that reports what one earns."""

import warnings
from typing import Any

from vemodels._support.progress import Progress
from vemodels.environments.evaluation import Evaluation, evaluate
from vemodels.environments.task import Task
from vemodels.errors import VemodelsWarning


def score(
    task: Task, policy: Any, episodes: int = 100, *, seed: int, progress: Progress
) -> Evaluation:
    """As `evaluate`, with a note if a time limit left out a part of the discounted return."""
    played = evaluate(task, policy, episodes, seed=seed, progress=progress)
    if played.is_cut:
        message = (
            f"A time limit cut episodes after {played.cut_after:,} steps, so their return and "
            "discounted value stop there too. A model's own values ignore this limit."
        )
        warnings.warn(message, VemodelsWarning, stacklevel=1)
    return played
