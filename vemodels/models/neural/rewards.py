"""The reward and termination of a step: one small network, with no rank limit, of (s, a, s′).

It learns from the log's real next states, so every loss and rank gets the same one, except that it
ignores the coordinates of s′ to which a loss gives no weight.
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

from vemodels import nets
from vemodels._support import compiling, seeds
from vemodels.data.coverage import Coverage
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.interfaces import static
from vemodels.nets import Scale
from vemodels.training import Adam, Batch, over_stack, train

MOST_UPDATES, RATE = 6000, 1e-2
_WIDTH, _BATCH, _CHUNK = 32, 128, 500
_TERMINAL_ROWS = 32  # In each minibatch, since a log may terminate once in a thousand steps.
_CERTAIN = 1e4  # The log-odds of what always or never happened.
_NEARLY_CERTAIN = 10  # What those become when a later log shows otherwise.
_Mask = np.ndarray | None  # The coordinates of s′ that the model predicts, [D], or None for all.


class RewardScales(NamedTuple):
    """What the network's inputs and outputs are measured against."""

    state_origin: Any
    state_unit: Any
    rewards: Any  # Their range, as in `Coverage`. No reward is predicted outside it.
    log_odds: Any  # Those of terminating in the log, minus those in the minibatches.

    @classmethod
    def of(cls, data: Transitions) -> "RewardScales":
        coverage = Coverage.of(data, 0, np.random.default_rng(0))  # It draws no states.
        share = float(coverage.ending_share)
        log_odds = _CERTAIN * (2 * share - 1)
        if 0 < share < 1:
            log_odds = np.log(share / (1 - share) * (_BATCH - _TERMINAL_ROWS) / _TERMINAL_ROWS)
        return cls(*Scale.of(data.states), coverage.rewards, np.float32(log_odds))

    @property
    def states(self) -> Scale:
        return Scale(self.state_origin, self.state_unit)

    @property
    def seen(self) -> np.ndarray:
        """Whether the log has steps that continued, and whether it has steps that terminated."""
        return np.array([self.log_odds < _CERTAIN, self.log_odds > -_CERTAIN])

    @property
    def outputs(self) -> Scale:
        """The scale that maps the outputs to the two rewards and the log-odds of terminating."""
        low, high = self.rewards.T
        origin, unit = [*(low + high) / 2, self.log_odds], [*(high - low) / 4, 1]
        return Scale(np.array(origin, np.float32), np.array(unit, np.float32))


def rescaled(
    params: hk.Params, old: RewardScales, new: RewardScales
) -> tuple[hk.Params, RewardScales]:
    """The weights of the same function in the `new` scales, which are widened to cover the old."""
    both = np.where([old.seen[:, None], new.seen[:, None]], [old.rewards, new.rewards], np.nan)
    rewards = np.column_stack([np.fmin.reduce(both[..., 0]), np.fmax.reduce(both[..., 1])])
    log_odds = old.log_odds if old.seen.all() and not new.seen.all() else new.log_odds
    new = new._replace(rewards=np.nan_to_num(rewards), log_odds=log_odds)
    (origin, unit), after = old.outputs, new.outputs
    if new.seen.all() and not old.seen.all():  # That output was never trained, so it is dropped.
        origin[2], unit[2] = np.sign(old.log_odds) * _NEARLY_CERTAIN, 0
    origin[:2] = np.where(old.seen, origin[:2], after.origin[:2])
    after = after._replace(unit=np.where(after.unit > 0, after.unit, 1))
    first = params["layer0"]
    for row in 0, first["w"].shape[1] - len(old.state_unit):  # Where s and s′ begin.
        first = nets.rescale_inputs(first, old.states, new.states, row)
    last = nets.rescale_outputs(params["layer2"], Scale(origin, unit), after)
    return {**params, "layer0": first, "layer2": last}, new


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RewardNetwork:
    """Predicts the reward if the episode continues, the reward if it terminates, and the log-odds
    of terminating. A reward that jumps at termination is then two smooth functions."""

    spaces: Spaces = static()
    scales: Any = None  # The `RewardScales`, which only `init` can do without.
    shrinkage: float = 0.0

    def __call__(self, params: hk.Params, *steps: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The expected rewards [B] of (s, a, s′), and the probabilities of continuing [B]."""
        outputs, (low, high) = self._outputs(params, *steps), self.scales.rewards.T
        rewards = low + (high - low) * jnp.clip(outputs[:, :2] / 4 + 0.5, 0, 1)
        continues = jax.nn.sigmoid(-outputs[:, 2] - self.scales.log_odds)
        return continues * rewards[:, 0] + (1 - continues) * rewards[:, 1], continues

    @partial(compiling.jit, static_argnums=2)
    def init(self, key: jax.Array, members: int) -> hk.Params:
        states, actions = nets.blank_step(self.spaces)
        init, keys = hk.transform(self._layers).init, jax.random.split(key, members)
        return over_stack(lambda key: init(key, states, actions, states), keys)

    def fit(
        self, params: hk.Params, data: Transitions, rates: np.ndarray, seed: int, kept: _Mask
    ) -> hk.Params:
        """The weights [M, ...] after an update for each of the learning `rates`."""
        rng, log = seeds.stream(seed, "outcomes"), Batch.of(data)
        members = len(params["layer0"]["b"])
        kinds = [np.flatnonzero(log.terminated == ended) for ended in (False, True)]
        if not all(map(len, kinds)):
            kinds = [np.arange(len(data))] * 2
        if kept is not None:
            origin = self.scales.state_origin
            log = log._replace(next_states=np.where(kept, log.next_states, origin))

        def chunk(adam: Adam, steps: range) -> tuple[Adam, hk.Params]:
            counts = zip(kinds, (_BATCH - _TERMINAL_ROWS, _TERMINAL_ROWS), strict=True)
            rows = [rng.choice(kind, (members, len(steps), count)) for kind, count in counts]
            adam = self._train(adam, rates[steps], log.take(np.concatenate(rows, -1)))
            return adam, adam.params

        adam, _ = train(chunk, _adam(params), len(rates), chunk=_CHUNK, name="The reward network")
        learned = jax.tree.map(np.array, adam.params)
        if kept is not None:
            learned["layer0"]["w"][:, -len(kept) :] *= kept[:, None]
        return learned

    @compiling.jit_for_long_runs
    def _train(self, adam: Adam, rates: Any, batches: Batch) -> Adam:
        return over_stack(lambda adam, own: adam.descend(self._loss, rates, own), adam, batches)

    def _loss(self, params: hk.Params, batch: Batch) -> jax.Array:
        outputs = self._outputs(params, batch.states, batch.actions, batch.next_states)
        ended, scales = batch.terminated, self.scales
        low, high = jnp.where(ended[:, None], scales.rewards[1], scales.rewards[0]).T
        wanted = 4 * ((batch.rewards - low) / jnp.where(high > low, high - low, 1) - 0.5)
        errors = jnp.where(ended, outputs[:, 1], outputs[:, 0]) - wanted
        surprise = optax.sigmoid_binary_cross_entropy(outputs[:, 2], ended.astype(float))
        fit = (high > low) * jnp.square(errors) + (jnp.abs(scales.log_odds) < _CERTAIN) * surprise
        return fit.mean() + self.shrinkage * nets.input_norms(params["layer0"]["w"]).sum()

    def _outputs(self, params: hk.Params, states: Any, actions: Any, next_states: Any) -> jax.Array:
        before, after = map(self.scales.states.standard, (states, next_states))
        return hk.transform(self._layers).apply(params, None, before, actions, after)

    def _layers(self, states: jax.Array, actions: jax.Array, next_states: jax.Array) -> jax.Array:
        x = jnp.concatenate([states, nets.action_inputs(self.spaces, actions), next_states], -1)
        return nets.mlp(x, [_WIDTH, _WIDTH, 3])


_adam = compiling.jit(partial(over_stack, Adam.of))
