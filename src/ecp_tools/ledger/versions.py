"""Decides between different records that share an id (ruling 20)."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Self

from ecp_tools.ledger.database import unescaped
from ecp_tools.ledger.tables import (
    ACTION_COLUMNS,
    ALL_IDS,
    IS_IMPORTED,
    RECORDS,
    Tables,
    read_action,
)
from ecp_tools.model.actions import Action, SessionKey
from ecp_tools.model.not_counted import Conflict, RecordTally
from ecp_tools.model.text import counted
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.actions import is_other_import, version_rank

_GIVEN, _NEW_RIVAL, _STORED_RIVAL = range(3)


class _Version(NamedTuple):
    """One of the records with an id, and where it lies."""

    role: int
    key: SessionKey
    session_start: int
    is_stated: bool
    is_archived: bool
    action: Action

    @classmethod
    def of(cls, row: tuple[Any, ...]) -> Self:
        _, role, agent, session_id, start, is_stated, is_archived, *action = row
        key = SessionKey(unescaped(agent), unescaped(session_id))
        return cls(role, key, start, is_stated, is_archived, read_action(action))

    def is_other_import_of(self, given: Self) -> bool:
        return self.role == _STORED_RIVAL and is_other_import(
            (self.key.agent, self.action), (given.key.agent, given.action)
        )

    def gives_way_to(self, given: Self) -> bool:
        if not (self.action.revision and given.action.revision):
            return False
        return self.is_other_import_of(given) or version_rank(self.action) < version_rank(
            given.action
        )


@dataclass(slots=True)
class Decisions:
    """Which records count. The sets hold fingerprints."""

    refused: set[bytes] = field(default_factory=set)
    """The given records that give way."""
    uncounted: set[bytes] = field(default_factory=set)
    """Those of them that are not merely an earlier version."""
    replaced: set[bytes] = field(default_factory=set)
    """The rows that give way."""
    rebuilt: set[SessionKey] = field(default_factory=set)
    tally: RecordTally = field(default_factory=RecordTally)
    conflicts: list[Conflict] = field(default_factory=list)
    depends_on_order: bool = False
    """Whether a replaced row would win again if it were given again."""


def find_rivals(tables: Tables) -> int:
    """Pair each record of the table `new` with the others that share an id, in `rivals`."""
    tables.database.create("new_ids", f"SELECT fingerprint, unnest({ALL_IDS}) AS id FROM new")
    # The spans of one call lie close together, so its merged ids are sought only nearby.
    imported = tables.days_of(f"FROM new WHERE {IS_IMPORTED}")
    nearby = {day + step for day in imported for step in (-1, 0, 1)}
    stored = tables.store.rows(RECORDS, {*tables.days_with("SELECT id FROM new_ids"), *nearby})
    return tables.database.create(
        "rivals",
        f"""
        SELECT DISTINCT new_ids.fingerprint AS given, other.fingerprint AS rival, day, role
        FROM new_ids JOIN (
            SELECT fingerprint, unnest({ALL_IDS}) AS id, day, {_STORED_RIVAL} AS role FROM {stored}
            UNION ALL
            SELECT fingerprint, unnest({ALL_IDS}), day, {_NEW_RIVAL} FROM new
        ) AS other USING (id)
        WHERE role = {_STORED_RIVAL} OR given <> rival
        """,
    )


def decide(tables: Tables, *, rebuild: bool) -> Decisions:
    """Let the later version of each of the `rivals` win, or else the row, except in a rebuild."""
    decisions = Decisions()
    disputes: dict[tuple[SessionKey, int], list[tuple[Action, Action]]] = defaultdict(list)
    for given, rivals in _with_rivals(tables):
        stored = [rival for rival in rivals if rival.role == _STORED_RIVAL]
        stronger = [rival for rival in rivals if not rival.gives_way_to(given)]
        fingerprint, involved = given.action.fingerprint, [given, *stored]
        if stronger and not (rebuild and all(rival in stored for rival in stronger)):
            decisions.refused.add(fingerprint)
            if (rival := stronger[0]).action.revision and given.action.revision:
                decisions.tally += RecordTally(replaced=1)
            else:
                decisions.uncounted.add(fingerprint)
                disputes[rival.key, rival.session_start].append((rival.action, given.action))
        elif any(each.is_archived or each.is_stated for each in involved):
            decisions.refused.add(fingerprint)
            decisions.uncounted.add(fingerprint)
            is_archived = any(each.is_archived for each in involved)
            decisions.tally += RecordTally(archived=1) if is_archived else RecordTally(unchecked=1)
        else:
            decisions.replaced.update(rival.action.fingerprint for rival in stored)
            decisions.rebuilt.update(rival.key for rival in stronger)
            decisions.depends_on_order |= any(rival.is_other_import_of(given) for rival in stored)
            others = sum(rival.action.fingerprint != fingerprint for rival in stored)
            decisions.tally += RecordTally(replaced=others - len(stronger), dropped=len(stronger))
    ids = tables.summary_ids(disputes)
    decisions.conflicts = [_conflict(ids[at], at[0].agent, pairs) for at, pairs in disputes.items()]
    return decisions


def _with_rivals(tables: Tables) -> Iterator[tuple[_Version, list[_Version]]]:
    columns = f"""
        agent, session_key, coalesce(session_start, ts), is_stated, is_archived, {ACTION_COLUMNS}
    """
    contested = "FROM new WHERE fingerprint IN (SELECT given FROM rivals)"
    rows = tables.database.rows(f"""
        WITH contested AS (FROM {tables.placed(f"({contested})", tables.days_of(contested))})
        SELECT fingerprint, {_GIVEN}, {columns} FROM contested
        UNION ALL
        SELECT given, role, {columns} FROM contested
        JOIN rivals ON fingerprint = rival WHERE role = {_NEW_RIVAL}
        UNION ALL
        SELECT given, role, {columns} FROM {tables.placed_records(tables.days_of("FROM rivals"))}
        JOIN rivals ON fingerprint = rival WHERE role = {_STORED_RIVAL}
        ORDER BY 1, 2
    """)
    for _, its_rows in groupby(rows, itemgetter(0)):
        first, *rivals = map(_Version.of, its_rows)
        if first.role == _GIVEN:  # or else it has been refused for another reason
            yield first, rivals


def _conflict(own_id: str, agent: str, pairs: list[tuple[Action, Action]]) -> Conflict:
    """Describe the given records that contradict one session's rows."""
    reason = (
        f"{counted(len(pairs), 'record')} came again with the same id and other content, "
        f"such as {min(given.record_id for _, given in pairs)}"
    )
    more_flags = sum(
        max(0, Totals.of([given]).negative_flags - Totals.of([stored]).negative_flags)
        for stored, given in pairs
    )
    return Conflict(own_id, agent, reason, True, len(pairs), more_flags)
