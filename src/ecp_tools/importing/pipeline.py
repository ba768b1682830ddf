"""Runs an import's stages: reads batches, assembles groups, and puts the calls in order."""

import pickle
import sqlite3
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, TypeVar

import msgspec

from ecp_tools.checks.scan import Progress
from ecp_tools.checks.workers import Workers, gathered
from ecp_tools.importing.calls import Call, Skipped
from ecp_tools.importing.documents import FileTally, read_batch
from ecp_tools.importing.spans.merging import paired
from ecp_tools.model import sizes
from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.model.findings import FindingLog
from ecp_tools.protocol.canonical import utf8
from ecp_tools.reading.chunks import Batch, batches_of
from ecp_tools.reading.files import Source, total_size

T = TypeVar("T")
Result = TypeVar("Result")
_MAX_JOBS = 4  # more would only wait for the process that reads the files
_LARGEST_TASK_FOR_A_WORKER = 4 << 20
_FILE_OVERHEAD = 1000
_pack_call = msgspec.msgpack.Encoder().encode
_unpack_call = msgspec.msgpack.Decoder(Call).decode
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
_BYTES_IN_MEMORY = 8 << 20
_BYTES_PER_READ = 1 << 18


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


class _ReadBatch(NamedTuple):
    path: str
    rows: list[EntryRow]
    tally: FileTally


class Import:
    """One run over some files, and what it has left out."""

    def __init__(self, sources: list[Source], agent_from: str | None, log: FindingLog) -> None:
        self.skipped: Counter[Skipped] = Counter()
        self.other_files: list[str] = []
        self._sources, self._agent_from, self._log = sources, agent_from, log

    def calls(self, jobs: int, progress: Progress | None) -> Iterator[Call]:
        """Yield each call once, in the order of time. The counts are complete at the end."""
        with sorter() as tables:
            with Workers(min(jobs, _MAX_JOBS)) as workers:
                self._read(tables, workers, progress)
                versions = self._assemble(tables, workers)
            calls = 0
            for call in paired(map(_unpack_call, tables.calls())):
                calls += 1
                yield call
            self.skipped[Skipped.DUPLICATE] += versions - calls

    def _read(self, tables: Sorter, workers: Workers, progress: Progress | None) -> None:
        tasks = _gathered(self._batches(progress), lambda batch: batch.size + _FILE_OVERHEAD)
        work = partial(_read_batches, self._agent_from, self._log.empty_copy())
        results = chain.from_iterable(_run(workers, work, tasks))
        for path, own_results in groupby(results, attrgetter("path")):
            tally = FileTally(self._log.empty_copy(), self._log.empty_copy())
            for result in own_results:
                tables.add_entries(result.rows)
                tally.add(result.tally)
            skipped = tally.closed(self._log)
            self.skipped += skipped
            self.other_files += [path] * skipped[Skipped.OTHER_FILE]

    def _batches(self, progress: Progress | None) -> Iterator[Batch]:
        before, total = 0, total_size(self._sources)
        for source in self._sources:
            done = 0
            for batch, done in batches_of(source):
                yield batch
                if progress:
                    progress(before + done, total)
            before += done

    def _assemble(self, tables: Sorter, workers: Workers) -> int:
        """Store the calls of every group, and count them."""
        tasks = _gathered(tables.groups(), lambda group: sum(map(len, group)))
        versions = 0
        for rows, skipped in _run(workers, _assemble_groups, tasks):
            tables.add_calls(rows)
            self.skipped += skipped
            versions += len(rows)
        return versions


class Spool:
    """Lines that are written once, and can be read any number of times."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with explaining_os_errors("write to a temporary file (TMPDIR names the place)"):
            for line in lines:  # `writelines` would keep them all in memory until its end
                self._file.write(line)

    def __iter__(self) -> Iterator[bytes]:
        position = 0
        while True:
            self._file.seek(position)
            lines = self._file.readlines(_BYTES_PER_READ)
            if not lines:
                return
            position = self._file.tell()
            yield from lines


def _gathered(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[tuple[list[T], int]]:
    """Gather items into tasks of about a batch's size."""
    return gathered(items, size_of, sizes.BATCH_BYTES * 0.7)


def _run(
    workers: Workers, work: Callable[[T], Result], tasks: Iterable[tuple[T, int]]
) -> Iterator[Result]:
    """Yield the results in order. Workers take the tasks once the input has proved large.

    A huge task still runs here, since sending it would copy it several times.
    """
    total = 0

    def is_for_a_worker(task: tuple[T, int]) -> bool:
        nonlocal total
        total += task[1]
        return total > sizes.TRACE_BYTES_WITHOUT_WORKERS and task[1] <= _LARGEST_TASK_FOR_A_WORKER

    for are_for_workers, like_tasks in groupby(tasks, is_for_a_worker):
        if are_for_workers:
            workers.scale_up()
        run = workers.map if are_for_workers else map
        yield from run(work, map(itemgetter(0), like_tasks))


def _read_batches(
    agent_from: str | None, log: FindingLog, batches: list[Batch]
) -> list[_ReadBatch]:
    results = []
    for batch in batches:
        groups, tally = read_batch(batch, agent_from, log)
        rows = [
            EntryRow(utf8(f"{assemble.__name__} {group}"), pickle.dumps((assemble, entries)))
            for (assemble, group), entries in groups.items()
        ]
        results.append(_ReadBatch(batch.path, rows, tally))
    return results


def _assemble_groups(groups: list[list[bytes]]) -> tuple[list[CallRow], Counter[Skipped]]:
    rows: list[CallRow] = []
    skipped: Counter[Skipped] = Counter()
    for group in groups:
        parts = [pickle.loads(packed) for packed in group]
        assemble = parts[0][0]
        for each in assemble([entry for _, entries in parts for entry in entries]):
            if isinstance(each, Call):
                times = (each.start_ns, each.end_ns or each.start_ns)
                rows.append(
                    CallRow(utf8(each.key), each.revision, each.is_copy, *times, _pack_call(each))
                )
            else:
                skipped[each] += 1
    return rows, skipped


@contextmanager
def sorter() -> Iterator[Sorter]:
    """Make the tables, and remove them after."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield Sorter(database)
    except sqlite3.OperationalError as error:
        raise EcpError(f"cannot use a temporary file (TMPDIR names the place): {error}") from error
