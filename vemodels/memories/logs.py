"""A memory run over a log. Axes: T steps, N entries of an observation with what is kept."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support import compiling, seeds
from vemodels._support.arrays import distinct
from vemodels.errors import InputError
from vemodels.memories.kinds import Static, as_candidate, indices_as_labels
from vemodels.memories.recall import Recall
from vemodels.records import matching
from vemodels.records.order import check_order
from vemodels.records.spaces import Spaces
from vemodels.records.transitions import Labels, Transitions


def remember(data: Transitions, memory: Any, *, seed: int = 0) -> tuple[Transitions, Recall]:
    """A log whose states are its observations together with what a memory keeps.

    Args:
        data: steps in the order in which they happened.
        memory: a `Memory`, `Frames`, `LastAction` or your own `CandidateMemory`.
        seed: the random seed, for a stochastic memory.

    Returns:
        The new log, and the `Recall` whose `attach` makes a policy for that log act on the raw
        observations. Discrete states are the histories that occur, the commonest first.

    Examples:
        >>> from vemodels import Transitions
        >>> from vemodels.memories import LastAction, remember
        >>> steps = [0, 0], [1, 0], [0.0, 0.0], [0, 0]  # One observation, and the actions 1 and 0.
        >>> data = Transitions(*steps, num_states=1, num_actions=2, discount=0.9)
        >>> remembered, recall = remember(data, LastAction())
        >>> [remembered.labels.states[index] for index in remembered.states]
        ['0 at first', '0 after 1']
    """
    check_order(data)
    states, next_states = contents(data, memory, seed)
    candidate, known = as_candidate(memory, data.spaces, data.labels), None
    described: dict[str, Any] = {}
    if data.num_states:
        rows = np.concatenate([states, next_states])
        found = distinct(rows)
        visits = np.bincount(found[: len(data)], minlength=found.max() + 1)
        commonest = np.argsort(-visits, kind="stable")
        histories = rows[np.unique(found, return_index=True)[1][commonest]]
        states, next_states = np.argsort(commonest)[found].reshape(2, -1)
        raw = data.labels or indices_as_labels(data.spaces)
        names = (f"{raw.states[o]} {candidate.describe(m, raw)}" for o, *m in histories.tolist())
        described = {"num_states": len(histories), "labels": Labels(tuple(names), raw.actions)}
        known = histories[: np.count_nonzero(visits)]
    elif own := data.coordinate_names:
        kept = (f"kept {number}" for number in range(states.shape[1] - len(own)))
        described = {"coordinate_names": (*own, *kept)}
    recall = Recall(candidate, data.spaces, data.labels if data.num_states else None, known)
    return data.with_states(states, next_states, **described), recall


def remembered_as(recall: Recall, data: Transitions, seed: int) -> Transitions:
    """Another log of the same task, with states like those that `recall` was first used for."""
    memory, spaces = recall.memory, recall.spaces
    if spaces.vectors and data.spaces.vectors:
        data = matching.with_actions(spaces, matching.with_columns(spaces, data, "model"))
    else:
        data = matching.in_table((spaces.actions, spaces.observations), recall.labels, data)
    spaces.check_same(data.spaces, "model")
    if spaces.vectors or recall.known is not None:
        return remember(data, memory, seed=seed)[0]
    sizes = spaces.observations, *memory.sizes(spaces)
    states = (np.ravel_multi_index(tuple(each.T), sizes) for each in contents(data, memory, seed))
    return data.with_states(*states, num_states=int(np.prod(sizes)))


def contents(data: Transitions, memory: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each observation, and each next one, with what the memory then keeps: two arrays [T, N]."""
    memory = as_candidate(memory, data.spaces, data.labels)
    with compiling.float32():
        steps = data.follows, data.states, data.actions
        before, after = _run(Static.of(memory), data.spaces, steps, seeds.key(seed, "memory"))
    if not np.isfinite(after).all():
        raise InputError(f"{type(memory).__name__} kept a NaN or an infinity. Check its update.")
    return np.column_stack([data.states, before]), np.column_stack([data.next_states, after])


@partial(jax.jit, static_argnums=(0, 1))
def _run(static: Static, spaces: Spaces, steps: Any, key: jax.Array) -> Any:
    memory = static.memory
    first = partial(memory.first, spaces)

    def step(kept: jax.Array, row: Any) -> tuple[jax.Array, Any]:
        number, follows, observation, action = row
        kept = jnp.where(follows, kept, first(observation))
        after = memory.next(spaces, kept, observation, action, jax.random.fold_in(key, number))
        return after, (kept, after)

    rows = jnp.arange(len(steps[0])), *steps
    return jax.lax.scan(step, first(steps[1][0]), rows)[1]
