"""What must hold for any records, however they are cut up."""

import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecp_tools
from tests.strategies import seeded
from tests.support import DAY, HOUR, MINUTE, START, record, write

pytestmark = pytest.mark.usefixtures("any_size")

pauses = st.sampled_from([0, 0, 0, 1, 29 * MINUTE, 30 * MINUTE + 1, 11 * HOUR, DAY])
details = st.fixed_dictionaries(
    {},
    optional={
        "session_id": st.sampled_from(["", "a", "b", "unknown"]),
        "model": st.sampled_from(["large", "small"]),
        "flags": st.lists(
            st.sampled_from(["error", "hedged", "streaming", "heartbeat"]), max_size=2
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


@seeded(100)
@given(logs(), groupings, st.data())
def test_any_schedule_of_updates_and_rotations_gives_the_bytes_of_one_run(records, options, data):
    with tempfile.TemporaryDirectory() as name:
        log, ledger = Path(name, "log"), Path(name, "ledger")
        oldest = seen = 0
        while seen < len(records):
            oldest = data.draw(st.integers(oldest, seen))
            seen = data.draw(st.integers(seen + 1, min(seen + 6, len(records))))
            update = ecp_tools.summarize(write(log, records[oldest:seen]), ledger=ledger, **options)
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


@seeded(60)
@given(logs(), groupings, st.data())
def test_a_rebuild_after_late_records_gives_the_bytes_of_one_run(records, options, data):
    on_time = [each for each in records if data.draw(st.booleans())]
    with tempfile.TemporaryDirectory() as name:
        log, ledger = Path(name, "log"), Path(name, "ledger")
        ecp_tools.summarize(write(log, on_time), ledger=ledger, **options)
        ecp_tools.summarize(write(log, records), ledger=ledger, **options)
        assert ecp_tools.validate(ledger, allow_empty=True).rules == {}
        assert ecp_tools.summarize(log, ledger=ledger, rebuild=True, **options).ok
        assert ledger.read_bytes() == as_bytes(ecp_tools.summarize(log, **options))
