"""A log that grows a step at a time, and the windows of consecutive steps drawn from a log."""

from typing import Any, NamedTuple, Self

import numpy as np

from vemodels._support import arrays
from vemodels.data.frames import FrameStore, check_leaf
from vemodels.data.masks import Mask
from vemodels.data.spaces import Leaf, Observation, Spaces, leaves_of
from vemodels.data.transitions import OUTCOMES, Transitions, assemble, logged_spaces
from vemodels.errors import InputError, check_count, check_discount


class Recorder:
    """Records steps as they happen. It has room for `capacity`, and grows past that by copying.

    An episode ends where a step terminates or is truncated, or the next starts from elsewhere.
    """

    def __init__(self, spaces: Spaces, discount: float, capacity: int = 1024) -> None:
        self.spaces, self.discount = logged_spaces(spaces), check_discount(discount)
        self._has_images, self._is_continuous = spaces.has_images, bool(spaces.bounds)
        size = check_count("capacity", capacity)
        self._leaves: tuple[Leaf, ...] = leaves_of(spaces.layout) if self._has_images else ()
        # A step that begins an episode takes two frames. Pages that stay unused cost no memory.
        self._frames = [np.empty((2 * size, *leaf.shape), leaf.dtype) for leaf in self._leaves]
        is_vector = spaces.vectors and not self._has_images  # An image is the number of its frame.
        state = (np.float32, (spaces.observations,)) if is_vector else int
        action = (np.float32, (spaces.actions,)) if spaces.bounds else int
        kinds: tuple[Any, ...] = state, action, float, state, bool, bool, int
        self._columns = [np.empty(size, kind) for kind in kinds]
        self._steps = self._checked_steps = self._frame_count = self._checked_frames = 0
        self._last: Observation = None
        self._masks: list[np.ndarray] = []  # Before and after each step, once a step has had one.

    def add(
        self,
        observation: Observation,
        action: Any,
        reward: float,
        next_observation: Observation,
        terminated: bool,
        truncated: bool,
        mask: Mask = None,
        next_mask: Mask = None,
    ) -> None:
        """Add a step, with observations as a policy sees them. `data` checks the numbers later."""
        row = self._steps
        if row == len(self._columns[0]):
            self._grow(2 * row)
        states, actions, rewards, next_states, terminations, truncations, _ = self._columns
        if self._has_images:
            if not self._is_last_frame(observation):
                self._add_frame(observation)
            self._add_frame(next_observation)
            self._last = None if terminated or truncated else next_observation
            observation, next_observation = self._frame_count - 2, self._frame_count - 1
        states[row], rewards[row], next_states[row] = observation, reward, next_observation
        actions[row] = np.ravel(action) if self._is_continuous else action
        terminations[row], truncations[row] = terminated, truncated
        self._set_masks(row, mask, next_mask)
        self._steps += 1

    def extend(self, data: Transitions) -> None:
        """Add every step of a log from the same task."""
        self.spaces.check_same(data.spaces, "log")
        start, stop = self._steps, self._steps + len(data)
        if stop > len(self._columns[0]):
            self._grow(max(stop, 2 * start))
        if self._has_images and data._frames:
            frames, first = data._frames.compacted(), self._frame_count
            self._frame_count, self._last = first + len(frames.arrays[0]), None
            for ours, theirs in zip(self._frames, frames.arrays, strict=True):
                ours[first : self._frame_count] = theirs
            states, next_states = frames.before + first, frames.after + first
        else:
            states, next_states = data.states, data.next_states
        new = states, data.actions, data.rewards, next_states, data.terminated, data.truncated
        for column, values in zip(self._columns, new, strict=False):
            column[start:stop] = values
        self._set_masks(slice(start, stop), data.action_masks, data.next_action_masks)
        self._steps = stop

    @property
    def data(self) -> Transitions:
        """The steps so far. It copies nothing, and later steps do not change it."""
        if not self._steps:
            raise InputError("There are no transitions; at least one is needed.")
        if self._checked_steps < self._steps:
            self._check_new_steps()
        data = self._view(slice(self._steps))
        data.episodes = self._columns[-1][: self._steps]
        return data

    def _view(self, rows: slice) -> Transitions:
        states, actions, rewards, next_states, *ends, _ = (each[rows] for each in self._columns)
        frames = tuple(each[: self._frame_count] for each in self._frames)
        seen = FrameStore(frames, states, next_states) if frames else (states, next_states)
        steps = dict(zip(OUTCOMES, (actions, rewards, *ends), strict=True))
        data = assemble(seen, steps, self.spaces, self.discount)
        if self._masks:
            data.action_masks, data.next_action_masks = (each[rows] for each in self._masks)
        return data

    def _set_masks(self, rows: int | slice, *masks: Mask) -> None:
        if not self._masks and any(mask is not None for mask in masks):
            shape = len(self._columns[0]), self.spaces.actions
            self._masks = [np.ones(shape, bool) for _ in masks]
        for column, mask in zip(self._masks, masks, strict=False):
            column[rows] = True if mask is None else mask

    def _check_new_steps(self) -> None:
        """Refuse bad numbers, clip actions as the task was given them, and number the episodes."""
        start, spaces = self._checked_steps, self.spaces
        added = slice(start, self._steps)
        states, actions, rewards, next_states, *_ = (each[added] for each in self._columns)
        arrays.finite("rewards", rewards, None)
        if spaces.bounds:
            actions[:] = spaces.decode(actions)
        else:
            arrays.indices("actions", actions, (None,), spaces.actions)
        for leaf, frames in zip(self._leaves, self._frames, strict=True):
            new = frames[self._checked_frames : self._frame_count]
            check_leaf("observations", leaf, new, len(new))
        for name, seen in ("states", states), ("next_states", next_states):
            if not spaces.vectors:
                arrays.indices(name, seen, (None,), spaces.observations)
            elif not self._has_images:
                arrays.finite(name, seen, None, np.float32)
        rows, episodes = slice(max(start - 1, 0), self._steps), self._columns[-1]
        episodes[rows] = self._view(rows).episodes + (episodes[start - 1] if start else 0)
        self._checked_steps, self._checked_frames = self._steps, self._frame_count

    def _is_last_frame(self, observation: Observation) -> bool:
        if self._last is None or observation is self._last:
            return self._last is not None
        stored = zip(self._leaves, self._frames, strict=True)
        last = self._frame_count - 1
        return all(np.array_equal(leaf.of(observation), each[last]) for leaf, each in stored)

    def _add_frame(self, observation: Observation) -> None:
        for leaf, frames in zip(self._leaves, self._frames, strict=True):
            frames[self._frame_count] = leaf.of(observation)
        self._frame_count += 1

    def _grow(self, size: int) -> None:
        self._columns = [_resized(each, self._steps, size) for each in self._columns]
        self._masks = [_resized(each, self._steps, size) for each in self._masks]
        self._frames = [_resized(each, self._frame_count, 2 * size) for each in self._frames]


def _resized(array: np.ndarray, used: int, size: int) -> np.ndarray:
    larger = np.empty((size, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


class Window(NamedTuple):
    """B windows of K consecutive steps. After its episode ends, a window repeats its last step.

    Attributes:
        observations: the first observation and then the one after each step, [K + 1, B, D].
        actions: indices [K, B], or continuous actions [K, B, A].
        rewards: the reward of each step, [K, B].
        continuation: 0 where the step terminated its episode and otherwise 1, [K, B].
        mask: 1 for the steps that are in the window's episode and otherwise 0, [K, B].
        next_action_masks: the actions that are allowed after each step, [K, B, A], if the log says.
    """

    observations: Any
    actions: Any
    rewards: Any
    continuation: Any
    mask: Any
    next_action_masks: Any = None

    @classmethod
    def starting_at(cls, data: Transitions, firsts: np.ndarray, steps: int) -> Self:
        """The windows that begin at the rows `firsts` [..., B], with the same leading axes."""
        import jax  # Recording needs none.

        firsts, episodes = firsts[..., None, :], data.episodes
        lasts = np.searchsorted(episodes, episodes[firsts], "right") - 1
        wanted = firsts + np.arange(steps)[:, None]
        rows = np.minimum(wanted, lasts)
        observations = jax.tree.map(
            lambda *parts: np.concatenate(parts, rows.ndim - 2),
            data.observed(firsts),
            data.observed_next(rows),
        )
        return cls(
            observations,
            data.actions[rows].astype(np.float32 if data.bounds else np.int32),
            data.rewards[rows].astype(np.float32),
            (~data.terminated[rows]).astype(np.float32),
            (wanted <= lasts).astype(np.float32),
            None if data.next_action_masks is None else data.next_action_masks[rows],
        )

    @classmethod
    def draw(cls, data: Transitions, rng: np.random.Generator, steps: int, *shape: int) -> Self:
        """Windows that begin at uniformly drawn rows. The last number of `shape` is B."""
        return cls.starting_at(data, rng.integers(len(data), size=shape), steps)
