"""Keeps each day's worst runs and sessions by every figure, so that they are sought only once."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from ecp_tools.ledger.database import unescaped
from ecp_tools.ledger.store import StoredTable
from ecp_tools.ledger.tables import Tables
from ecp_tools.model.actions import SessionKey
from ecp_tools.model.examples import (
    FIGURES_OF_COMPONENTS,
    FIGURES_OF_SCORES,
    MOST_EXAMPLES,
    Example,
    Ranking,
)

EXAMPLES = StoredTable(
    "examples",
    {"source_day": "BIGINT", "agent": "VARCHAR", "on_day": "BIGINT"}
    | dict.fromkeys(Ranking._fields, "VARCHAR")
    | dict.fromkeys(Example._fields[1:], "VARCHAR")
    | {"value": "DOUBLE", "ts": "BIGINT", "session_start": "BIGINT"},
    day="source_day",
    order="agent, on_day, figure, kind, name, value, ts",
)
"""Each belongs to the same source day as its part of `DAYS`."""

_FIGURES = {
    "latest": ("max", "(is_call OR is_run)::INT"),
    "failed_runs": ("max", "is_failed_run::INT"),
    "cancelled_runs": ("max", "is_cancelled_run::INT"),
    "failures": ("sum", "(negative_flags > 0)::INT"),
    "provider_errors": ("sum", "is_unserved::INT"),
    "failed_calls": ("sum", "(negative_flags > 0 OR is_unserved)::INT"),
    "hedged": ("sum", "is_hedged::INT"),
    "overconfidence": ("sum", "confidence - (negative_flags = 0)::INT"),
    "cost": ("sum", "cost_usd"),
    "tokens": ("sum", "tokens_in + tokens_out"),
    "latency": ("max", "latency"),
    "duration": ("max", "duration"),
    "steps": ("sum", "is_call::INT"),
    "lowest": ("avg", "-score_value"),
    "highest": ("avg", "score_value"),
}
"""How each figure adds up, and what a row adds. More is worse."""
_OF_WHOLES = [figure for figure in _FIGURES if figure not in FIGURES_OF_SCORES]
_OF_PARTS = (*FIGURES_OF_COMPONENTS, *FIGURES_OF_SCORES)
_LATEST_TASKS = 1000
"""Among so many of a day's tasks, those without a tool are sought."""


def store_examples_of_rows(tables: Tables) -> None:
    """Store the examples among the table `day_rows`."""
    database = tables.database
    database.create("wholes", _tasks("''", "''", _OF_WHOLES))
    database.create("parts", _tasks("part_kind", "part_name", _OF_PARTS))
    unused = f"""
        SELECT agent, day, kind, name, ts, latest AS unused, latest_row AS unused_row FROM (
            SELECT * EXCLUDE (kind, name) FROM wholes WHERE failed_runs IS NOT TRUE
            QUALIFY rank() OVER (PARTITION BY agent, day ORDER BY ts DESC) <= {_LATEST_TASKS}
        )
        JOIN (SELECT DISTINCT agent, day, kind, name FROM parts WHERE kind = 'tool')
            USING (agent, day)
        ANTI JOIN parts USING (agent, day, example, kind, name)
    """
    # One after the other, so that they do not compete for memory.
    database.create("worst", _worst("wholes", _OF_WHOLES))
    database.run(f"INSERT INTO worst {_worst('parts', _OF_PARTS)}")
    database.run(f"INSERT INTO worst {_worst(f'({unused})', ['unused'])}")
    database.create(
        "new_examples",
        """
        SELECT day AS source_day, day AS on_day, agent, figure, kind, name, worst.ts,
            if(figure = 'lowest', 0 - value, value) AS value, run_id, trace_id, reason,
            nullif(session_id, '') AS session_id, NULL AS summary_id, session_start
        FROM worst JOIN day_rows ON day_rows.rowid = worst_row
        """,
    )
    tables.store.insert(EXAMPLES, "FROM new_examples")
    database.run("DROP TABLE wholes; DROP TABLE parts; DROP TABLE worst; DROP TABLE new_examples")


def _tasks(kind: str, name: str, figures: Iterable[str]) -> str:
    """Return a query for each task's figures, and for the row that adds most to each."""
    columns = (
        f"{add_up}({part})::DOUBLE AS {figure}, arg_max(rowid, {part}) AS {figure}_row"
        for figure in figures
        for add_up, part in [_FIGURES[figure]]
    )
    return f"""
        SELECT agent, day, example, {kind} AS kind, {name} AS name, max(ts) AS ts,
            {", ".join(columns)}
        FROM day_rows GROUP BY ALL
    """


def _worst(tasks: str, figures: Iterable[str]) -> str:
    """Return a query for the worst tasks. A window can spill, which `max(x, 3)` cannot."""
    pairs = ", ".join(f"({figure}, {figure}_row) AS '{figure}'" for figure in figures)
    return f"""
        SELECT figure, kind, name, value, ts, worst_row
        FROM {tasks} UNPIVOT ((value, worst_row) FOR figure IN ({pairs}))
        WHERE value > 0 OR kind = 'score' AND figure IN {FIGURES_OF_SCORES}
        QUALIFY row_number() OVER (
            PARTITION BY agent, day, figure, kind, name ORDER BY value DESC, ts DESC, worst_row
        ) <= {MOST_EXAMPLES}
    """


def store_examples(tables: Tables, examples: Iterable[tuple[int, str, int, Example]]) -> None:
    """Store examples of sessions without rows, each after its source day, its agent and its day."""
    rows = ((*place, *example.ranking, *example[1:], None) for *place, example in examples)
    tables.database.load("new_examples", EXAMPLES.columns, rows)
    tables.store.insert(EXAMPLES, "FROM new_examples")


def examples_by_day(
    tables: Tables, days_by_agent: Mapping[str, Collection[int]]
) -> dict[tuple[str, int], list[Example]]:
    """Return the examples of some agents, each on some days."""
    if not (days := set[int]().union(*days_by_agent.values())):
        return {}
    wanted = ((agent, day) for agent, own in days_by_agent.items() for day in own)
    tables.database.load("wanted_days", {"agent": "VARCHAR", "on_day": "BIGINT"}, wanted)
    stated = tables.days_of(f"FROM {tables.sessions(days)} WHERE stated IS NOT NULL")
    rows = tables.database.rows(f"""
        SELECT * EXCLUDE (source_day, day) FROM {tables.store.rows(EXAMPLES, days.union(stated))}
        SEMI JOIN wanted_days USING (agent, on_day)
    """)
    found = []
    for agent, day, figure, kind, name, value, ts, *texts, start in rows:
        example = Example(Ranking(figure, kind, unescaped(name)), value, ts, *map(unescaped, texts))
        session_id = example.session_id if tables.grouping.by == "session" else None
        session = SessionKey(unescaped(agent), session_id or ""), None if example.run_id else start
        found.append((session, day, example))
    ids = tables.summary_ids({(key, start) for (key, start), *_ in found if start is not None})
    examples = defaultdict(list)
    for session, day, example in found:
        with_id = example._replace(summary_id=ids[session]) if session in ids else example
        examples[session[0].agent, day].append(with_id)
    return examples
