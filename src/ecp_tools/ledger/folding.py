"""Computes again, from their rows, the sessions that have gained or lost a record."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ecp_tools.ledger.database import no_rows, unescaped
from ecp_tools.ledger.summarizing import SessionBuilder, same_id_error
from ecp_tools.ledger.tables import (
    ACTION_COLUMNS,
    HAS_OWN_ROW,
    LATEST_TS,
    RECORDS,
    SAME_SESSION,
    SESSION_COLUMNS,
    SESSION_KEY,
    SESSIONS,
    WITHOUT_ROWS,
    NumberedRows,
    SessionRow,
    Tables,
    in_slices,
)
from ecp_tools.model.actions import SessionKey
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.hashing import summary_id
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import Summary
from ecp_tools.protocol.summary_days import read_summary
from ecp_tools.protocol.summary_json import read_line, write_in_full, write_summary

_LINE_COLUMNS = {
    "agent": "VARCHAR",
    "session_id": "VARCHAR",
    "session_start": "BIGINT",
    "line": "VARCHAR",
}


@dataclass(slots=True)
class SessionChanges:
    """How many sessions an update has changed, in each way."""

    added: int = 0
    extended: int = 0
    rebuilt: int = 0
    pooled: int = 0
    """Those of them whose line had to pool its rarest names."""


class SessionUpdate:
    """Brings the sessions in step with the rows.

    The lines that change gather in the table `changed_lines`, where a removed one is NULL.
    """

    def __init__(self, tables: Tables) -> None:
        self.changes = SessionChanges()
        self._tables, self._database = tables, tables.database
        self._database.create("changed_lines", no_rows(_LINE_COLUMNS))

    @property
    def has_changed_lines(self) -> bool:
        """Say whether any line differs from the ledger's."""
        return self._database.count("FROM changed_lines") > 0

    def fold(self, touched: str, rebuilt: Collection[SessionKey] = ()) -> None:
        """Fold the sessions around a query's records: their `agent`, `session_key` and `ts`."""
        database, tables = self._database, self._tables
        if not self._find_stretches(touched):
            return
        columns = {**SESSIONS.columns, "line": "VARCHAR"}
        days = {
            *database.column(f"SELECT DISTINCT {RECORDS.day} FROM ({touched})"),
            *tables.days_spanned("FROM old_sessions"),
        }
        if not database.load("folded", columns, self._folded(days, rebuilt)):
            return
        tables.replace_sessions("FROM folded", "FROM folded WHERE line IS NOT NULL")
        database.run(f"""
            DELETE FROM changed_lines AS old USING folded AS new
            WHERE (old.agent = new.agent AND old.session_id = new.session_id)
                AND old.session_start = new.session_start;
            INSERT INTO changed_lines SELECT {", ".join(_LINE_COLUMNS)} FROM folded;
        """)
        self._require_distinct_ids()
        database.run("DROP TABLE folded")

    def restore(self) -> None:
        """Write the `outdated` sessions again, in place of the `unknown` lines of ours."""
        unknown = "FROM unknown WHERE NOT is_external"
        self._database.run(
            f"INSERT INTO changed_lines SELECT {', '.join(SESSION_KEY)}, NULL {unknown}"
        )
        self._tables.replace_sessions(
            unknown, "SELECT * REPLACE (NULL::BLOB AS digest, false AS is_archived) FROM outdated"
        )
        self.fold("SELECT agent, session_id AS session_key, session_start AS ts FROM outdated")

    def _find_stretches(self, touched: str) -> int:
        """Find each session id's time to fold again, and the `old_sessions` in it.

        It begins with the session before the first change, which that record may join. It has no
        end but a day's, since one record can move every later cut.
        """
        day_start, day_end = "0", str(LATEST_TS)
        if self._tables.grouping.by == "day":
            day_start = f"ts - ts % {DAY_MS}"
            day_end = f"{day_start} + {DAY_MS - 1}"
        changes = f"""
            SELECT agent, session_key AS session_id, {day_start} AS earliest, {day_end} AS latest,
                min(ts) AS first_change
            FROM ({touched}) GROUP BY ALL
        """
        numbered = f"SELECT row_number() OVER () AS number, * FROM ({changes})"
        if not self._database.create("changes", numbered):
            return 0
        self._database.create(
            "related_sessions",
            f"""
            SELECT number, first_change, s.* FROM {self._tables.sessions()} AS s
            JOIN changes USING (agent, session_id)
            WHERE NOT is_external AND session_start BETWEEN earliest AND latest
            """,
        )
        stretches = self._database.create(
            "stretches",
            """
            SELECT number, agent, session_id, coalesce(before, first_change) AS earliest, latest
            FROM changes LEFT JOIN (
                SELECT number, max(session_start) AS before FROM related_sessions
                WHERE session_start <= first_change GROUP BY number
            ) USING (number)
            """,
        )
        self._database.create(
            "old_sessions",
            """
            SELECT s.* FROM related_sessions AS s JOIN stretches USING (number)
            WHERE session_start >= earliest AND NOT is_archived
            """,
        )
        return stretches

    def _folded(
        self, days: Collection[int], rebuilt: Collection[SessionKey]
    ) -> Iterator[tuple[Any, ...]]:
        """Yield each session that differs with its line, and each that is gone with None."""
        database, tables = self._database, self._tables
        old_sessions = f"SELECT number, {SESSION_COLUMNS} FROM old_sessions"
        old = NumberedRows(database.rows(f"{old_sessions} ORDER BY number, session_start"))
        rows = NumberedRows(
            database.rows(f"""
                SELECT number, {ACTION_COLUMNS}
                FROM {tables.placed_records(days, WITHOUT_ROWS)} AS r
                JOIN stretches AS s ON r.agent = s.agent AND r.session_key = s.session_id
                WHERE {HAS_OWN_ROW} AND NOT is_in_no_line AND ts BETWEEN earliest AND latest
                ORDER BY number, ts, fingerprint
            """)
        )
        external_starts = defaultdict(list)
        for agent, start in database.rows(
            f"SELECT agent, session_start FROM {tables.sessions()} WHERE is_external ORDER BY 2"
        ):
            external_starts[unescaped(agent)].append(start)
        for number, agent, session_id, *_ in database.rows("FROM stretches ORDER BY number"):
            key = SessionKey(unescaped(agent), unescaped(session_id))
            sessions = list(map(SessionRow.of, old.take(number)))
            begun = (read_summary(each.stated_line) for each in sessions if each.stated)
            builder = SessionBuilder(key, tables.grouping, begun, external_starts[key.agent])
            for actions in in_slices(rows.take(number)):
                builder.add(actions)
            yield from self._differences(sessions, builder.finish(), is_rebuilt=key in rebuilt)

    def _differences(
        self, old: Sequence[SessionRow], new: Sequence[Summary], *, is_rebuilt: bool
    ) -> Iterator[tuple[Any, ...]]:
        """Write each summary in place of the first old session that it overlaps, if any does."""
        by_start = {session.session_start: session for session in old}
        unused = 0
        for summary in new:
            index = bisect_left(old, summary.start, unused, key=lambda each: each.session_end)
            replaced = None
            if index < len(old) and old[index].session_start <= summary.end:
                replaced, unused = old[index], index + 1
            blank = SessionRow(*summary.key, summary.start, summary.end, digest=None)
            session = by_start.pop(summary.start, blank)
            if session.digest != (digest := summary.digest.value):
                annotated = replaced.annotated if replaced else None
                line, is_pooled = write_summary(
                    summary, read_line(annotated) if annotated else None
                )
                self.changes.added += replaced is None
                self.changes.extended += replaced is not None and not is_rebuilt
                self.changes.rebuilt += replaced is not None and is_rebuilt
                self.changes.pooled += is_pooled
                session = session._replace(
                    session_end=summary.end, digest=digest, annotated=annotated
                )
                yield *session, line.to_json()
        for session in by_start.values():
            yield *session, None

    def _require_distinct_ids(self) -> None:
        # Only a name that ends in a digit can take over the first digit of another's time.
        sessions = self._tables.sessions()
        clashes = self._database.rows(f"""
            SELECT old.agent, new.agent, old.session_start
            FROM {sessions} AS old JOIN (FROM {sessions} WHERE agent[-1] BETWEEN '0' AND '9') AS new
                ON old.agent || old.session_start = new.agent || new.session_start
            WHERE old.agent <> new.agent LIMIT 1
        """)
        for agent, other_agent, start in clashes:
            raise same_id_error(
                unescaped(agent), unescaped(other_agent), summary_id(unescaped(agent), start)
            )


def settle(tables: Tables, days: Collection[int]) -> None:
    """Drop the oldest days' rows. Their sum becomes their sessions' stated summaries."""
    tables.database.create(
        "settling",
        f"""
        SELECT row_number() OVER () AS number, * FROM {tables.sessions(days)}
        WHERE NOT is_external
        """,
    )
    tables.put_sessions(_settled(tables, days))
    tables.store.drop(RECORDS, days)
    tables.outdated_days.update(days)


def _settled(tables: Tables, days: Collection[int]) -> Iterator[SessionRow]:
    rows = NumberedRows(
        tables.database.rows(f"""
            SELECT number, {ACTION_COLUMNS} FROM {tables.placed_records(days)} AS r
            JOIN settling AS s ON {SAME_SESSION}
            WHERE NOT (is_stated OR is_excluded OR is_in_no_line)
            ORDER BY number, ts, fingerprint
        """)
    )
    sessions = f"SELECT number, {SESSION_COLUMNS} FROM settling ORDER BY number"
    for number, *row in tables.database.rows(sessions):
        session, summary = SessionRow.of(row), None
        for actions in in_slices(rows.take(number)):
            summary = (summary or _so_far(session, tables.grouping)).extended(actions)
        if summary:
            yield session.with_stated(write_in_full(summary), summary)


def _so_far(session: SessionRow, grouping: Grouping) -> Summary:
    if session.stated:
        return read_summary(session.stated_line)
    return Summary(session.key, grouping, session.session_start, session.session_start)
