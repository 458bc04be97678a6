"""The settings of `run`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from vemodels.experiments.experiment import count, option, positive
from vemodels.experiments.stages import models, options, parts
from vemodels.experiments.stages.remembered_tasks import InRememberedTask


@dataclass(frozen=True, kw_only=True)
class Run(InRememberedTask):
    """Collect transitions with a random policy, fit a small model with each loss, plan in it, and
    evaluate the policy in the real task. Defaults depend on the task and on --protocol."""

    usual_flags = "model loss rank planner transitions seeds out"
    makes_policy = True

    protocol: Literal["fast", "paper"] = options.protocol()
    transitions: int | None = count("The number of transitions to collect.")
    starts: Literal["spread", "task"] | None = option(
        None, "Where data collection starts: spread over all states, or at the task's own starts."
    )
    random_hold: int | Literal["varied"] | None = options.random_hold()

    model: str | None = options.model(axis=True)
    loss: str | None = option(
        "ve",
        f"{parts.LOSS_HELP} The default is mle and ve, or self-predictive for a latent model.",
        axis=True,
    )
    rank: int | Literal["full"] | None = count(
        "The model's rank, or the size of its latent state. By default several are compared.",
        default=10,
        axis=True,
    )
    batch_size: int | None = options.batch_size()
    learning_rate: float | None = options.learning_rate()
    max_steps: int | None = options.max_steps()
    tolerance: float | None = options.tolerance()

    model_width: int | None = options.model_width()
    model_depth: int | None = count("The number of hidden layers in a neural model.")
    anneal: bool | None = option(None, "Lower the model's learning rate linearly to 0.")
    predict_change: bool | None = option(None, "Make a neural model predict the change in state.")
    standardize: bool | None = option(None, "Standardise a neural model's inputs and outputs.")
    unmix: bool | None = options.unmix()
    joint_reward: bool | None = option(
        None, "Predict the reward with the rank-limited network too, as in the paper."
    )
    reward_weight: float | None = positive(
        "The weight of the reward's error in a neural model's loss. It implies --joint-reward."
    )
    members: int | None = options.members()
    restarts: int | None = count(
        "The number of times to fit a neural model. The fit whose plan earns most in a full-rank "
        "model of the same log is kept."
    )

    basis: str | None = option(
        None,
        "The value functions that the VE loss matches: improvement, polytope or kmeans (for "
        "tables), networks (for vectors), a .npy file, or your own.",
        axis=True,
    )
    basis_size: int | None = options.basis_size(axis=True)
    basis_source: Literal["true", "empirical"] | None = option(
        None,
        "The MDP in which a table's basis evaluates its policies. The default is empirical, or "
        "true for polytope under --protocol paper.",
    )
    network_count: int | None = count("The number of random value networks in each VE update.")
    network_scale: float | None = positive("The scale of the random value networks' first layer.")

    planner: str | None = option(None, parts.PLANNER_HELP, axis=True)
    hold: int | None = options.hold()
    wariness: float | None = options.wariness()
    lstd_iterations: int | None = options.lstd_iterations()
    lstd_samples: int | None = options.lstd_samples()
    lstd_states: Literal["uniform", "policy"] | None = option(
        None, "How LSTD samples states: uniformly, or by following the policy in the real task."
    )
    dqn_steps: int | None = options.dqn_steps()
    dqn_learning_rate: float | None = positive("DQN's learning rate.")
    dqn_anneal: bool | None = option(None, "Lower DQN's learning rate linearly to 0.")
    dqn_batch_size: int | None = count("DQN's minibatch size.")
    dqn_update_every: int | None = count("The number of environment steps per DQN update.")
    dqn_target_every: int | None = count("The steps between updates of DQN's target network.")
    dqn_epsilon: float | None = option(None, "DQN's probability of taking a random action.")
    dqn_replay_size: int | None = count("The capacity of DQN's replay buffer.")
    dqn_round_steps: int | None = count("The steps that DQN takes between batches of updates.")
    dqn_copies: int | None = count("The number of parallel environments for DQN.")

    episodes: int | None = options.episodes()
    assess: bool | None = option(None, "Also measure the model's errors, as `assess` does.")
    horizon: int | None = count("How many steps ahead --assess measures. The default is 5.")
    discrepancies: bool = option(
        False, "Also measure the model's reward and successor discrepancies."
    )
    fitted_q: bool | None = option(
        None,
        "Also run model-free fitted Q iteration on the same data. It needs vector observations.",
    )
    other_goals: int | None = count(
        "The number of other goal states to plan for in the same model."
    )
    seed: int = options.seed()

    @classmethod
    def default_axes(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if own := models.own_defaults(given["axes"]):
            return {**own, "random_hold": 1, "seeds": 3}
        return cls._sibling("measuring").default_axes(given["env"], given["discount"])

    @classmethod
    def main_figure(cls, results: Any) -> str | None:
        return "value-vs-rank" if len(results.settings.get("rank", ())) > 1 else None
