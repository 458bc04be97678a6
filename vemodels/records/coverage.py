"""What a planner must know of a log, beside the model that was fitted to it."""

from typing import Any, NamedTuple, Self

import numpy as np

from vemodels._support import arrays
from vemodels.records.continuous_support import ContinuousSupport
from vemodels.records.spaces import Spaces
from vemodels.records.support import Support
from vemodels.records.transitions import Transitions

_COMPONENTS, _MOST_PIXELS, _MOST_IMAGES = 32, 40_000_000, 20_000


class ImageSupport(NamedTuple):
    """The support of flattened images [B, D], judged by their principal `components` [D, K]."""

    components: Any
    inner: Support | ContinuousSupport

    @classmethod
    def of(cls, data: Transitions, rng: np.random.Generator) -> Self:
        from sklearn.utils.extmath import randomized_svd  # It is slow to load.

        flatten, batch = data.spaces.flatten, _MOST_PIXELS // data.spaces.observations
        data = data[:: len(data) // _MOST_IMAGES + 1]
        sample = flatten(data.observed(rng.permutation(len(data))[:batch]))
        components = randomized_svd(sample - sample.mean(0), _COMPONENTS, random_state=0)[2].T
        batches = np.array_split(np.arange(len(data)), len(data) // batch + 1)
        seen = (
            np.vstack([flatten(observed(rows)) @ components for rows in batches])
            for observed in (data.observed, data.observed_next)
        )
        return cls(components, support_of(data.with_states(*seen), rng))

    @property
    def is_uniform(self) -> bool:
        return self.inner.is_uniform

    @property
    def unexplored(self) -> float:
        return self.inner.unexplored

    def restrict(self, states: Any, actions: Any) -> Any:
        return self.inner.restrict(states @ self.components, actions)

    def pack(self) -> dict[str, Any]:
        return {"components": self.components, "inner": self.inner.pack()}


AnySupport = Support | ContinuousSupport | ImageSupport


def support_of(data: Transitions, rng: np.random.Generator) -> Any:
    if data.spaces.has_images:
        return ImageSupport.of(data, rng)
    return (ContinuousSupport if data.bounds else Support).of(data, rng)


def unpack_support(stored: dict[str, Any] | None, spaces: Spaces) -> Any:
    if not stored:
        return None
    if "components" not in stored:
        return (ContinuousSupport if spaces.bounds else Support).unpack(stored, spaces)
    components = arrays.finite(
        "components", stored["components"], (spaces.observations, None), np.float32
    )
    return ImageSupport(
        components,
        unpack_support(stored["inner"], spaces._replace(observations=components.shape[1])),
    )


class Coverage(NamedTuple):
    """The states, actions and rewards that a log of vectors covers.

    Attributes:
        states: a sample of its observations, or of a model's encodings of them. It may be empty.
        actions: the discrete actions that it holds, or the lowest and highest continuous ones,
            [2, A].
        rewards: [2, 2]. The rows are for steps that continued and steps that terminated, and the
            columns hold their lowest and highest reward.
        ending_share: the fraction of the steps that terminated.
        episode_length: the most steps in an episode, or 0 if nothing limits them.
        support: for an offline log, where each action was tried.
    """

    states: Any
    actions: np.ndarray
    rewards: np.ndarray
    ending_share: np.ndarray
    episode_length: Any = 0
    support: AnySupport | None = None

    @classmethod
    def of(cls, data: Transitions, most_states: int, rng: np.random.Generator) -> Self:
        data._doubts.refuse()
        rows = rng.choice(len(data), min(most_states, len(data)), replace=False)
        taken = data.actions
        actions = np.stack([taken.min(0), taken.max(0)]) if data.bounds else np.unique(taken)
        kinds = (data.rewards[steps] for steps in (~data.terminated, data.terminated))
        rewards = [(paid.min(), paid.max()) if paid.size else (0, 0) for paid in kinds]
        return cls(
            data.observed(rows),
            actions if data.bounds else actions.astype(np.int32),
            np.array(rewards, np.float32),
            np.array(data.terminated.mean(), np.float32),
            data.episode_length,
            support_of(data, rng) if data.is_offline and most_states else None,
        )

    def pack(self) -> dict[str, Any]:
        return self._asdict() | {"support": self.support and self.support.pack()}

    @classmethod
    def unpack(cls, stored: dict[str, Any], spaces: Spaces) -> Self:
        return cls(**stored)._replace(support=unpack_support(stored.get("support"), spaces))

    def value_bounds(self, discount: float) -> np.ndarray:
        """The lowest and highest value. Each value is a mix of continuing and terminating."""
        is_seen = [self.ending_share < 1, self.ending_share > 0]
        values = (self.rewards / [[1 - discount], [1]])[np.array(is_seen)]
        low, high = values.min(), values.max()
        if steps := int(self.episode_length):  # The discount may then be 1.
            low = max(low, self.rewards[:, 0].clip(max=0) @ [steps - 1, 1])
            high = min(high, self.rewards[:, 1].clip(min=0) @ [steps - 1, 1])
        return np.array([low, high if high > low else low + 1], np.float32)
