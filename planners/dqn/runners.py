"""The rounds of DQN, each of which acts and then learns: wholly compiled, or acting on the host.

A runner's `advance` plays up to `chunk` rounds. It gives the learner's next state, and scores
[T, C, 3] that hold each decision's true reward, whether it ended an episode, and its length.

A decision is an action that is held for H steps, or until it is forbidden or its episode ends.
Where one step hardly changes the value, the gaps between actions are lost in a network's error.

Axes: T decisions, C copies of the task, H steps, D observation coordinates.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import compiling
from vemodels._support.seeds import stream
from vemodels.data.masks import Mask, or_random, stacked
from vemodels.environments.dynamics import Dynamics, Episodes, draw_keys, typed_keys, unroll
from vemodels.environments.rollout import Copies, VectorCopies, columns_of
from vemodels.errors import InputError
from vemodels.interfaces import World
from vemodels.planners.dqn.q_learning import Decisions, QLearner, QState, q_in_numpy, q_values

_IMAGINED_STEPS = 100


@jax.tree_util.register_static
@dataclass(frozen=True)
class RealTask:
    dynamics: Dynamics


class ImaginedTask(NamedTuple):
    """Short episodes in a model, from logged `states` [N, D]. A refit needs no recompiling."""

    model: World
    states: Any

    @property
    def dynamics(self) -> Dynamics:
        members = self.model.members

        def reset(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            row, member = jax.random.randint(key, (2,), 0, jnp.array([len(self.states), members]))
            return jnp.asarray(self.states)[row], member

        def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
            (seen, member), (for_model, for_end) = state, jax.random.split(key)
            rows = jnp.tile(seen, (members, 1)), jnp.full(members, action)
            after, reward, continues = (each[member] for each in self.model.step(for_model, *rows))
            return (after, member), reward, jax.random.uniform(for_end) >= continues

        return Dynamics(
            reset=reset,
            step=step,
            observe=lambda state: state[0],
            num_actions=self.model.spaces.actions,
            step_limit=_IMAGINED_STEPS,
            discount=0,  # The learner discounts.
        )


_Task = RealTask | ImaginedTask


class CompiledRunner:
    """Acts in `Dynamics`, or in a model."""

    def __init__(self, task: _Task, learner: QLearner, seed: int) -> None:
        self.learner, self._on_device = learner, jax.device_put(learner)
        self._task, self._random = task, stream(seed, "planner")
        settings = learner.settings
        self._episodes = _begin(task, settings.hold, draw_keys(self._random, settings.copies))
        self.chunk = -(-32_768 // settings.round_steps)

    def advance(self, state: QState, rounds: int) -> tuple[QState, np.ndarray]:
        learner, random, copies = self.learner, self._random, self.learner.settings.copies
        shape = learner.settings.round_steps // copies, copies
        # NumPy draws faster than XLA does. It draws a whole chunk, so that one shape is compiled.
        actions = learner.explore(random, self.chunk, *shape)
        draws = actions, draw_keys(random, self.chunk, 2, *shape), learner.draw(random, self.chunk)
        state, self._episodes, scores = _play(
            self._task, self._on_device, state, self._episodes, draws, rounds
        )
        return state, np.asarray(scores)[:rounds].reshape(-1, copies, 3)


@partial(compiling.jit, static_argnames="hold")
def _begin(task: _Task, hold: int, keys: jax.Array) -> Episodes:
    states = jax.vmap(_held(task.dynamics, hold).reset)(typed_keys(keys))
    return Episodes(states, jnp.zeros(len(keys), jnp.int32))


@partial(compiling.jit_for_long_runs, donate_argnames="state")
def _play(
    task: _Task, learner: QLearner, state: QState, episodes: Episodes, draws: Any, rounds: int
) -> tuple[QState, Episodes, jax.Array]:
    dynamics, encoder = _held(task.dynamics, learner.settings.hold), learner.encoder

    def play_round(index: jax.Array, now: tuple[QState, Episodes, jax.Array]) -> Any:
        state, episodes, scores = now
        random_actions, keys, bits = jax.tree.map(itemgetter(index), draws)

        def act(carry: Any, observations: jax.Array, drawn: jax.Array) -> tuple[Any, jax.Array]:
            states = encoder.encode(observations) if encoder else observations
            best = q_values(state.online.params, states).argmax(-1)
            return carry, jnp.where(drawn < 0, best, drawn)

        (episodes, _), (seen, _) = unroll(dynamics, episodes, act, random_actions, keys)
        before, actions, (rewards, lengths, terminated), after, ended, _ = seen
        made = Decisions(before, actions, after, rewards, lengths, terminated)
        scored = jnp.stack([rewards.sum(-1), ended, lengths], -1, dtype=scores.dtype)
        return learner.learn(state, made, bits), episodes, scores.at[index].set(scored)

    scores = jnp.zeros((*draws[0].shape, 3))
    return jax.lax.fori_loop(0, rounds, play_round, (state, episodes, scores))


def _held(task: Dynamics, hold: int) -> Dynamics:
    """A task whose step is a decision. It pays the rewards [H], the length and the termination."""

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Any, jax.Array]:
        def one(now: tuple[Any, ...], key: jax.Array) -> tuple[tuple[Any, ...], jax.Array]:
            own, age, terminated = now
            is_over = terminated | (age >= task.step_limit)
            own, reward, terminated = task.step(key, own, action)
            after = own, age + 1, jnp.asarray(terminated, bool)
            kept = jax.tree.map(lambda old, new: jnp.where(is_over, old, new), now, after)
            return kept, jnp.where(is_over, 0, reward).astype(np.float32)

        keys = jax.random.split(key, hold) if hold > 1 else key[None]
        (own, age, terminated), rewards = jax.lax.scan(one, (*state, np.False_), keys)
        ended = terminated | (age >= task.step_limit)
        return (own, age), (rewards, age - state[1], terminated), ended

    return replace(
        task,
        reset=lambda key: (task.reset(key), jnp.int32(0)),
        step=step,
        observe=lambda state: task.observe(state[0]),
    )


class HostRunner:
    """Acts in a Gymnasium environment, in NumPy.

    The copies of a vector environment finish their decisions at different steps. So a round takes
    the first decisions to finish, and the rest wait for the next round.
    """

    def __init__(self, copies: Copies, learner: QLearner, seed: int) -> None:
        self._copies, self.learner, self._hold = copies, learner, learner.settings.hold
        self._for_updates, self._random = stream(seed, "planner"), stream(seed, "exploration")
        copies.reset([int(self._random.integers(2**31))])
        # Each copy's decision under way: where it began, its action and its rewards so far.
        self._held: list[Any] = [None] * copies.count
        self._made: list[Any] = []
        self._is_logged = ~np.isin(range(learner.num_actions), learner.unlogged)
        self.chunk = -(-1024 // learner.settings.round_steps)

    def advance(self, state: QState, rounds: int) -> tuple[QState, np.ndarray]:
        learner, count, scores = self.learner, self._copies.count, list[Any]()
        wanted, encoder = learner.settings.round_steps, learner.encoder
        play = self._step_all if isinstance(self._copies, VectorCopies) else self._decide
        for _ in range(rounds):
            values = partial(q_in_numpy, jax.tree.map(np.array, state.online.params), encoder)
            while (lacking := wanted - len(self._made)) > 0:
                draws = learner.explore(self._random, -(-lacking // count), count)
                scores += [play(values, drawn) for drawn in draws.tolist()]
            made, self._made = self._made[:wanted], self._made[wanted:]
            next_masks = stacked([self._usable(each[-1]) for each in made])
            columns = Decisions._make([*columns_of(each[:-1] for each in made), next_masks])
            decisions = jax.tree.map(lambda column: column[:, None], columns)
            state = _learn(learner, state, decisions, learner.draw(self._for_updates))
        return state, np.array(scores, float).reshape(-1, count, 3)

    def _decide(self, values: Any, drawn: list[int]) -> Any:
        """A whole decision in one environment. `_step_all` would slow a cheap task by a third."""
        (stepper,), (action,) = self._copies.steppers, drawn
        start, rewards = stepper.observation, [0.0] * self._hold
        action = self._allowed(action, values(start) if action < 0 else None, stepper.mask)
        for step in range(self._hold):
            _, _, rewards[step], after, terminated, truncated, _, mask = stepper.step(action)
            if (ended := terminated or truncated) or (mask is not None and not mask[action]):
                break
        self._made.append((start, action, after, rewards, step + 1, terminated, mask))
        return sum(rewards), ended, step + 1

    def _step_all(self, values: Any, drawn: list[int]) -> Any:
        """One step of each copy in a vector environment. An unfinished decision scores zeros."""
        held, scores, copies = self._held, [(0.0, False, 0)] * len(drawn), self._copies
        actions = [own[1] if own else action for own, action in zip(held, drawn, strict=True)]
        rows = values(np.asarray(copies.observations)) if min(actions) < 0 else repeat(None)
        actions = list(map(self._allowed, actions, rows, copies.masks))
        for copy, step in enumerate(copies.step(actions)):
            if step:
                before, action, reward, after, terminated, _, _, mask = step
                start, _, paid = held[copy] = held[copy] or (before, action, [])
                paid.append(reward)
                if step.ended or len(paid) == self._hold or (mask is not None and not mask[action]):
                    held[copy], scores[copy] = None, (sum(paid), step.ended, len(paid))
                    rewards = paid + [0.0] * (self._hold - len(paid))
                    self._made.append((start, action, after, rewards, len(paid), terminated, mask))
        return scores

    def _allowed(self, drawn: int, values: Any, mask: Mask) -> int:
        """The drawn action, or for −1 the one with the best of `values` [A], among the allowed."""
        mask = self._usable(mask)
        if drawn >= 0:
            return or_random(drawn, mask, self._random)
        return int((values if mask is None else np.where(mask, values, -np.inf)).argmax())

    def _usable(self, mask: Mask) -> Mask:
        """The allowed actions that the model knows."""
        if mask is not None and not (mask := mask & self._is_logged).any():
            raise InputError(
                "The task reached a state that allows only actions that the model's log lacks. "
                "Fit the model to more steps."
            )
        return mask


_learn = jax.jit(QLearner.learn, donate_argnames="state")
