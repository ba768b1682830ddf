"""Latency from the rows, and the rows as other engines read them."""

import re
from random import Random

import pytest

import ecp_tools
from tests.ledger.steps import lose_memory, update
from tests.support import DAY, ROOT, START, ecp, ecp_json, loads, record, run_record, score_record

TIMEOUT = {"latency_ms": 30_000, "flags": ["error", "provider_error"]}


def test_percentiles_are_latencies_that_calls_had(ledger):
    calls = [record(n, model="a", latency_ms=n + 1) for n in range(100)]
    update(ledger, [*calls, record(200, model="b", latency_ms=7), record(201, model="c")])
    report = ecp_json("report", ledger, "--group-by=model")
    figures = [(row["p50_latency_ms"], row["p95_latency_ms"]) for row in report["rows"]]
    assert figures == [(50, 95), (7, 7), (None, None)]
    assert (report["total"]["p50_latency_ms"], report["total"]["p95_latency_ms"]) == (50, 95)


def test_percentiles_are_unknown_without_rows(ledger):
    update(ledger, [record(n, latency_ms=10) for n in range(3)])
    lose_memory(ledger)
    assert ecp_json("report", ledger)["total"]["p95_latency_ms"] is None
    assert "Percentiles are unknown" in ecp("report", ledger).output


def test_a_summary_that_times_failed_calls_too_gives_its_day_no_latency(ledger):
    tools = [record(n, action="tool_call", tool="t", latency_ms=5) for n in range(3)]
    update(ledger, [*tools, record(5, model="m", latency_ms=900), record(6, model="m", **TIMEOUT)])
    lose_memory(ledger)
    rows = ecp_tools.report(ledger, group_by=["tool"])
    assert [row.mean_latency_ms for row in (*rows.rows, rows.total)] == [5, None, None]
    (day,) = ecp_tools.monitor(ledger=ledger).agents[0].activity.days
    assert (day.totals.records, day.totals.timed_records) == (5, 0)


def test_every_command_leaves_out_the_latency_of_calls_that_failed_at_the_provider(ledger):
    calls = [
        record(
            100 * day + n,
            ts=START + day * DAY + n,
            version=str(n % 2),
            session_id=f"{day} {n // 10}",
            **(TIMEOUT if n % 5 < 3 else {"latency_ms": 1000}),
        )
        for day in range(5)
        for n in range(100)
    ]
    update(ledger, calls)
    total = ecp_tools.report(ledger).total
    assert (total.mean_latency_ms, total.p50_latency_ms, total.p95_latency_ms) == (1000, 1000, 1000)
    compared = ecp_tools.compare(ledger, control="version=0", candidate="version=1")
    (latency,) = (each for each in compared.metrics if each.metric == "latency")
    assert (latency.control, latency.candidate) == pytest.approx((1000, 1000))
    (agent,) = ecp_tools.monitor(ledger=ledger).agents
    assert {day.totals.latency_us / day.totals.timed_records for day in agent.activity.days} == {
        10**6
    }


def test_clickhouse_gets_our_totals_from_the_documented_query(ledger, monkeypatch):
    chdb = pytest.importorskip("chdb")
    rng = Random(1)
    flags = [[], [], [], ["error"], ["retried", "incomplete"], ["error", "http_5xx"], ["hedged"]]
    calls = [
        record(
            n,
            rng.choice(["bot", "ü"]),
            START + rng.randrange(3 * DAY),
            flags=rng.choice(flags),
            latency_ms=rng.randrange(900),
            tokens_in=rng.randrange(99),
            tokens_out=n,
            cost_usd=rng.random(),
        )
        for n in range(600)
    ]
    update(ledger, calls[:400])
    update(ledger, calls[200:])
    outcomes = ["completed", "failed", "cancelled"]
    runs = [run_record(f"run-{n}", START + n, outcomes[n % 3], duration_ms=9000) for n in range(7)]
    update(ledger, [*runs, score_record("score-1", START + DAY, 0, label="fail", run_id="run-1")])
    (query,) = re.findall(
        r"```sql\n(.*?)```", (ROOT / "docs/reference/rows.md").read_text("utf-8"), re.DOTALL
    )
    monkeypatch.chdir(ledger.parent)
    theirs = loads(str(chdb.query(query, "JSONEachRow")))
    ours = ecp_json("report", ledger, "--group-by=agent,day")["rows"]
    assert len(theirs) == len(ours) == 8
    for their_row, our_row in zip(theirs, ours, strict=True):
        assert their_row == pytest.approx({name: our_row[name] for name in their_row}, abs=1e-3)
