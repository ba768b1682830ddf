"""What must hold for any records, however they are cut up."""

import tempfile
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecp_tools
from tests.ledger.steps import lose_memory
from tests.strategies import seeded
from tests.support import DAY, HOUR, MINUTE, START, loads, record, write

pytestmark = pytest.mark.usefixtures("as_if_large")

pauses = st.sampled_from([0, 0, 0, 1, 29 * MINUTE, 30 * MINUTE, 30 * MINUTE + 1, 11 * HOUR, DAY])
details = st.fixed_dictionaries(
    {},
    optional={
        "session_id": st.sampled_from(["", "a", "b", "unknown"]),
        "model": st.sampled_from(["large", "small"]),
        "tool": st.sampled_from(["search", "shell"]),
        "version": st.sampled_from(["1.0", "2.0"]),
        "flags": st.lists(
            st.sampled_from(["error", "hedged", "streaming", "heartbeat", "http_5xx"]), max_size=2
        ),
        "cost_usd": st.sampled_from([0.1, 0.2, 0.7, 1e-07, 3, 1e300]),
        "confidence": st.floats(0, 1),
        "latency_ms": st.sampled_from([0, 7, 2.0, 10**30]),
    },
)
groupings = st.fixed_dictionaries(
    {
        "by": st.sampled_from(["session", "gap", "day"]),
        "idle_gap": st.none() | st.just(timedelta(hours=12)),
        "exclude_flags": st.sampled_from([(), ("heartbeat",)]),
        "allow_empty": st.just(True),
    }
)

settle_periods = st.sampled_from([None, timedelta(0), timedelta(hours=1), timedelta(days=1)])


@st.composite
def logs(draw):
    """Records in order of time, from just before midnight, many in one millisecond."""
    ts, records = START + 15 * HOUR - MINUTE, []
    for number in range(draw(st.integers(1, 25))):
        ts += draw(pauses)
        records.append(
            record(number, draw(st.sampled_from(["bot", "bot", "ant"])), ts, **draw(details))
        )
    return records


@st.composite
def deliveries(draw, records):
    """Lists that hold every record at least once, in any order."""
    count = draw(st.integers(1, 6))
    nights = [draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=3)) for _ in records]
    return [
        [each for each, its_nights in zip(records, nights, strict=True) if night in its_nights]
        for night in range(count)
    ]


def counted(summaries):
    return sum(summary.record_count for summary in summaries)


def as_bytes(result):
    return "".join(summary.to_json() + "\n" for summary in result.summaries).encode()


@seeded(60)
@given(logs(), groupings, st.data())
def test_shuffling_splitting_or_repeating_changes_no_summary(records, options, data):
    mixed = data.draw(st.permutations(records + records[::3]))
    cut = data.draw(st.integers(0, len(mixed)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        expected = ecp_tools.summarize(write(folder / "all", records), **options)
        parts = [write(folder / "a", mixed[:cut]), write(folder / "b", mixed[cut:])]
        assert as_bytes(ecp_tools.summarize(parts, **options)) == as_bytes(expected)


@seeded(15)
@given(logs(), groupings, st.data())
def test_any_schedule_of_updates_and_rotations_gives_the_bytes_of_one_run(records, options, data):
    with tempfile.TemporaryDirectory() as name:
        log, ledger = Path(name, "log"), Path(name, "ledger")
        settle = data.draw(settle_periods)
        oldest = seen = 0
        while seen < len(records):
            oldest = data.draw(st.integers(oldest, seen))
            seen = data.draw(st.integers(seen + 1, min(seen + 6, len(records))))
            write(log, records[oldest:seen])
            update = ecp_tools.summarize(log, ledger=ledger, settle=settle, **options)
            assert update.ok
        again = ecp_tools.summarize(log, ledger=ledger, **options)
        assert (again.ok, again.added, again.extended) == (True, 0, 0)
        audit = ecp_tools.audit(ledger, log, allow_empty=True)
        assert (audit.failed, audit.uncovered_early) == ((), 0) or not audit.sessions

        expected = ecp_tools.summarize(write(log, records), **options)
        assert ledger.read_bytes() == as_bytes(expected)
        assert ecp_tools.validate(ledger, allow_empty=True).rules == {}
        audit = ecp_tools.audit(ledger, log, allow_empty=True)
        assert all(session.status == "verified" for session in audit.sessions)


@seeded(15)
@given(logs(), groupings, st.data())
def test_a_rebuild_after_late_records_gives_the_bytes_of_one_run(records, options, data):
    on_time = [each for each in records if data.draw(st.booleans())]
    with tempfile.TemporaryDirectory() as name:
        log, ledger = Path(name, "log"), Path(name, "ledger")
        settle = data.draw(settle_periods)
        ecp_tools.summarize(write(log, on_time), ledger=ledger, settle=settle, **options)
        ecp_tools.summarize(write(log, records), ledger=ledger, settle=settle, **options)
        assert ecp_tools.validate(ledger, allow_empty=True).rules == {}
        assert ecp_tools.summarize(log, ledger=ledger, rebuild=True, **options).ok
        assert ledger.read_bytes() == as_bytes(ecp_tools.summarize(log, **options))


@seeded(15)
@given(logs(), groupings, st.data())
def test_late_overlapping_and_repeated_deliveries_give_the_bytes_of_one_run(records, options, data):
    with tempfile.TemporaryDirectory() as name:
        log, ledger = Path(name, "log"), Path(name, "ledger")
        for delivery in data.draw(deliveries(records)):
            write(log, delivery)
            preview = ecp_tools.drift([ledger, log], **options) if ledger.exists() else None
            update = ecp_tools.summarize(log, ledger=ledger, **options)
            assert (update.conflicts, update.tally) == ((), ecp_tools.RecordTally())
            if preview:
                judged = {summary for agent in preview.agents for summary in agent.history}
                assert judged == set(update.summaries)
        assert ledger.read_bytes() == as_bytes(ecp_tools.summarize(write(log, records), **options))


@seeded(20)
@given(logs(), groupings, settle_periods, st.data())
def test_old_records_or_a_lost_memory_count_none_twice_and_hide_no_shortfall(
    records, options, settle, data
):
    # Each record has a flag of its own, so the ledger shows how often each was counted.
    for each in records:
        each["meta"] = each.get("meta", {})
        each["meta"]["flags"] = [*each["meta"].get("flags", ()), each["id"]]
    with tempfile.TemporaryDirectory() as name:
        log, ledger = Path(name, "log"), Path(name, "ledger")
        before = Counter()
        for delivery in data.draw(deliveries(records)):
            if data.draw(st.integers(0, 3)) == 0:
                lose_memory(ledger)
            result = ecp_tools.summarize(
                write(log, delivery), ledger=ledger, settle=settle, **options
            )
            flags = Counter()
            for summary in result.summaries:
                flags.update(summary.meta["other_flags"])
            times_counted = Counter({each["id"]: flags[each["id"]] for each in records})
            assert max(times_counted.values()) <= 1
            assert times_counted >= before
            assert times_counted.total() == counted(result.summaries)
            assert ecp_tools.report(ledger, allow_empty=True).total.records == times_counted.total()
            before = times_counted

            owed = [
                each
                for each in delivery
                if not {*each["meta"]["flags"]} & {*options["exclude_flags"]}
            ]
            shortfall = sum(not times_counted[each["id"]] for each in owed)
            held_back = sum(conflict.held_back for conflict in result.conflicts)
            assert held_back <= shortfall <= held_back + result.tally.unchecked
        assert ecp_tools.validate(ledger, allow_empty=True).rules == {}


@seeded(15)
@given(logs(), groupings, st.data())
def test_the_queries_give_what_the_lines_state(records, options, data):
    with tempfile.TemporaryDirectory() as name:
        ledger = Path(name, "ledger")
        for delivery in data.draw(deliveries(records)):
            ecp_tools.summarize(delivery, ledger=ledger, **options)
        lines = loads(ledger.read_text("utf-8"))
        keys = ["agent", "day", "model", "tool", "version"]
        reports = [
            ecp_tools.report(each, group_by=keys, allow_empty=True) for each in (ledger, lines)
        ]
        from_rows, from_lines = ([without_latency(row) for row in each.rows] for each in reports)
        assert from_rows == from_lines
        copy = write(Path(name, "copy"), lines)
        from_rows, from_lines = (days_in(each) for each in (ledger, copy))
        assert from_rows == from_lines


def without_latency(row):
    """Summaries do not tell the latency of the served calls apart, nor any percentile."""
    mean = None if row.provider_errors else row.mean_latency_ms
    return replace(row, mean_latency_ms=mean, p50_latency_ms=0, p95_latency_ms=0, has_rows=False)


def days_in(ledger):
    agents = ecp_tools.monitor(ledger=ledger, allow_empty=True).agents
    return {
        (agent.agent, day.number): (day.sessions, day.totals.negative_flags)
        for agent in agents
        for day in agent.activity.days
    }
