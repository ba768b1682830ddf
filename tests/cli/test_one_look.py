"""`drift` and `agents` on busy agents, long sessions, and scores that hide failures."""

import re
import statistics
import time
from datetime import timedelta
from random import Random

import pytest

import ecp_tools
from tests.analysis.fleet import calls, date, falling, tasks
from tests.support import (
    DAY,
    FIXTURES,
    MINUTE,
    START,
    ecp,
    ecp_json,
    history,
    jsonl,
    summary,
    write,
)

BUSY = FIXTURES / "faults" / "busy-agent.jsonl.gz"


def drifts(documents, *options):
    return ecp_json("drift", *options, stdin=jsonl(documents))["agents"]


def busy(failure_rates, sessions_a_day=300, seed=0):
    """Linked summaries of five records each, with a failure rate for each session."""
    rng, summaries = Random(seed), []
    for number, rate in enumerate(failure_rates):
        link = {"prev_session": summaries[-1]["id"]} if summaries else {}
        failed = sum(rng.random() < rate for _ in range(5))
        summaries.append(summary(START + number * DAY // sessions_a_day, "bot", 5, failed, **link))
    return summaries


def test_the_busy_agent_of_the_faults_is_flagged_on_the_night_of_its_fall():
    (agent,) = ecp_json("drift", BUSY)["agents"]
    assert (agent["verdict"], agent["window"]) == ("degrading", 320)
    assert abs(agent["change"]["time"] - (START + 3 * DAY - 9 * 60 * MINUTE)) < 60 * MINUTE
    assert ecp("drift", BUSY, "--until=2026-03-03").exit_code == 0


def test_a_busy_agents_window_reaches_back_two_weeks_and_its_slope_stays_per_session():
    sessions = busy([0.03] * 4200 + [0.11] * 1200)
    (agent,) = drifts(sessions)
    scores = [each["delivery_score"] for each in sessions[-4200:]]
    assert (agent["verdict"], agent["window"]) == ("degrading", 4200)
    assert agent["slope"] == pytest.approx(statistics.linear_regression(range(4200), scores).slope)
    assert drifts(sessions[:4200])[0]["verdict"] == "stable"
    assert [drifts(sessions, each)[0]["window"] for each in ("--window=70", "--max-decline=1")] == [
        70,
        60,
    ]


@pytest.mark.parametrize("correction", ["--fleet-correction", "--no-fleet-correction"])
def test_two_weeks_of_sessions_do_not_dilute_a_collapse_in_the_last_few(correction):
    (agent,) = drifts(busy([0.03] * 3000 + [0.9] * 30), "--min-delivery=0.8", correction)
    assert (agent["avg_delivery_score"] > 0.9, agent["failed_gates"]) == (
        True,
        ["drift", "delivery"],
    )


@pytest.mark.parametrize("command", ["drift", "agents"])
@pytest.mark.parametrize("session", [{"session_id": "endless"}, {"session_id": ""}])
def test_by_day_works_on_a_ledger_of_sessions(command, session, tmp_path):
    records, ledger = falling(**session), tmp_path / "ledger"
    ecp("summarize", "--ledger", ledger, "--idle-gap=500ms", stdin=jsonl(records[:900]))
    figures = ("sessions", "avg_delivery_score", "last_seen")
    from_ledger, from_records = (
        ecp_json(command, *paths, "--by=day", stdin=jsonl(records))["agents"][0]
        for paths in ([ledger, "-"], [])
    )
    assert [from_ledger[key] for key in figures] == [from_records[key] for key in figures]
    assert ecp_json("drift", ledger, "--by=day")["agents"][0]["window"] == 23


def test_calls_that_fail_at_the_provider_are_no_improvement_and_not_reliable(tmp_path):
    refused = calls(range(20, 30), failing=1, failure=["client_error", "provider_error"])
    log = write(tmp_path / "log", calls(range(20), failing=0.15) + refused + calls([29], "other"))
    worst = ecp_json("drift", log)["agents"][0]
    assert (worst["verdict"], worst["provider_error_rate"]) == ("watch", pytest.approx(1 / 3))
    assert "33% of its calls failed at the provider" in ecp("drift", log).stdout
    ranked = ecp_json("agents", log)["agents"]
    assert [(each["agent"], each["reliable"]) for each in ranked] == [
        ("other", True),
        ("bot", False),
    ]
    assert "100% provider errors" in ecp("agents", log).stdout
    reliable = ecp_tools.get_reliable_agents(ecp_tools.load_profiles(log))
    assert [each.agent_id for each in reliable] == ["other"]


@pytest.mark.parametrize(("refused", "reliable"), [(10, True), (11, False)])
def test_the_limit_is_a_tenth_of_the_calls_and_tools_do_not_dilute_it(refused, reliable):
    records = calls([0], size=refused, failing=1, failure=["http_5xx", "provider_error"])
    records += calls([0], size=100 - refused, failing=0) + calls([0], failing=0, action="tool_call")
    assert ecp_json("agents", stdin=jsonl(records))["agents"][0]["reliable"] == reliable


@pytest.mark.parametrize("scatter", [0, 0.06])
def test_a_healthy_fleet_of_short_chains_passes_and_a_collapse_in_it_does_not(scatter):
    def fleet(seed):
        rng = Random(seed)
        for number in range(50):
            rates = [max(0, rng.gauss(0.08, scatter)) for _ in range(3)]
            yield from history(
                [sum(rng.random() < r for _ in range(50)) for r in rates], f"a{number}", 50
            )

    assert sum(ecp("drift", stdin=jsonl(fleet(seed))).exit_code for seed in range(30)) <= 2
    worst = drifts([*fleet(0), *history([2, 20, 45], "bad", 50)])[0]
    assert (worst["agent"], worst["verdict"]) == ("bad", "degrading")


def test_since_takes_the_days_of_a_long_session_that_began_earlier():
    records = falling(session_id="endless") + calls(range(30), "other")
    worst = drifts(records, f"--since={date(20)}", "--min-delivery=0.8")[0]
    assert (worst["agent"], worst["failed_gates"]) == ("bot", ["delivery"])
    assert worst["avg_delivery_score"] == pytest.approx(0.6, abs=0.05)
    assert (
        ecp("drift", f"--until={date(19)}", "--min-delivery=0.9", stdin=jsonl(records)).exit_code
        == 0
    )


def test_since_takes_all_of_a_long_session_that_is_not_split_by_day():
    sessions = [summary(START, failed=50, session_end=START + 30 * DAY)]
    period = (f"--since={date(10)}", f"--until={date(20)}")
    assert drifts(sessions, *period, "--min-delivery=0.8")[0]["failed_gates"] == ["delivery"]


@pytest.mark.parametrize("session", [{}, {"session_id": "endless"}])
@pytest.mark.parametrize(("day", "gates"), [(11, []), (25, ["age"]), (40, [])])
def test_max_age_counts_back_from_until(session, day, gates):
    records = calls([*range(10), *range(39, 50)], **session) + calls([60], "later")
    agents = drifts(records, "--max-age=3d", f"--until={date(day)}")
    assert {each["agent"]: each["failed_gates"] for each in agents} == {"bot": gates, "later": []}


def test_skip_invalid_does_not_pass_removed_summaries():
    sessions = history([5] * 20)
    for command in ("drift", "agents"):
        run = ecp(command, "--skip-invalid", stdin=jsonl(sessions[:9] + sessions[10:]))
        assert (run.exit_code, "--ignore session-gap" in run.stderr) == (2, True)
    sessions[9]["record_count"] = "many"
    assert ecp("drift", "--skip-invalid", stdin=jsonl(sessions)).exit_code == 0
    assert ecp("drift", "--skip-invalid", stdin=jsonl(sessions[:15] + sessions[16:])).exit_code == 2


@pytest.mark.parametrize("options", [[], ["--ignore=score-mismatch"]])
def test_a_stated_score_does_not_hide_the_failures_that_are_counted_beside_it(options):
    sessions = [each | {"delivery_score": 0.94} for each in history([5] * 20 + [30] * 10)]
    assert drifts(sessions, *options)[0]["verdict"] == "degrading"
    assert not ecp_json("agents", *options, stdin=jsonl(sessions))["agents"][0]["reliable"]


def test_a_reliable_agent_must_have_been_seen_within_max_age():
    def profile(name, days_ago):
        snapshot = ecp_tools.SessionBehavioralSnapshot("s", time.time() - days_ago * 86400, 1, None)
        return ecp_tools.AgentBehavioralProfile(name, [snapshot])

    profiles = [profile("gone", 8), profile("here", 6), profile("wrong clock", -900)]
    reliable = ecp_tools.get_reliable_agents(profiles, max_age=timedelta(days=7))
    assert [each.agent_id for each in reliable] == ["here"]
    assert len(ecp_tools.get_reliable_agents(profiles)) == 3


def table(command, records):
    """The first row of a command's text, by the titles of its columns."""
    titles, row = ecp(command, "-", "--format=text", stdin=jsonl(records)).stdout.splitlines()[:2]
    return dict(zip(*(re.split(" {2,}", line.strip()) for line in (titles, row)), strict=True))


def test_no_table_shows_only_good_news_of_an_agent_whose_runs_all_fail():
    records = tasks([0], failing=1)
    assert table("drift", records)["VERDICT"] == "down"
    assert table("summarize", records)["SUCCESS"] == "0.00"


def test_runs_without_calls_get_no_figures_of_calls():
    records = tasks([0], failing=0, steps=lambda _: [])
    assert list(table("drift", records)) == ["AGENT", "SESSIONS", "SUCCESS", "VERDICT"]
    assert list(table("report", records)) == ["AGENT", "RUNS", "FAILED RUNS", "SUCCESS", "PER RUN"]
    assert table("summarize", records)["DELIVERY"] == "-"
