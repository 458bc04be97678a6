"""Value iteration, and approximate policy iteration by least-squares temporal differences."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from vemodels._support import arrays
from vemodels._support.seeds import stream
from vemodels.errors import InputError, check_choice, check_count, check_positive
from vemodels.tabular import bellman
from vemodels.tabular.bellman import TabularModel
from vemodels.tabular.mdp import MDP

if TYPE_CHECKING:
    from vemodels.environments.task import Task
    from vemodels.interfaces import Policy

# One long trajectory misses the states that the current policy avoids, so rollouts restart.
_ROLLOUT_LENGTH = 100


@dataclass(frozen=True, eq=False)
class Plan:
    """A deterministic policy, and what its planner believes about it.

    Attributes:
        policy: the action in each state, [S], or −1 where no action is allowed.
        values: the planner's estimate of each state's value in the model, [S].
        iterations: the number of sweeps or policy improvements that were made.
        converged: whether the planner reached a fixed point.
    """

    policy: np.ndarray
    values: np.ndarray
    iterations: int
    converged: bool
    _model: TabularModel | None = field(default=None, repr=False)

    @property
    def agent(self) -> "Policy":
        """`policy` in the model's own labels, for `evaluate`, `collect` and `save`."""
        from vemodels.policies import TablePolicy  # It loads JAX.

        actions = len(self._model.rewards) if self._model else int(self.policy.max()) + 1
        labels, spaces = (getattr(self._model, name, None) for name in ("labels", "spaces"))
        return TablePolicy.of(self.policy, actions, labels=labels, spaces=spaces)


Planner = Callable[[TabularModel], Plan | ArrayLike]


def policy_of(plan: Plan | ArrayLike) -> np.ndarray:
    """A planner may return the policy alone."""
    return np.asarray(getattr(plan, "policy", plan))


def value_iteration(
    model: TabularModel, *, tolerance: float = 1e-11, max_sweeps: int = 1_000_000
) -> Plan:
    """Repeat v ← max_a (r + γ · c · P v) in a true MDP or a learned model.

    It stops when v is provably within `tolerance` of optimal, relative to its largest entry, or
    after `max_sweeps`. Ties go to the lowest action. A low-rank model stays factored.

    Examples:
        >>> from vemodels import MDP
        >>> from vemodels.planners import value_iteration
        >>> stay, switch = [[1, 0], [0, 1]], [[0, 1], [1, 0]]
        >>> plan = value_iteration(MDP([stay, switch], rewards=[[0, 1], [0, 0]], discount=0.9))
        >>> plan.policy.tolist(), plan.values.round(3).tolist()
        ([1, 0], [9.0, 10.0])
    """
    bellman.check_model(model)
    check_positive("tolerance", tolerance)
    check_count("max_sweeps", max_sweeps)
    return Plan(*bellman.solve(model, tolerance=tolerance, max_sweeps=max_sweeps), model)


def lstd_policy_iteration(
    model: TabularModel,
    features: ArrayLike,
    *,
    iterations: int = 40,
    samples: int | None = None,
    walk_in: MDP | None = None,
    seed: int = 0,
) -> Plan:
    """Alternate LSTD and greedy improvement in an MDP or a model, from a random policy.

    Evaluation solves Φᵀ W (Φ − γ c Φ′) w = Φᵀ W r for v = Φ w, where W weights the states and Φ′
    holds the model's next features. Dependent features get the least-norm w.

    After Lagoudakis and Parr (2003), https://jmlr.org/papers/v4/lagoudakis03a.html.

    Args:
        features: the state features Φ, [S, N].
        iterations: the largest number of policy improvements.
        samples: the number of states to sample for each policy, as the paper does. Each gets one
            next state from the model, and so does each state-action pair in the improvement step.
            By default nothing is sampled, and the expected next features P Φ are used.
        walk_in: an MDP in which to sample those states by following the policy, as the paper does,
            from a uniform state every 100 steps. By default states are sampled uniformly.
        seed: the random seed of the samples and of the first policy, which is deterministic.

    Examples:
        >>> import numpy as np
        >>> from vemodels.environments import GridWorld
        >>> from vemodels.planners import lstd_policy_iteration
        >>> lstd_policy_iteration(GridWorld("..G").mdp, np.eye(3)).policy[:2].tolist()  # Go right.
        [3, 3]
    """
    bellman.check_model(model)
    num_actions, num_states = model.rewards.shape
    features = arrays.basis("features", features, num_states)
    check_count("iterations", iterations)
    if samples is not None:
        check_count("samples", samples)
    if walk_in is not None and (samples is None or walk_in.rewards.shape != model.rewards.shape):
        raise InputError("walk_in needs `samples`, and an MDP with the model's states and actions.")

    rng = stream(seed, "planner")
    every_action, every_state = np.indices((num_actions, num_states))
    states = every_state[0]
    # A state with no action has a value of exactly 0, whatever its neighbours' features are.
    features = features * model.allowed.T.any(1, keepdims=True)
    discounts = model.discount * model.continuation
    expected = model.expect(features) if samples is None else None
    policy = bellman.random_policy(model.allowed, rng)

    for iteration in range(1, iterations + 1):
        if expected is not None:
            weights: np.ndarray = np.ones(num_states)
            onward = discounts[policy, states, None] * expected[policy, states]
        elif samples is not None:
            seen = _sample_states(policy, samples, walk_in, rng)
            actions = np.maximum(policy[seen], 0)
            steps = (discounts[actions, seen], (seen, model.sample(actions, seen, rng)))
            weights = np.bincount(seen, minlength=num_states)
            onward = sparse.csr_array(steps, shape=(num_states, num_states)) @ features
        system = features.T @ (weights[:, None] * features - onward)
        target = features.T @ (weights * model.rewards[policy, states])
        solution = linalg.lstsq(system, target, cond=1e-12, lapack_driver="gelsy")[0]
        values = features @ solution

        if expected is not None:
            next_values = expected @ solution
        else:
            next_values = values[model.sample(every_action, every_state, rng)]
        q = np.where(model.allowed, model.rewards + discounts * next_values, -np.inf)
        previous, policy = policy, bellman.greedy(q)
        if samples is None and np.array_equal(policy, previous):
            return Plan(policy, values, iteration, True, model)
    return Plan(policy, values, iterations, np.array_equal(policy, previous), model)


def plan_in_task(
    model: TabularModel,
    features: ArrayLike,
    task: "Task | None",
    *,
    iterations: int = 40,
    samples: int | None = 0,
    states: str = "uniform",
    seed: int = 0,
) -> Plan:
    """The planner `lstd`. With `states="policy"` it finds its samples in the task's own table."""
    check_choice("states", states, ["uniform", "policy"])
    mdp = task.mdp if task and states == "policy" else None
    if states == "policy" and mdp is None:
        raise InputError("This task has no exact table. Use --lstd-states uniform.")
    return lstd_policy_iteration(
        model, features, iterations=iterations, samples=samples or None, walk_in=mdp, seed=seed
    )


def _sample_states(
    policy: np.ndarray, count: int, mdp: MDP | None, rng: np.random.Generator
) -> np.ndarray:
    if mdp is None:
        return rng.integers(len(policy), size=count)
    visited = [rng.integers(len(policy), size=-(-count // _ROLLOUT_LENGTH))]
    for _ in range(min(count, _ROLLOUT_LENGTH) - 1):
        states = visited[-1]
        actions = np.maximum(policy[states], 0)
        continues = rng.random(len(states)) < mdp.continuation[actions, states]
        restarts = rng.integers(len(policy), size=len(states))
        visited.append(np.where(continues, mdp.sample(actions, states, rng), restarts))
    return np.concatenate(visited)[:count]
