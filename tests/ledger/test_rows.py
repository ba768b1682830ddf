"""Every record counts once however late it comes, and a lost file of rows loses no total."""

import json
import shutil
import stat
import subprocess
import sys
from datetime import timedelta

import pytest

import ecp_tools
from tests.ledger.steps import (
    FIRST,
    LATER,
    SECOND,
    counts,
    lose_memory,
    memory_of,
    one_run,
    said,
    stored,
    update,
)
from tests.support import DAY, HOUR, ROOT, START, ecp, ecp_json, jsonl, posix_only, record, write

pytestmark = pytest.mark.usefixtures("as_if_large")

HOST_A = [record(n, ts=START + n * 60_000) for n in range(10)]
HOST_B = [record(100 + n, ts=START + 1 + n * 1000, flags=["error"]) for n in range(500)]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def day_files(ledger):
    return sorted((memory_of(ledger) / "records").iterdir())


def test_records_of_any_age_are_counted(ledger):
    first_host = [record(n, ts=START + n * 4 * DAY, session_id=f"s{n}") for n in range(60)]
    second_host = [
        each | {"id": f"rec_f{each['id'][5:]}", "ts": each["ts"] - 1} for each in first_host
    ]
    update(ledger, first_host)
    run = update(ledger, second_host, "--strict")
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(first_host + second_host))


def test_a_second_host_is_counted(ledger):
    update(ledger, HOST_A)
    run = update(ledger, HOST_B, "--strict")
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(HOST_A + HOST_B))
    assert run.stderr == f"{ledger}: 0 sessions added, 1 extended, 0 left alone\n"


@pytest.mark.parametrize("command", ["drift", "agents"])
def test_readers_see_what_an_update_would_store_and_write_nothing(command, ledger):
    update(ledger, HOST_A)
    before = files_in(ledger.parent)
    report = ecp_json(command, ledger, "-", "--jobs=1", stdin=jsonl(HOST_A + HOST_B[:90]))
    assert (report["agents"][0]["avg_delivery_score"], report["conflicts"]) == (0.1, [])
    assert files_in(ledger.parent) == before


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


def test_a_warning_of_missing_records_comes_again_for_an_unchanged_log(ledger, tmp_path):
    update(ledger, FIRST)
    log = write(tmp_path / "log.jsonl", FIRST[:2])
    for _ in range(2):
        assert "missing-records" in ecp("summarize", log, "--ledger", ledger).stderr


def test_an_agent_that_ended_lately_can_be_archived_by_date_and_that_is_said_once(ledger):
    other = record(50, "other", START + 3 * DAY)
    update(ledger, [*FIRST, other])
    ledger.write_bytes(kept := one_run([other]))
    results = [ecp_tools.summarize([*FIRST, other], ledger=ledger) for _ in range(2)]
    assert [each.not_counted.archived_sessions for each in results] == [1, 0]
    assert ledger.read_bytes() == kept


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


def test_settle_drops_old_rows_and_keeps_an_endless_session_exact(ledger):
    nights = [
        [record(10 * day + n, ts=START + day * DAY + n, session_id="endless") for n in range(10)]
        for day in range(12)
    ]
    for records in nights:
        update(ledger, records, "--settle=5d")
    assert [path.stem for path in day_files(ledger)] == [
        f"2026-03-{day:02}" for day in range(7, 13)
    ]
    late = record(9999, ts=START + 8 * DAY - 1, session_id="endless")
    assert update(ledger, [late], "--settle=5d").exit_code == 0
    assert ledger.read_bytes() == one_run([late, *(each for night in nights for each in night)])
    assert ecp_json("report", ledger)["total"]["records"] == 121


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


HARMS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-50]),
    "changed": flip_a_byte,
    "stale": lambda path: shutil.copy(
        path.parents[2] / "older" / path.parent.name / path.name, path
    ),
}


@pytest.mark.parametrize("table", ["records", "sessions", "days"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_lost_day_file_is_named_costs_no_total_and_doubles_nothing(harm, table, ledger):
    update(ledger, FIRST[:2])
    shutil.copytree(memory_of(ledger), ledger.with_name("older"))
    update(ledger, everything := [*FIRST, *SECOND, LATER])
    HARMS[harm](lost := memory_of(ledger) / table / "2026-03-01.parquet")
    report = ecp_tools.report(ledger)
    assert (report.total.records, report.not_counted.lost_files) == (8, (str(lost),))
    assert ecp_tools.monitor(ledger=ledger).agents[0].days == 3
    run = update(ledger, everything)
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(everything))
    assert str(lost) in said(run)
    late = record(9, ts=START + 1, session_id="first")
    run = update(ledger, [late])
    assert run.stderr == f"{ledger}: 0 sessions added, 1 extended, 1 left alone\n"
    assert ledger.read_bytes() == one_run([*everything, late])


def test_a_day_file_that_is_put_back_is_used_again(ledger):
    update(ledger, FIRST)
    aside = (lost := day_files(ledger)[0]).rename(ledger.with_name("aside"))
    update(ledger, SECOND)
    aside.rename(lost)
    late = record(9, ts=START + 1, session_id="first")
    assert update(ledger, [late]).exit_code == 0
    assert ledger.read_bytes() == one_run([*FIRST, *SECOND, late])


@pytest.mark.parametrize("manifest", [b"", b"[]", b'{"format": 1, "files": 3}'])
def test_rows_outlive_a_damaged_manifest(manifest, ledger):
    update(ledger, FIRST[::3])
    (memory_of(ledger) / "manifest.json").write_bytes(manifest)
    run = update(ledger, FIRST[1:3])
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(FIRST))
    assert "is damaged" in said(run)


def test_a_memory_of_a_later_release_is_refused_untouched(ledger):
    update(ledger, FIRST)
    (memory_of(ledger) / "manifest.json").write_text('{"format": 2}')
    before, run = files_in(ledger.parent), update(ledger, SECOND)
    assert (run.exit_code, files_in(ledger.parent)) == (2, before)
    assert "upgrade ecp-tools" in run.stderr


def test_a_lost_memory_is_said_once_and_the_logs_bring_its_rows_back(ledger):
    update(ledger, FIRST[::3])
    lose_memory(ledger)
    assert "is missing" in said(update(ledger, FIRST[::3]))
    run = update(ledger, FIRST[1:3])
    assert (run.stderr.count("\n"), ledger.read_bytes()) == (1, one_run(FIRST))


def test_an_older_memory_adds_no_record_that_the_ledger_has_under_another_name(ledger):
    calls = [record(n, "service", import_revision=4) for n in range(3)]
    update(ledger, calls)
    older = shutil.copytree(memory_of(ledger), ledger.with_name("older"))
    update(ledger, renamed := [each | {"agent": "bot"} for each in calls])
    lose_memory(ledger)
    older.rename(memory_of(ledger))
    update(ledger, SECOND)
    assert ledger.read_bytes() == one_run(renamed + SECOND)


def test_lines_that_were_cut_off_come_back_from_the_rows_and_fail_one_night(ledger):
    update(ledger, FIRST + SECOND)
    ledger.write_bytes(ledger.read_bytes().splitlines(keepends=True)[0])
    nights = [ecp_tools.monitor([LATER], ledger=ledger, max_age=timedelta(9999)) for _ in range(2)]
    assert [(each.ok, each.lost_sessions) for each in nights] == [(False, 1), (True, 0)]
    assert ledger.read_bytes() == one_run([*FIRST, *SECOND, LATER])


@pytest.mark.parametrize("options", [(), ("--settle=0s",)])
def test_an_older_copy_of_the_ledger_is_brought_up_to_date_from_the_rows(options, ledger):
    renamed = [record(n, name, import_revision=6) for n, name in [(70, "old"), (70, "new")]]
    update(ledger, [*FIRST[::3], renamed[0]])
    older = ledger.read_bytes()
    update(ledger, everything := [*FIRST, *SECOND, renamed[1]], *options)
    ledger.write_bytes(older)
    run = update(ledger, [last := record(99, "new", START + 9 * DAY)])
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run([*everything, last]))
    assert "has lost 2 sessions" in said(run)


def test_a_row_in_the_last_millisecond_of_an_unknown_line_extends_it(ledger):
    tied = record(9, ts=FIRST[-1]["ts"], session_id="first", flags=["error"])
    update(ledger, [*FIRST, tied])
    ledger.write_bytes(one_run(FIRST))
    update(ledger, SECOND)
    assert ledger.read_bytes() == one_run([*FIRST, tied, *SECOND])


def test_a_second_ledgers_lost_file_is_named_too(ledger, tmp_path):
    update(ledger, FIRST)
    update(other := tmp_path / "other.jsonl", [record(9, "ant")])
    (lost := day_files(other)[0]).unlink()
    report = ecp_tools.report([ledger, other])
    assert (report.total.records, report.not_counted.lost_files) == (5, (str(lost),))


def test_the_backup_of_a_rebuild_can_be_put_back(ledger):
    update(ledger, FIRST)
    update(ledger, FIRST[:2], "--rebuild")
    shutil.copy(f"{ledger}.1.bak", ledger)
    update(ledger, SECOND)
    assert ledger.read_bytes() == one_run(FIRST + SECOND)


@pytest.mark.parametrize("harm", ["other lines", "other grouping", "no manifest"])
def test_rows_that_no_line_accounts_for_are_set_aside_and_can_be_given_again(harm, ledger):
    update(ledger, FIRST + SECOND)
    options = ["--by=day"] if harm == "other grouping" else []
    ledger.write_bytes(one_run([LATER], *options))
    if harm == "no manifest":
        (memory_of(ledger) / "manifest.json").write_text("<<<<<<< HEAD")
    assert f"set aside in {ledger}.1.bak.memory" in said(update(ledger, [LATER], *options))
    ecp("summarize", f"{ledger}.1.bak.memory", "--ledger", ledger, *options)
    assert ledger.read_bytes() == one_run([*FIRST, *SECOND, LATER], *options)


def test_a_lost_ledger_is_made_again_from_its_memory(ledger):
    update(ledger, FIRST + SECOND)
    ledger.unlink()
    assert ecp("summarize", memory_of(ledger), "--ledger", ledger).exit_code == 0
    assert ledger.read_bytes() == one_run(FIRST + SECOND)


def test_a_ledger_of_blank_lines_is_empty(ledger):
    ledger.write_text("\n")
    assert (update(ledger, FIRST).exit_code, ledger.read_bytes()) == (0, one_run(FIRST))


def test_late_records_after_the_last_archived_session_are_counted(ledger):
    recent, late = record(50, ts=START + 50 * DAY), record(51, ts=START + 30 * DAY)
    update(ledger, [*FIRST, recent])
    archived, kept = ledger.read_bytes().splitlines(keepends=True)
    ledger.write_bytes(kept)
    update(ledger, [late])
    assert archived + ledger.read_bytes() == one_run([*FIRST, late, recent])


def test_two_ledgers_of_one_agent_are_joined_by_their_rows(ledger, tmp_path):
    update(ledger, HOST_A + SECOND)
    update(other := tmp_path / "other.jsonl", HOST_A[5:] + HOST_B)
    for _ in range(2):
        assert ecp("summarize", memory_of(other), "--ledger", ledger).exit_code == 0
        assert ledger.read_bytes() == one_run(HOST_A + HOST_B + SECOND)
    by_day = tmp_path / "days.jsonl"
    ecp("summarize", memory_of(ledger), "--ledger", by_day, "--by=day")
    assert by_day.read_bytes() == one_run(HOST_A + HOST_B + SECOND, "--by=day")


def test_a_join_says_which_sessions_had_no_rows_and_refuses_damage(ledger, tmp_path):
    update(other := tmp_path / "other.jsonl", FIRST)
    lose_memory(other)
    update(other, SECOND)
    result = ecp_tools.summarize(memory_of(other), ledger=ledger)
    assert (counts(ledger), result.not_counted.summaries_in_input) == ([3], 1)
    flip_a_byte(day_files(other)[0])
    run = ecp("summarize", memory_of(other), "--ledger", ledger)
    assert (run.exit_code, "2026-03-02.parquet is missing or damaged" in said(run)) == (2, True)


@pytest.mark.parametrize("name", ["it's [a] b=1", "ü #%?"] if sys.platform != "win32" else ["ü #%"])
def test_the_folders_name_does_not_matter(name, tmp_path):
    (tmp_path / name).mkdir()
    update(ledger := tmp_path / name / "ledger.jsonl", FIRST[::3])
    assert (update(ledger, FIRST).exit_code, ledger.read_bytes()) == (0, one_run(FIRST))


def test_records_of_an_agent_that_was_not_selected_are_read_again(ledger, tmp_path):
    log = write(tmp_path / "log.jsonl", records := [*FIRST, record(9, "ant")])
    ecp("summarize", log, "--ledger", ledger, "--agent=ant")
    ecp("summarize", log, "--ledger", ledger)
    assert ledger.read_bytes() == one_run(records)


def test_a_ledger_that_was_put_back_catches_up(ledger):
    update(ledger, FIRST[:2])
    older = ledger.read_bytes()
    update(ledger, FIRST + SECOND)
    ledger.write_bytes(older)
    assert "does not match" in update(ledger, FIRST + SECOND).stderr
    assert ledger.read_bytes() == one_run(FIRST + SECOND)


@pytest.mark.parametrize("is_memory_kept", [True, False])
def test_archived_sessions_do_not_come_back(is_memory_kept, ledger):
    update(ledger, FIRST + SECOND[:2])
    ledger.write_bytes(ledger.read_bytes().splitlines(keepends=True)[1])
    if not is_memory_kept:
        lose_memory(ledger)
    late = record(9, ts=START - 1, session_id="other")
    result = ecp_tools.summarize([*FIRST, late, *SECOND], ledger=ledger)
    assert stored(ledger) == [json.loads(one_run(FIRST + SECOND).splitlines()[1])]
    assert (result.ok, result.tally.archived) == (True, 1 if is_memory_kept else 5)
    assert ecp_tools.report(ledger).total.records == 3


def test_an_agent_that_was_archived_whole_stays_out_and_its_chain_goes_on(ledger, tmp_path):
    other = record(50, "other", START + 100 * DAY)
    update(ledger, [*FIRST, other])
    archived, kept = ledger.read_bytes().splitlines(keepends=True)
    ledger.write_bytes(kept)
    assert (update(ledger, [*FIRST, other]).exit_code, ledger.read_bytes()) == (0, kept)
    update(ledger, [*FIRST, LATER])
    assert counts(ledger) == [1, 1]
    (tmp_path / "archive.jsonl").write_bytes(archived)
    assert ecp("validate", tmp_path / "archive.jsonl", ledger, "--strict").exit_code == 0
    total = ecp_tools.report([tmp_path / "archive.jsonl", ledger]).total
    assert (total.records, total.has_rows) == (6, True)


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
        record(
            n,
            agent,
            session_id="\udfff",
            model="\ud800",
            tool='\ufffd"x"',
            tokens_in=2**70,
            cost_usd=10**17 + 1,
        )
        for n, agent in enumerate(["\ud83d", "\ud83d", "\ud83d", "\ue000", "\ufffd", "'\0"])
    ]
    update(ledger, odd[::2])
    assert (update(ledger, odd[1:]).exit_code, ledger.read_bytes()) == (0, one_run(odd))


@posix_only
def test_the_memory_is_as_private_as_the_ledger(ledger):
    ledger.touch(0o600)
    update(ledger, FIRST)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in ledger.parent.glob("*.memory/**/*")}
    assert (modes, stat.S_IMODE(memory_of(ledger).stat().st_mode)) == ({0o600, 0o700}, 0o700)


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


def test_a_leftover_memory_adds_nothing_to_a_new_ledger_and_is_kept(ledger):
    errors = [record(n, session_id="errors", flags=["error"]) for n in range(30, 33)]
    update(ledger, FIRST + errors, "--exclude-flag=error")
    ledger.unlink()
    later = [record(40, ts=START + 20 * DAY)]
    assert f"{ledger}.1.bak.memory" in update(ledger, later, "--by=day", "--quiet").stderr
    assert ledger.read_bytes() == one_run(later, "--by=day")
    restored = ledger.with_name("restored.jsonl")
    ecp("summarize", f"{ledger}.1.bak.memory", "--ledger", restored)
    assert restored.read_bytes() == one_run(FIRST + errors)


def test_a_record_that_joined_a_settled_millisecond_may_come_again(ledger):
    update(ledger, FIRST)
    lose_memory(ledger)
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
