"""The Markov test: a p-value, the size of the effect, and where in the task it occurs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from vemodels._support.arrays import distinct
from vemodels._support.seeds import stream
from vemodels.data.episodes import blocks, check_order, first_steps
from vemodels.data.spaces import Labels
from vemodels.data.transitions import Transitions, name_coordinates
from vemodels.markov import gains, traces
from vemodels.markov.gains import Explained, Gain
from vemodels.regression import FOLDS, standardised

LEVEL = 0.05
LITTLE = 0.05
"""The share of the variance below which history does not justify a memory."""

Verdict = Literal["history matters", "little is left", "nothing found", "too little data"]

_DEPTHS = 1, 2, 4, 8, 16, 32
_MOST_CELLS, _MOST_CELLS_BY_DEPTH = 2000, 100
# The most steps behind a gain, and behind its profile by depth. The p-value takes them all.
_MOST_STEPS = {"labels": (1_000_000, 200_000), "vectors": (25_000, 20_000)}
_VISITS_EACH = 50
_FIRST_ROWS = 5000
_MOST_RAW_DIRECTIONS = 64


@dataclass(frozen=True, kw_only=True)
class MarkovTest:
    """What `markov_test` found. Passing is not a proof, and means less if `compared` is small.

    Attributes:
        p_value: the probability that an MDP would show this much dependence on history, at least
            0.001. It is None for vectors, unless they take few enough values to test as labels.
        history_gain: the share of the next observation's variance that history explains beyond
            the observation, memory and action. For vectors, the mean over the coordinates' changes.
        reward_gain: the same for the reward.
        termination_gain: the same for whether the episode ends. None for vectors, where a smooth
            fit misses the sharp edge at which episodes end, and history would get the credit.
        places: each observation's part in those three shares; for vectors, the share of each
            coordinate's change.
        by_depth: the fraction of the gain, if there is any, that the last 1, 2, 4, … steps give.
        compared: how many of the log's `transitions` could be compared with similar ones.
        size: how many states the observation and memory make in the log, or for vectors how
            many coordinates.
        level: the p-value at or below which the test fails.
    """

    p_value: float | None
    history_gain: Gain
    reward_gain: Gain
    termination_gain: Gain | None
    places: dict[str, tuple[float, ...]]
    by_depth: dict[int, float]
    transitions: int
    episodes: int
    compared: int
    size: int
    level: float = LEVEL

    @property
    def reach(self) -> int | None:
        """The fewest steps back that give 90% of the gain. None past 32, or with no gain."""
        return next((depth for depth, part in self.by_depth.items() if part >= 0.9), None)

    @property
    def has_failed(self) -> bool:
        """Whether the state is shown not to be Markov, however small the effect."""
        return self.verdict == "history matters" or (self.p_value or 1) <= self.level

    @property
    def verdict(self) -> Verdict:
        """The finding in words. "Little" is under 5% of a variance."""
        outcomes = list(filter(None, (self.history_gain, self.reward_gain, self.termination_gain)))
        is_sparse = self.compared < max(100, self.transitions / 2)
        if any(gain.low > LITTLE for gain in outcomes):
            return "history matters"
        if self.p_value is None:
            is_little = self.history_gain.high < LITTLE and self.compared >= 1000
            return "little is left" if is_little else "too little data"
        if self.p_value > self.level:
            return "too little data" if is_sparse else "nothing found"
        is_little = all(gain.high < LITTLE for gain in outcomes)
        return "little is left" if is_little else "history matters"


def markov_test(
    data: Transitions, memory: Any = None, *, by_depth: bool = True, seed: int = 0
) -> MarkovTest:
    """Test whether history helps to predict what comes next, given the observation and action.

    It needs no model and no knowledge of the policy that acted. It runs the general value
    functions of Koepernik et al. (2025), General Value Discrepancies Mitigate Partial
    Observability in Reinforcement Learning, backwards over each episode.

    Args:
        data: steps in the order in which they happened, from `collect` or `read_log`.
        memory: a `Memory`, `Frames`, `LastAction` or your own `CandidateMemory`, to test the
            observation together with what it keeps.
        by_depth: also find how far back history matters, which can double the time.

    Examples:
        >>> from vemodels.environments import TMaze, collect
        >>> from vemodels.markov import markov_test
        >>> markov_test(collect(TMaze(), 5000), by_depth=False).verdict
        'history matters'
    """
    check_order(data)
    present = data.states
    if memory is not None:
        from vemodels.memories.wrapper import contents  # Loads JAX.

        present = contents(data, memory, seed)[0]
    if labelled := _as_labels(data):
        data, present = labelled, np.unique(present, axis=0, return_inverse=True)[1]
    return _test(data, present, by_depth, seed)


def learned_state_test(data: Transitions, states: np.ndarray, seed: int) -> MarkovTest:
    """`markov_test` on a log of vectors, with a model's `states` [T, Z] as what is remembered."""
    return _test(data, np.hstack([data.states, states]), False, seed)


def _test(data: Transitions, present: np.ndarray, by_depth: bool, seed: int) -> MarkovTest:
    kind = "labels" if data.num_states else "vectors"
    p_value, compared, size = None, min(len(data), _MOST_STEPS[kind][0]), present.shape[-1]
    if data.num_states:
        present = distinct(present)
        size = int(present.max()) + 1
        present, rng = distinct(present, data.actions), stream(seed, "markov test")
        p_value = traces.p_value(data, present, traces.label_traces(data, rng), rng)
        # A step counts if it lies between an earlier and a later visit to its cell.
        compared = int(np.maximum(np.bincount(present) - 2, 0).sum())

    sample = _Sample(data, present, _MOST_STEPS[kind][0], seed)
    explained = sample.explain()
    found = [explained.gain(outcomes, sample.blocks) for outcomes in (slice(-2), -2, -1)]
    floor = 0 if (p_value or 1) <= LEVEL else LITTLE
    matter = np.array([gain.low > floor for gain in found]) & [True, True, kind == "labels"]
    depths = {}
    if by_depth and matter.any():
        depths = _Sample(data, present, _MOST_STEPS[kind][1], seed).by_depth(matter)
    return MarkovTest(
        p_value=p_value,
        history_gain=found[0],
        reward_gain=found[1],
        termination_gain=found[2] if data.num_states else None,
        places=sample.places(explained),
        by_depth=depths,
        transitions=len(data),
        episodes=int(data.episodes[-1]) + 1,
        compared=compared,
        size=size,
    )


def encoder_gains(
    data: Transitions, encoded: Sequence[np.ndarray], values: Sequence[np.ndarray], seed: int
) -> tuple[Gain, Gain]:
    """The history gain and the reward gain of an encoder's state, on a log of vectors.

    An encoder that forgot everything would leave its own history nothing to predict. So the
    competing predictor sees the raw observations, and the next values count among the outcomes.
    The `encoded` states [T, Z] and the `values` [T, N] are each given before and after the steps.
    """
    sample, rng = _Sample(data, encoded[0], len(data), seed), stream(seed, "encoder gain")
    seen = standardised(data.states)
    seen = seen @ np.linalg.eigh(seen.T @ seen)[1][:, -_MOST_RAW_DIRECTIONS:]
    past = [trace.run(data.follows) for trace in traces.vector_traces(data, rng)]
    rival, log = np.vstack([seen.T, values[0].T, past]), data.with_states(*encoded)
    next_values = standardised(values[1]) * ~data.terminated[:, None]
    explained = gains.on_vectors(log, encoded[0], rival, sample.folds, rng, [next_values])
    return explained.gain(slice(-2), sample.blocks), explained.gain(-2, sample.blocks)


class _Sample:
    """At most about `steps` of a log, in whole blocks, on which gains are measured."""

    def __init__(self, data: Transitions, present: np.ndarray, steps: int, seed: int) -> None:
        rng = stream(seed, "markov sample")
        if len(data) > steps:
            # Stretches from all over the log, each from an episode's start where one is near.
            stretches = np.arange(len(data)) // (steps // 20)
            starts = first_steps(data)[data.episodes]
            stretches = np.maximum(stretches[starts], stretches - 1)
            kept = np.isin(stretches, rng.permutation(np.unique(stretches))[:20])
            data, present = data[kept], present[kept]
        self.data, self.present, self.seed = data, present, seed
        self.blocks = blocks(data)
        self.folds = rng.permutation(self.blocks[-1] + 1)[self.blocks] % FOLDS

    def explain(self, depth: int = traces.DEEPEST, cells: np.ndarray | None = None) -> Explained:
        data, rng, follows = self.data, stream(self.seed, "markov gain"), self.data.follows
        drawn = (traces.all_label_traces if data.num_states else traces.vector_traces)(data, rng)
        row = np.dtype((np.float16 if data.num_states else np.float32, len(data)))
        past = np.fromiter((trace.run(follows, depth) for trace in drawn), row)
        if not data.num_states:
            return gains.on_vectors(data, self.present, past, self.folds, rng)
        visits = np.bincount(self.present)
        chances = _chances(visits) if cells is None else np.bincount(cells, minlength=len(visits))
        return gains.in_cells(data, self.present, chances, past, self.folds, rng)

    def places(self, explained: Explained) -> dict[str, tuple[float, ...]]:
        data, totals = self.data, explained.variance.sum(0)
        totals = np.maximum(totals, explained.saved.sum(0))
        shares = explained.saved / np.where(totals > 0, totals, np.inf)
        if not data.num_states:
            named = zip(name_coordinates(data), shares.sum(0).tolist(), strict=False)
            return {name: (share,) for name, share in named}
        table = np.column_stack([np.bincount(data.states, column) for column in shares.T])
        return {
            data.labels.states[index] if data.labels else str(index): tuple(table[index].tolist())
            for index in np.argsort(-table.max(1), kind="stable")[:50]
            if table[index].max() > 0
        }

    def by_depth(self, matter: np.ndarray) -> dict[int, float]:
        """The gain by depth, for the outcomes (observation, reward, termination) that `matter`."""

        def by_step(explained: Explained) -> np.ndarray:
            saved, variance = (
                np.column_stack([x[:, :-2].sum(1), x[:, -2:]])[:, matter] for x in explained[:2]
            )
            return saved @ (1 / np.maximum(variance.sum(0), 1e-12))

        whole, cells = by_step(self.explain()), None
        if self.data.num_states:
            by_cell = np.bincount(self.present, whole)
            cells = np.argsort(-by_cell)[: min(_MOST_CELLS_BY_DEPTH, np.sum(by_cell > 0))]
            whole = by_cell[cells]
        found: dict[int, float] = {}
        for depth in _DEPTHS if whole.sum() > 0 else ():
            part = float(by_step(self.explain(depth, cells)).sum() / whole.sum())
            # More history cannot tell less, though a regression on it may.
            found[depth] = min(max(part, 0, *found.values()), 1)
            if found[depth] >= 0.98:
                break
        return found


def _chances(visits: np.ndarray) -> np.ndarray:
    """The probability that each cell is fitted. If too many could be, a sample stands for them."""
    visits = visits * (visits >= gains.FEWEST_VISITS)
    if np.count_nonzero(visits) <= _MOST_CELLS:
        return np.sign(visits)
    return np.minimum(visits * _MOST_CELLS / visits.sum(), 1)


def _as_labels(data: Transitions) -> Transitions | None:
    """The same steps with a label for each vector, if they take few values, as one-hot ones do."""
    if data.num_states or data.bounds:
        return None
    first_values = np.unique(data.states[:_FIRST_ROWS], axis=0)
    if len(first_values) * _VISITS_EACH > min(len(data), 10 * _FIRST_ROWS):
        return None
    vectors = np.vstack([data.states, data.next_states])
    values, found = np.unique(vectors, axis=0, return_inverse=True)
    if len(values) * _VISITS_EACH > len(data):
        return None
    names = tuple(f"[{' '.join(f'{number:g}' for number in row)}]" for row in values.tolist())
    labels = Labels(names, tuple(map(str, range(data.num_actions))))
    return data.with_states(*found.reshape(2, -1), num_states=len(values), labels=labels)
