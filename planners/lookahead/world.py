"""A model with a learned value, and the return that it expects from a sequence of actions.

Axes: H stretches of T model steps, C candidate plans, N start states, D state coordinates,
K draws, M members.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import arrays
from vemodels.data.coverage import AnySupport, unpack_support
from vemodels.errors import check_discount
from vemodels.interfaces import Prediction, World, static
from vemodels.nets import BoundedValue, mlp
from vemodels.planners.worlds import WrappedWorld, check_size
from vemodels.storage import archive
from vemodels.storage.archive import Contents, Format

_TIE_BREAK = 0.01
_ARRAY_FIELDS = "actions", "wariness", "familiar", "caution"


@hk.transform
def value_network(states: jax.Array, width: int) -> jax.Array:
    return mlp(states, [width, width, 1], activation=jax.nn.silu)[..., 0]


class Value(NamedTuple):
    """A network of the standardised state, between the lowest and highest value, `bounds`."""

    params: hk.Params
    state_origin: Any
    state_unit: Any
    bounds: Any

    def logits(self, states: jax.Array) -> jax.Array:
        standard = (states - self.state_origin) / self.state_unit
        return value_network.apply(self.params, None, standard, len(self.params["layer0"]["b"]))

    def __call__(self, states: jax.Array) -> jax.Array:
        return BoundedValue(*self.bounds)(self.logits(states))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Lookahead(WrappedWorld):
    """`model` with the value that fitted value iteration learned. It is pessimistic beyond its log.

    Attributes:
        actions: the actions that may be chosen, as in `Coverage`.
        familiar: the range of each coordinate within which the model is trusted, [2, D].
        draws: the number of rollouts of each member of the ensemble.
        support: where the log tried each action, if that depends on the observation.
    """

    learned: Value
    actions: Any
    wariness: Any
    familiar: Any
    caution: Any
    draws: int = static()
    support: AnySupport | None = None

    def encode(self, observations: Any) -> jax.Array:
        return self.model.encode(observations)

    def step(self, key: jax.Array, states: jax.Array, actions: jax.Array) -> Prediction:
        """The model's step, with some probability of terminating there with the lowest value."""
        if self.support and not self.model.has("encode"):
            actions = self.support.restrict(states, actions)
        next_states, rewards, continuation = self.model.step(key, states, actions)
        lost = continuation * self._failure_probability(next_states)
        penalty = self.discount * lost * self.learned.bounds[0]
        return Prediction(next_states, rewards + penalty, continuation - lost)

    def value(self, states: jax.Array) -> jax.Array:
        return self.learned(states)

    def prior(self, states: jax.Array) -> jax.Array:
        """Every discrete action of the log is equally likely, and the others are forbidden."""
        logits = jnp.full(self.spaces.actions, -np.inf).at[self.actions].set(0)
        return jnp.tile(logits, (len(states), 1))

    def combined(self, drawn: Any) -> Any:
        """The mean of returns [..., K, M], less `wariness` standard deviations over the members."""
        by_member = drawn.mean(-2)
        return by_member.mean(-1) - self.wariness * by_member.std(-1)

    def roll_out(self, key: jax.Array, states: jax.Array, plans: jax.Array) -> tuple[Any, Any, Any]:
        """Roll out `plans` [H, T, C, N, ...] from `states` [N, D].

        A plan's return is the mean, over its H stretches, of the rewards so far and the value
        there. Then no single error of the value decides, and delaying a good action has a cost.
        Every candidate meets the same noise, so that noise does not choose between them.

        Returns:
            Each rollout's return [C, N, K, M]. For one rollout of each plan, also its last state
            [C, N, D] and the probability that its episode has not terminated [C, N].
        """
        particles, candidates = self.draws * self.members, plans.shape[2]

        def step(now: tuple[Any, ...], given: tuple[Any, Any]) -> tuple[tuple[Any, ...], None]:
            (states, earned, alive, weight), (key, actions) = now, given
            states, rewards, continuation = jax.vmap(self.step, (None, 0, 0))(key, states, actions)
            earned += weight * alive * rewards
            return (states, earned, alive * continuation, weight * self.discount), None

        def stretch(now: tuple[Any, ...], steps: Any) -> tuple[tuple[Any, ...], jax.Array]:
            states, earned, alive, weight = now = jax.lax.scan(step, now, steps)[0]
            return now, earned + weight * alive * self.value(states)

        starts = jnp.tile(states.repeat(particles, 0), (candidates, 1, 1))
        ones = jnp.ones(starts.shape[:2])
        first = starts, 0 * ones, ones, np.float32(1)
        steps = jax.random.split(key, plans.shape[:2]), plans.repeat(particles, 3)
        (ends, _, alive, _), returns = jax.lax.scan(stretch, first, steps)
        drawn = returns.mean(0).reshape(candidates, -1, self.draws, self.members)
        return drawn, ends[:, ::particles], alive[:, ::particles]

    def _failure_probability(self, states: jax.Array) -> jax.Array:
        """The probability grows with the distance beyond the log's range, where dangers are unseen.

        A far smaller one within the range breaks ties in favour of its middle. Without it, all safe
        states have one value to within rounding, and a policy drifts until it is too late.
        """
        beyond = (states - jnp.clip(states, *self.familiar)) / self.learned.state_unit
        within = (states - self.learned.state_origin) / self.learned.state_unit
        size = states.shape[-1]
        squares = jnp.square(beyond) + _TIE_BREAK / size * jnp.square(within)
        # On a CPU, this product is faster than a sum over a short axis.
        return jnp.minimum(squares @ jnp.full(size, self.caution), 1)


def _pack(ahead: Lookahead) -> Contents:
    header, model = archive.nest(ahead.model, "model")
    numbers = {name: getattr(ahead, name) for name in _ARRAY_FIELDS}
    own = {"value": ahead.learned._asdict(), "discount": np.float64(ahead.discount)}
    own["support"] = ahead.support and ahead.support.pack()
    return Contents(header | {"draws": ahead.draws}, model | numbers | own)


def with_stored_value(model: World, contents: Contents) -> Lookahead:
    header, stored = contents
    if not model.spaces.bounds:
        arrays.indices("actions", stored["actions"], (None,), model.spaces.actions)
    return Lookahead(
        spaces=model.spaces,
        discount=check_discount(float(stored["discount"])),
        model=model,
        learned=Value(**contents.nested("value")),
        draws=check_size("draws", header["draws"]),
        support=unpack_support(contents.nested("support"), model.spaces),
        **{name: stored[name] for name in _ARRAY_FIELDS},
    )


FORMAT = Format(
    Lookahead, 2, _pack, lambda stored: with_stored_value(archive.unnest(stored, "model"), stored)
)
