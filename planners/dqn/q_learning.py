"""Double Q-learning: its settings, network, replay, updates and policy. It never steps a task.

Axes: T decisions, C copies of the task, H steps, D observation coordinates, A actions.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling, footprint
from vemodels.data.spaces import Spaces
from vemodels.errors import DivergedError, InputError, check_chance, check_count, check_positive
from vemodels.interfaces import NO_CONTEXT, Context, Policy, Recurrence, World, static
from vemodels.nets import mlp
from vemodels.planners.worlds import check_size
from vemodels.returns import double_q_target, only_allowed
from vemodels.storage import archive
from vemodels.storage.archive import Contents, Format
from vemodels.training import Adam, Batch, is_finite

_UNLOGGED_VALUE = -(2.0**100)


@dataclass(frozen=True, kw_only=True)
class DQNSettings:
    """How double DQN trains. It alternates `round_steps` steps of acting with their updates.

    Attributes:
        width: the number of units in the Q-network's one tanh layer.
        steps: the total number of environment steps, rounded up to whole rounds.
        learning_rate: Adam's learning rate.
        anneal: whether the learning rate falls linearly to 0.
        batch_size: the number of transitions in each update.
        update_every: the environment steps between updates.
        target_every: the environment steps between updates of the target network.
        epsilon: the probability of a random action.
        replay_size: how many of the latest transitions the replay buffer keeps.
        round_steps: the steps in a round. It must be a multiple of `update_every` and of `copies`.
        copies: how many copies of the task share a round's steps. An environment without
            `Dynamics` is one copy, or as many as a vector environment has.
        hold: the number of steps for which each action is repeated, as one decision. `steps` still
            counts environment steps, and the other settings then count decisions.
        discount_decisions: whether a decision is discounted as one step, with the mean of its
            rewards. DQN then looks `hold` times further ahead than the task's γ does, and can
            foresee a slow drift to failure.
    """

    width: int = 64
    steps: int = 2_500_000
    learning_rate: float = 1e-3
    anneal: bool = True
    batch_size: int = 32
    update_every: int = 4
    target_every: int = 512
    epsilon: float = 0.05
    replay_size: int = 1_000_000
    round_steps: int = 256
    copies: int = 16
    hold: int = 1
    discount_decisions: bool = True

    def __post_init__(self) -> None:
        counts = "width steps batch_size update_every target_every replay_size round_steps copies"
        for name in counts.split():
            check_count(name, getattr(self, name))
        check_size("hold", self.hold)
        check_positive("dqn_learning_rate", self.learning_rate)
        check_chance("epsilon", self.epsilon)
        steps = self.round_steps
        for name in ("update_every", "copies"):
            if steps % (count := getattr(self, name)):
                raise InputError(f"round_steps ({steps}) must be a multiple of {name} ({count}).")
        for name in ("target_every", "replay_size"):
            if (count := getattr(self, name)) < steps:
                raise InputError(f"{name} ({count}) must be at least round_steps ({steps}).")

    @classmethod
    def paper(cls) -> Self:
        """The settings of the paper's table 1: one copy, and an update after every fourth step."""
        return cls(
            learning_rate=5e-4,
            anneal=False,
            target_every=2000,
            round_steps=4,
            copies=1,
            discount_decisions=False,
        )

    @property
    def rounds(self) -> int:
        return -(-self.steps // (self.round_steps * self.hold))


def check_discrete(spaces: Spaces) -> None:
    if spaces.bounds:
        raise InputError(
            f"DQN needs Discrete actions, but this task has {spaces}. The planners search and fvi "
            "take continuous actions."
        )


class Decisions(NamedTuple):
    """Decisions [T, C, ...]. `rewards` [T, C, H] has each step's reward, and 0 past `lengths`."""

    observations: Any
    actions: Any
    next_observations: Any
    rewards: Any
    lengths: Any
    terminated: Any
    next_masks: Any = None


class QState(NamedTuple):
    online: Adam
    target_params: hk.Params
    replay: Batch
    rounds: Any


_NETWORK = hk.transform(partial(mlp, name=("hidden", "output")))


@partial(jax.jit, static_argnums=(1, 2, 3))
def first_params(key: jax.Array, width: int, size: int, num_actions: int) -> hk.Params:
    return _NETWORK.init(key, jnp.zeros(size), (width, num_actions))


def q_values(params: hk.Params, observations: jax.Array) -> jax.Array:
    """Q(s, ·): [..., D] → [..., A]."""
    return _NETWORK.apply(params, None, observations, params["output"]["w"].shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class QLearner:
    """Double Q-learning (van Hasselt et al., 2016), as pure functions of a `QState`.

    Attributes:
        unlogged: actions of which the model knows nothing. They are never taken, and their values
            stay at `_UNLOGGED_VALUE`.
        world: the model whose predictions it learns from, in place of what really happened.
        constant: a reward whose value for ever is taken from every Q. That keeps the best policy.
    """

    discount: float
    settings: DQNSettings = static()
    state_size: int = static()
    num_actions: int = static()
    unlogged: tuple[int, ...] = static(default=())
    world: World | None = None
    constant: float = static(default=0.0)

    @property
    def encoder(self) -> World | None:
        return self.world if self.world and self.world.has("encode") else None

    def init(self, key: jax.Array, params: hk.Params | None = None) -> QState:
        settings = self.settings
        params = params or first_params(key, settings.width, self.state_size, self.num_actions)
        biases = np.array(params["output"]["b"])
        biases[biases == _UNLOGGED_VALUE] = 0  # A longer log may have tried the action since.
        biases[list(self.unlogged)] = _UNLOGGED_VALUE
        params = {**params, "output": {**params["output"], "b": biases}}
        rounds = min(settings.replay_size // settings.round_steps, settings.rounds)
        footprint.check_replay(size := rounds * settings.round_steps, self.state_size)
        vectors, numbers = np.zeros((size, self.state_size), np.float32), np.zeros(size, np.float32)
        replay = Batch(vectors, numbers.astype(np.int32), numbers, numbers, vectors, None)
        state = QState(jax.jit(Adam.of)(params), params, replay, np.int32(0))
        return jax.tree.map(jnp.array, state)  # The runners overwrite it, so it shares nothing.

    def draw(self, random: np.random.Generator, *leading: int) -> np.ndarray:
        """Random bits that pick a round's minibatches, [*leading, updates, batch size]."""
        updates = self.settings.round_steps // self.settings.update_every
        shape = *leading, updates, self.settings.batch_size
        return random.integers(2**31, size=shape, dtype=np.int32)

    def explore(self, random: np.random.Generator, *shape: int) -> np.ndarray:
        """Draw a random action with probability ε, and otherwise −1, which means the greedy one."""
        explores = random.random(shape) < self.settings.epsilon
        known = np.delete(np.arange(self.num_actions), list(self.unlogged))
        return np.where(explores, known[random.integers(len(known), size=shape)], -1)

    def as_batch(self, decisions: Decisions, key: jax.Array) -> Batch:
        """One transition for each decision. A model replaces the states and the rewards."""
        rows = jax.tree.map(lambda column: jax.lax.collapse(column, 0, 2), decisions)
        states, actions, after, rewards, lengths, terminated, next_masks = rows
        steps = jnp.arange(rewards.shape[1])
        if world := self.world:

            def one(states: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
                after, rewards, _ = world.step(jax.random.fold_in(key, step), states, actions)
                is_taken = step < lengths
                return jnp.where(is_taken[:, None], after, states), jnp.where(is_taken, rewards, 0)

            states = world.encode(states)
            after, by_step = jax.lax.scan(one, states, steps)
            rewards = by_step.T
        if self.settings.discount_decisions:
            paid, onward = rewards.mean(1), self.discount
        else:
            paid, onward = (rewards * self.discount**steps).sum(1), self.discount**lengths
        discounts = jnp.where(terminated, 0.0, onward)
        if self.constant:
            paid -= self.constant * (1 - discounts) / (1 - self.discount)
        return Batch(states, actions, paid, discounts, after, None, next_masks)

    def learn(self, state: QState, decisions: Decisions, bits: jax.Array) -> QState:
        """Store one round's decisions, and make that round's updates. `bits` is a `draw`."""
        settings, size = self.settings, len(state.replay.actions)
        seen, replay = state.rounds * settings.round_steps, state.replay
        new = self.as_batch(decisions, jax.random.key(bits[0, 0]))
        if new.next_masks is not None and replay.next_masks is None:
            replay = replay._replace(next_masks=jnp.ones((size, self.num_actions), bool))
        store = partial(jax.lax.dynamic_update_slice_in_dim, start_index=seen % size, axis=0)
        replay = jax.tree.map(lambda old, new: store(old, new.astype(old.dtype)), replay, new)
        seen += settings.round_steps
        rows = jax.lax.rem(bits, jnp.minimum(seen, size))
        batches = jax.tree.map(lambda column: column[rows], replay)
        # The target network is fixed within a round, so one large product serves every update.
        target_next = q_values(state.target_params, batches.next_states)
        rate, updates = settings.learning_rate, len(bits)
        last_rate = 0 if settings.anneal else rate
        schedule = optax.linear_schedule(rate, last_rate, settings.rounds * updates)
        rates = schedule(state.rounds * updates + jnp.arange(updates))
        online = state.online.descend(self._loss, rates, (batches, target_next))
        due = seen % settings.target_every < settings.round_steps
        target_params = optax.tree.where(due, online.params, state.target_params)
        return QState(online, target_params, replay, state.rounds + 1)

    def check(self, state: QState) -> None:
        """Keep a broken run from becoming a score, and say whether the data or DQN was at fault."""
        params, replay = jax.device_get((state.online.params, state.replay))
        if not is_finite(replay):
            raise DivergedError(
                "DQN was given a NaN or infinite reward or observation. Check the environment; "
                "with a model, refit it with a lower learning_rate."
            )
        advice = f"Lower dqn_learning_rate from {self.settings.learning_rate:g}."
        if not is_finite(params):
            raise DivergedError(f"DQN diverged: its weights are NaN or infinite. {advice}")
        # Adam and tanh can keep a diverged network finite, so compare with the largest true value.
        bound = max(1.0, np.abs(replay.rewards).max()) / (1 - self.discount)
        values = q_in_numpy(params, None, replay.states[: self.settings.round_steps])
        if not (largest := np.abs(values[values != _UNLOGGED_VALUE]).max()) < 100 * bound:
            found = f"it has a value of {largest:.3g}, but the bound is {bound:.3g}"
            raise DivergedError(f"DQN diverged: {found}. {advice}")

    def _loss(self, params: hk.Params, given: tuple[Batch, jax.Array]) -> jax.Array:
        batch, target_next = given
        online_next = only_allowed(q_values(params, batch.next_states), batch.next_masks)
        targets = double_q_target(batch.rewards, batch.discounts, online_next, target_next)
        taken = jax.nn.one_hot(batch.actions, self.num_actions)
        values = (q_values(params, batch.states) * taken).sum(-1)
        return jnp.square(values - jax.lax.stop_gradient(targets)).mean() / 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QPolicy(Policy):
    """The action with the highest Q-value, held for `hold` steps while it is allowed.

    The carry is the number of steps for which the last action has been held, and that action.

    Attributes:
        encoder: the model whose states the network sees, if it does not see observations.
    """

    params: hk.Params
    hold: int = static(default=1)
    encoder: World | None = None

    @property
    def sees_images(self) -> bool:  # type: ignore[override]
        return self.encoder is not None

    @property
    def recurrence(self) -> Recurrence | None:
        return self.encoder.recurrence if self.encoder else None

    def init(self) -> Any:
        held = jnp.int32(0), jnp.int32(0)
        return self.encoder._first_carry(held) if self.encoder else held

    def act(
        self, carry: Any, observation: jax.Array, key: jax.Array, context: Context = NO_CONTEXT
    ) -> tuple[Any, jax.Array]:
        def choose(held: Any, states: jax.Array) -> tuple[Any, jax.Array]:
            age, last = held
            if context.mask is not None:
                age = jnp.where(context.mask[last], age, 0)
            best = only_allowed(q_values(self.params, states[0]), context.mask).argmax()
            action = jnp.where(age == 0, best.astype(last.dtype), last)
            return ((age + 1) % self.hold, action), action

        if self.encoder:
            return self.encoder._act(carry, observation, context, choose)
        return choose(carry, observation[None])

    def q_values(self, observations: ArrayLike) -> np.ndarray:
        """Q(s, ·) for vector observations: [..., D] → [..., A]."""
        shape = *np.shape(observations)[:-1], self.spaces.observations
        vectors = arrays.finite("observations", observations, shape, np.float32)
        with compiling.float32():
            return q_in_numpy(jax.device_get(self.params), self.encoder, vectors)


def q_in_numpy(params: Any, encoder: World | None, observations: np.ndarray) -> np.ndarray:
    """As `q_values`. For a few observations, NumPy is done before a call of JAX has begun."""
    if encoder:
        states = _encode(encoder, observations.reshape(-1, observations.shape[-1]))
        observations = np.asarray(states).reshape(*observations.shape[:-1], -1)
    hidden, output = params["hidden"], params["output"]
    return np.tanh(observations @ hidden["w"] + hidden["b"]) @ output["w"] + output["b"]


_encode = compiling.jit(lambda encoder, observations: encoder.encode(observations))


def _pack(policy: QPolicy) -> Contents:
    header = {"spaces": policy.spaces._asdict(), "hold": policy.hold}
    described, encoder = archive.nest(policy.encoder, "encoder") if policy.encoder else ({}, {})
    return Contents(header | described, {"weights": policy.params} | encoder)


def _unpack(stored: Contents) -> QPolicy:
    header = stored.header
    hold = 1 if header["version"] == 1 else check_count("hold", header["hold"])
    encoder = archive.unnest(stored, "encoder") if "encoder" in header else None
    spaces = Spaces(**header["spaces"])
    return QPolicy(spaces=spaces, params=stored.nested("weights"), hold=hold, encoder=encoder)


FORMAT = Format(QPolicy, 3, _pack, _unpack)
