"""Logged transitions. Axes: T steps, D state coordinates, A actions, S states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from vemodels._support import arrays, footprint
from vemodels.data.columns import Columns
from vemodels.data.doubts import Doubts
from vemodels.data.frames import FrameStore, checked
from vemodels.data.masks import logged_masks
from vemodels.data.spaces import Labels, Observation, Spaces, check_bounded, layout_of, leaves_of
from vemodels.errors import InputError, check_count, check_discount, check_type
from vemodels.tabular.mdp import EmpiricalMDP

MAX_PAIRS = 20_000_000
Rows = slice | np.ndarray | Sequence[int] | int
Seen = FrameStore | tuple[np.ndarray, np.ndarray]  # Frames, or states and next states.
OUTCOMES = "actions", "rewards", "terminated", "truncated"
OPTIONAL_COLUMNS = "propensities", "action_masks", "next_action_masks"
_ALL = slice(None)


def check_log(data: object) -> None:
    check_type("data", data, Transitions, "Transitions, from collect or read_log")


def check_vectors(data: Transitions) -> None:
    check_log(data)
    if data.num_states is not None:
        raise InputError("These states are indices, so they need a LowRankModel.")


def check_table_size(num_states: int, num_actions: int) -> None:
    if num_states * num_actions > MAX_PAIRS:
        raise InputError(
            f"{num_states:,} states and {num_actions:,} actions make more than {MAX_PAIRS:,} "
            "pairs, which is the limit for a table. Merge states, or give them as vectors."
        )


class Transitions:
    """T steps of experience, in the order in which they happened. Treat it as read-only.

    Args:
        states: indices [T] below `num_states`, or vectors [T, D] where `num_states` is None.
            They may also be images, such as [T, H, W, C], or a dict of arrays [T, ...].
        next_states: the state after each step, in the same form.
        actions: indices [T] below `num_actions`, or with `bounds` vectors [T, num_actions].
        rewards: the reward of each step, [T].
        terminated: whether the step ended its episode in a terminal state, [T].
        truncated: whether the episode was cut short there, as by a time limit, [T]. The return then
            bootstraps from `next_states`.
        discount: the task's discount factor γ, which fitted models keep.
        labels: names for the indices, which a fitted `LowRankModel` keeps. Vectors have none.
        bounds: (lowest, highest) for each coordinate of a continuous action.
        coordinate_names: a name for each of the D coordinates.
        propensities: the probability with which the logging policy took each action, [T].
        action_masks: whether each action was allowed at each step, [T, A].
        next_action_masks: the same after each step. By default it is the mask of the episode's
            next step, and allows every action after the last.
        columns: the log's state columns, as in `Spaces`. `read_log` sets them.
        episode_length: the most steps in an episode, as in `Spaces`. `read_log` sets it.
        is_offline: whether an unknown policy took the steps, unlike those of `collect`. A model
            then records where each action was tried, and its plans use only those actions.
        spaces: the task's spaces, which give the structure of compound observations and actions.

    Examples:
        >>> from vemodels import Transitions
        >>> steps = [0, 1, 0], [1, 0, 1], [0.0, 1.0, 0.5], [1, 0, 1], [False, True, False]
        >>> data = Transitions(*steps, num_states=2, num_actions=2, discount=0.9)
        >>> data.episodes.tolist()
        [0, 0, 1]
        >>> data.empirical.rewards.tolist()  # The mean reward of each action in each state.
        [[0.0, 1.0], [0.25, 0.0]]
    """

    spaces: Spaces
    """The kinds, sizes and structure of the observations and actions."""
    propensities: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    next_action_masks: np.ndarray | None = None
    _frames: FrameStore | None = None
    _doubts = Doubts()
    _constant = 0.0  # What `less_constant` has taken from every reward.

    def __init__(
        self,
        states: Observation,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: Observation,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        *,
        num_states: int | None = None,
        num_actions: int,
        discount: float,
        labels: Labels | None = None,
        bounds: ArrayLike | None = None,
        coordinate_names: Sequence[str] | None = None,
        propensities: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
        next_action_masks: ArrayLike | None = None,
        columns: Columns = (),
        episode_length: int = 0,
        is_offline: bool = True,
        spaces: Spaces | None = None,
    ) -> None:
        self.columns, self.episode_length, self.is_offline = columns, episode_length, is_offline
        self.rewards = arrays.finite("rewards", rewards, (None,))
        steps = self.rewards.shape
        if not self.rewards.size:
            raise InputError("There are no transitions; at least one is needed.")
        self.discount = check_discount(discount)
        self.num_actions = check_count("num_actions", num_actions)
        self.num_states = None if num_states is None else check_count("num_states", num_states)
        self.bounds = None if bounds is None else _checked_bounds(bounds, self.num_actions)
        self.actions = (
            arrays.indices("actions", actions, steps, self.num_actions)
            if bounds is None
            else arrays.finite("actions", actions, (*steps, self.num_actions), np.float32)
        )
        self.terminated, self.truncated = (
            np.zeros(steps, bool) if given is None else arrays.flags(name, given, steps)
            for name, given in (("terminated", terminated), ("truncated", truncated))
        )
        if propensities is not None:
            self.propensities = arrays.finite("propensities", propensities, steps)
            if self.propensities.min() <= 0 or self.propensities.max() > 1:
                raise InputError("Each of propensities must be above 0 and at most 1.")
        self.labels = labels and Labels(*(tuple(map(str, names)) for names in labels))
        if labels and tuple(map(len, labels)) != (self.num_states or 0, self.num_actions):
            raise InputError(f"labels must name {num_states} states and {num_actions} actions.")
        self.spaces = self._set_states(states, next_states, spaces or Spaces(0, 0, vectors=True))
        names = self.coordinate_names = coordinate_names and tuple(map(str, coordinate_names))
        if names and (self.num_states or len(names) != self.spaces.observations):
            raise InputError(f"{len(names)} coordinate_names do not fit {self.spaces}.")
        if action_masks is not None:
            self.action_masks, self.next_action_masks = logged_masks(
                action_masks, next_action_masks, self.actions, self.num_actions, self.follows
            )

    def _set_states(self, states: Observation, next_states: Observation, given: Spaces) -> Spaces:
        """Check the observations and keep them. The result describes what was kept."""
        steps, named = len(self), self.labels.actions if self.labels else ()
        spaces = given._replace(actions=self.num_actions, bounds=self.bounds)
        spaces = spaces._replace(columns=self.columns, episode_length=self.episode_length)
        if self.num_states is not None:
            digits = given.digits if given.observations == self.num_states else ()
            spaces = spaces._replace(observations=self.num_states, vectors=False, digits=digits)
            spaces = logged_spaces(spaces._replace(layout=(), action_labels=()))
            self.states = arrays.indices("states", states, (steps,), self.num_states)
            self.next_states = arrays.indices("next_states", next_states, (steps,), self.num_states)
            return spaces
        spaces = spaces._replace(vectors=True, digits=(), action_labels=named)
        if isinstance(states, FrameStore):
            self._frames = states
            return spaces
        is_compound = isinstance(states, Mapping) or (given.layout and isinstance(states, tuple))
        if not is_compound and np.ndim(states) == 1:
            raise InputError("Give num_states with states that are indices, or vectors [T, D].")
        if is_compound or np.ndim(states) > 2:
            leaves = leaves_of(given.layout) or layout_of(states)
            spaces = spaces._replace(observations=sum(leaf.size for leaf in leaves), layout=leaves)
            if spaces.has_images:
                self._frames = FrameStore.of(leaves, states, next_states, steps)
                return spaces
            if is_compound:
                states, next_states = (
                    np.hstack([leaf.flatten(checked(name, leaf, seen, steps)) for leaf in leaves])
                    for name, seen in (("states", states), ("next_states", next_states))
                )
        self.states = arrays.finite("states", states, (steps, None), np.float32)
        self.next_states = arrays.finite("next_states", next_states, self.states.shape, np.float32)
        size = self.states.shape[1]
        layout = spaces.flattened().layout if size == spaces.observations else ()
        return spaces._replace(observations=size, layout=layout)

    @cached_property
    def states(self) -> np.ndarray:
        """Indices [T], or float32 vectors [T, D]. Images are flattened when asked for."""
        footprint.check_transitions(len(self), self.spaces.observations)
        return self.spaces.flatten(self.observed())

    @cached_property
    def next_states(self) -> np.ndarray:
        """What each step led to, in the form of `states`."""
        footprint.check_transitions(len(self), self.spaces.observations)
        return self.spaces.flatten(self.observed_next())

    def observed(self, rows: Rows = _ALL) -> Observation:
        """The observations at `rows`, as a policy sees them. Images keep their shape and dtype.

        `rows` is a slice, or indices of any shape, which becomes the leading axes.
        """
        if frames := self._frames:
            return frames.gather(self.spaces.layout, frames.before[rows])
        return _pick(self.states, rows)

    def observed_next(self, rows: Rows = _ALL) -> Observation:
        """The observations that the steps at `rows` led to, in the form of `observed`."""
        if frames := self._frames:
            return frames.gather(self.spaces.layout, frames.after[rows])
        return _pick(self.next_states, rows)

    def flattened(self) -> Transitions:
        """The same steps, with each observation as a float32 vector [D] if it holds images."""
        if not self._frames:
            return self
        footprint.check_transitions(len(self), self.spaces.observations)
        seen = self.spaces.flatten(self.observed()), self.spaces.flatten(self.observed_next())
        return self._with_steps(seen, self._arrays, self.spaces.flattened())

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: slice | np.ndarray) -> Transitions:
        """The steps that a slice, mask or index array picks. A gap truncates its episode."""
        steps = {name: column[rows] for name, column in self._arrays.items()}
        if not arrays.finite("rewards", steps["rewards"], (None,)).size:
            raise InputError("There are no transitions; at least one is needed.")
        before_gap = np.append(np.diff(np.arange(len(self))[rows]) != 1, False)
        steps["truncated"] = steps["truncated"] | (before_gap & ~steps["terminated"])
        frames = self._frames
        seen = frames.take(rows) if frames else (self.states[rows], self.next_states[rows])
        return self._with_steps(seen, steps, self.spaces)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("Transitions are not an array. Give a policy, or a column like .states.")

    def _with_states(self, change: Any) -> Transitions:
        """The same steps, with `change` applied to their states [T, D]."""
        seen = change(self.states), change(self.next_states)
        return self._with_steps(seen, self._arrays, self.spaces.flattened())

    def join(self, *later: Transitions) -> Transitions:
        """These steps and then those of `later`, from the same task. No episode spans two logs."""
        for other in later:
            check_type("later", other, Transitions, "Transitions")
            if _identity(other) != _identity(self):
                raise InputError(
                    f"Cannot join transitions of {self.spaces} to those of {other.spaces}: they "
                    "need the same sizes, discount, bounds and labels."
                )
        parts = self, *later
        steps, seams = _joined_arrays(parts), np.cumsum([len(part) for part in parts])[:-1] - 1
        steps["truncated"][seams] |= ~steps["terminated"][seams]
        stores = [part._frames for part in parts if part._frames]
        if len(stores) == len(parts):
            for other in later:
                self.spaces.check_same(other.spaces, "first log")
            joined = self._with_steps(FrameStore.joined(stores), steps, self.spaces)
        else:
            states = np.concatenate([part.states for part in parts])
            seen = states, np.concatenate([part.next_states for part in parts])
            joined = self._with_steps(seen, steps, self.spaces.flattened())
        joined._doubts = max((part._doubts for part in parts), key=any).inherited()
        return joined

    @cached_property
    def episodes(self) -> np.ndarray:
        """The episode of each step, [T], counting from 0.

        An episode ends at a termination, a truncation, or a jump to another state.
        """
        jumps = self._frames.jumps() if self._frames else self.next_states[:-1] != self.states[1:]
        ends = (self.terminated | self.truncated)[:-1] | (jumps.any(1) if jumps.ndim > 1 else jumps)
        return np.append(0, np.cumsum(ends))

    @property
    def follows(self) -> np.ndarray:
        """Whether each step has an earlier one in its episode, [T]."""
        return np.append(False, self.episodes[1:] == self.episodes[:-1])

    def with_states(
        self, states: ArrayLike, next_states: ArrayLike, **described: Any
    ) -> Transitions:
        """The same episodes with other states. `described` gives their `num_states` or labels."""
        is_cut = self.truncated | np.append(~self.follows[1:] & ~self.terminated[:-1], False)
        blank: dict[str, Any] = {"num_states": None, "coordinate_names": None, "columns": ()}
        blank["labels"] = None if self.num_states else self.labels  # They name only the actions.
        blank["spaces"] = self.spaces._replace(layout=(), digits=())
        kept = self._arrays | self._description | blank | {"truncated": is_cut}
        data = Transitions(states, next_states=next_states, **kept | described)
        return data._with_doubts(self._doubts.inherited())

    def _with_doubts(self, doubts: Doubts) -> Transitions:
        data = copy(self)
        data._doubts = doubts
        return data

    def _with_steps(self, seen: Seen, steps: dict[str, Any], spaces: Spaces) -> Transitions:
        data = assemble(seen, steps, spaces, self.discount)
        data.labels, data.coordinate_names = self.labels, self.coordinate_names
        data.is_offline, data._doubts = self.is_offline, self._doubts.inherited()
        return data

    @property
    def _arrays(self) -> dict[str, Any]:
        """What it holds for each step, apart from the observations."""
        columns = {name: getattr(self, name) for name in (*OUTCOMES, *OPTIONAL_COLUMNS)}
        return {name: column for name, column in columns.items() if column is not None}

    @property
    def _description(self) -> dict[str, Any]:
        names = *settled_by(self.spaces), "discount", "labels", "coordinate_names", "is_offline"
        return {name: getattr(self, name) for name in names}

    @cached_property
    def empirical(self) -> EmpiricalMDP:
        """The full-rank maximum-likelihood model of these transitions."""
        if self.num_states is None:
            raise InputError("These states are vectors, so they need a NeuralModel, not a table.")
        self._doubts.refuse()
        return count_transitions(self)


def assemble(seen: Seen, steps: dict[str, Any], spaces: Spaces, discount: float) -> Transitions:
    """Build `Transitions` from arrays that are already checked. Nothing is copied or read."""
    data = object.__new__(Transitions)
    if isinstance(seen, FrameStore):
        data._frames = seen
    else:
        data.states, data.next_states = seen
    vars(data).update(steps | settled_by(spaces), discount=discount, is_offline=False)
    data.labels = data.coordinate_names = None
    return data


def settled_by(spaces: Spaces) -> dict[str, Any]:
    """The arguments of `Transitions` that follow from its spaces."""
    found = {name: getattr(spaces, name) for name in ("bounds", "columns", "episode_length")}
    states = None if spaces.vectors else spaces.observations
    return found | {"num_states": states, "num_actions": spaces.actions, "spaces": spaces}


def logged_spaces(spaces: Spaces) -> Spaces:
    """A task's spaces as its log stores them. Spaces that no log can hold are refused."""
    if not spaces.vectors:
        if spaces.bounds:
            raise InputError("A table cannot hold continuous actions. Give states as vectors.")
        check_table_size(spaces.observations, spaces.actions)
    if not np.isfinite(spaces.bounds or ()).all():
        check_bounded(spaces)
    bounds = spaces.bounds and _checked_bounds(spaces.bounds, spaces.actions)
    is_own_index = spaces.digits == ((0, spaces.observations),)
    return spaces._replace(digits=() if is_own_index else spaces.digits, bounds=bounds)


def _pick(column: np.ndarray, rows: Any) -> np.ndarray:
    """`take` is several times faster than indexing, but takes no slice or mask."""
    is_indices = isinstance(rows, np.ndarray) and rows.dtype != bool
    return column.take(rows, 0) if is_indices else column[rows]


def _joined_arrays(parts: Sequence[Transitions]) -> dict[str, np.ndarray]:
    """Propensities need every part to have them. A part with no masks allows every action."""
    names = {name for part in parts for name in part._arrays}
    if any(part.propensities is None for part in parts):
        names.discard("propensities")

    def column(part: Transitions, name: str) -> np.ndarray:
        return part._arrays.get(name, np.broadcast_to(True, (len(part), part.num_actions)))

    return {name: np.concatenate([column(part, name) for part in parts]) for name in names}


def _identity(data: Transitions) -> tuple[Any, ...]:
    """What two logs must share to be joined. One of them may lack the observations' layout."""
    return str(data.spaces), data._description | {"spaces": None, "is_offline": None}


def name_coordinates(data: Transitions) -> Sequence[str]:
    """The log's own names for its coordinates, or else their numbers."""
    return data.coordinate_names or [f"coordinate {n}" for n in range(data.spaces.observations)]


def _checked_bounds(bounds: ArrayLike, size: int) -> tuple[tuple[float, float], ...]:
    pairs = arrays.finite("bounds", bounds, (size, 2))
    if (pairs[:, 0] > pairs[:, 1]).any():
        raise InputError(f"Each of bounds must be (lowest, highest), not {pairs.tolist()}.")
    return tuple((low, high) for low, high in pairs.tolist())


def count_transitions(data: Transitions, weights: np.ndarray | None = None) -> EmpiricalMDP:
    """The MDP of a tabular log's frequencies, in which each step counts as its weight [T], or 1."""
    shape = actions, states = data.num_actions, data.spaces.observations
    pairs, continues = data.actions.astype(np.intp) * states + data.states, ~data.terminated
    visits = np.bincount(pairs, weights, actions * states)
    paid = np.bincount(pairs, data.rewards * (1 if weights is None else weights), len(visits))
    if weights is None:  # Sorting is faster than summing duplicate entries.
        moves = (pairs * states + data.next_states)[continues]
        triples, repeats = np.unique(moves, return_counts=True)
        counts = sparse.csr_array((repeats, np.divmod(triples, states)), (len(visits), states))
    else:
        steps = weights * continues, (pairs, data.next_states)
        counts = sparse.csr_array(steps, (len(visits), states))
    rewards = (paid / np.maximum(visits, 1)).reshape(shape)
    visits = np.maximum(visits, counts.sum(1)).reshape(shape)  # Two sums may round differently.
    return EmpiricalMDP(counts, visits, rewards, data.discount, data.labels, data.spaces)
