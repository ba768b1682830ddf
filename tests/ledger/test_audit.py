import pytest

from tests.support import (
    DAY,
    START,
    chained,
    ecp,
    ecp_json,
    jsonl,
    loads,
    record,
    sealed,
    summary,
    write,
)

# Three sessions of three records, a day apart. The first two records share a millisecond.
RECORDS = chained(
    record(n, ts=START + n // 3 * DAY + n % 3 // 2 * 1000, session_id=f"s{n // 3}", flags=["error"])
    for n in range(9)
)
pytestmark = pytest.mark.usefixtures("any_size")


@pytest.fixture
def ledger(tmp_path):
    path = tmp_path / "ledger.jsonl"
    ecp("summarize", "-", "--ledger", path, "--jobs=1", stdin=jsonl(RECORDS))
    return path


def audit(ledger, records, *options):
    arguments = ("audit", ledger, "-", "--jobs=1", *options)
    report = ecp_json(*arguments, stdin=jsonl(records))
    assert ecp(*arguments, stdin=jsonl(records)).exit_code == (0 if report["ok"] else 1)
    return report["ok"], [session["status"] for session in report["sessions"]], report["uncovered"]


def edited(index, **fields):
    return [*RECORDS[:index], sealed(RECORDS[index] | fields), *RECORDS[index + 1 :]]


def test_untouched_records_verify_in_any_order_and_twice_over(ledger):
    assert audit(ledger, RECORDS[::-1] + RECORDS[:4]) == (True, ["verified"] * 3, 0)


@pytest.mark.parametrize(
    ("records", "session", "status"),
    [
        (edited(4, meta={"session_id": "s1"}), 1, "mismatch"),
        (edited(4, action="message"), 1, "mismatch"),
        (edited(5, action="message"), 1, "mismatch"),
        (edited(0, action="message"), 0, "mismatch"),
        (RECORDS[:4] + RECORDS[5:], 1, "mismatch"),
        (RECORDS[:3] + RECORDS[6:], 1, "missing"),
        (RECORDS[:-1], 2, "mismatch"),
        (RECORDS[:6], 2, "missing"),
    ],
    ids=["flag", "content", "last", "first", "deleted", "all deleted", "cut tail", "cut session"],
)
def test_tampering_fails_and_names_the_session(records, session, status, ledger):
    statuses = ["verified"] * 3
    statuses[session] = status
    assert audit(ledger, records) == (False, statuses, 0)
    text = ecp("audit", ledger, "-", "--jobs=1", stdin=jsonl(records)).stdout
    assert text.startswith(f"{status}: session {loads(ledger.read_text())[session]['id']} of bot")


@pytest.mark.parametrize("gone", [1, 2, 3])
def test_rotation_passes_unless_the_logs_must_reach_back(gone, ledger):
    statuses = ["rotated", "verified", "verified"]
    assert audit(ledger, RECORDS[gone:]) == (True, statuses, 0)
    assert ecp("audit", ledger, "-", stdin=jsonl(RECORDS[gone:])).stdout.startswith(
        "PARTLY CHECKED"
    )
    assert audit(ledger, RECORDS[gone:], "--strict") == (False, statuses, 0)
    assert audit(ledger, RECORDS[gone:], "--since=2026-03-01") == (False, statuses, 0)
    assert audit(ledger, RECORDS[gone:], "--since=2026-03-02") == (True, statuses[1:], 0)


def test_warnings_fail_a_strict_audit(ledger):
    assert audit(ledger, RECORDS, "--strict")[0]
    assert audit(ledger, RECORDS + RECORDS[:1], "--strict") == (False, ["verified"] * 3, 0)


def test_proving_nothing_fails(ledger):
    assert audit(ledger, RECORDS[-1:]) == (False, ["rotated"] * 3, 0)
    assert audit(ledger, RECORDS, "--since=2027-01-01") == (False, [], 0)


def test_uncovered_records_fail_only_if_a_summary_should_cover_them(ledger):
    same_millisecond = record(50, ts=RECORDS[-1]["ts"], session_id="s2")
    assert audit(ledger, [*RECORDS, same_millisecond])[::2] == (True, 1)
    assert audit(ledger, [*RECORDS, record(50, ts=START + 1, session_id="new")])[::2] == (False, 1)


def test_an_edited_total_is_a_mismatch(ledger):
    text = ledger.read_text().replace('"tokens_in":0', '"tokens_in":9', 1)
    ledger.write_text(text.replace('"model_calls":3', '"model_calls":3,"tokens_in":9', 1))
    assert audit(ledger, RECORDS) == (False, ["mismatch", "verified", "verified"], 0)


def test_records_are_grouped_as_each_summary_says(tmp_path):
    records = [record(0, session_id="a"), record(1, flags=["heartbeat"]), record(2, session_id="b")]
    options = ("--by=day", "--exclude-flag=heartbeat", "--ledger", ledger := tmp_path / "days")
    ecp("summarize", "-", *options, "--jobs=1", stdin=jsonl(records))
    assert audit(ledger, records) == (True, ["verified"], 0)


def test_another_writers_summary_can_only_be_counted(tmp_path):
    records = [record(0, session_id="a"), record(60, session_id="b", flags=["retried"])]
    ledger = write(tmp_path / "theirs", [summary(START, count=2, failed=1)])
    assert audit(ledger, records) == (True, ["counts-only"], 0)
    assert audit(ledger, records, "--strict") == (False, ["counts-only"], 0)
    assert audit(ledger, [*records, record(5)]) == (False, ["mismatch"], 0)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_rotated_session_fails_if_its_other_records_contradict_it(is_external, tmp_path):
    honest = [record(n, session_id="s") for n in range(20)]
    later = [record(99, ts=START + DAY, session_id="t")]
    ledger = tmp_path / "other.jsonl"
    if is_external:
        write(ledger, [summary(START, count=20)])
    ecp("summarize", "-", "--ledger", ledger, stdin=jsonl(honest + later))
    failed = [record(n, session_id="s", flags=["error"]) for n in range(1, 15)]
    assert audit(ledger, honest[1:] + later) == (True, ["rotated", "verified"], 0)
    assert audit(ledger, failed + honest[15:] + later) == (False, ["mismatch", "verified"], 0)
