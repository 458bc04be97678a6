"""Double DQN, which acts in a task and may learn from a model, or else acts in the model alone."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import VectorEnv

from vemodels._support import compiling, seeds
from vemodels._support.progress import Progress, silent
from vemodels.data.coverage import Coverage
from vemodels.data.spaces import Spaces
from vemodels.environments.dynamics import Dynamics
from vemodels.environments.task import Task, steps_a_task
from vemodels.errors import InputError, check_discount, check_type
from vemodels.interfaces import Prediction, World
from vemodels.models.fitted import fit_of
from vemodels.models.neural.model import NeuralModel
from vemodels.models.neural.world import NeuralWorld
from vemodels.planners.dqn.q_learning import DQNSettings, QLearner, QPolicy, QState, check_discrete
from vemodels.planners.dqn.runners import CompiledRunner, HostRunner, ImaginedTask, RealTask
from vemodels.planners.planned import Planned
from vemodels.planners.worlds import as_world, flattened, with_logged_states
from vemodels.policies import restricted, unrestricted
from vemodels.training import is_finite, train

_Runner = CompiledRunner | HostRunner
_DEFAULTS = DQNSettings()
_SCORED_EPISODES, _CURVE_POINTS = 100, 25
_STARTS = 10_000  # Logged states are resized to this many, so that all logs share compiled code.


@dataclass(frozen=True, eq=False)
class DQNResult:
    """One run of DQN. `episode_returns` against `episode_ends` is its learning curve.

    Attributes:
        episode_returns: the true, undiscounted return of each finished episode, in order.
        episode_ends: the number of environment steps taken when each episode ended.
        agent: the greedy policy, for `evaluate`, `collect` and `save`. Its `q_values(observations)`
            are the learned values.
    """

    episode_returns: np.ndarray
    episode_ends: np.ndarray
    agent: QPolicy

    @property
    def value(self) -> float:
        """The mean return of the last 100 episodes, exploration included."""
        return float(self.episode_returns[-_SCORED_EPISODES:].mean())

    @property
    def hold(self) -> int:
        """The number of steps for which `agent` repeats each action."""
        return self.agent.hold

    @property
    def spaces(self) -> Spaces:
        """The observations and actions of `agent`."""
        return self.agent.spaces


@steps_a_task
def double_dqn(
    env: Dynamics | gymnasium.Env | VectorEnv,
    model: Any = None,
    *,
    seed: int = 0,
    settings: DQNSettings = _DEFAULTS,
    discount: float | None = None,
    progress: Progress = silent,
) -> DQNResult:
    """Train double DQN in `env`, on the rewards and next states that `model` predicts if given.

    After van Hasselt et al. (2016), https://arxiv.org/abs/1509.06461. The visited states and the
    terminations are always the true ones. Termination ends the return, and truncation bootstraps.

    Args:
        env: the task. `Dynamics`, or an unwrapped environment with `.dynamics`, runs wholly
            compiled. Any other environment, including a vector environment, is stepped in Python
            and needs Box observations and Discrete actions.
        model: a fitted model or a `World`, or None to learn from the task itself. If it has an
            encoder, the Q-network sees its states. A `NeuralModel` gives its mean prediction.
        seed: the random seed of the network, the exploration and the task.
        settings: the number of steps and the hyperparameters.
        discount: γ. By default it is the model's, or else the environment's.
        progress: a function that is called with the steps done and their total.
    """
    check_type("settings", settings, DQNSettings, "DQNSettings")
    task = Task.of(env)
    check_discrete(task.spaces)
    if not task.spaces.vectors:
        raise InputError(
            f"DQN needs Box observations and Discrete actions, not {task.spaces}. Wrap the "
            "environment, or choose another planner."
        )
    world, unlogged = (None, ()) if model is None else _world_of(model, task.spaces)
    discount = check_discount((world or task).discount if discount is None else discount)
    with compiling.float32():
        size, constant = task.spaces.observations, 0.0 if world else task.probe_constant()
        if world:  # The network sees the model's states.
            size = jax.eval_shape(world.encode, np.zeros((1, size), np.float32)).shape[1]
        learner = QLearner(discount, settings, size, task.spaces.actions, unlogged, world, constant)
        if task.dynamics:
            runner = CompiledRunner(RealTask(task.dynamics), learner, seed)
            return _train(runner, (learner.encoder or task.dynamics).spaces, seed, progress)
        seen = replace(task, columns=world.spaces.columns) if world else task
        copies = seen.copies(flat=True, limit=inf)
        return _train(HostRunner(copies, learner, seed), copies.spaces, seed, progress)


def dqn(
    model: Any,
    *,
    task: Task | None,
    discount: float,
    start: Any,
    settings: DQNSettings,
    seed: int,
    progress: Progress,
) -> Planned:
    """The planner `dqn`. It acts and is scored in the task. With no task, or with a learned
    memory, it acts in the model."""
    # A neural model has no memory, and one of format version 1 has no `World` to ask.
    has_memory = not isinstance(model, NeuralModel | None) and as_world(model).recurrence
    if task is not None and not has_memory:
        stepped = task.dynamics or task.env
        result = double_dqn(
            stepped, model, seed=seed, settings=settings, discount=discount, progress=progress
        )
        return Planned(result.agent, result.value, _learning_curve(result, settings.steps))
    world, coverage = with_logged_states(as_world(model), None, seed)
    check_discrete(world.spaces)
    size, unlogged = coverage.states.shape[1], _unlogged(coverage, world.spaces)
    imagined = ImaginedTask(world, np.resize(coverage.states, (_STARTS, size)))
    learner = QLearner(discount, settings, size, world.spaces.actions, unlogged)
    with compiling.float32():
        runner = CompiledRunner(imagined, learner, seed)
        agent = _train(runner, world.spaces, seed, progress, unrestricted(start)).agent
    agent = replace(agent, encoder=world if world.has("encode") else None)
    return Planned(restricted(agent, coverage.support))


def _train(
    runner: _Runner, spaces: Spaces, seed: int, progress: Progress, start: QPolicy | None = None
) -> DQNResult:
    learner, settings = runner.learner, runner.learner.settings

    def advance(state: QState, rounds: range) -> tuple[QState, np.ndarray]:
        state, scores = runner.advance(state, len(rounds))
        if not is_finite(state.online.params):
            learner.check(state)
        return state, scores

    state, scores = train(
        advance,
        learner.init(seeds.key(seed, "q-network"), start.params if start else None),
        settings.rounds,
        chunk=runner.chunk,
        name="DQN",
        advice="The environment returned a NaN or infinite reward; check its step.",
        progress=lambda *rounds: progress(*(each * settings.round_steps for each in rounds)),
    )
    learner.check(state)
    params = jax.tree.map(np.array, state.online.params)
    agent = QPolicy(spaces=spaces, params=params, hold=settings.hold, encoder=learner.encoder)
    return DQNResult(*_episodes(np.concatenate(scores)), agent)


def _episodes(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's return and the steps taken when it ended, from a runner's scores."""
    rewards, ended, lengths = np.moveaxis(scores, -1, 0)
    steps, copies = np.nonzero(ended)
    if not steps.size:
        raise InputError(f"No episode ended in {lengths.sum():.0f} DQN steps; give it more steps.")
    returns = rewards.cumsum(0, dtype=np.float64)[steps, copies]
    for copy in np.unique(copies):
        returns[copies == copy] = np.diff(returns[copies == copy], prepend=0)
    return returns, lengths.sum(1, dtype=int).cumsum()[steps]


def _learning_curve(result: DQNResult, steps: int) -> list[float | None]:
    """The mean return of the episodes that ended in each of 25 equal parts of `steps`."""
    edges = np.linspace(0, steps, _CURVE_POINTS + 1)
    counts = np.histogram(result.episode_ends, edges)[0]
    totals = np.histogram(result.episode_ends, edges, weights=result.episode_returns)[0]
    return [round(total / n, 2) if n else None for total, n in zip(totals, counts, strict=True)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _MeanWorld(World):
    """A neural model's mean prediction. The real task says where its episodes terminate."""

    model: NeuralWorld

    def step(self, key: jax.Array, states: jax.Array, actions: jax.Array) -> Prediction:
        return Prediction(*self.model.mean(states, actions), jnp.ones(len(states)))


def _world_of(model: Any, spaces: Spaces) -> tuple[World, tuple[int, ...]]:
    """The model as a `World` whose states are vectors, and the actions that its log lacks."""
    if isinstance(model, NeuralModel):
        mean, coverage = fit_of(model).world.multiplied_out(), fit_of(model).coverage
        world: World = _MeanWorld(spaces=mean.spaces, discount=model.discount, model=mean)
    else:
        world = as_world(model)
        world, coverage = replace(world, coverage=None), world.coverage
    if world.spaces.has_images:
        raise InputError("DQN cannot give images to a model. Choose another planner.")
    world.spaces.check_same(spaces.flattened(), "model")
    if world.recurrence:
        raise InputError("double_dqn cannot carry a model's memory. Plan with fvi or search.")
    return flattened(world) if world.has("encode") else world, _unlogged(coverage, spaces)


def _unlogged(coverage: Coverage | None, spaces: Spaces) -> tuple[int, ...]:
    return tuple(np.setdiff1d(range(spaces.actions), coverage.actions).tolist()) if coverage else ()
