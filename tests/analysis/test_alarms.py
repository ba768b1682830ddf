"""Each metric raises, keeps and clears its alarm, and says why."""

import json

import pytest

from benchmarks.monitor.fleet import alarms_of
from tests.analysis.fleet import calls, date, day_of, falling
from tests.support import DAY, START, history, jsonl, record, summary, write

UNAUTHORIZED = ("client_error", "provider_error")


def causes(alarm):
    return [(cause["kind"], cause["name"]) for cause in alarm["causes"]]


def test_a_fall_alarms_on_its_third_day_and_never_ages_away(job):
    assert job.alarms(falling(until=250, size=20, model="m"), but=["down"]) == [
        ("delivery", 20, 22, None)
    ]
    alarm = job.open_alarms()["delivery"]
    assert alarm["before"] == pytest.approx(0.95, abs=0.01)
    assert alarm["after"] == job.agents()["bot"]["delivery"] == pytest.approx(0.6, abs=0.1)
    assert [day_of(day) for day in alarm["after_days"].values()] == [247, 249]
    assert (alarm["shape"], alarm["fails"]) == ("step", True)


def test_an_alarm_clears_when_the_level_returns_and_comes_again(job):
    records = falling() + calls(range(30, 45)) + calls(range(45, 50), failing=0.4)
    assert job.alarms(records) == [("delivery", 20, 22, 32), ("delivery", 45, 47, None)]


def test_a_partial_recovery_keeps_the_alarm_and_shows_the_present_level(job):
    records = calls(range(20), size=100) + calls(range(20, 30), size=100, failing=0.7)
    alarm = job.open_alarms(records + calls(range(30, 45), size=100, failing=0.25))["delivery"]
    assert (day_of(alarm["since"]), alarm["after"]) == (20, pytest.approx(0.75, abs=0.06))


@pytest.mark.parametrize("length", [1, 2])
@pytest.mark.parametrize("days_after", [0, 4])
def test_one_or_two_bad_days_are_an_outage(job, length, days_after):
    end = 20 + length
    records = calls(range(20)) + calls(range(20, end), failing=1)
    agent = job.agents(records + calls(range(end, end + days_after)))["bot"]
    ((first, last, levels),) = (each.values() for each in agent["outages"])
    assert job.alarms() == [("down", 20, 20, end if days_after else None)]
    assert (day_of(first), day_of(last), levels) == (20, end - 1, {"delivery": 0})


@pytest.mark.parametrize("days_after", [0, 4])
def test_a_bad_day_on_which_most_calls_succeed_is_only_told(job, days_after):
    records = calls(range(20)) + calls([20], failing=0.4) + calls(range(21, 21 + days_after))
    assert job.alarms(records) == []
    assert "Outage on 21 March 2026" in job.text()
    assert ("if it lasts three days" in job.text()) == (days_after == 0)


def test_outages_with_a_good_day_between_raise_nothing_and_hide_nothing(job):
    bad = {15, 16, 18, 19}
    records = calls(sorted({*range(30)} - bad)) + calls(bad, failing=1)
    assert job.alarms(records + calls(range(30, 34), failing=0.35), but=["down"]) == [
        ("delivery", 30, 32, None)
    ]


@pytest.mark.parametrize("good_days", [0, 1, 4, 7, 30])
def test_calls_that_all_fail_at_the_provider_alarm_however_young_the_agent(job, good_days):
    refused = calls(range(good_days, good_days + 10), failing=1, failure=UNAUTHORIZED)
    expected = ("provider_errors", good_days, good_days + 2, None)
    assert job.alarms(calls(range(good_days)) + refused) == [
        ("down", good_days, good_days, None),
        expected,
    ]


def test_a_baseline_that_was_assumed_is_told_as_such(job):
    tools = calls(range(5), action="tool_call", failing=0)
    refused = calls(range(5, 10), failing=1, failure=UNAUTHORIZED)
    assert job.open_alarms(tools + refused)["provider_errors"]["before_days"] is None
    assert "rose from 0% (assumed) to 100% (8 to 10 March)" in job.text()


def test_unserved_calls_do_not_clear_an_alarm_on_delivery(job):
    refused = calls(range(30, 40), failing=1, failure=UNAUTHORIZED)
    assert list(job.open_alarms(falling() + refused)) == ["delivery", "down", "provider_errors"]


@pytest.mark.parametrize(
    ("metric", "field", "usual"),
    [
        ("latency", "latency_ms", 800),
        ("tokens", "tokens_in", 1000),
        ("cost", "cost_usd", 0.002),
    ],
)
def test_a_doubled_amount_alarms(job, metric, field, usual):
    records = calls(range(20), **{field: usual}) + calls(range(20, 25), **{field: 2 * usual})
    (name, alarm), *others = job.open_alarms(records).items()
    assert [name for name, _ in others] == (["latency_p95"] if metric == "latency" else [])
    assert (name, day_of(alarm["since"]), alarm["fails"]) == (metric, 20, True)
    assert (alarm["before"], alarm["after"]) == pytest.approx((usual, 2 * usual))


def test_small_or_welcome_changes_raise_nothing(job):
    usual = calls(range(30), failing=0.3, latency_ms=1000, tokens_in=900)
    assert job.alarms(usual + calls(range(30, 90), latency_ms=1200, tokens_in=100)) == []


def test_a_better_level_becomes_the_one_to_defend(job):
    records = calls(range(30), failing=0.4) + calls(range(30, 70))
    assert job.alarms(records + calls(range(70, 76), failing=0.35)) == [("delivery", 70, 72, None)]


@pytest.mark.parametrize(
    ("metric", "later"),
    [
        ("steps", {"size": 120}),
        ("hedging", {"failing": 0.6, "failure": ["hedged"]}),
        ("overconfidence", {"confidence": 0.99}),
    ],
)
def test_some_metrics_are_shown_without_failing(job, metric, later):
    records = calls(range(30), confidence=0.6) + calls(range(30, 45), **{"confidence": 0.6} | later)
    report = job.report(records)
    assert (report["ok"], report["agents"][0]["status"]) == (True, "alarm")
    assert list(job.open_alarms()) == [metric]
    assert "does not fail the run" in job.text()
    assert not job.report(None, f"--fail-on={metric.upper()}")["ok"]


def test_fail_on_replaces_the_list(job):
    assert job.report(falling(model="m"), "--fail-on=cost")["ok"]
    assert not job.report(None, "--fail-on=cost", "--fail-on=model:m")["ok"]
    assert not job.report(None, "--fail-on=model")["ok"]
    assert job.report(None, "--fail-on=tool:typo")["unknown_metrics"] == ["tool:typo"]
    assert "no metric is named 'speed'" in job.run(None, "--fail-on=speed").stderr


def test_an_event_that_has_not_begun_is_checked_for_its_metrics(job):
    job.add_event(kind="accepted", agent="bot", date=date(5), metrics=["tool:typo"])
    report = job.report(calls(range(3)), "--until", date(2))
    assert report["unknown_metrics"] == ["tool:typo"]


def test_days_of_a_ledger_by_day_are_not_sessions_that_grow(job):
    agent = job.agents(calls(range(30)) + calls(range(30, 45), size=120), "--by=day")["bot"]
    assert (agent["alarms"], "steps" in agent["metrics"]) == ([], False)


def test_a_new_model_is_blamed_by_its_share_of_model_calls(job):
    tools = calls(range(30), action="tool_call", tool="search", model="large", failing=0)
    large = calls(range(20), model="large") + calls(range(20, 30), size=10, model="large")
    small = calls(range(20, 30), size=30, model="small", failing=0.6)
    alarm = job.open_alarms(tools + large + small)["delivery"]
    assert causes(alarm) == [("model", "small"), ("flag", "error")]
    assert (alarm["causes"][0]["share_before"], alarm["causes"][0]["share_after"]) == (0, 0.75)
    failed = {each["id"] for each in small if each["meta"]["flags"]}
    assert len(failed.intersection(alarm["failed_records"])) == 3


def test_a_tool_that_breaks_is_named_and_its_model_is_not(job):
    tool = {"action": "tool_call", "model": "m"}
    steady = calls(range(30), model="m") + calls(range(30), tool="read", **tool)
    broken = calls(range(20), tool="search", **tool)
    broken += calls(range(20, 30), tool="search", failing=0.8, **tool)
    alarms = job.open_alarms(steady + broken)
    assert set(alarms) == {"delivery", "tool:search"}
    assert causes(alarms["delivery"]) == [("tool", "search"), ("flag", "error")]
    assert [story["metrics"] for story in job.agents()["bot"]["stories"]] == [
        ["delivery", "tool:search"]
    ]


def test_a_new_version_is_blamed_and_a_later_attempt_to_mend_it_is_not(job):
    records = calls(range(20), version="1", latency_ms=500)
    records += calls(range(20, 26), version="2", latency_ms=1500)
    records += calls(range(26, 40), version="3", latency_ms=1500)
    assert causes(job.open_alarms(records)["latency"]) == [("version", "2")]


def test_no_model_is_blamed_when_all_get_worse(job):
    records = falling(model="large", size=60) + falling(model="small", size=30)
    assert causes(job.open_alarms(records)["delivery"]) == [("flag", "error")]


def test_a_models_alarm_clears_while_the_model_is_not_used(job):
    main = calls(range(60), model="large", size=100)
    minor = falling(model="small", size=20) + calls(
        range(50, 55), size=20, model="small", failing=1
    )
    alarms = [each for each in job.alarms(main + minor[:600]) if each[0] == "model:small"]
    assert [cleared for *_, cleared in alarms] == [33]
    assert ("model:small", 50, 52, 58) in job.alarms(minor)


def test_a_slide_is_told_as_one_from_near_its_start(job):
    sliding = [calls([day], size=200, failing=0.05 + 0.01 * (day - 40)) for day in range(40, 70)]
    records = calls(range(40), size=200) + [each for day in sliding for each in day]
    alarm = job.open_alarms(records)["delivery"]
    assert (alarm["shape"], alarm["after"]) == ("slide", pytest.approx(0.68, abs=0.03))
    assert 35 <= day_of(alarm["since"]) <= 45


def test_section_9s_example_alarms_by_its_day_30(job):
    write(job.ledger, history([round(6 + 23 * day / 29) for day in range(30)]))
    assert list(job.open_alarms()) == ["delivery"]


def test_one_endless_session_is_judged_by_its_days(job):
    assert job.alarms(falling(session_id="endless")) == [("delivery", 20, 22, None)]


def test_another_writers_counts_are_judged_and_not_its_scores(job):
    sessions = history([5] * 20 + [30] * 5)
    write(job.ledger, [each | {"delivery_score": 0.94} for each in sessions])
    assert job.alarms() == [("delivery", 20, 22, None)]


def test_the_upgrade_from_summaries_without_a_breakdown_is_no_step(job):
    def with_silent_half(days):
        return calls(days, tokens_in=1000, size=20) + calls(days, size=20, model="streaming")

    job.run(with_silent_half(range(20)))
    old = [as_format_1(line) for line in job.ledger.read_text().splitlines()]
    write(job.ledger, old)
    assert job.alarms(with_silent_half(range(20, 40))) == []


def as_format_1(line):
    document = json.loads(line)
    del document["meta"]["breakdown"]
    document["meta"]["format"] = "ecp-tools/1"
    return document


def test_the_worst_story_comes_first_and_new_alarms_are_marked(job):
    mild = calls(range(10), "old") + calls(range(10, 30), "old", failing=0.35)
    collapse = calls(range(26), "new") + calls(range(26, 30), "new", failing=0.9)
    agents = job.agents(mild + collapse + calls(range(30), "fine") + calls([29], "young"))
    assert [(name, each["status"]) for name, each in agents.items()] == [
        ("new", "alarm"),
        ("old", "alarm"),
        ("young", "learning"),
        ("fine", "ok"),
    ]
    assert job.open_alarms(None, f"--until={date(14)}", agent="old")["delivery"]["is_new"]
    assert not job.open_alarms(None, f"--until={date(15)}", agent="old")["delivery"]["is_new"]


def test_extreme_values_are_judged_without_a_fault(job):
    tiny = [record(n, ts=START + n * DAY, cost_usd=1e-9, latency_ms=1) for n in range(20)]
    huge = [record(n, ts=START + n * DAY, cost_usd=1e300, latency_ms=1e17) for n in range(20, 30)]
    assert set(job.open_alarms(tiny + huge)) == {"cost", "latency", "spend"}
    assert "$" in job.text()


def test_a_summary_that_spans_days_unsplit_is_no_silence(job):
    sessions = history([5] * 20)
    long = summary(START + 20 * DAY, session_end=START + 29 * DAY, prev_session=sessions[-1]["id"])
    write(job.ledger, [*sessions, long])
    assert job.alarms() == []


@pytest.mark.parametrize(("cycle", "raised", "cleared"), [(2, 32, 61), (3, 29, 62)])
def test_outages_that_keep_coming_are_an_alarm(job, cycle, raised, cleared):
    good = {day for day in range(60) if day < 20 or (day - 20) % cycle == cycle - 1}
    records = calls(good) + calls({*range(60)} - good, failing=0.9)
    assert job.alarms(records, but=["down"]) == [("delivery", 20, raised, None)]
    assert job.alarms(calls(range(60, 66)), but=["down"]) == [("delivery", 20, raised, cleared)]


def test_a_second_fall_is_new_dated_and_explained(job):
    records = falling(until=60, size=100, model="a")
    records += calls(range(60, 70), size=100, failing=0.9, failure=["incomplete"], model="b")
    job.run(records)
    alarms = [job.open_alarms(None, f"--until={date(day)}")["delivery"] for day in (59, 62, 69)]
    assert [(day_of(each["worsened"]), each["is_new"]) for each in alarms] == [
        (None, False),
        (60, True),
        (60, False),
    ]
    assert causes(alarms[1]) == [("model", "b"), ("flag", "incomplete"), ("flag", "error")]
    assert "and again on 30 April 2026" in job.text()


def test_a_free_model_that_gives_way_to_a_paid_one_alarms(job):
    alarm = job.open_alarms(calls(range(20), cost_usd=0) + calls(range(20, 24), cost_usd=0.5))[
        "cost"
    ]
    assert (alarm["before"], alarm["after"]) == (0, pytest.approx(0.5))
    assert "from $0 (1 to 20 March) to $0.500 (22 to 24 March)" in job.text()


def test_the_end_of_refused_calls_is_no_rise_in_the_amounts(job):
    refused = calls(range(35), size=30, failing=1, failure=UNAUTHORIZED, latency_ms=20, tokens_in=0)
    assert job.alarms(refused + calls(range(50), latency_ms=1000, tokens_in=900)) == []


def test_quick_calls_that_ended_are_no_rise(job):
    quick = calls(range(20), action="tool_call", tool="cache", latency_ms=20)
    assert "latency" not in job.open_alarms(quick + calls(range(25), latency_ms=1000))


def test_days_of_refused_calls_do_not_reach_the_minimum_delivery(job):
    records = calls(range(20)) + calls(range(20, 30), failing=1, failure=UNAUTHORIZED)
    agent = job.agents(records, "--min-delivery=0.5")["bot"]
    assert (agent["delivery"], agent["failed_gates"]) == (0, ["delivery"])
    assert agent["unjudged"]["delivery"] == "unserved"


@pytest.mark.parametrize(
    "heavy", [{5, 6}, {0, 1}, {3}, {1, 3, 5}, {0, 1, 2, 3, 4}, {2, 3, 4, 5, 6}, {4, 5, 6}]
)
def test_weekdays_that_always_differ_are_the_routine(job, heavy):
    days = [
        calls([day], size=20, failing=0, tokens_in=3000 if day % 7 in heavy else 1000)
        for day in range(90)
    ]
    agent = job.agents([each for day in days for each in day])["bot"]
    assert agent["alarms"] == []
    assert all(day_of(outage["first_day"]) < 21 for outage in agent["outages"])


@pytest.mark.parametrize("days_before", [14, 30])
@pytest.mark.parametrize("failing_on_first_day", [0.1, 0.18, 0.3])
def test_a_busy_agents_fall_within_a_day_is_raised_by_its_fourth_day(
    job, days_before, failing_on_first_day
):
    rates = [0.03] * days_before + [failing_on_first_day] + [0.4] * 3
    job.ledger.write_text(jsonl(history([round(2400 * rate) for rate in rates], count=2400)))
    alarm = job.open_alarms()["delivery"]
    assert day_of(alarm["since"]) in (days_before, days_before + 1)
    assert alarm["shape"] == "step"


@pytest.mark.parametrize("days_off", [range(39, 42), range(38, 42), range(38, 43)])
def test_a_holiday_with_the_large_tasks_of_a_weekend_raises_nothing(job, days_off):
    def tokens(day):
        return (3000 if day % 7 > 4 or day in days_off else 1000) + 10 * (day % 5)

    records = [each for day in range(46) for each in calls([day], tokens_in=tokens(day))]
    assert job.alarms(records) == []


def test_the_slow_days_of_a_first_week_with_few_calls_are_no_outages(job):
    latencies = [3371, 987, 928, 3880, 4279, 747, 808, 2104, 1958, 2467, 2401, 2684, 2462]
    sizes = [4, 2, 2, 3, 2, 1, 2, 4, 3, 3, 4, 4, 2]
    records = []
    for day, (latency, size) in enumerate(zip(latencies, sizes, strict=True)):
        records += calls([day], size=size, failing=0, latency_ms=latency)
    assert job.alarms(records) == []


@pytest.mark.parametrize("seed", ["1/92", "3/129", "1/153", "6/77"])
def test_a_few_lucky_scores_or_slow_calls_of_a_healthy_agent_raise_nothing(seed):
    assert alarms_of(seed) == []
