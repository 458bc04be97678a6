"""The settings of `run`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from vemodels.errors import check_count, check_positive
from vemodels.experiments.experiment import option
from vemodels.experiments.stages import models, options, parts
from vemodels.experiments.stages.remembered_tasks import InRememberedTask


@dataclass(frozen=True, kw_only=True)
class Run(InRememberedTask):
    """Collect transitions with a random policy, fit a small model by each loss, plan in it, and
    score the policy in the real task. A setting that is not given follows the task and protocol."""

    usual_flags = "model loss rank planner transitions seeds out"
    makes_policy = True

    protocol: Literal["fast", "paper"] = options.protocol()
    transitions: int | None = option(None, "How many to collect.", check=check_count)
    starts: Literal["spread", "task"] | None = option(
        None, "Collect from starts spread over the states, or from the task's own."
    )
    random_hold: int | Literal["varied"] | None = options.random_hold()

    model: str | None = options.model(axis=True)
    loss: str | None = option(
        "ve", f"{parts.LOSS_HELP} By default mle and ve, and self-predictive for latent.", axis=True
    )
    rank: int | Literal["full"] | None = option(
        10,
        "The model's rank, by default several, or the size of a latent state.",
        check=check_count,
        axis=True,
    )
    batch_size: int | None = options.batch_size()
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    tolerance: float | None = options.tolerance()

    model_width: int | None = options.model_width()
    model_depth: int | None = option(None, "Its hidden layers.", check=check_count)
    anneal: bool | None = option(None, "Lower its rate linearly to 0.")
    predict_change: bool | None = option(None, "It predicts the change of state.")
    standardize: bool | None = option(None, "Scale its inputs and outputs to variance 1.")
    unmix: bool | None = options.unmix()
    joint_reward: bool | None = option(None, "Its reward is within the rank limit, as published.")
    reward_weight: float | None = option(
        None, "Of that reward in its loss. It implies --joint-reward.", check=check_positive
    )
    members: int | None = options.members()

    basis: str | None = option(
        None,
        "polytope, kmeans, improvement, networks, learned, a .npy file, or your own.",
        axis=True,
    )
    basis_size: int | None = options.basis_size(axis=True)
    basis_source: Literal["true", "empirical"] | None = option(
        None, "The MDP in which a basis evaluates its policies."
    )
    network_count: int | None = option(None, "Random networks an update.", check=check_count)
    network_scale: float | None = option(None, "Of their first weights.", check=check_positive)

    planner: str | None = option(None, f"{', '.join(parts.PLANNERS)}, or your own.", axis=True)
    hold: int | None = options.hold()
    wariness: float | None = options.wariness()
    lstd_iterations: int | None = options.lstd_iterations()
    lstd_samples: int | None = options.lstd_samples()
    lstd_states: Literal["uniform", "policy"] | None = option(
        None, "Sample states uniformly, or by following the policy in the real task."
    )
    dqn_steps: int | None = options.dqn_steps()
    dqn_learning_rate: float | None = option(None, "Its rate.", check=check_positive)
    dqn_anneal: bool | None = option(None, "Lower that linearly to 0.")
    dqn_batch_size: int | None = option(None, "Its minibatch.", check=check_count)
    dqn_update_every: int | None = option(None, "Steps for each update.", check=check_count)
    dqn_target_every: int | None = option(None, "Steps between target copies.", check=check_count)
    dqn_epsilon: float | None = option(None, "The chance of a random action.")
    dqn_replay_size: int | None = option(None, "Transitions kept.", check=check_count)
    dqn_round_steps: int | None = option(None, "Steps between bouts of updates.", check=check_count)
    dqn_copies: int | None = option(None, "Copies of the task that share them.", check=check_count)

    episodes: int | None = options.episodes()
    assess: bool | None = option(None, "Add the columns of `assess`, from fresh transitions.")
    horizon: int | None = option(
        None, "The steps after which --assess measures. By default 5.", check=check_count
    )
    discrepancies: bool = option(False, "Add the model's reward and successor discrepancies.")
    fitted_q: bool | None = option(None, "With vectors, add model-free fitted Q on the same log.")
    other_goals: int | None = option(
        None, "Also plan in the same model for this many other goal states.", check=check_count
    )
    seed: int = options.seed()

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if own := models.own_defaults(given["axes"]):
            return {**own, "random_hold": 1, "seeds": 3}
        return cls._beside("measuring").default_axes(given["env"], given["discount"])
