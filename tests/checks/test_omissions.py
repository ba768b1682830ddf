"""A fault must not hide a failure, and whatever is left out is counted."""

from itertools import permutations

import pytest

from tests.analysis.fleet import Job, falling
from tests.support import DAY, START, ecp, ecp_json, jsonl, record, sealed, write

IGNORE = "--ignore=schema-violation"


def with_fault(records, **fault):
    """The same records, with a fault in each one that failed."""
    return [r | {"meta": r["meta"] | fault} if r["meta"]["flags"] else r for r in records]


CLEAN = falling()
FAILED = sum(bool(each["meta"]["flags"]) for each in CLEAN)
NULL_COSTS = with_fault(CLEAN, cost_usd=None)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    "fault",
    [{"cost_usd": None}, {"latency_ms": -1}, {"tokens_in": "12", "model": None}, {"confidence": 7}],
    ids=str,
)
def test_ignoring_a_fault_in_a_measurement_keeps_the_decline(fault):
    report = ecp_json("drift", IGNORE, "--jobs=1", stdin=jsonl(with_fault(CLEAN, **fault)))
    assert report["agents"] == ecp_json("drift", "--jobs=1", stdin=jsonl(CLEAN))["agents"]
    assert (report["ok"], report["skipped"], report["partly_counted"]) == (False, 0, FAILED)


def test_the_monitor_counts_such_records_and_an_audit_accepts_its_ledger(tmp_path):
    report = (job := Job(tmp_path)).report(NULL_COSTS)
    assert [report["logs"][key] for key in ("errors", "skipped", "partly_counted")] == [
        FAILED,
        0,
        FAILED,
    ]
    assert list(job.open_alarms()) == ["delivery"]
    audit = ecp_json("audit", job.ledger, "-", stdin=jsonl(NULL_COSTS))
    assert (audit["ok"], {each["status"] for each in audit["sessions"]}) == (True, {"verified"})


def test_an_audit_accepts_a_ledger_without_them_only_if_told_to_skip_and_says_so(tmp_path):
    log, ledger = write(tmp_path / "log", NULL_COSTS), tmp_path / "ledger"
    ecp("summarize", log, "--skip-invalid", "--ledger", ledger)
    audit = ecp_json("audit", ledger, log, "--skip-invalid")
    assert (audit["ok"], audit["skipped"], audit["skipped_failures"]) == (True, FAILED, FAILED)
    assert ecp("audit", ledger, log).exit_code == 1


def test_an_edited_record_is_not_counted_for_also_having_a_null(tmp_path):
    edited = sealed(record(1, flags=["error"])) | {"meta": {"cost_usd": None}}
    logs = Job(tmp_path).report([record(0), edited])["logs"]
    assert (logs["skipped"], logs["partly_counted"]) == (1, 0)


def test_failures_are_counted_among_all_that_is_left_out():
    failed = {"flags": ["error"]}
    log = jsonl(
        [
            record(0),
            record(1, action="other", **failed),
            record(2, action="other"),
            record(3, **failed),
            record(3),
            record(4, ts=START + 9999 * DAY, **failed),
            {"log": jsonl([record(5, **failed)])},
        ]
    )
    log += jsonl([record(6, **failed)])[:-3] + "\n"
    report = ecp_json("drift", "--skip-invalid", stdin=log)
    keys = ("skipped", "skipped_failures", "future", "future_failures")
    assert [report[key] for key in keys] == [6, 4, 1, 1]
    assert (
        "6 invalid records left out, 4 of them failures"
        in ecp("drift", "--skip-invalid", stdin=log).stdout
    )


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("other", "difference"),
    [("CAFÉ", "letter case"), (" café", "outer spaces"), ("cafe\u0301", "Unicode form")],
)
def test_names_that_look_alike_earn_a_warning(other, difference):
    log = jsonl([record(0, "café"), record(1, other), record(2, other), record(3, "cafe")])
    (finding,) = ecp_json("validate", "--jobs=1", stdin=log)["findings"]
    assert (finding["rule"], finding["line"], finding["count"]) == ("similar-agent", 2, 1)
    assert difference in finding["message"]


def test_a_name_like_one_in_the_ledger_earns_a_warning_until_an_event_joins_them(tmp_path):
    (job := Job(tmp_path)).report([record(0, "bot")])
    assert [each["rule"] for each in job.report([record(1, "Bot")])["findings"]] == [
        "similar-agent"
    ]
    job.add_event(kind="renamed", agent="bot", to="Bot")
    assert job.report([record(2, "Bot")])["findings"] == []


def test_tallies_do_not_depend_on_the_order_of_conflicting_records():
    good = sealed(record(0))
    versions = [good, good, record(0, model="m"), good | {"agent": "other"}]
    reports = [ecp_json("validate", stdin=jsonl(order)) for order in permutations(versions)]
    hashes = {"verified": 0, "partial": 0, "unverifiable": 0, "failed": 1, "absent": 0}
    rules = {"conflicting-id": 2, "duplicate-record": 1, "hash-mismatch": 1}
    assert [(each["hashes"], each["rules"]) for each in reports] == [(hashes, rules)] * 24


def test_failures_that_a_conflict_keeps_out_are_counted(tmp_path):
    ledger = tmp_path / "ledger"
    ecp("summarize", "-o", ledger, stdin=jsonl([record(0), record(9)]))
    late = jsonl(record(number, flags=["error"]) for number in (1, 2, 3))
    assert (
        "leaves out at least 3 failures" in ecp("summarize", "--ledger", ledger, stdin=late).stderr
    )
