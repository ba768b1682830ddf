"""Joins a ledger's lines and its memory into one thing that can be updated, asked and saved."""

import heapq
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec

from ecp_tools.checks.scan import Scan
from ecp_tools.ledger import files, queries
from ecp_tools.ledger.database import literal, no_rows, scratch_database, unescaped
from ecp_tools.ledger.folding import SessionUpdate, settle
from ecp_tools.ledger.lines import LineEditor, as_bytes, blocks_of_lines, lines_of, starting_within
from ecp_tools.ledger.reconciling import index_lines, recover_rows
from ecp_tools.ledger.scores import SCORES, StoredScores
from ecp_tools.ledger.sqlite_memory import SqliteMemory, has_sqlite_memory
from ecp_tools.ledger.store import Store, finish_draft, read_parquet
from ecp_tools.ledger.summarizing import RecordFilter, count_failures, place_in_chain
from ecp_tools.ledger.tables import LATEST_TS, RECORDS, SAME_SESSION, SESSIONS, Tables, is_of_agents
from ecp_tools.ledger.traces import TABLES as TRACE_TABLES
from ecp_tools.ledger.update import IncompleteSession, Update, UpdateOptions, UpdateOutcome
from ecp_tools.model.actions import Action, SessionKey
from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.model.not_counted import MemoryState, RecordTally
from ecp_tools.model.text import some_names
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import (
    Histories,
    OwnSummary,
    SessionSummary,
    groupings_of,
    inherited_until,
)
from ecp_tools.reading.files import Blocks, StrPath


class Ledger:
    """Session summaries with their rows, as this run has changed them. Only `save` writes."""

    def __init__(self, store: Store, path: StrPath | None, latest_ts: int) -> None:
        self.store, self.path = store, path
        self.is_new = path is None or not Path(path).exists()
        self.outcome = UpdateOutcome()
        self.memory: MemoryState | None = MemoryState.CURRENT if store.is_current else None
        self.archived_sessions = 0
        """How many have been moved out since the last update."""
        self.lost_sessions = 0
        """How many sessions had gone from the lines without being archived or given again."""
        self.tables = Tables(store, latest_ts)
        self.scores = StoredScores(self.tables)
        self._sessions = SessionUpdate(self.tables)
        self.changes = self._sessions.changes
        self._histories: Histories | None = {} if self.is_new else None
        """The lines before any change. None leaves them in the file, unparsed."""
        self._must_rewrite = False
        self.lost_files = store.lost_paths()
        self._given_up = list(filter(None, store.lost_days(RECORDS).values()))
        """The files with rows that the update does not keep, although no one asked for that."""
        self.set_aside: Path | None = None
        """Where `save` has put those, or the whole memory of a ledger that is gone."""
        grouping = self.tables.notes.grouping
        self.groupings = {grouping} if grouping and store.days(SESSIONS) else set()
        """The options with which its own summaries were made."""

    def group_by(self, grouping: Grouping) -> None:
        """Choose the options for sessions, which must be those of any that it has."""
        self.tables.notes.grouping, self.groupings = grouping, {grouping}

    def count_with(self, options: object) -> None:
        """Say which options decide what is counted, so that input is read again if they change."""
        if self.tables.notes.options != repr(options):
            self.tables.notes.options = repr(options)
            self.store.forget_cache()

    def take_lines(self, histories: Histories, other_ledgers: Iterable[StrPath] = ()) -> None:
        """Make some checked summaries its lines, with the rows of their ledgers' memories."""
        self._histories = {agent: _in_order(each) for agent, each in sorted(histories.items())}
        others, notes = list(other_ledgers), self.tables.notes
        count = sum(map(len, histories.values()))
        if self.store.is_current and not others and count == self.count_sessions():
            self.recover()
            return
        self._must_rewrite = not self.store.is_current
        if self.store.manifest is None:
            ends = {
                agent: min(inherited_until(each), LATEST_TS) for agent, each in histories.items()
            }
            self.tables.set_inherited({agent: ts for agent, ts in ends.items() if ts > 0})
        self.groupings = groupings_of(histories) or self.groupings
        if self.groupings and notes.grouping not in self.groupings:
            notes.grouping = min(self.groupings)
            self._given_up += self.store.files(RECORDS).values()  # they are some other ledger's
            for table in (RECORDS, SESSIONS):
                self.store.drop(table, self.store.days(table))
        if count or self.store.manifest:
            self._reconcile(others)

    def recover(self) -> None:
        """Go on without the files that are lost, if any are."""
        if self.store.lost:
            self._reconcile([])

    def add(self, scan: Scan, options: UpdateOptions, withdrawn: Iterable[str] | None) -> None:
        """Add a scan's records. If it had traces, `withdrawn` has the ids of outdated rows."""
        outcome = self.outcome
        outcome.tally += RecordTally(replaced=scan.replaced)
        if not (scan.spilled or scan.scores) and withdrawn is None:
            return
        record_filter = RecordFilter(self.tables.latest_ts)
        self.tables.load_actions("given", _actions_in(scan, record_filter, options.agents))
        future = set(record_filter.future)
        outcome.tally += RecordTally(future=len(future), future_failures=count_failures(future))
        outcome.conflicts += record_filter.conflicts()
        left_out = chain(future, *record_filter.with_long_names.values())
        outcome.uncounted.update(action.fingerprint for action in left_out)
        if self.lost_sessions:
            starts = self.tables.starts_of("given")
            not_given = f"FROM lost AS s ANTI JOIN ({starts}) AS r ON {SAME_SESSION}"
            self.lost_sessions = self.store.database.count(not_given)
        update = Update(self.tables, options, outcome)
        update.withdraw(withdrawn or ())
        update.withdraw(self.scores.add(scan.scores, options.agents))
        update.choose_new_rows()
        # Of traces that were read before, only the records that have changed are given.
        with_imported = withdrawn is None or options.rebuild
        update.find_lacking(scan.has_fingerprints, with_imported=with_imported)
        update.finish(self._sessions)
        if withdrawn is not None and outcome.uncounted:
            self.store.forget_cache()  # or the traces would be skipped, and go unreported

    def add_rows_of(self, ledger: StrPath, options: UpdateOptions) -> None:
        """Add another ledger's rows."""
        database, wanted = self.store.database, is_of_agents(options.agents)
        other = Store(database, ledger)
        paths = [*other.files(RECORDS).values(), *other.unlisted_files(RECORDS)]
        lost = some_names(list(other.lost)) if other.manifest else ""  # rows set aside have none
        if lost or not paths:
            fault = f"{lost} is missing or damaged" if lost else "it has none"
            raise EcpError(
                f"cannot take rows from {files.memory_path(ledger)}: {fault}. Update its own "
                "ledger once, and try again"
            )
        rows = f"{no_rows(RECORDS.columns)} UNION ALL BY NAME {read_parquet(paths)}"
        database.create("given", f"SELECT *, {RECORDS.day} AS day FROM ({rows}) WHERE {wanted}")
        update = Update(self.tables, options, self.outcome)
        update.choose_new_rows()
        update.finish(self._sessions)
        without_rows = f"FROM {other.rows(SESSIONS)} WHERE stated IS NOT NULL AND {wanted}"
        self.outcome.sessions_without_rows += database.count(without_rows)

    def save(self, settle_ms: int | None) -> Path | None:
        """Store the update, and return the backup that it makes if it drops records.

        With `settle_ms`, the rows of the days that ended so long before the newest one go.
        """
        assert self.path is not None
        drops_records = bool(self.outcome.tally.dropped or self.outcome.tally.may_have_dropped_more)
        backup = files.back_up(self.path) if drops_records and not self.is_new else None
        if self._given_up:
            self.set_aside = self.store.set_aside(self._given_up)
        elif self.is_new and os.path.lexists(leftover := files.memory_path(self.path)):
            self.set_aside = files.memory_path(files.free_backup_name(self.path))
            with explaining_os_errors(f"rename {leftover}"):
                leftover.rename(self.set_aside)
        if settle_ms is not None:
            self._settle(settle_ms)
        queries.update_days(self.tables)
        lines = None
        if self._histories is not None and (self.is_new or self._must_rewrite):
            lines = as_bytes(self._new_lines())
        elif self._sessions.has_changed_lines:
            lines = LineEditor(self.tables).edit_blocks(blocks_of_lines(self.path))
        notes = msgspec.to_builtins(self.tables.notes)
        self.store.commit(lines, notes, drops_records=drops_records)
        self._histories = None
        return backup

    def histories(self) -> dict[str, list[SessionSummary]]:
        """Return each agent's summaries, oldest first."""
        histories = defaultdict(list)
        for agent, line in self._new_lines():
            histories[agent].append(line)
        return dict(histories)

    def sessions_starting(self, agents: Collection[str], days: range) -> list[SessionSummary]:
        """Return some agents' summaries that start on some days, as they are stored."""
        lines = self._old_lines(partial(starting_within, agents=agents, days=days))
        wanted = (line for agent, line in lines if agent in agents)
        return [line for line in wanted if line.session_start // DAY_MS in days]

    def count_sessions(self, where: str = "true") -> int:
        """Count the lines."""
        query = f"SELECT count(*) FROM {self.tables.sessions()} WHERE NOT is_archived AND {where}"
        return int(self.store.database.value(query))

    def locate(self, session: IncompleteSession) -> tuple[int, str]:
        """Return the number of a session's line, and its id."""
        (agent, session_id), start = session.key, session.start
        place = f"({literal(agent)}, {start}, {literal(session_id)})"
        line = self.count_sessions(f"(agent, session_start, session_id) <= {place}")
        return line, self.tables.summary_ids([(session.key, start)])[session.key, start]

    def agents(self) -> list[str]:
        """Return the names of the agents that have a line."""
        query = f"SELECT DISTINCT agent FROM {self.tables.sessions()} WHERE NOT is_archived"
        return sorted(map(unescaped, self.store.database.column(query)))

    def _settle(self, settle_ms: int) -> None:
        days = self.store.days(RECORDS)
        newest = self.store.rows(RECORDS, sorted(days)[-2:])
        last_ts = self.store.database.value(f"SELECT coalesce(max(ts), 0) FROM {newest}")
        first_kept = (last_ts - settle_ms) // DAY_MS
        if old := [day for day in days if day < first_kept]:
            settle(self.tables, old)
        for table in (*TRACE_TABLES, SCORES):
            self.store.drop(table, [day for day in self.store.days(table) if day < first_kept])

    def _old_lines(
        self, choose: Callable[[Blocks], Blocks] = iter
    ) -> Iterator[tuple[str, SessionSummary]]:
        if self._histories is None:
            return lines_of(choose(blocks_of_lines(self.path or "")), self.tables.notes.unnamed)
        return ((agent, line) for agent, history in self._histories.items() for line in history)

    def _new_lines(self) -> Iterator[tuple[str, SessionSummary]]:
        if not self._sessions.has_changed_lines:
            return self._old_lines()
        return LineEditor(self.tables).edit_summaries(self._old_lines())

    def _reconcile(self, other_ledgers: Collection[StrPath]) -> None:
        tables, store, database = self.tables, self.store, self.store.database
        index_lines(tables, self._old_lines())
        tables.notes.days_version = ""
        store.forget_cache()
        unknown = database.count("FROM unknown WHERE NOT is_external")
        self.memory = self._state_of_memory(differences=unknown + database.count("FROM lost"))
        if store.manifest and not (store.lost or other_ledgers) and (store.is_ahead or not unknown):
            self._sessions.restore()  # the memory knows all that the lines do
        else:
            self._follow_lines(other_ledgers)
        self.lost_sessions = database.count("FROM lost")
        self.archived_sessions = database.count("FROM archived WHERE NOT is_archived")

    def _follow_lines(self, other_ledgers: Collection[StrPath]) -> None:
        """Keep only the rows within the lines, which may count the others under another name."""
        tables, store = self.tables, self.store
        stored, offered = store.files(RECORDS), store.unlisted_files(RECORDS)
        for ledger in filter(None, [self.path, *other_ledgers]):
            if has_sqlite_memory(ledger):
                memory = SqliteMemory(ledger, (line for _, line in self._old_lines()))
                memory.move_into(tables)
                if ledger == self.path:
                    self.memory = memory.state
            elif ledger != self.path:
                other = Store(store.database, ledger)
                offered += other.files(RECORDS).values()
                self.lost_files += other.lost_paths()
                self.memory = self.memory if other.is_current else MemoryState.STALE
        placed = tables.placed_records(store.days(RECORDS))
        store.database.create("newer", f"FROM {placed} WHERE ts = stated_end AND NOT is_stated")
        outside = "session_start IS NULL AND NOT (is_archived OR is_excluded OR is_in_no_line)"
        store.database.create("outside", f"FROM {placed} WHERE {outside}")
        self._given_up += filter(None, map(stored.get, tables.days_of("FROM outside")))
        tables.remove_records("FROM outside")
        recover_rows(tables, offered)
        self._sessions.fold("FROM newer")  # rows that share a line's last millisecond

    def _state_of_memory(self, *, differences: int) -> MemoryState | None:
        if self.store.lost:
            return MemoryState.DAMAGED
        if self.store.manifest is None:
            return MemoryState.MISSING if self.groupings else None
        return (
            MemoryState.STALE if differences and not self.store.is_current else MemoryState.CURRENT
        )


@contextmanager
def opened_for_reading(path: StrPath | None, latest_ts: int) -> Iterator[Ledger]:
    """Open a ledger, or an empty one, that will not be saved."""
    with scratch_database() as database:
        store = Store(database, path)
        try:
            yield Ledger(store, path, latest_ts)
        finally:
            store.require_unchanged()


@contextmanager
def opened_for_update(path: StrPath, latest_ts: int) -> Iterator[Ledger]:
    """Lock and open a ledger, which need not exist yet.

    Read the logs within the block too, or a slow run would contradict a quicker, later one.
    """
    with files.locked(path), scratch_database() as database:
        finish_draft(path)
        yield Ledger(Store(database, path, is_new=not Path(path).exists()), path, latest_ts)


def _in_order(history: Sequence[SessionSummary]) -> list[SessionSummary]:
    """Order our summaries by ruling 16. Another tool's keep the order of their links."""
    own = sorted((each for each in history if isinstance(each, OwnSummary)), key=place_in_chain)
    external = (each for each in history if not isinstance(each, OwnSummary))
    return list(heapq.merge(external, own, key=place_in_chain))


def _actions_in(
    scan: Scan, record_filter: RecordFilter, agents: Collection[str]
) -> Iterator[tuple[SessionKey, list[Action]]]:
    for key, actions in scan.sessions():
        if not agents or key.agent in agents:
            yield key, record_filter.admit(key, actions)
