"""Runs, scores and usage in summaries and in a ledger, however they arrive."""

import shutil
from random import Random

import pytest

from tests.support import (
    DAY,
    FIXTURES,
    START,
    ecp,
    ecp_json,
    jsonl,
    loads,
    record,
    run_record,
    score_record,
    write,
)

SAMPLE = FIXTURES / "formats" / "3"
RECORDS = loads((SAMPLE / "records.jsonl").read_text("utf-8"))


def update(ledger, records, *options):
    run = ecp("summarize", "-", "--ledger", ledger, *options, stdin=jsonl(records))
    assert run.exit_code == 0, run.output
    return run


def total(*paths, stdin=None):
    return ecp_json("report", *paths, stdin=stdin)["total"]


def untied(ledger):
    kinds = {each["kind"]: each["count"] for each in ecp_json("report", ledger)["not_counted"]}
    return kinds.get("untied_scores", 0)


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.jsonl"


@pytest.mark.usefixtures("any_size")
def test_rows_summaries_and_records_give_the_same_totals(tmp_path):
    shutil.copytree(SAMPLE, stored := tmp_path / "stored")
    lines = (SAMPLE / "ledger.jsonl").read_text("utf-8")
    expected = {
        "runs": 12,
        "failed_runs": 2,
        "success_rate": round(9 / 11, 6),
        "records": 11,
        "cost_usd": 0.0223,
        "cost_per_run_usd": round(0.0223 / 12, 9),
        "scores": {"resolved": pytest.approx(2 / 3), "tone": -0.25},
    }
    sources = (
        total(stored / "ledger.jsonl"),
        total("-", stdin=lines),
        total(SAMPLE / "records.jsonl"),
    )
    for figures in sources:
        assert {key: figures[key] for key in expected} == expected


def test_section_9_counts_only_action_records():
    def counts(records):
        summaries = loads(ecp("summarize", "-", stdin=jsonl(records)).stdout)
        keys = "record_count", "flag_totals", "delivery_score", "calibration_flag_rate"
        return [[each[key] for key in keys] for each in summaries if each["record_count"]]

    assert counts(RECORDS) == counts([each for each in RECORDS if "action" in each])


@pytest.mark.parametrize("by", ["session", "day"])
@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_arrival_gives_the_bytes_of_one_run(ledger, seed, by):
    shuffled = Random(seed).sample(RECORDS, len(RECORDS))
    for night in range(4):
        update(ledger, shuffled[night::4], f"--by={by}")
    at_once = ecp("summarize", SAMPLE / "records.jsonl", f"--by={by}").stdout
    assert ledger.read_text("utf-8") == at_once
    assert untied(ledger) == 0
    assert ecp("audit", ledger, SAMPLE / "records.jsonl", "--strict").exit_code == 0


def test_a_score_waits_for_its_run_and_counts_on_that_day(ledger):
    early = score_record("s", START, 0.5, run_id="late")
    assert "1 score could not be tied" in update(ledger, [run_record("a", START), early]).output
    assert untied(ledger) == 1
    update(ledger, [run_record("late", START + 2 * DAY)])
    rows = ecp_json("report", ledger, "--group-by=day")["rows"]
    assert [(row["day"], row["scores"]) for row in rows] == [
        ("2026-03-01", {}),
        ("2026-03-03", {"resolved": 0.5}),
    ]
    assert untied(ledger) == 0


def test_a_score_of_a_call_counts_on_the_day_of_its_run():
    call = record(1, ts=START + DAY, run_id="a", response_id="resp-1")
    records = [
        run_record("a", START),
        call,
        score_record("s", START + 9 * DAY, 1, response_id="resp-1"),
    ]
    rows = ecp_json("report", "-", "--group-by=day", stdin=jsonl(records))["rows"]
    assert [row["scores"] for row in rows] == [{"resolved": 1}, {}]


@pytest.mark.parametrize(("in_run", "in_score"), [("0af7", "0AF7"), ("0AF7", "0af7")])
@pytest.mark.parametrize("nights", [[[0, 1]], [[0], [1]], [[1], [0]]])
def test_a_trace_id_finds_its_run_in_any_letter_case(ledger, in_run, in_score, nights):
    records = [
        run_record("a", START, meta={"trace_id": in_run}),
        score_record("s", START, 0.5, trace_id=in_score),
    ]
    update(ledger, [run_record("other", START)])
    for night in nights:
        update(ledger, [records[at] for at in night])
    assert (total(ledger)["scores"], untied(ledger)) == ({"resolved": 0.5}, 0)


def test_a_corrected_score_replaces_the_earlier_one_in_any_order(ledger):
    first, corrected = (score_record("s", START + n * DAY, n, run_id="a") for n in (1, 200))
    for night in ([run_record("a", START), first], [corrected], [first]):
        update(ledger, night)
    assert total(ledger)["scores"] == {"resolved": 200}


def test_a_score_moves_with_its_run_to_another_agent(ledger):
    def imported(agent, revision):
        return run_record("a", START, agent=agent, meta={"import_revision": revision})

    update(ledger, [imported("service", 4), score_record("s", START, 1, run_id="a")])
    update(ledger, [imported("bot", 8)])
    rows = ecp_json("report", ledger)["rows"]
    assert [(row["agent"], row["runs"], row["scores"]) for row in rows] == [
        ("bot", 1, {"resolved": 1})
    ]


def test_a_shared_session_id_needs_the_agent():
    runs = [run_record(name, START, agent=name, meta={"session_id": "s"}) for name in "ab"]
    score = score_record("s", START, 1, session_id="s", agent="b")
    rows = ecp_json("report", "-", stdin=jsonl([*runs, score]))["rows"]
    assert [row["scores"] for row in rows] == [{}, {"resolved": 1}]


def test_a_lost_memory_is_rebuilt_from_the_same_records(ledger):
    shutil.copy(SAMPLE / "ledger.jsonl", ledger)
    update(ledger, RECORDS)
    assert ledger.read_bytes() == (SAMPLE / "ledger.jsonl").read_bytes()
    assert (total(ledger)["runs"], total(ledger)["p50_latency_ms"]) == (12, 800)


def test_settled_sessions_keep_their_runs_and_scores(ledger):
    update(ledger, RECORDS, "--settle=0s")
    figures = total(ledger)
    assert (figures["runs"], figures["failed_runs"], len(figures["scores"])) == (12, 2, 2)


@pytest.mark.parametrize("kind", ["run", "score", "usage"])
def test_an_audit_misses_no_kind_of_record(tmp_path, kind):
    removed = [each for each in RECORDS if each.get("type") == kind][-1]
    logs = write(tmp_path / "logs.jsonl", [each for each in RECORDS if each is not removed])
    assert ecp("audit", SAMPLE / "ledger.jsonl", logs).exit_code == 1


def test_an_invalid_failed_run_counts_among_the_failures_left_out():
    records = [record(1), run_record("a", "yesterday", "failed")]
    report = ecp_json("report", "-", "--skip-invalid", stdin=jsonl(records))
    assert (report["skipped"], report["skipped_failures"]) == (1, 1)


def test_a_message_as_a_reason_is_refused_and_the_run_still_counts(ledger):
    failed = run_record("a", START, "failed", reason="no order for jo@example.com")
    run = ecp("monitor", "-", "--ledger", ledger, "--init", stdin=jsonl([failed]))
    assert run.exit_code == 1
    assert total(ledger)["failed_runs"] == 1
    assert "example.com" not in ledger.read_text("utf-8")


def test_a_later_import_leaves_inherited_lines_alone_and_adds_their_runs(ledger, tmp_path):
    def imported(**more):
        return [record(n, session_id="s", import_revision=4, **more) for n in (1, 2)]

    old = write(tmp_path / "old.jsonl", imported())
    ledger.write_text(before := ecp("summarize", old).stdout, "utf-8")
    run = run_record("a", START, "failed", meta={"session_id": "s", "import_revision": 4})
    anew = [run, *imported(run_id="a"), score_record("s", START, 0, run_id="a")]
    for _ in range(2):
        assert "could not be checked" not in update(ledger, anew).output
        assert ledger.read_text("utf-8") == before
        figures = total(ledger)
        assert (figures["records"], figures["failed_runs"], figures["scores"]) == (
            2,
            1,
            {"resolved": 0},
        )
    audit = ecp_json("audit", ledger, write(tmp_path / "new.jsonl", anew))
    assert (audit["ok"], audit["sessions"][0]["status"]) == (True, "counts-only")


def test_a_later_import_counts_no_inherited_call_again_under_another_session_id(ledger):
    old = [record(n, session_id="jo@example.com", import_revision=4) for n in (1, 2)]
    ledger.write_text(before := ecp("summarize", "-", stdin=jsonl(old)).stdout, "utf-8")
    anew = [record(n, session_id="hashed", import_revision=4, trace_id="t") for n in (1, 2)]
    assert "2 records in sessions without rows could not be checked" in update(ledger, anew).output
    assert (ledger.read_text("utf-8"), total(ledger)["records"]) == (before, 2)


@pytest.mark.parametrize(
    "written", [run_record("a", START), score_record("b", START, 1, run_id="a")]
)
def test_a_run_or_score_of_a_mistyped_kind_is_told_just_that(written):
    run = ecp("validate", "-", stdin=jsonl([written | {"type": written["type"].title()}]))
    assert f'type: expected "{written["type"]}"' in run.output
    assert "; 1 error," in run.output
