"""Keeps the figures in memory and writes each outcome behind, so that no caller waits for disk.

The host does not tell its mods when it stops, so nothing is put off until then.
"""

import atexit
import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from threading import Lock, Timer
from weakref import WeakSet

from ecp_tools.analysis.profiles import AgentBehavioralProfile, SessionBehavioralSnapshot
from ecp_tools.api.inputs import read_ledger
from ecp_tools.api.run import CommandRun
from ecp_tools.integrations.openagents.sessions import (
    EndedTask,
    ModSettings,
    closed_sessions,
    counts_tasks,
    with_tasks,
)
from ecp_tools.ledger.files import locked, write_atomically
from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.model.rules import FUTURE_TIMESTAMP
from ecp_tools.protocol.summaries import Histories
from ecp_tools.reading.discovery import discover

MAX_UNSAVED_TASKS = 100_000
RETRY_SECONDS = 30.0
_TEMPORARY_WORKSPACE = "openagents_workspace_"
"""A network without a workspace gets a new folder of this name at each start."""

_logger = logging.getLogger(__name__)
# One queue for the process: a network that restarts makes a new mod, which must read after the
# old one has written. Python finishes the queue before it exits.
_disk = ThreadPoolExecutor(max_workers=1, thread_name_prefix="ecp-history")
_trackers: WeakSet["Tracker"] = WeakSet()


class HistoryFile:
    """A ledger that other processes may read and update too.

    It blocks on the disk and on the lock, and serves one thread at a time.
    """

    def __init__(self, path: Path, settings: ModSettings) -> None:
        self.path, self._settings = path, settings
        self._known: Histories = {}
        self._known_version: tuple[int, ...] | None = None

    def read(self) -> Histories:
        """Return what the file holds. Checking is slow, so it is redone only after a change."""
        if (version := self._version()) != self._known_version:
            self._known = self._read_checked() if version else {}
            self._known_version = version
        return self._known

    def add(self, tasks: Sequence[EndedTask]) -> Histories:
        """Store all of the tasks and return what the file then holds, or raise and store none."""
        with explaining_os_errors(f"create {self.path.parent}"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with locked(self.path):
            updated = with_tasks(self.read(), tasks, self._settings)
            self._write(updated)
            self._known, self._known_version = updated, self._version()
        return updated

    def _version(self) -> tuple[int, ...] | None:
        with explaining_os_errors(f"read {self.path}"):
            try:
                status = self.path.stat()
            except FileNotFoundError:
                return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _read_checked(self) -> Histories:
        if self.path.is_dir():
            raise EcpError(f"the history is a file, which {self.path} is not")
        # A clock that was once set wrongly must not lock the history for good.
        run = CommandRun({"strict": True, "ignore": [FUTURE_TIMESTAMP.id]})
        histories = read_ledger(discover(self.path), run).histories
        if run.failing_warnings:
            raise run.refusal(
                f"the history {self.path} is damaged, and was left as it is. "
                "`ecp validate --strict` shows the lines to fix"
            )
        # Old sessions get dropped, which must never happen to somebody else's ledger.
        if not all(map(counts_tasks, chain.from_iterable(histories.values()))):
            raise EcpError(
                f"{self.path} holds summaries that this mod did not write, and was left as it is. "
                "Set `history` to a file of its own"
            )
        return histories

    def _write(self, histories: Histories) -> None:
        summaries = chain.from_iterable(histories[agent] for agent in sorted(histories))
        try:
            write_atomically(self.path, (f"{each.to_json()}\n".encode() for each in summaries))
        except EcpError:
            if self._version() == self._known_version:
                raise
            # It failed after the rename. Trying again would count the tasks twice.
            _logger.exception("%s is written, but may not survive a power cut", self.path)


class Tracker:
    """Agents' histories: those in the file, plus the tasks that have yet to reach it."""

    def __init__(self, workspace: Path, settings: ModSettings) -> None:
        if workspace.name.startswith(_TEMPORARY_WORKSPACE):
            workspace = Path.cwd()
        self._settings = settings
        self._file = HistoryFile(workspace.absolute() / settings.history, settings)
        self._file_lock = Lock()
        self._state_lock = Lock()  # guards the next three, and is never held during I/O
        self._histories: Histories = {}
        self._unsaved: list[EndedTask] = []
        self._is_sync_due = False
        _trackers.add(self)
        self._sync_soon()

    def __contains__(self, agent: str) -> bool:
        return agent in self._histories

    @property
    def unsaved_tasks(self) -> int:
        """Return how many tasks are waiting for the file."""
        return len(self._unsaved)

    def record(self, task: EndedTask) -> None:
        """Count a task now, and store it as soon as the file allows."""
        with self._state_lock:
            self._histories = with_tasks(self._histories, [task], self._settings)
            if has_room := len(self._unsaved) < MAX_UNSAVED_TASKS:
                self._unsaved.append(task)
        if not has_room:
            _logger.error("Too many tasks wait for %s; %s will not be saved", self._file.path, task)
        self._sync_soon()

    def profile(self, agent: str, now: int) -> AgentBehavioralProfile:
        """Return the agent's newest closed sessions, in a profile that the caller may keep."""
        window = self._settings.window_sessions
        closed = closed_sessions(self._histories.get(agent, []), now, self._settings)
        snapshots = [SessionBehavioralSnapshot.from_summary(each) for each in closed[-window:]]
        return AgentBehavioralProfile(agent, snapshots, window)

    def flush(self) -> Future[None]:
        """Return a future that resolves once the file is read and holds every task so far.

        If the file cannot be used, the future holds the error.
        """
        return _disk.submit(self._sync)

    def _sync_soon(self) -> None:
        if self._claim_next_sync():
            _disk.submit(self._sync_or_retry)

    def _claim_next_sync(self) -> bool:
        """Say whether the caller must schedule the next sync, which later tasks then share."""
        with self._state_lock:
            was_due, self._is_sync_due = self._is_sync_due, True
        return not was_due

    def _sync_or_retry(self) -> None:
        with self._state_lock:
            self._is_sync_due = False
        if not self._try_sync() and self._claim_next_sync():
            retry = Timer(RETRY_SECONDS, self._sync_or_retry)
            retry.daemon = True
            retry.start()

    def _try_sync(self) -> bool:
        try:
            self._sync()
        except Exception:
            path, unsaved = self._file.path, self.unsaved_tasks
            _logger.exception("Cannot use %s; unsaved tasks: %d", path, unsaved)
            return False
        return True

    def _sync(self) -> None:
        with self._file_lock:
            with self._state_lock:
                batch = self._unsaved.copy()
            stored = self._file.add(batch) if batch else self._file.read()
            with self._state_lock:
                del self._unsaved[: len(batch)]
                self._histories = with_tasks(stored, self._unsaved, self._settings)


@atexit.register
def _try_once_more() -> None:
    """Try to save the unsaved tasks at exit, since a waiting retry would die with the process."""
    for tracker in _trackers:
        if tracker.unsaved_tasks:
            tracker._try_sync()
