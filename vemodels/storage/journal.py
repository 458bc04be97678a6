"""A journal of real steps: one line of JSON, followed by a record of fixed size for each step.

Each record is written as its step is taken, so none is lost even if the process is killed. The
steps of the log that the run began with come first, so that the journal is the whole of its data.
"""

import json
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from vemodels.data.masks import Mask
from vemodels.data.replay import Recorder
from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError, check_version
from vemodels.storage.archive import with_tuples
from vemodels.storage.files import replacing

_FORMAT, _VERSION = "vemodels journal of steps", 2


class Journal:
    """The steps of one run, each with the number of the task's copy that took it.

    When it was opened, it held `logged` steps of the first log, and then `taken` real ones.
    """

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            line = file.readline(1_000_000)
        try:
            header = with_tuples(json.loads(line))
            if header["format"] != _FORMAT:
                raise ValueError(header["format"])
            check_version(path, version := int(header["version"]), _VERSION)
            self.spaces, self.logged = Spaces(**header["spaces"]), int(header.get("logged", 0))
            self._kind = _record_of(self.spaces, has_masks=version > 1)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged, or is no journal of steps. Move it.") from error
        self._path, self._start = path, len(line)
        self._structure: Any = jax.tree.structure(self.spaces.blank())
        # A record that a full disk cut short does not count.
        self.taken = (path.stat().st_size - len(line)) // self._kind.itemsize - self.logged
        if self.taken < 0:
            raise InputError(f"{path} is cut off. Copy it again.")

    def __len__(self) -> int:
        return self.logged + self.taken

    @staticmethod
    def begin(path: Path, spaces: Spaces, log: Transitions | None) -> None:
        records = np.zeros(len(log or ()), _record_of(spaces, has_masks=True))
        if log:
            steps = log.observed(), log.actions, log.rewards, log.observed_next()
            masks = _packed(records.dtype, log.action_masks, log.next_action_masks)
            columns = -1, *jax.tree.leaves(steps), log.terminated, log.truncated, *masks
            for name, column in zip(records.dtype.names or (), columns, strict=True):
                records[name] = column
        header = {"format": _FORMAT, "version": _VERSION, "spaces": spaces._asdict()}
        with replacing(path) as file:
            file.write(json.dumps(header | {"logged": len(records)}).encode() + b"\n")
            file.write(records.data)

    def open_to_append(self) -> BinaryIO:
        file = self._path.open("ab", buffering=0)
        file.truncate(self._offset(len(self)))
        return file

    def record(self, copy: int, step: tuple[Any, ...]) -> bytes:
        """A step as it is written."""
        before, action, reward, after, *ends, mask, next_mask = step
        action = np.reshape(action, self._kind[self._structure.num_leaves + 1].shape)
        record = copy, *jax.tree.leaves(before), action, reward, *jax.tree.leaves(after), *ends
        return np.array((*record, *_packed(self._kind, mask, next_mask)), self._kind).tobytes()

    def read(self, first: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Each copy's number and the fields of its step, from the record `first` on."""
        count = self._structure.num_leaves
        with self._path.open("rb") as file:
            file.seek(self._offset(first))
            for _ in range(first, len(self)):
                stored = np.frombuffer(file.read(self._kind.itemsize), self._kind)
                copy, *columns, terminated, truncated, mask, next_mask = stored[0].item()
                before, after = map(self._structure.unflatten, (columns[:count], columns[-count:]))
                ends = terminated, truncated, self._unpacked(mask), self._unpacked(next_mask)
                yield copy, (before, *columns[count : count + 2], after, *ends)

    def as_log(self, discount: float) -> Transitions:
        """All its steps. The copies took turns, so their episodes are put back together."""
        recorder = Recorder(self.spaces, discount, len(self) or 1)
        for _, step in sorted(self.read(0), key=itemgetter(0)):
            recorder.add(*step)
        return recorder.data

    def _unpacked(self, forbidden: np.ndarray) -> Mask:
        return np.unpackbits(forbidden, count=self.spaces.actions) == 0 if forbidden.any() else None

    def _offset(self, record: int) -> int:
        return self._start + record * self._kind.itemsize


def _packed(kind: np.dtype, *masks: Mask) -> list[Any]:
    """A bit for each action, which is set if it is forbidden."""
    return [np.packbits(~m, -1) if m is not None and kind[-1].itemsize else 0 for m in masks]


def _record_of(spaces: Spaces, *, has_masks: bool) -> np.dtype:
    leaves = jax.tree.leaves(spaces.blank())
    action = np.zeros(spaces.actions, np.float32) if spaces.bounds else np.int32(0)
    mask = np.packbits(np.zeros(spaces.actions if has_masks and not spaces.bounds else 0, bool))
    columns = np.int32(0), *leaves, action, np.float64(0), *leaves, np.False_, np.False_, mask, mask
    return np.dtype([("", each.dtype.newbyteorder("<"), each.shape) for each in columns])
