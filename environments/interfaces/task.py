"""What every pipeline and planner knows of a task."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from vemodels.data.spaces import Spaces
from vemodels.environments.gym.spaces import from_factory, spaces_of, time_limit
from vemodels.errors import InputError, check_discount
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP

if TYPE_CHECKING:
    from vemodels.environments.interfaces.dynamics import Dynamics

USUAL_DISCOUNT = 0.99
USUAL_STEP_LIMIT = 1000
TABULAR_STEP_LIMIT = 200
_OLD_GYM = (
    " Subclass gymnasium.Env, or wrap one for the old Gym in shimmy.GymV26CompatibilityV0(env=env),"
    " or in GymV21CompatibilityV0 if its step returns four values."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """A task and the optional parts that it has. `Task.of` is the only code that looks for them.

    Attributes:
        env: the Gymnasium environment to step on the host, or None for bare `Dynamics`.
        source: the object that holds the parts below, and that `as_task` returns.
        mdp: the exact table of the fully observed task, for exact values and fast collection.
        dynamics: pure JAX functions, for compiled loops.
        coordinates: where each state lies, [S, D], for k-means features.
        build_pomdp: a function that builds the exact hidden process, which can be large.
        remake: a function that makes another `env`, if the task was opened by name.
        defaults: the settings that suit the task, by command and protocol.
        from_gymnasium: whether it is a third-party environment, with only `step` and perhaps `P`.
    """

    env: Any
    source: Any
    discount: float
    mdp: MDP | None = None
    dynamics: Dynamics | None = None
    coordinates: np.ndarray | None = None
    build_pomdp: Callable[[], POMDP] | None = None
    remake: Callable[[], Any] | None = None
    defaults: Mapping[tuple[str, str], Mapping[str, Any]]
    from_gymnasium: bool

    @classmethod
    def of(cls, env: Any, discount: float | None = None, *, exact: Any = None) -> Task:
        """Describe `Dynamics`, or a Gymnasium environment or its factory, without converting it.

        Args:
            discount: γ. By default it is the task's own, or else 0.99.
            exact: the same task with its table, if `env` has that in another form.
        """
        if isinstance(env, Task):
            return env
        env = from_factory(env) if callable(env) else env
        if not isinstance(env, gymnasium.Env) and hasattr(env, "rollout_value"):
            # This is what `as_task` makes of an environment that has no table.
            env, discount = env.env, env.discount if discount is None else discount
        source = env if exact is None else exact
        is_stepped = isinstance(env, gymnasium.Env | VectorEnv)
        dynamics = _if_dynamics(getattr(source, "dynamics", None) if is_stepped else source)
        # A third-party environment may use these names for something else.
        is_ours = hasattr(source, "with_discount")
        if is_stepped and overrides_ours(source):
            is_ours, dynamics = False, None
        if not (is_stepped or dynamics or is_ours):
            is_old = all(callable(getattr(env, name, None)) for name in ("reset", "step"))
            raise InputError(
                "env must be an MDP, a POMDP, Dynamics or a Gymnasium environment, not a "
                f"{type(env).__name__}." + _OLD_GYM * is_old
            )
        if discount is None:
            discount = getattr(getattr(source, "unwrapped", source), "discount", USUAL_DISCOUNT)
        has_pomdp = is_ours and "pomdp" in dir(source)
        return cls(
            env=env if is_stepped else None,
            source=source,
            discount=check_discount(discount),
            mdp=getattr(source, "mdp", None) if is_ours else None,
            dynamics=dynamics,
            coordinates=getattr(source, "coordinates", None) if is_ours else None,
            build_pomdp=(lambda: source.pomdp) if has_pomdp else None,
            defaults=getattr(source, "_command_defaults", {}),
            from_gymnasium=not (is_ours or dynamics) or getattr(source, "_from_gymnasium", False),
        )

    @property
    def pomdp(self) -> POMDP | None:
        """The exact hidden process, for closed-form discrepancies."""
        return self.build_pomdp() if self.build_pomdp else None

    @cached_property
    def spaces(self) -> Spaces:
        """The task's observation and action spaces."""
        return self.dynamics.spaces if self.dynamics else spaces_of(self.env)

    @property
    def step_limit(self) -> int:
        """The longest that an episode can be. A task that sets no limit is given one."""
        if self.dynamics:
            return self.dynamics.step_limit
        return time_limit(self.env) or (TABULAR_STEP_LIMIT if self.mdp else USUAL_STEP_LIMIT)

    def defaults_for(self, command: str, protocol: str) -> Mapping[str, Any]:
        return self.defaults.get((command, protocol), {})


def overrides_ours(env: Any) -> bool:
    """Whether it is one of our tasks with another `step` or `reset`. The table or dynamics that it
    inherits would ignore those, so it is stepped as any other environment is."""
    for method in "step", "reset":
        owners = [kind for kind in type(env).__mro__ if method in vars(kind)]
        is_ours = [kind.__module__.startswith("vemodels.") for kind in owners]
        if any(is_ours) and not is_ours[0]:
            return True
    return False


def _if_dynamics(found: Any) -> Dynamics | None:
    if found is None:  # Most tasks are spared loading JAX.
        return None
    from vemodels.environments.interfaces.dynamics import Dynamics

    return found if isinstance(found, Dynamics) else None
