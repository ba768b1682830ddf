"""Keeps the figures in memory and writes each outcome behind, so that no caller waits for disk.

The host does not tell its mods when it stops, so nothing is put off until then.
"""

import atexit
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock, Timer
from weakref import WeakSet

from ecp_tools.analysis.trends.profiles import AgentBehavioralProfile, SessionBehavioralSnapshot
from ecp_tools.integrations.openagents.history import HistoryFile
from ecp_tools.integrations.openagents.sessions import EndedTask, closed_sessions, with_tasks
from ecp_tools.integrations.openagents.settings import Settings
from ecp_tools.protocol.summaries import Histories

MAX_UNSAVED_TASKS = 100_000
RETRY_SECONDS = 30.0

_logger = logging.getLogger(__name__)
# One queue for the process: a network that restarts makes a new mod, which must read after the
# old one has written. Python finishes the queue before it exits.
_disk = ThreadPoolExecutor(max_workers=1, thread_name_prefix="ecp-history")
_trackers: WeakSet["Tracker"] = WeakSet()


class Tracker:
    """Agents' histories: those in the file, plus the tasks that have yet to reach it."""

    def __init__(self, workspace: Path, settings: Settings) -> None:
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
            _logger.exception(
                "Cannot use %s; unsaved tasks: %d", self._file.path, self.unsaved_tasks
            )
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
