"""The settings of `learn`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from vemodels._support.progress import Progress
from vemodels.errors import check_chance, check_count
from vemodels.experiments.experiment import Outcome, at_least_zero, option
from vemodels.experiments.stages import models, options, parts
from vemodels.experiments.stages.logs import LogFlags
from vemodels.experiments.stages.remembered_tasks import InRememberedTask


@dataclass(frozen=True, kw_only=True)
class Learn(LogFlags, InRememberedTask):
    """Learn online: act, add the steps to the data, refit the model from its last weights, and plan
    again. It begins with random actions. With --out, every step is stored as it is taken, and the
    same command continues from there."""

    usual_flags = "model steps loss data seeds save out"
    save_help = "A file for the policy. Of several seeds or settings, the best is saved."
    makes_policy = saves_policy = True
    protocol: ClassVar[str] = "online"
    """A planner takes a smaller budget from this, since it goes on from the round before."""

    model: str | None = options.model(axis=True)
    loss: str | None = option(
        "mle", parts.LOSS_HELP + " By default mle, and self-predictive for latent.", axis=True
    )
    rank: int | Literal["full"] | None = option(
        "full",
        "The model's rank, by default full, or the size of a latent state.",
        check=check_count,
        axis=True,
    )
    planner: str | None = option(
        None, "By default search, and vi for a table. It plans in the model alone.", axis=True
    )
    steps: int | None = option(
        None,
        "Real steps in all. By default 5,000 for neural, 50,000 for a table, and otherwise 10,000.",
        check=check_count,
    )
    data: str | None = option(None, "A log of this task to begin with. Its steps are not counted.")
    rounds: int = option(
        10,
        "Equal shares of the steps. Each ends with a refit and a point of the curve.",
        check=check_count,
    )
    episodes: int = option(100, "Fresh episodes that score the final policy.", check=check_count)
    exploration: float = option(
        0.05, "The chance at each step of a random action, held a while.", check=check_chance
    )
    curve_episodes: int = option(
        2, "Fresh episodes that score each earlier round, for the curve.", check=at_least_zero
    )

    basis: str | None = option(None, "For the loss ve. By default networks, or improvement.")
    basis_size: int | None = options.basis_size()
    max_steps: int | None = options.max_steps()
    batch_size: int | None = options.batch_size()
    learning_rate: float | None = options.learning_rate()
    model_width: int | None = options.model_width()
    members: int | None = options.members()
    hold: int | None = options.hold()
    wariness: float | None = options.wariness()
    seed: int = options.seed()

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**models.own_defaults(given["axes"]), "seeds": 3}

    def measure(self, progress: Progress) -> Outcome:
        return self.measure_resumably(progress, None)

    def measure_resumably(self, progress: Progress, checkpoint: Path | None) -> Outcome:
        return self.with_its_memory(self._beside("measuring").measure(self, progress, checkpoint))
