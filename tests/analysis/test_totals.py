"""`ecp report`, on records, ledgers and both."""

import json
from collections import Counter
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecp_tools
from tests.strategies import seeded
from tests.support import (
    DAY,
    FIXTURES,
    FLEET,
    HOUR,
    START,
    ecp,
    ecp_json,
    history,
    jsonl,
    record,
    write,
)

KEYS = ("agent", "model", "tool", "version", "day", "week", "month")
SUMS = ("records", "failures", "provider_errors", "tokens_in", "tokens_out", "cost_usd")
FORMAT_1 = FIXTURES / "formats" / "1"
CALLS = [
    record(0, model="large", tokens_in=10, tokens_out=2, cost_usd=0.1, latency_ms=100),
    record(1, model="large", tokens_in=5, cost_usd=0.2, latency_ms=201, flags=["error", "retried"]),
    record(2, model="small", flags=["http_5xx"]),
    record(3, action="tool_call", tool="search", flags=["error"], latency_ms=7),
]

metas = st.fixed_dictionaries(
    {"flags": st.lists(st.sampled_from(["error", "retried", "hedged", "http_5xx"]), unique=True)},
    optional={
        "session_id": st.sampled_from(["one", "two"]),
        "model": st.sampled_from(["large", "small"]),
        "tool": st.sampled_from(["search", "shell"]),
        "version": st.sampled_from(["1.9", "1.10"]),
        "tokens_in": st.integers(0, 9999),
        "tokens_out": st.integers(0, 999),
        "cost_usd": st.integers(0, 10**6).map(lambda micros: micros / 10**6),
        "latency_ms": st.integers(0, 60_000),
    },
)
logs = st.lists(
    st.tuples(
        st.sampled_from(["a", "b"]),
        st.integers(-3 * 24, 3 * 24).map(lambda hours: START + hours * HOUR),
        st.sampled_from(["llm_call", "tool_call"]),
        metas,
    ),
    min_size=1,
    max_size=25,
).map(lambda rows: [record(n, *fields, **meta) for n, (*fields, meta) in enumerate(rows)])


def group_of(each, keys):
    moment = datetime.fromtimestamp(each["ts"] / 1000, UTC)
    times = {"day": f"{moment:%Y-%m-%d}", "week": f"{moment:%G-W%V}", "month": f"{moment:%Y-%m}"}
    return tuple((each["meta"] | {"agent": each["agent"]} | times).get(key) for key in keys)


def rows_of(records, *options):
    return ecp_json("report", *options, stdin=jsonl(records))["rows"]


@seeded(60)
@given(logs, st.lists(st.sampled_from(KEYS), min_size=1, unique=True), st.data())
def test_a_ledger_gives_the_table_of_its_records_and_rows_add_up(records, keys, data):
    grouping = data.draw(st.sampled_from(["session", "gap", "day"]))
    first_night = data.draw(st.integers(1, len(records)))
    with TemporaryDirectory() as name:
        log, ledger = Path(name, "log"), Path(name, "ledger")
        for night in (records[:first_night], records):
            ecp_tools.summarize(write(log, night), ledger=ledger, by=grouping)
        table, *others = (
            ecp_tools.report(paths, group_by=keys) for paths in (log, ledger, [ledger, log])
        )
    assert [(each.rows, each.total) for each in others] == [(table.rows, table.total)] * 2
    counts = {tuple(row.group.values()): row.records for row in table.rows}
    assert counts == Counter(group_of(each, keys) for each in records)
    for figure in SUMS:
        summed = sum(getattr(row, figure) or 0 for row in table.rows)
        assert summed == pytest.approx(getattr(table.total, figure) or 0)
    assert table.total.tokens_in == sum(each["meta"].get("tokens_in", 0) for each in records)


def test_all_127_groupings_of_imported_traces_are_the_same_from_their_ledger(tmp_path):
    log, ledger = tmp_path / "log", tmp_path / "ledger"
    write(log, ecp_tools.import_records(FIXTURES / "traces" / "codex"))
    ecp_tools.summarize(log, ledger=ledger)
    for keys in (each for size in range(1, 8) for each in combinations(KEYS, size)):
        of_log, of_ledger = (ecp_tools.report(path, group_by=keys).rows for path in (log, ledger))
        assert of_log == of_ledger
        assert sum(row.records for row in of_log) == 17


def test_the_figures_of_a_row():
    assert [list(row.values())[:12] for row in rows_of(CALLS, "--group-by=model,tool")] == [
        ["large", None, 2, 1, 0.0, 0, 15, 2, 0.3, 150.5, 100.0, 201.0],
        ["small", None, 1, 0, 1.0, 1, 0, 0, None, None, None, None],
        [None, "search", 1, 1, 0.0, 0, 0, 0, None, 7.0, 7.0, 7.0],
    ]


def test_a_stated_cost_of_nothing_is_not_null():
    assert rows_of([record(0, cost_usd=0)])[0]["cost_usd"] == 0


def test_calls_without_a_cost_are_counted_aloud():
    records = [record(0, cost_usd=0.5), record(1), record(2)]
    for format_name in ("text", "csv", "json", "markdown"):
        run = ecp("report", f"--format={format_name}", stdin=jsonl(records))
        assert "The cost leaves out 2 model calls" in run.output
    assert "≥$0.5000" in ecp("report", stdin=jsonl(records)).stdout


def test_records_count_by_their_own_day_and_both_ends_are_included():
    midnight = START + 15 * HOUR
    times = [midnight - 1, midnight, midnight + DAY - 1, midnight + DAY]
    records = [record(n, ts=ts, session_id="long") for n, ts in enumerate(times)]
    rows = rows_of(records, "--group-by=day", "--since=2026-03-02", "--until=2026-03-02")
    assert [(row["day"], row["records"]) for row in rows] == [("2026-03-02", 2)]


def test_a_week_belongs_to_the_year_of_its_thursday():
    new_years_eve = int(datetime(2025, 12, 31, tzinfo=UTC).timestamp() * 1000)
    (row,) = rows_of([record(0, ts=new_years_eve)], "--group-by=week,month")
    assert (row["week"], row["month"]) == ("2026-W01", "2025-12")


@pytest.mark.parametrize(
    "options", [["--group-by= Agent , MODEL"], ["--group-by=agent", "--group-by=model"]]
)
def test_keys_as_users_type_them(options):
    assert rows_of(CALLS, *options) == rows_of(CALLS, "--group-by=agent,model")


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--group-by=modle", "model"), ("--since=2026-04-01", "no record"), ("--agent=x", "x")],
)
def test_a_table_of_nothing_is_an_error(option, cause):
    run = ecp("report", option, stdin=jsonl(CALLS))
    assert (run.exit_code, run.stdout) == (2, "")
    assert cause in run.stderr


@pytest.mark.parametrize("key", KEYS)
def test_format_1_drops_nothing(key):
    table, true = (
        ecp_tools.report(FORMAT_1 / name, group_by=key)
        for name in ("ledger.jsonl", "records.jsonl")
    )
    without_rows = {"p50_latency_ms": None, "p95_latency_ms": None, "has_rows": False}
    assert table.total == replace(true.total, unpriced_calls=0, **without_rows)
    assert sum(row.records for row in table.rows) == table.unsplit_records == 6
    assert sum(row.cost_usd or 0 for row in table.rows) == pytest.approx(true.total.cost_usd)


def test_format_1_does_not_share_a_sessions_cost_among_its_models():
    rows = ecp_json("report", FORMAT_1 / "ledger.jsonl", "--group-by=model")["rows"]
    assert [(r["model"], r["records"], r["tokens_in"], r["cost_usd"]) for r in rows] == [
        ("large", 2, None, None),
        ("small", 1, None, None),
        (None, 3, 0, None),
        ("(unknown)", 0, 10, 0.3000001),
    ]


def test_a_summary_that_crosses_midnight_has_a_month_but_no_day():
    (line,) = history([5])
    line["session_end"] += DAY
    run = ecp(
        "report", "--group-by=month,day", "--until=2026-03-01", "--format=json", stdin=jsonl([line])
    )
    (row,) = json.loads(run.stdout)["rows"]
    assert (row["month"], row["day"], row["records"]) == ("2026-03", "(unknown)", 100)
    assert "may lie outside --since and --until" in run.stderr


def test_records_that_contradict_the_ledger_are_not_passed_over_in_silence(tmp_path):
    ledger = write(tmp_path / "ledger", ecp_json("summarize", stdin=jsonl(CALLS)))
    log = write(tmp_path / "log", [CALLS[0], record(9, ts=START + 1), *CALLS[1:]])
    assert len(ecp_json("report", ledger, log)["conflicts"]) == 1
    assert "The records contradict 1 summary" in ecp("report", ledger, log).stdout
    assert ecp("report", ledger, log, "--strict").exit_code == 2


def test_a_rename_joins_rows_and_an_outage_hides_none():
    events = [
        {"kind": "renamed", "agent": "researcher", "to": "code-reviewer"},
        {"kind": "outage", "date": date(2026, 3, 2)},
    ]
    rows = ecp_tools.report(FLEET, events=events).rows
    assert [(row.group["agent"], row.records) for row in rows] == [
        ("code-reviewer", 1483),
        ("support-bot", 751),
    ]


@pytest.mark.parametrize("arguments", [{"group_by": []}, {"group_by": [3]}, {"since": "x"}])
def test_bad_arguments(arguments):
    with pytest.raises(ecp_tools.InvalidValueError):
        ecp_tools.report(FLEET, **arguments)


def test_an_age_selects_whole_days(tmp_path):
    yesterday = int((datetime.now(UTC) - timedelta(days=1)).timestamp()) * 1000 // DAY * DAY
    log = write(tmp_path / "log", [record(0, ts=yesterday - DAY), record(1, ts=yesterday)])
    assert ecp_tools.report(log, since=timedelta(days=1)).total.records == 1
