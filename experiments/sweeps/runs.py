"""The real steps in a results folder: which of them a new cell takes over, and which it cannot.

A run is a checkpoint and its journal. Runs are of one family if they differ only in their steps.
"""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from vemodels.errors import InputError, warn
from vemodels.experiments.sweeps.store import CellStore
from vemodels.storage.files import copy_file
from vemodels.storage.journal import Journal

_FILES_NAMED = 3


def reuse_steps(
    store: CellStore, cells: list[Any], missing: list[Any], is_local: bool
) -> list[str]:
    """Prepare the runs of the missing cells, and return a note on the steps that they reuse.

    This happens before any cell runs, so that the order of the cells changes no number.
    """
    runs = {store.checkpoint(cell): cell for cell in missing}
    counts = [_take_over(store, cell) if is_local else 0 for cell in runs.values()]
    if not all(counts):
        used = {path for cell in cells for path in store.journals(cell)} if is_local else set()
        given = {Path(cell.data).resolve() for cell in cells if cell.data}
        _warn_of_other_steps(store.folder, used, given)
    return [f"Reused {sum(counts):,} real steps that were stored."] * any(counts)


def _take_over(store: CellStore, cell: Any) -> int:
    """Give the cell's run the most steps that its family has stored, and count those it needs."""
    own = store.checkpoint(cell).with_suffix(".steps")
    count, totals = _taken(own), store.journals(cell)
    if count >= cell.steps:
        return cell.steps
    start = own.read_bytes() if count else b""
    if longer := [p for p in totals if _taken(p) > count and p.read_bytes().startswith(start)]:
        longest = max(longer, key=lambda path: (_taken(path), totals[path]))
        # The fit of a longer run has seen steps that this one must not.
        if totals[longest] <= cell.steps and longest.with_suffix(".npz").exists():
            copy_file(longest.with_suffix(".npz"), own.with_suffix(".npz"))
        copy_file(longest, own)
    return min(_taken(own), cell.steps)


def _warn_of_other_steps(folder: Path, used: set[Path], given: set[Path]) -> None:
    """Name the longest journals that are not used. A cluster leaves only logs, so name those."""
    sizes = {}
    for path in folder.glob("*.steps"):
        with suppress(InputError):
            sizes[path] = len(journal) if (journal := Journal(path)).taken else 0
    # A journal holds the steps that its run began with, so the shorter ones need no mention.
    least = max((size for path, size in sizes.items() if path.resolve() in given), default=0)
    others = [path for path in sizes if path not in used and sizes[path] > least]
    if not (sizes or given):
        others = list(folder.parent.glob("logs/*.npz"))
    others.sort(key=lambda path: (sizes.get(path, 0), path.stat().st_mtime), reverse=True)
    lines = [
        f"  --data {shlex.quote(str(path))}" + (f"  ({sizes[path]:,} steps)" if sizes else "")
        for path in others[:_FILES_NAMED]
    ]
    if more := len(others) - len(lines):
        lines.append(f"  or one of the {more:,} other such files there")
    if lines:
        warn(
            f"Earlier steps exist in {folder.parent}, which this run cannot continue from. They "
            "are kept. To begin with them, add:\n" + "\n".join(lines)
        )


def _taken(path: Path) -> int:
    return Journal(path).taken if path.exists() else 0
