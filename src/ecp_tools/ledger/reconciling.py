"""Brings the memory in step with a ledger that it was not written for, or with lost day files.

A line that the memory does not know becomes a session without rows, and gets its rows back when
the records at hand reproduce it.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import duckdb

from ecp_tools.ledger.comparison import SummaryCheck
from ecp_tools.ledger.database import no_rows, unescaped
from ecp_tools.ledger.store import read_parquet
from ecp_tools.ledger.summarizing import place_in_chain
from ecp_tools.ledger.tables import (
    ACTION_COLUMNS,
    LATEST_TS,
    RECORDS,
    SAME_SESSION,
    SESSION_COLUMNS,
    SESSION_KEY,
    SESSIONS,
    Archive,
    NumberedRows,
    SessionRow,
    Tables,
    read_action,
)
from ecp_tools.model import sizes
from ecp_tools.model.actions import Action, SessionKey
from ecp_tools.model.times import DAY_MS, MILLISECOND
from ecp_tools.protocol.hashing import summary_id
from ecp_tools.protocol.summaries import OwnSummary, SessionSummary
from ecp_tools.protocol.summary_json import has_added_fields, read_document

RECENT_MS = timedelta(days=14) // MILLISECOND

_SAME_KEY = "(a.agent = b.agent AND a.session_id = b.session_id)"


class CheckedSession(NamedTuple):
    """A session without rows, held against the records in its span."""

    session: SessionRow
    check: SummaryCheck
    given: list[bytes]
    """The fingerprints of those that this run was given."""
    has_first_record: bool
    """Whether the given ones begin where the session does."""

    @property
    def is_reproduced(self) -> bool:
        """Say whether the records are exactly those that the summary was made of."""
        return not (self.check.is_imported_anew or self.check.difference())


def index_lines(tables: Tables, lines: Iterable[tuple[str, SessionSummary]]) -> None:
    """Make the sessions those of a ledger's lines, and leave what differs in three tables.

    `unknown` has the lines that the memory does not know, and `outdated` the memory's sessions
    that no line states. `lost` has those of them that no line even overlaps. Any that precede
    their agent's first line were archived instead.
    """
    database, first_lines = tables.database, dict[str, SessionSummary]()
    tables.notes.unnamed = {}

    def sessions() -> Iterator[SessionRow]:
        for agent, line in lines:
            first_lines.setdefault(agent, line)
            if line.agent is None:
                tables.notes.unnamed[line.id] = agent
            yield _session_of(agent, line)

    database.load("lines", SESSIONS.columns, sessions())
    lost_days = ", ".join(map(str, tables.store.lost_days(RECORDS)))
    database.create(
        "known",
        f"""
        SELECT * EXCLUDE (day) REPLACE (
            if([day FOR day IN [{lost_days}]::BIGINT[]
                IF day BETWEEN session_start // {DAY_MS} AND session_end // {DAY_MS}] = [],
                digest, NULL) AS digest
        ) FROM {tables.sessions()}
        """,
    )
    database.create(
        "gone",
        f"""
        FROM known AS a ANTI JOIN lines AS b ON {_SAME_KEY}
            AND a.session_start <= b.session_end AND a.session_end >= b.session_start
        """,
    )
    _find_archived(tables, first_lines)
    same = f"{_SAME_KEY} AND a.session_start = b.session_start AND a.digest = b.digest"
    not_archived = f"ANTI JOIN archived USING ({', '.join(SESSION_KEY)})"
    database.create("unknown", f"FROM lines AS a ANTI JOIN known AS b ON {same}")
    own = f"FROM known {not_archived} WHERE NOT is_external"
    database.create("outdated", f"FROM ({own}) AS a ANTI JOIN lines AS b ON {same}")
    database.create(
        "lost", f"SELECT {', '.join(SESSION_KEY)} FROM gone {not_archived} WHERE NOT is_external"
    )
    tables.store.drop(SESSIONS, tables.store.days(SESSIONS))
    for query in (
        "FROM unknown",
        f"""SELECT b.* REPLACE (false AS is_archived, a.annotated AS annotated)
            FROM lines AS a JOIN known AS b ON {same}""",
        "SELECT * REPLACE (true AS is_archived) FROM archived",
    ):
        tables.store.insert(SESSIONS, query)


def _session_of(agent: str, line: SessionSummary) -> SessionRow:
    start, end = min(line.session_start, LATEST_TS), min(line.session_end, LATEST_TS)
    if not isinstance(line, OwnSummary):
        return SessionRow(agent, line.id, start, end, None, is_external=True).with_stated(
            line, None
        )
    summary = read_document(document := line.to_dict())
    annotated = line.to_json() if has_added_fields(document) else None
    session = SessionRow(
        agent, line.session_id, start, end, summary.digest.value, annotated=annotated
    )
    return session.with_stated(line, summary)


def _find_archived(tables: Tables, first_lines: Mapping[str, SessionSummary]) -> None:
    """Note where each agent's archive ends, and gather the sessions in it as `archived`."""
    archives = {}
    for agent, line in first_lines.items():
        if line.prev_session:
            start, session_id = place_in_chain(line)
            is_tied = isinstance(line, OwnSummary) and line.id != summary_id(agent, start)
            archives[agent] = Archive(line.prev_session, min(start, LATEST_TS), session_id, is_tied)
    tables.set_archives(archives)
    # An agent that is gone was archived if it ended before the others' lines do, or long ago.
    first_end = min((line.session_end for line in first_lines.values()), default=0)
    long_ago = f"greatest({first_end}, (SELECT max(session_end) FROM known) - {RECENT_MS})"
    if tables.store.is_ahead:
        long_ago = "0"  # an older copy of the ledger lacks the agents that came later
    tables.database.create(
        "archived",
        f"""
        SELECT gone.* FROM gone LEFT JOIN archives USING (agent)
        QUALIFY if(
            agent IN (SELECT agent FROM lines),
            next_start IS NOT NULL AND (session_start, session_id) < (next_start, next_session_id),
            bool_and(is_archived) OVER (PARTITION BY agent)
                OR max(session_end) OVER (PARTITION BY agent) < {long_ago}
        )
        """,
    )
    # Where the last archived session is known, the time after it is open to late records.
    newest = "SELECT agent, max((session_start, session_id)) FROM archived WHERE NOT is_external"
    last_sessions = [
        (SessionKey(unescaped(agent), unescaped(session_id)), start)
        for agent, (start, session_id) in tables.database.rows(f"{newest} GROUP BY agent")
    ]
    for (key, start), own_id in tables.summary_ids(last_sessions).items():
        if key.agent not in archives or archives[key.agent].last_id == own_id:
            archives[key.agent] = Archive(own_id, start, f"{key.session_id}\0", is_tied=True)
    tables.set_archives(archives)


def recover_rows(tables: Tables, files: Iterable[Path]) -> None:
    """Give rows to each of the `unknown` lines that the stored rows and some files' reproduce."""
    database = tables.database
    database.create("offered", no_rows(RECORDS.columns))
    for path in files:
        try:
            database.run(f"INSERT INTO offered BY NAME {read_parquet([path])}")
        except duckdb.Error:
            continue  # the run names it as lost, and its sessions keep their totals
    days = [*tables.days_of(offered := f"SELECT *, {RECORDS.day} AS day FROM offered")]
    database.create(
        "within",
        f"""
        FROM {tables.placed(f"({offered})", days)} WHERE is_stated AND NOT is_excluded
        QUALIFY row_number() OVER (PARTITION BY fingerprint) = 1
        """,
    )
    unknown = "SELECT * FROM unknown WHERE NOT is_external"
    checked = check_stated(tables, unknown, "FROM within", {})
    tables.put_sessions(each.session.with_rows() for each in checked if each.is_reproduced)
    tables.add_records(f"""
        FROM {tables.placed(f"(SELECT {', '.join(RECORDS.columns)}, day FROM within)", days)}
        WHERE NOT is_stated
            AND fingerprint NOT IN (SELECT fingerprint FROM {tables.store.rows(RECORDS, days)})
    """)


def check_stated(
    tables: Tables, sessions: str, given: str, oldest_given: Mapping[str, int]
) -> Iterator[CheckedSession]:
    """Hold a query's sessions against their stored rows and a query's placed ones, if any."""
    database = tables.database
    database.create("checking", f"SELECT row_number() OVER () AS number, * FROM ({sessions})")
    stored = tables.placed_records(tables.days_spanned("FROM checking"), "stated IS NOT NULL")
    columns = f"agent, session_key, session_start, {ACTION_COLUMNS}"
    rows = NumberedRows(
        database.rows(f"""
            SELECT number, is_given, {ACTION_COLUMNS} FROM (
                SELECT true AS is_given, {columns} FROM ({given})
                UNION ALL
                SELECT false, {columns} FROM {stored} WHERE is_stated AND NOT is_excluded
                    AND fingerprint NOT IN (SELECT fingerprint FROM ({given}))
            ) AS r
            JOIN checking AS s ON {SAME_SESSION}
            ORDER BY number, ts, fingerprint
        """)
    )
    numbered = f"SELECT number, {SESSION_COLUMNS} FROM checking ORDER BY number"
    for number, *row in database.rows(numbered):
        session, its_rows = SessionRow.of(row), rows.take(number)
        if first := next(its_rows, None):
            oldest = oldest_given.get(session.agent, LATEST_TS)
            checked = _check(session, chain([first], its_rows), oldest)
            yield from [checked] if checked.check.has_found_any else ()


def _check(session: SessionRow, rows: Iterable[tuple[object, ...]], oldest: int) -> CheckedSession:
    check = SummaryCheck(session.stated_line)
    assert check.stated
    start, end = check.stated.start, check.stated.end
    given: list[Action] = []
    for part in _whole_milliseconds(rows):
        actions = [read_action(row[1:]) for row in part]
        given_here = {
            action.fingerprint for action, row in zip(actions, part, strict=True) if row[0]
        }
        covered = check.take(actions, reach_before_end=oldest < end)
        given += [action for action in covered if action.fingerprint in given_here]
    at_start = sum(action.ts == start for action in given)
    has_first_record = at_start >= check.stated.records_at_start or (
        at_start > 0 and oldest < start
    )
    return CheckedSession(session, check, [each.fingerprint for each in given], has_first_record)


def _whole_milliseconds(rows: Iterable[tuple[object, ...]]) -> Iterator[list[tuple[object, ...]]]:
    part: list[tuple[object, ...]] = []
    for _, tied in groupby(rows, itemgetter(1)):
        part += tied
        if len(part) >= sizes.ACTIONS_PER_SLICE:
            yield part
            part = []
    yield part
