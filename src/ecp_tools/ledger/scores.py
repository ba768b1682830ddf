"""Keeps every score as it was given, so that it finds its run whichever of the two comes first."""

from collections.abc import Collection, Iterator, Set

from ecp_tools.ledger.database import unescaped
from ecp_tools.ledger.store import StoredTable
from ecp_tools.ledger.tables import ACTION_COLUMNS, ALL_IDS, LAST_DAY, RECORDS, Tables, read_action
from ecp_tools.model.actions import SCORE, SessionKey
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.scores import REFERENCES, RecordInSession, Reference, Score, tie

SCORES = StoredTable(
    "scores",
    dict.fromkeys(Score._fields, "VARCHAR")
    | {"fingerprint": "BLOB", "ts": "BIGINT", "value": "DOUBLE", "is_tied": "BOOLEAN"},
    day=f"least(ts // {DAY_MS}, {LAST_DAY})",
    order="ts, id",
)
_DAYS_APART = 90
"""How far from a score its target is sought, unless it is named by its own id."""
_DAYS_TO_MENTION = 14
"""For so long a score that is not tied is news. It may be tied at any time after."""
_COLUMNS = ", ".join(Score._fields)
_REFERENCES = [f"lower({name})" if name == "trace_id" else name for name in REFERENCES]
_IDS_OF_A_SCORE = f"[{', '.join(_REFERENCES)}]"
_IDS_OF_A_ROW = f"list_concat({ALL_IDS}, {_IDS_OF_A_SCORE})"


class StoredScores:
    """The table of scores. One that is tied has a row among the records, at its run's time."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._store, self._database = tables, tables.store, tables.database
        self._given_untied: set[str] = set()

    def add(self, given: Collection[Score], agents: Collection[str]) -> list[str]:
        """Store scores, and add to the table `given` the row of each that it may concern.

        Return their ids, since any earlier row of theirs is outdated.
        """
        if not (given or self._store.days(SCORES)):
            return []
        scores, was_tied = self._latest_versions(given)
        days = {score.ts // DAY_MS for score in scores}
        tied = tie(scores, lambda references: self._find(references, days))
        # One whose target's rows are gone is still counted in that session's line.
        rows = [(*each, each in tied or each.fingerprint in was_tied) for each in scores]
        self._given_untied = {
            each.id for each, row in zip(scores, rows, strict=True) if not row[-1]
        }
        self._database.load("new_scores", SCORES.columns, rows)
        self._store.delete(SCORES, "FROM old_scores", "id")
        self._store.insert(SCORES, "FROM new_scores")
        wanted = [(key, [row]) for key, row in tied.values() if not agents or key.agent in agents]
        self._tables.load_actions("tied", wanted)
        self._database.run("INSERT INTO given BY NAME FROM tied")
        return [row.record_id for _, (row,) in wanted]

    def count_untied(self) -> int:
        """Count the scores without a target that are recent, or that this run has tried to tie."""
        if not (days := self._store.days(SCORES)):
            return 0
        today = self._tables.latest_ts // DAY_MS
        newest = max(day for day in {0, *days, *self._store.days(RECORDS)} if day <= today)
        recent = self._store.rows(SCORES, {day for day in days if day > newest - _DAYS_TO_MENTION})
        untied = self._database.column(f"SELECT id FROM {recent} WHERE NOT is_tied")
        return len(self._given_untied.union(untied))

    def _latest_versions(self, given: Collection[Score]) -> tuple[list[Score], set[bytes]]:
        """Return the scores that are given or refer to a given record, and those tied before."""
        database, store = self._database, self._store
        database.load("given_ids", {"id": "VARCHAR"}, ([score.id] for score in given))
        is_given = "id IN (FROM given_ids)"
        since = min(self._tables.days_of("FROM given"), default=LAST_DAY) - _DAYS_APART
        days = {day for day in store.days(SCORES) if day >= since}
        stored = store.rows(SCORES, days.union(store.days_where(SCORES, is_given) if given else ()))
        referring = f"""
            SELECT id FROM (SELECT id, unnest({_IDS_OF_A_SCORE}) AS reference FROM {stored})
            WHERE reference IN (SELECT unnest({_IDS_OF_A_ROW}) FROM given)
        """
        database.create("old_scores", f"FROM {stored} WHERE {is_given} OR id IN ({referring})")
        latest, was_tied = {}, set[bytes]()
        for is_tied, *values in database.rows(f"SELECT is_tied, {_COLUMNS} FROM old_scores"):
            score = Score._make(unescaped(v) if isinstance(v, str) else v for v in values)
            latest[score.id] = score
            was_tied.update([score.fingerprint] if is_tied else ())
        for score in given:
            if score.ts >= latest.get(score.id, score).ts:
                latest[score.id] = score
        return list(latest.values()), was_tied

    def _find(self, references: Set[Reference], score_days: Set[int]) -> Iterator[RecordInSession]:
        """Yield the latest version of each given or stored record that has one of some ids."""
        self._database.load("sought", {"id": "VARCHAR"}, ([value] for _, value in references))
        near = {day + step for day in score_days for step in range(-_DAYS_APART, _DAYS_APART)}
        stored = self._store.rows(RECORDS, near.union(self._tables.days_with("FROM sought")))
        has_one = " OR ".join(f"{each} IN (FROM sought)" for each in _REFERENCES)
        columns = f"agent, session_id, {ACTION_COLUMNS}"
        rows = self._database.rows(f"""
            WITH known AS NOT MATERIALIZED (
                SELECT true AS is_given, {columns} FROM given
                UNION ALL SELECT false, {columns} FROM {stored}
            )
            SELECT {columns} FROM known
            WHERE kind IS DISTINCT FROM '{SCORE}' AND ({has_one} OR record_id IN (
                SELECT record_id FROM (SELECT record_id, unnest(merged_ids) AS id FROM known)
                WHERE id IN (FROM sought)
            ))
            QUALIFY 1 = row_number() OVER (
                PARTITION BY record_id ORDER BY revision DESC, is_given DESC
            )
        """)
        for agent, session_id, *action in rows:
            yield SessionKey(unescaped(agent), unescaped(session_id)), read_action(action)
