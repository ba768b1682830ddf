"""Within --settle every record counts once, and a lost memory loses nothing."""

import json
import shutil
import stat
import subprocess
import sys

import pytest

import ecp_tools
from tests.ledger.steps import (
    FIRST,
    LATER,
    SECOND,
    counts,
    memory_of,
    one_run,
    said,
    stored,
    update,
)
from tests.support import DAY, HOUR, ROOT, START, ecp, ecp_json, jsonl, posix_only, record, write

pytestmark = pytest.mark.usefixtures("any_size")

HOST_A = [record(n, ts=START + n * 60_000) for n in range(10)]
HOST_B = [record(100 + n, ts=START + 1 + n * 1000, flags=["error"]) for n in range(500)]


def test_a_second_host_is_counted(ledger):
    update(ledger, HOST_A)
    run = update(ledger, HOST_B, "--strict")
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(HOST_A + HOST_B))
    assert run.stderr == f"{ledger}: 0 sessions added, 1 extended, 0 left alone\n"


@pytest.mark.parametrize("command", ["drift", "agents"])
def test_readers_see_what_an_update_would_store_and_write_nothing(command, ledger):
    update(ledger, HOST_A)
    before = {path: path.read_bytes() for path in ledger.parent.iterdir()}
    report = ecp_json(command, ledger, "-", "--jobs=1", stdin=jsonl(HOST_A + HOST_B[:90]))
    assert (report["agents"][0]["avg_delivery_score"], report["conflicts"]) == (0.1, [])
    assert {path: path.read_bytes() for path in ledger.parent.iterdir()} == before


def test_a_late_record_joins_two_sessions(ledger):
    apart, bridge = (
        [record(0, ts=START), record(1, ts=START + HOUR)],
        record(2, ts=START + HOUR // 2),
    )
    update(ledger, apart)
    assert counts(ledger) == [1, 1]
    update(ledger, [bridge])
    assert (counts(ledger), ledger.read_bytes()) == ([3], one_run([*apart, bridge]))


def test_an_absent_host_is_a_warning_that_holds_nothing_back(ledger):
    update(ledger, FIRST)
    given = [*FIRST[:2], LATER]
    assert (update(ledger, given, "--strict").exit_code, counts(ledger)) == (2, [4])
    run = update(ledger, given)
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run([*FIRST, LATER]))
    assert f"{ledger}:1: warning[missing-records]" in run.stderr
    assert "lacks 2 of its 4 records" in run.stderr


def test_rotated_logs_are_no_warning(ledger):
    update(ledger, FIRST)
    run = update(ledger, [*FIRST[2:], LATER], "--strict")
    assert run.stderr == f"{ledger}: 0 sessions added, 1 extended, 0 left alone\n"


@pytest.mark.parametrize(
    "changed",
    [{"action": "message"}, {"ts": START + 5 * DAY}, {"agent": "ant"}, {"meta": {}}],
    ids=["content", "time", "agent", "session"],
)
def test_an_id_with_other_content_is_a_conflict_across_runs(changed, ledger):
    update(ledger, FIRST)
    for _ in range(2):
        run = update(ledger, [FIRST[1] | changed, *SECOND])
        assert (run.exit_code, ledger.read_bytes()) == (1, one_run(FIRST + SECOND))
        assert (
            f"1 record came again with the same id and other content, such as {FIRST[1]['id']}"
            in said(run)
        )


def test_an_endless_session_keeps_the_memory_small(ledger):
    nights = [
        [record(100 * day + n, ts=START + day * DAY + n, session_id="endless") for n in range(100)]
        for day in range(30)
    ]
    sizes = []
    for records in nights:
        update(ledger, records, "--settle=5d")
        sizes.append(memory_of(ledger).stat().st_size)
    assert max(sizes[10:]) == max(sizes[:10])
    late = record(9999, ts=START + 26 * DAY - 1, session_id="endless")
    assert update(ledger, [late], "--settle=5d").exit_code == 0
    assert ledger.read_bytes() == one_run([late, *(each for night in nights for each in night)])


def test_each_agent_settles_by_its_own_newest_record(ledger):
    busy = record(50, "busy", START + 100 * DAY)
    update(ledger, [FIRST[0], *FIRST[2:], busy])
    assert (update(ledger, [FIRST[1]]).exit_code, ledger.read_bytes()) == (
        0,
        one_run([*FIRST, busy]),
    )


def flip_a_fingerprint(memory):
    fingerprint = bytes.fromhex(json.loads(one_run(FIRST))["meta"]["end_fingerprints"][0][7:])
    memory.write_bytes(memory.read_bytes().replace(fingerprint, fingerprint[::-1]))


@pytest.mark.parametrize(
    ("harm", "state"),
    [
        (lambda memory: memory.unlink(), "is missing"),
        (
            lambda memory: shutil.copy(memory.with_name("older"), memory),
            "does not match the ledger",
        ),
        (lambda memory: memory.write_bytes(b""), "is damaged"),
        (lambda memory: memory.write_bytes(b"not a database" * 100), "is damaged"),
        (lambda memory: memory.write_bytes(memory.read_bytes()[:20_000]), "is damaged"),
        (flip_a_fingerprint, "is damaged"),
    ],
    ids=["missing", "stale", "empty", "text", "cut", "changed"],
)
def test_a_lost_memory_loses_nothing_and_is_said_once(harm, state, ledger):
    update(ledger, FIRST[:2])
    shutil.copy(memory_of(ledger), ledger.with_name("older"))
    update(ledger, FIRST)
    harm(memory_of(ledger))
    run = update(ledger, everything := [*FIRST, *SECOND, LATER])
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(everything))
    note, _closing_line = run.stderr.splitlines()
    assert f"{memory_of(ledger)}, {state}." in note
    assert "memory" not in update(ledger, everything).stderr.removeprefix(str(ledger))


def test_a_ledger_that_was_restored_does_not_trust_the_newer_memory(ledger):
    update(ledger, FIRST[:2])
    older = ledger.read_bytes()
    update(ledger, FIRST + SECOND)
    ledger.write_bytes(older)
    assert "does not match" in update(ledger, FIRST + SECOND).stderr
    assert ledger.read_bytes() == one_run(FIRST + SECOND)


def test_archived_sessions_do_not_come_back_from_the_memory(ledger):
    update(ledger, FIRST + SECOND[::2])
    ledger.write_bytes(ledger.read_bytes().splitlines(keepends=True)[1])
    update(ledger, [SECOND[1]])
    assert stored(ledger) == [json.loads(one_run(FIRST + SECOND).splitlines()[1])]


def test_two_ledgers_are_each_read_with_their_own_memory(tmp_path):
    ant = [record(n, "ant") for n in range(50, 54)]
    update(tmp_path / "bot.jsonl", FIRST[::3])
    update(tmp_path / "ant.jsonl", ant[::3])
    write(
        tmp_path / "late.jsonl",
        [
            each | {"meta": each.get("meta", {}) | {"flags": ["error"]}}
            for each in (FIRST[1], ant[1])
        ],
    )
    report = ecp_json("agents", tmp_path, "--jobs=1")
    assert [each["avg_delivery_score"] for each in report["agents"]] == [0.666667] * 2


def test_odd_values_survive_in_the_memory(ledger):
    odd = [
        record(n, "\ud83d", session_id="\udfff", model="\ud800", tokens_in=2**70) for n in range(3)
    ]
    update(ledger, odd[::2])
    assert (update(ledger, odd[1:]).exit_code, ledger.read_bytes()) == (0, one_run(odd))


@posix_only
def test_the_memory_is_as_private_as_the_ledger(ledger):
    ledger.touch(0o600)
    update(ledger, FIRST)
    assert stat.S_IMODE(memory_of(ledger).stat().st_mode) == 0o600


def test_a_negative_settle_is_refused(ledger):
    assert ecp("summarize", "-", "--ledger", ledger, "--settle=-1d", stdin="").exit_code == 2


def test_archiving_as_the_manual_advises_counts_nothing_twice_and_raises_no_conflict(ledger):
    archive, day = ledger.with_name("archive.jsonl"), START + 30 * DAY
    old = [*FIRST, *(record(100 + n, ts=START + n * DAY, session_id="long") for n in (1, 20))]
    within_long = record(40, ts=START + 2 * DAY, session_id="short")
    recent = [record(n, ts=day + n, session_id="recent") for n in range(50, 53)]
    settled = [record(n, ts=START + 12 * DAY + n, session_id="settled") for n in (41, 42)]
    update(ledger, on_time := [*old, within_long, *settled, *recent[::2]])
    script = [sys.executable, ROOT / "examples" / "archive.py", ledger, archive, "2026-03-10"]
    assert subprocess.check_output(script).startswith(b"1 sessions moved")

    one_host = [old[-1], settled[0], recent[1]]
    assert ecp_json("drift", archive, ledger, "-", stdin=jsonl(one_host))["conflicts"] == []
    assert update(ledger, one_host).exit_code == 0
    assert archive.read_bytes() + ledger.read_bytes() == one_run([*on_time, recent[1]])


def test_a_leftover_memory_adds_nothing_to_a_new_ledger(ledger):
    errors = [record(n, session_id="errors", flags=["error"]) for n in range(30, 33)]
    update(ledger, FIRST + errors, "--exclude-flag=error")
    ledger.unlink()
    later = [record(40, ts=START + 20 * DAY)]
    assert "was left by an earlier ledger" in update(ledger, later, "--by=day", "--quiet").stderr
    assert ledger.read_bytes() == one_run(later, "--by=day")


def test_a_record_that_joined_a_settled_millisecond_may_come_again(ledger):
    update(ledger, FIRST)
    memory_of(ledger).unlink()
    tied = record(9, ts=FIRST[-1]["ts"], session_id="first")
    update(ledger, [tied])
    assert (update(ledger, [FIRST[1], tied]).exit_code, counts(ledger)) == (0, [5])


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("tail", ["\n", "\nrec_0000000000000009"])
@pytest.mark.parametrize("model", ["m", "half \ud83d"])
def test_an_id_with_a_line_break_is_never_held_against_the_memory(tail, model, tmp_path):
    ledger, broken = tmp_path / "ledger", record(1, model=model)
    ecp_tools.summarize(write(tmp_path / "log", [record(0)]), ledger=ledger)
    log = write(tmp_path / "log", [record(0), broken | {"id": broken["id"] + tail}, record(2)])
    result = ecp_tools.summarize(log, ledger=ledger, ignore=["schema-violation"])
    assert (result.skipped, result.summaries[0].record_count) == (1, 2)
