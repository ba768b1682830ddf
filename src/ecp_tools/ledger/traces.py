"""Keeps the entries of imported traces, so that a ledger does not depend on how they were cut.

A group is a trace, a score, a transcript or a rollout. Each group that a run is given is assembled
from its stored and its new entries together. So are the groups that it can affect: traces of the
same time, where another tracer may have seen the same call, and transcripts that a fork has copied.
"""

from collections.abc import Iterator
from hashlib import sha256
from itertools import groupby
from operator import itemgetter

import msgspec

from ecp_tools.importing.calls import Item, Skipped
from ecp_tools.importing.documents import assembler_of
from ecp_tools.importing.in_flight import WAITING, InFlight
from ecp_tools.importing.pipeline import Import
from ecp_tools.importing.records import ImportOptions
from ecp_tools.importing.spans.traces import TRACES
from ecp_tools.importing.values import NS_PER_MS, record_id
from ecp_tools.ledger.store import Store, StoredTable
from ecp_tools.model.times import DAY_MS


def _table(name: str, **columns: str) -> StoredTable:
    """Define rows that belong to a group, and lie in the file of the day on which it began."""
    columns = {"key": "VARCHAR", "start_ns": "BIGINT", **columns}
    return StoredTable(
        name, columns, day=f"start_ns // {DAY_MS * NS_PER_MS}", order="start_ns, key"
    )


GROUPS = _table(
    "traces",
    key_hash="UBIGINT",  # which is far quicker to search than the key
    source="VARCHAR",
    end_ns="BIGINT",
    options="VARCHAR",  # those of the last import that was given the group, as JSON
    names="VARCHAR",  # the best rank of each service's calls and runs, as JSON
    is_waiting="BOOLEAN",
)
ENTRIES = _table("entries", read_with="VARCHAR", entry="VARCHAR")
VERSIONS = _table(
    "versions",
    id="VARCHAR",  # of a record that was made of the group
    digest="VARCHAR",  # of its item and options, or NULL while it waits
    partner="VARCHAR",  # each group that the record was made of
)
TABLES = (GROUPS, ENTRIES, VERSIONS)

_NEIGHBOURHOOD_NS = 60 * 10**9  # a new pair can break up another, beyond the calls that it overlaps
_READERS_THAT_KEPT_SALTS = ("0.2.0", "0.2.0/2")
_IS_WANTED = "key_hash IN (SELECT md5_number_lower(key) FROM wanted)"
_IS_TRACE = f"source = '{TRACES.name}'"

_TEMPORARY_TABLES = """
    CREATE INDEX entries_by_group ON entries (group_key);
    CREATE TABLE related (key TEXT PRIMARY KEY, options TEXT);
    CREATE TABLE related_digests (digest TEXT PRIMARY KEY ON CONFLICT IGNORE);
    CREATE TABLE versions (key TEXT, id TEXT, digest TEXT, partner TEXT);
"""
_NEW_GROUPS = """
    SELECT
        key, start_ns, NULL, substr(key, 1, instr(key, ' ') - 1), end_ns, coalesce(options, ?),
        names, key IN (SELECT key FROM versions WHERE digest IS NULL)
    FROM groups LEFT JOIN related USING (key)
"""
_NEW_VERSIONS = "SELECT key, start_ns, id, digest, partner FROM versions JOIN groups USING (key)"
_MAY_BE_COPIED = "SELECT key FROM items WHERE rowid > ? AND rivals = 'copied'"
_GIVEN_ENTRIES = """
    SELECT key, start_ns, read_with, array FROM entries JOIN groups ON key = group_key
    WHERE key NOT IN (SELECT key FROM related)
"""

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class StoredTraces:
    """The groups in a ledger's memory, and one run's changes to them."""

    def __init__(self, store: Store) -> None:
        self.store, self._database = store, store.database
        self._database.create("taken_groups", f"FROM {store.rows(GROUPS, days=())}")
        self._database.create("taken_versions", f"FROM {store.rows(VERSIONS, days=())}")
        self._database.create("withdrawn", "SELECT id FROM taken_versions")

    def update(self, run: Import, in_flight: InFlight) -> Iterator[bytes]:
        """Store the entries that a run has read, and yield the records that they make or change."""
        run.tables.executescript(_TEMPORARY_TABLES)
        self._add_stored_parts(run)
        run.skipped += run.assemble()
        self._add_related_groups(run)
        self.store.delete(GROUPS, "FROM taken_groups", "key")
        self.store.delete(VERSIONS, "FROM taken_groups", "key")
        self._note_history(in_flight)
        yield from self._records(run, in_flight)
        self._save(run)

    def withdrawn(self) -> Iterator[str]:
        """Yield the ids of earlier records that the update has changed, or no longer makes."""
        return map(itemgetter(0), self._database.rows("SELECT DISTINCT id FROM withdrawn"))

    def _add_stored_parts(self, run: Import) -> None:
        """Complete the given groups with the entries that earlier runs had."""
        given = run.tables.execute("SELECT DISTINCT group_key FROM entries")
        self._database.load("wanted", {"key": "VARCHAR"}, given)
        self._take(_IS_WANTED)
        for (key, read_with), stored in self._taken_entries():
            kept = _not_given_again(stored, key, read_with, run)
            run.add_entries([(key, read_with, _as_array(kept))])
        self.store.delete(ENTRIES, "FROM newly_taken", "key")

    def _add_related_groups(self, run: Import) -> None:
        """Assemble the groups that the given ones can affect, or that have records waiting."""
        self._add_related(run, self._overlapping_in_time(run))
        self._add_related(run, "is_waiting")
        partners, looked_up = "SELECT partner AS key FROM taken_versions", 0
        while True:
            (calls,) = run.tables.execute("SELECT count(*) FROM items").fetchone()
            copied = self._add_related(run, self._with_copies_of_calls(run, after=looked_up))
            paired = self._add_related(run, self._among(partners))
            if not (copied or paired):
                return
            looked_up = calls

    def _overlapping_in_time(self, run: Import) -> str | None:
        periods = list(_periods_of_traced_calls(run))
        if not periods:
            return None
        self._database.load("periods", {"since": "BIGINT", "until": "BIGINT"}, periods)
        return f"""
            {_IS_TRACE} AND names <> '{{}}'
            AND end_ns >= {periods[0][0]} AND start_ns <= {periods[-1][1]}
            AND EXISTS (FROM periods WHERE since <= end_ns AND start_ns <= until)
        """

    def _with_copies_of_calls(self, run: Import, after: int) -> str | None:
        keys = run.tables.execute(_MAY_BE_COPIED, (after,))
        if not self._database.load("ids", {"id": "VARCHAR"}, ([record_id(key)] for (key,) in keys)):
            return None
        transcripts = f"SELECT DISTINCT day FROM {self.store.rows(GROUPS)} WHERE NOT {_IS_TRACE}"
        versions = self.store.rows(VERSIONS, self._database.column(transcripts))
        return self._among(f"SELECT key FROM {versions} WHERE id IN (FROM ids)")

    def _among(self, keys: str) -> str | None:
        """Return the condition for the groups that a query names, unless all of them are taken."""
        missing = f"{keys} EXCEPT SELECT key FROM taken_groups"
        return _IS_WANTED if self._database.create("wanted", missing) else None

    def _add_related(self, run: Import, condition: str | None) -> bool:
        """Assemble the stored groups that meet a condition, and say whether any were new."""
        if condition is None or not self._take(condition):
            return False
        options = self._database.rows("SELECT key, options FROM newly_taken")
        run.tables.executemany("INSERT INTO related VALUES (?, ?)", options)
        digests = "SELECT digest FROM taken_versions SEMI JOIN newly_taken USING (key)"
        run.tables.executemany(
            "INSERT INTO related_digests VALUES (?)", self._database.rows(digests)
        )
        run.add_entries((*part, _as_array(stored)) for part, stored in self._taken_entries())
        run.assemble()
        return True

    def _take(self, condition: str) -> int:
        """Put the groups that meet a condition for the first time in the table `newly_taken`."""
        is_new = "key NOT IN (SELECT key FROM taken_groups)"
        everywhere = f"SELECT DISTINCT day FROM {self.store.rows(GROUPS)} WHERE {condition}"
        groups = self.store.rows(GROUPS, self._database.column(everywhere))
        query = f"FROM {groups} WHERE ({condition}) AND {is_new}"
        count = self._database.create("newly_taken", query)
        # A group whose entries were lost with their file must leave its records alone.
        self._database.run(f"""
            INSERT INTO taken_groups FROM newly_taken;
            INSERT INTO taken_versions FROM {self._of_newly_taken(VERSIONS)}
            WHERE key IN (SELECT key FROM {self._of_newly_taken(ENTRIES)})
        """)
        return count

    def _of_newly_taken(self, table: StoredTable) -> str:
        days = self._database.column("SELECT DISTINCT day FROM newly_taken")
        return f"{self.store.rows(table, days)} SEMI JOIN newly_taken USING (key, day)"

    def _taken_entries(self) -> Iterator[tuple[tuple[str, str], list[bytes]]]:
        """Yield the entries of `newly_taken`, by their group and what they were read with."""
        entries = self._of_newly_taken(ENTRIES)
        rows = self._database.rows(f"SELECT key, read_with, entry FROM {entries} ORDER BY 1, 2")
        for (key, read_with), own_rows in groupby(rows, itemgetter(0, 1)):
            stored = [entry.encode() for _, _, entry in own_rows]
            if read_with.partition(" ")[0] in _READERS_THAT_KEPT_SALTS:
                yield (key, f"concealed {read_with}"), _concealed(stored, key)
            else:
                yield (key, read_with), stored

    def _note_history(self, in_flight: InFlight) -> None:
        end_ns = f"max(end_ns) FILTER (end_ns <= {in_flight.latest_ns})"
        query = f"SELECT {end_ns}, names FROM {self.store.rows(GROUPS)} GROUP BY names"
        for newest_ns, names in self._database.rows(query):
            in_flight.note(newest_ns or 0, names)

    def _records(self, run: Import, in_flight: InFlight) -> Iterator[bytes]:
        """Yield the records of the given groups, and those of the others that have changed."""
        for item in run.items():
            earlier_options = _options_if_not_given(item, run)
            options = earlier_options or run.options
            settled = in_flight.settled(item, options)
            # A ledger leaves out a record from the future, so that is given again until its time.
            is_waiting = settled in WAITING or item.start_ns > in_flight.latest_ns
            own_id, digest = record_id(item.key), None if is_waiting else _digest(item, options)
            rows = [(key, own_id, digest, other) for key in item.groups for other in item.groups]
            run.tables.executemany("INSERT INTO versions VALUES (?, ?, ?, ?)", rows)
            was_made = "SELECT 1 FROM related_digests WHERE digest = ?"
            if isinstance(settled, Skipped):
                run.skipped[settled] += 1
            elif not (earlier_options and run.tables.execute(was_made, (digest,)).fetchone()):
                if earlier_options:
                    earlier_options.require_valid()  # its prices may have been uninstalled
                yield run.writer.line_of(settled, options)

    def _save(self, run: Import) -> None:
        database, options = self._database, msgspec.json.encode(run.options).decode()
        database.load("new_rows", GROUPS.columns, run.tables.execute(_NEW_GROUPS, (options,)))
        with_hash = "SELECT * REPLACE (md5_number_lower(key) AS key_hash) FROM new_rows"
        self.store.insert(GROUPS, with_hash)
        database.load("new_rows", ENTRIES.columns, _rows_of_entries(run))
        self.store.insert(ENTRIES, "FROM new_rows")
        database.load("new_rows", VERSIONS.columns, run.tables.execute(_NEW_VERSIONS))
        self.store.insert(VERSIONS, "FROM new_rows")
        changed = "SELECT id, digest FROM taken_versions EXCEPT SELECT id, digest FROM new_rows"
        database.create("withdrawn", changed)
        database.run("DROP TABLE new_rows")


def _options_if_not_given(item: Item, run: Import) -> ImportOptions | None:
    """Return the options of an item's earlier import, unless this run was given part of it."""
    query = "SELECT options FROM related WHERE key = ?"
    rows = [run.tables.execute(query, (key,)).fetchone() for key in item.groups]
    return msgspec.json.decode(rows[0][0], type=ImportOptions) if all(rows) else None


def _concealed(stored: list[bytes], key: str) -> list[bytes]:
    assembler, group = assembler_of(key), key.partition(" ")[2]
    entries = assembler.decode(_as_array(stored))
    return [msgspec.json.encode(assembler.conceal(entry, group)) for entry in entries]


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
    query = "SELECT start_ns, end_ns FROM items WHERE rivals = 'overlapping' ORDER BY start_ns"
    for start_ns, end_ns in run.tables.execute(query):
        if start_ns - _NEIGHBOURHOOD_NS > until:
            if until:
                yield since, until
            since = start_ns - _NEIGHBOURHOOD_NS
        until = max(until, max(start_ns, end_ns) + _NEIGHBOURHOOD_NS)
    if until:
        yield since, until


def _rows_of_entries(run: Import) -> Iterator[tuple[str, int, str, str]]:
    for key, start_ns, read_with, array in run.tables.execute(_GIVEN_ENTRIES):
        for entry in _split_array(array):
            yield key, start_ns, read_with, bytes(entry).decode()


def _digest(item: Item, options: ImportOptions) -> str:
    return sha256(msgspec.msgpack.encode((item, options))).hexdigest()[:16]


def _as_array(entries: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(entries)
