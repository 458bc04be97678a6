"""`vemodels ppo`: train a recurrent agent, and keep its learning curves."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from math import isnan
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

from vemodels import planners
from vemodels._support.progress import Progress
from vemodels.errors import CheckpointError, InputError
from vemodels.experiments import options, stages
from vemodels.experiments.settings import Experiment, Outcome, axis, count, option
from vemodels.planners.ppo.settings import (
    PROJECTED,
    FeatureType,
    MethodName,
    PPOSettings,
    choose_method,
)
from vemodels.storage.files import copy_file

_SETTINGS = [setting.name for setting in fields(PPOSettings)]
_FOR_SUCCESSORS = ["successor_weight", "features", "feature_type", "observation_discounts"]
_VECTORS = PPOSettings(steps=300_000, hidden=64, entropy_weight=0.01, standardize=True)
_CONTINUOUS = replace(_VECTORS, steps=100_000, copies=8, learning_rate=1e-3, entropy_weight=0.0)


@dataclass(frozen=True, kw_only=True)
class PPO(Experiment):
    """Train an agent by PPO, with or without a recurrent memory and a discrepancy loss, and report
    its final mean episode return, with and without discounting. Defaults depend on the task."""

    usual_flags = "method steps hide seeds out keep"
    makes_policy = True

    protocol: Literal["fast", "paper"] = options.protocol()
    hide: tuple[int, ...] | None = options.hide()
    time_limit: int | None = count(
        "The time limit of an episode. A task with none gets 1,000 steps, or 200 if it is tabular."
    )
    method: MethodName = axis(
        "The agent: memoryless, rnn, an RNN with the λ-discrepancy (ld), successor features (sf) "
        "or the general value discrepancy (gvd), or full-state, which sees the hidden state. The "
        "default is memoryless, rnn and gvd.",
        default="gvd",
    )

    steps: int | None = option("The number of environment steps, including pre-training.")
    continue_from: tuple[int, ...] | None = count(
        "Continue the finished run of this many steps in --out. If that run was itself a "
        "continuation, list the steps of the earlier runs first."
    )
    pretrain_steps: int | None = option(
        "The number of initial steps in which sf or gvd acts at random and sees no reward."
    )
    hidden: int | None = option("The number of units in the GRU and in every other layer.")
    copies: int | None = option("The number of parallel environments.")
    rollout_steps: int | None = option("The steps per environment in each rollout.")
    epochs: int | None = option("The number of training passes over each rollout.")
    minibatches: int | None = option(
        "The number of minibatches in an epoch. It must divide --copies."
    )
    learning_rate: float | None = option("Adam's learning rate. It falls linearly to 0.")
    clip: float | None = option("PPO's clipping range for the probability ratio.")
    max_gradient_norm: float | None = option("The norm to which gradients are clipped.")
    entropy_weight: float | None = option("The weight of the entropy bonus.")
    entropy_decay: float | None = option("The fraction of --entropy-weight left at the end.")
    value_weight: float | None = option("The weight of each value head's error.")
    scale_rewards: bool | None = option(
        "Divide rewards by the standard deviation of the discounted return."
    )
    scale_advantages: bool | None = option("Divide advantages by their standard deviation.")
    standardize: bool | None = option("Standardise observations to mean 0 and variance 1.")

    first_lambda: float | None = option(
        "The TD(λ) parameter of the advantages and of the first value or successor head."
    )
    second_lambda: float | None = option("The TD(λ) parameter of ld's, sf's or gvd's second head.")
    features: int | None = option("The number of random features for the successor heads.")
    feature_type: FeatureType | None = option(
        "What the successor features accumulate: observations or their differences, randomly "
        "projected or not."
    )
    observation_discounts: bool | None = option(
        "Discount the successor features by a random function of the observation, not by γ."
    )
    # Their defaults follow from the features, so they come later.
    discrepancy_weight: float | None = option(
        "The weight β of the discrepancy loss in ld and gvd. It multiplies a sum over features."
    )
    successor_weight: float | None = option("The weight of the successor heads' summed error.")

    seed: int = options.seed()

    def default_axes(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"method": ["memoryless", "rnn", "gvd"], "seeds": 3}

    def shared_work(self) -> Hashable:
        return self.env, self.hide, self.method, self.hidden, self.copies  # They fix what compiles.

    def resolve(self) -> Self:
        """Fill in the task's defaults, and blank what the method ignores so that cells merge."""
        from vemodels.environments.gym.spaces import spaces_of
        from vemodels.environments.wrappers.hidden_coordinates import with_state_shown

        cell = stages.tasks.resolve(self)
        task = stages.tasks.named(cell.env, cell.discount)
        seen = task.of(stages.tasks.for_ppo(task, cell.time_limit, cell.hide))
        settings = replace(cell._default_settings(), **cell.given(_SETTINGS))
        method = choose_method(cell.method, settings)
        if method.sees_state:
            with_state_shown(seen)
        ends = [*(cell.continue_from or ()), settings.steps]
        if ends != sorted(set(ends)) or ends[0] < settings.pretrain_steps:
            raise InputError(
                "continue_from and steps must increase, starting at pretrain_steps or more, but "
                f"they are {ends}. Raise steps, or fix continue_from."
            )
        spaces = seen.dynamics.spaces if seen.dynamics else spaces_of(seen.env, vectors=True)
        settings = replace(settings, **settings.default_weights(method, spaces.observations))
        unused = _FOR_SUCCESSORS * (not method.successors)
        unused += ["features"] * (settings.feature_type not in PROJECTED)
        unused += ["second_lambda"] * (method.critics == 1 and not method.successors)
        unused += ["discrepancy_weight"] * (not method.discrepancy)
        cell = replace(cell, time_limit=seen.step_limit, continue_from=cell.continue_from or None)
        return replace(cell, **vars(settings)).without(*unused)

    def _default_settings(self) -> PPOSettings:
        task = stages.tasks.named(self.env, self.discount)
        if own := task.defaults_for("ppo", self.protocol):
            return PPOSettings(**own)
        if self.protocol == "paper":
            raise InputError(
                "The paper ran only rock-sample, the mazes and walker. Use --protocol fast."
            )
        if task.mdp:
            return PPOSettings()
        return _CONTINUOUS if task.spaces.bounds else _VECTORS

    def measure(self, progress: Progress, checkpoint: Path | None = None) -> Outcome:
        if self.continue_from and not checkpoint:
            with TemporaryDirectory() as out:
                Path(out, "cells").mkdir()
                return self.measure(progress, Path(out, "cells", "run.npz"))
        result = self._train(progress, checkpoint)
        if checkpoint:
            copy_file(checkpoint, self._final_checkpoint(checkpoint))
        if isnan(result.value):
            raise InputError(
                "No episode ended, so there is no return. Raise steps, or lower time_limit."
            )
        measures = {"value": result.value, "discounted_value": result.discounted_value}
        return Outcome(measures, _curves(result), result.agent)

    def _train(self, progress: Progress, checkpoint: Path | None) -> planners.PPOResult:
        if checkpoint and self.continue_from and not checkpoint.exists():
            # A run that is not stored is made first, so the numbers depend on the settings alone.
            *others, last = self.continue_from
            earlier = replace(self, steps=last, continue_from=tuple(others) or None)
            stored = earlier._final_checkpoint(checkpoint)
            try:
                earlier._train(progress, stored)
            except CheckpointError as error:  # It is not this cell's own, which a sweep sets aside.
                raise InputError(f"Cannot continue from {last:,} steps: {error}") from error
            copy_file(stored, checkpoint)
        task = stages.tasks.named(self.env, self.discount)
        return planners.recurrent_ppo(
            stages.tasks.for_ppo(task, self.time_limit, self.hide),
            self.method,
            seed=self.seed,
            settings=PPOSettings(**self.given(_SETTINGS)),
            discount=self.discount,
            checkpoint=checkpoint,
            progress=progress,
        )

    def _final_checkpoint(self, checkpoint: Path) -> Path:
        """Where the cell's last checkpoint stays, in a folder beside that of `checkpoint`."""
        names = "env", "discount", "hide", "time_limit", "method", "seed", "continue_from"
        own = [getattr(self, name) for name in names], sorted(self.given(_SETTINGS).items())
        folder = checkpoint.parents[1] / "checkpoints"
        folder.mkdir(exist_ok=True)
        return folder / f"{hashlib.sha256(repr(own).encode()).hexdigest()[:24]}.npz"


def _curves(result: planners.PPOResult) -> dict[str, Any]:
    import numpy as np

    (steps, returns), (_, discounted) = result.curve(), result.curve(discounted=True)
    curves = {"value": returns, "discounted_value": discounted}
    # An update belongs to the point of the curve at which its span ends.
    spans = np.searchsorted(steps, result.steps)
    for name, losses in result.losses.items():
        if not np.isnan(losses).all():
            curves[name] = np.bincount(spans, losses) / np.bincount(spans)
    details = {
        name: [None if isnan(point) else float(f"{point:.4g}") for point in curve]
        for name, curve in curves.items()
    }
    return details | {"steps": steps, "episodes": np.bincount(spans, result.episodes).astype(int)}
