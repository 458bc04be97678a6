"""What `as_task` makes of a Gymnasium environment that has no table."""

import warnings
from dataclasses import dataclass, replace
from math import ceil, log
from typing import Any, Self

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels._support.seeds import stream
from vemodels.data.transitions import check_table_size
from vemodels.environments.gym.spaces import spaces_of
from vemodels.environments.gym.stepping import HostStepper
from vemodels.errors import InputError, VemodelsWarning, check_count, check_discount
from vemodels.tabular.bellman import NO_ACTION

_NEGLIGIBLE_WEIGHT = 1e-4  # A rollout stops where γᵗ falls below this.


@dataclass(frozen=True, eq=False)
class SampledTask:
    """An environment that can only be stepped. Actions count from 0.

    Discrete observations, and tuples of them, become state indices. Others become vectors.
    """

    env: Any
    discount: float

    def __post_init__(self) -> None:
        check_discount(self.discount)
        if self.num_states is not None:
            check_table_size(self.num_states, self.num_actions)

    @property
    def num_actions(self) -> int:
        return spaces_of(self.env).actions

    @property
    def num_states(self) -> int | None:
        """The number of states, or None if the observations are vectors."""
        spaces = spaces_of(self.env)
        return None if spaces.vectors else spaces.observations

    @property
    def coordinates(self) -> np.ndarray | None:
        """The observation that each state index stands for, [S, D]."""
        if self.num_states is None:
            return None
        starts, sizes = zip(*spaces_of(self.env).digits, strict=True)
        return np.indices(sizes).reshape(len(sizes), -1).T + starts

    def with_discount(self, discount: float) -> Self:
        return replace(self, discount=discount)

    def rollout_value(self, policy: ArrayLike, *, steps: int = 20_000, seed: int = 0) -> float:
        """The mean discounted return of the episodes that begin within `steps` steps.

        `policy` is an action for each state, [S]. Where it is −1, the action is random.
        """
        if self.num_states is None or isinstance(self.env, VectorEnv):
            raise InputError("Rollouts need a single environment with discrete observations.")
        count = self.num_actions
        actions = arrays.indices("policy", policy, (self.num_states,), count, least=NO_ACTION)
        horizon = ceil(log(_NEGLIGIBLE_WEIGHT) / log(max(self.discount, _NEGLIGIBLE_WEIGHT)))
        rng, stepper = stream(seed, "evaluation"), HostStepper(self.env, limit=horizon)
        stepper.reset(int(rng.integers(2**31)))
        stepper.reset()
        left, total, episodes, cuts = check_count("steps", steps), 0.0, 0, []
        while left > 0 or stepper.age:
            action, age = actions[stepper.observation], stepper.age
            *_, reward, _, terminated, truncated = stepper.step(
                rng.integers(count) if action == NO_ACTION else action
            )
            total += self.discount**age * reward
            left, episodes = left - 1, episodes + (not stepper.age)
            if truncated and not terminated and age + 1 < horizon:
                cuts.append(age + 1)
        if cuts_matter(cuts, episodes, self.discount):
            message = (
                f"The time limit cut episodes after {max(cuts):,} steps, so their discounted value "
                "leaves out what would have come later. Raise it with max_episode_steps."
            )
            warnings.warn(message, VemodelsWarning, stacklevel=2)
        return total / episodes


def cuts_matter(lengths: list[int], episodes: int, discount: float) -> bool:
    """Whether truncation left out over 1% of the discounted steps, which a plan's value counts."""
    return bool(np.sum(discount ** np.array(lengths)) > 0.01 * episodes)
