import gzip
import json

import pytest

from tests.ledger.steps import FIRST, LATER, SECOND, one_run, stored, update
from tests.support import DAY, HOUR, START, ecp, history, jsonl, loads, record, summary, write


def test_it_says_what_it_did(ledger):
    runs = [update(ledger, records) for records in (FIRST[:2], FIRST + SECOND, FIRST + SECOND)]
    assert [run.stderr.removeprefix(f"{ledger}: ") for run in runs] == [
        "1 session added, 0 extended, 0 left alone; started a new ledger\n",
        "1 session added, 1 extended, 0 left alone\n",
        "0 sessions added, 0 extended, 2 left alone\n",
    ]
    assert [(run.exit_code, run.stdout) for run in runs] == [(0, "")] * 3


def test_totals_are_exact(ledger):
    costs = [record(n, cost_usd=0.1, latency_ms=3, tokens_in=2, model="m") for n in range(3)]
    update(ledger, [*costs, record(3, action="tool_call", model="m", flags=["error", "retried"])])
    meta = stored(ledger)[0]["meta"]
    assert (meta["cost_nano_usd"], meta["latency_us"], meta["timed_records"]) == (
        3 * 10**8,
        9000,
        3,
    )
    assert (meta["tokens_in"], meta["tool_calls"]) == (6, 1)
    assert meta["models"] == {"m": {"records": 4, "failures": 1}}


def test_a_session_that_moves_to_the_front_has_no_link(ledger):
    records = [record(1), record(2, session_id="late")]
    update(ledger, records)
    update(ledger, records := [*records, record(0, session_id="late")])
    assert ledger.read_bytes() == one_run(records)


def test_older_logs_can_be_added_afterwards(ledger):
    update(ledger, SECOND)
    assert (update(ledger, FIRST).exit_code, ledger.read_bytes()) == (0, one_run(FIRST + SECOND))


@pytest.mark.parametrize("rebuild", [False, True])
def test_unknown_fields_survive(rebuild, ledger):
    update(ledger, FIRST[:1] + FIRST[2:3])
    (own,) = stored(ledger)
    write(ledger, [own | {"ticket": 2**70, "meta": own["meta"] | {"note": "é"}}])
    update(ledger, *((FIRST, "--rebuild") if rebuild else (FIRST[3:],)))
    (own,) = stored(ledger)
    assert (own["ticket"], own["meta"]["note"], own["record_count"]) == (2**70, "é", 3 + rebuild)


def test_other_writers_summaries_survive_byte_for_byte(ledger):
    foreign = [summary(START, "bot", 4, delivery_score=0.894), *history([1, 2], "zebra")]
    lines = write(ledger, foreign).read_text().splitlines()
    assert update(ledger, FIRST + SECOND).exit_code == 0
    first, added, *rest = ledger.read_text().splitlines()
    assert [first, *rest] == lines
    assert (json.loads(added)["record_count"], json.loads(added)["prev_session"]) == (
        3,
        foreign[0]["id"],
    )


def test_a_session_between_another_writers_keeps_the_chain_whole(ledger):
    write(ledger, history([0, 0]))
    update(ledger, [record(0, ts=START + HOUR)])
    assert (len(stored(ledger)), ecp("validate", ledger, "--strict").exit_code) == (3, 0)


def test_an_archived_predecessor_stays_linked(ledger):
    update(ledger, FIRST + SECOND[:1])
    first, second = stored(ledger)
    write(ledger, [second])
    update(ledger, SECOND)
    assert [each["prev_session"] for each in stored(ledger)] == [first["id"]]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:-20], "truncated-line"),
        (lambda text: text + "oops\n", "invalid-json"),
        (lambda _: "some notes\n", "not-ecp"),
        (
            lambda text: text.replace('"delivery_score":1.0', '"delivery_score":0.5'),
            "score-mismatch",
        ),
        (lambda text: "".join(text.splitlines(keepends=True)[::2]), "session-gap"),
        (lambda text: text + jsonl(FIRST), "found action records"),
        (lambda text: text.replace("ecp-tools/2", "ecp-tools/99"), "upgrade ecp-tools"),
    ],
)
def test_a_damaged_ledger_is_refused_untouched(damage, said, ledger):
    update(ledger, [*FIRST, *SECOND, record(30, ts=START + 3 * DAY)])
    ledger.write_bytes(damaged := damage(ledger.read_text()).encode())
    run = update(ledger, [LATER], "--skip-invalid")
    assert (run.exit_code, ledger.read_bytes()) == (2, damaged)
    assert said in run.stderr


def test_ignoring_a_rule_never_drops_a_ledgers_line(ledger):
    ledger.write_text(text := jsonl([summary(START)]) + "oops\n")
    assert (update(ledger, SECOND, "--ignore=invalid-json").exit_code, ledger.read_text()) == (
        2,
        text,
    )


@pytest.mark.parametrize("option", ["--by=day", "--idle-gap=1h", "--exclude-flag=heartbeat"])
def test_other_grouping_options_are_refused(option, ledger):
    update(ledger, FIRST)
    run = update(ledger, SECOND, option)
    assert (run.exit_code, len(stored(ledger))) == (2, 1)
    assert "were made with `--by session --idle-gap 30m`" in run.stderr


def test_a_ledger_may_be_compressed_and_lie_among_the_logs(tmp_path):
    for records in (FIRST, FIRST + SECOND):
        write(tmp_path / "log.jsonl", records)
        assert ecp("summarize", tmp_path, "--ledger", tmp_path / "ledger.jsonl.gz").exit_code == 0
    assert gzip.decompress((tmp_path / "ledger.jsonl.gz").read_bytes()) == one_run(FIRST + SECOND)


def test_two_sessions_with_one_id_are_not_written(ledger):
    run = update(ledger, [record(0, "bot", START), record(1, "bot1", START - 10**12)])
    assert (run.exit_code, ledger.exists()) == (2, False)
    assert "would both get the id" in run.stderr


def test_an_edit_of_a_one_record_session_is_no_extension(ledger):
    update(ledger, [*FIRST, record(9, session_id="short", flags=["error"])])
    before, edited = ledger.read_bytes(), [*FIRST, record(9, session_id="short")]
    assert (update(ledger, edited).exit_code, ledger.read_bytes()) == (1, before)
    assert (update(ledger, edited, "--rebuild").exit_code, ledger.read_bytes()) == (
        0,
        one_run(edited),
    )


@pytest.mark.parametrize("archived", [1, 2])
def test_archiving_within_a_millisecond_renumbers_nothing(archived, ledger):
    tied = [record(n, ts=START, session_id=name) for n, name in enumerate("abc")]
    ledger.write_bytes(b"".join(one_run(tied).splitlines(keepends=True)[archived:]))
    update(ledger, SECOND)
    assert stored(ledger) == loads(one_run(tied + SECOND).decode())[archived:]


def test_records_that_another_writer_counted_are_not_counted_again(ledger):
    write(ledger, [summary(START + 1000, count=2, session_end=START + 2000)])
    assert [update(ledger, FIRST).exit_code for _ in range(2)] == [0, 0]
    assert [each["record_count"] for each in stored(ledger)] == [1, 2, 1]
    assert ecp("audit", ledger, "-", stdin=jsonl(FIRST)).exit_code == 0


def test_a_rebuild_after_archiving_within_a_millisecond_keeps_the_id(ledger):
    archived = record(0, ts=START, session_id="a")
    kept = [record(1, ts=START, session_id="b"), record(3, session_id="b")]
    ledger.write_bytes(one_run([archived, *kept]).splitlines(keepends=True)[1])
    kept.append(record(2, session_id="b"))
    assert update(ledger, kept, "--rebuild").exit_code == 0
    assert stored(ledger) == loads(one_run([archived, *kept]).decode())[1:]
