"""The breakdown by day, model, tool and version, and ledgers that began in format 1."""

import shutil

import pytest

from tests.ledger.steps import FIRST, counts, lose_memory, one_run, stored, update
from tests.support import DAY, FIXTURES, START, ecp, ecp_json, jsonl, loads, record, write

FORMAT_1, FORMAT_2 = FIXTURES / "formats" / "1", FIXTURES / "formats" / "2"


def records_in(*paths):
    return [each for path in paths for each in loads(path.read_text("utf-8"))]


def audit_statuses(ledger, records):
    report = ecp_json("audit", ledger, "-", stdin=jsonl(records))
    return {session["status"] for session in report["sessions"]}, report["uncovered"]


@pytest.mark.usefixtures("any_size")
def test_each_row_counts_what_its_records_state(ledger):
    call = {"session_id": "s", "model": "m", "version": "1.0"}
    update(
        ledger,
        [
            record(0, **call, tokens_in=5, tokens_out=7, latency_ms=2, cost_usd=0, confidence=0.5),
            record(1, **call, flags=["http_5xx", "provider_error", "error", "retried"]),
            record(2, action="tool_call", session_id="s", tool="search", version=2, latency_ms=0),
            record(3, ts=START + DAY, **call, cost_usd=0.25, tool={"not": "a name"}),
        ],
    )
    assert stored(ledger)[0]["meta"]["breakdown"] == [
        {"day": "2026-03-01", "tool": "search", "version": "2", "records": 1, "tool_calls": 1},
        {"day": "2026-03-01", "model": "m", "version": "1.0", "records": 2, "model_calls": 2}
        | {"failures": 1, "provider_errors": 1, "token_records": 1, "tokens_in": 5, "tokens_out": 7}
        | {"timed_records": 1, "latency_us": 2000, "priced_records": 1}
        | {"confidence_records": 1, "confidence_ppm": 500_000, "confidence_delivered": 1}
        | {"flags": {"error": 1, "http_5xx": 1, "provider_error": 1, "retried": 1}},
        {"day": "2026-03-02", "model": "m", "version": "1.0", "records": 1, "model_calls": 1}
        | {"priced_records": 1, "cost_nano_usd": 250_000_000},
    ]


def test_every_key_of_format_1_keeps_its_value():
    written = loads(one_run(records_in(FORMAT_1 / "records.jsonl")).decode())
    for summary in written:
        del summary["meta"]["breakdown"]
        summary["meta"]["format"] = "ecp-tools/1"
    assert written == records_in(FORMAT_1 / "ledger.jsonl")


@pytest.mark.usefixtures("any_size")
def test_a_format_1_ledger_grows_and_passes_an_audit(ledger):
    shutil.copy(FORMAT_1 / "ledger.jsonl", ledger)
    records = records_in(FORMAT_1 / "records.jsonl", FORMAT_2 / "records.jsonl")
    assert update(ledger, records_in(FORMAT_2 / "records.jsonl")).exit_code == 0
    assert ledger.read_bytes() == (FORMAT_2 / "grown-from-format-1.jsonl").read_bytes()
    kinds = {(each["meta"]["format"], "unsplit" in each["meta"]) for each in stored(ledger)}
    assert kinds == {("ecp-tools/1", False), ("ecp-tools/2", True), ("ecp-tools/2", False)}
    assert ecp("validate", ledger, "--strict").exit_code == 0
    assert audit_statuses(ledger, records) == ({"verified"}, 0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"records":4,"model_calls":4', '"records":3,"model_calls":3'),
        ('"model_calls":4', '"model_calls":5'),
        ("2026-03-01", "2026-03-02"),
        ("2026-03-01", "2026-02-30"),
    ],
)
def test_a_breakdown_must_fit_its_summary(old, new):
    report = ecp_json("validate", "-", stdin=one_run(FIRST).decode().replace(old, new))
    assert [(each["rule"], each["field"]) for each in report["findings"]] == [
        ("inconsistent-summary", "meta.breakdown")
    ]


def test_an_audit_finds_an_edited_row(ledger):
    ledger.write_bytes(one_run(FIRST).replace(b'"model_calls":4', b'"model_calls":3'))
    assert audit_statuses(ledger, FIRST) == ({"mismatch"}, 0)


@pytest.mark.parametrize(
    ("odd", "is_pooled"),
    [
        (lambda: [record(n, "odd", START) for n in range(15_000)], False),
        (lambda: [record(n, "odd", START + n, model=f"model-{n}") for n in range(30_000)], True),
        (lambda: [record(n, "odd", model=str(n) * 600_000) for n in range(2)], True),
    ],
    ids=["one millisecond", "many models", "long names"],
)
def test_an_odd_session_is_counted_in_full_and_stops_no_other(odd, is_pooled, ledger):
    odd, plain = odd(), record(10**6)
    update(ledger, odd[1:])
    run = update(ledger, [odd[0], plain])
    assert (run.exit_code, counts(ledger)) == (0, [1, len(odd)])
    assert ('pooled as "(other)"' in run.stderr) == is_pooled
    assert ecp("validate", ledger, "--strict").exit_code == 0
    assert audit_statuses(ledger, [*odd, plain]) == ({"verified"}, 0)
    lose_memory(ledger)
    assert (update(ledger, odd).exit_code, counts(ledger)) == (0, [1, len(odd)])


def test_a_name_that_no_summary_can_hold_is_a_conflict_of_its_own(ledger):
    run = update(ledger, [*FIRST, record(9, session_id="x" * 200_000)])
    assert (run.exit_code, counts(ledger)) == (1, [4])
    assert "no summary can hold 1 record" in run.stderr


def test_summaries_in_the_input_are_said_not_to_count(ledger, tmp_path):
    other = write(tmp_path / "other", loads(one_run([record(9, "ant")]).decode()))
    for options in ((), ("--ledger", ledger)):
        run = ecp("summarize", other, "-", "--quiet", *options, stdin=jsonl(FIRST))
        assert "1 summary in the input not counted" in run.stderr
    assert counts(ledger) == [4]
