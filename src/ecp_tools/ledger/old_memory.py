"""Keeps a ledger's memory of recent records, in an SQLite file beside it.

The ledger is the authority. A session id's records are used only while they are intact and its
lines in the ledger are the ones that they gave. Otherwise it is simply settled.

The file is never changed in place. Each update writes a new one as FILE.memory.next, replaces the
ledger, and then renames it. So wherever a run is killed, one of the two matches the ledger.
"""

import logging
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ecp_tools.ledger.files import replace_file, temporary_beside
from ecp_tools.ledger.recent import Remembered
from ecp_tools.model.actions import SessionKey
from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.model.not_counted import MemoryState
from ecp_tools.protocol.summaries import LinesByKey, checksum_of, lines_from
from ecp_tools.protocol.summary_json import read_line
from ecp_tools.reading.files import StrPath

_logger = logging.getLogger(__name__)

_LAYOUT = 1
_TABLES = """
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE ledger (layout INTEGER, checksum INTEGER);
    CREATE TABLE sessions (
        agent BLOB, session_id BLOB, first_ts INTEGER, settled_part TEXT,
        first_block INTEGER, blocks INTEGER, lines_checksum INTEGER, own_checksum INTEGER
    );
    CREATE TABLE blocks (number INTEGER PRIMARY KEY, actions BLOB);
"""
# A damaged file can hold a value of any type in any column.
_DAMAGE = (sqlite3.Error, TypeError, ValueError, AttributeError)


class Memory(NamedTuple):
    """What could be used of a ledger's memory."""

    state: MemoryState
    sessions: dict[SessionKey, Remembered]
    lost: tuple[tuple[SessionKey, int], ...] = ()
    """The session ids whose recent lines have left the ledger, each with the time they began."""

    @property
    def is_in_use(self) -> bool:
        """Say whether the ledger is kept with this memory, even if some lines have changed."""
        return self.state is MemoryState.CURRENT or bool(self.sessions)


@dataclass(frozen=True, slots=True)
class _StoredBlocks:
    """One session id's packed actions, which are read each time that they are iterated over."""

    database: sqlite3.Connection
    first: int
    count: int

    def __iter__(self) -> Iterator[bytes]:
        query = "SELECT actions FROM blocks WHERE number >= ? AND number < ? ORDER BY number"
        rows = self.database.execute(query, (self.first, self.first + self.count))
        return (actions for (actions,) in rows)


def memory_path(ledger: StrPath) -> Path:
    """Return where a ledger's memory is kept."""
    return Path(f"{os.path.realpath(ledger)}.memory")


@contextmanager
def opened_memory(ledger: StrPath, checksum: int, lines: LinesByKey) -> Iterator[Memory]:
    """Read a ledger's memory, and change nothing. `checksum` is that of all the ledger's lines."""
    path = _next_path(ledger) if _is_next_current(ledger, checksum) else memory_path(ledger)
    with ExitStack() as stack:
        memory = Memory(MemoryState.MISSING, {})
        if os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it takes any name
            try:
                memory = _read(stack.enter_context(_connect(path)), checksum, lines)
            except _DAMAGE:
                memory = Memory(MemoryState.DAMAGED, {})
        _logger.info("the memory %s is %s", path, memory.state)
        yield memory


def adopt_next_memory(ledger: StrPath, checksum: int) -> None:
    """Rename FILE.memory.next if it matches the ledger. This also finishes a killed update."""
    if _is_next_current(ledger, checksum):
        with explaining_os_errors(f"write {memory_path(ledger)}"):
            _next_path(ledger).replace(memory_path(ledger))


def write_next_memory(
    ledger: StrPath,
    checksum: int,
    lines: LinesByKey,
    sessions: Mapping[SessionKey, Remembered],
) -> None:
    """Write the memory of the ledger that is about to replace the present one."""
    attempt = f"write {memory_path(ledger)}"
    with explaining_os_errors(attempt), temporary_beside(ledger) as temporary:
        try:
            with closing(sqlite3.connect(temporary)) as database:
                database.executescript(_TABLES)
                database.execute("INSERT INTO ledger VALUES (?, ?)", (_LAYOUT, checksum))
                _write_sessions(database, lines, sessions)
                database.commit()
        except sqlite3.Error as error:
            raise EcpError(f"cannot {attempt}: {error}") from error
        replace_file(temporary, _next_path(ledger))


def _next_path(ledger: StrPath) -> Path:
    return Path(f"{memory_path(ledger)}.next")


def _is_next_current(ledger: StrPath, checksum: int) -> bool:
    """Say whether FILE.memory.next is there, and was written for the ledger as it now is."""
    if not os.path.isfile(_next_path(ledger)):  # noqa: PTH113
        return False
    try:
        with _connect(_next_path(ledger)) as database:
            return _ledger_checksum(database) == checksum
    except _DAMAGE:
        return False  # FILE.memory is used instead, and its state is reported


def _connect(path: Path) -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True))


def _ledger_checksum(database: sqlite3.Connection) -> int:
    query = "SELECT checksum FROM ledger WHERE layout = ?"
    ((checksum,),) = database.execute(query, (_LAYOUT,))
    return int(checksum)


def _read(database: sqlite3.Connection, checksum: int, lines: LinesByKey) -> Memory:
    is_same_ledger = _ledger_checksum(database) == checksum
    is_stale, is_damaged, sessions = not is_same_ledger, False, {}
    lost = []
    for row in database.execute("SELECT * FROM sessions"):
        agent, session_id, first_ts, part, first, count, lines_checksum, own_checksum = row
        key = SessionKey(_decode(agent), _decode(session_id))
        blocks = _StoredBlocks(database, first, count)
        unsettled = lines_from(lines.get(key, ()), first_ts)
        if lines_checksum and not unsettled:
            lost.append((key, first_ts))
        if not unsettled and not (is_same_ledger and lines):
            continue  # its records were all excluded, and no line ties them to this ledger
        if lines_checksum != checksum_of(unsettled):
            is_stale = True
        elif own_checksum != _own_checksum(first_ts, part, blocks):
            is_damaged = True
        else:
            sessions[key] = Remembered(first_ts, part and read_line(part), blocks)
    state = MemoryState.STALE if is_stale else MemoryState.CURRENT
    return Memory(MemoryState.DAMAGED if is_damaged else state, sessions, tuple(lost))


def _write_sessions(
    database: sqlite3.Connection, lines: LinesByKey, sessions: Mapping[SessionKey, Remembered]
) -> None:
    first = 0
    for key in sorted(sessions):
        first_ts, settled_part, stored = sessions[key]
        part, blocks = settled_part.to_json() if settled_part else None, list(stored)
        database.executemany("INSERT INTO blocks VALUES (?, ?)", enumerate(blocks, first))
        checksums = (
            checksum_of(lines_from(lines.get(key, ()), first_ts)),
            _own_checksum(first_ts, part, blocks),
        )
        row = (*map(_encode, key), first_ts, part, first, len(blocks), *checksums)
        database.execute("INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        first += len(blocks)


def _own_checksum(first_ts: int, settled_part: str | None, blocks: Iterable[bytes]) -> int:
    """SQLite does not notice a changed byte within a value, so each session id has a checksum."""
    checksum = 0
    for data in chain([f"{first_ts} {settled_part}".encode()], blocks):
        checksum = zlib.crc32(data, checksum)
    return checksum


def _encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")  # SQLite's own text refuses a lone surrogate


def _decode(name: bytes) -> str:
    return name.decode("utf-8", "surrogatepass")
