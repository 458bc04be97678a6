"""Exact float64 values and discrepancies for one agent in one POMDP, with checked inputs."""

from functools import cached_property

import jax
import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling
from vemodels._support.seeds import stream
from vemodels.errors import InputError, unknown
from vemodels.gvd import chains, discrepancies, values
from vemodels.gvd.discrepancies import DEFAULT_NORM
from vemodels.gvd.options import DISCOUNT_RANGE, Norm, Weighting
from vemodels.gvd.values import Cumulant
from vemodels.records.mdp import MDP
from vemodels.records.pomdp import POMDP, Memory, check_pomdp

MAX_PAIRS = 2_500
"""The most pairs (s, m), and the most pairs (o, m). The solves are dense, so time is cubic."""

_induce = jax.jit(chains.induce, static_argnames="occupancy_discount")
start_value = jax.jit(chains.start_value)
_weights = jax.jit(discrepancies.weights, static_argnames="weighting")
_values = jax.jit(values.general_values, static_argnames="lambda_")
_action_values = jax.jit(values.general_action_values, static_argnames="lambda_")
_contributions = jax.jit(discrepancies.contributions, static_argnames="norm")
_reward_cumulant = jax.jit(values.reward_cumulant)
_feature_cumulant = jax.jit(values.feature_cumulant)


class ClosedLoop:
    """A POMDP under a policy and a memory. The agent sees z = (o, m), with index o·M + m.

    Methods that take `cumulants` accept "reward", "one-hot" or features f(z), [Z, K]. Those that
    take `discounts` accept a number or g(o), [O], and use γ by default.

    After Koepernik et al. (2025), https://openreview.net/forum?id=IrpcqYhREq.

    Args:
        pomdp: the task.
        policy: probabilities [Z, A], or [O, A] to ignore the memory, or actions [Z]. The action
            −1, which planners give to a state that has none, stands for a uniform choice.
        memory: the agent's memory. By default it has none.
        occupancy_discount: β, which weighs time steps in the beliefs and occupancy. γ by default.

    Examples:
        >>> from vemodels.environments import TMaze
        >>> from vemodels.gvd import ClosedLoop, random_policy
        >>> pomdp = TMaze().pomdp  # The corridor hides the goal, so observations are not Markov.
        >>> ClosedLoop(pomdp, random_policy(pomdp)).discrepancy("one-hot") > 0.01
        True
    """

    def __init__(
        self,
        pomdp: POMDP,
        policy: ArrayLike,
        memory: Memory | None = None,
        *,
        occupancy_discount: float | None = None,
    ) -> None:
        check_pomdp(pomdp, memory)
        check_pairs(pomdp, memory.num_states if memory else 1)
        self.pomdp, self.memory = pomdp, memory or Memory.blank(pomdp)
        self.memory.check_fits(pomdp)
        self.policy = _policy_table(policy, pomdp, self.memory.num_states)
        if occupancy_discount is not None:
            occupancy_discount = float(_fractions("occupancy_discount", occupancy_discount, ()))
        if occupancy_discount == 1:
            self._check_episodes_end()
        self._beta = occupancy_discount

    @cached_property
    def start_value(self) -> float:
        """The expected discounted return from the start."""
        with compiling.float64():
            process = chains.Process.of(self.pomdp)
            return float(start_value(process, self.policy, self.memory.updates))

    @property
    def occupancy(self) -> np.ndarray:
        """n(z) = Σ_t βᵗ P(z_t = z), [Z]."""
        return np.asarray(self._chain.occupancy)

    def weights(self, weighting: Weighting = "occupancy") -> np.ndarray:
        """The weight w(z) of each z in a discrepancy, [Z]. The default is n(z)/Σn."""
        with compiling.float64():
            return np.asarray(_weights(self._chain, Norm(weighting=weighting).weighting))

    def values(
        self,
        cumulants: str | ArrayLike = "reward",
        discounts: ArrayLike | None = None,
        *,
        lambda_: float = 1.0,
        action_values: bool = False,
    ) -> np.ndarray:
        """The general value function of TD(λ): V [Z, K], or Q [A, Z, K].

        λ = 1 is the true value in the POMDP, and λ = 0 is the value in the effective MDP.
        """
        rows = self._discounts(discounts)
        if len(rows) > 1:
            raise InputError(f"A value function takes one discount vector, not {len(rows)}.")
        solve = _action_values if action_values else _values
        lambda_ = float(_fractions("lambda_", lambda_, ()))
        with compiling.float64():
            return np.asarray(solve(self._chain, self._cumulant(cumulants), rows[0], lambda_))

    def discrepancy(
        self,
        cumulants: str | ArrayLike = "reward",
        discounts: ArrayLike | None = None,
        *,
        norm: Norm = DEFAULT_NORM,
    ) -> float:
        """The discrepancy √(Σ_z w(z) ‖V_λ₁(z) − V_λ₀(z)‖²).

        For the reward it is the λ-discrepancy (LD). For "one-hot" it is the general value
        discrepancy of the successor representation (SR-GVD). With several discount vectors, [N, O],
        it is the root mean square over them.
        """
        return float(np.sqrt(self.contributions(cumulants, discounts, norm=norm).sum()))

    def contributions(
        self,
        cumulants: str | ArrayLike = "reward",
        discounts: ArrayLike | None = None,
        *,
        norm: Norm = DEFAULT_NORM,
    ) -> np.ndarray:
        """Each z's term in the squared `discrepancy`, [Z]."""
        with compiling.float64():
            given = self._chain, self._cumulant(cumulants), self._discounts(discounts)
            return np.asarray(_contributions(*given, norm=norm))

    def effective_mdp(self) -> MDP:
        """The MDP over z that forgets the hidden state at every step: P = B_a E.

        A z that is terminal or cannot occur has no action. An action that the policy never takes
        in z may lead to a z that cannot occur, which then has value 0.
        """
        pomdp, states = self.pomdp, self.memory.num_states
        beliefs = np.asarray(self._chain.beliefs)
        next_observations = beliefs @ (pomdp.transitions @ pomdp.emissions)[:, None]
        moves = next_observations[..., None] * self.memory.updates[..., None, :]
        moves = moves.reshape(pomdp.num_actions, len(self.policy), -1)
        totals = moves.sum(-1)
        # Exactly 1 unless a terminal state may lie behind z, whatever the rounding.
        terminates = (beliefs @ pomdp.terminal).ravel()
        return MDP(
            moves / np.where(totals > 0, totals, 1)[..., None],
            pomdp.expected_rewards @ beliefs.reshape(len(self.policy), -1).T,
            pomdp.discount,
            start=np.kron(pomdp.start @ pomdp.emissions, np.eye(states)[0]),
            continuation=np.clip(1 - terminates, 0, 1) * (totals > 0),
            allowed=totals > 0,
        )

    @cached_property
    def _chain(self) -> chains.Chain:
        with compiling.float64():
            given = chains.Process.of(self.pomdp), self.policy, self.memory.updates
            return _induce(*given, occupancy_discount=self._beta)

    def _cumulant(self, cumulants: str | ArrayLike) -> Cumulant:
        if not isinstance(cumulants, str):
            features = arrays.finite("cumulants", cumulants, (len(self.policy), None))
            return _feature_cumulant(self._chain, features)
        if cumulants not in ("reward", "one-hot"):
            raise unknown("cumulant", cumulants, ["reward", "one-hot"], also="features [Z, K]")
        return (_reward_cumulant if cumulants == "reward" else _feature_cumulant)(self._chain)

    def _discounts(self, discounts: ArrayLike | None) -> np.ndarray:
        """The discount vectors, [N, O]."""
        given = self.pomdp.discount if discounts is None else discounts
        return discount_rows(given, self.pomdp.num_observations)

    def _check_episodes_end(self) -> None:
        states = self.memory.num_states
        with compiling.float64():
            process = chains.Process.of(self.pomdp)
            policy = jax.numpy.asarray(self.policy).reshape(self.pomdp.num_observations, states, -1)
            steps = chains.kernel(process, policy, jax.numpy.asarray(self.memory.updates), 1.0)
            entered = chains.reachable(steps, chains.first_pair(process, states) > 0)
            can_end = chains.reachable(steps.T, jax.numpy.repeat(self.pomdp.terminal, states))
            stuck = np.flatnonzero(entered & ~can_end)
        if stuck.size:
            raise InputError(
                "An occupancy discount of 1 needs episodes that end, but under this policy none "
                f"ends after state {stuck[0] // states}. Use one below 1."
            )


def draw_discounts(pomdp: POMDP, count: int = 5, *, seed: int = 0) -> np.ndarray:
    """Random discount vectors for GVD, one in each row, [count, O], uniform on [0.8, 0.99].

    Args:
        pomdp: the task.
        count: the number of vectors.
        seed: the random seed.
    """
    check_pomdp(pomdp)
    return stream(seed, "discounts").uniform(*DISCOUNT_RANGE, (count, pomdp.num_observations))


def discount_rows(discounts: ArrayLike, observations: int) -> np.ndarray:
    """Discount vectors [N, O], from a number, a vector [O] or several vectors."""
    shape = (None, observations)[2 - min(np.asarray(discounts, dtype=object).ndim, 2) :]
    rows = _fractions("discounts", discounts, shape)
    if not rows.size or rows.max() == 1:
        raise InputError("discounts must hold numbers below 1, such as 0.99.")
    return np.atleast_2d(rows * np.ones(observations))


def random_policy(pomdp: POMDP, *, seed: int = 0) -> np.ndarray:
    """A random memoryless policy [O, A], from Dirichlet(1). It lacks the uniform one's symmetry.

    Args:
        pomdp: the task.
        seed: the random seed.
    """
    check_pomdp(pomdp)
    return stream(seed, "policy").dirichlet(np.ones(pomdp.num_actions), pomdp.num_observations)


def check_pairs(pomdp: POMDP, memory_states: int, limit: int = MAX_PAIRS) -> None:
    """Refuse a task and a memory size that the dense closed form cannot hold."""
    if not isinstance(pomdp, POMDP):
        raise InputError(
            f"Expected a POMDP, not a {type(pomdp).__name__}. Pass env.pomdp, or "
            "POMDP.from_mdp(env.mdp) for a fully observed task."
        )
    pairs = max(pomdp.num_states, pomdp.num_observations) * memory_states
    if pairs > limit:
        raise InputError(
            f"{pomdp!r} with {memory_states:,} memory state(s) needs solves of size {pairs:,}, "
            f"past the limit of {limit:,}. Use a smaller task or memory."
        )


def _policy_table(policy: ArrayLike, pomdp: POMDP, memory_states: int) -> np.ndarray:
    """π as [Z, A]."""
    actions, observations = pomdp.num_actions, pomdp.num_observations
    shape = np.asarray(policy, dtype=object).shape
    if not shape or shape[0] not in (observations, observations * memory_states):
        raise InputError(
            f"policy has shape {list(shape)}, but {observations} observations and "
            f"{memory_states} memory state(s) need [{observations * memory_states}, {actions}]."
        )
    if len(shape) == 1:
        chosen = arrays.indices("policy", policy, shape, actions, least=-1)
        table = np.vstack([np.eye(actions), np.full(actions, 1 / actions)])[chosen]
    else:
        table = arrays.distributions("policy", policy, (shape[0], actions))
    return np.repeat(table, observations * memory_states // len(table), axis=0)


def _fractions(name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> np.ndarray:
    array = arrays.finite(name, value, shape)
    outside = array[(array < 0) | (array > 1)]
    if outside.size:
        raise InputError(f"{name} must lie between 0 and 1, not at {outside[0]:g}.")
    return array
