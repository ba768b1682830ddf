"""Computes figures from the rows. A session without rows enters once, with what it states."""

import json
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from ecp_tools.checks.workers import gathered
from ecp_tools.ledger.database import unescaped
from ecp_tools.ledger.parts import parts_of
from ecp_tools.ledger.store import Table
from ecp_tools.ledger.tables import (
    ACTION_COLUMNS,
    HAS_OWN_ROW,
    RECORDS,
    SESSIONS,
    WITHOUT_ROWS,
    Session,
    Tables,
    action_of,
    is_of_agents,
)
from ecp_tools.model.actions import NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS, Action, SessionKey
from ecp_tools.model.days import WORST_SESSIONS, Component, Day, FlaggedSession
from ecp_tools.model.times import DAY_MS, overlap
from ecp_tools.model.totals import Group, Part, Totals
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.summary_days import days_of
from ecp_tools.version import __version__

DAYS = Table(
    "days", {"source_day": "BIGINT", "agent": "VARCHAR", "days": "VARCHAR"}, "source_day", "agent"
)
"""What one day's rows, and the stated summaries that start on it, add to an agent's `Day`s.

They are kept so that a night need not add up every earlier one again.
"""

_ROWS_PER_QUERY = 500_000


def _has_any(flags: Iterable[str]) -> str:
    return "({})".format(" OR ".join(f"list_contains(flags, '{flag}')" for flag in flags))


def _sum(amount: str, scale: int = 1) -> str:
    """Round each value to the unit before adding it, as a summary does."""
    return f"coalesce(sum(({amount} * {scale})::HUGEINT), 0)"


_SERVED_LATENCY = f"if({_has_any(PROVIDER_FAILURE_FLAGS)}, NULL, nullif(latency_ms, 0))"
_NEGATIVE_FLAGS = " + ".join(f"list_contains(flags, '{flag}')::INT" for flag in NEGATIVE_FLAGS)
_TOTALS = {
    "records": "count(*)",
    "model_calls": "count_if(is_model_call)",
    "tool_calls": "count_if(is_tool_call)",
    "failures": f"count_if({_has_any(NEGATIVE_FLAGS)})",
    "provider_errors": f"count_if({_has_any(PROVIDER_FAILURE_FLAGS)})",
    "token_records": "count(coalesce(tokens_in, tokens_out))",
    "tokens_in": "coalesce(sum(tokens_in), 0)",
    "tokens_out": "coalesce(sum(tokens_out), 0)",
    "timed_records": f"count({_SERVED_LATENCY})",
    "latency_us": _sum(_SERVED_LATENCY, 10**3),
    "priced_records": "count(cost_usd)",
    "cost_nano_usd": _sum("cost_usd", 10**9),
    "confidence_records": "count(confidence)",
    "confidence_ppm": _sum("confidence", 10**6),
    "confidence_delivered": f"count_if(confidence IS NOT NULL AND NOT {_has_any(NEGATIVE_FLAGS)})",
}
"""The SQL for each number of `Totals`. Latency leaves out the calls that failed at the provider."""


def _counted_flags() -> tuple[str, ...]:
    return *standard_flags(), *PROVIDER_FAILURE_FLAGS


def _totals_by(rows: str, *keys: str) -> str:
    """Return a query for some keys, a `Group`, the time of its last row, and its `Totals`."""
    numbers = [_TOTALS[name] for name in Totals._fields[:-1]]
    flags = [f"count_if({_has_any([flag])})" for flag in _counted_flags()]
    columns = ", ".join([*keys, *Group._fields, "max(ts)", *numbers, *flags])
    return f"SELECT {columns} FROM {rows} WHERE {HAS_OWN_ROW} GROUP BY ALL"


def _read_totals(values: Sequence[Any]) -> tuple[Group, int, Totals]:
    day, model, tool, version, last_ts, *numbers = values
    counts = zip(_counted_flags(), numbers[len(_TOTALS) :], strict=True)
    totals = Totals._make([*numbers[: len(_TOTALS)], {flag: n for flag, n in counts if n}])
    return Group(day, unescaped(model), unescaped(tool), unescaped(version)), last_ts, totals


def _in_batches(tables: Tables, days: Container[int]) -> list[list[int]]:
    """Gather days, oldest first, until a query over them is worth its planning."""
    counts = (
        f"SELECT day, count(*) FROM {tables.store.rows(RECORDS, days)} GROUP BY day ORDER BY day"
    )
    batches = gathered(tables.database.rows(counts), itemgetter(1), _ROWS_PER_QUERY)
    return [[day for day, _ in batch] for batch, _ in batches]


def _stated(tables: Tables, sessions: str) -> Iterator[Session]:
    query = f"FROM {sessions} WHERE stated IS NOT NULL AND NOT is_archived ORDER BY session_start"
    return map(Session.of, tables.database.rows(query))


def parts(tables: Tables, period: range, *, by_session: bool) -> Iterator[Part]:
    """Yield the totals by agent, day, model, tool and version that reach into some days."""
    keys = ("agent", "session_key", "session_start", "session_end") if by_session else ("agent",)
    for days in _in_batches(tables, period):
        rows = tables.placed_records(days, "true" if by_session else WITHOUT_ROWS)
        for row in tables.database.rows(_totals_by(rows, *keys)):
            group, _, totals = _read_totals(row[len(keys) :])
            part = Part.of(unescaped(row[0]), group, totals)._replace(has_rows=True)
            yield part._replace(session=(unescaped(row[1]), *row[2:4])) if by_session else part
    reaching = (
        f"session_start // {DAY_MS} < {period.stop} AND session_end // {DAY_MS} >= {period.start}"
    )
    for session in _stated(tables, f"(FROM {tables.sessions()} WHERE {reaching})"):
        for part in parts_of(session.agent, session.stated_line):
            if overlap(part.days, period):
                yield part._replace(session=session[1:4])


def latency_percentiles(
    tables: Tables, members: Sequence[Collection[Part]], percents: Sequence[int]
) -> dict[int, list[float]]:
    """Return percentiles of the served calls' latency, by the position of each set of parts.

    A percentile is the least latency that so many of the calls do not exceed.
    """
    database = tables.database
    columns = {"number": "INTEGER", "agent": "VARCHAR", "day": "BIGINT"}
    rows = (
        (number, part.agent, part.days.start, part.model, part.tool, part.version)
        for number, its_parts in enumerate(members)
        for part in its_parts
    )
    database.load("members", columns | dict.fromkeys(Group._fields[1:], "VARCHAR"), rows)
    same = " AND ".join(
        f"r.{key} IS NOT DISTINCT FROM m.{key}" for key in ("agent", *Group._fields)
    )
    # Counting each value first lets the database spill, which its own quantiles cannot.
    ranks = (f"min(latency) FILTER (100 * so_far >= {percent} * total)" for percent in percents)
    found = database.rows(f"""
        SELECT number, {", ".join(ranks)} FROM (
            SELECT number, latency, sum(calls) OVER (PARTITION BY number) AS total,
                sum(calls) OVER (PARTITION BY number ORDER BY latency) AS so_far
            FROM (
                SELECT number, {_SERVED_LATENCY} AS latency, count(*) AS calls
                FROM {tables.placed_records(tables.days_of("FROM members"), WITHOUT_ROWS)} AS r
                JOIN members AS m ON {same}
                WHERE {HAS_OWN_ROW} AND latency IS NOT NULL GROUP BY ALL
            )
        ) GROUP BY number
    """)
    return {number: values for number, *values in found}


def flagged_actions(
    tables: Tables, agents: Collection[str], period: range, most: int
) -> list[Action]:
    """Return the newest actions of some agents and days that have a flag of failure."""
    found: list[Action] = []
    for days in reversed(_in_batches(tables, period)):
        rows = tables.database.rows(f"""
            SELECT {ACTION_COLUMNS} FROM {tables.placed_records(days, WITHOUT_ROWS)}
            WHERE {is_of_agents(agents)} AND NOT (is_archived OR is_excluded)
                AND {_has_any([*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS])}
            ORDER BY ts DESC, fingerprint LIMIT {most - len(found)}
        """)
        found += map(action_of, rows)
        if len(found) == most:
            break
    return found


def days_by_agent(tables: Tables) -> dict[str, list[Day]]:
    """Return the pieces of each agent's days, of which several may belong to one day."""
    update_days(tables)
    days: dict[str, list[Day]] = defaultdict(list)
    stored = f"SELECT agent, days FROM {tables.store.rows(DAYS)} ORDER BY source_day"
    for agent, text in tables.database.rows(stored):
        days[unescaped(agent)] += map(_read_day, json.loads(text))
    return days


def update_days(tables: Tables) -> None:
    """Compute again the totals of the days that have changed."""
    store, version = tables.store, f"{__version__} {' '.join((*Day._fields, *Totals._fields))}"
    outdated = tables.outdated_days | store.lost_days(DAYS).keys()
    if tables.notes.days_version != version:
        outdated = store.days(DAYS) | store.days(RECORDS) | store.days(SESSIONS)
    tables.notes.days_version, tables.outdated_days = version, set()
    if not outdated:
        return
    store.drop(DAYS, outdated)
    pieces: dict[tuple[int, str], list[Day]] = defaultdict(list)
    for days in _in_batches(tables, outdated):
        for agent, day in _days_of_rows(tables, days):
            pieces[day.number, agent].append(day)
    for session in _stated(tables, store.rows(SESSIONS, outdated)):
        its_pieces = pieces[min(session.session_start // DAY_MS, max(outdated)), session.agent]
        its_pieces += days_of(session.stated_line, tables.latest_ts)
        if len(its_pieces) > 1000:
            its_pieces[:] = Day.joined(its_pieces)
    rows = (
        (*source, json.dumps(list(map(_write_day, Day.joined(days))), separators=(",", ":")))
        for source, days in pieces.items()
    )
    tables.database.load("new_days", DAYS.columns, rows)
    store.insert(DAYS, "FROM new_days")


def _days_of_rows(tables: Tables, days: Collection[int]) -> Iterator[tuple[str, Day]]:
    rows = tables.placed_records(days, WITHOUT_ROWS)
    breakdowns: dict[tuple[str, int], dict[Group, Totals]] = defaultdict(dict)
    last_seen: dict[tuple[str, int], int] = defaultdict(int)
    for agent, *values in tables.database.rows(_totals_by(rows, "agent")):
        group, last_ts, totals = _read_totals(values)
        breakdowns[key := (unescaped(agent), group.day)][group] = totals
        last_seen[key] = max(last_seen[key], last_ts)
    sessions, worst = _sessions_by_day(tables, days)
    for key, breakdown in breakdowns.items():
        yield (
            key[0],
            Day.of(key[1], breakdown)._replace(
                sessions=0 if tables.grouping.by == "day" else sessions[key],
                worst_sessions=tuple(worst[key]),
                last_seen=last_seen[key],
            ),
        )


def _sessions_by_day(
    tables: Tables, days: Collection[int]
) -> tuple[Mapping[tuple[str, int], int], Mapping[tuple[str, int], list[FlaggedSession]]]:
    """Return for each agent and day the number of its sessions, and the worst of them."""
    rows = tables.database.rows(f"""
        SELECT agent, day, session_key, session_start, flags,
            count_if(NOT is_stated_too) OVER (PARTITION BY agent, day)
        FROM (
            SELECT agent, day, session_key, session_start, sum({_NEGATIVE_FLAGS}) AS flags,
                coalesce(stated_end // {DAY_MS} = day, false) AS is_stated_too
            FROM {tables.placed_records(days)} WHERE {HAS_OWN_ROW} GROUP BY ALL
        )
        QUALIFY row_number() OVER (
            PARTITION BY agent, day ORDER BY flags DESC, session_start, session_key
        ) <= {WORST_SESSIONS}
        ORDER BY flags DESC, session_start, session_key
    """)
    found = [
        ((SessionKey(unescaped(agent), unescaped(session_id)), start), day, flags, count)
        for agent, day, session_id, start, flags, count in rows
    ]
    ids = tables.summary_ids([session for session, *_ in found])
    sessions, worst = {}, defaultdict(list)
    for (key, start), day, flags, count in found:
        sessions[key.agent, day] = count
        worst[key.agent, day].append(FlaggedSession(flags, ids[key, start], key.session_id))
    return sessions, worst


def _write_day(day: Day) -> list[object]:
    return list(day._replace(components=list(day.components.items())))  # type: ignore[arg-type]


def _read_day(values: list[Any]) -> Day:
    day = Day._make(values)
    return day._replace(
        totals=Totals._make(day.totals),
        components={Component(*name): Totals._make(totals) for name, totals in values[3]},
        worst_sessions=tuple(map(FlaggedSession._make, day.worst_sessions)),
    )
