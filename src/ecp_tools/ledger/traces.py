"""Keeps the entries of imported traces, so that a ledger does not depend on how they were cut.

A group is a trace, a transcript or a rollout. Each group that a run is given is assembled from its
stored and its new entries together. So are the groups that it can affect: traces of the same time,
where another tracer may have seen the same call, and transcripts that a fork has copied.
"""

from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec

from ecp_tools.importing.calls import Call
from ecp_tools.importing.documents import assembler_of
from ecp_tools.importing.pipeline import Import, InFlight
from ecp_tools.importing.records import ImportOptions, record_id
from ecp_tools.importing.spans.traces import TRACES
from ecp_tools.importing.values import NS_PER_MS
from ecp_tools.ledger.database import no_rows
from ecp_tools.ledger.store import Store, Table
from ecp_tools.model.times import DAY_MS

_DAY_OF_THE_START = f"start_ns // {DAY_MS * NS_PER_MS}"
GROUPS = Table(
    "traces",
    {
        "key": "VARCHAR",
        "source": "VARCHAR",
        "start_ns": "BIGINT",
        "end_ns": "BIGINT",
        "options": "VARCHAR",  # those of the last import that was given the group, as JSON
        "names": "VARCHAR",  # the best `name_rank` of each service's calls, as JSON
        "versions": "VARCHAR[]",  # for each record, its id and a digest or "waiting"
        "partners": "VARCHAR[]",  # the other groups that those records were made of
        "is_waiting": "BOOLEAN",
    },
    day=_DAY_OF_THE_START,
    order="start_ns, key",
)
ENTRIES = Table(
    "entries",
    {
        "key": "VARCHAR",
        "start_ns": "BIGINT",  # of the group, so that all its entries lie in one file
        "read_with": "VARCHAR",
        "entry": "VARCHAR",  # as JSON
    },
    day=_DAY_OF_THE_START,
    order="start_ns, key",
)

_NEIGHBOURHOOD_NS = 60 * 10**9  # a new pair can break up another, beyond the calls that it overlaps
_WAITING = "waiting"
_ID = "split_part(version, ' ', 1)"
_IS_TRACE = f"source = '{TRACES.name}'"

_TEMPORARY_TABLES = """
    CREATE INDEX entries_by_group ON entries (group_key);
    CREATE TABLE related (key TEXT PRIMARY KEY, options TEXT, versions TEXT);
    CREATE TABLE made (group_key TEXT, version TEXT, partner TEXT);
"""
_ASSEMBLED_GROUPS = """
    SELECT key, start_ns, end_ns, names, options, versions, partners
    FROM groups LEFT JOIN (SELECT key, options FROM related) USING (key) LEFT JOIN (
        SELECT
            group_key AS key,
            json_group_array(DISTINCT version) AS versions,
            json_group_array(DISTINCT partner) FILTER (WHERE partner <> group_key) AS partners
        FROM made GROUP BY group_key
    ) USING (key)
"""
_GIVEN_ENTRIES = """
    SELECT key, start_ns, read_with, array FROM entries JOIN groups ON key = group_key
    WHERE key NOT IN (SELECT key FROM related)
"""

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Related(NamedTuple):
    """A stored group that is assembled again although the run was not given it."""

    options: ImportOptions
    versions: frozenset[str]


class StoredTraces:
    """The groups in a ledger's memory, and one run's changes to them."""

    def __init__(self, store: Store) -> None:
        self.store, self._database = store, store.database
        self._database.create("taken_groups", f"FROM {store.rows(GROUPS, days=())}")
        self._database.create("earlier_versions", no_rows({"version": "VARCHAR"}))

    def update(self, run: Import, in_flight: InFlight) -> Iterator[bytes]:
        """Store the entries that a run has read, and yield the records that they make or change."""
        run.tables.executescript(_TEMPORARY_TABLES)
        self._add_stored_parts(run)
        run.skipped += run.assemble()
        self._add_related_groups(run)
        self.store.delete(GROUPS, "FROM taken_groups", "key")
        self._note_history(in_flight)
        yield from self._records(run, in_flight)
        self._save(run)

    def withdrawn(self) -> Iterator[str]:
        """Yield the ids of earlier records that the update has changed, or no longer makes."""
        query = f"SELECT DISTINCT {_ID} FROM earlier_versions"
        return map(itemgetter(0), self._database.rows(query))

    def _add_stored_parts(self, run: Import) -> None:
        """Complete the given groups with the entries that earlier runs had."""
        given = run.tables.execute("SELECT DISTINCT group_key FROM entries")
        self._database.load("wanted", {"key": "VARCHAR"}, given)
        self._take("key IN (FROM wanted)")
        for (key, read_with), stored in self._taken_entries():
            kept = _not_given_again(stored, key, read_with, run)
            run.add_entries([(key, read_with, _as_array(kept))])
        self.store.delete(ENTRIES, "FROM newly_taken", "key")

    def _add_related_groups(self, run: Import) -> None:
        """Assemble the groups that the given ones can affect, or that have calls waiting."""
        self._add_related(run, self._overlapping_in_time(run))
        self._add_related(run, "is_waiting")
        looked_up = 0
        while True:
            (calls,) = run.tables.execute("SELECT count(*) FROM calls").fetchone()
            copied = self._add_related(run, self._with_copies_of_calls(run, after=looked_up))
            paired = self._add_related(run, self._partners())
            if not (copied or paired):
                return
            looked_up = calls

    def _overlapping_in_time(self, run: Import) -> str | None:
        periods = list(_periods_of_traced_calls(run))
        if not periods:
            return None
        self._database.load("periods", {"since": "BIGINT", "until": "BIGINT"}, periods)
        return f"""
            {_IS_TRACE} AND len(versions) > 0
            AND end_ns >= {periods[0][0]} AND start_ns <= {periods[-1][1]}
            AND EXISTS (FROM periods WHERE since <= end_ns AND start_ns <= until)
        """

    def _with_copies_of_calls(self, run: Import, after: int) -> str | None:
        keys = run.tables.execute("SELECT key FROM calls WHERE rowid > ? AND NOT is_span", (after,))
        if not self._database.load("wanted", {"id": "VARCHAR"}, ([record_id(k)] for (k,) in keys)):
            return None
        transcripts = f"{self.store.rows(GROUPS)} WHERE NOT {_IS_TRACE}"
        return f"""key IN (
            SELECT key FROM (SELECT key, unnest(versions) AS version FROM {transcripts})
            WHERE {_ID} IN (FROM wanted)
        )"""

    def _partners(self) -> str | None:
        missing = "SELECT unnest(partners) FROM taken_groups EXCEPT SELECT key FROM taken_groups"
        return "key IN (FROM wanted)" if self._database.create("wanted", missing) else None

    def _add_related(self, run: Import, condition: str | None) -> bool:
        """Assemble the stored groups that meet a condition, and say whether any were new."""
        if condition is None or not self._take(condition):
            return False
        related = "SELECT key, options, array_to_string(versions, ',') FROM newly_taken"
        run.tables.executemany("INSERT INTO related VALUES (?, ?, ?)", self._database.rows(related))
        run.add_entries((*part, _as_array(stored)) for part, stored in self._taken_entries())
        run.assemble()
        return True

    def _take(self, condition: str) -> int:
        """Put the groups that meet a condition for the first time in the table `newly_taken`."""
        is_new = "key NOT IN (SELECT key FROM taken_groups)"
        query = f"FROM {self.store.rows(GROUPS)} WHERE ({condition}) AND {is_new}"
        count = self._database.create("newly_taken", query)
        self._database.run("INSERT INTO taken_groups FROM newly_taken")
        return count

    def _taken_entries(self) -> Iterator[tuple[tuple[str, str], list[bytes]]]:
        """Yield the entries of `newly_taken`, by their group and what they were read with."""
        days = self._database.column("SELECT DISTINCT day FROM newly_taken")
        entries = f"{self.store.rows(ENTRIES, days)} SEMI JOIN newly_taken USING (key, day)"
        # A group whose entries were lost with their file must leave its records alone.
        self._database.run(f"""
            INSERT INTO earlier_versions SELECT unnest(versions) FROM newly_taken
            WHERE key IN (SELECT key FROM {entries})
        """)
        rows = self._database.rows(f"SELECT key, read_with, entry FROM {entries} ORDER BY 1, 2")
        for part, own_rows in groupby(rows, itemgetter(0, 1)):
            yield part, [entry.encode() for _, _, entry in own_rows]

    def _note_history(self, in_flight: InFlight) -> None:
        end_ns = f"max(end_ns) FILTER (end_ns <= {in_flight.latest_ns})"
        query = f"SELECT {end_ns}, names FROM {self.store.rows(GROUPS)} GROUP BY names"
        for newest_ns, names in self._database.rows(query):
            in_flight.note(newest_ns or 0, names)

    def _records(self, run: Import, in_flight: InFlight) -> Iterator[bytes]:
        """Yield the records of the given groups, and those of the others that have changed."""

        @lru_cache(maxsize=64)
        def related(key: str) -> _Related | None:
            query = "SELECT options, versions FROM related WHERE key = ?"
            if (row := run.tables.execute(query, (key,)).fetchone()) is None:
                return None
            options = msgspec.json.decode(row[0], type=ImportOptions)
            return _Related(options, frozenset((row[1] or "").split(",")))

        for call in run.calls():
            groups = [related(key) for key in call.groups]
            earlier = groups[0] if all(groups) else None
            options = earlier.options if earlier else run.options
            is_held = in_flight.holds_back(call, options)
            # A ledger leaves out a record from the future, so that is given again until its time.
            is_waiting = is_held or call.start_ns > in_flight.latest_ns
            version = f"{record_id(call.key)} {_WAITING if is_waiting else _digest(call, options)}"
            made = [(key, version, partner) for key in call.groups for partner in call.groups]
            run.tables.executemany("INSERT INTO made VALUES (?, ?, ?)", made)
            if is_held:
                run.in_flight += 1
            elif is_waiting or not earlier or version not in earlier.versions:
                yield run.recorder.line_of(call, options)

    def _save(self, run: Import) -> None:
        self._database.load("new_rows", GROUPS.columns, _rows_of_groups(run))
        self.store.insert(GROUPS, "FROM new_rows")
        unchanged = "SELECT unnest(versions) FROM new_rows"
        self._database.run(f"DELETE FROM earlier_versions WHERE version IN ({unchanged})")
        self._database.load("new_rows", ENTRIES.columns, _rows_of_entries(run))
        self.store.insert(ENTRIES, "FROM new_rows")
        self._database.run("DROP TABLE new_rows")


def _not_given_again(stored: list[bytes], key: str, read_with: str, run: Import) -> list[bytes]:
    """Drop the stored entries that a run has too, or has in a newer reading of the same span."""
    query = "SELECT array FROM entries WHERE group_key = ? AND read_with = ?"
    arrays = [array for (array,) in run.tables.execute(query, (key, run.read_with))]
    if read_with == run.read_with:
        given = {bytes(entry) for array in arrays for entry in _split_array(array)}
        return [entry for entry in stored if entry not in given]
    decode = assembler_of(key).decode
    ids = {entry.id for array in arrays for entry in decode(array)}
    entries = zip(stored, decode(_as_array(stored)), strict=True)
    return [text for text, entry in entries if entry.id not in ids]


def _periods_of_traced_calls(run: Import) -> Iterator[tuple[int, int]]:
    """Yield the times around the traced calls, in order and without overlap."""
    since = until = 0
    query = "SELECT start_ns, end_ns FROM calls WHERE is_span ORDER BY start_ns"
    for start_ns, end_ns in run.tables.execute(query):
        if start_ns - _NEIGHBOURHOOD_NS > until:
            if until:
                yield since, until
            since = start_ns - _NEIGHBOURHOOD_NS
        until = max(until, max(start_ns, end_ns) + _NEIGHBOURHOOD_NS)
    if until:
        yield since, until


def _rows_of_groups(run: Import) -> Iterator[tuple[object, ...]]:
    own_options = msgspec.json.encode(run.options).decode()
    for row in run.tables.execute(_ASSEMBLED_GROUPS):
        key, start_ns, end_ns, names, options, *arrays = row
        versions, partners = (msgspec.json.decode(array or "[]") for array in arrays)
        is_waiting = any(version.endswith(_WAITING) for version in versions)
        source, options = assembler_of(key).name, options or own_options
        yield key, source, start_ns, end_ns, options, names, versions, partners, is_waiting


def _rows_of_entries(run: Import) -> Iterator[tuple[str, int, str, str]]:
    for key, start_ns, read_with, array in run.tables.execute(_GIVEN_ENTRIES):
        for entry in _split_array(array):
            yield key, start_ns, read_with, bytes(entry).decode()


def _digest(call: Call, options: ImportOptions) -> str:
    return sha256(msgspec.msgpack.encode((call, options))).hexdigest()[:16]


def _as_array(entries: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(entries)
