"""`drift`, `monitor` and their pages tell the same story of the same records."""

import json
from datetime import date as calendar_date
from random import Random

import pytest

import ecp_tools
from ecp_tools.model.times import to_datetime
from tests.analysis.fleet import Job, calls, date, day_of, falling
from tests.reports.test_html import parsed, styled, texts
from tests.support import DAY, FLEET, HOUR, START, ecp, ecp_json, history, jsonl, summary, write

CHANGE_KEYS = ("since", "time", "before", "before_days", "after", "after_days")
LONG_AGO = history([0] * 30 + [48] * 90)


def one_line(text):
    return " ".join(text.split())


def on_page(page, style):
    """The text of each element with this class."""
    return texts(styled(parsed(page), style))


def days(date_range):
    return day_of(date_range["first_day"]), day_of(date_range["last_day"])


def assert_one_story(drifted, monitored):
    """Hold the JSON of one agent from both commands together. Return the open alarm, if any."""
    assert drifted["delivery"] == monitored["delivery"]
    assert drifted["delivery_days"] == monitored["delivery_days"]
    alarms = [each for each in monitored["alarms"] if each["metric"] == "delivery"]
    alarm = next((each for each in alarms if each["cleared"] is None), None)
    assert drifted["alarm_raised"] == (alarm and alarm["raised"])
    if alarm:
        assert (drifted["verdict"], drifted["failed_gates"]) == ("degrading", ["drift"])
        assert [drifted["change"][key] for key in CHANGE_KEYS] == [alarm[k] for k in CHANGE_KEYS]
        assert drifted["change"]["session"].startswith(alarm["session"] or "sess_")
        assert bool(drifted["change"]["slide"]) == (alarm["shape"] == "slide")
        shares = [{"before": c["share_before"], "after": c["share_after"]} for c in alarm["causes"]]
        assert drifted["causes"] == [c | s for c, s in zip(alarm["causes"], shares, strict=True)]
    return alarm


def test_the_fleets_story_is_the_same_in_every_report(tmp_path):
    story = (
        "Delivery fell from 0.97 (1 to 12 March) to 0.84 (28 to 30 March), in a slide since about "
        "13 March 2026. Between the same days, model small went from 3% to 100% of model calls, "
        "with failures at 16%; flag retried rose from 2% to 8%."
    )
    ecp("summarize", FLEET, "--ledger", ledger := tmp_path / "ledger")
    drift, monitor = ("drift", ledger), ("monitor", "--ledger", ledger, "--until=2026-03-30")
    for command in (drift, ("drift", FLEET), monitor):
        assert story in one_line(ecp(*command).stdout)
        page = ecp(*command, "--format=html").stdout
        assert on_page(page, "explanation")[0].startswith(story)
        assert on_page(page, "now")[0] == "0.97 → 0.84 delivery now"
    for agents in zip(ecp_json(*drift)["agents"], ecp_json(*monitor)["agents"], strict=True):
        assert_one_story(*agents)


def test_each_figure_is_what_report_gives_for_its_days():
    change = ecp_tools.drift(FLEET).agents[0].change
    cause = change.causes[0]
    sides = (
        (change.before_days, change.before, cause.before),
        (change.after_days, change.after, cause.after),
    )
    for dates, level, share in sides:
        since, until = (to_datetime(each).date() for each in (dates.first_day, dates.last_day))
        table = ecp_tools.report(
            FLEET, group_by=["model"], agents=["support-bot"], since=since, until=until
        )
        records = {row.group["model"]: row.records for row in table.rows}
        assert level == pytest.approx(table.total.delivery_score, abs=1e-6)
        assert share == pytest.approx(records["small"] / table.total.records)


def test_drift_fails_a_fall_that_has_left_its_window():
    run = ecp("drift", stdin=jsonl(LONG_AGO))
    told = one_line(run.stdout)
    assert run.exit_code == 1
    assert "fell from 1.00 (3 to 30 March) to 0.52 (26 to 28 June), in a step on 31 March" in told
    assert "open alarm of ecp monitor, raised on 2 April 2026" in told
    assert 'kind = "accepted" closes it' in told
    (agent,) = ecp_json("drift", stdin=jsonl(LONG_AGO))["agents"]
    assert (agent["window"], agent["slope"], agent["p_value"]) == (60, 0, 1)


@pytest.mark.parametrize(
    ("option", "exit_code"),
    [
        ("--window=60", 0),
        ("--max-decline=0.01", 0),
        (f"--since={date(30)}", 0),
        (f"--since={date(10)}", 1),
        (f"--until={date(29)}", 0),
        (f"--until={date(110)}", 1),
        ("--min-drop=0.5", 0),
        ("--min-drop=0.4", 1),
        ("--by=day", 1),
    ],
)
def test_options_that_narrow_the_question_narrow_the_alarm(option, exit_code):
    assert ecp("drift", option, stdin=jsonl(LONG_AGO)).exit_code == exit_code


def test_the_event_that_closes_the_alarm_lets_drift_pass(tmp_path):
    ledger = write(tmp_path / "ledger", LONG_AGO)
    (story,) = ecp_tools.monitor(ledger=ledger, until=calendar_date(2026, 6, 28)).agents[0].stories
    assert ecp_tools.drift(ledger, events=[story.event]).ok


def test_one_endless_session_fails_on_its_alarm(job):
    job.run(falling(session_id="endless"))
    (agent,) = ecp_json("drift", job.ledger)["agents"]
    assert assert_one_story(agent, job.agents()["bot"])
    assert (agent["window"], day_of(agent["change"]["time"])) == (1, 20)


def test_a_few_lucky_days_do_not_stand_for_an_open_alarm():
    lucky = jsonl(history([5] * 30 + [12] * 30 + [7] * 3))
    told = one_line(ecp("drift", stdin=lucky).stdout)
    assert "from 0.95 (3 to 30 March) to 0.88 (31 March to 2 May), in a step on 31 March" in told
    assert "Its latest days together (30 April to 2 May) have 0.93." in told
    page = ecp("drift", "--format=html", stdin=lucky).stdout
    assert on_page(page, "now") == ["0.93 delivery now"]


def test_a_dip_has_the_dates_of_the_alarm_that_it_raised(job):
    write(job.ledger, history([5] * 40 + [30, 45, 45, 45, 45, 45] + [5] * 14))
    (alarm,) = job.agents()["bot"]["alarms"]
    (agent,) = ecp_json("drift", job.ledger)["agents"]
    assert (agent["verdict"], agent["failed_gates"]) == ("recovered", [])
    for key in ("since", "before", "after", "before_days", "after_days"):
        assert agent["change"][key] == alarm[key]


@pytest.mark.parametrize(
    ("hour", "told"), [(5, "15 March 2026, 14:00"), (13, "15 March 2026, 22:00")]
)
def test_both_commands_give_the_hour_of_a_fall(job, hour, told):
    failures = [3] * (14 * 24 + hour) + [40] * 110
    sessions = [summary(START + at * HOUR, failed=failed) for at, failed in enumerate(failures)]
    write(job.ledger, sessions)
    alarm = assert_one_story(ecp_json("drift", job.ledger)["agents"][0], job.agents()["bot"])
    assert (alarm["session"], day_of(alarm["since"])) == (sessions[14 * 24 + hour]["id"], 14)
    for text in (job.text(), one_line(ecp("drift", job.ledger).stdout)):
        assert f"in a step around {told} UTC" in text


def erratic_agent(rng, agent):
    """Weeks of records whose failures, model, version and volume change now and then."""
    records, failing, model, size, day = [], 0.03, "a", rng.choice([6, 25]), 0
    for version in range(rng.randint(2, 4)):
        slope = rng.choice([0, 0, 0.02]) if version else 0
        for _ in range(rng.choice([4, 12, 30]) if version else 14):
            day += rng.choice([1] * 9 + [3])
            failing = min(1, failing + slope)
            failure = rng.choice([["error"]] * 8 + [["error", "retried"], ["provider_error"]])
            session = rng.choice([f"day-{day}", f"day-{day}", "endless"])
            meta = {"model": model, "version": str(version), "session_id": session}
            records += calls([day], agent, size, failing, failure, **meta)
        failing, model = rng.choice([0.03, 0.4, 0.8]), rng.choice("ab")
    return records


@pytest.mark.parametrize("seed", range(6))
def test_erratic_agents_get_one_story(seed, tmp_path):
    rng, job = Random(seed), Job(tmp_path)
    names = [f"agent-{number}" for number in range(5)]
    job.add_event(kind="outage", date=date(rng.randrange(5, 30)))
    job.add_event(kind="accepted", agent=names[0], date=date(rng.randrange(10, 30)))
    job.run([record for name in names for record in erratic_agent(rng, name)])
    alarms = []
    for options in ([], [f"--until={date(rng.randrange(20, 45))}"]):
        report = ecp("drift", job.ledger, "--config", job.settings, "--format=json", *options)
        monitored = job.agents(None, *options)
        drifted = json.loads(report.stdout)["agents"]
        alarms += [assert_one_story(each, monitored[each["agent"]]) for each in drifted]
    assert any(alarms)
    for alarm in filter(None, alarms):
        assert alarm["after"] < alarm["before"]
        assert days(alarm["before_days"])[1] < days(alarm["after_days"])[0]
        assert alarm["since"] <= alarm["after_days"]["first_day"] + DAY
