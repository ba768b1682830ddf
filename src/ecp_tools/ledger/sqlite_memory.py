"""Reads the memory that ledgers had before they kept every row: recent records, in SQLite."""

import json
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from ecp_tools.ledger.files import memory_path
from ecp_tools.ledger.reconciling import RECENT_MS
from ecp_tools.ledger.store import draft_path
from ecp_tools.ledger.tables import (
    RECORDS,
    SESSION_COLUMNS,
    SESSION_KEY,
    SESSIONS,
    SessionRow,
    Tables,
)
from ecp_tools.model.actions import Action, SessionKey
from ecp_tools.model.not_counted import MemoryState
from ecp_tools.protocol.summaries import OwnSummary, SessionSummary
from ecp_tools.protocol.summary_days import read_summary
from ecp_tools.protocol.summary_json import read_line
from ecp_tools.reading.files import StrPath

# A damaged file can hold a value of any type in any column.
_DAMAGE = (sqlite3.Error, TypeError, ValueError, AttributeError)


class SqliteMemory:
    """The file beside a ledger, of which each session id is used only if its checksums hold."""

    def __init__(self, ledger: StrPath, lines: Iterable[SessionSummary]) -> None:
        self.state = MemoryState.CURRENT
        self._lost: list[tuple[str, str, int]] = []
        self._lines: dict[SessionKey, list[OwnSummary]] = defaultdict(list)
        self._checksum = self._newest = 0
        for line in lines:
            self._checksum += _checksum_of([line])
            if isinstance(line, OwnSummary):
                self._lines[SessionKey(str(line.agent), line.session_id)].append(line)
                self._newest = max(self._newest, line.session_end)
        # An update that was killed may have left its new memory under the second name.
        is_draft_current = draft_path(ledger).is_file() and self._matches(draft_path(ledger))
        self._path = draft_path(ledger) if is_draft_current else memory_path(ledger)
        self._settled_parts: dict[tuple[SessionKey, int], SessionSummary | None] = {}

    def move_into(self, tables: Tables) -> None:
        """Store the records as rows, of sessions that are among the `unknown` lines."""
        tables.load_actions("remembered", self._actions())
        stored = tables.store.rows(RECORDS, tables.days_of("FROM remembered"))
        tables.add_records(f"FROM remembered ANTI JOIN {stored} USING (fingerprint)")
        tables.database.load(
            "lost", {name: SESSIONS.columns[name] for name in SESSION_KEY}, self._lost
        )
        unknown = tables.database.rows(f"SELECT {SESSION_COLUMNS} FROM unknown")
        tables.put_sessions(self._with_rows(map(SessionRow.of, unknown)))

    def _with_rows(self, sessions: Iterable[SessionRow]) -> Iterator[SessionRow]:
        for session in sessions:
            if (place := (session.key, session.session_start)) in self._settled_parts:
                part = self._settled_parts[place]
                yield session.with_stated(part, read_summary(part)) if part else session.with_rows()

    def _matches(self, path: Path) -> bool:
        try:
            with _connect(path) as database:
                return self._is_of_this_ledger(database)
        except _DAMAGE:
            return False

    def _is_of_this_ledger(self, database: sqlite3.Connection) -> bool:
        ((checksum,),) = database.execute("SELECT checksum FROM ledger WHERE layout = 1")
        return bool(checksum == self._checksum)

    def _actions(self) -> Iterator[tuple[SessionKey, list[Action]]]:
        try:
            with _connect(self._path) as database:
                if not self._is_of_this_ledger(database):
                    self.state = MemoryState.STALE
                for row in database.execute("SELECT * FROM sessions"):
                    yield from self._actions_of_session_id(database, *row)
        except _DAMAGE:
            self.state = MemoryState.DAMAGED

    def _actions_of_session_id(
        self, database: sqlite3.Connection, *row: Any
    ) -> Iterator[tuple[SessionKey, list[Action]]]:
        agent, session_id, first_ts, part, first, count, lines_checksum, own_checksum = row
        key = SessionKey(*(name.decode(errors="surrogatepass") for name in (agent, session_id)))
        query = "SELECT actions FROM blocks WHERE number >= ? AND number < ? ORDER BY number"
        blocks = [block for (block,) in database.execute(query, (first, first + count))]
        lines = [line for line in self._lines[key] if line.session_end >= first_ts]
        if lines_checksum != _checksum_of(lines):
            if not lines and first_ts >= self._newest - RECENT_MS:
                self._lost.append((*key, first_ts))
        elif own_checksum != zlib.crc32(b"".join([f"{first_ts} {part}".encode(), *blocks])):
            self.state = MemoryState.DAMAGED
        else:
            actions = list(chain.from_iterable(map(_unpack, blocks)))
            self._settled_parts |= {(key, line.session_start): None for line in lines}
            if part:
                settled = read_line(part)
                self._settled_parts[key, settled.session_start] = settled
            yield key, actions


def has_sqlite_memory(ledger: StrPath) -> bool:
    """Say whether a ledger's memory is a file, and not yet a folder."""
    return memory_path(ledger).is_file() or draft_path(ledger).is_file()


def _connect(path: Path) -> "closing[sqlite3.Connection]":
    database = sqlite3.connect(path)
    database.execute("PRAGMA query_only = true")
    return closing(database)


def _checksum_of(lines: Iterable[SessionSummary]) -> int:
    return sum(zlib.crc32(line.to_json().encode()) for line in lines)


def _unpack(block: bytes) -> Iterator[Action]:
    """Read MessagePack, or the JSON that stood in for it where a value would not fit."""
    is_json = block.startswith(b"[")
    for ts, fingerprint, *rest in json.loads(block) if is_json else msgspec.msgpack.decode(block):
        yield Action(ts, bytes.fromhex(fingerprint) if is_json else fingerprint, *rest)
