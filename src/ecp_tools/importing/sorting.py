"""Sorts an import's entries and calls in a temporary database, so that memory stays small.

SQLite keeps a few megabytes in memory, and the rest in a file that has no name and goes with the
process. No content is stored.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from ecp_tools.model.errors import EcpError

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE entries (group_key BLOB, packed BLOB);
    CREATE TABLE calls (key BLOB, revision INT, is_copy INT, start_ns INT, end_ns INT, packed BLOB);
"""
_BEST_VERSIONS_BY_TIME = """
    SELECT packed FROM (
        SELECT *, row_number() OVER (PARTITION BY key ORDER BY revision DESC, is_copy, packed) AS n
        FROM calls
    )
    WHERE n = 1
    ORDER BY start_ns, end_ns DESC, key
"""


class EntryRow(NamedTuple):
    """Some entries of one group."""

    group_key: bytes
    packed: bytes


class CallRow(NamedTuple):
    """One version of a call."""

    key: bytes
    revision: int
    is_copy: bool
    start_ns: int
    end_ns: int
    packed: bytes


class Sorter:
    """The tables of one import."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(_TABLES)

    def add_entries(self, rows: Iterable[EntryRow]) -> None:
        """Store entries, in any order."""
        self._database.executemany("INSERT INTO entries VALUES (?, ?)", rows)

    def groups(self) -> Iterator[list[bytes]]:
        """Yield all the packed entries of each group."""
        rows = self._database.execute("SELECT * FROM entries ORDER BY group_key")
        for _, own_rows in groupby(rows, itemgetter(0)):
            yield [packed for _, packed in own_rows]

    def add_calls(self, rows: Iterable[CallRow]) -> None:
        """Store versions of calls, in any order."""
        self._database.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)", rows)

    def calls(self) -> Iterator[bytes]:
        """Yield the fullest version of each call, by its start, and the longer of two first."""
        return map(itemgetter(0), self._database.execute(_BEST_VERSIONS_BY_TIME))


@contextmanager
def sorter() -> Iterator[Sorter]:
    """Make the tables, and remove them after."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield Sorter(database)
    except sqlite3.OperationalError as error:
        raise EcpError(f"cannot use a temporary file (TMPDIR names the place): {error}") from error
