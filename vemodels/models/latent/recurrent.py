"""A latent state that a GRU makes from the whole episode so far, and the replay that trains it.

A log is read as a line of *moments*: each episode's first observation, and then the one that each
of its steps led to. A sequence of moments may cross from one episode into the next. Once the GRU
has run over it, it is a window like those that every latent model learns from, but longer.

Axes: U updates, T moments, B sequences, K steps of a window, H units of the GRU, Z coordinates of a
latent state, A actions, F successor features.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from vemodels import gru
from vemodels._support import compiling
from vemodels.data.replay import Window
from vemodels.data.transitions import Transitions
from vemodels.gvd.sampled import gvd_losses, sparse_projection
from vemodels.interfaces import Context, static
from vemodels.memories.kinds import GRU
from vemodels.models.latent.world import LatentWorld, Networks, normalised, relu_mlp
from vemodels.nets import action_inputs, mlp, normalised_relu

_KEEP_BIASES = -1, 3  # Those of the update gate, so that some units remember from the start.
_MOMENTS_AT_ONCE = 256
_DRAWS_PER_REFRESH = 8  # The stored states are recomputed once each has been drawn this often.
_MOST_FEATURES, _LAMBDAS = 16, (0.0, 0.95)


class Moments(NamedTuple):
    """Observations, each with the step that led to it. Where one `begins`, that step is ignored."""

    observations: Any
    actions: Any
    rewards: Any
    begins: Any
    continuation: Any = None
    action_masks: Any = None


class Timeline:
    """The `count` moments of a log. `arrivals` holds the one that each step leads to."""

    def __init__(self, data: Transitions) -> None:
        self._data, self.arrivals = data, np.arange(1, len(data) + 1) + data.episodes
        self.count = self.arrivals[-1] + 1

    def at(self, numbers: np.ndarray) -> Moments:
        """After the last moment comes the first."""
        data, numbers = self._data, numbers % self.count
        rows = np.searchsorted(self.arrivals, numbers)
        begins = self.arrivals[rows] != numbers
        observations, firsts = data.observed_next(rows), data.observed(rows[begins])
        for part, first in zip(*map(jax.tree.leaves, (observations, firsts)), strict=True):
            part[begins] = first
        masks, before, after = None, data.action_masks, data.next_action_masks
        if before is not None and after is not None:
            masks = np.where(begins[..., None], before[rows], after[rows])
        actions = data.actions[rows].astype(np.float32 if data.bounds else np.int32)
        rewards, continuation = np.array([data.rewards[rows], ~data.terminated[rows]], np.float32)
        return Moments(observations, actions, rewards, begins, continuation, masks)


class _Recalled(NamedTuple):
    """Observations whose latent states are already known."""

    observations: Any
    states: jax.Array


@dataclass(frozen=True)
class RecurrentNetworks(Networks):
    memory: GRU

    def encode(self, images: list[jax.Array], vector: jax.Array | None) -> jax.Array:
        """The latent states [B, Z] of observations that begin episodes."""
        count = len(jax.tree.leaves((images, vector))[0])
        blank, begins = jnp.zeros((count, self.memory.size)), jnp.ones((1, count), bool)
        previous = jnp.zeros((1, count, self.spaces.actions + 1))
        states = self.recall(blank, images, vector, previous, begins)[1][0]
        if self.memory.auxiliary and hk.running_init():
            self.successors(states)
        return states

    def recall(
        self, hidden: jax.Array, images: Any, vector: Any, previous: jax.Array, begins: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The GRU's states [T, B, H] and the latent ones [T, B, Z], from observations [T · B, ...].

        It begins from `hidden` [B, H]. `previous` [T, B, A + 1] holds each last action and reward.
        """
        size, shape = self.memory.size, (*begins.shape, -1)
        inputs = [self.features(images, vector), _rows(gru.forget(previous, begins))]
        embedded = normalised_relu(mlp(jnp.concatenate(inputs, -1), [self.width], "encoder"))
        biases = np.pad(np.linspace(*_KEEP_BIASES, size, dtype=np.float32), size)
        gates = (mlp(embedded, [3 * size], "gates") + biases).reshape(shape)
        init = hk.initializers.Orthogonal(3**0.5)
        weights = hk.get_parameter("recurrent", (size, 3 * size), init=init)
        kept = gru.replay(weights, gru.forget(hidden, begins[0]), gates, jnp.roll(begins, -1, 0))
        # The present observation also goes around the GRU, so a Markov task need not learn it.
        both = jnp.concatenate([normalised(_rows(kept)), embedded], -1)
        return kept, normalised(mlp(both, [self.rank], "state")).reshape(shape)

    def successors(self, states: jax.Array) -> jax.Array:
        """Two heads' successor features, [2, F]."""
        sizes = [self.width, min(self.spaces.observations, _MOST_FEATURES)]
        heads = [relu_mlp(states, sizes, f"successors{i}_", zero_last=True) for i in range(2)]
        return jnp.stack(heads, -2)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecurrentWorld(LatentWorld):
    """A latent model that is its own `Recurrence`."""

    networks: RecurrentNetworks = static()

    @property
    def recurrence(self) -> Self:
        return self

    @property
    def reads_rewards(self) -> bool:
        return self.networks.memory.rewards

    def encode(self, observations: Any) -> jax.Array:
        is_recalled = isinstance(observations, _Recalled)
        return observations.states if is_recalled else super().encode(observations)

    def flat(self, observations: Any) -> jax.Array:
        is_recalled = isinstance(observations, _Recalled)
        return super().flat(observations.observations if is_recalled else observations)

    def blank(self) -> Any:
        """The GRU's state [1, H], and whether the next observation begins an episode."""
        return np.zeros((1, self.networks.memory.size), np.float32), np.True_

    def remember(self, kept: Any, observation: Any, context: Context) -> tuple[Any, jax.Array]:
        reward = np.float32(0) if context.reward is None else context.reward
        now = Moments(observation, context.action, reward, kept[1])
        now = jax.tree.map(lambda part: jnp.asarray(part)[None, None], now)
        hidden, states = self.recall(kept[0], now)
        return (hidden[0], np.False_), states[0]

    def states_of(self, log: Transitions) -> tuple[np.ndarray, np.ndarray]:
        line = Timeline(log)
        states = np.concatenate([states for _, states in self.read(line, 0, self.blank()[0])])
        return states[line.arrivals - 1], states[line.arrivals]

    def recall(self, hidden: jax.Array, moments: Moments) -> tuple[jax.Array, jax.Array]:
        """The GRU's states and the latent ones at `moments` [T, B], from `hidden` [B, H]."""
        rewards = jnp.arcsinh(moments.rewards / self.units.reward_unit) * self.reads_rewards
        previous = jnp.dstack([action_inputs(self.spaces, moments.actions), rewards])
        seen = self.standardised(_rows(moments.observations))
        return self.run(self.networks.recall, hidden, *seen, previous, moments.begins)

    def read(self, line: Timeline, first: int, hidden: Any) -> Iterator[list[np.ndarray]]:
        """Stretches of `recall`, [T, H] and [T, Z], from the moment `first` to the last."""
        bare = replace(self, coverage=None)
        for start in range(first, line.count, _MOMENTS_AT_ONCE):
            moments = line.at(np.arange(start, start + _MOMENTS_AT_ONCE)[:, None])
            with compiling.float32():
                found = jax.device_get(_recall(bare, hidden, moments))
            hidden = found[0][-1]
            yield [each[: line.count - start, 0] for each in found]

    def auxiliary_loss(self, states: jax.Array, moments: Moments) -> Any:
        """The successor features' mean error, and under `gvd` their discrepancy too. As in the
        paper, the cumulants are the observation's changes. If they are many, they are projected."""
        if not (auxiliary := self.networks.memory.auxiliary):
            return 0
        seen = self.flat(_rows(moments.observations)).reshape(*states.shape[:2], -1)
        if (size := seen.shape[-1]) > _MOST_FEATURES:
            projection = sparse_projection(jax.random.key(0), size, _MOST_FEATURES)
            seen = seen @ projection * (_MOST_FEATURES / size) ** 0.5
        predictions, cumulants = self.run(self.networks.successors, states), jnp.diff(seen, axis=0)
        discounts, mask = self.discount * moments.continuation[1:], ~moments.begins[1:]
        error, discrepancy = gvd_losses(predictions, cumulants, discounts, mask, _LAMBDAS)
        return (error + (auxiliary == "gvd") * discrepancy) / seen.shape[-1]


_recall = compiling.jit_for_long_runs(RecurrentWorld.recall)


class Sequences(NamedTuple):
    """`moments` [K + 1, B], and the GRU's states before them, [B, H]."""

    hidden: Any
    moments: Moments

    def as_read_by(self, world: Any) -> tuple[Window, Any]:
        """The windows, which hold that model's states, and its auxiliary loss."""
        states = world.recall(*self)[1]
        later = jax.tree.map(lambda part: part[1:], self.moments)
        steps = later.actions, later.rewards, later.continuation, 1.0 - later.begins
        window = Window(_Recalled(self.moments.observations, states), *steps, later.action_masks)
        return window, world.auxiliary_loss(states, self.moments)


class SequenceReplay:
    """Draws sequences from one log, which may grow. Each starts from a stored state of the GRU, as
    in [Kapturowski et al. (2019)](https://openreview.net/forum?id=r1lyTjAqYX)."""

    def __init__(self) -> None:
        self._drawn = np.inf

    def draw(
        self, world: Any, data: Transitions, rng: np.random.Generator, steps: int, *shape: int
    ) -> Sequences:
        """As `Window.draw`, for a `shape` of U and B."""
        line = Timeline(data)
        if self._drawn > _DRAWS_PER_REFRESH * line.count:
            self._stored, self._drawn = world.blank()[0], 0
        unread = world.read(line, len(self._stored) - 1, self._stored[-1:])
        if added := [hidden for hidden, _ in unread]:
            self._stored = np.concatenate([self._stored, *added])
        firsts = rng.integers(line.count, size=shape)
        numbers = firsts[:, None] + np.arange(steps + 1)[:, None]
        self._drawn += numbers.size
        return Sequences(self._stored[firsts], line.at(numbers))


def _rows(tree: Any) -> Any:
    return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2), tree)
