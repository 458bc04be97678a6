"""The half of `fit` for a log of vectors: errors over one step and several, and their picture.

Axes: T steps, B rollouts, D state coordinates.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vemodels._support.progress import Progress
from vemodels._support.seeds import key
from vemodels.bases.learned_values import LearnedValues
from vemodels.experiments.commands.fit.settings import Fit
from vemodels.experiments.stages import models
from vemodels.losses.relevance import importances
from vemodels.models.neural.model import NeuralModel
from vemodels.planners.worlds import as_world
from vemodels.records.transitions import Transitions, name_coordinates

_MOST_ROLLOUTS = 2000


class NeuralFitter:
    def __init__(self, settings: Fit) -> None:
        self._settings = settings
        is_neural = models.kind_of(settings) == "neural"
        self.criterion = "held_out_state_error" if is_neural else "held_out_reward_error"
        self._tested: dict[tuple[Any, int], tuple[NeuralModel, Transitions]] = {}

    def fit(self, data: Transitions, rank: Any, seed: int, progress: Progress) -> Any:
        settings = models.settled(replace(self._settings, rank=rank))
        return models.Learner.of(settings).fit(data, seed, progress)

    def errors(
        self, model: NeuralModel, train: Transitions, held_out: Transitions
    ) -> dict[str, Any]:
        """State errors are in units of each coordinate's spread, and leave out constant ones. A
        rollout follows the logged actions for `horizon` steps, or as far as an episode goes."""
        if not isinstance(model, NeuralModel):
            world, rows = as_world(model), np.arange(min(len(held_out), _MOST_ROLLOUTS))
            states = world.encode(held_out.observed(rows))
            rewards = (
                world.step(key(0, "held out"), states, held_out.actions[rows])[1]
                if self._settings.model != "none"
                else 0
            )
            return {
                "held_out_reward_error": root_mean_square(
                    np.asarray(rewards) - held_out.rewards[rows]
                )
            }
        self._tested[model.rank, model.record.settings["seed"]] = model, held_out
        states, rewards = model.predict(held_out.states, held_out.actions)
        varies = np.ptp(train.states, axis=0) > 0
        counted = varies if varies.any() else ~varies
        spread = np.where(varies, train.states.std(0, dtype=float), 1)

        def in_spreads(errors: np.ndarray) -> float:
            return root_mean_square((errors / spread)[:, counted])

        left = _steps_left(held_out)
        horizon = int(min(self._settings.horizon, left.max()))
        firsts = np.flatnonzero(left >= horizon)
        firsts = firsts[:: -(-len(firsts) // _MOST_ROLLOUTS)]
        rows = firsts + np.arange(horizon)[:, None]
        ends = model.rollout(held_out.states[firsts], held_out.actions[rows]).next_states[-1]
        return {
            "held_out_state_error": in_spreads(states - held_out.next_states),
            "held_out_reward_error": root_mean_square(rewards - held_out.rewards),
            "held_out_rollout_error": in_spreads(ends - held_out.next_states[rows[-1]]),
            "horizon": horizon,
        }

    def assess(self, model: NeuralModel, data: Transitions) -> dict[str, Any]:
        return {}

    def importances(self, model: NeuralModel, data: Transitions) -> dict[str, float]:
        """By the log's own names, the largest first. A loss may have learned them already."""
        if not isinstance(model, NeuralModel):
            return {}
        settings, updates = model.record.settings, min(model.max_steps, LearnedValues().updates)
        found = settings.get("importances") or importances(
            data, values=LearnedValues(updates=updates), seed=settings["seed"]
        )
        names = name_coordinates(data)
        return {names[d]: float(found[d]) for d in np.argsort(np.negative(found), kind="stable")}

    def save_figures(self, chosen: dict[str, Any], model_file: Path) -> list[Path]:
        """The longest held-out episodes, beside the rollouts of the fit that never saw them."""
        from vemodels.experiments.commands.fit.figures import save_trajectories

        if not self._tested:
            return []
        return save_trajectories(*self._tested[chosen["rank"], chosen["seed"]], model_file)


def root_mean_square(errors: np.ndarray) -> float:
    return float(np.sqrt(np.square(errors, dtype=float).mean()))


def _steps_left(data: Transitions) -> np.ndarray:
    """In each row's episode, with that row."""
    return np.searchsorted(data.episodes, data.episodes, "right") - np.arange(len(data))
