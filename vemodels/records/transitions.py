"""Logged transitions, and the empirical MDP that they define."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from vemodels._support import arrays
from vemodels.errors import InputError, check_count, check_discount, check_type
from vemodels.records.columns import Columns
from vemodels.records.mdp import MDP
from vemodels.records.spaces import Spaces

MAX_PAIRS = 20_000_000


def check_table_size(num_states: int, num_actions: int) -> None:
    if num_states * num_actions > MAX_PAIRS:
        raise InputError(
            f"{num_states:,} states and {num_actions:,} actions make more than {MAX_PAIRS:,} "
            "pairs, which is the limit for a table. Merge states, or give them as vectors."
        )


class Labels(NamedTuple):
    """The user's own name for each state index and each action index."""

    states: tuple[str, ...]
    actions: tuple[str, ...]


class Transitions:
    """T steps of experience, in the order in which they happened. Treat it as read-only.

    Args:
        states: indices [T] below `num_states`, or vectors [T, D] where `num_states` is None.
        next_states: likewise.
        actions: indices [T] below `num_actions`, or with `bounds` vectors [T, num_actions].
        rewards: [T].
        terminated: whether the episode really ended, [T].
        truncated: whether it was cut short, as by a time limit, [T]. The return then goes on
            from `next_states`.
        discount: the task's γ, which fitted models keep.
        labels: names for the indices, which a fitted `LowRankModel` keeps. Vectors have none.
        bounds: (lowest, highest) for each coordinate of a continuous action.
        coordinate_names: a name for each of the D coordinates.
        propensities: the probability with which the logging policy took each action, [T].
        columns: as in `Spaces`, and so is `episode_length`. `read_log` gives both.
    """

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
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
        columns: Columns = (),
        episode_length: int = 0,
    ) -> None:
        self.columns, self.episode_length = columns, episode_length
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
        self.propensities = None if propensities is None else _checked_chances(propensities, steps)
        self.labels = labels and Labels(*(tuple(map(str, names)) for names in labels))
        if labels and tuple(map(len, labels)) != (self.num_states or 0, self.num_actions):
            raise InputError(f"labels must name {num_states} states and {num_actions} actions.")
        if self.num_states is not None:
            if self.bounds:
                raise InputError("A table cannot hold continuous actions. Give states as vectors.")
            check_table_size(self.num_states, self.num_actions)
            self.states = arrays.indices("states", states, steps, self.num_states)
            self.next_states = arrays.indices("next_states", next_states, steps, self.num_states)
        elif np.ndim(states) == 1:
            raise InputError("Give num_states with states that are indices, or vectors [T, D].")
        else:
            self.states = arrays.finite("states", states, (*steps, None), np.float32)
            self.next_states = arrays.finite(
                "next_states", next_states, self.states.shape, np.float32
            )
        names = self.coordinate_names = coordinate_names and tuple(map(str, coordinate_names))
        if names and (len(names),) != self.states.shape[1:]:
            raise InputError(f"{len(names)} coordinate_names do not fit {self.spaces}.")

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: slice | np.ndarray) -> Transitions:
        """The steps that a slice, mask or index array picks. A gap truncates its episode."""
        *columns, truncated = (column[rows] for column in self._columns)
        before_gap = np.append(np.diff(np.arange(len(self))[rows]) != 1, False)[: len(truncated)]
        columns.append(truncated | (before_gap & ~columns[-1]))
        chances = None if self.propensities is None else self.propensities[rows]
        return Transitions(*columns, propensities=chances, **self._description)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("Transitions are no array. Give a policy, or a column such as .states.")

    def _with_states(self, change: Any) -> Transitions:
        """The same steps, with `change` applied to their states [T, D]."""
        states, actions, rewards, next_states, *ends = self._columns
        columns = change(states), actions, rewards, change(next_states)
        return Transitions(*columns, *ends, **self._description)

    def join(self, *later: Transitions) -> Transitions:
        """These steps and then those of `later`, from the same task. No episode spans a seam."""
        for other in later:
            check_type("later", other, Transitions, "Transitions")
            if (other.spaces, other._description) != (self.spaces, self._description):
                raise InputError(
                    f"Cannot join transitions of {self.spaces} to those of {other.spaces}: they "
                    "need the same sizes, discount, bounds and labels."
                )
        parts = self, *later
        columns = list(map(np.concatenate, zip(*(part._columns for part in parts), strict=True)))
        seams = np.cumsum([len(part) for part in parts])[:-1] - 1
        columns[-1][seams] |= ~columns[-2][seams]
        known = [part.propensities for part in parts if part.propensities is not None]
        chances = np.concatenate(known) if len(known) == len(parts) else None
        return Transitions(*columns, propensities=chances, **self._description)

    @cached_property
    def episodes(self) -> np.ndarray:
        """The episode of each step, [T], counting from 0.

        One ends where it terminates, is truncated, or the next step starts from another state.
        """
        jumps = self.next_states[:-1] != self.states[1:]
        ends = (self.terminated | self.truncated)[:-1] | (jumps.any(1) if jumps.ndim > 1 else jumps)
        return np.append(0, np.cumsum(ends))

    @property
    def follows(self) -> np.ndarray:
        """Whether each step has an earlier one in its episode, [T]."""
        return np.diff(self.episodes, prepend=-1) == 0

    def with_states(
        self, states: ArrayLike, next_states: ArrayLike, **described: Any
    ) -> Transitions:
        """The same episodes with other states, and their `num_states`, `labels` or names."""
        is_cut = self.truncated | np.append(~self.follows[1:] & ~self.terminated[:-1], False)
        steps = states, self.actions, self.rewards, next_states, self.terminated, is_cut
        blank: dict[str, Any] = {"num_states": None, "coordinate_names": None, "columns": ()}
        blank["propensities"] = self.propensities
        blank["labels"] = None if self.num_states else self.labels  # Of the actions alone.
        return Transitions(*steps, **self._description | blank | described)

    @property
    def spaces(self) -> Spaces:
        """The kinds and sizes of the states and actions."""
        size = self.num_states or self.states.shape[1]
        vectors = self.num_states is None
        named = self.labels.actions if self.labels and vectors else ()
        spaces = Spaces(size, self.num_actions, vectors, self.bounds, action_labels=named)
        return spaces._replace(columns=self.columns, episode_length=self.episode_length)

    @property
    def _columns(self) -> tuple[np.ndarray, ...]:
        steps = self.states, self.actions, self.rewards, self.next_states
        return *steps, self.terminated, self.truncated

    @property
    def _description(self) -> dict[str, Any]:
        names = "num_states", "num_actions", "discount", "labels", "bounds", "coordinate_names"
        return {name: getattr(self, name) for name in (*names, "columns", "episode_length")}

    @cached_property
    def empirical(self) -> EmpiricalMDP:
        """The full-rank maximum-likelihood model of these transitions."""
        if self.num_states is None:
            raise InputError("These states are vectors, so they need a NeuralModel, not a table.")
        shape = self.num_actions, self.num_states
        size = self.num_actions * self.num_states
        pairs = self.actions.astype(np.intp) * self.num_states + self.states
        visits = np.bincount(pairs, minlength=size).reshape(shape)
        total_rewards = np.bincount(pairs, self.rewards, minlength=size).reshape(shape)
        goes_on = ~self.terminated
        triples, repeats = np.unique(
            (pairs * self.num_states + self.next_states)[goes_on], return_counts=True
        )
        counts = sparse.csr_array(
            (repeats, np.divmod(triples, self.num_states)), shape=(size, self.num_states)
        )
        rewards = total_rewards / np.maximum(visits, 1)
        return EmpiricalMDP(counts, visits, rewards, self.discount, self.labels)


def name_coordinates(data: Transitions) -> Sequence[str]:
    """The log's own names for them, or else their numbers."""
    return data.coordinate_names or [f"coordinate {n}" for n in range(data.spaces.observations)]


def _checked_chances(propensities: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    chances = arrays.finite("propensities", propensities, shape)
    if chances.min() <= 0 or chances.max() > 1:
        raise InputError("Each of propensities must be above 0 and at most 1.")
    return chances


def _checked_bounds(bounds: ArrayLike, size: int) -> tuple[tuple[float, float], ...]:
    pairs = arrays.finite("bounds", bounds, (size, 2))
    if (pairs[:, 0] > pairs[:, 1]).any():
        raise InputError(f"Each of bounds must be (lowest, highest), not {pairs.tolist()}.")
    return tuple((low, high) for low, high in pairs.tolist())


class EmpiricalMDP(MDP):
    """The MDP of observed frequencies and mean rewards. A pair never seen is not allowed.

    Attributes:
        counts: N(a, s, s′) of the transitions that went on, sparse [A·S, S].
        visits: how often each pair was tried, [A, S].
        labels: those of the transitions.
    """

    def __init__(
        self,
        counts: sparse.csr_array,
        visits: np.ndarray,
        rewards: np.ndarray,
        discount: float,
        labels: Labels | None = None,
    ) -> None:
        went_on = counts.sum(1)
        super().__init__(
            sparse.diags_array(1 / np.maximum(went_on, 1)) @ counts,
            rewards,
            discount,
            continuation=went_on.reshape(visits.shape) / np.maximum(visits, 1),
            allowed=visits > 0,
        )
        self.counts, self.visits, self.labels = counts, visits, labels
