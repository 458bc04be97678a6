"""What every pipeline and planner knows of a task, and how anything becomes one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import gymnasium
import numpy as np
from gymnasium.spaces import flatten, flatten_space
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TransformObservation

from vemodels.data.columns import FINEST, Columns
from vemodels.data.constants import constant_in
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import check_table_size
from vemodels.environments.exact import ExactEnv, POMDPEnv, TabularEnv
from vemodels.environments.gym import spaces as gym_spaces
from vemodels.environments.gym.copies import copies_of
from vemodels.environments.gym.tables import TableEnv, exact_form, is_toy_text, is_transparent
from vemodels.environments.rollout import Copies, Stepper, VectorCopies
from vemodels.errors import InputError, check_discount
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP

if TYPE_CHECKING:  # Most tasks are spared loading JAX.
    from vemodels.environments.dynamics import Dynamics

_Function = TypeVar("_Function", bound=Callable[..., Any])
USUAL_DISCOUNT = 0.99
USUAL_STEP_LIMIT = 1000
TABULAR_STEP_LIMIT = 200
_PROBED_STEPS = 100
_EXACT = 2**24  # Float32 holds every whole number below this.
_OLD_GYM = (
    " Subclass gymnasium.Env, or wrap one for the old Gym in shimmy.GymV26CompatibilityV0(env=env),"
    " or in GymV21CompatibilityV0 if its step returns four values."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """A task and the optional parts that it has. Only this module looks for them."""

    env: Any  # The Gymnasium environment to step on the host, or None for bare `Dynamics`.
    source: Any  # The object that holds the parts below, and that `as_task` returns.
    discount: float
    mdp: MDP | None = None  # The exact table of the fully observed task.
    dynamics: Dynamics | None = None
    coordinates: np.ndarray | None = None  # Where each state lies, [S, D], for k-means features.
    build_pomdp: Callable[[], POMDP] | None = None  # The hidden process can be large.
    remake: Callable[[], Any] | None = None  # Makes another `env`, where that is known to be safe.
    # The settings that suit the task, by command and protocol.
    defaults: Mapping[tuple[str, str], Mapping[str, Any]] = field(default_factory=dict)
    from_gymnasium: bool = False  # It is a third party's, with only `step` and perhaps `P`.
    columns: Columns | None = None  # The origins, if a policy, a model or a journal has fixed them.

    @staticmethod
    def of(env: Any, discount: float | None = None) -> Task:
        """Describe anything that `as_task` takes. Unlike `open_task`, this never steps it."""
        env = gym_spaces.from_factory(env)
        if isinstance(env, Task):
            return env
        if isinstance(env, _Discounted):
            return Task.of(env.env, env.discount if discount is None else discount)
        if isinstance(env, MDP | POMDP):
            env = TabularEnv(env) if isinstance(env, MDP) else POMDPEnv(env)
        if isinstance(env, gymnasium.Env | VectorEnv):
            own = getattr(env.unwrapped, "discount", USUAL_DISCOUNT)
            return _described(env, env, own if discount is None else discount)
        if dynamics := _if_dynamics(env):
            discount = check_discount(dynamics.discount if discount is None else discount)
            return Task(env=None, source=dynamics, discount=discount, dynamics=dynamics)
        is_old = all(callable(getattr(env, name, None)) for name in ("reset", "step"))
        raise InputError(
            "env must be an MDP, a POMDP, Dynamics or a Gymnasium environment, not a "
            f"{type(env).__name__}." + _OLD_GYM * is_old
        )

    @property
    def pomdp(self) -> POMDP | None:
        return self.build_pomdp() if self.build_pomdp else None

    @cached_property
    def spaces(self) -> Spaces:
        """Finding the origins of its observations may reset the task."""
        if self.dynamics:
            return self.dynamics.spaces
        spaces = gym_spaces.spaces_of(self.env)
        if self.columns is not None or not spaces.vectors or spaces.has_images:
            return spaces._replace(columns=self.columns or ())
        return spaces._replace(columns=self._far_columns())

    def _far_columns(self) -> Columns:
        """Origins for the coordinates that vary too little for float32, judged by two resets."""
        space = gym_spaces.single_spaces(self.env)[0]
        box: Any = flatten_space(space)
        widths = np.subtract(box.high, box.low, dtype=float)
        is_exact = box.dtype.kind != "f" and np.array([box.low > -_EXACT, box.high < _EXACT]).all()
        if box.dtype.itemsize < 8 or is_exact or self.is_well_scaled:
            return ()
        copies, starts = replace(self, columns=()).copies(), []
        for seed in 0, 1:
            copies.reset([seed])
            starts.append(np.ravel(cast(Any, flatten(space, copies.shown(0)))).tolist())
        origins = list(map(_origin, *starts, np.ravel(widths)))
        return tuple((f"state_{i}", x, ()) for i, x in enumerate(origins)) if any(origins) else ()

    @property
    def time_limit(self) -> int | None:
        """The task's time limit, if it has one. A table is given one, even under a wrapper."""
        if self.dynamics:
            return self.dynamics.step_limit
        if (own := gym_spaces.time_limit(self.env)) or self.mdp:
            return own or TABULAR_STEP_LIMIT
        core = self.env.unwrapped
        has_table = is_toy_text(core) or isinstance(core, TabularEnv | POMDPEnv)
        return USUAL_STEP_LIMIT if has_table else None

    @property
    def obeys_masks(self) -> bool:
        """A mask is only advice where a table gives the outcome of every action, as in Taxi."""
        if self.mdp:
            return bool((self.mdp.allowed.any(0) != self.mdp.allowed.all(0)).any())
        return not is_toy_text(gym_spaces.layers(self.env)[-1])

    @property
    def step_limit(self) -> int:
        """The longest episode of a method that needs every episode to end, as PPO does."""
        return self.time_limit or USUAL_STEP_LIMIT

    @property
    def is_safe_to_copy(self) -> bool:
        """Only our tasks and Gymnasium's are. Any other may drive a rig, or share its state."""
        return self.env is None or gym_spaces.is_from(self.env, "vemodels", "gymnasium")

    @property
    def is_well_scaled(self) -> bool:
        """Whether it is known to have no large constant: it is ours or Gymnasium's, unchanged."""
        if self.dynamics:
            step: Any = self.dynamics.step
            return getattr(step, "func", step).__module__.startswith("vemodels.")
        return self.is_safe_to_copy and not any(
            isinstance(layer, gymnasium.RewardWrapper) or type(layer) is TransformObservation
            for layer in gym_spaces.layers(self.env)
        )

    def probe_constant(self) -> float:
        """The large constant in the rewards of up to 100 random steps, or 0 if one terminates."""
        if self.is_well_scaled:
            return 0.0
        copies, rng, rewards = self.copies(vectors=True), np.random.default_rng(0), []
        copies.reset([0])
        for _, step in islice(copies.run(lambda _: copies.probes(rng)), _PROBED_STEPS):
            rewards.append(step.reward)
            if step.terminated or not constant_in(rewards):
                return 0.0
        return rewards[0]

    def defaults_for(self, command: str, protocol: str) -> Mapping[str, Any]:
        return self.defaults.get((command, protocol), {})

    def copies(self, count: int = 0, opened: ExitStack | None = None, **options: Any) -> Copies:
        """The task, ready to reset and step on the host. Every rollout there begins here.

        With a `count`, it makes that many new instances, which `opened` will close. Otherwise it
        steps the task's own environment, which may be a vector of them. The `options` are
        those of `Stepper`, and the limit is `time_limit` by default.
        """
        own = _on_host(self)
        gym_spaces.check_no_running_statistics(own)
        if count and self.remake:
            envs = [gym_spaces.from_factory(self.remake, opened) for _ in range(count)]
        else:
            envs = copies_of(own, count, opened) if count else [own]
        options["limit"] = options.get("limit") or self.time_limit or inf
        options |= {"columns": self.spaces.columns, "masked": self.obeys_masks}
        steppers = [Stepper(env, **options) for env in envs]
        return VectorCopies(*steppers) if isinstance(envs[0], VectorEnv) else Copies(steppers)


@dataclass(frozen=True, eq=False)
class _Discounted:
    """What `as_task` makes of an environment that can only be stepped."""

    env: Any
    discount: float

    def with_discount(self, discount: float) -> Self:
        return replace(self, discount=check_discount(discount))


def steps_a_task(function: _Function) -> _Function:
    """If the argument `env` is a factory, open one instance for the call and then close it."""

    @wraps(function)
    def call(env: Any, *others: Any, **keywords: Any) -> Any:
        with ExitStack() as opened:
            return function(gym_spaces.from_factory(env, opened), *others, **keywords)

    return cast(_Function, call)


def as_task(env: Any, discount: float | None = None) -> Any:
    """Convert an `MDP`, a `POMDP`, `Dynamics` or a Gymnasium environment to its most exact form.

    `collect` and `evaluate` take the result, which has `discount` and `with_discount`. It has `mdp`
    if its exact table is known, as from Gymnasium's `P`. By default the discount is the task's own,
    or else 0.99.
    """
    return open_task(env, discount).source


def open_task(env: Any, discount: float | None = None) -> Task:
    """The `Task` in its most exact form. Checking a table `P` may step the environment."""
    if isinstance(env := gym_spaces.from_factory(env), Task):
        return env
    task = Task.of(env, discount)
    env = _on_host(task)
    if _is_exact(env):
        return Task.of(env if discount is None else env.with_discount(discount))
    if is_transparent(env) and _is_exact(env.unwrapped):
        return _described(env, env.unwrapped.with_discount(task.discount), task.discount)
    if isinstance(env, gymnasium.Env) and (table := exact_form(env, task.discount)):
        return _described(env, table, task.discount)
    source, spaces = _Discounted(env, task.discount), gym_spaces.spaces_of(env)
    if spaces.vectors:
        return replace(task, source=source)
    check_table_size(spaces.observations, spaces.actions)
    firsts, sizes = zip(*spaces.digits, strict=True)
    observations = np.indices(sizes).reshape(len(sizes), -1).T + firsts
    return replace(task, source=source, coordinates=observations)


def _described(env: Any, source: Any, discount: float) -> Task:
    """The task that steps `env`, and has the parts of `source`."""
    is_exact = _is_exact(source)
    is_overridden = isinstance(source, ExactEnv) and not is_exact
    dynamics = None if is_overridden else _if_dynamics(getattr(source, "dynamics", None))
    is_mdp, is_pomdp = (is_exact and isinstance(source, kind) for kind in (TabularEnv, POMDPEnv))
    return Task(
        env=env,
        source=source,
        discount=check_discount(discount),
        mdp=source.mdp if is_mdp or is_pomdp else None,
        dynamics=dynamics,
        coordinates=source.coordinates if is_mdp else None,
        build_pomdp=(lambda: source.pomdp) if is_pomdp else None,
        defaults=getattr(source, "_command_defaults", {}),
        from_gymnasium=isinstance(source, TableEnv) if is_exact else not dynamics,
    )


def _origin(first: float, second: float, width: float) -> float:
    """A round number, so that instances of the task agree, or 0 if float32 needs none."""
    spread = abs(first - second) or min(width, 1) or 1  # A fixed start shows no variation.
    if not spread < FINEST * abs(first) < inf:
        return 0.0
    rounded = (float(f"{first:.{digits}g}") for digits in range(6, 18))
    return next(each for each in rounded if FINEST * abs(first - each) < spread)


def _is_exact(env: Any) -> bool:
    """A user's subclass with another `step` or `reset` is not, since the table or dynamics that
    it inherits would ignore those."""
    if not isinstance(env, ExactEnv):
        return False
    first = next(kind for kind in type(env).__mro__ if {"step", "reset"} & vars(kind).keys())
    return first.__module__.startswith("vemodels.")


def _on_host(task: Task) -> Any:
    """The task's environment, or one that steps its bare `Dynamics`."""
    if task.env is not None:
        return task.env
    from vemodels.environments.dynamics import DynamicsEnv

    return DynamicsEnv(task.source, bound=inf)


def _if_dynamics(found: Any) -> Dynamics | None:
    if found is None:
        return None
    from vemodels.environments.dynamics import Dynamics

    return found if isinstance(found, Dynamics) else None
