"""Runs tasks in order: in this process, or in a pool with scratch files once the input is large."""

import gc
import logging
import mmap
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, NamedTuple, Protocol, TypeVar

from ecp_tools.model.errors import EcpError, explaining_os_errors

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
Task = TypeVar("Task")
Result = TypeVar("Result")

STOP_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
]
OBJECTS_BETWEEN_COLLECTIONS = 200_000  # a run makes many objects and hardly any cycles

_ITEMS_PER_FETCH = 500
_MAX_JOBS = 61  # the most that Windows allows
_POOL_THREADS, _BYTES_FOR_THREADS = 2, 32 << 20
_SECONDS_BETWEEN_SIGNALS = 0.05
_STARTING = "start worker processes (--jobs 1 needs none)"
_MAIN_GUARD = 'a script that passes jobs must make its calls under `if __name__ == "__main__":`'

_logger = logging.getLogger(__name__)


class Put(Protocol):
    """Puts a value aside."""

    def __call__(self, value: T, /) -> Callable[[], T]:
        """Return a function that fetches it, in this process or another."""


class Scratch(NamedTuple):
    """A private folder that all processes of a run share, or None to keep values as they are."""

    folder: str | None = None

    @contextmanager
    def writer(self) -> Iterator[Put]:
        """Yield a function that puts values into one file. They can be fetched after the block."""
        if self.folder is None:
            yield lambda value: partial(_same, value)
            return
        with (
            explaining_os_errors(f"write to {self.folder} (TMPDIR names another place)"),
            Path(self.folder, os.urandom(12).hex()).open("xb") as file,
        ):
            yield partial(_append, file)

    def put(self, values: Iterable[T]) -> list[Callable[[], T]]:
        """Return for each value a function that fetches it, in this process or another."""
        with self.writer() as put:
            return list(map(put, values))

    def put_sequence(self, sequence: Sequence[T]) -> Iterable[T]:
        """Return a sequence that any process can iterate over without holding it whole."""
        starts = range(0, len(sequence), _ITEMS_PER_FETCH)
        return _StoredSequence(self.put(sequence[at : at + _ITEMS_PER_FETCH] for at in starts))


class _StoredSequence(Generic[T]):
    def __init__(self, parts: list[Callable[[], Sequence[T]]]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[T]:
        for fetch in self._parts:
            yield from fetch()


def _append(file: BinaryIO, value: T) -> Callable[[], T]:
    start = file.tell()
    size = file.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    return partial(_fetch, file.name, start, size)


def _same(value: T) -> T:
    return value


def _fetch(path: str, start: int, size: int) -> Any:
    with explaining_os_errors(f"read the temporary file {path}"), open(path, "rb", 0) as file:  # noqa: PTH123
        file.seek(start)
        return pickle.loads(file.read(size))


def available_cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gathered(
    items: Iterable[T], size_of: Callable[[T], int], enough: float
) -> Iterator[tuple[list[T], int]]:
    """Gather small items until they are worth a trip to a worker, and give their size."""
    task: list[T] = []
    size = 0
    for item in items:
        task.append(item)
        if (size := size + size_of(item)) >= enough:
            yield task, size
            task, size = [], 0
    if task:
        yield task, size


class Workers(ExitStack):
    """Owns the pool and the scratch folder of one run, and removes both on exit."""

    def __init__(self, jobs: int) -> None:
        super().__init__()
        self.scratch = Scratch()
        self._jobs = min(jobs, _MAX_JOBS)
        self._pool: Executor | None = None

    def __exit__(self, *exception: Any) -> bool:
        with _stop_signals_held():
            return bool(super().__exit__(*exception))

    def scale_up(self) -> None:
        """Switch to scratch files, and to worker processes if more than one job is allowed."""
        if self.scratch.folder:
            return
        with _stop_signals_held():
            # Importing this takes longer than checking a small log.
            from tempfile import TemporaryDirectory

            with explaining_os_errors("make a temporary folder (TMPDIR names the place)"):
                folder = self.enter_context(TemporaryDirectory(prefix="ecp-"))
            self.scratch = Scratch(folder)
            _logger.info("the input is large, so intermediate results go to %s", folder)
            if self._jobs > 1 and (pool := _new_pool(self._jobs, folder)):
                self._pool = pool
                self.callback(pool.shutdown, cancel_futures=True)

    def map(
        self,
        work: Callable[[Task], Result],
        tasks: Iterable[Task],
        is_light: Callable[[Task], bool] = lambda _: False,
    ) -> Iterator[Result]:
        """Yield the results in order. Tasks are drawn only a little ahead, to bound memory.

        A light task runs in this process, since sending it would cost more than it does.
        """
        if self._pool is None:
            yield from map(work, tasks)
            return
        running: deque[Callable[[], Result]] = deque()
        for task in tasks:
            if is_light(task):
                running.append(partial(work, task))
            else:
                with _stop_signals_held(), _explaining_death(), explaining_os_errors(_STARTING):
                    future = self._pool.submit(_run_in_worker, work, task, self.scratch)
                running.append(partial(_wait, future))
            if len(running) > 2 * self._jobs:
                yield running.popleft()()
        while running:
            yield running.popleft()()


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """Deliver these signals only after the block.

    The exception of a handler is dropped within a fork, and can leave a thread's lock held.
    """
    if sys.platform == "win32":
        yield
        return
    held_before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, held_before)


def require_main_guard() -> None:
    """Stop a worker that is running its parent's script again, before it waits for any lock."""
    module = sys.modules.get("multiprocessing")
    if module and getattr(module.current_process(), "_inheriting", False):
        raise RuntimeError(_MAIN_GUARD)


def _new_pool(jobs: int, folder: str) -> "Executor | None":
    """Return a pool, unless this is a daemon process, which may have no children."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    if multiprocessing.current_process().daemon:
        _logger.info("using no workers, since this is a daemon process")
        return None
    _require_room_for_threads()
    chosen = multiprocessing.get_start_method(allow_none=True)
    method = chosen or multiprocessing.get_all_start_methods()[0]
    # A fork server would outlive the run, and hand the held signals on to the host's own children.
    context = multiprocessing.get_context("spawn" if method == "forkserver" else method)
    _logger.info("using %d workers, started by %s", jobs, context.get_start_method())
    with explaining_os_errors(_STARTING):
        return ProcessPoolExecutor(jobs, context, _start_worker, (folder,))


def _require_room_for_threads() -> None:
    """Find out beforehand, since a pool that cannot start its own threads waits for ever."""
    is_done, started = threading.Event(), []
    try:
        mmap.mmap(-1, _BYTES_FOR_THREADS).close()  # without memory, even `start` may never return
        for _ in range(_POOL_THREADS):
            (thread := threading.Thread(target=is_done.wait)).start()
            started.append(thread)
    except (RuntimeError, OSError) as error:
        raise EcpError(f"cannot {_STARTING}: too little memory, or too many threads") from error
    finally:
        is_done.set()
        for thread in started:
            thread.join()


def _wait(future: "Future[Callable[[], Result]]") -> Result:
    from concurrent.futures import wait

    fetch = None
    while fetch is None:
        with _stop_signals_held(), _explaining_death():
            if wait([future], _SECONDS_BETWEEN_SIGNALS).done:
                fetch = future.result()
    return fetch()


@contextmanager
def _explaining_death() -> Iterator[None]:
    from concurrent.futures import BrokenExecutor

    try:
        yield
    except BrokenExecutor as error:
        raise EcpError(
            "a worker process died, so the input was not fully checked. If memory ran out, "
            f"use fewer --jobs. In Python, {_MAIN_GUARD}"
        ) from error


def _run_in_worker(
    work: Callable[[Task], Result], task: Task, scratch: Scratch
) -> Callable[[], Result]:
    # The executor waits for ever on a worker that dies halfway through sending a long message.
    return scratch.put([work(task)])[0]


def _start_worker(folder: str) -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    # Leave Ctrl-C and a hang-up to the parent, and end at SIGTERM.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL if number is signal.SIGTERM else signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=_exit_with_parent, args=(folder,), daemon=True).start()


def _exit_with_parent(folder: str) -> None:
    """Clean up and exit when the parent dies, since one that is killed outright cannot."""
    from multiprocessing import parent_process
    from shutil import rmtree

    if parent := parent_process():
        parent.join()
        rmtree(folder, ignore_errors=True)  # every worker tries, and no one is left to tell
        os._exit(1)
