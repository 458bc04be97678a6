"""The settings of `ppo`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from vemodels._support.progress import Progress
from vemodels.errors import check_count
from vemodels.experiments.experiment import Experiment, Outcome, option
from vemodels.experiments.stages import options
from vemodels.planners.ppo.settings import FeatureType, MethodName


@dataclass(frozen=True, kw_only=True)
class PPO(Experiment):
    """Train an agent by PPO, with or without a memory and a discrepancy loss, and give its mean
    episode return at the end, discounted and not. A setting that is not given follows the task."""

    usual_flags = "method steps hide seeds out keep"
    makes_policy = True

    protocol: Literal["fast", "paper"] = options.protocol()
    hide: tuple[int, ...] | None = options.hide()
    max_steps: int | None = option(
        None, "Episodes are truncated after this many; 200 in a tabular task.", check=check_count
    )
    method: MethodName = option("gvd", "By default memoryless, rnn and gvd.", axis=True)

    steps: int | None = option(None, "Environment steps, pre-training included.")
    continue_from: tuple[int, ...] | None = option(
        None,
        "Go on from the finished run of this many steps in --out. If that one went on from "
        "others, give their steps first.",
        check=check_count,
    )
    pretrain_steps: int | None = option(
        None, "The first of them, in which sf or gvd acts at random and sees no reward."
    )
    hidden: int | None = option(None, "The units of the GRU and of every other layer.")
    copies: int | None = option(None, "Copies of the task that run side by side.")
    rollout_steps: int | None = option(None, "Steps of each copy in an update.")
    epochs: int | None = option(None, "Passes over a rollout.")
    minibatches: int | None = option(None, "Adam steps in a pass. It must divide copies.")
    learning_rate: float | None = option(None, "Adam's, which falls linearly to 0.")
    clip: float | None = option(None, "How far PPO lets a probability ratio leave 1.")
    max_gradient_norm: float | None = option(None, "Longer gradients are shortened to this.")
    entropy_weight: float | None = option(None, "The weight of the policy's entropy.")
    entropy_decay: float | None = option(None, "The share of that weight left at the end.")
    value_weight: float | None = option(None, "The weight of each value head's error.")
    scale_rewards: bool | None = option(None, "Divide rewards by the deviation of the return.")
    scale_advantages: bool | None = option(None, "Divide advantages by their own deviation.")
    standardize: bool | None = option(None, "Bring observations to mean 0 and deviation 1.")

    first_lambda: float | None = option(None, "The λ of the advantages and of the first head.")
    second_lambda: float | None = option(None, "The λ of the second head, in ld, sf and gvd.")
    features: int | None = option(None, "Random projections that the successor heads predict.")
    feature_type: FeatureType | None = option(
        None, "What they sum: observations or their differences, projected or not."
    )
    observation_discounts: bool | None = option(
        None, "Discount them by a random function of the observation instead of γ."
    )
    # Their defaults follow from the features, so they come later.
    discrepancy_weight: float | None = option(
        None, "β, in ld and gvd. It multiplies a sum over the features."
    )
    successor_weight: float | None = option(
        None, "The weight of the sum of the successor heads' errors."
    )

    seed: int = options.seed()

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"method": ["memoryless", "rnn", "gvd"], "seeds": 3}

    def shared_work(self) -> Hashable:
        # These fix what is compiled.
        return self.env, self.hide, self.method, self.hidden, self.copies

    def measure_resumably(self, progress: Progress, checkpoint: Path | None) -> Outcome:
        return self._beside("measuring").measure(self, progress, checkpoint)
