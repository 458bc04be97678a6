"""The settings of `learn`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from vemodels._support.progress import Progress
from vemodels.errors import check_chance
from vemodels.experiments.experiment import Outcome, count, option
from vemodels.experiments.stages import models, options, parts
from vemodels.experiments.stages.logs import LogFlags
from vemodels.experiments.stages.outputs import check_save, check_storable
from vemodels.experiments.stages.remembered_tasks import InRememberedTask
from vemodels.experiments.sweeps.grid import expand


@dataclass(frozen=True, kw_only=True)
class Learn(LogFlags, InRememberedTask):
    """Learn online. Start with random actions, and then repeat: act, refit the model from its last
    weights, and plan. With --out, each step is stored as it is taken, so the same command resumes.
    """

    usual_flags = "model steps loss data seeds save out"
    save_help = "A file to save the policy in. With several seeds or settings, the best is saved."
    makes_policy = saves_policy = True
    protocol: ClassVar[str] = "online"
    """This gives planners a smaller budget, since each continues from the previous round."""

    model: str | None = options.model(axis=True)
    loss: str | None = option(
        "mle",
        f"{parts.LOSS_HELP} The default is mle, or self-predictive for a latent model.",
        axis=True,
    )
    rank: int | Literal["full"] | None = count(
        "The model's rank, which is full by default, or the size of its latent state.",
        default="full",
        axis=True,
    )
    planner: str | None = option(
        None,
        "The planner, which uses only the model. The default is search, or vi for a tabular model.",
        axis=True,
    )
    steps: int | None = count(
        "The total number of real environment steps. The default is 5,000 for a neural model, "
        "50,000 for a tabular one, and otherwise 10,000."
    )
    data: str | None = option(
        None, "A log of this task to start from. Its steps do not count towards --steps."
    )
    rounds: int = count(
        "The number of rounds of acting and refitting. Each gives a point of the learning curve.",
        default=10,
    )
    episodes: int = count("The number of episodes that score the final policy.", default=100)
    exploration: float = option(
        0.05,
        "The probability, at each step, of starting to repeat a random action for a few steps.",
        check=check_chance,
    )
    curve_episodes: int = count(
        "The number of episodes that score each earlier point of the learning curve.",
        default=2,
        least=0,
    )

    basis: str | None = option(
        None,
        "The value functions that the VE loss matches. The default is networks, or improvement for "
        "a tabular model.",
    )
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

    @classmethod
    def check_saves(cls, options: Mapping[str, Any], path: Path, out: Path | None) -> None:
        check_save(path, options.get("data"), "log", out)
        cell: Any
        for cell in expand(cls, options):
            check_storable(cell.model)
            if recall := cell._remembered()[1]:
                recall.check_storable()

    def measure_resumably(self, progress: Progress, checkpoint: Path | None) -> Outcome:
        return self.with_its_memory(self._sibling("measuring").measure(self, progress, checkpoint))
