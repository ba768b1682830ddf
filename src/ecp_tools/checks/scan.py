"""Makes the one pass over the input with which every command starts."""

import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, groupby, islice
from typing import TypeAlias

from ecp_tools.checks.batches import Batch, ListedRecord, Receipt
from ecp_tools.checks.options import ScanOptions
from ecp_tools.checks.repeats import RepeatFinder, resolve_repeats
from ecp_tools.checks.spilling import IdentityLoader, SpilledActions
from ecp_tools.checks.summaries import Located, distinct
from ecp_tools.checks.table import StoredRows, Table
from ecp_tools.checks.tasks import CheckedChunk, CheckedTask, check_task, into_tasks
from ecp_tools.checks.workers import Workers
from ecp_tools.model import rules, sizes
from ecp_tools.model.actions import Action, SessionKey
from ecp_tools.model.findings import FindingLog, Place, Problem
from ecp_tools.protocol.actions import FAILURE_FLAGS
from ecp_tools.reading.chunks import GAVE_UP, chunks_of
from ecp_tools.reading.files import Source, total_size

_logger = logging.getLogger(__name__)

Progress: TypeAlias = Callable[[int, int | None], None]
"""Is told the bytes checked so far, and their total unless some come from a pipe."""

_RULES_OF_JUNK = (rules.NOT_ECP, rules.INVALID_JSON, rules.LIMIT_EXCEEDED)
_NOT_ECP = Problem(rules.NOT_ECP, None, "this file holds no action records or session summaries")


class Scan:
    """What the checks on single records and on ids have found, and what they kept for later."""

    def __init__(self, sources: list[Source], log: FindingLog, workers: Workers) -> None:
        self.sources, self.log, self.workers = sources, log, workers
        self.table = Table()
        """The rows of the logs, and after them those of proof packages."""
        self.logs = self.table
        """The rows of the logs alone."""
        self.batches: list[tuple[Batch, Place]] = []
        self.receipts: list[tuple[Receipt, Place]] = []
        self.repeats = array("i")
        """Pairs of a row and the first row with its id."""
        self.summaries: list[Located] = []
        self.unusable_summaries = 0
        self.spilled: dict[int, list[SpilledActions]] = defaultdict(list)
        """The actions of each partition."""
        self.identities: dict[int, list[IdentityLoader]] = defaultdict(list)
        """Their ids and fingerprints, in step with `spilled`, if the options ask for them."""
        self.newest_times: dict[SessionKey, int] = {}
        """The time of each session id's newest action that is not in the future."""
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
        self._finder = RepeatFinder()
        self._packages: list[tuple[str, int, StoredRows]] = []
        self._listed: dict[ListedRecord, ListedRecord] = {}

    @property
    def records(self) -> int:
        """Count the action records that were read, each id once."""
        return len(self.table) - len(self.repeats) // 2

    @property
    def repeats_in_logs(self) -> "array[int]":
        """Return those of `repeats` whose rows are both in the logs."""
        if self.logs is self.table:
            return self.repeats
        pairs = zip(self.repeats[::2], self.repeats[1::2], strict=True)
        return array("i", chain.from_iterable(pair for pair in pairs if pair[0] < len(self.logs)))

    def leave_out(self, fingerprints: set[bytes]) -> None:
        """Drop some records after all, and count them among those that were left out."""
        failed = {
            action.fingerprint
            for _, action in self.actions_with(fingerprints)
            if not FAILURE_FLAGS.isdisjoint(action.flags)
        }
        self.dropped |= fingerprints
        self.left_out += len(fingerprints)
        self.left_out_failures += len(failed)

    def actions_with(self, fingerprints: Collection[bytes]) -> Iterator[tuple[str, Action]]:
        """Yield each collected action that has one of these fingerprints, after its agent."""
        for spilled in chain.from_iterable(self.spilled.values()) if fingerprints else ():
            for agent, by_session in spilled.load().items():
                for action in chain.from_iterable(by_session.values()):
                    if action.fingerprint in fingerprints:
                        yield agent, action

    def run(self, options: ScanOptions, progress: Progress | None) -> None:
        """Read and check everything."""
        # Whoever ignores junk wants the records after it, and would not be told of their loss.
        accepts_junk = any(map(self.log.is_ignored, _RULES_OF_JUNK))
        cut = partial(chunks_of, most_junk_lines=math.inf) if accepts_junk else chunks_of
        tasks = into_tasks(chain.from_iterable(map(cut, self.sources)))
        first = list(islice(tasks, sizes.TASKS_WITHOUT_WORKERS + 1))
        if len(first) > sizes.TASKS_WITHOUT_WORKERS:
            self.workers.scale_up()
            options = options._replace(use_fast_path=True)
        _logger.info("the fast path is %s", _fast_path_state(options))
        work = partial(check_task, options, self.log.empty_copy(), self.workers.scratch)
        chunks = self._chunks(self.workers.map(work, chain(first, tasks)), progress)
        for source, its_chunks in groupby(chunks, key=lambda chunk: chunk.source):
            self._take_file(source.name, its_chunks)
        self._add_packages()
        self._resolve_repeats()
        self.summaries, disputed = distinct(self.summaries, self.log)
        if options.collect_actions and disputed:
            self.summaries = [each for each in self.summaries if each.summary.id not in disputed]
            self.left_out += 2 * len(disputed)
            self.left_out_among_summaries += len(disputed)

    def _chunks(
        self, results: Iterable[CheckedTask], progress: Progress | None
    ) -> Iterator[CheckedChunk]:
        done, total = 0, total_size(self.sources)
        for result in results:
            for partition, actions in result.spilled.items():
                self.spilled[partition].append(actions)
            for partition, identities in result.identities.items():
                self.identities[partition].append(identities)
            for key, ts in result.newest_times.items():
                self.newest_times[key] = max(ts, self.newest_times.get(key, 0))
            yield from result.chunks
            done += sum(chunk.progress for chunk in result.chunks)
            if progress:
                progress(done, total)

    def _take_file(self, path: str, chunks: Iterable[CheckedChunk]) -> None:
        log = self.log.empty_copy()
        offset = not_ecp = left_out = fast_records = 0
        rows_before = len(self.table)
        recognised, was_given_up, summaries_before = False, False, len(self.summaries)
        for chunk in chunks:
            log.merge(chunk.log, offset)
            if chunk.rows:
                self._finder.note(self.table.add(path, offset, chunk.rows))
            self._take_evidence(path, offset, chunk)
            self.summaries += [
                Located(summary, Place(path, offset + line, summary.id))
                for line, summary in chunk.summaries
            ]
            self.unusable_summaries += chunk.unusable_summaries
            self.left_out_failures += chunk.left_out_failures
            self.partly_counted |= chunk.partly_counted
            for agent, line in sorted(chunk.agents.items(), key=lambda item: item[1]):
                self.agents.setdefault(agent, Place(path, offset + line))
            offset += chunk.lines
            not_ecp += chunk.not_ecp
            left_out += chunk.left_out
            recognised |= chunk.recognised
            was_given_up |= chunk.was_given_up
            fast_records += chunk.fast_records
        summaries = len(self.summaries) - summaries_before
        _logger.info(
            "read %s: records %d (on the fast path %d), summaries %d, left out %d",
            *(path, len(self.table) - rows_before, fast_records, summaries, left_out),
        )
        if not_ecp and not recognised:
            self.log.add(GAVE_UP if was_given_up else _NOT_ECP, Place(path, 1))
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

    def _add_packages(self) -> None:
        """Add their rows last, so that a record's copy in the logs keeps its place in a chain."""
        if self._packages:
            self.logs = self.table.copy()
        for package in self._packages:
            self._finder.note(self.table.add(*package))

    def _resolve_repeats(self) -> None:
        repeats = resolve_repeats(self._finder.repeats(self.table), self.log)
        self.repeats = repeats.rows
        self.dropped, self.replaced = set(repeats.replaced), len(repeats.replaced)
        self.leave_out(repeats.disputed)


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
) -> Iterator[Scan]:
    """Scan the sources. Rows and actions can be fetched until the block ends."""
    with Workers(jobs) as workers:
        scan = Scan(sources, log, workers)
        scan.run(options, progress)
        yield scan
