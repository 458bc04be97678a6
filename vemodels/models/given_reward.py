"""A user's reward function in place of a learned one. A file records it, but holds no code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import arrays, compiling, registry
from vemodels.errors import InputError, UnregisteredError, check_type

RewardFunction = Callable[[Any, Any, Any], Any]
"""From a batch of B states, actions and next states to their rewards [B]."""
_STEPS = "states", "actions", "next_states"


def rewards_of(function: RewardFunction, *steps: np.ndarray) -> np.ndarray:
    """The checked rewards [B] of NumPy arrays of states, actions and next states."""
    return arrays.finite("rewards", _call(function, *steps), None)


def _call(function: Any, *steps: Any) -> Any:
    check_type("The reward", function, Callable, "a function of states, actions and next states")
    rewards = registry.call(function, {}, *steps)
    if np.shape(rewards) != (len(steps[0]),):
        raise InputError(
            f"The reward function must give one number for each of its {len(steps[0]):,} steps, "
            f"not an array of shape {list(np.shape(rewards))}."
        )
    return rewards


@dataclass(frozen=True, eq=False)
class GivenReward:
    """A reward function for compiled code. No two are equal, so a changed one is traced again."""

    function: RewardFunction
    samples: dict[str, np.ndarray]  # Made-up steps and `rewards`, by which a file recognises it.

    @classmethod
    def of(cls, function: RewardFunction, *steps: np.ndarray) -> Self:
        # NumPy refuses an index that is out of range, where JAX would clip it.
        with compiling.float32(), np.errstate(all="ignore"):
            rewards = np.asarray(_call(function, *steps), np.float32)
        return cls(function, dict(zip(_STEPS, steps, strict=True), rewards=rewards))

    def __call__(self, *steps: Any) -> jax.Array:
        try:
            return jnp.asarray(_call(self.function, *steps), np.float32)
        except jax.errors.JAXTypeError as error:
            raise InputError(
                "A neural model compiles its reward function. Write it with jax.numpy in place of "
                "numpy or math, and with jnp.where in place of if."
            ) from error

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__)

    @classmethod
    def recognised(cls, function: Any, name: str, samples: dict[str, np.ndarray]) -> Self:
        """The `function` that was given to `load`, if it pays what the saved one did."""
        needs = f"The file was saved with the reward function {name}"
        if function is None:
            raise UnregisteredError(
                f"{needs}, and a file holds no code. Give it as load(path, reward=function), or "
                "give plan or evaluate --reward FILE.py:FUNCTION."
            )
        found, saved = cls.of(function, *(samples[each] for each in _STEPS)), samples["rewards"]
        slack = 1e-4 * np.abs(saved[np.isfinite(saved)]).max(initial=0)
        if not np.allclose(found.samples["rewards"], saved, 0, slack, equal_nan=True):
            raise UnregisteredError(
                f"{needs}, and the one given pays other rewards. Give that function, or plan again "
                "in the original model."
            )
        return found
