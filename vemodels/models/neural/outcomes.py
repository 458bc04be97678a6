"""The reward and termination of a step: one small network, with no rank limit, of (s, a, s′).

It learns from the log's real next states, so every loss and rank gets the same one, except that it
reads no coordinate of s′ that a loss has given up on.
Axes: M members, U updates, B transitions, D state coordinates.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from vemodels._support import compiling, seeds
from vemodels.records.coverage import Coverage
from vemodels.records.spaces import Spaces
from vemodels.training.batches import Log, over_stack
from vemodels.training.networks import action_inputs, input_norms, origin_and_unit

MOST_UPDATES = 6000
_WIDTH, _BATCH, _RATE, _CHUNK = 32, 128, 1e-2, 500
_ENDINGS = 32  # Of each minibatch, since a log may terminate once in a thousand steps.
_CERTAIN = 1e4  # The log-odds of what always or never happened.
_ADAM = optax.flatten(optax.scale_by_adam())


class Scales(NamedTuple):
    """What the network's inputs and outputs are measured against.

    Attributes:
        rewards: as in `Coverage`. No reward is predicted outside them.
        log_odds: of terminating, in the log less in the minibatches.
    """

    state_origin: Any
    state_unit: Any
    rewards: Any
    log_odds: Any


@dataclass(frozen=True)
class OutcomeNetwork:
    """Its outputs are the reward if the episode goes on, the reward if it ends, and the log-odds
    of ending. A reward that jumps at the end is then two smooth functions."""

    spaces: Spaces

    def __call__(
        self, params: hk.Params, scales: Scales, states: Any, actions: Any, next_states: Any
    ) -> tuple[jax.Array, jax.Array]:
        """The expected rewards [B], and the probabilities of going on [B]."""
        outputs = self._outputs(params, scales, states, actions, next_states)
        low, high = scales.rewards.T
        rewards = low + (high - low) * jnp.clip(outputs[:, :2] / 4 + 0.5, 0, 1)
        goes_on = jax.nn.sigmoid(-outputs[:, 2] - scales.log_odds)
        return goes_on * rewards[:, 0] + (1 - goes_on) * rewards[:, 1], goes_on

    def fit(
        self,
        log: Log,
        coverage: Coverage,
        *,
        members: int,
        updates: int,
        shrinkage: float,
        seed: int,
        start: hk.Params | None,
        kept: np.ndarray | None,
    ) -> tuple[hk.Params, Scales]:
        """The weights [M, ...], from `start` if there is one, and their scales.

        Args:
            kept: the coordinates of s′ [D] that the model predicts, if it gives up on the others.
        """
        rng, share = seeds.stream(seed, "outcomes"), float(coverage.ending_share)
        kinds = [np.flatnonzero(log.terminated == ended) for ended in (False, True)]
        log_odds = _CERTAIN * (2 * share - 1)
        if 0 < share < 1:
            log_odds = np.log(share / (1 - share) * (_BATCH - _ENDINGS) / _ENDINGS)
        else:
            kinds = [np.arange(len(log.rewards))] * 2
        scales = Scales(*origin_and_unit(log.states), coverage.rewards, np.float32(log_odds))
        if kept is not None:
            log = log._replace(next_states=np.where(kept, log.next_states, scales.state_origin))
        keys = jax.random.split(seeds.key(seed, "outcomes"), members)
        state = self._init(keys, log.take(np.zeros(1, int)), start)
        rates = np.linspace(_RATE, 0, updates, False, dtype=np.float32)
        for done in range(0, updates, _CHUNK):
            chunk = rates[done : done + _CHUNK]
            rows = [
                rng.choice(kind, (members, len(chunk), count))
                for kind, count in zip(kinds, (_BATCH - _ENDINGS, _ENDINGS), strict=True)
            ]
            state = self._train(state, scales, shrinkage, chunk, log.take(np.concatenate(rows, -1)))
        params = jax.tree.map(np.array, state[0])
        if kept is not None:
            params["layer0"]["w"][:, -len(kept) :] *= kept[:, None]
        return params, scales

    @partial(compiling.jit, static_argnums=0)
    def _init(self, keys: jax.Array, row: Log, params: hk.Params | None) -> tuple[Any, Any]:
        if params is None:
            init = hk.transform(self._layers).init
            params = over_stack(lambda key: init(key, row.states, row.actions, row.states), keys)
        return params, over_stack(_ADAM.init, params)

    @partial(jax.jit, static_argnums=0)
    def _train(self, state: Any, scales: Scales, shrinkage: float, rates: Any, batches: Log) -> Any:
        def update(state: Any, given: tuple[jax.Array, Log]) -> tuple[Any, None]:
            (params, moments), (rate, batch) = state, given
            gradient = jax.grad(self._loss)(params, scales, shrinkage, batch)
            direction, moments = _ADAM.update(gradient, moments)
            return (optax.tree.add_scale(params, -rate, direction), moments), None

        return over_stack(
            lambda state, batches: jax.lax.scan(update, state, (rates, batches))[0], state, batches
        )

    def _loss(self, params: hk.Params, scales: Scales, shrinkage: float, batch: Log) -> jax.Array:
        outputs = self._outputs(params, scales, batch.states, batch.actions, batch.next_states)
        ended = batch.terminated
        low, high = jnp.where(ended[:, None], scales.rewards[1], scales.rewards[0]).T
        wanted = 4 * ((batch.rewards - low) / jnp.where(high > low, high - low, 1) - 0.5)
        errors = jnp.where(ended, outputs[:, 1], outputs[:, 0]) - wanted
        surprise = optax.sigmoid_binary_cross_entropy(outputs[:, 2], ended.astype(float))
        fit = (high > low) * jnp.square(errors) + (jnp.abs(scales.log_odds) < _CERTAIN) * surprise
        return fit.mean() + shrinkage * input_norms(params["layer0"]["w"]).sum()

    def _outputs(
        self, params: hk.Params, scales: Scales, states: Any, actions: Any, next_states: Any
    ) -> jax.Array:
        before, after = (
            (each - scales.state_origin) / scales.state_unit for each in (states, next_states)
        )
        return hk.transform(self._layers).apply(params, None, before, actions, after)

    def _layers(self, states: jax.Array, actions: jax.Array, next_states: jax.Array) -> jax.Array:
        x = jnp.concatenate([states, action_inputs(self.spaces, actions), next_states], -1)
        for index in range(2):
            x = jnp.tanh(hk.Linear(_WIDTH, name=f"layer{index}")(x))
        return hk.Linear(3, name="layer2")(x)
