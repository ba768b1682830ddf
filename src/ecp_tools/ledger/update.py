"""Adds a run's records to the rows, so that each counts once, and says what it could not add.

A given record is a copy of a row, a new row, another version of a row, or a conflict. Only where
a session has no rows can it stay unchecked.
"""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from ecp_tools.ledger.comparison import Excess, ExternalSummaries
from ecp_tools.ledger.database import literal, no_rows, unescaped
from ecp_tools.ledger.folding import SessionUpdate
from ecp_tools.ledger.reconciling import CheckedSession, check_stated
from ecp_tools.ledger.tables import (
    ACTION_COLUMNS,
    ALL_IDS,
    IS_IMPORTED,
    RECORDS,
    SAME_SESSION,
    SessionRow,
    Tables,
    in_slices,
    is_of_agents,
)
from ecp_tools.ledger.versions import decide, find_rivals
from ecp_tools.model.actions import SCORE, SessionKey
from ecp_tools.model.not_counted import Conflict, RecordTally

_logger = logging.getLogger(__name__)
_IS_BESIDE_RUNS = "(coalesce(run_id, trace_id, response_model, tokens_cached::VARCHAR) IS NOT NULL)"


class UpdateOptions(NamedTuple):
    """How one run adds records."""

    agents: Collection[str] = ()
    """Those whose records are added. All are, if none is named."""
    rebuild: bool = False


class IncompleteSession(NamedTuple):
    """A session whose first record was given without all of its others."""

    key: SessionKey
    start: int
    absent: int
    records: int


@dataclass(slots=True)
class UpdateOutcome:
    """What became of the records that were not simply added."""

    tally: RecordTally = field(default_factory=RecordTally)
    conflicts: list[Conflict] = field(default_factory=list)
    lacking: list[IncompleteSession] = field(default_factory=list)
    sessions_without_rows: int = 0
    """Those of another ledger whose rows were given, which could therefore not be added."""
    uncounted: set[bytes] = field(default_factory=set)
    """The fingerprints of the given records that the next run must report again."""


class Update:
    """One pass over the table `given`, which has the columns of `RECORDS`."""

    def __init__(self, tables: Tables, options: UpdateOptions, outcome: UpdateOutcome) -> None:
        self._tables, self._database = tables, tables.database
        self._options, self._outcome = options, outcome
        self._days: list[int] = []
        self._rebuilt: set[SessionKey] = set()
        columns = {"agent": "VARCHAR", "session_key": "VARCHAR", "ts": "BIGINT"}
        self._database.create("touched", no_rows(columns))

    def withdraw(self, ids: Iterable[str]) -> None:
        """Take out the rows with some ids, unless they are given again as they are."""
        if self._database.load("withdrawn", {"id": "VARCHAR"}, zip(ids)):
            self._remove(f"""
                FROM {self._tables.placed_records(self._tables.days_with("FROM withdrawn"))}
                WHERE record_id IN (FROM withdrawn) AND NOT (is_stated OR is_archived)
                    AND fingerprint NOT IN (SELECT fingerprint FROM given)
                    AND {is_of_agents(self._options.agents)}
            """)
            given_again = "FROM removed WHERE record_id IN (SELECT record_id FROM given)"
            self._outcome.tally += RecordTally(replaced=self._database.count(given_again))

    def choose_new_rows(self) -> None:
        """Leave in the table `new` the given records that become rows."""
        self._days = self._tables.days_of("FROM given")
        stored = self._tables.store.rows(RECORDS, self._days)
        # A copy that names more merged ids is a fuller version of its row.
        new = self._database.create(
            "new",
            f"""
            SELECT given.*, false AS is_in_a_line FROM given
            LEFT JOIN (SELECT fingerprint, len({ALL_IDS}) AS ids FROM {stored}) USING (fingerprint)
            WHERE coalesce(ids, 0) < len({ALL_IDS})
            """,
        )
        if self._tables.notes.inherited_until:
            new -= self._keep_inherited_rows(stored)
        _logger.info("%d of the given records have no row yet", new)
        has_rivals = find_rivals(self._tables) > 0
        if self._database.count(f"FROM {self._tables.sessions()} WHERE stated IS NOT NULL LIMIT 1"):
            self._refuse_renamed()
            self._refuse_imported_anew()
            self._check_sessions_without_rows()
            self._count_possible_repeats()
            self._refuse_external()
        self._refuse_archived()
        if has_rivals:
            self._choose_versions()

    def find_lacking(
        self, in_input: Callable[[set[bytes]], set[bytes]], *, with_imported: bool
    ) -> None:
        """Find the sessions whose first record was given without all of the others.

        A rebuild drops those others. `in_input` picks the fingerprints that the scan has skipped.
        """
        if not self._find_absent(with_imported=with_imported):
            return
        absent = set(self._database.column("SELECT fingerprint FROM absent"))
        self._delete_from("absent", in_input(absent))
        # A session that lacks part of its first millisecond was merely cut by a rotation.
        lacking = """
            FROM absent
            QUALIFY min(ts) OVER (PARTITION BY agent, session_key, session_start) > session_start
        """
        sessions = [
            IncompleteSession(SessionKey(unescaped(agent), unescaped(session_id)), *counts)
            for agent, session_id, *counts in self._database.rows(f"""
                SELECT agent, session_key, session_start, count(*), max(records) FROM ({lacking})
                GROUP BY ALL
            """)
        ]
        if self._options.rebuild:
            self._rebuilt.update(session.key for session in sessions)
            self._outcome.tally += RecordTally(dropped=self._remove(lacking))
        elif sessions:
            self._outcome.lacking += sessions
            starts = f"SELECT session_start FROM ({lacking})"
            first_records = f"SELECT fingerprint FROM given WHERE ts IN ({starts})"
            self._outcome.uncounted.update(self._database.column(first_records))

    def finish(self, sessions: SessionUpdate) -> None:
        """Store the new rows, and fold the sessions that have changed."""
        self._tables.add_records("FROM new")
        self._touch("FROM given" if self._options.rebuild else "FROM new WHERE NOT is_in_a_line")
        self._database.run("DROP TABLE given; DROP TABLE new")
        sessions.fold("FROM touched", self._rebuilt)

    def _keep_inherited_rows(self, stored: str) -> int:
        """Take a call for a copy if only a later release's import makes it differ from its row."""
        copies = f"""
            DELETE FROM new USING (
                SELECT record_id, agent, revision FROM {stored} AS own
                WHERE {IS_IMPORTED} AND {self._tables.is_inherited("own")}
                    AND NOT {_IS_BESIDE_RUNS}
            ) AS old
            WHERE new.record_id = old.record_id AND new.agent = old.agent
                AND new.revision <= old.revision
        """
        return 0 if self._options.rebuild else int(self._database.value(copies))

    def _touch(self, rows: str) -> None:
        key = self._tables.session_key
        self._database.run(f"INSERT INTO touched SELECT agent, {key}, ts FROM ({rows})")

    def _remove(self, rows: str) -> int:
        """Take stored rows out, and count them."""
        count = self._database.create("removed", rows)
        self._tables.remove_records("FROM removed")
        self._touch("FROM removed")
        return count

    def _delete_from(self, table: str, fingerprints: Iterable[bytes]) -> None:
        if self._database.load("chosen", {"fingerprint": "BLOB"}, zip(fingerprints)):
            self._database.run(f"DELETE FROM {table} WHERE fingerprint IN (FROM chosen)")

    def _check_sessions_without_rows(self) -> None:
        """Hold the given records against each stated summary in whose span they lie."""
        tables, database = self._tables, self._database
        within = database.create(
            "within",
            f"""
            FROM {tables.placed("given", self._days, "stated IS NOT NULL")}
            WHERE ts <= stated_end AND NOT (is_archived OR is_excluded OR is_in_no_line)
                AND fingerprint NOT IN (SELECT given FROM rivals)
                AND (is_stated OR fingerprint IN (SELECT fingerprint FROM new))
            """,
        )
        if not within:
            return
        sessions = (
            f"FROM {tables.sessions(self._days)} AS s SEMI JOIN within AS r ON {SAME_SESSION}"
        )
        oldest = database.rows("SELECT agent, min(ts) FROM given GROUP BY agent")
        oldest_given = {unescaped(agent): ts for agent, ts in oldest}
        with_rows, contradicting, unproven = [], [], []
        for checked in check_stated(tables, sessions, "FROM within", oldest_given):
            if checked.is_reproduced or self._rebuilds(checked):
                with_rows.append(checked.session.with_rows())
            elif self._is_contradicted(checked):
                contradicting += checked.given
            else:
                unproven += checked.given
        tables.put_sessions(with_rows)
        stated = "SELECT fingerprint FROM within WHERE is_stated"
        database.run(f"UPDATE new SET is_in_a_line = true WHERE fingerprint IN ({stated})")
        # Unproven records become rows that do not count, so that their ids are known from now on.
        would_count = set(database.column("SELECT fingerprint FROM within WHERE NOT is_stated"))
        self._delete_from("new", [*contradicting, *would_count.intersection(unproven)])

    def _rebuilds(self, checked: CheckedSession) -> bool:
        """Say whether a rebuild gives up a stated summary, and count what that drops."""
        if not (self._options.rebuild and checked.has_first_record):
            return False
        self._rebuilt.add(checked.session.key)
        missing = checked.check.records_missing
        self._outcome.tally += RecordTally(dropped=missing, may_have_dropped_more=True)
        return True

    def _is_contradicted(self, checked: CheckedSession) -> bool:
        """Report records that do not reproduce their summary, and say whether they rule it out."""
        session, check, outcome = checked.session, checked.check, self._outcome
        if check.is_imported_anew and check.records_found == check.line.record_count:
            return False
        # A later release may find calls and failures in the same traces that the earlier missed.
        excess = Excess() if check.is_imported_anew else check.excess()
        place = session.key, session.session_start
        excess = excess._replace(records=min(excess.records, len(checked.given)))
        outcome.uncounted.update(checked.given)
        outcome.tally += RecordTally(unchecked=len(checked.given) - excess.records)
        is_lacking = checked.has_first_record and check.records_missing > 0
        reason = excess.describe() if excess.records else None
        if is_lacking and not reason and check.is_from_scanner:
            # Its sessions lie in one store, so the missing turn was rewritten and now counts twice.
            reason = check.difference()
        if reason:
            own_id, can_rebuild = self._tables.summary_ids([place])[place], checked.has_first_record
            outcome.conflicts.append(Conflict(own_id, session.agent, reason, can_rebuild, *excess))
        elif is_lacking and not check.is_imported:
            outcome.lacking.append(
                IncompleteSession(*place, check.records_missing, check.line.record_count)
            )
        return reason is not None

    def _count_possible_repeats(self) -> None:
        """Count the scanner's turns that follow a turn without a row, which each may rewrite."""
        turns = f"""
            SELECT agent, {self._tables.session_key} AS session_id, min(ts) AS ts FROM new
            WHERE revision IS NOT NULL AND kind IS NULL AND NOT ({IS_IMPORTED} OR is_in_a_line)
                AND fingerprint NOT IN (SELECT given FROM rivals)
            GROUP BY ALL
        """
        if self._database.create("turns", turns):
            repeats = self._database.count(f"""
                SELECT agent, session_id FROM {self._tables.sessions()}
                JOIN turns USING (agent, session_id) GROUP BY agent, session_id, ts
                HAVING max(session_end) = max(stated_end) AND max(session_end) < ts
            """)
            self._outcome.tally += RecordTally(possible_repeats=repeats)

    def _refuse_renamed(self) -> None:
        """Leave out imported records that a session without rows counts under another agent.

        Their ids are unknown, but one of them has the very millisecond of its start or its end. A
        trace that was cut may have lacked its session id, as well as its agent's name.
        """
        imported = f"""(
            SELECT fingerprint, ts, unnest([{self._tables.session_key}, '']) AS session_key FROM new
            WHERE {IS_IMPORTED} AND kind IS NULL AND fingerprint NOT IN (SELECT given FROM rivals)
        )"""
        renamed = self._database.column(f"""
            SELECT DISTINCT fingerprint FROM {imported} AS r JOIN (
                SELECT DISTINCT s.* FROM (
                    SELECT agent, session_id, session_start, stated_end,
                        unnest([session_start, stated_end]) AS ts
                    FROM {self._tables.sessions(self._days)} WHERE stated_end IS NOT NULL
                ) AS s
                JOIN {imported} AS r ON r.ts = s.ts AND r.session_key = s.session_id
                ANTI JOIN given ON given.agent = s.agent AND given.ts = s.ts
            ) AS s ON r.session_key = s.session_id AND r.ts BETWEEN s.session_start AND s.stated_end
        """)
        self._leave_unchecked(renamed)

    def _refuse_imported_anew(self) -> None:
        """Leave out the calls that a later release finds between inherited sessions without rows.

        Those may count them under another session id, and may be sealed.
        """
        tables = self._tables
        if self._options.rebuild or not tables.notes.inherited_until:
            return
        self._leave_unchecked(
            self._database.column(f"""
                SELECT fingerprint FROM {tables.placed("new", self._days)} AS own JOIN (
                    SELECT agent, max(stated_end) AS last_stated FROM {tables.sessions()}
                    WHERE NOT is_external GROUP BY agent
                ) USING (agent)
                WHERE kind IS NULL AND {_IS_BESIDE_RUNS} AND {tables.is_inherited("own")}
                    AND ts <= last_stated AND NOT (is_archived OR is_excluded)
                    AND session_start IS NULL AND fingerprint NOT IN (SELECT given FROM rivals)
            """)
        )

    def _leave_unchecked(self, fingerprints: Collection[bytes]) -> None:
        self._outcome.tally += RecordTally(unchecked=len(fingerprints))
        self._outcome.uncounted.update(fingerprints)
        self._delete_from("new", fingerprints)
        self._delete_from("given", fingerprints)

    def _refuse_archived(self) -> None:
        if self._tables.notes.archives:
            archived = self._database.column(f"""
                SELECT fingerprint FROM {self._tables.placed("new", self._days)}
                WHERE is_archived AND NOT is_excluded
            """)
            self._outcome.tally += RecordTally(archived=len(archived))
            self._outcome.uncounted.update(archived)
            self._delete_from("new", archived)

    def _refuse_external(self) -> None:
        """Leave out the records that another tool's summary is taken to have counted."""
        sessions = self._database.rows(f"""
            FROM {self._tables.sessions(self._days)} WHERE is_external AND NOT is_archived
                AND agent IN (SELECT agent FROM new)
            ORDER BY agent
        """)
        refused: list[bytes] = []
        for agent, its_sessions in groupby(map(SessionRow.of, sessions), lambda each: each.agent):
            external = ExternalSummaries(agent, [each.stated_line for each in its_sessions])
            rows = self._database.rows(f"""
                SELECT {ACTION_COLUMNS} FROM new WHERE agent = {literal(agent)} AND NOT is_in_a_line
                ORDER BY ts
            """)
            within = [
                action.fingerprint
                for actions in in_slices(rows)
                for action in external.take(self._tables.grouping.counted(actions))
            ]
            self._outcome.conflicts += (conflicts := list(external.conflicts()))
            # Equal counts do not show that these are the records which it counted.
            held_back = sum(conflict.held_back for conflict in conflicts)
            self._outcome.tally += RecordTally(unchecked=len(within) - held_back)
            refused += within
        self._outcome.uncounted.update(refused)
        self._delete_from("new", refused)

    def _choose_versions(self) -> None:
        tables, outcome = self._tables, self._outcome
        decisions = decide(tables, rebuild=self._options.rebuild)
        outcome.tally += decisions.tally
        outcome.conflicts += decisions.conflicts
        outcome.uncounted |= decisions.uncounted
        self._rebuilt |= decisions.rebuilt
        self._delete_from("new", decisions.refused)
        if self._database.load("chosen", {"fingerprint": "BLOB"}, zip(decisions.replaced)):
            stored = tables.store.rows(RECORDS, tables.days_of("FROM rivals"))
            self._remove(f"FROM {stored} WHERE fingerprint IN (FROM chosen)")
        if decisions.depends_on_order:
            tables.store.forget_cache()

    def _find_absent(self, *, with_imported: bool) -> int:
        """Gather in `absent` the rows not given, of sessions that start with a given record."""
        tables, starts = self._tables, self._tables.starts_of("given")
        begun = f"""
            FROM {tables.sessions(self._days)} AS s SEMI JOIN ({starts}) AS r ON {SAME_SESSION}
            WHERE stated IS NULL AND NOT is_archived
        """
        if not self._database.create("begun", begun):
            return 0
        return self._database.create(
            "absent",
            f"""
            FROM (
                SELECT r.*,
                    count(*) OVER (PARTITION BY agent, session_key, session_start) AS records
                FROM {tables.placed_records(tables.days_spanned("FROM begun"))} AS r
                SEMI JOIN begun AS s ON {SAME_SESSION}
                WHERE NOT (is_excluded OR is_in_no_line) AND kind IS DISTINCT FROM '{SCORE}'
            )
            WHERE record_id NOT IN (SELECT unnest({ALL_IDS}) FROM given)
                AND ({with_imported} OR NOT {IS_IMPORTED})
            """,
        )
