"""Recurrent PPO from start to end, with its checkpoints, and the agent and curve that it gives."""

import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import haiku as hk
import jax
import numpy as np
from gymnasium.vector import VectorEnv

from vemodels._support import compiling
from vemodels._support.progress import Progress, silent
from vemodels._support.seeds import key, stream
from vemodels.data.spaces import Spaces
from vemodels.environments.dynamics import Dynamics, draw_keys
from vemodels.environments.task import Task, steps_a_task
from vemodels.environments.wrappers.hidden_coordinates import with_state_shown
from vemodels.errors import DivergedError, InputError, check_count, check_type
from vemodels.interfaces import NO_CONTEXT, Context, Policy, static
from vemodels.planners.ppo.checkpoints import Checkpoint
from vemodels.planners.ppo.learner import LOSSES, Learner, Moments, Rates
from vemodels.planners.ppo.network import AgentNetwork, Carry
from vemodels.planners.ppo.runners import CompiledRunner, Draws, HostRunner, ReturnTally, Run
from vemodels.planners.ppo.settings import Method, MethodName, PPOSettings, choose_method
from vemodels.storage.archive import Contents, Format
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP

FINAL_SHARE = 0.05
FINAL_EPISODES = 30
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
    """The episodes of training, by the update in which they ended.

    Attributes:
        steps: the environment steps taken by the end of each update, [U].
        episodes: how many episodes ended in each update, including truncated ones, [U].
        return_sums, discounted_sums: the sums of their undiscounted and discounted returns, [U].
        agent: the trained agent, for `evaluate`, `collect` and `save`.
        losses: the unweighted `critic_loss`, `successor_loss` and `discrepancy_loss` in each
            update, [U]. A loss that the method lacks is NaN.
    """

    steps: np.ndarray
    episodes: np.ndarray
    return_sums: np.ndarray
    discounted_sums: np.ndarray
    agent: Policy = field(repr=False)
    losses: dict[str, np.ndarray] = field(repr=False)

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

    def _final(self, sums: np.ndarray) -> float:
        enough = int(np.searchsorted(self.episodes[::-1].cumsum(), FINAL_EPISODES)) + 1
        return self._mean(sums, slice(-max(enough, int(FINAL_SHARE * len(sums))), None))

    def _mean(self, sums: np.ndarray, span: Any) -> float:
        count = self.episodes[span].sum()
        return float(sums[span].sum() / count) if count else np.nan


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecurrentPolicy(Policy):
    """Samples its actions as in training. The carry is the GRU's state and the last action."""

    params: hk.Params
    moments: Moments | None  # Those of the observations, if the policy standardises them.
    recurrent: bool = static()

    def init(self) -> Carry:
        return self._network.blank(1)

    def act(
        self, carry: Any, observation: jax.Array, key: jax.Array, context: Context = NO_CONTEXT
    ) -> tuple[Any, jax.Array]:
        network = self._network
        inputs = self.moments.standardize(observation) if self.moments else observation
        noise = network.distribution.noise_from(key)
        carry, actions = network.act(self.params, carry, inputs[None], noise[None], context.mask)
        return carry, actions[0]

    @property
    def _network(self) -> AgentNetwork:
        hidden = len(self.params["actor"]["b"])
        return AgentNetwork(Method(recurrent=self.recurrent), self.spaces, hidden)


def _pack(policy: RecurrentPolicy) -> Contents:
    header = {"spaces": policy.spaces._asdict(), "recurrent": policy.recurrent}
    moments = policy.moments and policy.moments._asdict()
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


@steps_a_task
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
    """Train one agent by PPO, and return it with its learning curve.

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
    """
    check_type("settings", settings, PPOSettings, "PPOSettings")
    parts = choose_method(method, settings)
    if isinstance(env, MDP | POMDP | VectorEnv):
        raise InputError(
            f"PPO needs Dynamics or a gymnasium.Env, not a {type(env).__name__}. For an MDP or a "
            "POMDP, pass tabular_dynamics(task)."
        )
    task, seed = Task.of(env, discount), check_count("seed", seed, least=0)
    stored = Checkpoint(None if checkpoint is None else Path(checkpoint), seed)
    task = stored.with_time_limit(with_state_shown(task) if parts.sees_state else task)

    with compiling.float32(), ExitStack() as opened:
        runner: CompiledRunner | HostRunner = (
            CompiledRunner(task.dynamics, settings.steps)
            if task.dynamics
            else HostRunner(task, settings.copies, opened)
        )
        weights = settings.default_weights(parts, runner.spaces.observations)
        settings = replace(settings, **stored.loss_weights(weights))
        learner = Learner.of(parts, runner.spaces, settings, stored.shares_layer)
        learner = replace(learner, constant=task.probe_constant())
        init = Learner.init.eval_shape if stored.has_run else Learner.init
        fresh = Run(
            init(learner, key(seed, "network"), key(seed, "features")),
            learner.network.blank(learner.copies),
            ReturnTally.blank(learner.copies),
            runner.begin(draw_keys(stream(seed, "first episodes"), learner.copies)),
        )
        identity = {"method": method, "seeds": (seed,), "discount": task.discount}
        identity |= {name: np.asarray(value).item() for name, value in asdict(settings).items()}
        identity["shares_layer"] = stored.shares_layer
        run, history = stored.resume(identity, runner.probe() if stored.path else {}, fresh)
        saved_at = time.monotonic()
        for update in range(len(history), settings.updates):
            rates = Rates.at(update, settings, task.discount)
            run, report = runner.update(learner, run, _draw(learner, settings, seed, update), rates)
            done = (update + 1) * settings.update_steps
            _check_finite(np.asarray(report.finite), f"step {done:,} of seed {seed}", stored.path)
            history.append((np.asarray(report.sums), np.asarray(report.losses)))
            if update + 1 == settings.updates or time.monotonic() >= saved_at + CHECKPOINT_SECONDS:
                stored.write(run, history)
                saved_at = time.monotonic()
            progress(done, settings.updates * settings.update_steps)

    state = jax.device_get(run.learner)
    moments = state.observations if settings.standardize else None
    agent = RecurrentPolicy(
        spaces=runner.spaces, params=state.params, moments=moments, recurrent=parts.recurrent
    )
    steps = settings.update_steps * np.arange(1, settings.updates + 1)
    (episodes, returns, discounted), losses = np.stack(history, -1).astype(float)
    by_name = dict(zip(LOSSES, losses, strict=True))
    return PPOResult(steps, episodes, returns, discounted, agent, by_name)


def _draw(learner: Learner, settings: PPOSettings, seed: int, update: int) -> Draws:
    # Each update has its own stream, so a checkpoint need not store a generator's state.
    random, shape = stream(seed, f"update {update}"), (settings.rollout_steps, settings.copies)
    orders = np.stack([random.permutation(settings.copies) for _ in range(settings.epochs)])
    return Draws(
        learner.network.distribution.noise(random, *shape),
        draw_keys(random, 2, *shape),
        orders.reshape(settings.epochs * settings.minibatches, -1),
    )


def _check_finite(finite: np.ndarray, when: str, path: Path | None) -> None:
    if not finite.all():
        what, advice = _CAUSES[finite.argmin()]
        kept = f" The last checkpoint, {path}, is kept." if path and path.exists() else ""
        raise DivergedError(f"{what} was NaN or infinite by {when}. {advice}.{kept}")
