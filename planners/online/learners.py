"""The online learners, and how they explore."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from vemodels._support import registry
from vemodels._support.seeds import stream
from vemodels.data.constants import idle_constant, less_constant, note_constant
from vemodels.data.episodes import check_order
from vemodels.data.masks import Mask, obeying, or_random
from vemodels.data.replay import Recorder
from vemodels.data.spaces import Spaces, check_bounded, check_room
from vemodels.data.transitions import Transitions
from vemodels.environments.rollout import Copies, Step
from vemodels.environments.task import Task
from vemodels.errors import InputError, check_chance, check_count
from vemodels.interfaces import Context, Player, Policy
from vemodels.models.fitted import record_of
from vemodels.models.latent.model import OFFLINE_UPDATES, LatentModel, decay, usual_width
from vemodels.models.latent.training import CHUNK, TrainingState
from vemodels.models.latent.world import LatentWorld
from vemodels.models.neural.model import NeuralModel
from vemodels.planners.lookahead.policies import WorldPolicy
from vemodels.planners.online.checkpoints import Checkpoint
from vemodels.planners.planned import plan_with

_LONGEST_HOLD = 32
# The share of `exploration` that is used, and the noise: at the end, and before they decay.
_SHARE, _NOISE = (0.1, 0.5), (0.1, 0.3)
# It takes this multiple until so many steps have had an unusual reward or ended an episode.
_SPARSE_SHARE, _ENOUGH_EVENTS = 5, 40
_DITHERED_SHARE = 0.3


def round_ends(steps: int, rounds: int) -> list[int]:
    """The last step of each round, when `steps` are split into equal rounds."""
    return np.linspace(0, steps, min(rounds, steps) + 1).astype(int)[1:].tolist()


@dataclass(eq=False)
class Learner:
    """All that changes in online learning: the replay, the model, the policy and its carries.

    It calls the model's `fit` and then the planner after each round, and first on any initial log.
    Each is given its previous result as `start`, if it takes one. `learn_online` explains the rest.

    Attributes:
        schedule: the numbers of real steps after which `update` is due. Each round's end is one.
        unfitted: the model whose settings each fit uses.
        model: the latest fit.
        agent: the latest policy, with no exploration.
    """

    task: Task
    unfitted: Any
    loss: Any
    planner: Callable[..., Any]
    steps: int
    rounds: int
    exploration: float
    log: Transitions | None
    seed: int

    def __post_init__(self) -> None:
        check_chance("exploration", self.exploration)
        self.ends = round_ends(check_count("steps", self.steps), check_count("rounds", self.rounds))
        self.schedule = [0, *self.ends] if self.log else self.ends
        self._logged = len(self.log) if self.log else 0
        self._may_have_constant = self.task.spaces.vectors and not self.task.is_well_scaled
        check_room(self.task.spaces, self.steps + self._logged)
        self._replay = Recorder(self.task.spaces, self.task.discount, self.steps + self._logged)
        self._waiting: list[tuple[int, Step]] = []
        self._explorers: list[Explorer] = []
        if self.log:
            self._replay.extend(self.log)

    def init(self, copies: int, rng: np.random.Generator, start: Checkpoint) -> None:
        """Get ready to explore in some copies. To resume, first `observe` the stored steps."""
        seeds = stream(self.seed, "rounds").integers(2**31, size=len(self.schedule))
        self._seeds = dict(zip(self.schedule, seeds.tolist(), strict=True))
        self._explorers = [Explorer(self.task.spaces, rng) for _ in range(copies)]
        self.model, self.agent, self._constant = start.model, start.agent, 0.0
        if past := [due for due in self.schedule if due <= start.step]:
            self._constant = self._constant_at(past[-1])
            self._follow(past[-1])

    def act(self, copies: Copies) -> list[Any]:
        """Each copy's action, with exploration. Until the first update, they are all random."""
        shown = copies.observations, copies.begins, copies.masks, copies.previous
        return list(map(Explorer.act, self._explorers, *shown))

    def observe(self, copy: int, step: Step) -> None:
        """Take in a real step. Its action is the one that was taken, whatever the policy chose."""
        self._waiting.append((copy, step))

    def update(self, due: int) -> None:
        """Learn from the steps so far, and act on that from now on. `due` is from `schedule`."""
        if (constant := self._constant_at(due)) != self._constant:
            # What was learned is in other units, so it begins again from the replay.
            self._constant, self.model, self.agent = constant, None, None
        if due == self.steps:
            note_constant(constant)
        self._improve(less_constant(self.data, constant), due, self._seeds[due])
        self._follow(due)

    @property
    def data(self) -> Transitions:
        """The initial log, and every step since."""
        # The copies of a vector environment take turns, and their episodes must not be interleaved.
        for _, step in sorted(self._waiting, key=itemgetter(0)):
            self._replay.add(*step)
        self._waiting.clear()
        return self._replay.data

    def _improve(self, data: Transitions, due: int, seed: int) -> None:
        model = self.unfitted
        if isinstance(model, NeuralModel) and due == self.steps:
            model = replace(model, max_steps=4 * model.max_steps)  # The last fit is kept.
        arguments = {"seed": lambda: seed, "start": lambda: self.model}
        self.model = registry.call(model.fit, arguments, data, self.loss)
        self._plan(data, seed)

    def _plan(self, data: Transitions, seed: int) -> None:
        planned = plan_with(
            self.planner, self.model, data=data, discount=data.discount, seed=seed, start=self.agent
        )
        if planned.agent is None:
            raise InputError("Online learning needs a policy, but the planner gave only a score.")
        self.agent = planned.acting_in(self.task.spaces)

    def _constant_at(self, due: int) -> float:
        if not self._may_have_constant:
            return 0.0
        data, known = self.data, self._logged + due
        return idle_constant(data if len(data) == known else data[:known])

    def _exploration(self, due: int) -> tuple[float, ...]:
        """The arguments of `Explorer.follow` after an update."""
        return self.exploration, 0.0

    def _follow(self, due: int) -> None:
        exploration = self._exploration(due) if _has_signal(self.data) else (1, 0)
        for explorer in self._explorers:
            explorer.follow(self.agent, *exploration)


class LatentLearner(Learner):
    """Trains a `LatentModel` or `ModelFree` as it acts.

    It acts at random for up to a tenth of the steps. It then makes a few updates every few
    steps, and exploration decays with the learning rate. It explores more while rewards are rare.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        spaces, steps, logged = self.task.spaces, self.steps, self._logged
        # Short runs get more updates for each step, and so do actions with many coordinates.
        breadth = spaces.actions**0.5 if spaces.bounds else 1
        usual, most_random = int(100 * steps**0.5 * breadth), int(1000 * breadth)
        if self.unfitted.memory:  # Its updates are slower.
            usual, most_random = usual // 3, 2500
            if self.log:
                check_order(self.log)
        total = self.unfitted.max_steps or usual
        first = max(min(steps // 10, most_random) - logged, 0 if logged else 1)
        between = int(np.clip(2 * CHUNK * steps / total, 1, max(steps // 20, 1)))
        self.schedule = sorted({*range(first, steps, between), *self.ends})
        counts = np.maximum(np.diff(np.array(self.schedule) * total // steps, prepend=0), 1)
        counts[0] += min(logged, OFFLINE_UPDATES)
        self._counts = dict(zip(self.schedule, counts.tolist(), strict=True))
        self._decays = {due: float(decay(due / (steps + between))) for due in self.schedule}
        self._state: TrainingState | None = None
        self._history: list[tuple[int, float]] = []
        self._seconds = 0.0

    def init(self, copies: int, rng: np.random.Generator, start: Checkpoint) -> None:
        if self.unfitted.memory and copies > 1:
            raise InputError("A GRU learns in a single environment, not a vector of them.")
        # A shorter run may have had another default width.
        width = self.unfitted.width or (start.model and start.model.width)
        width = width or usual_width(self.task.spaces, self.steps + self._logged)
        # It can try the actions that the log lacks, so it does not keep to the log's.
        self.unfitted = replace(self.unfitted, width=width, supported=False)
        super().init(copies, rng, start)

    def observe(self, copy: int, step: Step) -> None:
        super().observe(copy, step)
        if self._explorers and (self.task.spaces.bounds or self.unfitted.memory):
            self._explorers[copy].notice(step.reward)

    @cached_property
    def model(self) -> LatentModel:
        """The training state as a fitted model. It is built only when it is asked for."""
        data = less_constant(self.data, self._constant)
        seed, loss = self._seed, self._trainer.loss()
        record = record_of(self._history, self._seconds, loss, transitions=len(data), seed=seed)
        return self.unfitted.with_state(self._state, data, record, seed=seed)

    def _improve(self, data: Transitions, due: int, seed: int) -> None:
        began, unfitted = time.perf_counter(), self.unfitted
        if self._state is None or self.agent is None:
            self._trainer = unfitted.trainer(data, self.loss)
            self._state = unfitted.init_state(data, self.loss, seed=seed, start=self.model)
        own = self.agent.world if isinstance(self.agent, WorldPolicy) else None
        acts_on_weights = isinstance(own, LatentWorld) and own.params is self._state.target.params
        rate = unfitted.learning_rate * (self._decays[due] if unfitted.anneal else 1)
        # With nothing to tell states apart by, training would only make the encoder collapse.
        count, rate = (self._counts[due], rate) if _has_signal(data) else (1, 0)
        rates, rng = np.full(count, rate, np.float32), stream(seed, "minibatches")
        self._state, history = self._trainer.update(self._state, data, rng, rates)
        done = self._history[-1][0] if self._history else 0
        self._history += [(done + updates, mean_loss) for updates, mean_loss in history]
        self._seconds += time.perf_counter() - began
        self._seed = seed
        vars(self).pop("model", None)  # The cached one is now out of date.
        if acts_on_weights:  # As with `greedy` and the searches, the policy holds nothing else.
            self.agent = replace(self.agent, world=self._state.target)
        else:  # A planner that learns something of its own, as `fvi` does, is called every time.
            self._plan(data, seed)

    def _exploration(self, due: int) -> tuple[float, ...]:
        left, data = self._decays[due], self.data
        share, noise = (float(np.interp(left, (0, 1), each)) for each in (_SHARE, _NOISE))
        events = np.count_nonzero((data.rewards != np.median(data.rewards)) | data.terminated)
        share = max(share, left * _SPARSE_SHARE * min(1, _ENOUGH_EVENTS / events))
        # A memory must see varied histories, so it also takes single random actions, most at first.
        dither = max(1 - due / self.steps / _DITHERED_SHARE, self.exploration)
        return self.exploration * share, noise, dither if self.unfitted.memory else 0


def learner_for(model: Any) -> type[Learner]:
    """A subclass of `LatentModel` that has a `fit` of its own is refitted, so that it is called."""
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise InputError(
            f"model must be an object with a fit, such as LatentModel(), not {model!r}."
        )
    is_latent = isinstance(model, LatentModel) and type(model).fit is LatentModel.fit
    return LatentLearner if is_latent else Learner


def _has_signal(data: Transitions) -> bool:
    """Until rewards differ or an episode terminates, every plan is as good as any other."""
    return bool(np.ptp(data.rewards) > 0 or data.terminated.any())


class Explorer:
    """εz-greedy (Dabney et al., 2021) for one copy of a task. With probability ε it takes a random
    allowed action, and repeats it for at least n steps with probability 1 / n, while it is allowed.

    Continuous actions also get Gaussian noise. Until it is given a policy to `follow`, every action
    is random.
    """

    def __init__(self, spaces: Spaces, rng: np.random.Generator) -> None:
        check_bounded(spaces)
        self._spaces, self._rng = spaces, rng
        self._low, self._high = np.transpose(spaces.bounds or [(0, 0)])
        self._player: Player | None = None
        self._held: Any = None
        self._epsilon, self._noise, self._dither, self._remembers = 1.0, 0.0, 0.0, False
        self._steps_left, self._reward = 0, np.nan

    def follow(
        self, policy: Policy | Callable[[Any], Any], epsilon: float, noise: float, dither: float = 0
    ) -> None:
        """Go on with the episode under another policy, which takes over the carry.

        `noise` is a standard deviation, as a share of half the actions' range. `dither` is the
        further probability of a random action that is not repeated.
        """
        self._epsilon, self._noise, self._dither = epsilon, noise, dither
        self._flattens = self._remembers = False
        if not isinstance(policy, Policy):
            choose = obeying(policy, self._spaces, self._rng)
            self._choose = lambda seen, context: choose(seen, context.mask)
            return
        seed = int(self._rng.integers(2**31))
        if self._player:
            self._player.switch_to(policy, seed)
        else:
            self._player = Player(policy, seed)
        self._choose, self._remembers = self._player.choose, bool(policy.recurrence)
        self._flattens = self._spaces.has_images and not policy.seen_spaces.has_images

    def notice(self, reward: float) -> None:
        """Stop repeating an action if the reward has changed. Repeats are there to cross a region
        of equal rewards, and elsewhere a held torque may throw a runner onto its back."""
        if reward != self._reward:
            self._steps_left, self._reward = 0, reward

    def act(self, observation: Any, begins: bool, mask: Mask = None, previous: Any = ()) -> Any:
        """`previous` holds the last reward and action, which a learned memory reads."""
        rng, bounds = self._rng, self._spaces.bounds
        if begins and self._player:
            self._player.reset()
        if begins or (self._steps_left and mask is not None and not mask[self._held]):
            self._steps_left = 0
        if not self._steps_left and (drawn := rng.random()) < self._epsilon + self._dither:
            longest = _LONGEST_HOLD if drawn < self._epsilon else 1
            self._steps_left = int(1 / max(rng.random(), 1 / longest))
            if bounds:
                self._held = rng.uniform(self._low, self._high)
            else:
                self._held = or_random(rng.integers(self._spaces.actions), mask, rng)
        if self._steps_left:
            self._steps_left -= 1
            if self._remembers:
                self._ask(observation, mask, previous)
            return self._held
        action = self._ask(observation, mask, previous)
        if not bounds:
            return action
        if self._noise:
            action = rng.normal(action, self._noise * (self._high - self._low) / 2)
        return np.clip(action, self._low, self._high)

    def _ask(self, observation: Any, mask: Mask, previous: Any) -> Any:
        seen = self._spaces.flatten(observation) if self._flattens else observation
        return self._choose(seen, Context(mask, *previous))
