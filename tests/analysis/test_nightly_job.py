"""What one run does with its logs, its ledger and its reports."""

import json
import time
from datetime import timedelta

import pytest

import ecp_tools
from tests.analysis.fleet import ANY_AGE, FIRST_DAY, calls, date, falling
from tests.ledger.steps import lose_memory
from tests.support import (
    DAY,
    FIXTURES,
    FLEET,
    START,
    chained,
    ecp,
    ecp_json,
    found,
    jsonl,
    record,
    sound_chain,
    write,
)

TODAY = int(time.time() * 1000) // DAY - FIRST_DAY


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_month_of_nights_gives_the_ledger_and_the_alarms_of_one_run(job, tmp_path):
    records, codes = falling(until=26), []
    for night in range(26):
        week = [each for each in records if 0 <= night - (each["ts"] - START) // DAY < 7]
        codes.append(job.run(week, f"--until={date(night)}").exit_code)
    assert codes == [0] * 22 + [1] * 4
    ecp("summarize", "--ledger", other := tmp_path / "other", stdin=jsonl(records))
    assert job.ledger.read_bytes() == other.read_bytes()


def test_a_lost_ledger_is_no_healthy_fleet(tmp_path):
    for paths in ([FLEET], []):
        run = ecp("monitor", *paths, "--ledger", tmp_path / "lost")
        assert (run.exit_code, "--init" in run.stderr, contents(tmp_path)) == (2, True, {})


def test_init_cannot_stay_in_a_job(job):
    job.run(calls([0]))
    before = job.ledger.read_bytes()
    assert "exists already" in job.run(calls([1]), "--init").stderr
    assert (job.run(None, "--init").exit_code, job.ledger.read_bytes()) == (2, before)


def test_without_a_path_it_reads_no_input_and_writes_nothing(job, tmp_path):
    job.run(falling())
    (tmp_path / "ledger.jsonl.lock").unlink(missing_ok=True)
    before = contents(tmp_path)
    report = ecp_json("monitor", "--ledger", job.ledger, stdin=jsonl(calls([30])))
    assert (report["logs"], report["agents"][0]["days"], contents(tmp_path)) == (None, 30, before)
    assert len(report["agents"][0]["alarms"][0]["failed_records"]) == 3


@pytest.mark.parametrize(
    ("days_ago", "options", "code"),
    [(6, [], 0), (8, [], 1), (8, ["--max-age=10d"], 0), (8, ["--until=5d"], 0)],
)
def test_a_ledger_that_has_stopped_growing_fails(job, days_ago, options, code):
    assert job.run(calls([TODAY - days_ago])).exit_code == 0
    run = job.run(None, *options)
    assert (run.exit_code, "have stopped" in " ".join(run.stdout.split())) == (code, bool(code))


def test_a_record_from_the_future_is_no_sign_of_life(job):
    job.run(calls([TODAY - 30]))
    run = job.run(calls([TODAY + 500], size=1), "--format=json")
    report = json.loads(run.stdout)
    assert (report["has_stopped"], report["logs"]["future"]) == (True, 1)


def test_nothing_to_judge_is_no_pass(job):
    job.run(calls([10]))
    assert job.run(None, ANY_AGE, f"--until={date(9)}").exit_code == 2
    assert job.run([], ANY_AGE).exit_code == 2
    assert job.run([], ANY_AGE, "--allow-empty").exit_code == 0
    assert job.run(None, ANY_AGE, "--agent=typo").exit_code == 2
    job.ledger.write_text("")
    lose_memory(job.ledger)
    assert job.run(None, ANY_AGE).exit_code == 2


def test_the_gates_judge_the_present(job):
    job.run(calls(range(20), failing=0.5) + calls(range(20, 30)) + calls(range(25), "early"))
    assert job.agents(None, "--min-delivery=0.8")["bot"]["failed_gates"] == []
    then = ("--min-delivery=0.8", f"--until={date(19)}")
    assert job.agents(None, *then)["bot"]["failed_gates"] == ["delivery"]
    assert "under the minimum of 0.8" in job.text(None, *then)
    for day, gates in ((25, []), (26, ["age"])):
        assert (
            job.agents(None, "--max-age=2d", f"--until={date(day)}")["early"]["failed_gates"]
            == gates
        )


@pytest.mark.usefixtures("any_size")
def test_an_invalid_record_is_reported_once_and_the_rest_is_counted_and_judged(job):
    records = chained(falling())
    records[100]["meta"]["model"] = "edited"
    report = job.report(records, "--fail-on=cost")
    assert (report["ok"], found(report)) == (False, [("hash-mismatch", 101)])
    assert (report["logs"]["skipped"], report["logs"]["hashes"]["failed"]) == (1, 1)
    assert sum(each.record_count for each in ecp_tools.drift(job.ledger).agents[0].history) == 1199
    assert len(report["agents"][0]["alarms"]) == 1


def test_an_edited_copy_does_not_cost_the_sound_record_its_place(job):
    records = sound_chain()
    report = job.report([*records, records[-1] | {"agent": "edited"}])
    assert (report["logs"]["skipped"], report["logs"]["conflicts"]) == (1, [])
    assert json.loads(job.ledger.read_text())["record_count"] == 5


def test_links_are_checked(job):
    records = sound_chain()
    report = job.report(records[:2] + records[3:])
    assert (report["ok"], found(report), report["logs"]["added"]) == (False, [("chain-gap", 3)], 1)


def test_a_key_is_required_of_every_record(job):
    report = job.report(sound_chain(), "--key", "ab" * 32)
    assert (report["ok"], report["logs"]["keys"], report["logs"]["skipped"]) == (False, 1, 5)
    assert not job.ledger.exists()


def test_a_conflict_fails_and_the_rest_is_stored(job):
    job.run([record(0), record(1)])
    report = job.report([record(0), record(1, flags=["error"]), record(2)])
    assert (report["ok"], len(report["logs"]["conflicts"])) == (False, 1)
    assert json.loads(job.ledger.read_text())["record_count"] == 3


def test_strict_fails_on_a_warning_and_still_counts(job):
    report = job.report([record(0, flags=["typo"])], "--strict")
    assert (report["ok"], report["logs"]["added"]) == (False, 1)


def test_it_says_when_an_excluded_flag_hides_the_providers_errors(job):
    job.run(calls(range(12), failure=["infra_error"]), "--exclude-flag=infra_error")
    report = job.report(calls([12]))
    assert report["hidden_flags"] == ["infra_error"]
    assert report["agents"][0]["unjudged"]["provider_errors"] == "excluded"
    assert "failed at the provider are hidden" in job.text(None, "--quiet")
    assert job.run(calls([13]), "--exclude-flag=heartbeat").exit_code == 2


def test_it_says_what_it_could_not_judge(job):
    text = job.text(calls(range(12), cost_usd=1) + calls(range(12, 20), model="fresh"))
    assert "Too few days to judge: model:fresh of bot" in text
    assert "not judged: spend, cost, tokens, latency of bot" in text


def test_a_ledger_of_the_first_format_is_judged_and_updated(job):
    job.ledger.write_bytes((FIXTURES / "formats" / "1" / "ledger.jsonl").read_bytes())
    assert {each["status"] for each in job.agents(calls([40])).values()} == {"learning"}


def test_also_writes_each_format_as_format_would(job, tmp_path):
    job.run(falling())
    names = ("text", "json", "github", "junit", "markdown", "prometheus", "html")
    job.run(None, "--format=json", *(f"--also={name}={tmp_path / name}" for name in names))
    for name in names:
        assert (tmp_path / name).read_text("utf-8") == job.run(None, f"--format={name}").stdout


def test_also_in_the_settings_is_relative_to_them(job, tmp_path):
    job.add_settings('also = ["html=report.html"]')
    job.run(calls([0]))
    assert (tmp_path / "report.html").read_text("utf-8").startswith("<!DOCTYPE html>")


@pytest.mark.parametrize(
    "also",
    [
        "json",
        "sarif=x",
        "json=-",
        "json=ledger.jsonl",
        "json=ledger.jsonl.memory",
        "json=no/x",
        "json=log",
    ],
)
def test_a_bad_destination_is_refused_before_the_update(job, also, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = write(tmp_path / "log", calls([0]))
    assert ecp("monitor", log, "--ledger=ledger.jsonl", "--init", f"--also={also}").exit_code == 2
    assert not job.ledger.exists()


@pytest.mark.parametrize(
    ("format_name", "sign"),
    [
        ("text", "LEARNING: 1 agent"),
        ("github", "LEARNING: 1 agent"),
        ("markdown", "monitor: learning"),
        ("html", "<title>Agent monitor: learning"),
        ("junit", 'skipped="2"'),
        ("prometheus", 'status="learning"} 1'),
    ],
)
def test_learning_exits_0_but_is_not_shown_as_a_pass(job, format_name, sign):
    run = job.run(calls(range(9)), f"--format={format_name}")
    assert (run.exit_code, sign in run.stdout) == (0, True)
    assert not any(word in run.stdout for word in ("OK:", "Passed", ": passed", '"delivery"} 0'))


@pytest.mark.parametrize(
    "format_name", ["text", "github", "markdown", "html", "junit", "prometheus"]
)
def test_every_format_marks_a_new_alarm(job, format_name):
    mark = 'alarm_new{agent="bot",metric="delivery"} 1' if format_name == "prometheus" else "NEW"
    assert mark in job.run(falling(until=25), f"--format={format_name}").stdout
    assert mark not in job.run(calls([25], failing=0.4), f"--format={format_name}").stdout


@pytest.mark.parametrize("format_name", ["text", "github", "markdown", "html", "junit"])
def test_every_format_tells_of_invalid_records_and_a_stopped_fleet(job, format_name):
    job.run(calls([0]))
    output = job.run([*calls([1]), record(0, action="x")], f"--format={format_name}").stdout
    assert all(words in output for words in ("unknown-action", "left out", "last 7 days"))


def test_markdown_fits_in_a_comment_and_keeps_the_new_story(job):
    old = [
        each
        for n in range(150)
        for each in falling(f"{n}-{'x' * 80}", 7, 16, size=15, failure=["error", "retried"])
    ]
    job.run(old)
    text = job.run(falling("new", 13, 16), "--format=markdown").stdout
    assert (len(text) < 65_536, "Not told" in text, "#### `new`" in text) == (True, True, True)


def test_workers_judge_a_large_ledger_alike(job):
    records = [each for n in range(4) for each in falling(f"agent-{n}", session_id="")]
    ecp_tools.summarize(write(job.settings, records), ledger=job.ledger, idle_gap=timedelta(0, 0.5))
    one, two = (ecp_tools.monitor(ledger=job.ledger, jobs=jobs) for jobs in (1, 2))
    assert (one == two, len(one.agents), one.ok) == (True, 4, False)


@pytest.mark.parametrize(
    "options",
    [{"max_age": 7}, {"until": "today"}, {"fail_on": "x"}, {"settle": 1}, {"events": "x"}],
)
def test_the_api_refuses_a_bad_argument(job, options):
    with pytest.raises(ecp_tools.InvalidValueError):
        ecp_tools.monitor(FLEET, ledger=job.ledger, init=True, **options)


def test_an_emptied_ledger_does_not_start_a_new_history(job):
    job.run(falling())
    job.ledger.write_text("")
    run = job.run(calls([30]))
    assert (run.exit_code, "is empty" in run.stderr, job.ledger.read_text()) == (2, True, "")


def test_a_ledger_that_was_cut_fails_unless_the_logs_make_it_whole(job):
    records = falling()
    job.run(records)
    job.ledger.write_text("".join(job.ledger.read_text().splitlines(keepends=True)[:20]))
    assert (job.report()["ok"], job.report()["lost_sessions"]) == (False, 10)
    assert "lost 10 sessions" in job.text()
    assert job.report(records[-7 * 40 :], "--fail-on=cost")["lost_sessions"] == 3


def test_archiving_an_agent_that_is_long_gone_loses_nothing(job):
    job.run(calls(range(5), "gone") + calls(range(60)))
    kept = [line for line in job.ledger.read_text().splitlines(keepends=True) if "gone" not in line]
    job.ledger.write_text("".join(kept))
    assert job.report(calls([60]))["ok"]


def test_workers_check_the_links_of_a_large_log_alike(tmp_path, monkeypatch):
    monkeypatch.setattr("ecp_tools.model.sizes.TASKS_WITHOUT_WORKERS", 0)
    records = chained(falling())
    log = write(tmp_path / "log", records[:50] + records[51:])
    one, two = (
        ecp_tools.monitor(log, ledger=tmp_path / f"ledger-{jobs}", init=True, jobs=jobs)
        for jobs in (1, 2)
    )
    assert (one == two, [each.rule for each in two.findings]) == (True, ["chain-gap"])
