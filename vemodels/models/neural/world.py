"""A fitted `NeuralModel` as a pytree with pure functions, which compiled code can be given.

Axes: M members, B transitions, D state coordinates.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from vemodels.interfaces import Prediction, World, static
from vemodels.models.neural.network import FactoredNetwork, SlowFeatures, Units
from vemodels.models.neural.outcomes import OutcomeNetwork, OutcomeScales
from vemodels.training.batches import over_stack


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NeuralWorld(World):
    """A neural model as planners use it. The weights have a leading axis of members.

    Attributes:
        outcomes: the weights of reward and termination. A file of format version 1 has none.
        frame: the coordinates in which both networks work, if they are not the task's own.
    """

    params: hk.Params
    units: Units
    outcomes: hk.Params | None
    scales: OutcomeScales | None
    network: FactoredNetwork = static()
    frame: SlowFeatures | None = None

    @property
    def members(self) -> int:
        return len(self.params["layer0_D"]["b"])

    def multiplied_out(self) -> Self:
        """The same model with full matrices, so that all ranks share a planner's compiled code."""
        params = self.network.multiplied_out(self.params)
        return replace(self, params=params, network=replace(self.network, rank="full"))

    def step(self, key: jax.Array, states: jax.Array, actions: jax.Array) -> Prediction:
        """Member i mod M predicts row i, so a rollout keeps its member. Only a stochastic network
        draws from `key`."""
        count, members = len(states), self.members
        noise = (
            jax.random.normal(key, states.shape, np.float32) if self.network.stochastic else None
        )

        def deal(rows: jax.Array) -> jax.Array:
            padded = jnp.pad(rows, [(0, -count % members)] + [(0, 0)] * (rows.ndim - 1))
            return padded.reshape(-1, members, *rows.shape[1:]).swapaxes(0, 1)

        given = jax.tree.map(deal, (states, actions, noise))
        dealt = over_stack(self._member, self.params, self.outcomes, *given)
        return jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 0, 2)[:count], dealt)

    def mean(self, states: jax.Array, actions: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The next states [B, D] and rewards [B], averaged over the members."""
        member = partial(self._member, states=states, actions=actions)
        each = over_stack(member, self.params, self.outcomes)
        return each.next_states.mean(0), each.rewards.mean(0)

    def _member(
        self, params: hk.Params, outcomes: Any, states: Any, actions: Any, noise: Any = None
    ) -> Prediction:
        given, states = states, self.frame(states) if self.frame else states
        next_states, joint, log_variances = self.network(params, self.units, states, actions)
        if noise is not None and log_variances is not None:
            next_states += self.units.deviations(log_variances) * noise
        rewards, continues = joint, jnp.ones(len(states))
        if self.scales is not None:
            network = OutcomeNetwork(self.network.spaces)
            rewards, continues = network(outcomes, self.scales, states, actions, next_states)
        if self.frame:
            next_states = self.frame.leave(given, next_states)
        return Prediction(next_states, rewards if joint is None else joint, continues)  # type: ignore[arg-type]
