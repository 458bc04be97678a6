"""Places where cells run, and how cells are dealt to them. A lane is one worker."""

import atexit
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache, cached_property, partial
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep
from typing import NoReturn

from threadpoolctl import threadpool_limits

from vemodels._support.progress import Progress, silent
from vemodels.errors import InputError, check_count
from vemodels.experiments.results import Failure
from vemodels.experiments.settings import Experiment
from vemodels.experiments.sweeps.cell import Ended, close_task, run_cell, use_one_thread
from vemodels.experiments.sweeps.inputs import Input, inputs_of, package_versions, with_copies
from vemodels.experiments.sweeps.store import CellStore

MAX_WORKERS = 256
_POLL_SECONDS = 1.0  # How soon a worker that joins a cluster gets work.
_CLOSING_SECONDS = 10.0  # How long a worker that is stopped may take to close its task.
_folder_of_copies = cache(partial(TemporaryDirectory, prefix="vemodels-"))


class Pool:
    """This process, as the one worker. The subclasses have workers of their own."""

    is_local = True
    """Whether its workers reach the checkpoints in the results folder."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    @cached_property
    def versions(self) -> dict[str, str]:
        return package_versions()

    def lanes(self) -> list[str]:
        """The names of the workers that are available now."""
        return ["this process"]

    def submit(
        self, lane: str, cell: Experiment, checkpoint: Path | None, keep: bool
    ) -> Future[Ended]:
        future: Future[Ended] = Future()
        future.set_result(run_cell(cell, checkpoint, keep, self._progress))
        return future

    def release(self, lane: str) -> None:
        """Have a worker with no more cells close its task. Ours stays open for the summary."""

    def close(self) -> None:
        """Stop at once. Whatever has not been stored is run again next time."""


def open_pool(workers: int = 1, scheduler: str | None = None, progress: Progress = silent) -> Pool:
    if check_count("workers", workers) > MAX_WORKERS:
        raise InputError(f"{workers} workers is past the limit of {MAX_WORKERS}. Use a scheduler.")
    if scheduler is None:
        return Pool(progress) if workers == 1 else _LocalProcesses(workers)
    if workers != 1:
        raise InputError("Give either workers or a scheduler. A cluster has its own workers.")
    return _Cluster(scheduler)


class _LocalProcesses(Pool):
    """An executor for each lane, so that a worker's death costs its own cell and no other."""

    def __init__(self, workers: int) -> None:
        self._lanes = [f"worker {number}" for number in range(workers)]
        self._workers: dict[str, tuple[ProcessPoolExecutor, Future[int]]] = {}

    def lanes(self) -> list[str]:
        return self._lanes

    def submit(
        self, lane: str, cell: Experiment, checkpoint: Path | None, keep: bool
    ) -> Future[Ended]:
        try:
            return self._workers[lane][0].submit(_run_in_worker, cell, checkpoint, keep)
        except (KeyError, BrokenProcessPool):
            from unittest.mock import patch  # It loads asyncio, which one process is spared.

            # Spawned, since a fork of a process that has started JAX can deadlock.
            executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)
            # A worker imports the user's script, and so NumPy, before any code of ours runs.
            with patch.dict(os.environ):
                use_one_thread()
                self._workers[lane] = executor, executor.submit(os.getpid)
            return executor.submit(_run_in_worker, cell, checkpoint, keep)

    def release(self, lane: str) -> None:
        with suppress(BrokenProcessPool):
            self._workers[lane][0].submit(close_task).result()

    def close(self) -> None:
        ours = {each.result() for _, each in self._workers.values() if each.exception() is None}
        children = [child for child in multiprocessing.active_children() if child.pid in ours]
        try:
            for child in children:
                child.terminate()
            for child in children:
                child.join(_CLOSING_SECONDS)
        finally:
            for child in children:
                child.kill()
        for executor, _ in self._workers.values():
            executor.shutdown()


class _Stopped(SystemExit):
    """Unwinds a worker, so that it closes what it has opened."""


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for everyone.
    signal.signal(signal.SIGTERM, _stop)
    atexit.register(_end)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _run_in_worker(cell: Experiment, checkpoint: Path | None, keep: bool) -> Ended:
    try:
        return run_cell(cell, checkpoint, keep)
    except _Stopped:  # The executor would catch it, and wait for more work.
        _end()


def _stop(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Stopped


def _end() -> NoReturn:
    try:
        close_task()
    finally:
        os._exit(1)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        sleep(_CLOSING_SECONDS)
        os._exit(1)


class _Cluster(Pool):
    """Dask's workers. They need no disk in common, since inputs travel with each cell."""

    is_local = False

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            message = 'A scheduler needs the dask extra. In a clone, run: pip install ".[dask]"'
            raise InputError(message) from error
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No dask scheduler answers at {address}. Start one with `dask scheduler`, and "
                "give the address that it prints."
            ) from error

    @cached_property
    def versions(self) -> dict[str, str]:
        """This machine's package versions, with the JAX backend of the first worker to answer."""
        theirs = self._client.submit(_prepare_worker, pure=False).result()
        return package_versions() | {"backend": theirs["backend"]}

    def lanes(self) -> list[str]:
        if self._client.status != "running":
            raise ConnectionError("The dask scheduler has stopped. Start it, and run this again.")
        return sorted(self._client.nthreads())

    def submit(
        self, lane: str, cell: Experiment, checkpoint: Path | None, keep: bool
    ) -> Future[Ended]:
        # If that worker dies, dask runs the cell on another. None can reach the checkpoint.
        executor = self._client.get_executor(workers=[lane], allow_other_workers=True, pure=False)
        # Dask would search plain arguments for task keys, and rebuild the records.
        return executor.submit(partial(_run_remotely, cell, inputs_of(cell), self.versions, keep))

    def release(self, lane: str) -> None:
        self._client.run(close_task, workers=[lane], on_error="ignore")

    def close(self) -> None:
        self._client.close()


def _run_remotely(
    cell: Experiment, inputs: dict[str, Input], wanted: dict[str, str], keep: bool
) -> Ended:
    for name, version in _prepare_worker().items():
        if version != wanted.get(name, version):
            cause = f"A worker has {name} {version}, but this run uses {wanted[name]}."
            return Failure({}, f"{cause} Install the same version on every machine.")
    return run_cell(with_copies(cell, inputs, Path(_folder_of_copies().name)), None, keep)


@cache
def _prepare_worker() -> dict[str, str]:
    """Give the worker one thread, and return its package versions."""
    use_one_thread()
    threadpool_limits(1)  # Dask has loaded NumPy already.
    return package_versions()


def dispatch(
    cells: list[Experiment], pool: Pool, store: CellStore | None, keep: bool
) -> Iterator[tuple[Experiment, Ended]]:
    """Run the cells, and yield each as it finishes. Cells that share work go to the same worker."""
    waiting = deque(_groups(cells, len(pool.lanes()))) if cells else deque()
    if type(pool) is not Pool:
        close_task()  # Each worker opens its own.
    claimed: dict[str, deque[Experiment]] = {}
    running: dict[Future[Ended], tuple[str, Experiment, Path | None]] = {}
    while waiting or running or any(claimed.values()):
        lanes = pool.lanes()
        for gone in [lane for lane in claimed if lane not in lanes]:
            if orphans := claimed.pop(gone):
                waiting.appendleft(orphans)
        busy = {lane for lane, *_ in running.values()}
        for lane in lanes:
            if lane not in busy and (claimed.get(lane) or waiting):
                claimed[lane] = claimed.get(lane) or waiting.popleft()
                checkpoint = store.checkpoint(claimed[lane][0]) if store else None
                if checkpoint and checkpoint in (path for *_, path in running.values()):
                    continue  # One cell at a time writes to a run that several share.
                cell = claimed[lane].popleft()
                running[pool.submit(lane, cell, checkpoint, keep)] = lane, cell, checkpoint
        if not running:
            sleep(_POLL_SECONDS)
        for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            yield running.pop(future)[1], _outcome(future)
    for lane in claimed:
        pool.release(lane)


def _groups(cells: list[Experiment], lanes: int) -> Iterator[deque[Experiment]]:
    groups: dict[Hashable, list[Experiment]] = {}
    for cell in cells:
        groups.setdefault(cell.shared_work(), []).append(cell)
    # Repeating a group's shared work is better than leaving a worker idle throughout.
    for group in groups.values():
        size = ceil(len(group) / max(lanes // len(groups), 1))
        yield from (deque(group[first : first + size]) for first in range(0, len(group), size))


def _outcome(future: Future[Ended]) -> Ended:
    try:
        return future.result()
    except BrokenProcessPool:
        return Failure({}, "The worker process died, perhaps for lack of memory.")
    except Exception as error:
        return Failure({}, f"The worker failed: {type(error).__name__}: {error}")
