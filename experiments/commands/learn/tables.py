"""A table as the online loop's model and planner. Its basis is built anew from each round's log."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vemodels._support.progress import silent
from vemodels.data.transitions import Transitions
from vemodels.environments.task import Task
from vemodels.errors import InputError
from vemodels.experiments.commands.learn.settings import Learn
from vemodels.experiments.stages import parts
from vemodels.experiments.stages.shared_fits import Basis, SharedFits
from vemodels.interfaces import Policy
from vemodels.policies import TablePolicy


def resolve(cell: Learn, task: Task) -> Learn:
    if task.spaces.bounds:
        raise InputError("A tabular model cannot take continuous actions. Give --model latent.")
    cell = cell.without("model_width", "members", "batch_size").with_defaults(
        steps=50_000, basis="improvement", loss="mle", rank="full"
    )
    cell = parts.settle(parts.settle(cell, "loss", "tabular"), "basis", "tabular")
    cell = parts.settle(cell.with_defaults(planner="vi"), "planner", "tabular")
    chosen = (parts.choose(kind, cell, "tabular") for kind in ("basis", "planner"))
    return parts.without_unused_flags(cell, *chosen)


@dataclass(frozen=True)
class TabularLearner:
    cell: Learn
    coordinates: np.ndarray | None

    def fit(self, data: Transitions, loss: None, *, seed: int, start: Any) -> Any:
        fits = SharedFits(data, seed, coordinates=self.coordinates)
        return fits.fit(self.cell, self.cell.rank, silent, start=start)

    def plan(self, model: Any, *, data: Transitions, seed: int) -> Policy:
        fits = SharedFits(data, seed, coordinates=self.coordinates)
        planner = parts.choose("planner", self.cell, "tabular")
        return TablePolicy.of(fits.plan(model, planner, Basis.of(self.cell)), data.num_actions)
