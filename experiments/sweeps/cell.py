"""Running one cell, and the process that runs it: its threads, caches and compiled code."""

import glob
import json
import os
import platform
import re
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, redirect_stdout, suppress
from functools import lru_cache
from io import BytesIO
from math import isfinite
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

from vemodels._support import registry
from vemodels._support.footprint import OUT_OF_MEMORY, ran_out
from vemodels._support.progress import Progress, silent
from vemodels.errors import CheckpointError, DivergedError, InputError, VemodelsWarning, plain, warn
from vemodels.experiments.results import Failure
from vemodels.experiments.settings import Experiment, Outcome

MAX_COMPILED_BYTES = 300_000_000
_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_CACHE_ERROR = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.+?)'")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_caches: list[Any] = []
opened = ExitStack()
"""It closes the Gymnasium environment that the cells of this process share."""


class Finished(NamedTuple):
    """A cell's outcome as plain JSON values, with what it warned of, and any files to keep."""

    measures: dict[str, Any]
    details: dict[str, Any]
    notes: list[str]
    files: Mapping[str, bytes] = {}
    """The saved "policy", "model" and "log"."""


Ended = Finished | Failure


def run_cell(
    cell: Experiment, checkpoint: Path | None, keep: bool, progress: Progress = silent
) -> Ended:
    began = time.perf_counter()
    notes: list[str] = []
    try:
        # Standard output belongs to --json, whatever a user's own code prints.
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            route_warnings("always", notes.append)
            outcome = _measure(cell, checkpoint, progress)
            files = _files(outcome) if keep else {}
        seconds = round(time.perf_counter() - began, 3)
        measures = _as_json({**outcome.measures, "seconds": seconds})
        for name, value in measures.items():
            if isinstance(value, float) and not isfinite(value):
                raise DivergedError(f"{name} came out as {value}. Lower the learning rate.")
        return Finished(measures, _as_json(outcome.details), list(dict.fromkeys(notes)), files)
    except Exception as error:
        # JAX's note is about a traceback, which the message does not show.
        added = (x for x in getattr(error, "__notes__", ()) if "JAX_TRACEBACK_FILTERING" not in x)
        cause = " ".join([str(error), *added])
        if isinstance(error, InputError):
            return Failure({}, cause)
        if ran_out(error):
            return Failure({}, OUT_OF_MEMORY)
        return Failure({}, f"{type(error).__name__}: {cause}", traceback.format_exc())


def _measure(cell: Experiment, checkpoint: Path | None, progress: Progress) -> Outcome:
    try:
        return cell.measure(progress, checkpoint)
    except CheckpointError:
        if checkpoint is None:
            raise
        aside = checkpoint.replace(checkpoint.with_suffix(".damaged"))
        warn(f"A checkpoint was damaged. It is set aside as {aside}, and its cell ran again.")
        return cell.measure(progress, checkpoint)


def _files(outcome: Outcome) -> dict[str, bytes]:
    """Serialise what `--keep` saves, since a cluster's worker cannot reach the results folder."""
    from vemodels.environments.readers.logs.writer import write_archive
    from vemodels.storage.archive import save_to

    files = {}
    for name, thing in (("policy", outcome.policy), ("model", outcome.model)):
        try:
            if thing is not None:
                save_to(thing, file := BytesIO())
                files[name] = file.getvalue()
        except InputError as error:
            warn(f"A {name} was not kept: {error}")
    if outcome.log is not None:
        write_archive(outcome.log, file := BytesIO())
        files["log"] = file.getvalue()
    return files


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values as they come back from disk, so that a resumed run gives the same rows."""
    return json.loads(json.dumps(dict(values), default=lambda array: array.tolist()))


def shared(size: int) -> Callable[[_Function], _Function]:
    """Let cells share a pure function's last `size` results, until `forget_shared`."""

    def decorate(function: _Function) -> _Function:
        _caches.append(lru_cache(size)(function))
        return cast(_Function, _caches[-1])

    return decorate


def close_task() -> None:
    opened.close()


def forget_shared() -> None:
    """Clear every cache, since the user's files may have changed."""
    close_task()
    registry.forget_edited()
    for cached in _caches:
        cached.cache_clear()


def use_one_thread() -> None:
    """Call before NumPy and JAX load. Thread counts change rounding."""
    os.environ.update(PJRT_NPROC="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    # Each process would otherwise claim 75% of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def route_warnings(how: Literal["always", "default"], to: Callable[[str], object]) -> None:
    """Pass the text of each warning to `to`. Call this inside `warnings.catch_warnings`."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if not (found := _CACHE_ERROR.match(str(message))):
            to(plain(message))
        elif found[1] == "reading" and (folder := os.environ.get(_FOLDER)):
            # JAX never overwrites an entry, so a truncated one would be compiled on every run. The
            # warning names only the function, so that function's other entries go too.
            with suppress(OSError):
                for path in Path(folder).glob(f"{glob.escape(found[2])}-*-cache"):
                    path.unlink()

    warnings.simplefilter(how, VemodelsWarning)
    warnings.filterwarnings("always", "Error reading persistent compilation cache")
    warnings.showwarning = show


def keep_compiled_code(cache: Path | None = None) -> None:
    """Point JAX and our workers at a folder in the user's cache, unless the user has chosen one.

    The library never keeps compiled code by itself.
    """
    if _FOLDER in os.environ:
        return
    with suppress(OSError, RuntimeError):  # With no home or no room, nothing is kept.
        home = Path(cache or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vemodels")
        # Machines that share a home folder may not share a processor.
        folder = home / f"compiled-{platform.node()}"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        # The limit covers every host, since a container may have a new name at each start. On a
        # GPU, JAX keeps what XLA has tuned in a folder within each.
        files = {path: path.stat() for path in home.glob("compiled-*/**/*") if path.is_file()}
        total = 0
        for path in sorted(files, key=lambda path: -files[path].st_mtime):
            total += files[path].st_size
            if total > MAX_COMPILED_BYTES:
                path.unlink()
        os.environ[_FOLDER] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
