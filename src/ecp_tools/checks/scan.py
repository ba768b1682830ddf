"""Makes the one pass over the input with which every command starts."""

import logging
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, groupby, islice, starmap
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from ecp_tools.checks.batches import Batch, ListedRecord, Receipt
from ecp_tools.checks.cache import ChunkCache, entry_of, restore
from ecp_tools.checks.records import CheckedChunk, Checker, ScanOptions
from ecp_tools.checks.repeats import RepeatFinder, outdated_by_merging, resolve_repeats
from ecp_tools.checks.spilling import SpilledActions, spill
from ecp_tools.checks.summaries import LocatedSummary, distinct_summaries
from ecp_tools.checks.table import Integers, PackedRows, RecordTable, RowDetails, StoredRows
from ecp_tools.checks.workers import Put, Scratch, Workers, gathered
from ecp_tools.model import rules, sizes
from ecp_tools.model.actions import Action, ActionsByAgent, Cache, SessionKey, has_failure_flag
from ecp_tools.model.findings import FindingLog, Place, Problem
from ecp_tools.protocol.scores import Score, tie
from ecp_tools.reading.chunks import Chunk, chunks_of
from ecp_tools.reading.files import Source, total_size

_logger = logging.getLogger(__name__)

Progress: TypeAlias = Callable[[int, int | None], None]
"""Is told the bytes checked so far, and their total unless some come from a pipe."""

_NOT_ECP = Problem(rules.NOT_ECP, None, "this file holds no action records or session summaries")


class _Work(NamedTuple):
    """A chunk to check, or to replay if the cache has an entry under its key."""

    chunk: Chunk
    key: bytes | None = None
    entry: bytes | None = None

    def size(self) -> int:
        return self.chunk.size + sizes.FILE_OVERHEAD_BYTES


class _NewEntry(NamedTuple):
    """A chunk that the cache may take, once its records have been counted."""

    key: bytes
    load: Callable[[], bytes]
    rows: StoredRows | None


class _CheckedTask(NamedTuple):
    """A task's chunks, and their actions by partition."""

    chunks: list[tuple[Source, CheckedChunk]]
    progress: int
    new_entries: list[_NewEntry]
    spilled: dict[int, SpilledActions]
    merged: list[Action]
    """Those that have merged ids."""


class Scan:
    """What the checks on single records and on ids have found, and what they kept for later."""

    def __init__(self, sources: list[Source], log: FindingLog, workers: Workers) -> None:
        self.sources, self.log, self.workers = sources, log, workers
        self.table = RecordTable()
        """The rows of the logs, and after them those of proof packages."""
        self.logs = self.table
        """The rows of the logs alone."""
        self.batches: list[tuple[Batch, Place]] = []
        self.receipts: list[tuple[Receipt, Place]] = []
        self.repeats = array("i")
        """Pairs of a row and the first row with its id."""
        self.summaries: list[LocatedSummary] = []
        self.unusable_summaries = 0
        self.spilled: dict[int, list[SpilledActions]] = defaultdict(list)
        """The actions of each partition, but for those of the chunks that the cache knew."""
        self.scores: list[Score] = []
        """Those that count, but for those of the chunks that the cache knew."""
        self.untied_scores = 0
        self.dropped: set[bytes] = set()
        """The fingerprints of records that another with the same id rules out."""
        self.replaced = 0
        """How many of those gave way to a later version."""
        self.left_out = 0
        self.left_out_failures = 0
        self.left_out_among_summaries = 0
        """Those in files of summaries, each of which can leave a gap in a chain."""
        self.partly_counted: set[bytes] = set()
        """The fingerprints of the actions that lack an optional detail, since it was invalid."""
        self.agents: dict[str, Place] = {}
        """Where each agent first appears."""
        self.skipped_records = 0
        """The rows that came from the cache."""
        self._new_entries: list[_NewEntry] = []
        self._merged: list[Action] = []
        self._chunk_cache: ChunkCache | None = None
        self._finder = RepeatFinder()
        self._packages: list[tuple[str, int, StoredRows]] = []
        self._listed: dict[ListedRecord, ListedRecord] = {}

    @property
    def records(self) -> int:
        """Count the records that were read, each id once."""
        return len(self.table) - len(self.repeats) // 2

    @property
    def repeats_in_logs(self) -> Integers:
        """Return those of `repeats` whose rows are both in the logs."""
        if self.logs is self.table:
            return self.repeats
        pairs = zip(self.repeats[::2], self.repeats[1::2], strict=True)
        return array("i", chain.from_iterable(pair for pair in pairs if pair[0] < len(self.logs)))

    def leave_out(self, fingerprints: set[bytes]) -> None:
        """Drop some records after all, and count them among those that were left out."""
        flags = self.table.flags_by_fingerprint(fingerprints).values()
        self.dropped |= fingerprints
        self.left_out += len(fingerprints)
        self.left_out_failures += sum(map(has_failure_flag, flags))

    def has_fingerprints(self, wanted: set[bytes]) -> set[bytes]:
        """Return those of the fingerprints that the input has, whether or not the cache knew it."""
        return set(self.table.flags_by_fingerprint(wanted))

    def remember(self, cache: Cache, uncounted: set[bytes]) -> None:
        """Let later scans skip the chunks of which the ledger now holds every record."""
        if self._chunk_cache is None:
            return
        absent = uncounted | self.dropped
        for key, load, rows in self._new_entries:
            if not absent or not rows or absent.isdisjoint(rows.load().all_fingerprints()):
                cache.put(key, load())
        for key, index in self._chunk_cache.indexes.items():
            cache.put(key, index)

    def actions_with(self, fingerprints: Collection[bytes]) -> Iterator[tuple[str, Action]]:
        """Yield each collected action that has one of these fingerprints, after its agent."""
        for key, actions in self.sessions() if fingerprints else ():
            yield from ((key.agent, each) for each in actions if each.fingerprint in fingerprints)

    def sessions(self) -> Iterator[tuple[SessionKey, list[Action]]]:
        """Yield the collected actions that count, in runs of one agent and session id."""
        for spilled in chain.from_iterable(self.spilled.values()):
            for agent, by_session in spilled.load().items():
                for session_id, actions in by_session.items():
                    if kept := [each for each in actions if each.fingerprint not in self.dropped]:
                        yield SessionKey(agent, session_id), kept

    def tie_scores(self) -> None:
        """Put each score among the actions, where no ledger can know more of its run."""
        tied = tie(self.scores, lambda _: ((k, a) for k, each in self.sessions() for a in each))
        actions: ActionsByAgent = {}
        for (agent, session_id), action in tied.values():
            actions.setdefault(agent, {}).setdefault(session_id, []).append(action)
        for partition, spilled in spill(actions, self.workers.scratch).items():
            self.spilled[partition].append(spilled)
        self.untied_scores = len(self.scores) - len(tied)

    def run(self, options: ScanOptions, progress: Progress | None, cache: Cache | None) -> None:
        """Read and check everything."""
        results = self._check(self._cut(options, cache), options)
        for source, chunks in groupby(self._chunks(results, progress), itemgetter(0)):
            self._take_file(source.name, (checked for _, checked in chunks))
        if cache is not None:
            _logger.info("records that an earlier run had checked: %d", self.skipped_records)
        # Packages come last, so that a record's copy in the logs keeps its place in a chain.
        if self._packages:
            self.logs = self.table.copy()
        for package in self._packages:
            self._finder.note(self.table.add(*package))
        self._resolve_repeats(options)

    def _cut(self, options: ScanOptions, cache: Cache | None) -> Iterator[_Work]:
        if cache is not None:
            self._chunk_cache = ChunkCache(cache, options, self.log)
        for source in self.sources:
            # The records of traces may have been withdrawn since they were last given.
            if self._chunk_cache and source.content is None:
                chunks = chunks_of(source, sizes.CACHED_CHUNK_BYTES)
                yield from starmap(_Work, self._chunk_cache.look_up(source, chunks))
            else:
                yield from map(_Work, chunks_of(source, sizes.CHUNK_BYTES))

    def _check(self, chunks: Iterable[_Work], options: ScanOptions) -> Iterator[_CheckedTask]:
        """Gather the chunks into tasks, which go to workers if there are more than a few."""
        tasks = (task for task, _ in gathered(chunks, _Work.size, sizes.CHUNK_BYTES * 0.7))
        first = list(islice(tasks, sizes.TASKS_WITHOUT_WORKERS + 1))
        if len(first) > sizes.TASKS_WITHOUT_WORKERS:
            self.workers.scale_up()
            options = options._replace(use_fast_path=True)
        _logger.info("the fast path is %s", _fast_path_state(options))
        work = partial(_check_task, options, self.log.empty_copy(), self.workers.scratch)
        return self.workers.map(work, chain(first, tasks), _is_cached)

    def _chunks(
        self, results: Iterable[_CheckedTask], progress: Progress | None
    ) -> Iterator[tuple[Source, CheckedChunk]]:
        done, total = 0, total_size(self.sources)
        for result in results:
            for partition, actions in result.spilled.items():
                self.spilled[partition].append(actions)
            self._new_entries += result.new_entries
            self._merged += result.merged
            yield from result.chunks
            done += result.progress
            if progress:
                progress(done, total)

    def _take_file(self, path: str, chunks: Iterable[CheckedChunk]) -> None:
        log = self.log.empty_copy()
        offset = not_ecp = left_out = fast_records = 0
        rows_before = len(self.table)
        has_ecp, summaries_before = False, len(self.summaries)
        for chunk in chunks:
            log.merge(chunk.log, offset)
            if chunk.rows:
                self._finder.note(self.table.add(path, offset, chunk.rows))
            self._take_evidence(path, offset, chunk)
            self.summaries += [
                LocatedSummary(summary, Place(path, offset + line, summary.id))
                for line, summary in chunk.summaries
            ]
            self.scores += chunk.scores
            self.unusable_summaries += chunk.unusable_summaries
            self.left_out_failures += chunk.left_out_failures
            self.partly_counted |= chunk.partly_counted
            for agent, line in sorted(chunk.agents.items(), key=lambda item: item[1]):
                self.agents.setdefault(agent, Place(path, offset + line))
            offset += chunk.lines
            not_ecp += chunk.not_ecp
            left_out += chunk.left_out
            has_ecp |= chunk.has_ecp
            fast_records += chunk.fast_records
            self.skipped_records += chunk.cached_records
        summaries = len(self.summaries) - summaries_before
        _logger.info(
            "read %s: records %d (on the fast path %d), summaries %d, left out %d",
            *(path, len(self.table) - rows_before, fast_records, summaries, left_out),
        )
        if not_ecp and not has_ecp:
            self.log.add(_NOT_ECP, Place(path, 1))
            self.left_out += 1
        else:
            self.log.merge(log)
            self.left_out += left_out
            self.left_out_among_summaries += left_out if summaries else 0

    def _take_evidence(self, path: str, offset: int, chunk: CheckedChunk) -> None:
        if chunk.package_rows:
            self._packages.append((path, offset, chunk.package_rows))
        for line, batch in chunk.batches:
            # A queue's batches list the same records again and again, so they share one copy.
            listed = tuple(map(self._listed.setdefault, batch.listed, batch.listed))
            self.batches.append((batch._replace(listed=listed), Place(path, offset + line)))
        self.receipts += [(each, Place(path, offset + line)) for line, each in chunk.receipts]

    def _resolve_repeats(self, options: ScanOptions) -> None:
        repeats = resolve_repeats(self._finder.repeats(self.table), self.log)
        self.repeats = repeats.rows
        self.dropped = repeats.replaced | outdated_by_merging(self._merged, self.table)
        self.replaced = len(self.dropped)
        self.leave_out(repeats.disputed)
        self.scores = [each for each in {*self.scores} if each.fingerprint not in self.dropped]
        self.summaries, disputed = distinct_summaries(self.summaries, self.log)
        if options.collect_actions and disputed:
            self.summaries = [each for each in self.summaries if each.summary.id not in disputed]
            self.left_out += 2 * len(disputed)
            self.left_out_among_summaries += len(disputed)


def _check_task(
    options: ScanOptions, log: FindingLog, scratch: Scratch, task: list[_Work]
) -> _CheckedTask:
    """Check chunks, each with an empty copy of `log`, and put aside what is needed later."""
    actions: ActionsByAgent = {}
    chunks, new_entries = [], []
    with scratch.writer() as put:
        for chunk, key, entry in task:
            if entry:
                checked = restore(entry, chunk.source.name, log.empty_copy(), put)
            else:
                checker = Checker(chunk.source.name, options, log.empty_copy(), actions)
                checker.check(chunk.read())
                checked, rows = checker.checked, checker.rows.pack()
                checked.rows = _put_rows(rows, put)
                checked.package_rows = _put_rows(checker.package_rows.pack(), put)
                if key and (new_entry := entry_of(checked, rows)):
                    new_entries.append(_NewEntry(key, put(new_entry), checked.rows))
            chunks.append((chunk.source, checked))
    progress = sum(work.chunk.progress for work in task)
    sessions = chain.from_iterable(map(dict.values, actions.values()))
    merged = [action for session in sessions for action in session if action.merged_ids]
    spilled = spill(actions, scratch) if actions else {}
    return _CheckedTask(chunks, progress, new_entries, spilled, merged)


def _is_cached(task: list[_Work]) -> bool:
    return all(work.entry for work in task)


def _put_rows(rows: tuple[PackedRows, RowDetails] | None, put: Put) -> StoredRows | None:
    return StoredRows(put(rows[0]), put(rows[1])) if rows else None


def _fast_path_state(options: ScanOptions) -> str:
    if options.keyring:
        return "off, since it checks no signatures"
    return "on" if options.use_fast_path else "off, since the input is small"


@contextmanager
def scanned(
    sources: list[Source],
    options: ScanOptions,
    log: FindingLog,
    jobs: int,
    progress: Progress | None,
    cache: Cache | None = None,
) -> Iterator[Scan]:
    """Scan the sources. Rows and actions can be fetched until the block ends."""
    with Workers(jobs) as workers:
        scan = Scan(sources, log, workers)
        scan.run(options, progress, cache)
        yield scan
