"""Recurrent PPO from start to end, with its checkpoints, and the agent and curve that it gives."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import haiku as hk
import jax
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling
from vemodels._support.progress import Progress, silent
from vemodels._support.seeds import key, stream
from vemodels.data.spaces import Spaces
from vemodels.environments.dynamics import Dynamics, draw_keys
from vemodels.environments.task import Task
from vemodels.environments.wrappers.hidden_coordinates import with_state_shown
from vemodels.errors import DivergedError, InputError, check_type, unknown
from vemodels.interfaces import Policy, static
from vemodels.planners.ppo import checkpoints
from vemodels.planners.ppo.learner import LOSSES, Learner, LearnerState, Moments
from vemodels.planners.ppo.network import (
    METHODS,
    AgentNetwork,
    Carry,
    Method,
    Rates,
    distribution_for,
)
from vemodels.planners.ppo.runners import CompiledTask, Draws, HostTask, ReturnTally, Run
from vemodels.planners.ppo.settings import PROJECTED, MethodName, PPOSettings
from vemodels.storage.archive import Contents, Format
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP
from vemodels.training.batches import stack

FINAL_SHARE = 0.05
FINAL_EPISODES = 30

_act = jax.jit(Learner.act, static_argnums=0)
CHECKPOINT_SECONDS = 30.0
_DEFAULTS = PPOSettings()

# These are in the order of `Report.finite`, where a NaN in one causes NaNs in the next.
_CAUSES = (
    ("An observation", "Fix the task"),
    ("A reward", "Fix the task"),
    ("The loss", "Lower learning_rate, or standardize the observations"),
)


@dataclass(frozen=True, eq=False)
class PPOResult:
    """The episodes of one seed's training, by the update in which they ended.

    Attributes:
        steps: the environment steps taken by the end of each update, [U].
        episodes: how many episodes ended in each update, including truncated ones, [U].
        return_sums, discounted_sums: the sums of their undiscounted and discounted returns, [U].
        losses: the unweighted `critic_loss`, `successor_loss` and `discrepancy_loss` in each
            update, [U]. A loss that the method lacks is NaN.
    """

    steps: np.ndarray
    episodes: np.ndarray
    return_sums: np.ndarray
    discounted_sums: np.ndarray
    _learner: Learner = field(repr=False)
    _state: LearnerState = field(repr=False)
    _spaces: Any = field(default=None, repr=False)
    losses: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def agent(self) -> Policy:
        """The trained agent, for `evaluate`, `collect` and `save`."""
        return RecurrentPolicy(
            spaces=self._spaces,
            params=self._state.params,
            moments=self._state.observations if self._learner.standardize else None,
            recurrent=self._learner.network.method.recurrent,
        )

    @property
    def value(self) -> float:
        """The mean undiscounted return in the last 5% of the updates, or in enough updates to hold
        30 episodes if that is more. It is NaN if no episode ended."""
        return self._final(self.return_sums)

    @property
    def discounted_value(self) -> float:
        """The mean discounted return of the same episodes."""
        return self._final(self.discounted_sums)

    def curve(self, points: int = 25, *, discounted: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The last step of each of `points` spans of training, and the mean return in each.

        A span in which no episode ended has NaN.
        """
        spans = np.array_split(np.arange(len(self.steps)), min(points, len(self.steps)))
        sums = self.discounted_sums if discounted else self.return_sums
        means = [self._mean(sums, span) for span in spans]
        return self.steps[[span[-1] for span in spans]], np.array(means)

    def player(self, seed: int = 0) -> "PPOPlayer":
        """The trained agent with a blank memory. Take a new player for each episode."""
        return PPOPlayer(self._learner, self._state, seed)

    def _final(self, sums: np.ndarray) -> float:
        enough = int(np.searchsorted(self.episodes[::-1].cumsum(), FINAL_EPISODES)) + 1
        return self._mean(sums, slice(-max(enough, int(FINAL_SHARE * len(sums))), None))

    def _mean(self, sums: np.ndarray, span: Any) -> float:
        count = self.episodes[span].sum()
        return float(sums[span].sum() / count) if count else np.nan


class PPOPlayer:
    """Call it with each observation vector [D] of an episode in turn, for a sampled action.

    A discrete action counts from 0. A continuous one is a vector [A], which is not clipped.
    """

    def __init__(self, learner: Learner, state: LearnerState, seed: int) -> None:
        self._network, self._act = learner.network, partial(_act, learner, jax.device_put(state))
        self._carry, self._random = self._network.blank(1), stream(seed, "player")

    def __call__(self, observation: ArrayLike) -> Any:
        seen = arrays.finite("observation", observation, (self._network.observation_size,))
        noise = self._network.distribution.noise(self._random, 1)
        with compiling.float32():
            self._carry, actions = self._act(self._carry, seen[None], noise)
        return np.asarray(actions)[0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecurrentPolicy(Policy):
    """Samples its actions as in training. The carry is the GRU's state and the last action.

    Attributes:
        moments: the observations' means and variances, if the policy standardises them.
    """

    params: hk.Params
    moments: Moments | None
    recurrent: bool = static()

    def init(self) -> Carry:
        return self._network.blank(1)

    def act(self, carry: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        network = self._network
        inputs = self.moments.standardize(observation) if self.moments else observation
        noise = network.distribution.noise_from(key)
        carry, actions = network.act(self.params, carry, inputs[None], noise[None])
        return carry, actions[0]

    @property
    def _network(self) -> AgentNetwork:
        return AgentNetwork(
            method=Method(recurrent=self.recurrent),
            distribution=distribution_for(self.spaces),
            observation_size=self.spaces.observations,
            hidden=len(self.params["actor"]["b"]),
            features=0,
        )


def _pack(policy: RecurrentPolicy) -> Contents:
    header = {"spaces": policy.spaces._asdict(), "recurrent": policy.recurrent}
    moments = policy.moments.by_name() if policy.moments else None
    return Contents(header, {"weights": policy.params, "observation_moments": moments})


def _unpack(stored: Contents) -> RecurrentPolicy:
    moments = stored.nested("observation_moments")
    return RecurrentPolicy(
        spaces=Spaces(**stored.header["spaces"]),
        params=stored.nested("weights"),
        moments=Moments(**moments) if moments else None,
        recurrent=stored.header["recurrent"],
    )


FORMAT = Format(RecurrentPolicy, 1, _pack, _unpack)


def recurrent_ppo(
    env: Dynamics | gymnasium.Env,
    method: MethodName = "gvd",
    *,
    seed: int = 0,
    settings: PPOSettings = _DEFAULTS,
    discount: float | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
) -> PPOResult:
    """Train one agent by PPO.

    After Schulman et al. (2017), https://arxiv.org/abs/1707.06347, and Koepernik et al. (2025),
    https://openreview.net/forum?id=IrpcqYhREq.

    Args:
        env: the task. `Dynamics`, or an unwrapped environment with `.dynamics`, runs wholly
            compiled. Any other with Discrete or Box actions is copied and stepped in Python.
        method: the agent's memory and auxiliary loss.
        seed: the random seed of the network, the actions and the task.
        settings: the number of steps and the hyperparameters.
        discount: γ. By default it is the environment's own, or else 0.99.
        checkpoint: a file to write every 30 seconds and at the end. If it exists, training resumes
            from it, and gives the same result as an uninterrupted run. If `steps` has been raised,
            training continues on the learning-rate schedule of the longer run.
        progress: a function that is called with the steps done and their total.

    Returns:
        The agent and its learning curve.
    """
    return recurrent_ppo_seeds(
        env,
        method,
        seeds=[seed],
        settings=settings,
        discount=discount,
        checkpoint=checkpoint,
        progress=progress,
    )[0]


def recurrent_ppo_seeds(
    env: Dynamics | gymnasium.Env,
    method: MethodName = "gvd",
    *,
    seeds: Sequence[int],
    settings: PPOSettings = _DEFAULTS,
    discount: float | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
) -> list[PPOResult]:
    """Run `recurrent_ppo` for each of `seeds`, and return a result for each.

    The other arguments are those of `recurrent_ppo`, and one `checkpoint` holds all the seeds. In a
    compiled environment the runs are vectorised.
    """
    check_type("settings", settings, PPOSettings, "PPOSettings")
    parts = choose_method(method, settings)
    if not len(seeds):
        raise InputError("Give at least one seed.")
    if isinstance(env, MDP | POMDP | VectorEnv):
        raise InputError(
            f"PPO needs Dynamics or a gymnasium.Env, not a {type(env).__name__}. For an MDP or a "
            "POMDP, pass tabular_dynamics(task)."
        )
    task, path = Task.of(env, discount), None if checkpoint is None else Path(checkpoint)
    task = with_state_shown(task) if parts.sees_state else task
    discount = task.discount
    if path and not path.parent.is_dir():
        raise InputError(f"The checkpoint's folder {path.parent} does not exist. Make it first.")
    resumed = checkpoints.read(path) if path and path.exists() else None
    task = checkpoints.with_first_time_limit(resumed, task) if resumed else task

    with compiling.float32():
        runner: CompiledTask | HostTask = (
            CompiledTask(task.dynamics, settings.steps)
            if task.dynamics
            else HostTask(task, len(seeds), settings.copies)
        )
        weights = settings.default_weights(bool(parts.successors), runner.spaces.observations)
        settings = replace(
            settings, **checkpoints.as_begun(resumed, weights) if resumed else weights
        )
        shares_layer = bool(resumed and checkpoints.shares_layer(resumed))
        learner = _learner(runner, parts, settings, shares_layer)
        runs = stack([_begin(runner, learner, seed) for seed in seeds])
        history = checkpoints.History([], [])
        identity = {"method": method, "seeds": tuple(map(int, seeds)), "discount": discount}
        identity |= {name: np.asarray(value).item() for name, value in asdict(settings).items()}
        identity["shares_layer"] = shares_layer
        probe = runner.probe() if path else {}
        if path and resumed:
            runs, history = checkpoints.restore(path, resumed, identity, probe, runs)
        saved_at = time.monotonic()
        for update in range(len(history.sums), settings.updates):
            draws = stack([_draw(learner, settings, seed, update) for seed in seeds])
            runs, report = runner.update(learner, runs, draws, Rates.at(update, settings, discount))
            done = (update + 1) * settings.update_steps
            _check_finite(np.asarray(report.finite), seeds, done, path)
            history.sums.append(np.asarray(report.sums))
            history.losses.append(np.asarray(report.losses))
            is_last = update + 1 == settings.updates
            if path and (is_last or time.monotonic() >= saved_at + CHECKPOINT_SECONDS):
                checkpoints.write(path, identity, probe, runs, history)
                saved_at = time.monotonic()
            progress(done, settings.updates * settings.update_steps)

    steps = settings.update_steps * np.arange(1, settings.updates + 1)
    states = jax.device_get(runs.learner)
    sums, losses = (np.stack(entries, -1).astype(float) for entries in history)
    return [
        PPOResult(
            steps,
            *sums[index],
            learner,
            jax.tree.map(itemgetter(index), states),
            runner.spaces,
            dict(zip(LOSSES, losses[index], strict=True)),
        )  # type: ignore[call-arg]
        for index in range(len(seeds))
    ]


def choose_method(name: str, settings: PPOSettings) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    if settings.pretrain_steps and not METHODS[name].successors:
        raise InputError(f"{name} learns nothing without rewards. Pre-train sf or gvd.")
    return METHODS[name]


def _learner(
    runner: CompiledTask | HostTask, method: Method, settings: PPOSettings, shares_layer: bool
) -> Learner:
    projects = settings.feature_type in PROJECTED
    network = AgentNetwork(
        method=method,
        distribution=distribution_for(runner.spaces),
        observation_size=runner.spaces.observations,
        hidden=settings.hidden,
        features=settings.features if projects else runner.spaces.observations,
        shares_layer=shares_layer,
    )
    return Learner(
        network=network,
        copies=settings.copies,
        observation_discounts=settings.observation_discounts,
        scale_rewards=settings.scale_rewards,
        standardize=settings.standardize,
        projects=projects,
    )


def _begin(runner: CompiledTask | HostTask, learner: Learner, seed: int) -> Run:
    return Run(
        learner.init(key(seed, "network"), key(seed, "features")),
        learner.network.blank(learner.copies),
        ReturnTally.blank(learner.copies),
        runner.begin(draw_keys(stream(seed, "first episodes"), learner.copies)),
    )


def _draw(learner: Learner, settings: PPOSettings, seed: int, update: int) -> Draws:
    # Each update has its own stream, so a checkpoint need not store a generator's state.
    random, shape = stream(seed, f"update {update}"), (settings.rollout_steps, settings.copies)
    orders = np.stack([random.permutation(settings.copies) for _ in range(settings.epochs)])
    return Draws(
        learner.network.distribution.noise(random, *shape),
        draw_keys(random, 2, *shape),
        orders.reshape(settings.epochs * settings.minibatches, -1),
    )


def _check_finite(finite: Any, seeds: Sequence[int], steps: int, path: Path | None) -> None:
    if not finite.all():
        index, cause = np.argwhere(~finite)[0]
        what, advice = _CAUSES[cause]
        kept = f" The last checkpoint, {path}, is kept." if path and path.exists() else ""
        raise DivergedError(
            f"{what} was NaN or infinite by step {steps:,} of seed {seeds[index]}. {advice}.{kept}"
        )
