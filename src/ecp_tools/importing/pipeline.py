"""Runs an import: reads files into entries, assembles each group, and puts the items in order.

The steps hand on their results through a temporary database, so that memory stays small. SQLite
keeps a few megabytes in memory, and the rest in a file that has no name and goes with the process.
"""

import re
import sqlite3
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from hashlib import sha256
from itertools import chain, groupby, islice
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar, cast

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128

from ecp_tools.checks.scan import Progress
from ecp_tools.checks.workers import Workers, gathered
from ecp_tools.importing.calls import Call, Item, Lack, Run, Score, Skipped
from ecp_tools.importing.documents import BatchTally, FileTally, assembler_of, read_batch
from ecp_tools.importing.in_flight import InFlight, best_ranks
from ecp_tools.importing.records import ImportOptions, RecordWriter
from ecp_tools.importing.spans.merging import end_of
from ecp_tools.importing.spans.pairing import paired
from ecp_tools.importing.spans.scores import SCORES
from ecp_tools.importing.spans.traces import TRACES
from ecp_tools.importing.values import ID_PREFIX
from ecp_tools.model import sizes
from ecp_tools.model.actions import Cache
from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.model.findings import FindingLog
from ecp_tools.model.not_counted import NotCounted
from ecp_tools.protocol.canonical import utf8
from ecp_tools.reading.chunks import TraceBatch, batches_of
from ecp_tools.reading.files import Source, total_size
from ecp_tools.version import __version__

T = TypeVar("T")
Result = TypeVar("Result")
_ItemRow: TypeAlias = tuple[str, str, int, bool, str | None, int, int, bytes]

_READER = f"{__version__}/5"
"""Raise its last number when a span or a line gives other entries, so that ledgers read again."""
_MAX_JOBS = 4  # more would only wait for the process that reads the files
_LARGEST_TASK_FOR_A_WORKER = 4 << 20
_first_time = re.compile(rb'"timestamp"\s*:\s*"[^"]*"').search
_BYTES_IN_MEMORY = 8 << 20
_BYTES_PER_READ = 1 << 18
_LINES_PER_WRITE = 256
_WORTH_A_MENTION = (
    *(Skipped.UNKNOWN_OPERATION, Skipped.LOST_ATTRIBUTES, Skipped.UNREAD_SCORE),
    *(Skipped.UNFINISHED_CALL, Skipped.UNFINISHED_RUN, Skipped.ANSWER_WITHOUT_USAGE),
    *(Skipped.UNNAMED_RUN, Skipped.ECP_RECORD),
)

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE entries (group_key TEXT, read_with TEXT, array BLOB);
    CREATE TABLE groups (key TEXT PRIMARY KEY, start_ns INT, end_ns INT, names TEXT) WITHOUT ROWID;
    CREATE TABLE items (
        key TEXT, thread TEXT, revision INT, is_copy INT, rivals TEXT, start_ns INT, end_ns INT,
        packed BLOB
    );
"""
_ADD_ITEM = "INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_NEW_GROUPS = """
    SELECT group_key, array FROM entries WHERE group_key NOT IN (SELECT key FROM groups)
    ORDER BY group_key
"""
_TELL_THREADS_APART = """
    UPDATE items SET key = key || ' ' || thread WHERE rowid IN (
        SELECT version FROM (
            SELECT rowid AS version, thread, first_value(thread) OVER (
                PARTITION BY key ORDER BY revision DESC, is_copy, tie_breaker(packed)
            ) AS best_thread
            FROM items WHERE key IN (
                SELECT key FROM items GROUP BY key HAVING min(thread) <> max(thread)
            )
        ) WHERE thread NOT IN ('', best_thread)
    )
"""
_BEST_VERSIONS_BY_TIME = """
    SELECT key, packed FROM items WHERE rowid NOT IN (
        SELECT version FROM (
            SELECT rowid AS version, row_number() OVER (
                PARTITION BY key ORDER BY revision DESC, is_copy, tie_breaker(packed)
            ) AS place
            FROM items WHERE key IN (SELECT key FROM items GROUP BY key HAVING count(*) > 1)
        ) WHERE place > 1
    )
    ORDER BY start_ns, end_ns DESC, key
"""

_to_json = msgspec.json.Encoder().encode
_pack = msgspec.msgpack.Encoder().encode
_unpack: Callable[[bytes], Item] = msgspec.msgpack.Decoder(Call | Run | Score).decode


class _Part(NamedTuple):
    """A batch to read, or without its text one that an earlier run has read."""

    batch: TraceBatch
    file_id: str
    digest: bytes = b""
    known: BatchTally | None = None

    def cache_keys(self) -> tuple[bytes, bytes]:
        """Return the key for spans, which may move to any file, and the one for other lines."""
        place = f"{self.file_id} {self.batch.first_line}".encode()
        return self.digest, xxh3_128(self.digest + place).digest()


class _ReadPart(NamedTuple):
    part: _Part
    entries: dict[str, bytes]
    """A JSON array for each group."""
    tally: BatchTally


class _Assembled(NamedTuple):
    groups: list[tuple[str, int, int, str]]
    items: list[_ItemRow]
    skipped: Counter[Skipped]


class Import:
    """One run over some files, and what it has left out."""

    def __init__(
        self, options: ImportOptions, log: FindingLog, workers: Workers, tables: sqlite3.Connection
    ) -> None:
        self.options, self.tables, self.writer = options, tables, RecordWriter()
        self.read_with = f"{_READER} {options.agent_from or ''}".strip()
        """All that an entry depends on, beside its span or line."""
        self.skipped: Counter[Skipped] = Counter()
        self.other_files: list[str] = []
        self.has_known_batches = False
        """Whether the cache spared it the reading of some."""
        self._imported_with = repr((_READER, options, options.prices()))
        self._log, self._workers = log, workers
        tables.executescript(_TABLES)
        tables.create_function("tie_breaker", 1, lambda packed: _unpack(packed).tie_breaker())

    def read(
        self, sources: list[Source], progress: Progress | None, cache: Cache | None = None
    ) -> None:
        """Store the entries of some files, but for the batches that the cache knows."""
        parts = _parts_of(sources, progress)
        if cache is not None:
            parts = (self._looked_up(part, cache) for part in parts)
        tasks = _gathered(parts, lambda part: part.batch.size + sizes.FILE_OVERHEAD_BYTES)
        work = partial(_read_parts, self.options.agent_from)
        results = chain.from_iterable(_run(self._workers, work, tasks))
        for path, own_results in groupby(results, lambda result: result.part.batch.path):
            file = FileTally(path, self._log)
            for result in own_results:
                rows = ((group, self.read_with, array) for group, array in result.entries.items())
                self.add_entries(rows)
                file.add(result.tally, result.part.batch.first_line)
                if cache is not None and result.part.known is None:
                    self._remember(result, cache)
            skipped = file.close()
            self.skipped += skipped
            if skipped[Skipped.OTHER_FILE]:
                self.other_files.append(path)

    def add_entries(self, rows: Iterable[tuple[str, str, bytes]]) -> None:
        """Store arrays of entries, each after its group's key and what it was read with."""
        self.tables.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)

    def assemble(self) -> Counter[Skipped]:
        """Store the items of each group that is not assembled yet, and return what has none."""
        groups = (
            (key, [array for _, array in rows])
            for key, rows in groupby(self.tables.execute(_NEW_GROUPS), itemgetter(0))
        )
        tasks = _gathered(groups, lambda group: sum(map(len, group[1])))
        skipped: Counter[Skipped] = Counter()
        for result in _run(self._workers, _assemble_groups, tasks):
            self.tables.executemany("INSERT INTO groups VALUES (?, ?, ?, ?)", result.groups)
            self.tables.executemany(_ADD_ITEM, result.items)
            skipped += result.skipped
        return skipped

    def items(self) -> Iterator[Item]:
        """Yield each item once, by its start. The count of duplicates is complete at the end."""
        (duplicates,) = self.tables.execute("SELECT count(*) FROM items").fetchone()
        self.tables.execute(_TELL_THREADS_APART)
        best = self.tables.execute(_BEST_VERSIONS_BY_TIME)
        for item in paired(replace(_unpack(packed), key=key) for key, packed in best):
            duplicates -= 1
            yield item
        self.skipped[Skipped.DUPLICATE] += duplicates

    def lines(self, in_flight: InFlight) -> Iterator[bytes]:
        """Yield the records of what was read, but for those that must wait."""
        self.skipped += self.assemble()
        for item in self.items():
            if isinstance(settled := in_flight.settled(item, self.options), Skipped):
                self.skipped[settled] += 1
            else:
                yield self.writer.line_of(settled, self.options)

    @property
    def in_flight(self) -> int:
        """Count the calls that wait."""
        return self.skipped[Skipped.IN_FLIGHT]

    def not_counted(self) -> NotCounted:
        """Return what a command that counts the records must say of the import."""
        skipped = ((reason.value, self.skipped[reason]) for reason in _WORTH_A_MENTION)
        return NotCounted(
            damaged_traces=self.skipped[Skipped.DAMAGED],
            in_flight=self.in_flight,
            skipped_in_traces=tuple((reason, count) for reason, count in skipped if count),
            unpriced_calls=self.writer.unpriced.total(),
            lacking_agent_from=self.writer.lacking[Lack.AGENT_FROM],
        )

    def _looked_up(self, part: _Part, cache: Cache) -> _Part:
        batch = part.batch
        digest = xxh3_128(
            repr(("traces", batch.encoding.name, batch.fault, batch.is_last)).encode()
        )
        for text in batch.parts:
            digest.update(text)
        part = part._replace(digest=digest.digest())
        for value in filter(None, map(cache.get, part.cache_keys())):
            # The options are no part of the key, so that going back to earlier ones reads again.
            imported_with, _, tally = value.partition(b"\n")
            if imported_with == self._imported_with.encode():
                self.has_known_batches = True
                known = msgspec.json.decode(tally, type=BatchTally)
                return part._replace(batch=batch._replace(parts=[]), known=known)
        return part

    def _remember(self, result: _ReadPart, cache: Cache) -> None:
        if not any(f'"{ID_PREFIX}'.encode() in array for array in result.entries.values()):
            return  # without a salt in its text, its digest would confirm a guess at that
        anywhere, in_place = result.part.cache_keys()
        has_only_spans = all(assembler_of(group) in (TRACES, SCORES) for group in result.entries)
        value = self._imported_with.encode() + b"\n" + _to_json(result.tally)
        cache.put(anywhere if has_only_spans else in_place, value)


class Spool:
    """Lines that are written once, and can be read any number of times."""

    def __init__(self, lines: Iterator[bytes]) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with explaining_os_errors("write to a temporary file (TMPDIR names the place)"):
            # `writelines` would keep them all in memory until its end.
            while text := b"".join(islice(lines, _LINES_PER_WRITE)):
                self._file.write(text)
            self._file.flush()

    def as_source(self, name: str) -> Source:
        """Return the lines as an input, which can be read for as long as this is kept."""
        return Source(name, None, name, cast("BinaryIO", self._file))

    def __iter__(self) -> Iterator[bytes]:
        position = 0
        while True:
            self._file.seek(position)
            lines = self._file.readlines(_BYTES_PER_READ)
            if not lines:
                return
            position = self._file.tell()
            yield from lines


@contextmanager
def importing(options: ImportOptions, log: FindingLog, jobs: int) -> Iterator[Import]:
    """Begin an import, and remove its tables and workers after."""
    try:
        with closing(sqlite3.connect("")) as tables, Workers(min(jobs, _MAX_JOBS)) as workers:
            yield Import(options, log, workers, tables)
    except sqlite3.OperationalError as error:
        raise EcpError(f"cannot use a temporary file (TMPDIR names the place): {error}") from error


def _parts_of(sources: list[Source], progress: Progress | None) -> Iterator[_Part]:
    before, total = 0, total_size(sources)
    for source in sources:
        done, file_id = 0, None
        for batch, done in batches_of(source):
            file_id = file_id or _file_id(batch)
            yield _Part(batch, file_id)
            if progress:
                progress(before + done, total)
        before += done


def _file_id(first: TraceBatch) -> str:
    """Tell files by their first time. A hash of their first line would confirm a guess at it."""
    time = _first_time(first.parts[0]) if first.parts else None
    return sha256(utf8(first.path) + (time[0] if time else b"")).hexdigest()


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


def _read_parts(agent_from: str | None, parts: list[_Part]) -> list[_ReadPart]:
    results = []
    for part in parts:
        if part.known is None:
            groups, tally = read_batch(part.batch, part.file_id, agent_from)
            entries = {group: _to_json(own) for group, own in groups.items()}
        else:
            entries, tally = {}, part.known
        without_text = part._replace(batch=part.batch._replace(parts=[]))
        results.append(_ReadPart(without_text, entries, tally))
    return results


def _assemble_groups(groups: list[tuple[str, list[bytes]]]) -> _Assembled:
    result = _Assembled([], [], Counter())
    for key, arrays in groups:
        assembler = assembler_of(key)
        entries = [entry for array in arrays for entry in assembler.decode(array)]
        times = [entry.time_ns for entry in entries if entry.time_ns]
        items = []
        for found in assembler.assemble(entries):
            if isinstance(found, Skipped):
                result.skipped[found] += 1
            else:
                items.append(replace(found, groups=(key,)))
                times.append(found.start_ns)
        result.items.extend(map(_row_of, items))
        period = (min(times, default=0), max(times, default=0))
        result.groups.append((key, *period, best_ranks(items)))
    return result


def _row_of(item: Item) -> _ItemRow:
    version = (item.key, item.thread, item.revision, item.is_copy)
    return *version, _rivals_of(item), item.start_ns, end_of(item), _pack(item)


def _rivals_of(item: Item) -> str | None:
    """Say how another group can hold the same item: as a second tracer's span, or as a copy."""
    if item.tracing:
        return "overlapping"
    return None if item.trace_id or isinstance(item, Score) else "copied"
