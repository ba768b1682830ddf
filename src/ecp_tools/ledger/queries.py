"""Computes figures from the rows. A session without rows enters once, with what it states."""

import json
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeAlias

from ecp_tools.checks.workers import gathered
from ecp_tools.ledger.database import unescaped
from ecp_tools.ledger.examples import EXAMPLES, store_examples, store_examples_of_rows
from ecp_tools.ledger.store import StoredTable
from ecp_tools.ledger.tables import (
    ACTION_COLUMNS,
    HAS_OWN_ROW,
    RECORDS,
    SESSIONS,
    WITHOUT_ROWS,
    SessionRow,
    Tables,
    is_of_agents,
    read_action,
)
from ecp_tools.model.actions import (
    FAIL,
    FAILURE_FLAGS,
    NEGATIVE_FLAGS,
    PASS,
    PROVIDER_FAILURE_FLAGS,
    RUN,
    USAGE,
    Action,
    RunOutcome,
)
from ecp_tools.model.days import BINS_PER_DOUBLING, Component, Day, Details
from ecp_tools.model.examples import FIGURES_OF_TOTALS, Example, worst_of_each
from ecp_tools.model.times import DAY_MS, overlap
from ecp_tools.model.totals import NANO, NUMBERS, Group, Mean, Part, ScoreTotals, Totals, with_rows
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.summary_days import days_of, parts_of
from ecp_tools.version import __version__

DAYS = StoredTable(
    "days", {"source_day": "BIGINT", "agent": "VARCHAR", "days": "VARCHAR"}, "source_day", "agent"
)
"""What one day's rows, and the stated summaries that start on it, add to an agent's `Day`s.

They are kept so that a night need not add up every earlier one again.
"""

_ROWS_PER_QUERY = 500_000
_PIECES_TO_JOIN = 1000


def _has_any(flags: Iterable[str]) -> str:
    return "({})".format(" OR ".join(f"list_contains(flags, '{flag}')" for flag in flags))


def _sum(amount: str, scale: int = 1) -> str:
    """Round each value to the unit before adding it, as a summary does."""
    return f"coalesce(sum(({amount} * {scale})::HUGEINT), 0)"


_IS_UNTIMED = f"kind IS NOT NULL OR {_has_any(PROVIDER_FAILURE_FLAGS)}"
_SERVED_LATENCY = f"if({_IS_UNTIMED}, NULL, nullif(latency_ms, 0))"
_RUN_DURATION = f"if(outcome = '{RunOutcome.COMPLETED}', nullif(latency_ms, 0), NULL)"
_NEGATIVE_FLAGS = " + ".join(f"list_contains(flags, '{flag}')::INT" for flag in NEGATIVE_FLAGS)
_TOTALS = {
    "records": "count_if(kind IS NULL)",
    "model_calls": "count_if(is_model_call)",
    "tool_calls": "count_if(is_tool_call)",
    "failures": f"count_if({_has_any(NEGATIVE_FLAGS)})",
    "provider_errors": f"count_if({_has_any(PROVIDER_FAILURE_FLAGS)})",
    "token_records": "count(coalesce(tokens_in, tokens_out)) FILTER (kind IS NULL)",
    "tokens_in": "coalesce(sum(tokens_in), 0)",
    "tokens_out": "coalesce(sum(tokens_out), 0)",
    "timed_records": f"count({_SERVED_LATENCY})",
    "latency_us": _sum(_SERVED_LATENCY, 10**3),
    "priced_records": "count(cost_usd) FILTER (kind IS NULL)",
    "cost_nano_usd": _sum("cost_usd", NANO),
    "confidence_records": "count(confidence)",
    "confidence_ppm": _sum("confidence", 10**6),
    "confidence_delivered": f"count_if(confidence IS NOT NULL AND NOT {_has_any(NEGATIVE_FLAGS)})",
    "runs": f"count(*) FILTER (kind = '{RUN}')",
    "failed_runs": f"count(*) FILTER (outcome = '{RunOutcome.FAILED}')",
    "cancelled_runs": f"count(*) FILTER (outcome = '{RunOutcome.CANCELLED}')",
    "timed_runs": f"count({_RUN_DURATION})",
    "run_duration_ms": _sum(_RUN_DURATION),
    "usage_records": f"count(*) FILTER (kind = '{USAGE}')",
}
"""The SQL for each number of `Totals`. Latency leaves out the calls that failed at the provider."""


_SCORE_TOTALS = (
    *("count(score_name)", _sum("score_value", NANO), "count(*) FILTER (score_value IN (0, 1))"),
    *(
        sql
        for value in (f"if(outcome = '{label}', score_value, NULL)" for label in (PASS, FAIL))
        for sql in (f"count({value})", _sum(value, NANO))
    ),
)


_TASK = "coalesce(run_id, nullif(session_id, ''), session_start::VARCHAR)"
_IS_OF_TOOL = "is_tool_call OR tool IS NOT NULL"
_DAY_COLUMNS = f"""
    agent, day, session_key, session_start, stated_end, hash({_TASK}) AS task,
    kind IS NULL AS is_call, {_NEGATIVE_FLAGS} AS negative_flags, cost_usd,
    coalesce(tokens_in, 0) AS tokens_in, coalesce(tokens_out, 0) AS tokens_out, tokens_cached,
    response_model, {_SERVED_LATENCY} AS latency, {_RUN_DURATION} AS duration,
    CASE WHEN score_name IS NOT NULL THEN 'score' WHEN {_IS_OF_TOOL} THEN 'tool' ELSE 'model' END
        AS part_kind,
    coalesce(score_name, tool, if(is_tool_call, NULL, model), '') AS part_name,
    if(run_id IS NULL, hash(session_id, session_start), hash(run_id)) AS example,
    ts, run_id, session_id, trace_id, reason, confidence, score_value, kind = '{RUN}' AS is_run,
    outcome = '{RunOutcome.FAILED}' AS is_failed_run,
    outcome = '{RunOutcome.CANCELLED}' AS is_cancelled_run,
    {_has_any(["hedged"])} AS is_hedged,
    {_has_any(PROVIDER_FAILURE_FLAGS)} AS is_unserved
"""
_AgentDay: TypeAlias = tuple[str, int]


def _counted_flags() -> tuple[str, ...]:
    return *standard_flags(), *PROVIDER_FAILURE_FLAGS


def _totals_by(rows: str, *keys: str) -> str:
    """Return a query for some keys and what `_read_totals` takes. A group can have several rows."""
    flags = ", ".join(f"count_if({_has_any([flag])})" for flag in _counted_flags())
    numbers, scores = ", ".join(_TOTALS[name] for name in NUMBERS), ", ".join(_SCORE_TOTALS)
    return f"""
        SELECT {", ".join([*keys, *Group._fields])}, max(ts), reason, score_name,
            [{numbers}], [{flags}], [{scores}]
        FROM {rows} WHERE {HAS_OWN_ROW} GROUP BY ALL
    """


def _read_totals(values: Sequence[Any]) -> tuple[Group, int, Totals]:
    """Return a `Group`, the time of its last row, and its `Totals`."""
    day, *names, last_ts, reason, score_name, numbers, flags, scores = values
    totals = Totals(*numbers)._replace(
        flags={flag: n for flag, n in zip(_counted_flags(), flags, strict=True) if n},
        scores={unescaped(score_name): ScoreTotals(*scores)} if score_name else {},
    )
    totals = totals._replace(reasons={reason: totals.failed_runs}) if reason else totals
    return Group(day, *map(unescaped, names)), last_ts, totals


def _in_batches(tables: Tables, days: Container[int]) -> list[list[int]]:
    """Gather days, oldest first, until a query over them is worth its planning."""
    counts = (
        f"SELECT day, count(*) FROM {tables.store.rows(RECORDS, days)} GROUP BY day ORDER BY day"
    )
    batches = gathered(tables.database.rows(counts), itemgetter(1), _ROWS_PER_QUERY)
    return [[day for day, _ in batch] for batch, _ in batches]


def _stated(tables: Tables, sessions: str) -> Iterator[SessionRow]:
    query = f"FROM {sessions} WHERE stated IS NOT NULL AND NOT is_archived ORDER BY session_start"
    return map(SessionRow.of, tables.database.rows(query))


def parts(tables: Tables, period: range, *, by_session: bool) -> Iterator[Part]:
    """Yield the totals by agent, day, model, tool and version that reach into some days."""
    times = "coalesce(session_start, ts)", "coalesce(session_end, ts)"
    keys = ("agent", "session_key", *times, "run_id") if by_session else ("agent",)
    for days in _in_batches(tables, period):
        rows = tables.placed_records(days, "true" if by_session else WITHOUT_ROWS)
        for row in tables.database.rows(_totals_by(rows, *keys)):
            group, _, totals = _read_totals(row[len(keys) :])
            part = Part.of(unescaped(row[0]), group, totals)._replace(has_rows=True)
            if by_session:
                part = part._replace(session=(unescaped(row[1]), *row[2:4]), run_id=row[4])
            yield part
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
                JOIN (SELECT DISTINCT * FROM members) AS m ON {same}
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
                AND {_has_any(FAILURE_FLAGS)}
            ORDER BY ts DESC, fingerprint LIMIT {most - len(found)}
        """)
        found += map(read_action, rows)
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
    store, fields = tables.store, (*Day._fields, *Details._fields, *Totals._fields)
    version = " ".join((__version__, *fields, *FIGURES_OF_TOTALS))
    outdated = tables.outdated_days | {*store.lost_days(DAYS), *store.lost_days(EXAMPLES)}
    if tables.notes.days_version != version:
        outdated = store.days(DAYS) | store.days(RECORDS) | store.days(SESSIONS)
    tables.notes.days_version, tables.outdated_days = version, set()
    if not outdated:
        return
    store.drop(DAYS, outdated)
    store.drop(EXAMPLES, outdated)
    pieces: dict[tuple[int, str], list[Day]] = defaultdict(list)
    for days in _in_batches(tables, outdated):
        for agent, day in _days_of_rows(tables, days):
            pieces[day.number, agent].append(day)
    store_examples(tables, _add_stated(tables, outdated, pieces))
    rows = (
        (*source, json.dumps(list(map(_write_day, Day.joined(days))), separators=(",", ":")))
        for source, days in pieces.items()
    )
    tables.database.load("new_days", DAYS.columns, rows)
    store.insert(DAYS, "FROM new_days")


def _add_stated(
    tables: Tables, outdated: Collection[int], pieces: Mapping[tuple[int, str], list[Day]]
) -> Iterator[tuple[int, str, int, Example]]:
    """Add the sessions without rows to the pieces of their source day, and yield their examples."""
    stated, last = _stated(tables, tables.store.rows(SESSIONS, outdated)), max(outdated)
    for source, sessions in groupby(stated, lambda each: min(each.session_start // DAY_MS, last)):
        examples: dict[_AgentDay, list[Example]] = defaultdict(list)
        for session in sessions:
            line, its_pieces = session.stated_line, pieces[source, session.agent]
            for day in days_of(line, tables.latest_ts):
                its_pieces.append(day)
                own = examples[session.agent, day.number]
                own += day.as_examples(line.id, "" if session.is_external else session.session_id)
                if len(its_pieces) > _PIECES_TO_JOIN:
                    its_pieces[:], own[:] = Day.joined(its_pieces), worst_of_each(own)
        for key, own in examples.items():
            yield from ((source, *key, example) for example in worst_of_each(own))


def _days_of_rows(tables: Tables, days: Collection[int]) -> Iterator[tuple[str, Day]]:
    rows = tables.placed_records(days, WITHOUT_ROWS)
    breakdowns: dict[_AgentDay, list[tuple[Group, Totals]]] = defaultdict(list)
    last_seen: dict[_AgentDay, int] = defaultdict(int)
    for agent, *values in tables.database.rows(_totals_by(rows, "agent")):
        group, last_ts, totals = _read_totals(values)
        breakdowns[key := (unescaped(agent), group.day)].append((group, totals))
        last_seen[key] = max(last_seen[key], last_ts)
    placed = f"FROM {tables.placed_records(days)} WHERE {HAS_OWN_ROW}"
    tables.database.create("day_rows", f"SELECT {_DAY_COLUMNS} {placed}")
    store_examples_of_rows(tables)
    sessions = _sessions_by_day(tables)
    tasks, details = _tasks_by_day(tables), _details_by_day(tables)
    tables.database.run("DROP TABLE day_rows")
    for key, breakdown in breakdowns.items():
        count, medians = tasks.get(key, (0, {}))
        day = Day.of(key[1], with_rows({}, breakdown))._replace(
            sessions=0 if tables.grouping.by == "day" else sessions.get(key, 0),
            last_seen=last_seen[key],
            tasks=count,
            medians=medians,
            details=details[key],
        )
        yield key[0], day


def _tasks_by_day(tables: Tables) -> dict[_AgentDay, tuple[int, dict[str, Mean]]]:
    """Return for each agent and day the number of its tasks, and the medians among them."""
    names = "cost", "tokens", "steps", "duration"
    rows = tables.database.rows(f"""
        SELECT agent, day, count(steps), {", ".join(f"[median({n}), count({n})]" for n in names)}
        FROM (
            SELECT agent, day, task, sum(cost_usd) AS cost, sum(tokens_in + tokens_out) AS tokens,
                nullif(count_if(is_call), 0) AS steps, max(duration) AS duration
            FROM day_rows GROUP BY ALL
        ) GROUP BY ALL
    """)
    return {
        (unescaped(agent), day): (
            tasks,
            {name: Mean(m * n, n) for name, (m, n) in zip(names, medians, strict=True) if n},
        )
        for agent, day, tasks, *medians in rows
    }


def _details_by_day(tables: Tables) -> Mapping[_AgentDay, dict[Component, Details]]:
    rows = tables.database.rows(f"""
        SELECT agent, day, part_kind AS kind, part_name AS name,
            histogram(round({BINS_PER_DOUBLING} * log2(latency))::INT), count(DISTINCT task),
            sum(tokens_in), sum(tokens_cached), histogram(response_model)
        FROM day_rows WHERE is_call GROUP BY ALL ORDER BY kind, name
    """)
    details: dict[_AgentDay, dict[Component, Details]] = defaultdict(dict)
    for agent, day, kind, name, latencies, tasks, tokens_in, cached, answers in rows:
        answered_by = {unescaped(model): calls for model, calls in (answers or {}).items()}
        details[unescaped(agent), day][Component(kind, unescaped(name))] = Details(
            latencies or {}, tasks, tokens_in or 0, cached or 0, answered_by
        )
    return details


def _sessions_by_day(tables: Tables) -> dict[_AgentDay, int]:
    """Count each agent's sessions on each day, but for those that a stated summary adds."""
    rows = tables.database.rows(f"""
        SELECT agent, day, count(DISTINCT (session_key, session_start)) FROM day_rows
        WHERE is_call AND stated_end // {DAY_MS} IS DISTINCT FROM day GROUP BY ALL
    """)
    return {(unescaped(agent), day): count for agent, day, count in rows}


def _write_day(day: Day) -> list[object]:
    """Write a day's fields in order. JSON has only texts as keys, so others go in lists."""
    fields = day._asdict()
    fields["components"] = list(day.components.items())
    fields["details"] = [
        (component, list(latencies), list(latencies.values()), *rest)
        for component, (latencies, *rest) in day.details.items()
    ]
    return list(fields.values())


def _read_day(values: list[Any]) -> Day:
    fields = dict(zip(Day._fields, values, strict=True))
    return Day._make(values)._replace(
        totals=_as_totals(fields["totals"]),
        components={Component(*name): _as_totals(each) for name, each in fields["components"]},
        medians={name: Mean(*each) for name, each in fields["medians"].items()},
        details={
            Component(*name): Details(dict(zip(steps, calls, strict=True)), *rest)
            for name, steps, calls, *rest in fields["details"]
        },
    )


def _as_totals(values: list[Any]) -> Totals:
    *others, scores = values
    return Totals._make([*others, {name: ScoreTotals(*each) for name, each in scores.items()}])
