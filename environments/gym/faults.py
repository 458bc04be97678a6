"""Explaining what is wrong with an environment that does not follow Gymnasium's API."""

import inspect
import random
from typing import Any

import numpy as np

from vemodels.environments.gym.spaces import name_of
from vemodels.errors import InputError

_OLD_GYM = "If it is for the old Gym, wrap it in shimmy.GymV21CompatibilityV0(env=env)."


def refuse_if_misshapen(env: Any) -> None:
    """Diagnose a failed reset or step. If the API is followed, the caller's error stands."""
    try:
        fault = _fault(env.unwrapped)
    except Exception:
        return
    if fault:
        raise InputError(f"{name_of(env)}: {fault}") from None


def global_randomness() -> tuple[Any, ...]:
    """A value that changes when anything draws from `numpy.random` or `random`."""
    state: Any = np.random.get_state()  # noqa: NPY002
    return state[1][0], state[2], random.getstate()


def _fault(env: Any) -> str | None:
    if not {"seed", "kwargs"} & inspect.signature(env.reset).parameters.keys():
        return f"reset must take seed= and options=. {_OLD_GYM}"
    first = env.reset(seed=0)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
        return f"reset must return (observation, info), not {_shape_of(first)}. {_OLD_GYM}"
    step = env.step(env.action_space.sample())
    if not (isinstance(step, tuple) and len(step) == 5):
        return (
            "step must return (observation, reward, terminated, truncated, info), not "
            f"{_shape_of(step)}. {_OLD_GYM}"
        )
    if np.size(step[1]) != 1 or np.asarray(step[1]).dtype.kind not in "biuf":
        return (
            f"the reward must be one number, not {step[1]!r}. Wrap it in "
            "gymnasium.wrappers.TransformReward, or in mo_gymnasium.wrappers.LinearReward."
        )
    if np.size(step[2]) != 1 or np.size(step[3]) != 1:
        return f"terminated and truncated must each be true or false, not {step[2:4]}."
    return None


def _shape_of(returned: Any) -> str:
    if isinstance(returned, tuple):
        return f"{len(returned)} values"
    return "None" if returned is None else f"one {type(returned).__name__}"
