"""Value-aware losses that need no basis. Each takes its values from the data alone.

P is the empirical transition kernel, P̃ is the model's, and T_π v = r_π + γ · c · P_π v.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, register_dataclass, register_static
from numpy.typing import ArrayLike

from vemodels._support.seeds import stream
from vemodels.bases.learned_values import USUAL_VALUES, LearnedValues, ValueNetworks
from vemodels.bases.tabular import check_basis_size
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, check_chance, check_count, check_type, unknown
from vemodels.losses.functions import value_gradient_error
from vemodels.losses.protocols import NeuralLoss, Objective, StateValue, TabularLoss, ValueAwareLoss
from vemodels.models.low_rank.factors import Factors
from vemodels.tabular import bellman
from vemodels.tabular.mdp import EmpiricalMDP

MAX_ORDER = 100


@register_static
@dataclass(frozen=True)
class IteratedVELoss(TabularLoss):
    """‖(P − P̃) v‖², where v is the current iterate of backups in the model (Farahmand, 2018).

    A tabular fit is solved exactly. From rank 2 up, every backup then equals the empirical
    model's, so the result stores that model's answer for this one reward. In a neural model the
    loss is the mean of (v(s̃′) − v(s′))², and v is learned at the same time as the model.

    After Farahmand (2018), https://papers.nips.cc/paper/8121-iterative-value-aware-model-learning.

    Attributes:
        stochastic: a neural model draws its next states, and the loss is (E v(s̃′) − v(s′))².
    """

    _: KW_ONLY
    stochastic: bool = False

    def __post_init__(self) -> None:
        check_type("stochastic", self.stochastic, bool, "true or false")

    def objective(self, empirical: EmpiricalMDP) -> Objective:
        """The loss at the model's own optimal values, where the backups end. It has no gradient."""

        def at_the_fixed_point(model: Any) -> Any:
            _, values, _, _ = bellman.solve(model)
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
        _, values, _, _ = bellman.solve(empirical)
        low, high = values.min(), values.max()
        K[:, :2] = np.arange(states) == np.array([[values.argmin()], [values.argmax()]])
        D[..., 1] = np.clip((empirical.expect(values) - low) / ((high - low) or 1), 0, 1)
        D[..., 0] = 1 - D[..., 1]
        return D, K

    def value_error(
        self, value: StateValue, predicted: jax.Array, observed: jax.Array
    ) -> jax.Array:
        return jnp.square(jax.vmap(value)(predicted) - jax.vmap(value)(observed)).mean()


@register_static
@dataclass(frozen=True, kw_only=True)
class ValueGradientLoss:
    """The mean of Σ_d (∂v/∂s_d at s′ × (s̃′ − s′)_d)², for a neural model (Voelcker et al., 2022).

    Unlike (v(s̃′) − v(s′))², this is not small far along a contour of v.

    After Voelcker et al. (2022), https://arxiv.org/abs/2204.01464.

    Attributes:
        critic: the source of v. "log" averages over `LearnedValues`, which come from the real next
            states. "model" learns v during the fit, by Q-learning on the model's next states.
        values: the settings for learning the log's values.
    """

    critic: Literal["log", "model"] = "log"
    values: LearnedValues = USUAL_VALUES

    def __post_init__(self) -> None:
        if self.critic not in ("log", "model"):
            raise unknown("critic", self.critic, ["log", "model"])
        check_type("values", self.values, LearnedValues, "LearnedValues")

    def for_data(self, data: Transitions, seed: int) -> NeuralLoss | ValueAwareLoss:
        if self.critic == "model":
            return self
        return _FixedValuesLoss(self, self.values.fit(data, seed=seed))

    def value_error(
        self, value: StateValue, predicted: jax.Array, observed: jax.Array
    ) -> jax.Array:
        slopes = jax.vmap(jax.grad(value))(observed)
        return value_gradient_error(slopes, predicted, observed).mean()


@register_dataclass
@dataclass(frozen=True, eq=False)
class _FixedValuesLoss:
    """The mean of a value-aware loss over fixed values."""

    loss: ValueAwareLoss
    values: ValueNetworks

    def next_state_error(
        self, predicted: jax.Array, observed: jax.Array, key: jax.Array
    ) -> jax.Array:
        def error(index: jax.Array) -> jax.Array:
            return self.loss.value_error(
                lambda state: self.values(key, state[None])[0, index], predicted, observed
            )

        return jax.vmap(error)(jnp.arange(len(self.values.stds))).mean()


@dataclass(frozen=True, eq=False)
class ProperVELoss(TabularLoss):
    """E_π ‖v_π − T̃_π v_π‖², for a tabular model (Grimm et al., 2021).

    After Grimm et al. (2021), https://arxiv.org/abs/2106.10316.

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
        if self.order is not None and check_count("order", self.order) > MAX_ORDER:
            raise InputError(f"order must be at most {MAX_ORDER}. Leave it out for the limit.")
        check_chance("greedy_share", self.greedy_share)

    def objective(self, empirical: EmpiricalMDP) -> Objective:
        rng = stream(self.seed, "basis")
        policies = self._policies(empirical, rng)
        weights = np.stack([bellman.policy_weights(p, empirical.allowed) for p in policies], -1)
        backup = _Backup(
            (weights * empirical.rewards[..., None]).sum(0),
            weights * (empirical.discount * empirical.continuation[..., None]),
        )
        if self.order is None:
            values = targets = np.column_stack([empirical.evaluate(p) for p in policies])
        else:
            values = rng.uniform(-1, 1, backup.rewards.shape)
            targets = backup.repeat(empirical, values, self.order)
        arrays = jax.device_put((backup, values, targets))
        return Partial(_backup_error, _StaticInt(self.order or 1), *arrays)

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


class _Backup(NamedTuple):
    """T_π for N policies, apart from the kernel: r_π [S, N], and γ · c · π [A, S, N]."""

    rewards: Any
    onward: Any

    def repeat(self, model: Any, values: Any, times: int) -> Any:
        for _ in range(times):
            values = self.rewards + (self.onward * model.expect(values)).sum(0)
        return values


@register_static
class _StaticInt(int):
    """A count that shapes compiled code, and so is not traced."""


def _backup_error(
    times: int, backup: _Backup, values: jax.Array, targets: jax.Array, model: Factors
) -> jax.Array:
    return jnp.square(backup.repeat(model, values, times) - targets).sum(0).mean()
