"""Approximate policy iteration with least-squares temporal-difference learning."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from vemodels._support import arrays
from vemodels._support.seeds import stream
from vemodels.environments.interfaces.task import Task
from vemodels.errors import InputError, check_count, unknown
from vemodels.planners.tabular.dynamic_programming import Plan
from vemodels.records import bellman
from vemodels.records.bellman import TabularModel
from vemodels.records.mdp import MDP

# One long trajectory misses the states that the current policy avoids, so walks restart.
_WALK_LENGTH = 100


def lstd_policy_iteration(
    model: TabularModel,
    features: ArrayLike,
    *,
    iterations: int = 40,
    samples: int | None = None,
    walk_in: MDP | None = None,
    seed: int = 0,
) -> Plan:
    """Alternate LSTD and greedy improvement, from a random deterministic policy.

    Evaluation solves Φᵀ W (Φ − γ c Φ′) w = Φᵀ W r for v = Φ w, where W weights the states and Φ′
    holds the model's next features. Dependent features get the least-norm w.

    After Lagoudakis and Parr (2003), https://jmlr.org/papers/v4/lagoudakis03a.html.

    Args:
        model: a true MDP or a learned model.
        features: the state features Φ, [S, N].
        iterations: the largest number of policy improvements.
        samples: the number of states to sample for each policy, as the paper does. Each gets one
            next state from the model, and so does each state-action pair in the improvement step.
            By default nothing is sampled, and the expected next features P Φ are used.
        walk_in: an MDP in which to sample those states by following the policy, as the paper does,
            from a uniform state every 100 steps. By default states are sampled uniformly.
        seed: the random seed of the first policy and the samples.

    Returns:
        The last policy and its estimated values.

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
    task: Task | None,
    *,
    iterations: int = 40,
    samples: int | None = 0,
    states: str = "uniform",
    seed: int = 0,
) -> Plan:
    """The planner `lstd`. With `states="policy"` it finds its samples in the task's own table."""
    if states not in ("uniform", "policy"):
        raise unknown("states", states, ["uniform", "policy"])
    walk_in = task.mdp if task and states == "policy" else None
    if states == "policy" and walk_in is None:
        raise InputError("This task has no exact table. Use --lstd-states uniform.")
    return lstd_policy_iteration(
        model, features, iterations=iterations, samples=samples or None, walk_in=walk_in, seed=seed
    )


def _sample_states(
    policy: np.ndarray, count: int, walk_in: MDP | None, rng: np.random.Generator
) -> np.ndarray:
    if walk_in is None:
        return rng.integers(len(policy), size=count)
    walks = [rng.integers(len(policy), size=-(-count // _WALK_LENGTH))]
    for _ in range(min(count, _WALK_LENGTH) - 1):
        states = walks[-1]
        actions = np.maximum(policy[states], 0)
        continues = rng.random(len(states)) < walk_in.continuation[actions, states]
        restarts = rng.integers(len(policy), size=len(states))
        walks.append(np.where(continues, walk_in.sample(actions, states, rng), restarts))
    return np.concatenate(walks)[:count]
