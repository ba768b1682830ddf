"""What each command says of agents whose runs fail, or are scored."""

import tomllib

import pytest

import ecp_tools
from tests.analysis.fleet import ANY_AGE, calls, day_of, tasks
from tests.support import ecp, ecp_json, jsonl, write

BEFORE, AFTER = range(20), range(20, 26)


def no_calls(_rng):
    return []


def failing_runs(**options):
    return tasks(BEFORE, **options) + tasks(AFTER, failing=0.3, **options)


def scored(before, after, size=30):
    def days(numbers, score):
        return tasks(numbers, size=size, steps=no_calls, scores=lambda rng: {"q": score(rng)})

    return days(BEFORE, before) + days(AFTER, after)


def test_failing_runs_raise_an_alarm_with_their_reason_although_no_call_fails(job):
    (agent,) = job.report(failing_runs())["agents"]
    (alarm,) = agent["alarms"]
    assert (agent["delivery"], agent["fails"], alarm["metric"]) == (1, True, "success")
    assert agent["success"] == alarm["after"] < 0.8
    assert [(cause["kind"], cause["name"]) for cause in alarm["causes"]] == [("reason", "MaxTurns")]
    assert day_of(alarm["since"]) == 20


def test_a_team_that_writes_only_runs_is_judged(job):
    healthy = tasks(BEFORE, steps=no_calls)
    assert job.agents(healthy)["bot"]["status"] == "ok"
    assert ecp_json("drift", job.ledger)["agents"][0]["verdict"] == "stable"
    assert ecp_json("agents", job.ledger)["agents"][0]["avg_delivery_score"] is None
    assert list(job.open_alarms(tasks(AFTER, failing=0.4, steps=no_calls))) == ["success"]
    assert ecp("drift", job.ledger).exit_code == 1
    for format_name in ("text", "markdown", "junit", "github", "prometheus", "html"):
        assert job.run(None, ANY_AGE, f"--format={format_name}").exit_code == 1


def test_cancelled_runs_neither_fail_nor_succeed(job):
    records = tasks(range(3), failing=0) + tasks([2], size=200, failing=0, outcome="cancelled")
    assert job.agents(records)["bot"]["success"] == 1


def test_runs_that_are_all_cancelled_raise_an_alarm_and_reach_no_minimum(job):
    records = tasks(BEFORE) + tasks(range(20, 28), failing=0, outcome="cancelled")
    assert job.alarms(records) == [("cancelled", 20, 22, None)]
    assert "Cancelled runs: " in job.text()
    assert job.agents(None, "--min-success=0.9")["bot"]["failed_gates"] == ["success"]
    assert "Success is no longer known" in job.text(None, "--min-success=0.9")


def test_runs_that_stop_while_calls_go_on_are_missed(job):
    assert job.alarms(tasks(range(28)) + calls(range(28, 36))) == [("traffic", 28, 30, None)]
    assert "Success is no longer judged" in job.text()


@pytest.mark.parametrize(("days_without", "notices"), [(4, []), (8, ["score:q"])])
def test_scores_may_be_late_but_an_evaluator_that_stops_is_told(job, days_without, notices):
    records = tasks(BEFORE, scores=lambda _: {"q": 1}) + tasks(range(20, 20 + days_without))
    assert [each["metric"] for each in job.agents(records)["bot"]["notices"]] == notices


def test_one_day_of_failed_scores_is_told(job):
    good, bad = ((1, "pass"), (0, "fail"))
    records = tasks(BEFORE, scores=lambda _: {"q": good}) + tasks([20], scores=lambda _: {"q": bad})
    assert "Outage on 21 March 2026: mean of score q 0" in job.text(records)


def test_drift_fails_calls_that_have_always_failed_but_not_an_outage():
    dead = calls(range(10), failing=1) + calls(range(9), "out") + calls([9], "out", failing=1)
    agents = ecp_json("drift", "-", stdin=jsonl(dead))["agents"]
    assert {each["agent"]: each["failed_gates"] for each in agents} == {"bot": ["down"], "out": []}


def test_min_success_is_a_fixed_limit(job):
    records = tasks(range(12), failing=0.2) + calls(range(12), "other")
    assert job.report(records)["ok"]
    agents = job.agents(None, "--min-success=0.9")
    assert (agents["bot"]["failed_gates"], agents["other"]["failed_gates"]) == (["success"], [])
    assert "--min-success cannot be held against other" in job.text(None, "--min-success=0.9")
    assert ecp("drift", job.ledger, "--min-success=0.9").exit_code == 1


def test_drift_fails_on_summaries_when_success_falls_and_gives_its_slope():
    summaries = ecp("summarize", "-", stdin=jsonl(failing_runs())).stdout
    (agent,) = ecp_json("drift", "-", stdin=summaries)["agents"]
    assert (agent["verdict"], agent["change"]["metric"]) == ("degrading", "success")
    assert agent["success_slope"] < 0 == agent["slope"]


def test_no_command_passes_an_agent_whose_runs_have_always_failed(job, tmp_path):
    records = tasks(range(2), failing=1) + tasks(range(2), "good", failing=0)
    logs = write(tmp_path / "logs.jsonl", records)
    assert not job.report(records)["ok"]
    assert ecp_json("drift", logs)["agents"][0]["failed_gates"] == ["down"]
    ranked = ecp_json("agents", logs)["agents"]
    assert [(each["agent"], each["success_rate"], each["reliable"]) for each in ranked] == [
        ("good", 1, True),
        ("bot", 0, False),
    ]
    reliable = ecp_tools.get_reliable_agents(ecp_tools.load_profiles(logs))
    assert [each.agent_id for each in reliable] == ["good"]


def test_longer_runs_raise_alarms_on_their_cost_and_duration(job):
    def days(numbers, steps):
        call = {"cost_usd": 0.01, "latency_ms": 1000}
        return tasks(numbers, steps=lambda _: [call] * steps, duration_ms=1000 * steps)

    alarms = job.open_alarms(days(BEFORE, 2) + days(AFTER, 4))
    fails = {name: alarm["fails"] for name, alarm in alarms.items()}
    assert fails == {"run_cost": True, "run_duration": True, "steps": False}
    assert (alarms["steps"]["before"], alarms["steps"]["after"]) == (2, 4)


def test_the_first_runs_of_an_old_agent_change_no_level(job):
    assert job.alarms(calls(BEFORE, size=300, failing=0) + tasks(AFTER, size=20, failing=0)) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda rng: int(rng.random() < 0.9), lambda rng: int(rng.random() < 0.5)),
        (lambda _: 1, lambda rng: int(rng.random() < 0.7)),
        (lambda rng: rng.choice([4, 4, 5]), lambda rng: rng.choice([2, 3, 4])),
        (lambda rng: rng.gauss(-500, 50), lambda rng: rng.gauss(-700, 50)),
        (lambda rng: rng.gauss(0, 1e-4), lambda rng: rng.gauss(-2e-4, 1e-4)),
        (lambda _: 0.99, lambda _: 0.7),
        (lambda rng: rng.gauss(1500, 5), lambda rng: rng.gauss(1400, 5)),
    ],
    ids=["pass or fail", "always 1", "stars", "negative", "tiny", "constant", "far from 0"],
)
def test_a_score_of_any_range_alarms_when_it_changes_and_not_before(job, before, after):
    alarms = job.alarms(scored(before, after))
    assert [(metric, since) for metric, since, *_ in alarms] == [("score:q", 20)]


def test_a_nearly_constant_score_may_move_a_little(job):
    assert job.alarms(scored(lambda _: 0.99, lambda rng: rng.gauss(0.985, 0.001))) == []


def test_a_score_around_zero_may_move_a_little(job):
    assert job.alarms(scored(lambda r: r.gauss(0, 0.4), lambda r: r.gauss(0.05, 0.4), 100)) == []


def test_a_few_scores_a_day_need_no_luck(job):
    def stars(rng):
        return rng.choice([3, 4, 5, 5, 5])

    assert job.alarms(scored(stars, stars, size=1)) == []


def test_a_score_of_unknown_direction_alarms_either_way_and_offers_the_setting(job):
    (agent,) = job.report(scored(lambda _: 0.2, lambda _: 0.6))["agents"]
    assert not agent["alarms"][0]["is_direction_known"]
    offered = agent["stories"][0]["settings"].splitlines()[-2:]
    setting = "\n".join(line.removeprefix("# ") for line in offered)
    assert tomllib.loads(setting) == {"tool": {"ecp-tools": {"scores": {"q": "higher"}}}}
    job.add_settings(setting)
    assert job.alarms() == []
    job.settings.write_text(setting.replace("higher", "Lower"))
    assert list(job.open_alarms()) == ["score:q"]


@pytest.mark.parametrize(("good", "alarms"), [(1, []), (0, ["score:q"])])
def test_labels_tell_which_way_a_score_is_better(job, good, alarms):
    def rising(share):
        def score(rng):
            value = int(rng.random() < share)
            return value, "pass" if value == good else "fail"

        return score

    assert list(job.open_alarms(scored(rising(0.2), rising(0.8)))) == alarms


def test_a_mistyped_score_setting_is_named(job):
    job.add_settings('[tool.ecp-tools.scores]\nqq = "higher"')
    assert "names score:qq, which no agent has" in job.text(tasks([0]))
    job.add_settings('q = "up"')
    run = job.run()
    assert run.exit_code == 2
    assert '\'q\' must be "higher" or "lower"' in run.output
