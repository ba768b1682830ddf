"""Events, as `monitor`, `drift` and `agents` obey them."""

import datetime
import re
import tomllib

import pytest

import ecp_tools
from tests.analysis.fleet import ANY_AGE, calls, date, falling
from tests.support import FIXTURES, FLEET, ecp, ecp_json


def one_look(job, command, *options):
    report = ecp_json(command, job.ledger, "--config", job.settings, *options)
    return {each["agent"]: each for each in report["agents"]}


def advised_settings(job):
    text = job.run(None, ANY_AGE).stdout
    return "\n".join(re.findall(r"^ *\[\[tool.*?reason = \"\"$", text, re.MULTILINE | re.DOTALL))


def test_an_accepted_level_is_the_new_normal_and_a_further_fall_alarms(job):
    job.add_event(kind="accepted", agent="bot", date=date(20), reason="A cheaper model")
    assert job.agents(falling(until=25))["bot"]["status"] == "learning"
    assert job.agents(calls(range(25, 40), failing=0.4))["bot"]["status"] == "ok"
    assert one_look(job, "drift")["bot"]["verdict"] == "stable"
    assert one_look(job, "agents", "--window=99")["bot"]["sessions"] == 20
    assert job.alarms(calls(range(40, 44), failing=0.9)) == [
        ("down", 40, 40, None),
        ("delivery", 40, 42, None),
    ]


def test_a_later_acceptance_clears_the_alarm_on_its_date(job):
    job.add_event(kind="accepted", agent="bot", date=date(35))
    assert job.alarms(falling()) == [("delivery", 20, 22, 35)]
    assert job.alarms(None, f"--until={date(29)}") == [("delivery", 20, 22, None)]


def test_metrics_narrow_an_acceptance(job):
    records = calls(range(20), cost_usd=1) + calls(range(20, 30), failing=0.4, cost_usd=3)
    job.add_event(kind="accepted", agent="bot", date=date(20), metrics=["cost"])
    assert list(job.open_alarms(records)) == ["delivery"]
    assert one_look(job, "drift")["bot"]["verdict"] == "degrading"


@pytest.mark.parametrize("name", ["bot", 'a "b" \\ ##[x] \u00a0\n研究\U000e0001'])
def test_the_advised_lines_close_every_alarm(job, name):
    sliding = [
        calls([day], name, 100, 0.02 * (day - 18), latency_ms=99 * day) for day in range(20, 50)
    ]
    records = calls(range(20), name, 100, latency_ms=500) + [r for day in sliding for r in day]
    assert not job.report(records + falling("gone"))["ok"]
    job.add_settings(advised_settings(job))
    report = job.report()
    assert (report["ok"], report["unknown_agents"]) == (True, [])
    assert [agent["stories"] for agent in report["agents"]] == [[], []]


def test_pasted_events_keep_the_settings_at_the_top_of_a_file(job):
    job.add_settings("min-delivery = 0.9")
    job.run(falling())
    job.add_settings(advised_settings(job))
    agent = job.agents()["bot"]
    assert (agent["alarms"], agent["failed_gates"]) == ([], ["delivery"])


@pytest.mark.parametrize("session", [{}, {"session_id": "endless"}])
@pytest.mark.parametrize("agent", [{}, {"agent": "bot"}])
def test_an_outage_leaves_out_its_days(job, agent, session):
    job.add_event(kind="outage", date=date(20), until=date(29), **agent)
    report = job.agents(falling(**session) + falling("other", **session))
    assert (report["bot"]["alarms"], report["bot"]["days"]) == ([], 20)
    assert bool(report["other"]["alarms"]) == bool(agent)
    for command in ("drift", "agents"):
        assert one_look(job, command)["bot"]["avg_delivery_score"] > 0.9


def test_a_renamed_agent_has_one_history(job):
    job.add_event(kind="renamed", agent="first", to="second")
    job.add_event(kind="renamed", agent="second", to="bot", date=date(20))
    records = calls(range(20), "first") + calls(range(20, 30), failing=0.4)
    assert job.alarms(records, "--agent=bot") == [("delivery", 20, 22, None)]
    assert (list(job.agents()), job.report()["unknown_agents"]) == (["bot"], [])
    assert one_look(job, "drift", "--agent=bot")["bot"]["verdict"] == "degrading"
    assert list(one_look(job, "agents")) == ["bot"]


def test_retiring_an_old_name_does_not_retire_the_new_one(job):
    job.add_event(kind="renamed", agent="old", to="bot")
    job.add_event(kind="retired", agent="old")
    assert not job.report(calls(range(20), "old") + calls(range(20, 30), failing=0.4))["ok"]


def test_a_retired_agent_never_fails_and_is_never_reliable(job):
    job.add_event(kind="retired", agent="bot")
    job.add_event(kind="retired", agent="fine", date=date(30))
    job.run(falling() + calls(range(30), "fine") + calls(range(40), "other"))
    gates = ("--min-delivery=0.8", "--max-age=2d", f"--until={date(39)}")
    assert job.run(None, *gates).exit_code == 0
    assert [each["status"] for each in job.agents().values()] == ["ok", "retired", "retired"]
    assert ecp("drift", job.ledger, "--config", job.settings, "--strict", *gates).exit_code == 0
    assert [name for name, each in one_look(job, "agents").items() if each["reliable"]] == ["other"]
    assert job.agents(None, f"--until={date(29)}")["fine"]["status"] == "ok"


@pytest.mark.parametrize("command", ["monitor", "drift", "agents"])
def test_an_unknown_agent_is_remarked_on(job, command):
    job.run(calls(range(3)))
    job.add_event(kind="retired", agent="bto")
    ledger = ["--ledger"] * (command == "monitor") + [job.ledger]
    assert "unknown agent bto" in ecp(command, *ledger, "--config", job.settings).output


@pytest.mark.parametrize(
    "spelling", ["2026-03-21", '"2026-03-21"', "2026-03-21T09:00:00", "2026-03-22T01:00:00+09:00"]
)
def test_a_date_may_be_spelt_in_any_iso_way(job, spelling):
    job.add_settings(f'[[events]]\nkind = "Accepted"\nagent = "bot"\ndate = {spelling}')
    assert job.agents(falling())["bot"]["status"] == "ok"


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"kind": "paused"}, "event 1: kind must be one of accepted,"),
        ({"agent": "bot"}, "it has no kind"),
        ({"kind": "accepted", "agent": "bot"}, "needs `date`"),
        ({"kind": "retired", "agent": "bot", "until": "2026-03-01"}, "takes no `until`"),
        ({"kind": "retired", "agnet": "bot"}, "unknown key 'agnet'"),
        ({"kind": "retired", "agent": 7}, "agent must be a string"),
        ({"kind": "outage", "date": "03/04/2026"}, "date must be a date such as"),
        ({"kind": "outage", "date": "2026-03-04", "until": "2026-03-01"}, "is before date"),
        ({"kind": "accepted", "agent": "a", "date": "2026-03-04", "metrics": []}, "is empty"),
        ({"kind": "accepted", "agent": "a", "date": "2026-03-04", "metrics": "x"}, "no metric"),
        ({"kind": "renamed", "agent": "bot", "to": "bot"}, "in a circle"),
    ],
)
def test_a_faulty_event_is_refused_before_anything_is_written(job, event, message):
    job.add_event(**event)
    run = job.run(calls([0]))
    assert (run.exit_code, message in run.stderr, job.ledger.exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('[tool.ecp-tools.events]\nkind = "retired"', "events must be a list"),
        ('[[tool.ecp-tools.monitor.events]]\nkind = "retired"', "events hold for all commands"),
        ('[[tool.ecp-tools.event]]\nkind = "retired"', "did you mean 'events'"),
    ],
)
def test_events_in_the_wrong_place_are_refused(job, settings, message):
    job.add_settings(settings)
    assert message in job.run(calls([0])).stderr


def test_the_api_takes_events_and_their_tables(job):
    job.run(falling())
    (story,) = ecp_tools.monitor(ledger=job.ledger).agents[0].stories
    assert story.event == ecp_tools.Event(
        kind="accepted", agent="bot", date=datetime.date(2026, 3, 21), metrics=["delivery"]
    )
    tables = tomllib.loads(advised_settings(job))["tool"]["ecp-tools"]["events"]
    for events in ([story.event], tables):
        assert ecp_tools.monitor(
            ledger=job.ledger, until=datetime.date(2026, 3, 30), events=events
        ).ok
        assert ecp_tools.drift(job.ledger, events=events).ok
    profiles = ecp_tools.load_profiles(job.ledger, events=[{"kind": "retired", "agent": "bot"}])
    assert ecp_tools.get_reliable_agents(profiles, 0.1) == []


def test_the_retired_agent_of_the_faults_stops_failing_once_it_is_retired(job):
    ledger = FIXTURES / "faults" / "retired-agent.jsonl"
    drift = ("drift", ledger, "--config", job.settings)
    monitor = ("monitor", "--ledger", ledger, "--config", job.settings, "--until=2026-03-10")
    for command in (drift, monitor):
        run = ecp(*command)
        assert (run.exit_code, "March 2025" in run.stdout, '"retired"' in run.stdout) == (1, 1, 1)
    job.add_event(kind="retired", agent="helpdesk-v1")
    assert [ecp(*command, "--strict").exit_code for command in (drift, monitor)] == [0, 0]
    assert ecp(*drift, "--max-age=7d", "--until=2026-03-20").exit_code == 1


def test_provider_errors_that_begin_just_after_an_acceptance_alarm(job):
    job.add_event(kind="accepted", agent="bot", date=date(20))
    refused = calls(range(21, 30), failing=1, failure=["provider_error"])
    assert job.alarms(calls(range(21)) + refused, but=["down"]) == [
        ("provider_errors", 21, 23, None)
    ]
    job.add_settings(advised_settings(job))
    assert job.report()["ok"]


@pytest.mark.parametrize("command", ["monitor", "drift", "agents"])
@pytest.mark.parametrize("event", [{"kind": "outage", "until": "2062-01-01"}, {"kind": "retired"}])
def test_an_event_that_hides_the_present_is_remarked_on(job, command, event):
    job.run(falling())
    job.add_event(agent="bot", date=date(20), **event)
    ledger = ["--ledger"] * (command == "monitor") + [job.ledger]
    output = ecp(command, *ledger, "--config", job.settings).output
    assert "newest records of bot are not judged" in output


def test_the_sample_of_a_settings_file_keeps_its_meaning(job):
    settings = FIXTURES / "settings" / "events.toml"
    report = ecp_json("monitor", FLEET, "--init", "--ledger", job.ledger, "--config", settings)
    assert {each["agent"]: (each["status"], each["days"]) for each in report["agents"]} == {
        "helpdesk": ("ok", 27),
        "code-reviewer": ("ok", 27),
        "researcher": ("retired", 27),
    }
    assert (report["ok"], report["fail_on"]) == (True, ["delivery", "silence", "model:small"])
    assert report["unknown_agents"] == ["helpdesk"]  # it has no records under that name yet
