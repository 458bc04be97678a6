"""Value equivalence: on a basis, on the model's own value, and on the values of policies.

P is the empirical transition kernel, P̃ is the model's, and T_π v = r_π + γ · c · P_π v.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial, register_pytree_node_class, register_static
from numpy.typing import ArrayLike

from vemodels._support import arrays
from vemodels._support.seeds import stream
from vemodels.bases import check_basis_size
from vemodels.errors import InputError, check_chance, check_count, check_type
from vemodels.losses.functions import value_error
from vemodels.losses.protocols import (
    BatchObjective,
    IndexBatch,
    Objective,
    StateFunctions,
    StateValue,
    TabularLoss,
)
from vemodels.models.low_rank.factors import Equivalent, Factors, equivalent_factors
from vemodels.tabular import bellman
from vemodels.tabular.mdp import EmpiricalMDP

_FEWEST_COLUMNS = 10
MAX_ORDER = 100
_SWITCHES = "stochastic", "closed_form", "real_units"


@register_pytree_node_class
@dataclass(eq=False, repr=False)
class VELoss(TabularLoss):
    """Value equivalence: the model must predict the expected next value of each basis function
    ([Grimm et al., 2020](https://arxiv.org/abs/2011.03506)).

    For a table the loss is Σ_{a,s,v} ((P − P̃) v)², over the state-action pairs that do not always
    terminate in the data. For a neural model it is the mean of Σ_v (v(s̃′) − v(s′))².

    Attributes:
        basis: for a tabular model, a function of the state in each column, [S, N]. For a neural
            model, a callable such as `RandomNetworks`.
        stochastic: a neural model draws its next states, and the loss is Σ_v (E v(s̃′) − v(s′))².
        closed_form: a tabular fit with no minibatches skips training if it can construct a model
            whose loss is negligible. This needs 1,000 states or more, and up to 8 functions whose
            values have a convex hull of at most `rank` corners, as an improvement basis often does.
        real_units: a neural basis is given states as the task gives them. By default they are
            standardised, with mean 0 and variance 1 on the data.

    Examples:
        >>> from vemodels import LowRankModel, VELoss, polytope_basis
        >>> from vemodels.environments import Catch, collect
        >>> data = collect(Catch(), 5000)
        >>> model = LowRankModel(rank=5).fit(data, VELoss(polytope_basis(data.empirical, 2)))
        >>> model.record.loss < model.record.history[0][1] / 100  # The loss before training.
        True
    """

    basis: ArrayLike | StateFunctions
    _: KW_ONLY
    stochastic: bool = False
    closed_form: bool = True
    real_units: bool = False

    def __post_init__(self) -> None:
        for name in _SWITCHES:
            check_type(name, getattr(self, name), bool, "true or false")
        self.real_units = self.real_units or bool(getattr(self.basis, "real_units", False))
        if not callable(self.basis):
            self.basis = arrays.basis("basis", self.basis)

    def tree_flatten(self) -> tuple[tuple[Any], tuple[bool, ...]]:
        return (self.basis,), tuple(getattr(self, name) for name in _SWITCHES)

    @classmethod
    def tree_unflatten(cls, switches: tuple[bool, ...], children: tuple[Any]) -> Self:
        loss = object.__new__(cls)  # JAX may give anything as the basis, so it is not checked.
        vars(loss).update(zip(_SWITCHES, switches, strict=True), basis=children[0])
        return loss

    def objective(self, empirical: EmpiricalMDP) -> Objective:
        counted = (empirical.continuation > 0).astype(float)
        values, targets = self._values_and_targets(empirical)
        return Partial(_value_error, *jax.device_put((values, targets.mT, counted)))

    def batch_objective(self, empirical: EmpiricalMDP) -> BatchObjective:
        return Partial(_batch_value_error, *jax.device_put(self._values_and_targets(empirical)))

    def equivalent(self, empirical: EmpiricalMDP, rank: int) -> Equivalent | None:
        # A subclass's own objective may have another minimum.
        if not self.closed_form or type(self).objective is not VELoss.objective:
            return None
        return equivalent_factors(empirical, self._table(empirical), rank)

    def next_state_error(self, predicted: Array, observed: Array, key: Array) -> Array:
        if not callable(self.basis):
            raise InputError("A neural model needs a basis of functions, such as RandomNetworks.")
        values = self.basis(key, jnp.concatenate([predicted, observed]))
        return value_error(values[: len(predicted)], values[len(predicted) :]).mean()

    def _table(self, empirical: EmpiricalMDP) -> np.ndarray:
        if callable(self.basis):
            raise InputError("A tabular model needs a basis that is an array, [S, N].")
        return arrays.basis("basis", self.basis, empirical.num_states)

    def _values_and_targets(self, empirical: EmpiricalMDP) -> tuple[np.ndarray, np.ndarray]:
        values = self._table(empirical)
        # Rows of P and P̃ both sum to 1, so a constant cancels. Removing it saves float32's digits.
        values = values - values.mean(0)
        # Zero columns change nothing, and let all narrow bases share compiled code.
        values = np.pad(values, [(0, 0), (0, max(_FEWEST_COLUMNS - values.shape[1], 0))])
        return values, empirical.expect(values)


def _value_error(values: Array, targets: Array, counted: Array, model: Factors) -> Array:
    """`targets` is [A, N, S], with S last as in the factors."""
    return jnp.square(counted[:, None] * (model.expect(values).mT - targets)).sum()


def _batch_value_error(values: Array, targets: Array, model: Factors, batch: IndexBatch) -> Array:
    latent_values = (model.from_latent @ values)[batch.actions]
    leaving = model.to_latent[batch.actions, :, batch.states]
    predicted = (leaving[..., None] * latent_values).sum(1)
    return jnp.square(predicted - targets[batch.actions, batch.states]).sum(-1).mean()


@register_static
@dataclass(frozen=True, kw_only=True)
class IteratedVELoss(TabularLoss):
    """‖(P − P̃) v‖², where v is the current iterate of backups in the model
    ([Farahmand, 2018](https://papers.nips.cc/paper/8121-iterative-value-aware-model-learning)).

    A tabular fit is solved exactly. From rank 2 up, every backup then equals the empirical
    model's, so the result stores that model's answer for this one reward. In a neural model the
    loss is the mean of (v(s̃′) − v(s′))², and v is learned at the same time as the model.

    Attributes:
        stochastic: a neural model draws its next states, and the loss is (E v(s̃′) − v(s′))².
    """

    stochastic: bool = False

    def __post_init__(self) -> None:
        check_type("stochastic", self.stochastic, bool, "true or false")

    def objective(self, empirical: EmpiricalMDP) -> Objective:
        """The loss at the model's own optimal values, where the backups end. It has no gradient."""

        def at_the_fixed_point(model: Any) -> Any:
            values = bellman.solve(model)[1]
            errors = empirical.expect(values) - model.expect(values)
            return np.square(errors[empirical.continuation > 0]).sum()

        return at_the_fixed_point

    def minimiser(self, empirical: EmpiricalMDP, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """D and K after the last backup. Only the first two latent states are used."""
        actions, states = empirical.rewards.shape
        D, K = np.zeros((actions, states, rank)), np.full((actions, rank, states), 1 / states)
        if rank == 1:
            # One row predicts one number, and the mean row gives the best one for every v.
            for action, counted in enumerate(empirical.continuation > 0):
                if counted.any():
                    rows = action * states + np.flatnonzero(counted)
                    K[action, 0] = empirical.transitions[rows].mean(0)
            return D + 1, K
        # P v lies between the least and the greatest value, so a mix of those two states meets it.
        values = bellman.solve(empirical)[1]
        low, high = values.min(), values.max()
        K[:, :2] = np.arange(states) == np.array([[values.argmin()], [values.argmax()]])
        D[..., 1] = np.clip((empirical.expect(values) - low) / ((high - low) or 1), 0, 1)
        D[..., 0] = 1 - D[..., 1]
        return D, K

    def value_error(self, value: StateValue, predicted: Array, observed: Array) -> Array:
        return jnp.square(jax.vmap(value)(predicted) - jax.vmap(value)(observed)).mean()


@dataclass(frozen=True, eq=False)
class ProperVELoss(TabularLoss):
    """E_π ‖v_π − T̃_π v_π‖², for a table ([Grimm et al., 2021](https://arxiv.org/abs/2106.10316)).

    Attributes:
        policies: how many deterministic policies to draw, or your own, each as actions [S] or
            probabilities [S, A].
        order: with an order k, the loss is E ‖T_π^k v − T̃_π^k v‖², where each policy has its own
            v, uniform in [−1, 1]. The default is the limit as k grows.
        greedy_share: each drawn policy acts optimally for the data in a fraction of the states, and
            randomly in the others. That fraction is uniform between 0 and this number.
        seed: the random seed of the policies.
    """

    policies: int | ArrayLike = 100
    _: KW_ONLY
    order: int | None = None
    greedy_share: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        shape = np.shape(self.policies)
        check_count("policies", shape[0] if shape else self.policies)
        if self.order is not None:
            check_count("order", self.order, most=MAX_ORDER)
        check_chance("greedy_share", self.greedy_share)

    def objective(self, empirical: EmpiricalMDP) -> Objective:
        rng = stream(self.seed, "basis")
        policies = self._policies(empirical, rng)
        weights = np.stack([bellman.policy_weights(p, empirical.allowed) for p in policies], -1)
        rewards = (weights * empirical.rewards[..., None]).sum(0)
        onward = weights * (empirical.discount * empirical.continuation[..., None])
        if self.order is None:
            values = targets = np.column_stack([empirical.evaluate(p) for p in policies])
        else:
            values = rng.uniform(-1, 1, rewards.shape)
            targets = _backed_up(empirical, self.order, values, rewards, onward)
        start, targets = jax.device_put(((values, rewards, onward), targets))
        return Partial(_backup_error, _StaticInt(self.order or 1), start, targets)

    def _policies(self, empirical: EmpiricalMDP, rng: np.random.Generator) -> list[np.ndarray]:
        if not isinstance(self.policies, int | np.integer):
            return list(np.asarray(self.policies))
        check_basis_size(int(self.policies), empirical.rewards.size)
        drawn = [bellman.random_policy(empirical.allowed, rng) for _ in range(self.policies)]
        if not self.greedy_share:
            return drawn
        best, shares = bellman.solve(empirical)[0], rng.uniform(0, self.greedy_share, len(drawn))
        return [
            np.where(rng.random(len(best)) < share, best, policy)
            for share, policy in zip(shares, drawn, strict=True)
        ]


def _backed_up(model: Any, times: int, values: Any, rewards: Any, onward: Any) -> Any:
    """T_π applied `times` times for N policies, from r_π [S, N] and γ · c · π [A, S, N]."""
    for _ in range(times):
        values = rewards + (onward * model.expect(values)).sum(0)
    return values


@register_static
class _StaticInt(int):
    """A count that shapes compiled code, and so is not traced."""


def _backup_error(times: int, start: tuple[Array, ...], targets: Array, model: Factors) -> Array:
    return jnp.square(_backed_up(model, times, *start) - targets).sum(0).mean()
