"""Learning a memory machine from a log alone.

The sampled discrepancy is the mean squared distance between two predictions of what comes next:
one from the whole history, and one from the observation, the memory's state and the action. The
first does not depend on the memory, so the distance and the second's squared error differ by a
constant, and descending one descends the other. Both are given the action and predict the reward
too, since under a random policy values alone can show nothing.

Axes: M memory states, R restarts, L steps in each of C lanes, G kinds of step, J outcomes.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum

from vemodels._support import compiling
from vemodels._support.arrays import distinct
from vemodels._support.progress import Progress, silent
from vemodels._support.seeds import stream
from vemodels.data.episodes import check_order, held_out
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, check_count, check_positive
from vemodels.markov.test import MarkovTest, markov_test
from vemodels.markov.traces import rounded_rewards
from vemodels.regression import standardised
from vemodels.tabular.pomdp import Memory
from vemodels.training import Adam, train

MAX_ENTRIES = 20_000_000
_HELD_OUT = 0.3
_FEWEST_STEPS, _MOST_STEPS = 100, 100_000
_LANE, _CHUNK = 256, 25
_NEXT_FEATURES = 16
_PRIOR_VISITS = 5.0  # A state that is seldom visited must not gain from fitting noise.


class LearnedMemory(NamedTuple):
    """A deterministic `memory` with the log's labels, and two Markov tests on the episodes that it
    was not learned from: `remembered` is with the memory, and `memoryless` is without it."""

    memory: Memory
    remembered: MarkovTest
    memoryless: MarkovTest


def learn_memory_from_log(
    data: Transitions,
    states: int = 2,
    *,
    steps: int = 200,
    learning_rate: float = 0.2,
    restarts: int = 8,
    seed: int = 0,
    progress: Progress = silent,
) -> LearnedMemory:
    """Learn a memory from the sampled discrepancy on 70% of a log's episodes, and test the rest.

    After Koepernik et al. (2025), General Value Discrepancies Mitigate Partial Observability in
    Reinforcement Learning, whose closed form needs the hidden process.

    Args:
        data: discrete steps, in the order in which they happened.
        states: the number of memory states.
        steps: the number of Adam updates, at `learning_rate`.
        restarts: the number of memories to train. The one with the lowest discrepancy is kept.
        progress: called with the updates done and their total.

    Examples:
        >>> from vemodels import Transitions
        >>> from vemodels.markov import learn_memory_from_log
        >>> same, rewards = [0] * 1000, [0, 1] * 500  # Only the step's parity tells the reward.
        >>> data = Transitions(same, same, rewards, same, num_states=1, num_actions=1, discount=0)
        >>> found = learn_memory_from_log(data, states=2)
        >>> found.memoryless.verdict, found.remembered.verdict
        ('history matters', 'nothing found')
    """
    check_learnable(data, states, restarts)
    rng = stream(seed, "memory from a log")
    is_held = held_out(data, int(_HELD_OUT * len(data)), rng)
    taught = data[~is_held]
    # The descent holds an M × M matrix for each step and restart.
    most = min(_MOST_STEPS, MAX_ENTRIES // (states**2 * restarts))
    if len(taught) > most:
        taught = taught[held_out(taught, most, rng)][:most]
    steps, rate = check_count("steps", steps), check_positive("learning_rate", learning_rate)
    shape = data.num_actions, data.spaces.observations
    pairs = np.ravel_multi_index((taught.actions, taught.states), shape)
    seen, pairs = np.unique(pairs, return_inverse=True)
    logits = rng.standard_normal((len(seen), states, states, restarts))
    # Half begin by holding their state, or no gradient would reach back along a corridor.
    logits[..., ::2] = logits[..., ::2] / 2 + (4 + np.log(states)) * np.eye(states)[..., None]
    moves = np.tile(np.arange(states), (*shape, 1))  # A pair that the log lacks keeps the state.
    learned = _learn(logits, _lanes(taught, pairs, rng), steps, rate, progress)
    moves[np.unravel_index(seen, shape)] = learned
    memory, held = Memory(np.eye(states)[moves], labels=data.labels), data[is_held]
    return LearnedMemory(memory, markov_test(held, memory, seed=seed), markov_test(held, seed=seed))


def check_learnable(data: Transitions, states: int, restarts: int) -> None:
    check_order(data)
    if data.num_states is None:
        raise InputError(
            "A memory machine needs discrete observations, and these are vectors. Try "
            "`discrepancy LOG --memory frames,count=2`, or read them with --states labels."
        )
    size = check_count("states", states) ** 2 * check_count("restarts", restarts)
    if size * max(data.num_states * data.num_actions, 1000) > MAX_ENTRIES:
        raise InputError(
            f"{restarts} machines with {states:,} states on {data.spaces} are past the limit of "
            f"{MAX_ENTRIES:,} numbers. Use fewer memory states or restarts."
        )
    if len(data) < _FEWEST_STEPS:
        raise InputError(f"{len(data):,} steps are too few to learn from and test on. Log more.")


class _Lanes(NamedTuple):
    """The log cut into lanes [L, C] that run side by side, and its kinds of step."""

    pairs: Any
    follows: Any
    kinds: Any  # G marks padding.
    pair_of_kind: Any
    outcomes: Any  # [G, J], centred within their pair.


def _lanes(data: Transitions, pairs: np.ndarray, rng: np.random.Generator) -> _Lanes:
    rewards, size = rounded_rewards(data), data.spaces.observations
    features = np.linalg.qr(rng.standard_normal((size, min(size, _NEXT_FEATURES))))[0]
    following = features[data.next_states]
    following /= np.sqrt(following.var(0).sum()) + 1e-9
    outcomes = np.column_stack([following, standardised(rewards), standardised(data.terminated)])
    totals = np.column_stack([np.bincount(pairs, column) for column in outcomes.T])
    outcomes -= (totals / np.bincount(pairs)[:, None])[pairs]
    paid = np.unique(rewards, return_inverse=True)[1]
    kinds = distinct(pairs, data.next_states, paid, data.terminated)
    firsts = np.unique(kinds, return_index=True)[1]

    def in_lanes(column: np.ndarray, filler: int) -> np.ndarray:
        return np.pad(column, (0, -len(data) % _LANE), constant_values=filler).reshape(-1, _LANE).T

    laid_out = in_lanes(pairs, 0), in_lanes(data.follows, 0), in_lanes(kinds, len(firsts))
    return _Lanes(*laid_out, pairs[firsts], outcomes[firsts])


def _learn(logits: Any, lanes: _Lanes, steps: int, rate: float, progress: Progress) -> np.ndarray:
    """Descend from `logits` [pairs, M, M, R], and give the best machine's moves, [pairs, M]."""
    ends = np.zeros((lanes.pairs.shape[1], *logits.shape[2:]), np.float32)
    ends[:, 0] = 1
    with compiling.float32():
        lanes, logits = jax.device_put((lanes, logits))
        (adam, ends), _ = train(
            lambda state, numbers: _descend(state, lanes, rate, len(numbers)),
            (Adam.of(logits), ends),
            steps,
            chunk=_CHUNK,
            name="Learning a memory",
            advice="Lower learning_rate.",
            progress=progress,
        )
        moves = np.asarray(adam.params).argmax(2)
        certain = np.eye(logits.shape[1])[moves].swapaxes(2, 3)
        return moves[..., int(np.argmax(_explained(certain, ends, lanes)[0]))]


@jax.jit
def _explained(updates: jax.Array, ends: jax.Array, lanes: _Lanes) -> tuple[jax.Array, jax.Array]:
    """The squared error [R] that the memory's state saves, and where each lane ends [C, M, R].

    A lane begins where the one before it ended last time, so an episode may span several.
    """
    first = jnp.zeros_like(ends[0]).at[0].set(1)

    def step(probs: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
        moves, follows = row
        probs = jnp.where(follows[:, None, None], probs, first)
        return (probs[:, :, None] * moves).sum(1), probs

    ends, probs = jax.lax.scan(step, jnp.roll(ends, 1, 0), (updates[lanes.pairs], lanes.follows))
    by_pair = partial(segment_sum, segment_ids=lanes.pair_of_kind, num_segments=len(updates))
    weights = segment_sum(probs.reshape(-1, *first.shape), lanes.kinds.ravel(), len(lanes.outcomes))
    totals = by_pair(weights[..., None] * lanes.outcomes[:, None, None])
    return (jnp.square(totals).sum(-1) / (by_pair(weights) + _PRIOR_VISITS)).sum((0, 1)), ends


@jax.jit
def _descend(state: Any, lanes: _Lanes, rate: jax.Array, count: int) -> tuple[Any, jax.Array]:
    """`count` updates of (Adam, the lanes' ends), and a number that shows any NaN in them."""

    def loss(logits: jax.Array, ends: jax.Array) -> tuple[jax.Array, jax.Array]:
        explained, ends = _explained(jax.nn.softmax(logits, axis=2), ends, lanes)
        return -explained.sum(), ends

    def update(_: int, state: Any) -> Any:
        adam, ends = state
        gradient, ends = jax.grad(loss, has_aux=True)(adam.params, ends)
        return adam.step(gradient, rate), ends

    state = jax.lax.fori_loop(0, count, update, state)
    return state, state[0].params.sum()
