"""Reads and updates the history file, a ledger that other processes may read and update too."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from ecp_tools.api.ledgers import read_ledger
from ecp_tools.api.run import Run
from ecp_tools.integrations.openagents.sessions import EndedTask, counts_tasks, with_tasks
from ecp_tools.integrations.openagents.settings import Settings
from ecp_tools.ledger.files import locked, write_atomically
from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.model.rules import FUTURE_TIMESTAMP
from ecp_tools.protocol.summaries import Histories
from ecp_tools.reading.discovery import discover

_logger = logging.getLogger(__name__)


class HistoryFile:
    """Blocks on the disk and on the lock, and serves one thread at a time."""

    def __init__(self, path: Path, settings: Settings) -> None:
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
        run = Run({"strict": True, "ignore": [FUTURE_TIMESTAMP.id]})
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
