"""A folder of finished cells, each in a file named after all that its numbers depend on."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vemodels.errors import InputError
from vemodels.experiments.results import FIRST_NAMES
from vemodels.experiments.settings import Experiment
from vemodels.experiments.sweeps.cell import Finished
from vemodels.experiments.sweeps.inputs import inputs_of
from vemodels.storage.files import replacing, write_text

FORMAT_VERSION = 1
_KEPT_IN = {"policy": "policies", "model": "models", "log": "logs"}
_OLD_SETTINGS = (
    "actions basis basis_size batch_size columns curve_episodes data decimal discount env "
    "episode_length episodes exploration hide hold lagged learning_rate loss max_steps members "
    "memory model model_width one_step planner rank rounds seed states steps wariness"
)


@dataclass(frozen=True)
class CellStore:
    folder: Path
    command: str
    versions: dict[str, str]
    keeps: bool = False

    def get(self, cell: Experiment) -> Finished | None:
        """The stored outcome, or None if it is absent, damaged, or lacks a file for `--keep`."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            stored = json.loads(self._path(cell).read_bytes())
            outcome, kept = Finished(**stored["outcome"]), stored["kept"] if self.keeps else ()
            paths = self._file_columns(cell, kept)
            if all((self.folder.parent / path).is_file() for path in paths.values()):
                return outcome._replace(measures=outcome.measures | paths)
        return None

    def put(self, cell: Experiment, outcome: Finished) -> Finished:
        """Store it, and return it as a later run will find it."""
        stored = outcome._asdict()
        for name, content in stored.pop("files").items():
            path = self.folder.parent / self._kept_path(cell, name)
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as file:
                file.write(content)
        kept = {"kept": list(outcome.files)} if self.keeps or outcome.files else {}
        write_text(self._path(cell), json.dumps(self._identity(cell) | kept | {"outcome": stored}))
        if not cell.keeps_steps:
            self.checkpoint(cell).unlink(missing_ok=True)
        paths = self._file_columns(cell, outcome.files if self.keeps else ())
        return Finished(**stored)._replace(measures=outcome.measures | paths)

    def version_notes(self) -> list[str]:
        """A note on the stored cells that other package versions made."""
        ours, counts = self.versions, Counter[str]()
        for path in self.folder.glob("*.json"):
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                theirs = json.loads(path.read_bytes())["packages"].items()
                counts[", ".join(f"{name} {v}" for name, v in theirs if v != ours.get(name))] += 1
        return [
            f"{count:,} stored cells come from {versions}, whose numbers may differ. They are "
            "kept, but not reused."
            for versions, count in counts.items()
            if versions
        ]

    def checkpoint(self, cell: Experiment) -> Path:
        """Where a long cell may keep its work. Cells that differ only in scoring share one."""
        if cell.keeps_steps:
            return self.folder / f"{self._family(cell)}-{vars(cell)['steps']}.npz"
        return self._path(cell).with_suffix(".npz")

    def journals(self, cell: Experiment) -> dict[Path, int]:
        """The journals of the runs that differ from the cell's only in steps, with their totals."""
        family = self.folder.glob(f"{self._family(cell)}-*.steps")
        totals = {path: path.stem.partition("-")[2] for path in family}
        # Version 0.3 named the journal of an unfinished cell after the settings that it had.
        old = self._identity(cell) | {"packages": self.versions | {"vemodels": "0.3.0"}}
        old["settings"] = {name: vars(cell)[name] for name in _OLD_SETTINGS.split()}
        if (path := self.folder / f"{_digest(old)}.steps").exists():
            totals[path] = str(vars(cell)["steps"])
        return {path: int(total) for path, total in totals.items() if total.isdecimal()}

    def _file_columns(self, cell: Experiment, kept: Iterable[str]) -> dict[str, str]:
        return {f"{name}_file": self._kept_path(cell, name) for name in kept}

    def _family(self, cell: Experiment) -> str:
        identity, free = self._identity(cell), ("steps", *cell.only_scoring)
        fixed = {name: value for name, value in identity["settings"].items() if name not in free}
        return _digest(identity | {"settings": fixed})

    def _kept_path(self, cell: Experiment, name: str) -> str:
        return f"{_KEPT_IN[name]}/{self._path(cell).stem}.npz"

    def _identity(self, cell: Experiment) -> dict[str, Any]:
        digests = {setting: source.digest for setting, source in inputs_of(cell).items()}
        settings = dict(vars(cell))
        if settings.get("max_episode_steps", 0) is None:  # Older cells have no such setting.
            del settings["max_episode_steps"]
        # A setting keeps its first name here, so that stored cells and checkpoints are still found.
        for first, name in FIRST_NAMES.get(self.command, {}).items():
            settings[first] = settings.pop(name)
        common = {"format_version": FORMAT_VERSION, "command": self.command}
        return common | {"packages": self.versions, "settings": settings, "inputs": digests}

    def _path(self, cell: Experiment) -> Path:
        return self.folder / f"{_digest(self._identity(cell))}.json"


def _digest(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def open_store(
    out: Path, command: str, versions: dict[str, str], keeps: bool = False
) -> Iterator[CellStore]:
    """Hold `out` for one run. The system drops the lock however the process ends."""
    import filelock  # It loads asyncio, which a run that stores nothing is spared.

    folder = out / "cells"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another run is writing to {out}. Wait for it, or choose another folder."
        ) from None
    with held:
        for draft in folder.glob(f".{'?' * 32}.part"):
            draft.unlink()
        yield CellStore(folder, command, versions, keeps)
