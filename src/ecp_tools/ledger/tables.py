"""Defines the tables of a ledger's memory, and says of each row which session it lies in.

A session is normally the sum of its rows. One without rows, such as another tool's or one whose
day files are gone, is known by its *stated* summary instead. Rows in that summary's span do not
count again, and later rows may extend it.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple, Self

import msgspec

from ecp_tools.ledger.database import literal, unescaped
from ecp_tools.ledger.store import Store, StoredTable, is_on_days
from ecp_tools.model import sizes
from ecp_tools.model.actions import Action, SessionKey
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import LARGEST_AMOUNT
from ecp_tools.protocol.hashing import summary_id
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import SessionSummary, Summary
from ecp_tools.protocol.summary_json import read_line

LAST_DAY = 2_932_896  # 31 December 9999, the last that can name a file
LATEST_TS = 2**62

RECORDS = StoredTable(
    "records",
    {
        "agent": "VARCHAR",
        "session_id": "VARCHAR",
        "ts": "BIGINT",
        "fingerprint": "BLOB",
        "record_id": "VARCHAR",
        "is_model_call": "BOOLEAN",
        "is_tool_call": "BOOLEAN",
        "model": "VARCHAR",
        "tool": "VARCHAR",
        "version": "VARCHAR",
        "flags": "VARCHAR[]",
        "latency_ms": "DOUBLE",
        "tokens_in": "BIGINT",
        "tokens_out": "BIGINT",
        "cost_usd": "DOUBLE",
        "confidence": "DOUBLE",
        "revision": "DOUBLE[]",
        "merged_ids": "VARCHAR[]",
        "kind": "VARCHAR",
        "run_id": "VARCHAR",
        "trace_id": "VARCHAR",
        "response_id": "VARCHAR",
        "response_model": "VARCHAR",
        "tokens_cached": "BIGINT",
        "outcome": "VARCHAR",
        "reason": "VARCHAR",
        "score_name": "VARCHAR",
        "score_value": "DOUBLE",
        "id_hash": "BIGINT",
    },
    day=f"ts // {DAY_MS}",
    order="agent, ts, fingerprint",
)
"""A row for every valid record: its agent, its session id, and the fields of its `Action`."""

SESSIONS = StoredTable(
    "sessions",
    {
        "agent": "VARCHAR",
        "session_id": "VARCHAR",
        "session_start": "BIGINT",
        "session_end": "BIGINT",
        "digest": "BLOB",
        "is_external": "BOOLEAN",
        "is_archived": "BOOLEAN",
        "annotated": "VARCHAR",
        "stated": "VARCHAR",
        "stated_end": "BIGINT",
        "stated_at_end": "BLOB[]",
    },
    day=f"least(session_start // {DAY_MS}, {LAST_DAY})",
    order="agent, session_start, session_id",
)
"""A `SessionRow` for every line of the ledger, which spares an update from parsing the lines."""

SESSION_KEY = "agent", "session_id", "session_start"
ACTION_COLUMNS = ", ".join(Action._fields)
SESSION_COLUMNS = ", ".join(SESSIONS.columns)
ALL_IDS = "list_prepend(record_id, coalesce(merged_ids, []))"
IS_IMPORTED = "coalesce(len(revision) = 1, false)"
SAME_SESSION = (
    "r.agent = s.agent AND r.session_key = s.session_id AND r.session_start = s.session_start"
)
"""Whether a placed row `r` lies in a session `s`."""
WITHOUT_ROWS = "is_archived OR stated IS NOT NULL"
"""Whether a session has rows that do not count, or none."""
HAS_OWN_ROW = "NOT (is_archived OR is_stated OR is_excluded)"
"""Whether a row that `Tables.placed` returns adds to its session's totals."""

_FREE_TEXTS = [at for at, name in enumerate(Action._fields) if RECORDS.columns[name] == "VARCHAR"]
_FLAGS = Action._fields.index("flags")
_AMOUNTS = "latency_ms", "tokens_in", "tokens_out", "cost_usd", "confidence"


class SessionRow(NamedTuple):
    """One row of `SESSIONS`."""

    agent: str
    session_id: str
    """For another tool's summary, the summary's id."""
    session_start: int
    session_end: int
    digest: bytes | None
    is_external: bool = False
    is_archived: bool = False
    annotated: str | None = None
    """The line, if users have added fields to it, which a replacement must keep."""
    stated: str | None = None
    """The summary of the session's first records, or of all, if they have no rows."""
    stated_end: int | None = None
    stated_at_end: Sequence[bytes] | None = None
    """Its records in its last millisecond, which others may still join. None if it lists none."""

    @classmethod
    def of(cls, row: Sequence[Any]) -> Self:
        """Read a row."""
        return cls(unescaped(row[0]), unescaped(row[1]), *row[2 : len(cls._fields)])

    @property
    def key(self) -> SessionKey:
        """Return the agent and the session id."""
        return SessionKey(self.agent, self.session_id)

    @property
    def stated_line(self) -> SessionSummary:
        """Return the stated summary, which it must have."""
        assert self.stated is not None
        return read_line(self.stated)

    def with_stated(self, line: SessionSummary, summary: Summary | None) -> Self:
        """Let a line stand for the records up to its end. `summary` is None if it is external."""
        is_listed = summary is not None and summary.digest.lists_whole_end
        return self._replace(
            stated=line.to_json(),
            stated_end=min(line.session_end, LATEST_TS),
            stated_at_end=summary.digest.end_fingerprints if summary and is_listed else None,
        )

    def with_rows(self) -> Self:
        """Let the rows stand for the whole session."""
        return self._replace(stated=None, stated_end=None, stated_at_end=None)


class Archive(NamedTuple):
    """Where an agent's sessions that were moved out of the ledger end."""

    last_id: str
    next_start: int
    next_session_id: str
    """With `next_start`, the first place in the chain that is not archived."""
    is_tied: bool
    """Whether an archived session starts at `next_start` too, and has the plain id (ruling 15)."""


class Notes(msgspec.Struct):
    """What the manifest says of the ledger as a whole."""

    grouping: Grouping | None = None
    archives: dict[str, Archive] = {}
    unnamed: dict[str, str] = {}
    """The agent of each summary that names none, by its id."""
    inherited_until: dict[str, int] = {}
    """For each agent, the end of the lines that the memory began with, and that know no runs."""
    options: str = ""
    """The options that decided which of the cached input was counted, and how."""
    days_version: str = ""
    """What computed the stored totals by day."""


class Tables:
    """A store's records and sessions, and the days whose totals a change of them has outdated."""

    def __init__(self, store: Store, latest_ts: int) -> None:
        self.latest_ts = latest_ts
        """Any later time is in the future."""
        self.store, self.database = store, store.database
        self.notes = msgspec.convert(store.manifest.notes if store.manifest else {}, Notes)
        self.outdated_days: set[int] = set()
        self.set_archives(self.notes.archives)
        self.set_inherited(self.notes.inherited_until)

    @property
    def grouping(self) -> Grouping:
        """Return the options by which the rows form sessions."""
        return self.notes.grouping or Grouping()

    @property
    def session_key(self) -> str:
        """Return the SQL for the session id under which a record is grouped."""
        return "session_id" if self.grouping.by == "session" else "''"

    def set_archives(self, archives: dict[str, Archive]) -> None:
        """Note where each agent's archived sessions end."""
        self.notes.archives = archives
        columns = {"agent": "VARCHAR", "next_start": "BIGINT", "next_session_id": "VARCHAR"}
        rows = ((agent, each.next_start, each.next_session_id) for agent, each in archives.items())
        self.database.load("archives", columns, rows)

    def set_inherited(self, until: dict[str, int]) -> None:
        """Note up to which time each agent's lines stay as an earlier release wrote them."""
        self.notes.inherited_until = until
        if until:
            columns = {"agent": "VARCHAR", "inherited_until": "BIGINT"}
            self.database.load("inherited", columns, until.items())

    def is_inherited(self, row: str) -> str:
        """Return the condition that a row is of an import, and from the time of such lines."""
        if not self.notes.inherited_until:
            return "false"
        until = f"(SELECT inherited_until FROM inherited WHERE inherited.agent = {row}.agent)"
        return f"({row}.revision IS NOT NULL AND {row}.ts <= coalesce({until}, 0))"

    def load_actions(self, table: str, actions: Iterable[tuple[SessionKey, list[Action]]]) -> None:
        """Make a table with the columns of `RECORDS` and `day`, and each action once."""
        columns = dict(RECORDS.columns) | dict.fromkeys(_AMOUNTS, "DOUBLE")
        del columns["id_hash"]
        rows = (key + action for key, its_actions in actions for action in its_actions)
        self.database.load("actions", columns, rows)
        amounts = ", ".join(
            f"if({name} > {LARGEST_AMOUNT}, {LARGEST_AMOUNT}, {name})::{RECORDS.columns[name]} "
            f"AS {name}"
            for name in _AMOUNTS
        )
        self.database.create(
            table,
            f"""
            SELECT * REPLACE ({amounts}), {_id_hash("record_id")} AS id_hash, {RECORDS.day} AS day
            FROM actions WHERE rowid IN (SELECT min(rowid) FROM actions GROUP BY fingerprint)
            """,
        )
        self.database.run("DROP TABLE actions")

    def days_of(self, query: str) -> list[int]:
        """Return the days of a query's rows."""
        return self.database.column(f"SELECT DISTINCT day FROM ({query})")

    def starts_of(self, rows: str) -> str:
        """Return a query for the sessions that would start with some rows, for `SAME_SESSION`."""
        return f"SELECT agent, {self.session_key} AS session_key, ts AS session_start FROM {rows}"

    def days_with(self, ids: str) -> list[int]:
        """Return the days that may have a row with one of a query's ids."""
        hashes = f"SELECT {_id_hash('id')} FROM ({ids})"
        return self.store.days_where(RECORDS, f"id_hash IN ({hashes})")

    def days_spanned(self, sessions: str) -> list[int]:
        """Return the days with rows on which a query's sessions may have some."""
        stored = self.store.days(RECORDS)
        spans = (
            f"SELECT DISTINCT session_start // {DAY_MS}, session_end // {DAY_MS} FROM ({sessions})"
        )
        last_day = max(stored, default=0)
        days = {
            day
            for first, last in self.database.rows(spans)
            for day in range(first, min(last, last_day) + 1)
        }
        return sorted(stored & days)

    def sessions(self, days: Collection[int] | None = None) -> str:
        """Return a subquery for the sessions that reach into the span of some days, or for all."""
        if days is None:
            return self.store.rows(SESSIONS)
        first, last = min(days, default=1), max(days, default=-1)
        begun = self.store.rows(SESSIONS, [day for day in self.store.days(SESSIONS) if day <= last])
        return f"(FROM {begun} WHERE session_end >= {first * DAY_MS})"

    def placed(self, rows: str, days: Collection[int], among: str = "true") -> str:
        """Return a subquery that adds to each of some days' rows where it lies.

        That is its `session_key`, the `session_start` and `session_end` of our session around it,
        and `is_archived`, `is_stated` and `is_excluded`. `among` can narrow the sessions. A run
        that `is_in_no_line` counts, but must not change an inherited line, which may be sealed.
        """
        first, last = min(days, default=0), max(days, default=0)
        excluded = ", ".join(map(literal, self.grouping.exclude_flags))
        return f"""(
            SELECT r.*, s.session_start, s.session_end, s.stated_end,
                coalesce(
                    s.is_archived,
                    r.ts < next_start OR (r.ts = next_start AND session_key < next_session_id),
                    false
                ) AS is_archived,
                NOT is_in_no_line AND coalesce(
                    r.ts < s.stated_end OR r.ts = s.stated_end
                        AND coalesce(list_contains(s.stated_at_end, r.fingerprint), true),
                    false
                ) AS is_stated,
                {f"list_has_any(flags, [{excluded}])" if excluded else "false"} AS is_excluded
            FROM (
                SELECT *, {self.session_key} AS session_key,
                    kind IS NOT NULL AND {self.is_inherited("own")} AS is_in_no_line
                FROM {rows} AS own
            ) AS r
            LEFT JOIN (
                FROM (
                    SELECT * EXCLUDE (day), unnest(range(
                        greatest(session_start // {DAY_MS}, {first}),
                        least(session_end // {DAY_MS}, {last}) + 1
                    )) AS day
                    FROM {self.sessions(days)} WHERE NOT is_external AND ({among})
                )
                WHERE {is_on_days("day", days)}
            ) AS s
                ON (r.agent = s.agent AND r.day = s.day AND r.session_key = s.session_id)
                AND r.ts >= s.session_start AND r.ts <= s.session_end
            LEFT JOIN archives ON r.agent = archives.agent
        )"""

    def placed_records(self, days: Collection[int], among: str = "true") -> str:
        """Return a subquery for the stored rows of some days, and where each lies."""
        return self.placed(self.store.rows(RECORDS, days), days, among)

    def add_records(self, query: str) -> None:
        """Store a query's rows."""
        self.outdated_days.update(self.days_of(query))
        self.store.insert(RECORDS, query)

    def remove_records(self, query: str) -> None:
        """Take a query's rows out of the store."""
        self.outdated_days.update(self.days_of(query))
        self.store.delete(RECORDS, query, "fingerprint")

    def put_sessions(self, sessions: Iterable[SessionRow]) -> None:
        """Store sessions, each in place of any with its agent, session id and start."""
        if self.database.load("put", SESSIONS.columns, sessions):
            self.replace_sessions("FROM put", "FROM put")

    def replace_sessions(self, old: str, new: str) -> None:
        """Take out the sessions with the keys of one query, and store those of another."""
        keys = f"SELECT *, {SESSIONS.day} AS day FROM ({old})"
        self.outdated_days.update(self.days_of(keys), self.days_spanned(old))
        self.store.delete(SESSIONS, keys, *SESSION_KEY)
        self.store.insert(SESSIONS, new)

    def summary_ids(self, sessions: Collection[tuple[SessionKey, int]]) -> dict[Any, str]:
        """Return the id of the summary with each key and start (ruling 15)."""
        if not sessions:
            return {}
        indexed = self.store.rows(SESSIONS, {start // DAY_MS for _, start in sessions})
        ties = self.database.rows(f"""
            SELECT agent, session_start, min(if(is_external, '', session_id || ' ')) FROM {indexed}
            GROUP BY ALL HAVING count(*) > 1
        """)
        firsts = {(unescaped(agent), start): first for agent, start, first in ties}
        ids = {}
        for key, start in sessions:
            is_first = firsts.get((key.agent, start), f"{key.session_id} ") == f"{key.session_id} "
            ids[key, start] = summary_id(key.agent, start, None if is_first else key.session_id)
        return ids


def is_of_agents(agents: Collection[str]) -> str:
    """Return the condition that a row is of some agents, or of any if none is named."""
    return f"agent IN ({', '.join(map(literal, agents))})" if agents else "true"


def _id_hash(record_id: str) -> str:
    """Return the SQL for 63 bits of an id's hash, which find its day far faster than the id."""
    return f"(md5_number_lower({record_id}) >> 1)::BIGINT"


def read_action(row: Sequence[Any]) -> Action:
    """Read the values of `ACTION_COLUMNS`."""
    values = list(row)
    for at in _FREE_TEXTS:
        if values[at]:
            values[at] = unescaped(values[at])
    values[_FLAGS] = tuple(map(unescaped, values[_FLAGS] or ()))
    return Action._make(values)


def in_slices(rows: Iterable[Sequence[Any]]) -> Iterator[list[Action]]:
    """Yield the actions of some rows, a few at a time, so that a session can be of any length."""
    actions = map(read_action, rows)
    while part := list(islice(actions, sizes.ACTIONS_PER_SLICE)):
        yield part


class NumberedRows:
    """Hands out a query's rows by the number in their first column, by which they are sorted."""

    def __init__(self, rows: Iterator[tuple[Any, ...]]) -> None:
        self._groups = groupby(rows, itemgetter(0))
        self._next = next(self._groups, None)

    def take(self, number: int) -> Iterator[tuple[Any, ...]]:
        """Yield the rest of each row with a number. Ask for the numbers in order."""
        if self._next and self._next[0] == number:
            yield from (row[1:] for row in self._next[1])
            self._next = next(self._groups, None)
