"""What a night's reader is told: what is new, what agents share, and one agent's own limits."""

from pathlib import Path

import pytest

from tests.analysis.fleet import ANY_AGE, calls, falling, tasks
from tests.support import ecp, ecp_json

AT_PROVIDER = ("error", "provider_error")


def new_alarms(job, records=None):
    return [name for name, alarm in job.open_alarms(records).items() if alarm["is_new"]]


def test_an_alarm_is_new_on_the_night_that_first_shows_it_and_no_other(job):
    job.report(calls(range(20)) + calls(range(30), "other"))
    late = calls(range(20, 30), failing=0.4)
    assert new_alarms(job, late) == ["delivery"]
    assert new_alarms(job, late) == new_alarms(job) == ["delivery"], "the same night, run again"
    assert new_alarms(job, calls([30], failing=0.4)) == []


def test_what_has_cleared_is_named_once(job):
    job.report(calls([0], failing=1))
    assert job.agents(calls([1]))["bot"]["cleared"] == ["down"]
    assert job.agents(calls([2]))["bot"]["cleared"] == []


def test_without_a_record_of_earlier_nights_the_last_three_days_are_new(job):
    job.report(falling(until=23))
    (job.ledger.parent / "ledger.jsonl.memory" / "nights.json").write_text("{")
    assert new_alarms(job) == ["delivery"]


def test_a_shared_outage_is_one_story_on_one_screen_with_one_event(job, monkeypatch):
    monkeypatch.chdir(job.settings.parent)
    job.settings = Path(job.settings.name)  # a long path takes more lines
    agents = [f"bot-{number}" for number in range(8)]
    records = calls(range(17), "apart")
    for agent in agents:
        records += calls(range(14), agent) + calls(
            range(14, 17), agent, failing=0.8, failure=AT_PROVIDER
        )
    (story,) = job.report(records)["shared_stories"]
    assert (story["metric"], story["agents"]) == ("provider_errors", agents)
    text = job.run(None, ANY_AGE).output
    assert text.count("[[tool.ecp-tools.events]]") == 1
    assert len(text.splitlines()) <= 24
    job.add_settings(story["settings"])
    assert job.report()["ok"]


def test_agents_that_fail_for_reasons_of_their_own_share_nothing(job):
    records = [each for name in "abc" for each in falling(name)]
    assert job.report(records)["shared_stories"] == []


def test_an_agent_s_own_limits_win(job):
    job.add_settings("""
        [tool.ecp-tools]
        min-success = 0.95
        [tool.ecp-tools.agents]
        window = 5
        [tool.ecp-tools.agents.lenient]
        min-success = 0
        [tool.ecp-tools.agents."strict.bot"]
        min-delivery = 0.99
        max-age = "1d"
        [tool.ecp-tools.agents.falls]
        fail-on = ["cost"]
    """)
    records = [
        each for name in ("bot", "lenient") for each in tasks(range(27, 30), name, failing=0.3)
    ]
    agents = job.agents(records + calls(range(30), "strict.bot") + falling("falls"))
    assert {name: (each["fails"], each["failed_gates"]) for name, each in agents.items()} == {
        "bot": (True, ["success"]),
        "lenient": (False, []),
        "strict.bot": (True, ["delivery", "age"]),
        "falls": (False, []),
    }
    assert "under the minimum of 0.99" in ecp("drift", job.ledger, "--config", job.settings).output
    assert ecp("agents", job.ledger, "--config", job.settings).exit_code == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("min-sucess = 0.9", "unknown key 'min-sucess'"),
        ("min-success = 90", "from 0 to 1"),
        ("max-age = 7", "not a duration"),
        ('fail-on = "speed"', "no metric is named"),
    ],
)
def test_a_faulty_limit_names_its_file_and_agent(job, line, message):
    job.add_settings(f"[tool.ecp-tools.agents.bot]\n{line}")
    run = job.run(calls([0]))
    assert run.exit_code == 2
    assert "settings.toml: the limits of agent 'bot'" in run.output
    assert message in run.output


def test_limits_for_an_unknown_agent_are_pointed_out(job):
    job.add_settings("[tool.ecp-tools.agents.bto]\nmin-success = 0.9")
    assert job.report(calls([0]))["unknown_agents"] == ["bto"]
    assert ecp_json("drift", job.ledger, "--config", job.settings)["unknown_agents"] == ["bto"]


def test_an_alarm_that_does_not_fail_shows_in_the_last_line(job):
    last_line = job.run(falling(), ANY_AGE, "--fail-on=cost").output.splitlines()[-1]
    assert last_line.startswith("OK, WITH ALARMS: ")


def test_what_a_source_never_states_is_not_listed(job):
    assert set(job.agents(calls(range(12), latency_ms=9))["bot"]["unjudged"]) == {"cost", "tokens"}
