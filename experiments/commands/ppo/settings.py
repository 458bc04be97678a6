"""The settings of `ppo`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from vemodels._support.progress import Progress
from vemodels.experiments.experiment import Experiment, Outcome, count, option
from vemodels.experiments.stages import options
from vemodels.planners.ppo.settings import FeatureType, MethodName


@dataclass(frozen=True, kw_only=True)
class PPO(Experiment):
    """Train an agent by PPO, with or without a recurrent memory and a discrepancy loss, and report
    its final mean episode return, with and without discounting. Defaults depend on the task."""

    usual_flags = "method steps hide seeds out keep"
    makes_policy = True

    protocol: Literal["fast", "paper"] = options.protocol()
    hide: tuple[int, ...] | None = options.hide()
    time_limit: int | None = count("The time limit of an episode. It is 200 in a tabular task.")
    method: MethodName = option(
        "gvd",
        "The agent: memoryless, rnn, an RNN with the λ-discrepancy (ld), successor features (sf) "
        "or the general value discrepancy (gvd), or full-state, which sees the hidden state. The "
        "default is memoryless, rnn and gvd.",
        axis=True,
    )

    steps: int | None = option(None, "The number of environment steps, including pre-training.")
    continue_from: tuple[int, ...] | None = count(
        "Continue the finished run of this many steps in --out. If that run was itself a "
        "continuation, list the steps of the earlier runs first."
    )
    pretrain_steps: int | None = option(
        None, "The number of initial steps in which sf or gvd acts at random and sees no reward."
    )
    hidden: int | None = option(None, "The number of units in the GRU and in every other layer.")
    copies: int | None = option(None, "The number of parallel environments.")
    rollout_steps: int | None = option(None, "The steps per environment in each rollout.")
    epochs: int | None = option(None, "The number of training passes over each rollout.")
    minibatches: int | None = option(
        None, "The number of minibatches in an epoch. It must divide --copies."
    )
    learning_rate: float | None = option(None, "Adam's learning rate. It falls linearly to 0.")
    clip: float | None = option(None, "PPO's clipping range for the probability ratio.")
    max_gradient_norm: float | None = option(None, "The norm to which gradients are clipped.")
    entropy_weight: float | None = option(None, "The weight of the entropy bonus.")
    entropy_decay: float | None = option(None, "The fraction of --entropy-weight left at the end.")
    value_weight: float | None = option(None, "The weight of each value head's error.")
    scale_rewards: bool | None = option(
        None, "Divide rewards by the standard deviation of the discounted return."
    )
    scale_advantages: bool | None = option(None, "Divide advantages by their standard deviation.")
    standardize: bool | None = option(None, "Standardise observations to mean 0 and variance 1.")

    first_lambda: float | None = option(
        None, "The TD(λ) parameter of the advantages and of the first value or successor head."
    )
    second_lambda: float | None = option(
        None, "The TD(λ) parameter of ld's, sf's or gvd's second head."
    )
    features: int | None = option(None, "The number of random features for the successor heads.")
    feature_type: FeatureType | None = option(
        None,
        "What the successor features accumulate: observations or their differences, randomly "
        "projected or not.",
    )
    observation_discounts: bool | None = option(
        None, "Discount the successor features by a random function of the observation, not by γ."
    )
    # Their defaults follow from the features, so they come later.
    discrepancy_weight: float | None = option(
        None,
        "The weight β of the discrepancy loss in ld and gvd. It multiplies a sum over features.",
    )
    successor_weight: float | None = option(
        None, "The weight of the successor heads' summed error."
    )

    seed: int = options.seed()

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"method": ["memoryless", "rnn", "gvd"], "seeds": 3}

    def shared_work(self) -> Hashable:
        # These fix what is compiled.
        return self.env, self.hide, self.method, self.hidden, self.copies

    def measure_resumably(self, progress: Progress, checkpoint: Path | None) -> Outcome:
        return self._sibling("measuring").measure(self, progress, checkpoint)
