"""A session without rows is only totals and a digest, so records within it can only be checked."""

import pytest

import ecp_tools
from tests.ledger.steps import (
    FIRST,
    LATER,
    SECOND,
    counts,
    lose_memory,
    one_run,
    said,
    stored,
    update,
)
from tests.support import DAY, HOUR, MINUTE, START, ecp, ecp_json, jsonl, record, summary, write

pytestmark = pytest.mark.usefixtures("any_size")

LATE_FAILURES = [
    record(30 + n, ts=START + 1 + n, session_id="first", flags=["error"]) for n in range(3)
]


def without_rows(ledger, records):
    update(ledger, records)
    lose_memory(ledger)
    return ledger.read_bytes()


@pytest.mark.parametrize(
    "contradicting",
    [
        [FIRST[0], record(1, session_id="first", flags=["error"]), *FIRST[2:]],
        [*FIRST[:3], record(3, session_id="first", model="other")],
        [*FIRST, record(9, ts=START + 1, session_id="first")],
    ],
    ids=["edited", "last edited", "late"],
)
def test_a_contradicted_summary_keeps_its_records_until_it_is_rebuilt(contradicting, ledger):
    without_rows(ledger, FIRST)
    records = [*contradicting, *SECOND, LATER]
    run = update(ledger, records)
    assert (run.exit_code, ledger.read_bytes()) == (1, one_run([*FIRST, *SECOND, LATER]))
    assert f"Conflict in session {stored(ledger)[0]['id']} of bot" in said(run)

    run = update(ledger, records, "--rebuild")
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(records))
    assert "0 sessions added, 0 extended, 1 rebuilt, 1 left alone" in run.stderr


@pytest.mark.parametrize("fewer", [[FIRST[0], *FIRST[2:]], FIRST[:3]], ids=["deleted", "cut off"])
def test_missing_records_are_a_warning_as_with_rows(fewer, ledger):
    before = without_rows(ledger, FIRST)
    run = update(ledger, fewer)
    assert (run.exit_code, ledger.read_bytes()) == (0, before)
    assert "lacks 1 of its 4 records" in said(run)


def test_hosts_that_take_turns_give_a_session_its_rows_back(ledger):
    without_rows(ledger, FIRST)
    update(ledger, FIRST[1:3])
    update(ledger, FIRST[::3])
    assert update(ledger, LATE_FAILURES).exit_code == 0
    assert ledger.read_bytes() == one_run(FIRST + LATE_FAILURES)


def test_an_import_under_another_name_doubles_no_record_that_was_seen_in_such_a_session(ledger):
    calls = [record(n, import_revision=4) for n in range(4)]
    before = without_rows(ledger, calls)
    update(ledger, calls[1:])
    result = ecp_tools.summarize([each | {"agent": "new"} for each in calls[1:]], ledger=ledger)
    assert (result.tally.unchecked, ledger.read_bytes()) == (3, before)


@pytest.mark.parametrize("meta", [{}, {"session_id": "s"}])
def test_an_import_under_another_name_doubles_nothing_and_another_agent_counts(meta, ledger):
    calls = [record(n, import_revision=4, **meta) for n in range(4)]
    without_rows(ledger, calls)
    result = ecp_tools.summarize([each | {"agent": "new"} for each in calls[1:]], ledger=ledger)
    assert (result.tally.unchecked, counts(ledger)) == (3, [4])
    update(ledger, [record(9, "other", START + 1500, import_revision=4, **meta)])
    assert counts(ledger) == [4, 1]


def test_an_import_with_other_prices_is_no_conflict(ledger):
    before = without_rows(ledger, [record(n, import_revision=4) for n in range(4)])
    result = ecp_tools.summarize(
        [record(n, import_revision=5, cost_usd=1) for n in range(4)], ledger=ledger
    )
    assert (result.ok, result.tally.unchecked, ledger.read_bytes()) == (True, 4, before)


def test_records_that_cannot_be_in_their_summary_are_a_conflict(ledger):
    before = without_rows(ledger, FIRST)
    run = update(ledger, LATE_FAILURES)
    assert (run.exit_code, ledger.read_bytes()) == (1, before)
    assert "at least 3 records from its time are not in it" in said(run)


def test_records_that_may_be_in_their_summary_are_reported(ledger):
    before = without_rows(ledger, FIRST)
    run = update(ledger, FIRST[1:3], "--strict", "--quiet")
    assert (run.exit_code, ledger.read_bytes()) == (0, before)
    assert "2 records in sessions without rows could not be checked" in said(run)


def test_old_records_still_extend_and_add_sessions(ledger):
    newest = record(99, ts=START + 100 * DAY)
    update(ledger, [*FIRST, newest])
    run = update(ledger, [*SECOND, LATER])
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run([*FIRST, *SECOND, LATER, newest]))


@pytest.mark.parametrize(("options", "gates"), [((), []), (("--min-delivery=0.9",), ["conflict"])])
def test_drift_fails_an_agent_that_its_uncounted_failures_would_fail(options, gates, ledger):
    without_rows(ledger, FIRST)
    arguments = ("drift", ledger, "-", "--jobs=1", *options)
    report = ecp_json(*arguments, stdin=jsonl(LATE_FAILURES))
    (agent,) = report["agents"]
    assert (report["ok"], agent["failed_gates"], agent["avg_delivery_score"]) == (
        not gates,
        gates,
        1,
    )
    assert "contradict 1 summary" in ecp(*arguments, "-q", stdin=jsonl(LATE_FAILURES)).stdout


def test_strict_drift_fails_on_a_conflict_alone(ledger):
    others = [record(n, ts=START + n * DAY) for n in range(40, 45)]
    without_rows(ledger, FIRST + others)
    arguments = ("drift", ledger, "-", "--jobs=1", "--strict")
    assert ecp(*arguments, stdin=jsonl(FIRST)).exit_code == 0
    run = ecp(*arguments, stdin=jsonl([*FIRST, record(9, ts=START + 1, session_id="first")]))
    assert (run.exit_code, "--strict fails on conflicts" in run.stdout) == (1, True)


def test_an_agent_is_not_reliable_on_failures_that_were_held_back(ledger):
    without_rows(ledger, FIRST)
    report = ecp_json("agents", ledger, "-", "--jobs=1", stdin=jsonl(LATE_FAILURES))
    assert (report["agents"][0]["reliable"], len(report["conflicts"])) == (False, 1)


def test_more_records_than_another_writer_counted_are_a_conflict(ledger):
    write(ledger, [summary(START, count=2)])
    run = update(ledger, FIRST)
    assert (run.exit_code, counts(ledger)) == (1, [2])
    assert "another tool wrote it, and at least 2 records" in said(run)


def test_a_session_whose_start_is_gone_is_never_rebuilt(ledger):
    before = without_rows(ledger, FIRST)
    run = update(ledger, [*LATE_FAILURES, FIRST[3]], "--rebuild")
    assert (run.exit_code, ledger.read_bytes()) == (1, before)
    assert "These records are not counted" in said(run)


@pytest.mark.parametrize("lacks_rows", [False, True])
def test_a_rebuild_says_what_it_drops_and_keeps_the_old_ledger(lacks_rows, ledger):
    without_rows(ledger, FIRST) if lacks_rows else update(ledger, FIRST)
    run = update(ledger, FIRST[:2], "--rebuild", "--quiet")
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(FIRST[:2]))
    assert "2 records dropped" in said(run)
    assert f"{ledger}.1.bak" in said(run)
    assert ("may have dropped more" in said(run)) == lacks_rows
    update(ledger, FIRST[:1], "--rebuild")
    backups = [path.read_bytes() for path in sorted(ledger.parent.glob("*.bak"))]
    assert backups == [one_run(FIRST), one_run(FIRST[:2])]


def test_a_rebuild_that_drops_nothing_makes_no_backup(ledger):
    update(ledger, FIRST[::2])
    assert "dropped" not in update(ledger, FIRST, "--rebuild").stderr
    assert (counts(ledger), list(ledger.parent.glob("*.bak"))) == ([4], [])


def test_records_before_a_session_without_rows_are_counted_and_a_rebuild_joins_them(ledger):
    without_pause = [record(n, ts=START + n * HOUR // 3) for n in range(72 * 2)]
    without_rows(ledger, without_pause)
    earlier = [record(1000 + n, ts=START - n * HOUR // 3) for n in range(1, 30)]
    assert (update(ledger, earlier).exit_code, counts(ledger)) == (0, [29, 72, 72])
    run = update(ledger, earlier + without_pause, "--rebuild")
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(earlier + without_pause))


def test_records_within_another_writers_summary_are_never_taken_as_proved(ledger):
    write(ledger, [summary(START, count=4)])
    excluded = record(9, flags=["error"])
    run = update(ledger, [*FIRST, excluded], "--exclude-flag=error")
    assert (
        run.exit_code,
        "4 records in sessions without rows could not be checked" in said(run),
    ) == (
        0,
        True,
    )


@pytest.mark.parametrize(("pause", "sessions"), [(30 * MINUTE, [2]), (30 * MINUTE + 1, [1, 1])])
def test_a_pause_of_exactly_the_idle_gap_continues_a_session(ledger, pause, sessions):
    without_rows(ledger, [record(0, ts=START)])
    update(ledger, [record(1, ts=START + pause)])
    assert counts(ledger) == sessions
