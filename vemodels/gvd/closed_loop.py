"""Exact float64 values and discrepancies of an agent or a model in a POMDP, with checked inputs."""

from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays, compiling
from vemodels._support.seeds import stream
from vemodels.errors import InputError, check_choice, check_type
from vemodels.gvd import closed_form
from vemodels.gvd.closed_form import DEFAULT_NORM, Cumulant
from vemodels.gvd.settings import DISCOUNT_RANGE, Norm, Weighting
from vemodels.tabular import bellman
from vemodels.tabular.bellman import TabularModel
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, Memory, check_pomdp
from vemodels.tabular.pomdp import augment as augment  # `vemodels.gvd` exports these two.
from vemodels.tabular.pomdp import show_rewards as show_rewards

MAX_PAIRS = 2_500  # Of (s, m), and of (o, m). The solves are dense, so time is cubic.

_induce = jax.jit(closed_form.induce, static_argnames="occupancy_discount")
start_value = jax.jit(closed_form.start_value)
_weights = jax.jit(closed_form.weights, static_argnames="weighting")
_values = jax.jit(closed_form.general_values, static_argnames=("lambda_", "by_action"))
_contributions = jax.jit(closed_form.contributions, static_argnames="norm")
_reward_cumulant = jax.jit(closed_form.reward_cumulant)
_feature_cumulant = jax.jit(closed_form.feature_cumulant)


class ClosedLoop:
    """A POMDP under a policy and a memory. The agent sees z = (o, m), with index o·M + m.

    Methods that take `cumulants` accept "reward", "one-hot" or features f(z), [Z, K]. Those that
    take `discounts` accept a number or g(o), [O], and use γ by default.

    Args:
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
        self._beta = occupancy_discount
        if occupancy_discount == 1:
            self._check_episodes_end()

    @cached_property
    def start_value(self) -> float:
        """The expected discounted return from the start."""
        with compiling.float64():
            process = closed_form.Process.of(self.pomdp)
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
        rows = _discount_rows(discounts, self.pomdp.discount, self.pomdp.num_observations)
        if len(rows) > 1:
            raise InputError(f"A value function takes one discount vector, not {len(rows)}.")
        lambda_ = float(_fractions("lambda_", lambda_, ()))
        with compiling.float64():
            cumulant = self._cumulant(cumulants)
            return np.asarray(_values(self._chain, cumulant, rows[0], lambda_, bool(action_values)))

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
        rows = _discount_rows(discounts, self.pomdp.discount, self.pomdp.num_observations)
        with compiling.float64():
            terms = _contributions(self._chain, self._cumulant(cumulants), rows, norm=norm)
            return np.asarray(terms)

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
    def _chain(self) -> closed_form.Chain:
        with compiling.float64():
            given = closed_form.Process.of(self.pomdp), self.policy, self.memory.updates
            return _induce(*given, occupancy_discount=self._beta)

    def _cumulant(self, cumulants: str | ArrayLike) -> Cumulant:
        if not isinstance(cumulants, str):
            features = arrays.finite("cumulants", cumulants, (len(self.policy), None))
            return _feature_cumulant(self._chain, features)
        check_choice("cumulant", cumulants, ["reward", "one-hot"], also="features [Z, K]")
        return (_reward_cumulant if cumulants == "reward" else _feature_cumulant)(self._chain)

    def _check_episodes_end(self) -> None:
        states = self.memory.num_states
        with compiling.float64():
            process, policy, updates, *_ = self._chain
            steps = closed_form.kernel(process, policy, updates, 1.0)
            entered = closed_form.reachable(steps, closed_form.first_pair(process, states) > 0)
            can_end = closed_form.reachable(steps.T, jax.numpy.repeat(self.pomdp.terminal, states))
            stuck = np.flatnonzero(entered & ~can_end)
        if stuck.size:
            raise InputError(
                "An occupancy discount of 1 needs episodes that end, but under this policy none "
                f"ends after state {stuck[0] // states}. Use one below 1."
            )


def draw_discounts(pomdp: POMDP, count: int = 5, *, seed: int = 0) -> np.ndarray:
    """Random discount vectors for GVD, one in each row, [count, O], uniform on [0.8, 0.99]."""
    check_pomdp(pomdp)
    return stream(seed, "discounts").uniform(*DISCOUNT_RANGE, (count, pomdp.num_observations))


def _discount_rows(given: ArrayLike | None, default: float, observations: int) -> np.ndarray:
    """Discount vectors [N, O], from a number, a vector [O] or several vectors."""
    discounts = default if given is None else given
    shape = (None, observations)[2 - min(np.asarray(discounts, dtype=object).ndim, 2) :]
    rows = _fractions("discounts", discounts, shape)
    if not rows.size or rows.max() == 1:
        raise InputError("discounts must hold numbers below 1, such as 0.99.")
    return np.atleast_2d(rows * np.ones(observations))


def random_policy(pomdp: POMDP, *, seed: int = 0) -> np.ndarray:
    """A random memoryless policy [O, A], from Dirichlet(1). It lacks the uniform one's symmetry."""
    check_pomdp(pomdp)
    return stream(seed, "policy").dirichlet(np.ones(pomdp.num_actions), pomdp.num_observations)


def check_pairs(pomdp: POMDP, memory_states: int, limit: int = MAX_PAIRS) -> None:
    """Refuse a task and a memory size that the dense closed form cannot hold."""
    check_pomdp(pomdp)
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


class ModelDiscrepancy(NamedTuple):
    """Three distances between general value functions ψ. total ≤ memory_part + model_part."""

    total: float
    """The distance from the environment to the model."""
    memory_part: float
    """The distance from the environment to the effective MDP. It is the GVD, and 0 in an MDP."""
    model_part: float
    """The distance from the effective MDP to the model."""


def model_discrepancy(
    task: POMDP | MDP,
    model: TabularModel,
    *,
    memory: Memory | None = None,
    policy: ArrayLike | None = None,
    cumulants: str | ArrayLike = "one-hot",
    discounts: ArrayLike | None = None,
) -> ModelDiscrepancy:
    """How far a model's general values ψ̃ are from the task's: √(Σ_z w(z) ‖ψ(z) − ψ̃(z)‖²).

    Here ψ̃ = f + G P̃_π ψ̃, and w is the discounted occupancy. A state-action pair that the model
    does not allow gives no reward and ends the episode.

    Args:
        model: any tabular model over z = (o, m), or over the states of an MDP.
        memory: the agent's memory. By default it has none.
        policy: probabilities [Z, A], or actions [Z]. Uniform by default.
        cumulants: the signal f. Give "one-hot" for the successor error that MLE favours, "reward"
            for the value error that VE aims at, or features [Z, K].
        discounts: a number, g(o) [O], or several such vectors [N, O], over which the squares are
            averaged. γ by default.

    Examples:
        >>> from vemodels import MDP
        >>> from vemodels.gvd import model_discrepancy
        >>> task = MDP([[[0, 1], [1, 0]]], [[1, 1]], 0.9)  # Two states alternate, and both pay 1.
        >>> model = MDP([[[1, 0], [0, 1]]], [[1, 1]], 0.9)  # The dynamics are wrong.
        >>> model_discrepancy(task, model).total > 1
        True
        >>> model_discrepancy(task, model, cumulants="reward").total < 1e-9  # The values are right.
        True
    """
    check_type("task", task, MDP | POMDP, "an MDP or a POMDP, such as env.mdp")
    observations = check_sizes(task, model, memory)
    memory_states = memory.num_states if memory else 1
    by_observation = _discount_rows(discounts, task.discount, observations)

    if isinstance(task, POMDP):
        uniform = np.full((observations, task.num_actions), 1 / task.num_actions)
        loop = ClosedLoop(task, uniform if policy is None else policy, memory)
        actions, weights = loop.policy.T, loop.weights()
        references = (
            [loop.values(cumulants, g, lambda_=lambda_) for lambda_ in (1.0, 0.0)]
            for g in by_observation
        )
    else:
        given = bellman.uniform_policy(task.allowed) if policy is None else policy
        actions = bellman.policy_weights(given, task.allowed)
        steps, signal = _under_policy(task, actions, cumulants)
        visits = np.linalg.solve(np.eye(observations) - task.discount * steps.T, task.start)
        weights = np.maximum(visits, 0) / visits.sum()
        references = ([_solve_values(steps, signal, g)] * 2 for g in by_observation)

    in_model = _under_policy(model, actions, cumulants)
    squares = []
    for g, (true, effective) in zip(by_observation, references, strict=True):
        modelled = _solve_values(*in_model, g.repeat(memory_states))
        gaps = true - modelled, true - effective, effective - modelled
        squares.append([weights @ np.square(gap).sum(1) for gap in gaps])
    return ModelDiscrepancy(*np.sqrt(np.mean(squares, 0)).tolist())


def check_sizes(task: POMDP | MDP, model: TabularModel, memory: Memory | None) -> int:
    """Refuse a model that is not over this task and memory. Return the number of observations."""
    bellman.check_model(model)
    observations = task.num_observations if isinstance(task, POMDP) else task.num_states
    if memory is not None:
        if not isinstance(task, POMDP):
            raise InputError("A memory needs a POMDP. Pass POMDP.from_mdp(mdp).")
        memory.check_fits(task)
    num_actions, num_states = model.rewards.shape
    needed = observations * (memory.num_states if memory else 1)
    if (num_actions, num_states) != (task.num_actions, needed):
        carried = f"a memory of {memory.num_states} states" if memory else "no memory"
        raise InputError(
            f"The model has {num_states} states and {num_actions} actions, but {observations} "
            f"observations with {carried} need {needed} states and {task.num_actions} actions. "
            "Pass the memory with which the model's data was collected."
        )
    if needed > MAX_PAIRS:
        raise InputError(f"{needed:,} states is past a discrepancy's limit of {MAX_PAIRS:,}.")
    return observations


def _under_policy(
    model: TabularModel, actions: np.ndarray, cumulants: str | ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """P̃_π [Z, Z] and f [Z, K], for π as [A, Z]."""
    actions, identity = actions * model.allowed, np.eye(actions.shape[1])
    steps = np.einsum("az,azt->zt", actions * model.continuation, model.expect(identity))
    if not isinstance(cumulants, str):
        return steps, arrays.finite("cumulants", cumulants, (len(steps), None))
    check_choice("cumulant", cumulants, ["reward", "one-hot"], also="features [Z, K]")
    return steps, identity if cumulants == "one-hot" else (actions * model.rewards).sum(0)[:, None]


def _solve_values(steps: np.ndarray, signal: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    return np.linalg.solve(np.eye(len(steps)) - discounts[:, None] * steps, signal)
